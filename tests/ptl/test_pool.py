import json

import cv2
import numpy as np
import pytest
from pycocotools import mask as mask_utils

from mmgeoshift import GeoShiftError
from mmgeoshift.ptl.pool import read_pool
from mmgeoshift.ptl.settings import PoolSettings

MASK = np.zeros((20, 30), np.uint8, order='F')
MASK[5:15, 10:20] = 1
RLE = dict(size=[20, 30], counts=mask_utils.encode(MASK)['counts'].decode())


def load_pool(directory, segmentation=None, mask=None, **image_info):
    cv2.imwrite(str(directory / 'a.jpg'), np.zeros((20, 30, 3), np.uint8))
    if mask is not None:
        cv2.imwrite(str(directory / 'a.png'), mask)
    images = [dict(id=i, file_name='a.jpg', width=30, height=20, **image_info) for i in (1, 2)]
    annotation = dict(image_id=1, category_id=1, bbox=[10, 5, 10, 10], segmentation=segmentation)
    coco = dict(images=images, annotations=[annotation], categories=[dict(id=1, name='Car')])
    (directory / 'pool.json').write_text(json.dumps(coco))
    masks = None if mask is None else str(directory)
    return read_pool(PoolSettings(str(directory / 'pool.json'), str(directory), masks), ['car'])


@pytest.mark.parametrize(
    'kwargs',
    [
        dict(segmentation=[[10, 5, 20, 5, 20, 15, 10, 15]]),
        dict(segmentation=RLE),
        dict(segmentation=dict(size=[20, 30], counts=[205, *[10] * 19, 205])),
        dict(mask=MASK),
        dict(mask=MASK.astype(np.uint16)),
        dict(mask=MASK[..., None] * np.uint8([1, 0, 0])),
    ],
)
def test_mask_formats_decode_identically(kwargs, tmp_path):
    [image] = load_pool(tmp_path, **kwargs, altitude=10, radius=5.5)
    assert np.array_equal(image.load_mask(), MASK)
    assert image.camera == (10, 5.5)


@pytest.mark.parametrize(
    ('kwargs', 'message'),
    [
        (dict(mask=MASK[:10]), r'a\.png: the mask is 30 x 10, but its image is 30 x 20'),
        (dict(segmentation=dict(RLE, size=[30, 20])), r'pool\.json: a\.jpg: the mask is 20 x 30'),
        (dict(segmentation=dict(size=[20, 30], counts=[10**9])), 'neither valid polygons'),
        (dict(segmentation=dict(size=[20, 30], counts='oooooo1')), 'neither valid polygons'),
        (dict(segmentation=dict(size=[20, 30], counts='11')), 'neither valid polygons'),
        (dict(segmentation=[[1, 2, 3, 4]]), 'neither valid polygons'),
        (dict(segmentation=[[0, 0, 1e9, 0, 5, 5]]), 'neither valid polygons'),
        (dict(segmentation='car'), 'neither valid polygons'),
        (dict(altitude='high', radius=1), 'altitude and radius must be numbers'),
    ],
)
def test_invalid_pool_is_rejected(kwargs, message, tmp_path):
    with pytest.raises(GeoShiftError, match=message):
        load_pool(tmp_path, **kwargs)
