"""The label-aware score, which carries MAPIE's usual guarantee."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._calibration._label_sets import set_quantile
from .._utils._checks import warn
from .._utils._types import Table
from ._base import CounterfactualScore, levels_of


class CounterfactualMarginScore(CounterfactualScore):
    """The signed distance to each class, for MAPIE's `SplitConformalClassifier`.

    The score is minus the confidence for the model's own label, and the distance to
    counterfactuals of the class for any other. The set holds the true label with
    probability `confidence_level` or more, from labels alone. It can be empty.

    Parameters
    ----------
    X_reference : table
        Typical rows, such as the training rows. Never the conformalization rows.
    confidence : CounterfactualDistance or EstimatedDistance, default=None
        By default `CounterfactualDistance()`.
    random_state : int, RandomState or None, default=None
        Seeds an explainer that has no seed.

    See Also
    --------
    SetSizeClassifier : Abstains by these sets.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie.classification import SplitConformalClassifier
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(600, 2))
    >>> y = 1 * (X[:, 0] + 0.5 * X[:, 1] > 0)
    >>> model = ms.BlackBox(lambda X: 1 * (X[:, 0] > 0), classes=[0, 1])
    >>> score = ms.CounterfactualMarginScore(X[:200], random_state=0)
    >>> mapie = SplitConformalClassifier(model, 0.95, conformity_score=score)
    >>> mapie = mapie.conformalize(X[200:], y[200:])
    >>> _, sets = mapie.predict_set(np.array([[0.01, 0], [2, 0]]))
    >>> sets[:, :, 0].tolist()
    [[True, True], [False, True]]
    """

    _needs_margins = True

    def get_conformity_scores(
        self, y: Any, y_pred: Any, y_enc: ArrayLike | None = None, **kwargs: Any
    ) -> np.ndarray:
        """Return the score of each conformalization row's true label, as a column."""
        distances = self._distances(kwargs["X"])
        return np.take_along_axis(distances, np.asarray(y_enc).reshape(-1, 1), axis=1)

    def get_sets(
        self, X: Table, alpha_np: np.ndarray, conformity_scores: np.ndarray, **kwargs: Any
    ) -> np.ndarray:
        """Return the sets, of shape (n_rows, n_classes, n_levels)."""
        scores = conformity_scores.ravel()
        self.quantiles_ = np.array([set_quantile(scores, c) for c in levels_of(alpha_np)])
        if np.any(self.quantiles_ == np.inf):
            warn(
                "The conformal quantile is infinite, so the sets hold every class. There "
                "are too few conformalization rows, or too many have no counterfactual of "
                "their true class. Add rows, loosen immutable or bounds, or lower "
                "confidence_level."
            )
        return self._distances(X)[:, :, None] <= self.quantiles_

    def _distances(self, X: Table) -> np.ndarray:
        return self._scorer._class_distances(self._read(X), self._classes)
