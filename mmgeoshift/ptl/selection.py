"""Sample pool images by their domain gap."""

import numpy as np

from .settings import SelectionSettings


def select_indices(
    gaps: np.ndarray, count: int, settings: SelectionSettings, rng: np.random.Generator
) -> list[int]:
    """Sample without replacement. Infinite gaps come last, except with strategy ``random``.

    Args:
        gaps: (n,) domain gaps.
        count: Maximum number of indices.
        settings: The strategy and its temperature.
        rng: Source of randomness.

    Returns:
        Distinct indices into ``gaps``, in the order of sampling.
    """
    shuffled = rng.permutation(len(gaps))  # Breaks ties.
    if settings.strategy == 'random':
        return shuffled[:count].tolist()
    gaps = gaps[shuffled]
    finite = np.isfinite(gaps)
    if settings.strategy == 'weighted':
        # Gumbel top-k samples in proportion to exp(-gap / tau), and cannot underflow.
        keys = gaps / settings.tau - rng.gumbel(size=len(gaps))
    elif settings.strategy == 'mid':
        keys = np.abs(gaps.argsort(kind='stable').argsort() - (finite.sum() - 1) / 2)
    else:
        keys = gaps if settings.strategy == 'close' else -gaps
    return shuffled[np.where(finite, keys, np.inf).argsort(kind='stable')[:count]].tolist()
