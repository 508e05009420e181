"""Specialize a detector for CPU inference with weights that never change."""

import copy
from typing import Any

import torch
from mmdet.models import backbones, dense_heads, necks, roi_heads
from torch import nn

from .blocks import FastFPN, FastResNet
from .c4_head import FastC4Head
from .convs import FastConv2d
from .roi_align import FastRoIExtractor
from .swap import CHANNELS_LAST_HEADS, apply_fast_layers, needs_nchw

# The components that are tested with channels-last maps. Any other may call view() on them.
_CHANNELS_LAST_COMPONENTS = (
    *(FastResNet, backbones.ResNeXt, backbones.CSPDarknet, backbones.CSPNeXt),
    *(FastFPN, necks.ChannelMapper, necks.CSPNeXtPAFPN, necks.YOLOXPAFPN),
    *(*CHANNELS_LAST_HEADS, dense_heads.DETRHead),
)
_CHANNELS_LAST_ROI_HEADS = (roi_heads.StandardRoIHead, roi_heads.CascadeRoIHead, FastC4Head)


class _WeightCache(dict[Any, Any]):
    """Tensors derived from ``weight``. A copy of a model shares them if it shares ``weight``."""

    def __init__(self, weight: torch.Tensor) -> None:
        self.weight = weight

    def __deepcopy__(self, memo: dict[int, Any]) -> _WeightCache:
        weight = copy.deepcopy(self.weight, memo)
        return self if weight is self.weight else _WeightCache(weight)


def optimize_for_inference(model: nn.Module) -> None:
    """Apply the fast layers, and cache folded, transformed and packed weights at first use.

    Args:
        model: A detector in eval mode, to modify in place. Its weights must not change afterwards.
            It is left unchanged if it is not on the CPU or has ``fast_layers=False``.
    """
    if not (getattr(model, 'fast_layers', True) and all(p.is_cpu for p in model.parameters())):
        return
    apply_fast_layers(model)
    is_channels_last = _supports_channels_last(model)
    for name, conv in model.named_modules():
        if isinstance(conv, FastConv2d):
            conv.weight_cache = _WeightCache(conv.weight)
            conv.allows_channels_last |= is_channels_last and name.startswith(
                ('backbone.', 'neck.')
            )


def _supports_channels_last(model: Any) -> bool:
    if not type(model).__module__.startswith(
        'mmdet.'
    ):  # This package's detectors choose their own.
        return False
    for name, child in model.named_children():
        is_component = name.endswith(('backbone', 'neck', '_head')) and name != 'roi_head'
        if is_component and (
            type(child) not in _CHANNELS_LAST_COMPONENTS
            or needs_nchw(child)
            or getattr(child, 'plugins', None)
        ):
            return False
    roi_head = getattr(model, 'roi_head', None)
    if roi_head is None:
        return True
    extractors = (m for m in roi_head.modules() if isinstance(m, roi_heads.BaseRoIExtractor))
    return type(roi_head) in _CHANNELS_LAST_ROI_HEADS and all(
        type(m) is FastRoIExtractor for m in extractors
    )
