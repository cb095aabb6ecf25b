"""A decision function for a model that gives only labels."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from .._table import Table, as_table, count_rows, take_rows
from .._utils import atomic, draw_seed, typed_like
from ..confidence import make_confidence
from ..models import ask_labels, is_trained
from ..selective import ConfidenceWrapper

_ROWS_FOR_SCALE = 50


class CounterfactualMarginClassifier(ClassifierMixin, ConfidenceWrapper):
    """Give a model the signed distance to its boundary as a `decision_function`.

    That gives a label-only model ROC curves and, through `CalibratedClassifierCV`,
    probabilities.

    Parameters
    ----------
    estimator : classifier, Pipeline or trained model
        A scikit-learn model is cloned and fitted, even if you have fitted it: to keep it as
        it is, wrap it in `FrozenEstimator`. A function, `BlackBox`, torch module or object
        with `predict` and no `fit` is never refitted, altered or copied.
    confidence : CounterfactualDistance or EstimatedDistance, default=None
        By default `CounterfactualDistance()`.
    random_state : int, RandomState or None, default=0
        Seeds an explainer that has no seed.

    See Also
    --------
    CounterfactualMarginScore : The same distances, for MAPIE.

    Examples
    --------
    >>> import numpy as np
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> margins = ms.CounterfactualMarginClassifier(lambda X: X[:, 0] > 0).fit(X)
    >>> np.sign(margins.decision_function([[-1.0, 0.0], [2.0, 0.0]])).tolist()
    [-1.0, 1.0]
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
        X = as_table(X)
        confidence = make_confidence(self.confidence, X, seed, with_margins=True)
        y = typed_like(self._check_y(X, y, needed=not is_trained(self.estimator)), y)
        self._remember_table(X)
        rows = np.arange(count_rows(X))
        self._fit_both(confidence, X, y, rows, seed, self._for_models_fit(fit_params))
        sample = np.random.default_rng(seed).permutation(rows)[:_ROWS_FOR_SCALE]
        known = np.abs(self._scorer.class_distances(take_rows(X, sample), self.classes_))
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
        distances = self._scorer.class_distances(X, self.classes_)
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
