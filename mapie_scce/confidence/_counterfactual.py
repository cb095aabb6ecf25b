"""The distance to counterfactuals as the confidence."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from .._calibration import Assessment
from .._reference import Batch, report_unstable
from .._student import Student
from .._table import Table
from .._utils import atomic, check_option, overrides, warn
from ..distances import LatentDistance, check_metric, fit_distance
from ..explainers import (
    ILS,
    BaseExplainer,
    BoundarySearch,
    check_explainer_type,
    check_searchable,
)
from ._aggregation import AGGREGATIONS, aggregate, bound_scores
from ._base import BaseConfidence
from ._capabilities import Capabilities, Thresholds
from ._measured_search import MeasuredSearch
from ._scorer import score_in_chunks

_SCORE_OF_MISSING = {"lowest": 0.0, "highest": np.inf, "raise": 0.0}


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

    _ignores_override = False  # true of files saved before overrides were obeyed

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
    def fit(self, model: Any, X_reference: Table) -> "CounterfactualDistance":
        """Fit the explainer and the distance, from a trained model's labels."""
        self._check_params()
        explainer = BoundarySearch() if self.explainer is None else clone(self.explainer)
        explainer.fit(model, X_reference)
        search, metric = explainer.__capabilities__(), self.metric
        if self.space == "latent":
            metric = "gower"  # unused: the latent space is the explainer's
        self.explainer_, self._ignores_override = explainer, False
        self._distance = fit_distance(metric, self.metric_params, search.reference)
        self._student = None
        if metric == "learned" and search.student is None:
            self._student = Student(Batch.for_probing(search.reference))
        return self

    def score_samples(self, X: Table) -> np.ndarray:
        """Return each row's aggregated distance to its counterfactuals."""
        check_is_fitted(self, "explainer_")
        return score_in_chunks(self, self.explainer_.reference_, self._assess, X)

    def __capabilities__(self) -> Capabilities:
        return Capabilities(
            prepare=self._prepare,
            assess=None if self._is_overridden else self._assess,
            stop_early=None if self._is_overridden else self._stop_early,
            class_margins=self._class_margins,
            report=self._report,
            is_distance=not self._is_overridden,
            search=self._measured_search,
        )

    @property
    def _is_overridden(self) -> bool:
        replaced = overrides(self, CounterfactualDistance, "score_samples")
        return replaced and not self._ignores_override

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

    def _prepare(self, X: Table) -> None:
        self._check_params()
        if self.explainer is None:
            self.explainer = BoundarySearch()
        check_searchable(self.explainer, X)

    def _measured_search(self) -> MeasuredSearch:
        search = self.explainer_.__capabilities__()
        student = search.student or self._student
        distance = self._distance.using(student)
        if self.space == "latent" and search.latent_space:
            distance = LatentDistance(search.latent_space, self.metric, self.metric_params)
        return MeasuredSearch(search, distance, student)

    def _assess(self, X: Table) -> Assessment:
        return self._assess_batch(Batch(self.explainer_.reference_, X))

    def _assess_batch(self, batch: Batch) -> Assessment:
        found, distances = self._measured_search().run(batch)
        scores = aggregate(distances, found.source, len(batch.codes), self.aggregation)
        return self._assessment(batch, scores, unstable=found.rechecked(batch))

    def _stop_early(self, X: Table, thresholds: Thresholds) -> Assessment:
        search = self._measured_search()
        batch = Batch(search.reference, X)
        if search.explainer.start is None or not search.distance.monotone:
            return self._assess_batch(batch)
        paths = search.explainer.start(batch)
        scores = bound_scores(
            paths,
            functools.partial(search.measure, batch),
            self.aggregation,
            thresholds(batch.predictions),
        )
        return self._assessment(
            batch, scores, unstable=batch.find_unstable(paths.best, paths.source)
        )

    def _class_margins(self, X: Table, classes: np.ndarray) -> Assessment:
        batch = Batch(self.explainer_.reference_, X)
        if self._is_overridden:
            rows = Assessment(batch.predictions, np.asarray(self.score_samples(X), float))
        else:
            rows = self._assess_batch(batch)
        distances = np.full((len(rows), len(classes)), np.inf)
        known = batch.reference.classes.tolist()
        for column, label in enumerate(classes.tolist()):
            if label in known:
                # With two classes, the search for any other label was the search for this.
                aimed = rows
                if len(classes) > 2:
                    aimed = self._assess_batch(batch.aimed_at(known.index(label)))
                failed = False if aimed.failed is None else aimed.failed
                distances[:, column] = np.where(failed, np.inf, aimed.confidence)
        own = batch.predictions[:, None] == classes
        distances = np.where(own, -rows.confidence[:, None], distances)
        return replace(rows, class_distances=distances)

    def _assessment(self, batch: Batch, scores: np.ndarray, **more: Any) -> Assessment:
        failed = np.isnan(scores)
        scores = np.where(failed, _SCORE_OF_MISSING[self.on_missing], scores)
        return Assessment(
            batch.predictions, scores, failed, search_error=batch.search_errors, **more
        )

    def _report(self, rows: Assessment) -> None:
        if rows.unstable is not None:
            report_unstable(rows.unstable)
        if rows.failed is None or not rows.failed.any():
            return
        problem = self.explainer_.__capabilities__().describe_failures(
            rows.failed, rows.search_error
        )
        if self.on_missing == "raise":
            raise ValueError(f"{problem} Or set on_missing='lowest' to reject them.")
        warn(f"{problem} Their confidence is {_SCORE_OF_MISSING[self.on_missing]:g}.")
