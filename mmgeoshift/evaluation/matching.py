"""Match detections to reference boxes."""

import torch
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor

from ..models.task_modules.box_fusion import MATCH_IOU_THR, find_enclosed_boxes


def match_boxes(first: InstanceData, second: InstanceData) -> Tensor:
    """Find the pairs of boxes with the same label and an IoU of at least ``MATCH_IOU_THR``.

    Args:
        first: ``bboxes`` (N, 4) as (x1, y1, x2, y2), and ``labels`` (N,).
        second: ``bboxes`` (M, 4) in the same coordinates, and ``labels`` (M,).

    Returns:
        A boolean matrix of shape (N, M).
    """
    same_label = first.labels[:, None] == second.labels
    return same_label & (bbox_overlaps(first.bboxes, second.bboxes) >= MATCH_IOU_THR)


def get_best_match_scores(
    boxes: InstanceData, candidates: InstanceData, with_enclosing: bool = False
) -> Tensor:
    """Get the highest score among the candidates that match each box.

    Args:
        boxes: ``bboxes`` (N, 4) and ``labels`` (N,).
        candidates: ``bboxes`` in the same coordinates, ``scores`` and ``labels``.
        with_enclosing: Whether a much larger candidate of the same class that encloses a box
            matches it too.

    Returns:
        Scores of shape (N,), which are 0 where nothing matches.
    """
    matches = match_boxes(boxes, candidates)
    if with_enclosing:
        same_label = boxes.labels[:, None] == candidates.labels
        matches |= same_label & find_enclosed_boxes(candidates.bboxes, boxes.bboxes).T
    return torch.nn.functional.pad(matches * candidates.scores, (0, 1)).amax(1)
