"""Draw the detections of several models on the same frames, side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from .panels import create_image_grid, save_figure, show_image

Panel = tuple[np.ndarray, np.ndarray]
"""An (H, W, 3) BGR image and (n, 4) xyxy boxes in its pixels."""


def save_comparison(path: Path, title: str, columns: Mapping[str, Sequence[Panel]]) -> None:
    """Write a grid with one column per model and one row per frame.

    Args:
        path: Output file. Its suffix selects the format.
        title: Title of the figure.
        columns: One panel per frame, by column heading.
    """
    first_column = next(iter(columns.values()))
    figure, grid = create_image_grid(first_column[0][0].shape, len(first_column), len(columns))
    figure.suptitle(title)
    for column, (heading, panels) in zip(grid.T, columns.items(), strict=True):
        column[0].set_title(heading)
        for axes, panel in zip(column, panels, strict=True):
            show_image(axes, *panel)
    save_figure(figure, path)
