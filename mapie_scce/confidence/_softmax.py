"""The model's own probabilities as the confidence."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._table import Schema, Table, as_table, conform, read_table
from .._utils import atomic
from ..models import ask_probabilities, require_probabilities
from ._base import BaseConfidence


class SoftmaxResponse(BaseConfidence):
    """The largest class probability: the baseline for models that have probabilities.

    See Also
    --------
    PlugInRule : The percentile rule on this confidence.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_wine(return_X_y=True)
    >>> SoftmaxResponse().fit(GaussianNB().fit(X, y), X).score_samples(X[:1]).round(2)
    array([1.])
    """

    @atomic
    def fit(self, model: Any, X_reference: Table) -> "SoftmaxResponse":
        """Remember the model, and the columns of the table."""
        require_probabilities(model)
        self.model_ = model
        self._schema = Schema(as_table(X_reference))
        return self

    def score_samples(self, X: Table) -> np.ndarray:
        """Return each row's largest class probability."""
        check_is_fitted(self)
        X = conform(self._schema, read_table(self._schema, X, type(self).__name__))
        return ask_probabilities(self.model_, X).max(axis=1)
