"""Write the report.html of a PTL run, with Figures 2 to 4 of the paper's supplement."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from ..datasets.io.coco import describe_unmatched
from .page import encode_figure, encode_image, write_page

Stages = Sequence[Mapping[str, Any]]


def write_ptl_report(
    path: Path,
    summary: Mapping[str, Any],
    crop_pairs: Mapping[str, Sequence[tuple[np.ndarray, np.ndarray]]],
) -> None:
    """Write the report.

    Args:
        path: Output file.
        summary: The content of summary.json.
        crop_pairs: By stage name, (h, w, 3) BGR crops from before and after the translation.
    """
    stages = [dict(stage, name=stage['name'].replace('_', ' ')) for stage in summary['stages']]
    with_ap = [stage for stage in stages if 'ap50' in stage]
    with_cameras = [s for s in stages if any(image['camera'] for image in s.get('chosen', ()))]
    write_page(
        *(path, 'ptl_report.html', summary),
        stages=stages,
        unmatched_sentences=describe_unmatched(summary.get('unmatched_categories', {})),
        scores=len(with_ap) > 1 and _render_plot(_plot_ap50, with_ap),
        gaps=_render_plot(_plot_gaps, [stage for stage in stages if stage.get('gaps')]),
        cameras=_render_plot(_plot_cameras, with_cameras),
        crop_pairs=crop_pairs,
        encode_image=encode_image,
    )


def _render_plot(plot: Callable[[Any, Stages], None], stages: Stages) -> str | None:
    if not stages:
        return None
    figure = Figure(figsize=(9, 3), layout='constrained')
    plot(figure.subplots(), stages)
    return encode_figure(figure)


def _zip_colors(stages: Stages) -> Iterator[tuple[Mapping[str, Any], np.ndarray]]:
    return zip(stages, colormaps['viridis'](np.linspace(0, 0.85, len(stages))), strict=True)


def _plot_ap50(axes: Any, stages: Stages) -> None:
    axes.plot([s['name'] for s in stages], [s['ap50'] for s in stages], 'o-', color='#3b73b9')
    axes.set(ylabel='AP50')


def _plot_gaps(axes: Any, stages: Stages) -> None:
    limit = np.quantile(np.concatenate([stage['gaps'] for stage in stages]), 0.98) + 0.01
    for stage, color in _zip_colors(stages):
        gaps, edges = np.minimum(stage['gaps'], limit), np.linspace(0, limit, 30)
        axes.hist(gaps, edges, histtype='step', lw=2, color=color, label=stage['name'])
    axes.set(xlabel='domain gap (the last bin includes larger values)', ylabel='pool images')
    axes.legend(frameon=False)


def _plot_cameras(axes: Any, stages: Stages) -> None:
    for stage, color in reversed(list(_zip_colors(stages))):
        cameras = [image['camera'] for image in stage['chosen'] if image['camera']]
        positions, counts = np.unique(cameras, axis=0, return_counts=True)
        axes.scatter(*positions.T, s=30 * counts, alpha=0.6, color=color, label=stage['name'])
    axes.set(xlabel='altitude', ylabel='radius')
    axes.figure.legend(loc='outside right upper', frameon=False, reverse=True)
