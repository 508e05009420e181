"""The end-to-end check of ``mmgeoshift doctor``."""

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.optim import OptimWrapper
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

from ..models.utils.checks import check_finite_losses
from ..utils.paths import config_path


def run_smoke_test(device: str) -> None:
    """Run one training and one test step of the demo's detector with two homographies.

    Args:
        device: A torch device name, such as ``'cpu'``.
    """
    init_default_scope('mmdet')
    model_cfg = Config.fromfile(config_path('demo/demo_source.py')).model
    neck_cfg = dict(type='HomographyNeck', num_homographies=2)
    model_cfg.update(
        type='GeoShiftDetector', detector_type=model_cfg.type, homography_neck=neck_cfg
    )
    model = MODELS.build(model_cfg).to(device)
    metainfo = dict(img_shape=(64, 64), ori_shape=(64, 64), scale_factor=(1.0, 1.0))
    instances = InstanceData(bboxes=torch.tensor([[8.0, 8, 40, 40]]), labels=torch.tensor([0]))
    samples = [DetDataSample(metainfo=metainfo, gt_instances=instances)]
    batch = dict(inputs=[255 * torch.rand(3, 64, 64)], data_samples=samples)
    optimizer = OptimWrapper(torch.optim.SGD(model.parameters(), lr=1e-4))
    check_finite_losses(model.train_step(batch, optimizer))
    with torch.no_grad():
        model.eval().test_step(batch)
