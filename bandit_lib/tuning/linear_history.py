"""The history of `LinUCB`: statistics of its earlier rows, and its recent rows whole.

Clipping bounds and levels are fitted to a block of rows before the block is *folded* into
the statistics. Until then, each refit can revise how an outlier was clipped.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bandit_lib.core.limits import check_memory
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.features.columns import ColumnType
from bandit_lib.models.bayesian_linear import BayesianLinearModel
from bandit_lib.models.column_features import (
    LEVEL,
    ColumnFeatureMap,
    check_outputs,
    compute_column_features,
)
from bandit_lib.models.likelihoods import GaussianLikelihood
from bandit_lib.persistence.declaration import serializable
from bandit_lib.tuning.column_selection import extend_bounds, select_outputs
from bandit_lib.tuning.linear_statistics import LinearStatistics
from bandit_lib.tuning.reward_bounds import RewardSummary, clip_rewards

ARM, REWARD, WEIGHT, TIME, CONTEXT = range(5)
"""The fields of a row. Its time is its number among the rewards, and its context is last."""
MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 256, 4096
RETAINED_ROWS = 64
"""The number of the most extreme rewards that stay unfolded. If more like them arrive,
the bounds widen, and they count in full."""
REFITS_PER_HALF_LIFE = 8


def check_model_size(arm_count: int, p: int) -> None:
    """Raise ValueError if ``p`` features for each arm would exceed the memory limit."""
    advice = "Use fewer features or arms, or AutoKMTL, which keeps to a budget."
    check_memory(2 * arm_count * p**2, "LinUCB's model", advice)


def get_refit_interval(half_life: float | None) -> int:
    """Return the most rewards between two refits, which is a power of 2."""
    limit = min((half_life or math.inf) / REFITS_PER_HALF_LIFE, MAX_BLOCK_ROWS)
    return 1 << max(int(limit).bit_length() - 1, 0)


def get_next_refit(reward_count: int, interval: int) -> int:
    """Return the next refit: at 1, 4, 16, … rewards, then at multiples of ``interval``."""
    power = 1 << (reward_count.bit_length() + 1 & ~1)
    return min(power, reward_count - reward_count % interval + interval)


@serializable("linear_history", outputs="p-1 7", time=">=0", check=check_outputs)
@dataclass(frozen=True, eq=False)
class LinearHistory:
    """The statistics of the rows up to ``time``, and how those rows were transformed."""

    outputs: FloatArray  # of a `ColumnFeatureMap`
    prior_mean: float
    statistics: LinearStatistics
    summary: RewardSummary
    time: int = 0

    @classmethod
    def create(cls, arm_count: int, outputs: FloatArray) -> Self:
        """Return the history of no rows."""
        p = len(outputs) + 1
        statistics = LinearStatistics(np.zeros((arm_count, p + 1, p)), np.zeros(3))
        summary = RewardSummary(
            np.full(arm_count, np.nan), np.zeros(arm_count), np.zeros(arm_count)
        )
        return cls(outputs, 0.0, statistics, summary)

    def with_arm(self) -> Self:
        """Return the history with one more arm, which has no rows."""
        moments = np.pad(self.statistics.moments, ((0, 1), (0, 0), (0, 0)))
        return replace(
            self,
            statistics=self.statistics._replace(moments=moments),
            summary=RewardSummary(
                *map(np.append, self.summary, (np.nan, 0, 0), strict=True)
            ),
        )

    def fit_clipping(
        self, rows: FloatArray, types: tuple[ColumnType | None, ...]
    ) -> tuple[Self, FloatArray]:
        """Return the history with outputs that suit ``rows`` too, and the reward bounds."""
        recent = rows[np.searchsorted(rows[:, TIME], self.time, "right") :]
        moments = self.statistics.moments
        outputs, kept = select_outputs(
            types,
            np.ascontiguousarray(recent[:, CONTEXT:]),
            self.outputs,
            moments[:, 0, 1:].sum(axis=0),
        )
        check_model_size(len(moments), len(outputs) + 1)
        median = float(np.sort(recent[:, REWARD])[len(recent) // 2])
        summary = self.summary.with_medians(_get_arms(recent), recent[:, REWARD])
        history = replace(
            self,
            outputs=outputs,
            prior_mean=self.prior_mean if self.time else median,
            statistics=self.statistics.with_features(
                np.append(0, kept + 1), len(outputs) + 1
            ),
            summary=summary,
        )
        return history, summary.compute_bounds(
            _get_arms(rows), rows[:, REWARD], history.prior_mean
        )

    def fold_rows(
        self,
        rows: FloatArray,
        reward_bounds: FloatArray,
        ridge: float | None,
        half_life: float | None,
    ) -> tuple[Self, FloatArray]:
        """Return the history with ``rows`` folded in, and the extreme rows left out."""
        retained = np.arange(0) if ridge else self._find_extreme_rows(rows, half_life)
        folded, time = np.delete(rows, retained, axis=0), int(rows[-1, TIME])
        return self.with_rows(folded, reward_bounds, time, half_life), rows[retained]

    def fit_model(self, ridge: float | None) -> tuple[BayesianLinearModel, float]:
        """Return the model of the folded rows, and an arm's degrees of freedom."""
        is_indicator, statistics = ~np.isnan(self.outputs[:, LEVEL]), self.statistics
        factors, weights, degrees_of_freedom = (
            statistics.fit_ridge(ridge)
            if ridge
            else statistics.fit_standardized(is_indicator, self.time >= MAX_BLOCK_ROWS)
        )
        feature_map = ColumnFeatureMap(extend_bounds(self.outputs, self.time))
        model = BayesianLinearModel(
            feature_map, GaussianLikelihood(), self.prior_mean, factors, weights
        )
        return model, degrees_of_freedom

    def _find_extreme_rows(self, rows: FloatArray, half_life: float | None) -> IntArray:
        """Return the sorted indices of the `RETAINED_ROWS` most extreme rewards."""
        deviations = (
            rows[:, REWARD] - self.summary.get_centers(self.prior_mean)[_get_arms(rows)]
        )
        sizes = np.abs(deviations) * _compute_discount(
            rows[-1, TIME] - rows[:, TIME], half_life
        )
        return np.sort(
            np.argpartition(-sizes, min(RETAINED_ROWS, len(rows) - 1))[:RETAINED_ROWS]
        )

    def with_rows(
        self,
        rows: FloatArray,
        reward_bounds: FloatArray,
        time: int,
        half_life: float | None,
    ) -> Self:
        """Return the history at ``time``, with ``rows`` clipped and folded in."""
        arms, discount = _get_arms(rows), _compute_discount(time - self.time, half_life)
        statistics, (medians, counts, squares) = self.statistics, self.summary
        if half_life:
            statistics = LinearStatistics(*(discount * sums for sums in statistics))
        rewards = clip_rewards(reward_bounds, arms, rows[:, REWARD])
        weights = rows[:, WEIGHT] * _compute_discount(time - rows[:, TIME], half_life)
        Phi = compute_column_features(
            np.ascontiguousarray(rows[:, CONTEXT:]), self.outputs
        )
        summary = RewardSummary(medians, discount * counts, discount * squares)
        return replace(
            self,
            statistics=statistics.with_batch(
                arms, rewards - self.prior_mean, Phi, weights
            ),
            summary=summary.with_deviations(
                arms, rewards - summary.get_centers(self.prior_mean)[arms]
            ),
            time=time,
        )


def _get_arms(rows: FloatArray) -> IntArray:
    return rows[:, ARM].astype(np.int64)


def _compute_discount(
    ages: FloatArray | int, half_life: float | None
) -> FloatArray | float:
    return np.exp2(-np.asarray(ages) / half_life) if half_life else 1.0
