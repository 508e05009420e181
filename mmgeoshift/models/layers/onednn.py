"""oneDNN's convolution with a fused residual and ReLU, and with prepacked weights.

These are the CPU ops that torch's Inductor generates. They have no backward pass.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_IS_SUPPORTED = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() in ('AVX2', 'AVX512')
)


class ConvOptions(NamedTuple):
    """The arguments of a convolution, in the order in which the ops take them."""

    padding: tuple[int, ...] = (0, 0)
    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1


def supports_input(x: Tensor) -> bool:
    """Check for a non-empty fp32 CPU batch, outside autograd and autocast.

    Args:
        x: The input of a convolution.

    Returns:
        Whether :func:`convolve` can be used.
    """
    return (
        _IS_SUPPORTED
        and x.is_cpu
        and (x.dtype, x.ndim) == (torch.float32, 4)
        and x.numel() > 0
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled('cpu'))
    )


def pack_weight(weight: Tensor, options: ConvOptions, x: Tensor) -> Tensor:
    """Convert a weight to oneDNN's blocked layout, which :func:`convolve` otherwise does per call.

    Args:
        weight: Shape (C_out, C_in / groups, kH, kW).
        options: The convolution's arguments.
        x: The input. With its shape and the thread count, it selects the layout.

    Returns:
        An opaque tensor.
    """
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *options, list(x.shape))


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    options: ConvOptions,
    relu: bool = False,
    residual: Tensor | None = None,
) -> Tensor:
    """Compute ``relu(conv(x) + residual)`` in one pass over the output.

    Args:
        x: Input of shape (B, C, H, W).
        weight: A dense weight, or the result of :func:`pack_weight`.
        bias: Shape (C_out,).
        options: The convolution's arguments.
        relu: Whether to apply the ReLU.
        residual: A channels-last tensor with the shape of the result. It is overwritten.

    Returns:
        A channels-last tensor.
    """
    x = x.contiguous(memory_format=torch.channels_last)
    activation: tuple[str, list[float], str] = ('relu' if relu else 'none', [], '')
    if residual is None:
        return torch.ops.mkldnn._convolution_pointwise(x, weight, bias, *options, *activation)
    return torch.ops.mkldnn._convolution_pointwise_.binary(
        residual, x, weight, bias, *options, 'add', 1.0, *activation
    )
