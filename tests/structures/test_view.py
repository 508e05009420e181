import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmgeoshift.geometry.boxes import map_boxes, map_points
from mmgeoshift.structures.view import View

scales, tilts = st.floats(0.4, 2.5), st.floats(-0.3, 0.3) | st.just(0.0)
starts, ends = st.floats(0, 0.3), st.floats(0.7, 1)
views = st.builds(
    View, st.tuples(scales, scales, tilts, tilts), st.tuples(starts, starts, ends, ends)
)


@given(views)
def test_render_matches_opencv(view):
    y, x = np.mgrid[:90, :140].astype(np.float32)
    image = 2 + np.sin(x / 19) * np.cos(y / 15)
    actual = view.render(torch.from_numpy(image)[None])[0].numpy()
    # OpenCV puts a pixel's centre on its index.
    centres = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    matrix = np.linalg.inv(centres) @ view.get_canvas_from_frame((90, 140)).numpy() @ centres
    left, top, right, bottom = view.get_crop_box((90, 140))
    window = np.zeros_like(image)
    window[top + 8 : bottom - 8, left + 8 : right - 8] = 1
    expected, inside = (cv2.warpPerspective(a, matrix, actual.shape[::-1]) for a in (image, window))
    assert np.abs(actual - expected)[inside > 0.99].max() < 0.015


@given(views)
def test_canvas_tightly_bounds_window(view):
    left, top, right, bottom = view.get_crop_box((90, 140))
    corners = torch.tensor([[left, top], [right, top], [left, bottom], [right, bottom]]).double()
    mapped = map_points(view.get_canvas_from_frame((90, 140)), corners)
    assert mapped.amin(0).tolist() == pytest.approx([0, 0], abs=1e-6)
    assert mapped.amax(0).tolist() == pytest.approx(view.get_canvas_size((90, 140))[::-1])


@pytest.mark.parametrize('tilt', [0.0, 0.2])
def test_downsampling_is_antialiased(tilt):
    stripes = (torch.arange(300) % 2).expand(1, 300, 300).float()
    centre = View((1 / 3, 1 / 3, 0, tilt)).render(stripes)[0, 30:70, 30:70]
    assert (centre - 0.5).abs().max() < 0.1


def test_box_mapping_matches_closed_form():
    matrix = View((2, 3, 0, 0), (0.5, 0.25, 1, 1)).get_canvas_from_frame((100, 200))
    boxes = map_boxes(matrix, torch.tensor([[110.0, 30, 120, 50]]))
    torch.testing.assert_close(boxes, torch.tensor([[20.0, 15, 40, 75]]))
