"""The fast layers against torch's and mmcv's own, and whole models against the plain reference."""

import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from mmcv.cnn import ConvModule, fuse_conv_bn
from mmcv.ops import RoIAlign
from mmdet.registry import MODELS
from mmengine.model import ExponentialMovingAverage
from torch import nn
from torchvision import ops

from mmgeoshift import GeoShiftError
from mmgeoshift.models import layers
from mmgeoshift.models.layers import convs, masked, memory, winograd
from mmgeoshift.models.layers.blocks import apply_max_pool
from mmgeoshift.models.layers.roi_align import strided_roi_align
from tests.helpers.narrow_models import (
    IMAGE_SIZE,
    build_narrow_config,
    build_trained_model,
    make_fp64_batch,
    predict_boxes,
)
from tests.helpers.zoo import build_small_config, calibrate_model
from tools.benchmarks.measures import measure_saved_bytes
from tools.benchmarks.reference import build_reference_model


@pytest.fixture
def force_fast_paths(monkeypatch):
    """Lower the size thresholds, so that a small model uses every fast path."""
    monkeypatch.setattr(convs, '_MIN_CHANNELS', 4)
    monkeypatch.setattr(convs, '_MIN_TILES', 2)
    monkeypatch.setattr(memory, 'MAX_CHUNK_NUMEL', 2_000)
    monkeypatch.setattr(masked, '_MIN_MACS', 0)


@given(st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(1, 45), st.integers(1, 45)))
def test_winograd_matches_conv2d_and_gradients(shape):
    maps = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(70, shape[1], 3, 3, dtype=torch.float64, requires_grad=True)
    inputs = (maps, weight, torch.randn(70, dtype=torch.float64, requires_grad=True))
    expected = F.conv2d(*inputs, padding=1)
    grad = torch.randn_like(expected)
    with pytest.MonkeyPatch.context() as patch:  # Several bands of tiles and blocks of outputs.
        patch.setattr(winograd, '_MAX_BLOCK_NUMEL', 1)
        patch.setattr(winograd, '_MIN_TILES', 8)
        out = winograd.conv3x3(*inputs)
        grads = torch.autograd.grad(out, inputs, grad)
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close(grads, torch.autograd.grad(expected, inputs, grad))


def test_winograd_fp32_relative_error():
    maps, weight = torch.randn(1, 256, 20, 24).relu(), torch.randn(128, 256, 3, 3)
    exact = F.conv2d(maps.double(), weight.double(), padding=1)
    assert (winograd.conv3x3(maps, weight) - exact).norm() < 1e-5 * exact.norm()


@pytest.mark.parametrize(('step', 'ratio'), [(1, 0), (2, 0), (2, 2), (1, 3)])
def test_roi_align_matches_torchvision(step, ratio):
    maps = torch.randn(2, 3, 30, 41, dtype=torch.float64)
    corners = (torch.rand(200, 2, 2).double() * 240 - 40).sort(1).values.flatten(1)
    corners[0] = 50  # No area.
    rois = torch.cat([torch.randint(2, (200, 1)), corners], 1)
    actual = strided_roi_align(maps.permute(0, 2, 3, 1), rois, RoIAlign((6, 8), 0.25, ratio), step)
    expected = ops.roi_align(maps, rois, (6, 8), 0.25, ratio, aligned=True)
    torch.testing.assert_close(actual, expected[..., ::step, ::step])


@pytest.mark.filterwarnings('ignore:Unnecessary conv bias')
@pytest.mark.parametrize('bias', [False, True])
@pytest.mark.parametrize(
    'norm', [dict(type='BN'), dict(type='BN', affine=False), dict(type='GN', num_groups=2)]
)
@pytest.mark.parametrize('training', [False, True])
def test_conv_module_keeps_output_layout_and_statistics(bias, norm, training, force_fast_paths):
    stock_module = ConvModule(4, 6, 3, padding=1, bias=bias, norm_cfg=norm)
    stock_module(3 * torch.randn(2, 4, 9, 9) + 1)
    actual, maps = copy.deepcopy(stock_module.train(training)), torch.randn(2, 4, 13, 10)
    layers.apply_fast_layers(actual)
    assert actual(maps).is_contiguous()
    stock_module(maps)
    torch.testing.assert_close(actual(maps), stock_module(maps), atol=1e-4, rtol=0)
    torch.testing.assert_close(actual.state_dict(), stock_module.state_dict())


