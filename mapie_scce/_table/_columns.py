"""One column: its dtype in plain values, and its cells as numbers, ticks or codes."""

import re
import zlib
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from .._utils._types import Cell, DType

_KIND_OF_INFERRED = {
    "integer": "number",
    "floating": "number",
    "mixed-integer-float": "number",
    "decimal": "decimal",
    "datetime": "datetime",
    "datetime64": "datetime",
    "date": "date",
    "timedelta": "duration",
    "timedelta64": "duration",
}
_ZONE = r":\d\d(?:\.\d+)?\s*(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"  # after a time of day
TIME_KINDS = ("date", "datetime", "duration")
# Microseconds in a day, an hour, a minute, a second, a millisecond and itself.
_TICKS = (86_400e6, 3_600e6, 60e6, 1e6, 1e3, 1.0)


def describe_dtype(dtype: DType) -> tuple[Any, ...]:
    """Return a dtype as a tuple of plain values."""
    if isinstance(dtype, pd.CategoricalDtype):
        levels = dtype.categories
        return (
            "category",
            levels.tolist(),
            describe_dtype(levels.dtype),
            bool(dtype.ordered),
        )
    if isinstance(dtype, pd.StringDtype) and dtype.na_value is pd.NA:
        return "string", dtype.storage
    if isinstance(dtype, pd.ArrowDtype):
        import pyarrow as pa

        return "arrow", pa.schema([("", dtype.pyarrow_dtype)]).serialize().to_pybytes()
    if isinstance(dtype, pd.DatetimeTZDtype) and not _is_zone_name(dtype.tz):
        return "zoned", dtype.unit, dtype.tz
    if isinstance(dtype, pd.SparseDtype):
        return "sparse", str(dtype.subtype), dtype.fill_value, None
    return "named", str(dtype)


def _is_zone_name(zone: object) -> bool:
    """Say whether `str(zone)` names the zone, which for dateutil's it does not."""
    return re.fullmatch(r"[\w/+:-]+", str(zone)) is not None


def categories_of(description: Sequence[Any]) -> list[Any]:
    """Return the values that a described `category` dtype lists. Others list none."""
    return description[1] if description[0] == "category" else []


def with_categories(description: Sequence[Any], categories: list[Any]) -> tuple[Any, ...]:
    """Return a description that lists other values, if it is of a `category` dtype."""
    family, value, *rest = description
    return family, categories if family == "category" else value, *rest


def rebuild_dtype(description: tuple[Any, ...]) -> Any:
    """Undo `describe`."""
    family, value, *rest = description
    if family == "category":
        held = rebuild_dtype(rest[0])
        is_digested = held.kind in "mM" and any(isinstance(v, str) for v in value)
        return pd.CategoricalDtype(
            pd.Index(value, object if is_digested else held), rest[1]
        )
    if family == "string":
        return pd.StringDtype(value if find_spec("pyarrow") else "python")
    if family == "arrow":
        import pyarrow as pa

        return pd.ArrowDtype(pa.ipc.read_schema(pa.py_buffer(value)).types[0])
    if family == "zoned":
        return pd.DatetimeTZDtype(value, rest[0])
    if family == "sparse":
        return pd.SparseDtype(value, rest[0])
    dtype = pd.api.types.pandas_dtype(value)
    # Before pandas 3, "str" is numpy's text, in which a gap would become "nan".
    return np.dtype(object) if dtype.kind == "U" else dtype


def storage_of(dtype: DType) -> np.dtype:
    """Return the numpy dtype that holds the values of a pandas dtype."""
    if isinstance(dtype, pd.SparseDtype):
        return np.dtype(dtype.subtype)
    held = getattr(dtype, "numpy_dtype", dtype)
    return held if isinstance(held, np.dtype) else np.dtype(object)


def zone_of(dtype: DType) -> Any:
    return getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)


