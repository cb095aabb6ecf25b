"""Look through Pipelines, searches and frozen models, which hide custom methods."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ._table import Table, with_index


def _unwrap(estimator: Any) -> Any:
    if isinstance(estimator, Pipeline):
        return estimator[-1]
    if isinstance(estimator, FrozenEstimator):
        return estimator.estimator
    return getattr(estimator, "best_estimator_", None)


def innermost(estimator: Any) -> Any:
    inner = _unwrap(estimator)
    return estimator if inner is None else innermost(inner)


def reach(estimator: Any, X: Table) -> tuple[Any, Table]:
    """Return the selective estimator inside, and X as that estimator gets it."""
    while (inner := _unwrap(estimator)) is not None:
        if isinstance(estimator, Pipeline) and len(estimator) > 1:
            X = estimator[:-1].transform(X)
        estimator = inner
    if not hasattr(estimator, "decide"):
        if hasattr(estimator, "fit"):
            check_is_fitted(estimator)
        raise TypeError(
            f"Found {type(estimator).__name__} where a selective classifier was "
            "expected. Pass one, a Pipeline that ends in one, or a search over either "
            "with refit=True."
        )
    return estimator, X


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


def explain(estimator: Any, X: Table, kind: str = "counterfactual") -> Any:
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

    Returns
    -------
    Explanations
        One per row, with the index of X.
    """
    selective, transformed = reach(estimator, X)
    return selective.explain(transformed, kind=kind)._indexed_like(X)
