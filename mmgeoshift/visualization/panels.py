"""Matplotlib helpers for grids of images."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ..utils.fileio import write_atomically


def save_figure(figure: Figure, path: Path) -> None:
    """Write a figure atomically.

    Args:
        figure: The figure.
        path: Output file. Its suffix selects the format.
    """
    with write_atomically(path) as temp_path:
        figure.savefig(temp_path, dpi=110)


def create_image_grid(shape: tuple[int, ...], rows: int, columns: int) -> tuple[Figure, np.ndarray]:
    """Create a grid of axes sized for titled images.

    Args:
        shape: Shape of an image, starting with height and width.
        rows: Number of rows.
        columns: Number of columns.

    Returns:
        The figure and its (rows, columns) array of axes.
    """
    size = (5 * columns, (5 * shape[0] / shape[1] + 0.35) * rows + 0.4)
    figure = Figure(figsize=size, layout='constrained')
    return figure, figure.subplots(rows, columns, squeeze=False)


def show_image(axes: Axes, image: np.ndarray, boxes: np.ndarray | None = None) -> None:
    """Draw an image and its boxes.

    Args:
        axes: The axes to draw in.
        image: (H, W, 3) BGR image.
        boxes: (n, 4) xyxy boxes in image pixels.
    """
    axes.imshow(image[..., ::-1], extent=(0, image.shape[1], image.shape[0], 0))
    axes.set_axis_off()
    for x1, y1, x2, y2 in () if boxes is None else boxes:
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color='yellow'))
