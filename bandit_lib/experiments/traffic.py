"""Environments that resemble production traffic: raw rows with simulated rewards."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.random import Generator
lazy from scipy.special import expit, logit

from bandit_lib.core.arms import ArmRegistry
from bandit_lib.core.protocols import Rounds
from bandit_lib.core.types import ArmsLike, Data, FloatArray, IntArray
from bandit_lib.experiments.contexts import read_contexts
from bandit_lib.experiments.datasets import create_customers
from bandit_lib.experiments.effects import EffectSampler
from bandit_lib.experiments.environment import (
    Environment,
    RoundBlock,
    split_steps,
)

SENTINEL = 999_999_999.0


class _TrafficEnvironment(Environment):
    """Rows drawn with replacement, and a reward function drawn anew for each run."""

    batch_size = 200

    def __init__(self, X: Data = None, *, arms: ArmsLike = 5) -> None:
        self.arms = list(ArmRegistry.from_names(arms).names)
        self.X, self.features = read_contexts(create_customers() if X is None else X)
        if self.X.ndim != 2 or not self.X.size:
            raise ValueError(f"X must be rows × features, but has shape {self.X.shape}")
        self._effects = EffectSampler.from_cells(self.X)

    def _sample_rows(self, steps: int, rng: Generator) -> Iterator[IntArray]:
        return (rng.integers(len(self.X), size=size) for size in split_steps(steps))

    def _sample_logistic_rates(self, base_rate: float, rng: Generator) -> FloatArray:
        """Return table rows × arms of rates, with shared and per-arm additive effects."""
        shared = self._effects.sample_additive(1, rng)
        per_arm = self._effects.sample_additive(len(self.arms), rng)
        intercepts = rng.normal(logit(base_rate), 0.15, len(self.arms))
        return np.asarray(expit(intercepts + 0.6 * shared + 0.5 * per_arm))


def _check_pattern(pattern: str, choices: tuple[str, ...]) -> str:
    if pattern not in choices:
        raise ValueError(f"pattern must be one of {choices}, not {pattern!r}")
    return pattern


class Clicks(_TrafficEnvironment):
    """Clicks on raw rows, with feedback in batches of 200.

    Each run draws rows of ``X`` with replacement, and chooses anew which columns matter
    and how; dates and times never do. The differences between arms are small, so use about
    40,000 steps.

    Parameters
    ----------
    X
        Any table of raw rows. By default, `datasets.create_customers`.
    pattern
        ``"linear"``: rates near 2%, logistic in a few columns. ``"threshold"``: the
        quantile bin of one column decides which arm has 4%; the others have 1%.
        ``"interaction"``: a category and the tercile of a column together decide which
        arm has 10%; the others have 4%. ``"rare"``: one arm has 0.4% and the others
        0.2%, whatever the context, which is the first six columns. Its batches have 500
        rounds, and it needs about 100,000 steps.
    arms
        A count, or the arms' names.

    Examples
    --------
    >>> X, means, rewards = bl.envs.Clicks(pattern="threshold").sample(1000, seed=0)
    >>> len(X), sorted(means[0].tolist())
    (1000, [0.01, 0.01, 0.01, 0.01, 0.04])
    """

    def __init__(
        self,
        X: Data = None,
        *,
        pattern: Literal["linear", "threshold", "interaction", "rare"] = "linear",
        arms: ArmsLike = 5,
    ) -> None:
        choices = "linear", "threshold", "interaction", "rare"
        self.pattern = _check_pattern(pattern, choices)
        super().__init__(X, arms=arms)
        if pattern == "rare":
            self.X, self.features = self.X[:, :6], self.features and self.features[:6]
            self.batch_size = 500

    def rounds(self, steps: int, rng: Generator) -> Iterator[RoundBlock]:
        rates = self._sample_rates(rng)
        for rows in self._sample_rows(steps, rng):
            yield self.X[rows], Rounds(rates, rows, rng.random(len(rows)), True)

    def _sample_rates(self, rng: Generator) -> FloatArray:
        effects, arm_count = self._effects, len(self.arms)
        if self.pattern == "linear":
            return self._sample_logistic_rates(0.02, rng)
        if self.pattern == "threshold":
            best_arms = rng.permutation(arm_count)[effects.sample_bins(arm_count, rng)]
            high, low = 0.04, 0.01
        elif self.pattern == "interaction":
            bins, codes = effects.sample_bins(3, rng), effects.sample_codes(rng)
            best_arms = rng.integers(arm_count, size=(3, codes.max() + 1))[bins, codes]
            high, low = 0.1, 0.04
        else:
            best_arms = np.full(len(self.X), rng.integers(arm_count))
            high, low = 0.004, 0.002
        return np.where(best_arms[:, None] == np.arange(arm_count), high, low)


class DriftingClicks(_TrafficEnvironment):
    """Click rates near 15% that change during a run, for about 45,000 steps.

    With ``pattern="abrupt"`` the rates are those of linear `Clicks`, redrawn near one
    third and two thirds of the run. With ``"gradual"`` each arm's dependence on the
    context rotates through one full cycle. ``X`` and ``arms`` are as for `Clicks`.
    """

    def __init__(
        self,
        X: Data = None,
        *,
        pattern: Literal["abrupt", "gradual"] = "abrupt",
        arms: ArmsLike = 5,
    ) -> None:
        self.pattern = _check_pattern(pattern, ("abrupt", "gradual"))
        super().__init__(X, arms=arms)

    def rounds(self, steps: int, rng: Generator) -> Iterator[RoundBlock]:
        if self.pattern == "abrupt":
            change_points = np.array([1, 2]) / 3 + rng.uniform(-1, 1, 2) / 15
            tables = np.stack(
                [self._sample_logistic_rates(0.15, rng) for _ in range(3)]
            )
        else:
            arm_count = len(self.arms)
            tables = np.stack(
                [self._effects.sample_additive(arm_count, rng) for _ in range(2)]
            )
        start = 0
        for rows in self._sample_rows(steps, rng):
            indices = np.arange(len(rows))
            progress = (start + indices) / steps
            if self.pattern == "abrupt":
                rates = tables[change_points.searchsorted(progress), rows]
            else:
                angles = 2 * np.pi * progress[:, None]
                effects = np.cos(angles) * tables[0, rows]
                effects += np.sin(angles) * tables[1, rows]
                rates = expit(logit(0.15) + 0.6 * effects)
            yield self.X[rows], Rounds(rates, indices, rng.random(len(rows)), True)
            start += len(rows)


class Revenue(_TrafficEnvironment):
    """A conversion near 5% times a log-normal amount, for about 40,000 steps.

    Conversion rates depend on the context as in linear `Clicks`. Each arm has its own
    mean amount, near 40. ``X`` and ``arms`` are as for `Clicks`.
    """

    def rounds(self, steps: int, rng: Generator) -> Iterator[RoundBlock]:
        rates = self._sample_logistic_rates(0.05, rng)
        mean_amounts = 40 * rng.lognormal(0, 0.2, len(self.arms))
        means, log_std = rates * mean_amounts, 1.2
        for rows in self._sample_rows(steps, rng):
            shape = len(rows), len(self.arms)
            amounts = mean_amounts * rng.lognormal(-(log_std**2) / 2, log_std, shape)
            rewards = amounts * (rng.random(shape) < rates[rows])
            yield self.X[rows], Rounds(means, rows, rewards - means[rows], False)


class Corrupted(_TrafficEnvironment):
    """Gaussian rewards near 5, with faults in the data, for about 10,000 steps.

    One numeric cell in 1,000 is replaced by 999,999,999, and one reward in 2,000 is
    multiplied by 1,000. Regret is measured on the uncorrupted means, which are additive in
    a few columns. Batches have 50 rounds. ``X`` and ``arms`` are as for `Clicks`.
    """

    batch_size = 50

    def rounds(self, steps: int, rng: Generator) -> Iterator[RoundBlock]:
        means = 5 + self._effects.sample_additive(len(self.arms), rng)
        columns = self._effects.numeric_indices
        for rows in self._sample_rows(steps, rng):
            X, shape = self.X[rows], (len(rows), len(self.arms))
            is_sentinel = rng.random((len(rows), len(columns))) < 1 / 1000
            X[:, columns] = np.where(is_sentinel, SENTINEL, X[:, columns])
            rewards = rng.normal(means[rows])
            rewards[rng.random(shape) < 1 / 2000] *= 1000
            yield X, Rounds(means, rows, rewards - means[rows], False)
