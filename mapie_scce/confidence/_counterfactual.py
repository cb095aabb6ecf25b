"""The distance to counterfactuals as the confidence."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from .._calibration._assessment import Assessment, Cause
from .._reference._batch import Batch
from .._reference._rows import report_unstable
from .._student._student import Student
from .._utils._checks import check_option, warn
from .._utils._estimator import atomic
from .._utils._types import Model, Table
from ..distances._choose import check_metric, fit_distance
from ..distances._latent import LatentDistance
from ..explainers._base import (
    BaseExplainer,
    check_explainer_type,
    check_searchable,
    constraints_of,
)
from ..explainers._boundary import BoundarySearch
from ..explainers._ils import ILS
from ..explainers._search import Search, latent_space_of, student_of
from ._aggregation import AGGREGATIONS, aggregate, bound_scores
from ._base import DISTANCE, TOO_CLOSE, BaseConfidence, Thresholds
from ._text import TextDistance, is_text_alone
from ._using import BoundConfidence, prepare_confidence

_SCORE_OF_MISSING = {"lowest": 0.0, "highest": np.inf, "raise": 0.0}
_CAUSES = (TOO_CLOSE, Cause("no_counterfactual", "confidence unknown"))


class CounterfactualDistance(BaseConfidence):
    """How far a row is from the nearest inputs that get another label.

    Parameters
    ----------
    explainer : BaseExplainer, default=None
        Finds the counterfactuals. By default, `BoundarySearch()`.
    metric : str or callable, default="learned"
        "learned" weighs each change by its effect on the model's labels. "l1", "l2",
        "sqeuclidean", "chebyshev", "cosine", "braycurtis", "mae", "minkowski",
        "wasserstein" and a callable take two arrays of paired, standardised rows.
        "gower" scales numbers by their range, and counts changed categories.
    metric_params : dict, default=None
        `"weights"`, one per column or a dict by column, and `"p"` for "minkowski"
        (3 by default). A callable gets every key but "weights" as a keyword.
    space : {"input", "latent"}, default="input"
        Where to measure. "latent" needs `ILS`, whose own distance is the cosine:
        that is what "learned" means there.
    aggregation : {"min", "mean", "max"}, default="mean"
        How a row's distances become one number.
    on_missing : {"lowest", "highest", "raise"}, default="lowest"
        For a row with no counterfactual: confidence 0, infinity, or an error. The
        first two warn, with the count.

    Attributes
    ----------
    explainer_ : BaseExplainer
        The fitted clone of `explainer`.

    See Also
    --------
    EstimatedDistance : Estimates it, at one query per row.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce.explainers import BoundarySearch
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> search = BoundarySearch(random_state=0)
    >>> confidence = CounterfactualDistance(search).fit(lambda X: X[:, 0] > 0, X)
    >>> near, far = confidence.score_samples([[0.1, 0.0], [2.0, 0.0]])
    >>> bool(near < far)
    True
    """

    _ignores_override = False  # true where a saved threshold rests on our own scores

    _takes_sparse = False

    def __init__(
        self,
        explainer: BaseExplainer | None = None,
        *,
        metric: str | Callable[..., Any] = "learned",
        metric_params: Mapping[str, Any] | None = None,
        space: str = "input",
        aggregation: str = "mean",
        on_missing: str = "lowest",
    ) -> None:
        self.explainer = explainer
        self.metric = metric
        self.metric_params = metric_params
        self.space = space
        self.aggregation = aggregation
        self.on_missing = on_missing

    @atomic
    def fit(self, model: Model, X_reference: Table) -> "CounterfactualDistance":
        """Fit the explainer and the distance, from a trained model's labels."""
        self._check_params()
        explainer = BoundarySearch() if self.explainer is None else clone(self.explainer)
        explainer.fit(model, X_reference)
        reference, metric = explainer.reference_, self.metric
        if self.space == "latent":
            metric = "gower"  # unused: the latent space is the explainer's
        self.explainer_, self._ignores_override = explainer, False
        self._distance = fit_distance(metric, self.metric_params, reference)
        self._student = None
        if metric == "learned" and student_of(explainer) is None:
            self._student = Student(Batch.for_probing(reference))
        return self

    def score_samples(self, X: Table) -> np.ndarray:
        """Return each row's aggregated distance to its counterfactuals."""
        check_is_fitted(self, "explainer_")
        reference = self.explainer_.reference_
        return BoundConfidence(self, reference.model).built_in_scores(reference.schema, X)

    def _check_params(self) -> None:
        check_explainer_type(self.explainer)
        check_metric(self.metric, self.metric_params)
        check_option(self.space, "space", ("input", "latent"))
        check_option(self.aggregation, "aggregation", AGGREGATIONS)
        check_option(self.on_missing, "on_missing", _SCORE_OF_MISSING)
        if self.space == "latent" and not isinstance(self.explainer, ILS):
            raise ValueError(
                "space='latent' needs an explainer with a latent space. Pass "
                "explainer=ILS(), or keep space='input'."
            )
        if self.space == "latent" and "weights" in (self.metric_params or {}):
            raise ValueError(
                "Column weights have no meaning with space='latent', whose axes mix the "
                "columns. Drop them, or use space='input'."
            )

    def _prepare_for_fit(self, X: Table, explainer: BoundarySearch) -> None:
        self._check_params()
        if self.explainer is None:
            self.explainer = explainer
        check_searchable(self.explainer, X)

    def _search_for_reasons(self) -> Search:
        student = student_of(self.explainer_) or self._student
        distance = self._distance.using(student)
        if self.space == "latent" and (space := latent_space_of(self.explainer_)):
            distance = LatentDistance(space, self.metric, self.metric_params)
        return Search(self.explainer_, distance, student)

    def _assess_rows(self, X: Table) -> Assessment:
        return self._assess_batch(Batch(self.explainer_.reference_, X))

    def _assess_batch(self, batch: Batch) -> Assessment:
        """Run the full search, and aggregate each row's distances."""
        search = self._search_for_reasons()
        found = search.find(batch)
        distances = search.measure(batch, found.points, found.source)
        scores = aggregate(distances, found.source, len(batch.codes), self.aggregation)
        return self._assessment(batch, scores, found.rechecked(batch))

    def _assess_against(self, X: Table, thresholds: Thresholds) -> Assessment:
        search = self._search_for_reasons()
        batch = Batch(search.reference, X)
        if (paths := search.start(batch)) is None:
            return self._assess_batch(batch)
        measure = functools.partial(search.measure, batch)
        scores = bound_scores(
            paths, measure, self.aggregation, thresholds(batch.predictions)
        )
        return self._assessment(
            batch, scores, batch.find_unstable(paths.best, paths.source)
        )

    def _assess_classes(
        self, X: Table, classes: np.ndarray
    ) -> tuple[Assessment, np.ndarray]:
        batch = Batch(self.explainer_.reference_, X)
        rows = self._assess_batch(batch)
        distances = np.full((len(rows), len(classes)), np.inf)
        known = batch.reference.classes.tolist()
        for column, label in enumerate(classes.tolist()):
            if label in known:
                # With two classes, the search for any other label was the search for this.
                aimed = rows
                if len(classes) > 2:
                    aimed = self._assess_batch(batch.aimed_at(known.index(label)))
                distances[:, column] = np.where(
                    np.asarray(aimed.failed), np.inf, aimed.confidence
                )
        return rows, distances

    def _assessment(
        self, batch: Batch, scores: np.ndarray, unstable: np.ndarray
    ) -> Assessment:
        """`scores` are NaN where the search found nothing."""
        failed = np.isnan(scores)
        return Assessment(
            batch.predictions,
            np.where(failed, _SCORE_OF_MISSING[self.on_missing], scores),
            found=~failed,
            failed=failed,
            search_error=batch.search_errors,
            unstable=unstable,
            causes=_CAUSES,
            cause=failed.astype(np.int8),
            meaning=DISTANCE,
        )

    def _report_on(self, rows: Assessment) -> None:
        if rows.unstable is not None:
            report_unstable(rows.unstable)
        if rows.failed is None or not rows.failed.any():
            return
        problem = self._search_for_reasons().describe_failures(
            rows.failed, rows.search_error
        )
        if self.on_missing == "raise":
            raise ValueError(f"{problem} Or set on_missing='lowest' to reject them.")
        warn(f"{problem} Their confidence is {_SCORE_OF_MISSING[self.on_missing]:g}.")


