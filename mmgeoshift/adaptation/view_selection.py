"""Select the views that scale the most objects to the reference size within a pixel budget."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..geometry.boxes import Size, compute_box_sizes, map_boxes, pad_to_divisor
from ..models.task_modules.box_fusion import compute_log_size_weights
from ..structures.view import FULL_WINDOW, View
from .scale_estimation import ScaleEstimate

# Views mostly miss the same objects, so an object's second-best view has a small weight, and
# counts only above a minimum fitness.
_SECOND_VIEW_WEIGHT, _MIN_SECOND_FITNESS = 0.2, 0.5
# The sampled frames do not cover every object position, so a fifth of the boxes are scattered.
_NUM_OBSERVED, _NUM_SCATTERED = 320, 80
# The cost, in mean fitness, of one base frame of pixels and of one more pass of the heads.
_PIXEL_COST, _VIEW_COST = 0.01, 0.02


def select_views(
    estimate: ScaleEstimate,
    sizes: Sequence[Size],
    crop_zoom_range: tuple[float, float],
    full_zoom_range: tuple[float, float],
    pixel_range: tuple[float, float],
) -> list[View]:
    """Search exhaustively for one full-frame view and up to two cropped views.

    Args:
        estimate: Provides the objects of each frame and the reference size.
        sizes: The (height, width) of each frame, in base pixels.
        crop_zoom_range: The minimum and maximum zoom of the cropped views.
        full_zoom_range: The minimum and maximum zoom of the full-frame view.
        pixel_range: The minimum pixels of one view and the maximum of all, on the largest frame.

    Returns:
        The views, starting with the full-frame one. Empty if none fits ``pixel_range``.
    """
    box_sizes = torch.cat([compute_box_sizes(frame.bboxes) for frame in estimate.objects])
    frames = zip(estimate.objects, sizes, strict=True)
    # From here on, boxes are fractions of the frame's width and height.
    boxes = torch.cat([frame.bboxes / torch.tensor(size[::-1]).repeat(2) for frame, size in frames])
    windows = _propose_windows(boxes, box_sizes)
    boxes, box_sizes = _resample_boxes(boxes, box_sizes)
    max_size = max(sizes, key=math.prod)

    def evaluate_views(views: Sequence[View]) -> tuple[Tensor, Tensor]:
        """Return the fitness (num_views, num_boxes) and the pixel counts (num_views,)."""
        reference_size = estimate.reference_size
        fitness = [_compute_fitness(v, boxes, box_sizes, max_size, reference_size) for v in views]
        pixels = [math.prod(pad_to_divisor(view.get_canvas_size(max_size), 32)) for view in views]
        usable = [count if count >= pixel_range[0] else math.inf for count in pixels]
        return torch.stack(fitness), torch.tensor(usable, dtype=torch.float32)

    full_views = [View.from_zoom(zoom) for zoom in _list_zooms(*full_zoom_range)]
    zooms = _list_zooms(*crop_zoom_range)
    crop_views = [View.from_zoom(z, w) for z in zooms for w in windows]
    # Index 0 means that no cropped view is used.
    fitness, pixels = evaluate_views([View(), *crop_views])
    fitness[0], pixels[0] = 0, 0
    cost = _VIEW_COST * (pixels > 0)

    full_fitness, full_pixels = evaluate_views(full_views)
    high, low = fitness[:, None].maximum(fitness), fitness[:, None].minimum(fitness)
    quality = []
    for full in full_fitness:
        second_best = (full.clamp(low, high) - _MIN_SECOND_FITNESS).relu()
        quality.append((full.maximum(high) + _SECOND_VIEW_WEIGHT * second_best).mean(2))
    total = full_pixels[:, None, None] + pixels[:, None] + pixels
    loss = _PIXEL_COST * total / math.prod(max_size) + cost[:, None] + cost - torch.stack(quality)
    # Count each pair once, and require distinct zooms: equal zooms give equal detections.
    crop_zooms = torch.tensor([0.0, *(view.zoom for view in crop_views)])
    full_zooms = torch.tensor([view.zoom for view in full_views])[:, None, None]
    distinct = (crop_zooms == 0) | ((crop_zooms / full_zooms).log2().abs() > 0.45)
    ordered = crop_zooms[:, None] * 2**0.45 <= crop_zooms
    allowed = (total <= pixel_range[1]) & ordered & distinct & distinct.transpose(1, 2)
    if not allowed.any():
        return []
    full_index, *crop_indices = allowed.nonzero()[loss[allowed].argmin()].tolist()
    return [full_views[full_index], *(crop_views[index - 1] for index in crop_indices if index)]


def _resample_boxes(boxes: Tensor, box_sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Sample a fixed number of boxes, and add copies at quasi-random positions."""
    observed = torch.linspace(0, len(boxes) - 1, _NUM_OBSERVED).round().long()
    copied = torch.linspace(0, len(boxes) - 1, _NUM_SCATTERED).round().long()
    extents = boxes[copied, 2:] - boxes[copied, :2]
    starts = torch.quasirandom.SobolEngine(2).draw(_NUM_SCATTERED) * (1 - extents)
    scattered = torch.cat([starts, starts + extents], 1).clamp(0, 1)
    return torch.cat([boxes[observed], scattered]), box_sizes[torch.cat([observed, copied])]


def _list_zooms(low: float, high: float) -> list[float]:
    """List the zooms in a range at steps of an eighth of an octave."""
    first, last = math.ceil(8 * math.log2(low) - 1e-6), math.floor(8 * math.log2(high) + 1e-6)
    return [2 ** (step / 8) for step in range(first, max(first, last) + 1)]


def _compute_fitness(
    view: View, boxes: Tensor, box_sizes: Tensor, size: Size, reference_size: float
) -> Tensor:
    """Return each box's fusion weight in ``view``, which is 0 outside the window."""
    window = torch.tensor(view.window)
    inside = (boxes[:, :2] >= window[:2]).all(1) & (boxes[:, 2:] <= window[2:]).all(1)
    boxes = boxes * torch.tensor(size[::-1]).repeat(2)
    warped = map_boxes(view.get_canvas_from_frame(size), boxes)
    zooms = compute_box_sizes(warped) / compute_box_sizes(boxes)
    return inside * compute_log_size_weights(box_sizes * zooms, reference_size).exp()


def _propose_windows(all_boxes: Tensor, box_sizes: Tensor) -> list[tuple[float, ...]]:
    """Bound all boxes or the smaller ones, with a margin and with or without outliers."""
    windows: set[tuple[float, ...]] = {FULL_WINDOW}
    for fraction in (1.0, 0.75, 0.5):
        boxes = all_boxes[box_sizes <= box_sizes.quantile(fraction)]
        # A small sample underestimates the range of positions, so the margin grows as 1 / n.
        extent = boxes[:, 2:].amax(0) - boxes[:, :2].amin(0)
        margin = (boxes[:, 2:] - boxes[:, :2]).median(0).values / 2 + 2 * extent / len(boxes)
        for outliers in (0.0, 0.02, 0.08):
            start = boxes[:, :2].quantile(outliers, 0) - margin
            end = boxes[:, 2:].quantile(1 - outliers, 0) + margin
            edges = torch.cat([(100 * start).floor(), (100 * end).ceil()]).clamp(0, 100)
            windows.add(tuple(edge / 100 for edge in edges.tolist()))
    return sorted(windows)
