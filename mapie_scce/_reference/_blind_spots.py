"""Notice a model that reads a column which the search leaves alone."""

import numpy as np

from .._utils._checks import warn
from ._batch import Batch

_ROWS_PER_COLUMN = 200  # enough to notice a column that sways 1% of rows
_MAX_ROWS = 2_000  # over all columns, since each row is a query
_LEAST_CHANGED = 3


def warn_of_blind_spots(batch: Batch, budget: float) -> int:
    """Exchange each identifier among real rows. Return the most queries that this took."""
    reference = batch.reference
    columns = np.flatnonzero(reference.domain.identifiers & ~reference.domain.locked)
    if not (len(columns) and reference.is_stable):
        return 0
    size = int(min(_ROWS_PER_COLUMN, min(_MAX_ROWS, budget // 10) // len(columns)))
    rows, labels = reference.codes[:size], reference.labels[:size]
    for j in columns if size else ():
        points = rows.copy()
        points[:, j] = np.roll(rows[:, j], 1)
        source = batch.probe_source(np.arange(len(rows)))
        changed = batch.ask(batch.apply_functions(rows, points, source), source) != labels
        if changed.sum() >= _LEAST_CHANGED:
            warn(
                f"The model depends on the column {reference.schema.names[j]!r}: another "
                f"row's value changes {changed.mean():.0%} of the labels. It holds "
                "identifiers or free text, which the search leaves alone, so the "
                "confidence cannot see that part of the model. Give the model features "
                "made from it instead, or list the values to try in the explainer's bounds."
            )
    return len(rows) * len(columns)
