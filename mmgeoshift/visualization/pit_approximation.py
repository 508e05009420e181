"""Piecewise approximation of PIT by homographies (Sec. 3.2, Fig. 2 and A.3 of the GeoShift paper).

Each homography is a pure scaling, as in the paper. Each canvas pixel is assigned to the homography
whose source point is nearest to PIT's. The error is that distance in frame pixels.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from ..datasets.transforms.pit_correction import compute_pit_indices, remap_image
from ..geometry.pit import PIT
from ..utils.errors import GeoShiftError
from .panels import create_image_grid, show_image

MAX_HOMOGRAPHIES = 100
_NUM_FIT_POINTS = 4000
_NUM_LLOYD_ITERS = 20


def compute_correspondences(pit: PIT) -> tuple[Tensor, Tensor]:
    """Compute the point correspondences between the PIT canvas and the frame.

    Args:
        pit: The transform.

    Returns:
        The canvas's pixel centres and their source points in the frame. Each is (x, y) in pixels
        from the optical axis, with shape (h, w, 2).
    """
    grid, centre = pit.build_canvas_grid().float(), torch.tensor(pit.size[::-1]) / 2
    return grid - pit.map_to_canvas(centre), pit.map_to_frame(grid) - centre


def assign_homographies(
    scales: Tensor, canvas_points: Tensor, frame_points: Tensor
) -> tuple[Tensor, Tensor]:
    """Assign each correspondence to the homography with the smallest error.

    Args:
        scales: ``sx, sy`` of each homography, shape (N, 2).
        canvas_points: Canvas pixels from the optical axis, shape (..., 2).
        frame_points: The corresponding frame pixels, shape (..., 2).

    Returns:
        The errors in frame pixels and the indices into ``scales``, each of shape (...).
    """
    errors = torch.full(canvas_points.shape[:-1], torch.inf)
    indices = torch.zeros_like(errors, dtype=torch.long)
    for index, scale in enumerate(scales):  # A loop limits the memory for large frames.
        error = torch.hypot(*(canvas_points / scale - frame_points).unbind(-1))
        errors, indices = torch.minimum(error, errors), indices.masked_fill(error < errors, index)
    return errors, indices


def fit_scales(canvas_points: Tensor, frame_points: Tensor) -> Iterator[Tensor]:
    """Fit an increasing number of homographies with Lloyd's algorithm.

    The first is the identity. Each new one is initialised at the point with the largest error.

    Args:
        canvas_points: Canvas pixels from the optical axis, shape (..., 2).
        frame_points: The corresponding frame pixels, shape (..., 2).

    Yields:
        ``sx, sy`` of shape (N, 2), for N = 1, 2, and so on.
    """
    order = torch.randperm(canvas_points.numel() // 2, generator=torch.Generator().manual_seed(0))
    points = [p.reshape(-1, 2)[order[:_NUM_FIT_POINTS]] for p in (canvas_points, frame_points)]
    scales = torch.ones(1, 2)
    while True:
        yield scales
        worst = assign_homographies(scales, *points)[0].argmax()
        scales = torch.cat([scales, (points[0] / points[1])[worst].nan_to_num(1, 1, 1)[None]])
        for _ in range(_NUM_LLOYD_ITERS):
            indices = assign_homographies(scales, *points)[1]
            squares, products = (
                torch.zeros_like(scales).index_add(0, indices, points[0] * p) for p in points
            )
            scales[1:] = torch.where(products > 0, squares / products, scales)[1:]


def plot_pit_approximation(
    image: np.ndarray, pit: PIT, num_homographies: int, max_homographies: int
) -> Figure:
    """Plot PIT, its approximation, and the error against the number of homographies.

    Args:
        image: BGR frame of shape (H, W, 3).
        pit: The transform for that frame.
        num_homographies: N of the approximation that is drawn.
        max_homographies: Largest N of the error curve.

    Returns:
        A figure with 3 x 3 panels.
    """
    if not 1 <= num_homographies <= max_homographies <= MAX_HOMOGRAPHIES:
        raise GeoShiftError(
            f'Expected 1 <= num_homographies <= max_homographies <= {MAX_HOMOGRAPHIES}, not '
            f'num_homographies={num_homographies} and max_homographies={max_homographies}'
        )
    points = compute_correspondences(pit)
    fits = list(islice(fit_scales(*points), max_homographies))
    figure, grid = create_image_grid(pit.canvas_size, 3, 3)
    figure.set_figheight(max(figure.get_figheight(), 7))

    scales = fits[num_homographies - 1]
    assignments = assign_homographies(scales, *points)[1]
    indices = points[0] / scales[assignments] + torch.tensor(pit.size[::-1]) / 2 - 0.5
    images = {
        'Input frame': image,
        'PIT': remap_image(image, compute_pit_indices(pit)),
        f'PIT by {num_homographies} homographies': remap_image(image, indices),
    }
    for axes, (title, panel) in zip(grid[:, 0], images.items(), strict=True):
        show_image(axes, panel)
        axes.set_title(title)

    for axes, count in zip(grid[:, 2], (1, num_homographies, max_homographies), strict=True):
        figure.colorbar(
            axes.imshow(assign_homographies(fits[count - 1], *points)[0].numpy()), shrink=0.8
        )
        axes.set(title=f'Error in pixels, N = {count}', xticks=[], yticks=[])

    assignment_axes, scale_axes, error_axes = grid[:, 1]
    colours = colormaps['tab10'](np.arange(num_homographies) % 10)
    assignment_axes.imshow(colours[assignments.numpy()])
    assignment_axes.set(title='Homography assigned to each pixel', xticks=[], yticks=[])
    scale_axes.scatter(*scales.T.numpy(), color=colours)
    scale_axes.set(title='Fitted scales', xlabel='sx', ylabel='sy')
    error_maps = (assign_homographies(fit, *points)[0] for fit in fits)
    errors = [(float(error.max()), float(error.mean())) for error in error_maps]
    error_axes.semilogy(range(1, len(fits) + 1), errors, marker='.', label=['maximum', 'mean'])
    error_axes.set(title='Error in pixels', xlabel='homographies, N')
    error_axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    error_axes.legend(frameon=False)
    return figure
