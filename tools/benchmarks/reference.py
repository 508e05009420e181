"""Reference implementation of GeoShift: eager mmdet, NCHW, fp32, one view at a time.

It is the baseline for speed and for the tests, so it shares no computation with the package.
"""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn


class ReferenceNeck(nn.Module):
    """Reference for ``HomographyNeck``.

    Args:
        neck: The ``HomographyNeck`` whose structure is copied.
        size: Unpadded (height, width) of every image.
    """

    def __init__(self, neck: Any, size: tuple[int, int]) -> None:
        super().__init__()
        self.size, self.levels, self.random_views = size, neck.levels, neck.random_views
        self.homographies = nn.Parameter(torch.empty_like(neck.homographies))
        self.register_buffer('learned', torch.tensor(False))
        self.aggregator = nn.ModuleList(
            ReferenceAggregator(len(neck.homographies), level.channels, aggregator.residual)
            for level, aggregator in zip(neck.levels, neck.aggregator, strict=True)
        )

    def forward(self, images: Tensor, extract_feat: Any) -> tuple[Tensor, ...]:
        """Return the aggregated feature maps of a (B, C, H, W) batch."""
        rows: Tensor = self.homographies
        if self.training and self.random_views:
            uniform = torch.rand_like(rows)
            rows = torch.cat([0.5 + 1.5 * uniform[:, :2], uniform[:, 2:] - 0.5], 1)
        by_view = []
        for row in rows:
            eye = torch.eye(3).to(row)
            matrix = torch.stack(
                [eye[0] * row[0], eye[1] * row[1], torch.cat([row[2:], eye[2, 2:]])]
            )
            features = extract_feat(self._warp(images, matrix.inverse()))
            pairs = zip(features, self.levels, strict=True)
            by_view.append([self._unwarp(maps, matrix, level) for maps, level in pairs])
        return tuple(
            aggregator(*zip(*level, strict=True))
            for aggregator, level in zip(self.aggregator, zip(*by_view, strict=True), strict=True)
        )

    def _warp(self, images: Tensor, image_from_view: Tensor) -> Tensor:
        height, width = self.size
        inner, view = images[..., :height, :width], images.clone()
        points, valid = self._map_points(image_from_view, _compute_cell_centres(inner, 1, 0.5))
        view[..., :height, :width] = _sample_bilinear(inner, points - 0.5) * valid
        return view

    def _unwarp(self, maps: Tensor, view_from_image: Tensor, level: Any) -> tuple[Tensor, Tensor]:
        centres = _compute_cell_centres(maps, level.stride, level.offset)
        inner = centres.minimum(centres.new_tensor(self.size[::-1]))
        points, valid = self._map_points(view_from_image, inner)
        indices = (points + centres - inner - level.offset) / level.stride
        return _sample_bilinear(maps, indices) * valid, valid

    def _map_points(self, matrix: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        centre = points.new_tensor(self.size[::-1]) / 2
        mapped = F.pad((points - centre) / centre.max(), (0, 1), value=1.0) @ matrix.T
        points = centre.max() * mapped[..., :2] / mapped[..., 2:].clamp(min=1e-4)
        return points + centre, (mapped[..., 2] > 1e-4) & (points.abs() <= centre).all(-1)


def _compute_cell_centres(maps: Tensor, stride: float, offset: float) -> Tensor:
    y, x = (torch.arange(n, dtype=maps.dtype, device=maps.device) for n in maps.shape[2:])
    return torch.stack(torch.meshgrid(x, y, indexing='xy'), -1) * stride + offset


def _sample_bilinear(maps: Tensor, indices: Tensor) -> Tensor:
    grid = (2 * indices + 1) / indices.new_tensor(maps.shape[:1:-1]) - 1
    grids = grid.expand(len(maps), -1, -1, -1)
    return F.grid_sample(maps, grids, padding_mode='border', align_corners=False)


class ReferenceAggregator(nn.Module):
    """Reference for ``ConvAggregator``.

    Args:
        views: Number of views.
        channels: Number of channels per view.
        residual: Whether to add the output to the mean of the views.
    """

    def __init__(self, views: int, channels: int, residual: bool) -> None:
        super().__init__()
        concat_channels = views * channels
        layers: list[nn.Module] = []
        for inputs, outputs, kernel_size in (
            (concat_channels, concat_channels // 2, 3),
            (concat_channels // 2, channels, 3),
            (channels, channels, 1),
        ):
            conv = nn.Conv2d(inputs, outputs, kernel_size, padding=kernel_size // 2, bias=False)
            layers += [conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
        self.layers, self.residual = nn.Sequential(*layers[:-1]), residual

    def forward(self, views: tuple[Tensor, ...], masks: tuple[Tensor, ...]) -> Tensor:
        """Aggregate N feature maps (B, C, h, w), given their (h, w) validity masks."""
        merged = self.layers(torch.cat(views, 1))
        if not self.residual:
            return merged.relu()
        return merged + sum(views) / torch.stack(masks).sum(0).clamp(min=1)


def get_base_config(model_cfg: Any) -> Any:
    """Extract the base detector's config.

    Args:
        model_cfg: Config of a ``GeoShiftDetector``.

    Returns:
        A copy without this package's keys.
    """
    keys = ('detector_type', 'homography_neck', 'precision', 'trainable', 'recompute')
    base_cfg = copy.deepcopy(model_cfg)
    for key in (*keys, 'fast_layers'):
        base_cfg.pop(key, None)
    base_cfg.type = model_cfg.detector_type
    return base_cfg


def build_reference_model(model: Any, model_cfg: Any, size: tuple[int, int]) -> Any:
    """Build the reference implementation of a model.

    Args:
        model: A ``GeoShiftDetector`` with ``ConvAggregator``.
        model_cfg: Its config.
        size: Unpadded (height, width) of every input image.

    Returns:
        A detector with the same weights, frozen parameters and training modes.
    """
    reference = MODELS.build(get_base_config(model_cfg))

    class ReferenceDetector(type(reference)):  # type: ignore[misc]
        def extract_feat(self, images: Tensor) -> tuple[Tensor, ...]:
            return self.homography_neck(images, super().extract_feat)

    reference.__class__ = ReferenceDetector
    reference.homography_neck = ReferenceNeck(model.homography_neck, size)
    reference.to(model.homography_neck.homographies)
    reference.load_state_dict(model.state_dict())
    for name, param in reference.named_parameters():
        param.requires_grad_(model.get_parameter(name).requires_grad)
    for name, module in reference.named_modules():
        module.training = model.get_submodule(name).training
    return reference
