import math

import pytest

from mmgeoshift.models.task_modules.box_fusion import fuse_boxes
from mmgeoshift.structures.view import View
from tests.helpers.instances import make_instances

LEFT_HALF = View.from_zoom(2, (0, 0, 0.5, 1))


def fuse_two_views(full_frame, left_half):
    return fuse_boxes([full_frame, left_half], [View(), LEFT_HALF], (200, 400), object_size=40)


def test_scores_are_weighted_by_box_size_in_view():
    fused = fuse_two_views(
        make_instances([10, 10, 30, 30, 0.4, 0]), make_instances([12, 10, 32, 30, 0.9, 0])
    )
    weight = math.exp(-0.5)  # One octave below object_size.
    assert fused.scores.tolist() == pytest.approx([(0.4 * weight + 0.9) / (weight + 1)])
    assert fused.bboxes[0, 0] == pytest.approx(
        (10 * 0.4 * weight + 12 * 0.9) / (0.4 * weight + 0.9)
    )


def test_only_covering_views_lower_score():
    fused = fuse_two_views(
        make_instances([10, 10, 30, 30, 0.8, 0], [300, 10, 320, 30, 0.8, 0]), make_instances()
    )
    assert fused.scores.tolist() == pytest.approx([0.8, 0.8 / (1 + math.exp(0.5))])


def test_box_truncated_by_window_is_dropped_except_at_frame_border():
    fused = fuse_two_views(
        make_instances(), make_instances([180, 10, 200, 30, 0.9, 0], [0, 0, 20, 20, 0.9, 0])
    )
    assert fused.bboxes.tolist() == [[0, 0, 20, 20]]


def test_classes_are_fused_separately():
    fused = fuse_two_views(
        make_instances([10, 10, 30, 30, 0.9, 0]), make_instances([10, 10, 30, 30, 0.9, 1])
    )
    assert sorted(fused.labels.tolist()) == [0, 1]


def test_part_is_discounted_if_view_missed_enclosing_box():
    whole, part = [20, 20, 140, 140, 0.99, 0], [30, 30, 50, 50, 0.9, 0]
    missed, detected = (
        fuse_two_views(make_instances(whole), make_instances(*rows))
        for rows in ([part], [part, whole])
    )
    assert missed.scores[1] < detected.scores[1] / 3


def test_empty_detections():
    assert fuse_two_views(make_instances(), make_instances()).bboxes.shape == (0, 4)


def test_view_weights_give_weighted_means_of_scores_and_boxes():
    first = make_instances([0, 0, 40, 40, 1, 0], [100, 0, 140, 40, 1, 0])
    second = make_instances([4, 0, 44, 40, 1, 0])
    fused = fuse_boxes([first, second], [View()] * 2, (200, 400), 40, view_weights=(1, 3))
    assert fused.scores.tolist() == pytest.approx([1, 0.25])
    assert fused.bboxes[:, 0].tolist() == pytest.approx([3, 100])
