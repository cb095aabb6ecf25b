"""What a confidence is to a user, and what the library asks of a fitted one.

Words used here:

- To *assess* rows is to compute their `Assessment`: arrays with an entry per row, such as
  the model's `prediction`, its `confidence`, and the `cause` to give if it is rejected.
- The *schema* records the columns and dtypes at fit. *Aligned* rows have been checked
  against it. `for_model` converts them to the table type and dtypes that the model takes.
- The *surrogate* holds what a confidence has learned of the model, such as an imitation
  of it. The reasons shown to reviewers come from it.
- *Class distances* have the shape (n_rows, n_classes), and are lower where a class is more
  plausible for a row. A prediction set holds the classes that are within a cutoff.
"""

import copy
from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._calibration._assessment import LOW_CONFIDENCE, Assessment, Cause
from .._imitation._reference import TrainingSet, fit_part, read_training_set
from .._reasons._surrogate import Surrogate
from .._saving._saved import Saved
from .._table._containers import Chunking, count_rows, map_chunks, take_rows
from .._table._encoded import for_model
from .._table._reading import read_table
from .._table._schema import Schema
from .._utils._checks import check_scores
from .._utils._estimator import atomic, overrides, seed_unseeded
from .._utils._labels import (
    any_of_type,
    check_spelling,
    class_positions,
    fill_gaps,
    label_array,
    sorted_labels,
)
from .._utils._types import ColumnNames, Model, Table
from ..explainers._boundary import BoundarySearch
from ..models._query import ask_labels, declared_classes, is_metered

# A function from the rows' predictions to the threshold that each confidence must reach.
Thresholds: TypeAlias = Callable[[np.ndarray], np.ndarray]

TOO_CLOSE = Cause(
    "ambiguous",
    "too close to call",
    chances=(0.4, 0.6),
    mild_heading="the chance of a mistake is more than we allow",
)
DISTANCE = "distance to another label"

# The most rows and cells in a chunk, for a confidence whose rows take little work.
_LIGHT_ROWS = 32_768
_LIGHT_CELLS = 2**20
_MAX_ROWS_FOR_CLASSES = 10_000  # to ask about, if the model's classes are unknown

Confidence = TypeVar("Confidence", bound="BuiltInConfidence")


