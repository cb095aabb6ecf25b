"""Fit a confidence to MAPIE's one model, or to the model of each of its folds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ._calibration._assessment import Assessment
from ._imitation._reference import TrainingSet
from ._saving._parts import saved_as
from ._table._containers import count_rows, take_rows
from ._table._reading import read_table
from ._table._schema import Schema
from ._utils._types import Model, Table
from .confidence._base import (
    BaseConfidence,
    Scorer,
    as_scorer,
    fit_confidence,
    prepare_confidence,
)
from .models._query import is_trained
from .models._replies import outside
from .selective._fingerprints import row_hashes
from .selective._fitting import fit_model
from .selective._splitting import deal_folds


@saved_as("mapie fold")
@dataclass(frozen=True, eq=False)
class Fold:
    """A model and its confidence, neither of which has seen the rows that they score."""

    model: Model
    confidence: BaseConfidence
    schema: Schema
    classes: np.ndarray  # in MAPIE's order, as this model spells them

    @classmethod
    def fit(
        cls,
        model: Model,
        confidence: BaseConfidence,
        data: TrainingSet,
        classes: np.ndarray,
        seed: int,
    ) -> "Fold":
        confidence = prepare_confidence(confidence, data, seed)
        fit_confidence(confidence, model, data)
        return cls(model, confidence, data.schema, classes)

    @cached_property
    def _scorer(self) -> Scorer:
        return as_scorer(self.confidence, self.model, self.schema)

    def _read(self, X: Table) -> Table:
        return read_table(self.schema, X, type(self.confidence).__name__)

    def assess(self, X: Table) -> Assessment:
        """Assess the rows. One whose reply is no label is the least sure, and rejected."""
        rows = self._scorer._map(self._scorer._assess, self._read(X))
        invalid = outside(rows.prediction, self.classes)
        confidence = np.where(invalid, np.minimum(rows.confidence, 0), rows.confidence)
        return replace(rows, invalid=invalid, confidence=confidence).without_replies()

    def distances(self, X: Table) -> np.ndarray:
        """Return the score by row and class. With no valid label, all are nearest."""
        scorer = self._scorer
        rows = scorer._map(scorer._assess_by_class, self._read(X), classes=self.classes)
        invalid = outside(rows.prediction, self.classes)
        return np.where(invalid[:, None], -np.inf, np.asarray(rows.class_distances))


def training_rows(predictor: Any, data: TrainingSet, groups: Any) -> list[np.ndarray]:
    """Return the rows that the model of each of MAPIE's folds was trained on."""
    splits = list(predictor.cv.split(data.X, data.y, groups))
    fold_of_row = np.full(count_rows(data.X), -1)
    for k, (_, held_out) in enumerate(splits):
        fold_of_row[held_out] = k
    n_held_out = sum(len(held_out) for _, held_out in splits)
    if n_held_out != len(fold_of_row) or not np.array_equal(fold_of_row, predictor.k_):
        raise ValueError(
            f"{predictor.cv!r} does not hold out each row once, in the same folds every "
            "time. MAPIE splits twice, so its models would have seen the rows that they "
            "score. Pass cv=5, or KFold(5, shuffle=True, random_state=0)."
        )
    return [training for training, _ in splits]


def fit_folds(
    predictor: Any, confidence: BaseConfidence, data: TrainingSet, groups: Any, seed: int
) -> list[Fold]:
    """Fit a confidence on the training rows of each fold."""
    classes, encoded = np.unique(np.asarray(data.y), return_inverse=True)
    splits = training_rows(predictor, data, groups)
    is_frozen = is_trained(predictor.estimator)
    if not is_frozen:  # MAPIE has trained it on the positions of the labels
        classes = np.arange(len(classes))
        data = data._replace(y=encoded)
    folds = []
    for model, training in zip(predictor.estimators_, splits, strict=True):
        own = data.take(training)._replace(asked=[])
        if confidence.requires_labels and not is_frozen:
            own = own._replace(
                folds=_inner_folds(predictor.estimator, confidence, own, seed)
            )
        folds.append(Fold.fit(model, confidence, own, classes, seed))
    return folds


def _inner_folds(
    estimator: Model, confidence: BaseConfidence, data: TrainingSet, seed: int
) -> Any:
    """Yield copies of the model with the rows that each has not seen."""
    if not confidence._learns_out_of_fold:
        raise ValueError(
            f"{type(confidence).__name__} learns from rows that are new to the model, and "
            "a fold has none. Use OutcomeConfidence, or SplitConformalClassifier."
        )
    units = row_hashes(data.schema, data.X) if data.groups is None else data.groups
    given = data.schema.as_given(data.X)
    return (
        (
            fit_model(clone(estimator), given, data.y, np.flatnonzero(~out)),
            np.flatnonzero(out),
        )
        for out in deal_folds(np.asarray(data.y), units, seed)
    )


def held_out_parts(
    X: Table, fold_of_row: np.ndarray
) -> list[tuple[int, np.ndarray, Table]]:
    """Return each fold's number, with the positions and the values of its held-out rows."""
    positions = pd.Series(fold_of_row).groupby(fold_of_row).indices
    return [(k, rows, take_rows(X, rows)) for k, rows in positions.items()]
