import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from mmgeoshift import GeoShiftError
from mmgeoshift.datasets.io.frame_source import FrameSource
from mmgeoshift.datasets.io.image_files import get_image_ids
from mmgeoshift.datasets.io.image_headers import read_image_size
from mmgeoshift.utils.work_dir import lock_work_dir
from tests.helpers.annotation_samples import make_image
from tests.helpers.footage import RAW_OFFSET, encode_video, get_square_index, make_square_frame


def test_image_modes_and_exif_rotation_are_decoded(tmp_path):
    expected_image = np.zeros((32, 48), np.uint8)
    expected_image[:16, :16] = 200
    grey, exif = Image.fromarray(expected_image), Image.Exif()
    exif[274] = 6
    (tmp_path / 'día 東').mkdir()
    grey.save(tmp_path / 'día 東' / 'GREY.PNG')
    grey.convert('RGBA').save(tmp_path / 'alpha.png')
    grey.convert('P').save(tmp_path / 'palette.png')
    grey.convert('CMYK').save(tmp_path / 'cmyk.jpg')
    for suffix in ('png', 'tif'):
        cv2.imwrite(str(tmp_path / f'deep.{suffix}'), expected_image.astype(np.uint16) * 257)
    rotated = grey.rotate(90, expand=True).convert('RGB')
    for suffix in ('jpg', 'png', 'tif', 'webp'):
        rotated.save(tmp_path / f'rotated.{suffix}', exif=exif, lossless=True)
    grey.convert('RGB').save(tmp_path / 'photo.avif', quality=100)
    source = FrameSource(tmp_path)
    errors = {f.name: np.abs(f.image - expected_image[..., None].astype(int)).max() for f in source}
    assert len(errors) == 11
    assert max(errors.values()) < 8, errors


