"""Look through Pipelines, searches and frozen models, which hide custom methods."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._utils._types import Model, Table


def _unwrap(estimator: Model) -> Any:
    """Return the estimator one level down, or None if there is none."""
    if isinstance(estimator, Pipeline):
        return estimator[-1]
    if isinstance(estimator, FrozenEstimator):
        return estimator.estimator
    return getattr(estimator, "best_estimator_", None)


def innermost(estimator: Model) -> Any:
    """Return the estimator inside any Pipelines, searches and frozen wrappers."""
    inner = _unwrap(estimator)
    return estimator if inner is None else innermost(inner)


def unwrap_estimator(
    estimator: Model, X: Table, method: str = "decide"
) -> tuple[Any, Table]:
    """Return the selective estimator inside, and X as that estimator gets it."""
    while (inner := _unwrap(estimator)) is not None:
        # Step by step: a sliced Pipeline that ends in a stateless step looks unfitted.
        for _, step in estimator.steps[:-1] if isinstance(estimator, Pipeline) else ():
            X = X if step is None or step == "passthrough" else step.transform(X)
        estimator = inner
    if not hasattr(estimator, method):
        if hasattr(estimator, "__sklearn_tags__") and hasattr(estimator, "fit"):
            check_is_fitted(estimator)
        raise TypeError(
            f"Found {type(estimator).__name__} where a selective classifier was "
            "expected. Pass one, a Pipeline that ends in one, or a search over either "
            "with refit=True."
        )
    return estimator, X
