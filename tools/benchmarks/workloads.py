"""Full-size detectors with random weights, and the workloads of the speed benchmark."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mmdet
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.model import normal_init
from mmengine.structures import InstanceData
from torch import nn

from mmgeoshift.engine.hooks.mean_teacher_hook import update_teacher
from mmgeoshift.geometry import sample_homographies
from mmgeoshift.geometry.boxes import Size

ZOO = Path(mmdet.__file__).parent / '.mim' / 'configs' / '_base_' / 'models'
DETECTORS = dict(
    c4='faster-rcnn_r50-caffe-c4', fpn='faster-rcnn_r50_fpn', retinanet='retinanet_r50_fpn'
)


def build_model_config(detector: str, num_views: int) -> Any:
    """Build the config of a ``GeoShiftDetector`` with seeded homographies.

    Args:
        detector: A key of ``DETECTORS``.
        num_views: Number of homographies.

    Returns:
        The model config.
    """
    cfg = Config.fromfile(ZOO / f'{DETECTORS[detector]}.py').model
    cfg.backbone.init_cfg = None
    if detector == 'c4':  # As in the paper: one class and no padding.
        cfg.roi_head.shared_head.init_cfg = None
        cfg.roi_head.bbox_head.num_classes = cfg.data_preprocessor.pad_size_divisor = 1
    torch.manual_seed(0)
    neck = dict(
        init=sample_homographies(num_views).tolist(), aggregator=dict(type='ConvAggregator')
    )
    cfg.update(type='GeoShiftDetector', detector_type=cfg.type, homography_neck=neck)
    return cfg


def build_model(cfg: Any, device: torch.device) -> Any:
    """Build a model with seeded weights and calibrated BatchNorm statistics.

    Args:
        cfg: The model config.
        device: The device of the model.

    Returns:
        The model in eval mode.
    """
    torch.manual_seed(0)
    model = MODELS.build(copy.deepcopy(cfg)).to(device)
    if hasattr(model, 'bbox_head'):
        normal_init(model.bbox_head.retina_cls, std=0.002, bias=-4.6)  # Keep scores low.
    norms = [m for m in model.eval().modules() if isinstance(m, nn.BatchNorm2d)]
    for name, norm in model.named_modules():
        if norm in norms:
            nn.init.constant_(norm.weight, 0.2 if name.endswith(('bn3', 'layers.7')) else 1.0)
            norm.training, norm.momentum = True, 1.0
    with torch.no_grad():
        model.extract_feat(model.data_preprocessor(make_batch((96, 160), 1, device))['inputs'])
    for norm in norms:
        norm.momentum = 0.1
    return model.eval()


def make_batch(size: Size, count: int, device: torch.device) -> dict[str, Any]:
    """Make a batch of noise images, each with eight boxes of class 0.

    Args:
        size: Image (height, width).
        count: Batch size.
        device: The device of the tensors.

    Returns:
        The input of a data preprocessor.
    """
    generator = torch.Generator().manual_seed(1)
    images = torch.randint(256, (count, 3, *size), generator=generator, dtype=torch.uint8)
    corners = torch.rand(8, 2, generator=generator) * 0.8 * torch.tensor(size[::-1])
    boxes = InstanceData(
        bboxes=torch.cat([corners, corners + 0.2 * min(size)], 1), labels=torch.zeros(8).long()
    )
    shapes = dict(img_shape=size, ori_shape=size, scale_factor=(1.0, 1.0))
    samples = [DetDataSample(metainfo=shapes, gt_instances=boxes).to(device) for _ in images]
    return dict(inputs=list(images.to(device)), data_samples=samples)


def make_inference_step(model: Any, data: dict[str, Any]) -> Callable[[], Any]:
    """Make the inference workload.

    Args:
        model: The detector.
        data: A batch from :func:`make_batch`.

    Returns:
        A function that runs ``test_step`` without gradients.
    """
    return torch.no_grad()(lambda: model.test_step(data))


def compute_source_loss(model: Any, data: dict[str, Any]) -> torch.Tensor:
    """Compute the supervised loss.

    Args:
        model: The detector.
        data: A batch from :func:`make_batch`.

    Returns:
        The total loss, a scalar.
    """
    return model.parse_losses(model(**model.data_preprocessor(data), mode='loss'))[0]


def make_training_step(model: Any, data: dict[str, Any], with_teacher: bool) -> Callable[[], None]:
    """Make the training workload.

    Args:
        model: The detector.
        data: A batch from :func:`make_batch`.
        with_teacher: Whether to add the teacher and an equally large target batch (stage
            3).

    Returns:
        A function that runs one iteration.
    """
    params = [param for param in model.parameters() if param.requires_grad]
    optimizer = torch.optim.SGD(params, lr=1e-6, momentum=0.9)
    run_teacher = (
        make_inference_step(teacher := copy.deepcopy(model).eval(), data) if with_teacher else None
    )

    def step() -> None:
        loss = compute_source_loss(model, data)
        if run_teacher:
            run_teacher()  # Its boxes are unusable with random weights, so data's are the labels.
            target = model(**model.data_preprocessor(data), mode='loss')
            loss = loss + 0.1 * model.parse_losses({k: target[k] for k in target if 'cls' in k})[0]
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if run_teacher:
            update_teacher(teacher, model, 0.99)

    return step
