"""`decide` and `explain` for a classifier inside a Pipeline or a search."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from .._table import Table, with_index
from ..explanation import reindexed
from ..models import reach


def decide(estimator: Any, X: Table) -> Table:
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
    selective, transformed = reach(estimator, X)
    return with_index(selective.decide(transformed), like=X)


def explain(
    estimator: Any,
    X: Table,
    kind: str = "counterfactual",
    *,
    names: Mapping[Hashable, str] | None = None,
    lock: Iterable[Hashable] | None = None,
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
    selective, transformed = reach(estimator, X, "explain")
    return reindexed(selective.explain(transformed, kind, names=names, lock=lock), X)
