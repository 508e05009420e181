"""Smooth the pseudo-labels of a video over consecutive frames."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from torchvision.ops import batched_nms

from ..datasets.io.frame import Frame
from ..models.task_modules.box_fusion import MATCH_IOU_THR
from .scale_estimation import SCORE_RATIO, Detections

_MAX_GAP_SECONDS = 0.201  # Five frames per second, whatever the rounding of the timestamps.
_TRACK_IOU_THR = 0.3
# Below this fraction of confident boxes with a successor, objects move too fast to be tracked.
_MIN_TRACKED_FRACTION = 0.7


def smooth_tracks(frames: Sequence[Frame], detections: Detections) -> list[InstanceData]:
    """Give each box the median of its scores in its frame and in the two adjacent frames.

    That removes a box which appears in one frame alone. A box that only the adjacent frames have
    is interpolated. Frames without two close neighbours in the same video are left unchanged.

    Args:
        frames: The frames, in order.
        detections: The boxes of each frame, with normalised scores.

    Returns:
        The boxes of each frame.
    """
    links = [
        first.video is not None
        and first.video == second.video
        and abs((second.timestamp or 0) - (first.timestamp or 0)) <= _MAX_GAP_SECONDS
        for first, second in pairwise(frames)
    ]
    results = list(detections)
    tracked = [
        _match(boxes[boxes.scores >= SCORE_RATIO], following)[0] > 0
        for (boxes, following), is_linked in zip(pairwise(detections), links, strict=True)
        if is_linked
    ]
    if not tracked or not torch.cat(tracked).float().mean() >= _MIN_TRACKED_FRACTION:
        return results
    for index in range(1, len(frames) - 1):
        if links[index - 1] and links[index]:
            results[index] = _smooth_frame(*detections[index - 1 : index + 2])
    return results


def _smooth_frame(
    previous: InstanceData, current: InstanceData, following: InstanceData
) -> InstanceData:
    scores, boxes = _match(previous, following)
    interpolated = InstanceData(
        bboxes=(previous.bboxes + boxes) / 2,
        scores=previous.scores.minimum(scores),
        labels=previous.labels,
    )
    interpolated = interpolated[_match(interpolated, current)[0] == 0]
    current = current.clone()
    neighbor_scores = [_match(current, other)[0] for other in (previous, following)]
    current.scores = torch.stack([current.scores, *neighbor_scores]).median(0).values
    merged = InstanceData.cat([current, interpolated])
    merged = merged[merged.scores > 0]
    return merged[batched_nms(merged.bboxes, merged.scores, merged.labels, MATCH_IOU_THR)]


def _match(boxes: InstanceData, others: InstanceData) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the score (0 if there is none) and the box of each box's best-scoring match."""
    if not len(others):
        return torch.zeros(len(boxes)), boxes.bboxes
    overlaps = bbox_overlaps(boxes.bboxes, others.bboxes) >= _TRACK_IOU_THR
    scores, indices = ((overlaps & (boxes.labels[:, None] == others.labels)) * others.scores).max(1)
    return scores, others.bboxes[indices]
