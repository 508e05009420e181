"""Exclude ignore regions from the background loss, where a config enables it.

``MaxIoUAssigner`` skips ``ignore_iof_thr`` on an image without objects. With ``min_pos_iou=0``, it
also matches every other anchor to an object that lies deep inside a region. The FCOS and RTMDet
heads never read the regions, and do so here with ``train_cfg.ignore_regions=True``.

The methods are patched, because a config that named new classes would no longer load in stock
MMDetection. Positive samples inside a region keep their loss.
"""

from typing import Any

import torch
from mmdet.models import FCOSHead, RTMDetHead
from mmdet.models.task_modules import AssignResult, MaxIoUAssigner
from mmengine.structures import InstanceData
from torch import Tensor

# Its sigmoid is exactly 0, and it is finite in float16.
_IGNORED_LOGIT = -1e4

_original_assign = MaxIoUAssigner.assign
_original_fcos_loss = FCOSHead.loss_by_feat
_original_rtmdet_targets = RTMDetHead._get_targets_single


def _assign(
    self: Any,
    pred_instances: InstanceData,
    gt_instances: InstanceData,
    gt_instances_ignore: InstanceData | None = None,
    **kwargs: Any,
) -> AssignResult:
    if not (self.ignore_iof_thr > 0 and self.ignore_wrt_candidates and gt_instances_ignore):
        return _original_assign(self, pred_instances, gt_instances, gt_instances_ignore, **kwargs)
    result = _original_assign(self, pred_instances, gt_instances, **kwargs)
    iof = self.iou_calculator(pred_instances.priors, gt_instances_ignore.bboxes, mode='iof')
    result.gt_inds[(result.gt_inds == 0) & (iof > self.ignore_iof_thr).any(1)] = -1
    return result


def _ignores_regions(head: Any) -> bool:
    return bool(head.train_cfg and head.train_cfg.get('ignore_regions'))


def _find_ignored_points(points: Tensor, regions: InstanceData | None) -> Tensor:
    """Return a (P,) mask of the (P, 2) xy ``points`` that lie inside any of ``regions``."""
    boxes = regions.bboxes if regions else points.new_zeros(0, 4)
    return ((points[:, None] >= boxes[:, :2]) & (points[:, None] <= boxes[:, 2:])).all(2).any(1)


def _compute_fcos_loss(
    self: Any,
    cls_scores: list[Tensor],
    bbox_preds: list[Tensor],
    centernesses: list[Tensor],
    batch_gt_instances: list[InstanceData],
    batch_img_metas: list[dict[str, Any]],
    batch_gt_instances_ignore: Any = None,
) -> dict[str, Tensor]:
    if _ignores_regions(self) and any(batch_gt_instances_ignore or ()):
        # The head passes no weights to loss_cls, so the logits are masked instead.
        sizes = [scores.shape[2:] for scores in cls_scores]
        points = self.prior_generator.grid_priors(sizes, bbox_preds[0].dtype, bbox_preds[0].device)
        labels, cls_scores = self.get_targets(points, batch_gt_instances)[0], list(cls_scores)
        for level, scores in enumerate(cls_scores):
            inside = [_find_ignored_points(points[level], r) for r in batch_gt_instances_ignore]
            ignored = torch.cat(inside) & (labels[level] == self.num_classes)
            cls_scores[level] = scores.masked_fill(
                ignored.view(-1, 1, *sizes[level]), _IGNORED_LOGIT
            )
    return _original_fcos_loss(
        self, cls_scores, bbox_preds, centernesses, batch_gt_instances, batch_img_metas
    )


def _get_rtmdet_targets(
    self: Any,
    cls_scores: Tensor,
    bbox_preds: Tensor,
    flat_anchors: Tensor,
    valid_flags: Tensor,
    gt_instances: InstanceData,
    img_meta: dict[str, Any],
    gt_instances_ignore: InstanceData | None = None,
    unmap_outputs: bool = True,
) -> tuple[Any, ...]:
    args = (cls_scores, bbox_preds, flat_anchors, valid_flags, gt_instances, img_meta)
    targets = _original_rtmdet_targets(self, *args, gt_instances_ignore, unmap_outputs)
    anchors, labels, label_weights = targets[:3]
    if _ignores_regions(self) and anchors is not None:
        inside = _find_ignored_points(anchors[:, :2], gt_instances_ignore)
        label_weights.masked_fill_(inside & (labels == self.num_classes), 0)
    return targets


MaxIoUAssigner.assign = _assign  # type: ignore[method-assign]
FCOSHead.loss_by_feat = _compute_fcos_loss  # type: ignore[method-assign]
RTMDetHead._get_targets_single = _get_rtmdet_targets  # type: ignore[method-assign]
