"""Transforms and measurements of points and xyxy boxes."""

import math

import torch
from torch import Tensor
from torchvision.ops import box_area, clip_boxes_to_image

Size = tuple[int, int]  # (height, width) in pixels
_MIN_VISIBLE_FRACTION = 0.3


def pad_to_divisor(size: Size, divisor: int) -> Size:
    """Round a size up to a multiple of a divisor.

    Args:
        size: (height, width).
        divisor: Divisor of both padded sides.

    Returns:
        The padded (height, width).
    """
    return math.ceil(size[0] / divisor) * divisor, math.ceil(size[1] / divisor) * divisor


def map_points(matrix: Tensor, points: Tensor) -> Tensor:
    """Apply a homography to points.

    Args:
        matrix: Homography of shape (3, 3).
        points: (x, y) in the matrix's input frame, shape (..., 2).

    Returns:
        (x, y) in the matrix's output frame, shape (..., 2).
    """
    # Autocast would run a matmul in half precision, and a sum over an axis of 3 is slow.
    x, y = points.unbind(-1)
    u, v, depth = (row[0] * x + row[1] * y + row[2] for row in matrix.to(points).unbind())
    return torch.stack([u / depth, v / depth], -1)


def map_boxes(matrix: Tensor, boxes: Tensor) -> Tensor:
    """Apply a homography to boxes by their edge midpoints. Corners would inflate a tilted box.

    Args:
        matrix: Homography of shape (3, 3).
        boxes: xyxy boxes in the matrix's input frame, shape (n, 4).

    Returns:
        xyxy boxes in the matrix's output frame, shape (n, 4).
    """
    left, top, right, bottom = boxes.unbind(1)
    x, y = (left + right) / 2, (top + bottom) / 2
    midpoints = torch.stack([left, y, right, y, x, top, x, bottom], 1).unflatten(1, (4, 2))
    points = map_points(matrix, midpoints)
    return torch.cat([points.amin(1), points.amax(1)], 1)


def compute_box_sizes(boxes: Tensor) -> Tensor:
    """Compute the square root of each box's area.

    Args:
        boxes: xyxy boxes, shape (n, 4).

    Returns:
        Positive sizes in the units of ``boxes``, shape (n,).
    """
    return (boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-3).prod(1).sqrt()


def clip_visible_boxes(boxes: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """Clip boxes to an image and flag those that remain usable as labels.

    Args:
        boxes: xyxy boxes in image pixels, shape (n, 4).
        size: Image (height, width).

    Returns:
        The clipped boxes (n, 4), and a mask (n,) of those that keep over 30% of their area.
    """
    clipped = clip_boxes_to_image(boxes, size)
    return clipped, box_area(clipped) > _MIN_VISIBLE_FRACTION * box_area(boxes)
