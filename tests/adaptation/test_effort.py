import pytest

from mmgeoshift.adaptation.effort import Effort, count_flops_per_pixel, estimate_effort
from tests.helpers.adaptation import draw_boxes, load_square_detector


def test_flops_match_closed_form(tmp_path):
    # One 3 x 3 convolution from 3 to 8 channels, with an output of 127 x 159.
    expected = 2 * 3 * 3 * 3 * 8 * 127 * 159 / (256 * 320)
    actual = count_flops_per_pixel(load_square_detector(tmp_path), draw_boxes())
    assert actual == pytest.approx(expected)


def test_effort_decreases_with_detector_flops(tmp_path, monkeypatch):
    detector, efforts = load_square_detector(tmp_path), []
    for flops in (1e2, 4e5, 1e8):
        target = 'mmgeoshift.adaptation.effort.count_flops_per_pixel'
        monkeypatch.setattr(target, lambda *_, flops=flops: flops)
        efforts.append(estimate_effort(detector, draw_boxes()))
    assert efforts[0] == Effort()
    assert efforts[0].steps > efforts[1].steps > efforts[2].steps == 0
    assert efforts[0].frames > efforts[2].frames > 0
