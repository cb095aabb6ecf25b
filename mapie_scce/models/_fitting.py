"""Fit a copy of a user's model, unless it is trained."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from .._table import Table, count_rows, take_rows
from ._door import as_classifier, is_trained


def fit_model(
    estimator: Any,
    X: Table,
    y: Any,
    rows: np.ndarray,
    fit_params: Mapping[str, Any] | None = None,
) -> Any:
    """Return a clone fitted on these rows, or the model itself if it is trained."""
    model, fit_params = as_classifier(estimator), fit_params or {}
    if is_trained(model):
        if fit_params:
            raise ValueError(
                f"Got the fit parameters {list(fit_params)}, but the model is already "
                "trained and is never refitted. Leave them out."
            )
        return model
    sliced = {
        name: take_rows(value, rows) if _is_per_row(value, count_rows(X)) else value
        for name, value in fit_params.items()
    }
    if not hasattr(model, "get_params"):
        raise TypeError(
            f"{type(model).__name__} has fit, but is no scikit-learn estimator and cannot "
            "be cloned. Train it yourself, and pass BlackBox(model)."
        )
    model = clone(model)
    model.fit(take_rows(X, rows), None if y is None else y[rows], **sliced)
    return model


def _is_per_row(value: Any, n_rows: int) -> bool:
    if isinstance(value, list | tuple):
        return len(value) == n_rows
    return tuple(getattr(value, "shape", ()))[:1] == (n_rows,)


def clone_parameter(value: Any) -> Any:
    """Clone a parameter, but keep a trained model: it may hold a lock or a socket."""
    if type(value) in (list, tuple):
        return type(value)(clone_parameter(item) for item in value)
    if is_trained(value) and (callable(value) or hasattr(value, "predict")):
        return value
    return clone(value, safe=False)
