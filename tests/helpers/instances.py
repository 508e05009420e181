"""Build detections for tests."""

import torch
from mmengine.structures import InstanceData


def make_instances(*rows):
    """Build an ``InstanceData`` from rows of x1, y1, x2, y2, score, label."""
    table = torch.tensor(rows, dtype=torch.float32).reshape(-1, 6)
    return InstanceData(bboxes=table[:, :4], scores=table[:, 4], labels=table[:, 5].long())
