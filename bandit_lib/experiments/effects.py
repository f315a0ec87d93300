"""Random functions of a table's rows, from which simulated mean rewards are built."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.experiments.contexts import Cells
from bandit_lib.features.columns import NumericColumn, TimestampColumn
from bandit_lib.features.table_encoder import TableEncoder
from bandit_lib.features.variables import Variables


@dataclass(frozen=True, eq=False)
class EffectSampler:
    """The variables of a table that rewards may depend on."""

    numeric_indices: list[int]
    """The index of every column of numbers, booleans excluded."""
    continuous: FloatArray
    """Variables × rows: the numbers in which no value fills 20% of the rows."""
    categorical: IntArray
    """Variables × rows of codes: up to 15 levels, of which none fills 80% of the rows."""

    @classmethod
    def from_cells(cls, cells: Cells) -> Self:
        """Classify the variables. With no categorical one, terciles serve as levels.

        Those of a `TimestampColumn` are excluded, so that it is an irrelevant feature.
        """
        encoder, values = TableEncoder().encode_cells(cells, "X")
        column_types = encoder.column_types or ()
        variables = Variables.fit(column_types, values)
        uncoded = replace(
            variables, is_categorical=np.zeros_like(variables.is_categorical)
        )
        numeric_indices, continuous, categorical = [], [], []
        for variable, column in enumerate(uncoded.transform(values).T):
            index = int(variables.columns[variable])
            if type(column_types[index]) is TimestampColumn:
                continue
            is_present = ~np.isnan(column)
            _, codes, counts = np.unique(column, False, True, True)
            is_boolean = isinstance(cells[is_present.argmax(), index], bool | np.bool_)
            if variables.is_categorical[variable] or is_boolean:
                level_count = len(counts) - (not is_present.all())
                if level_count <= 15 and counts.max() < 0.8 * len(column):
                    categorical.append(codes)
                continue
            if variable == index and isinstance(column_types[index], NumericColumn):
                numeric_indices.append(index)
            if counts.max() < 0.2 * len(column):
                continuous.append(column)
        if not continuous:
            raise ValueError(
                "X has no continuous column for the rewards to depend on: it needs a "
                "column of numbers in which no value fills 20% of the rows"
            )
        categorical = categorical or [_compute_quantile_bins(c, 3) for c in continuous]
        return cls(numeric_indices, np.array(continuous), np.array(categorical))

    def sample_additive(self, output_count: int, rng: Generator) -> FloatArray:
        """Return rows × outputs: standardized sums of three numbers and one category."""
        numbers = rng.permutation(self.continuous)[:3].T
        scores = (numbers - np.nanmean(numbers, axis=0)) / np.nanstd(numbers, axis=0)
        slopes = rng.normal(size=(scores.shape[1], output_count))
        codes = self.sample_codes(rng)
        offsets = rng.normal(size=(codes.max() + 1, output_count))
        effects = np.nan_to_num(scores).clip(-2.5, 2.5) @ slopes + offsets[codes]
        return np.asarray((effects - effects.mean(axis=0)) / effects.std(axis=0))

    def sample_bins(self, bin_count: int, rng: Generator) -> IntArray:
        """Return each row's quantile bin in a random continuous column."""
        column = self.continuous[rng.integers(len(self.continuous))]
        return _compute_quantile_bins(column, bin_count)

    def sample_codes(self, rng: Generator) -> IntArray:
        """Return each row's level in a random categorical column."""
        return np.asarray(rng.choice(self.categorical))


def _compute_quantile_bins(column: FloatArray, bin_count: int) -> IntArray:
    """Bin by midrank, so that equal values share a bin. A missing value is in bin 0."""
    ordered = np.sort(column[~np.isnan(column)])
    midranks = (
        ordered.searchsorted(column) + ordered.searchsorted(column, "right")
    ) / 2
    bins = (midranks * bin_count / len(ordered)).astype(np.int64)
    return np.where(np.isnan(column), 0, bins)
