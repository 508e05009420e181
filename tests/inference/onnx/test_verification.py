import pytest
import torch
from mmengine.structures import InstanceData

verification = pytest.importorskip(
    'mmgeoshift.inference.onnx.verification', reason='needs the extra [onnx]'
)

BOX = [10, 20, 50, 60, 0.9, 0]
OTHER_BOX = [70, 20, 90, 60, 0.5, 1]


def build_instances(rows):
    table = torch.tensor(rows, dtype=torch.float32).reshape(-1, 6)
    return InstanceData(bboxes=table[:, :4], scores=table[:, 4], labels=table[:, 5].long())


@pytest.mark.parametrize(
    ('rows', 'expected_count'),
    [
        ([OTHER_BOX, [10.05, 20, 50, 60, 0.9005, 0]], 0),
        ([OTHER_BOX, [10.2, 20, 50, 60, 0.9, 0]], 2),
        ([OTHER_BOX, [10, 20, 50, 60, 0.898, 0]], 2),
        ([OTHER_BOX, [10, 20, 50, 60, 0.9, 1]], 2),
        ([OTHER_BOX, [10, 20, 50, 60, torch.nan, 0]], 2),
        ([OTHER_BOX, BOX, BOX], 1),
        ([], 2),
    ],
)
def test_count_unmatched_boxes(rows, expected_count):
    first, second = build_instances([BOX, OTHER_BOX]), build_instances(rows)
    assert verification.count_unmatched_boxes(first, second) == expected_count
