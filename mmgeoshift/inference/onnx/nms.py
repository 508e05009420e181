"""Non-maximum suppression with an output of fixed length."""

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.structures import InstanceData
from onnxscript import opset18
from torch import Tensor

op: Any = opset18  # Its annotations reject the Python literals that it converts to constants.
OPSET_VERSION = op.version

# The op is only traced, so it has a shape function and an ONNX translation, and no kernel.
torch.library.define(
    'mmgeoshift::padded_nms', '(Tensor boxes, Tensor scores, float iou_thr, int count) -> Tensor'
)


@torch.library.register_fake('mmgeoshift::padded_nms')
def _get_output_shape(boxes: Tensor, scores: Tensor, iou_thr: float, count: int) -> Tensor:
    return boxes.new_empty(count, dtype=torch.long)


def _translate_padded_nms(boxes: Any, scores: Any, iou_thr: float, count: int) -> Any:
    """Return the indices of up to ``count`` kept boxes with a score above 0, padded with -1."""
    selected = op.NonMaxSuppression(
        op.Unsqueeze(boxes, [0]), op.Unsqueeze(scores, [0, 1]), [count], [iou_thr], [0.0]
    )
    indices = op.Gather(selected, op.Constant(value_int=2), axis=1)
    padded = op.Concat(indices, op.Constant(value_ints=[-1] * count), axis=0)
    return op.Gather(padded, op.Constant(value_ints=list(range(count))))


TRANSLATIONS: dict[Any, Any] = {torch.ops.mmgeoshift.padded_nms.default: _translate_padded_nms}


def select_boxes(
    boxes: Tensor, scores: Tensor, groups: Tensor, iou_thr: float, max_count: int
) -> tuple[Tensor, Tensor]:
    """Apply NMS within each group.

    Args:
        boxes: xyxy boxes, shape (n, 4).
        scores: Shape (n,). A box with a score of 0 is never kept.
        groups: An integer per box. Boxes of different groups do not suppress each other.
        iou_thr: The IoU above which the box with the lower score is suppressed.
        max_count: The maximum number of kept boxes.

    Returns:
        ``min(n, max_count)`` indices by descending score, and a mask that is false for the
        trailing ones that are padding. These repeat the first index.
    """
    offsets = groups.to(boxes) * (boxes.max() + 1)
    count = min(len(boxes), max_count)
    indices = torch.ops.mmgeoshift.padded_nms(boxes + offsets[:, None], scores, iou_thr, count)
    return torch.where(indices >= 0, indices, indices[:1].clamp(min=0)), indices >= 0


def apply_nms(candidates: InstanceData, test_cfg: Mapping[str, Any]) -> InstanceData:
    """Apply a head's NMS to ``bboxes``, ``scores`` and ``labels``.

    Args:
        candidates: The decoded boxes.
        test_cfg: The head's ``nms`` and ``max_per_img``.

    Returns:
        The kept boxes by descending score, padded with scores of 0.
    """
    nms_cfg, max_count = test_cfg['nms'], test_cfg['max_per_img']
    labels = candidates.labels
    indices, is_kept = select_boxes(
        candidates.bboxes,
        candidates.scores,
        torch.zeros_like(labels) if nms_cfg.get('class_agnostic') else labels,
        float(nms_cfg['iou_threshold']),
        max_count if max_count > 0 else len(candidates),
    )
    kept = candidates[indices]
    kept.scores = kept.scores * is_kept
    return kept
