"""A sparse Gaussian process: a Bayesian linear model whose Nyström features can grow."""

import math
import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from bandit_lib.core.transaction import PendingUpdate
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.models.bayesian_linear import BayesianLinearModel
from bandit_lib.models.likelihoods import (
    Moments,
    concatenate_moments,
)
from bandit_lib.models.nystrom import LANDMARK_TOLERANCE, NystromFeatureMap
from bandit_lib.persistence.declaration import Sizes, require, serializable


def _check_arms(model: SparseGaussianProcess, sizes: Sizes) -> None:
    nystrom, count = model.feature_map, model.arm_count
    require((nystrom.arms < count).all(), f"the landmarks' arms must be < {count}")
    is_valid = not (nystrom.is_shared and model.likelihood.outcomes)
    require(is_valid, "outcomes needs a head for each arm, so rho must be 0")


@serializable("model.sparse_gp", pull_counts="* >=0", check=_check_arms)
@dataclass(frozen=True, eq=False)
class SparseGaussianProcess(BayesianLinearModel):
    """A `BayesianLinearModel` that adds landmarks until its feature map is full."""

    feature_map: NystromFeatureMap
    pull_counts: IntArray  # of each arm, and then a 0 for the prior

    @property
    def arm_count(self) -> int:
        """The number of arms that have their own index."""
        return len(self.pull_counts) - 1

    def predict_marginal(self, X: FloatArray, arms: IntArray) -> Moments:
        """Return `predict_latent`, computed in blocks."""
        return concatenate_moments(
            [self.predict_latent(block, arms) for block in self.split_batch(X, arms)]
        )

    def split_batch(self, X: FloatArray, arms: IntArray) -> list[FloatArray]:
        """Split a batch into blocks whose features fit in the processor's cache."""
        per_arm = self.feature_map.is_shared or X.shape[1] > 1
        size = max(1, 512 // len(arms)) if per_arm else 256
        return [X[start : start + size] for start in range(0, len(X), size)]

    def prepare_update(
        self, arm: int, reward: float, x: FloatArray
    ) -> PendingUpdate[Self]:
        nystrom, landmark_count = self.feature_map, len(self.feature_map.arms)
        Phi, residuals = nystrom.transform(x[None], np.array([arm]))
        model, phi, residual = self, Phi[0], residuals.item()
        tolerance = LANDMARK_TOLERANCE * nystrom.prior.noise_variance
        tolerance += 1e-8 * (phi @ phi)
        if landmark_count < nystrom.capacity and residual > tolerance:
            phi[landmark_count] = math.sqrt(residual)
            model = replace(self, feature_map=nystrom.with_landmark(arm, x))
        counts = self.pull_counts
        count_pull = partial(operator.setitem, counts, arm, counts[arm] + 1)
        return PendingUpdate(model, (model._prepare_row(arm, reward, Phi), count_pull))

    def with_batch(
        self, arms: IntArray, rewards: FloatArray, X: FloatArray, weights: FloatArray
    ) -> Self:
        model, start, nystrom = self, 0, self.feature_map
        if len(nystrom.arms) < nystrom.capacity and np.all(weights == 1):
            # One by one, as `prepare_update` would, while landmarks can be added.
            model = super().with_batch(arms[:0], rewards[:0], X[:0], weights[:0])
            model = replace(model, pull_counts=self.pull_counts.copy())
            start = min(len(arms), nystrom.capacity)
            for row in range(start):
                model = model.prepare_update(
                    arms.item(row), rewards.item(row), X[row]
                ).apply()
        rest = arms[start:], rewards[start:], X[start:], weights[start:]
        counts = self.pull_counts + np.bincount(arms, minlength=len(self.pull_counts))
        return replace(BayesianLinearModel.with_batch(model, *rest), pull_counts=counts)

    def with_arm(self, count: int = 1) -> Self:
        return replace(
            super().with_arm(count), pull_counts=np.pad(self.pull_counts, (0, count))
        )