def or_default(confidence: BaseConfidence | None, X: Table) -> BaseConfidence:
    """Return what a `confidence` parameter stands for: by default, the paper's distance."""
    if confidence is not None:
        return confidence
    return TextDistance() if is_text_alone(X) else CounterfactualDistance()


def prepare_with_explainer(
    confidence: BaseConfidence, explainer: BaseExplainer | None, X: Table, seed: int
) -> tuple[BaseConfidence, BaseConfidence | None]:
    """Prepare a classifier's confidence, and a search for reasons if it needs another.

    The classifier's `explainer` binds a confidence that names none of its own. A
    `BoundarySearch` with limits serves both, so that one fit stays within its cap. Any
    other lends its constraints.
    """
    if explainer is None:
        return prepare_confidence(confidence, X, seed), None
    for_reasons = prepare_confidence(CounterfactualDistance(explainer), X, seed)
    constraints = constraints_of(explainer)
    is_shared = isinstance(explainer, BoundarySearch) and (
        constraints.are_given or explainer.fit_queries is not None
    )
    offered = clone(explainer) if is_shared else BoundarySearch(**constraints._asdict())
    confidence = prepare_confidence(confidence, X, seed, explainer=offered)
    is_taken = any(value is offered for value in confidence.get_params().values())
    return confidence, None if is_shared and is_taken else for_reasons
