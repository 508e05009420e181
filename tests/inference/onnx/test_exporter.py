"""Each family and wrapper in ONNX Runtime against PyTorch. One export takes several seconds."""

import pytest

from mmgeoshift import GeoShiftError
from mmgeoshift.inference.onnx_predictor import OnnxPredictor
from tests.helpers.exportable import (
    BLANK_FRAME,
    BUSY_FRAME,
    CLASSES,
    MULTI_VIEW,
    RESIZE,
    assert_same_detections,
    build_config,
    build_model_config,
    build_predictor,
)

onnx_export = pytest.importorskip('mmgeoshift.inference.onnx', reason='needs the extra [onnx]')

FAMILIES = ('fpn', 'retinanet', 'fcos', 'rtmdet', 'detr')
HOMOGRAPHIES = [[1.3, 1.2, 0.1, -0.2], [0.7, 0.6, -0.1, 0.1]]
WRAPPERS = dict(
    stock={},
    multi_view=MULTI_VIEW,
    geoshift=dict(type='GeoShiftDetector', homography_neck=dict(init=HOMOGRAPHIES)),
)


def check_export(cfg, has_threshold=True):
    predictor = build_predictor(cfg)
    example = BLANK_FRAME if has_threshold else BUSY_FRAME  # DETR's scores would all be tied.
    exported = OnnxPredictor(onnx_export.export_predictor(predictor, [example])[0])
    assert (exported.classes, exported.frame_size) == (CLASSES, BUSY_FRAME.shape[:2])
    expected = predictor.detect(BUSY_FRAME)
    assert len(expected) >= (10 if has_threshold else 3)  # Fusion merges a random DETR's boxes.
    assert_same_detections(exported.detect(BUSY_FRAME), expected)
    if has_threshold:
        assert exported.detect(BLANK_FRAME).bboxes.shape == (0, 4)


@pytest.mark.slow
@pytest.mark.parametrize('wrapper', WRAPPERS)
@pytest.mark.parametrize('family', FAMILIES)
def test_detections_equal_pytorch(family, wrapper):
    pad = [dict(type='Pad', size=(128, 128), pad_val=dict(img=120))] * (family == 'rtmdet')
    cfg = build_config(build_model_config(family), RESIZE, *pad, **WRAPPERS[wrapper])
    check_export(cfg, has_threshold=family != 'detr')


@pytest.mark.slow
@pytest.mark.parametrize(
    ('family', 'options'),
    [
        ('retinanet', dict(conditioned=True, aggregator=dict(type='MinMaxAggregator'))),
        ('fpn', dict(base_size=(124, 90), aggregator=dict(type='MeanAggregator'))),
    ],
    ids=['conditioned', 'fitted_views'],
)
def test_homography_neck_options(family, options):
    neck = dict(options, init=HOMOGRAPHIES)
    check_export(
        build_config(build_model_config(family), type='GeoShiftDetector', homography_neck=neck)
    )


@pytest.mark.slow
def test_unfused_labels_come_from_first_view():
    wrapper = dict(MULTI_VIEW, fused_labels=[1], pad_val=120)
    check_export(build_config(build_model_config('retinanet'), **wrapper))


def test_branch_on_input_is_refused_instead_of_recorded(monkeypatch):
    predictor = build_predictor(build_config(build_model_config('retinanet')))
    backbone_class = type(predictor.model.backbone)
    forward = backbone_class.forward
    monkeypatch.setattr(backbone_class, 'forward', lambda m, x: forward(m, x if x.max() else -x))
    with pytest.raises(GeoShiftError, match=r'cannot be exported.*data-dependent'):
        onnx_export.export_predictor(predictor, [BUSY_FRAME])
