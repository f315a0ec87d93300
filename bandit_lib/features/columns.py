"""Column types: how a raw cell is stored as one float, and which variables it yields.

To add a type, subclass `ColumnType` and list it in `COLUMN_TYPES`.
"""

import datetime
import hashlib
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bandit_lib.core.limits import MAX_MAGNITUDE
from bandit_lib.core.validation import (
    NotNumericError,
    check_scalar,
    is_missing,
    is_numeric_text,
)
from bandit_lib.features.tables import Category
from bandit_lib.persistence.declaration import serializable

MAX_LABELS = 256
"""The number of category names that a column stores, for display only."""
_HASH_OFFSET = 2**52
_MISSING_TOKENS = frozenset({"", "n/a", "#n/a", "na", "<na>", "nan", "nat", "null"})
_QUANTITY = re.compile(  # the lookahead excludes version numbers
    r"(?!\d+\.\d\d?\.)[-\u2212+(]?[$€£¥]?\s?-?\.?\d[\d\s,.']*(e[-+]?\d+)?\s?[-%€£)]?",
    re.IGNORECASE,
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_OTHER_DATE = re.compile(
    rf"""(\d\d?[-/]\d\d?[-/](\d\d){{1,2}} | \d\d?\.\d\d?\.\d{{4}}
    | \d{{4}}[-/]\d\d?[-/]\d\d? | \d{{4}}\.\d\d\.\d\d
    | (\d\d?\W*{_MONTH} | {_MONTH}\W*\d\d?)\W+(\d\d){{1,2}})(,?\s+\d\d?:.*)?""",
    re.IGNORECASE | re.VERBOSE,
)
_DATE_ADVICE = "Parse the column first, with its format, as pandas.to_datetime does"
_INTEGER = re.compile(r"0|-?[1-9]\d{0,14}")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:.*)?")
_EPOCH, _SECOND = datetime.datetime(1970, 1, 1), datetime.timedelta(seconds=1)
_NUMBER_TYPES = (Real, np.bool_, Decimal)


class Variable(NamedTuple):
    """A model input: a column's value or, with a period, ⌊value / step⌋ mod period."""

    suffix: str = ""
    is_categorical: bool = False
    step: float = 0.0
    period: float = 0.0


class ColumnType:
    """The base class. No method receives a missing value."""

    variables: tuple[Variable, ...] = (Variable(),)
    """The model inputs. Add a periodic one if rewards are not linear in the value."""
    description: ClassVar[str]
    """A cell of this type, for error messages."""

    @classmethod
    def accepts(cls, value: Any) -> bool:
        """Return True if a column whose first value is ``value`` has this type."""
        raise NotImplementedError

    def update(self, values: Sequence[Any]) -> ColumnType:
        """Return the type after the column has held ``values``."""
        return self

    def parse(self, value: Any) -> float:
        """Return ``value`` as a float that parses to itself, or raise ValueError."""
        raise NotImplementedError

    def get_cell_parser(self) -> Callable[[Any], float]:
        """Return a `parse` that raises ValueError if its value might change the type."""
        return self.parse

    def format(self, value: float) -> Any:
        """Return a stored value as the user would recognize it."""
        return value


@serializable("column.numeric")
@dataclass(frozen=True)
class NumericColumn(ColumnType):
    """Numbers, booleans, and durations in seconds."""

    description = "a number"

    @classmethod
    def accepts(cls, value: Any) -> bool:
        return isinstance(value, (*_NUMBER_TYPES, datetime.timedelta))

    def update(self, values: Sequence[Any]) -> ColumnType:
        # Integer codes are stored as themselves, so earlier rows stay valid.
        is_declared = values and type(values[0]) is Category
        if is_declared:
            return CategoricalColumn().update(values)
        if texts := [value for value in values if isinstance(value, str)]:
            value = _find_non_numeric_text(texts)
            raise InvalidCellError(
                f" must be a number, not {value!r}. Convert the text to numbers first",
                value,
            )
        return self

    def parse(self, value: Any) -> float:
        if isinstance(value, (float, int)) and abs(value) <= MAX_MAGNITUDE:
            return float(value)
        if isinstance(value, np.timedelta64 | datetime.timedelta):
            return float(value / np.timedelta64(1, "s"))
        return check_scalar(value, "")


