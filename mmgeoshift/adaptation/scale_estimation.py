"""Estimate, without labels, the zoom at which a detector scores the objects highest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from mmengine.structures import InstanceData

from ..evaluation.matching import get_best_match_scores
from ..geometry.boxes import Size, compute_box_sizes
from ..models.task_modules.box_fusion import fuse_boxes
from ..structures.view import View

ZOOMS = tuple(2 ** (step / 2) for step in range(-3, 4))
# A fraction of the top score, since an R-CNN's scores reach 1 and an FCOS's about 0.7.
SCORE_RATIO = 0.6
# Keeps the noise of frames without objects from counting as confident.
_MIN_TOP_SCORE = 0.5
_DEFAULT_SIZE = 64.0

type Detections = Sequence[InstanceData]


@dataclass(frozen=True)
class ScaleSweep:
    """The detections in some frames at each of ``ZOOMS``, or at the first few of them.

    Args:
        sizes: The (height, width) of each frame.
        detections: The detections, indexed by frame and then by zoom.
    """

    sizes: Sequence[Size]
    detections: Sequence[Detections]

    @property
    def zooms(self) -> Sequence[float]:
        """The zooms that were run."""
        return ZOOMS[: len(self.detections[0])]

    def list_neighbor_indices(self, zoom: float) -> range:
        """List the indices of the zooms whose boxes count as evidence at ``zoom``.

        They reach an octave down and half an octave up: zooming out shows the whole of an object
        whose parts were detected, whereas zooming in can make clutter resemble objects.
        """
        index = min(range(len(self.zooms)), key=lambda i: abs(math.log(ZOOMS[i] / zoom)))
        return range(max(0, index - 2), min(len(self.zooms), index + 2))

    def get_detections(self, index: int) -> list[InstanceData]:
        """Return each frame's detections at ``ZOOMS[index]``."""
        return [frame[index] for frame in self.detections]

    def fuse(self, indices: Sequence[int], reference_size: float) -> list[InstanceData]:
        """Return each frame's detections, fused over the zooms at ``indices``."""
        views = [View.from_zoom(ZOOMS[index]) for index in indices]
        return [
            fuse_boxes([frame[index] for index in indices], views, size, reference_size)
            for frame, size in zip(self.detections, self.sizes, strict=True)
        ]


@dataclass(frozen=True)
class ScaleEstimate:
    """The result of ``estimate_scale``.

    Args:
        zoom: The zoom that scales the typical object to ``reference_size``.
        reference_size: The box size, in canvas pixels, that the detector prefers.
        objects: The confident boxes of each frame, fused over the zooms near ``zoom``.
    """

    zoom: float
    reference_size: float
    objects: Detections

    @property
    def object_size(self) -> float:
        """The typical box size at zoom 1."""
        return self.reference_size / self.zoom


