"""Narrow two-view detectors in float64, in which rounding cannot reorder the boxes."""

import copy

import torch
from mmdet.registry import MODELS

from tests.helpers.zoo import build_small_config, build_zoo_config, calibrate_model, make_batch

IMAGE_SIZE = (70, 100)


def build_narrow_config(family, style='caffe'):
    cfg = build_small_config() if family == 'retinanet' else build_zoo_config('c4')
    if family == 'c4':
        cfg.backbone.update(style=style, base_channels=16, stem_channels=16)
        cfg.roi_head.shared_head.update(style=style, stage=1)
        cfg.rpn_head.update(in_channels=256, feat_channels=16)
        cfg.roi_head.bbox_head.in_channels = 512
        cfg.roi_head.bbox_roi_extractor.roi_layer.output_size = 6
        cfg.roi_head.bbox_head.roi_feat_size = 3
    views = [[1.7, 1.9, 0.1, -0.2], [0.7, 0.6, -0.1, 0.1]]
    cfg.update(type='GeoShiftDetector', detector_type=cfg.type, homography_neck=dict(init=views))
    return cfg


def build_trained_model(cfg):
    """Take one optimizer step, so that the residual aggregator's output is not zero."""
    model = MODELS.build(copy.deepcopy(cfg))
    calibrate_model(model)
    for module in model.modules():
        module.momentum = 0.1
    optimizer = torch.optim.Adam(model.double().train().parameters(), 1e-4)
    model.parse_losses(model.loss(*make_fp64_batch(model)))[0].backward()
    optimizer.step()
    optimizer.zero_grad()
    return model


def make_fp64_batch(model):
    inputs, samples = make_batch(model, [IMAGE_SIZE, IMAGE_SIZE])
    return inputs.double(), samples


@torch.no_grad()
def predict_boxes(model):
    results = [sample.pred_instances for sample in model.eval().predict(*make_fp64_batch(model))]
    assert all(map(len, results))
    return [(instances.bboxes, instances.scores, instances.labels) for instances in results]
