"""Validation of arguments, with errors that name the cause."""

import math
import operator
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from bandit_lib.core.compilation import jit_step
from bandit_lib.core.limits import MAX_MAGNITUDE
from bandit_lib.core.types import Data, FloatArray

_NUMBER_TYPES = (float, int, Real, np.bool_, Decimal)


class NotNumericError(TypeError, ValueError):
    """Text, or another value that is not a number, was passed where a number is required."""


def check_scalar(
    value: Any, name: str, low: float = -MAX_MAGNITUDE, high: float = MAX_MAGNITUDE
) -> float:
    """Return ``value`` as a float between ``low`` and ``high``, both included."""
    if type(value) is float and low <= value <= high:
        return value
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if not isinstance(value, _NUMBER_TYPES):
        raise NotNumericError(f"{name} must be a number, not {value!r}")
    result = _to_float(value)
    if low <= result <= high:
        return result
    if not abs(result) <= MAX_MAGNITUDE:
        raise ValueError(f"{name} {_describe_invalid_value(result)}")
    expected = (
        f"at least {low:g}" if high == MAX_MAGNITUDE else f"in [{low:g}, {high:g}]"
    )
    raise ValueError(f"{name} must be {expected}, not {result!r}")


def check_positive(value: Any, name: str) -> float:
    """Return ``value`` as a float above zero."""
    result = check_scalar(value, name)
    if result <= 0:
        raise ValueError(f"{name} must be positive, not {value!r}")
    return result


def check_integer(value: Any, name: str, minimum: int = 1) -> int:
    """Return ``value`` as an integer that is at least ``minimum``."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value!r}")
    return operator.index(value)


def check_finite(
    values: Data,
    name: str,
    columns: Sequence[Any] | None = None,
    axis_name: str = "position",
    allow_missing: bool = False,
) -> FloatArray:
    """Return a C-ordered copy of ``values`` as finite floats, of any shape.

    Errors say which element is invalid, by its name in ``columns`` if given. ``axis_name``
    labels the index of a one-dimensional array in them.
    """
    if type(values) is not np.ndarray:
        values = to_array(values, name)
    if values.dtype.kind not in "fiub":
        values = _convert_objects(values, name, columns, axis_name)
    result: FloatArray = values.astype(np.float64, "C")
    flat_index = _find_invalid_index(
        result if result.ndim == 1 else result.ravel(), allow_missing
    )
    if flat_index >= 0:
        location = format_location(
            np.unravel_index(flat_index, result.shape), name, columns, axis_name
        )
        raise ValueError(
            f"{location} {_describe_invalid_value(result.flat[flat_index])}"
        )
    return result


def check_array(
    values: Data,
    name: str,
    ndim: int,
    low: float = -MAX_MAGNITUDE,
    high: float = MAX_MAGNITUDE,
) -> FloatArray:
    """Return `check_finite` with ``ndim`` axes and entries between ``low`` and ``high``."""
    result = check_finite(values, name)
    if result.ndim != ndim:
        raise ValueError(
            f"{name} must be {ndim}-dimensional, but has shape {result.shape}"
        )
    return _check_range(result, name, low, high, "position")


def check_column(
    values: Data, name: str, low: float = -MAX_MAGNITUDE, high: float = MAX_MAGNITUDE
) -> FloatArray:
    """Return one number for each row of a log, from a sequence or a one-column table."""
    result = check_finite(values, name, axis_name="row")
    if result.shape[1:] == (1,):
        result = result[:, 0]
    if result.ndim != 1:
        raise ValueError(
            f"{name} must be one number for each row, but has shape {result.shape}"
        )
    return _check_range(result, name, low, high, "row")


def to_array(values: Data, name: str) -> np.ndarray[Any, Any]:
    """Return ``values`` as an array of numbers or, if there is anything else, of objects."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, values.data)
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} is a sparse matrix; pass {name}.toarray()")
    try:
        result = np.asarray(values)
    except ValueError:
        raise ValueError(f"the rows of {name} must all have the same length") from None
    if result.dtype.kind in "Mm" and hasattr(values, "dtype"):
        return result.astype(f"{result.dtype.kind}8[us]").astype(object)
    return np.asarray(values, dtype=object) if result.dtype.kind in "USMm" else result


