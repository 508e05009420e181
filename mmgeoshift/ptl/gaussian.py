"""Multivariate Gaussian with an online fit."""

import torch
from torch import Tensor

_MIN_VARIANCE = 1e-12  # Keeps the covariance of identical samples invertible.


class Gaussian:
    """Running mean and biased covariance of D-dimensional samples, in float64.

    Attributes:
        count: Number of samples.
        mean: (D,) mean.
    """

    def __init__(self) -> None:
        self.count = 0
        self.mean = torch.zeros(1, dtype=torch.float64)
        self._scatter = torch.zeros(1, 1, dtype=torch.float64)
        self._cholesky: Tensor | None = None

    def update(self, features: Tensor) -> None:
        """Add samples. Merging centred sums avoids cancellation when the mean is large.

        Args:
            features: (n, D) samples.
        """
        if not len(features):
            return
        features = features.cpu().double()
        batch_mean, total = features.mean(0), self.count + len(features)
        centred, delta = features - batch_mean, batch_mean - self.mean
        between_scatter = delta.outer(delta) * (self.count * len(features) / total)
        self._scatter = self._scatter + centred.T @ centred + between_scatter
        self.mean = self.mean + delta * (len(features) / total)
        self.count, self._cholesky = total, None

    def compute_covariance(self) -> Tensor:
        """Estimate the covariance with oracle approximating shrinkage (Chen et al.).

        Returns:
            (D, D) matrix, which is invertible even with fewer than D samples.
        """
        covariance = self._scatter / self.count
        variance, mean_square = covariance.diagonal().mean(), covariance.square().mean()
        divisor = (self.count + 1) * (mean_square - variance**2 / len(covariance))
        shrinkage = min(float((mean_square + variance**2) / divisor), 1.0) if divisor > 0 else 1.0
        ridge = (shrinkage * variance).clamp(min=_MIN_VARIANCE)
        return (1 - shrinkage) * covariance + torch.eye(len(covariance)) * ridge

    def compute_distances(self, features: Tensor, metric: str) -> Tensor:
        """Compute squared distances from the mean.

        Args:
            features: (n, D) points.
            metric: ``'mahalanobis'`` or ``'euclidean'``.

        Returns:
            (n,) squared distances.
        """
        offsets = (features.cpu().double() - self.mean).T
        if metric == 'mahalanobis':
            if self._cholesky is None:
                self._cholesky = torch.linalg.cholesky(self.compute_covariance())
            offsets = torch.linalg.solve_triangular(self._cholesky, offsets, upper=False)
        return offsets.square().sum(0)
