"""Describe one column's dtype, and read its cells as floats.

A *description* is a dtype as a tuple of plain values, which can be saved; `describe_dtype`
lists its forms. A column's *kind* says how its cells are read: as numbers, decimals, times
or categories. The *levels* of a categorical column are its distinct values at fit. A *code*
is the float that stands for one cell, and a *gap* is a missing cell.
"""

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
# A column of real categories has at most this many values, or this many for each row.
_MAX_CATEGORIES = 20
_MAX_CATEGORIES_PER_ROW = 0.2


def describe_dtype(dtype: DType) -> tuple[Any, ...]:
    """Return a dtype as a tuple of plain values, which `rebuild_dtype` turns back.

    The first item names the family of the dtype, and decides what follows:

    - ("category", categories, description of the categories' dtype, is ordered)
    - ("string", storage)
    - ("arrow", the serialised Arrow type)
    - ("zoned", unit, time zone), for a zone that has no name to parse
    - ("sparse", dtype of the values, fill value, None), where the None is padding: the
      last item of a description of three items is read as a time zone
    - ("named", name), for any dtype that pandas can parse from its name
    """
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

        # Arrow serialises only whole schemas, so put the type in one, as its only field.
        arrow_schema = pa.schema([("", dtype.pyarrow_dtype)])
        return "arrow", arrow_schema.serialize().to_pybytes()
    if isinstance(dtype, pd.DatetimeTZDtype) and not _is_zone_name(dtype.tz):
        return "zoned", dtype.unit, dtype.tz
    if isinstance(dtype, pd.SparseDtype):
        return "sparse", str(dtype.subtype), dtype.fill_value, None
    return "named", str(dtype)


def _is_zone_name(zone: object) -> bool:
    """Say whether `str(zone)` is a name such as "UTC". A dateutil zone's is not."""
    return re.fullmatch(r"[\w/+:-]+", str(zone)) is not None


def categories_of(description: Sequence[Any]) -> list[Any]:
    """Return the values that a described `category` dtype lists. Others list none."""
    family, categories, *_ = description  # in other families, the second item is no list
    return categories if family == "category" else []


def with_categories(description: Sequence[Any], categories: list[Any]) -> tuple[Any, ...]:
    """Return the description with these categories, if it is of a `category` dtype."""
    family, second_item, *rest = description
    if family == "category":
        return family, categories, *rest
    return family, second_item, *rest


def rebuild_dtype(description: tuple[Any, ...]) -> Any:
    """Return the dtype that `describe_dtype` described. Its docstring lists the forms."""
    family, value, *rest = description
    if family == "category":
        categories = value
        categories_description, is_ordered = rest[:2]
        categories_dtype = rebuild_dtype(categories_description)
        # Categories that may be personal data are saved as hashes. Those are text, and fit
        # no time dtype.
        was_times = categories_dtype.kind in "mM"
        if was_times and any(isinstance(category, str) for category in categories):
            categories_dtype = object
        return pd.CategoricalDtype(pd.Index(categories, categories_dtype), is_ordered)
    if family == "string":
        storage = value if find_spec("pyarrow") else "python"
        return pd.StringDtype(storage)
    if family == "arrow":
        import pyarrow as pa

        arrow_schema = pa.ipc.read_schema(pa.py_buffer(value))  # it has one field
        return pd.ArrowDtype(arrow_schema.types[0])
    if family == "zoned":
        return pd.DatetimeTZDtype(unit=value, tz=rest[0])
    if family == "sparse":
        return pd.SparseDtype(value, fill_value=rest[0])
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
    """Return the time zone of a pandas or Arrow dtype, or None if it has none."""
    inner_dtype = getattr(dtype, "pyarrow_dtype", dtype)
    return getattr(inner_dtype, "tz", None)


def dtype_holds(dtype: DType, values: np.ndarray) -> bool:
    """Say whether a dtype can hold these float64 numbers unchanged.

    A dtype that is not numeric, such as object, is taken to hold any.
    """
    storage = storage_of(dtype)
    is_numeric = storage.kind in "iufb"
    if not is_numeric or storage == np.float64:
        return True
    if not isinstance(dtype, np.dtype):  # pandas' own dtypes can hold a missing value
        values = values[~np.isnan(values)]
    values = within_dtype(values, storage)
    with np.errstate(invalid="ignore", over="ignore"):
        round_trip = values.astype(storage).astype(float)
        return np.array_equal(round_trip, values, equal_nan=True)


def within_dtype(values: np.ndarray, dtype: DType) -> np.ndarray:
    """Return floats in which the greatest 64-bit integer survives a cast to `dtype`.

    The greatest such integer rounds up as a float, to a number that the dtype cannot hold.
    That number is replaced by the float just below it. For other dtypes, nothing changes.
    """
    storage = storage_of(dtype)
    if storage.kind not in "iu" or storage.itemsize < 8:
        return values
    top = float(np.iinfo(storage).max)
    return np.where(values == top, np.nextafter(top, 0), values)


