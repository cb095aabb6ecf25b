"""Read each row's group from the `by` parameter."""

from typing import Any

import numpy as np

from .._table import Schema, Table, column_values, conform, count_rows


def check_by(by: Any, schema: Schema) -> None:
    if not (by is None or callable(by) or _is_prediction(by)):
        if not isinstance(by, str | int | np.integer):
            raise TypeError(
                "by must be 'prediction', a column name or a function of X; got a "
                f"{type(by).__name__}. For groups kept outside X, pass a function "
                "that looks them up by X's index."
            )
        schema.position(by, "by")


def read_groups(by: Any, schema: Schema, X: Table) -> np.ndarray | None:
    """Return the groups, unless there are none or they wait for the predictions."""
    if by is None or _is_prediction(by):
        return None
    if not callable(by):
        return column_values(X, int(schema.places[schema.position(by, "by")]))
    groups = np.array(
        by(conform(schema, X) if isinstance(X, np.ndarray) else X), dtype=object
    )
    if groups.shape != (count_rows(X),):
        raise ValueError(
            f"by must return one group per row; it returned the shape {groups.shape} "
            f"for {count_rows(X)} rows."
        )
    return groups


def _is_prediction(by: Any) -> bool:
    return isinstance(by, str) and by == "prediction"
