"""Put a detector behind the best views that fit the user's budget."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from mmengine.config import Config
from mmengine.structures import InstanceData

from ..evaluation.coco_metric import compute_agreement
from ..inference import Predictor
from ..inference.view_configs import build_resized_config, build_views_config
from ..structures.view import View
from ..utils.dist_utils import map_across_ranks
from .job import AdaptationJob
from .scale_estimation import SCORE_RATIO, compute_top_score
from .teacher import Teacher
from .view_search import MIN_OBJECTS, Candidate, ViewSearch

# The AP50 of the other classes, against their boxes at zoom 1, that a resize may lose.
_MAX_AP50_DROP = 20


class Deployment(NamedTuple):
    """A candidate of a view search, and the detector that runs it."""

    candidate: Candidate
    detector: Predictor


def choose_deployments(
    job: AdaptationJob, detector: Predictor, search: ViewSearch, images: Sequence[np.ndarray]
) -> tuple[Deployment, Deployment]:
    """Choose among the candidates that keep the classes which are not adapted.

    Args:
        job: The inputs of the adaptation.
        detector: Weights in the base config.
        search: The view search of those weights.
        images: The frames on which the other classes are checked.

    Returns:
        The best candidate, and the best plain resize.
    """
    build_config = partial(_build_config, job, search.estimate.reference_size)
    candidates = search.rank_candidates(
        job.budget,
        lambda views: job.get_pixel_ratio(build_config(views)),
        # The first view alone detects the other classes, and masks cannot be fused.
        first_zoom=None if job.adapts_all_classes else 1,
        with_crops=not job.with_mask,
    )
    is_usable = _build_view_filter(job, detector, images)

    def deploy_first(ranked: Sequence[Candidate]) -> Deployment:
        best = next(candidate for candidate in ranked if is_usable(candidate.views[0]))
        is_unchanged = best.views == [View()]
        return Deployment(
            best, detector if is_unchanged else detector.rebuild(build_config(best.views))
        )

    best = deploy_first(candidates)
    if len(best.candidate.views) == 1:
        return best, best
    return best, deploy_first([c for c in candidates if len(c.views) == 1])


def _build_view_filter(
    job: AdaptationJob, detector: Predictor, images: Sequence[np.ndarray]
) -> Callable[[View], bool]:
    """Return a test of whether the other classes are detected in a view as at zoom 1."""
    if job.adapts_all_classes:
        return lambda _: True
    teacher = Teacher.from_labels(detector, job.other_labels)

    @cache
    def predict_frames(view: View, flip: bool) -> list[InstanceData]:
        return map_across_ranks(lambda x: teacher.predict_views(x, [view], flip)[0], images)

    def keeps_other_classes(view: View) -> bool:
        if view == View():
            return True
        score_thr = SCORE_RATIO * compute_top_score(before := predict_frames(View(), False))
        references = [frame[frame.scores >= score_thr] for frame in before]
        if sum(map(len, references)) < MIN_OBJECTS:
            return True
        # What mirroring loses is the detector's own noise, which any resize would lose too.
        resized, mirrored = (
            compute_agreement([f[f.scores >= score_thr] for f in frames], references).ap50
            for frames in (predict_frames(view, False), predict_frames(View(), job.allows_flip))
        )
        return resized >= mirrored - _MAX_AP50_DROP

    return keeps_other_classes


def _build_config(job: AdaptationJob, reference_size: float, views: Sequence[View]) -> Config:
    """A single view is a plain resize, which keeps masks and needs no wrapper."""
    if len(views) == 1:
        return build_resized_config(job.base_detector.cfg, views[0].zoom)
    labels = None if job.adapts_all_classes else job.labels
    return build_views_config(job.base_detector.cfg, views, reference_size, labels)
