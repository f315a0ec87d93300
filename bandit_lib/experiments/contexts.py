"""The contexts of a simulation or a log, and the form in which policies receive them.

They are stored as floats if every cell is a number or missing, and as raw cells if not.
"""

from typing import Any

from numpy.typing import NDArray

from bandit_lib.core.types import Data
from bandit_lib.core.validation import check_finite, check_integer
from bandit_lib.features.columns import NumericColumn
from bandit_lib.features.table_encoder import TableEncoder
from bandit_lib.features.tables import ColumnNames, read_cells

type Cells = NDArray[Any]


def read_contexts(X: Data) -> tuple[Cells, ColumnNames]:
    """Validate ``X``, and return a copy of its cells with the names of its columns."""
    cells, names = read_cells(X, "X")
    if cells.dtype.kind in "fiub" or not cells.size:
        return check_finite(cells, "X", names, allow_missing=True), names
    encoder, values = TableEncoder(names=names).encode_cells(cells, "X")
    is_numeric = all(t in (None, NumericColumn()) for t in encoder.column_types or ())
    return values if is_numeric else cells.copy(), names


def check_context_shape(cells: Cells, row_count: int, arm_count: int) -> None:
    """Raise ValueError unless each row has one context, or one for each arm."""
    check_integer(row_count, "the number of rows")
    if cells.shape[:-1] not in ((row_count,), (row_count, arm_count)):
        raise ValueError(
            f"X must be {row_count} rows × features, or rows × {arm_count} arms × "
            f"features, but has shape {cells.shape}"
        )


def is_raw(cells: Cells) -> bool:
    """Return True if ``cells`` are raw, and False if they are floats."""
    return cells.dtype.kind == "O"


def format_context(cells: Cells, names: ColumnNames) -> Data:
    """Return one context, or one per arm, as an argument of ``select`` or ``update``."""
    if not names:
        return cells
    return dict(zip(names, cells.tolist() if cells.ndim == 1 else cells.T, strict=True))


def format_batch(cells: Cells, names: ColumnNames) -> Data:
    """Return rows of contexts as an argument of ``select_many`` or ``update_many``."""
    if not names:
        return cells
    if cells.ndim == 2:
        return [dict(zip(names, row, strict=True)) for row in cells.tolist()]
    return {name: cells[..., index] for index, name in enumerate(names)}
