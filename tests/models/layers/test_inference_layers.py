"""The paths outside autograd, and ``optimize_for_inference``, against the stock layers."""

import copy

import pytest
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import nn

from mmgeoshift.models import layers
from mmgeoshift.models.layers import blocks, convs, memory, roi_align
from tests.helpers.zoo import build_small_config, build_zoo_config, calibrate_model, make_batch
from tools.benchmarks.measures import measure_interleaved

CHANNELS_LAST = torch.channels_last
CHANNELS_LAST_ZOO = [
    *('fpn', 'c4', 'retinanet', 'fcos', 'rtmdet', 'detr'),
    'atss/atss_r18_fpn_8xb8-amp-lsj-200e_coco.py',
    'cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py',
    'gfl/gfl_x101-32x4d_fpn_ms-2x_coco.py',
    'yolox/yolox_nano_8xb8-300e_coco.py',
]
NCHW_ZOO = [
    'empirical_attention/faster-rcnn_r50-attn1111_fpn_1x_coco.py',
    'dcn/faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco.py',
    'yolof/yolof_r50-c5_8xb8-1x_coco.py',
]


@pytest.fixture(autouse=True)
def disable_autograd(monkeypatch):
    monkeypatch.setattr(convs, '_MIN_CHANNELS', 8)  # Narrow models use Winograd too.
    with torch.no_grad():
        yield


@pytest.mark.parametrize('is_cached', [False, True])
@pytest.mark.parametrize('inplace', [False, True])
@pytest.mark.parametrize(
    'options',
    [
        dict(kernel_size=1),
        dict(kernel_size=3, padding=1),
        dict(kernel_size=(3, 5), padding=(2, 1), stride=(1, 2), dilation=(2, 1), groups=2),
        dict(kernel_size=3, padding='same', bias=False),
        dict(kernel_size=3, padding=1, padding_mode='reflect'),
    ],
)
def test_fused_convolution_matches_torch(options, inplace, is_cached):
    stock, norms = nn.Conv2d(8, 12, **options), [nn.BatchNorm2d(12).eval() for _ in range(2)]
    for norm in norms:
        norm.running_mean.normal_()
        norm.running_var.uniform_(0.5, 2)
    conv = copy.deepcopy(stock)
    (layers.optimize_for_inference if is_cached else layers.apply_fast_layers)(conv)
    for shape in [(1, 8, 21, 30), (2, 8, 9, 12), (1, 8, 21, 30), (0, 8, 9, 12)]:
        for norm in norms:
            maps = torch.randn(shape).contiguous(memory_format=CHANNELS_LAST)
            shortcut = torch.randn_like(stock(maps))
            residual = shortcut.clone()
            actual = convs.apply_conv_norm(conv, norm, maps, nn.ReLU(), residual, inplace)
            expected = F.relu(norm(stock(maps)) + shortcut)
            torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
            assert inplace or torch.equal(residual, shortcut)


def test_nchw_input_keeps_its_layout():
    conv = nn.Conv2d(8, 8, 1)
    layers.optimize_for_inference(conv)
    assert conv(torch.randn(1, 8, 5, 6)).is_contiguous()


