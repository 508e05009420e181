"""Aggregators, which merge the unwarped views of one feature level into one feature map."""

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..layers.convs import apply_conv_norm
from ..layers.masked import apply_masked_conv_norm
from ..utils.feature_levels import FeatureLevel


def _compute_masked_mean(views: Tensor, mask: Tensor) -> Tensor:
    # Summing in the memory order of unwarp_features is several times faster.
    return views.permute(0, 3, 4, 1, 2).sum(3).permute(0, 3, 1, 2) / mask.sum(1).clamp(min=1)


def _compute_masked_max(views: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask.any(1), views.masked_fill(~mask, -torch.inf).amax(1), 0.0)


class Aggregator(nn.Module):
    """Base class of the aggregators. ``HomographyNeck`` builds one per feature level.

    ``forward(views, mask)`` maps features (B, N, C, h, w) to (B, C, h, w). ``mask`` has shape
    (B, N, 1, h, w) and is true where a view covers the cell. ``views`` is zero elsewhere.

    Args:
        num_views: N, supplied by the neck.
        level: The feature level, supplied by the neck.
    """

    def __init__(self, num_views: int, level: FeatureLevel) -> None:
        super().__init__()


@MODELS.register_module()
class SumAggregator(Aggregator):
    """The sum of the views (Table A.1)."""

    def forward(self, views: Tensor, mask: Tensor) -> Tensor:
        """Return the aggregated features."""
        return views.sum(1)


@MODELS.register_module()
class MeanAggregator(Aggregator):
    """The mean of the views that cover each cell (Table A.1)."""

    def forward(self, views: Tensor, mask: Tensor) -> Tensor:
        """Return the aggregated features."""
        return _compute_masked_mean(views, mask)


@MODELS.register_module()
class MaxAggregator(Aggregator):
    """The maximum of the views that cover each cell (Table A.1)."""

    def forward(self, views: Tensor, mask: Tensor) -> Tensor:
        """Return the aggregated features."""
        return _compute_masked_max(views, mask)


@MODELS.register_module()
class MinMaxAggregator(Aggregator):
    """The minimum plus the maximum of the views that cover each cell (Table A.1)."""

    def forward(self, views: Tensor, mask: Tensor) -> Tensor:
        """Return the aggregated features."""
        return _compute_masked_max(views, mask) - _compute_masked_max(-views, mask)


@MODELS.register_module()
class ConvAggregator(Aggregator):
    """The paper's three convolutions over the concatenated views (Eq. 2 and Table A.3).

    Args:
        num_views: N, supplied by the neck.
        level: The feature level, supplied by the neck.
        residual: Whether to omit the last ReLU and add the zero-initialised output to the
            mean of the views. Defaults to true for signed features, such as those of an
            FPN, because a ReLU would remove the negative values that a frozen head expects.
    """

    def __init__(self, num_views: int, level: FeatureLevel, residual: bool | None = None) -> None:
        super().__init__(num_views, level)
        self.residual = level.signed if residual is None else residual
        channels, in_channels = level.channels, num_views * level.channels
        last_norm = nn.BatchNorm2d(channels)
        self.layers = nn.Sequential(
            nn.Conv2d(in_channels, in_channels // 2, 3, padding=1, bias=False),
            nn.BatchNorm2d(in_channels // 2),
            nn.ReLU(inplace=True),
            nn.Conv2d(in_channels // 2, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, 1, bias=False),
            last_norm,
        )
        if self.residual:
            nn.init.zeros_(last_norm.weight)

    def forward(self, views: Tensor, mask: Tensor) -> Tensor:
        """Return the aggregated features."""
        out = apply_masked_conv_norm(self.layers[0], self.layers[1], views, mask).relu_()
        out = apply_conv_norm(self.layers[3], self.layers[4], out).relu_()
        out = apply_conv_norm(self.layers[6], self.layers[7], out)
        return _compute_masked_mean(views, mask).add_(out) if self.residual else out.relu()
