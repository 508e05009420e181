"""Plot homographies over training, and AP against N (Fig. 8 and 6 of the GeoShift paper)."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from ..geometry import IDENTITY, PARAMETER_NAMES


def plot_homographies(steps: np.ndarray, homographies: np.ndarray) -> Figure:
    """Plot each homography parameter against the iteration.

    Args:
        steps: (T,) iterations.
        homographies: (T, N, 4) values of ``sx, sy, lx, ly``.

    Returns:
        A figure with one axes per parameter. The dashed line marks the identity.
    """
    figure = Figure(figsize=(10, 6), layout='constrained')
    for index, axes in enumerate(figure.subplots(2, 2, sharex=True).flat):
        lines = axes.plot(steps, homographies[..., index], marker='.' if len(steps) < 50 else '')
        axes.axhline(IDENTITY[index], color='grey', linestyle='--', linewidth=0.8)
        axes.set_ylabel(PARAMETER_NAMES[index])
    figure.supxlabel('iteration')
    figure.legend(lines, [f'H{index}' for index in range(len(lines))], loc='outside right upper')
    return figure


def plot_ap_by_count(results: Sequence[tuple[int, float]]) -> Figure:
    """Plot AP50 against the number of homographies.

    Args:
        results: ``(N, AP50)`` of each run.

    Returns:
        A figure with one marker per run and a line through the mean of each N.
    """
    counts, scores = np.array(results).T
    ticks = np.unique(counts)
    figure = Figure(figsize=(6, 4), layout='constrained')
    axes = figure.subplots()
    axes.plot(ticks, [scores[counts == n].mean() for n in ticks], '-_', label='mean')
    axes.plot(counts, scores, 'o', label='one run')
    axes.set(xlabel='homographies, N', ylabel='AP50', xticks=ticks)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    return figure
