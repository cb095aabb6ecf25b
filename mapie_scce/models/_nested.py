"""Look into Pipelines, searches, frozen models and ensembles, for what they hide."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from .._table._containers import copy_for_model, count_rows
from .._utils._types import Model, Table

_FORESTS = ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier


def _unwrap(estimator: Model) -> Any:
    """Return the estimator one level down, or None if there is none."""
    if isinstance(estimator, Pipeline):
        return estimator[-1]
    if isinstance(estimator, FrozenEstimator):
        return estimator.estimator
    return getattr(estimator, "best_estimator_", None)  # of a search, such as GridSearchCV


def innermost(estimator: Model) -> Any:
    """Return the estimator inside any Pipelines, searches and frozen wrappers."""
    inner = _unwrap(estimator)
    return estimator if inner is None else innermost(inner)


def unwrap_estimator(
    estimator: Model, X: Table, method: str = "decide"
) -> tuple[Any, Table]:
    """Return the estimator inside any wrappers, and X as that estimator gets it.

    X goes through the transformers of each Pipeline on the way. The estimator must have the
    attribute that `method` names. By default that is `decide`, which marks a selective
    classifier.
    """
    while (inner := _unwrap(estimator)) is not None:
        # Step by step: a sliced Pipeline that ends in a stateless step looks unfitted.
        transformers = estimator.steps[:-1] if isinstance(estimator, Pipeline) else ()
        for _, step in transformers:
            X = X if step is None or step == "passthrough" else step.transform(X)
        estimator = inner
    if not hasattr(estimator, method):
        # An unfitted search has no estimator inside yet, so say that first.
        if hasattr(estimator, "__sklearn_tags__") and hasattr(estimator, "fit"):
            check_is_fitted(estimator)
        raise TypeError(
            f"Found {type(estimator).__name__} where a selective classifier was "
            "expected. Pass one, a Pipeline that ends in one, or a search over either "
            "with refit=True."
        )
    return estimator, X


def require_members(model: Model) -> None:
    """Refuse a model that is no ensemble of members with separate opinions."""
    inner = innermost(model)
    if not isinstance(
        inner, (*_FORESTS, ensemble.BaggingClassifier, ensemble.VotingClassifier)
    ):
        raise TypeError(
            "EnsembleAgreement needs a forest, bagging or voting classifier of "
            f"scikit-learn, or a Pipeline that ends in one; got a {type(inner).__name__}. "
            "The members of a boosted model are no separate opinions: use SoftmaxResponse "
            "or EstimatedDistance."
        )


def ask_members(model: Model, X: Table) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the weight and the probabilities of each member of an ensemble.

    The weights sum to 1, and the probabilities have shape (n_rows, n_classes). A member
    without `predict_proba`, or under hard voting, gives 1 to the class that it predicts.
    """
    require_members(model)
    model, X = unwrap_estimator(model, copy_for_model(X), method="estimators_")
    weights = np.ones(len(model.estimators_))
    if not isinstance(model, ensemble.VotingClassifier):
        # Forests and bagging train their members on arrays, and forests on float32.
        is_bagging = hasattr(model, "estimators_features_")
        X = check_array(
            X,
            accept_sparse="csr",
            dtype=None if is_bagging else np.float32,
            ensure_all_finite=False,
        )
    elif model.weights is not None:
        # `weights` also covers the members set to "drop", which `estimators_` leaves out.
        weights = np.array(
            [
                member_weight
                for member_weight, (_, listed_member) in zip(
                    model.weights, model.estimators, strict=True
                )
                if listed_member != "drop"
            ]
        )
    # In bagging, each member reads a subset of the columns. None stands for all of them.
    subsets = getattr(model, "estimators_features_", [None] * len(weights))
    for member, weight, columns in zip(model.estimators_, weights, subsets, strict=True):
        inputs = X if columns is None else X[:, columns]
        # An ensemble trains its members on the positions of its classes: 0, 1 and so on.
        probabilities = np.zeros((count_rows(X), len(model.classes_)))
        if hasattr(member, "predict_proba") and getattr(model, "voting", "soft") == "soft":
            # A member that missed some classes fills only the columns of those it saw. One
            # that has them all fills every column. Its `classes_` are not used then, since
            # those of a frozen member are real labels, and not positions.
            has_all_classes = len(member.classes_) == probabilities.shape[1]
            class_columns = slice(None) if has_all_classes else member.classes_.astype(int)
            probabilities[:, class_columns] = member.predict_proba(inputs)
        else:
            predicted_columns = member.predict(inputs).astype(int)
            probabilities[np.arange(len(probabilities)), predicted_columns] = 1
        yield weight / weights.sum(), probabilities
