"""Choose the views through which a network detects best, within a pixel budget."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from rich.progress import Progress

from ..evaluation.coco_metric import compute_agreement
from ..geometry.boxes import pad_to_divisor
from ..models.task_modules.box_fusion import fuse_boxes
from ..structures.view import View
from ..utils.dist_utils import map_across_ranks
from .scale_estimation import (
    SCORE_RATIO,
    ZOOMS,
    Detections,
    ScaleEstimate,
    ScaleSweep,
    compute_top_score,
    compute_typical_size,
    estimate_scale,
)
from .teacher import Teacher
from .view_selection import select_views

MIN_OBJECTS = 8
# The AP, from 0 to 100, that one more base frame of pixels must add.
_PIXEL_COST = 1.0


@dataclass(frozen=True)
class Candidate:
    """Some views, with their cost and their accuracy.

    Args:
        views: Views relative to the base size. A single one is a plain resize.
        pixels: The backbone pixels, as a multiple of the base detector's.
        agreement: The COCO AP of the fused boxes against the search's objects, from 0 to 100.
    """

    views: Sequence[View]
    pixels: float
    agreement: float


class ViewSearch:
    """Detect in some frames at every zoom, and estimate the scale of their objects.

    Args:
        teacher: The network.
        images: The target frames.
        progress: The progress display.
        title: The title of the progress bars.
        object_size: The typical object size, if the user states it.
        ground_truth: The true or pseudo-labelled boxes of each frame. They then choose the zoom,
            and replace the detected objects.
        max_zoom: The limit of the sweep, at least 1. The largest zooms cost the most.
        shrink_cost: The AP that a candidate must add per octave by which it shrinks the frame.

    Attributes:
        sweep: The detections at every zoom.
        estimate: The zoom, the reference size and the objects.
    """

    def __init__(
        self,
        teacher: Teacher,
        images: Sequence[np.ndarray],
        progress: Progress,
        title: str,
        object_size: float | None = None,
        ground_truth: Detections | None = None,
        max_zoom: float = math.inf,
        shrink_cost: float = 0.0,
    ) -> None:
        self.teacher, self.images, self.progress, self.title = teacher, images, progress, title
        self._shrink_cost = shrink_cost
        views = [View.from_zoom(zoom) for zoom in ZOOMS if zoom <= max_zoom]
        self.sweep = ScaleSweep(list(map(teacher.get_size, images)), self._predict_views(views))
        by_zoom = [self.sweep.get_detections(index) for index in range(len(views))]
        self._score_thr = SCORE_RATIO * max(map(compute_top_score, by_zoom))
        if ground_truth and (size := compute_typical_size([f.bboxes for f in ground_truth])):
            agreements = [compute_agreement(frames, ground_truth).ap for frames in by_zoom]
            best = max(range(len(views)), key=lambda i: (agreements[i], -abs(math.log(ZOOMS[i]))))
            self.estimate = ScaleEstimate(ZOOMS[best], ZOOMS[best] * size, ground_truth)
        else:
            self.estimate = estimate_scale(self.sweep, object_size)

    @property
    def object_count(self) -> int:
        """The number of objects in all frames."""
        return sum(map(len, self.estimate.objects))

    def count_pixels(self, views: Sequence[View]) -> float:
        """Count the padded pixels of some views on the largest frame, relative to that frame's."""
        size = max(self.sweep.sizes, key=math.prod)
        canvases = [size, *(view.get_canvas_size(size) for view in views)]
        base_count, *counts = (math.prod(pad_to_divisor(canvas, 32)) for canvas in canvases)
        return sum(counts) / base_count

    def rank_candidates(
        self,
        budget: float,
        count_pixels: Callable[[Sequence[View]], float] | None = None,
        first_zoom: float | None = None,
        with_crops: bool = True,
    ) -> list[Candidate]:
        """Evaluate the plain resizes and the planned views that fit a budget.

        Args:
            budget: The maximum pixels, as a multiple of the base detector's.
            count_pixels: Counts them for some views. Defaults to ``self.count_pixels``.
            first_zoom: The zoom of the full-frame view among the planned views, if it is fixed.
            with_crops: Whether to plan views, or to consider only resizes.

        Returns:
            The candidates by descending utility. Zoom 1 is always one of them.
        """
        count_pixels = count_pixels or self.count_pixels
        estimate, base_index = self.estimate, ZOOMS.index(1)
        neighbors = self.sweep.list_neighbor_indices(estimate.zoom)
        first, last = min(base_index, neighbors[0]), max(base_index, neighbors[-1])
        candidates = []
        for index in range(first, last + 1) if self.object_count >= MIN_OBJECTS else [base_index]:
            view = View.from_zoom(ZOOMS[index])
            # Padding can take a zoom just past the budget, so shrink it by up to 10%.
            views = [view.rescale(0.98**step, 0.98**step) for step in range(6)]
            if fitting := next((v for v in views if count_pixels([v]) <= budget), None):
                agreement = self._evaluate(self.sweep.get_detections(index))
                candidates.append(Candidate([fitting], count_pixels([fitting]), agreement))
        if with_crops and self.object_count >= MIN_OBJECTS:
            views = self._plan_views(budget, count_pixels, first_zoom)
            if len(views) > 1:
                pairs = zip(self._predict_views(views), self.sweep.sizes, strict=True)
                fused = [fuse_boxes(d, views, size, estimate.reference_size) for d, size in pairs]
                candidates.append(Candidate(views, count_pixels(views), self._evaluate(fused)))
        return sorted(
            candidates, key=lambda c: (-self._compute_utility(c), abs(math.log(c.views[0].zoom)))
        )

    def _compute_utility(self, candidate: Candidate) -> float:
        """Subtract from the agreement the costs of extra pixels and of shrinking the frame."""
        octaves = max(0.0, -math.log2(candidate.views[0].zoom))
        pixel_cost = _PIXEL_COST * max(0.0, candidate.pixels - 1)
        return candidate.agreement - pixel_cost - self._shrink_cost * octaves

    def _plan_views(
        self, budget: float, count_pixels: Callable[[Sequence[View]], float], zoom: float | None
    ) -> list[View]:
        estimate, sizes = self.estimate, self.sweep.sizes
        zooms = (estimate.zoom / 2, min(2 * estimate.zoom, ZOOMS[-1]))
        # Objects outside every window must not become smaller than the base detector saw them.
        full_zooms = (zoom, zoom) if zoom else (1 if estimate.zoom > 1 else zooms[0], zooms[1])
        max_pixels = budget * math.prod(pad_to_divisor(max(sizes, key=math.prod), 32))
        while True:
            pixel_range = (self.teacher.model.min_pixels, max_pixels)
            views = select_views(estimate, sizes, zooms, full_zooms, pixel_range)
            if not views or count_pixels(views) <= budget:
                return views
            max_pixels *= 0.97  # The planner counts for one frame shape, and padding varies.

    def _evaluate(self, detections: Detections) -> float:
        """Average AP over score thresholds: alone, it ignores scores too low to be of use."""
        return fmean(
            compute_agreement([f[f.scores >= thr] for f in detections], self.estimate.objects).ap
            for thr in (0, self._score_thr / 2, self._score_thr)
        )

    def _predict_views(self, views: Sequence[View]) -> list[Detections]:
        return map_across_ranks(
            lambda image: self.teacher.predict_views(image, views),
            self.images,
            self.progress,
            self.title,
        )
