"""Augmented training crops, optionally with objects pasted in from other images."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.ops import clip_boxes_to_image

from ..geometry.boxes import Size, clip_visible_boxes, compute_box_sizes, map_boxes
from ..structures.annotated_image import AnnotatedImage
from ..structures.view import View
from .io.images import load_image

# The other crops have a uniform center, which samples the background too.
_OBJECT_CENTER_PROB = 0.7
# The score from which a pseudo-label counts as an object.
MIN_OBJECT_SCORE = 0.7
_MAX_PASTE_OVERLAP, _FEATHER = 0.25, 3
_MAX_ERASINGS, _ERASING_SIZE = 8, 16


@dataclass(frozen=True)
class Augmentation:
    """The random changes of a crop, besides its position and flip.

    Args:
        zoom_range: The range of the factor on its zoom.
        max_aspect: The largest factor on its aspect ratio, which a camera's pitch and lens change.
        distorts: Whether to jitter the colors, add noise and erase squares.
        paste_count: The number of attempts to paste an object.
    """

    zoom_range: tuple[float, float] = (0.8, 1.25)
    max_aspect: float = 1.0
    distorts: bool = False
    paste_count: int = 0


WEAK_AUGMENTATION = Augmentation()
STRONG_AUGMENTATION = Augmentation((0.7, 1.5), 1.25, distorts=True)
# Pasting multiplies a few labels. With pseudo-labels, it adds false positives.
FEW_SHOT_AUGMENTATION = replace(STRONG_AUGMENTATION, paste_count=4)


@dataclass(eq=False, repr=False)
class CropSource:
    """Labelled or pseudo-labelled images, and the zooms at which to train on them.

    Args:
        samples: The images.
        zooms: Zooms relative to the test size. Each crop draws one, and jitters it.
        load_image: Returns the pixels of a sample.
        augmentation: The augmentation of its crops.
    """

    samples: Sequence[AnnotatedImage]
    zooms: Sequence[float]
    load_image: Callable[[AnnotatedImage], np.ndarray] = load_image
    augmentation: Augmentation = WEAK_AUGMENTATION

    @cached_property
    def objects(self) -> list[tuple[AnnotatedImage, Tensor]]:
        """Each confident box, shape (4,), with its image."""
        return [(s, box) for s in self.samples for box in _get_confident_boxes(s)]


@dataclass(eq=False, repr=False)
class CropDataset(Dataset):
    """Packed training samples, each of which depends only on ``seed`` and its index.

    Args:
        sources: Consecutive indices cycle through them.
        get_scale_factor: Maps an image's (height, width) to the test pipeline's (x, y) factors.
        crop_size: The maximum (height, width) of a crop, or None for whole, unresized images.
        length: The number of samples.
        flip: Whether to flip horizontally with probability 0.5.
        seed: The random seed.
    """

    sources: Sequence[CropSource]
    get_scale_factor: Callable[[Size], tuple[float, float]]
    crop_size: Size | None
    length: int
    flip: bool
    seed: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Return float ``inputs`` (C, H, W), and ``data_samples`` with scores, 1 if labelled."""
        rng = np.random.default_rng([self.seed, index])
        source = self.sources[index % len(self.sources)]
        zoom, sample = rng.choice(source.zooms), _choose(source.samples, rng)
        if source.objects and rng.random() < 0.5:  # Objects may be rare among the images.
            sample = _choose(source.objects, rng)[0]
        frame = source.load_image(sample)
        augmentation = source.augmentation
        scale = self._sample_scale(sample.size, zoom, augmentation, rng)
        image, instances = _render(sample, frame, self._sample_view(sample, scale, rng))
        for _ in range(augmentation.paste_count if source.objects else 0):
            instances = self._paste_object(image, instances, source, zoom, rng)
        if augmentation.distorts:
            image = _distort(image, rng, is_8_bit=frame.dtype == np.uint8)
        shape = (image.size(1), image.size(2))
        if self.flip and rng.random() < 0.5:
            image = image.flip(2)
            instances.bboxes[:, [0, 2]] = shape[1] - instances.bboxes[:, [2, 0]]
        metainfo = dict(img_shape=shape, ori_shape=shape, scale_factor=(1.0, 1.0))
        data_sample = DetDataSample(metainfo=metainfo, gt_instances=instances)
        return dict(inputs=image, data_samples=data_sample)

    def _sample_scale(
        self, size: Size, zoom: float, augmentation: Augmentation, rng: np.random.Generator
    ) -> np.ndarray:
        zoom *= _sample_log(rng, *augmentation.zoom_range)
        aspect = _sample_log(rng, 1 / augmentation.max_aspect, augmentation.max_aspect)
        return np.array(self.get_scale_factor(size)) * zoom * aspect ** np.array([0.5, -0.5])

    def _sample_view(
        self, sample: AnnotatedImage, scale: np.ndarray, rng: np.random.Generator
    ) -> View:
        if self.crop_size is None:
            return View()
        extent = np.array(sample.size[::-1])
        center = rng.random(2) * extent
        anchors = _get_confident_boxes(sample)
        if len(sample.hard_negatives) and rng.random() < 0.3:
            anchors = sample.hard_negatives
        if len(anchors) and rng.random() < _OBJECT_CENTER_PROB:
            center = _choose(anchors, rng).view(2, 2).mean(0).numpy()
        # Round down to whole pixels, so that the canvas never exceeds crop_size.
        span = np.clip(np.floor(np.array(self.crop_size[::-1]) / scale), 1, extent)
        start = np.round(center - span * rng.uniform(0.15, 0.85, 2)).clip(0, extent - span)
        return _build_view(np.r_[start, start + span], extent, scale)

    def _paste_object(
        self,
        image: Tensor,
        instances: InstanceData,
        source: CropSource,
        zoom: float,
        rng: np.random.Generator,
    ) -> InstanceData:
        """Blend an object and its surroundings into ``image``, and return all boxes."""
        sample, box = _choose(source.objects, rng)
        corners, extent = box.view(2, 2).numpy(), np.array(sample.size[::-1])
        scale = self._sample_scale(sample.size, zoom, source.augmentation, rng)
        margin = (corners[1] - corners[0]) * rng.uniform(0.05, 0.3) + _FEATHER / scale
        window = np.r_[corners[0] - margin, corners[1] + margin].clip(0, np.tile(extent, 2))
        view = _build_view(window, extent, scale)
        height, width = view.get_canvas_size(sample.size)
        if 2 * height > image.size(1) or 2 * width > image.size(2):
            return instances
        x, y = rng.integers((image.size(2) - width, image.size(1) - height)).tolist()
        region = torch.tensor([[x, y, x + width, y + height]], dtype=torch.float32)
        if (bbox_overlaps(instances.bboxes, region, mode='iof') > _MAX_PASTE_OVERLAP).any():
            return instances
        patch, pasted = _render(sample, source.load_image(sample), view)
        ramps = (torch.arange(1, side + 1) / _FEATHER for side in (height, width))
        alpha = torch.outer(*(ramp.minimum(ramp.flip(0)).clamp(max=1) for ramp in ramps))
        image[:, y : y + height, x : x + width].lerp_(patch, alpha)
        pasted.bboxes = pasted.bboxes + region[:, :2].repeat(1, 2)
        return InstanceData.cat([instances, pasted])


