"""The variables that a model sees, derived from an encoder's columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bandit_lib.core.compilation import jit, jit_inline
from bandit_lib.core.types import BoolArray, FloatArray, IntArray
from bandit_lib.features.columns import ColumnType, NumericColumn, Variable
from bandit_lib.persistence.declaration import serializable

MAX_LEVELS = 31
"""The number of a category's most frequent levels that get distinct codes."""
MAX_SAMPLE_ROWS = 4096


def list_variables(types: tuple[ColumnType | None, ...]) -> list[tuple[int, Variable]]:
    """Return each variable with its column. The first len(types) are the columns' own."""
    pairs = [
        (rank > 0, column, variable)
        for column, column_type in enumerate(types)
        for rank, variable in enumerate((column_type or NumericColumn).variables)
    ]
    return [pair[1:] for pair in sorted(pairs, key=lambda pair: pair[0])]


@jit_inline
def apply_cycle(value: float, step: float, period: float) -> float:
    """Return ⌊``value`` / ``step``⌋ mod ``period``, or ``value`` if ``step`` is 0."""
    return np.floor(value / step) % period if step else value


@jit
def derive_variables(
    X: FloatArray,
    columns: IntArray,
    cycles: FloatArray,
    levels: FloatArray,
    is_coded: BoolArray,
) -> FloatArray:
    """Return rows × variables. A column past the last one of ``X`` is missing."""
    out = np.empty((len(X), len(columns)))
    for row in range(len(X)):
        for j, column in enumerate(columns):
            value = X[row, column] if column < X.shape[1] else np.nan
            value = apply_cycle(value, cycles[j, 0], cycles[j, 1])
            if is_coded[j] and not np.isnan(value):
                code = 0
                while code < levels.shape[1] and levels[j, code] != value:
                    code += 1
                value = code
            out[row, j] = value
    return out


@serializable(
    "variables",
    columns="variables range(d+q)",
    cycles="variables 2 >=0",
    levels=f"variables {MAX_LEVELS}",
    is_categorical="variables",
)
@dataclass(frozen=True, eq=False)
class Variables:
    """Numbers as they are, and categories as codes in order of decreasing frequency.

    A rare or unseen level has the code `MAX_LEVELS`, and a missing value is NaN.
    """

    columns: IntArray  # the source of each variable
    cycles: FloatArray  # variables × (step, period)
    levels: FloatArray  # variables × MAX_LEVELS stored values, padded with NaN
    is_categorical: BoolArray

    @classmethod
    def fit(cls, types: tuple[ColumnType | None, ...], X: FloatArray) -> Self:
        """Find the most frequent levels in the encoded rows ``X``."""
        pairs = list_variables(types)
        columns = np.array([column for column, _ in pairs], np.int64)
        cycles = np.array([variable[2:] for _, variable in pairs], float).reshape(-1, 2)
        is_categorical = np.array(
            [variable.is_categorical for _, variable in pairs], bool
        )
        levels = np.full((len(pairs), MAX_LEVELS), np.nan)
        coded = np.flatnonzero(is_categorical)
        raw = derive_variables(X, columns[coded], cycles[coded], levels, coded < 0)
        for j, values in zip(coded, raw.T, strict=True):
            distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
            frequent = distinct[np.argsort(-counts, kind="stable")[:MAX_LEVELS]]
            levels[j, : len(frequent)] = frequent
        return cls(columns, cycles, levels, is_categorical)

    def transform(self, X: FloatArray) -> FloatArray:
        """Return rows × variables."""
        return derive_variables(
            X, self.columns, self.cycles, self.levels, self.is_categorical
        )


def take_sample(rows: FloatArray) -> FloatArray:
    """Return at most `MAX_SAMPLE_ROWS` of ``rows``, spread evenly and with no period."""
    if len(rows) <= MAX_SAMPLE_ROWS:
        return rows
    return rows[
        (np.arange(MAX_SAMPLE_ROWS) * (5**0.5 - 1) / 2 % 1 * len(rows)).astype(np.int64)
    ]


def iterate_sorted_values(V: FloatArray) -> Iterator[FloatArray]:
    """Yield each variable's values in `take_sample`, sorted and without missing ones."""
    columns = take_sample(V).T.copy()
    columns.sort()
    for values in columns:
        yield values[: values.searchsorted(np.nan)]


def compute_central_range(values: FloatArray) -> tuple[float, float]:
    """Return the range of sorted ``values`` without the outer 1% at each end."""
    tail_count = -(-len(values) // 100) * (len(values) > 4)
    return float(values[tail_count]), float(values[-1 - tail_count])
