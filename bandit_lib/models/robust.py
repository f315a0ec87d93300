# Exported from chapters/22_rewards.ipynb.
# Edit it there, and run `make refresh`.
"""The clipping threshold of a robust mean."""

import math

import numpy as np

from bandit_lib.core.types import FloatArray
from bandit_lib.features.scaling import compute_std


def compute_clip_threshold(
    residuals: FloatArray, other_count: float = 0, other_squares: float = 0
) -> float:
    """Solve Σ min(r², τ²) = n^(1/3) τ² for τ, or return infinity if that gives 0.

    For light tails τ is n^(1/3) standard deviations, so clipping fades as n grows.
    Fewer than n^(1/3) outliers cannot move it far, however large they are. The sum
    includes ``other_count`` residuals below τ, whose squares total ``other_squares``.
    """
    budget = (len(residuals) + other_count) ** (1 / 3)
    squares = np.concatenate([[other_squares], residuals**2])
    squares[1:].sort()
    # Entry k is the sum of the squares without the k largest.
    sums = squares.cumsum()[: -math.ceil(budget) - 1 : -1]
    squared = (sums / (budget - np.arange(len(sums)))).min(initial=np.inf)
    return math.sqrt(squared) or math.inf


def compute_robust_moments(rewards: FloatArray) -> tuple[float, float, float]:
    """Return the median, the clipping threshold around it, and the clipped deviation."""
    median = float(np.median(rewards))
    threshold = compute_clip_threshold(rewards - median)
    clipped = np.clip(rewards - median, -threshold, threshold)
    return median, threshold, compute_std(clipped)