def at_width(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return values as float64, rounded to the precision of `dtype`, the dtype of fit.

    A number then gets the same code whichever float width it comes in. A narrower float is
    widened to what it prints as: 0.1 in single precision becomes 0.1, and not
    0.10000000149. A number that overflows `dtype` is left as it is.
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
    # Going through text is slow, so do it once for each distinct value.
    distinct, inverse = np.unique(values, return_inverse=True)
    widened = distinct.astype(str).astype(float)
    return widened[inverse].reshape(values.shape)


def widen_dtype(codes: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Undo the rounding of `at_width`, for codes that will be output as float64.

    `dtype` is the column's dtype at fit. A code that it holds exactly becomes the number
    that it prints as, so 0.10000000149 from a float32 column is 0.1 again.
    """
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
        # All cells of an Arrow column have one type, so the first is enough.
        present = present.iloc[:1].astype(object)
    return _KIND_OF_INFERRED.get(pd.api.types.infer_dtype(present), "category")


def distinct_values(column: pd.Series, name: Hashable) -> list[Cell]:
    """Return the distinct values, without gaps. `name` is for the error message."""
    if isinstance(column.dtype, pd.StringDtype):  # twice as quick as `_factorize`
        return [value for value in column.unique().tolist() if isinstance(value, str)]
    _, values = _factorize(column, name)
    return values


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
    """Return each cell's code: its position in `levels`, or NaN if it is missing.

    A value that is not in `levels` gets a negative code, made from its checksum, so that
    new values differ from the known ones and from each other. `as_levels` converts values
    to the form that `levels` lists them in. For identifiers and free text that is a hash,
    and for other columns the value itself.
    """
    positions, values = _factorize(column, name)
    code_of_level = dict(zip(levels, range(len(levels)), strict=True))
    codes = [
        code_of_level[level]
        if level in code_of_level
        else -1 - zlib.crc32(ascii(value).encode())
        for value, level in zip(values, as_levels(values), strict=True)
    ]
    # A missing cell has the position -1, which picks the NaN at the end.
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
        error_class = TypeError if isinstance(error, TypeError) else ValueError
        raise error_class(
            f"Column {name!r} held {kind} values at fit, but cannot be read as such "
            f"now ({error}). Convert the column, or mark those cells as missing."
        ) from error


def find_tick(microseconds: np.ndarray) -> float:
    """Return the coarsest unit, in microseconds, of which every time is a multiple.

    Times are counted in this unit, so a column of whole days gets only whole days.
    """
    present = microseconds[~np.isnan(microseconds)]
    return next(tick for tick in _TICKS if not np.any(present % tick))


def find_grid(column: pd.Series, kind: str, values: np.ndarray) -> float:
    """Return the number of legal values per unit, or 0 for a continuous column.

    That is 1 for whole numbers, and 100 for Decimals with up to two decimal places.
    `values` is the column as floats.
    """
    if kind == "decimal":
        # Decimal("1.25") has the exponent -2. That of NaN or infinity is a letter.
        exponents = (Decimal(value).as_tuple().exponent for value in column.dropna())
        decimal_places = [-exponent for exponent in exponents if isinstance(exponent, int)]
        return 10.0 ** max([0, *decimal_places])
    finite = values[np.isfinite(values)]
    are_whole = np.array_equal(finite, np.round(finite))
    return 1.0 if are_whole else 0.0


def _read_microseconds(column: pd.Series, kind: str) -> np.ndarray:
    """Return durations, or times since 1970 in UTC, as microseconds. A gap is NaN."""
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
    """Return the column as times in UTC, and refuse an ambiguous date such as 03/04/2027.

    By default pandas guesses one format from the first row. Here each text is parsed by
    itself, so that its meaning never depends on the other rows.
    """
    if column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True)
    column = column.astype(object).reset_index(drop=True)
    dates = pd.to_datetime(column, utc=True, format="ISO8601", errors="coerce")
    not_iso = column[dates.isna() & column.notna()]
    if not len(not_iso):
        return dates
    day_first = pd.to_datetime(not_iso, utc=True, format="mixed", dayfirst=True)
    month_first = pd.to_datetime(not_iso, utc=True, format="mixed", dayfirst=False)
    ambiguous = not_iso[day_first.notna() & (day_first != month_first)]
    if len(ambiguous):
        raise ValueError(f"{ambiguous.iloc[0]!r} could start with the day or the month")
    # The two readings agree, so either can fill in the dates that were not ISO.
    return dates.dt.as_unit("us").fillna(day_first.dt.as_unit("us"))


def _factorize(column: pd.Series, name: Hashable) -> tuple[np.ndarray, list[Cell]]:
    """Return each cell's position among the distinct values, and those values.

    A missing cell has the position -1. The values are Python objects, not numpy scalars.
    """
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
    return n_values > max(_MAX_CATEGORIES, _MAX_CATEGORIES_PER_ROW * n_rows)


def check_zone(column: pd.Series, name: Hashable, had_zone: bool) -> None:
    """Refuse times that have a time zone where those of fit had none, or the reverse.

    Only times held as text or as objects are checked here, not a datetime dtype.
    """
    if column.dtype.kind == "M":
        return
    texts = column.dropna().astype(str)
    if not len(texts):
        return
    has_zone = texts.str.contains(_ZONE).to_numpy(bool)
    if (has_zone != had_zone).any():
        raise ValueError(
            f"Column {name!r} holds {texts[has_zone != had_zone].iloc[0]!r}, and had "
            f"{'a' if had_zone else 'no'} time zone at fit. Parse it with pd.to_datetime, "
            "and add or drop its time zone with tz_localize."
        )
