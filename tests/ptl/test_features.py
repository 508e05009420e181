import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from torch import nn
from torchvision.ops import box_iou

from mmgeoshift import GeoShiftError, config_path
from mmgeoshift.ptl.features import check_feature_support, extract_matched_features
from mmgeoshift.structures.annotated_image import AnnotatedImage

IMAGE = np.random.default_rng(0).integers(256, size=(128, 192, 3), dtype=np.uint8)


def build_detector(name):
    config = Config.fromfile(config_path(name)).model
    config.backbone.init_cfg = None
    return MODELS.build(config).eval()


def test_ptl_retina_head_has_published_architecture():
    config = dict(type='PTLRetinaHead', num_classes=1, in_channels=256)
    head = MODELS.build(config)
    assert head.retina_cls.weight.shape == (9, 32, 1, 1)
    assert head.retina_reg.weight.shape == (36, 32, 3, 3)
    layers = [*head.cls_convs, *head.reg_convs]
    assert [type(layer.activate) for layer in layers] == [nn.LeakyReLU] * 8
    head.init_weights()
    assert head.retina_cls.bias.sigmoid().allclose(torch.tensor(0.01))


@torch.no_grad()
@pytest.mark.parametrize('name', ['small/ptl_20shot.py', 'demo/demo_source.py'])
def test_matched_features_reproduce_mmdet_scores(name):
    model = build_detector(name)
    single_stage = hasattr(model, 'bbox_head')
    # mmdet's own decoding, with thresholds and NMS disabled.
    test_cfg = dict(
        score_thr=0, nms_pre=10**6, max_per_img=10**6, nms=dict(type='nms', iou_threshold=1)
    )
    (model.bbox_head if single_stage else model.roi_head).test_cfg.update(test_cfg)
    sample = DetDataSample(
        metainfo=dict(img_shape=(128, 192), ori_shape=(128, 192), scale_factor=(1, 1))
    )
    data = dict(inputs=[torch.from_numpy(IMAGE).permute(2, 0, 1)], data_samples=[sample])
    detections = model.test_step(data)[0].pred_instances
    inside = ((detections.bboxes > 24) & (detections.bboxes < 104)).all(1)
    box = detections.bboxes[inside][:1]
    expected = detections.scores[box_iou(box, detections.bboxes)[0] > 0.5]

    ground_truth = AnnotatedImage('', (128, 192), box, torch.tensor([0]), box[:0], torch.tensor([]))
    [features] = extract_matched_features(model, ground_truth, IMAGE, (128, 192))
    if single_stage:
        scores = model.bbox_head.retina_cls(features[..., None, None]).sigmoid().flatten(1)
    else:
        scores = model.roi_head.bbox_head.fc_cls(features).softmax(1)[:, :1]
    assert len(features) == len(expected) > 0
    assert ((scores[..., None] - expected).abs().flatten(1).amin(1) < 1e-5).all()


def test_unsupported_detector_is_rejected():
    with pytest.raises(GeoShiftError, match='RetinaNet or a Faster R-CNN, not FCOSHead'):
        check_feature_support(build_detector('small/fov_fcos.py'))
