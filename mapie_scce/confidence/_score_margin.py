"""The distance from a vendor's score or grade to the user's nearest cutoff."""

from typing import Any

import numpy as np
from sklearn.base import clone

from .._calibration import Assessment
from .._reference import Batch
from .._student import estimate_distances
from .._table import Table, conform
from .._utils import atomic
from ..models import Bands, ask_bands, require_bands
from ._student_based import StudentConfidence

# How far the student may move a row: less than a grade's step, and a negligible
# share of a score's margin.
_WITHIN_GRADE, _WITHIN_SCORE = 0.98, 1e-10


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
    def fit(self, model: Any, X_reference: Table) -> "ScoreMargin":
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
        place = depth / (1 + depth)
        if reference.model.order is not None:
            return bands, _WITHIN_GRADE * (place - 0.5)
        return bands, _WITHIN_SCORE * place * np.where(
            bands.margins > 0, bands.margins, 1e-10
        )

    def _assess(self, X: Table) -> Assessment:
        bands, nudges = self._ask(X)
        return Assessment(bands.labels, bands.margins + nudges)

    def _to_classes(self, X: Table, classes: np.ndarray) -> tuple[Assessment, np.ndarray]:
        bands, nudges = self._ask(X)
        distances = [
            bands.distances[:, bands.names == label].min(axis=1, initial=np.inf) + nudges
            for label in classes
        ]
        return Assessment(bands.labels, bands.margins + nudges), np.column_stack(distances)
