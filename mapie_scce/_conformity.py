"""Conformity scores for MAPIE's `SplitConformalClassifier`."""

from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from mapie.conformity_scores import LACConformityScore
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from ._calibration._assessment import Assessment, Ranks
from ._calibration._bands_and_sets import set_quantile
from ._calibration._calibration import Calibration, sampling_error
from ._imitation._reference import TrainingSet, read_training_set
from ._saving._saved import Saved
from ._table._reading import read_table
from ._utils._checks import warn
from ._utils._estimator import draw_seed
from ._utils._labels import read_labels
from ._utils._types import Seed, Table
from .confidence._base import (
    BaseConfidence,
    Scorer,
    as_scorer,
    fit_confidence,
    prepare_confidence,
)
from .confidence._counterfactual import or_default
from .models._replies import outside


# MAPIE lets only LAC and its subclasses score binary targets. Nothing of LAC's is used.
class CounterfactualScore(Saved, LACConformityScore):
    """Fits its confidence when MAPIE first shows it a model."""

    _needs_margins = False

    def __init__(
        self,
        X_reference: Table,
        *,
        confidence: BaseConfidence | None = None,
        random_state: Seed = None,
    ) -> None:
        super().__init__()
        self.X_reference = X_reference
        self.confidence = confidence
        self.random_state = random_state

    def set_external_attributes(self, **attributes: Any) -> None:
        """Take nothing from MAPIE, whose `random_state` would replace this one's."""

    def get_prediction_sets(self, *args: Any, **kwargs: Any) -> np.ndarray:
        """Refuse, since LAC's formula would make invalid sets of our scores."""
        raise ValueError(
            f"{type(self).__name__} cannot serve MAPIE's conditional classifier, which "
            "builds sets from probabilities. Use SplitConformalClassifier, or give that "
            "one CalibratedClassifierCV(CounterfactualMarginClassifier(model))."
        )

    def set_ref_predictor(self, predictor: Any) -> None:
        """Fit the confidence to MAPIE's model."""
        name, model = type(self).__name__, predictor.single_estimator_
        if predictor.cv != "prefit":
            raise ValueError(
                f"{name} cannot serve CrossConformalClassifier, whose model has seen the "
                "calibration rows. Use SplitConformalClassifier, or give the cross one "
                "CalibratedClassifierCV(CounterfactualMarginClassifier(model))."
            )
        if not hasattr(self, "confidence_"):
            seed, data = draw_seed(self.random_state), self._reference
            confidence = or_default(
                self.confidence, data.schema, by_class=self._needs_margins
            )
            confidence = prepare_confidence(confidence, data, seed)
            fit_confidence(confidence, model, data)
            self.confidence_, self._model = confidence, model
            self._classes = np.unique(model.classes_)
        elif model is not self._model:
            raise ValueError(
                f"This {name} already serves another model. MAPIE shares score objects "
                "instead of copying them, so make a new one for each classifier."
            )
        super().set_ref_predictor(predictor)

    @cached_property
    def _reference(self) -> TrainingSet:
        return read_training_set(None, self.X_reference)[1]

    @cached_property
    def _scorer(self) -> Scorer:
        return as_scorer(self.confidence_, self._model, self._reference.schema)

    def _read(self, X: Table) -> Table:
        return read_table(self._scorer._schema, X, type(self.confidence_).__name__)


def levels_of(alphas: np.ndarray) -> list[Fraction]:
    """Return the confidence levels as typed. MAPIE's own quantile can be a rank off."""
    return [1 - Fraction(str(alpha)) for alpha in alphas]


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
        rows = replace(rows, wrong=rows.prediction != read_labels(y))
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
        """Assess the rows. One whose reply is no label is the least sure, and rejected."""
        rows = self._scorer._map(self._scorer._assess, self._read(X))
        invalid = outside(rows.prediction, self._classes)
        confidence = np.where(invalid, 0, rows.confidence)
        return replace(rows, invalid=invalid, confidence=confidence).without_replies()


def _inverse(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / values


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
        """Return each row's distance to each class. With no valid label, all are open."""
        scorer = self._scorer
        rows = scorer._map(scorer._assess_by_class, self._read(X), classes=self._classes)
        invalid = outside(rows.prediction, self._classes)
        return np.where(invalid[:, None], -np.inf, np.asarray(rows.class_distances))
