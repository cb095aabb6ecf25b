"""Read one column as numbers: values, ticks of time or category codes."""

import zlib
from collections.abc import Callable, Hashable
from decimal import Decimal

import numpy as np
import pandas as pd

from .._utils._types import Cell
from ._dtypes import storage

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


def infer_kind(column: pd.Series, name: Hashable) -> str:
    """Return "number", "decimal", "category" or one of `TIME_KINDS`."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if storage(column.dtype).kind == "c":
        raise ValueError(f"Complex data not supported, as in column {name!r}.")
    if storage(column.dtype).kind in "iuf":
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
    if len(unclear := rest[day_first.notna() & (day_first != month_first)]):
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
