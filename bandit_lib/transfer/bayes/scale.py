# Exported from chapters/18_unknown_models.ipynb.
# Edit it there, and run `make refresh`.
"""Empirical Bayes estimates of the mean and the variances of rewards."""

from typing import NamedTuple

import numpy as np

from bandit_lib.core.compilation import jit_step
from bandit_lib.core.types import FloatArray
from bandit_lib.models.robust import compute_clip_threshold
from bandit_lib.persistence.declaration import serializable


@serializable("reward_scale")
class RewardScale(NamedTuple):
    weight: float = 0.0  # the effective number of arms behind the estimates
    mean: float = 0.0  # the mean of the arms' sample means
    between_variance: float = 0.0  # their variance
    noise_variance: float = 0.0  # of one reward; 0 until two rewards have differed


@jit_step
def estimate_scale(statistics: FloatArray, prior: RewardScale) -> RewardScale:
    """Update ``prior`` with rows of pulls, sample means and squared deviations."""
    weight, mean = prior.weight, prior.mean
    between_sum = weight * prior.between_variance
    within_weight, within_sum = weight, weight * prior.noise_variance
    for arm in range(statistics.shape[1]):
        pulls, sample_mean = statistics[0, arm], statistics[1, arm]
        if pulls > 0:
            arm_weight, residual = pulls / (pulls + 4), sample_mean - mean
            weight += arm_weight
            mean += arm_weight / weight * residual
            between_sum += arm_weight * residual * (sample_mean - mean)
            if pulls > 1:
                within_weight += arm_weight
                within_sum += arm_weight * statistics[2, arm] / max(pulls - 1, 1)
    if weight == 0:
        return prior
    # Shrink each variance toward the other, so that a few equal values cannot zero it.
    shrinkage = 1 / (1 + prior.weight)
    within_sum += shrinkage * between_sum / weight
    variance = within_sum / (within_weight + shrinkage)
    return RewardScale(weight, mean, (between_sum + variance) / (weight + 1), variance)


def compute_median(values: FloatArray) -> float:
    """Return ``np.median(values)`` for finite ``values``, with less overhead."""
    ordered, middle = np.sort(values), len(values) // 2
    return float(ordered[middle] + ordered[-1 - middle]) / 2


def winsorize_statistics(statistics: FloatArray) -> FloatArray:
    """Return ``statistics`` with the rewards of extreme entries shrunk to a threshold."""
    is_played = statistics[0] > 0
    pulls, means, squared_deviations = (row[is_played] for row in statistics)
    median = compute_median(means)
    distances = np.sqrt(squared_deviations / pulls + (means - median) ** 2)
    # With few entries, the threshold is raised to 5 typical distances.
    threshold = compute_clip_threshold(distances) * max(5 / len(pulls) ** (1 / 3), 1)
    if distances.max() <= threshold:
        return statistics
    ages = len(is_played) - is_played.nonzero()[0]  # 1 for the latest task
    limits = threshold * np.maximum(20 / ages, 1)
    factors, result = limits / np.maximum(distances, limits), statistics.copy()
    result[1, is_played] = median + factors * (means - median)
    result[2, is_played] = factors**2 * squared_deviations
    return result
