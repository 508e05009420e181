"""Run detectors once on labelled frames, and derive every reported figure from that run."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np
from mmengine.structures import InstanceData
from rich.progress import Progress

from ..inference.predictor import Predictor
from ..structures.annotated_image import AnnotatedImage
from ..utils.dist_utils import map_across_ranks
from .bootstrap import compute_interval, resample_ap
from .box_matches import BoxMatches, OperatingPoint
from .coco_metric import average_precision, run_cocoeval

_IOU_SLICES = dict(ap=slice(None), ap50=slice(0, 1), ap75=slice(5, 6))
_SIZES = ('small', 'medium', 'large')


class Evaluation:
    """One detector's detections on labelled frames, matched to their boxes.

    Args:
        samples: The frames and their ground truth.
        detections: ``bboxes`` as xyxy in image pixels, ``scores`` and ``labels`` of each frame.
        labels: The class indices to evaluate, at least one.
        latency_ms: The detector's latency per frame.

    Attributes:
        labels: Those of ``labels`` that have ground truth, or all of them if none has.
        matches: The matches of these classes.
        operating_point: The score threshold with the best F1, or None if no box is correct.
    """

    def __init__(
        self,
        samples: Sequence[AnnotatedImage],
        detections: Sequence[InstanceData],
        labels: Sequence[int],
        latency_ms: float,
    ) -> None:
        self.detections, self.latency_ms = detections, latency_ms
        present = {label for sample in samples for label in sample.labels.tolist()}
        self.labels = sorted(present.intersection(labels) or labels)
        evaluator = run_cocoeval(samples, detections, self.labels, by_size=True)
        self._precision = evaluator.eval['precision'][..., 0]
        self.matches = BoxMatches.from_cocoeval(evaluator, detections)
        self.operating_point = self.matches.find_operating_point()

    @cached_property
    def resampled_ap(self) -> np.ndarray:
        """The result of ``resample_ap``."""
        return resample_ap(self.matches)

    def count_references(self) -> dict[str, int]:
        """Return the numbers of ``frames`` and of ground-truth ``boxes``."""
        return dict(frames=len(self.detections), boxes=sum(map(len, self.matches.objects)))

    def describe_operation(self) -> dict[str, float | None]:
        """Return ``latency_ms``, and ``score_thr``, ``precision`` and ``recall`` or None."""
        description: dict[str, Any] = dict.fromkeys(OperatingPoint._fields)
        if point := self.operating_point:
            precision, recall = round(point.precision, 1), round(point.recall, 1)
            description.update(score_thr=point.score_thr, precision=precision, recall=recall)
        return dict(latency_ms=round(self.latency_ms, 1), **description)

    def describe_accuracy(self, classes: Sequence[str]) -> dict[str, Any]:
        """Compute the AP figures that docs/evaluate.md lists, from 0 to 100 with one decimal.

        Args:
            classes: The detector's class names.

        Returns:
            ``ap``, ``ap50``, ``ap75``, an ``*_interval`` of each, ``by_class`` and ``by_size``.
        """
        precision, counts = self._precision, self.matches.object_counts
        by_class = [
            dict(name=classes[label], boxes=int(counts[label].sum()))
            | _describe_ap(precision[:, :, index, 0])
            for index, label in enumerate(self.labels)
        ]
        return dict(
            _describe_ap(precision[..., 0]),
            **_describe_intervals(self.resampled_ap, '{}_interval'),
            by_class=by_class,
            by_size={size: _describe_ap(precision[..., i]) for i, size in enumerate(_SIZES, 1)},
        )

    def describe_gain(self, baseline: Evaluation) -> dict[str, list[float]]:
        """Return ``ap_gain_interval`` and its like: the paired intervals of AP minus another's."""
        return _describe_intervals(self.resampled_ap - baseline.resampled_ap, '{}_gain_interval')


def _describe_ap(precision: np.ndarray) -> dict[str, Any]:
    values = {key: average_precision(precision[ious]) for key, ious in _IOU_SLICES.items()}
    return {key: value and round(value, 1) for key, value in values.items()}


def _describe_intervals(resampled_ap: np.ndarray, key_format: str) -> dict[str, list[float]]:
    return {
        key_format.format(key): [
            round(bound, 1) + 0.0  # The addition turns -0.0 into 0.0.
            for bound in compute_interval(resampled_ap[:, ious].mean(1))
        ]
        for key, ious in _IOU_SLICES.items()
    }


def evaluate_detectors(
    detectors: Sequence[Predictor],
    samples: Sequence[AnnotatedImage],
    labels: Sequence[int],
    load_image: Callable[[AnnotatedImage], np.ndarray],
    progress: Progress | None = None,
) -> list[Evaluation]:
    """Run and time detectors on the same frames, split across ranks.

    They take turns on each frame, so that a change in the machine's load affects all of them.

    Args:
        detectors: The detectors. One that is listed twice runs once.
        samples: The frames and their ground truth.
        labels: The class indices to evaluate.
        load_image: Returns the pixels of a sample.
        progress: The progress display.

    Returns:
        The evaluation of each detector. Its latency is the median, after one warm-up call.
    """
    unique = list(dict.fromkeys(detectors))

    def run_frame(sample: AnnotatedImage) -> list[tuple[InstanceData, float]]:
        image, results = load_image(sample), []
        for detector in unique:
            start_time = time.perf_counter()
            results.append((detector.detect(image), time.perf_counter() - start_time))
        return results

    run_frame(samples[0])
    frames = map_across_ranks(run_frame, samples, progress, 'Evaluating')
    evaluations = {}
    for index, detector in enumerate(unique):
        detections, durations = zip(*(frame[index] for frame in frames), strict=True)
        evaluations[detector] = Evaluation(samples, detections, labels, 1000 * median(durations))
    return [evaluations[detector] for detector in detectors]
