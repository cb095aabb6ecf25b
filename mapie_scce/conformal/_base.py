"""Tie a score object to the one model that MAPIE hands it."""

from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from mapie.conformity_scores import LACConformityScore

from .._reference._training_set import TrainingSet, read_training_set
from .._saving._saved import Saved
from .._table._reading import read_table
from .._utils._estimator import draw_seed
from .._utils._types import Seed, Table
from ..confidence._base import BaseConfidence, Scorer, fit_confidence, prepare_confidence
from ..confidence._counterfactual import or_default
from ..confidence._users import as_scorer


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