def compute_results(model):
    torch.manual_seed(0)
    total, losses = model.parse_losses(model.loss(*make_fp64_batch(model)))
    total.backward()
    grads = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return losses, predict_boxes(model), grads, model.state_dict()


@pytest.mark.parametrize('case', [('retinanet',), ('c4', 'caffe'), ('c4', 'pytorch')])
def test_boxes_losses_and_gradients_match_reference(case, force_fast_paths):
    cfg = build_narrow_config(*case)
    actual = build_trained_model(cfg)
    assert isinstance(getattr(actual, 'roi_head', None), layers.FastC4Head) == (case[0] == 'c4')
    reference = build_reference_model(actual, cfg, IMAGE_SIZE)
    torch.testing.assert_close(compute_results(actual), compute_results(reference))


def find_fast_classes(model):
    return {type(m).__name__ for m in model.modules() if type(m).__name__.startswith('Fast')}


@pytest.mark.parametrize('family', ['retinanet', 'c4'])
def test_disabled_fast_layers_give_equal_results(family, force_fast_paths):
    cfg = build_narrow_config(family)
    fast = build_trained_model(cfg)
    disabled = MODELS.build(dict(cfg, fast_layers=False)).double()
    disabled.load_state_dict(fast.state_dict())
    assert find_fast_classes(fast.homography_neck) == {'FastConv2d'}
    assert not find_fast_classes(disabled)
    assert all(param.is_contiguous() for param in disabled.parameters())

    conv_inputs = []
    for conv in (disabled.backbone.conv1, disabled.homography_neck.aggregator[0].layers[0]):
        conv.register_forward_pre_hook(lambda _, args: conv_inputs.append(args[0]))
    torch.testing.assert_close(compute_results(disabled.train()), compute_results(fast))
    assert all(x.is_contiguous() for x in conv_inputs)
    assert [len(x) for x in conv_inputs[:2]] == [4, 2]  # The batch is not split.


@pytest.mark.parametrize('name', ['MultiViewDetector', 'AdversarialDetector', 'PITDetector'])
def test_every_detector_can_disable_fast_layers(name):
    cfg = dict(build_small_config(), type=name, detector_type='RetinaNet')
    assert find_fast_classes(MODELS.build(copy.deepcopy(cfg)))
    disabled = MODELS.build(dict(cfg, fast_layers=False))
    assert not find_fast_classes(disabled)
    assert all(param.is_contiguous() for param in disabled.parameters())


def test_bf16_c4_head_is_close_to_fp32(force_fast_paths):
    model, outputs = build_trained_model(build_narrow_config('c4')).float().eval(), []
    rois = torch.tensor([[0, 5.0, 8, 60, 50], [1, 30, 10, 95, 66]])
    with torch.no_grad():
        features = model.extract_feat(make_fp64_batch(model)[0].float())
        for model.precision in ('fp32', 'bf16'):
            outputs.append(model.roi_head._bbox_forward(features, rois)['cls_score'])
        bf16_features = model.extract_feat(make_fp64_batch(model)[0].float())
    assert outputs[1].dtype == bf16_features[0].dtype == torch.float32
    for exact, rounded in (outputs, (features[0], bf16_features[0])):
        assert 0 < (rounded - exact).norm() < 0.1 * exact.norm()


def test_recompute_saves_memory_with_equal_gradients():
    model, results = build_trained_model(build_narrow_config('retinanet')), []
    for model.recompute in (False, True):
        model.zero_grad()
        model.parse_losses(model.loss(*make_fp64_batch(model)))[0].backward()
        grads = [param.grad.clone() for param in model.parameters() if param.grad is not None]
        saved_bytes = measure_saved_bytes(
            lambda: model.extract_feat(make_fp64_batch(model)[0]), model
        )
        results.append((grads, saved_bytes))
    (expected, baseline_bytes), (grads, saved_bytes) = results
    torch.testing.assert_close(grads, expected)
    assert saved_bytes < 0.7 * baseline_bytes
    model.backbone.layer4.train()
    with pytest.raises(GeoShiftError, match=r'model\.recompute.*norm_eval'):
        model.loss(*make_fp64_batch(model))


