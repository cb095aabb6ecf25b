"""What a confidence is."""

from abc import ABCMeta, abstractmethod
from typing import Any

import numpy as np
from sklearn.utils import Tags

from .._table import Table
from .._utils import Estimator
from ._capabilities import Capabilities


class BaseConfidence(Estimator, metaclass=ABCMeta):
    """Base class of confidences: a number per row, higher where the model is surer.

    A row's score must not depend on the other rows that come with it, or the
    conformal guarantee is void.

    Attributes
    ----------
    requires_labels : bool
        Set it to True in a subclass whose `fit` takes `y`, the reference rows' true
        labels, as a third argument. Some may be missing. The model was not fitted on
        these rows.

    See Also
    --------
    EstimatedDistance : A built-in one.

    Examples
    --------
    >>> import numpy as np
    >>> import mapie_scce as ms
    >>> class Depth(ms.BaseConfidence):
    ...     def fit(self, model, X_reference):
    ...         return self
    ...
    ...     def score_samples(self, X):
    ...         return np.abs(X[:, 0])
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> clf = ms.ConformalSelectiveClassifier(lambda X: X[:, 0] > 0, confidence=Depth())
    >>> clf.fit(X).accept([[0.0, 0.0], [2.0, 0.0]]).tolist()
    [False, True]
    """

    requires_labels = False
    _takes_sparse = True

    @abstractmethod
    def fit(self, model: Any, X_reference: Table) -> "BaseConfidence":
        """Learn from a trained model and from rows that will not be used to calibrate."""

    @abstractmethod
    def score_samples(self, X: Table) -> np.ndarray:
        """Return the confidence of each row."""

    def __capabilities__(self) -> Capabilities:
        return Capabilities()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags
