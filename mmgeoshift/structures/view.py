"""A view: a homography applied to a window of a frame, on a canvas that fits the result."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..geometry.boxes import Size, map_points
from ..geometry.homography import IDENTITY, build_view_from_image
from ..geometry.sampling import promote_to_fp32

FULL_WINDOW = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class View:
    """A warp of a window of a frame, defined independently of the frame's size.

    Args:
        homography: ``sx, sy, lx, ly``, on normalised frame coordinates.
        window: Left, top, right and bottom, as fractions of the frame's width and height.

    Examples:
        >>> View.from_zoom(2, window=(0, 0.5, 1, 1)).get_canvas_size((100, 300))
        (100, 600)
    """

    homography: tuple[float, ...] = IDENTITY
    window: tuple[float, ...] = FULL_WINDOW

    @classmethod
    def from_zoom(cls, zoom: float, window: tuple[float, ...] = FULL_WINDOW) -> View:
        """Create a view with a uniform scale and no perspective.

        Args:
            zoom: Scale factor of both axes.
            window: As for :class:`View`.

        Returns:
            The view.
        """
        return cls((zoom, zoom, 0.0, 0.0), window)

    @property
    def zoom(self) -> float:
        """Magnification at the centre of the frame."""
        return math.sqrt(self.homography[0] * self.homography[1])

    @property
    def max_magnification(self) -> float:
        """Approximate maximum magnification over all positions and both axes."""
        sx, sy, lx, ly = self.homography
        return max(sx, sy) / (1 - abs(lx) - abs(ly))

    def rescale(self, x: float, y: float) -> View:
        """Scale the view.

        Args:
            x: Factor for ``sx``.
            y: Factor for ``sy``.

        Returns:
            A new view with the same window and perspective.
        """
        sx, sy, lx, ly = self.homography
        return replace(self, homography=(sx * x, sy * y, lx, ly))

    def get_crop_box(self, size: Size) -> tuple[int, int, int, int]:
        """Round the window to whole pixels.

        Args:
            size: Frame (height, width).

        Returns:
            A non-empty xyxy box in frame pixels.
        """
        left, top, right, bottom = self.window
        height, width = size
        x, y = min(round(left * width), width - 1), min(round(top * height), height - 1)
        return x, y, max(round(right * width), x + 1), max(round(bottom * height), y + 1)

    def get_canvas_size(self, size: Size) -> Size:
        """Compute the size of the smallest canvas that contains the warped window.

        Args:
            size: Frame (height, width).

        Returns:
            Canvas (height, width).
        """
        return self._fit_canvas(size)[1]

    def get_canvas_from_frame(self, size: Size) -> Tensor:
        """Compute the homography from frame pixels to canvas pixels.

        Args:
            size: Frame (height, width).

        Returns:
            A float64 matrix of shape (3, 3).
        """
        return self._fit_canvas(size)[0]

    def render(self, image: Tensor, fill: Tensor | float = 0.0) -> Tensor:
        """Resample a frame onto the canvas, with antialiasing.

        Args:
            image: Frame of shape (C, H, W).
            fill: Value outside the window, a scalar or of shape (C, 1, 1).

        Returns:
            A float image of shape (C, canvas height, canvas width).
        """
        size = get_image_size(image)
        left, top, right, bottom = self.get_crop_box(size)
        crop = promote_to_fp32(image[None, :, top:bottom, left:right])
        matrix, canvas_size = self._fit_canvas(size)
        if any(self.homography[2:]):
            canvas_from_crop = matrix @ _build_affine(1, 1, left, top)
            crop = _warp_supersampled(crop, canvas_from_crop, canvas_size, fill)
        if crop.shape[2:] != canvas_size:
            crop = F.interpolate(crop, canvas_size, mode='bilinear', antialias=True)
        return crop[0]

    def _fit_canvas(self, size: Size) -> tuple[Tensor, Size]:
        unit = max(size) / 2
        normalise = _build_affine(1 / unit, 1 / unit, -size[1] / 2 / unit, -size[0] / 2 / unit)
        matrix = build_view_from_image(normalise.new_tensor(self.homography)) @ normalise
        corners = map_points(matrix, _build_corners(*self.get_crop_box(size)))
        (x, y), extent = corners.amin(0).tolist(), (corners.amax(0) - corners.amin(0))
        width, height = (max(1, round(side * unit)) for side in extent.tolist())
        scale = _build_affine(float(width / extent[0]), float(height / extent[1]), 0, 0)
        return scale @ _build_affine(1, 1, -x, -y) @ matrix, (height, width)


def get_image_size(image: Tensor) -> Size:
    """Get the size of an image as integers, which ``shape`` is not under ``torch.jit.trace``.

    Args:
        image: A tensor of shape (..., H, W).

    Returns:
        (H, W).
    """
    return int(image.size(-2)), int(image.size(-1))


def _build_affine(sx: float, sy: float, tx: float, ty: float) -> Tensor:
    return torch.tensor([[sx, 0, tx], [0, sy, ty], [0, 0, 1]], dtype=torch.float64)


def _build_corners(x1: float, y1: float, x2: float, y2: float) -> Tensor:
    return torch.tensor([[x1, y1], [x2, y1], [x1, y2], [x2, y2]], dtype=torch.float64)


def _warp_supersampled(
    crop: Tensor, canvas_from_crop: Tensor, canvas_size: Size, fill: Tensor | float
) -> Tensor:
    """Warp onto a canvas that is enlarged until no region is downsampled, to avoid aliasing."""
    height, width = crop.shape[2:]
    corners = _build_corners(0, 0, width, height)[:, None]
    neighbours = map_points(canvas_from_crop, corners + torch.eye(2))
    min_scale = float((neighbours - map_points(canvas_from_crop, corners)).norm(dim=2).min())
    y, x = (
        (torch.arange(count, device=crop.device) + 0.5) * side / count
        for side in canvas_size
        for count in [round(side * max(1.0, 1 / min_scale))]
    )
    grid_from_canvas = _build_affine(2 / width, 2 / height, -1, -1) @ canvas_from_crop.inverse()
    grid = map_points(grid_from_canvas, torch.stack(torch.meshgrid(x, y, indexing='xy'), -1))
    inside = torch.maximum(*grid.abs().unbind(-1)) <= 1
    grid = grid.nan_to_num()[None].to(crop)
    warped = F.grid_sample(crop, grid, padding_mode='border', align_corners=False)
    return torch.where(inside, warped, fill)
