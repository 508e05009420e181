"""Fuse the detections from several views of one frame."""

from collections.abc import Sequence

import torch
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import batched_nms

from ...geometry.boxes import Size, compute_box_sizes, map_boxes
from ...structures.view import View

MATCH_IOU_THR = 0.5
MIN_BOX_LIMIT = 100  # Fusion returns at most this many boxes, or as many as the fullest view.
_WINDOW_MARGIN = 2.0  # canvas pixels


def compute_log_size_weights(sizes: Tensor, object_size: float) -> Tensor:
    """Compute how reliable a detector is at given box sizes.

    The weight is a Gaussian in log2 size. Its standard deviation is 1 octave below ``object_size``
    and 1.5 above, because an enlarged object loses no detail.

    Args:
        sizes: Box sizes in canvas pixels, of any shape.
        object_size: Box size at which the detector is most accurate.

    Returns:
        Log weights of at most 0, with the shape of ``sizes``.
    """
    octaves = (sizes / object_size).log2()
    return -0.5 * torch.where(octaves < 0, octaves, octaves / 1.5) ** 2


def find_enclosed_boxes(outer: Tensor, inner: Tensor) -> Tensor:
    """Find the boxes that lie inside a much larger box.

    Args:
        outer: xyxy boxes, shape (m, 4).
        inner: xyxy boxes in the same frame, shape (n, 4).

    Returns:
        A mask (m, n), true where over 90% of the inner box lies in an outer box with over
        twice its area.
    """
    larger = compute_box_sizes(outer)[:, None] ** 2 > 2 * compute_box_sizes(inner) ** 2
    return larger & (bbox_overlaps(inner, outer, mode='iof').T > 0.9)


def fuse_boxes(
    detections: Sequence[InstanceData],
    views: Sequence[View],
    size: Size,
    object_size: float,
    view_weights: Sequence[float] | None = None,
) -> InstanceData:
    """Cluster the views' boxes, and average each cluster with size-dependent view weights.

    A view that covers a box and does not detect it contributes a score of 0, so fused scores stay
    on the detector's scale. The detections of a single view are returned unchanged.

    Args:
        detections: ``bboxes`` (xyxy in frame pixels), ``scores`` and ``labels`` of each
            view.
        views: The views, in the same order.
        size: Frame (height, width).
        object_size: Box size in canvas pixels at which the detector is most accurate.
        view_weights: A positive factor of each view's weights. Defaults to equal factors.

    Returns:
        Fused ``bboxes`` in frame pixels, ``scores`` and ``labels``, by descending score.
    """
    if len(views) == 1:
        return detections[0]
    candidates = InstanceData.cat(list(detections))
    view_ids = torch.repeat_interleave(
        torch.tensor(list(map(len, detections)), device=candidates.bboxes.device)
    )
    weights, own_weights, untruncated = compute_view_weights(
        candidates.bboxes, view_ids, views, size, object_size, view_weights
    )
    candidates = candidates[untruncated]
    if not len(candidates):
        return candidates

    weighted_scores = candidates.scores * own_weights[untruncated]
    keep = batched_nms(candidates.bboxes, weighted_scores, candidates.labels, MATCH_IOU_THR)
    fused = merge_clusters(candidates, view_ids[untruncated], weights[untruncated], keep)
    limit = max(MIN_BOX_LIMIT, *map(len, detections))
    order = fused.scores.argsort(descending=True, stable=True)[:limit]
    return fused[order[fused.scores[order] > 0]]


def compute_view_weights(
    boxes: Tensor,
    view_ids: Tensor,
    views: Sequence[View],
    size: Size,
    object_size: float,
    view_weights: Sequence[float] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute the weight of every view for every box.

    Args:
        boxes: xyxy boxes in frame pixels, shape (n, 4).
        view_ids: The index of the view that detected each box, shape (n,).
        views: As for :func:`fuse_boxes`, like the remaining arguments.
        size: Frame (height, width).
        object_size: Box size in canvas pixels at which the detector is most accurate.
        view_weights: A positive factor of each view's weights.

    Returns:
        Weights (n, views) whose rows sum to 1, the weight (n,) of each box's own view, and a mask
        (n,) of the boxes that their own view's window does not truncate. Outside the mask, the
        weights may be NaN.
    """
    log_weights = torch.stack([_compute_log_weights(v, boxes, size, object_size) for v in views], 1)
    if view_weights is not None:
        log_weights += log_weights.new_tensor(view_weights).log()
    weights, own = log_weights.softmax(1), view_ids[:, None]
    return weights, weights.gather(1, own)[:, 0], log_weights.gather(1, own)[:, 0].isfinite()


def merge_clusters(
    candidates: InstanceData, view_ids: Tensor, weights: Tensor, keep: Tensor
) -> InstanceData:
    """Assign each box to the kept box that it overlaps most, and average each cluster.

    No shape depends on a value, so the ONNX export traces this function.

    Args:
        candidates: n ``bboxes``, ``scores`` and ``labels`` of all views.
        view_ids: The index of the view that detected each box, shape (n,).
        weights: From :func:`compute_view_weights`, shape (n, views).
        keep: The indices that NMS kept.

    Returns:
        One detection per index of ``keep``. A cluster without members has a score of 0.
    """
    ious = bbox_overlaps(candidates.bboxes[keep], candidates.bboxes)
    ious = ious * (candidates.labels[keep, None] == candidates.labels)
    ious = ious.scatter(1, keep[:, None], 2.0)  # A kept box joins its own cluster, even if empty.
    membership = torch.zeros_like(ious).scatter(0, ious.argmax(0, keepdim=True), 1.0)
    maxima = [
        (membership * (candidates.scores * (view_ids == index))).max(1)
        for index in range(weights.size(1))
    ]
    view_scores, indices = (torch.stack(parts, 1) for parts in zip(*maxima, strict=True))

    weights, labels = weights[keep], candidates.labels[keep]
    box_weights = (weights * view_scores)[..., None]
    boxes = (box_weights * candidates.bboxes[indices]).sum(1)
    boxes = boxes / box_weights.sum(1).clamp(min=1e-30)
    scores = (weights * _discount_parts(view_scores, weights, boxes, labels)).sum(1)
    return InstanceData(bboxes=boxes, scores=scores, labels=labels)


def _compute_log_weights(view: View, boxes: Tensor, size: Size, object_size: float) -> Tensor:
    """Return the view's log weight for each box, or -inf if its window truncates the box."""
    window = boxes.new_tensor(view.get_crop_box(size))
    margins = torch.cat([boxes[:, :2] - window[:2], window[2:] - boxes[:, 2:]], 1)
    at_border = window == boxes.new_tensor([0, 0, size[1], size[0]])
    visible = ((margins > _WINDOW_MARGIN / view.zoom) | at_border).all(1)
    sizes = compute_box_sizes(map_boxes(view.get_canvas_from_frame(size), boxes))
    return compute_log_size_weights(sizes, object_size).masked_fill(~visible, -torch.inf)


def _discount_parts(scores: Tensor, weights: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
    """Lower the (boxes, views) scores of boxes inside a larger object that the view missed."""
    deficits = ((weights * scores).sum(1, keepdim=True) - scores).clamp(min=0)
    enclosed = find_enclosed_boxes(boxes, boxes) & (labels[:, None] == labels)
    return scores * (1 - (enclosed[..., None] * deficits[:, None]).amax(0))
