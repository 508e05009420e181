"""Paste rendered objects at the scale and colour statistics of real training images."""

from collections.abc import Sequence
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import HorizontalBoxes, autocast_box_type
from torch import Tensor

from ...geometry.boxes import clip_visible_boxes
from ...structures.annotated_image import AnnotatedImage
from ..io.coco import read_coco
from ..io.images import load_image

# Per-channel mean and standard deviation.
type ColorStats = tuple[np.ndarray, np.ndarray]

_SIZE_JITTER = (0.8, 1.25)
_MAX_ZOOM = 1.5
# Width of the blended border in pixels. It is also the minimum margin, so objects stay opaque.
_FEATHER = 6
# Some patches show only background, so that a pasted patch does not imply an object.
_BACKGROUND_PROB = 0.25
_PLACEMENT_ATTEMPTS = 16
# Grid cells along the width and the height.
_MIN_CELLS, _MAX_CELLS = (2, 1), 4


@TRANSFORMS.register_module()
class PasteRendered(BaseTransform):
    """Replace a real image with a grid of rendered scenes, and paste more objects between boxes.

    Required and modified keys: ``img``, ``gt_bboxes``, ``gt_bboxes_labels``, ``gt_ignore_flags``.

    Args:
        ann_file: A COCO file of rendered images, with file names relative to its directory.
        classes: The detector's class names.
        sizes: Real object sizes at this pipeline step, as sqrt(area) in pixels.
        count: The maximum number of objects to paste.
        prob: The probability of transforming an image.
    """

    def __init__(
        self, ann_file: str, classes: Sequence[str], sizes: Sequence[float], count: int, prob: float
    ) -> None:
        samples = read_coco(ann_file, Path(ann_file).parent, classes)
        self.samples = [sample for sample in samples if len(sample.boxes)]
        self.sizes, self.count, self.prob = sizes, count, prob
        # Half the rendered image size, so that a scene at zoom 0.5 still fills its cell.
        self.cell_size = np.median([sample.size[::-1] for sample in self.samples], axis=0) / 2

    @autocast_box_type()
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        """Replace the image and its annotations with probability ``prob``."""
        if np.random.random() < self.prob:
            stats = _compute_color_stats(results['img'])
            self._tile_scenes(results, stats)
            self._paste_objects(results, stats)
        return results

    def _sample_object(self) -> tuple[AnnotatedImage, np.ndarray, float]:
        """Sample an image, one of its boxes, and the zoom that scales it to a real object size."""
        sample = self.samples[np.random.randint(len(self.samples))]
        box = sample.boxes[np.random.randint(len(sample.boxes))].numpy()
        target_size = np.random.choice(self.sizes) * np.random.uniform(*_SIZE_JITTER)
        return sample, box, min(target_size / _compute_box_size(box), _MAX_ZOOM)

    def _tile_scenes(self, results: dict[str, Any], stats: ColorStats) -> None:
        image = results['img'] = np.empty_like(results['img'])
        for key in ('gt_bboxes', 'gt_bboxes_labels', 'gt_ignore_flags'):
            results[key] = results[key][:0]
        for region in _sample_grid(np.array(image.shape[1::-1]), self.cell_size):
            sample, box, zoom = self._sample_object()
            size = region[2:] - region[:2]
            window = _sample_scene_window(sample, box, size / zoom)
            image[_to_slices(region)] = _build_patch(sample, window, size, stats).round()
            _add_boxes(results, sample, window, region)

    def _paste_objects(self, results: dict[str, Any], stats: ColorStats) -> None:
        image, occupied = results['img'], results['gt_bboxes'].numpy().copy()
        for _ in range(self.count):
            sample, box, zoom = self._sample_object()
            window = _sample_object_window(sample, box, zoom)
            size = np.maximum((window[2:] - window[:2]) * zoom, 1).round().astype(int)
            region = _sample_free_region(size, image, occupied)
            if region is not None:
                _blend_patch(image[_to_slices(region)], _build_patch(sample, window, size, stats))
                _add_boxes(results, sample, window, region)
                occupied = np.vstack([occupied, region])


def _compute_box_size(box: np.ndarray) -> float:
    return np.sqrt((box[2:] - box[:2]).prod())


def _sample_grid(size: np.ndarray, cell_size: np.ndarray) -> list[np.ndarray]:
    """Sample an irregular grid of xyxy cells over an image of ``size`` (width, height)."""
    counts = (size / cell_size).round().clip(_MIN_CELLS, _MAX_CELLS).astype(int)
    spans = []
    for side, count in zip(size, counts, strict=True):
        edges = (np.arange(1, count) + np.random.uniform(-0.4, 0.4, count - 1)) * side / count
        spans.append(pairwise(np.unique([0, *edges.astype(int), side])))
    return [np.array([x[0], y[0], x[1], y[1]]) for x, y in product(*spans)]


