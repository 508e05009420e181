"""Penultimate-layer features of the pre-NMS detections that match ground-truth boxes."""

from typing import Any

import mmcv
import numpy as np
import torch
from mmdet.models.dense_heads import AnchorHead
from mmdet.models.roi_heads import StandardRoIHead
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox2roi, bbox_overlaps
from torch import Tensor
from torchvision.ops import clip_boxes_to_image

from ..geometry.boxes import Size
from ..structures.annotated_image import AnnotatedImage
from ..utils.errors import GeoShiftError

_MATCH_IOU_THR = 0.5
# (n, C) scores, (n, C, 4) boxes and (n / k, D) features. k consecutive detections share a feature.
_Detections = tuple[Tensor, Tensor, Tensor]


def check_feature_support(model: Any) -> None:
    """Raise ``GeoShiftError`` unless ``extract_matched_features`` supports the detector.

    Args:
        model: The detector.
    """
    head, roi_head = getattr(model, 'bbox_head', None), getattr(model, 'roi_head', None)
    retina = isinstance(head, AnchorHead) and hasattr(head, 'retina_cls') and head.use_sigmoid_cls
    rcnn = isinstance(roi_head, StandardRoIHead) and hasattr(roi_head.bbox_head, 'fc_cls')
    if not (retina or (rcnn and model.with_rpn)):
        name = type(roi_head or head).__name__
        raise GeoShiftError(f'model: the gap needs a RetinaNet or a Faster R-CNN, not {name}')


@torch.no_grad()
def extract_matched_features(
    model: Any, sample: AnnotatedImage, image: np.ndarray, size: Size, score_thr: float = 0.0
) -> list[Tensor]:
    """Extract the features of the detections that overlap each ground-truth box at IoU > 0.5.

    Args:
        model: A RetinaNet or a Faster R-CNN.
        sample: The ground truth, with xyxy boxes in the pixels of ``image``.
        image: The output of the loading transforms, of shape (H, W) or (H, W, C).
        size: Height and width to which ``image`` is resized.
        score_thr: Minimum score of a detection for the box's class.

    Returns:
        One (num_matches, D) CPU tensor per box of ``sample``.
    """
    resized = np.atleast_3d(mmcv.imresize(image, size[::-1]))
    pixels = torch.from_numpy(resized).permute(2, 0, 1).float()
    meta = DetDataSample(metainfo=dict(img_shape=size, ori_shape=size, scale_factor=(1.0, 1.0)))
    data = model.data_preprocessor(dict(inputs=[pixels], data_samples=[meta]))
    feats = model.extract_feat(data['inputs'])
    if hasattr(model, 'roi_head'):
        scores, boxes, features = _forward_roi_head(model, feats, meta)
    else:
        scores, boxes, features = _forward_anchor_head(model.bbox_head, feats)
    scale = torch.tensor([size[1] / image.shape[1], size[0] / image.shape[0]]).repeat(2)
    matches = []
    for gt_box, label in zip(sample.boxes * scale, sample.labels.tolist(), strict=True):
        [indices] = torch.where(scores[:, label] >= score_thr)
        candidates = clip_boxes_to_image(boxes[indices, label], size)
        indices = indices[bbox_overlaps(gt_box[None].to(boxes), candidates)[0] > _MATCH_IOU_THR]
        matches.append(features[indices * len(features) // max(1, len(scores))].cpu())
    return matches


def _flatten_levels(levels: list[Tensor], channels: int) -> Tensor:
    return torch.cat([level.permute(0, 2, 3, 1).reshape(-1, channels) for level in levels])


def _forward_anchor_head(head: Any, feats: Any) -> _Detections:
    """If ``retina_cls`` is 3 x 3, as in a stock RetinaNet, the feature is its central input."""
    features: list[Tensor] = []
    with head.retina_cls.register_forward_pre_hook(lambda _, inputs: features.extend(inputs)):
        logits, deltas = head(feats)
    featmap_sizes = [level.shape[-2:] for level in logits]
    anchors = torch.cat(head.prior_generator.grid_priors(featmap_sizes, device=logits[0].device))
    boxes = head.bbox_coder.decode(anchors, _flatten_levels(deltas, 4))
    return (
        _flatten_levels(logits, head.num_classes).sigmoid(),
        boxes[:, None].expand(-1, head.num_classes, -1),
        _flatten_levels(features, head.retina_cls.in_channels),
    )


def _forward_roi_head(model: Any, feats: Any, data_sample: DetDataSample) -> _Detections:
    head, features = model.roi_head.bbox_head, list[Tensor]()
    [proposals] = model.rpn_head.predict(feats, [data_sample], rescale=False)
    with head.fc_cls.register_forward_pre_hook(lambda _, inputs: features.extend(inputs)):
        out = model.roi_head._bbox_forward(feats, bbox2roi([proposals.bboxes]))
    boxes = head.bbox_coder.decode(proposals.bboxes, out['bbox_pred']).unflatten(1, (-1, 4))
    return out['cls_score'].softmax(1), boxes.expand(-1, head.num_classes, -1), torch.cat(features)