@pytest.mark.parametrize('roi_count', [0, 1, 300])
@pytest.mark.parametrize('strides', [[4], [4, 8, 16]])
def test_roi_extractor_matches_mmdet(roi_count, strides):
    layer = dict(type='RoIAlign', output_size=(3, 4), sampling_ratio=0)
    cfg = dict(roi_layer=layer, out_channels=5, featmap_strides=strides, finest_scale=20)
    stock = MODELS.build(dict(type='SingleRoIExtractor', **cfg))
    features = [torch.randn(2, 5, 128 // stride, 160 // stride) for stride in strides]
    corners = (torch.rand(roi_count, 2, 2) * 200 - 20).sort(1).values.flatten(1)
    rois = torch.cat([torch.randint(2, (roi_count, 1)), corners], 1)
    fast, weights = roi_align.FastRoIExtractor(**cfg), torch.randn(roi_count, 5, 3, 4)
    assert fast(features, rois).is_contiguous()
    with torch.enable_grad():
        features = [maps.requires_grad_() for maps in features]
        actual, expected = (
            [out, *(torch.autograd.grad(out, features, weights) if roi_count else ())]
            for out in (fast(features, rois), stock(features, rois))
        )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize('widths', [(20, 10, 5), (19, 10, 5)])
def test_fpn_matches_mmdet(widths):
    stock = MODELS.build(dict(type='FPN', in_channels=[3, 4, 5], out_channels=8, num_outs=5))
    neck = copy.deepcopy(stock)
    layers.apply_fast_layers(neck)
    inputs = [torch.randn(2, 3 + i, 12 >> i, width) for i, width in enumerate(widths)]
    torch.testing.assert_close(neck(inputs), stock(inputs), atol=1e-4, rtol=0)


@pytest.mark.parametrize('height', [48, 49, 51, 61])
def test_stem_in_strips_matches_mmdet(height, monkeypatch):
    monkeypatch.setattr(memory, 'MAX_CHUNK_NUMEL', 1)
    monkeypatch.setattr(blocks, '_STEM_STRIP_ROWS', 4)
    stock = MODELS.build(build_small_config().backbone)
    stock.eval()
    backbone = copy.deepcopy(stock)
    layers.apply_fast_layers(backbone)
    images = torch.randn(2, 3, height, 30).contiguous(memory_format=CHANNELS_LAST)
    torch.testing.assert_close(backbone(images), stock(images), atol=1e-4, rtol=0)


def assert_optimized_model_matches(cfg, is_channels_last):
    stock = MODELS.build(cfg)
    calibrate_model(stock)
    model = copy.deepcopy(stock.eval())
    layers.optimize_for_inference(model)
    inputs, samples = make_batch(stock, [(96, 128)])
    features = model.extract_feat(inputs)
    assert features[0].is_contiguous(memory_format=CHANNELS_LAST) == is_channels_last
    for actual, expected in zip(features, stock.extract_feat(inputs), strict=True):
        assert (actual - expected).norm() < 2e-3 * expected.norm()
    actual, expected = (
        m.predict(inputs, copy.deepcopy(samples))[0].pred_instances for m in (model, stock)
    )
    assert len(expected)
    torch.testing.assert_close(actual.scores, expected.scores, atol=2e-3, rtol=0)
    torch.testing.assert_close(model.state_dict(), stock.state_dict(), atol=0, rtol=0)


def test_optimized_detector_matches_stock():
    assert_optimized_model_matches(build_small_config(), True)


@pytest.mark.slow
@pytest.mark.parametrize('family', CHANNELS_LAST_ZOO + NCHW_ZOO)
def test_optimized_zoo_detector_matches_stock(family):
    assert_optimized_model_matches(build_zoo_config(family), family in CHANNELS_LAST_ZOO)


def test_copy_with_its_own_weights_has_its_own_cache():
    conv, maps = nn.Conv2d(8, 8, 3, padding=1), torch.randn(1, 8, 16, 16)
    layers.optimize_for_inference(conv)
    conv(maps)
    assert copy.deepcopy(conv, {id(conv.weight): conv.weight}).weight_cache is conv.weight_cache
    assert conv.weight_cache and not copy.deepcopy(conv).weight_cache


def test_fast_resnet_exports():
    stock = MODELS.build(
        dict(
            type='ResNet',
            depth=50,
            base_channels=8,
            stem_channels=8,
            num_stages=1,
            strides=(1,),
            dilations=(1,),
            out_indices=(0,),
        )
    )
    stock.eval()
    backbone, images = copy.deepcopy(stock), torch.randn(1, 3, 96, 128)
    layers.apply_fast_layers(backbone)
    program = torch.export.export(backbone, (images,))
    assert 'mkldnn' not in program.graph_module.code
    torch.testing.assert_close(program.module()(images), stock(images))


def test_benchmark_counts_fused_flops():
    conv, maps = nn.Conv2d(4, 6, 5), torch.randn(1, 4, 9, 9).to(memory_format=CHANNELS_LAST)
    layers.apply_fast_layers(conv)
    costs = measure_interleaved(dict(conv=lambda: conv(maps)), 1, torch.device('cpu'))
    assert costs['conv'].flops == 2 * (6 * 5 * 5) * (4 * 5 * 5)
