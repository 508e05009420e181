"""RoIAlign as a sparse weighted sum of channels-last cells, vectorized over the channels."""

import torch
import torch.nn.functional as F
from mmcv.ops import RoIAlign
from mmdet.models.roi_heads import SingleRoIExtractor
from torch import Tensor, nn

from .convs import has_no_hooks

# Bounds the table of taps, which is padded to the widest and the highest bin of a chunk.
_CHUNK_ROI_COUNT = 128


class FastRoIExtractor(SingleRoIExtractor):
    """A ``SingleRoIExtractor`` for a CPU. It accepts features in any layout."""

    def forward(
        self, feats: tuple[Tensor, ...], rois: Tensor, roi_scale_factor: float | None = None
    ) -> Tensor:
        """Return the pooled features, contiguous and of shape (R, C, bins_y, bins_x)."""
        if not (
            rois.is_cpu
            and len(rois)
            and feats[0].element_size() >= 4
            and roi_scale_factor is None
            and all(map(is_average_roi_align, self.roi_layers))
            and has_no_hooks(*self.roi_layers)
            and rois.isfinite().all()
            and (rois[:, 3:] >= rois[:, 1:3]).all()  # Any other RoI has no level.
        ):
            # mmcv's compiled RoIAlign reads raw NCHW memory.
            return super().forward([maps.contiguous() for maps in feats], rois, roi_scale_factor)
        rois = rois.detach().type_as(feats[0])
        levels = self.map_roi_levels(rois, len(feats))
        order = (rois[:, 3] - rois[:, 1]).argsort()
        order = order[levels[order].argsort(stable=True)]
        chunks = []
        for level, (maps, layer) in enumerate(zip(feats, self.roi_layers, strict=False)):
            if len(indices := order[levels[order] == level]):
                table = maps.permute(0, 2, 3, 1).contiguous()
                chunks += [
                    strided_roi_align(table, rois[chunk], layer, 1)
                    for chunk in indices.split(_CHUNK_ROI_COUNT)
                ]
            elif maps.requires_grad:  # DistributedDataParallel needs a gradient for every level.
                chunks.append(maps[:0, :, :1, :1].expand(-1, -1, *layer.output_size))
        return torch.cat(chunks)[order.argsort()].contiguous()


def is_average_roi_align(layer: nn.Module) -> bool:
    """Return whether :func:`strided_roi_align` can replace ``layer``."""
    return type(layer) is RoIAlign and (layer.pool_mode, layer.aligned) == ('avg', True)


def strided_roi_align(maps: Tensor, rois: Tensor, layer: RoIAlign, step: int) -> Tensor:
    """Compute every ``step``-th row and column of RoIAlign.

    Args:
        maps: Features of shape (B, H, W, C).
        rois: (batch index, x1, y1, x2, y2) in image pixels, shape (R, 5).
        layer: An aligned average ``RoIAlign``, which provides the settings.
        step: Stride over the bins.

    Returns:
        Pooled features of shape (R, C, ceil(bins_y / step), ceil(bins_x / step)).
    """
    _, height, width, channels = maps.shape
    left, top, right, bottom = (rois[:, 1:].to(maps) * layer.spatial_scale - 0.5).unbind(1)
    rows, y_weights = _compute_taps(top, bottom, height, layer.output_size[0], step, layer)
    columns, x_weights = _compute_taps(left, right, width, layer.output_size[1], step, layer)
    rows = (rois[:, 0, None, None].long() * height + rows) * width
    cells = rows[:, :, None, :, None] + columns[:, None, :, None, :]
    weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
    nonzero = weights != 0
    counts = nonzero.sum((3, 4)).flatten()
    pooled = F.embedding_bag(
        cells[nonzero],
        maps.reshape(-1, channels),
        counts.cumsum(0) - counts,
        mode='sum',
        per_sample_weights=weights[nonzero],
    )
    return pooled.view(*cells.shape[:3], channels).permute(0, 3, 1, 2)


def _compute_taps(
    start: Tensor, end: Tensor, size: int, bins: int, step: int, layer: RoIAlign
) -> tuple[Tensor, Tensor]:
    """Return the cell indices and weights of the kept bins on one axis, each (R, bins, taps)."""
    bin_size = ((end - start) / bins)[:, None, None]
    is_adaptive = layer.sampling_ratio <= 0
    num_samples = (
        bin_size.ceil() if is_adaptive else torch.full_like(bin_size, layer.sampling_ratio)
    )
    indices = torch.arange(max(1, int(num_samples.max())), device=start.device)
    divisor = num_samples.clamp(min=1)
    bin_indices = torch.arange(0, bins, step, device=start.device)[:, None]
    points = start[:, None, None] + bin_size * (bin_indices + (indices + 0.5) / divisor)
    sample_weights = ((indices < num_samples) & (points >= -1) & (points <= size)) / divisor
    points = points.clamp(0, size - 1)
    cell_offsets = torch.arange(int(bin_size.max().clamp(0, size).ceil()) + 2, device=start.device)
    cells = points[..., :1].long() + cell_offsets
    linear_weights = (1 - (points[:, :, None] - cells[..., None]).abs()).relu()
    return cells, (linear_weights * sample_weights[:, :, None]).sum(-1)
