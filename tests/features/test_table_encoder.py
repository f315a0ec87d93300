"""Raw rows encode alike in every container, and invalid cells are named."""

import datetime as dt
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bandit_lib.features.columns import MAX_LABELS, CategoricalColumn
from bandit_lib.features.table_encoder import TableEncoder
from bandit_lib.features.variables import MAX_LEVELS, Variables

CELLS = {
    "amount": st.floats(-1e9, 1e9),
    "visits": st.integers(0, 99),
    "member": st.booleans(),
    "plan": st.sampled_from(["free", "pro", "<b>ü"]),
    "seen": st.datetimes(dt.datetime(1960, 1, 1), dt.datetime(2100, 1, 1)),
    "born": st.dates(dt.date(1900, 1, 1), dt.date(2100, 1, 1)),
    "idle": st.integers(0, 10**6).map(lambda seconds: dt.timedelta(seconds=seconds)),
}
RECORDS = st.lists(
    st.tuples(*(st.none() | cells for cells in CELLS.values())).map(
        lambda row: dict(zip(CELLS, row, strict=True))
    ),
    min_size=1,
    max_size=5,
)


def encode(data, encoder=TableEncoder()):  # noqa: B008
    return encoder.encode(data, "X")[1]


@given(RECORDS)
def test_containers_and_single_rows_encode_alike(records):
    encoder, expected = TableEncoder().encode(records, "X")
    frame = pd.DataFrame(records)
    for table in (
        frame,
        frame.convert_dtypes(),
        frame.astype({"plan": "category"}),
        pl.DataFrame(records),
        pl.DataFrame(records).cast({"plan": pl.Categorical}),
        {key: [record[key] for record in records] for key in CELLS},
        dict(frame.items()),
    ):
        np.testing.assert_array_equal(encode(table), expected)
    np.testing.assert_array_equal(encode(frame.iloc[:, ::-1], encoder), expected)
    np.testing.assert_array_equal(encode(expected, encoder), expected)
    for index, record in enumerate(records):
        present = {key: value for key, value in record.items() if value is not None}
        for row in (record, present, frame.iloc[index], list(record.values())):
            np.testing.assert_array_equal(encode(row, encoder), expected[index])


def test_timestamps_are_utc_seconds_with_an_hour_and_a_weekday():
    instant = pd.Timestamp("2027-01-07 23:30", tz="UTC")
    forms = [
        instant,
        instant.tz_convert("Asia/Tokyo"),
        "2027-01-07T23:30",
        instant.asm8,
    ]
    encoder, X = TableEncoder().encode([{"seen": form} for form in forms], "X")
    assert X.ravel().tolist() == [instant.timestamp()] * 4
    X = X[0] + 3600 * np.array([[0], [7 * 24], [1]])
    values = Variables.fit(encoder.column_types, X).transform(X)
    assert values[:, 1:].tolist() == [[23, 0], [23, 0], [0, 1]]


def test_integer_codes_are_levels_in_every_form():
    encoder, X = TableEncoder().encode({"zip": 94110}, "x")
    frame = pd.DataFrame({"zip": pd.Categorical([10001, 94110, None, 94110])})
    encoder, batch = encoder.encode(frame, "X")
    assert isinstance(encoder.column_types[0], CategoricalColumn)
    for value in (94110, 94110.0, "94110"):
        assert encode({"zip": value}, encoder) == X == batch[1]
    codes = Variables.fit(encoder.column_types, batch).transform(batch)
    np.testing.assert_array_equal(codes.ravel(), [1, 0, np.nan, 0])


def test_high_cardinality_column_takes_bounded_memory():
    users = [f"user{index}" for index in range(100_000)] + ["Regular ", "regular"] * 5
    encoder, X = TableEncoder().encode({"user": users}, "X")
    assert len(encoder.column_types[0].labels) == MAX_LABELS
    assert len(np.unique(X)) == 100_001
    variables = Variables.fit(encoder.column_types, X)
    rows = encode({"user": ["REGULAR", "unseen"]}, encoder)
    assert variables.transform(rows).ravel().tolist() == [0, MAX_LEVELS]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"age": 1, "id": 2}, r"unknown features \['id'\]"),
        ({"age": np.inf}, "column 'age' is infinite"),
        ({"age": "1,907.06"}, "column 'age' must be a number, not '1,907.06'"),
        ({"plan": 2.5}, "column 'plan' must be text or an integer code"),
        ({"seen": "07/01/2027"}, "column 'seen' must be a date"),
        ({"seen": "2027-02-30"}, "column 'seen' is the invalid date"),
        (
            {"notes": {"a": 1}},
            "column 'notes' must be a number, .* or missing",
        ),
    ],
)
def test_invalid_cell_is_named(row, cause):
    first = {"age": 31, "plan": "pro", "seen": dt.date(2027, 1, 7), "notes": None}
    with pytest.raises(ValueError, match=cause):
        encode(row, TableEncoder().encode(first, "x")[0])


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("cell", ['"1,907.06"', "#DIV/0!", "unknown"])
def test_text_in_a_numeric_csv_column_is_named(library, cell):
    frame = library.read_csv(io.StringIO(f"plan,spend\npro,1.5\npro,20\nfree,{cell}\n"))
    with pytest.raises(ValueError, match="row 2, column 'spend' is the text"):
        encode(frame)


def test_interval_dtype_is_rejected_by_column_name():
    frame = pd.DataFrame({"age": [1.0], "band": pd.interval_range(0, 1)})
    with pytest.raises(ValueError, match="column 'band' must be a number"):
        TableEncoder().encode(frame, "X")
