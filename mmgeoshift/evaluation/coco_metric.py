"""COCO's average precision, against ground truth or against model-labelled boxes."""

import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import numpy as np
from mmengine.structures import InstanceData
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rich.progress import Progress

from ..datasets.io.coco import build_coco_dataset, build_coco_results
from ..datasets.io.images import load_image
from ..inference.predictor import Predictor
from ..structures.annotated_image import AnnotatedImage
from ..utils.dist_utils import map_across_ranks


class AveragePrecision(NamedTuple):
    """AP over the IoU thresholds from 0.5 to 0.95, and at 0.5. Both are from 0 to 100."""

    ap: float
    ap50: float


def evaluate_detector(
    detector: Predictor,
    samples: Sequence[AnnotatedImage],
    labels: Sequence[int],
    progress: Progress | None = None,
    title: str = '',
    load_image: Callable[[AnnotatedImage], np.ndarray] = load_image,
) -> AveragePrecision:
    """Run a detector on annotated images, split across ranks, and compute its AP.

    Args:
        detector: The detector to evaluate.
        samples: The images and their ground truth.
        labels: The class indices to evaluate.
        progress: The progress display.
        title: The title of the progress bar.
        load_image: Returns the pixels of a sample.

    Returns:
        AP and AP50.
    """
    detections = map_across_ranks(
        lambda sample: detector.detect(load_image(sample)), samples, progress, title
    )
    return compute_ap(samples, detections, labels)


def compute_ap(
    samples: Sequence[AnnotatedImage], detections: Iterable[InstanceData], labels: Sequence[int]
) -> AveragePrecision:
    """Compute AP with pycocotools, over at most 1000 detections per image.

    Args:
        samples: The ground truth.
        detections: For each sample, ``bboxes`` (N, 4) as xyxy in image pixels, ``labels`` (N,)
            and ``scores`` (N,).
        labels: The class indices to evaluate. Those without ground truth are left out.

    Returns:
        AP and AP50, averaged over the classes. They are 0 if no class has ground truth.
    """
    if not samples or not labels:
        return AveragePrecision(0.0, 0.0)
    precision = run_cocoeval(samples, detections, labels).eval['precision']
    return AveragePrecision(
        average_precision(precision) or 0.0, average_precision(precision[0]) or 0.0
    )


def run_cocoeval(
    samples: Sequence[AnnotatedImage],
    detections: Iterable[InstanceData],
    labels: Sequence[int],
    by_size: bool = False,
) -> Any:
    """Match and accumulate with pycocotools, over at most 1000 detections per image and class.

    Args:
        samples: The ground truth, of at least one image. An image's id is its index.
        detections: As for ``compute_ap``. A detection's id is its index in all of them, plus 1.
        labels: The class indices to evaluate, at least one. A category's id is its label plus 1.
        by_size: Whether to also evaluate COCO's small, medium and large boxes.

    Returns:
        The ``COCOeval``. Its ``eval['precision']`` is indexed by IoU threshold, recall, class in
        ascending order, size range and 0, and is -1 where there is no ground truth.
    """
    results: list[Any] = []
    for image_id, instances in zip(range(len(samples)), detections, strict=True):
        results += build_coco_results(instances, image_id)
    with redirect_stdout(io.StringIO()):
        ground_truth: Any = COCO()
        ground_truth.dataset = build_coco_dataset(samples, classes=())
        ground_truth.createIndex()
        # COCO.loadRes raises IndexError on an empty list.
        evaluator = COCOeval(
            ground_truth, ground_truth.loadRes(results) if results else COCO(), 'bbox'
        )
        evaluator.params.catIds = [label + 1 for label in labels]
        evaluator.params.maxDets = [1000]
        if not by_size:
            evaluator.params.areaRng = evaluator.params.areaRng[:1]
        evaluator.evaluate()
        evaluator.accumulate()
    return evaluator


def average_precision(precision: np.ndarray) -> float | None:
    """Average a slice of ``COCOeval``'s precision into an AP, or None without ground truth."""
    defined = precision[precision >= 0]
    return 100 * float(defined.mean()) if defined.size else None


def compute_agreement(
    detections: Iterable[InstanceData], references: Sequence[InstanceData]
) -> AveragePrecision:
    """Compute the AP of detections, with other boxes in the role of ground truth.

    Args:
        detections: ``bboxes``, ``scores`` and ``labels`` of each frame.
        references: ``bboxes`` and ``labels`` of each frame, in the same coordinates.

    Returns:
        AP and AP50, over the classes that occur in ``references``.
    """
    samples = [
        AnnotatedImage('', (0, 0), frame.bboxes, frame.labels, frame.bboxes[:0], frame.labels[:0])
        for frame in references
    ]
    labels = {label for frame in references for label in frame.labels.tolist()}
    return compute_ap(samples, detections, sorted(labels))
