"""COCO's matching of detections to ground truth, as arrays, and the best score threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from mmengine.structures import InstanceData

# The thresholds are those that are printed, so that precision and recall hold for them exactly.
_SCORE_THRS = np.arange(1, 100) / 100


class OperatingPoint(NamedTuple):
    """A minimum score, and the precision and recall with it, from 0 to 100 at IoU 0.5."""

    score_thr: float
    precision: float
    recall: float


@dataclass(frozen=True)
class BoxMatches:
    """The D detections of F frames, concatenated in order, matched at COCO's T IoU thresholds.

    Args:
        scores: The score of each detection, shape (D,).
        labels: Its class index, shape (D,).
        frame_indices: Its frame, shape (D,).
        object_ids: The id of the object that it matches, or 0, shape (T, D).
        is_counted: Shape (T, D). It is false in an ignore region and for a class not evaluated.
        object_counts: By evaluated class, the number of objects in each frame, shape (F,).
        objects: For each frame, the xyxy box of each object, by id.
    """

    scores: np.ndarray
    labels: np.ndarray
    frame_indices: np.ndarray
    object_ids: np.ndarray
    is_counted: np.ndarray
    object_counts: dict[int, np.ndarray]
    objects: list[dict[int, list[float]]]

    @classmethod
    def from_cocoeval(cls, evaluator: Any, detections: Sequence[InstanceData]) -> Self:
        """Read the result of ``run_cocoeval`` on ``detections``."""
        params, frame_count = evaluator.params, len(detections)
        frame_indices = np.repeat(range(frame_count), list(map(len, detections)))
        object_ids = np.zeros((len(params.iouThrs), len(frame_indices)), int)
        is_counted = np.zeros(object_ids.shape, bool)
        object_counts = {int(key) - 1: np.zeros(frame_count, int) for key in params.catIds}
        objects: list[dict[int, list[float]]] = [{} for _ in detections]
        for entry in evaluator.evalImgs:
            if entry is None or entry['aRng'] != params.areaRng[0]:
                continue
            columns = np.array(entry['dtIds'], int) - 1
            object_ids[:, columns], is_counted[:, columns] = entry['dtMatches'], ~entry['dtIgnore']
            for object_id, is_ignored in zip(entry['gtIds'], entry['gtIgnore'], strict=True):
                if not is_ignored:
                    x, y, width, height = evaluator.cocoGt.anns[object_id]['bbox']
                    objects[entry['image_id']][object_id] = [x, y, x + width, y + height]
                    object_counts[entry['category_id'] - 1][entry['image_id']] += 1
        scores = np.concatenate([frame.scores.double().numpy() for frame in detections])
        labels = np.concatenate([frame.labels.numpy() for frame in detections])
        return cls(scores, labels, frame_indices, object_ids, is_counted, object_counts, objects)

    def find_operating_point(self) -> OperatingPoint | None:
        """Find the score threshold, in steps of 0.01, with the best F1 over all classes' boxes.

        Returns:
            The middle one of several equally good thresholds, or None if no box is correct.
        """
        scores = self.scores[self.is_counted[0]]
        correct_scores = self.scores[self.is_counted[0] & (self.object_ids[0] > 0)]
        box_counts, correct_counts = (
            len(values) - np.searchsorted(np.sort(values), _SCORE_THRS)
            for values in (scores, correct_scores)
        )
        if not correct_counts.any():
            return None
        object_count = sum(map(len, self.objects))
        f1 = 2 * correct_counts / (box_counts + object_count)
        best_indices = np.flatnonzero(f1 == f1.max())
        index = best_indices[len(best_indices) // 2]
        percentages = (100 * correct_counts[index] / n for n in (box_counts[index], object_count))
        return OperatingPoint(float(_SCORE_THRS[index]), *map(float, percentages))
