"""Confidences that cost one query per row, since a student estimates the rest."""

from typing import cast

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from .._calibration._assessment import Assessment
from .._reference._batch import Batch
from .._student._estimate import estimate_distances
from .._student._student import Student
from .._table._encoded import conform
from .._utils._checks import warn
from .._utils._estimator import atomic
from .._utils._types import Model, Table
from ..distances._choose import fit_distance
from ..explainers._base import check_searchable
from ..explainers._boundary import BoundarySearch
from ..explainers._search import Search, student_of
from ..models._door import ask_bands, ask_labels, require_bands
from ..models._score import Bands
from ._base import DISTANCE, TOO_CLOSE, BaseConfidence
from ._using import BoundConfidence

_FEW_ROWS = 10
# How far the student may move a row: less than a grade's step, and a negligible
# share of a score's margin.
_WITHIN_GRADE, _WITHIN_SCORE = 0.98, 1e-10


class StudentConfidence(BaseConfidence):
    """Its `explainer` trains the student, and searches only to give reasons."""

    explainer_: BoundarySearch
    _takes_sparse, _is_light = False, True

    def __init__(self, explainer: BoundarySearch | None = None) -> None:
        self.explainer = explainer

    def score_samples(self, X: Table) -> np.ndarray:
        """Return each row's distance to another label."""
        check_is_fitted(self, "explainer_")
        reference = self.explainer_.reference_
        return BoundConfidence(self, reference.model).built_in_scores(reference.schema, X)

    @property
    def _student(self) -> Student:
        return cast(Student, student_of(self.explainer_))

    def _checked_explainer(self) -> BoundarySearch:
        """Return the `explainer` parameter, or its default."""
        if not isinstance(self.explainer, BoundarySearch | None):
            raise TypeError(
                "explainer must be a BoundarySearch, which trains the student; got "
                f"{self.explainer!r}. For reasons from another, pass it as the "
                "classifier's explainer."
            )
        return self.explainer or BoundarySearch()

    def _prepare_for_fit(self, X: Table, explainer: BoundarySearch) -> None:
        self.explainer = explainer if self.explainer is None else self._checked_explainer()
        check_searchable(self.explainer, X)

    def _search_for_reasons(self) -> Search:
        distance = fit_distance("learned", None, self.explainer_.reference_)
        return Search(self.explainer_, distance.using(self._student), self._student)


def _as_distances(predictions: np.ndarray, scores: np.ndarray) -> Assessment:
    return Assessment(predictions, scores, causes=(TOO_CLOSE,), meaning=DISTANCE)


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

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce.explainers import BoundarySearch
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> search = BoundarySearch(fit_queries=1000, random_state=0)
    >>> confidence = EstimatedDistance(search).fit(lambda X: X[:, 0] > 0, X)
    >>> near, far = confidence.score_samples([[0.1, 0.0], [2.0, 0.0]])
    >>> bool(near < far), confidence.fidelity_
    (True, 1.0)
    """

    @atomic
    def fit(self, model: Model, X_reference: Table) -> "EstimatedDistance":
        """Train the student on a model's labels, and warn if it cannot learn them."""
        explainer = clone(self._checked_explainer())
        explainer.fit(model, X_reference)
        self.explainer_ = explainer
        fidelity = self._student.fidelity
        self.fidelity_ = fidelity.agreement
        counts = np.bincount(explainer.reference_.labels)
        if (others := counts.sum() - counts.max()) < min(_FEW_ROWS, 0.02 * counts.sum()):
            warn(
                f"The model gives all but {others} of {counts.sum()} reference rows the "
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
        return self

    def _ask(self, X: Table) -> tuple[Batch, np.ndarray]:
        """Return the rows with the model's labels, and the student's scores."""
        reference = self.explainer_.reference_
        predictions = ask_labels(reference.model, conform(reference.schema, X))
        batch = Batch(reference, X, predictions=predictions)
        return batch, self._student.blended_scores(batch.codes)

    def _assess_rows(self, X: Table) -> Assessment:
        batch, scores = self._ask(X)
        return _as_distances(batch.predictions, estimate_distances(scores, batch.labels))

    def _assess_classes(
        self, X: Table, classes: np.ndarray
    ) -> tuple[Assessment, np.ndarray]:
        batch, scores = self._ask(X)
        confidence = estimate_distances(scores, batch.labels)
        distances = np.full((len(scores), len(classes)), np.inf)
        for column, target in enumerate(
            pd.Index(batch.reference.classes).get_indexer(classes)
        ):
            if target >= 0:
                distances[:, column] = estimate_distances(scores, batch.labels, target)
        return _as_distances(batch.predictions, confidence), distances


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

    @atomic
    def fit(self, model: Model, X_reference: Table) -> "ScoreMargin":
        """Train the student on the bands of a `ScoreModel`."""
        require_bands(model)
        self.explainer_ = clone(self._checked_explainer())
        self.explainer_.fit(model, X_reference)
        return self

    def _ask(self, X: Table) -> tuple[Bands, np.ndarray]:
        """Return the rows' bands, and what the student adds to their distances."""
        reference = self.explainer_.reference_
        bands = ask_bands(reference.model, conform(reference.schema, X))
        batch = Batch(reference, X, predictions=bands.labels)
        depth = estimate_distances(self._student.blended_scores(batch.codes), batch.labels)
        share = depth / (1 + depth)
        if reference.model.order is not None:
            return bands, _WITHIN_GRADE * (share - 0.5)
        return bands, _WITHIN_SCORE * share * np.where(
            bands.margins > 0, bands.margins, 1e-10
        )

    def _assess_rows(self, X: Table) -> Assessment:
        bands, nudges = self._ask(X)
        return _as_distances(bands.labels, bands.margins + nudges)

    def _assess_classes(
        self, X: Table, classes: np.ndarray
    ) -> tuple[Assessment, np.ndarray]:
        bands, nudges = self._ask(X)
        distances = [
            bands.distances[:, bands.names == label].min(axis=1, initial=np.inf) + nudges
            for label in classes
        ]
        return _as_distances(bands.labels, bands.margins + nudges), np.column_stack(
            distances
        )
