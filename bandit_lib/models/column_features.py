"""The feature map of `LinUCB`, which takes the rows that an encoder returns."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bandit_lib.core.compilation import jit, jit_inline
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.features.variables import apply_cycle
from bandit_lib.features.vectorizer import compute_output
from bandit_lib.persistence.declaration import (
    Sizes,
    require,
    require_indices,
    serializable,
)

COLUMN, STEP, PERIOD, LOW, HIGH, ORIGIN, LEVEL = range(7)
"""The fields of an output: a variable as in `Variables`, then its `Vectorizer` parameters."""


@jit
def compute_column_features(X: FloatArray, outputs: FloatArray) -> FloatArray:
    """Return 1 and then each output less its origin, for each row of ``X``."""
    Phi = np.empty((len(X), len(outputs) + 1))
    Phi[:, 0] = 1
    for start in range(0, len(X), 64):  # a block of rows stays in cache
        for j in range(len(outputs)):
            column, level = int(outputs[j, COLUMN]), outputs[j, LEVEL]
            step, period = outputs[j, STEP], outputs[j, PERIOD]
            low, high, origin = outputs[j, LOW], outputs[j, HIGH], outputs[j, ORIGIN]
            for row in range(start, min(start + 64, len(X))):
                value = apply_cycle(X[row, column], step, period)
                Phi[row, j + 1] = (
                    compute_output(value, low, high, origin, level) - origin
                )
    return Phi


@jit_inline
def widen_constant_outputs(outputs: FloatArray, X: FloatArray) -> None:
    """Extend the bounds of each constant output to its first other value, in place."""
    for j in range(len(outputs)):
        if outputs[j, LOW] == outputs[j, HIGH] and np.isnan(outputs[j, LEVEL]):
            for row in range(len(X)):
                value = X[row, int(outputs[j, COLUMN])]
                if value != outputs[j, LOW] and not np.isnan(value):
                    outputs[j, LOW if value < outputs[j, LOW] else HIGH] = value
                    break


def check_outputs(owner: Any, sizes: Sizes) -> None:
    """Raise ValueError unless each of the loaded ``owner.outputs`` reads an existing column."""
    require("d" in sizes, "outputs needs an encoder that has a feature_count")
    require_indices(owner.outputs[:, COLUMN], 0, sizes["d"], "the columns of outputs")


@serializable("feature_map.columns", outputs="p-1 7", check=check_outputs)
@dataclass(frozen=True, eq=False)
class ColumnFeatureMap:
    """φ is 1, then numbers that are clipped and centered, and indicators of levels.

    A level is its stored value, so an output means the same after every refit.
    """

    outputs: FloatArray  # (p - 1) × the fields above
    is_shared = False

    @classmethod
    def create_identity(cls, feature_count: int) -> Self:
        """Return the map φ(x) = (1, x)."""
        outputs = np.tile([0, 0, 0, -np.inf, np.inf, 0, np.nan], (feature_count, 1))
        outputs[:, COLUMN] = np.arange(feature_count)
        return cls(outputs)

    def transform(self, X: FloatArray, arms: IntArray) -> tuple[FloatArray, FloatArray]:
        return compute_column_features(X, self.outputs), np.zeros(len(X))
