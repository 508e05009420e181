"""Measure a detector's accuracy and latency on labelled images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..datasets.io.coco import describe_unmatched
from ..datasets.io.frame_source import FrameSource
from ..evaluation.detector_evaluation import evaluate_detectors
from ..inference.loading import check_inference, load_detector
from ..utils.class_names import list_class_names, select_labels
from ..utils.progress import open_progress
from .adapt_inputs import load_samples


def evaluate(
    config: str | Path,
    checkpoint: str | Path,
    val: str | Path,
    val_images: str | Path,
    *,
    classes: Sequence[str] | None = None,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Compute COCO's box AP, the best score threshold and the latency. Nothing is written.

    Args:
        config: The detector's config file.
        checkpoint: The detector's checkpoint.
        val: The COCO annotations. Their categories match the detector's classes by name.
        val_images: The image directory of ``val``.
        classes: The names of the classes to evaluate. Defaults to all that have a box in ``val``.
        device: A torch device name. Defaults to CUDA if it is available, else the CPU.
        cfg_options: Overrides of config values, by dotted key.

    Returns:
        A JSON-serializable dict, with the keys that docs/evaluate.md lists.
    """
    with open_progress() as progress:
        detector = load_detector(config, checkpoint, device, cfg_options)
        labels = select_labels(list_class_names(classes or detector.classes), detector.classes)
        unmatched: dict[str, dict[str, int]] = {}
        samples = load_samples('--val', val, val_images, detector.classes, labels, unmatched)
        frames = FrameSource.from_samples(samples, detector.pipeline.transforms)
        check_inference(detector, frames.first.image, config)
        [evaluation] = evaluate_detectors([detector], samples, labels, frames.load_image, progress)
    return dict(
        evaluation.count_references(),
        **evaluation.describe_accuracy(detector.classes),
        **evaluation.describe_operation(),
        device=str(detector.device),
        notices=[*describe_unmatched(unmatched), *filter(None, [frames.notice])],
    )
