"""`decide`, `explain` and `triage` for a classifier inside a Pipeline or a search."""

from typing import Any

import numpy as np
import pandas as pd

from .._table._containers import with_index
from .._utils._types import BatchName, ColumnNames, ColumnWords, Model, Table
from ..explanation._explanations import Triage
from ..models._nested import unwrap_estimator


def decide(estimator: Model, X: Table) -> Table:
    """Call `decide` on the selective classifier inside a fitted Pipeline or search.

    Parameters
    ----------
    estimator : estimator
        A selective classifier, or Pipelines and searches around one.
    X : table
        The rows, as the outermost estimator takes them.

    Returns
    -------
    DataFrame
        The decisions, with the index of X.
    """
    selective, transformed = unwrap_estimator(estimator, X)
    return with_index(selective.decide(transformed), given=X)


def explain(
    estimator: Model,
    X: Table,
    kind: str = "counterfactual",
    *,
    names: ColumnWords = None,
    lock: ColumnNames = None,
) -> Any:
    """Call `explain` on the selective classifier inside a fitted Pipeline or search.

    Reasons are in the columns that the selective classifier gets.

    Parameters
    ----------
    estimator : estimator
        A selective classifier, or Pipelines and searches around one.
    X : table
        The rows, as the outermost estimator takes them.
    kind : {"counterfactual", "acceptance", "semifactual"}, default="counterfactual"
        As in the classifier's own `explain`.
    names : dict, default=None
        The words that people use for columns.
    lock : list of column names, default=None
        Columns that the change leaves alone.

    Returns
    -------
    Explanations
        One per row, with the index of X.
    """
    selective, transformed = unwrap_estimator(estimator, X, "explain")
    explanations = selective.explain(transformed, kind, names=names, lock=lock)
    return explanations._reindexed(X, np.arange(len(explanations)))


def triage(
    estimator: Model,
    X: Table,
    *,
    capacity: float | None = None,
    spot_checks: int = 0,
    names: ColumnWords = None,
    lock: ColumnNames = None,
    batch: BatchName | None = None,
) -> Triage:
    """Call `triage` on the selective classifier inside a fitted Pipeline or search.

    Reasons are in the columns that the selective classifier gets.

    Parameters
    ----------
    estimator : estimator
        A selective classifier, or Pipelines and searches around one.
    X : table
        The batch, as the outermost estimator takes it.
    capacity : int or float, default=None
        The length of the queue, as a number of rows or a share of the batch. By default
        the threshold decides.
    spot_checks : int, default=0
        How many random answered rows to add to the queue.
    names : dict, default=None
        The words that people use for columns.
    lock : list of column names, default=None
        Columns that the change leaves alone.
    batch : str, date or timestamp, default=None
        The batch's name.

    Returns
    -------
    Triage
        The decisions and the queue, with the index of X.
    """
    selective, transformed = unwrap_estimator(estimator, X, "triage")
    options = {
        "capacity": capacity,
        "spot_checks": spot_checks,
        "names": names,
        "lock": lock,
        "batch": batch,
    }
    if isinstance(transformed, pd.DataFrame):
        if isinstance(X, pd.DataFrame) and transformed.index.equals(X.index):
            return selective.triage(transformed, **options)
        transformed = transformed.reset_index(drop=True)
    result = selective.triage(transformed, **options)
    queue = result.queue._reindexed(X, np.array(result.queue._ids, dtype=int))
    return Triage(with_index(result.decisions, given=X), queue)
