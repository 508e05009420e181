"""Feature-space domain gap between synthetic and real objects."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch
from mmengine.dist import get_world_size
from rich.progress import Progress
from torch import Tensor

from ..geometry.boxes import Size
from ..structures.annotated_image import AnnotatedImage
from ..utils.dist_utils import map_across_ranks
from ..utils.errors import GeoShiftError
from .features import extract_matched_features
from .gaussian import Gaussian
from .settings import GapSettings

type LoadImage = Callable[[AnnotatedImage], np.ndarray]

_IMAGES_PER_RANK = 16  # Bounds the number of features in memory.


def rescale_long_side(size: Size, long_side: int) -> Size:
    """Scale an image size at a constant aspect ratio.

    Args:
        size: Height and width.
        long_side: Length of the result's longer side.

    Returns:
        Height and width, each at least 1.
    """
    height, width = (max(1, round(side * long_side / max(size))) for side in size)
    return height, width


def fit_class_gaussians(
    model: Any,
    samples: Sequence[tuple[AnnotatedImage, Size]],
    load_image: LoadImage,
    progress: Progress,
) -> dict[int, Gaussian]:
    """Fit one Gaussian per class to the features of matched detections above ``score_thr``.

    Args:
        model: The detector.
        samples: Real images, each with the height and width to which it is resized.
        load_image: Returns the pixels of a sample.
        progress: Progress display.

    Returns:
        The Gaussians by label, for the classes with at least two matches.
    """
    score_thr = model.test_cfg.get('rcnn', model.test_cfg).get('score_thr', 0.0)
    gaussians = defaultdict[int, Gaussian](Gaussian)

    def extract_features(item: tuple[AnnotatedImage, Size]) -> list[Tensor]:
        sample, size = item
        return extract_matched_features(model, sample, load_image(sample), size, score_thr)

    samples = [item for item in samples if len(item[0].boxes)]
    batches = list(batched(samples, _IMAGES_PER_RANK * get_world_size(), strict=False))
    for batch in progress.track(batches, description='Fitting class Gaussians'):
        results = map_across_ranks(extract_features, batch)
        for (sample, _), matches in zip(batch, results, strict=True):
            for label, features in zip(sample.labels.tolist(), matches, strict=True):
                gaussians[label].update(features)
    fitted = {label: gaussian for label, gaussian in gaussians.items() if gaussian.count > 1}
    if not fitted:
        raise GeoShiftError(
            f'No class has two detections that match a real box at score_thr={score_thr}, so the '
            'gap is undefined. Train the detector for longer, or lower model.test_cfg.score_thr.'
        )
    return fitted


def compute_gaps(
    model: Any,
    gaussians: dict[int, Gaussian],
    samples: Sequence[AnnotatedImage],
    load_image: LoadImage,
    settings: GapSettings,
    progress: Progress,
) -> list[float]:
    """Compute each image's domain gap: the mean of its matched objects' gaps.

    An object's gap is the minimum distance from its class's Gaussian over all matches and scales.

    Args:
        model: The detector.
        gaussians: The result of ``fit_class_gaussians``.
        samples: Synthetic images.
        load_image: Returns the pixels of a sample.
        settings: The metric and the scales.
        progress: Progress display.

    Returns:
        One gap per image. It is infinite if no object of a fitted class is matched.
    """

    def compute_gap(sample: AnnotatedImage) -> float:
        image, gaps = load_image(sample), torch.full((len(sample.boxes),), math.inf).double()
        for long_side in settings.scales:
            size = rescale_long_side(sample.size, long_side)
            for index, features in enumerate(extract_matched_features(model, sample, image, size)):
                if len(features) and (gaussian := gaussians.get(int(sample.labels[index]))):
                    distances = gaussian.compute_distances(features, settings.metric)
                    gaps[index] = gaps[index].minimum(distances.min())
        gaps = gaps[gaps.isfinite()]
        return float(gaps.mean()) if len(gaps) else math.inf

    return map_across_ranks(compute_gap, samples, progress, 'Measuring the domain gap')
