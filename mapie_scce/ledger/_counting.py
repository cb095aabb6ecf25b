"""Turn a recorded batch into the counts by which its classifier's promises are judged."""

import numpy as np
import pandas as pd

from .._calibration._assessment import INVALID
from .._calibration._terms import Terms
from .._evidence._counts import CountedBatch, count_batch
from ._batches import StoredBatch


def count_stored(
    batch: StoredBatch,
    decisions: pd.DataFrame,
    terms: Terms,
    *,
    trust_verdicts: bool,
    by_group: bool = True,
) -> CountedBatch:
    """Count a batch's answers by prediction and outcome.

    `decisions` is `batch.decisions()`, and `terms` holds the promises of the classifier
    that made them. With `by_group`, also count each group's rows below the threshold, if
    the coverage was promised by group. That promise lapses once a monitor has adapted the
    threshold. Forgotten rows count in the totals, but belong to no group.
    """
    columns = {name: column.to_numpy() for name, column in decisions.items()}
    counted = count_batch(
        columns,
        y=None,  # the outcomes are among the columns
        terms=terms,
        name=batch.name,
        date=batch.date,
        model=str(batch.model or ""),
        trust_verdicts=trust_verdicts,
    )
    needs_groups = by_group and terms.promises.by_group
    if not needs_groups or terms.was_adapted(columns):
        return counted
    # `batch.kept` has the positions of the rows that have not been forgotten.
    kept_columns = {name: values[batch.kept] for name, values in columns.items()}
    groups = _groups(batch, kept_columns, terms.by)
    return counted.with_groups(kept_columns, groups)


def _groups(batch: StoredBatch, decisions: dict[str, np.ndarray], by: str) -> np.ndarray:
    """Return the group of each row that has not been forgotten.

    `decisions` has only those rows. `by` says what the classifier groups by: "prediction",
    the name of a column, or "a function".
    """
    if by == "prediction":
        # An invalid reply of the model may quote personal data, so its group is None.
        is_label = decisions["cause"] != INVALID.name
        return np.where(is_label, decisions["prediction"], np.array(None))
    rows = batch.rows().rename(columns=str)  # `by` is text, even for a numbered column
    if by in rows:
        return rows[by].to_numpy(object)
    # The ledger lacks the user's function, but each group has a threshold of its own.
    return np.array([f"with the threshold {t:.4g}" for t in decisions["threshold"]], object)