def compute_top_score(detections: Detections) -> float:
    """Compute the score that a detector gives to an object that it detects well.

    Args:
        detections: The detections of each frame.

    Returns:
        The mean of the highest scores, one for every two frames and at least ten.
    """
    count = max(10, len(detections) // 2)
    scores = torch.cat([torch.zeros(count), *(frame.scores for frame in detections)])
    return max(_MIN_TOP_SCORE, float(scores.topk(count).values.mean()))


def select_confident(detections: Detections) -> list[InstanceData]:
    """Return each frame's boxes that score at least ``SCORE_RATIO`` times the top score."""
    score_thr = SCORE_RATIO * compute_top_score(detections)
    return [frame[frame.scores >= score_thr] for frame in detections]


def compute_typical_size(boxes: Sequence[torch.Tensor]) -> float | None:
    """Return the geometric mean size of some (N, 4) xyxy tensors, or None if all are empty."""
    sizes = compute_box_sizes(torch.cat(list(boxes)))
    return float(sizes.log().mean().exp()) if len(sizes) else None


def _measure_top_box_size(sweep: ScaleSweep) -> float:
    """Return the median size, in canvas pixels, of the highest-scoring boxes at any zoom."""
    pairs = [pair for frame in sweep.detections for pair in zip(sweep.zooms, frame, strict=True)]
    sizes = torch.cat([zoom * compute_box_sizes(boxes.bboxes) for zoom, boxes in pairs])
    order = torch.cat([boxes.scores for _, boxes in pairs]).argsort(descending=True, stable=True)
    return float(sizes[order[: max(20, len(sweep.sizes))]].median().nan_to_num(_DEFAULT_SIZE))


def compute_score_slope(sweep: ScaleSweep, index: int) -> float:
    """Measure whether the boxes of one zoom score higher when zooming in or when zooming out.

    Comparing the same boxes ignores whatever clutter only another zoom detects. When zooming out,
    a box that encloses one counts too: it is the whole of which that box is a part.

    Args:
        sweep: The detections at every zoom.
        index: An index of ``ZOOMS``, other than the first and the last.

    Returns:
        The log ratio of their scores up to an octave above ``ZOOMS[index]`` to those below it,
        each box weighted by its own score.
    """
    distance = min(2, index, len(sweep.zooms) - 1 - index)
    above = below = 1e-3
    for frame in sweep.detections:
        boxes = frame[index]
        for step in range(1, distance + 1):
            higher, lower = frame[index + step], frame[index - step]
            above += float(boxes.scores @ get_best_match_scores(boxes, higher))
            below += float(boxes.scores @ get_best_match_scores(boxes, lower, with_enclosing=True))
    return math.log(above / below)


def find_best_zoom(sweep: ScaleSweep) -> float:
    """Follow ``compute_score_slope`` from zoom 1 to where it changes sign.

    Args:
        sweep: The detections at every zoom.

    Returns:
        The root of the secant through the last two slopes, within the sweep's zooms.
    """
    # If nothing is detected at zoom 1, start from the nearest zoom at which something is.
    indices = sorted(range(len(sweep.zooms)), key=lambda index: abs(index - ZOOMS.index(1)))
    index = next((i for i in indices if any(map(len, sweep.get_detections(i)))), indices[0])
    path: list[tuple[float, float]] = []  # The log zoom and the slope at each step.
    while 0 < index < len(sweep.zooms) - 1:
        slope = compute_score_slope(sweep, index)
        path.append((math.log(ZOOMS[index]), slope))
        if slope * path[0][1] <= 0:
            break
        index += 1 if slope > 0 else -1
    if len(path) < 2:
        return ZOOMS[index]
    (x0, slope0), (x1, slope1) = path[-2:]
    if (slope1 - slope0) * (x1 - x0) >= 0:  # The slope does not approach 0.
        return ZOOMS[index]
    root = x1 - slope1 * (x1 - x0) / (slope1 - slope0)
    return math.exp(min(max(root, math.log(ZOOMS[0])), math.log(sweep.zooms[-1])))


def estimate_scale(sweep: ScaleSweep, object_size: float | None = None) -> ScaleEstimate:
    """Find the zoom that suits the objects, and the objects that are detected near it.

    Args:
        sweep: The detections at every zoom.
        object_size: The typical object size, if it is known. The zoom then scales it to the size
            of the highest-scoring boxes.

    Returns:
        The zoom, the objects, and their typical size at that zoom.
    """
    top_box_size = _measure_top_box_size(sweep)
    zoom = top_box_size / object_size if object_size else find_best_zoom(sweep)
    zoom = min(max(zoom, ZOOMS[0]), sweep.zooms[-1])
    indices = sweep.list_neighbor_indices(zoom)
    objects = select_confident(sweep.fuse(indices, top_box_size))
    size = object_size or compute_typical_size([frame.bboxes for frame in objects])
    return ScaleEstimate(zoom, zoom * size if size else top_box_size, objects)