def copy_ema_weights(model, other):
    average = ExponentialMovingAverage(other, update_buffers=True)
    for tensor, source in zip(
        model.state_dict().values(), average.module.state_dict().values(), strict=True
    ):
        tensor.data.copy_(source)  # As mmengine's EMAHook does, without a version bump.


@pytest.mark.parametrize(
    'update', [copy_ema_weights, lambda a, b: a.load_state_dict(b.state_dict())]
)
def test_weight_updates_take_effect_immediately(update, force_fast_paths):
    cfg = build_narrow_config('retinanet')
    model, other = build_trained_model(cfg), build_trained_model(cfg)
    predict_boxes(model)
    update(model, other)
    expected = predict_boxes(build_reference_model(other, cfg, IMAGE_SIZE))
    torch.testing.assert_close(predict_boxes(model), expected)
    torch.testing.assert_close(model.state_dict(), other.state_dict(), atol=0, rtol=0)


def test_inner_hooks_fire_and_replaced_norms_are_used():
    model, outputs = build_trained_model(build_narrow_config('retinanet')).eval(), []
    inputs, block = make_fp64_batch(model)[0], model.backbone.layer1[0]
    expected = model.extract_feat(inputs)
    with block.bn1.register_forward_hook(lambda *io: outputs.append(io[2])):
        torch.testing.assert_close(model.extract_feat(inputs), expected)
    assert outputs
    block.bn1 = nn.GroupNorm(2, 8).double()
    assert not torch.allclose(model.extract_feat(inputs)[0], expected[0], atol=1e-3)


def test_batch_is_split_only_with_frozen_norms(force_fast_paths):
    norm, images = nn.BatchNorm2d(3), torch.zeros(6, 3, 2, 2)
    assert len(memory.split_batch(images, 1_000, norm)) == 1
    assert len(memory.split_batch(images, 1_000, norm.eval())) == 3


@pytest.mark.parametrize('size', [(1, 1), (2, 3), (7, 8), (8, 5)])
def test_stem_pooling_matches_torch(size):
    maps, pool = torch.randn(2, 4, *size), torch.nn.MaxPool2d(3, 2, 1)
    assert torch.equal(apply_max_pool(pool, maps), pool(maps))


@pytest.mark.parametrize('case', [('retinanet',), ('c4', 'caffe'), ('c4', 'pytorch')])
@pytest.mark.parametrize('max_coverage', [0, 1])
def test_fuse_conv_bn_keeps_boxes(case, max_coverage, force_fast_paths, monkeypatch):
    monkeypatch.setattr(masked, '_MAX_COVERAGE', max_coverage)
    model = MODELS.build(build_narrow_config(*case))
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.uniform_(module.weight, 0.5, 1)
            nn.init.normal_(module.bias, std=0.3)
    calibrate_model(model)
    expected = predict_boxes(model.double())
    fuse_conv_bn(model)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    torch.testing.assert_close(predict_boxes(model), expected)


def test_c4_head_runs_hooks_of_inner_layers():
    model = build_trained_model(build_narrow_config('c4'))
    conv = model.roi_head.shared_head.layer2[0].conv1
    with conv.register_forward_hook(lambda _, __, out: out * 0):
        actual = predict_boxes(model)
    nn.init.zeros_(conv.weight)
    torch.testing.assert_close(actual, predict_boxes(model))


def test_norm_subclass_with_own_forward_is_not_folded():
    class NegatedNorm(nn.BatchNorm2d):
        def forward(self, x):
            return -super().forward(x)

    conv, norm, x = convs.FastConv2d(2, 3, 1), NegatedNorm(3).eval(), torch.randn(1, 2, 8, 8)
    torch.testing.assert_close(convs.apply_conv_norm(conv, norm, x), norm(conv(x)))
