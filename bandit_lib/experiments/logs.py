"""A validated log of past decisions."""

import copy
import reprlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bandit_lib.core.allowed import group_allowed_rows
from bandit_lib.core.arms import ArmRegistry
from bandit_lib.core.labels import read_arm_columns
from bandit_lib.core.limits import check_memory
from bandit_lib.core.types import Arm, BoolArray, Data, FloatArray, IntArray
from bandit_lib.core.validation import (
    check_column,
    check_finite,
    check_integer,
    check_scalar,
)
from bandit_lib.experiments.contexts import Cells, check_context_shape, format_context
from bandit_lib.experiments.slates import SlateLayout
from bandit_lib.features.tables import ColumnNames

_MIN_PROPENSITY = 1e-12


class InsufficientDataError(ValueError):
    """The log is well formed, but has too little information to evaluate the policy."""


@dataclass(frozen=True, eq=False)
class Log:
    """Past decisions, with the evaluated policy's arms as the columns of every table."""

    arms: list[Arm]
    arm_indices: IntArray
    """The column of each row's arm, or -1 if that arm was removed or has expired."""
    rewards: FloatArray
    propensities: FloatArray | None
    X: Cells | None
    """Rows × features, or rows × arms × features."""
    features: ColumnNames
    """The names under which the policy receives ``X``, or None to pass arrays."""
    source: Data
    """``X`` as the user passed it, with its rows aligned."""
    allowed: BoolArray | None
    predictions: FloatArray | None
    """The expected rewards under the user's model, as rows × arms."""
    layout: SlateLayout | None
    """The positions and slates, or None if each decision showed one arm."""
    rows_per_context: int
    """The number of consecutive rows that come from one row of ``source``."""

    @classmethod
    def from_columns(
        cls,
        policy_arms: ArmRegistry,
        *,
        arms: Data,
        rewards: Data,
        X: Cells | None,
        features: ColumnNames,
        source: Data,
        propensities: Data,
        allowed: Data,
        predictions: Data,
        positions: Data,
        slates: Data,
        slate_size: int | None,
    ) -> Self:
        """Validate row-aligned columns against each other and ``policy_arms``.

        With ``slate_size``, ``arms``, ``rewards`` and ``propensities`` are
        flattened tables of that many columns.
        """
        logged_indices, names = policy_arms.get_indices(arms), list(policy_arms.active)
        row_count = check_integer(len(logged_indices), "the number of rows in the log")
        arm_count = len(names)
        check_memory(row_count * arm_count, "A table of rows × arms", "Use fewer rows.")
        rewards = check_column(rewards, "rewards")
        if propensities is not None:
            propensities = _read_propensities(propensities, row_count)
        layout = _read_layout(positions, slates, slate_size, row_count)
        repeats = slate_size or 1
        context_count = row_count // repeats
        X = None if X is None else X.repeat(repeats, axis=0)
        columns = {"rewards": rewards, "propensities": propensities, "X": X}
        if layout is not None:
            columns |= {"positions": layout.positions, "slates": layout.slate_indices}
        for name, column in columns.items():
            if column is not None and len(column) != row_count:
                raise ValueError(
                    f"arms has {context_count} rows, but {name} has "
                    f"{len(column) // repeats}"
                )
        if X is not None:
            check_context_shape(X, row_count, arm_count)
        if predictions is not None:
            predictions = read_arm_table(
                predictions, "predictions", policy_arms, context_count
            ).repeat(repeats, axis=0)
        # The extra last entry is the column of the index EXPIRED, which is -1.
        column_indices = np.full(len(policy_arms.names) + 1, -1)
        column_indices[policy_arms.active_indices] = np.arange(arm_count)
        mask = None
        if allowed is not None:
            mask = np.zeros((context_count, arm_count), bool)
            for indices, rows in group_allowed_rows(
                policy_arms, allowed, context_count
            ):
                mask[np.ix_(rows, column_indices[indices])] = True
            mask = mask.repeat(repeats, axis=0)
        arm_indices = column_indices[logged_indices]
        return cls(
            names,
            arm_indices,
            rewards,
            propensities,
            X,
            features,
            source,
            mask,
            predictions,
            layout,
            repeats,
        )

    def __len__(self) -> int:
        return len(self.arm_indices)

    @cached_property
    def arm_counts(self) -> IntArray:
        """The number of rows in which each arm was logged."""
        active = self.arm_indices[self.arm_indices >= 0]
        return np.bincount(active, minlength=len(self.arms))

    def take_context_rows(self) -> Self:
        """Return a log of single decisions, with one row for each row of ``source``."""
        names = "arm_indices", "rewards", "propensities", "X", "allowed", "predictions"
        columns = {
            name: column[:: self.rows_per_context]
            for name in names
            if (column := getattr(self, name)) is not None
        }
        return replace(self, **columns, layout=None, rows_per_context=1)

    def compute_design_effect(self, terms: FloatArray) -> float:
        """Return the factor by which slates inflate the variance of the mean of ``terms``."""
        return 1.0 if self.layout is None else self.layout.compute_design_effect(terms)

    def get_propensities(self) -> FloatArray:
        """Return the propensities, or raise ``ValueError`` if the log has none."""
        if self.propensities is None:
            raise ValueError(
                "propensities is missing, and every method but 'direct' needs the "
                "probability of each logged arm, as decide returns it. If the arms were "
                f"drawn uniformly, pass propensities=1/{len(self.arms)}"
            )
        return self.propensities

    def get_context(self, row: int, column: int | None = None) -> Data:
        """Return a copy of the context of ``row``; with ``column``, of that arm's only."""
        if self.X is None:
            return None
        index = row if column is None or self.X.ndim == 2 else (row, column)
        return format_context(self.X[index].copy(), self.features)

    def get_contexts(self) -> Data:
        """Return a copy of all contexts, or the row count if there are none."""
        if self.X is None:
            return len(self)
        return copy.deepcopy(self.source) if self.features else self.X.copy()

    def list_allowed(self, row: int) -> list[Arm]:
        """Return the arms that were available in ``row``. Requires ``allowed``."""
        assert self.allowed is not None
        return [self.arms[column] for column in np.flatnonzero(self.allowed[row])]

    def get_logged_entries(self, table: FloatArray) -> FloatArray:
        """Return each row's entry of ``table`` for its logged arm, or 0 if removed."""
        entries = table[np.arange(len(self)), self.arm_indices]
        return np.where(self.arm_indices >= 0, entries, 0.0)

    def select_arm_index(self, policy: Any, row: int) -> int:
        """Return the column of the arm that ``policy`` selects in ``row``."""
        x = self.get_context(row)
        if self.allowed is None:
            arm = policy.select(x)
        else:
            arm = policy.select(x, allowed=self.list_allowed(row))
        return self._get_column(arm, "select")

    def select_slate_indices(self, policy: Any, row: int, k: int) -> list[int]:
        """Return the columns of the ``k`` arms that ``policy`` selects in ``row``."""
        options = {} if self.allowed is None else {"allowed": self.list_allowed(row)}
        slate = policy.select_top_k(k, self.get_context(row), **options)
        if len(slate) != k:
            raise ValueError(f"select_top_k returned {len(slate)} arms for k={k}")
        return [self._get_column(arm, "select_top_k") for arm in slate]

    def _get_column(self, arm: Arm, method: str) -> int:
        if (column := self._column_by_arm.get(arm)) is None:
            raise ValueError(
                f"{method} returned {arm!r}, which is not one of {reprlib.repr(self.arms)}"
            )
        return column

    def check_exploration(self) -> None:
        """Raise `InsufficientDataError` if every propensity is 1."""
        if self.get_propensities().min() == 1:
            raise InsufficientDataError(
                "the log has no exploration: every propensity is 1, so only "
                "method='direct' applies. Serve with explore=0.1, and log the propensity "
                "that decide returns"
            )

    def check_rewards_vary(self) -> None:
        """Raise `InsufficientDataError` if all rewards are equal."""
        if np.ptp(self.rewards) == 0:
            raise InsufficientDataError(
                f"every reward in the log is {self.rewards[0]:g}, so it cannot "
                "distinguish policies; it must include the rows with and without a click"
            )

    @cached_property
    def _column_by_arm(self) -> dict[Arm, int]:
        return {arm: column for column, arm in enumerate(self.arms)}


