"""The distance to counterfactuals as the confidence.

A `Batch` holds the rows under search, as *codes* (one float per cell), with the model's
predictions for them. A *point* is a changed copy of a row, and `source` gives the position
of each point's row. A point *flips* if the model gives it another label than its row, which
makes it a counterfactual. A *path* leads from a row to a point that flips, and is bisected
to find where the label changes. The *student* is a small imitation of the model.
"""

import functools
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from .._calibration._assessment import Assessment, Cause
from .._imitation._batch import Batch
from .._imitation._reference import TrainingSet, fit_part, report_unstable
from .._imitation._student import Student
from .._reasons._tables import TableSurrogate
from .._table._schema import Schema
from .._utils._arrays import least_per_group
from .._utils._checks import check_option, warn
from .._utils._estimator import overrides
from .._utils._types import Model, Table
from ..explainers._base import USE_ESTIMATE, BaseExplainer, check_explainer_type
from ..explainers._boundary import BoundarySearch
from ..explainers._distances import check_metric, fit_distance
from ..explainers._ils import ILS
from ..explainers._latent import LatentDistance
from ..explainers._paths import Bisection
from ..models._real_rows import require_made_up_rows
from ._base import (
    DISTANCE,
    TOO_CLOSE,
    BaseConfidence,
    BuiltInConfidence,
    Thresholds,
    prepare_confidence,
)

# For "mean", `aggregate` divides the sum by the count afterwards.
AGGREGATIONS = {"min": np.minimum, "mean": np.add, "max": np.maximum}
# Rounding can make a distance dip by an ulp along a path. Stay well clear of that.
_SAFETY = 1e-6
_PATHS_AT_ONCE = 2

_SCORE_OF_MISSING = {"lowest": 0.0, "highest": np.inf, "raise": 0.0}
_CAUSES = (TOO_CLOSE, Cause("no_counterfactual", "confidence unknown"))


def aggregate(
    distances: np.ndarray, source: np.ndarray, n_rows: int, aggregation: str
) -> np.ndarray:
    """Return the min, mean or max of each row's distances, or NaN for a row with none.

    `source[i]` is the row that `distances[i]` belongs to, and must be in ascending order.
    The result is (n_rows,).
    """
    counts = np.bincount(source, minlength=n_rows)
    nonempty = np.flatnonzero(counts)
    scores = np.full(n_rows, np.nan)
    # Each row's distances are one slice, and `reduceat` reduces from each start to the
    # next.
    starts = (np.cumsum(counts) - counts)[nonempty]
    scores[nonempty] = AGGREGATIONS[aggregation].reduceat(distances, starts)
    if aggregation == "mean":  # so far these are sums
        return scores / np.maximum(counts, 1)
    return scores


def bound_scores(
    search: Bisection,
    measure: Callable[[np.ndarray, np.ndarray], np.ndarray],
    aggregation: str,
    thresholds: np.ndarray,
) -> np.ndarray:
    """Bisect each row only until its score is surely above or below its threshold.

    Each path's final distance lies between its last point without a flip and its first with
    one. Aggregating those two gives a row's least and greatest possible score. Return a
    value on the same side of the threshold as the full search's score.

    `measure(points, source)` gives the distance of each point from its row. `thresholds`
    and the result are (n_rows,). A row with no path gets NaN.
    """
    source = search.source

    def row_scores(distances: np.ndarray) -> np.ndarray:
        return aggregate(distances, source, len(thresholds), aggregation)

    # Bounds on each path's final distance. `search.best` is its first point with a flip.
    lower = np.zeros(len(source))
    upper = measure(search.best, source)
    steps_taken = np.zeros(len(source), dtype=np.intp)
    while True:
        # Widened a little, since rounding can make a distance dip along a path.
        least_score = row_scores(lower) * (1 - _SAFETY)
        greatest_score = row_scores(upper) * (1 + _SAFETY)
        is_surely_above = least_score > thresholds
        is_surely_below = greatest_score < thresholds
        is_settled = is_surely_above | is_surely_below
        open_paths = np.flatnonzero(~is_settled[source] & (search.steps_left > 0))
        if not len(open_paths):
            break
        # Step only the two paths of each row that have had the fewest steps. They often
        # settle the row, and its other paths then cost no queries.
        least_stepped = least_per_group(
            steps_taken[open_paths], groups=source[open_paths], count=_PATHS_AT_ONCE
        )
        paths = open_paths[least_stepped]
        steps_taken[paths] += 1
        points, flipped = search.step(paths)
        distances = measure(points, source[paths])
        upper[paths[flipped]] = distances[flipped]
        lower[paths[~flipped]] = distances[~flipped]
    # For the other rows the upper bound is either below the threshold, or, with no steps
    # left, the full search's score itself.
    return np.where(is_surely_above, least_score, row_scores(upper))


