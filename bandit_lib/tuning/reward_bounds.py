"""The bounds to which `LinUCB` clips each arm's rewards."""

from typing import NamedTuple

import numpy as np

from bandit_lib.core.grouping import group_rows
from bandit_lib.core.types import BoolArray, FloatArray, IntArray
from bandit_lib.models.robust import compute_clip_threshold
from bandit_lib.persistence.declaration import serializable

MIN_OWN_COUNT = 8
"""The number of deviations beyond which an arm's own tail may lower its lower bound."""


@serializable("reward_summary", medians="arms", counts="arms >=0", squares="arms >=0")
class RewardSummary(NamedTuple):
    """Each arm's typical reward, and sums over the nonzero deviations from it.

    Zero deviations are left out, so that rare clicks or sales set their own scale.
    """

    medians: FloatArray  # NaN for an arm with too few rewards
    counts: FloatArray
    squares: FloatArray

    def with_medians(self, arms: IntArray, rewards: FloatArray) -> RewardSummary:
        """Return the summary with a new median for each arm that has 3 rewards or more."""
        counts = np.bincount(arms, minlength=len(self.medians))
        median_indices = np.minimum(counts.cumsum() - (counts + 1) // 2, len(arms) - 1)
        medians = rewards[np.lexsort((rewards, arms))[median_indices]]
        return self._replace(medians=np.where(counts >= 3, medians, self.medians))

    def get_centers(self, default: float) -> FloatArray:
        """Return the medians, with ``default`` for an arm that has none."""
        return np.where(np.isnan(self.medians), default, self.medians)

    def with_deviations(self, arms: IntArray, deviations: FloatArray) -> RewardSummary:
        """Return the summary with these deviations added."""
        size = len(self.medians)
        return self._replace(
            counts=self.counts + np.bincount(arms, deviations != 0, size),
            squares=self.squares + np.bincount(arms, deviations**2, size),
        )

    def compute_bounds(
        self, arms: IntArray, rewards: FloatArray, default_center: float
    ) -> FloatArray:
        """Return arms × (low, high), from the summary and these further rewards.

        The bounds are optimistic: an overestimate causes more pulls, which correct it,
        whereas an underestimate could end an arm's pulls.
        """
        centers = self.get_centers(default_center)
        deviations = rewards - centers[arms]
        is_nonzero: BoolArray = deviations != 0
        arms, deviations = arms[is_nonzero], deviations[is_nonzero]
        pooled = compute_clip_threshold(
            deviations, self.counts.sum(), self.squares.sum()
        )
        counts, thresholds = self.counts.copy(), np.zeros(len(centers))
        for arm, rows in group_rows(arms):
            thresholds[arm] = compute_clip_threshold(
                deviations[rows], counts[arm], self.squares[arm]
            )
            counts[arm] += len(rows)
        # The pooled threshold, scaled to the number of deviations that each arm has.
        scaled = pooled * np.cbrt((counts + MIN_OWN_COUNT) / max(counts.sum(), 1))
        below = np.maximum(scaled, np.where(counts > MIN_OWN_COUNT, thresholds, 0))
        above = np.maximum(np.maximum(scaled, pooled), thresholds)
        return np.column_stack([centers - below, centers + above])


def clip_rewards(bounds: FloatArray, arms: IntArray, rewards: FloatArray) -> FloatArray:
    """Return each reward clipped to the bounds of its arm."""
    return np.minimum(np.maximum(rewards, bounds[arms, 0]), bounds[arms, 1])
