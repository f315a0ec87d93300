"""The default index of a contextual task, whose bonus shrinks as the task nears its end."""

import math

import numpy as np

from bandit_lib.core.compilation import jit
from bandit_lib.core.types import FloatArray

BONUS = 0.5


@jit
def estimate_remaining_rounds(
    pulls: FloatArray, horizon: float, task_lengths: FloatArray
) -> float:
    """Return the rounds after this one: by ``horizon``, by longer tasks, or as many again."""
    t, total, count = float(pulls.sum()), 0.0, 0
    if t < horizon:
        return max(horizon - t - 1, 0.0)
    for length in task_lengths:
        if length >= t + 1:
            total, count = total + length - t - 1, count + 1
    return total / count if count else t


@jit
def compute_indices(
    mean: FloatArray,
    variance: FloatArray,
    remaining: float,
    is_binary: bool,
    offset: float,
) -> FloatArray:
    """Return mean + `BONUS` √(variance × ln(1 + ``remaining`` × variance)).

    For 0/1 rewards the mean is the probit of the expected reward, and each remaining
    round counts for the information in one such reward.
    """
    indices = np.empty(mean.shape)
    for row in range(len(mean)):
        for column in range(mean.shape[1]):
            center, latent_variance = mean[row, column], variance[row, column]
            rounds = remaining
            if is_binary:
                center = (center + offset) / math.sqrt(1 + latent_variance)
                latent_variance /= 1 + latent_variance
                rounds *= 2 / math.pi * math.exp(-0.36 * center**2)
            bonus = math.sqrt(latent_variance * math.log1p(rounds * latent_variance))
            indices[row, column] = center + BONUS * bonus
    return indices
