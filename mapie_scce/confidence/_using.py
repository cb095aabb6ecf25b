"""Use any confidence: through its optional methods, or else through `score_samples`."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeAlias, cast

import numpy as np
from sklearn.base import clone

from .._calibration._assessment import LOW_CONFIDENCE, Assessment
from .._table._chunks import Chunking, map_chunks
from .._table._containers import as_given, as_table, take_rows
from .._table._reading import read_table
from .._table._schema import Schema
from .._utils._checks import check_scores
from .._utils._estimator import overrides, seed_unseeded
from .._utils._labels import (
    any_of_type,
    check_spelling,
    fill_gaps,
    read_labels,
    sorted_labels,
)
from .._utils._types import Model, Table
from ..explainers._boundary import BoundarySearch
from ..models._door import ask_labels, is_metered
from ..models._labels import declared_classes
from ._base import (
    Assesses,
    BaseConfidence,
    HasFactors,
    LearnsOutOfFold,
    MeasuresClasses,
    Prepares,
    ReadsText,
    Reports,
    Searches,
    StopsEarly,
    Thresholds,
)

_LIGHT_ROWS, _LIGHT_CELLS, _TEXT_ROWS = 32_768, 2**20, 1_024

# While a subclass's `score_samples` runs, this notes what its calls to `super()` assess,
# so that the model need not be asked again for the predictions, causes and columns.
_Call: TypeAlias = tuple[BaseConfidence, Table, Assessment]
_super_calls: ContextVar[list[_Call] | None] = ContextVar("super_calls", default=None)


def prepare_confidence(
    confidence: BaseConfidence,
    X: Table,
    seed: int | None = None,
    *,
    explainer: BoundarySearch | None = None,
    by_class: bool = False,
) -> BaseConfidence:
    """Return a checked clone, seeded where it has no seed of its own.

    It searches with `explainer`, unless it names its own. With `by_class`, it must give
    the distance to each class.
    """
    if not isinstance(confidence, BaseConfidence):
        raise TypeError(
            "confidence must be a BaseConfidence, such as "
            f"CounterfactualDistance(BoundarySearch()); got {confidence!r}."
        )
    if by_class and not isinstance(confidence, MeasuresClasses):
        raise TypeError(
            "confidence must be a CounterfactualDistance, EstimatedDistance, TextDistance "
            f"or ScoreMargin, which give the distance to each class; got {confidence!r}."
        )
    confidence = clone(confidence)
    if isinstance(confidence, Prepares):
        confidence._prepare_for_fit(X, explainer or BoundarySearch())
    return confidence if seed is None else seed_unseeded(confidence, seed)


def learns_out_of_fold(confidence: BaseConfidence) -> bool:
    """Say whether it can learn from the rows that the model was trained on."""
    return isinstance(confidence, LearnsOutOfFold) and not overrides(confidence, "fit")


def fit_confidence(
    confidence: BaseConfidence,
    model: Model,
    X: Table,
    y: np.ndarray | None,
    groups: np.ndarray | None = None,
    folds: Iterable[tuple[Model, np.ndarray]] | None = None,
) -> None:
    """Fit it, with the true labels only if it asks for them."""
    if not confidence.requires_labels:
        confidence.fit(model, as_given(X))
    elif y is None:
        raise ValueError(
            f"{type(confidence).__name__} learns from true labels, and gets none here. "
            "Use it in a selective classifier, with y, or take EstimatedDistance()."
        )
    elif folds is not None:
        cast(LearnsOutOfFold, confidence)._fit_out_of_fold(model, X, y, groups, folds)
    elif groups is not None and learns_out_of_fold(confidence):
        cast(LearnsOutOfFold, confidence)._fit_in_groups(model, X, read_labels(y), groups)
    else:
        cast(Any, confidence).fit(model, as_given(X), y)


class BoundConfidence:
    """A fitted confidence with its model. The same calls serve every kind."""

    def __init__(self, confidence: BaseConfidence, model: Model) -> None:
        self.confidence, self.model = confidence, model
        self.search = (
            confidence._search_for_reasons() if isinstance(confidence, Searches) else None
        )
        self.text = confidence._text_reader() if isinstance(confidence, ReadsText) else None
        self.is_rescored = (
            isinstance(confidence, BaseConfidence)
            and overrides(confidence, "score_samples")
            and not getattr(confidence, "_ignores_override", False)
        )

    def assess(self, X: Table, thresholds: Thresholds | None = None) -> Assessment:
        """Assess one chunk. Given `thresholds`, a score may be only a bound."""
        if not isinstance(self.confidence, Assesses):
            return Assessment(ask_labels(self.model, X), self._users_scores(X)[0])
        if self.is_rescored:
            return self._assess_rescored(X)
        if thresholds and isinstance(self.confidence, StopsEarly):
            return self.confidence._assess_against(X, thresholds)
        return self.confidence._assess_rows(X)

    def assess_by_class(self, X: Table, classes: np.ndarray) -> Assessment:
        """Assess one chunk, with minus the confidence as the distance to its own class."""
        if not isinstance(self.confidence, MeasuresClasses):
            rows = self.assess(X)
            distances = rows.confidence[:, None]  # every other class is equally far
        else:
            rows, distances = self.confidence._assess_classes(X, classes)
            if self.is_rescored:
                original, rows = rows.confidence, self.assess(X)
                replaced = (rows.confidence != original) & (len(classes) == 2)
                distances = np.where(replaced[:, None], rows.confidence[:, None], distances)
        is_predicted = rows.prediction[:, None] == classes
        distances = np.where(is_predicted, -rows.confidence[:, None], distances)
        return replace(rows, class_distances=distances)

    def map(
        self,
        method: Callable[..., Assessment],
        X: Table,
        *per_row: np.ndarray | None,
        n_jobs: int | None = None,
        verbose: int = 0,
        **options: Any,
    ) -> Assessment:
        """Join what `method` makes of each chunk of X, and then warn."""
        chunking = self._chunking(X, n_jobs, verbose)
        rows = Assessment.join(
            map_chunks(method, X, *per_row, chunking=chunking, **options)
        )
        self.report(rows)
        return rows

    def report(self, rows: Assessment) -> None:
        """Let the confidence warn of what it met."""
        if isinstance(self.confidence, Reports):
            self.confidence._report_on(rows)

    def factors(self, X: Table, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the confidence's own factors, for rows whose cause has them."""
        return cast(HasFactors, self.confidence)._factors_of(X, predictions)

    @property
    def is_light(self) -> bool:
        return self.confidence._is_light

    def classes(self, X: Table, y: np.ndarray | None) -> np.ndarray:
        """Return the model's classes. A bare function has none, so collect its replies."""
        if hasattr(self.model, "classes_"):
            labels = np.asarray(self.model.classes_)
        elif (declared := declared_classes(self.model)) is not None:
            labels = np.asarray(declared)
        elif self.search:
            labels = self.search.reference.classes
        elif self.text:
            labels = self.text.student.classes
        else:
            labels = ask_labels(self.model, take_rows(X, slice(10_000)))
        if y is None:
            return labels if hasattr(self.model, "classes_") else sorted_labels(labels)
        check_spelling(y, sorted_labels(labels))
        if hasattr(self.model, "classes_"):
            return labels
        y = fill_gaps(y)[0]
        if not any_of_type(labels, text=isinstance(y[0], str)):
            return sorted_labels(labels)
        return sorted_labels(labels, y)

    def class_distances(self, X: Table, classes: np.ndarray) -> np.ndarray:
        """Return the distances of `assess_by_class` for a user's whole table."""
        return np.asarray(
            self.map(self.assess_by_class, self.read(X), classes=classes).class_distances
        )

    def read(self, X: Table) -> Table:
        """Check a user's table against the reference rows, if the confidence keeps them."""
        if self.search is None:
            return as_table(X)
        return read_table(self.search.reference.schema, X, type(self.confidence).__name__)

    def built_in_scores(self, schema: Schema, X: Table) -> np.ndarray:
        """Serve the `score_samples` of a confidence that has `_assess_rows`."""
        table = read_table(schema, X, type(self.confidence).__name__)
        method = cast(Assesses, self.confidence)._assess_rows
        rows = Assessment.join(map_chunks(method, table, chunking=self._chunking(table)))
        if (calls := _super_calls.get()) is None:
            self.report(rows)
        else:
            calls.append((self.confidence, X, rows))
        return rows.confidence.copy()

    def _chunking(self, X: Table, n_jobs: int | None = None, verbose: int = 0) -> Chunking:
        """Share out the rows as the explainer asks, unless the arguments differ."""
        usual = Chunking(_TEXT_ROWS) if self.text else Chunking()
        asked = self.search.chunking if self.search else usual
        n_rows = asked.rows
        if self.is_light:
            n_rows = max(min(_LIGHT_CELLS // X.shape[1], _LIGHT_ROWS), n_rows)
        return Chunking(
            n_rows,
            asked.n_jobs if n_jobs is None else n_jobs,
            verbose or asked.verbose,
            is_metered(self.model),
        )

    def _assess_rescored(self, X: Table) -> Assessment:
        """Take a subclass's scores. If they build on ours, keep our causes and columns."""
        scores, ours = self._users_scores(X)
        if not ours:
            return Assessment(ask_labels(self.model, X), scores)
        rows = ours.get(True) or cast(Assesses, self.confidence)._assess_rows(X)
        return _rescored(rows, scores)

    def _users_scores(self, X: Table) -> tuple[np.ndarray, dict[bool, Assessment]]:
        """Return the checked scores, and what `super()` assessed: under True, X itself."""
        name = f"The output of {type(self.confidence).__name__}.score_samples"
        given = as_given(X)
        calls: list[_Call] = []
        token = _super_calls.set(calls)
        try:
            scores = check_scores(self.confidence.score_samples(given), name)
        finally:
            _super_calls.reset(token)
        if len(scores) != X.shape[0]:
            raise ValueError(f"{name} has {len(scores)} values for {X.shape[0]} rows.")
        ours = {}
        for confidence, table, rows in calls:
            if confidence is self.confidence:
                ours[table is given] = rows
            else:  # one of ours, held inside the user's own
                BoundConfidence(confidence, self.model).report(rows)
        return scores, ours


def _rescored(rows: Assessment, scores: np.ndarray) -> Assessment:
    """Put in a subclass's scores. One that differs from ours is no longer a distance."""
    changed = scores != rows.confidence
    has_usual_cause = rows.cause_positions == 0
    return replace(
        rows,
        confidence=scores,
        found=None if rows.found is None else rows.found & ~changed,
        causes=(*rows.causes, LOW_CONFIDENCE),
        cause=np.where(changed & has_usual_cause, len(rows.causes), rows.cause_positions),
        meaning="" if changed.any() else rows.meaning,
    )
