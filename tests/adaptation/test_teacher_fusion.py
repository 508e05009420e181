import pytest
import torch

from mmgeoshift.adaptation.teacher_fusion import TeacherFusion
from tests.helpers.adaptation import BASE_SIZE, assert_same_boxes, make_ground_truth, make_square
from tests.helpers.instances import make_instances

FIRST, SECOND = make_square(10, 10, 40), make_square(100, 10, 40)
BOTH = make_ground_truth([FIRST, SECOND])


def fuse_frames(own, external):
    """Fit on 30 equal frames, for a teacher that knows class 0, and fuse one of them."""
    fusion = TeacherFusion.fit([own] * 30, [external] * 30, torch.tensor([0]))
    return fusion.weight, fusion.fuse(own, external, BASE_SIZE)


@pytest.mark.parametrize('rows', [[], [[*make_square(200, 200, 40), 0.1, 0]]])
def test_teacher_without_confident_boxes_leaves_own_boxes(rows):
    weight, fused = fuse_frames(BOTH, make_instances(*rows))
    assert weight < 0.05
    assert_same_boxes(fused.bboxes[fused.scores > 0.95], [FIRST, SECOND], 0.01)
    assert (fused.scores > 0.15).sum() == 2


def test_teacher_with_only_false_positives_leaves_own_boxes():
    false_positives = make_ground_truth([make_square(x, 200, 40) for x in (10, 100)])
    _, fused = fuse_frames(BOTH, false_positives)
    assert_same_boxes(fused.bboxes[fused.scores > 0.3], [FIRST, SECOND], 0.01)


def test_teacher_labels_alone_if_detector_finds_nothing():
    weight, fused = fuse_frames(make_instances(), BOTH)
    assert weight > 0.95
    assert_same_boxes(fused.bboxes[fused.scores > 0.95], [FIRST, SECOND], 0.01)


def test_detector_with_higher_recall_has_higher_weight():
    weight, fused = fuse_frames(make_ground_truth([FIRST]), BOTH)
    assert weight > 0.7
    assert fused.scores.tolist() == pytest.approx([1, weight])
    assert fuse_frames(BOTH, make_ground_truth([FIRST]))[0] < 0.5


def test_teacher_boxes_are_corrected_to_own_convention():
    # The teacher's boxes are a quarter taller, also on the object that only it detects.
    external = make_ground_truth([[10, 10, 50, 60], [100, 10, 180, 110]])
    _, fused = fuse_frames(make_ground_truth([FIRST]), external)
    assert_same_boxes(fused.bboxes, [FIRST, [100, 10, 180, 90]], 0.01)
    assert external.bboxes[0, 3] == 60


def test_few_matches_give_no_offsets():
    own, external = make_ground_truth([FIRST]), make_ground_truth([[10, 10, 50, 60]])
    assert not TeacherFusion.fit([own] * 3, [external] * 3, torch.tensor([0])).offsets.any()


def test_classes_unknown_to_teacher_keep_boxes_and_do_not_lower_weight():
    own, external = make_instances([*FIRST, 1, 0], [*SECOND, 0.9, 1]), make_ground_truth([FIRST])
    weight, fused = fuse_frames(own, external)
    assert weight == pytest.approx(fuse_frames(external, external)[0])
    assert fused.bboxes[fused.labels == 1].tolist() == [SECOND]
    assert fused.scores[fused.labels == 1].tolist() == pytest.approx([0.9])


@pytest.mark.parametrize(('found', 'expected'), [([], 0), ([FIRST], 0.2), ([FIRST, SECOND], 0.5)])
def test_false_positives_do_not_raise_weight_against_supervised_detector(found, expected):
    false_positives = [[*make_square(x, 200, 40), 1, 0] for x in (10, 100)]
    external = make_instances(*false_positives, *([*box, 0.99, 0] for box in found))
    fusion = TeacherFusion.fit([BOTH] * 30, [external] * 30, torch.tensor([0]), is_supervised=True)
    assert fusion.weight == pytest.approx(expected, abs=0.01)
