"""The four-parameter homographies of the GeoShift paper."""

import torch
from torch import Tensor

PARAMETER_NAMES = ('sx', 'sy', 'lx', 'ly')
IDENTITY = (1.0, 1.0, 0.0, 0.0)
_COVERAGE_GRID_SIZE = 33


def build_view_from_image(params: Tensor) -> Tensor:
    """Build ``H`` of Eq. 1.

    Args:
        params: ``sx, sy, lx, ly``, shape (..., 4).

    Returns:
        Matrices from normalised image coordinates to normalised view coordinates, (..., 3, 3).

    Examples:
        >>> build_view_from_image(torch.tensor([2.0, 3.0, 0.5, 0.25])).tolist()
        [[2.0, 0.0, 0.0], [0.0, 3.0, 0.0], [0.5, 0.25, 1.0]]
    """
    sx, sy, lx, ly = params.unbind(-1)
    zero, one = torch.zeros_like(sx), torch.ones_like(sx)
    return torch.stack([sx, zero, zero, zero, sy, zero, lx, ly, one], -1).unflatten(-1, (3, 3))


def build_image_from_view(params: Tensor) -> Tensor:
    """Build the inverse of ``H`` in closed form.

    Args:
        params: ``sx, sy, lx, ly`` of ``H``, shape (..., 4).

    Returns:
        Matrices from normalised view coordinates to normalised image coordinates, (..., 3, 3).

    Examples:
        >>> build_image_from_view(torch.tensor([2.0, 4.0, 0.5, 1.0])).tolist()
        [[0.5, 0.0, 0.0], [0.0, 0.25, 0.0], [-0.25, -0.25, 1.0]]
    """
    scale, perspective = params.split(2, -1)
    return build_view_from_image(torch.cat([1 / scale, -perspective / scale], -1))


def sample_homographies(count: int, device: torch.device | None = None) -> Tensor:
    """Sample parameters as in Sec. 5.3: s from U[0.5, 2] and l from U[-0.5, 0.5].

    Args:
        count: Number of homographies.
        device: Device of the result, whose default generator is used.

    Returns:
        ``sx, sy, lx, ly``, shape (count, 4).
    """
    scale, perspective = torch.rand(count, 4, device=device).split(2, -1)
    return torch.cat([0.5 + 1.5 * scale, perspective - 0.5], -1)


def sample_covering_homographies(count: int) -> Tensor:
    """Repeat ``sample_homographies`` until every point of a frame is in at least one view.

    Args:
        count: Number of homographies.

    Returns:
        ``sx, sy, lx, ly``, shape (count, 4). They cover a frame of any aspect ratio.
    """
    ticks = torch.linspace(-1, 1, _COVERAGE_GRID_SIZE)
    # Fractions of the half width and half height. A frame's shorter side reduces that axis's
    # term of the depth, so test the square frame and both degenerate ones.
    points = torch.cartesian_prod(ticks, ticks)[:, None]
    extents = torch.tensor([[1.0, 1.0], [1.0, 0.0], [0.0, 1.0]])[:, None, None]
    while True:
        params = sample_homographies(count)
        depth = 1 + (extents * points * params[:, 2:]).sum(-1, keepdim=True)
        if ((points * params[:, :2]).abs() <= depth).all(-1).any(-1).all():
            return params
