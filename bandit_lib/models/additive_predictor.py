"""The latent moments of every arm under an additive model, in one compiled call.

A feature is the product of a factor from the context and one from the arm's features.
The arms' factors are computed once, so a decision costs one dot product for each arm.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from bandit_lib.core.compilation import jit
from bandit_lib.core.types import BoolArray, FloatArray, IntArray
from bandit_lib.features.variables import Variables, derive_variables
from bandit_lib.linalg.quadratic_forms import compute_moments_unrolled
from bandit_lib.models.additive import (
    NONE,
    AdditiveModel,
    compute_variable_design,
    write_features,
)

type Predictor = Callable[[FloatArray, IntArray], FloatArray]
"""Takes contexts and arms, and returns means and variances as 2 × rows × arms."""


@jit
def _predict_latent(
    columns: IntArray,
    cycles: FloatArray,
    levels: FloatArray,
    is_categorical: BoolArray,
    scaling: FloatArray,
    edges: FloatArray,
    bases: FloatArray,
    features: IntArray,
    arm_design: FloatArray,
    shared_weights: FloatArray,
    factors: FloatArray,
    weights: FloatArray,
    prior_mean: float,
    arm_heads: IntArray,
    X: FloatArray,
    arms: IntArray,
) -> FloatArray:
    (row_count, context_count, d), heads = X.shape, arm_heads[arms]
    contexts = np.ascontiguousarray(X).reshape(row_count * context_count, d)
    V = derive_variables(contexts, columns, cycles, levels, is_categorical)
    design = compute_variable_design(V, scaling, edges, bases, features)
    is_per_arm = context_count > 1 or len(arm_design) > 1
    Phi = np.empty((len(arms) if is_per_arm else row_count, weights.shape[1]))
    residual = np.zeros(len(Phi))
    if not is_per_arm:
        for row in range(row_count):
            write_features(design[row], arm_design[0], shared_weights, Phi[row])
        return compute_moments_unrolled(
            factors, weights, heads, Phi, residual, prior_mean, is_per_arm
        )
    out = np.empty((2, row_count, len(arms)))
    for row in range(row_count):
        for column, arm in enumerate(arms):
            context = design[row * context_count + min(column, context_count - 1)]
            multipliers = arm_design[min(arm, len(arm_design) - 1)]
            write_features(context, multipliers, shared_weights, Phi[column])
        moments = compute_moments_unrolled(
            factors, weights, heads, Phi, residual, prior_mean, is_per_arm
        )
        for moment, column in np.ndindex(2, len(arms)):
            out[moment, row, column] = moments[moment, 0, column]
    return out


def _keep_variables(features: IntArray, is_kept: BoolArray) -> IntArray:
    """Return ``features`` with the factors of all other variables replaced by 1."""
    return np.where(
        np.append(is_kept, False)[features[:, [0, 0, 2, 2]]], features, NONE
    )


def create_predictor(
    model: AdditiveModel, variables: Variables, Z: FloatArray, heads: IntArray
) -> Predictor:
    """Return a `Predictor` for arms with the features ``Z`` and these ``heads``.

    It holds the model's own arrays, so it follows their updates in place.
    """
    feature_map, bins = model.feature_map, model.feature_map.binning.arrays
    d = variables.columns.max(initial=-1) + 1 - Z.shape[1]
    is_of_arm, rows = variables.columns >= d, np.zeros((len(Z) if Z.size else 1, d))
    arm_design = compute_variable_design(
        variables.transform(np.hstack([rows, Z[: len(rows)]])),
        *bins,
        _keep_variables(feature_map.features, is_of_arm),
    )
    return partial(
        _predict_latent,
        variables.columns,
        variables.cycles,
        variables.levels,
        variables.is_categorical,
        *bins,
        _keep_variables(feature_map.features, ~is_of_arm),
        arm_design,
        feature_map.shared_weights,
        model.covariance_factors,
        model.weights,
        model.prior_mean,
        heads,
    )
