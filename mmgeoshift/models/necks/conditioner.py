"""Image-dependent homographies, which the GeoShift paper leaves as future work."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_GRID_SIZE, _POOL_SIZE = 8, 4
# Bounds on the per-image adjustment.
_MAX_SCALE_FACTOR, _MAX_PERSPECTIVE_DELTA = 2.0, 0.25


class Conditioner(nn.Module):
    """Adjust the shared homographies by a linear function of a thumbnail and the aspect ratio.

    The weights start at zero, so a checkpoint without them gives unchanged results.

    Args:
        num_homographies: N.
    """

    def __init__(self, num_homographies: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(num_homographies, 4, _GRID_SIZE**2 + 1))

    def forward(self, params: Tensor, images: Tensor, sizes: Tensor) -> Tensor:
        """Compute the homographies of each image.

        Args:
            params: Shared ``sx, sy, lx, ly``, shape (N, 4).
            images: Padded batch, shape (B, C, H, W).
            sizes: Unpadded (height, width) of each image, shape (B, 2).

        Returns:
            Parameters of shape (B, N, 4).
        """
        sizes = sizes.to(params)
        # Divide by the cell count, so that an Adam step has the same effect here as on params.
        thumbnail = _compute_thumbnail(images.to(params), sizes) / _GRID_SIZE**2
        inputs = torch.cat([thumbnail, (sizes[:, 1:] / sizes[:, :1]).log()], 1)
        # Elementwise, because autocast would run a matmul in half precision.
        delta = (inputs[:, None, None] * self.weight).sum(-1).tanh()
        scales = params[:, :2] * (math.log(_MAX_SCALE_FACTOR) * delta[..., :2]).exp()
        return torch.cat([scales, params[:, 2:] + _MAX_PERSPECTIVE_DELTA * delta[..., 2:]], -1)


def _compute_thumbnail(images: Tensor, sizes: Tensor) -> Tensor:
    """Return (B, 64) grey values, standardised so that colour jitter has little effect on them."""
    count = _GRID_SIZE * _POOL_SIZE
    fractions = (torch.arange(count, device=images.device) + 0.5) / count
    rows, columns = (fractions * sizes[..., None]).long().unbind(1)
    batch = torch.arange(len(images), device=images.device)[:, None, None]
    grey = images[batch, :, rows[:, :, None], columns[:, None]].mean(-1)
    return F.layer_norm(F.avg_pool2d(grey, _POOL_SIZE).flatten(1), (_GRID_SIZE**2,))
