"""What a confidence is: two methods, and the optional ones that the protocols list.

The optional methods are underscored, since they are no public API. `_using.py` is their
one caller. Those that return an `Assessment` take one chunk of rows, and never warn,
because they may run in another process.
"""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterable
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from .._calibration._assessment import Assessment, Cause
from .._saving._saved import Saved
from .._text._student import TextReader
from .._utils._types import Model, Table
from ..explainers._boundary import BoundarySearch
from ..explainers._search import Search

# From the rows' predictions to the thresholds that their confidences must reach.
Thresholds: TypeAlias = Callable[[np.ndarray], np.ndarray]

TOO_CLOSE = Cause(
    "ambiguous",
    "too close to call",
    chances=(0.4, 0.6),
    mild_heading="not sure enough",
)
DISTANCE = "distance to another label"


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
    _is_light = False  # whether a row takes so little work that chunks should be large

    @abstractmethod
    def fit(self, model: Model, X_reference: Table) -> "BaseConfidence":
        """Learn from a trained model and from rows that will not be used to calibrate."""

    @abstractmethod
    def score_samples(self, X: Table) -> np.ndarray:
        """Return the confidence of each row."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags


@runtime_checkable
class Prepares(Protocol):
    def _prepare_for_fit(self, X: Table, explainer: BoundarySearch) -> None:
        """Refuse what cannot work, and fill in default parts so that they can be seeded.

        This runs before the model is fitted. Take `explainer` if the user named none.
        """


@runtime_checkable
class Assesses(Protocol):
    def _assess_rows(self, X: Table) -> Assessment:
        """Return the predictions and scores in one go, with any causes and columns.

        The class's `score_samples` then returns `BoundConfidence.built_in_scores`.
        """


@runtime_checkable
class StopsEarly(Protocol):
    def _assess_against(self, X: Table, thresholds: Thresholds) -> Assessment:
        """As `_assess_rows`, but a score need only be on its side of the threshold."""


@runtime_checkable
class MeasuresClasses(Protocol):
    def _assess_classes(
        self, X: Table, classes: np.ndarray
    ) -> tuple[Assessment, np.ndarray]:
        """Return the assessment, and each row's distance to each of these classes."""


@runtime_checkable
class Reports(Protocol):
    def _report_on(self, rows: Assessment) -> None:
        """Warn or raise, once for all chunks, about what the assessment met."""


@runtime_checkable
class Searches(Protocol):
    def _search_for_reasons(self) -> Search | None:
        """Return the search that finds the changes shown in reasons."""


@runtime_checkable
class HasFactors(Protocol):
    def _factors_of(
        self, X: Table, predictions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how far each cell speaks for the prediction, and each row's rival label.

        The cells are in the table's order. It is called for the rows whose `Cause` has
        `factors_from`.
        """


@runtime_checkable
class LearnsOutOfFold(Protocol):
    def _fit_in_groups(
        self, model: Model, X: Table, y: np.ndarray, groups: np.ndarray | None
    ) -> None:
        """As `fit`, with the rows of each group on one side of every fold."""

    def _fit_out_of_fold(
        self,
        model: Model,
        X: Table,
        y: np.ndarray,
        groups: np.ndarray | None,
        folds: Iterable[tuple[Model, np.ndarray]],
    ) -> None:
        """Fit to a model that has seen these rows.

        `folds` yields copies of it, each with the positions of labelled rows that it has
        not.
        """


@runtime_checkable
class ReadsText(Protocol):
    def _text_reader(self) -> TextReader | None:
        """Return what reads the rows' words, for reasons and for the models of outcomes."""
