"""The steps of a round of `LinUCB`, each as one compiled call.

A round takes microseconds, so calling the model's components one by one from Python
would double its cost. These functions compose the same compiled parts.
"""

import math

import numpy as np

from bandit_lib.core.compilation import jit, jit_inline
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.linalg.quadratic_forms import compute_moments_unrolled
from bandit_lib.linalg.square_root import update_rank_one
from bandit_lib.models.bayesian_linear import initialize_feature_prior
from bandit_lib.models.column_features import (
    compute_column_features,
    widen_constant_outputs,
)
from bandit_lib.tuning.linear_history import ARM, CONTEXT, REWARD, TIME, WEIGHT


@jit_inline
def compute_default_bonus(
    totals: FloatArray, degrees_of_freedom: float, is_centered: bool
) -> float:
    """Return σ √(2 ln(t + 1) / ``degrees_of_freedom``), given Σ1, Σr and Σr²."""
    t = totals[0] or 1.0
    variance = totals[2] / t - is_centered * (totals[1] / t) ** 2
    # While all rewards are equal, so are the estimates, and any scale will do.
    scale = variance if variance > 0 else 1.0
    return math.sqrt(scale * 2 * math.log(t + 1) / degrees_of_freedom)


@jit
def compute_estimates(
    factors: FloatArray,
    weights: FloatArray,
    outputs: FloatArray,
    prior_mean: float,
    X: FloatArray,
    arms: IntArray,
    is_clipped: bool,
) -> FloatArray:
    """Return 2 × rows × arms: the means, in [0, 1] if ``is_clipped``, and the widths."""
    row_count, context_count, d = X.shape
    Phi = compute_column_features(X.reshape(row_count * context_count, d), outputs)
    out = compute_moments_unrolled(
        factors, weights, arms, Phi, np.zeros(len(Phi)), prior_mean, context_count > 1
    )
    for row in range(row_count):
        for column in range(len(arms)):
            if is_clipped:
                out[0, row, column] = min(max(out[0, row, column], 0), 1)
            out[1, row, column] = np.sqrt(out[1, row, column])
    return out


@jit
def compute_upper_bounds(
    factors: FloatArray,
    weights: FloatArray,
    outputs: FloatArray,
    prior_mean: float,
    bonus: float,
    totals: FloatArray,
    degrees_of_freedom: float,
    is_centered: bool,
    X: FloatArray,
    arms: IntArray,
    out: FloatArray,
) -> None:
    """Write the scores of `UpperConfidenceBound` to ``out``. A NaN ``bonus`` is the default."""
    if np.isnan(bonus):
        bonus = compute_default_bonus(totals, degrees_of_freedom, is_centered)
    scores = compute_estimates(factors, weights, outputs, prior_mean, X, arms, False)
    for row in range(len(X)):
        for column in range(len(arms)):
            out[row, column] = scores[0, row, column] + bonus * scores[1, row, column]


@jit
def update_arm(
    factors: FloatArray,
    weights: FloatArray,
    outputs: FloatArray,
    prior_mean: float,
    reward_bounds: FloatArray,
    totals: FloatArray,
    rows: FloatArray,
    row: int,
    time: int,
    arm: int,
    reward: float,
    x: FloatArray,
) -> None:
    """Add one reward to the model, to ``totals`` and, if it exists, to ``rows[row]``."""
    X = x.reshape(1, len(x))
    widen_constant_outputs(outputs, X)
    phi = compute_column_features(X, outputs)[0]
    target = min(max(reward, reward_bounds[arm, 0]), reward_bounds[arm, 1]) - prior_mean
    initialize_feature_prior(factors[arm], phi)
    update_rank_one(factors[arm], weights[arm], phi, target)
    for index, term in enumerate((1.0, target, target**2)):
        totals[index] += term
    if row < len(rows):
        rows[row, ARM], rows[row, REWARD] = arm, reward
        rows[row, WEIGHT], rows[row, TIME] = 1, time
        for j in range(len(x)):
            rows[row, CONTEXT + j] = x[j]
