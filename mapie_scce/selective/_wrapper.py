"""A classifier that answers with the labels of the model it wraps."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from .._black_box import ask_labels, has_probabilities
from .._meta import MetaEstimator, sorted_labels
from .._table import Table, take_rows


def _model(wrapper: Any) -> Any:
    return getattr(wrapper, "estimator_", wrapper.estimator)


class ClassifierWrapper(ClassifierMixin, MetaEstimator):
    """Passes predictions through, on every row, as scikit-learn expects."""

    def predict(self, X: Table) -> np.ndarray:
        """Return the model's label for every row, rejected or not."""
        X = self._for_model(X)
        return ask_labels(self.estimator_, X)

    @available_if(lambda self: has_probabilities(_model(self)))
    def predict_proba(self, X: Table) -> np.ndarray:
        """Return the model's own probabilities."""
        X = self._for_model(X)
        return self.estimator_.predict_proba(X)

    @available_if(lambda self: hasattr(_model(self), "decision_function"))
    def decision_function(self, X: Table) -> np.ndarray:
        """Return the model's own decision function."""
        X = self._for_model(X)
        return self.estimator_.decision_function(X)


def find_classes(model: Any, confidence: Any, X: Table, y: Any) -> np.ndarray:
    """Return the model's classes. A bare function has none, so collect its labels."""
    if hasattr(model, "classes_"):
        return np.asarray(model.classes_)
    if hasattr(confidence, "explainer_"):
        labels = confidence.explainer_.reference_.classes
    else:
        labels = ask_labels(model, take_rows(X, slice(10_000)))
    if y is None or isinstance(y[0], str) != isinstance(labels[0], str):
        return sorted_labels(labels)
    return sorted_labels(labels, y)
