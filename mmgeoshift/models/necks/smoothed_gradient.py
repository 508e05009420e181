"""Estimate the gradient of fitted views from the detection error at two opposite perturbations.

Backpropagation through the warp mostly measures subpixel shifts of objects far from the centre,
which are noise. A finite step changes the objects' size by enough to outweigh them.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor

from .fitted_views import compute_canvas_growth

# The perturbation of (log sx, log sy, lx, ly). Each changes some object sizes by about 15%.
_STEP_SIZES = (0.15, 0.15, 0.075, 0.075)
_IOU_THRS = (0.5, 0.6, 0.7)


def perturb_homographies(params: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
    """Step every parameter up and down, with a random sign.

    A step in perspective keeps the canvas's area. Otherwise it would be rewarded for adding pixels.

    Args:
        params: ``sx, sy, lx, ly`` with positive scales, shape (N, 4).

    Returns:
        The two perturbed copies, without gradient, and a scalar of value 0. Its gradient, times
        the first copy's error minus the second's, estimates the gradient of the error.
    """
    coordinates = torch.cat([params[:, :2].log(), params[:, 2:]], 1)
    delta = params.new_tensor(_STEP_SIZES) * (2 * torch.randint_like(params, 2) - 1)
    centre = coordinates.detach()

    def build_params(point: Tensor) -> Tensor:
        ratio = compute_canvas_growth(centre[:, 2:]) / compute_canvas_growth(point[:, 2:])
        return torch.cat([point[:, :2].exp() * ratio[:, None].sqrt(), point[:, 2:]], 1)

    pair = build_params(centre + delta), build_params(centre - delta)
    return pair, ((coordinates - centre) / (2 * delta)).sum()


def compute_detection_error(predictions: InstanceData, objects: InstanceData) -> Tensor:
    """Compute the Brier score of an image's detections, per object.

    A training loss would not do: the anchors and proposals that it samples depend on the zoom.

    Args:
        predictions: ``bboxes``, ``scores`` and ``labels``.
        objects: ``bboxes`` and ``labels``, in the same frame.

    Returns:
        The squared error of each object's best score and of each unmatched box's score, averaged
        over ``_IOU_THRS``, and divided by one more than the number of objects.
    """
    ious = bbox_overlaps(objects.bboxes, predictions.bboxes)
    ious = ious * (objects.labels[:, None] == predictions.labels)
    matches = ious >= ious.new_tensor(_IOU_THRS)[:, None, None]
    best_scores = F.pad(matches * predictions.scores, (0, 1)).amax(2)
    false_scores = predictions.scores * ~matches.any(1)
    total = (1 - best_scores).square().sum() + false_scores.square().sum()
    return total / len(_IOU_THRS) / (len(objects) + 1)


def build_view_loss(errors: Sequence[Tensor], step: Tensor) -> Tensor:
    """Average the errors of the two copies, and attach the homographies' gradient.

    Args:
        errors: The scalar error of each copy, without gradient.
        step: The scalar from ``perturb_homographies``.

    Returns:
        A scalar loss.
    """
    first, second = errors
    return (first + second) / 2 + (first - second) * step
