"""The choice of the outputs of a `ColumnFeatureMap`, from one block of rows at a time."""

import numpy as np

from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.features.columns import ColumnType
from bandit_lib.features.variables import MAX_LEVELS, MAX_SAMPLE_ROWS, Variables
from bandit_lib.features.vectorizer import MISSING_LEVEL, Vectorizer
from bandit_lib.models.column_features import COLUMN, HIGH, LEVEL, LOW, STEP

RANGE_MARGIN = 64
"""After n rows, a number may exceed its range by RANGE_MARGIN / n times that range."""


def select_outputs(
    types: tuple[ColumnType | None, ...],
    X: FloatArray,
    previous: FloatArray,
    totals: FloatArray,
) -> tuple[FloatArray, IntArray]:
    """Return outputs for ``X`` and earlier rows, and the indices kept of ``previous``.

    Kept outputs come first, and their bounds only widen. A column has the levels of ``X``,
    and of its other ones the `MAX_LEVELS` with the largest sums in ``totals``.
    """
    if not len(previous):
        return _fit_outputs(types, X, X), np.arange(0)
    # As two more rows, the previous bounds give a scale to a column that is constant in X.
    numeric = previous[np.isnan(previous[:, LEVEL])]
    bounds = np.full((2, len(types)), np.nan)
    bounds[:, numeric[:, COLUMN].astype(np.int64)] = numeric[:, [LOW, HIGH]].T
    fitted = _fit_outputs(types, X, np.vstack([bounds, X[2 - MAX_SAMPLE_ROWS :]]))
    indices = {key: index for index, key in enumerate(_list_keys(previous))}
    matches = np.array([indices.get(key, -1) for key in _list_keys(fitted)], np.int64)
    outputs = previous.copy()
    matched = matches[matches >= 0]
    refitted = fitted[matches >= 0]
    outputs[matched, LOW] = np.minimum(outputs[matched, LOW], refitted[:, LOW])
    outputs[matched, HIGH] = np.maximum(outputs[matched, HIGH], refitted[:, HIGH])
    is_absent, is_kept = np.isfinite(outputs[:, LEVEL]), np.ones(len(outputs), bool)
    is_absent[matched] = False
    for column in set(outputs[is_absent, COLUMN].tolist()):
        absent = np.flatnonzero(is_absent & (outputs[:, COLUMN] == column))
        is_kept[absent[np.argsort(-totals[absent], kind="stable")[MAX_LEVELS:]]] = False
    return np.vstack([outputs[is_kept], fitted[matches < 0]]), np.flatnonzero(is_kept)


def extend_bounds(outputs: FloatArray, row_count: int) -> FloatArray:
    """Return ``outputs`` with bounds widened by `RANGE_MARGIN` / ``row_count`` ranges."""
    margins = (outputs[:, HIGH] - outputs[:, LOW]) * (RANGE_MARGIN / row_count)
    extended = outputs.copy()
    extended[:, LOW] -= margins
    extended[:, HIGH] += margins
    return extended


def _list_keys(outputs: FloatArray) -> list[str]:
    return list(map(repr, (outputs[:, [COLUMN, STEP, LEVEL]] + 0.0).tolist()))


def _fit_outputs(
    types: tuple[ColumnType | None, ...], X: FloatArray, sample: FloatArray
) -> FloatArray:
    """Return the outputs for ``sample``, and indicators of the numbers missing in ``X``."""
    variables = Variables.fit(types, sample)
    V = variables.transform(sample)
    for j in np.flatnonzero(variables.is_categorical):
        is_rare = V[:, j] == MAX_LEVELS
        if is_rare.any():
            # Levels that tie with the last one listed are arbitrary, as identifiers are.
            counts = np.bincount(V[V[:, j] < MAX_LEVELS, j].astype(np.int64))
            V[V[:, j] >= np.argmin(counts), j] = np.nan
    # An hour is a level too, since rewards are not linear in it.
    vectorizer = Vectorizer.fit(
        V, variables.is_categorical | (variables.cycles[:, 0] > 0)
    )
    sources = vectorizer.sources
    outputs = np.column_stack(
        [variables.columns[sources], variables.cycles[sources], vectorizer.parameters]
    )
    is_coded = variables.is_categorical[sources]
    outputs[is_coded, LEVEL] = variables.levels[
        sources[is_coded], outputs[is_coded, LEVEL].astype(np.int64)
    ]
    has_missing = np.isnan(X).any(axis=0) & ~variables.is_categorical[: len(types)]
    indicators = np.zeros((has_missing.sum(), outputs.shape[1]))
    indicators[:, COLUMN] = np.flatnonzero(has_missing)
    indicators[:, LEVEL] = MISSING_LEVEL
    return np.vstack([outputs, indicators])
