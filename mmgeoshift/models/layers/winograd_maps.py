"""Winograd's transforms as sparse linear maps on the rows of (rows, channels) tables.

``embedding_bag`` applies a map while it gathers, pads and crops the tiles, which is several times
faster than dense products. A map depends only on shapes, so it is cached.
"""

from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

TILE_SIZE, NUM_POINTS = 4, 36
_CACHE_SIZE = 48  # Each map takes at most about 2 MiB.

# One-dimensional transforms for the points 0, 1, -1, 2, -2 and infinity.
_INPUT_TRANSFORM = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_FILTER_TRANSFORM_X24 = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_OUTPUT_TRANSFORM = [
    [1, 1, 1, 1, 1, 0],
    [0, 1, -1, 2, -2, 0],
    [0, 1, 1, 4, 4, 0],
    [0, 1, -1, 8, -8, 1],
]


@dataclass(frozen=True)
class Band:
    """A range of tile rows, numbered consecutively over the images of a batch.

    Args:
        batch: Batch size.
        height: Feature map height.
        width: Feature map width.
        start: First tile row.
        stop: One past the last tile row.
    """

    batch: int
    height: int
    width: int
    start: int
    stop: int

    def get_pixel_indices(self, halo: int) -> Tensor:
        """Get the pixels of each tile.

        Args:
            halo: Margin around each tile in pixels.

        Returns:
            Indices into the flattened (B, H, W) batch, or -1 outside the image, shape (tiles,
            pixels).
        """
        rows, steps = torch.arange(self.start, self.stop), torch.arange(-halo, TILE_SIZE + halo)
        per_image = -(-self.height // TILE_SIZE)
        y = (TILE_SIZE * (rows % per_image)[:, None] + steps)[:, None, :, None]
        x = (torch.arange(0, self.width, TILE_SIZE)[:, None] + steps)[:, None]
        indices = ((rows // per_image)[:, None, None, None] * self.height + y) * self.width + x
        inside = (y >= 0) & (y < self.height) & (x >= 0) & (x < self.width)
        return torch.where(inside, indices, -1).flatten(2).flatten(0, 1)


class SparseMap:
    """A separable 2D transform of square patches, called on a (rows, channels) table.

    Args:
        transform: The 1D transform, shape (output side, input side).
        patches: Row indices into the table, or -1 for zeros, shape (patches, cells).
        order: The outputs to return, as indices into the flattened (patches, output cells).
    """

    def __init__(
        self, transform: Tensor, patches: Tensor, order: Tensor | slice = slice(None)
    ) -> None:
        matrix = torch.kron(transform.contiguous(), transform.contiguous())
        columns = matrix.abs().topk(int(matrix.count_nonzero(1).max())).indices
        indices = patches.int()[:, columns].flatten(0, 1)[order]
        weights = matrix.gather(1, columns).repeat(len(patches), 1)[order]
        nonzero = (indices >= 0) & (weights != 0)
        counts, positions = nonzero.sum(1), nonzero.flatten().nonzero()[:, 0]
        self.indices, self.weights = indices.take(positions), weights.take(positions)
        self.offsets = (counts.cumsum(0) - counts).int()

    def __call__(self, table: Tensor) -> Tensor:
        # Without detach(), embedding_bag prepares a backward pass even under no_grad.
        return F.embedding_bag(
            self.indices, table.detach(), self.offsets, mode='sum', per_sample_weights=self.weights
        )


@lru_cache(_CACHE_SIZE)
def build_tile_map(band: Band, backward: bool, dtype: torch.dtype) -> SparseMap:
    """Build the transform of the tiles of a band.

    Args:
        band: The tile rows.
        backward: Whether the table holds output gradients instead of input pixels.
        dtype: The dtype of the table.

    Returns:
        A map from pixels to (tiles, points).
    """
    transform = torch.tensor(_OUTPUT_TRANSFORM if backward else _INPUT_TRANSFORM, dtype=dtype)
    return SparseMap(
        transform.T if backward else transform, band.get_pixel_indices(halo=0 if backward else 1)
    )


@lru_cache(_CACHE_SIZE)
def build_output_map(band: Band, dtype: torch.dtype) -> SparseMap:
    """Build the inverse transform of the products of a band.

    Args:
        band: The tile rows.
        dtype: The dtype of the table.

    Returns:
        A map from (points, tiles) to the band's pixels in row-major order.
    """
    pixels = band.get_pixel_indices(halo=0)
    indices, order = pixels.flatten().sort()
    transform = torch.tensor(_OUTPUT_TRANSFORM, dtype=dtype)
    return SparseMap(transform, _index_by_point(len(pixels)), order[indices >= 0])


@lru_cache(_CACHE_SIZE)
def build_filter_map(count: int, flip: bool, backward: bool, dtype: torch.dtype) -> SparseMap:
    """Build the transform of the filters.

    Args:
        count: Number of filters.
        flip: Whether to rotate the filters by 180 degrees, for the input gradient.
        backward: Whether to build the transpose, for the weight gradient.
        dtype: The dtype of the table.

    Returns:
        A map from (filters, taps) to (filters, points) or, if ``backward``, from (points,
        filters) to (filters, taps).
    """
    transform = torch.tensor(_FILTER_TRANSFORM_X24, dtype=dtype) / 24
    if backward:
        return SparseMap(transform.T, _index_by_point(count))
    return SparseMap(transform.flip(1) if flip else transform, torch.arange(9 * count).view(-1, 9))


def _index_by_point(count: int) -> Tensor:
    return torch.arange(NUM_POINTS * count).view(NUM_POINTS, count).T
