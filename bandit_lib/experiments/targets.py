"""The target of an evaluation: a `Policy`, a user's object, or a table of probabilities."""

import inspect
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bandit_lib.core.allowed import is_per_row
from bandit_lib.core.arms import ArmRegistry, to_list
from bandit_lib.core.labels import (
    align_rows,
    align_to_arms,
    has_index,
    is_default_index,
    is_frame,
)
from bandit_lib.core.types import Arm, Data, FloatArray
from bandit_lib.core.validation import check_array, to_array
from bandit_lib.experiments.contexts import Cells, is_raw, read_contexts
from bandit_lib.experiments.logs import Log, read_arm_table
from bandit_lib.experiments.slates import flatten_table, get_slate_size
from bandit_lib.features.tables import ColumnNames, match_columns

_SUM_TOLERANCE = 1e-3


def is_table(policy: Any) -> bool:
    """Return True if ``policy`` is a table, or one row, of probabilities."""
    if hasattr(policy, "__array__"):  # tested first: a Polars frame has select
        return True
    return isinstance(policy, Mapping | list | tuple) and not _has_policy_method(policy)


def check_policy(policy: Any) -> None:
    """Raise ``TypeError`` unless ``policy`` can be evaluated."""
    if isinstance(policy, type) or not (is_table(policy) or _has_policy_method(policy)):
        advice = "; pass its new_task()" if hasattr(policy, "new_task") else ""
        raise TypeError(
            "policy must be an object with select or probabilities, or a table of "
            f"probabilities, not {policy!r}{advice}"
        )


def read_policy_and_log(policy: Any, **columns: Data) -> tuple[Any, Log]:
    """Return ``policy`` and the log of ``columns``, with all rows matched by label."""
    arms = columns["arms"]
    if slate_size := get_slate_size(arms, columns["rewards"]):
        arms = flatten_table(arms, "arms", slate_size)
    policy_arms = _get_policy_arms(policy, arms)
    if isinstance(columns["allowed"], Iterator):
        columns["allowed"] = list(columns["allowed"])
    per_row = dict(columns)
    if not is_per_row(policy_arms, columns["allowed"]):
        del per_row["allowed"]
    if is_table(policy) and not _is_single_row(policy):
        per_row["policy"] = policy
    columns |= zip(per_row, align_rows(**per_row), strict=True)
    policy = columns.pop("policy", policy)
    for name in ("arms", "rewards", "propensities"):
        if slate_size and np.iterable(columns[name]):
            columns[name] = flatten_table(columns[name], name, slate_size)
    columns["source"] = columns["X"]
    columns["X"], columns["features"] = _read_contexts(policy, columns["X"])
    return policy, Log.from_columns(
        policy_arms, **columns, slate_size=slate_size or None
    )


def compute_probabilities(policy: Any, log: Log) -> FloatArray:
    """Return the probabilities of ``policy`` as rows × arms, sampled if it states none.

    In a log of slates, each row has the probabilities of its own position.
    """
    if log.layout is None or (is_table(policy) and log.rows_per_context == 1):
        return _compute_position_probabilities(policy, log)
    positions, contexts = log.layout.positions, log.take_context_rows()
    context_rows = np.arange(len(log)) // log.rows_per_context
    k = int(positions.max()) + 1
    if is_table(policy):
        return _read_slate_probabilities(policy, contexts, k)
    probabilities = np.zeros((len(log), len(log.arms)))
    if _accepts_position(policy):
        for position in np.unique(positions).tolist():
            table = _compute_position_probabilities(policy, contexts, position=position)
            rows = positions == position
            probabilities[rows] = table[context_rows[rows]]
    elif callable(getattr(policy, "select_top_k", None)):
        slates = np.array(
            [
                contexts.select_slate_indices(policy, row, k)
                for row in range(len(contexts))
            ]
        )
        probabilities[np.arange(len(log)), slates[context_rows, positions]] = 1
    else:
        raise TypeError(
            "a log of slates needs a policy with probabilities(X, position=...) or "
            f"select_top_k(k, x), but {type(policy).__name__} has neither"
        )
    return probabilities


def _accepts_position(policy: Any) -> bool:
    method = getattr(policy, "probabilities", None)
    return callable(method) and "position" in inspect.signature(method).parameters


def _read_slate_probabilities(table: Data, contexts: Log, k: int) -> FloatArray:
    """Read rows × k × arms, or a table for all positions, as (rows × k) × arms."""
    if getattr(table, "ndim", 0) != 3:
        tables = [_compute_position_probabilities(table, contexts)] * k
    elif table.shape[1] == k:
        tables = [
            _read_probabilities(table[:, j], "policy", contexts) for j in range(k)
        ]
    else:
        raise ValueError(f"policy has {table.shape[1]} positions, but the log has {k}")
    values = np.stack(tables, axis=1)
    if (cells := np.argwhere(values.sum(axis=1) > 1 + _SUM_TOLERANCE)).size:
        raise ValueError(
            f"policy shows arm {contexts.arms[cells[0, 1]]!r} more than once in the slate "
            f"of row {cells[0, 0]}: its probabilities over {k} positions sum to over 1"
        )
    return values.reshape(-1, values.shape[-1])


