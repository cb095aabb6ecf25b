"""Rows as codes, and codes back as tables of the user's dtypes, or as plain features.

*Codes* are a table as one float per cell, with shape (n_rows, n_columns). A number is
itself, a time counts ticks such as days, and a category is its position among the *levels*,
the distinct values of fit. An unseen category is negative, and a *gap*, or missing cell, is
NaN. Column `j` of the codes is column `schema.places[j]` of the table.

The codes to decode are mostly variants of real rows, and `source[i]` is the position of the
real row that variant `i` comes from. A cell that codes cannot express exactly is copied
from that row. A dtype is widened only where it cannot hold a value of the real rows.

A *protected* column, which must sway nothing of ours, has the code 0 in every row. A
*private* column holds identifiers or free text, and the schema lists digests in place of
its values.
"""

from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._saving._parts import saved_as
from .._utils._types import Cell, DType, Table
from . import _polars
from ._columns import (
    TIME_KINDS,
    at_width,
    categories_of,
    describe_dtype,
    distinct_values,
    dtype_holds,
    rebuild_dtype,
    storage_of,
    widen_dtype,
    with_categories,
    within_dtype,
    zone_of,
)
from ._containers import columns_of, container_of, is_sparse, refuse_sparse
from ._schema import Schema

# `Schema.missing_markers` records how a column's gaps printed at fit, or "" if it had none.
# This gives the object behind each such text. Any other text stands for NaN.
_GAP_BY_MARKER = {"None": None, "<NA>": pd.NA, "NaT": pd.NaT}

_EXACT_INTEGER_LIMIT = 2**53  # below it, a float64 holds every integer exactly
_MAX_LEVELS = 32  # of one category, that get a one-hot feature each


class CategoryWriter:
    """Turns the codes of one categorical column back into values.

    It looks them up in `pool`, which holds the levels, then a gap if fit had any, and then
    each missing or unseen cell of the real rows. `slot` gives each real row's position in
    that last part of the pool, or -1 if its cell is a known level.
    """

    def __init__(self, schema: Schema, position: int, column: pd.Series, codes: np.ndarray):
        description = schema.dtypes[position]
        levels = schema.levels[position]
        if schema.names[position] in schema.private_names:
            description, levels = _with_real_values(schema, position, column)
        dtype = rebuild_dtype(description)
        marker = schema.missing_markers[position]  # "" if the column had no gap at fit
        gap_value = _GAP_BY_MARKER.get(marker, np.nan)
        is_unlisted = ~(codes >= 0)  # missing (NaN) or unseen (negative)
        unlisted_cells = column[is_unlisted].to_numpy(dtype=object, copy=True)
        # A gap becomes the kind of gap that fit had, such as None or NaN. Only if the dtype
        # is object, both at fit and now, does each gap stay as it came.
        if not (column.dtype == dtype == np.dtype(object)):
            unlisted_cells[pd.isna(unlisted_cells)] = gap_value
        values_of_fit = [*levels, gap_value] if marker else levels
        values = [*values_of_fit, *unlisted_cells]
        self.gap = len(levels)  # the position of the gap in the pool
        rank_among_unlisted = np.cumsum(is_unlisted) - 1
        self.slot = np.where(is_unlisted, len(values_of_fit) + rank_among_unlisted, -1)
        self.row_codes = codes
        self.pool = _cast_pool(pd.Series(values, dtype=object), dtype)
        # A column that was empty at fit has a dtype that may not hold today's values.
        self.widened = not levels and column.notna().any()

    def __call__(self, codes: np.ndarray, source: np.ndarray) -> pd.Series:
        """Return the values of these codes. Both arguments have shape (n_variants,).

        A missing or unseen code takes the cell of its source row, if that cell is missing
        or unseen in the same way. Otherwise it takes the pool's gap, which is there only if
        the column had gaps at fit.
        """
        # The code of a known level is its position in the pool. The rest are set below.
        with np.errstate(invalid="ignore"):
            pool_positions = codes.astype(np.intp)
        unlisted = np.flatnonzero(~(codes >= 0))  # missing (NaN) or unseen (negative)
        source_rows = source[unlisted]
        source_slots = self.slot[source_rows]  # -1 where the source has a known level
        is_missing = np.isnan(codes[unlisted])
        source_is_missing = np.isnan(self.row_codes[source_rows])
        copies_source = (is_missing == source_is_missing) & (source_slots >= 0)
        pool_positions[unlisted] = np.where(copies_source, source_slots, self.gap)
        values = self.pool.array.take(pool_positions)
        return pd.Series(values, dtype=self.pool.dtype, copy=False)


