"""Measure the results of an adaptation beside the stock detector and a resize of equal cost."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from rich.progress import Progress

from ..datasets.io.frame_sampling import sample_indices
from ..evaluation.detector_evaluation import Evaluation, evaluate_detectors
from ..inference import Predictor
from ..inference.view_configs import build_resized_config
from ..structures.annotated_image import AnnotatedImage
from ..utils.dist_utils import run_on_main_rank
from .job import AdaptationJob, AdaptationResult
from .scale_estimation import SCORE_RATIO

_LATENCY_FRAME_COUNT = 5


@dataclass(frozen=True)
class Comparison:
    """The measurements of 'stock', 'student', 'adapted', 'plain' if it is written, and 'resized'.

    Args:
        detectors: The detectors by name. Those with equal configs and weights are one object.
        evaluations: Their results on ``samples``. Without ``--val``, 'resized' has none.
        rows: Their JSON-serializable figures.
        samples: The frames of ``--val``, or else some model-labelled frames.
        has_val: Whether ``samples`` are those of ``--val``.
        resized_zoom: The factor on the stock test size at which 'resized' runs.
    """

    detectors: Mapping[str, Predictor]
    evaluations: Mapping[str, Evaluation]
    rows: Mapping[str, Mapping[str, Any]]
    samples: Sequence[AnnotatedImage]
    has_val: bool
    resized_zoom: float


def compare_detectors(
    job: AdaptationJob,
    result: AdaptationResult,
    with_plain: bool,
    val_set: Sequence[AnnotatedImage],
    load_image: Callable[[AnnotatedImage], np.ndarray],
    progress: Progress,
) -> Comparison:
    """Run each distinct detector once on ``val_set``, or else on some model-labelled frames.

    Args:
        job: The inputs of the adaptation.
        result: Its result.
        with_plain: Whether to include ``result.plain``.
        val_set: The labelled frames of the new camera, if any.
        load_image: Returns the pixels of a sample.
        progress: The progress display.

    Returns:
        The measurements.
    """
    base, views = job.base_detector, result.views.views
    pixel_ratio = job.get_pixel_ratio(result.adapted.cfg)
    zoom = views[0].zoom if len(views) == 1 else find_zoom(job, pixel_ratio)
    detectors = dict(stock=base, student=result.student, adapted=result.adapted)
    detectors |= dict(plain=result.plain) if with_plain else {}
    detectors['resized'] = base.rebuild(build_resized_config(base.cfg, zoom))
    unique: dict[str, Predictor] = {}
    detectors = {k: unique.setdefault(str(d.get_fingerprint()), d) for k, d in detectors.items()}

    samples = val_set or _sample_pseudo_labels(result.pseudo_labels, job.effort.frames)
    # Agreement with the pseudo-labels says nothing about the control, so it is only timed.
    names = [name for name in detectors if val_set or name != 'resized']
    results = evaluate_detectors(
        [detectors[name] for name in names], samples, job.labels, load_image, progress
    )
    evaluations, rows = dict(zip(names, results, strict=True)), dict[str, dict[str, Any]]()
    for name, detector in detectors.items():
        rows[name] = row = dict[str, Any](pixels=round(job.get_pixel_ratio(detector.cfg), 2))
        if evaluation := evaluations.get(name):
            row |= evaluation.describe_operation()
            if val_set:
                row |= evaluation.describe_accuracy(base.classes)
                row |= evaluation.describe_gain(evaluations['stock'])
    if not val_set:
        twins = [name for name in names if detectors[name] is detectors['resized']]
        rows['resized']['latency_ms'] = (
            rows[twins[0]]['latency_ms'] if twins else _measure_latency(job, detectors['resized'])
        )
    return Comparison(detectors, evaluations, rows, samples, bool(val_set), zoom)


def find_zoom(job: AdaptationJob, pixel_ratio: float) -> float:
    """Find the resize of the stock detector whose padded pixels are nearest to ``pixel_ratio``."""
    zoom, errors = math.sqrt(pixel_ratio), {}
    for _ in range(6):  # Padding makes the pixels a step function of the zoom.
        ratio = job.get_pixel_ratio(build_resized_config(job.base_detector.cfg, zoom))
        errors[zoom] = abs(ratio - pixel_ratio)
        zoom *= (pixel_ratio / ratio) ** (1 / 3)
    # Of equal costs, the largest zoom has the least padding.
    return min(errors, key=lambda zoom: (errors[zoom], -zoom))


def _measure_latency(job: AdaptationJob, detector: Predictor) -> float:
    images = [frame.image for frame in job.frames[:_LATENCY_FRAME_COUNT]]
    return run_on_main_rank(lambda: round(detector.measure_latency(images), 1))


def _sample_pseudo_labels(samples: Sequence[AnnotatedImage], count: int) -> list[AnnotatedImage]:
    """Return evenly spaced frames with their confident boxes."""
    selected = []
    for sample in (samples[index] for index in sample_indices(len(samples), count)):
        keep = slice(None) if sample.scores is None else sample.scores >= SCORE_RATIO
        boxes, labels = sample.boxes[keep], sample.labels[keep]
        selected.append(replace(sample, boxes=boxes, labels=labels, scores=None))
    return selected
