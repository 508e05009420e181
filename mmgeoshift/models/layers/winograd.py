"""3 x 3 convolution with a quarter of the multiplications: F(4 x 4, 3 x 3) of Lavin and Gray.

Tiles and filters are evaluated at 36 interpolation points, multiplied, and transformed back.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .memory import allocate_maps, flatten_cells
from .winograd_maps import (
    NUM_POINTS,
    TILE_SIZE,
    Band,
    build_filter_map,
    build_output_map,
    build_tile_map,
)

# Each block stays below glibc's mmap threshold.
_MAX_BLOCK_NUMEL = 5 * 2**20
_MIN_TILES, _MAX_TILES, _MIN_OUTPUTS = 192, 576, 64
# The interpolation point that contributes to every output cell with weight 1.
_BIAS_POINT = 7


def count_tiles(maps: Tensor) -> int:
    """Count the 4 x 4 output tiles of a convolution.

    Args:
        maps: Input of shape (B, C, H, W).

    Returns:
        The number of tiles in the batch.
    """
    return len(maps) * math.prod(math.ceil(side / TILE_SIZE) for side in maps.shape[2:])


def conv3x3(maps: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute ``F.conv2d(maps, weight, bias, padding=1)`` up to rounding, on the CPU.

    Args:
        maps: Input of shape (B, C_in, H, W).
        weight: Filters of shape (C_out, C_in, 3, 3).
        bias: Bias of shape (C_out,).

    Returns:
        A channels-last tensor of shape (B, C_out, H, W).
    """
    return _Conv3x3.apply(maps, weight, bias)


def transform_filters(weight: Tensor) -> Tensor:
    """Transform constant filters once, for :func:`convolve_transformed`.

    Args:
        weight: Filters of shape (C_out, C_in, 3, 3).

    Returns:
        A tensor of shape (points, C_in, C_out).
    """
    out_channels, in_channels = weight.shape[:2]
    to_points = build_filter_map(in_channels, False, False, weight.dtype)
    filters = to_points(flatten_cells(weight.transpose(0, 1)))
    return filters.view(in_channels, NUM_POINTS, out_channels).transpose(0, 1).contiguous()


def convolve_transformed(maps: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
    """Compute :func:`conv3x3` outside autograd, from the result of :func:`transform_filters`."""
    return _convolve_blocks(maps, [slice(0, filters.size(2))], [filters], bias)


class _Conv3x3(torch.autograd.Function):
    """Saves the untransformed input and weight, which are 2 and 4 times smaller."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(
            maps if weight.requires_grad else None, weight if maps.requires_grad else None
        )
        return _convolve(maps, weight, bias).detach()  # A view forbids in-place changes.

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        grad = grad.contiguous(memory_format=torch.channels_last)
        return (
            None if weight is None else _compute_input_grad(grad, weight),
            None if maps is None else _compute_weight_grad(maps, grad),
            grad.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None,
        )


def _convolve(maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    blocks = _split_channels(len(weight), weight.size(1))
    filters = (
        build_filter_map(len(w), False, False, maps.dtype)(flatten_cells(w))
        .view(len(w), NUM_POINTS, -1)
        .permute(1, 2, 0)
        for w in (weight[block] for block in blocks)
    )
    return _convolve_blocks(maps, blocks, filters, bias)


def _compute_input_grad(grad: Tensor, weight: Tensor) -> Tensor:
    """Convolve with the rotated filters. Their channels swap roles, which needs no transpose."""
    out_channels, in_channels = weight.shape[:2]
    blocks = _split_channels(in_channels, out_channels)
    to_points = build_filter_map(out_channels, True, False, grad.dtype)
    filters = (
        to_points(flatten_cells(weight[:, block]))
        .view(out_channels, NUM_POINTS, -1)
        .transpose(0, 1)
        for block in blocks
    )
    return _convolve_blocks(grad, blocks, filters, None)


def _convolve_blocks(
    maps: Tensor, blocks: list[slice], filters: Iterable[Tensor], bias: Tensor | None
) -> Tensor:
    """Convolve with the (points, C_in, block) filters of each block of output channels."""
    out_channels, table = blocks[-1].stop, flatten_cells(maps)
    bands = _split_bands(maps, max(maps.size(1), blocks[0].stop))
    if len(bands) > 1:
        filters = list(filters)
    single_pass = len(bands) == len(blocks) == 1
    shape = len(maps), 1 if single_pass else out_channels, *maps.shape[2:]
    out, start = flatten_cells(allocate_maps(maps, *shape)), 0
    for band in bands:
        tiles = _transform_tiles(table, band)
        for block, matrices in zip(blocks, filters, strict=True):
            products = tiles @ matrices
            if bias is not None:
                products[_BIAS_POINT] += bias[block]
            cells = build_output_map(band, maps.dtype)(products.flatten(0, 1))
            if single_pass:
                out = cells
            else:
                out[start : start + len(cells), block] = cells
        start += len(cells)
    return out.view(len(maps), *maps.shape[2:], out_channels).permute(0, 3, 1, 2)


def _compute_weight_grad(maps: Tensor, grad: Tensor) -> Tensor:
    in_channels, out_channels = maps.size(1), grad.size(1)
    table, grad_table = flatten_cells(maps), flatten_cells(grad)
    out = maps.new_zeros(out_channels, 3, 3, in_channels)
    for band in _split_bands(maps, min(in_channels, out_channels)):
        tiles = _transform_tiles(table, band)
        grads = _transform_tiles(grad_table, band, backward=True).mT
        for block in _split_channels(out_channels, in_channels):
            products = grads[:, block] @ tiles
            to_taps = build_filter_map(products.size(1), False, True, maps.dtype)
            out[block] += to_taps(products.flatten(0, 1)).view(-1, 3, 3, in_channels)
    return out.permute(0, 3, 1, 2)


def _transform_tiles(table: Tensor, band: Band, backward: bool = False) -> Tensor:
    """Return the transformed tiles of a band, shape (points, tiles, channels)."""
    values = build_tile_map(band, backward, table.dtype)(table)
    return values.view(-1, NUM_POINTS, table.size(1)).transpose(0, 1)


def _split_channels(out_channels: int, in_channels: int) -> list[slice]:
    return _split_range(
        out_channels, max(_MIN_OUTPUTS, _MAX_BLOCK_NUMEL // (NUM_POINTS * in_channels))
    )


def _split_bands(maps: Tensor, channels: int) -> list[Band]:
    batch, _, height, width = maps.shape
    tiles = min(max(_MAX_BLOCK_NUMEL // (NUM_POINTS * channels), _MIN_TILES), _MAX_TILES)
    rows_per_band = max(1, tiles // math.ceil(width / TILE_SIZE))
    rows = _split_range(batch * math.ceil(height / TILE_SIZE), rows_per_band)
    return [Band(batch, height, width, span.start, span.stop) for span in rows]


def _split_range(count: int, max_length: int) -> list[slice]:
    length = math.ceil(count / math.ceil(count / max_length))
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]
