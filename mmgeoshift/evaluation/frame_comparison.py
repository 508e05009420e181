"""Mark the boxes that one detector gains and loses against another, and rank the frames by them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from mmengine.structures import InstanceData
from scipy.optimize import linear_sum_assignment

from .detector_evaluation import Evaluation
from .matching import match_boxes

DEFAULT_SCORE_THR = 0.3  # That of `predict`, for a detector without a correct box.

type BoxStatus = Literal['kept', 'gained', 'lost', 'false-positive', 'missed']


class MarkedBox(NamedTuple):
    """An xyxy box in image pixels. One that was not detected has no ``score`` or ``label``."""

    bbox: Sequence[float]
    status: BoxStatus
    score: float | None = None
    label: int | None = None


@dataclass(frozen=True)
class FrameComparison:
    """The boxes of two detectors in the frame at ``index``. The lost ones are in ``before``."""

    index: int
    before: Sequence[MarkedBox]
    after: Sequence[MarkedBox]

    @property
    def after_with_lost(self) -> list[MarkedBox]:
        """``after``, and the outlines of the lost boxes."""
        lost = [MarkedBox(box.bbox, 'lost') for box in self.before if box.status == 'lost']
        return [*lost, *self.after]

    @property
    def improvement(self) -> int:
        """The gained boxes less the lost ones, less the increase in false positives."""
        before, after = (Counter(box.status for box in x) for x in (self.before, self.after))
        return after['gained'] - before['lost'] - after['false-positive'] + before['false-positive']


def get_score_thr(evaluation: Evaluation) -> float:
    """Return the threshold from which a detector's boxes are compared and drawn."""
    point = evaluation.operating_point
    return point.score_thr if point else DEFAULT_SCORE_THR


def compare_frames(
    before: Evaluation, after: Evaluation, has_labels: bool
) -> list[FrameComparison]:
    """Compare two detectors, each at its own score threshold.

    Args:
        before: The baseline's evaluation.
        after: The other detector's, on the same frames.
        has_labels: Whether the references are ground truth. Then only correct boxes are gained or
            lost. Otherwise a box is gained or lost if the other detector has none that matches it.

    Returns:
        The frames from the worst to the best. Of equal ones, those with more boxes come first.
    """
    frames = []
    for index, objects in enumerate(before.matches.objects):
        first, second = (_select_boxes(side, index, has_labels) for side in (before, after))
        if has_labels:
            marked = (
                _mark_by_objects(first, second, objects, 'lost'),
                _mark_by_objects(second, first, objects, 'gained'),
            )
        else:
            marked = _mark_by_overlap(first, second)
        frames.append(FrameComparison(index, *marked))
    return sorted(frames, key=lambda f: (f.improvement, -len(f.before) - len(f.after)))


def _select_boxes(evaluation: Evaluation, index: int, has_labels: bool) -> InstanceData:
    matches, boxes = evaluation.matches, evaluation.detections[index].clone()
    columns = slice(*matches.frame_indices.searchsorted([index, index + 1]))
    boxes.object_ids = torch.from_numpy(matches.object_ids[0, columns])
    keep = matches.scores[columns] >= get_score_thr(evaluation)
    if has_labels:
        keep &= matches.is_counted[0, columns]
    else:
        keep &= np.isin(matches.labels[columns], evaluation.labels)
    return boxes[torch.from_numpy(keep)]


def _mark_by_objects(
    boxes: InstanceData, others: InstanceData, objects: dict[int, list[float]], status: BoxStatus
) -> list[MarkedBox]:
    """Give ``status`` to correct boxes that ``others`` lacks, and add the objects both miss."""
    ids, other_ids = boxes.object_ids.tolist(), set(others.object_ids.tolist())
    statuses: list[BoxStatus] = [
        'false-positive' if not key else 'kept' if key in other_ids else status for key in ids
    ]
    missed = [MarkedBox(objects[key], 'missed') for key in objects.keys() - ids - other_ids]
    return [*missed, *_attach_statuses(boxes, statuses)]


def _mark_by_overlap(
    before: InstanceData, after: InstanceData
) -> tuple[list[MarkedBox], list[MarkedBox]]:
    matches = match_boxes(before, after).numpy()
    rows, columns = linear_sum_assignment(matches, maximize=True)
    is_pair = matches[rows, columns]
    rows, columns = rows[is_pair], columns[is_pair]
    return (
        _attach_statuses(before, ['kept' if i in rows else 'lost' for i in range(len(before))]),
        _attach_statuses(after, ['kept' if i in columns else 'gained' for i in range(len(after))]),
    )


def _attach_statuses(boxes: InstanceData, statuses: Sequence[BoxStatus]) -> list[MarkedBox]:
    columns = boxes.bboxes.tolist(), statuses, boxes.scores.tolist(), boxes.labels.tolist()
    return [MarkedBox(*row) for row in zip(*columns, strict=True)]
