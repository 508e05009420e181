"""Reproject annotated images to another camera at the same position."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from ...geometry.boxes import Size, clip_visible_boxes
from ...geometry.lenses import Lens, Tilt
from ...structures.annotated_image import AnnotatedImage
from ...utils.errors import GeoShiftError
from ...utils.fileio import write_json
from ..io.coco import build_coco_dataset
from ..io.images import load_image, write_image

# Beyond this angle from the axis, a pinhole's canvas grows without bound.
_MAX_ANGLE = 80


@dataclass(frozen=True)
class Reprojection:
    """A mapping from a level pinhole camera to another lens.

    The output contains the whole input frame, at the same width.

    Args:
        lens: The output lens.
        fov: The horizontal field of view of the input, in degrees.
        crop: Keep only this central field of view, in degrees. The output width shrinks with it, so
            that objects keep their size in pixels.
    """

    lens: Lens
    fov: float
    crop: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.fov <= 2 * _MAX_ANGLE:
            raise GeoShiftError(f'fov must be above 0 and at most 160, not {self.fov}')
        if self.crop is not None and not 0 < self.crop <= self.fov:
            raise GeoShiftError(f'crop must be above 0 and at most {self.fov}, not {self.crop}')

    def warp_image(self, image: np.ndarray) -> np.ndarray:
        """Reproject an image.

        Args:
            image: The input image, shape (H, W, C).

        Returns:
            The output image, shape (H', W', C). Pixels outside the input are black.
        """
        size = (image.shape[0], image.shape[1])
        origin, scale, (height, width) = self._compute_canvas(size)
        x, y = (torch.arange(count, dtype=torch.float64) + 0.5 for count in (width, height))
        centers = torch.stack(torch.meshgrid(x, y, indexing='xy'), -1)
        rays = self.lens.unproject(centers / scale + origin)
        grid = rays * self._get_focal_length(size) + _get_center(size)
        columns, rows = (grid - 0.5).float().movedim(-1, 0).contiguous().numpy()
        return cv2.remap(image, columns, rows, cv2.INTER_LINEAR)

    def warp_annotations(self, sample: AnnotatedImage) -> AnnotatedImage:
        """Reproject boxes and ignore regions, and drop those that are mostly out of view.

        Args:
            sample: Annotations in input pixels.

        Returns:
            Annotations in output pixels, with the output size and the same path.
        """
        boxes, kept = self._warp_boxes(sample.boxes, sample.size)
        ignored, visible = self._warp_boxes(sample.ignored, sample.size)
        fields = boxes[kept], sample.labels[kept], ignored[visible], sample.ignored_labels[visible]
        return AnnotatedImage(sample.path, self._compute_canvas(sample.size)[2], *fields)

    def _warp_boxes(self, boxes: Tensor, size: Size) -> tuple[Tensor, Tensor]:
        """Map each box by its inscribed ellipse, since corners would inflate a rotated box."""
        origin, scale, canvas = self._compute_canvas(size)
        angles = torch.arange(32) * math.pi / 16
        starts, ends = boxes.double()[:, None].split(2, -1)
        circle = torch.stack([angles.cos(), angles.sin()], 1).double() / 2 + 0.5
        rays = (torch.lerp(starts, ends, circle) - _get_center(size)) / self._get_focal_length(size)
        points = (self.lens.project(rays) - origin) * scale
        warped = torch.cat([points.amin(1), points.amax(1)], 1).float()
        return clip_visible_boxes(warped, canvas)

    def _get_focal_length(self, size: Size) -> float:
        return size[1] / 2 / math.tan(math.radians(self.fov) / 2)

    def _compute_canvas(self, size: Size) -> tuple[Tensor, float, Size]:
        """Return the output origin on the lens plane, pixels per unit of it, and output size."""
        focal = self._get_focal_length(size)
        # Crop whole pixels on each side, so that a pure crop does not interpolate.
        half_width = focal * math.tan(math.radians(self.crop or self.fov) / 2)
        width = max(1, size[1] - 2 * round(size[1] / 2 - half_width))
        extent = _get_center((size[0], width)) / focal
        pitch = abs(self.lens.degrees) if isinstance(self.lens, Tilt) else 0
        if not pitch + math.degrees(math.atan(extent[1])) <= _MAX_ANGLE:
            raise GeoShiftError(f'A tilt of {pitch} degrees moves the frame out of view')
        steps = torch.linspace(-1, 1, 33, dtype=torch.float64)
        points = self.lens.project(torch.cartesian_prod(steps, steps) * extent)
        span_x, span_y = (points.amax(0) - points.amin(0)).tolist()
        return points.amin(0), width / span_x, (max(1, round(span_y * width / span_x)), width)


def write_reprojected_split(
    samples: Sequence[AnnotatedImage],
    classes: Sequence[str],
    reprojection: Reprojection,
    directory: Path,
) -> None:
    """Write reprojected images, and then their COCO file.

    Args:
        samples: The input images.
        classes: Class names by label.
        reprojection: The camera change.
        directory: The output image directory. The COCO file is ``{directory}.json``.
    """
    # Annotations come first, so that an invalid tilt raises before any file is written.
    warped = [reprojection.warp_annotations(sample) for sample in samples]
    warped = [replace(sample, path=f'{index:06}.jpg') for index, sample in enumerate(warped)]
    for sample, output in zip(samples, warped, strict=True):
        write_image(directory / output.path, reprojection.warp_image(load_image(sample)))
    write_json(Path(f'{directory}.json'), build_coco_dataset(warped, classes))


def _get_center(size: Size) -> Tensor:
    return torch.tensor(size[::-1], dtype=torch.float64) / 2
