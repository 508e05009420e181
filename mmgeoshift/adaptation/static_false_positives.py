"""Find the false positives that a fixed camera shows in every frame, such as posts.

Pseudo-labels alone only reinforce a detector's errors. The absence of motion is an independent
signal.
"""

import torch
from mmengine.structures import InstanceData
from torchvision.ops import batched_nms

from ..evaluation.matching import get_best_match_scores
from ..models.task_modules.box_fusion import MATCH_IOU_THR
from .scale_estimation import SCORE_RATIO, Detections, compute_top_score

# Boxes below this fraction of the top score are noise.
_MIN_SCORE_RATIO = 0.1
_MIN_MOVING_BOXES = 30


def find_static_boxes(detections: Detections) -> InstanceData:
    """Find the static false positives: low-scoring boxes that recur in most frames.

    Real objects can be static too. So a class is skipped if it has few moving boxes, or if any
    static box scores above the 25th percentile of its moving boxes.

    Args:
        detections: The detections of each frame.

    Returns:
        ``bboxes``, ``labels``, and as ``scores`` the medians over the frames. It may be empty.
    """
    top_score = compute_top_score(detections)
    score_thr, min_score = SCORE_RATIO * top_score, _MIN_SCORE_RATIO * top_score
    boxes = InstanceData.cat([frame[frame.scores >= min_score] for frame in detections])
    medians = torch.stack([get_best_match_scores(boxes, f) for f in detections]).median(0).values
    is_static, keep = medians > 0, torch.zeros(len(boxes), dtype=torch.bool)
    for label in boxes.labels[is_static].unique():
        in_class = boxes.labels == label
        moving = boxes.scores[in_class & ~is_static & (boxes.scores >= score_thr)]
        max_static = medians[in_class].max()
        if len(moving) >= _MIN_MOVING_BOXES and score_thr / 2 < max_static < moving.quantile(0.25):
            keep |= in_class & is_static
    boxes.scores = medians
    boxes = boxes[keep]
    # The IoU threshold is high, so that every suppressed box still matches a kept one.
    return boxes[batched_nms(boxes.bboxes, boxes.scores, boxes.labels, (1 + MATCH_IOU_THR) / 2)]


def remove_static_boxes(detections: Detections, static: InstanceData) -> list[InstanceData]:
    """Remove the detections that match a static false positive.

    A detection with a much higher score is kept, since it is an object in front of it.

    Args:
        detections: The detections of each frame.
        static: The result of ``find_static_boxes``.

    Returns:
        The remaining detections of each frame.
    """
    results = []
    for frame in detections:
        medians = get_best_match_scores(frame, static)
        results.append(frame[(medians == 0) | (frame.scores.logit(1e-5) > medians.logit(1e-5) + 3)])
    return results
