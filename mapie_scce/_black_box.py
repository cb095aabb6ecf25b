"""The only code that queries a user's model."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from ._estimator import Estimator
from ._nested import innermost
from ._table import Table, count_rows
from ._torch_model import is_module, predict_positions


class BlackBox(ClassifierMixin, Estimator):
    """A trained model that gives only labels, as a frozen scikit-learn classifier.

    The model is never fitted, altered or copied.

    Parameters
    ----------
    model : callable, object with `predict`, or torch module
        A module gets a tensor. It returns one score per class, or a single logit (a
        single probability, if its last layer is `Sigmoid`).
    classes : array-like, default=None
        The labels that the model can give; for a module, in the order of its outputs.
        With them the object has the one-hot `predict_proba` that MAPIE insists on.
        Nothing in this library reads those values as probabilities.
    device : str, default=None
        Where a module's inputs are sent. By default, where its parameters are.

    Examples
    --------
    >>> from mapie_scce import BlackBox
    >>> import numpy as np
    >>> box = BlackBox(lambda X: np.where(X[:, 0] > 0, "yes", "no"))
    >>> box.predict(np.array([[1.0], [-1.0]])).tolist()
    ['yes', 'no']
    """

    def __init__(
        self, model: Any, *, classes: ArrayLike | None = None, device: Any = None
    ) -> None:
        self.model = model
        self.classes = classes
        self.device = device

    def fit(self, X: Table = None, y: ArrayLike | None = None) -> "BlackBox":
        """Do nothing: the model is already trained."""
        return self

    @property
    def classes_(self) -> np.ndarray:
        """The sorted `classes`, or else those of the model."""
        if self.classes is not None:
            return np.unique(np.asarray(self.classes))
        if hasattr(self.model, "classes_"):
            return np.unique(self.model.classes_)
        raise AttributeError("The labels are not known. Pass classes= to BlackBox.")

    def predict(self, X: Table) -> np.ndarray:
        """Return the model's label for each row."""
        if is_module(self.model):
            rows = np.array(X, dtype=float)
            positions = predict_positions(self.model, rows, self.device).cpu().numpy()
            return self._labels_at(positions)
        predict = getattr(self.model, "predict", self.model)
        if not callable(predict):
            raise TypeError(_not_a_model(self.model))
        return _check_labels(predict(X), np.shape(X)[0])

    @available_if(lambda self: self.classes is not None)
    def predict_proba(self, X: Table) -> np.ndarray:
        """Return the labels one-hot, for MAPIE. These are no probabilities."""
        labels = self.predict(X)
        one_hot = labels[:, None] == self.classes_
        if not one_hot.any(axis=1).all():
            raise ValueError(
                f"The model gave the label {labels[~one_hot.any(axis=1)].tolist()[0]!r}, "
                f"which is not in classes={self.classes_.tolist()}. Add it."
            )
        return one_hot.astype(float)

    def _labels_at(self, positions: np.ndarray) -> np.ndarray:
        return positions if self.classes is None else np.asarray(self.classes)[positions]

    def __sklearn_clone__(self) -> "BlackBox":
        return type(self)(**self.get_params(deep=False))

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.target_tags.required = False
        tags.no_validation = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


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
    raise TypeError(_not_a_model(model))


def has_probabilities(model: Any) -> bool:
    return hasattr(model, "predict_proba") and not isinstance(innermost(model), BlackBox)


def ask_labels(model: Any, X: Table) -> np.ndarray:
    if isinstance(model, BlackBox):
        return model.predict(X)
    return _check_labels(model.predict(X), count_rows(X))


def ask_probabilities(model: Any, X: Table) -> np.ndarray:
    probabilities = np.asarray(model.predict_proba(X), dtype=float)
    is_matrix = probabilities.ndim == 2 and len(probabilities) == count_rows(X)
    if not is_matrix or np.isnan(probabilities).any():
        raise ValueError(
            "predict_proba must return one row of numbers per input row, without NaN; "
            f"got the shape {probabilities.shape} for {count_rows(X)} rows."
        )
    return probabilities


def _check_labels(output: Any, n_rows: int) -> np.ndarray:
    labels = np.array(output)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim == 0 or len(labels) != n_rows:
        raise ValueError(
            f"The model returned {len(np.atleast_1d(labels))} labels for {n_rows} rows. "
            "It must take a whole table and return one label per row."
        )
    if labels.dtype.kind in "fO" and pd.isna(labels).any():
        raise ValueError(
            "The model returned missing labels. Wrap it in a function that gives "
            "those rows a label of their own."
        )
    if labels.ndim > 1 or (labels.dtype.kind == "f" and np.any(labels % 1)):
        raise ValueError(
            "The model returned probabilities or continuous scores, such as "
            f"{labels[0].tolist()}, where one label per row is needed. Pass its "
            "predict, or a function that turns the scores into labels."
        )
    return labels


def _not_a_model(model: Any) -> str:
    return (
        "The model must be a classifier, a function, a torch module or an object with "
        f"predict; got {model!r}."
    )
