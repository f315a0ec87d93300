"""What an engineer would assemble from other libraries, for feedback in batches.

Each class is constructed from the whole problem, and takes numeric contexts.
"""

import math
from typing import Any

import numpy as np
lazy import bayesianbandits
lazy import lightgbm

from bandit_lib.core.types import FloatArray, IntArray
from tools.bench.problems import Problem

INTERCEPT_SCALE = 3.0
"""The value of the constant feature, which is above 1 to penalize the intercept less."""


def _prepend_intercept(X: FloatArray) -> FloatArray:
    return np.insert(X, 0, INTERCEPT_SCALE, axis=1)


class ContextFreeThompson:
    """Gaussian Thompson sampling, with one noise variance for all arms."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.counts, self.sums = np.ones(problem.arm_count), np.zeros(problem.arm_count)
        self.square_sum = 0.0

    def select_many(self, X: FloatArray) -> IntArray:
        """Return the best arm of one posterior draw per row."""
        variance = self.square_sum / self.counts.sum() or 1.0
        noise = self.rng.normal(size=(len(X), len(self.counts)))
        draws = self.sums / self.counts + np.sqrt(variance / self.counts) * noise
        return np.asarray(draws.argmax(axis=1))

    def update_many(self, arms: IntArray, rewards: FloatArray, X: FloatArray) -> None:
        """Add the rewards to the sufficient statistics."""
        self.counts += np.bincount(arms, minlength=len(self.counts))
        self.sums += np.bincount(arms, rewards, len(self.counts))
        self.square_sum += float(rewards @ rewards)


class RidgeUCB:
    """LinUCB on standardized rewards, with one discounted ridge regression per arm."""

    def __init__(
        self,
        problem: Problem,
        seed: int,
        ridge: float,
        bonus: float,
        half_life: float = math.inf,
    ) -> None:
        size = problem.contexts.shape[1] + 1
        self.rng = np.random.default_rng(seed)
        self.bonus = bonus
        self.half_life = half_life
        self.penalty = ridge * np.eye(size)
        self.grams = np.zeros((problem.arm_count, size, size))
        self.moments = np.zeros((problem.arm_count, size))
        self.power_sums = np.zeros(3)

    def select_many(self, X: FloatArray) -> IntArray:
        """Return the arm with the highest upper bound, or any until rewards vary."""
        _, mean, mean_square = self.power_sums / max(self.power_sums[0], 1)
        if mean_square <= mean**2:
            return self.rng.integers(len(self.grams), size=len(X))
        design = _prepend_intercept(X)
        projections = design @ np.linalg.inv(self.grams + self.penalty)
        centered = self.moments - mean * self.grams[:, 0] / INTERCEPT_SCALE
        variances = (mean_square - mean**2) * np.vecdot(projections, design)
        bounds = np.matvec(projections, centered) + self.bonus * np.sqrt(variances)
        return np.asarray(bounds.argmax(axis=0))

    def update_many(self, arms: IntArray, rewards: FloatArray, X: FloatArray) -> None:
        """Discount the statistics, and add the batch."""
        design, discount = _prepend_intercept(X), 0.5 ** (len(X) / self.half_life)
        self.grams *= discount
        self.moments *= discount
        self.power_sums += np.vander(rewards, 3, increasing=True).sum(axis=0)
        for arm in set(arms.tolist()):
            rows = design[arms == arm]
            self.grams[arm] += rows.T @ rows
            self.moments[arm] += rewards[arms == arm] @ rows


class BoostedTrees:
    """ε-greedy on one LightGBM model per arm, refitted to the last ``window`` rounds."""

    def __init__(
        self, problem: Problem, seed: int, leaf_count: int, window: int = 10**9
    ) -> None:
        self.rng, self.arm_count = np.random.default_rng(seed), problem.arm_count
        self.parameters = {
            "num_leaves": leaf_count,
            "min_data_in_leaf": 40,
            "max_bin": 63,
            "num_threads": 1,
            "verbose": -1,
        }
        self.window, self.row_count, self.next_refit = window, 0, 500.0
        self.batches: list[tuple[IntArray, FloatArray, FloatArray]] = []
        self.models: list[Any] = []

    def select_many(self, X: FloatArray) -> IntArray:
        """Return greedy arms, and uniform ones at a rate that decays to 10%."""
        arms = self.rng.integers(self.arm_count, size=len(X))
        if self.models:
            is_greedy = self.rng.random(len(X)) > max(1500 / self.row_count, 0.1)
            scores = [model.predict(X, num_threads=1) for model in self.models]
            arms[is_greedy] = np.argmax(scores, axis=0)[is_greedy]
        return arms

    def update_many(self, arms: IntArray, rewards: FloatArray, X: FloatArray) -> None:
        """Store the batch, and refit when the data have grown by a quarter."""
        self.batches.append((arms, rewards, X))
        self.row_count += len(X)
        if self.row_count < self.next_refit:
            return
        self.next_refit = self.row_count + min(self.row_count / 4, self.window / 5)
        columns = zip(*self.batches, strict=True)
        arms, rewards, X = (np.concatenate(parts)[-self.window :] for parts in columns)
        masks = (arms == arm for arm in range(self.arm_count))
        datasets = (lightgbm.Dataset(X[mask], rewards[mask]) for mask in masks)
        self.models = [lightgbm.train(self.parameters, data, 40) for data in datasets]


class BayesianBandits:
    """bayesianbandits' UCB, on rewards standardized over the whole problem."""

    def __init__(
        self, problem: Problem, seed: int, ridge: float, half_life: float = math.inf
    ) -> None:
        library: Any = bayesianbandits
        arms = [
            library.Arm(arm, learner=library.NormalRegressor(ridge, 1))
            for arm in range(problem.arm_count)
        ]
        acquisition = library.UpperConfidenceBound(samples=100)
        self.agent = library.ContextualAgent(arms, acquisition, random_seed=seed)
        self.mean, self.std = problem.rewards.mean(), problem.rewards.std()
        self.forgetting = None
        if half_life < math.inf:
            self.forgetting = library.StabilizedForgetting(0.5 ** (1 / half_life))

    def select_many(self, X: FloatArray) -> IntArray:
        """Return the agent's arm for each row."""
        return np.array(self.agent.pull(_prepend_intercept(X)))

    def update_many(self, arms: IntArray, rewards: FloatArray, X: FloatArray) -> None:
        """Decay the posteriors, and update those of the selected arms."""
        if self.forgetting is not None:
            self.agent.decay(self.forgetting, steps=len(X))
        design, targets = _prepend_intercept(X), (rewards - self.mean) / self.std
        for arm in set(arms.tolist()):
            mask = arms == arm
            self.agent.select_for_update(arm).update(design[mask], targets[mask])
