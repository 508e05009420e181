import mmcv
import pytest
from PIL import Image, ImageFile

from mmgeoshift import GeoShiftError
from mmgeoshift.datasets.io.image_headers import read_image_size
from tests.helpers.annotation_samples import make_image


@pytest.mark.parametrize('format', ['JPEG', 'PNG', 'TIFF', 'WEBP'])
@pytest.mark.parametrize('orientation', [None, 3, 6])
def test_size_matches_mmcv_without_decoding(format, orientation, tmp_path, monkeypatch):
    exif = Image.Exif()
    if orientation:
        exif[274] = orientation
    data = make_image(format=format, **(dict(exif=exif) if orientation else {}))
    (tmp_path / 'a.png').write_bytes(data)
    monkeypatch.delattr(ImageFile.ImageFile, 'load_prepare')
    expected = (96, 54) if orientation == 6 else (54, 96)
    assert read_image_size(tmp_path / 'a.png') == expected == mmcv.imfrombytes(data).shape[:2]


def test_size_of_rotated_avif_matches_mmcv(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    (tmp_path / 'a.avif').write_bytes(data := make_image(format='AVIF', exif=exif))
    assert read_image_size(tmp_path / 'a.avif') == mmcv.imfrombytes(data).shape[:2]


def test_corrupt_exif_data_is_ignored(tmp_path):
    (tmp_path / 'a.jpg').write_bytes(make_image(exif=b'Exif\0\0nonsense'))
    assert read_image_size(tmp_path / 'a.jpg') == (54, 96)


def test_oversized_image_is_rejected(tmp_path):
    (tmp_path / 'a.ppm').write_bytes(b'P6 20000 20000 255 ')
    with pytest.raises(GeoShiftError, match='exceeds limit'):
        read_image_size(tmp_path / 'a.ppm')
