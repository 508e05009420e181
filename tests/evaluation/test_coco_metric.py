import pytest
import torch

from mmgeoshift.evaluation.coco_metric import compute_agreement, compute_ap
from mmgeoshift.structures.annotated_image import AnnotatedImage
from tests.helpers.instances import make_instances


def test_ap50_matches_closed_form():
    first, second, crowd = [0, 0, 10, 10], [20, 0, 30, 10], [50, 0, 90, 40]
    boxes, labels = torch.tensor([first, second, crowd]).float(), torch.zeros(3).long()
    sample = AnnotatedImage('', (99, 99), boxes[:2], labels[:2], boxes[2:], labels[2:])
    in_crowd, false_positive = [55, 5, 60, 10, 0.95, 0], [0, 50, 9, 60, 0.8, 0]
    detections = make_instances(in_crowd, [*first, 0.9, 0], false_positive, [*second, 0.7, 0])
    # Precision is 1 at 51 of COCO's 101 recall levels, and 2/3 at the rest.
    expected = 100 * (51 + 50 * 2 / 3) / 101
    assert compute_ap([sample], [detections], [0, 1]).ap50 == pytest.approx(expected)
    assert compute_ap([sample], [make_instances()], [0]).ap50 == 0


@pytest.mark.parametrize(('labels', 'expected'), [([0], 100), ([1], 0), ([0, 1], 50)])
def test_ap50_averages_over_requested_labels(labels, expected):
    sample = AnnotatedImage.from_rows('', (99, 99), [[0, 0, 10, 10, 0, 0], [20, 0, 30, 10, 1, 0]])
    detections = make_instances([0, 0, 10, 10, 0.9, 0])
    assert compute_ap([sample], [detections], labels).ap50 == pytest.approx(expected)


def test_ap_counts_iou_thresholds_that_box_reaches():
    sample = AnnotatedImage.from_rows('', (99, 99), [[0, 0, 100, 10, 0, 0]])
    # An IoU of 0.72 reaches 5 of the 10 thresholds from 0.5 to 0.95.
    result = compute_ap([sample], [make_instances([0, 0, 72, 10, 0.9, 0])], [0])
    assert (result.ap, result.ap50) == pytest.approx((50, 100))


def test_agreement_averages_over_classes_of_references():
    found, missed, other = [0, 0, 10, 10, 1, 0], [20, 0, 30, 10, 1, 5], [40, 0, 50, 10, 1, 2]
    detections = [make_instances(found, other)]
    assert compute_agreement(detections, [make_instances(found, missed)]) == pytest.approx((50, 50))
    assert compute_agreement(detections, [make_instances()]) == (0, 0)
