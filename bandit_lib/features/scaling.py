"""Standardization of features."""

import math
from typing import NamedTuple

import numpy as np

from bandit_lib.core.compilation import jit
from bandit_lib.core.types import FloatArray
from bandit_lib.persistence.declaration import serializable

MAX_SCALED_VALUE = 1e3


@jit
def apply_scaling(X: FloatArray, center: FloatArray, weights: FloatArray) -> FloatArray:
    """Return `Scaling.transform` of ``X``."""
    scaled = X - center
    if weights.ndim == 2:
        scaled = scaled @ weights
    for row, j in np.ndindex(scaled.shape):
        if weights.ndim == 1:
            scaled[row, j] *= weights[j]
        value = float(scaled[row, j])
        scaled[row, j] = min(max(value, -MAX_SCALED_VALUE), MAX_SCALED_VALUE)
    return scaled


@serializable("scaling", center="d", weights="d | d *")
class Scaling(NamedTuple):
    """The map x → (x - center) · weights. A vector of weights stands for a diagonal."""

    center: FloatArray
    weights: FloatArray

    @classmethod
    def from_moments(cls, mean: FloatArray, std: FloatArray) -> Scaling:
        """Return the standardization that gives a constant column zero weight."""
        return cls(mean, 1 / np.where(std > 0, std, np.inf))

    def transform(self, X: FloatArray) -> FloatArray:
        """Return the scaled rows, clipped to ±`MAX_SCALED_VALUE`."""
        return apply_scaling(np.ascontiguousarray(X), *self)

    def normalize(self, X: FloatArray) -> Scaling:
        """Return the multiple of this map that gives ``X`` a mean squared norm of 1."""
        norm = math.sqrt(np.sum(self.transform(X) ** 2) / len(X))
        return Scaling(self.center, self.weights / (norm or 1))


def compute_std(values: FloatArray) -> float:
    """Return the standard deviation, in a way that does not underflow for tiny values."""
    span = float(np.ptp(values))
    return span * float((values / span).std()) if span else 0.0


def fit_scaling(X: FloatArray, by_range: bool = False) -> Scaling:
    """Equalize the columns' standard deviations, or their ranges, and normalize."""
    mean, low, high = X.mean(axis=0), X.min(axis=0), X.max(axis=0)
    span = high - low
    span[span <= 1e-13 * np.abs(mean) + 1e-150] = np.inf
    relative_std = ((X - mean) / span).std(axis=0) + np.isinf(span)
    # Scaled by its own deviation, a rare flag would put its rows far from all others.
    relative_std[by_range | np.all((low == X) | (high == X), axis=0)] = 0.5
    return Scaling.from_moments(mean, span * relative_std).normalize(X)