class BaseConfidence(Saved, BaseEstimator, metaclass=ABCMeta):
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
    _measures_classes = False  # whether it gives the distance to each class
    _can_give_probabilities = False  # of each class, once it is fitted
    _learns_out_of_fold = False  # whether it can learn from the model's training rows
    _default_explainer: BoundarySearch | None = None  # to use if it names none

    @abstractmethod
    def fit(self, model: Model, X_reference: Table) -> "BaseConfidence":
        """Learn from a trained model and from rows that will not be used to calibrate.

        If a subclass's method has a parameter `protected`, it gets the names of the columns
        that it must not read.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> class Depth(ms.BaseConfidence):
        ...     def fit(self, model, X_reference):
        ...         self.centre_ = X_reference.mean()
        ...         return self
        ...     def score_samples(self, X):
        ...         return abs(X[:, 0] - self.centre_)
        >>> float(Depth().fit(None, np.array([[1.0], [3.0]])).centre_)
        2.0
        """

    @abstractmethod
    def score_samples(self, X: Table) -> np.ndarray:
        """Return the confidence of each row.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> class Depth(ms.BaseConfidence):
        ...     def fit(self, model, X_reference):
        ...         self.centre_ = X_reference.mean()
        ...         return self
        ...     def score_samples(self, X):
        ...         return abs(X[:, 0] - self.centre_)
        >>> depth = Depth().fit(None, np.array([[1.0], [3.0]]))
        >>> depth.score_samples(np.array([[5.0]])).tolist()
        [3.0]
        """

    def _prepare_for_fit(self, data: TrainingSet, explainer: BoundarySearch) -> None:
        """Refuse what cannot work, before the model is fitted. `explainer` is a default."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags


class Scorer:
    """All that the library asks of a fitted confidence. Only `_assess` has no default.

    Our confidences are scorers, and `as_scorer` makes one of a user's. The methods that
    return an `Assessment` take one chunk of aligned rows. They never warn, because they may
    run in another process: `_report` does that, once for all chunks.
    """

    _model: Model
    _schema: Schema
    _is_light = False  # whether a row takes so little work that chunks should be large
    # Optionally a method `(X, predictions)`. It does what `_assess` does, for rows whose
    # predictions are known, and so need not ask the model for them again.
    _assess_predicted: Any = None
    # Whether `_assess_by_class` gives minus each class's probability, and no distance.
    _has_probabilities = False

    @cached_property
    def _surrogate(self) -> Surrogate:
        """What the confidence has learned of the model. By default, nothing."""
        return Surrogate(self._schema)

    def _assess(self, X: Table, thresholds: Thresholds | None = None) -> Assessment:
        """Return the rows' predictions and confidences, with any causes and extra columns.

        A caller that only needs to accept or reject passes `thresholds`. A confidence may
        then be inexact, as long as it is on the same side of its row's threshold as the
        exact one.
        """
        raise NotImplementedError

    def _measure_classes(
        self, X: Table, classes: np.ndarray
    ) -> tuple[Assessment, np.ndarray]:
        """Return the assessment, and each row's distance to each of the `classes`.

        The distances broadcast to (n_rows, n_classes). The entry for a row's predicted
        class is not used. This default takes every other class to be as far away as the
        row's confidence.
        """
        assessment = self._assess(X)
        return assessment, assessment.confidence[:, None]

    def _factors(self, X: Table, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how strongly each value supports its row's prediction, and the runner-up.

        The weights are (n_rows, n_columns), with the columns in the order of the user's
        table. The runner-up labels are (n_rows,). Only a confidence that gives a `Cause`
        with `factors_from` needs this method.
        """
        raise NotImplementedError

    def _report(self, rows: Assessment) -> None:
        """Warn or raise about problems that the assessment records, if any."""

    def _assess_by_class(self, X: Table, classes: np.ndarray) -> Assessment:
        """Assess the rows, and add `class_distances`, of shape (n_rows, n_classes).

        These are signed distances. For a class that the model did not predict, the entry is
        how far the row is from getting that label. The row is already inside its predicted
        class, as deep as its confidence says, so that entry is minus the confidence. A
        lower entry thus always means a more plausible class, and one cutoff on all entries
        gives a prediction set.
        """
        assessment, distances = self._measure_classes(X, classes)
        is_predicted = assessment.prediction[:, None] == classes
        distances = np.where(is_predicted, -assessment.confidence[:, None], distances)
        return replace(assessment, class_distances=distances)

    def _map(
        self,
        method: Callable[..., Assessment],
        X: Table,
        *per_row: np.ndarray | None,
        n_jobs: int | None = None,
        verbose: int = 0,
        **options: Any,
    ) -> Assessment:
        """Call `method` on each chunk of X, and return the joined assessment.

        Each array in `per_row` is cut into the same chunks, and passed after the chunk of
        X. `options` go to every call. Any warnings are given once, for all rows.
        """
        chunking = self._chunking(X, n_jobs, verbose)
        chunk_assessments = map_chunks(method, X, *per_row, chunking=chunking, **options)
        assessment = Assessment.join(chunk_assessments)
        self._report(assessment)
        return assessment

    def _chunking(self, X: Table, n_jobs: int | None = None, verbose: int = 0) -> Chunking:
        """Return how to split X into chunks, and how many workers to share them among.

        The surrogate has the default settings, which `n_jobs` and `verbose` override.
        """
        defaults = self._surrogate.chunking
        chunk_rows = defaults.rows
        if self._is_light:  # a row takes little work, so larger chunks pay off
            light_rows = min(_LIGHT_CELLS // X.shape[1], _LIGHT_ROWS)
            chunk_rows = max(chunk_rows, light_rows)
        return Chunking(
            rows=chunk_rows,
            n_jobs=defaults.n_jobs if n_jobs is None else n_jobs,
            verbose=verbose or defaults.verbose,
            # A model that counts its queries must stay in this process.
            threads=is_metered(self._model),
        )

    def _class_distances(self, X: Table, classes: np.ndarray) -> np.ndarray:
        """Return the distances of `_assess_by_class` for a whole aligned table."""
        assessment = self._map(self._assess_by_class, X, classes=classes)
        return np.asarray(assessment.class_distances)

    def _assess_rows(self, data: TrainingSet, rows: np.ndarray) -> Assessment:
        """Assess the rows of `data` at the positions `rows`.

        Where it can, this reuses the predictions that the model has already given during
        the fit, which `data.replies` remembers.
        """
        X = take_rows(data.X, rows)
        if self._assess_predicted is None:  # this confidence cannot reuse predictions
            return self._map(self._assess, X)
        predictions = data.replies(self._model, rows)
        return self._map(self._assess_predicted, X, predictions)

    def _find_classes(self, data: TrainingSet, y: np.ndarray | None) -> np.ndarray:
        """Return the model's `classes_`, or work out the classes of a model without them.

        For such a model, take the first that exists of: the classes that it declares, the
        labels that it gave the surrogate, and its predictions for up to 10,000 rows of
        `data`. Then add the true labels `y`, since the model may never predict a rare
        class. For any model, raise if `y` spells one of the classes in another way.
        """
        labels = getattr(self._model, "classes_", declared_classes(self._model))
        if labels is None:
            labels = self._surrogate.classes()
        if labels is None:
            n_rows = min(count_rows(data.X), _MAX_ROWS_FOR_CLASSES)
            labels = data.replies(self._model, np.arange(n_rows))
        labels = label_array(labels)
        if y is not None:
            check_spelling(y, sorted_labels(labels))
        if hasattr(self._model, "classes_"):
            return labels
        if y is None:
            return sorted_labels(labels)
        # `fill_gaps` puts a known label in place of each missing one.
        true_labels, _ = fill_gaps(y)
        # Do not add text to classes that are all numbers, or the reverse.
        if len(true_labels) and any_of_type(labels, text=isinstance(true_labels[0], str)):
            return sorted_labels(labels, true_labels)
        return sorted_labels(labels)


def prepare_confidence(
    confidence: BaseConfidence,
    data: TrainingSet,
    seed: int | None = None,
    explainer: BoundarySearch | None = None,
) -> BaseConfidence:
    """Return an unfitted clone of `confidence`, after checking that it suits `data`.

    `seed` fills each `random_state` that is None. `explainer` is the default for a
    confidence that needs an explainer and was given none.
    """
    if not isinstance(confidence, BaseConfidence):
        raise TypeError(
            "confidence must be a BaseConfidence, such as "
            f"CounterfactualDistance(BoundarySearch()); got {confidence!r}."
        )
    confidence = clone(confidence)
    explainer = explainer or BoundarySearch()
    if seed is not None:
        seed_unseeded(confidence, seed)
        seed_unseeded(explainer, seed)
    confidence._prepare_for_fit(data, explainer)
    return confidence


def fit_confidence(confidence: BaseConfidence, model: Model, data: TrainingSet) -> None:
    """Fit a confidence on `data`, or raise if it needs true labels and `data` has none."""
    if confidence.requires_labels and data.y is None:
        raise ValueError(
            f"{type(confidence).__name__} learns from true labels, and gets none here. "
            "Use it in a selective classifier, with y, or take EstimatedDistance()."
        )
    # This hands `data` to a built-in confidence, and calls the `fit` of a user's own.
    fit_part(confidence, model, data)


def as_distances(predictions: np.ndarray, scores: np.ndarray) -> Assessment:
    """Return the assessment of scores that are distances to another label."""
    return Assessment(predictions, scores, causes=(TOO_CLOSE,), meaning=DISTANCE)


def with_probabilities(
    rows: Assessment, probabilities: np.ndarray, columns: np.ndarray
) -> Assessment:
    """Return the assessment, with minus the probabilities as its `class_distances`.

    The sign makes a likelier class a nearer one. `probabilities` is (n_rows, n_known), and
    `columns` gives the column there of each class that is wanted. A class with no column
    has the position `n_known`, and gets the probability 0.
    """
    # The added column of zeros is the one at position `n_known`.
    padded = np.column_stack([probabilities, np.zeros(len(rows))])
    return replace(rows, class_distances=-padded[:, columns])


def distances_by_class(
    estimate: Callable[[int], np.ndarray],
    known: np.ndarray,
    classes: np.ndarray,
    n_rows: int,
) -> np.ndarray:
    """Return each row's estimated distance to each class, as (n_rows, n_classes).

    `known` are the classes that the model predicted at fit. `estimate(k)` returns every
    row's distance to `known[k]`. Any other of the `classes` is infinitely far.
    """
    distances = np.full((n_rows, len(classes)), np.inf)
    for column, known_position in enumerate(class_positions(classes, known)):
        if known_position < len(known):  # any other class has the position `len(known)`
            distances[:, column] = estimate(known_position)
    return distances


class BuiltInConfidence(Scorer, BaseConfidence):
    """Supplies the two public methods, from `_fit_on_training_set` and `_assess`."""

    _takes_sparse = False
    # Set only on the copy that `SubclassScorer` calls: each table, with its assessment.
    _assessments: list[tuple[Table, Assessment]] | None = None

    @atomic
    def fit(
        self: Confidence, model: Model, X_reference: Table, *, protected: ColumnNames = None
    ) -> Confidence:
        """Learn from a trained model and from rows that will not be used to calibrate.

        Nothing reads the `protected` columns but the model.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> ms.EstimatedDistance().fit(lambda X: X["age"] > 50, X)
        EstimatedDistance()
        """
        self._fit_on_training_set(model, read_training_set(X_reference, protected))
        return self

    def score_samples(self, X: Table) -> np.ndarray:
        """Return the confidence of each row.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> confidence = ms.EstimatedDistance().fit(lambda X: X["age"] > 50, X)
        >>> near, far = confidence.score_samples(pd.DataFrame({"age": [50, 90]}))
        >>> bool(near < far)
        True
        """
        table = self._read(X)
        chunk_assessments = map_chunks(self._assess, table, chunking=self._chunking(table))
        assessment = Assessment.join(chunk_assessments)
        # `_assessments` is None unless `SubclassScorer` is the caller. That sets it to a
        # list, in which it collects the assessment, and gives any warnings itself, later.
        if self._assessments is None:
            self._report(assessment)
        else:
            self._assessments.append((X, assessment))
        return assessment.confidence.copy()

    def _fit_on_training_set(self, model: Model, data: TrainingSet) -> None:
        raise NotImplementedError

    def _read(self, X: Table) -> Table:
        """Return a user's X as aligned rows. Raise if it does not match the fit."""
        check_is_fitted(self)
        return read_table(self._schema, X, type(self).__name__)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_schema")


def as_scorer(confidence: Any, model: Model, schema: Schema) -> Scorer:
    """Return a `Scorer` for a fitted confidence.

    A built-in confidence is one already. A user's own class is wrapped in an adapter, and
    so is a subclass of a built-in one that overrides `score_samples`.
    """
    # A subclass of ours has no schema if its own `fit` does not call ours.
    if not (isinstance(confidence, Scorer) and hasattr(confidence, "_schema")):
        return UsersScorer(confidence, model, schema)
    has_own_scores = isinstance(confidence, BaseConfidence) and overrides(
        confidence, "score_samples"
    )
    # A confidence loaded from an old file can have `_ignores_override`: its threshold was
    # set on the built-in scores, so it must keep using those.
    if has_own_scores and not getattr(confidence, "_ignores_override", False):
        return SubclassScorer(confidence, model, schema)
    return confidence


class UsersScorer(Scorer):
    """Asks the model for the predictions, and a user's confidence for the scores."""

    def __init__(self, confidence: Any, model: Model, schema: Schema) -> None:
        self.confidence = confidence
        self._model = model
        self._schema = schema

    def _assess(self, X: Table, thresholds: Thresholds | None = None) -> Assessment:
        model_input = for_model(self._schema, X)
        scores = _checked_scores(self.confidence, model_input, count_rows(X))
        return Assessment(ask_labels(self._model, model_input), scores)


def _checked_scores(confidence: BaseConfidence, X: Table, n_rows: int) -> np.ndarray:
    """Call a user's `score_samples`, and raise unless it gives a valid score per row."""
    name = f"The output of {type(confidence).__name__}.score_samples"
    scores = check_scores(confidence.score_samples(X), name)
    if len(scores) != n_rows:
        raise ValueError(f"{name} has {len(scores)} values for {n_rows} rows.")
    return scores


class SubclassScorer(UsersScorer):
    """For a subclass of ours that replaces `score_samples`: all else is its parent's."""

    def __init__(self, confidence: Any, model: Model, schema: Schema) -> None:
        super().__init__(confidence, model, schema)
        self._surrogate = confidence._surrogate
        self._is_light = confidence._is_light

    def _assess(self, X: Table, thresholds: Thresholds | None = None) -> Assessment:
        """Take the subclass's scores, with its parent's predictions, causes and columns.

        `super().score_samples` works those out, but returns only scores. So the subclass is
        called on a copy that keeps them, and the model need not be asked twice.
        """
        model_input = for_model(self._schema, X)
        recorder = copy.copy(self.confidence)
        # Each call of `super().score_samples` appends its table and its assessment here.
        recorder._assessments = []
        scores = _checked_scores(recorder, model_input, count_rows(X))
        if not recorder._assessments:  # it never called super()
            return Assessment(ask_labels(self._model, model_input), scores)
        # The subclass may have passed other rows than these to `super()`.
        recorded = [
            assessment
            for table, assessment in recorder._assessments
            if table is model_input
        ]
        original = recorded[-1] if recorded else self.confidence._assess(X)

        # A score that the subclass has changed is no longer a distance. So the parent's
        # usual cause, such as "too close to call", gives way to "low confidence". A row's
        # cause is a position in `causes`, and the usual one is at 0.
        is_changed = scores != original.confidence
        has_usual_cause = original.cause_positions == 0
        causes = (*original.causes, LOW_CONFIDENCE)
        low_confidence_position = len(causes) - 1
        cause_positions = np.where(
            is_changed & has_usual_cause, low_confidence_position, original.cause_positions
        )
        # `found` marks the scores that rest on a counterfactual, as changed ones do not.
        found = None if original.found is None else original.found & ~is_changed
        return replace(
            original,
            confidence=scores,
            found=found,
            causes=causes,
            cause=cause_positions,
            meaning="" if is_changed.any() else original.meaning,  # an axis label
        )

    def _measure_classes(
        self, X: Table, classes: np.ndarray
    ) -> tuple[Assessment, np.ndarray]:
        """Return the subclass's assessment, with its parent's distance to each class.

        With two classes, the confidence is itself the distance to the other class. So there
        a score that the subclass has changed replaces the parent's distance.
        """
        if not self.confidence._measures_classes:  # the parent has no distance per class
            return super()._measure_classes(X, classes)
        original, distances = self.confidence._measure_classes(X, classes)
        assessment = self._assess(X)
        is_changed = assessment.confidence != original.confidence
        is_replaced = is_changed & (len(classes) == 2)
        return assessment, np.where(
            is_replaced[:, None], assessment.confidence[:, None], distances
        )

    def _factors(self, X: Table, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.confidence._factors(X, predictions)

    def _report(self, rows: Assessment) -> None:
        self.confidence._report(rows)
