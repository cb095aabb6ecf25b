"""A decision function for a model that gives only labels."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from .._black_box import ask_labels, is_trained
from .._estimator import atomic, draw_seed
from .._meta import MetaEstimator, fit_model
from .._table import Table, as_table, count_rows, refuse_sparse, take_rows
from ..confidence import CounterfactualDistance
from ..confidence._choose import make_confidence
from ..confidence._margins import class_distances
from ..selective._wrapper import find_classes

_ROWS_FOR_SCALE = 50


class CounterfactualMarginClassifier(ClassifierMixin, MetaEstimator):
    """Give a model the signed distance to its boundary as a `decision_function`.

    That gives a label-only model ROC curves and, through `CalibratedClassifierCV`,
    probabilities.

    Parameters
    ----------
    estimator : classifier, Pipeline or trained model
        As for `ConformalSelectiveClassifier`.
    confidence : CounterfactualDistance, default=None
        By default `CounterfactualDistance()`.
    random_state : int, RandomState or None, default=0
        Seeds an explainer that has no seed.
    """

    def __init__(
        self, estimator: Any, *, confidence: Any = None, random_state: Any = 0
    ) -> None:
        self.estimator = estimator
        self.confidence = confidence
        self.random_state = random_state

    @atomic
    def fit(self, X: Table, y: ArrayLike | None = None, **fit_params: Any) -> Any:
        """Fit the model, unless it is trained, and the confidence."""
        seed = draw_seed(self.random_state)
        confidence = make_confidence(self.confidence, seed, CounterfactualDistance)
        X = as_table(X)
        refuse_sparse(X)
        y = self._check_y(X, y, needed=not is_trained(self.estimator))
        self._remember_table(X)
        rows = np.arange(count_rows(X))
        self.estimator_ = fit_model(self.estimator, X, y, rows, fit_params)
        self.confidence_ = confidence.fit(self.estimator_, X)
        self.classes_ = find_classes(self.estimator_, confidence, X, y)
        sample = np.random.default_rng(seed).permutation(rows)[:_ROWS_FOR_SCALE]
        known = np.abs(class_distances(confidence, take_rows(X, sample), self.classes_))
        self._far = 2 * float(known[np.isfinite(known)].max(initial=0)) or 1.0
        return self

    def predict(self, X: Table) -> np.ndarray:
        """Return the model's labels."""
        X = self._for_model(X)
        return ask_labels(self.estimator_, X)

    def decision_function(self, X: Table) -> np.ndarray:
        """Return the signed distances: positive for the model's label, else negative.

        With two classes there is one per row, that of `classes_[1]`. With more, there
        is a column per class. A class that cannot be reached gets a fixed far value.
        """
        X = self._align(X)
        distances = class_distances(self.confidence_, X, self.classes_)
        is_own = np.signbit(distances)
        sizes = np.where(np.isinf(distances), self._far, np.abs(distances))
        sizes = np.maximum(sizes, np.finfo(float).tiny)  # keep the sign of a zero
        if len(self.classes_) > 2:
            return np.where(is_own, sizes, -sizes)
        return np.where(is_own[:, 1], sizes[:, 1], -sizes[:, 0])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = not is_trained(self.estimator)
        return tags
