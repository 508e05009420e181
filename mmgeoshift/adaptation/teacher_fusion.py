"""Combine another teacher's boxes with the detector's own, without labels."""

from dataclasses import dataclass

import torch
from mmengine.structures import InstanceData
from torch import Tensor

from ..evaluation.matching import get_best_match_scores, match_boxes
from ..geometry.boxes import Size
from ..models.task_modules.box_fusion import fuse_boxes
from ..structures.view import View
from .scale_estimation import SCORE_RATIO, Detections

_MIN_MATCHES, _MIN_RECALL = 20, 0.2


@dataclass(frozen=True)
class TeacherFusion:
    """How an external teacher's boxes are corrected and weighted.

    Args:
        labels: The classes that the teacher knows, shape (C,).
        weight: Its weight against the detector's own boxes, below 1. At 0 it is not used.
        offsets: What is added to (x1, y1, x2, y2), as fractions of a box's width and height.
    """

    labels: Tensor
    weight: float
    offsets: Tensor

    @classmethod
    def fit(
        cls, own: Detections, external: Detections, labels: Tensor, is_supervised: bool = False
    ) -> TeacherFusion:
        """Weight each detector by its recall of the other's most confident boxes.

        If their errors are independent, that estimates its recall of the true objects.

        Args:
            own: The detector's own boxes in each frame, with normalised scores.
            external: The teacher's boxes in the same frames, with normalised scores.
            labels: The classes that the teacher knows, shape (C,).
            is_supervised: Whether the detector was trained on labelled frames. Its recall then
                counts as 1, since the boxes that it rejects may be errors that they corrected.

        Returns:
            The weight, and the median offsets from the teacher's boxes to the matching own ones.
        """
        own = [frame[torch.isin(frame.labels, labels)] for frame in own]
        own_recall = 1.0 if is_supervised else _estimate_recall(own, external)
        recall = _estimate_recall(external, own)
        weight = recall**2 / (recall**2 + own_recall**2)
        if max(recall, own_recall) < _MIN_RECALL:
            # They detect different things, so one is wrong, and a mixture would teach both.
            weight = 0.99 if recall > 1.5 * own_recall else 0.0
        offsets = []
        for own_boxes, boxes in zip(own, external, strict=True):
            own_boxes, boxes = (b[b.scores >= SCORE_RATIO] for b in (own_boxes, boxes))
            rows, columns = match_boxes(own_boxes, boxes).nonzero().T
            matched = boxes.bboxes[columns]
            offsets.append((own_boxes.bboxes[rows] - matched) / _get_extents(matched))
        stacked = torch.cat(offsets)
        median = stacked.median(0).values if len(stacked) >= _MIN_MATCHES else torch.zeros(4)
        return cls(labels, weight, median)

    def fuse(self, own: InstanceData, external: InstanceData, size: Size) -> InstanceData:
        """Fuse the boxes of one frame. Classes that the teacher lacks keep their own boxes.

        Args:
            own: The detector's own boxes, with normalised scores.
            external: The teacher's boxes, with normalised scores.
            size: The frame's (height, width).

        Returns:
            The fused boxes.
        """
        external = external.clone()
        external.bboxes = external.bboxes + self.offsets * _get_extents(external.bboxes)
        is_shared = torch.isin(own.labels, self.labels)
        fused = fuse_detectors(own[is_shared], external, size, self.weight)
        return InstanceData.cat([fused, own[~is_shared]])


def fuse_detectors(
    first: InstanceData, second: InstanceData, size: Size, weight: float
) -> InstanceData:
    """Average two detectors' boxes of one frame. A box that one lacks has a score of 0 there.

    Args:
        first: The first detector's boxes, with normalised scores.
        second: The second detector's.
        size: The frame's (height, width).
        weight: The weight of ``second``, strictly between 0 and 1.

    Returns:
        The fused boxes.
    """
    return fuse_boxes([first, second], [View()] * 2, size, 1.0, (1 - weight, weight))


def _estimate_recall(detections: Detections, references: Detections) -> float:
    """Return the mean score with which ``detections`` find the top two references per frame."""
    scores = torch.cat([frame.scores for frame in references])
    pairs = zip(references, detections, strict=True)
    match_scores = torch.cat([get_best_match_scores(*pair) for pair in pairs])
    top = scores.argsort(descending=True, stable=True)[: 2 * len(references)]
    # The prior of one found box gives full recall where the other detector has nothing to offer.
    return float(((match_scores * scores)[top].sum() + 1) / (scores[top].sum() + 1))


def _get_extents(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
