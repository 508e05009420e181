"""Deformable convolutions in bf16, and at batch sizes that ``im2col_step`` does not divide."""

import copy
import pickle
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from mmcv.ops import DeformConv2d
from mmdet.registry import MODELS
from torchvision import ops

from mmgeoshift.engine.hooks.fast_layers_hook import FastLayers
from mmgeoshift.models.layers import wrap_deformable_ops
from tests.helpers.zoo import build_small_config, calibrate_model, make_batch, wrap_detector


def build_dcn_config(dcn_type):
    cfg = build_small_config()
    cfg.backbone.update(depth=50, base_channels=2, stem_channels=8, dcn=dict(type=dcn_type))
    cfg.backbone.stage_with_dcn = (False, False, False, True)
    return cfg


@pytest.mark.parametrize(('batch_size', 'im2col_step'), [(40, 32), (7, 3), (2, 32)])
def test_output_and_gradient_match_torchvision(batch_size, im2col_step):
    conv = DeformConv2d(2, 3, 3, padding=1, im2col_step=im2col_step)
    wrap_deformable_ops(conv)
    conv = pickle.loads(pickle.dumps(copy.deepcopy(conv)))
    x, offset = torch.randn(batch_size, 2, 4, 5), torch.randn(batch_size, 18, 4, 5).bfloat16()
    with torch.autocast('cpu', torch.bfloat16):
        actual = conv(x, offset=offset)
    expected = ops.deform_conv2d(x, offset.float(), conv.weight, padding=1)
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(out.sum(), conv.weight) for out in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(('dcn_type', 'fast_layers'), [('DCN', True), ('DCNv2', False)])
def test_eight_images_of_five_views_train_in_bf16(dcn_type, fast_layers):
    neck = dict(num_homographies=5, aggregator=dict(type='MeanAggregator'))
    options = dict(homography_neck=neck, precision='bf16', fast_layers=fast_layers)
    model = wrap_detector(build_dcn_config(dcn_type), **options).train()
    features = model.extract_feat(torch.randn(8, 3, 32, 32))
    sum(level.square().sum() for level in features).backward()
    gradient = model.backbone.layer4[0].conv2.weight.grad
    assert gradient.isfinite().all()
    assert gradient.any()


@pytest.mark.parametrize('wrapper', ['MultiViewDetector', 'FastLayers'])
def test_bf16_features_are_close_to_fp32(wrapper):
    cfg = build_dcn_config('DCN')
    stock = MODELS.build(copy.deepcopy(cfg))
    calibrate_model(stock)
    if wrapper == 'FastLayers':
        model = copy.deepcopy(stock)
        FastLayers('bf16').before_run(SimpleNamespace(model=model))
    else:
        model = MODELS.build(dict(cfg, type=wrapper, detector_type=cfg.type, precision='bf16'))
        model.load_state_dict(stock.state_dict())
    images = make_batch(stock)[0]
    with torch.no_grad():
        actual, expected = (m.eval().extract_feat(images)[2].flatten() for m in (model, stock))
    assert not torch.equal(actual, expected)
    assert F.cosine_similarity(actual, expected, 0) > 0.95
