"""What a user's table means, given the table of fit."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from .._utils import warn
from ._columns import distinct_values
from ._containers import Table, as_table, columns_of, count_rows, is_sparse, replace_column
from ._respelling import Spellings
from ._schema import Schema

_LEAST_ROWS_FOR_GAPS = 5
_SPELLINGS: "WeakKeyDictionary[Schema, dict[int, Spellings]]" = WeakKeyDictionary()


def read_table(schema: Schema, X: Any, owner: str, *, empty_allowed: bool = False) -> Table:
    """Return X aligned, with retyped categories restored. X itself is left as it is."""
    X = schema.align(as_table(X, empty_allowed=empty_allowed), owner)
    if not count_rows(X):
        return X
    is_plain = (
        isinstance(X, np.ndarray) and X.dtype.kind in "iuf" and not np.isnan(X[0]).any()
    )
    is_probe = is_plain and len(X) == 1 and not X.any()  # MAPIE's test of being fitted
    if (
        not schema.kinds
        or is_sparse(X)
        or is_probe
        or (is_plain and not schema.categorical.any())
    ):
        return X
    columns, respelt = columns_of(X), []
    for j, place in enumerate(schema.places.tolist()):
        name, column = schema.names[j], columns[place]
        if (
            len(column) >= _LEAST_ROWS_FOR_GAPS
            and not schema.missing_markers[j]
            and pd.isna(column.iloc[0])
            and column.isna().all()
        ):
            warn(
                f"Column {name!r} was complete in the reference rows, and is now all "
                "missing. Check where the table comes from."
            )
        if schema.levels[j] and (corrections := _corrections(schema, j, column)):
            cells = [corrections.get(cell, cell) for cell in column.tolist()]
            X = replace_column(X, place, np.array(cells, dtype=object))
            respelt += [
                f"{value!r} as {level!r} in column {name!r}"
                for value, level in corrections.items()
                if isinstance(value, str) and isinstance(level, str)
            ]
    if respelt:
        more = f", and {len(respelt) - 5} more" * (len(respelt) > 5)
        warn(
            f"Read {', '.join(respelt[:5])}{more}: they differ only in case, spaces or "
            "dashes and quotes. If they are new categories, fit again with them."
        )
    return X


def _corrections(schema: Schema, position: int, column: pd.Series) -> dict[Any, Any]:
    name, by_column = schema.names[position], _SPELLINGS.setdefault(schema, {})
    if position not in by_column:
        by_column[position] = Spellings(name, schema.levels[position])
    return by_column[position].corrections(distinct_values(column, name))
