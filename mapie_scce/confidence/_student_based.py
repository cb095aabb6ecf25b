"""What the confidences that ask once per row, and keep a student, share."""

from abc import abstractmethod
from typing import cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._calibration import Assessment
from .._student import Student
from .._table import Table
from .._utils import overrides
from ..distances import fit_distance
from ..explainers import BoundarySearch, check_searchable
from ._base import BaseConfidence
from ._capabilities import Capabilities
from ._measured_search import MeasuredSearch
from ._scorer import score_in_chunks


class StudentConfidence(BaseConfidence):
    """Its `explainer` trains the student, and searches only to give reasons."""

    explainer_: BoundarySearch
    _takes_sparse = False

    def __init__(self, explainer: BoundarySearch | None = None) -> None:
        self.explainer = explainer

    @abstractmethod
    def _assess(self, X: Table) -> Assessment: ...

    @abstractmethod
    def _to_classes(self, X: Table, classes: np.ndarray) -> tuple[Assessment, np.ndarray]:
        """Return the assessment, and each row's distance to each of these classes."""

    def score_samples(self, X: Table) -> np.ndarray:
        """Return each row's distance to another label."""
        check_is_fitted(self, "explainer_")
        return score_in_chunks(self, self.explainer_.reference_, self._assess, X)

    def __capabilities__(self) -> Capabilities:
        return Capabilities(
            prepare=self._prepare,
            assess=None if self._is_overridden else self._assess,
            class_margins=self._class_margins,
            is_light=True,
            is_distance=not self._is_overridden,
            search=self._measured_search,
        )

    @property
    def _is_overridden(self) -> bool:
        return overrides(self, StudentConfidence, "score_samples")

    @property
    def _student(self) -> Student:
        return cast(Student, self.explainer_.__capabilities__().student)

    def _checked_explainer(self) -> BoundarySearch:
        if not isinstance(self.explainer, BoundarySearch | None):
            raise TypeError(
                "explainer must be a BoundarySearch, which trains the student; got "
                f"{self.explainer!r}. For reasons from another, pass it as the "
                "classifier's explainer."
            )
        return self.explainer or BoundarySearch()

    def _prepare(self, X: Table) -> None:
        self.explainer = self._checked_explainer()
        check_searchable(self.explainer, X)

    def _measured_search(self) -> MeasuredSearch:
        search = self.explainer_.__capabilities__()
        distance = fit_distance("learned", None, search.reference).using(search.student)
        return MeasuredSearch(search, distance, search.student)

    def _class_margins(self, X: Table, classes: np.ndarray) -> Assessment:
        rows, distances = self._to_classes(X, classes)
        confidence = rows.confidence
        if self._is_overridden:
            confidence = np.asarray(self.score_samples(X), dtype=float)
            if len(classes) == 2:
                distances[:] = confidence[:, None]
        own = rows.prediction[:, None] == classes
        distances = np.where(own, -confidence[:, None], distances)
        return Assessment(rows.prediction, confidence, class_distances=distances)
