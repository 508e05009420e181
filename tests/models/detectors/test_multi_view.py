"""The padding of ``MultiViewDetector``'s views, and its tensor mode."""

import numpy as np
import pytest
import torch
from mmcv.transforms import Compose
from mmdet.registry import MODELS
from mmengine.analysis import FlopAnalyzer
from mmengine.config import Config

from mmgeoshift import GeoShiftError
from mmgeoshift.models.detectors.multi_view import get_pad_val
from mmgeoshift.structures.view import View
from tests.helpers.zoo import FAMILIES, ZOO, build_small_config, calibrate_model, make_batch

IMAGE = np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8)
PAD_VAL = (114, 60, 200)


def build_model(**options):
    return MODELS.build(
        dict(build_small_config(), type='MultiViewDetector', detector_type='RetinaNet', **options)
    ).eval()


def preprocess_image(model, *steps):
    resize = dict(type='Resize', scale_factor=1.0, keep_ratio=True)
    load, pack = dict(type='LoadImageFromNDArray'), dict(type='PackDetInputs')
    data = Compose([load, resize, *steps, pack])(dict(img=IMAGE, img_id=0))
    data = model.data_preprocessor({key: [value] for key, value in data.items()})
    return data['inputs'], data['data_samples']


def pad_image(model):
    return preprocess_image(model, dict(type='Pad', size=(64, 64), pad_val=dict(img=PAD_VAL)))


def record_backbone_inputs(model):
    inputs = []
    model.backbone.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
    return inputs


@pytest.mark.parametrize('mode', ['predict', 'tensor'])
@pytest.mark.parametrize('pad_val', [None, PAD_VAL])
def test_identity_view_has_pipeline_padding(mode, pad_val):
    model = build_model(pad_val=pad_val)
    inputs, (expected, samples) = record_backbone_inputs(model), pad_image(model)
    model(expected, samples, mode=mode)
    torch.testing.assert_close(inputs, [expected])


def test_identity_view_has_preprocessor_padding():
    model = build_model(data_preprocessor=dict(build_small_config().data_preprocessor, pad_value=3))
    inputs, (expected, samples) = record_backbone_inputs(model), preprocess_image(model)
    model.predict(expected, samples)
    assert (expected[..., -1] == 3).all()
    torch.testing.assert_close(inputs, [expected])


def test_detect_in_views_fills_padding_and_perspective_corners_with_pad_val():
    model = build_model(pad_val=PAD_VAL)
    inputs, padded = record_backbone_inputs(model), pad_image(model)[0]
    model.detect_in_views(padded[:, :, :40, :50], [View(), View((2, 2, 0, 0.5))])
    torch.testing.assert_close(inputs[0], padded)
    # This view is widest at the top, so its canvas has empty bottom corners.
    bottom = View((2, 2, 0, 0.5)).get_canvas_size((40, 50))[0] - 1
    torch.testing.assert_close(inputs[1][0, :, bottom, 0], padded[0, :, -1, -1])


@pytest.mark.parametrize(
    ('config', 'expected'),
    [
        (FAMILIES['rtmdet'], [114] * 3),
        ('yolox/yolox_s_8xb8-300e_coco.py', [114] * 3),
        (FAMILIES['retinanet'], None),
    ],
)
def test_get_pad_val_reads_zoo_pipeline(config, expected):
    assert get_pad_val(Config.fromfile(ZOO / config)) == expected


@pytest.mark.parametrize('pad_val', ['grey', [], float('nan'), [1, 2]])
def test_invalid_pad_val_raises(pad_val):
    with pytest.raises(GeoShiftError, match=r'model\.pad_val'):
        build_model(pad_val=pad_val).detect_in_views([torch.zeros(3, 32, 32)], [View()])


@pytest.mark.filterwarnings('ignore::torch.jit.TracerWarning')
def test_tensor_mode_returns_and_counts_every_view():
    model = build_model(views=[{}, dict(window=[0, 0, 0.5, 1])])
    stock = MODELS.build(build_small_config())
    calibrate_model(stock)
    model.load_state_dict(stock.eval().state_dict())
    images = make_batch(stock, [(128, 256)])[0]
    crops = images, images[..., :128]
    expected = tuple(stock(crop, mode='tensor') for crop in crops)
    torch.testing.assert_close(model(images, mode='tensor'), expected, atol=1e-3, rtol=1e-3)
    expected_flops = sum(FlopAnalyzer(stock, crop).by_operator()['conv'] for crop in crops)
    assert FlopAnalyzer(model, images).by_operator()['conv'] == expected_flops
