import ast
from pathlib import Path

import cv2
import numpy as np
import pytest

from mmgeoshift import GeoShiftError
from mmgeoshift.datasets import ImageFolder
from tests.helpers.footage import RAW_OFFSET, make_square_frame

PIXELS = np.random.default_rng(0).integers(256, size=(40, 60, 3), dtype=np.uint8)
JPEG = cv2.imencode('.jpg', PIXELS)[1].tobytes()


def test_hidden_files_other_files_and_symlink_cycles_are_skipped(tmp_path):
    images = ['B.JPG', 'a.jpeg', 'día 2/jpeg named.png']
    for name in [*images, '._a.jpg', 'Thumbs.db', '.trash/c.jpg']:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(JPEG if name in images else b'junk')
    (tmp_path / 'loop').symlink_to(tmp_path)
    dataset = ImageFolder(data_root=str(tmp_path), pipeline=[dict(type='LoadImageFromFile')])
    items = [dataset[i] for i in range(len(dataset))]
    assert [str(Path(item['img_path']).relative_to(tmp_path)) for item in items] == images
    assert all(item['img'].shape == (40, 60, 3) for item in items)


def test_missing_or_empty_directory_raises(tmp_path):
    with pytest.raises(GeoShiftError, match='no such directory'):
        ImageFolder(data_root=str(tmp_path / 'absent'))
    with pytest.raises(GeoShiftError, match='no such directory'):
        ImageFolder()
    with pytest.raises(GeoShiftError, match='holds no images'):
        ImageFolder(data_root=str(tmp_path))


@pytest.mark.parametrize('content', [b'', b'text', JPEG[:200], JPEG[: len(JPEG) // 2]], ids=len)
def test_unreadable_image_is_skipped_and_logged(tmp_path, content, monkeypatch):
    logged = []
    monkeypatch.setattr(
        'mmgeoshift.datasets.image_folder.print_log', lambda text, *_: logged.append(text)
    )
    (tmp_path / 'bad.jpg').write_bytes(content)
    with pytest.raises(GeoShiftError, match=r'no image can be read:\n.*bad\.jpg'):
        ImageFolder(data_root=str(tmp_path))
    (tmp_path / 'good.jpg').write_bytes(JPEG)
    assert len(ImageFolder(data_root=str(tmp_path))) == 1
    assert logged == [f'Skipped files: 1\n  {tmp_path}/bad.jpg: damaged, or not an image']


def test_raw_frames_need_a_mapping_and_the_suggested_one_works(tmp_path):
    expected = make_square_frame(0)
    cv2.imwrite(str(tmp_path / 'a.png'), expected.astype(np.uint16) + RAW_OFFSET)
    cv2.imwrite(str(tmp_path / 'line.png'), np.zeros((1, 2000), np.uint8))
    with pytest.raises(GeoShiftError, match='more than 8 bits') as error:
        ImageFolder(data_root=str(tmp_path), pipeline=[dict(type='LoadImageFromFile')])
    suggested = ast.literal_eval(str(error.value).rpartition(' with ')[2])
    for pipeline in (suggested, [dict(type='LoadRawCounts')]):
        dataset = ImageFolder(data_root=str(tmp_path), pipeline=pipeline)
        assert len(dataset) == 1
        np.testing.assert_array_equal(dataset[0]['img'], expected)
