"""Run a network on arbitrary views of full-resolution frames."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from mmengine.structures import InstanceData
from torchvision.ops import batched_nms

from ..geometry.boxes import Size
from ..inference import Predictor
from ..inference.frame_pipeline import FramePipeline
from ..models.task_modules.box_fusion import fuse_boxes
from ..structures.view import View

# MMDetection's usual test size. Detectors with global attention degrade on a larger input.
_MAX_TILE_PIXELS = 1333 * 800
_TILE_OVERLAP = 0.2
_NMS_IOU_THR = 0.7


class Teacher:
    """A working copy of a detector, ``model``, that predicts the base detector's classes.

    Args:
        detector: The detector to copy. It is never modified.
        base_pipeline: The base detector's test pipeline, which defines base pixels.
        label_map: The base detector's label for each label of ``detector`` that is kept.
    """

    def __init__(
        self, detector: Predictor, base_pipeline: FramePipeline, label_map: Mapping[int, int]
    ) -> None:
        self.model, self.pipeline = detector.build_fast_copy().model, base_pipeline
        self.labels = sorted(set(label_map.values()))
        self._label_map = torch.tensor([label_map.get(i, -1) for i in range(len(detector.classes))])

    @classmethod
    def from_labels(cls, detector: Predictor, labels: Iterable[int]) -> Teacher:
        """Copy the base detector or its student, and keep only the classes in ``labels``."""
        return cls(detector, detector.pipeline, {label: label for label in labels})

    def get_size(self, image: np.ndarray) -> Size:
        """Return a frame's (height, width) in base pixels."""
        return self.pipeline.get_resized_size(image.shape[:2])

    def get_box_scale(self, size: Size) -> torch.Tensor:
        """Return the (4,) factors from the pixels of a frame of ``size`` to base pixels."""
        return torch.tensor(self.pipeline.get_scale_factor(size)).repeat(2)

    @torch.no_grad()
    def predict_views(
        self, image: np.ndarray, views: Sequence[View], flip: bool = False
    ) -> list[InstanceData]:
        """Detect objects in each view of a frame, without fusing them.

        Args:
            image: A frame of shape (H, W, C) or (H, W).
            views: Zooms and windows, relative to the base size.
            flip: Whether the network sees the views mirrored.

        Returns:
            The detections of each view, in the base pixels of the unmirrored frame.
        """
        height, width = size = image.shape[:2]
        pixels = torch.from_numpy(np.atleast_3d(image).astype(np.float32)).permute(2, 0, 1)
        inputs = self.model.data_preprocessor(dict(inputs=[pixels]))['inputs'][..., :height, :width]
        views = [view.rescale(*self.pipeline.get_scale_factor(size)) for view in views]
        if flip:
            inputs, views = inputs.flip(3), [_flip_view(view) for view in views]
        results = []
        for detections in self.model.detect_in_views(inputs, views)[0]:
            boxes, scores = detections.bboxes.cpu(), detections.scores.float().cpu()
            if flip:
                boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
            labels = self._label_map[detections.labels.cpu()]
            keep = batched_nms(boxes, scores, labels, _NMS_IOU_THR)  # Mapped classes may overlap.
            mapped = InstanceData(
                bboxes=boxes * self.get_box_scale(size), scores=scores, labels=labels
            )
            results.append(mapped[keep[labels[keep] >= 0]])
        return results

    def predict_fused(
        self,
        image: np.ndarray,
        views: Sequence[View],
        flipped_views: Sequence[View],
        reference_size: float,
    ) -> InstanceData:
        """Detect objects in views of a frame, tile the large views, and fuse all boxes.

        Args:
            image: A frame of shape (H, W, C) or (H, W).
            views: The views that the network sees unmirrored.
            flipped_views: The views that it sees mirrored.
            reference_size: The box size, in canvas pixels, that has the largest weight in fusion.

        Returns:
            The fused detections, in base pixels.
        """
        size, all_tiles, detections = self.get_size(image), [], []
        for flip, group in ((False, views), (True, flipped_views)):
            if tiles := [tile for view in group for tile in split_into_tiles(view, size)]:
                detections += self.predict_views(image, tiles, flip)
                all_tiles += tiles
        return fuse_boxes(detections, all_tiles, size, reference_size)


@dataclass(frozen=True)
class TeacherViews:
    """A teacher with the views that were found for it.

    Args:
        teacher: The network.
        views: Views relative to the base size.
        reference_size: The box size, in canvas pixels, that it prefers.
        relative_flops: Its FLOPs per pixel, as a multiple of the base detector's.
    """

    teacher: Teacher
    views: Sequence[View]
    reference_size: float
    relative_flops: float = 1.0


def split_into_tiles(view: View, size: Size) -> list[View]:
    """Split a view into overlapping tiles no larger than the frame or ``_MAX_TILE_PIXELS``.

    Args:
        view: A zoom and a window.
        size: The frame's (height, width).

    Returns:
        Views of the same zoom whose windows cover that of ``view``.
    """
    height, width = view.get_canvas_size(size)
    if height * width <= max(_MAX_TILE_PIXELS, math.prod(size)):
        return [view]
    axis, tiles = int(height > width), []
    start, end = view.window[axis], view.window[axis + 2]
    length = (end - start) * (1 + _TILE_OVERLAP) / 2
    for edges in ((start, start + length), (end - length, end)):
        window = list(view.window)
        window[axis], window[axis + 2] = edges
        tiles += split_into_tiles(replace(view, window=tuple(window)), size)
    return tiles


def _flip_view(view: View) -> View:
    left, top, right, bottom = view.window
    return replace(view, window=(1 - right, top, 1 - left, bottom))
