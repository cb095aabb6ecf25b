"""Values that a `category` dtype lacks. Their codes would depend on the batch."""

from typing import Any

import numpy as np
import pandas as pd

from .._utils import warn
from ._columns import distinct_values
from ._containers import Table, column_values, columns_of, count_rows, replace_column
from ._schema import Schema


def unseen_categories(schema: Schema, X: Table) -> dict[int, set[Any]]:
    """Return such values, by the position of their column in the schema."""
    coded = [j for j, dtype in enumerate(schema.dtypes) if dtype[0] == "category"]
    columns = columns_of(X) if coded and count_rows(X) else []
    found = {
        j: set(distinct_values(columns[schema.places[j]], schema.names[j]))
        - set(schema.dtypes[j][1])
        for j in (coded if columns else ())
    }
    return {j: values for j, values in found.items() if values}


def without_unseen(schema: Schema, X: Table, unseen: dict[int, set[Any]]) -> Table:
    for j, values in unseen.items():
        place = int(schema.places[j])
        cells = column_values(X, place)
        X = replace_column(X, place, np.where(pd.Series(cells).isin(values), np.nan, cells))
    named = {schema.names[j]: sorted(values, key=str)[:5] for j, values in unseen.items()}
    warn(
        f"The model reads the codes of categories, and {named} had none at fit. They are "
        "read as missing. To tell them apart, fit again with them."
    )
    return X


def with_shifted_codes(X: pd.DataFrame) -> pd.DataFrame:
    """Return the same values, with an unused category before the others."""
    X = X.copy()
    for name, column in X.select_dtypes("category").items():
        levels = column.cat.categories
        spare = levels.min() - 1 if levels.dtype.kind in "iuf" else "(unused)"
        X[name] = column.cat.set_categories([spare, *levels])
    return X
