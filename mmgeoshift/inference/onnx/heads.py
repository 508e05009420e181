"""Static-shape replacements for the steps of MMDetection's heads that depend on the box count.

Each function takes a head as its first argument, and then the arguments of the replaced method.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmdet.models.dense_heads import RPNHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.roi_heads import StandardRoIHead
from mmdet.structures.bbox import bbox2roi, scale_boxes
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torchvision.ops import roi_align

from .nms import apply_nms

# RoIAlign returns zeros for a box outside the image. For an empty one, OpenVINO returns NaN.
_OUTSIDE_ROI = (0.0, -1024.0, -1024.0, -1020.0, -1020.0)


def make_heads_static(model: nn.Module) -> None:
    """Replace the post-processing of a detector's heads. DETR's is static already.

    Args:
        model: A detector that passes ``check_exportable``. Afterwards it can only be traced.
    """
    head: Any
    for head in model.modules():
        if isinstance(head, BaseDenseHead):
            head._predict_by_feat_single = partial(_decode_dense_outputs, head)
        elif isinstance(head, StandardRoIHead):
            head.predict_bbox = partial(_predict_rois, head)


def _decode_dense_outputs(
    head: Any,
    cls_score_list: Sequence[Tensor],
    bbox_pred_list: Sequence[Tensor],
    score_factor_list: Sequence[Tensor | None],
    mlvl_priors: Sequence[Tensor],
    img_meta: dict[str, Any],
    rescale: bool,
    **unused: Any,
) -> InstanceData:
    cfg, levels = head.test_cfg, []
    is_rpn = isinstance(head, RPNHead)
    for level_index, (logits, deltas, score_factors, priors) in enumerate(
        zip(cls_score_list, bbox_pred_list, score_factor_list, mlvl_priors, strict=True)
    ):
        logits = logits.permute(1, 2, 0).reshape(len(priors), -1)
        scores, rows, labels = _select_top_scores(head, logits, cfg.get('nms_pre', -1))
        if is_rpn:  # Its NMS is per level, and it has no score threshold.
            labels = torch.full_like(labels, level_index)
        else:
            scores = scores * (scores > cfg.get('score_thr', 0))
        if score_factors is not None:
            scores = scores * _compute_sigmoid(score_factors.permute(1, 2, 0).flatten()[rows])
        deltas = deltas.permute(1, 2, 0).reshape(len(priors), -1)
        levels.append((priors[rows], deltas[rows], scores, labels))
    priors, deltas, scores, labels = map(torch.cat, zip(*levels, strict=True))
    boxes = head.bbox_coder.decode(priors, deltas, max_shape=img_meta['img_shape'])
    if rescale:
        boxes = scale_boxes(boxes, [1 / factor for factor in img_meta['scale_factor']])
    if (min_size := cfg.get('min_bbox_size', -1)) >= 0:
        scores = scores * ((boxes[:, 2:] - boxes[:, :2]).amin(1) > min_size)
    return apply_nms(InstanceData(bboxes=boxes, scores=scores, labels=labels), cfg)


def _select_top_scores(head: Any, logits: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the ``count`` highest scores of (priors, classes) logits, their rows and columns."""
    values = logits if head.use_sigmoid_cls else logits.softmax(1)[:, :-1]
    count = min(count, values.numel()) if count > 0 else values.numel()
    top_values, indices = values.flatten().topk(count)
    scores = _compute_sigmoid(top_values) if head.use_sigmoid_cls else top_values
    rows = indices // values.size(1)
    return scores, rows, indices - rows * values.size(1)


def _compute_sigmoid(logits: Tensor) -> Tensor:
    # ONNX Runtime's Sigmoid has an absolute error of 1e-7, which reorders low-scoring proposals.
    return 1 / (1 + (-logits).exp())


def _predict_rois(
    head: Any,
    features: Sequence[Tensor],
    batch_img_metas: Sequence[dict[str, Any]],
    rpn_results_list: Sequence[InstanceData],
    rcnn_test_cfg: Any,
    rescale: bool = False,
) -> list[InstanceData]:
    rois = bbox2roi([proposals.bboxes for proposals in rpn_results_list])
    logits, deltas = head.bbox_head(_pool_rois(head.bbox_roi_extractor, features, rois))
    counts = list(map(len, rpn_results_list))
    # Without rcnn_test_cfg, the head returns the boxes and scores of all classes, before NMS.
    all_decoded = head.bbox_head.predict_by_feat(
        rois.split(counts),
        logits.split(counts),
        deltas.split(counts),
        batch_img_metas,
        None,
        rescale,
    )
    results = []
    for decoded, proposals in zip(all_decoded, rpn_results_list, strict=True):
        scores = decoded.scores[:, :-1]
        scores = scores * ((scores > rcnn_test_cfg.score_thr) & (proposals.scores[:, None] > 0))
        candidates = InstanceData(
            bboxes=decoded.bboxes.unflatten(1, (-1, 4)).expand(*scores.shape, 4).flatten(0, 1),
            scores=scores.flatten(),
            labels=torch.arange(scores.size(1)).repeat(len(scores)),
        )
        results.append(apply_nms(candidates, rcnn_test_cfg))
    return results


def _pool_rois(extractor: Any, features: Sequence[Tensor], rois: Tensor) -> Tensor:
    """Pool every RoI from every level, as zeros except on the RoI's own level, and add them."""
    roi_levels = extractor.map_roi_levels(rois, extractor.num_inputs)
    pooled = [
        roi_align(
            features[index],
            torch.where(roi_levels[:, None] == index, rois, torch.tensor(_OUTSIDE_ROI)),
            layer.output_size,
            layer.spatial_scale,
            layer.sampling_ratio,
            layer.aligned,
        )
        for index, layer in enumerate(extractor.roi_layers)
    ]
    return sum(pooled[1:], pooled[0])
