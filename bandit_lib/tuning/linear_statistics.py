"""The sufficient statistics of a regression for each arm, and the posterior from them."""

from typing import NamedTuple

import numpy as np

from bandit_lib.core.grouping import group_rows
from bandit_lib.core.types import BoolArray, FloatArray, IntArray
from bandit_lib.features.scaling import Scaling
from bandit_lib.linalg.lapack import compute_inverse_cholesky
from bandit_lib.persistence.declaration import serializable

RIDGE_GRID = 2.0 ** np.arange(21)
EVIDENCE_TOLERANCE = 2.0
"""The smallest ridge wins whose loss, -2 ln(marginal likelihood), is so near the best."""
INDICATOR_STD = 0.5
"""The scale of every indicator. Its own deviation would leave a rare level unpenalized."""


class Posterior(NamedTuple):
    """A head for each arm and one for the prior, as in `BayesianLinearModel`."""

    covariance_factors: FloatArray
    weights: FloatArray
    degrees_of_freedom: float


def compute_totals(rewards: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the weighted sums Σ1, Σr and Σr²."""
    return np.array([weights.sum(), weights @ rewards, weights @ rewards**2])


@serializable("linear_statistics", moments="arms p+1 p", totals="3")
class LinearStatistics(NamedTuple):
    """Weighted sums over the rewards r, less the prior mean, and their features φ."""

    moments: FloatArray  # arms × (p + 1) × p: Σφφᵀ above Σrφ
    totals: FloatArray  # Σ1, Σr and Σr² over all arms

    def with_batch(
        self, arms: IntArray, rewards: FloatArray, Phi: FloatArray, weights: FloatArray
    ) -> LinearStatistics:
        """Return the statistics with these rows added."""
        moments, roots = self.moments.copy(), np.sqrt(weights)
        Phi, targets = Phi * roots[:, None], rewards * roots
        for arm, rows in group_rows(arms):
            block = Phi.take(rows, axis=0)
            moments[arm, :-1] += block.T @ block
            moments[arm, -1] += targets[rows] @ block
        return LinearStatistics(moments, self.totals + compute_totals(rewards, weights))

    def with_features(self, kept: IntArray, p: int) -> LinearStatistics:
        """Return statistics of the features ``kept``, then of new ones that have been 0."""
        size = len(kept)
        if size == p == self.moments.shape[2]:
            return self
        moments = np.zeros((len(self.moments), p + 1, p))
        columns = self.moments[:, :, kept]
        moments[:, :size, :size] = columns[:, kept]
        moments[:, -1, :size] = columns[:, -1]
        return self._replace(moments=moments)

    def fit_ridge(self, ridge: float) -> Posterior:
        """Return the posterior under the penalty ``ridge`` on φ itself."""
        p = self.moments.shape[2]
        return Posterior(*self._solve_heads(np.eye(p) / np.sqrt(ridge), 0.0), float(p))

    def fit_standardized(self, is_indicator: BoolArray, should_tune: bool) -> Posterior:
        """Return the posterior around the mean reward, with standardized features.

        The penalty is 1, but with ``should_tune`` marginal likelihood chooses the slopes'.
        """
        pooled = self.moments.sum(axis=0) / self.totals[0]
        std = np.sqrt(np.maximum(pooled.diagonal() - pooled[0] ** 2, 0))
        std[1:][is_indicator] = INDICATOR_STD
        scaling = Scaling.from_moments(pooled[0], std)
        # M maps φ to standardized features. A constant feature gets a row of zeros.
        M = np.diag(scaling.weights)
        M[:, 0] = -scaling.center * scaling.weights
        M[0, 0], mean_reward = 1, float(pooled[-1, 0])
        ridge, degrees_of_freedom = (
            self._select_ridge(M, mean_reward) if should_tune else (1.0, float(len(M)))
        )
        M[1:] /= np.sqrt(ridge)
        return Posterior(*self._solve_heads(M, mean_reward), degrees_of_freedom)

    def _transform_moments(
        self, M: FloatArray, mean_reward: float
    ) -> tuple[IntArray, FloatArray, FloatArray]:
        """Return the arms with rewards, and their Σzzᵀ and Σ(r - mean)z for z = Mφ."""
        arms = np.flatnonzero(self.moments[:, 0, 0])
        moments = self.moments[arms]
        return (
            arms,
            M @ moments[:, :-1] @ M.T,
            (moments[:, -1] - mean_reward * moments[:, 0]) @ M.T,
        )

    def _select_ridge(self, M: FloatArray, mean_reward: float) -> tuple[float, float]:
        """Return the penalty on the slopes, and an arm's effective degrees of freedom."""
        _, G, b = self._transform_moments(M, mean_reward)
        count, total, squares = self.totals.tolist()
        # Integrate out each arm's intercept.
        precisions, sums = G[:, :1, 0] + 1, G[:, 1:, 0]
        squares -= total * mean_reward + np.sum(b[:, :1] ** 2 / precisions)
        if count <= len(M) or squares <= 0:
            return 1.0, float(len(M))
        spectra, vectors = np.linalg.eigh(
            G[:, 1:, 1:] - sums[:, :, None] * (sums / precisions)[:, None]
        )
        projections = np.vecmat(
            b[:, 1:] - sums * b[:, :1] / precisions, vectors
        ).ravel()
        spectra = np.maximum(spectra.ravel(), 0)
        ridges = RIDGE_GRID[:, None]
        unexplained = 1 - (projections**2 / squares / (spectra + ridges)).sum(axis=1)
        # Twice the negative log marginal likelihood, with the noise variance profiled out.
        losses = count * np.log(np.maximum(unexplained, 1e-12)) + np.log1p(
            spectra / ridges
        ).sum(axis=1)
        ridge = float(
            RIDGE_GRID[np.argmax(losses <= losses.min() + EVIDENCE_TOLERANCE)]
        )
        return ridge, 1 + float(np.sum(spectra / (spectra + ridge))) / len(G)

    def _solve_heads(
        self, M: FloatArray, mean_reward: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return all factors and weights under a standard normal prior on Mφ's weights."""
        head_count, p = len(self.moments) + 1, len(M)
        factors, weights = np.tile(M, (head_count, 1, 1)), np.zeros((head_count, p))
        weights[:, 0] = mean_reward
        arms, G, b = self._transform_moments(M, mean_reward)
        # The relative term outweighs rounding errors, which could make G indefinite.
        diagonals = np.einsum("aii->ai", G)
        diagonals[:] = diagonals * (1 + 1e-13) + 1
        for precision in G:
            precision[:] = compute_inverse_cholesky(precision)
        factors[arms] = S = G @ M
        weights[arms] += np.vecmat(np.matvec(G, b), S)
        return factors, weights
