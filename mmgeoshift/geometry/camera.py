"""Pinhole camera model."""

import math
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class PinholeCamera:
    """A pinhole camera with square pixels and a central principal point.

    Args:
        width: Image width in pixels.
        height: Image height in pixels.
        fov: Horizontal field of view in degrees.
    """

    width: int
    height: int
    fov: float

    def project(self, points: Tensor) -> Tensor:
        """Project 3D points onto the image.

        Args:
            points: Camera coordinates (x right, y down, z forward), shape (..., 3).

        Returns:
            (x, y) in pixels, shape (..., 2).

        Examples:
            >>> import torch
            >>> PinholeCamera(200, 100, fov=90).project(torch.tensor([5.0, 0.0, 5.0])).tolist()
            [200.0, 50.0]
        """
        focal_length = self.width / 2 / math.tan(math.radians(self.fov) / 2)
        centre = points.new_tensor([self.width / 2, self.height / 2])
        return centre + focal_length * points[..., :2] / points[..., 2:]
