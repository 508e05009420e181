import pytest

from mmgeoshift.evaluation.matching import get_best_match_scores, match_boxes
from tests.helpers.instances import make_instances

BOXES = make_instances([0, 0, 100, 10, 1, 0], [200, 0, 210, 10, 1, 0])
CANDIDATES = make_instances(
    [0, 0, 100, 10, 0.3, 0], [0, 0, 50, 10, 0.6, 0], [0, 0, 49, 10, 0.8, 0], [0, 0, 100, 10, 0.9, 1]
)


def test_match_needs_same_label_and_iou_of_one_half():
    assert match_boxes(BOXES, CANDIDATES).tolist() == [[True, True, False, False], [False] * 4]


def test_best_match_score_is_highest_or_zero():
    assert get_best_match_scores(BOXES, CANDIDATES).tolist() == pytest.approx([0.6, 0])
    assert get_best_match_scores(BOXES, make_instances()).tolist() == [0, 0]
    assert get_best_match_scores(make_instances(), CANDIDATES).shape == (0,)
