"""The student's estimate of the distance to the boundary, at one query per row."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from .._calibration import Assessment
from .._reference import Batch
from .._student import estimate_distances
from .._table import Table, conform
from .._utils import atomic, warn
from ..models import ask_labels
from ._student_based import StudentConfidence

_FEW_ROWS = 10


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
    def fit(self, model: Any, X_reference: Table) -> "EstimatedDistance":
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

    def _assess(self, X: Table) -> Assessment:
        batch, scores = self._ask(X)
        return Assessment(batch.predictions, estimate_distances(scores, batch.labels))

    def _to_classes(self, X: Table, classes: np.ndarray) -> tuple[Assessment, np.ndarray]:
        batch, scores = self._ask(X)
        confidence = estimate_distances(scores, batch.labels)
        distances = np.full((len(scores), len(classes)), np.inf)
        for column, target in enumerate(
            pd.Index(batch.reference.classes).get_indexer(classes)
        ):
            if target >= 0:
                distances[:, column] = estimate_distances(scores, batch.labels, target)
        return Assessment(batch.predictions, confidence), distances
