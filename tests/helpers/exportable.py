"""Narrow detectors of the families that export to ONNX, and frames to compare them on."""

import numpy as np
import pytest
import torch
from mmengine.config import Config
from torch import nn

from mmgeoshift.inference import Predictor
from mmgeoshift.inference.onnx_predictor import has_onnx_packages
from tests.helpers.zoo import build_small_config, build_zoo_config

requires_onnx = pytest.mark.skipif(not has_onnx_packages(), reason='needs the extra [onnx]')

CLASSES = ('car', 'vélo')
# OpenCV halves this frame without rounding error, so that outputs can be compared closely.
RESIZE = dict(type='Resize', scale=(124, 90), keep_ratio=True)
BUSY_FRAME = np.random.default_rng(0).integers(256, size=(90, 124, 3), dtype=np.uint8)
BUSY_FRAME = BUSY_FRAME.repeat(2, 0).repeat(2, 1)
BLANK_FRAME = np.full_like(BUSY_FRAME, 120)
MULTI_VIEW = dict(
    type='MultiViewDetector',
    views=[
        dict(homography=[0.7, 0.7, 0, 0]),
        dict(homography=[1.2, 1.2, 0.1, -0.2], window=[0.1, 0.1, 1, 1]),
    ],
    object_size=30,
)


def build_model_config(family):
    model = build_small_config() if family == 'retinanet' else build_zoo_config(family)
    channels = [8, 16, 32, 64]
    if family in ('fpn', 'fcos', 'detr'):
        model.backbone.update(depth=18, base_channels=8, stem_channels=8)
        model.neck.update(in_channels=channels, out_channels=32)
    if family == 'fpn':
        model.rpn_head.update(in_channels=32, feat_channels=8)
        model.roi_head.bbox_roi_extractor.update(out_channels=32, finest_scale=16)
        model.roi_head.bbox_head.update(in_channels=32, fc_out_channels=16, num_classes=2)
        model.test_cfg.rpn.max_per_img = 40
    elif family == 'fcos':
        model.bbox_head.update(in_channels=32, feat_channels=32, stacked_convs=1, num_classes=2)
        model.bbox_head.norm_cfg = dict(type='GN', num_groups=2)
    elif family == 'rtmdet':
        model.backbone.update(deepen_factor=0.1, widen_factor=0.125)
        model.neck.update(in_channels=[32, 64, 128], out_channels=16)
        model.bbox_head.update(in_channels=16, feat_channels=16, num_classes=2)
    elif family == 'detr':
        model.neck.update(in_channels=channels[-1:], out_channels=256)
        for transformer in (model.encoder, model.decoder):
            transformer.num_layers, transformer.layer_cfg.ffn_cfg.feedforward_channels = 1, 16
        model.bbox_head.num_classes = 2
    model.data_preprocessor.mean = [120] * 3
    model.test_cfg.get('rcnn', model.test_cfg).update(score_thr=0.55, max_per_img=30)
    return model


def build_config(model, *transforms, **wrapper):
    """Return a config for ``model``, inside the detector that ``wrapper`` describes, if any."""
    if wrapper:
        model.update(wrapper, detector_type=model.type)
    steps = [dict(type='LoadImageFromFile'), *(transforms or [RESIZE]), dict(type='PackDetInputs')]
    dataset = dict(type='CocoDataset', pipeline=steps, metainfo=dict(classes=CLASSES))
    return Config(dict(model=model, test_dataloader=dict(dataset=dataset)))


def build_predictor(cfg):
    """Build a random detector that finds many boxes in BUSY_FRAME, and none in BLANK_FRAME.

    Without biases, its logits on BLANK_FRAME, the mean colour, are 0. DETR has no score
    threshold, and finds equally many in both.
    """
    torch.manual_seed(0)
    predictor = Predictor(cfg, CLASSES, torch.device('cpu'))
    layers = [m for m in predictor.model.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
    hooks = {}

    def normalize_output(layer, inputs, output):
        hooks.pop(layer).remove()
        layer.weight /= output.std()
        return output / output.std()

    for layer in layers:
        hooks[layer] = layer.register_forward_hook(normalize_output)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    predictor.detect(BUSY_FRAME)
    return predictor


def save_detector(predictor, config_path):
    """Write the config, and a checkpoint of the same stem. Return both paths."""
    config_path.parent.mkdir(parents=True, exist_ok=True)
    predictor.cfg.dump(config_path)
    torch.save(predictor.model.state_dict(), config_path.with_suffix('.pth'))
    return config_path, config_path.with_suffix('.pth')


def assert_same_detections(actual, expected):
    assert actual.labels.tolist() == expected.labels.tolist()
    torch.testing.assert_close(actual.scores, expected.scores, atol=1e-4, rtol=0)
    torch.testing.assert_close(actual.bboxes, expected.bboxes, atol=0.02, rtol=0)