def test_unreadable_images_are_reported_and_replaced(tmp_path):
    for index in (1, 3, 4):
        jpeg = cv2.imencode('.jpg', make_square_frame(index))[1]
        (tmp_path / f'{index}.jpg').write_bytes(jpeg)
    cv2.imwrite(str(tmp_path / '2a.png'), np.zeros((1, 2000), np.uint8))
    (tmp_path / '0.jpg').write_bytes(jpeg[: len(jpeg) // 2])
    (tmp_path / '2.ppm').write_bytes(b'P6 11000 11000 255 ')
    (tmp_path / '._1.jpg').touch()
    os.mkfifo(tmp_path / '2b.jpg')
    source = FrameSource(tmp_path)
    assert [frame.name for frame in source.sample(3)] == ['1.jpg', '3.jpg', '4.jpg']
    assert len(list(source)) == 3
    assert source.skipped == {
        '0.jpg': 'damaged, or not an image',
        '2.ppm': '11000 x 11000 is above the limit of 100 megapixels',
        '2a.png': '2000 x 1 is above the aspect ratio limit of 200',
        '2b.jpg': 'no such file',
        '._1.jpg': 'hidden',
    }


def test_png_with_trailing_exif_rotation_is_rotated(tmp_path):
    png, exif = make_image(format='PNG'), Image.Exif()
    exif[274] = 6
    body = b'eXIf' + exif.tobytes().removeprefix(b'Exif\0\0')
    chunk = struct.pack('>I', len(body) - 4) + body + struct.pack('>I', zlib.crc32(body))
    (tmp_path / 'a.png').write_bytes(png[:-12] + chunk + png[-12:])  # Before the IEND chunk.
    assert FrameSource(tmp_path).first.image.shape[:2] == (96, 54)
    assert read_image_size(tmp_path / 'a.png') == (96, 54)


def test_all_tiff_pages_are_read_and_other_unread_frames_are_reported(tmp_path):
    first, *others = (Image.fromarray(make_square_frame(i)[..., ::-1]) for i in range(5))
    for name in ('a.tif', 'b.tif', 'c.png'):
        first.save(tmp_path / name, save_all=True, append_images=others)
    os.truncate(tmp_path / 'b.tif', (tmp_path / 'b.tif').stat().st_size // 2)
    source = FrameSource(tmp_path)
    assert [(frame.name, get_square_index(frame.image)) for frame in source] == [
        *((f'a.tif#{index}', index) for index in range(5)),
        *[('b.tif#0', 0), ('b.tif#1', 1), ('c.png', 0)],
    ]
    assert source.skipped['b.tif#2'] == 'damaged, or not an image'
    assert source.skipped['c.png'] == 'has 5 frames, and is read as one image'


def test_several_paths_are_read_once_and_without_work_directories(tmp_path):
    for index, name in enumerate(['a/x/0.png', 'b/x/0.png', 'b/x/out/drawn/0.png']):
        (tmp_path / name).parent.mkdir(parents=True)
        cv2.imwrite(str(tmp_path / name), make_square_frame(index))
    (tmp_path / 'a/x/run.json').write_text('{"camera": 1}')
    video = encode_video(tmp_path / 'b/x/v.mp4', [make_square_frame(i) for i in (5, 9)])
    with lock_work_dir(tmp_path / 'b/x/out', 'predict', {}):
        source = FrameSource([tmp_path / 'a', tmp_path / 'b/x', video])
    assert [(frame.name, frame.video, frame.timestamp) for frame in source.sample(9)] == [
        ('a/x/0.png', None, None),
        ('b/x/0.png', None, None),
        ('b/x/v.mp4#0', 'b/x/v.mp4', 0),
        ('b/x/v.mp4#1', 'b/x/v.mp4', 0.1),
    ]
    assert source.files == [str(tmp_path / name) for name, _ in source.get_fingerprint()]
    assert get_image_ids(tmp_path) == {'a/x/0.png': 1, 'b/x/0.png': 2}
    with pytest.raises(GeoShiftError, match='absent: no such'):
        FrameSource([tmp_path / 'a', tmp_path / 'absent'])


@pytest.mark.parametrize(
    ('name', 'dtype', 'step'),
    [('png', np.uint16, 1), ('pgm', np.uint16, 8), ('tif', np.int16, 2), ('tif', np.float32, 0.25)],
)
def test_one_range_in_use_is_mapped_to_8_bits(name, dtype, step, tmp_path):
    expected = np.zeros((3, 64, 160), np.uint8)
    expected[0, 10:14, 10:14], expected[1, 10:14, 10:14] = 100, 255
    raw = (RAW_OFFSET + step * expected.astype(float)).astype(dtype)
    raw[:, 40, 40], raw[:, 50, 50], expected[:2, 50, 50] = 0, 32000, 255  # Dead and hot pixels.
    raw[2] = 0  # A closed shutter.
    for index, image in enumerate(raw):
        cv2.imwrite(str(tmp_path / f'{index}.{name}'), image)
    source = FrameSource(tmp_path)
    assert source.intensity_range == (RAW_OFFSET, RAW_OFFSET + 255 * step)
    np.testing.assert_array_equal([frame.image for frame in source], np.stack([expected] * 3, -1))


def test_telemetry_rows_do_not_widen_the_intensity_range(tmp_path):
    raw = make_square_frame(0)[..., 2].astype(np.uint16) + RAW_OFFSET
    raw[:2], raw[-3:] = np.split(np.random.default_rng(0).integers(2**16, size=(5, 160)), [2])
    cv2.imwrite(str(tmp_path / 'a.png'), raw)
    assert FrameSource(tmp_path).intensity_range == (RAW_OFFSET, RAW_OFFSET + 255)


@pytest.mark.parametrize('image', [np.ones((8, 8)), np.ones((8, 8, 3), np.float32)])
def test_unsupported_tiff_format_is_named(image, tmp_path):
    cv2.imwrite(str(tmp_path / 'a.tif'), image)
    with pytest.raises(GeoShiftError, match='float64 or float colour'):
        FrameSource(tmp_path / 'a.tif')
