"""Confidences from the model's own probabilities, or from those of its members."""

from typing import Any

import numpy as np
from scipy.special import entr
from sklearn.utils.validation import check_is_fitted

from .._table._containers import as_table
from .._table._reading import read_for_model
from .._table._schema import Schema
from .._utils._checks import check_option
from .._utils._estimator import atomic
from .._utils._types import Model, Table
from ..models._door import ask_probabilities, require_probabilities
from ..models._members import ask_members, require_members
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
    def fit(self, model: Model, X_reference: Table) -> "SoftmaxResponse":
        """Remember the model, and the columns of the table."""
        require_probabilities(model)
        self.model_ = model
        self._schema = Schema(as_table(X_reference))
        return self

    def score_samples(self, X: Table) -> np.ndarray:
        """Return each row's largest class probability."""
        check_is_fitted(self)
        X = read_for_model(self._schema, X, type(self).__name__)
        return ask_probabilities(self.model_, X).max(axis=1)


class EnsembleAgreement(BaseConfidence):
    """One minus the uncertainty of a forest, bagging or voting ensemble.

    Total uncertainty is the entropy of the members' mean probabilities. Its aleatoric
    part, from noise in the labels, is the mean of their own entropies. The epistemic
    rest, from a lack of data, is their disagreement. All are scaled to [0, 1].

    Parameters
    ----------
    kind : {"epistemic", "aleatoric", "total"}, default="epistemic"
        Which uncertainty. Fully grown trees and hard votes have no aleatoric part.

    Attributes
    ----------
    model_ : classifier
        The ensemble, or a Pipeline that ends in one.

    See Also
    --------
    SoftmaxResponse : Reads only the ensemble's mean probabilities.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from mapie_scce import EnsembleAgreement
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> forest = RandomForestClassifier(random_state=0).fit(X, X.sum(axis=1) > 0)
    >>> near, far = EnsembleAgreement().fit(forest, X).score_samples([[1, -1], [2, 2]])
    >>> bool(near < far)
    True
    """

    def __init__(self, kind: str = "epistemic") -> None:
        self.kind = kind

    @atomic
    def fit(self, model: Model, X_reference: Table) -> "EnsembleAgreement":
        """Remember the ensemble, and the columns of the table."""
        check_option(self.kind, "kind", ("epistemic", "aleatoric", "total"))
        require_members(model)
        self.model_, self._schema = model, Schema(as_table(X_reference))
        return self

    def score_samples(self, X: Table) -> np.ndarray:
        """Return one minus each row's uncertainty."""
        check_is_fitted(self)
        X = read_for_model(self._schema, X, type(self).__name__)
        mean: Any = 0
        aleatoric: Any = 0
        for weight, shares in ask_members(self.model_, X):
            mean += weight * shares
            aleatoric += weight * entr(shares).sum(axis=1)
        total = entr(mean).sum(axis=1)
        parts = {"epistemic": total - aleatoric, "aleatoric": aleatoric, "total": total}
        # Rounded, since a member's last digits can depend on the size of the batch.
        return np.round(1 - parts[self.kind] / np.log(max(mean.shape[1], 2)), 10).clip(0, 1)
