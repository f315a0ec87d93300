# Exported from chapters/06_kmtl_ucb.ipynb.
# Edit it there, and run `make refresh`.
"""The reward model of KMTL-UCB: a regression, its weights and its estimated K_Z."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bandit_lib.core.transaction import PendingUpdate
from bandit_lib.core.types import FloatArray, IntArray, Kernel
from bandit_lib.models.compressed_ridge import NystromKernelRidge, compress_model
from bandit_lib.models.discounting import compute_discount, discount_regression
from bandit_lib.models.embeddings import MeanEmbeddings
from bandit_lib.models.kernel_ridge import (
    KernelRidge,
    Regression,
    append_arm,
    check_point_count,
)
from bandit_lib.persistence.declaration import serializable


@serializable("config.kmtl", budget=">=2", estimate_every=">0", half_life=">0")
class KMTLConfig(NamedTuple):
    """The arguments of `KMTLUCB` that control an update."""

    weighted: bool
    budget: int | None
    embedding: Kernel | None
    similarity_gamma: float
    estimate_every: int
    half_life: float | None


@serializable(
    "model.kmtl",
    ridge=">0",
    pull_counts="arms >=0",
    embeddings="t=*",
    step_progress=">=0",
)
@dataclass(frozen=True, eq=False)
class KMTLModel:
    """A `RewardModel` whose variance is the squared confidence width s²."""

    config: KMTLConfig
    ridge: float
    regression: Regression
    pull_counts: FloatArray  # the sum of each arm's weights
    embeddings: MeanEmbeddings | None  # None if K_Z is fixed
    step_progress: float = 0.0  # the weight received since the last discount step

    def predict(self, X: FloatArray, arms: IntArray) -> tuple[FloatArray, FloatArray]:
        mean, variance = self.regression.predict(X, arms)
        return mean, variance / self.ridge

    def prepare_update(
        self, arm: int, reward: float, x: FloatArray
    ) -> PendingUpdate[Self]:
        arms, rewards = np.array([arm]), np.array([reward])
        return PendingUpdate(self.with_batch(arms, rewards, x[None], np.ones(1)))

    def with_batch(
        self, arms: IntArray, rewards: FloatArray, X: FloatArray, weights: FloatArray
    ) -> Self:
        model, budget = self, self.config.budget
        if half_life := self.config.half_life:
            factor, weights, progress = compute_discount(
                weights, self.step_progress, half_life
            )
            model = self._discount(factor) if factor < 1 else self
            model, rows = replace(model, step_progress=progress), weights > 0
            arms = arms[rows]
            rewards = rewards[rows]
            X = X[rows]
            weights = weights[rows]
        while len(arms):
            if budget and len(model.regression) == budget:
                full = model._reweight(model.regression, model.pull_counts)
                assert isinstance(full, KernelRidge)
                compressed = compress_model(full, budget * 4 // 5)
                model = replace(model, regression=compressed, embeddings=None)
            count = budget - len(model.regression) if budget else len(arms)
            batch = arms[:count], rewards[:count], X[:count], weights[:count]
            model = model._append(*batch)
            arms, rewards = arms[count:], rewards[count:]
            X, weights = X[count:], weights[count:]
        return model

    def with_arm(self, K_Z: FloatArray) -> Self:
        """Return the model with the last arm of ``K_Z`` added."""
        regression = append_arm(self.regression, K_Z, self.ridge)
        pull_counts = np.append(self.pull_counts, 0)
        return replace(self, regression=regression, pull_counts=pull_counts)

    def _reweight(self, regression: Regression, pull_counts: FloatArray) -> Regression:
        if not self.config.weighted:
            return regression
        return replace(regression, noise=self.ridge * np.maximum(pull_counts, 1))

    def _append(
        self, arms: IntArray, rewards: FloatArray, X: FloatArray, weights: FloatArray
    ) -> Self:
        config, regression, embeddings = self.config, self.regression, self.embeddings
        N = len(self.pull_counts)
        pull_counts = self.pull_counts + np.bincount(arms, weights, N)
        if embeddings is not None:
            check_point_count(len(regression) + len(arms))
            assert isinstance(regression, KernelRidge)
            kernel = config.embedding or regression.kernel
            # Of the estimates that fall within this batch, only the last has any effect.
            remainder = (len(regression) + len(arms)) % config.estimate_every
            split = max(len(arms) - remainder, 0)
            head = arms[:split], X[:split], weights[:split]
            tail = arms[split:], X[split:], weights[split:]
            if split:
                embeddings = embeddings.append(kernel, *head, N)
                K_Z = embeddings.compute_similarity(config.similarity_gamma)
                regression = replace(regression, similarity=K_Z)
            embeddings = embeddings.append(kernel, *tail, N)
        if not isinstance(regression, NystromKernelRidge):
            regression = self._reweight(regression, pull_counts)
        regression = regression.with_batch(arms, rewards, X, weights)
        state = regression, pull_counts, embeddings, self.step_progress
        return type(self)(config, self.ridge, *state)

    def _discount(self, factor: float) -> Self:
        regression, pull_counts = self.regression, factor * self.pull_counts
        if not isinstance(regression, NystromKernelRidge):
            regression = self._reweight(regression, pull_counts)
        regression, embeddings = discount_regression(regression, factor), None
        if self.embeddings is not None:
            assert isinstance(regression, KernelRidge)
            kernel, X = self.config.embedding or regression.kernel, regression.X.array
            points = regression.arms.array, X, regression.point_weights.array
            empty = MeanEmbeddings.create_empty(X.shape[1])
            embeddings = empty.append(kernel, *points, len(pull_counts))
        return replace(
            self, regression=regression, pull_counts=pull_counts, embeddings=embeddings
        )
