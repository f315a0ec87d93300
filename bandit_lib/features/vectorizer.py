"""Dense inputs from variables: outliers clipped, missing values imputed, levels one-hot."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bandit_lib.core.compilation import jit, jit_inline
from bandit_lib.core.types import BoolArray, FloatArray, IntArray
from bandit_lib.features.variables import compute_central_range, iterate_sorted_values
from bandit_lib.persistence.declaration import serializable

CLIP_MARGIN = 1.0
"""How far past a variable's central range its values are kept, in widths of that range."""
FLAG_MARGIN = 4.0
"""How far from a flag's usual value the others are kept, in their median distance."""
MISSING_LEVEL = np.inf
"""The level of an output that indicates a missing value."""


@jit_inline
def compute_output(
    value: float, low: float, high: float, imputed: float, level: float
) -> float:
    """Return the indicator of ``level`` or, if that is NaN, ``value`` clipped or imputed."""
    if np.isnan(level):
        return imputed if np.isnan(value) else min(max(value, low), high)
    return 1.0 if level == (MISSING_LEVEL if np.isnan(value) else value) else 0.0


@jit
def vectorize(V: FloatArray, sources: IntArray, parameters: FloatArray) -> FloatArray:
    """Return rows × outputs, given the fields of a `Vectorizer`."""
    out = np.empty((len(V), len(sources)))
    for row in range(len(V)):
        for j, source in enumerate(sources):
            low, high = parameters[j, 0], parameters[j, 1]
            imputed, level = parameters[j, 2], parameters[j, 3]
            out[row, j] = compute_output(V[row, source], low, high, imputed, level)
    return out


@serializable("vectorizer", sources="outputs range(variables)", parameters="outputs 4")
@dataclass(frozen=True, eq=False)
class Vectorizer:
    """Each output is one numeric variable, or the indicator of one level."""

    sources: IntArray  # the variable of each output
    parameters: FloatArray  # outputs × (low, high, imputed value, level or NaN)

    @classmethod
    def fit(cls, V: FloatArray, is_categorical: BoolArray, slack: float = 0.0) -> Self:
        """Fit the outputs to rows × variables.

        A value may exceed the observed range by ``slack`` times the central range.
        """
        sources, parameters = [], []
        for j, values in enumerate(iterate_sorted_values(V)):
            if is_categorical[j] or not len(values):
                outputs = [(0.0, 0.0, 0.0, level) for level in np.unique(values)]
            else:
                low, high = compute_central_range(values)
                margin = CLIP_MARGIN * (high - low)
                if low == high and values[0] < values[-1]:
                    # A flag, whose rare values are the informative ones.
                    distances = np.sort(np.abs(values[values != low] - low))
                    margin = FLAG_MARGIN * distances[(len(distances) - 1) // 2]
                extra = slack * (high - low)
                limits = (
                    max(low - margin, values[0] - extra),
                    min(high + margin, values[-1] + extra),
                )
                outputs = [(*limits, values[len(values) // 2], np.nan)]
            sources += [j] * len(outputs)
            parameters += outputs
        return cls(np.array(sources, np.int64), np.reshape(parameters, (-1, 4)))

    def transform(self, V: FloatArray) -> FloatArray:
        """Return rows × outputs."""
        return vectorize(V, self.sources, self.parameters)
