import cv2
import numpy as np
import pytest

from mmgeoshift import GeoShiftError
from mmgeoshift.datasets import PITCorrection


def make_results(**overrides):
    image = np.zeros((375, 1242, 3), np.uint8)
    image[20:140, 1000:1200] = 255
    return {'img': image, 'ori_shape': (375, 1242), **overrides}


def test_box_matches_corrected_object():
    result = PITCorrection(90, 34)(make_results(gt_bboxes=np.float32([[1000, 20, 1200, 140]])))
    assert result['img'].shape[:2] == result['img_shape'] == (363, 975)
    x, y, width, height = cv2.boundingRect(np.uint8(result['img'][..., 0] > 127))
    assert width < 130
    np.testing.assert_allclose(result['gt_bboxes'], [[x, y, x + width, y + height]], atol=0.6)


def test_image_matches_closed_form():
    # Each pixel holds its own (x, y), so the output holds the sampled coordinates.
    image = np.float32(np.dstack(np.meshgrid(np.arange(160), np.arange(60))) + 0.5)
    actual = PITCorrection(100, 40)(dict(img=image, ori_shape=(60, 160)))['img']
    axes = []
    for side, angle in ((160, np.radians(100)), (60, np.radians(40))):
        focal_length = side / 2 / np.tan(angle / 2)
        centres = np.arange(int(focal_length * angle)) + 0.5
        axes.append(focal_length * np.tan(centres / focal_length - angle / 2) + side / 2)
    np.testing.assert_allclose(actual, np.dstack(np.meshgrid(*axes)), atol=1 / 32)


@pytest.mark.parametrize(
    ('overrides', 'message'),
    [(dict(ori_shape=(750, 2484)), 'before any resize'), (dict(gt_masks=[]), 'only boxes')],
)
def test_unsupported_input_raises(overrides, message):
    with pytest.raises(GeoShiftError, match=message):
        PITCorrection(90)(make_results(**overrides))
