"""The base of our own confidences, and how a user's `score_samples` is obeyed.

A subclass may call `super().score_samples`, which returns only scores. So that the model
need not be asked again for the predictions, causes and columns, those calls are noted.
"""

from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._calibration._assessment import LOW_CONFIDENCE, Assessment
from .._imitation._reference import TrainingSet, read_training_set
from .._table._containers import count_rows, map_chunks
from .._table._encoded import for_model
from .._table._reading import read_table
from .._table._schema import Schema
from .._utils._checks import check_scores
from .._utils._estimator import atomic, overrides
from .._utils._types import Model, Table
from ..models._door import ask_labels
from ._base import BaseConfidence, Scorer, Thresholds

# While a user's `score_samples` runs: each of our confidences that it called, with the
# table that it passed and the assessment of that.
_noted_calls: ContextVar[list[Any] | None] = ContextVar("noted_calls", default=None)
Confidence = TypeVar("Confidence", bound="BuiltInConfidence")


class BuiltInConfidence(Scorer, BaseConfidence):
    """Supplies the two public methods, from a subclass's `_fit` and `_assess`."""

    _takes_sparse = False

    @atomic
    def fit(self: Confidence, model: Model, X_reference: Table) -> Confidence:
        """Learn from a trained model and from rows that will not be used to calibrate."""
        self._fit(*read_training_set(model, X_reference))
        return self

    def score_samples(self, X: Table) -> np.ndarray:
        """Return the confidence of each row."""
        table = self._read(X)
        rows = Assessment.join(
            map_chunks(self._assess, table, chunking=self._chunking(table))
        )
        if (calls := _noted_calls.get()) is None:
            self._report(rows)
        else:
            calls.append((self, X, rows))
        return rows.confidence.copy()

    def _fit(self, model: Model, data: TrainingSet) -> None:
        raise NotImplementedError

    def _read(self, X: Table) -> Table:
        check_is_fitted(self)
        return read_table(self._schema, X, type(self).__name__)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_schema")


def as_scorer(confidence: Any, model: Model, schema: Schema) -> Scorer:
    """Return a fitted confidence of ours as it is, and a user's in an adapter."""
    if not isinstance(confidence, Scorer):
        return UsersScorer(confidence, model, schema)
    is_replaced = isinstance(confidence, BaseConfidence) and overrides(
        confidence, "score_samples"
    )
    if is_replaced and not getattr(confidence, "_ignores_override", False):
        return SubclassScorer(confidence, model, schema)
    return confidence


class UsersScorer(Scorer):
    """Asks the model for the predictions, and a user's confidence for the scores."""

    def __init__(self, confidence: Any, model: Model, schema: Schema) -> None:
        self.confidence, self._model, self._schema = confidence, model, schema

    def _assess(self, X: Table, thresholds: Thresholds | None = None) -> Assessment:
        given = for_model(self._schema, X)
        scores, noted = self._score(given, count_rows(X))
        if not noted:
            return Assessment(ask_labels(self._model, given), scores)
        # It builds on our scores, so our causes and columns stay.
        same = [rows for table, rows in noted if table is given]
        rows = same[-1] if same else self.confidence._assess(X)
        changed = scores != rows.confidence  # and so it is no longer a distance
        has_usual_cause = rows.cause_positions == 0
        return replace(
            rows,
            confidence=scores,
            found=None if rows.found is None else rows.found & ~changed,
            causes=(*rows.causes, LOW_CONFIDENCE),
            cause=np.where(
                changed & has_usual_cause, len(rows.causes), rows.cause_positions
            ),
            meaning="" if changed.any() else rows.meaning,
        )

    def _score(self, given: Any, n_rows: int) -> tuple[np.ndarray, list[Any]]:
        """Return the checked scores, and each table and assessment of `super()`."""
        name = f"The output of {type(self.confidence).__name__}.score_samples"
        calls: list[Any] = []
        token = _noted_calls.set(calls)
        try:
            scores = check_scores(self.confidence.score_samples(given), name)
        finally:
            _noted_calls.reset(token)
        if len(scores) != n_rows:
            raise ValueError(f"{name} has {len(scores)} values for {n_rows} rows.")
        for confidence, _, rows in calls:
            if confidence is not self.confidence:  # one of ours, held inside the user's
                confidence._report(rows)
        return scores, [call[1:] for call in calls if call[0] is self.confidence]


class SubclassScorer(UsersScorer):
    """For a subclass of ours that replaces `score_samples`: all else is its parent's."""

    def __init__(self, confidence: Any, model: Model, schema: Schema) -> None:
        super().__init__(confidence, model, schema)
        self._surrogate, self._is_light = confidence._surrogate, confidence._is_light

    def _measure_classes(
        self, X: Table, classes: np.ndarray
    ) -> tuple[Assessment, np.ndarray]:
        if not self.confidence._measures_classes:
            return super()._measure_classes(X, classes)
        original, distances = self.confidence._measure_classes(X, classes)
        rows = self._assess(X)
        replaced = (rows.confidence != original.confidence) & (len(classes) == 2)
        return rows, np.where(replaced[:, None], rows.confidence[:, None], distances)

    def _factors(self, X: Table, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.confidence._factors(X, predictions)

    def _report(self, rows: Assessment) -> None:
        self.confidence._report(rows)
