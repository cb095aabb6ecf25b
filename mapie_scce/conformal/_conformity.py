"""The paper's score, S(x) = 1 / d(x, E(x))."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from .._calibration._assessment import Assessment
from .._calibration._calibration import Calibration
from .._calibration._cutoffs import sampling_error
from .._calibration._ranks import Ranks
from .._utils._checks import warn
from .._utils._types import Table
from ._base import CounterfactualScore, levels_of


class CounterfactualConformityScore(CounterfactualScore):
    """S(x) = 1 / confidence, for MAPIE's `SplitConformalClassifier`.

    The set is the model's label alone where S is at most the conformal quantile, and
    every class otherwise. MAPIE's `confidence_level` is therefore the *acceptance
    rate*, not the probability that the set holds the true label. For that, use
    `CounterfactualMarginScore`.

    Parameters
    ----------
    X_reference : table
        Typical rows, such as the training rows. Never the conformalization rows.
    confidence : BaseConfidence, default=None
        By default `CounterfactualDistance()`.
    random_state : int, RandomState or None, default=None
        Seeds an explainer that has no seed.

    Attributes
    ----------
    confidence_ : BaseConfidence
        The fitted confidence.
    quantiles_ : ndarray
        The quantile of S at each level of the last `predict_set`.

    See Also
    --------
    CounterfactualMarginScore : Its sets hold the true label.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie.classification import SplitConformalClassifier
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(600, 2))
    >>> y = 1 * (X[:, 0] + 0.5 * X[:, 1] > 0)
    >>> model = ms.BlackBox(lambda X: 1 * (X[:, 0] > 0), classes=[0, 1])
    >>> score = ms.CounterfactualConformityScore(X[:200], random_state=0)
    >>> mapie = SplitConformalClassifier(model, 0.8, conformity_score=score)
    >>> mapie = mapie.conformalize(X[200:], y[200:])
    >>> _, sets = mapie.predict_set(np.array([[0.01, 0], [2, 0]]))
    >>> sets[:, :, 0].tolist()
    [[True, True], [False, True]]
    """

    def get_conformity_scores(
        self, y: Any, y_pred: Any, y_enc: ArrayLike | None = None, **kwargs: Any
    ) -> np.ndarray:
        """Return S for the conformalization rows, as a column."""
        rows = self._assess(kwargs["X"])
        rows = replace(rows, wrong=rows.prediction != np.asarray(y))
        # 1 / c merges neighbouring floats, so keep c itself for each conformalization.
        self._assessments = [*getattr(self, "_assessments", []), rows]
        return _inverse(rows.confidence)[:, None]

    def get_sets(
        self, X: Table, alpha_np: np.ndarray, conformity_scores: np.ndarray, **kwargs: Any
    ) -> np.ndarray:
        """Return the sets, of shape (n_rows, n_classes, n_levels)."""
        known = next(
            rows
            for rows in reversed(self._assessments)
            if np.array_equal(_inverse(rows.confidence), conformity_scores.ravel())
        )
        levels = levels_of(alpha_np)
        calibrations = [Calibration.conformal(known, level) for level in levels]
        for level, calibration in zip(map(float, levels), calibrations, strict=True):
            holds_truth = 1 - np.mean(known.wrong & calibration.passes(known))
            if holds_truth < level - sampling_error(level, len(known)):
                warn(
                    f"At confidence_level={level:g}, only {holds_truth:.0%} of the "
                    "conformalization rows' sets hold the true label: with this score the "
                    "level is the acceptance rate. For sets that hold the true label, use "
                    "CounterfactualMarginScore."
                )
        self.quantiles_ = _inverse(np.maximum([c.threshold for c in calibrations], 0))
        rows = self._assess(X)
        rejected = ~np.column_stack([c.passes(rows) for c in calibrations])
        predicted = rows.prediction[:, None] == self._classes
        return predicted[:, :, None] | rejected[:, None, :]

    def p_values(self, X: Table) -> np.ndarray:
        """Return each row's conformal p-value. It is small for an unusually close row."""
        if not hasattr(self, "_assessments"):
            raise NotFittedError(
                "Pass this score to SplitConformalClassifier and call conformalize first."
            )
        scores = Ranks.of(self.confidence_.score_samples(X))
        return self._assessments[-1].ranks.p_values(scores)

    def _assess(self, X: Table) -> Assessment:
        return self._scorer._map(self._scorer._assess, self._read(X))


def _inverse(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / values