def _sample_scene_window(sample: AnnotatedImage, box: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Sample an xyxy window around ``box``, of ``size`` or scaled down to fit the image."""
    image_size = np.array(sample.size[::-1])
    size = (size / max(1, *(size / image_size))).round().clip(1, image_size).astype(int)
    weight = np.random.random(2)
    start = (
        (weight * box[:2] + (1 - weight) * (box[2:] - size)).clip(0, image_size - size).astype(int)
    )
    return np.r_[start, start + size]


def _sample_object_window(sample: AnnotatedImage, box: np.ndarray, zoom: float) -> np.ndarray:
    """Sample an integer xyxy window with a random margin around ``box``."""
    image_size = np.array(sample.size[::-1])
    if np.random.random() < _BACKGROUND_PROB:
        # Shift horizontally only, because the other rows are mostly empty ground and sky.
        shift = np.random.random() * (image_size[0] - box[2] + box[0]) - box[0]
        box = box + np.array([shift, 0, shift, 0])
    margins = _FEATHER / zoom + np.random.uniform(0, 0.6 * _compute_box_size(box), 4)
    start = np.clip(box[:2] - margins[:2], 0, image_size - 1).astype(int)
    return np.r_[start, np.clip(np.ceil(box[2:] + margins[2:]), start + 1, image_size).astype(int)]


def _sample_free_region(
    size: np.ndarray, image: np.ndarray, occupied: np.ndarray
) -> np.ndarray | None:
    max_start = np.array(image.shape[1::-1]) - size
    if max_start.min() < 0:
        return None
    starts = np.random.randint(max_start + 1, size=(_PLACEMENT_ATTEMPTS, 1, 2))
    overlaps = ((starts < occupied[:, 2:]) & (starts + size > occupied[:, :2])).all(2).any(1)
    return next((np.r_[start, start + size] for start in starts[~overlaps, 0]), None)


def _to_slices(window: np.ndarray) -> tuple[slice, slice]:
    return np.s_[window[1] : window[3], window[0] : window[2]]


def _compute_color_stats(image: np.ndarray) -> ColorStats:
    mean, std = cv2.meanStdDev(cv2.resize(image, (64, 64), interpolation=cv2.INTER_NEAREST))
    return mean.ravel(), std.ravel() + 1


def _build_patch(
    sample: AnnotatedImage, window: np.ndarray, size: np.ndarray, stats: ColorStats
) -> np.ndarray:
    """Resize ``window`` to ``size``, and shift its colours a random fraction towards ``stats``."""
    rendered = load_image(sample)
    mean, std = _compute_color_stats(rendered)
    patch = cv2.resize(rendered[_to_slices(window)], size.tolist(), interpolation=cv2.INTER_AREA)
    contrast, brightness = np.random.uniform(0.3, 1, 2)
    gain = (stats[1] / std) ** contrast
    return ((patch - mean) * gain + mean + brightness * (stats[0] - mean)).clip(0, 255)


def _blend_patch(region: np.ndarray, patch: np.ndarray) -> None:
    ramps = (np.arange(1, side + 1) / (_FEATHER + 1) for side in region.shape[:2])
    weight = np.outer(*(np.minimum(ramp, ramp[::-1]).clip(max=1) for ramp in ramps))
    region[:] = (region + weight[..., None] * (patch - region)).round()


def _add_boxes(
    results: dict[str, Any], sample: AnnotatedImage, window: np.ndarray, region: np.ndarray
) -> None:
    def to_corners(point: np.ndarray) -> Tensor:
        return torch.tensor(point, dtype=torch.float32).repeat(2)

    size = region[2:] - region[:2]
    boxes = torch.cat([sample.boxes, sample.ignored]) - to_corners(window[:2])
    boxes, kept = clip_visible_boxes(
        boxes * to_corners(size / (window[2:] - window[:2])), tuple(size[::-1])
    )
    results['gt_bboxes'] = HorizontalBoxes.cat(
        [results['gt_bboxes'], HorizontalBoxes(boxes[kept] + to_corners(region[:2]))]
    )
    columns = dict(
        gt_bboxes_labels=torch.cat([sample.labels, sample.ignored_labels]),
        gt_ignore_flags=torch.arange(len(boxes)) >= len(sample.boxes),
    )
    for key, column in columns.items():
        results[key] = np.r_[results[key], column[kept].numpy()]
