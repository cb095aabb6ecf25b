"""A recorded batch, as the counts that the judge takes."""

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
    """Count a batch's `decisions`. With `by_group`, also each group that has a promise."""
    columns = {name: column.to_numpy() for name, column in decisions.items()}
    counted = count_batch(
        columns,
        None,
        terms,
        name=batch.name,
        date=batch.date,
        model=str(batch.model or ""),
        trust_verdicts=trust_verdicts,
    )
    if not (by_group and terms.promises.by_group) or terms.was_adapted(columns):
        return counted
    kept = {name: values[batch.kept] for name, values in columns.items()}
    return counted.with_groups(kept, _groups(batch, kept, terms.by))


def _groups(batch: StoredBatch, decisions: dict[str, np.ndarray], by: str) -> np.ndarray:
    """Return the group of each row that has not been forgotten."""
    if by == "prediction":  # a reply that is no label may quote its row
        is_label = decisions["cause"] != INVALID.name
        return np.where(is_label, decisions["prediction"], np.array(None))
    rows = batch.rows().rename(columns=str)
    if by in rows:
        return rows[by].to_numpy(object)
    # The ledger lacks the user's function, but each group has a threshold of its own.
    return np.array([f"with the threshold {t:.4g}" for t in decisions["threshold"]], object)
