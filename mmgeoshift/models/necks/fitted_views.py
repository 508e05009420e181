"""Views on canvases that hold the whole frame, and their features on the first view's grid.

The head frame is the input image scaled by the first view's ``sx`` and ``sy``. The heads run in it,
so they see objects at the size at which the backbone saw them.
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample, SampleList
from torch import Tensor

from ...geometry.boxes import Size, map_points, pad_to_divisor
from ...geometry.sampling import compute_cell_centres, promote_to_fp32, sample_features
from ...structures.view import View, get_image_size
from ..utils.feature_levels import FeatureLevel

# The maximum of |lx| + |ly|. The canvas size diverges as it approaches 1.
MAX_PERSPECTIVE = 0.5


def build_fitted_views(
    rows: Sequence[Sequence[float]], size: Size, base_size: Sequence[int]
) -> list[View]:
    """Express homographies relative to an image of any resolution.

    Args:
        rows: ``sx, sy, lx, ly`` of each view, relative to the image fitted inside ``base_size``.
        size: The image's (height, width).
        base_size: A long and a short side in any order, as ``scale`` in MMDetection's ``Resize``.

    Returns:
        The views of the image.
    """
    factor = min(max(base_size) / max(size), min(base_size) / min(size))
    return [View(tuple(row)).rescale(factor, factor) for row in rows]


def get_head_size(views: Sequence[View], size: Size) -> Size:
    """Return the (height, width) of the head frame for the ``views`` of an image of ``size``."""
    return View((*views[0].homography[:2], 0.0, 0.0)).get_canvas_size(size)


def get_padded_size(sizes: Sequence[Size], divisor: int) -> Size:
    """Return the padded (height, width) of a batch of images with these ``sizes``."""
    heights, widths = zip(*sizes, strict=True)
    return pad_to_divisor((max(heights), max(widths)), divisor)


def map_to_head_frame(
    samples: SampleList, sizes: Sequence[Size], views: Sequence[Sequence[View]], divisor: int
) -> SampleList:
    """Describe a batch as if its images had been resized to the head frame.

    Args:
        samples: The data samples, with any ``gt_instances`` in input pixels.
        sizes: The unpadded (height, width) of each input image.
        views: The views of each image.
        divisor: The multiple to which the head frame is padded.

    Returns:
        New samples, whose original frame is the input image.
    """
    head_sizes = list(map(get_head_size, views, sizes, strict=True))
    padded_size, results = get_padded_size(head_sizes, divisor), []
    for sample, size, head_size in zip(samples, sizes, head_sizes, strict=True):
        factors = (head_size[1] / size[1], head_size[0] / size[0])
        shapes = dict(img_shape=head_size, pad_shape=padded_size, batch_input_shape=padded_size)
        metainfo = dict(sample.metainfo, **shapes, ori_shape=tuple(size), scale_factor=factors)
        results.append(DetDataSample(metainfo=metainfo))
        if 'bboxes' in sample.get('gt_instances', ()):
            results[-1].gt_instances = instances = sample.gt_instances.clone()
            instances.bboxes = instances.bboxes * instances.bboxes.new_tensor(factors).repeat(2)
    return results


def extract_aligned_features(
    images: Sequence[Tensor],
    views: Sequence[Sequence[View]],
    extract_feat: Callable[[Tensor], Sequence[Tensor]],
    levels: Sequence[FeatureLevel],
    divisor: int,
) -> list[tuple[Tensor, Tensor]]:
    """Extract the features of every view, and resample them on the head frame's grid.

    A view at half the first one's zoom feeds each level from the next finer one, on which a
    dense head reads the same box size.

    Args:
        images: B normalised, unpadded images of shape (C, H, W).
        views: N views of each image.
        extract_feat: The backbone and neck.
        levels: Their feature levels.
        divisor: The multiple to which the canvases and the head frame are padded.

    Returns:
        For each level, features (B, N, C, h, w) and a mask (B, N, 1, h, w), as aggregators take.
    """
    sizes = list(map(get_image_size, images))
    head_sizes = list(map(get_head_size, views, sizes, strict=True))
    height, width = get_padded_size(head_sizes, divisor)
    aligned: list[list[tuple[Tensor, bool]]] = [[] for _ in levels]
    for view_index, batch_views in enumerate(zip(*views, strict=True)):
        canvases = [view.render(image) for view, image in zip(batch_views, images, strict=True)]
        maps = list(map(promote_to_fp32, extract_feat(_stack_padded(canvases, divisor))))
        is_head_frame = view_index == 0 and not any(batch_views[0].homography[2:])
        matrices = list(map(_get_canvas_from_head, batch_views, sizes, head_sizes, strict=True))
        relative_zoom = batch_views[0].zoom / views[0][0].zoom
        for index, level in enumerate(levels):
            source, is_valid = _find_source_level(levels, level.stride * relative_zoom)
            features = maps[source]
            if not is_head_frame:
                shape = math.ceil(height / level.stride), math.ceil(width / level.stride)
                features = _resample(features, levels[source], matrices, level, shape)
            aligned[index].append((features if is_valid else torch.zeros_like(features), is_valid))
    results = []
    for pairs in aligned:
        features = torch.stack([features for features, _ in pairs], 1)
        mask = features.new_tensor([is_valid for _, is_valid in pairs], dtype=torch.bool)
        results.append((features, mask.view(1, -1, 1, 1, 1).expand_as(features[:, :, :1])))
    return results


def _stack_padded(canvases: Sequence[Tensor], divisor: int) -> Tensor:
    sizes = list(map(get_image_size, canvases))
    height, width = get_padded_size(sizes, divisor)
    pairs = zip(canvases, sizes, strict=True)
    return torch.stack([F.pad(x, (0, width - w, 0, height - h)) for x, (h, w) in pairs])


def _get_canvas_from_head(view: View, size: Size, head_size: Size) -> Tensor:
    matrix = view.get_canvas_from_frame(size)
    return matrix * matrix.new_tensor([size[1] / head_size[1], size[0] / head_size[0], 1])


def _find_source_level(levels: Sequence[FeatureLevel], stride: float) -> tuple[int, bool]:
    """Return the level nearest to ``stride``, and whether it is near enough or the only one."""
    octaves = [abs(math.log2(level.stride / stride)) for level in levels]
    return octaves.index(min(octaves)), min(octaves) <= 0.5 or len(levels) == 1


def _resample(
    maps: Tensor, source: FeatureLevel, matrices: Sequence[Tensor], level: FeatureLevel, shape: Size
) -> Tensor:
    x, y = compute_cell_centres(maps.new_empty(0, *shape), level.stride, level.offset, maps)
    centres = torch.stack(torch.broadcast_tensors(x, y), -1)
    points = torch.stack([map_points(matrix, centres) for matrix in matrices])[:, None]
    columns, rows = ((points - source.offset) / source.stride).unbind(-1)
    valid = torch.ones_like(rows, dtype=torch.bool)
    return sample_features(maps[:, None], columns, rows, valid)[:, 0]


def compute_canvas_growth(perspectives: Tensor) -> Tensor:
    """Compute the factor by which perspective enlarges the area of a canvas.

    Args:
        perspectives: ``lx, ly``, shape (N, 2).

    Returns:
        The factors for a square frame, shape (N,). Those of any other frame are smaller.
    """
    # Each side is bounded by the two corners on the nearer of the other axis's edges.
    slopes = perspectives.abs()
    depths = 1 - slopes.flip(1)
    return (depths / (depths.square() - slopes.square())).prod(1)


@torch.no_grad()
def limit_views(params: Tensor, budget: float) -> None:
    """Project homographies onto those with a bounded canvas, in place.

    Args:
        params: ``sx, sy, lx, ly``, shape (N, 4).
        budget: The maximum area of all canvases, as a multiple of the identity's.
    """
    scales, perspectives = params.split(2, 1)
    perspectives.mul_((MAX_PERSPECTIVE / perspectives.abs().sum(1, keepdim=True)).clamp(max=1))
    area = (scales.clamp_(min=0.1).prod(1) * compute_canvas_growth(perspectives)).sum()
    scales.mul_((budget / area).sqrt().clamp(max=1))
