import copy
import pickle

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.runner import load_state_dict

from mmgeoshift import GeoShiftError
from tests.helpers.zoo import IDENTITY_MEAN, build_small_config, make_batch, wrap_detector

ZOOM_NECK = dict(init=[[1.5, 1.2, 0.1, 0.0]], aggregator=dict(type='MeanAggregator'))


def capture_views(model, run):
    inputs = []
    with model.backbone.register_forward_pre_hook(lambda _, args: inputs.append(args[0])):
        run()
    return inputs[0]


@pytest.mark.parametrize('mode', ['loss', 'predict', 'tensor'])
def test_warp_uses_unpadded_size_of_each_image(mode):
    model = wrap_detector(build_small_config(), homography_neck=ZOOM_NECK).eval()
    inputs, samples = make_batch(model)
    batched = capture_views(model, lambda: model(inputs, samples, mode=mode))
    single = capture_views(model, lambda: model.extract_feat(inputs[1:, :, :70, :100]))
    torch.testing.assert_close(batched[1:, :, :70, :100], single, atol=1e-3, rtol=0)


def test_warp_ignores_test_pipeline_padding():
    model = wrap_detector(build_small_config(), homography_neck=ZOOM_NECK).eval()
    inputs, samples = make_batch(model)
    expected = capture_views(model, lambda: model.predict(inputs, samples))
    samples[1].set_metainfo(
        dict(img_shape=(96, 128), ori_shape=(140, 400), scale_factor=(0.25, 0.5))
    )
    assert torch.equal(capture_views(model, lambda: model.predict(inputs, samples)), expected)


def test_build_preserves_weights_and_rng_state():
    config = build_small_config()
    config.backbone.norm_eval = False
    base_detector, expected_draw = MODELS.build(copy.deepcopy(config)), torch.rand(1)
    torch.manual_seed(0)
    wrapped = wrap_detector(config, homography_neck=IDENTITY_MEAN)
    assert torch.rand(1) == expected_draw
    for key, value in base_detector.state_dict().items():
        assert torch.equal(wrapped.state_dict()[key], value)


@pytest.mark.parametrize('clone', [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_are_equal_and_independent(clone):
    model = wrap_detector(build_small_config()).eval()
    copied, inputs = clone(model), make_batch(model)[0]
    assert type(copied) is type(model)
    torch.testing.assert_close(copied.extract_feat(inputs), model.extract_feat(inputs))
    copied.load_state_dict({}, strict=False)
    assert copied.load_report.unloaded_params
    assert not model.load_report.unloaded_params


@pytest.mark.parametrize(
    ('trainable', 'prefix'),
    [('aggregator', 'homography_neck.aggregator.'), ('homographies', 'homography_neck.homog')],
)
def test_frozen_modules_keep_weights_and_statistics(trainable, prefix):
    config = build_small_config()
    config.backbone.norm_eval = False
    model = wrap_detector(config, trainable=trainable).train()
    before = copy.deepcopy(model.state_dict())
    model.parse_losses(model.loss(*make_batch(model)))[0].backward()
    torch.optim.SGD(model.parameters(), lr=1.0).step()
    changed = {k for k, v in model.state_dict().items() if not torch.equal(v, before[k])}
    changed.discard('homography_neck.learned')
    assert changed
    assert all(key.startswith(prefix) for key in changed)


def test_set_trainable_keeps_frozen_stages():
    model = wrap_detector(build_small_config(), trainable='homographies')
    model.set_trainable('all')
    assert not model.backbone.conv1.weight.requires_grad
    assert model.backbone.layer2[0].conv1.weight.requires_grad


def test_bf16_features_are_close_to_fp32():
    model = wrap_detector(build_small_config()).eval()
    inputs = make_batch(model)[0]
    fp32_features = model.extract_feat(inputs)[0]
    model.precision = 'bf16'
    bf16_features = model.extract_feat(inputs)[0]
    assert bf16_features.dtype == torch.float32
    assert 0 < (bf16_features - fp32_features).norm() / fp32_features.norm() < 0.03


@pytest.mark.parametrize(('has_bf16', 'expected'), [(False, 'fp32'), (True, 'bf16')])
def test_auto_precision_follows_hardware_support(has_bf16, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, 'get_capabilities', lambda: dict(avx512_bf16=has_bf16))
    model = wrap_detector(build_small_config(), precision='auto').eval()
    inputs = make_batch(model)[0]
    actual = model.extract_feat(inputs)[0]
    model.precision = expected
    assert torch.equal(actual, model.extract_feat(inputs)[0])


def test_base_checkpoint_trains_aggregator_but_cannot_predict():
    model = wrap_detector(build_small_config(), trainable='aggregator')
    load_state_dict(model, MODELS.build(build_small_config()).state_dict())
    with pytest.raises(GeoShiftError, match='no trained aggregator'):
        model.predict(*make_batch(model))
    model.loss(*make_batch(model))
    assert len(model.eval().predict(*make_batch(model))) == 2


def test_checkpoint_shape_mismatch_raises():
    model = wrap_detector(build_small_config(), trainable='aggregator')
    other = wrap_detector(build_small_config(), homography_neck=dict(num_homographies=2))
    load_state_dict(model, other.state_dict())
    with pytest.raises(GeoShiftError, match='another num_homographies'):
        model.predict(*make_batch(model))

    config = build_small_config()
    config.bbox_head.num_classes = 3
    load_state_dict(model, MODELS.build(config).state_dict())
    with pytest.raises(GeoShiftError, match=r'same classes.*bbox_head.retina_cls'):
        model.loss(*make_batch(model))


@pytest.mark.parametrize(
    ('name', 'message'),
    [
        ('bbox_head.retina_reg.bias', 'loss_bbox is not finite'),
        ('backbone.conv1.weight', 'extract_feat is not finite'),
        ('homography_neck.homographies', 'homography 0.*is singular'),
    ],
)
def test_non_finite_error_names_the_value(name, message):
    model = wrap_detector(build_small_config())
    model.get_parameter(name).data.fill_(torch.nan)
    with pytest.raises(GeoShiftError, match=message):
        model.loss(*make_batch(model))


@pytest.mark.parametrize('key', ['precision', 'trainable', 'fast_layers'])
def test_invalid_choice_error_names_the_key(key):
    with pytest.raises(GeoShiftError, match=f'model.{key} must be one of'):
        wrap_detector(build_small_config(), **{key: 'other'})


def test_pure_python_config_accepts_classes(tmp_path):
    (tmp_path / 'base.py').write_text(f'model = {build_small_config().to_dict()!r}\n')
    (tmp_path / 'lazy.py').write_text(
        'from mmengine.config import read_base\n'
        'from mmdet.models import RetinaNet\n'
        'from mmgeoshift.models import GeoShiftDetector, HomographyNeck, MaxAggregator\n'
        'with read_base():\n'
        '    from .base import *\n'
        'model.update(type=GeoShiftDetector, detector_type=RetinaNet,\n'
        '    homography_neck=dict(type=HomographyNeck, aggregator=dict(type=MaxAggregator)))\n'
    )
    config = Config.fromfile(tmp_path / 'lazy.py')
    config.dump(tmp_path / 'dumped.py')
    for source in (config, Config.fromfile(tmp_path / 'dumped.py')):
        model = MODELS.build(source.model).eval()
        assert type(model.homography_neck.aggregator[0]).__name__ == 'MaxAggregator'
        assert len(model.predict(*make_batch(model))) == 2
