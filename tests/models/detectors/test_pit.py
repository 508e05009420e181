import cv2
import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config

from mmgeoshift import GeoShiftError
from mmgeoshift.inference.predictor import Predictor
from tests.helpers.squares import CLASSES, CONFIG
from tests.helpers.zoo import build_zoo_config


def build_pit_predictor(meta_keys):
    cfg = Config.fromstring(CONFIG, '.py')
    cfg.model.update(type='PITDetector', detector_type=cfg.model.type)
    pipeline = cfg.test_dataloader.dataset.pipeline
    pipeline.insert(1, dict(type='PITCorrection', fov_x=110))
    pipeline[-1].meta_keys = ('ori_shape', 'img_shape', 'scale_factor', *meta_keys)
    return Predictor(cfg, CLASSES, torch.device('cpu'))


def test_boxes_map_to_original_frame():
    boxes = [[20, 30, 120, 100], [290, 200, 350, 260]]
    image = np.zeros((300, 640, 3), np.uint8)
    for left, top, right, bottom in boxes:
        cv2.rectangle(image, (left, top), (right - 1, bottom - 1), (0, 0, 255), cv2.FILLED)
    detections = build_pit_predictor(['pit_fov']).detect(image)
    np.testing.assert_allclose(detections.bboxes, boxes, atol=2.5)


def test_missing_pit_fov_raises():
    with pytest.raises(GeoShiftError, match="'pit_fov' among the meta_keys"):
        build_pit_predictor([]).detect(np.zeros((60, 80, 3), np.uint8))


def test_mask_head_raises():
    config = build_zoo_config('mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py')
    with pytest.raises(GeoShiftError, match='has a mask_head'):
        MODELS.build(dict(config, type='PITDetector', detector_type=config.type))
