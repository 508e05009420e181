"""A convolution over concatenated views that skips the cells that a view does not cover."""

from typing import Any

import torch
from torch import Tensor

from .convs import FastConv2d, apply_conv_norm, can_fold_norm, fold_norm, has_no_hooks
from .memory import allocate_maps

# One convolution per view is faster only for large, sparsely covered inputs.
_MAX_COVERAGE, _MIN_MACS = 0.8, 10**9


def apply_masked_conv_norm(conv: Any, norm: Any, views: Tensor, mask: Tensor) -> Tensor:
    """Apply a convolution and its norm to views that are concatenated along the channels.

    Args:
        conv: A 3 x 3 convolution with N * C input channels.
        norm: The norm layer that follows it.
        views: Features of shape (B, N, C, h, w), which are zero where ``mask`` is false.
        mask: Validity mask of shape (B, N, 1, h, w).

    Returns:
        ``norm(conv(views.flatten(1, 2)))``.
    """
    if not isinstance(conv, FastConv2d):
        return norm(conv(views.flatten(1, 2).contiguous()))
    batch_size, _, channels, height, width = views.shape
    macs = batch_size * height * width * conv.weight.numel()
    # On a GPU, reading the mask would synchronise with the host.
    if not (views.is_cpu and has_no_hooks(conv) and macs > _MIN_MACS):
        return apply_conv_norm(conv, norm, views.flatten(1, 2))
    windows = [(_find_span(valid.any(1)), _find_span(valid.any(0))) for valid in mask.any(0)[:, 0]]
    crops = [view[..., y, x] for view, (y, x) in zip(views.unbind(1), windows, strict=True)]
    if sum(crop.numel() for crop in crops) > _MAX_COVERAGE * views.numel():
        return apply_conv_norm(conv, norm, views.flatten(1, 2))
    fold = can_fold_norm(conv, norm, views[:, 0])
    weights, bias = fold_norm(conv, norm) if fold else (conv.weight, conv.bias)
    out = allocate_maps(views, batch_size, len(weights), height, width)
    out = out.zero_() if bias is None else out.copy_(bias[:, None, None])
    for crop, weight, (y, x) in zip(crops, weights.split(channels, 1), windows, strict=True):
        out[..., y, x].add_(conv._conv_forward(crop, weight, None))
    return out if fold else norm(out)


def _find_span(valid: Tensor) -> slice:
    """Return the range of the true entries of ``valid``, with a margin of one on each side."""
    indices = torch.arange(len(valid))[valid].tolist() or [0]
    return slice(max(0, indices[0] - 1), indices[-1] + 2)
