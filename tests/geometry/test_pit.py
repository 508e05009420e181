import math

import pytest
import torch

from mmgeoshift import GeoShiftError
from mmgeoshift.geometry import PIT, PinholeCamera


def test_equal_angles_map_to_equal_steps():
    angles = torch.linspace(-math.pi / 4, math.pi / 4, 9, dtype=torch.float64)
    rays = torch.stack([angles.sin(), torch.zeros(9), angles.cos()], 1)
    points = PinholeCamera(200, 100, fov=90).project(rays)
    x, y = PIT((100, 200), 90).map_to_canvas(points).T
    torch.testing.assert_close(x, 100 * (angles + math.pi / 4))
    assert y.tolist() == pytest.approx([100 * math.atan(0.5)] * 9)


@pytest.mark.parametrize('count', [0, 5])
def test_box_round_trip(count):
    pit, boxes = PIT((375, 1242), 90, 34), 375 * torch.rand(count, 4)
    restored = pit.map_to_frame(pit.map_to_canvas(boxes))
    torch.testing.assert_close(restored, boxes, atol=1e-3, rtol=0)


@pytest.mark.parametrize('angles', [(0,), (180,), (math.nan,), (90, -1)])
def test_invalid_fov_raises(angles):
    with pytest.raises(GeoShiftError, match='between 0 and 180'):
        PIT((10, 10), *angles)
