"""mmdet and mmcv blocks with folded BatchNorm. Unsupported variants run the parent's code."""

import math
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.models.backbones.resnet import BasicBlock, Bottleneck, ResNet
from mmdet.models.layers import ResLayer
from mmdet.models.necks import FPN
from torch import Tensor, nn

from . import memory
from .convs import apply_conv_norm, can_fold_norm, has_no_hooks

_STEM_STRIP_ROWS = 52


class FastConvModule(ConvModule):
    """A ``ConvModule`` that folds a frozen BatchNorm into its convolution."""

    def forward(self, x: Tensor, activate: bool = True, norm: bool = True) -> Tensor:
        """Apply the convolution, norm and activation."""
        is_standard = self.order == ('conv', 'norm', 'act') and not self.with_explicit_padding
        if not (is_standard and norm and activate):
            return super().forward(x, activate, norm)
        return apply_conv_norm(self.conv, self.norm, x, getattr(self, 'activate', None))


class FastBasicBlock(BasicBlock):
    """A ``BasicBlock`` with folded BatchNorm."""

    def forward(self, x: Tensor) -> Tensor:
        """Apply the block."""
        if self.with_cp:
            return super().forward(x)
        out = apply_conv_norm(self.conv1, self.norm1, x, self.relu)
        return apply_conv_norm(self.conv2, self.norm2, out, self.relu, _compute_shortcut(self, x))


class FastBottleneck(Bottleneck):
    """A ``Bottleneck`` with folded BatchNorm."""

    def forward(self, x: Tensor, inplace: bool = False) -> Tensor:
        """Apply the block. With ``inplace``, the shortcut may be overwritten."""
        if self.with_cp or self.with_plugins:
            return super().forward(x)
        out = apply_conv_norm(self.conv1, self.norm1, x, self.relu)
        return self.forward_tail(out, _compute_shortcut(self, x), inplace)

    def forward_tail(self, out: Tensor, shortcut: Tensor, inplace: bool = False) -> Tensor:
        """Apply the layers after the first ReLU.

        Args:
            out: Output of the first ReLU, shape (B, planes, H, W).
            shortcut: Output of the shortcut branch, with the shape of the result.
            inplace: Whether ``shortcut`` may be overwritten.

        Returns:
            The block's output.
        """
        out = apply_conv_norm(self.conv2, self.norm2, out, self.relu)
        return apply_conv_norm(self.conv3, self.norm3, out, self.relu, shortcut, inplace)


class FastResLayer(ResLayer):
    """A ``ResLayer`` whose bottlenecks accumulate their residuals in place."""

    def forward(self, x: Tensor) -> Tensor:
        """Apply the blocks, without overwriting ``x`` or a tensor that a hook can retain."""
        if not all(type(block) is FastBottleneck for block in self):
            return super().forward(x)
        no_hooks = has_no_hooks(*self.modules())
        for index, block in enumerate(self):
            x = block(x, inplace=no_hooks and (index > 0 or block.downsample is not None))
        return x


class FastResNet(ResNet):
    """A ``ResNet`` with a faster stem."""

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return the outputs of the stages in ``out_indices``."""
        if self.deep_stem:
            return super().forward(x)
        # Max pooling commutes with ReLU, so pool first and rectify a quarter of the cells.
        x = self.relu(
            self._apply_stem_in_strips(x) if self._has_large_stem(x) else self._apply_stem(x)
        )
        outs = []
        for index, name in enumerate(self.res_layers):
            x = getattr(self, name)(x)
            if index in self.out_indices:
                outs.append(x)
        return tuple(outs)

    def _apply_stem(self, x: Tensor) -> Tensor:
        return apply_max_pool(self.maxpool, apply_conv_norm(self.conv1, self.norm1, x))

    def _has_large_stem(self, x: Tensor) -> bool:
        conv = self.conv1
        return (
            can_fold_norm(conv, self.norm1, x)
            and has_no_hooks(self.maxpool)
            and x.is_cpu
            and not torch.is_grad_enabled()
            and (conv.kernel_size, conv.stride, conv.padding) == ((7, 7), (2, 2), (3, 3))
            and x[:, 0].numel() // 4 * conv.out_channels > memory.MAX_CHUNK_NUMEL
        )

    def _apply_stem_in_strips(self, x: Tensor) -> Tensor:
        """Pool each strip of rows at once, so that the convolution's output is never whole."""
        strips = []
        for start in range(0, math.ceil(x.size(2) / 4), _STEM_STRIP_ROWS):
            # Output row i depends on the input rows from 4i - 5 to 4i + 5.
            margin = min(start, 2)
            rows = x[:, :, 4 * (start - margin) : 4 * (start + _STEM_STRIP_ROWS + 1)]
            strips.append(self._apply_stem(rows)[:, :, margin : margin + _STEM_STRIP_ROWS])
        return torch.cat(strips, 2)


class FastFPN(FPN):
    """An ``FPN`` whose top-down path adds in place, without upsampled copies, in CPU inference."""

    def forward(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Return the ``num_outs`` feature levels."""
        used = inputs[self.start_level : self.backbone_end_level]
        if not (
            has_no_hooks(*self.lateral_convs.modules())
            and inputs[0].is_cpu
            and not (torch.is_grad_enabled() or self.add_extra_convs)
            and self.upsample_cfg == dict(mode='nearest')
            and all(a.shape[2:] == (2 * b.size(2), 2 * b.size(3)) for a, b in pairwise(used))
        ):
            return super().forward(inputs)
        laterals = [conv(maps) for conv, maps in zip(self.lateral_convs, used, strict=True)]
        for coarse, fine in pairwise(reversed(laterals)):
            fine.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).add_(coarse[:, :, :, None, :, None])
        outs = [conv(maps) for conv, maps in zip(self.fpn_convs, laterals, strict=True)]
        while len(outs) < self.num_outs:
            outs.append(F.max_pool2d(outs[-1], 1, stride=2))
        return tuple(outs)


def apply_max_pool(pool: nn.Module, x: Tensor) -> Tensor:
    """Apply a ResNet stem's pooling without the indices that torch computes on a CPU.

    Args:
        pool: Max pooling with kernel size 3, stride 2 and padding 1.
        x: Features of shape (B, C, H, W).

    Returns:
        ``pool(x)``.
    """
    if x.requires_grad or not x.is_cpu or not has_no_hooks(pool):
        return pool(x)
    for axis in (2, 3):
        lines = x.movedim(axis, 0)
        out, odd = lines[::2].clone(), lines[1::2]
        # Each odd line belongs to both adjacent windows.
        for windows in (out[: len(odd)], out[1:]):
            torch.maximum(windows, odd[: len(windows)], out=windows)
        x = out.movedim(0, axis)
    return x


def _compute_shortcut(block: Any, x: Tensor) -> Tensor:
    if block.downsample is None:
        return x
    *pools, conv, norm = block.downsample
    for pool in pools:
        x = pool(x)
    return apply_conv_norm(conv, norm, x)
