"""Reading sequences, arrays, mappings, Series and data frames as arrays of cells."""

import functools
import re
import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import narwhals.stable.v2 as nw

from bandit_lib.core.labels import align_rows, has_index, is_frame
from bandit_lib.core.types import Data, FloatArray
from bandit_lib.core.validation import check_finite, is_missing, to_array

type ColumnNames = tuple[Any, ...] | None
_NUMERIC_DTYPE = re.compile(r"float|u?int\d|bool")
_CATEGORICAL_DTYPES = ("categor", "enum")


class Category(str):
    """A cell of a column with a categorical dtype, so a level even if it looks numeric."""


def read_cells(data: Data, name: str) -> tuple[NDArray[Any], ColumnNames]:
    """Return ``data`` as an array, and the names of its last axis if it has any.

    The array has at least one axis, and the dtype object unless all cells are numbers.
    """
    values, columns = (np.empty(0), None) if data is None else _split_names(data, name)
    if columns is not None and len(set(columns)) < len(columns):
        duplicate = Counter(columns).most_common(1)[0][0]
        raise ValueError(f"{name} has more than one column named {duplicate!r}")
    cells = np.atleast_1d(to_array(values, name))
    if columns and len(columns) == 1 and cells.size and cells.dtype.kind == "O":
        _check_separator(cells, columns[0], name)
    if columns and type(columns[0]) is int and set(columns) == set(range(len(columns))):
        # The default labels of pandas are positions, not names.
        return cells[..., np.argsort(columns)], None
    return cells, columns


def read_table(data: Data, name: str) -> tuple[FloatArray, ColumnNames]:
    """Return `read_cells` as a copy in finite floats."""
    cells, columns = read_cells(data, name)
    return check_finite(cells, name, columns), columns


@functools.cache
def _declares_levels(dtype_class: type) -> bool:
    return dtype_class.__name__.casefold().startswith(_CATEGORICAL_DTYPES)


def read_row(frame: Data) -> Sequence[Any] | None:
    """Return the cells of a frame of one row, or None if a dtype declares levels."""
    if not ((is_pandas := has_index(frame)) or hasattr(frame, "row")):
        return None
    dtypes = frame.dtypes.values if is_pandas else frame.dtypes
    if any(map(_declares_levels, set(map(type, dtypes)))):
        return None
    cells: Sequence[Any] = frame.iloc[0].tolist() if is_pandas else frame.row(0)
    return cells


def match_columns(
    columns: ColumnNames,
    count: int,
    expected: ColumnNames,
    expected_count: int,
    name: str,
    allow_absent: bool = False,
) -> list[int] | None:
    """Return the index in ``columns`` of each ``expected`` name, or None if in order.

    Names may differ in letter case, spaces and underscores, if the match is unique. With
    ``allow_absent``, a name that ``columns`` lacks has the index -1.
    """
    if columns is None and expected_count and not count:
        raise ValueError(
            f"{name} is missing: this policy needs {expected_count} features"
        )
    if columns is None or columns == expected:
        if count != expected_count:
            raise ValueError(
                f"{name} has {count} features, but earlier ones had {expected_count}"
            )
        return None
    if expected is None:
        raise ValueError(
            f"{name} has named features, but the {expected_count} earlier ones had no "
            "names, so they cannot be matched. Use names from the first call on, or "
            "pass a list or an array in the original order"
        )
    known = set(expected)
    if not known.issuperset(columns):
        columns = _respell_columns(columns, expected)
    indices = {column: index for index, column in enumerate(columns)}
    missing = [c for c in expected if c not in indices and not allow_absent]
    unknown = [column for column in columns if column not in known]
    if missing or unknown:
        causes = {"lacks the features": missing, "has the unknown features": unknown}
        cause = " and ".join(f"{k} {reprlib.repr(v)}" for k, v in causes.items() if v)
        raise ValueError(
            f"{name} {cause}; the first context fixed them as {reprlib.repr(expected)}"
        )
    return [indices.get(column, -1) for column in expected]