class SearchingConfidence(BuiltInConfidence):
    """A confidence for tables, whose fitted explainer holds the model and the schema."""

    explainer: Any
    explainer_: Any
    _measures_classes = True

    @cached_property
    def _model(self) -> Model:
        return self.explainer_.reference_.model

    @property
    def _schema(self) -> Schema:  # type: ignore[override]
        return self.explainer_.reference_.schema

    def _check_params(self) -> None:
        raise NotImplementedError

    def _prepare_for_fit(self, data: TrainingSet, explainer: BoundarySearch) -> None:
        """Check the parameters and the table, before the model is fitted.

        `explainer` is the caller's default. It is kept for the fit only if the user gave
        this confidence no explainer of its own.
        """
        self._check_params()
        if self.explainer is None:
            self._default_explainer = explainer
        explainer_in_use = self.explainer or explainer
        explainer_in_use._check_table(data)

    def _fit_on_training_set(self, model: Model, data: TrainingSet) -> None:
        """Fit a clone of the user's explainer, or else of the default one."""
        self._check_params()
        self.explainer_ = clone(
            self.explainer or self._default_explainer or BoundarySearch()
        )
        fit_part(self.explainer_, model, data)


class CounterfactualDistance(SearchingConfidence):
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
    >>> from mapie_scce import CounterfactualDistance
    >>> from mapie_scce.explainers import BoundarySearch
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> search = BoundarySearch(random_state=0)
    >>> confidence = CounterfactualDistance(search).fit(lambda X: X[:, 0] > 0, X)
    >>> near, far = confidence.score_samples([[0.1, 0.0], [2.0, 0.0]])
    >>> bool(near < far)
    True
    """

    # True only when loaded from a file of an old format, whose threshold was set on our own
    # scores even if a subclass overrides `score_samples`.
    _ignores_override = False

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

    def _fit_on_training_set(self, model: Model, data: TrainingSet) -> None:
        """Fit the explainer, and then the distance that measures its counterfactuals."""
        # A search asks about rows that do not exist, so refuse a `real_rows_only` model.
        require_made_up_rows(model, user=type(self).__name__, remedy=USE_ESTIMATE)
        super()._fit_on_training_set(model, data)
        reference = self.explainer_.reference_
        # In the latent space `_surrogate` replaces this distance, so a cheap one will do.
        metric = "gower" if self.space == "latent" else self.metric
        self._distance = fit_distance(metric, self.metric_params, reference)
        self._student = None
        self._ignores_override = False  # a new fit is bound by no old threshold
        # The learned distance needs a student. Train one, unless the explainer has. It asks
        # the model about mixtures of reference rows, through a batch made for that.
        if metric == "learned" and self.explainer_._student is None:
            self._student = Student(Batch.for_probing(reference))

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

    @cached_property
    def _surrogate(self) -> TableSurrogate:
        """The explainer, the distance and the student, which scores and reasons share."""
        distance = self._distance
        space = self.explainer_._latent_space
        if self.space == "latent" and space:
            distance = LatentDistance(space, self.metric, self.metric_params)
        # The confidence has trained a student only if the explainer has none.
        student = self.explainer_._student or self._student
        return TableSurrogate(self.explainer_, distance, student)

    def _assess_batch(self, batch: Batch) -> Assessment:
        """Run the full search, and aggregate each row's distances."""
        found = self.explainer_._find(batch)  # counterfactuals that the model confirmed
        distances = self._surrogate.distance.measure(batch, found.points, found.source)
        scores = aggregate(distances, found.source, len(batch.codes), self.aggregation)
        # Ask about a few counterfactuals again, to see if the model changes its answer.
        unstable = found.rechecked(batch)
        return self._assessment(batch, scores, unstable)

    def _assess(self, X: Table, thresholds: Thresholds | None = None) -> Assessment:
        """Search for counterfactuals, and score each row by its distances to them.

        Given `thresholds`, save queries where that is possible: stop a row's search as soon
        as its score is surely above or below its threshold. That takes an explainer that
        bisects paths, and a distance that never falls along a path.
        """
        explainer = self.explainer_
        distance = self._surrogate.distance
        batch = Batch(explainer.reference_, X)
        can_stop_early = (
            distance.monotone
            and getattr(explainer, "device", None) is None  # `bound_scores` uses numpy
            and not overrides(explainer, "generate")  # a user's method must be run whole
            # The user's `derived` and `valid` functions can move or undo a step.
            and not batch.reference.domain.has_functions
        )
        if not (thresholds and can_stop_early):
            return self._assess_batch(batch)
        search = explainer._start_paths(batch)
        if search is None:  # this explainer does not bisect
            return self._assess_batch(batch)
        measure = functools.partial(distance.measure, batch)
        row_thresholds = thresholds(batch.predictions)
        scores = bound_scores(search, measure, self.aggregation, row_thresholds)
        # Ask about a few counterfactuals again, to see if the model changes its answer.
        unstable = batch.find_unstable(search.best, search.source)
        return self._assessment(batch, scores, unstable)

    def _assess_predicted(self, X: Table, predictions: np.ndarray) -> Assessment:
        """Run the full search for rows whose predictions need not be asked for again."""
        batch = Batch(self.explainer_.reference_, X, predictions=predictions)
        return self._assess_batch(batch)

    def _measure_classes(
        self, X: Table, classes: np.ndarray
    ) -> tuple[Assessment, np.ndarray]:
        """Return the assessment, and the distances to each class, as (n_rows, n_classes).

        With more than two classes, each class takes a search of its own. The distance is
        infinite where that search finds nothing, and for a class that the model gave to no
        reference row.
        """
        batch = Batch(self.explainer_.reference_, X)
        assessment = self._assess_batch(batch)
        distances = np.full((len(assessment), len(classes)), np.inf)
        known_classes = batch.reference.classes.tolist()
        for column, label in enumerate(classes.tolist()):
            if label not in known_classes:
                continue
            if len(classes) > 2:
                target = known_classes.index(label)
                toward_class = self._assess_batch(batch.aimed_at(target))
            else:  # the search for any other label was already the search for this one
                toward_class = assessment
            found_nothing = np.asarray(toward_class.failed)
            distances[:, column] = np.where(found_nothing, np.inf, toward_class.confidence)
        return assessment, distances

    def _assessment(
        self, batch: Batch, scores: np.ndarray, unstable: np.ndarray
    ) -> Assessment:
        """Return the batch's assessment, with `on_missing` applied to failed searches.

        `scores` is NaN where the search found nothing. `unstable` marks the rows for which
        the model changed its answer when it was asked again. Both are (n_rows,).
        """
        failed = np.isnan(scores)
        return Assessment(
            batch.predictions,
            np.where(failed, _SCORE_OF_MISSING[self.on_missing], scores),
            found=~failed,
            failed=failed,
            search_error=batch.search_errors,
            unstable=unstable,
            causes=_CAUSES,
            # A position in `_CAUSES`: 0 for "too close", and 1 for "no counterfactual".
            cause=failed.astype(np.int8),
            meaning=DISTANCE,
        )

    def _report(self, rows: Assessment) -> None:
        """Warn if the model contradicted itself. Warn or raise if any search failed."""
        if rows.unstable is not None:
            report_unstable(rows.unstable)
        if rows.failed is None or not rows.failed.any():
            return
        problem = self.explainer_._describe_failures(rows.failed, rows.search_error)
        if self.on_missing == "raise":
            raise ValueError(f"{problem} Or set on_missing='lowest' to reject them.")
        warn(f"{problem} Their confidence is {_SCORE_OF_MISSING[self.on_missing]:g}.")


