"""A public COCO detector from Hugging Face, converted to MMDetection's DETR."""

import re
from collections.abc import Mapping

import torch
from mmdet.datasets import CocoDataset
from torch import Tensor

from ..models.utils.huggingface import load_from_huggingface
from ..utils.config_utils import read_detector_config
from .predictor import Predictor

COCO_CLASSES = CocoDataset.METAINFO['classes']
_CONFIG = 'mmdet::detr/detr_r50_8xb2-150e_coco.py'
_REPOSITORY = 'hf://facebook/detr-resnet-50'
# The original head has rows for COCO's 91 ids, of which these are unused, and for "no object".
_UNUSED_IDS = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_KEY_REPLACEMENTS = (
    (r'^model\.', ''),
    (r'conv_encoder\.model\.', ''),
    (r'input_projection', 'neck.convs.0.conv'),
    (r'query_position_embeddings', 'query_embedding'),
    (r'self_attn_layer_norm', 'norms.0'),
    (r'encoder_attn_layer_norm', 'norms.1'),
    (r'^(encoder.*)final_layer_norm', r'\1norms.1'),
    (r'final_layer_norm', 'norms.2'),
    (r'decoder\.layernorm', 'decoder.post_norm'),
    (r'self_attn\.', 'self_attn.attn.'),
    (r'encoder_attn\.', 'cross_attn.attn.'),
    (r'\.fc1\.', '.ffn.layers.0.0.'),
    (r'\.fc2\.', '.ffn.layers.1.'),
    (r'class_labels_classifier', 'bbox_head.fc_cls'),
    (r'bbox_predictor\.layers\.0', 'bbox_head.reg_ffn.layers.0.0'),
    (r'bbox_predictor\.layers\.1', 'bbox_head.reg_ffn.layers.1'),
    (r'bbox_predictor\.layers\.2', 'bbox_head.fc_reg'),
)


def convert_state_dict(original: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename the keys, concatenate the q, k and v projections, and drop the unused classes.

    Args:
        original: The ``state_dict`` of Hugging Face's ``DetrForObjectDetection``.

    Returns:
        The ``state_dict`` of MMDetection's ``DETR``, with COCO's 80 classes.
    """
    state_dict = {}
    for key, value in original.items():
        for pattern, replacement in _KEY_REPLACEMENTS:
            key = re.sub(pattern, replacement, key)
        state_dict[key] = value
    for key in [key for key in state_dict if '.q_proj.' in key]:
        parts = [state_dict.pop(key.replace('.q_proj.', f'.{name}_proj.')) for name in 'qkv']
        state_dict[key.replace('q_proj.', 'in_proj_')] = torch.cat(parts)
    rows = [row for row in range(92) if row not in _UNUSED_IDS]
    for key in ('bbox_head.fc_cls.weight', 'bbox_head.fc_cls.bias'):
        state_dict[key] = state_dict[key][rows]
    return state_dict


def load_coco_teacher(device: torch.device) -> Predictor:
    """Download facebook/detr-resnet-50, unless it is cached, and convert it.

    Args:
        device: The device of the model.

    Returns:
        The detector, with COCO's 80 classes.
    """
    detector = Predictor(read_detector_config(_CONFIG, {}), COCO_CLASSES, device)
    detector.model.load_state_dict(convert_state_dict(load_from_huggingface(_REPOSITORY)))
    return detector
