import math

import cv2
import numpy as np
import pytest
import torch

from mmgeoshift import GeoShiftError
from mmgeoshift.datasets.io.coco import read_coco
from mmgeoshift.datasets.io.images import load_image
from mmgeoshift.datasets.synthetic.reprojection import Reprojection, write_reprojected_split
from mmgeoshift.geometry.lenses import Fisheye, Tilt
from mmgeoshift.structures.annotated_image import AnnotatedImage

BOXES = torch.tensor([[20.0, 30, 80, 70], [180, 90, 220, 150]])
POINTS = np.random.default_rng(0).uniform(-1, 1, (20, 2))


@pytest.fixture
def sample(tmp_path):
    image = np.zeros((160, 400, 3), np.uint8)
    for channel, (left, top, right, bottom) in enumerate(BOXES.tolist()):
        y, x = np.mgrid[:160, :400] + 0.5
        radius = np.hypot(
            (2 * x - left - right) / (right - left), (2 * y - top - bottom) / (bottom - top)
        )
        image[radius < 1, channel] = 255
    cv2.imwrite(path := str(tmp_path / 'a.png'), image)
    return AnnotatedImage(
        path, (160, 400), BOXES[:1], torch.tensor([0]), BOXES[1:], torch.tensor([0])
    )


def test_lenses_match_opencv():
    rays, zero = np.c_[POINTS, np.ones(20)][None], np.zeros(3)
    tilted = cv2.projectPoints(rays, np.radians([20.0, 0, 0]), zero, np.eye(3), None)[0]
    distorted = cv2.fisheye.projectPoints(rays, zero, zero, np.eye(3), np.zeros(4))[0]
    for lens, expected in ((Tilt(20), tilted), (Fisheye(), distorted)):
        actual = lens.project(torch.from_numpy(POINTS))
        np.testing.assert_allclose(actual, expected.reshape(-1, 2), atol=1e-9)
        np.testing.assert_allclose(lens.unproject(actual), POINTS, atol=1e-9)


@pytest.mark.parametrize('lens', [Tilt(25), Tilt(-10), Fisheye()])
def test_written_boxes_fit_their_objects(lens, sample, tmp_path):
    write_reprojected_split([sample], ['car'], Reprojection(lens, 100), tmp_path / 'out')
    (warped,) = read_coco(tmp_path / 'out.json', tmp_path / 'out', ['car'])
    assert load_image(warped).shape[:2] == warped.size != sample.size
    for channel, box in enumerate((warped.boxes, warped.ignored)):
        x, y, width, height = cv2.boundingRect(
            (load_image(warped)[..., channel] > 128).astype(np.uint8)
        )
        assert box[0].tolist() == pytest.approx([x, y, x + width, y + height], abs=1.5)


def test_crop_keeps_pixels_and_drops_boxes_out_of_view(sample):
    crop = Reprojection(Tilt(), 90, 2 * math.degrees(math.atan(0.5)))
    np.testing.assert_array_equal(
        crop.warp_image(load_image(sample)), load_image(sample)[:, 100:300]
    )
    assert not len(crop.warp_annotations(sample).boxes)
    assert crop.warp_annotations(sample).ignored[0].tolist() == pytest.approx(
        [80, 90, 120, 150], abs=1e-3
    )


@pytest.mark.parametrize('options', [(Tilt(), 180), (Tilt(), 50, 60), (Tilt(70), 90)])
def test_invalid_camera_parameters_raise(options, sample):
    with pytest.raises(GeoShiftError):
        Reprojection(*options).warp_annotations(sample)
