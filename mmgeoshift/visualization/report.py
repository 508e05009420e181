"""Write the HTML report of an adaptation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, ScalarFormatter

from ..evaluation.frame_comparison import FrameComparison
from .before_after import BOX_STYLES
from .page import encode_figure, encode_image, write_page


@dataclass(frozen=True)
class Example:
    """A frame with the boxes of two detectors.

    Args:
        name: The frame's name.
        image: The frame, 8-bit BGR of shape (H, W, 3).
        boxes: The marked boxes, in its pixels.
    """

    name: str
    image: np.ndarray
    boxes: FrameComparison


@dataclass(frozen=True)
class Gallery:
    """The frames that a report embeds.

    Args:
        footage: An 8-bit BGR frame of the footage, on which the views are drawn.
        score_thrs: The name and the score threshold of the two detectors that are compared.
        classes: The class names, by label.
        best: The frames that improve most.
        worst: The frames that improve least, or get worse.
    """

    footage: np.ndarray
    score_thrs: Sequence[tuple[str, float]]
    classes: Sequence[str]
    best: Sequence[Example]
    worst: Sequence[Example]


def write_report(path: Path, summary: Mapping[str, Any], gallery: Gallery | None) -> None:
    """Write a self-contained HTML page.

    Args:
        path: The output file.
        summary: The content of summary.json.
        gallery: The frames to embed, if any.
    """
    context = dict(gallery=gallery, encode_image=encode_image, box_styles=BOX_STYLES)
    write_page(path, 'report.html', summary, histogram=_plot_sizes(summary['evidence']), **context)


def _plot_sizes(evidence: Mapping[str, Any]) -> str:
    reference_size, sizes = evidence['detector_object_size'], evidence['object_sizes']
    all_sizes = [reference_size, *sizes]
    figure = Figure(figsize=(9, 2.6), layout='constrained')
    axes = figure.subplots()
    edges = np.geomspace(min(all_sizes) / 1.5 + 0.01, max(all_sizes) * 1.5, 30)
    axes.hist(sizes, edges.tolist(), color='#3b73b9', label='objects in the target')
    axes.axvline(reference_size, color='#c2410c', label='reference size of the detector')
    axes.set_xscale('log', base=2)
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
    axes.set(xlabel='size in pixels, at the stock test size', ylabel='objects')
    axes.legend(frameon=False)
    return encode_figure(figure)
