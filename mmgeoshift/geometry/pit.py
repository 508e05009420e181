"""The position-invariant transform (Gu et al., ICCV 2021): each pixel spans the same angle."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..utils.errors import GeoShiftError
from .boxes import Size


@dataclass(frozen=True)
class PIT:
    """The coordinate mapping from a pinhole frame to its PIT canvas.

    The axes are independent. With side ``W``, angle ``t`` and ``f = W / (2 tan(t / 2))``, the
    coordinate ``x`` maps to ``f (t / 2 + atan((x - W / 2) / f))``, so the centre keeps its scale
    and the edges shrink.

    Args:
        size: Frame (height, width).
        fov_x: Horizontal field of view in degrees.
        fov_y: Vertical field of view in degrees. Defaults to that of square pixels.

    Examples:
        >>> PIT((375, 1242), fov_x=90, fov_y=34).canvas_size
        (363, 975)
    """

    size: Size
    fov_x: float
    fov_y: float | None = None

    def __post_init__(self) -> None:
        for name, angle in (('fov_x', self.fov_x), ('fov_y', self.fov_y)):
            if angle is not None and not 0 < angle < 180:
                raise GeoShiftError(f'PIT: {name} must be between 0 and 180 degrees, not {angle}')

    @property
    def canvas_size(self) -> Size:
        """(height, width) of the corrected frame."""
        width, height = (math.floor(2 * f * angle) for _, f, angle in self._get_intrinsics())
        return max(1, height), max(1, width)

    def map_to_canvas(self, coordinates: Tensor) -> Tensor:
        """Map points or boxes to the canvas. Boxes stay axis-aligned, so they map exactly.

        Args:
            coordinates: Points (..., 2) or xyxy boxes (..., 4) in frame pixels.

        Returns:
            Coordinates of the same shape in canvas pixels.
        """
        centre, focal_length, half_fov = self._tile_intrinsics(coordinates)
        return focal_length * (half_fov + ((coordinates - centre) / focal_length).atan())

    def map_to_frame(self, coordinates: Tensor) -> Tensor:
        """Invert :meth:`map_to_canvas`.

        Args:
            coordinates: Points (..., 2) or xyxy boxes (..., 4) in canvas pixels.

        Returns:
            Coordinates of the same shape in frame pixels.
        """
        centre, focal_length, half_fov = self._tile_intrinsics(coordinates)
        return centre + focal_length * (coordinates / focal_length - half_fov).tan()

    def build_canvas_grid(self) -> Tensor:
        """Build the grid of the canvas's pixel centres.

        Returns:
            float64 (x, y) in canvas pixels, shape (canvas height, canvas width, 2).
        """
        y, x = (torch.arange(side, dtype=torch.float64) + 0.5 for side in self.canvas_size)
        return torch.stack(torch.meshgrid(x, y, indexing='xy'), -1)

    def _tile_intrinsics(self, coordinates: Tensor) -> Tensor:
        return coordinates.new_tensor(self._get_intrinsics() * (coordinates.size(-1) // 2)).T

    def _get_intrinsics(self) -> list[tuple[float, float, float]]:
        """Return (principal point, focal length, half the FoV in radians) for x and for y."""
        cy, cx = (side / 2 for side in self.size)
        fx = cx / math.tan(math.radians(self.fov_x) / 2)
        fy = fx if self.fov_y is None else cy / math.tan(math.radians(self.fov_y) / 2)
        return [(cx, fx, math.atan(cx / fx)), (cy, fy, math.atan(cy / fy))]
