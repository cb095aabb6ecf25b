"""Confidences that cost one query per row, since a student estimates the rest.

A *query* is one row put to the model. The *student* is a small imitation of the model,
which the explainer trains on the model's labels. A *band* is the range of a `ScoreModel`'s
scores or grades between two cutoffs, and has one label.
"""

import functools
from functools import cached_property

import numpy as np

from .._calibration._assessment import Assessment
from .._imitation._batch import Batch
from .._imitation._reference import TrainingSet
from .._imitation._student import estimate_distances
from .._reasons._tables import TableSurrogate
from .._table._encoded import for_model
from .._utils._checks import warn
from .._utils._types import Model, Table
from ..explainers._boundary import BoundarySearch
from ..models._query import ask_bands, ask_labels, require_bands
from ..models._score import Bands
from ._base import Thresholds, as_distances, distances_by_class
from ._counterfactual import SearchingConfidence

# The rows outside the commonest label are too few if they are below both of these.
_FEW_ROWS = 10
_FEW_SHARE = 0.02

# The range of a grade's tie-breaker, in steps. It is just under 1, so that rows of
# different grades can neither tie nor swap places.
_GRADE_TIEBREAK_RANGE = 0.98
# The limit of a score's tie-breaker, as a share of the row's margin.
_SCORE_TIEBREAK_SHARE = 1e-10
_MARGIN_ON_CUTOFF = 1e-10  # stands in for a margin of 0


