"""Pretrained backbones from Hugging Face, as in ``checkpoint='hf://timm/resnet18.tv_in1k'``."""

import re
from typing import Any

from mmengine.runner import CheckpointLoader
from torch import Tensor

from ...utils.errors import GeoShiftError

_MOBILENET_OUTER_LAYERS = dict(
    conv_stem='conv1.conv', bn1='conv1.bn', conv_head='conv2.conv', bn2='conv2.bn'
)


@CheckpointLoader.register_scheme('hf://')
def load_from_huggingface(filename: str, map_location: Any = None) -> dict[str, Tensor]:
    """Load a repository's ``model.safetensors``.

    timm's ResNets have mmdet's key names, and its MobileNetV2's keys are renamed to mmdet's.

    Args:
        filename: ``hf://`` followed by the repository id.
        map_location: Ignored. mmengine passes it to every loader.

    Returns:
        The state dict, on the CPU.
    """
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    try:
        path = hf_hub_download(filename.removeprefix('hf://'), 'model.safetensors')
    except OSError as error:
        raise GeoShiftError(f'{filename}: cannot download the weights: {error}') from error
    state_dict = load_file(path)
    if filename.startswith('hf://timm/mobilenetv2_'):
        return {rename_mobilenet_key(key): value for key, value in state_dict.items()}
    return state_dict


def rename_mobilenet_key(key: str) -> str:
    """Convert a ``state_dict`` key of timm's MobileNetV2 to that of mmdet's."""
    layer, _, tensor = key.rpartition('.')
    if not (match := re.fullmatch(r'blocks\.(\d+)\.(\d+)\.(\w+)', layer)):
        return f'{_MOBILENET_OUTER_LAYERS.get(layer, layer)}.{tensor}'
    stage, block, name = int(match[1]), match[2], match[3]
    # The first stage has no expansion.
    modules = ('expand_conv', 'depthwise_conv', 'linear_conv')[stage == 0 :]
    convs = ('conv_pw', 'conv_dw', 'conv_pwl') if stage else ('conv_dw', 'conv_pw')
    is_norm = name.startswith('bn')
    module = modules[int(name[2:]) - 1 if is_norm else convs.index(name)]
    return f'layer{stage + 1}.{block}.{module}.{"bn" if is_norm else "conv"}.{tensor}'