def _compute_position_probabilities(
    policy: Any, log: Log, **options: Any
) -> FloatArray:
    if is_table(policy):
        if _is_single_row(policy):
            values = check_array(align_to_arms(policy, log.arms, "policy"), "policy", 1)
            policy = np.broadcast_to(values, (len(log), len(values)))
        return _read_probabilities(policy, "policy", log)
    X = log.get_contexts()
    if _is_library_policy(policy):
        return policy.probabilities(X, allowed=log.allowed, **options)
    if callable(getattr(policy, "probabilities", None)):
        if log.allowed is not None:
            options["allowed"] = [log.list_allowed(row) for row in range(len(log))]
        table, name = policy.probabilities(X, **options), "policy.probabilities(X)"
        if not hasattr(policy, "arms"):
            _get_table_arms(table, name, log.arms)
        return _read_probabilities(table, name, log)
    probabilities = np.zeros((len(log), len(log.arms)))
    for row in range(len(log)):
        probabilities[row, log.select_arm_index(policy, row)] = 1
    return probabilities


def _is_library_policy(policy: Any) -> bool:
    return isinstance(getattr(policy, "_arms", None), ArmRegistry)


def _has_policy_method(policy: Any) -> bool:
    names = "select", "select_top_k", "probabilities"
    return any(callable(getattr(policy, name, None)) for name in names)


def _get_policy_arms(policy: Any, logged_arms: Data) -> ArmRegistry:
    if _is_library_policy(policy):
        return policy._arms
    if is_table(policy):
        names = _get_table_arms(policy, "policy", to_list(logged_arms, "arms"))
        return ArmRegistry.from_names(names)
    if hasattr(policy, "arms"):
        return ArmRegistry.from_names(policy.arms)
    return ArmRegistry.from_names(set(to_list(logged_arms, "arms")))


def _is_single_row(table: Data) -> bool:
    if hasattr(table, "shape"):
        return len(table.shape) < 2
    entries = table.values() if isinstance(table, Mapping) else table
    return not any(hasattr(entry, "__len__") for entry in entries)


def _get_table_arms(table: Data, name: str, logged_arms: list[Arm]) -> list[Arm]:
    """Return the column labels of ``table``. Unlabelled columns are arms 0, 1, 2, …."""
    if isinstance(table, list | tuple) and not _is_single_row(table):
        table = table[0]
    labels: list[Arm]
    if is_frame(table):
        labels = list(table.columns)
    elif isinstance(table, Mapping) or has_index(table):
        labels = list(table.keys())
    else:
        labels = list(range(np.atleast_1d(to_array(table, name)).shape[-1]))
    if is_default_index(labels) and not set(logged_arms) <= set(labels):
        arms = reprlib.repr(list(dict.fromkeys(logged_arms)))
        raise ValueError(
            f"{name} has {len(labels)} columns with no arm labels, but the log has the "
            f"arms {arms}; use a data frame or a dict with one column per arm"
        )
    return labels


def _read_probabilities(table: Data, name: str, log: Log) -> FloatArray:
    values = read_arm_table(table, name, ArmRegistry.from_names(log.arms), len(log))
    check_array(values, name, 2, 0, 1)
    sums = values.sum(axis=1)
    if (rows := np.flatnonzero(np.abs(sums - 1) > _SUM_TOLERANCE)).size:
        raise ValueError(
            f"the probabilities of {name} sum to {sums[rows[0]]:g} in row {rows[0]}, "
            "instead of 1"
        )
    if log.allowed is not None and (cells := np.argwhere(values * ~log.allowed)).size:
        raise ValueError(
            f"{name} has a positive probability for arm {log.arms[cells[0, 1]]!r} in row "
            f"{cells[0, 0]}, where it is not allowed"
        )
    return values


def _read_contexts(policy: Any, X: Data) -> tuple[Cells | None, ColumnNames]:
    """Return the cells of ``X``, and their names if the policy receives them by name."""
    if X is None:
        return None, None
    cells, names = read_contexts(X)
    if names is None or is_raw(cells):
        return cells, names
    expected = None if is_table(policy) else getattr(policy, "features", None)
    if _is_library_policy(policy) and set(names) != set(expected or ()):
        return cells, names  # its encoder decides whether a column may be absent
    if expected is None:
        return cells, None
    order = match_columns(names, len(names), expected, len(expected), "X")
    return cells if order is None else cells[..., order], None
