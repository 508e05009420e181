"""The styles of gained and lost boxes, and a small picture of one frame before and after."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.patheffects import withStroke

from ..evaluation.frame_comparison import BoxStatus, FrameComparison
from .panels import save_figure, show_image


class BoxStyle(NamedTuple):
    """A box's colour, the prefix that tells its score apart without colour, and its legend."""

    color: str
    prefix: str
    description: str


BOX_STYLES: dict[BoxStatus, BoxStyle] = {
    'kept': BoxStyle('#7dd3fc', '', 'detected by both'),
    'gained': BoxStyle('#4ade80', 'new ', 'gained'),
    'lost': BoxStyle('#ff5c7a', 'lost ', 'lost'),
    'false-positive': BoxStyle('#fbbf24', 'FP ', 'false positive'),
    'missed': BoxStyle('#e5e7eb', '', 'missed by both'),
}
_WIDTH_INCHES = 8


def save_before_after(
    path: Path, image: np.ndarray, frame: FrameComparison, titles: Sequence[str]
) -> None:
    """Draw a frame twice, one above the other, cropped to the rows that have boxes.

    Args:
        path: The output file. Its suffix selects the format.
        image: The frame, 8-bit BGR of shape (H, W, 3).
        frame: Its marked boxes.
        titles: The titles of the upper and the lower picture.
    """
    height, width = image.shape[:2]
    all_boxes = [*frame.before, *frame.after]
    rows = [y for box in all_boxes for y in box.bbox[1::2]] or [0, height]
    top, bottom = max(0, min(rows) - height / 6), min(height, max(rows) + height / 8)
    size = _WIDTH_INCHES, 2 * _WIDTH_INCHES * (bottom - top) / width + 1
    figure = Figure(figsize=size, layout='constrained')
    sides = frame.before, frame.after_with_lost
    for axes, title, boxes in zip(figure.subplots(2), titles, sides, strict=True):
        show_image(axes, image)
        axes.set_ylim(bottom, top)
        axes.set_title(title, loc='left')
        for (x1, y1, x2, y2), status, score, _ in boxes:
            color, prefix, _ = BOX_STYLES[status]
            line = dict(fill=False, color=color, lw=1.5, ls=':' if score is None else '-')
            axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1)).set(**line)
            if score is not None:
                text = axes.text((x1 + x2) / 2, y1, f'{prefix}{score:.2f}', color=color, size=8)
                outline = withStroke(linewidth=2, foreground='black')
                text.set(ha='center', va='bottom', in_layout=False, path_effects=[outline])
    handles = [
        Patch(color=style.color, label=style.description)
        for status, style in BOX_STYLES.items()
        if any(box.status == status for box in all_boxes)
    ]
    figure.legend(handles=handles, loc='outside lower left', ncols=len(BOX_STYLES), frameon=False)
    save_figure(figure, path)
