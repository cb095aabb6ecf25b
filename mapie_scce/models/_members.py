"""The class probabilities of each member of an ensemble."""

from collections.abc import Iterator

import numpy as np
from sklearn import ensemble
from sklearn.utils import check_array

from .._table._containers import copy_for_model, count_rows
from .._utils._types import Model, Table
from ._nested import innermost, unwrap_estimator

_FORESTS = ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier


def require_members(model: Model) -> None:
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
    """Yield each member's weight and probabilities. One without any casts a vote."""
    require_members(model)
    model, X = unwrap_estimator(model, copy_for_model(X), "estimators_")
    weights = np.ones(len(model.estimators_))
    if not isinstance(model, ensemble.VotingClassifier):  # they train members on arrays
        X = check_array(
            X,
            accept_sparse="csr",
            dtype=None if hasattr(model, "estimators_features_") else np.float32,
            ensure_all_finite=False,
        )
    elif model.weights is not None:
        weights = np.array(
            [
                w
                for w, (_, m) in zip(model.weights, model.estimators, strict=True)
                if m != "drop"
            ]
        )
    subsets = getattr(model, "estimators_features_", [None] * len(weights))
    for member, weight, columns in zip(model.estimators_, weights, subsets, strict=True):
        inputs = X if columns is None else X[:, columns]
        # Members know the classes by their positions, and may have missed some.
        shares = np.zeros((count_rows(X), len(model.classes_)))
        if hasattr(member, "predict_proba") and getattr(model, "voting", "soft") == "soft":
            # A frozen member has every class, under its real name.
            has_all = len(member.classes_) == shares.shape[1]
            known = slice(None) if has_all else member.classes_.astype(int)
            shares[:, known] = member.predict_proba(inputs)
        else:
            shares[np.arange(len(shares)), member.predict(inputs).astype(int)] = 1
        yield weight / weights.sum(), shares
