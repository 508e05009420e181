"""Convolution with Winograd, matmul and fused paths, and BatchNorm folding."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from . import memory, onednn, winograd
from .memory import allocate_maps, flatten_cells, is_frozen_norm, is_tracing

# Below these sizes, Winograd's transforms cost more than they save. AVX-512 speeds up only the
# direct convolution.
_MIN_CHANNELS = 256 if torch.backends.cpu.get_cpu_capability() == 'AVX512' else 64
_MIN_TILES, _MIN_TILES_CACHED = 24, 6
# Transformed filters take four times the memory of the weight.
_MAX_CACHED_WEIGHT_NUMEL = 9 * 2**19
# A subclass with its own forward, such as a BatchNorm with an activation, cannot be folded.
_PLAIN_NORM_FORWARDS = (nn.BatchNorm2d.forward, nn.SyncBatchNorm.forward)


class FastConv2d(nn.Conv2d):
    """A ``Conv2d`` that selects the fastest algorithm on a CPU.

    Attributes:
        weight_cache: If not None, the weights are constant, and derived ones are stored here.
        allows_channels_last: Whether the output may be channels-last for an NCHW input, outside
            autograd. Otherwise the layout is torch's, because a head may call ``view`` on it.
    """

    weight_cache: dict[Any, Any] | None = None
    allows_channels_last = False

    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:  # type: ignore[override]
        return self.convolve(x, weight, bias)

    def convolve(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        relu: bool = False,
        residual: Tensor | None = None,
        inplace: bool = False,
    ) -> Tensor:
        """Compute ``relu(conv(x) + residual)`` with this layer's stride, padding and groups.

        Args:
            x: Input of shape (B, C, H, W).
            weight: The weight. Only a ``Parameter`` is assumed to be constant.
            bias: The bias.
            relu: Whether to apply the ReLU.
            residual: A tensor with the shape of the result.
            inplace: Whether ``residual`` may be overwritten.

        Returns:
            Shape (B, C_out, H_out, W_out).
        """
        if is_tracing():
            return _add_and_rectify(super()._conv_forward(x, weight, bias), residual, relu)
        is_nchw = x.is_contiguous() and weight.is_contiguous()
        is_nchw &= torch.is_grad_enabled() or not self.allows_channels_last
        can_fuse = self._can_use_onednn(x)
        is_cached = self.weight_cache is not None and isinstance(weight, nn.Parameter)
        is_cached &= not torch.is_grad_enabled()
        caches_filters = is_cached and weight.numel() <= _MAX_CACHED_WEIGHT_NUMEL
        can_accumulate = inplace and residual is not None and _is_channels_last(residual)
        if self._can_use_winograd(x, _MIN_TILES_CACHED if caches_filters else _MIN_TILES):
            if caches_filters:
                filters = self.get_cached(
                    ('winograd', weight), partial(winograd.transform_filters, weight)
                )
                out = winograd.convolve_transformed(x, filters, bias)
            else:
                out = winograd.conv3x3(x, weight, bias)
            out = out.contiguous() if is_nchw else out
        elif (
            bias is not None
            and not (can_fuse and can_accumulate)
            and self._can_use_matmul(x, weight, bias)
        ):
            out = allocate_maps(x, len(x), len(weight), *x.shape[2:])
            torch.addmm(bias, flatten_cells(x), weight.flatten(1).T, out=flatten_cells(out))
        elif can_fuse and not is_nchw:
            options = onednn.ConvOptions(self.padding, self.stride, self.dilation, self.groups)  # type: ignore[arg-type]
            if is_cached:
                # The packed layout depends on these, and converting between layouts is very slow.
                version = x.shape, torch.get_num_threads()
                pack = partial(onednn.pack_weight, weight, options, x)
                weight = self.get_cached(('packed', weight), pack, version)
            if residual is None or can_accumulate:
                return onednn.convolve(x, weight, bias, options, relu, residual)
            out = onednn.convolve(x, weight, bias, options)
        else:
            out = super()._conv_forward(x, weight, bias)
        return _add_and_rectify(out, residual, relu)

    def get_cached[T](self, key: Any, compute: Callable[[], T], version: Any = None) -> T:
        """Return ``compute()``, from ``weight_cache`` if it holds this ``version`` of ``key``."""
        if self.weight_cache is None:
            return compute()
        entry = self.weight_cache.get(key)
        if entry is None or entry[0] != version:
            entry = self.weight_cache[key] = version, compute()
        return entry[1]

    def _can_use_onednn(self, x: Tensor) -> bool:
        has_zero_padding = self.padding_mode == 'zeros' and not isinstance(self.padding, str)
        return has_zero_padding and onednn.supports_input(x)

    def _can_use_winograd(self, x: Tensor, min_tiles: int) -> bool:
        return (
            self._is_dense_cpu_conv(x, kernel=3)
            and min(self.in_channels, self.out_channels) >= _MIN_CHANNELS
            and winograd.count_tiles(x) >= min_tiles
        )

    def _can_use_matmul(self, x: Tensor, *others: Tensor) -> bool:
        """Check for a large 1 x 1 convolution, which a matmul can write into huge pages."""
        return (
            self._is_dense_cpu_conv(x, kernel=1)
            and x.numel() // self.in_channels * self.out_channels > memory.MAX_CHUNK_NUMEL
            and _is_channels_last(x)
            and not (torch.is_grad_enabled() and any(t.requires_grad for t in (x, *others)))
        )

    def _is_dense_cpu_conv(self, x: Tensor, kernel: int) -> bool:
        return (
            x.is_cpu  # cuDNN selects its own algorithm.
            and (self.kernel_size, self.padding) == ((kernel, kernel), (kernel // 2, kernel // 2))
            and (self.stride, self.dilation, self.groups) == ((1, 1), (1, 1), 1)
            and (self.padding_mode, x.ndim) == ('zeros', 4)
            # Exclude half precision. Autocast does not affect float64.
            and x.element_size() >= (8 if torch.is_autocast_enabled('cpu') else 4)
        )


def _add_and_rectify(out: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
    out = out if residual is None else out.add_(residual)
    return out.relu_() if relu else out


def _is_channels_last(maps: Tensor) -> bool:
    return maps.is_contiguous(memory_format=torch.channels_last)


def apply_conv_norm(
    conv: Any,
    norm: Any,
    x: Tensor,
    activation: nn.Module | None = None,
    residual: Tensor | None = None,
    inplace: bool = False,
) -> Tensor:
    """Apply a convolution and the layers after it, folding frozen statistics differentiably.

    Args:
        conv: The convolution.
        norm: The norm layer that follows it, or None.
        x: Input of shape (B, C, H, W).
        activation: The activation layer, or None.
        residual: A tensor with the shape of the result, or None.
        inplace: Whether ``residual`` may be overwritten.

    Returns:
        ``activation(norm(conv(x)) + residual)``.
    """
    if can_fold_norm(conv, norm, x):
        relu = type(activation) is nn.ReLU and has_no_hooks(activation)
        out = conv.convolve(x, *fold_norm(conv, norm), relu, residual, inplace)
        activation = None if relu else activation
    else:
        out = conv(x) if norm is None else norm(conv(x))
        out = out if residual is None else out.add_(residual)
    return out if activation is None else activation(out)


def can_fold_norm(conv: nn.Module, norm: nn.Module | None, x: Tensor) -> bool:
    """Check whether folding a norm into a convolution is both valid and faster.

    Args:
        conv: The convolution.
        norm: The norm layer that follows it, or None.
        x: Input of shape (B, C, H, W).

    Returns:
        Whether to use :func:`fold_norm`.
    """
    if not (isinstance(conv, FastConv2d) and has_no_hooks(conv)):
        return False
    if norm is None:
        return True
    if not (is_frozen_norm(norm) and has_no_hooks(norm)):
        return False
    if type(norm).forward not in _PLAIN_NORM_FORWARDS:
        return False
    if conv.weight_cache is not None:
        return True
    # Fold only if the weight has fewer elements than the output.
    return math.prod(conv.weight.shape[1:]) * math.prod(conv.stride) < x.numel() // x.size(1)


def fold_norm(conv: Any, norm: Any) -> tuple[Tensor, Tensor | None]:
    """Fold a BatchNorm's running statistics and affine parameters into a convolution.

    Args:
        conv: The convolution.
        norm: The norm layer that follows it, or None.

    Returns:
        The weight and the bias of the equivalent convolution.
    """
    if norm is None:
        return conv.weight, conv.bias

    def compute_weights() -> tuple[Tensor, Tensor]:
        scale = torch.rsqrt(norm.running_var + norm.eps)
        scale = scale * norm.weight if norm.affine else scale
        mean = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
        bias = torch.addcmul(norm.bias, mean, scale, value=-1) if norm.affine else -mean * scale
        weight = conv.weight * scale[:, None, None, None]
        return weight if conv.weight_cache is None else nn.Parameter(weight, False), bias

    # RTMDet's head uses one convolution with several norms.
    return conv.get_cached(('folded', norm.running_var), compute_weights)


def has_no_hooks(*modules: nn.Module) -> bool:
    """Check that bypassing some modules is invisible to hooks and to tracing.

    Args:
        *modules: The modules to bypass.

    Returns:
        False if one of them has a hook, or during tracing.
    """
    hooked = any(m._forward_hooks or m._forward_pre_hooks or m._backward_hooks for m in modules)
    return not hooked and not is_tracing()
