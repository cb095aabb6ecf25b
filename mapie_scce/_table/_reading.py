"""Check a user's table against the table of fit, and repair what can be repaired.

A category is *retyped* if it is one of fit in another spelling or type, such as "paris "
for "Paris", or 1 for "1". A cell is *odd* if it could be several categories of fit, or has
a type that the column did not have. The schema keeps its columns in an order of its own:
its column `j` is column `schema.places[j]` of the table.
"""

from typing import Any

import numpy as np
import pandas as pd

from .._utils._checks import warn
from .._utils._types import Cell, Table
from ._columns import check_zone, distinct_values
from ._containers import (
    as_table,
    column_values,
    columns_of,
    count_rows,
    is_sparse,
    replace_column,
)
from ._encoded import for_model
from ._schema import Schema

_LEAST_ROWS_FOR_GAPS = 5
_FEW_ODD_CELLS = 0.05  # a share of the column


def read_table(
    schema: Schema, X: Table, owner: str, *, empty_allowed: bool = False
) -> Table:
    """Return X with its columns in the order of fit, and retyped categories restored.

    It warns of respelt text, and of a column that was complete and is now all missing. It
    refuses times whose zone has come or gone. `owner` names the estimator in errors. X
    itself is left as it is.
    """
    X = schema.align(as_table(X, empty_allowed=empty_allowed), owner)
    if not count_rows(X):
        return X
    is_numeric_array = (
        isinstance(X, np.ndarray) and X.dtype.kind in "iuf" and not np.isnan(X[0]).any()
    )
    # MAPIE tests whether an estimator is fitted by passing it one row of zeros.
    is_mapie_probe = is_numeric_array and len(X) == 1 and not X.any()
    if (
        not schema.kinds  # the table of fit was sparse
        or is_sparse(X)
        or is_mapie_probe
        or (is_numeric_array and not schema.categorical.any())
    ):
        return X
    columns = columns_of(X)
    respelt = []
    for j, position in enumerate(schema.places.tolist()):
        name = schema.names[j]
        column = columns[position]
        if (
            len(column) >= _LEAST_ROWS_FOR_GAPS
            and not schema.missing_markers[j]  # no cell was missing at fit
            and pd.isna(column.iloc[0])  # a quick test before the full one
            and column.isna().all()
        ):
            warn(
                f"Column {name!r} was complete in the reference rows, and is now all "
                "missing. Check where the table comes from."
            )
        if schema.kinds[j] in ("date", "datetime"):
            check_zone(column, name, schema.has_zone(j))
        if j in schema.spellings and (corrections := _corrections(schema, j, column)):
            cells = [corrections.get(cell, cell) for cell in column.tolist()]
            X = replace_column(X, position, np.array(cells, dtype=object))
            respelt += [
                f"{value!r} as {level!r} in column {name!r}"
                for value, level in corrections.items()
                if isinstance(value, str) and isinstance(level, str)
            ]
    if respelt:
        more = f", and {len(respelt) - 5} more" if len(respelt) > 5 else ""
        warn(
            f"Read {', '.join(respelt[:5])}{more}: they differ only in Unicode form, case, "
            "spaces or dashes and quotes. If they are new categories, fit again with "
            "them."
        )
    return X


def _corrections(schema: Schema, position: int, column: pd.Series) -> dict[Cell, Cell]:
    """Map the column's retyped categories to those of fit, and report odd cells.

    A few odd cells only cause a warning, and go to the model as they are. Many cells of the
    wrong type mean that the whole column was read wrongly, which raises an error.
    `position` is the column's position in the schema.
    """
    name = schema.names[position]
    corrections, odd = schema.spellings[position].read(distinct_values(column, name))
    if odd:
        value, problem = next(iter(odd.items()))
        message = f"Column {name!r} holds {value!r}, which {problem}."
        remedy = (
            "Spell and type the column as at fit; when reading a file, give it that dtype."
        )
        is_text = schema.spellings[position].types == {str}
        mistyped = [value for value in odd if not (is_text and isinstance(value, str))]
        # A small share of the cells, rounded up, but always fewer than half.
        max_mistyped = min(np.ceil(_FEW_ODD_CELLS * len(column)), (len(column) - 1) // 2)
        if column.isin(mistyped).sum() > max_mistyped:
            raise ValueError(f"{message} {remedy}")
        warn(f"{message} The model gets it as it is. {remedy}")
    return corrections


def unseen_categories(schema: Schema, X: Table) -> dict[int, set[Cell]]:
    """Return the values of X that a column's `category` dtype did not list at fit.

    The keys are positions in the schema. Columns without such values are left out.
    """
    category_columns = [
        j for j, dtype in enumerate(schema.dtypes) if dtype[0] == "category"
    ]
    columns = columns_of(X) if category_columns and count_rows(X) else []
    unseen = {}
    for j in category_columns if columns else ():
        values = distinct_values(columns[schema.places[j]], schema.names[j])
        # The dtype of a private column lists digests, so compare values in that form.
        pairs = zip(values, schema.as_levels(j, values), strict=True)
        _, categories, *_ = schema.dtypes[j]
        known = set(categories)
        unseen[j] = {value for value, level in pairs if level not in known}
    return {j: values for j, values in unseen.items() if values}


def without_unseen(schema: Schema, X: Table, unseen: dict[int, set[Cell]]) -> Table:
    """Return X with the values from `unseen_categories` made missing, and warn of that.

    This is for a model that reads the integer codes of a `category` dtype, to which the
    code of a new category means nothing.
    """
    for j, values in unseen.items():
        position = int(schema.places[j])
        cells = column_values(X, position)
        X = replace_column(
            X, position, np.where(pd.Series(cells).isin(values), np.nan, cells)
        )
    named = {schema.names[j]: sorted(values, key=str)[:5] for j, values in unseen.items()}
    warn(
        f"The model reads the codes of categories, and {named} had none at fit. They are "
        "read as missing. To tell them apart, fit again with them."
    )
    return X


def with_shifted_codes(X: pd.DataFrame) -> pd.DataFrame:
    """Return the same values, with the integer codes of each `category` column raised by 1.

    An unused category is put before the others. A model whose answers then change reads the
    codes, and not the values.
    """
    X = X.copy()
    for name, column in X.select_dtypes("category").items():
        levels = column.cat.categories
        spare = levels.min() - 1 if levels.dtype.kind in "iuf" else "(unused)"
        X[name] = column.cat.set_categories([spare, *levels])
    return X


def read_for_model(schema: Schema, X: Table, owner: str) -> Any:
    """Check a user's table, and return it in the table type and dtypes of fit."""
    return for_model(schema, read_table(schema, X, owner))
