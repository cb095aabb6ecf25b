"""Fit a copy of a user's model, unless it is trained."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._table._containers import count_rows, take_rows
from .._utils._labels import fill_gaps, read_labels, typed_like
from .._utils._types import Model, Table
from ._door import as_classifier, is_trained
from ._nested import innermost


def fit_model(
    estimator: Model,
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
    if y is not None and not hasattr(innermost(model), "accept"):  # ours take gaps
        labels, known = fill_gaps(read_labels(y))
        y, rows = typed_like(labels, y), rows[known[rows]]
    sliced = {
        name: take_rows(value, rows) if _is_per_row(value, count_rows(X)) else value
        for name, value in fit_params.items()
    }
    if not hasattr(model, "get_params"):
        raise TypeError(
            f"{type(model).__name__} has fit, but is no scikit-learn estimator and cannot "
            "be cloned. Train it yourself, and pass BlackBox(model)."
        )
    if _loses_training(model):
        raise ValueError(
            f"This {type(model).__name__} is trained already, and fit would train a copy "
            "from scratch, whose predictions differ. To keep it as it is, pass "
            "sklearn.frozen.FrozenEstimator(model). To train it again, pass "
            "sklearn.base.clone(model)."
        )
    model = clone_parameter(model)
    try:
        model.fit(
            take_rows(X, rows),
            None if y is None else take_rows(y, rows),
            **sliced,
        )
    except ValueError as error:
        if is_classifier(model) and y is not None and (lost := _lost_classes(y, rows)):
            raise ValueError(
                f"The model could not be fitted. Every row of the classes {lost} fell "
                "among those held out from it. Merge or leave out such rare classes, or "
                "split the rows yourself: fit with calibration_size=0, and then calibrate."
            ) from error
        raise
    return model


def _lost_classes(y: Any, rows: np.ndarray) -> list[Any]:
    labels = np.ravel(y)
    return sorted(set(labels.tolist()) - set(labels[rows].tolist()), key=str)


def _is_per_row(value: Any, n_rows: int) -> bool:
    """Say whether a fit parameter has an entry per row, and so must be sliced."""
    if isinstance(value, list | tuple):
        return len(value) == n_rows
    return tuple(getattr(value, "shape", ()))[:1] == (n_rows,)


def clone_parameter(value: Any) -> Any:
    """Clone a parameter, but never strip a model of its training."""
    if type(value) in (list, tuple):
        return type(value)(clone_parameter(item) for item in value)
    if is_trained(value) and (callable(value) or hasattr(value, "predict")):
        return value  # it may hold a lock or a socket
    if hasattr(value, "predict") and _loses_training(value):
        return copy.deepcopy(value)  # so that fit refuses it inside a search too
    return _clone(value)


def _clone(value: Any) -> Any:
    try:
        return clone(value, safe=False)
    except RuntimeError:  # its constructor copies a parameter, as CatBoost's does
        return type(value)(**copy.deepcopy(value.get_params(deep=False)))


def _loses_training(model: Model) -> bool:
    """Say whether the model is fitted, and its clone or a step of that would not be."""
    if not (hasattr(model, "get_params") and _is_fitted(model)):
        return False
    if isinstance(model, Pipeline):
        return any(_loses_training(step) for _, step in model.steps)
    return not _is_fitted(_clone(model))


def _is_fitted(model: Model) -> bool:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    except AttributeError:  # it is no subclass of BaseEstimator
        return any(name.endswith("_") for name in vars(model))
    return True