def _with_real_values(
    schema: Schema, position: int, column: pd.Series
) -> tuple[tuple[Any, ...], list[Cell]]:
    """Return a private column's dtype description and levels, with its digests undone.

    A digest is replaced if the schema still knows its value, or if `column` holds that
    value. Any other digest stays, as a stand-in.
    """
    column_values = distinct_values(column, schema.names[position])
    if isinstance(column.dtype, pd.CategoricalDtype):
        column_values = column.cat.categories.tolist()
    column_digests = schema.as_levels(position, column_values)
    value_of_digest = schema.values | dict(zip(column_digests, column_values, strict=True))
    description = schema.dtypes[position]  # that of a `category` dtype lists digests too
    categories = [
        value_of_digest.get(digest, digest) for digest in categories_of(description)
    ]
    levels = [value_of_digest.get(digest, digest) for digest in schema.levels[position]]
    return with_categories(description, categories), levels


def _cast_pool(values: pd.Series, dtype: DType) -> pd.Series:
    """Cast the values to the dtype of fit, or leave them as objects if it cannot hold them.

    A `category` dtype is extended by the values that it lacks.
    """
    if isinstance(dtype, pd.CategoricalDtype):
        unseen = values[values.notna() & ~values.isin(dtype.categories)].unique()
        if len(unseen):
            dtype = pd.CategoricalDtype([*dtype.categories, *unseen], dtype.ordered)
        return values.where(values.notna(), np.nan).astype(dtype)
    # A cast to bool never fails: it would turn any other value into True or False.
    if dtype == np.bool_ and not values.isin([True, False]).all():
        return values
    try:
        return values.astype(dtype)
    except (TypeError, ValueError):
        return values


