"""View inference, export and fine-tuning on each family of zoo detectors."""

import cv2
import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import init_default_scope
from torchvision.ops import batched_nms

from mmgeoshift import GeoShiftError
from mmgeoshift.adaptation.training import fine_tune
from mmgeoshift.datasets.crops import CropDataset, CropSource
from mmgeoshift.inference.export import save_detector
from mmgeoshift.inference.loading import load_detector
from mmgeoshift.inference.predictor import Predictor
from mmgeoshift.inference.view_configs import build_views_config, count_backbone_pixels
from mmgeoshift.models import MultiViewDetector
from mmgeoshift.structures.annotated_image import AnnotatedImage
from mmgeoshift.structures.view import View
from tests.helpers.adaptation import build_teacher
from tests.helpers.zoo import FAMILIES, ZOO, build_small_config, build_zoo_config, calibrate_model

IMAGE = np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8)
LABEL_MAP = {label: label for label in range(80)}


SLOW_FAMILIES = ('c4', 'fcos', 'retinanet')
PARAMS = [pytest.param(f, marks=[pytest.mark.slow] * (f in SLOW_FAMILIES)) for f in FAMILIES]


@pytest.fixture(scope='module', params=PARAMS)
def base(request):
    init_default_scope('mmdet')
    torch.manual_seed(0)
    cfg = Config.fromfile(ZOO / FAMILIES[request.param])
    cfg.model = build_zoo_config(request.param)
    for step in cfg.test_dataloader.dataset.pipeline:
        step.update({key: (128, 96) for key in ('scale', 'size') if key in step})
    detector = Predictor(cfg, [f'class {i}' for i in range(80)], torch.device('cpu'))
    calibrate_model(detector.model)
    detector.model.eval()
    return detector


def test_identity_view_matches_base_detector(base, monkeypatch):
    monkeypatch.setattr('mmgeoshift.models.utils.precision.has_bf16', lambda device: False)
    (actual,) = build_teacher(base, LABEL_MAP).predict_views(IMAGE, [View()])
    expected = base.detect(IMAGE)
    assert len(expected)
    expected.bboxes = expected.bboxes.minimum(torch.tensor([128, 96, 128, 96]))
    # The teacher suppresses duplicates, which DETR does not.
    expected = expected[batched_nms(expected.bboxes, expected.scores, expected.labels, 0.7)]
    torch.testing.assert_close(actual.scores, expected.scores, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(
        actual.bboxes.sort(0).values,
        expected.bboxes.sort(0).values,
        atol=0.1,
        rtol=0,
    )


def test_saved_detector_loads_and_matches_pixel_count(base, tmp_path):
    cfg = build_views_config(base.cfg, [View(), View.from_zoom(1.7, (0.1, 0.4, 1, 0.8))], 30, None)
    save_detector(base, cfg, tmp_path / 'adapted')
    loaded, counts = load_detector(tmp_path / 'adapted.py', tmp_path / 'adapted.pth'), []
    loaded.model.backbone.register_forward_pre_hook(lambda _, x: counts.append(x[0][:, 0].numel()))
    detections = loaded.detect(IMAGE)
    assert sum(counts) == count_backbone_pixels(cfg, (96, 128), base.pad_size_divisor)
    assert len(detections)
    assert detections.bboxes.min() >= 0
    assert detections.bboxes[:, 2].max() <= 128.01


def test_fine_tune_starts_from_weights_and_freezes_batch_norm(base, tmp_path):
    model, box = build_teacher(base, LABEL_MAP).model, torch.tensor([[20.0, 20, 70, 60]])
    cv2.imwrite(path := str(tmp_path / 'a.png'), IMAGE)
    sample = AnnotatedImage(path, (96, 128), box, torch.tensor([3]), box[:0], torch.tensor([]))
    crops = CropDataset(
        [CropSource([sample], [1])], base.pipeline.get_scale_factor, (64, 96), 4, True, 0
    )
    fine_tune(model, base.cfg, crops, tmp_path / 'run', Hook(), with_decay=True, total_steps=0)
    before = base.model.state_dict()
    changes = {k: float((v - before[k]).abs().max()) for k, v in model.state_dict().items()}
    assert 0 < max(changes.values()) < 1e-3
    assert not any(change for key, change in changes.items() if 'running' in key)


@pytest.mark.parametrize(
    'view', [dict(zoom=2), dict(homography=[0, 1, 0, 0]), dict(window=[0.5, 0, 0.4, 1]), [1, 1]]
)
def test_invalid_view_error_names_its_index(view):
    config = build_small_config()
    with pytest.raises(GeoShiftError, match=r'model\.views\[1\]'):
        MultiViewDetector(config.pop('type'), views=[{}, view], **config)
