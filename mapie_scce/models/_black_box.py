"""A trained model of any kind, as a frozen scikit-learn classifier."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from .._table import Table, shielded
from .._utils import Estimator
from ._outputs import check_labels
from ._torch import is_module, labels_at, predict_positions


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
        if self.model is None:
            raise NotFittedError(
                "No model is attached. Attach the one that this object was fitted to: "
                "estimator = estimator.with_model(model)."
            )
        if is_module(self.model):
            rows = np.array(X, dtype=float)
            return labels_at(predict_positions(self.model, rows, self.device), self.classes)
        predict = getattr(self.model, "predict", self.model)
        if not callable(predict):
            raise TypeError(not_a_model(self.model))
        return check_labels(predict(shielded(X)), X)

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

    def __sklearn_clone__(self) -> "BlackBox":
        return type(self)(**self.get_params(deep=False))

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.target_tags.required = False
        tags.no_validation = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def not_a_model(model: Any) -> str:
    hint = " If it was detached, attach it with with_model." if model is None else ""
    return (
        "The model must be a classifier, a function, a torch module or an object with "
        f"predict; got {model!r}.{hint}"
    )