class NumberWriter:
    """Turns the codes of one column of numbers or times back into values.

    `fitted` is the numpy dtype of fit, and `dtype` that of the output. `widened` says that
    the dtype of fit cannot hold the numbers of the real rows, so a wider one is used.
    """

    def __init__(self, schema: Schema, position: int, column: pd.Series, codes: np.ndarray):
        self.kind = schema.kinds[position]
        self.tick = schema.ticks[position]  # for times, the microseconds in a unit of code
        self.grid = schema.grids[position]  # legal values per unit, or 0 if continuous
        description = schema.dtypes[position]
        self.dtype = rebuild_dtype(description)
        self.fitted = storage_of(self.dtype)
        # Only two descriptions have three items, and both end in a time zone: that of times
        # held as objects, and that of a dtype whose zone has no name.
        self.zone = description[2] if len(description) == 3 else None
        self.gap = _GAP_BY_MARKER.get(schema.missing_markers[position], np.nan)
        self.widened = self.kind == "number" and not dtype_holds(self.dtype, codes)
        if self.widened:
            stays_whole = column.dtype.kind in "iu" and schema.grids[position] > 0
            self.dtype = pd.Int64Dtype() if stays_whole else np.dtype(float)
        elif storage_of(self.dtype).kind in "iu" and schema.container == "polars":
            # Any polars integer column can hold a gap, so use a pandas dtype that can too.
            self.dtype = pd.UInt64Dtype() if self.dtype.kind == "u" else pd.Int64Dtype()
        is_naive = zone_of(column.dtype) is None
        was_naive = zone_of(self.dtype) is None
        if column.dtype.kind == self.dtype.kind == "M" and is_naive != was_naive:
            raise ValueError(
                f"Column {schema.names[position]!r} is {column.dtype}, and was "
                f"{self.dtype} at fit. Add or drop its time zone with tz_localize."
            )
        # A float may not hold a time, a Decimal, an object or a huge integer exactly. For
        # those, keep the real cells, to copy wherever a variant leaves them unchanged.
        is_no_plain_number = self.kind != "number" or self.dtype == object
        is_integer = storage_of(self.dtype).kind in "iu"
        has_huge_integer = is_integer and np.any(np.abs(codes) >= _EXACT_INTEGER_LIMIT)
        may_be_inexact = is_no_plain_number or has_huge_integer
        can_be_copied = column.dtype.kind == self.dtype.kind
        self.cells = column if may_be_inexact and can_be_copied else None
        self.row_codes = codes

    def __call__(self, codes: np.ndarray, source: np.ndarray) -> pd.Series:
        """Return the values of these codes. Both arguments have shape (n_variants,)."""
        if self.cells is None:
            return self._cast(codes)
        # The codes may be inexact. So start from the real cells of the source rows, and
        # decode only the cells that the variants have changed.
        source_codes = self.row_codes[source]
        both_missing = np.isnan(codes) & np.isnan(source_codes)
        changed = (codes != source_codes) & ~both_missing
        values = self.cells.astype(self.dtype).array.take(source)
        values[changed] = self._cast(codes[changed]).array
        return pd.Series(values, dtype=self.dtype, copy=False)

    def _cast(self, codes: np.ndarray) -> pd.Series:
        """Return codes as a column of the writer's dtype."""
        if self.kind in TIME_KINDS:
            return self._cast_times(codes)
        if self.kind == "number" and self.dtype != object:
            if self.widened:  # so that float32's 0.1 comes out as 0.1, not 0.10000000149
                codes = widen_dtype(codes, self.fitted)
            # The greatest int64 rounds up as a float, and would overflow in the cast.
            codes = within_dtype(codes, self.dtype)
            if isinstance(self.dtype, np.dtype):
                return pd.Series(codes.astype(self.dtype), copy=False)
            return pd.Series(codes).astype(self.dtype)
        values = [self._python_number(code) for code in codes.tolist()]
        return pd.Series(values, dtype=object).astype(self.dtype)

    def _python_number(self, code: float) -> Any:
        """Return one code as a Decimal, an int or a float, or as the gap of fit for NaN."""
        if np.isnan(code):
            return self.gap
        if self.kind == "decimal":
            # `grid` is the number of legal values per unit, so 100 means two decimals.
            n_decimals = round(np.log10(self.grid))
            return Decimal(f"{code:.{n_decimals}f}")
        was_whole_at_fit = self.grid > 0  # a continuous column has the grid 0
        return int(code) if was_whole_at_fit and code.is_integer() else code

    def _cast_times(self, codes: np.ndarray) -> pd.Series:
        """Return codes, which count ticks of `tick` microseconds, as a column of times."""
        missing = np.isnan(codes)
        microseconds = np.round(np.where(missing, 0, codes) * self.tick).astype(np.int64)
        unit = "m8[us]" if self.kind == "duration" else "M8[us]"
        times = pd.Series(microseconds.view(unit)).mask(missing)
        # Codes are in UTC. Convert to `self.zone` if there is one; a zone that only the
        # dtype has is applied by `astype` below.
        if self.zone or zone_of(self.dtype):
            times = times.dt.tz_localize("UTC").dt.tz_convert(self.zone or "UTC")
        if self.kind == "date":
            times = times.dt.date.astype(object).mask(missing, None)
        times = times.astype(self.dtype)
        return times.mask(missing, self.gap) if self.dtype == object else times


