import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from mapie_scce._table._encoded import Encoded
from mapie_scce._table._hashing import hash_rows
from mapie_scce._table._schema import Schema

DAYS = [dt.date(2024, 1, 1), dt.date(2024, 3, 1), None]
TIMES = ["2024-01-01 10:00:00.123456789", "2024-06-01 11:00:00.000000001", None]
PANDAS = {
    "float32": pd.Series([0.1, 0.7, np.nan], dtype="float32"),
    "infinite": pd.Series([np.inf, 0.5, -np.inf]),
    "int8": pd.Series([-128, 127, 3], dtype="int8"),
    "huge": pd.Series([2**62 + 1, 5, 2**53 + 1]),
    "Int64": pd.Series([1, 4, None], dtype="Int64"),
    "Float32": pd.Series([0.1, 4, None], dtype="Float32"),
    "bool": pd.Series([True, False, True]),
    "boolean": pd.Series([True, False, None], dtype="boolean"),
    "text": pd.Series(["a", "b", None]),
    "object": pd.Series(["a", 1, None], dtype=object),
    "object_numbers": pd.Series([1, 7, None], dtype=object),
    "string": pd.Series(["a", "b", None], dtype="string"),
    "category": pd.Series(pd.Categorical(["a", "b", None], ["z", "b", "a"], ordered=True)),
    "int_category": pd.Series([3, 1, 3], dtype="category"),
    "arrow_text": pd.Series(["a", "b", None], dtype=pd.ArrowDtype(pa.string())),
    "arrow_int": pd.Series([1, 4, None], dtype="int32[pyarrow]"),
    "arrow_bool": pd.Series([True, False, None], dtype="bool[pyarrow]"),
    "arrow_date": pd.Series(DAYS, dtype="date32[pyarrow]"),
    "arrow_time": pd.Series(pd.to_datetime(DAYS)).astype("timestamp[us][pyarrow]"),
    "dates": pd.Series(DAYS, dtype=object),
    "nanoseconds": pd.Series(pd.to_datetime(TIMES)),
    "zoned": pd.Series(pd.to_datetime(DAYS).tz_localize("Europe/Rome")),
    "durations": pd.Series(pd.to_timedelta(["1h", "5h", None])),
    "decimal": pd.Series([Decimal("1.10"), Decimal("2.25"), None]),
    "all_missing": pd.Series([np.nan] * 3),
}
POLARS = {
    "int": pl.Series([1, 4, None], dtype=pl.Int16),
    "unsigned": pl.Series([1, 2**63 + 1, 3], dtype=pl.UInt64),
    "nan_and_null": pl.Series([0.5, float("nan"), None], dtype=pl.Float32),
    "bool": pl.Series([True, False, None]),
    "text": pl.Series(["a", "b", None]),
    "categorical": pl.Series(["a", "b", None], dtype=pl.Categorical),
    "enum": pl.Series(["a", "b", None], dtype=pl.Enum(["b", "z", "a"])),
    "date": pl.Series(DAYS),
    "zoned": pl.Series(DAYS).cast(pl.Datetime("ms")).dt.replace_time_zone("Asia/Tokyo"),
    "duration": pl.Series([dt.timedelta(hours=1), dt.timedelta(hours=3), None]),
    "decimal": pl.Series([Decimal("1.10"), Decimal("2.25"), None], dtype=pl.Decimal(9, 2)),
    "all_missing": pl.Series([None] * 3, dtype=pl.String),
}


def encode(X, like=None):
    schema = Schema(X if like is None else like)
    return Encoded(schema, schema.align(X))


@pytest.mark.parametrize("name", PANDAS)
def test_pandas_columns_come_back_exactly(name):
    X, order = PANDAS[name].to_frame(name), np.array([2, 0, 1, 0])
    encoded = encode(X)
    expected = X.iloc[order].reset_index(drop=True)
    pd.testing.assert_frame_equal(
        encoded.decode(encoded.codes[order], order), expected, check_exact=True
    )


@pytest.mark.parametrize("name", POLARS)
def test_polars_columns_come_back_exactly(name):
    X, order = POLARS[name].to_frame(name), np.array([2, 0, 1, 0])
    encoded = encode(X)
    assert_frame_equal(
        encoded.decode(encoded.codes[order], order), X[order], check_exact=True
    )


@pytest.mark.parametrize(
    "X", [s.to_frame(n) for kind in (PANDAS, POLARS) for n, s in kind.items()]
)
def test_a_row_can_take_the_values_of_another(X):
    encoded = encode(X)
    borrowed = encoded.decode(encoded.codes, np.array([1, 2, 0]))
    assert list(borrowed.dtypes) == list(X.dtypes)
    np.testing.assert_array_equal(encode(borrowed, like=X).codes, encoded.codes)


@pytest.mark.parametrize("dtype", ["float32", "int16", "bool", "object", "U3"])
def test_arrays_come_back_exactly(dtype):
    X = np.array([[1, 0], [0, 5], [1, 7]]).astype(dtype)
    encoded = encode(X)
    decoded = encoded.decode(encoded.codes, np.arange(3))
    assert decoded.dtype.kind == X.dtype.kind
    np.testing.assert_array_equal(decoded, X)


def test_a_dtype_widens_for_values_that_it_cannot_hold():
    known = pd.DataFrame({"n": [1, 2], "c": pd.Categorical(["a", "b"]), "e": np.nan})
    X = pd.DataFrame({"n": [1.5, np.nan], "c": ["new", None], "e": ["text", None]})
    encoded = encode(X, like=known)
    decoded = encoded.decode(encoded.codes, np.arange(2))
    assert decoded.iloc[0].tolist() == [1.5, "new", "text"]
    assert decoded.iloc[1].isna().all()


def test_each_kind_of_gap_stays_as_it_was():
    X = pd.DataFrame({"c": pd.Series(["a", None, np.nan, pd.NA], dtype=object)})
    encoded = encode(X)
    decoded = encoded.decode(encoded.codes, np.arange(4))
    assert list(map(repr, decoded["c"])) == list(map(repr, X["c"]))


def test_hashes_tell_unseen_categories_apart_in_any_batch():
    known, X = pd.DataFrame({"c": ["a"]}), pd.DataFrame({"c": ["x", "y", "x"]})
    hashes = hash_rows(encode(X, like=known).codes, 0)
    assert hashes[0] == hashes[2] != hashes[1]
    assert hash_rows(encode(X[1:2], like=known).codes, 0)[0] == hashes[1]


def test_a_gap_in_an_integer_column_leaves_the_other_rows_whole():
    X = pd.DataFrame({"n": pd.array([101, None], dtype="Int64")})
    encoded = encode(X, like=pd.DataFrame({"n": [100, 102]}))
    pd.testing.assert_frame_equal(encoded.decode(encoded.codes, np.arange(2)), X)


@pytest.mark.parametrize(
    ("values", "message"), [(PANDAS["zoned"], "time zone"), ([20240101] * 3, "no unit")]
)
def test_times_are_not_guessed_at(values, message):
    known = pd.DataFrame({"t": pd.to_datetime(DAYS)})
    with pytest.raises(ValueError, match=message):
        encode(pd.DataFrame({"t": values}), like=known).decode(
            np.zeros((1, 1)), np.array([0])
        )


def test_naive_bounds_take_the_zone_of_their_column():
    encoded = encode(PANDAS["zoned"].to_frame("t"))
    codes = encoded.schema.read_values(0, ["2024-01-01", None])
    np.testing.assert_array_equal(codes, encoded.codes[[0, 2], 0])
