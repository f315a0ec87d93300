"""The default reward model of the direct and doubly robust estimators."""

import numpy as np

from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.experiments.contexts import is_raw
from bandit_lib.experiments.logs import Log
from bandit_lib.features.scaling import Scaling
from bandit_lib.features.table_encoder import TableEncoder
from bandit_lib.features.variables import Variables
from bandit_lib.features.vectorizer import Vectorizer

_FOLD_COUNT = 5
_MAX_FEATURES = 200


def predict_cross_fitted(log: Log, rng: np.random.Generator) -> FloatArray:
    """Predict every arm's reward in every row, by ridge regression on the other folds."""
    X, groups = _vectorize_contexts(log), np.arange(len(log))
    if log.layout is not None:
        X = _append_positions(X, log.layout.positions)
        if log.layout.slate_indices is not None:  # a slate stays within one fold
            groups = log.layout.slate_indices
    design = _create_design(X, rng)
    # Random folds, because a fixed pattern can alias with periodic arms or positions.
    fold_indices = rng.permutation(groups.max() + 1)[groups] % _FOLD_COUNT
    fold_rows = [np.flatnonzero(fold_indices == fold) for fold in range(_FOLD_COUNT)]
    held_out_designs = [design[rows] for rows in fold_rows]
    feature_count, mean_reward = design.shape[-1], log.rewards.mean()
    penalty = np.diag([*[float(feature_count)] * (feature_count - 1), 1.0])
    predictions = np.empty((len(log), len(log.arms)))
    for column in range(len(log.arms)):
        Z = design if design.ndim == 2 else design[:, column]
        rows = np.flatnonzero(log.arm_indices == column)
        folds = [rows[fold_indices[rows] == fold] for fold in range(_FOLD_COUNT)]
        parts = [(Z[part], log.rewards[part] - mean_reward) for part in folds]
        grams = np.array([inputs.T @ inputs for inputs, _ in parts])
        moments = np.array([inputs.T @ targets for inputs, targets in parts])[..., None]
        coefficients = np.linalg.solve(
            grams.sum(axis=0) - grams + penalty, moments.sum(axis=0) - moments
        )[..., 0]
        for fold, held_out in enumerate(held_out_designs):
            features = held_out if design.ndim == 2 else held_out[:, column]
            predictions[fold_rows[fold], column] = features @ coefficients[fold]
    predictions += mean_reward
    return predictions.clip(log.rewards.min(), log.rewards.max(), out=predictions)


def _vectorize_contexts(log: Log) -> FloatArray:
    """Clip outliers, impute missing values and one-hot encode categories."""
    if log.X is None or not log.X.size:
        return np.empty((len(log), 0))
    X, column_types = log.X.reshape(-1, log.X.shape[-1]), None
    if is_raw(X):
        encoder, X = TableEncoder().encode_cells(X, "X")
        column_types = encoder.column_types
    variables = Variables.fit(column_types or (None,) * X.shape[1], X)
    V = variables.transform(X)
    vectors = Vectorizer.fit(V, variables.is_categorical).transform(V)
    return vectors.reshape(*log.X.shape[:-1], vectors.shape[1])


def _append_positions(X: FloatArray, positions: IntArray) -> FloatArray:
    """Return ``X`` with an indicator feature for each position after the first."""
    indicators = positions.reshape(-1, *[1] * (X.ndim - 1)) == np.unique(positions)[1:]
    shape = *X.shape[:-1], indicators.shape[-1]
    return np.concatenate([X, np.broadcast_to(indicators, shape)], axis=-1)


def _create_design(X: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Standardize ``X``, project it to at most `_MAX_FEATURES`, and add an intercept."""
    center, weights = Scaling.from_moments(X.mean(axis=0), X.std(axis=0))
    Z = (X - center) * weights
    if (feature_count := X.shape[-1]) > _MAX_FEATURES:
        Z = Z @ rng.normal(0, feature_count**-0.5, (feature_count, _MAX_FEATURES))
    return np.concatenate([Z, np.ones((*X.shape[:-1], 1))], axis=-1)
