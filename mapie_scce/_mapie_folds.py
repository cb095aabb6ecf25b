"""Fit a confidence to MAPIE's one model, or to the model of each of its folds.

`predictor` is MAPIE's fitted ensemble. It has the splitter `cv`, the user's `estimator`, a
fitted model per fold in `estimators_`, and in `k_` the fold that held out each row.
"""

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
        """Fit a clone of `confidence` to the trained `model`, on the rows of `data`."""
        confidence = prepare_confidence(confidence, data, seed)
        fit_confidence(confidence, model, data)
        return cls(model, confidence, data.schema, classes)

    @cached_property
    def _scorer(self) -> Scorer:
        """The confidence, wrapped if it is a user's class, so that it can assess rows."""
        return as_scorer(self.confidence, self.model, self.schema)

    def _read(self, X: Table) -> Table:
        """Return X as a table, checked against the columns of fit, which `schema` holds."""
        return read_table(self.schema, X, type(self.confidence).__name__)

    def assess(self, X: Table) -> Assessment:
        """Return the model's prediction and the confidence for each row.

        A reply that is missing, or is none of the `classes`, is marked `invalid`. Its
        confidence is capped at 0, so that it ranks among the least sure, and the reply is
        replaced by None, since its text may quote the row.
        """
        scorer = self._scorer
        assessment = scorer._map(scorer._assess, self._read(X))  # a chunk at a time
        invalid = outside(assessment.prediction, self.classes)
        confidence = np.where(
            invalid, np.minimum(assessment.confidence, 0), assessment.confidence
        )
        return replace(assessment, invalid=invalid, confidence=confidence).without_replies()

    def distances(self, X: Table) -> np.ndarray:
        """Return each row's signed distance to each class, as (n_rows, n_classes).

        A lower value means a more plausible class. Where the model's reply is missing, or
        is none of the `classes`, nothing can be ruled out. That row gets -inf throughout,
        which puts every class in its set.
        """
        scorer = self._scorer
        # `_map` calls the method on one chunk of rows at a time, and joins the results.
        assessment = scorer._map(
            scorer._assess_by_class, self._read(X), classes=self.classes
        )
        invalid = outside(assessment.prediction, self.classes)
        return np.where(invalid[:, None], -np.inf, np.asarray(assessment.class_distances))


def training_rows(predictor: Any, data: TrainingSet, groups: Any) -> list[np.ndarray]:
    """Return, for each of MAPIE's folds, the positions of its model's training rows.

    They are found by splitting again. Raise unless that holds out each row exactly once,
    and in the same fold as MAPIE's own split did.
    """
    splits = list(predictor.cv.split(data.X, data.y, groups))
    fold_of_row = np.full(count_rows(data.X), -1)  # stays -1 if no fold holds the row out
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
    """Return a `Fold` for each of MAPIE's models, fitted on that model's training rows."""
    classes, y_positions = np.unique(np.asarray(data.y), return_inverse=True)
    training_by_fold = training_rows(predictor, data, groups)
    # A model that came already trained, such as a `BlackBox`, keeps its own labels. MAPIE
    # has trained any other on the labels' positions, so that model predicts 0, 1, ...
    came_trained = is_trained(predictor.estimator)
    if not came_trained:
        classes = np.arange(len(classes))
        data = data._replace(y=y_positions)
    folds = []
    for model, training in zip(predictor.estimators_, training_by_fold, strict=True):
        # `asked` is an empty cache for the predictions of this fold's model.
        fold_data = data.take(training)._replace(asked=[])
        # A confidence that learns the model's errors needs rows that are new to the model.
        # This model was trained on these rows, so supply copies that each leave some out.
        if confidence.requires_labels and not came_trained:
            fold_data = fold_data._replace(
                folds=_inner_folds(predictor.estimator, confidence, fold_data, seed)
            )
        folds.append(Fold.fit(model, confidence, fold_data, classes, seed))
    return folds


def _inner_folds(
    estimator: Model, confidence: BaseConfidence, data: TrainingSet, seed: int
) -> Any:
    """Return a generator of (fitted copy of the model, positions of its held-out rows).

    The rows of a group, or without groups the copies of a row, are held out together.
    """
    if not confidence._learns_out_of_fold:
        raise ValueError(
            f"{type(confidence).__name__} learns from rows that are new to the model, and "
            "a fold has none. Use OutcomeConfidence, or SplitConformalClassifier."
        )
    units = row_hashes(data.schema, data.X) if data.groups is None else data.groups
    model_input = data.schema.as_given(data.X)
    held_out_masks = deal_folds(np.asarray(data.y), units, seed)
    # Each copy is trained only when the confidence comes to it.
    return (
        (
            fit_model(clone(estimator), model_input, data.y, np.flatnonzero(~is_held_out)),
            np.flatnonzero(is_held_out),
        )
        for is_held_out in held_out_masks
    )


def held_out_parts(
    X: Table, fold_of_row: np.ndarray
) -> list[tuple[int, np.ndarray, Table]]:
    """Return each fold's number, with the positions and the values of its held-out rows."""
    indices_by_fold = pd.Series(fold_of_row).groupby(fold_of_row).indices
    return [(k, indices, take_rows(X, indices)) for k, indices in indices_by_fold.items()]