def differs(a: Any, b: Any) -> Any:
    """Return a mask of the cells in which two arrays of codes differ. NaN equals NaN."""
    # `a == a` is False only for NaN, and works on tensors as well as on arrays.
    return (a != b) & ((a == a) | (b == b))


def conform(schema: Schema, X: Table) -> Table:
    """Return X in the table type and dtypes of fit, which the model knows.

    X must have passed `Schema.align`. It is encoded and decoded again only if it differs
    from fit in a way that matters. Between arrays, that is only if X has wider floats.
    """
    container = container_of(X)
    was_sparse_at_fit = not schema.kinds  # such a schema describes no columns
    if is_sparse(X) or was_sparse_at_fit:
        return X
    if container == schema.container == "numpy":
        fitted = np.dtype(schema.array_dtype)
        are_both_floats = fitted.kind == X.dtype.kind == "f"
        has_wider_floats = are_both_floats and X.dtype.itemsize > fitted.itemsize
        if not has_wider_floats:
            return X
    if container == schema.container == "pandas":
        # Dtypes are compared by their descriptions, tuples such as ("named", "object"). For
        # times held as objects the schema appends their zone, so cut that off again.
        descriptions = [
            description[:2] if description[0] == "named" else description
            for description in schema.dtypes
        ]
        fitted_dtypes = schema.in_table_order(descriptions)
        was_texts_at_fit = bool(schema.text_form)  # a sequence of texts, and no table
        if was_texts_at_fit or list(map(describe_dtype, X.dtypes)) == fitted_dtypes:
            return X
    encoded = Encoded(schema, X)
    return encoded.decode(encoded.codes, source=np.arange(len(encoded.codes)))


def for_model(schema: Schema, X: Table) -> Any:
    """Return aligned rows in the form of fit, which the model and users' functions expect.

    That is the same table type and dtypes, or a sequence of texts if fit was given one.
    """
    return schema.as_given(conform(schema, X))


