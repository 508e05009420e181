from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from scipy.stats import chisquare

from mmgeoshift.ptl.selection import select_indices
from mmgeoshift.ptl.settings import SelectionSettings


@pytest.mark.parametrize('offset', [0, 1e5], ids=['small', 'exp underflows'])
def test_weighted_pair_frequencies_match_probabilities(offset):
    gaps, rng, sample_count = np.array([0.0, 3, 5, 9]), np.random.default_rng(0), 4000
    counts = Counter(
        tuple(select_indices(gaps + offset, 2, SelectionSettings(), rng))
        for _ in range(sample_count)
    )
    probs = np.exp(-gaps / 5) / np.exp(-gaps / 5).sum()
    pairs = list(permutations(range(4), 2))
    expected = [sample_count * probs[a] * probs[b] / (1 - probs[a]) for a, b in pairs]
    assert chisquare([counts[pair] for pair in pairs], expected).pvalue > 0.01


@pytest.mark.parametrize(
    ('strategy', 'first'), [('close', 3), ('mid', 0), ('far', 4), ('weighted', 3)]
)
def test_infinite_gap_is_selected_last(strategy, first):
    gaps = np.array([500, np.inf, 400, 1, 900, 600])
    order = select_indices(gaps, 99, SelectionSettings(strategy), np.random.default_rng(0))
    assert (order[0], order[-1], sorted(order)) == (first, 1, list(range(6)))


def test_random_strategy_is_uniform():
    rng, gaps = np.random.default_rng(0), np.array([0, 50, np.inf])
    counts = Counter(
        select_indices(gaps, 1, SelectionSettings('random'), rng)[0] for _ in range(600)
    )
    assert chisquare([counts[index] for index in range(3)]).pvalue > 0.01
