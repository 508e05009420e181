import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from mmgeoshift.geometry.boxes import map_boxes
from mmgeoshift.geometry.lenses import Fisheye, Tilt
from mmgeoshift.structures.view import View

UNIT = st.floats(-1, 1)


@given(UNIT, UNIT, st.just(Fisheye()) | st.floats(-30, 30).map(Tilt))
def test_lens_round_trip(x, y, lens):
    point = torch.tensor([[x, y]], dtype=torch.float64)
    torch.testing.assert_close(lens.unproject(lens.project(point)), point)


@given(st.floats(0.3, 3), st.floats(0.3, 3), UNIT, UNIT)
def test_box_round_trip_error_is_bounded_by_perspective(sx, sy, lx, ly):
    matrix = View((sx, sy, 0.3 * lx, 0.3 * ly)).get_canvas_from_frame((90, 160))
    box = torch.tensor([[20.0, 10, 70, 50]])
    restored = map_boxes(matrix.inverse(), map_boxes(matrix, box))
    assert box_iou(restored, box) > 0.999 - 0.2 * max(abs(lx), abs(ly))
