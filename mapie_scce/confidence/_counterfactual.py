"""The distance to counterfactuals as the confidence."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from .._chunks import join, map_chunks
from .._estimator import atomic, check_option
from .._messages import warn
from .._reference import Batch, Domain, report_unstable
from .._table import Schema, Table, refuse_sparse
from ..distances._choose import check_metric, fit_distance
from ..explainers import BaseExplainer, BoundarySearch
from ..explainers._result import Found
from ._aggregation import AGGREGATIONS, aggregate, bound_scores
from ._base import BaseConfidence, Evidence, Thresholds
from ._latent import check_latent, latent_distances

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
        self.explainer_ = explainer
        self._distance = fit_distance(
            "gower" if self.space == "latent" else self.metric,
            self.metric_params,
            Batch.for_probing(explainer.reference_, X_reference),
            getattr(explainer, "_student", None),
        )
        return self

    def score_samples(self, X: Table) -> np.ndarray:
        """Return each row's aggregated distance to its counterfactuals."""
        evidence = self._map(_assess_chunk, X)
        self._report(evidence)
        return evidence["confidence"]

    def _check_params(self) -> None:
        if not isinstance(self.explainer, BaseExplainer | None):
            raise TypeError(
                "explainer must be an instance of a BaseExplainer, such as "
                f"BoundarySearch(); got {self.explainer!r}."
            )
        check_metric(self.metric, self.metric_params)
        check_option(self.space, "space", ("input", "latent"))
        check_option(self.aggregation, "aggregation", AGGREGATIONS)
        check_option(self.on_missing, "on_missing", _SCORE_OF_MISSING)
        if self.space == "latent":
            check_latent(self.explainer, self.metric_params)

    def _check_table(self, schema: Schema, X: Table) -> None:
        """Refuse a table that cannot be searched, before a model is fitted on it."""
        refuse_sparse(X)
        if self.explainer is not None:
            Domain(schema, self.explainer.immutable, self.explainer.bounds)

    def _workers(self, n_jobs: int | None, verbose: int) -> dict[str, Any]:
        return {
            "chunk_rows": self.explainer_._chunk_rows,
            "n_jobs": self.explainer_.n_jobs if n_jobs is None else n_jobs,
            "verbose": verbose or self.explainer_.verbose,
        }

    def _map(
        self, function: Callable[..., Evidence], X: Table, n_jobs: int | None = None
    ) -> Evidence:
        check_is_fitted(self, "explainer_")
        X = self.explainer_.reference_.schema.align(X, type(self).__name__)
        return join(map_chunks(function, self, X, **self._workers(n_jobs, 0)))

    def _assess(
        self, model: Any, X: Table, thresholds: Thresholds | None = None
    ) -> Evidence:
        explainer = self.explainer_
        batch = Batch(explainer.reference_, X)
        can_stop_early = isinstance(explainer, BoundarySearch) and self._distance.monotone
        if thresholds is None or not can_stop_early or explainer.device is not None:
            return self._search(batch)[0]
        scores = bound_scores(
            explainer._start(batch),
            functools.partial(self._measure, batch),
            self.aggregation,
            thresholds(batch.predictions),
        )
        return self._as_evidence(batch, scores, np.zeros(len(scores), dtype=bool))

    def _search(self, batch: Batch) -> tuple[Evidence, Found, np.ndarray]:
        """Return the evidence, with the counterfactuals and distances behind it."""
        found = self.explainer_._find(batch)
        distances = self._measure(batch, found.points, found.source)
        scores = aggregate(distances, found.source, len(batch.codes), self.aggregation)
        return self._as_evidence(batch, scores, found.unstable), found, distances

    def _measure(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        if not len(points):
            return np.zeros(0)
        if self.space == "latent":
            return latent_distances(
                self.explainer_, self.metric, self.metric_params, batch, points, source
            )
        return self._distance(batch, points, source)

    def _as_evidence(
        self, batch: Batch, scores: np.ndarray, unstable: np.ndarray
    ) -> Evidence:
        failed = np.isnan(scores)
        return {
            "prediction": batch.predictions,
            "confidence": np.where(failed, _SCORE_OF_MISSING[self.on_missing], scores),
            "failed": failed,
            "unstable": unstable,
        }

    def _report(self, evidence: Evidence) -> None:
        report_unstable(evidence["unstable"])
        if not evidence["failed"].any():
            return
        problem = self.explainer_._describe_failures(evidence["failed"])
        if self.on_missing == "raise":
            raise ValueError(f"{problem} Or set on_missing='lowest' to reject them.")
        warn(f"{problem} Their confidence is {_SCORE_OF_MISSING[self.on_missing]:g}.")


def _assess_chunk(confidence: CounterfactualDistance, X: Table) -> Evidence:
    return confidence._assess(None, X)