@serializable("column.timestamp")
@dataclass(frozen=True)
class TimestampColumn(ColumnType):
    """Dates and times, as seconds since 1970. One with a time zone is taken in UTC."""

    description = "a date"
    variables = (
        Variable(),
        Variable(" (hour)", step=3_600, period=24),
        Variable(" (weekday)", is_categorical=True, step=86_400, period=7),
    )

    @classmethod
    def accepts(cls, value: Any) -> bool:
        is_text = type(value) is str and _ISO_DATE.fullmatch(value.strip())
        return bool(is_text) or isinstance(value, datetime.date | np.datetime64)

    def parse(self, value: Any) -> float:
        if type(value) is datetime.datetime and value.tzinfo is None:
            return float((value - _EPOCH) // _SECOND)
        if isinstance(value, _NUMBER_TYPES):
            seconds = check_scalar(value, "")
            # These ranges hold a spreadsheet's day counts, and Unix time in milliseconds.
            if not (20_000 < seconds < 80_000 or abs(seconds) > 3e11):
                return seconds
        if not self.accepts(value):
            raise ValueError(
                f" must be a date or a time in ISO 8601, or Unix time in seconds, not "
                f"{value!r}. {_DATE_ADVICE}"
            )
        if isinstance(value, np.datetime64):
            return float(value.astype("datetime64[s]").astype(np.int64))
        if not isinstance(value, datetime.datetime):
            try:
                value = datetime.datetime.fromisoformat(str(value).strip())
            except ValueError as error:
                raise ValueError(f" is the invalid date {value!r} ({error})") from None
        zone = value.tzinfo or datetime.UTC
        return float(math.floor(value.replace(tzinfo=zone).timestamp()))

    def format(self, value: float) -> Any:
        return np.datetime64(int(value), "s")


@serializable("column.categorical")
@dataclass(frozen=True)
class CategoricalColumn(ColumnType):
    """Text and integer codes. Text is hashed, so any number of levels takes no memory.

    Letter case, Unicode form and surrounding spaces are ignored, and "7" is the level 7.
    """

    labels: dict[str, float] = field(default_factory=dict)
    description = "text"
    variables = (Variable(is_categorical=True),)

    @classmethod
    def accepts(cls, value: Any) -> bool:
        return isinstance(value, str)

    def update(self, values: Sequence[Any]) -> ColumnType:
        if len(self.labels) >= MAX_LABELS:
            return self
        new = [v for v in values if isinstance(v, str) and v not in self.labels]
        if not new:
            return self
        kept = list(dict.fromkeys(map(str, new)))[: MAX_LABELS - len(self.labels)]
        return CategoricalColumn(
            self.labels | {text: self.parse(text) for text in kept}
        )

    def parse(self, value: Any) -> float:
        if isinstance(value, str):
            return self.labels.get(value) or _compute_code(value)
        if isinstance(value, _NUMBER_TYPES) and float(value).is_integer():
            return check_scalar(value, "")
        raise ValueError(f" must be text or an integer code, as before, not {value!r}")

    def get_cell_parser(self) -> Callable[[Any], float]:
        return self._parse_known_level

    def _parse_known_level(self, value: Any) -> float:
        if (code := self.labels.get(value)) is not None and type(value) is str:
            return code if value not in self._tokens else math.nan
        if isinstance(value, str) and not (
            len(self.labels) >= MAX_LABELS and is_present(value)
        ):
            raise ValueError(value)
        return self.parse(value)

    @cached_property
    def _tokens(self) -> set[str]:
        """Levels such as "NA", which are missing values unless a dtype declares them."""
        return {text for text in self.labels if not is_present(text)}

    def format(self, value: float) -> Any:
        default = "(unnamed)" if value >= _HASH_OFFSET else f"{value:.0f}"
        return next((k for k, code in self.labels.items() if code == value), default)


COLUMN_TYPES = (NumericColumn, TimestampColumn, CategoricalColumn)
"""In the order in which they are tried."""


class InvalidCellError(NotNumericError):
    """A column's values fit no type. ``value`` is the one to report."""

    def __init__(self, message: str, value: Any) -> None:
        super().__init__(message)
        self.value = value


def is_present(value: Any) -> bool:
    """Return False for a missing value, blank text, and a token such as "N/A"."""
    if type(value) is Category:
        return bool(value.strip())
    if isinstance(value, str):
        return value.strip().casefold() not in _MISSING_TOKENS
    return not is_missing(value)


def infer_column_type(cells: Sequence[Any]) -> ColumnType:
    """Return the type of a column from its first ``cells``, of which one is present."""
    first = next(filter(is_present, cells))
    for column_type in COLUMN_TYPES:
        if column_type.accepts(first):
            if column_type is CategoricalColumn:
                _check_levels(cells)
            return column_type()
    expected = ", ".join(column_type.description for column_type in COLUMN_TYPES)
    raise InvalidCellError(f" must be {expected} or missing, not {first!r}", first)


def _compute_code(text: str) -> float:
    text = unicodedata.normalize("NFKC", text).strip().casefold()
    if _INTEGER.fullmatch(text):
        return float(text)
    digest = hashlib.blake2b(
        text.encode(errors="surrogatepass"), digest_size=6
    ).digest()
    return float(_HASH_OFFSET + int.from_bytes(digest))


def _find_non_numeric_text(texts: Sequence[str]) -> str:
    """Return the cell that made a CSV reader parse its whole column as text."""
    return next((text for text in texts if not is_numeric_text(text)), texts[0])


def _check_levels(cells: Sequence[Any]) -> None:
    """Refuse numbers and dates that a file reader left as text, unless declared levels."""
    texts = [c for c in cells if isinstance(c, str) and type(c) is not Category]
    texts = [text for text in dict.fromkeys(texts) if text.strip()]
    levels = list(filter(is_present, texts))[:MAX_LABELS]
    dates = [text for text in levels if _OTHER_DATE.fullmatch(text.strip())]
    dates = [text for text in dates if not TimestampColumn.accepts(text)]
    if 2 * len(dates) > len(levels):
        raise InvalidCellError(
            f" is the date {dates[0]!r}, which is not in ISO 8601. {_DATE_ADVICE}",
            dates[0],
        )
    non_digits = [text for text in texts if not text.strip().isdigit()]
    for pattern, kind in (_QUANTITY, "numbers"), (_ISO_DATE, "dates"):
        matches = {text for text in levels if pattern.fullmatch(text.strip())}
        if non_digits and 2 * len(matches) > len(levels):
            others = [text for text in non_digits if text not in matches]
            value = _find_non_numeric_text(others or non_digits)
            raise InvalidCellError(
                f" is the text {value!r}, in a column of {kind}. Convert the column to "
                f"{kind} or, if it holds levels, to a categorical dtype",
                value,
            )
