"""A classifier that answers with the labels of the model it wraps."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from .._table import Table, conform, count_rows, shielded
from ..models import ask_labels, has_probabilities
from ._confidence_wrapper import ConfidenceWrapper


def _model_of(wrapper: ConfidenceWrapper) -> Any:
    return getattr(wrapper, "estimator_", wrapper.estimator)


class ClassifierWrapper(ClassifierMixin, ConfidenceWrapper):
    """Passes predictions through, on every row, as scikit-learn expects."""

    def predict(self, X: Table) -> np.ndarray:
        """Return the model's label for every row, rejected or not."""
        X = self._align(X, empty_allowed=True)
        if not count_rows(X):
            return self.classes_[:0]
        X = conform(self._schema, X)
        return ask_labels(self.estimator_, X)

    @available_if(lambda self: has_probabilities(_model_of(self)))
    def predict_proba(self, X: Table) -> np.ndarray:
        """Return the model's own probabilities."""
        X = self._for_model(X)
        return self.estimator_.predict_proba(shielded(X))

    @available_if(lambda self: hasattr(_model_of(self), "decision_function"))
    def decision_function(self, X: Table) -> np.ndarray:
        """Return the model's own decision function."""
        X = self._for_model(X)
        return self.estimator_.decision_function(shielded(X))
