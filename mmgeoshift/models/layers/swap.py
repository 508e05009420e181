"""Convert a built model to the fast layers, without adding, renaming or changing a parameter."""

from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmdet.models.backbones.resnet import BasicBlock, Bottleneck, ResNet
from mmdet.models.dense_heads import (
    ATSSHead,
    FCOSHead,
    GFLHead,
    RetinaHead,
    RPNHead,
    RTMDetSepBNHead,
    YOLOXHead,
)
from mmdet.models.layers import ResLayer
from mmdet.models.necks import FPN
from mmdet.models.roi_heads import SingleRoIExtractor, StandardRoIHead
from torch import nn

from .blocks import (
    FastBasicBlock,
    FastBottleneck,
    FastConvModule,
    FastFPN,
    FastResLayer,
    FastResNet,
)
from .c4_head import FastC4Head
from .convs import FastConv2d
from .roi_align import FastRoIExtractor

# Matched by exact class, because a subclass may compute something else.
_FAST_CLASSES: dict[type, type] = {
    nn.Conv2d: FastConv2d,
    ConvModule: FastConvModule,
    BasicBlock: FastBasicBlock,
    Bottleneck: FastBottleneck,
    ResLayer: FastResLayer,
    FPN: FastFPN,
    ResNet: FastResNet,
    SingleRoIExtractor: FastRoIExtractor,
}
# Heads that accept and may return channels-last maps: they never call view() on them.
CHANNELS_LAST_HEADS = (ATSSHead, FCOSHead, GFLHead, RetinaHead, RPNHead, RTMDetSepBNHead, YOLOXHead)


def apply_fast_layers(model: nn.Module) -> None:
    """Replace the class of each supported module with its fast subclass.

    Args:
        model: The model to modify in place.
    """
    for module in model.modules():
        module.__class__ = _FAST_CLASSES.get(type(module), type(module))
    for head in model.modules():
        if type(head) is StandardRoIHead and FastC4Head.supports_head(head):
            head.__class__ = FastC4Head
            convert_to_channels_last(head.get_submodule('shared_head'))
        elif type(head) in CHANNELS_LAST_HEADS and not needs_nchw(head):
            for conv in head.modules():
                if isinstance(conv, FastConv2d):
                    conv.allows_channels_last = True


def get_trunk(model: nn.Module) -> nn.ModuleList:
    """Get a detector's feature extractor.

    Args:
        model: A detector.

    Returns:
        Its backbone and, if it has one, its neck.
    """
    return nn.ModuleList(m for name, m in model.named_children() if name in ('backbone', 'neck'))


def convert_trunk_to_channels_last(model: nn.Module) -> bool:
    """Convert the backbone and neck to channels-last, in which convolutions are faster.

    Args:
        model: The detector to modify in place.

    Returns:
        Whether they were converted. They are not if a layer requires NCHW.
    """
    if needs_nchw(get_trunk(model)):
        return False
    convert_to_channels_last(get_trunk(model))
    return True


def needs_nchw(model: nn.Module) -> bool:
    """Return whether any layer of ``model`` must not get a channels-last input."""
    return any(map(_needs_nchw, model.modules()))


def _needs_nchw(module: Any) -> bool:
    if type(module).__module__.startswith('mmcv.ops'):  # Compiled ops may assume NCHW.
        return True
    # In channels-last, oneDNN's backward pass of a narrow strided 1 x 1 conv corrupts the heap.
    is_strided = isinstance(module, nn.Conv2d) and module.kernel_size == (1, 1) != module.stride
    return is_strided and module.in_channels < 8


def convert_to_channels_last(model: nn.Module) -> None:
    """Store the weight of each ``FastConv2d`` in the channels-last layout.

    Args:
        model: The module to modify in place.
    """
    for conv in model.modules():
        if isinstance(conv, FastConv2d):
            conv.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
