"""Every question to a user's model passes through here."""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from .._table import Table, count_rows, shielded
from ._black_box import BlackBox, not_a_model
from ._nested import innermost
from ._outputs import check_labels, in_order_of
from ._torch import is_module, labels_at, predict_positions


def is_trained(model: Any) -> bool:
    return isinstance(model, BlackBox | FrozenEstimator) or not hasattr(model, "fit")


def as_classifier(model: Any) -> Any:
    """Return an object with `predict`."""
    if isinstance(model, type):
        raise TypeError(f"Pass an instance, {model.__name__}(), and not the class.")
    if hasattr(model, "predict"):
        return model
    if callable(model):
        return BlackBox(model)
    raise TypeError(not_a_model(model))


def has_probabilities(model: Any) -> bool:
    return hasattr(model, "predict_proba") and not isinstance(innermost(model), BlackBox)


def require_probabilities(model: Any) -> None:
    if not has_probabilities(model):
        raise ValueError(
            "SoftmaxResponse and the plug-in rules need class probabilities, and "
            f"{type(model).__name__} has no real predict_proba. For a model that "
            "gives only labels, use ConformalSelectiveClassifier or another "
            "counterfactual classifier, with its default CounterfactualDistance."
        )


def ask_labels(model: Any, X: Table) -> np.ndarray:
    if isinstance(model, BlackBox):
        return model.predict(X)
    return check_labels(model.predict(shielded(X)), X)


def ask_probabilities(model: Any, X: Table) -> np.ndarray:
    require_probabilities(model)
    probabilities = np.asarray(
        in_order_of(model.predict_proba(shielded(X)), X), dtype=float
    )
    is_matrix = probabilities.ndim == 2 and len(probabilities) == count_rows(X)
    if not is_matrix or np.isnan(probabilities).any():
        raise ValueError(
            "predict_proba must return one row of numbers per input row, without NaN; "
            f"got the shape {probabilities.shape} for {count_rows(X)} rows."
        )
    return probabilities


def ask_values(model: Any, X: Table) -> np.ndarray:
    """Return a regressor's number for each row."""
    values = np.asarray(
        in_order_of(getattr(model, "predict", model)(shielded(X)), X), dtype=float
    )
    if values.size != count_rows(X):
        raise ValueError(
            f"The model returned {values.size} values for {count_rows(X)} rows. "
            "SelectiveRegressor needs one number per row."
        )
    return values.ravel()


def takes_tensors(model: Any) -> bool:
    return isinstance(model, BlackBox) and is_module(model.model)


def ask_on_device(model: BlackBox, rows: Any) -> tuple[np.ndarray, Any]:
    """Return the distinct labels of a tensor's rows, and each row's place among them."""
    positions, index = predict_positions(model.model, rows, model.device).unique(
        return_inverse=True
    )
    return labels_at(positions, model.classes), index.to(rows.device)
