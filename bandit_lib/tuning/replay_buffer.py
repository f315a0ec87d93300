"""The rewards that a self-tuning policy keeps for its next refit."""

from typing import NamedTuple

import numpy as np

from bandit_lib.core.append_only import AppendOnlyArray
from bandit_lib.core.compilation import jit
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.persistence.declaration import (
    Sizes,
    require,
    require_indices,
    serializable,
)

MAX_ROWS, MAX_CELLS = 2**17, 2**22
ARM, REWARD, WEIGHT, TIME, FIRST_FEATURE = range(5)


@jit
def _create_rows(
    arms: IntArray, rewards: FloatArray, X: FloatArray, weights: FloatArray, time: int
) -> FloatArray:
    rows = np.empty((len(X), FIRST_FEATURE + X.shape[1]))
    for row in range(len(X)):
        rows[row, ARM], rows[row, REWARD] = arms[row], rewards[row]
        rows[row, WEIGHT], rows[row, TIME] = weights[row], time + row
        for j in range(X.shape[1]):
            rows[row, FIRST_FEATURE + j] = X[row, j]
    return rows


def _check_table(buffer: ReplayBuffer, sizes: Sizes) -> None:
    table = buffer.table.array
    require(table.shape[1] >= FIRST_FEATURE, f"table needs {FIRST_FEATURE} columns")
    require_indices(table[:, ARM], -1, sizes["arms"], "the buffer's arms")
    require(np.isfinite(table[:, :FIRST_FEATURE]).all(), "the buffer must be finite")
    require((table[:, WEIGHT] > 0).all(), "the buffer's weights must be > 0")
    require((buffer.get_ages() >= 0).all(), "the buffer's times must be < reward_count")


@serializable(
    "replay_buffer", table="rows *", reward_count=">=rows", check=_check_table
)
class ReplayBuffer(NamedTuple):
    """An immutable table of arm, reward, weight, time and encoded features.

    A row's time is the number of rewards that arrived before it.
    """

    table: AppendOnlyArray
    reward_count: int  # of all rewards received, including those that were dropped

    @classmethod
    def create(cls, feature_count: int) -> ReplayBuffer:
        """Return a buffer with no rows."""
        return cls(AppendOnlyArray(np.empty((0, FIRST_FEATURE + feature_count))), 0)

    @property
    def capacity(self) -> int:
        """The most rows that `compact` leaves."""
        return max(min(MAX_ROWS, MAX_CELLS // self.table.array.shape[1]), 2_000)

    def get_arrays(self) -> tuple[IntArray, FloatArray, FloatArray, FloatArray]:
        """Return the arms, the rewards, the features and the weights."""
        table = self.table.array
        rewards, weights = table[:, REWARD].copy(), table[:, WEIGHT].copy()
        return (
            table[:, ARM].astype(np.int64),
            rewards,
            table[:, FIRST_FEATURE:].copy(),
            weights,
        )

    def get_ages(self) -> FloatArray:
        """Return the number of rewards that arrived after each row."""
        return self.reward_count - 1 - self.table.array[:, TIME]

    def append(
        self, arms: IntArray, rewards: FloatArray, X: FloatArray, weights: FloatArray
    ) -> ReplayBuffer:
        """Return the buffer with these rows added."""
        rows = _create_rows(arms, rewards, X, weights, self.reward_count)
        return ReplayBuffer(self.table.append(rows), self.reward_count + len(X))

    def take_arms(self, arms: IntArray) -> ReplayBuffer:
        """Renumber these sorted arms from 0, and give the rows of all others the arm -1."""
        table = self.table.array.copy()
        table[:, ARM] = np.where(
            np.isin(table[:, ARM], arms), arms.searchsorted(table[:, ARM]), -1
        )
        return self._replace(table=AppendOnlyArray(table))

    def take_latest(self, count: int) -> ReplayBuffer:
        """Return the buffer with only its last ``count`` rows."""
        if count >= len(self.table):
            return self
        return self._replace(table=AppendOnlyArray(self.table.array[-count:].copy()))

    def compact(self, rng: np.random.Generator) -> ReplayBuffer:
        """Return the buffer within its capacity.

        If most rewards are the lowest one, as with clicks, those rows are sampled and
        reweighted, which loses little information. Otherwise the oldest are dropped.
        """
        table, capacity = self.table.array, self.capacity
        if len(table) <= capacity:
            return self
        misses = np.flatnonzero(table[:, REWARD] == table[:, REWARD].min())
        kept_count = max(capacity - (len(table) - len(misses)), 3 * capacity // 4)
        if kept_count < len(misses):
            # Systematic sampling by arm keeps each arm's total weight, and its rare rows.
            arms = table[misses, ARM].astype(np.int64) + 1
            weights = table[misses, WEIGHT]
            sizes = weights / np.sqrt(np.bincount(arms, weights))[arms]
            probabilities = np.minimum(sizes * kept_count / sizes.sum(), 1)
            order = np.argsort(arms, kind="stable")
            steps = np.floor(np.cumsum(probabilities[order]) + rng.random())
            is_kept, table = np.ones(len(table), bool), table.copy()
            is_kept[misses[order]] = np.diff(steps, prepend=0) > 0
            table[misses, WEIGHT] = weights / probabilities
            table = table[is_kept]
        return self._replace(table=AppendOnlyArray(table)).take_latest(capacity)
