"""Robust bases for single variables: a clipped linear term and a smooth curve over bins."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bandit_lib.core.compilation import jit, jit_nogil
from bandit_lib.core.types import BoolArray, FloatArray, IntArray
from bandit_lib.features.scaling import Scaling, compute_std
from bandit_lib.features.variables import (
    MAX_LEVELS,
    compute_central_range,
    iterate_sorted_values,
    take_sample,
)
from bandit_lib.features.vectorizer import compute_output
from bandit_lib.persistence.declaration import serializable

BIN_COUNT = MAX_LEVELS + 1
"""The most bins of a variable, besides the one for a missing value."""
CORRELATION_LENGTH = 0.5
"""Of the exponential kernel between bins, in quantile ranks."""


@jit_nogil
def find_bins(V: FloatArray, edges: FloatArray) -> np.ndarray:
    """Return variables × rows of bin indices. A missing value has the bin `BIN_COUNT`."""
    bins = np.empty(V.shape[::-1], np.uint8)
    for row in range(len(V)):
        for j in range(V.shape[1]):
            value, index = V[row, j], 0
            for edge in range(BIN_COUNT):
                index += edges[j, edge] <= value
            bins[j, row] = BIN_COUNT if np.isnan(value) else index
    return bins


@jit
def standardize_clipped(V: FloatArray, scaling: FloatArray) -> FloatArray:
    """Return the linear terms. A missing value gives 0, and nothing is extrapolated."""
    out = np.empty(V.shape)
    for row in range(len(V)):
        for j in range(V.shape[1]):
            low, high, center = scaling[j, 0], scaling[j, 1], scaling[j, 2]
            value = compute_output(V[row, j], low, high, center, np.nan)
            out[row, j] = (value - center) * scaling[j, 3]
    return out


@serializable(
    "binning",
    scaling="variables 4",
    edges=f"variables {BIN_COUNT}",
    bases=f"variables {BIN_COUNT + 1} components",
    ranks="variables >=0 <=components",
    pair_ranks="variables >=0 <=components",
)
@dataclass(frozen=True, eq=False)
class Binning:
    """For each variable, its standardization, its quantile bins and a basis over them.

    The basis is the kernel's eigenfunctions under the data's distribution, centered and
    scaled so that a curve with N(0, 1) weights has an expected variance of 1.
    """

    scaling: FloatArray  # variables × (low, high, center, 1 / deviation)
    edges: FloatArray  # variables × BIN_COUNT, padded with infinity
    bases: FloatArray  # variables × (BIN_COUNT + 1) bins × components
    ranks: IntArray  # the components that a curve uses
    pair_ranks: IntArray  # the components that an interaction uses

    @classmethod
    def fit(cls, V: FloatArray, is_categorical: BoolArray) -> Self:
        """Fit the bases to rows × variables."""
        V, count = take_sample(V), V.shape[1]
        scaling, edges = np.zeros((count, 4)), np.full((count, BIN_COUNT), np.inf)
        for j, values in enumerate(iterate_sorted_values(V)):
            cuts = np.arange(1.0, BIN_COUNT)
            if len(values) and not is_categorical[j]:
                low, high = compute_central_range(values)
                clipped = np.clip(values, low, high)
                scaling[j] = low, high, clipped.mean(), compute_std(clipped)
                quantiles = values[np.arange(1, BIN_COUNT) * len(values) // BIN_COUNT]
                cuts, repeats = np.unique(quantiles, return_counts=True)
                # A value that fills more than one bin gets a bin of its own.
                cuts = np.union1d(cuts, np.nextafter(cuts[repeats > 1], np.inf))
            edges[j, : len(cuts)] = cuts
        scaling[:, 3] = Scaling.from_moments(*scaling.T[2:]).weights
        counts = [
            np.bincount(bins, minlength=BIN_COUNT + 1) for bins in find_bins(V, edges)
        ]
        shares = np.reshape(counts, (count, BIN_COUNT + 1)) / max(len(V), 1)
        # Continuous variables all have the same shares, and so the same basis.
        keys = np.column_stack([shares, is_categorical])
        _, first, inverse = np.unique(keys, True, True, axis=0)
        bases, explained = _compute_bases(shares[first], is_categorical[first])
        bases, explained = bases[inverse], explained[inverse]
        ranks = (explained < np.where(is_categorical, 0.999, 0.97)[:, None]).sum(axis=1)
        pair_ranks = (explained < np.where(is_categorical, 0.97, 0.85)[:, None]).sum(
            axis=1
        )
        bases = bases[:, :, : ranks.max(initial=0)].copy()
        return cls(scaling, edges, bases, ranks, np.minimum(pair_ranks, 12))

    @property
    def arrays(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The fields that compiled functions take."""
        return self.scaling, self.edges, self.bases

    def transform(self, V: FloatArray) -> tuple[FloatArray, np.ndarray]:
        """Return the linear terms and the bin indices."""
        return standardize_clipped(V, self.scaling), find_bins(V, self.edges)


def _compute_bases(
    shares: FloatArray, is_categorical: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the bases, and the share of variance that precedes each component."""
    ranks = shares.cumsum(axis=1) - shares / 2
    is_ordered = (np.arange(BIN_COUNT + 1) < BIN_COUNT) & ~is_categorical[:, None]
    K = np.exp(-np.abs(ranks[:, :, None] - ranks[:, None]) / CORRELATION_LENGTH)
    K = np.where(is_ordered[:, :, None] & is_ordered[:, None], K, np.eye(BIN_COUNT + 1))
    K -= K @ shares[:, :, None]
    K -= shares[:, None] @ K
    roots = np.sqrt(shares)[:, :, None]
    spectra, vectors = np.linalg.eigh(roots * K * roots.mT)
    spectra, vectors = np.maximum(spectra[:, ::-1], 1e-12), vectors[:, :, ::-1]
    totals = spectra.sum(axis=1, keepdims=True)
    bases = K @ (roots * vectors) / np.sqrt(spectra * totals)[:, None]
    return bases, np.where(
        totals > 1e-9, (spectra.cumsum(axis=1) - spectra) / totals, 1
    )
