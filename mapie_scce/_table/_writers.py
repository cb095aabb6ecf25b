"""Write codes back as columns of the dtypes seen at fit.

A dtype is widened only where it cannot hold a value of the rows at hand, and a cell
that codes cannot express exactly is copied from its row.
"""

from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from .._utils._types import Cell, DType
from . import _dtypes
from ._columns import TIME_KINDS, distinct_values
from ._schema import Schema

_MARKERS = {"None": None, "<NA>": pd.NA, "NaT": pd.NaT}


class CategoryWriter:
    """Looks values up in a pool: the known levels, a gap, then the rows' odd cells."""

    def __init__(self, schema: Schema, position: int, column: pd.Series, codes: np.ndarray):
        description, levels = schema.dtypes[position], schema.levels[position]
        if schema.names[position] in schema.private_names:
            description, levels = _undigested(schema, position, column)
        dtype, marker = _dtypes.rebuild(description), schema.missing_markers[position]
        gap = _MARKERS.get(marker, np.nan)
        odd = ~(codes >= 0)
        cells = column[odd].to_numpy(dtype=object, copy=True)
        if not (column.dtype == dtype == np.dtype(object)):
            cells[pd.isna(cells)] = gap
        values = [*levels, *([gap] if marker else []), *cells]
        self.gap = len(levels)
        self.slot = np.where(odd, len(values) - len(cells) + np.cumsum(odd) - 1, -1)
        self.row_codes = codes
        self.pool = _cast_pool(pd.Series(values, dtype=object), dtype)
        self.widened = not levels and column.notna().any()

    def __call__(self, codes: np.ndarray, source: np.ndarray) -> pd.Series:
        odd = np.flatnonzero(~(codes >= 0))
        with np.errstate(invalid="ignore"):
            index = codes.astype(np.intp)
        kept = np.isnan(codes[odd]) == np.isnan(self.row_codes[source[odd]])
        slot = self.slot[source[odd]]
        index[odd] = np.where(kept & (slot >= 0), slot, self.gap)
        return pd.Series(self.pool.array.take(index), dtype=self.pool.dtype, copy=False)


def _undigested(
    schema: Schema, position: int, column: pd.Series
) -> tuple[tuple[Any, ...], list[Cell]]:
    """Return a private column's dtype and levels, with the values that are known.

    Those are the schema's, and those of the rows at hand. A digest stands in for any other.
    """
    at_hand = distinct_values(column, schema.names[position])
    if isinstance(column.dtype, pd.CategoricalDtype):
        at_hand = column.cat.categories.tolist()
    values = schema.values | dict(
        zip(schema.as_levels(position, at_hand), at_hand, strict=True)
    )
    categories, levels = (
        [values.get(digest, digest) for digest in digests]
        for digests in (
            _dtypes.categories_of(schema.dtypes[position]),
            schema.levels[position],
        )
    )
    return _dtypes.with_categories(schema.dtypes[position], categories), levels


def _cast_pool(values: pd.Series, dtype: DType) -> pd.Series:
    """Cast the values to the dtype of fit, unless it cannot hold them."""
    if isinstance(dtype, pd.CategoricalDtype):
        unseen = values[values.notna() & ~values.isin(dtype.categories)].unique()
        if len(unseen):
            dtype = pd.CategoricalDtype([*dtype.categories, *unseen], dtype.ordered)
        return values.where(values.notna(), np.nan).astype(dtype)
    if dtype == np.bool_ and not values.isin([True, False]).all():
        return values
    try:
        return values.astype(dtype)
    except (TypeError, ValueError):
        return values


class NumberWriter:
    """Casts numbers and times."""

    def __init__(self, schema: Schema, position: int, column: pd.Series, codes: np.ndarray):
        self.kind, self.tick = schema.kinds[position], schema.ticks[position]
        self.grid = schema.grids[position]
        description = schema.dtypes[position]
        self.dtype = _dtypes.rebuild(description)
        self.fitted = _dtypes.storage(self.dtype)
        self.zone = description[2] if len(description) == 3 else None
        self.gap = _MARKERS.get(schema.missing_markers[position], np.nan)
        self.widened = self.kind == "number" and not _dtypes.holds(self.dtype, codes)
        if self.widened:
            stays_whole = column.dtype.kind in "iu" and schema.grids[position] > 0
            self.dtype = pd.Int64Dtype() if stays_whole else np.dtype(float)
        elif _dtypes.storage(self.dtype).kind in "iu" and schema.container == "polars":
            self.dtype = pd.UInt64Dtype() if self.dtype.kind == "u" else pd.Int64Dtype()
        is_naive = [_dtypes.zone_of(dtype) is None for dtype in (column.dtype, self.dtype)]
        if column.dtype.kind == self.dtype.kind == "M" and is_naive[0] != is_naive[1]:
            raise ValueError(
                f"Column {schema.names[position]!r} is {column.dtype}, and was "
                f"{self.dtype} at fit. Add or drop its time zone with tz_localize."
            )
        inexact = self.kind != "number" or self.dtype == object
        huge = _dtypes.storage(self.dtype).kind in "iu" and np.any(np.abs(codes) >= 2**53)
        self.cells = (
            column if (inexact or huge) and column.dtype.kind == self.dtype.kind else None
        )
        self.row_codes = codes

    def __call__(self, codes: np.ndarray, source: np.ndarray) -> pd.Series:
        if self.cells is None:
            return self._cast(codes)
        row_codes = self.row_codes[source]
        changed = (codes != row_codes) & ~(np.isnan(codes) & np.isnan(row_codes))
        kept = self.cells.astype(self.dtype).array.take(source)
        kept[changed] = self._cast(codes[changed]).array
        return pd.Series(kept, dtype=self.dtype, copy=False)

    def _cast(self, codes: np.ndarray) -> pd.Series:
        """Return codes as a column of the writer's dtype."""
        if self.kind in TIME_KINDS:
            return self._cast_times(codes)
        if self.kind == "number" and self.dtype != object:
            codes = _dtypes.widen(codes, self.fitted) if self.widened else codes
            codes = _dtypes.within(codes, self.dtype)
            if isinstance(self.dtype, np.dtype):
                return pd.Series(codes.astype(self.dtype), copy=False)
            return pd.Series(codes).astype(self.dtype)
        values = [self._python_number(code) for code in codes.tolist()]
        return pd.Series(values, dtype=object).astype(self.dtype)

    def _python_number(self, code: float) -> Any:
        if np.isnan(code):
            return self.gap
        if self.kind == "decimal":
            return Decimal(f"{code:.{round(np.log10(self.grid))}f}")
        return int(code) if self.grid and code.is_integer() else code

    def _cast_times(self, codes: np.ndarray) -> pd.Series:
        missing = np.isnan(codes)
        counts = np.round(np.where(missing, 0, codes) * self.tick).astype(np.int64)
        unit = "m8[us]" if self.kind == "duration" else "M8[us]"
        times = pd.Series(counts.view(unit)).mask(missing)
        if self.zone or _dtypes.zone_of(self.dtype):
            times = times.dt.tz_localize("UTC").dt.tz_convert(self.zone or "UTC")
        if self.kind == "date":
            times = times.dt.date.astype(object).mask(missing, None)
        times = times.astype(self.dtype)
        return times.mask(missing, self.gap) if self.dtype == object else times