def _get_confident_boxes(sample: AnnotatedImage) -> Tensor:
    if sample.scores is None:
        return sample.boxes
    return sample.boxes[sample.scores >= MIN_OBJECT_SCORE]


def _choose(items: Any, rng: np.random.Generator) -> Any:
    return items[int(rng.integers(len(items)))]


def _sample_log(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _build_view(window: np.ndarray, extent: np.ndarray, scale: np.ndarray) -> View:
    return View(window=tuple((window / np.tile(extent, 2)).tolist())).rescale(*scale.tolist())


def _render(sample: AnnotatedImage, frame: np.ndarray, view: View) -> tuple[Tensor, InstanceData]:
    """Render a view, and erase its ignore regions, because few zoo heads support them."""
    pixels = torch.from_numpy(np.atleast_3d(frame)).permute(2, 0, 1)
    image, matrix = view.render(pixels), view.get_canvas_from_frame(sample.size)
    shape = (image.size(1), image.size(2))
    boxes, visible = clip_visible_boxes(map_boxes(matrix, sample.boxes), shape)
    keep = visible & (compute_box_sizes(boxes) > 2)
    scores = torch.ones(len(boxes)) if sample.scores is None else sample.scores
    ignored = clip_boxes_to_image(map_boxes(matrix, sample.ignored), shape)
    truncated = boxes[~keep & (scores >= MIN_OBJECT_SCORE)]
    mask = torch.zeros(shape, dtype=torch.bool)
    for group, value in ((torch.cat([ignored, truncated]), True), (boxes[keep], False)):
        for left, top, right, bottom in group.round().int().tolist():
            mask[top:bottom, left:right] = value
    instances = InstanceData(bboxes=boxes, labels=sample.labels, scores=scores)[keep]
    return torch.where(mask, image.mean((1, 2), keepdim=True), image), instances


def _distort(image: Tensor, rng: np.random.Generator, is_8_bit: bool) -> Tensor:
    """Jitter the colors, add noise and erase squares, for any channel count and value range.

    The hue stays, because it may determine the class, as with a traffic light.
    """
    image = image.mean(0, keepdim=True).lerp(image, rng.uniform(0.5, 1.5))
    mean, std = image.mean(), image.std(correction=0)
    image = mean.lerp(image, rng.uniform(0.7, 1.3)) + std * rng.uniform(-0.5, 0.5)
    noise = torch.from_numpy(rng.standard_normal(image.shape, np.float32))
    image += noise * std * rng.uniform(0, 0.08)
    for _ in range(rng.integers(_MAX_ERASINGS + 1)):
        y, x = rng.integers(image.shape[1:]).tolist()
        color = torch.from_numpy(rng.standard_normal((len(image), 1, 1), np.float32))
        image[:, y : y + _ERASING_SIZE, x : x + _ERASING_SIZE] = mean + std * color
    return image.clamp(0, 255) if is_8_bit else image
