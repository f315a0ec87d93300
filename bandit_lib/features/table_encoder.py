"""The encoder for raw rows: numbers, text, categories, dates and missing values."""

import contextlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from types import NoneType
from typing import Any, Self

import numpy as np

from bandit_lib.core.labels import is_frame
from bandit_lib.core.limits import MAX_MAGNITUDE
from bandit_lib.core.types import Data, FloatArray
from bandit_lib.core.validation import (
    NotNumericError,
    check_finite,
    format_location,
)
from bandit_lib.features.columns import (
    ColumnType,
    InvalidCellError,
    NumericColumn,
    infer_column_type,
    is_present,
)
from bandit_lib.features.encoders import check_feature_count
from bandit_lib.features.tables import (
    Category,
    ColumnNames,
    match_columns,
    read_cells,
    read_row,
)
from bandit_lib.persistence.declaration import Sizes, require, serializable

_BULK_ROW_COUNT = 16
"""From this many rows on, a column is faster to parse as a whole than cell by cell."""


def _check_columns(encoder: TableEncoder, sizes: Sizes) -> None:
    if encoder.names is not None:
        require(encoder.column_types is not None, "names needs column_types")
    check_feature_count(encoder.feature_count or 0)


@serializable("encoder.table", column_types="d", names="d", check=_check_columns)
@dataclass(frozen=True)
class TableEncoder:
    """Stores each column as one float, and a missing value or an absent key as NaN.

    The first context fixes the columns, and a column's first value fixes its type.
    """

    column_types: tuple[ColumnType | None, ...] | None = None
    names: ColumnNames = None

    @property
    def feature_count(self) -> int | None:
        """The number of columns, or None before the first context."""
        return None if self.column_types is None else len(self.column_types)

    @cached_property
    def _numeric_shape(self) -> tuple[int] | None:
        types = self.column_types
        is_numeric = types is not None and all(type(t) is NumericColumn for t in types)
        return (len(types or ()),) if is_numeric else None

    @cached_property
    def _parsers(self) -> list[Callable[[Any], float]]:
        types = [t for t in self.column_types or () if t is not None]
        return (
            [t.get_cell_parser() for t in types]
            if len(types) == self.feature_count
            else []
        )

    def _get_row(self, data: Data) -> Iterable[Any] | None:
        """Return the cells of ``data``, if it is one row whose columns need no matching."""
        if type(data) is dict:
            is_known = self.names is not None and data.keys() <= self._name_set
            return map(data.get, self.names or ()) if is_known else None
        if type(data) is np.ndarray:
            return (
                data.tolist() if data.ndim == 1 and data.dtype.kind in "fiubO" else None
            )
        if (
            is_frame(data)
            and getattr(data, "shape", None) == (1, self.feature_count)
            and tuple(data.columns) == self.names
        ):
            return read_row(data)
        return None

    @cached_property
    def _name_set(self) -> set[Any]:
        return set(self.names or ())

    def encode(self, data: Data, name: str) -> tuple[Self, FloatArray]:
        """Return the encoder after it has seen ``data``, and ``data`` as floats."""
        is_array = type(data) is np.ndarray and data.dtype.kind in "fiub"
        if is_array and data.shape[-1:] == self._numeric_shape:
            return self, check_finite(data, name, self.names, allow_missing=True)
        if self._parsers and (row := self._get_row(data)) is not None:
            # The usual case is one row whose values match the known column types.
            try:
                pairs = zip(self._parsers, row, strict=True)
                floats = [math.nan if v is None or v != v else f(v) for f, v in pairs]
            except TypeError, ValueError:
                pass
            else:
                is_row = type(data) is dict or not is_frame(data)
                return self, np.array(floats if is_row else [floats], np.float64)
        cells, names = read_cells(data, name)
        if self.column_types is None:
            return type(self)(names=names).encode_cells(cells, name)
        count = len(self.column_types)
        order = match_columns(names, cells.shape[-1], self.names, count, name, True)
        if order is not None:  # the index -1 takes this column of missing values
            padding = np.full((*cells.shape[:-1], 1), math.nan)
            cells = np.concatenate([cells, padding], axis=-1).take(order, axis=-1)
        return self.encode_cells(cells, name)

    def encode_cells(self, cells: Any, name: str) -> tuple[Self, FloatArray]:
        """Return `encode` for an array whose columns are in the order of ``names``."""
        names = self.names
        types = self.column_types or (None,) * check_feature_count(cells.shape[-1])
        if cells.dtype.kind in "fiub" and {*map(type, types)} <= {
            NoneType,
            NumericColumn,
        }:
            values = check_finite(cells, name, names, allow_missing=True)
            if self._numeric_shape:
                return self, values
            has_value = ~np.isnan(values).all(axis=tuple(range(values.ndim - 1)))
            pairs = zip(types, has_value.tolist(), strict=True)
            updated = tuple(NumericColumn() if is_seen else t for t, is_seen in pairs)
        else:
            updated, values = _parse_cells(types, cells, name, names)
        is_same = updated == self.column_types
        return self if is_same else type(self)(updated, names), values


def _parse_cells(
    types: tuple[ColumnType | None, ...], cells: Any, name: str, names: ColumnNames
) -> tuple[tuple[ColumnType | None, ...], FloatArray]:
    columns = cells.reshape(-1, len(types)).T.tolist()
    parse = _parse_column if len(columns[0]) < _BULK_ROW_COUNT else _parse_in_bulk
    updated, parsed = [], []
    for index, column in enumerate(columns):
        try:
            column_type, values = parse(types[index], column)
        except InvalidCellError as error:
            row = next(row for row, cell in enumerate(column) if cell is error.value)
            position = (*np.unravel_index(row, cells.shape[:-1]), index)
            cause = f"{format_location(position, name, names)} {str(error).strip()}"
            raise NotNumericError(cause) from None
        updated.append(column_type)
        parsed.append(values)
    return tuple(updated), np.array(parsed).T.copy().reshape(cells.shape)


def _parse_column(
    column_type: ColumnType | None, column: list[Any]
) -> tuple[ColumnType | None, Any]:
    """Return the updated type and the floats, or raise `InvalidCellError`."""
    values = [math.nan] * len(column)
    if not (rows := [row for row, cell in enumerate(column) if is_present(cell)]):
        return column_type, values
    present = column if len(rows) == len(column) else [column[row] for row in rows]
    column_type = (column_type or infer_column_type(column)).update(present)
    try:
        for row in rows:
            values[row] = column_type.parse(column[row])
    except ValueError as error:
        raise InvalidCellError(str(error), column[row]) from None
    return column_type, values


def _parse_in_bulk(
    column_type: ColumnType | None, column: list[Any]
) -> tuple[ColumnType | None, Any]:
    """Return `_parse_column`, converting numbers at once and each distinct text once."""
    cell_types = set(map(type, column)) - {NoneType}
    if cell_types <= {float, int, bool} and type(column_type) is NumericColumn:
        with contextlib.suppress(OverflowError):
            values = np.array(column, np.float64)
            if not (np.abs(values) > MAX_MAGNITUDE).any():
                return column_type, values
    elif cell_types <= {str, Category, float}:
        distinct = list(dict.fromkeys(column))
        column_type, codes = _parse_column(column_type, distinct)
        code_by_cell = dict(zip(distinct, codes, strict=True))
        return column_type, [code_by_cell[cell] for cell in column]
    return _parse_column(column_type, column)
