"""Projections from a source pinhole camera to a target camera with the same optical centre.

Source points lie on the source camera's plane z = 1. Target points are in focal lengths from the
target camera's principal point.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .boxes import map_points

type Lens = Tilt | Fisheye


@dataclass(frozen=True)
class Tilt:
    """A pinhole camera that is pitched down.

    Args:
        degrees: Pitch angle.

    Examples:
        >>> round(float(Tilt(45).project(torch.zeros(2))[1]), 6)
        -1.0
    """

    degrees: float = 0.0

    def project(self, points: Tensor) -> Tensor:
        """Map source points (..., 2) to target points (..., 2)."""
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        rotation = torch.tensor([[1, 0, 0], [0, cos, -sin], [0, sin, cos]], dtype=torch.float64)
        return map_points(rotation, points)

    def unproject(self, points: Tensor) -> Tensor:
        """Map target points (..., 2) to source points (..., 2)."""
        return Tilt(-self.degrees).project(points)


class Fisheye:
    """An equidistant fisheye: a point's radius equals its angle from the optical axis."""

    def project(self, points: Tensor) -> Tensor:
        """Map source points (..., 2) to target points (..., 2)."""
        radius = _compute_radius(points)
        return points * radius.atan() / radius

    def unproject(self, points: Tensor) -> Tensor:
        """Map target points (..., 2) to source points (..., 2)."""
        angle = _compute_radius(points)
        return points * angle.clamp(max=math.pi / 2 - 1e-4).tan() / angle


def _compute_radius(points: Tensor) -> Tensor:
    return points.norm(dim=-1, keepdim=True).clamp(min=1e-9)