def is_missing(value: Any) -> bool:
    """Return True for None, NaN, NaT and the missing value of pandas."""
    return value is None or type(value).__name__ == "NAType" or value != value


def _check_range(
    values: FloatArray, name: str, low: float, high: float, axis_name: str
) -> FloatArray:
    outside = (values < low) | (values > high)
    if outside.any():
        index = tuple(np.argwhere(outside)[0])
        check_scalar(
            values[index], format_location(index, name, None, axis_name), low, high
        )
    return values


@jit_step
def _find_invalid_index(values: FloatArray, allow_missing: bool) -> int:
    valid_count = 0
    for index in range(len(values)):  # with no early exit, this loop is vectorized
        valid_count += abs(values[index]) <= MAX_MAGNITUDE
    for index in range(len(values) if valid_count < len(values) else 0):
        value = values[index]
        if abs(value) > MAX_MAGNITUDE or (np.isnan(value) and not allow_missing):
            return index
    return -1


def _to_float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:  # Python's integers have no limit
        return math.inf


def _describe_invalid_value(value: float) -> str:
    if math.isnan(value):
        return "is NaN or missing, and must be a finite number"
    if math.isinf(value):
        return "is infinite, and must be a finite number"
    return f"is {value:g}, beyond the limit of ±{MAX_MAGNITUDE:g}; rescale it"


def format_location(
    index: tuple[Any, ...],
    name: str,
    columns: Sequence[Any] | None,
    axis_name: str = "position",
) -> str:
    parts = [f"row {row}" for row in index[:-1]]
    if columns is not None:
        parts.append(f"column {columns[index[-1]]!r}")
    elif index:
        parts.append(f"{'column' if parts else axis_name} {index[-1]}")
    return f"{name} at {', '.join(parts)}" if parts else name


def _convert_objects(
    values: Data, name: str, columns: Sequence[Any] | None, axis_name: str
) -> FloatArray:
    result, invalid_index = np.empty(values.shape), None
    for index, value in np.ndenumerate(values):
        if isinstance(value, _NUMBER_TYPES) and not isinstance(value, np.timedelta64):
            result[index] = _to_float(value)
        elif is_missing(value):
            result[index] = np.nan
        elif is_numeric_text(value):
            # One non-numeric cell makes a CSV reader parse its whole column as text, so
            # keep searching for that cell.
            invalid_index = invalid_index or index
        else:
            invalid_index = index
            break
    if invalid_index is None:
        return result
    value, advice = values[invalid_index], ""
    value = str(value) if isinstance(value, str) else value  # not np.str_
    if isinstance(value, str) and invalid_index:
        cells = values[..., invalid_index[-1]].ravel().tolist()
        if any(
            isinstance(cell, _NUMBER_TYPES) or is_numeric_text(cell) for cell in cells
        ):
            advice = ". Convert the text to numbers first"
        elif columns is not None:
            advice = ". Only AutoKMTL and default LinUCB take text columns"
    location = format_location(invalid_index, name, columns, axis_name)
    raise NotNumericError(f"{location} must be a number, not {value!r}{advice}")


def is_numeric_text(value: Any) -> bool:
    """Return True for text that `float` parses as a finite number."""
    try:
        return isinstance(value, str) and math.isfinite(float(value))
    except ValueError:
        return False


def check_half_life(half_life: float | None) -> float | None:
    """Return ``half_life`` as a positive float, or None if rewards are not discounted."""
    return None if half_life is None else check_positive(half_life, "half_life")


def check_unit_weights(weights: FloatArray, policy_name: str) -> None:
    """Raise ValueError unless every entry of ``weights`` is 1."""
    if (others := weights[weights != 1]).size:
        raise ValueError(
            f"{policy_name} takes only weights of 0 and 1, not {others[0]:g}: its "
            "confidence intervals assume that each row is one independent reward"
        )