class Encoded:
    """The codes of a table that `Schema.align` has accepted, and the way back to tables.

    `codes` has 0 in the protected columns, and `true_codes` has their real codes. To decode
    saved codes whose table is gone, pass them as `codes`, with None for X.
    """

    def __init__(self, schema: Schema, X: Table, codes: np.ndarray | None = None) -> None:
        refuse_sparse(X)
        self.schema = schema
        self.table = X
        # An array of numbers is converted whole, without a Series for each column.
        self._plain_array = (
            container_of(X) == schema.container == "numpy"
            and np.dtype(schema.array_dtype).kind in "iuf"
            and (X is None or _floats_can_hold(X))
        )
        if codes is not None:  # the table is gone, so no cell can be copied from it
            self.codes = codes
            all_missing = pd.Series(np.full(len(codes), np.nan))
            self._columns = [all_missing] * codes.shape[1]
        elif self._plain_array:
            values = np.ascontiguousarray(np.take(X, schema.places, axis=1))
            fitted = np.dtype(schema.array_dtype) if X.dtype.kind == "f" else X.dtype
            # Round to the float width of fit, so that a number has one code in any width.
            self.codes = at_width(values, fitted)
        else:
            columns = columns_of(X)
            self._columns = [columns[position] for position in schema.places]
            self.codes = np.column_stack(
                [schema.read(j, column) for j, column in enumerate(self._columns)]
            )
        # Only the model and the audit may read the real codes of protected columns.
        self.true_codes = self.codes
        if schema.protected_names:
            self.codes = self.codes.copy()
            self.codes[:, schema.protected] = 0

    def decode(self, codes: np.ndarray, source: np.ndarray) -> Table:
        """Return codes as a table with the type, columns and dtypes of fit.

        `codes` has shape (n_variants, n_columns). `source`, of shape (n_variants,), gives
        the row of this table that each variant comes from.
        """
        schema = self.schema
        codes = self._unmasked(codes, source)
        # Two shortcuts, for tables whose codes are their values. They only put the columns
        # back in the table's order, and skip the slow Series per column.
        if self._plain_array:
            values = np.take(codes, np.argsort(schema.places), axis=1)
            fitted = np.dtype(schema.array_dtype)
            if fitted != self._array_dtype:  # the dtype of fit cannot hold these rows
                return widen_dtype(values, fitted)  # as float64
            values = within_dtype(values, fitted)  # or the greatest int64 would overflow
            return values.astype(fitted, copy=False)
        if self._is_all_floats:
            values = np.take(codes, np.argsort(schema.places), axis=1)
            return pd.DataFrame(values, columns=pd.Index(schema.table_names), copy=False)
        columns = schema.in_table_order(self.decode_columns(codes, source))
        if schema.container == "pandas":
            frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
            frame.columns = pd.Index(schema.table_names)
            return frame
        if schema.container == "polars":
            widened = schema.in_table_order([writer.widened for writer in self._writers])
            polars_columns = _polars.restore(columns, schema.polars_dtypes, widened)
            # pandas has merged NaN and null. Real rows in polars tell them apart again.
            real_rows = self.table if container_of(self.table) == "polars" else None
            return _polars.assemble(polars_columns, real_rows, source)
        array = np.column_stack([column.to_numpy() for column in columns])
        was_strings_at_fit = np.dtype(schema.array_dtype).kind == "U"
        return array.astype(str) if was_strings_at_fit else array

    def decode_for_user(self, codes: np.ndarray, source: np.ndarray) -> Table:
        """Like `decode`, but in the table type that these rows came in."""
        container = container_of(self.table)
        if container == self.schema.container:
            return self.decode(codes, source)
        names = self.schema.table_names if container == "numpy" else self.table.columns
        values = self.schema.in_table_order(self.decode_columns(codes, source))
        columns = dict(zip(names, values, strict=True))
        if container == "polars":
            return _polars.frame(columns)
        frame = pd.DataFrame(columns)
        return frame if container == "pandas" else frame.to_numpy()

    def decode_columns(self, codes: np.ndarray, source: np.ndarray) -> list[pd.Series]:
        """As `decode`, but as pandas columns in the schema's order."""
        codes = self._unmasked(codes, source)
        if self._plain_array:
            return columns_of(codes.astype(self._array_dtype))
        by_column = np.ascontiguousarray(codes.T)
        return [
            write(column, source)
            for write, column in zip(self._writers, by_column, strict=True)
        ]

    def cell_values(self, codes: np.ndarray) -> list[Any]:
        """Return the values of these codes, for showing, as `values[column][row]`.

        `codes` holds one variant of each row of this table, in the order of the rows.
        """
        columns = self.decode_columns(codes, np.arange(len(codes)))
        # `tolist` would turn a float32 of 0.1 into a float that prints as 0.10000000149.
        return [
            column.astype(np.float32).to_numpy()
            if storage_of(column.dtype) == np.float32
            else column.tolist()
            for column in columns
        ]

    def _unmasked(self, codes: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Return codes with each variant's protected cells set as in its source row."""
        if self.schema.protected_names:
            codes = codes.copy()
            protected = self.schema.protected
            codes[:, protected] = self.true_codes[np.ix_(source, protected)]
        return codes

    @cached_property
    def _is_all_floats(self) -> bool:
        """Whether the output is a pandas table whose columns are all plain float64."""
        return self.schema.container == "pandas" and all(
            isinstance(writer, NumberWriter)
            and writer.dtype == writer.fitted == np.dtype(float)
            for writer in self._writers
        )

    @cached_property
    def _array_dtype(self) -> np.dtype:
        """The dtype of the array of fit, or float64 if that cannot hold these rows."""
        dtype = np.dtype(self.schema.array_dtype)
        return dtype if dtype_holds(dtype, self.true_codes) else np.dtype(float)

    @cached_property
    def _writers(self) -> list[CategoryWriter | NumberWriter]:
        """For each column, what turns its codes back into values."""
        return [
            (CategoryWriter if kind == "category" else NumberWriter)(
                self.schema, j, self._columns[j], self.true_codes[:, j]
            )
            for j, kind in enumerate(self.schema.kinds)
        ]


def table_from_codes(schema: Schema, codes: np.ndarray) -> Table:
    """Return rows that were kept as codes, in the table type and dtypes of fit."""
    return Encoded(schema, X=None, codes=codes).decode(codes, source=np.arange(len(codes)))


def mask_protected(schema: Schema, X: Table) -> Table:
    """As `conform`, but with each protected column constant, so that it tells nothing."""
    if not schema.protected_names:
        return conform(schema, X)
    encoded = Encoded(schema, X)
    # `decode` restores protected cells from `true_codes`, so let it find only zeros.
    encoded.true_codes = encoded.codes
    return encoded.decode(encoded.codes, source=np.arange(len(encoded.codes)))


def _floats_can_hold(X: np.ndarray) -> bool:
    """Say whether X holds floats, or integers small enough to be exact as float64."""
    kind = X.dtype.kind
    if kind == "f":
        return True
    return kind in "iu" and np.abs(X.astype(float)).max() < _EXACT_INTEGER_LIMIT


@saved_as("features")
class Features:
    """Numbers scaled to [0, 1], and the commonest levels of each category one-hot.

    Each feature has its `column` and, if one-hot, the `level` that it stands for.
    """

    def __init__(self, codes: np.ndarray, categorical: np.ndarray) -> None:
        # A numeric column gives one feature, with NaN in place of a level.
        levels = [
            pd.Series(column).value_counts().index[:_MAX_LEVELS].to_numpy()
            if is_categorical
            else [np.nan]
            for column, is_categorical in zip(codes.T, categorical, strict=True)
        ]
        features_per_column = [len(column_levels) for column_levels in levels]
        # Every attribute has shape (n_features,).
        self.column = np.repeat(np.arange(len(levels)), features_per_column)
        self.level = np.concatenate(levels)
        self.one_hot = categorical[self.column]
        low, high, std = (by_column[self.column] for by_column in spread(codes))
        self.low = low
        self.span = np.where(high > low, high - low, 1.0)
        # The standard deviation of each number, after it is scaled to [0, 1].
        self.deviation = np.where(self.one_hot, 1.0, std / self.span)

    def encode(self, codes: np.ndarray) -> np.ndarray:
        """Return the features, with shape (n_rows, n_features).

        A number is scaled so that its range at fit is [0, 1], and a missing one is 0.5.
        """
        values = codes[:, self.column]
        scaled = np.nan_to_num((values - self.low) / self.span, nan=0.5, posinf=1, neginf=0)
        return np.ascontiguousarray(np.where(self.one_hot, values == self.level, scaled))

    def standardise(self, codes: np.ndarray) -> np.ndarray:
        """Return the features in standard deviations, and a flag for each missing cell.

        The shape is (n_rows, n_features + n_columns). The features are not centred, and
        extreme ones are clipped at a million deviations.
        """
        numbers = np.clip(self.encode(codes) / self.deviation, -1e6, 1e6)
        return np.hstack([numbers, np.isnan(codes)])


def spread(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the minimum, maximum and standard deviation of each column's finite codes.

    A constant column gets a deviation of 1, so that it is safe to divide by.
    """
    finite = pd.DataFrame(np.where(np.isfinite(codes), codes, np.nan))
    low = finite.min().fillna(0).to_numpy()
    high = finite.max().fillna(0).to_numpy()
    # Divide by a power of two near the largest magnitude. That is exact, and keeps the
    # squares of extreme values from overflowing.
    largest_magnitude = np.maximum(-low, high)
    _, exponent = np.frexp(largest_magnitude)
    unit = np.ldexp(1.0, exponent - 1)  # 2 ** (exponent - 1)
    std = (finite / unit).std(ddof=0) * unit
    return low, high, np.where(high > low, std, 1.0)
