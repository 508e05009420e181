"""Plot the views of a frame and their unwarped feature maps (Fig. 7 of the GeoShift paper)."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from ..geometry import PARAMETER_NAMES, unwarp_features, warp_images
from ..geometry.boxes import Size
from ..models import FeatureLevel
from ..utils.errors import GeoShiftError
from .comparison import Panel
from .panels import create_image_grid, show_image


@dataclass(frozen=True)
class ViewFeatures:
    """The channel-wise maxima of one feature level, in the frame of the unwarped image.

    Attributes:
        size: Height and width of the detector's input, without padding.
        level: The level's stride and offset.
        homographies: (N, 4) values of ``sx, sy, lx, ly``.
        views: (N, h, w) maps of the views. NaN marks a cell outside the view.
        aggregated: (h, w) map of the aggregator's output.
    """

    size: Size
    level: FeatureLevel
    homographies: Tensor
    views: Tensor
    aggregated: Tensor


@torch.no_grad()
def extract_view_features(
    model: Any, batch: dict[str, Any], size: Size, level_index: int
) -> ViewFeatures:
    """Run a detector on one image, and extract one level's feature maps.

    Args:
        model: A ``GeoShiftDetector``.
        batch: The test pipeline's output for one image.
        size: Height and width of the resized image, without padding.
        level_index: Feature level. 0 is the finest.

    Returns:
        The maps, on the CPU.
    """
    neck, outputs = model.homography_neck, list[Tensor]()
    if not 0 <= level_index < len(neck.levels):
        raise GeoShiftError(f'level must be from 0 to {len(neck.levels) - 1}, got {level_index}')
    with neck.register_forward_hook(lambda _, inputs, feats: outputs.append(feats[level_index])):
        model.test_step(batch)
    inputs, level = model.data_preprocessor(batch)['inputs'], neck.levels[level_index]
    sizes, params = torch.tensor([size], device=inputs.device), neck.homographies.detach()
    feats = model.backbone(warp_images(inputs, sizes, params)[0])
    feat = (model.neck(feats) if model.with_neck else feats)[level_index]
    unwarped, mask = unwarp_features(feat[None], sizes, params, level.stride, level.offset)
    views = unwarped.masked_fill(~mask, torch.nan)[0].amax(1)
    return ViewFeatures(size, level, params.cpu(), views.cpu(), outputs[0][0].amax(0).cpu())


def plot_view_features(detections: Panel, maps: ViewFeatures) -> Figure:
    """Plot the detections beside the aggregator's map, then each view beside its map.

    Args:
        detections: The original image and its detections.
        maps: The result of ``extract_view_features`` for that image.

    Returns:
        A figure with N + 1 rows and 2 columns.
    """
    height, width = maps.size
    image = torch.from_numpy(cv2.resize(detections[0], (width, height), None, 0, 0, cv2.INTER_AREA))
    views = warp_images(image.movedim(2, 0)[None], torch.tensor([maps.size]), maps.homographies)
    figure, (top, *rows) = create_image_grid(maps.size, len(maps.views) + 1, 2)
    show_image(top[0], *detections)
    top[0].set_title('Detections')
    top[1].set_title(f'After the aggregator, at stride {maps.level.stride:g}')
    origin = maps.level.offset - maps.level.stride / 2
    y_max, x_max = (origin + maps.level.stride * cells for cells in maps.aggregated.shape)
    extent = (origin, x_max, y_max, origin)
    figure.colorbar(top[1].imshow(maps.aggregated.numpy(), extent=extent), shrink=0.9)
    # The views share one colour scale, so that their activations are comparable.
    vmin, vmax = np.nanmin(maps.views.numpy()), np.nanmax(maps.views.numpy())
    for index, (left, right) in enumerate(rows):
        show_image(left, views[0, index].movedim(0, 2).round().byte().numpy())
        values = zip(PARAMETER_NAMES, maps.homographies[index].tolist(), strict=True)
        left.set_title(f'H{index}: ' + ', '.join(f'{name} {value:.2f}' for name, value in values))
        right.set_title(f'Features of H{index}, unwarped')
        heatmap = right.imshow(maps.views[index].numpy(), extent=extent, vmin=vmin, vmax=vmax)
        figure.colorbar(heatmap, shrink=0.9)
    for _, axes in (top, *rows):
        axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[], facecolor='lightgrey')
    return figure
