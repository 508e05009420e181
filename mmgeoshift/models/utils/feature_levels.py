"""Measure the feature levels of a detector, so that no config has to repeat them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from mmdet.models.backbones.csp_darknet import Focus
from torch import Tensor, nn
from torch.nn.modules.utils import _pair

from ...utils.errors import GeoShiftError

# A multiple of every stride in the model zoo, and large enough for SSD's unpadded convolutions.
_PROBE_SIZE = 512


@dataclass(frozen=True)
class FeatureLevel:
    """The geometry of one feature map. Cell ``j`` is centred on ``stride * j + offset``.

    Args:
        channels: Number of channels.
        stride: Distance between cells in input pixels.
        offset: Pixel coordinate of the centre of cell 0.
        signed: Whether the features can be negative.
    """

    channels: int
    stride: float
    offset: float = 0.5
    signed: bool = True


def measure_levels(
    detector: nn.Module, extract_feat: Callable[[Tensor], Sequence[Tensor]]
) -> list[FeatureLevel]:
    """Measure the feature levels on one image, without changing the detector or the RNG state.

    Args:
        detector: A detector with a ``backbone``.
        extract_feat: A function from images (B, C, H, W) to feature maps that calls the
            backbone.

    Returns:
        One level for each output of ``extract_feat``.
    """
    backbone = detector.get_submodule('backbone')
    first_conv = next(m for m in backbone.modules() if isinstance(m, nn.Conv2d))
    # YOLOX's stem folds four pixels into the channels before its first convolution.
    pixels_per_cell = 4 if any(isinstance(m, Focus) for m in backbone.modules()) else 1
    channels = first_conv.in_channels // pixels_per_cell
    image = torch.randn(1, channels, _PROBE_SIZE, _PROBE_SIZE, generator=torch.Generator())

    backbone_maps: list[Tensor] = []
    modes = [(module, module.training) for module in detector.modules()]
    nn.Module.train(detector, False)
    with torch.no_grad(), backbone.register_forward_hook(lambda *io: backbone_maps.extend(io[2])):
        maps = extract_feat(image)
    for module, mode in modes:
        module.training = mode

    if not isinstance(maps, list | tuple) or not all(
        isinstance(m, Tensor) and m.ndim == 4 and len(m) == 1 for m in maps
    ):
        raise GeoShiftError(
            f'{type(detector).__name__} cannot be wrapped: its extract_feat does not return '
            'a sequence of NCHW feature maps with the batch size of the input'
        )
    # Levels that a neck adds above the backbone keep the centres of its coarsest map.
    patch_size = 1.0
    if _uses_patches(backbone):
        patch_size = _PROBE_SIZE / min(m.size(-1) for m in backbone_maps)
    has_neck = getattr(detector, 'with_neck', False)
    return [
        FeatureLevel(
            channels=m.size(1),
            stride=_PROBE_SIZE / m.size(-1),
            offset=min(_PROBE_SIZE / m.size(-1), patch_size) / 2,
            signed=has_neck or bool((m < 0).any()),
        )
        for m in maps
    ]


def _uses_patches(backbone: nn.Module) -> bool:
    """Whether cells are centred on their patch (Swin, VGG), or on its first pixel (ResNet)."""
    for module in backbone.modules():
        if isinstance(module, nn.Conv2d | nn.MaxPool2d) and _pair(module.stride) != (1, 1):
            return _pair(module.kernel_size) == _pair(module.stride)
    return False
