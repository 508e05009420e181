"""``GeoShiftDetector`` with each family of model-zoo detectors."""

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm

from mmgeoshift import GeoShiftError
from mmgeoshift.models import GeoShiftDetector
from tests.helpers.zoo import (
    FAMILIES,
    IDENTITY_MEAN,
    ZOO,
    build_zoo_config,
    calibrate_model,
    make_batch,
    wrap_detector,
)


def build_base_detector(family):
    model = revert_sync_batchnorm(MODELS.build(build_zoo_config(family)))
    calibrate_model(model)
    return model


@pytest.mark.parametrize('family', FAMILIES)
def test_identity_view_matches_base_detector(family):
    base_detector, wrapped = (
        build_base_detector(family),
        wrap_detector(build_zoo_config(family), homography_neck=IDENTITY_MEAN),
    )
    result = wrapped.load_state_dict(base_detector.state_dict(), strict=False)
    assert not result.unexpected_keys
    assert all(key.startswith('homography_neck.') for key in result.missing_keys)

    outputs = []
    for model in (base_detector.eval(), wrapped.eval()):
        with torch.no_grad():
            detections = [sample.pred_instances for sample in model.predict(*make_batch(model))]
            torch.manual_seed(0)
            losses = model.parse_losses(model.loss(*make_batch(model)))[1]
            features = model.extract_feat(make_batch(model)[0])
        assert all(len(instances) for instances in detections)
        outputs.append((features, losses, [(i.bboxes, i.scores, i.labels) for i in detections]))
    torch.testing.assert_close(outputs[1], outputs[0], atol=5e-3, rtol=1e-4)

    # The remaining difference is rounding error, so it vanishes in float64.
    inputs, samples = make_batch(base_detector)
    sizes = [sample.img_shape for sample in samples]
    with torch.no_grad(), wrapped._set_context(_image_sizes=torch.tensor(sizes)):
        features = [
            model.double().extract_feat(inputs.double()) for model in (wrapped, base_detector)
        ]
    torch.testing.assert_close(*features, atol=1e-10, rtol=0)


@pytest.mark.parametrize('family', FAMILIES)
def test_loss_backward_and_predict(family):
    model = wrap_detector(build_zoo_config(family), homography_neck=dict(num_homographies=2))
    assert isinstance(model, GeoShiftDetector)
    assert isinstance(model, MODELS.get(build_zoo_config(family).type))
    assert all(a.residual == (family != 'c4') for a in model.homography_neck.aggregator)

    model.parse_losses(model(*make_batch(model), mode='loss'))[0].backward()
    gradient = model.homography_neck.homographies.grad
    assert gradient.isfinite().all()
    assert gradient.all()

    with torch.no_grad():
        results = model.eval()(*make_batch(model), mode='predict')
        assert model(*make_batch(model), mode='tensor') is not None
    for result in results:
        assert len(result.pred_instances)
        assert result.pred_instances.bboxes.isfinite().all()


def test_inherited_backbone_swap_updates_levels(tmp_path):
    (tmp_path / 'resnet.py').write_text(
        f'_base_ = {str(ZOO / FAMILIES["retinanet"])!r}\n'
        "model = dict(type='GeoShiftDetector', detector_type='RetinaNet',\n"
        "    homography_neck=dict(type='HomographyNeck', num_homographies=2))\n"
    )
    (tmp_path / 'swin.py').write_text(
        "_base_ = './resnet.py'\n"
        "model = dict(backbone=dict(_delete_=True, type='SwinTransformer', depths=(1, 1, 1, 1)),\n"
        '    neck=dict(in_channels=[96, 192, 384, 768]))\n'
    )
    offsets = dict(resnet=[0.5] * 5, swin=[4, 8, 16, 16, 16])
    for name, expected in offsets.items():
        model = MODELS.build(Config.fromfile(tmp_path / f'{name}.py').model)
        levels = model.homography_neck.levels
        assert [level.stride for level in levels] == [8, 16, 32, 64, 128]
        assert [level.offset for level in levels] == expected
        model.parse_losses(model.loss(*make_batch(model)))[0].backward()
        assert model.homography_neck.homographies.grad.all()


@pytest.mark.parametrize(
    'name',
    ['TridentFasterRCNN', 'Detectron2Wrapper', 'SoftTeacher', 'ResNet', 'GeoShiftDetector', 'Nope'],
)
def test_unsupported_detector_type_raises(name):
    with pytest.raises(GeoShiftError, match=name):
        MODELS.build(dict(type='GeoShiftDetector', detector_type=name))
