"""The features φ(x) of encoded rows: 1, standardized inputs, and curves of some of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bandit_lib.core.compilation import jit
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.features.binning import (
    BIN_COUNT,
    Binning,
    find_bins,
    standardize_clipped,
)
from bandit_lib.features.columns import ColumnType
from bandit_lib.features.scaling import Scaling
from bandit_lib.features.variables import Variables, take_sample
from bandit_lib.features.vectorizer import Vectorizer
from bandit_lib.persistence.declaration import serializable

CURVE_SIZE = 5
"""The number of features of one variable's curve."""
MAX_DEVIATIONS = 5.0


@jit
def _assemble_features(
    V: FloatArray,
    inputs: FloatArray,
    scaling: FloatArray,
    curve_variables: IntArray,
    edges: FloatArray,
    curves: FloatArray,
) -> FloatArray:
    start = 1 + len(scaling)
    Phi = np.ones((len(V), start + CURVE_SIZE * len(curves)))
    linear = standardize_clipped(inputs, scaling)
    bins = find_bins(V[:, curve_variables], edges)
    for row in range(len(V)):
        for j in range(len(scaling)):
            Phi[row, 1 + j] = linear[row, j]
        for j in range(len(curves)):
            for i in range(CURVE_SIZE):
                Phi[row, start + CURVE_SIZE * j + i] = curves[j, bins[j, row], i]
    return Phi


@serializable(
    "contextual.basis",
    scaling="outputs 4",
    curve_variables="curves range(variables)",
    edges=f"curves {BIN_COUNT}",
    curves=f"curves {BIN_COUNT + 1} {CURVE_SIZE}",
)
@dataclass(frozen=True, eq=False)
class FeatureBasis:
    """A curve is the smoothest few functions of a variable's quantile bin."""

    variables: Variables
    vectorizer: Vectorizer
    scaling: FloatArray  # inputs × (low, high, center, 1 / deviation)
    curve_variables: IntArray
    edges: FloatArray
    curves: FloatArray

    @classmethod
    def fit(cls, types: tuple[ColumnType | None, ...], X: FloatArray) -> Self:
        """Return a basis with no curves for the encoded rows ``X``."""
        X = take_sample(X)
        variables = Variables.fit(types, X)
        V = variables.transform(X)
        vectorizer = Vectorizer.fit(V, variables.is_categorical)
        inputs = vectorizer.transform(V)
        std = inputs.std(axis=0)
        # Indicators are not rescaled, so that a rare level stays small.
        std[variables.is_categorical[vectorizer.sources]] = 1
        std[np.ptp(inputs, axis=0) == 0] = 0
        center, weights = Scaling.from_moments(inputs.mean(axis=0), std)
        clip_radius = MAX_DEVIATIONS * std
        low, high = center - clip_radius, center + clip_radius
        scaling = np.column_stack([low, high, center, weights])
        curves = np.empty((0, BIN_COUNT)), np.empty((0, BIN_COUNT + 1, CURVE_SIZE))
        return cls(variables, vectorizer, scaling, np.empty(0, np.int64), *curves)

    @property
    def size(self) -> int:
        """The number of features."""
        return 1 + len(self.scaling) + CURVE_SIZE * len(self.curves)

    def with_curves(self, indices: IntArray, X: FloatArray) -> Self:
        """Return the basis whose curves are those of the variables ``indices``."""
        V = self.variables.transform(take_sample(X)).take(indices, axis=1)
        binning = Binning.fit(V, np.zeros(len(indices), bool))
        curves = np.zeros((len(indices), BIN_COUNT + 1, CURVE_SIZE))
        for j, bins in enumerate(find_bins(V, binning.edges)):
            functions = binning.bases[j, :, : min(binning.ranks[j], CURVE_SIZE)]
            scaled = functions / functions[bins].std(axis=0)
            clipped = scaled.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
            curves[j, :, : clipped.shape[1]] = clipped
        return replace(
            self, curve_variables=indices, edges=binning.edges, curves=curves
        )

    def transform(self, X: FloatArray) -> FloatArray:
        """Return rows × features."""
        V = self.variables.transform(X)
        curves = self.curve_variables, self.edges, self.curves
        return _assemble_features(
            V, self.vectorizer.transform(V), self.scaling, *curves
        )

    def iterate_curve_residuals(self, X: FloatArray) -> Iterator[FloatArray]:
        """Yield each curve's decorrelated features, orthogonal to the linear term."""
        V = self.variables.transform(X)
        linear = standardize_clipped(self.vectorizer.transform(V), self.scaling)
        all_bins = find_bins(V.take(self.curve_variables, axis=1), self.edges)
        for variable, curve, bins in zip(
            self.curve_variables, self.curves, all_bins, strict=True
        ):
            line, values = linear[:, self.vectorizer.sources == variable], curve[bins]
            gram = line.T @ line + 1e-6 * np.eye(line.shape[1])
            values -= line @ np.linalg.solve(gram, line.T @ values)
            variances, vectors = np.linalg.eigh(values.T @ values / len(X))
            yield values @ vectors[:, variances > 0.01]