def dtype_holds(dtype: DType, values: np.ndarray) -> bool:
    """Say whether a numeric dtype can hold these numbers unchanged."""
    held = storage_of(dtype)
    if held.kind not in "iufb" or held == np.float64:
        return True
    if not isinstance(dtype, np.dtype):
        values = values[~np.isnan(values)]
    values = within_dtype(values, held)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.array_equal(values.astype(held).astype(float), values, equal_nan=True)


def within_dtype(values: np.ndarray, dtype: DType) -> np.ndarray:
    """Keep floats below the top of an integer dtype, which as a float lies beyond it."""
    held = storage_of(dtype)
    if held.kind not in "iu" or held.itemsize < 8:
        return values
    top = float(np.iinfo(held).max)
    return np.where(values == top, np.nextafter(top, 0), values)


def at_width(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return floats as float64, as a column that had this dtype at fit would hold them.

    A number is what it prints as: 0.1 in single precision is 0.1, and not 0.10000000149.
    One that overflows the dtype is left as it is.
    """
    if dtype.kind != "f" or values.dtype == dtype:
        return values.astype(float, copy=False)
    if values.dtype.itemsize < dtype.itemsize:
        return as_printed(values).astype(dtype).astype(float, copy=False)
    with np.errstate(over="ignore"):
        narrow = values.astype(dtype)
    return np.where(np.isinf(narrow), values, narrow).astype(float, copy=False)


def as_printed(values: np.ndarray) -> np.ndarray:
    """Return narrow floats as the float64 numbers that print the same."""
    distinct, index = np.unique(values, return_inverse=True)
    return distinct.astype(str).astype(float)[index].reshape(values.shape)


def widen_dtype(codes: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Undo `at_width`, for a column that must be wider than its `dtype` at fit."""
    if dtype.kind != "f":
        return codes
    with np.errstate(over="ignore"):
        narrow = codes.astype(dtype)
    return np.where(narrow == codes, as_printed(narrow), codes)


def infer_kind(column: pd.Series, name: Hashable) -> str:
    """Return "number", "decimal", "category" or one of `TIME_KINDS`."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if storage_of(column.dtype).kind == "c":
        raise ValueError(f"Complex data not supported, as in column {name!r}.")
    if storage_of(column.dtype).kind in "iuf":
        return "number"
    present = column.dropna()
    if isinstance(column.dtype, pd.ArrowDtype):
        present = present.iloc[:1].astype(object)
    return _KIND_OF_INFERRED.get(pd.api.types.infer_dtype(present), "category")


def distinct_values(column: pd.Series, name: Hashable) -> list[Cell]:
    if isinstance(column.dtype, pd.StringDtype):  # twice as quick
        return [value for value in column.unique().tolist() if isinstance(value, str)]
    return _factorize(column, name)[1]


def find_levels(column: pd.Series, name: Hashable) -> list[Cell]:
    """Return the distinct values, in an order that no dtype or row order affects."""
    levels = distinct_values(column, name)
    return sorted(levels, key=lambda level: (str(level), type(level).__name__))


def read_categories(
    column: pd.Series,
    name: Hashable,
    levels: list[Cell],
    as_levels: Callable[[list[Cell]], list[Cell]],
) -> np.ndarray:
    """Return level positions; NaN if missing; a negative checksum if never seen."""
    positions, values = _factorize(column, name)
    known = dict(zip(levels, range(len(levels)), strict=True))
    codes = [
        known[level] if level in known else -1 - zlib.crc32(ascii(value).encode())
        for value, level in zip(values, as_levels(values), strict=True)
    ]
    return np.array([*codes, np.nan])[positions]


def read_numbers(column: pd.Series, name: Hashable, kind: str) -> np.ndarray:
    """Return floats, with NaN where missing. Times are in microseconds."""
    try:
        if kind in TIME_KINDS:
            return _read_microseconds(column, kind)
        if column.dtype.kind in "mM" and column.notna().any():
            raise ValueError(f"it holds times, such as {column.dropna().iloc[0]}")
        if isinstance(column.dtype, pd.SparseDtype):
            column = column.sparse.to_dense()
        if column.dtype == object:
            column = column.where(column.notna(), np.nan)
        if isinstance(column.dtype, np.dtype):
            return column.to_numpy(dtype=float)
        return column.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(
            f"Column {name!r} held {kind} values at fit, but cannot be read as such "
            f"now ({error}). Convert the column, or mark those cells as missing."
        ) from error


def find_tick(microseconds: np.ndarray) -> float:
    """Return the coarsest unit that expresses every time, so that days stay days."""
    present = microseconds[~np.isnan(microseconds)]
    return next(tick for tick in _TICKS if not np.any(present % tick))


def find_grid(column: pd.Series, kind: str, values: np.ndarray) -> float:
    """Return the number of legal values per unit, or 0 for a continuous column."""
    if kind == "decimal":
        exponents = (Decimal(value).as_tuple().exponent for value in column.dropna())
        return 10.0 ** max([0, *(-e for e in exponents if isinstance(e, int))])
    finite = values[np.isfinite(values)]
    return float(np.array_equal(finite, np.round(finite)))


def _read_microseconds(column: pd.Series, kind: str) -> np.ndarray:
    if column.dtype.kind in "iuf" and column.notna().any():
        raise ValueError("a plain number has no unit")
    if isinstance(column.dtype, pd.ArrowDtype):
        column = column.astype(object).where(column.notna(), None)
    if kind == "duration":
        times = pd.to_timedelta(column).to_numpy("m8[us]")
    else:
        times = _read_dates(column).dt.tz_convert(None).to_numpy("M8[us]")
    return np.where(np.isnat(times), np.nan, times.view(np.int64))


def _read_dates(column: pd.Series) -> pd.Series:
    """Read each text by itself, so that no other row sways its reading."""
    if column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True)
    column = column.astype(object).reset_index(drop=True)
    dates = pd.to_datetime(column, utc=True, format="ISO8601", errors="coerce")
    rest = column[dates.isna() & column.notna()]
    if not len(rest):
        return dates
    day_first, month_first = (
        pd.to_datetime(rest, utc=True, format="mixed", dayfirst=first)
        for first in (True, False)
    )
    unclear = rest[day_first.notna() & (day_first != month_first)]
    if len(unclear):
        raise ValueError(f"{unclear.iloc[0]!r} could start with the day or the month")
    return dates.dt.as_unit("us").fillna(day_first.dt.as_unit("us"))


def _factorize(column: pd.Series, name: Hashable) -> tuple[np.ndarray, list[Cell]]:
    """Return each cell's position among the distinct values, and those as Python values."""
    try:
        positions, values = column.factorize()
    except (TypeError, NotImplementedError) as error:
        raise TypeError(
            f"Column {name!r} holds lists, dicts or the like ({error}). Each cell of "
            "the X argument must be a string, a number, a boolean or a date."
        ) from error
    return positions, [v.item() if isinstance(v, np.generic) else v for v in values]


def has_many_values(n_values: int, n_rows: float) -> bool:
    """Say whether a category has so many values that they are names or free text."""
    return n_values > max(20, 0.2 * n_rows)


def check_zone(column: pd.Series, name: Hashable, had_zone: bool) -> None:
    """Refuse times, as text or objects, that have a zone where those of fit had none."""
    if column.dtype.kind == "M" or not len(texts := column.dropna().astype(str)):
        return
    has_zone = texts.str.contains(_ZONE).to_numpy(bool)
    if (has_zone != had_zone).any():
        raise ValueError(
            f"Column {name!r} holds {texts[has_zone != had_zone].iloc[0]!r}, and had "
            f"{'a' if had_zone else 'no'} time zone at fit. Parse it with pd.to_datetime, "
            "and add or drop its time zone with tz_localize."
        )
