"""Rows as codes, and made-up variants of them back as tables."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._utils._types import Table
from . import _dtypes, _polars
from ._containers import columns_of, container_of, is_sparse, refuse_sparse
from ._schema import Schema
from ._writers import CategoryWriter, NumberWriter


def differs(a: Any, b: Any) -> Any:
    """Compare codes cell by cell; two missing cells are equal."""
    return (a != b) & ((a == a) | (b == b))


def conform(schema: Schema, X: Table) -> Table:
    """Return aligned rows in the table type and dtypes that the model knows."""
    container = container_of(X)
    if is_sparse(X) or not schema.kinds:
        return X
    if container == schema.container == "numpy":
        fitted = np.dtype(schema.array_dtype)
        if not (fitted.kind == X.dtype.kind == "f" and fitted.itemsize < X.dtype.itemsize):
            return X
    if container == schema.container == "pandas":
        known = (dtype if dtype[0] != "named" else dtype[:2] for dtype in schema.dtypes)
        if schema.text_form or list(
            map(_dtypes.describe, X.dtypes)
        ) == schema.in_table_order(list(known)):
            return X
    encoded = Encoded(schema, X)
    return encoded.decode(encoded.codes, np.arange(len(encoded.codes)))


def for_model(schema: Schema, X: Table) -> Any:
    """Return aligned rows as the model takes them, and as users' functions do."""
    return schema.as_given(conform(schema, X))


class Encoded:
    """The codes of a table that `Schema.align` has accepted."""

    def __init__(self, schema: Schema, X: Table, codes: np.ndarray | None = None) -> None:
        refuse_sparse(X)
        self.schema, self.table = schema, X
        self._plain_array = (
            container_of(X) == schema.container == "numpy"
            and np.dtype(schema.array_dtype).kind in "iuf"
            and (X is None or _floats_can_hold(X))
        )
        if codes is not None:  # the table is gone, so no cell can be copied from it
            self.codes = codes
            self._columns = [pd.Series(np.full(len(codes), np.nan))] * codes.shape[1]
        elif self._plain_array:
            values = np.ascontiguousarray(np.take(X, schema.places, axis=1))
            fitted = np.dtype(schema.array_dtype) if X.dtype.kind == "f" else X.dtype
            self.codes = _dtypes.at_width(values, fitted)
        else:
            columns = columns_of(X)
            self._columns = [columns[position] for position in schema.places]
            self.codes = np.column_stack(
                [schema.read(j, column) for j, column in enumerate(self._columns)]
            )
        self.true_codes = self.codes  # which only the model, and the audit, may read
        if schema.protected_names:
            self.codes = self.codes.copy()
            self.codes[:, schema.protected] = 0

    def decode(self, codes: np.ndarray, source: np.ndarray) -> Table:
        """Return a table like that of fit; `source` is the row that each one varies."""
        schema, codes = self.schema, self._unmasked(codes, source)
        if self._plain_array:
            in_order = np.take(codes, np.argsort(schema.places), axis=1)
            if (fitted := np.dtype(schema.array_dtype)) != self._array_dtype:
                return _dtypes.widen(in_order, fitted)
            return _dtypes.within(in_order, fitted).astype(fitted, copy=False)
        if self._is_all_floats:  # as wide tables tend to be; a Series per column is slow
            in_order = np.take(codes, np.argsort(schema.places), axis=1)
            return pd.DataFrame(in_order, columns=pd.Index(schema.table_names), copy=False)
        columns = schema.in_table_order(self.decode_columns(codes, source))
        if schema.container == "pandas":
            frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
            frame.columns = pd.Index(schema.table_names)
            return frame
        if schema.container == "polars":
            widened = schema.in_table_order([writer.widened for writer in self._writers])
            origin = self.table if container_of(self.table) == "polars" else None
            restored = _polars.restore(columns, schema.polars_dtypes, widened)
            return _polars.assemble(restored, origin, source)
        array = np.column_stack([column.to_numpy() for column in columns])
        return array.astype(str) if np.dtype(schema.array_dtype).kind == "U" else array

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
        """Return, by column and then row, the values of one variant of each row."""
        columns = self.decode_columns(codes, np.arange(len(codes)))
        # A float32 prints short only as itself.
        return [
            column.astype(np.float32).to_numpy()
            if _dtypes.storage(column.dtype) == np.float32
            else column.tolist()
            for column in columns
        ]

    def _unmasked(self, codes: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Give each point the protected values of the row that it varies."""
        if self.schema.protected_names:
            codes, protected = codes.copy(), self.schema.protected
            codes[:, protected] = self.true_codes[np.ix_(source, protected)]
        return codes

    @cached_property
    def _is_all_floats(self) -> bool:
        return self.schema.container == "pandas" and all(
            isinstance(writer, NumberWriter)
            and writer.dtype == writer.fitted == np.dtype(float)
            for writer in self._writers
        )

    @cached_property
    def _array_dtype(self) -> np.dtype:
        dtype = np.dtype(self.schema.array_dtype)
        return dtype if _dtypes.holds(dtype, self.true_codes) else np.dtype(float)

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
    return Encoded(schema, None, codes).decode(codes, np.arange(len(codes)))


def mask_protected(schema: Schema, X: Table) -> Table:
    """As `conform`, but with one value in all rows of each protected column."""
    if not schema.protected_names:
        return conform(schema, X)
    encoded = Encoded(schema, X)
    encoded.true_codes = encoded.codes
    return encoded.decode(encoded.codes, np.arange(len(encoded.codes)))


def _floats_can_hold(X: np.ndarray) -> bool:
    kind = X.dtype.kind
    return kind == "f" or (kind in "iu" and np.abs(X.astype(float)).max() < 2**53)
