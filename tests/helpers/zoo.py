"""Model-zoo detectors and input batches for the tests."""

import copy
from functools import cache
from pathlib import Path

import mmdet
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.structures import InstanceData
from torch import nn

ZOO = Path(mmdet.__file__).parent / '.mim' / 'configs'
FAMILIES = {
    'c4': 'faster_rcnn/faster-rcnn_r50-caffe_c4-1x_coco.py',
    'fpn': 'faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py',
    'retinanet': 'retinanet/retinanet_r50_fpn_1x_coco.py',
    'fcos': 'fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py',
    'rtmdet': 'rtmdet/rtmdet_tiny_8xb32-300e_coco.py',
    'detr': 'detr/detr_r50_8xb2-150e_coco.py',
}
IDENTITY_MEAN = dict(num_homographies=1, init='identity', aggregator=dict(type='MeanAggregator'))


@cache
def _load_model_config(path):
    return Config.fromfile(ZOO / path).model


def _simplify_config(node):
    """Disable downloads, limit the number of proposals, and set score thresholds to 0."""
    for key, value in node.items():
        if key == 'init_cfg':
            node[key] = None
        elif key in ('num', 'max_per_img'):
            node[key] = 12
        elif key == 'score_thr':
            node[key] = 0.0
        elif isinstance(value, dict):
            _simplify_config(value)


def build_zoo_config(family):
    model = copy.deepcopy(_load_model_config(FAMILIES.get(family, family)))
    _simplify_config(model)
    return model


def wrap_detector(model, **options):
    model = copy.deepcopy(model)
    model.update(type='GeoShiftDetector', detector_type=model.type, **options)
    return MODELS.build(model)


def build_small_config():
    """RetinaNet on a narrow ResNet-18, for tests that need any detector."""
    model = build_zoo_config('retinanet')
    model.backbone.update(depth=18, base_channels=8, stem_channels=8)
    model.neck.update(in_channels=[8, 16, 32, 64], out_channels=8)
    model.bbox_head.update(in_channels=8, feat_channels=8, stacked_convs=1, num_classes=2)
    return model


def make_batch(model, sizes=((96, 128), (70, 100))):
    """Images of different sizes, padded by the model's own preprocessor."""
    generator = torch.Generator().manual_seed(1)
    images, samples = [], []
    for size in sizes:
        images.append(torch.randint(256, (3, *size), generator=generator, dtype=torch.uint8))
        sample = DetDataSample(metainfo=dict(img_shape=size, ori_shape=size, scale_factor=(1, 1)))
        boxes = torch.tensor([[8.0, 10, 52, 60], [40, 20, 90, 55]])
        sample.gt_instances = InstanceData(bboxes=boxes, labels=torch.tensor([0, 1]))
        samples.append(sample)
    data = model.data_preprocessor(dict(inputs=images, data_samples=samples))
    return data['inputs'], data['data_samples']


def calibrate_model(model):
    """Estimate BatchNorm statistics, without which random features vanish or explode."""
    for name, module in model.named_modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.training, module.momentum = True, 1.0
            if name.endswith('bn3'):  # Undamped random blocks amplify rounding a thousandfold.
                nn.init.constant_(module.weight, 0.1)
    with torch.no_grad():
        model.extract_feat(make_batch(model)[0])