def prepare_with_explainer(
    confidence: BaseConfidence,
    explainer: BaseExplainer | None,
    data: TrainingSet,
    seed: int,
) -> tuple[BaseConfidence, BaseConfidence | None]:
    """Return a classifier's unfitted confidence, and a second one to find its reasons.

    `explainer` is the classifier's parameter. The second result is a
    `CounterfactualDistance` that searches with it, or None if the first can find the
    reasons itself.

    A confidence with no explainer of its own must keep to the constraints of the
    classifier's. If that is a `BoundarySearch` with constraints or `fit_queries`, the
    confidence uses it for both jobs, so that it is fitted once and stays within
    `fit_queries`. Otherwise the confidence gets a new `BoundarySearch` with the same
    constraints.
    """
    if explainer is None:
        return prepare_confidence(confidence, data, seed), None
    for_reasons = prepare_confidence(CounterfactualDistance(explainer), data, seed)
    constraints = explainer._constraints
    can_share = isinstance(explainer, BoundarySearch) and (
        constraints.are_given or explainer.fit_queries is not None
    )
    offered = clone(explainer) if can_share else BoundarySearch(**constraints._asdict())
    confidence = prepare_confidence(confidence, data, seed, explainer=offered)
    # A confidence that takes up the offer keeps it as its `_default_explainer`.
    if can_share and confidence._default_explainer is offered:
        return confidence, None
    return confidence, for_reasons
