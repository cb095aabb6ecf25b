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

_LEAST_ROWS_FOR_GAPS = 5  # before a column that is all missing is worth a warning
_MAX_MISTYPED_SHARE = 0.05  # of a column's cells; more than that is an error
_MAX_EXAMPLES = 5  # values that a warning quotes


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
    # An array of numbers needs no check below, unless fit had categories. A column that is
    # all missing would show as a NaN in the first row, so such an array does not count.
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
        if j not in schema.spellings:  # it is no category, or one of very many values
            continue
        corrections = _corrections(schema, j, column)
        if corrections:
            cells = [corrections.get(cell, cell) for cell in column.tolist()]
            X = replace_column(X, position, np.array(cells, dtype=object))
            respelt += [
                f"{value!r} as {level!r} in column {name!r}"
                for value, level in corrections.items()
                if isinstance(value, str) and isinstance(level, str)
            ]
    if respelt:
        examples = ", ".join(respelt[:_MAX_EXAMPLES])
        n_more = len(respelt) - _MAX_EXAMPLES
        more = f", and {n_more} more" if n_more > 0 else ""
        warn(
            f"Read {examples}{more}: they differ only in Unicode form, case, "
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
    spellings = schema.spellings[position]  # matches values to the categories of fit
    corrections, problem_of_odd_value = spellings.read(distinct_values(column, name))
    if problem_of_odd_value:
        value, problem = next(iter(problem_of_odd_value.items()))  # quote only the first
        message = f"Column {name!r} holds {value!r}, which {problem}."
        remedy = (
            "Spell and type the column as at fit; when reading a file, give it that dtype."
        )
        # An odd text in a column of text is only ambiguous. Any other odd value counts as
        # one of the wrong type.
        was_text_at_fit = spellings.types == {str}
        mistyped = [
            odd_value
            for odd_value in problem_of_odd_value
            if not (was_text_at_fit and isinstance(odd_value, str))
        ]
        small_share = np.ceil(_MAX_MISTYPED_SHARE * len(column))
        fewer_than_half = (len(column) - 1) // 2
        max_mistyped = min(small_share, fewer_than_half)
        if column.isin(mistyped).sum() > max_mistyped:
            raise ValueError(f"{message} {remedy}")
        warn(f"{message} The model gets it as it is. {remedy}")
    return corrections


def unseen_categories(schema: Schema, X: Table) -> dict[int, set[Cell]]:
    """Return the values of X that a column's `category` dtype did not list at fit.

    The keys are positions in the schema. Columns without such values are left out.
    """
    # The schema keeps such a dtype as a tuple: ("category", its categories, ...).
    category_positions = [
        j for j, (family, *_) in enumerate(schema.dtypes) if family == "category"
    ]
    if not (category_positions and count_rows(X)):
        return {}
    columns = columns_of(X)
    unseen = {}
    for j in category_positions:
        values = distinct_values(columns[schema.places[j]], schema.names[j])
        _, categories, *_ = schema.dtypes[j]
        listed_at_fit = set(categories)
        # For identifiers and free text, the schema lists hashes in place of the values.
        # `as_levels` hashes the values of such a column, and leaves any others as they are.
        levels = schema.as_levels(j, values)
        unseen[j] = {
            value
            for value, level in zip(values, levels, strict=True)
            if level not in listed_at_fit
        }
    return {j: values for j, values in unseen.items() if values}


def without_unseen(schema: Schema, X: Table, unseen: dict[int, set[Cell]]) -> Table:
    """Return X with the values from `unseen_categories` made missing, and warn of that.

    This is for a model that reads the integer codes of a `category` dtype, to which the
    code of a new category means nothing.
    """
    for j, values in unseen.items():
        position = int(schema.places[j])
        cells = column_values(X, position)
        is_unseen = pd.Series(cells).isin(values)
        X = replace_column(X, position, np.where(is_unseen, np.nan, cells))
    examples = {
        schema.names[j]: sorted(values, key=str)[:_MAX_EXAMPLES]
        for j, values in unseen.items()
    }
    warn(
        f"The model reads the codes of categories, and {examples} had none at fit. They "
        "are read as missing. To tell them apart, fit again with them."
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
