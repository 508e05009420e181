"""``MultiViewDetector``'s box fusion with static shapes: it zeroes the scores of dropped boxes."""

from typing import Any

import torch
from mmengine.structures import InstanceData
from torch import Tensor

from ...geometry.boxes import Size
from ...models.task_modules.box_fusion import (
    MATCH_IOU_THR,
    MIN_BOX_LIMIT,
    compute_view_weights,
    merge_clusters,
)
from .nms import select_boxes


def fuse_padded_views(model: Any, detections: list[InstanceData], size: Size) -> InstanceData:
    """Replace ``MultiViewDetector._fuse_views``.

    Args:
        model: The detector.
        detections: The padded detections of each view, in frame pixels.
        size: Frame (height, width).

    Returns:
        The fused detections by descending score, padded with scores of 0.
    """
    if len(detections) == 1:
        return detections[0]
    if model.fused_labels is None:
        return _fuse_boxes(model, detections, size)
    fused_labels = torch.tensor(model.fused_labels)
    masks = [(view.labels[:, None] == fused_labels).any(1) for view in detections]
    fused = _fuse_boxes(model, list(map(_mask_scores, detections, masks, strict=True)), size)
    return _sort_by_score(InstanceData.cat([fused, _mask_scores(detections[0], ~masks[0])]))


def _fuse_boxes(model: Any, detections: list[InstanceData], size: Size) -> InstanceData:
    candidates = InstanceData.cat(detections)
    view_ids = torch.cat([torch.full((len(view),), i) for i, view in enumerate(detections)])
    weights, own_weights, untruncated = compute_view_weights(
        candidates.bboxes, view_ids, model.views, size, model.object_size
    )
    # The weights of a box that every view truncates are NaN.
    weights = torch.where(untruncated[:, None], weights, 0.0)
    candidates = _mask_scores(candidates, untruncated)
    weighted_scores = torch.where(untruncated, candidates.scores * own_weights, 0.0)
    # The padding of `keep` repeats the first cluster, which wins ties, so it stays empty.
    keep, _ = select_boxes(
        candidates.bboxes, weighted_scores, candidates.labels, MATCH_IOU_THR, len(candidates)
    )
    fused = _sort_by_score(merge_clusters(candidates, view_ids, weights, keep))
    counts = torch.stack([(view.scores > 0).sum() for view in detections])
    return _mask_scores(fused, torch.arange(len(fused)) < counts.max().clamp(min=MIN_BOX_LIMIT))


def _mask_scores(instances: InstanceData, mask: Tensor) -> InstanceData:
    scores = instances.scores * mask
    return InstanceData(bboxes=instances.bboxes, scores=scores, labels=instances.labels)


def _sort_by_score(instances: InstanceData) -> InstanceData:
    return instances[instances.scores.topk(len(instances)).indices]