def read_arm_table(
    data: Data, name: str, arms: ArmRegistry, row_count: int
) -> FloatArray:
    """Read a table of rows × active arms, with labelled columns matched to ``arms``."""
    names = list(arms.active)
    values = check_finite(read_arm_columns(data, names, name, arms.removed), name)
    if values.shape != (row_count, len(names)):
        raise ValueError(
            f"{name} must be {row_count} rows × {len(names)} arms, but has shape "
            f"{values.shape}"
        )
    return values


def _read_layout(
    positions: Data, slates: Data, slate_size: int | None, row_count: int
) -> SlateLayout | None:
    if slate_size is not None and (positions is not None or slates is not None):
        raise ValueError(
            f"positions and slates describe a flat log, but rewards has {slate_size} "
            "columns, which are the positions"
        )
    if positions is not None:
        return SlateLayout.from_columns(positions, slates)
    if slates is not None:
        raise ValueError(
            "slates needs positions, the position of each row in its slate"
        )
    return SlateLayout.from_tables(row_count, slate_size) if slate_size else None


def _read_propensities(values: Data, row_count: int) -> FloatArray:
    if np.ndim(values) == 0:
        values = np.full(row_count, check_scalar(values, "propensities"))
    propensities = check_column(values, "propensities", 0, 1)
    if (rows := np.flatnonzero(propensities < _MIN_PROPENSITY)).size:
        raise ValueError(
            f"propensities at row {rows[0]} is {propensities[rows[0]]:g}, but a logged arm "
            f"must have a probability of at least {_MIN_PROPENSITY:g}; was it rounded?"
        )
    return propensities
