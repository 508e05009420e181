import numpy as np
import pytest
import torch
from scipy.spatial.distance import mahalanobis, sqeuclidean
from sklearn.covariance import OAS

from mmgeoshift.ptl.gaussian import Gaussian


@pytest.mark.parametrize('count', [5, 400], ids=['singular', 'full rank'])
def test_online_fit_matches_scikit_learn_and_scipy(count):
    rng = np.random.default_rng(0)
    samples = 1e6 + rng.normal(size=(count, 12)) @ rng.normal(size=(12, 12))
    gaussian, reference = Gaussian(), OAS().fit(samples)
    for batch in np.split(samples, [1, 1, 4]):
        gaussian.update(torch.from_numpy(batch))
    np.testing.assert_allclose(gaussian.mean, reference.location_, rtol=1e-14)
    np.testing.assert_allclose(gaussian.compute_covariance(), reference.covariance_, atol=1e-7)

    points, mean = 1e6 + rng.normal(size=(3, 12)), reference.location_
    expected = dict(
        mahalanobis=[mahalanobis(p, mean, reference.precision_) ** 2 for p in points],
        euclidean=[sqeuclidean(p, mean) for p in points],
    )
    for metric, distances in expected.items():
        np.testing.assert_allclose(
            gaussian.compute_distances(torch.from_numpy(points), metric), distances, 1e-6
        )


def test_distances_are_ordered_with_zero_covariance():
    gaussian = Gaussian()
    gaussian.update(torch.ones(4, 3))
    same, near, far = gaussian.compute_distances(
        torch.tensor([1, 1.1, 2])[:, None].expand(3, 3), 'mahalanobis'
    )
    assert 0 == same < near < far < torch.inf
