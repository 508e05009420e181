"""Refuse, by name, the detectors and test pipelines that the export does not reproduce."""

from collections.abc import Iterator
from typing import Any

import cv2
from mmcv.ops import RoIAlign
from mmcv.transforms import Compose, Pad, Resize
from mmdet.models import detectors
from mmdet.models.dense_heads import DETRHead, RPNHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.roi_heads import SingleRoIExtractor, StandardRoIHead

from ...datasets.io.frame_loader import FrameLoader, split_pipeline
from ...models import layers
from ...models.detectors import GeoShiftDetector, MultiViewDetector
from ...utils.config_utils import get_type_name
from ...utils.errors import GeoShiftError
from ..predictor import Predictor
from ..view_configs import check_resizable

_DETECTORS = (
    detectors.FasterRCNN,
    detectors.RetinaNet,
    detectors.FCOS,
    detectors.RTMDet,
    detectors.DETR,
)
_WRAPPERS = (MultiViewDetector, GeoShiftDetector)
_DECODING_METHODS = ('predict_by_feat', '_predict_by_feat_single', '_bbox_post_process')
_NMS_KEYS = ('type', 'iou_threshold', 'class_agnostic', 'split_thr')


def check_exportable(predictor: Predictor) -> None:
    """Check a detector's type, components and test pipeline.

    Args:
        predictor: The detector.

    Raises:
        GeoShiftError: If one of them cannot be exported. The message names it.
    """
    if name := next(_find_unsupported_parts(predictor), None):
        raise GeoShiftError(
            f'{name} cannot be exported. The export supports Faster R-CNN FPN, RetinaNet, FCOS, '
            'RTMDet and DETR, also inside MultiViewDetector or GeoShiftDetector, with plain NMS.'
        )
    check_resizable(predictor.cfg)
    if name := next(_find_unsupported_transforms(predictor.pipeline.transforms), None):
        raise GeoShiftError(
            f'test_dataloader.dataset.pipeline: {name} cannot be exported. The export supports '
            '8-bit BGR frames, bilinear resizing and constant padding.'
        )


def _get_stock_class(module: object) -> type:
    """Return a module's class or, for a fast layer, the class that it replaces."""
    return next(cls for cls in type(module).__mro__ if layers.__name__ not in cls.__module__)


def _find_unsupported_parts(predictor: Predictor) -> Iterator[str]:
    model, detector_class = predictor.model, type(predictor.model)
    if detector_class.__bases__[0] in _WRAPPERS:
        detector_class = detector_class.__bases__[1]
        if detector_class not in _DETECTORS:
            yield detector_class.__name__
    if detector_class not in _DETECTORS:
        yield get_type_name(predictor.cfg.model)
    for module in model.modules():
        if type(module).__module__.startswith('mmcv.ops') and not isinstance(module, RoIAlign):
            yield f'The layer {type(module).__name__}'
    if detector_class is detectors.FasterRCNN:
        yield from _find_unsupported_roi_parts(model.roi_head)
        heads = [(model.rpn_head, RPNHead), (model.roi_head, StandardRoIHead)]
    else:
        heads = [(model.bbox_head, DETRHead if detector_class is detectors.DETR else BaseDenseHead)]
    for head, base in heads:
        overrides = [
            getattr(_get_stock_class(head), name, None) is not getattr(base, name, None)
            for name in _DECODING_METHODS
        ]
        if any(overrides) or getattr(getattr(head, 'loss_cls', None), 'custom_cls_channels', False):
            yield f'The head {type(head).__name__}'
        if base is not DETRHead:
            nms_cfg = head.test_cfg.get('nms') or {}
            is_plain = nms_cfg.get('type', 'nms') == 'nms' and 'iou_threshold' in nms_cfg
            if not is_plain or nms_cfg.keys() - _NMS_KEYS:
                yield f'nms={dict(nms_cfg)}'


def _find_unsupported_roi_parts(head: Any) -> Iterator[str]:
    if head.with_shared_head:
        yield 'Faster R-CNN C4'
    if head.with_mask:
        yield f'The head {type(head.mask_head).__name__}'
    for module, expected in (head, StandardRoIHead), (head.bbox_roi_extractor, SingleRoIExtractor):
        if _get_stock_class(module) is not expected:
            yield type(module).__name__
    if any(layer.pool_mode != 'avg' for layer in head.bbox_roi_extractor.roi_layers):
        yield "RoIAlign with pool_mode='max'"


def _find_unsupported_transforms(pipeline: list[Any]) -> Iterator[str]:
    loader = FrameLoader(pipeline)
    if loader.is_custom:
        yield loader.name
    if not (loader.is_8_bit and loader.flags & cv2.IMREAD_COLOR):
        yield f'{loader.name} with color_type={pipeline[0].get("color_type")!r}'
    for transform in Compose(split_pipeline(pipeline)[1]).transforms:
        if isinstance(transform, Resize) and transform.interpolation != 'bilinear':
            yield f'Resize with interpolation={transform.interpolation!r}'
        if isinstance(transform, Pad) and transform.padding_mode != 'constant':
            yield f'Pad with padding_mode={transform.padding_mode!r}'