class StudentConfidence(SearchingConfidence):
    """Base of the confidences that score rows with the student.

    The `explainer` trains the student. Its search runs only when a reason is asked for.
    """

    _is_light = True

    def __init__(self, explainer: BoundarySearch | None = None) -> None:
        self.explainer = explainer

    def _check_params(self) -> None:
        if not isinstance(self.explainer, BoundarySearch | None):
            raise TypeError(
                "explainer must be a BoundarySearch, which trains the student; got "
                f"{self.explainer!r}. For reasons from another, pass it as the "
                "classifier's explainer."
            )

    @cached_property
    def _surrogate(self) -> TableSurrogate:
        """The explainer, its student and the learned distance, from which reasons come."""
        return TableSurrogate.learned(self.explainer_)

    def _student_scores(
        self, X: Table, predictions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the student's scores, and the column there of each row's prediction.

        The scores are (n_rows, n_classes). A prediction that the model never gave at fit
        gets a position past the last column.
        """
        batch = Batch(self.explainer_.reference_, X, predictions=predictions)
        # The batch holds the rows as floats, and the predictions as class positions. The
        # scores are a blend of the student's parts: a smooth model, and boosted trees.
        scores = self.explainer_._student.blended_scores(batch.codes)
        return scores, batch.labels


class EstimatedDistance(StudentConfidence):
    """How far a row is from another label, as an imitation of the model estimates it.

    `fit` trains that imitation, the student, on the model's labels. After that a row
    costs one query, for its own label, and a search is run only to give a reason. The
    score is in units of a typical row's margin. It is lowest where the student expects
    another label than the model gave, and 0 for a label that `fit` never saw.

    Parameters
    ----------
    explainer : BoundarySearch, default=None
        Trains the student, within its `fit_queries`, and finds the reasons. By default,
        `BoundarySearch()`.

    Attributes
    ----------
    explainer_ : BoundarySearch
        The fitted clone of `explainer`.
    fidelity_ : float
        The student's agreement with the model, on reference rows that it did not train on.

    See Also
    --------
    CounterfactualDistance : Measures the distance, with a search for every row.
    OutcomeConfidence : Also learns from true labels.

    Notes
    -----
    `fit` warns if the student cannot tell the model's classes apart, or if fewer than 10
    rows get another label than the commonest. Where a model combines hard cutoffs, the
    student still finds the closest rows, but `CounterfactualDistance` orders the others
    better.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce import EstimatedDistance
    >>> from mapie_scce.explainers import BoundarySearch
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> search = BoundarySearch(fit_queries=1000, random_state=0)
    >>> confidence = EstimatedDistance(search).fit(lambda X: X[:, 0] > 0, X)
    >>> near, far = confidence.score_samples([[0.1, 0.0], [2.0, 0.0]])
    >>> bool(near < far), confidence.fidelity_
    (True, 1.0)
    """

    def _fit_on_training_set(self, model: Model, data: TrainingSet) -> None:
        """Train the student on a model's labels, and warn if it cannot learn them."""
        super()._fit_on_training_set(model, data)
        # How well the student agrees with the model, on rows that it did not train on.
        fidelity = self.explainer_._student.fidelity
        self.fidelity_ = fidelity.agreement
        counts = np.bincount(self.explainer_.reference_.labels)  # rows per predicted label
        n_others = counts.sum() - counts.max()
        if n_others < min(_FEW_ROWS, _FEW_SHARE * counts.sum()):
            warn(
                f"The model gives all but {n_others} of {counts.sum()} reference rows the "
                "same label. That shows little of its boundary, so the estimates may be "
                "poor. Pass more rows, or use OutcomeConfidence with true labels."
            )
        elif fidelity.is_poor:
            warn(
                "The student cannot imitate the model, so its estimates say little. Its "
                f"fidelity_ is {fidelity.agreement:.0%}, and always giving the commonest "
                f"label has {fidelity.by_guessing:.0%}. Pass more reference rows, raise "
                "fit_queries, or use CounterfactualDistance, which asks the model."
            )

    def _assess(self, X: Table, thresholds: Thresholds | None = None) -> Assessment:
        predictions = ask_labels(self._model, for_model(self._schema, X))
        return self._assess_predicted(X, predictions)

    def _assess_predicted(self, X: Table, predictions: np.ndarray) -> Assessment:
        """Estimate each row's distance to another label than its known prediction."""
        scores, predicted_columns = self._student_scores(X, predictions)
        distances = estimate_distances(scores, predicted_columns)
        return as_distances(predictions, distances)

    def _measure_classes(
        self, X: Table, classes: np.ndarray
    ) -> tuple[Assessment, np.ndarray]:
        """Return the assessment, and the estimated distances, as (n_rows, n_classes)."""
        predictions = ask_labels(self._model, for_model(self._schema, X))
        scores, predicted_columns = self._student_scores(X, predictions)
        # `estimate(k)` gives the distances to the student's class k, and `estimate()` those
        # to any label but the row's prediction.
        estimate = functools.partial(estimate_distances, scores, predicted_columns)
        student_classes = self._surrogate.classes()
        distances = distances_by_class(estimate, student_classes, classes, len(predictions))
        return as_distances(predictions, estimate()), distances


class ScoreMargin(StudentConfidence):
    """How far a `ScoreModel`'s score or grade is from the nearest cutoff.

    A row costs one query. The confidence is in the score's own points. For grades it is
    in steps: from 0 to 1 for the grades on either side of a cutoff, from 1 to 2 for the
    next ones, and so on. A student of the bands orders rows that are equally far.

    Parameters
    ----------
    explainer : BoundarySearch, default=None
        Trains the student, within its `fit_queries`, and finds the reasons. By default,
        `BoundarySearch()`.

    Attributes
    ----------
    explainer_ : BoundarySearch
        The fitted clone of `explainer`.

    See Also
    --------
    ScoreModel : Holds the model and the cutoffs.
    EstimatedDistance : For a model that gives only labels.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce import ScoreMargin, ScoreModel
    >>> X = np.random.default_rng(0).integers(300, 850, size=(200, 2))
    >>> policy = ScoreModel(lambda X: X[:, 0], cutoffs=[620])
    >>> ScoreMargin().fit(policy, X).score_samples([[617, 500], [700, 500]]).round(3)
    array([ 3., 80.])
    """

    def _fit_on_training_set(self, model: Model, data: TrainingSet) -> None:
        require_bands(model)  # raises unless it is a `ScoreModel`
        super()._fit_on_training_set(model, data)

    def _ask(self, X: Table) -> tuple[Bands, np.ndarray]:
        """Return where the rows lie among the bands, and a tie-breaker for each row.

        A row's *margin* is its distance to the nearest cutoff, and many rows can have the
        same one. The tie-breaker is added to the margin, and is larger where the student
        puts the row further from another label. It is less than half a grade's step either
        way, or a negligible share of a score's margin.
        """
        bands = ask_bands(self._model, for_model(self._schema, X))
        student_scores, predicted_columns = self._student_scores(X, bands.labels)
        estimates = estimate_distances(student_scores, predicted_columns)
        squashed = estimates / (1 + estimates)  # in the same order, but within [0, 1)
        gives_grades = self._model.order is not None  # `order` lists the grades
        if gives_grades:  # their margins are 0.5, 1.5, ...
            return bands, _GRADE_TIEBREAK_RANGE * (squashed - 0.5)
        # A row exactly on a cutoff has no margin to take a share of, so lend it a tiny one.
        positive_margins = np.where(bands.margins > 0, bands.margins, _MARGIN_ON_CUTOFF)
        return bands, _SCORE_TIEBREAK_SHARE * squashed * positive_margins

    def _assess(self, X: Table, thresholds: Thresholds | None = None) -> Assessment:
        bands, tiebreaks = self._ask(X)
        return as_distances(bands.labels, bands.margins + tiebreaks)

    def _measure_classes(
        self, X: Table, classes: np.ndarray
    ) -> tuple[Assessment, np.ndarray]:
        """Return the assessment, and the distances to each class, as (n_rows, n_classes).

        `bands.distances` is (n_rows, n_bands). Several bands can share a label, and then
        the nearest counts. A class with no band is infinitely far.
        """
        bands, tiebreaks = self._ask(X)
        distances = []
        for label in classes:
            has_label = bands.names == label  # `names` holds the label of each band
            to_nearest_band = bands.distances[:, has_label].min(axis=1, initial=np.inf)
            distances.append(to_nearest_band + tiebreaks)
        assessment = as_distances(bands.labels, bands.margins + tiebreaks)
        return assessment, np.column_stack(distances)