def _respell_columns(
    columns: tuple[Any, ...], expected: tuple[Any, ...]
) -> tuple[Any, ...]:
    """Replace each name by the one expected name that has the same normal form."""
    forms, expected_forms = (
        [re.sub(r"[\s_]", "", c).casefold() if isinstance(c, str) else c for c in names]
        for names in (columns, expected)
    )
    counts, expected_counts = Counter(forms), Counter(expected_forms)
    spellings = dict(zip(expected_forms, expected, strict=True))
    return tuple(
        spellings[form] if counts[form] == expected_counts[form] == 1 else column
        for column, form in zip(columns, forms, strict=True)
    )


def _check_separator(cells: NDArray[Any], column: Any, name: str) -> None:
    """Refuse a table's only column if it holds the whole lines of a delimited file."""
    first = cells.item(0)
    if isinstance(column, str) and type(first) is str:
        for separator in ";\t|,":
            if separator in column and separator in first:
                raise ValueError(
                    f"{name} has the single column {reprlib.repr(column)}, so its file "
                    f"was not split into fields; read it with the separator {separator!r}"
                )


def _split_names(data: Data, name: str) -> tuple[Data, ColumnNames]:
    if isinstance(data, Mapping):
        values = list(data.values())
        if values and type(values[0]) not in (float, int, str) and np.ndim(values[0]):
            (aligned,) = align_rows(**{name: data})
            return _stack_columns(list(aligned.values()), name), tuple(data)
        return values, tuple(data)
    if hasattr(type(data), "_fields"):
        return tuple(data), data._fields
    if isinstance(data, list | tuple):
        if data and (hasattr(data[0], "keys") or hasattr(data[0], "_fields")):
            return _read_records(data, name)
        return data, None
    if isinstance(data, np.ndarray | np.void) and data.dtype.names:
        return _split_names({key: data[key] for key in data.dtype.names}, name)
    if is_frame(data):
        if hasattr(type(data), "collect"):
            raise TypeError(f"{name} is a lazy frame; pass {name}.collect()")
        return _read_frame(data, name), tuple(data.columns)
    if has_index(data):
        return data.to_numpy(), tuple(data.index.tolist())
    return data, None


def _read_records(records: Sequence[Data], name: str) -> tuple[Data, ColumnNames]:
    """Read rows with named cells. A key that a row lacks is a missing value."""
    rows: list[Mapping[Any, Any]] = []
    for index, record in enumerate(records):
        if not isinstance(record, Mapping):
            cells, columns = read_cells(record, f"row {index} of {name}")
            keys = columns or range(len(cells))
            record = dict(zip(keys, cells.tolist(), strict=True))
        rows.append(record)
    key_orders = dict.fromkeys(tuple(row) for row in rows)
    columns = tuple(dict.fromkeys(chain.from_iterable(key_orders)))
    return [list(map(row.get, columns)) for row in rows], columns


def _read_frame(frame: Data, name: str) -> Data:
    # For a few rows, reading column by column would cost more than the decision.
    dtypes = [
        dtype.type.__name__ if isinstance(dtype, np.dtype) else str(dtype).casefold()
        for dtype in frame.dtypes
    ]
    if all(map(_NUMERIC_DTYPE.match, dtypes)):
        if has_index(frame):
            return frame.to_numpy(float, na_value=np.nan)
        return nw.from_native(frame, eager_only=True).to_numpy()
    if has_index(frame):
        cells = frame.to_numpy(object, copy=True)
    else:
        rows = nw.from_native(frame, eager_only=True).rows()
        cells = np.array(rows, object).reshape(frame.shape)
    for index, dtype in enumerate(dtypes):
        if dtype.startswith(_CATEGORICAL_DTYPES):
            cells[:, index] = _mark_levels(cells[:, index])
    return cells


def _stack_columns(columns: list[Data], name: str) -> Data:
    arrays = [to_array(column, name) for column in columns]
    if len({array.shape for array in arrays}) > 1:
        raise ValueError(f"the columns of {name} must all have the same length")
    for index, column in enumerate(columns):
        if str(getattr(column, "dtype", "")).casefold().startswith(_CATEGORICAL_DTYPES):
            arrays[index] = np.array(_mark_levels(arrays[index]), object)
    return np.stack(arrays, axis=-1)


def _mark_levels(values: NDArray[Any]) -> list[Category | None]:
    # A missing level makes pandas return integer codes as floats.
    return [
        None
        if is_missing(value)
        else Category(int(value) if _is_whole(value) else value)
        for value in values.tolist()
    ]


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | float) and value.is_integer()
