import pytest
import torch

from mmgeoshift import GeoShiftError
from mmgeoshift.inference import Predictor
from tests.helpers.exportable import CLASSES, RESIZE, build_config, build_model_config
from tests.helpers.narrow_models import build_narrow_config

onnx_export = pytest.importorskip('mmgeoshift.inference.onnx', reason='needs the extra [onnx]')


def assert_refused(cfg, name):
    with pytest.raises(GeoShiftError, match=name):
        onnx_export.check_exportable(Predictor(cfg, CLASSES, torch.device('cpu')))


@pytest.mark.parametrize(
    ('options', 'name'),
    [
        ({'type': 'FSAF'}, 'FSAF cannot'),
        ({'type': 'MultiViewDetector', 'detector_type': 'FSAF'}, 'FSAF cannot'),
        ({'test_cfg.nms.type': 'soft_nms'}, 'soft_nms'),
        ({'bbox_head.conv_cfg': dict(type='DCNv2')}, 'ModulatedDeformConv2dPack'),
    ],
)
def test_unsupported_model_is_refused_by_name(options, name):
    cfg = build_config(build_model_config('retinanet'))
    cfg.merge_from_dict({f'model.{key}': value for key, value in options.items()})
    assert_refused(cfg, name)


def test_c4_is_refused_by_name():
    model = build_narrow_config('c4')
    model.homography_neck.aggregator = dict(type='MeanAggregator')
    assert_refused(build_config(model), 'Faster R-CNN C4')


@pytest.mark.parametrize(
    ('transform', 'name'),
    [
        (dict(RESIZE, interpolation='bicubic'), 'bicubic'),
        (dict(type='Pad', size_divisor=32, padding_mode='reflect'), 'reflect'),
        (dict(type='RandomFlip', prob=1.0), 'RandomFlip'),
    ],
)
def test_unsupported_transform_is_refused_by_name(transform, name):
    assert_refused(build_config(build_model_config('retinanet'), transform), name)


def test_greyscale_loader_is_refused():
    cfg = build_config(build_model_config('retinanet'))
    cfg.test_dataloader.dataset.pipeline[0].color_type = 'grayscale'
    assert_refused(cfg, 'grayscale')
