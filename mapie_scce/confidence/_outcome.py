"""A confidence that also learns from true outcomes, and weighs errors by their cost."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from sklearn.utils import check_consistent_length

from .._calibration._assessment import Assessment, Cause
from .._calibration._shifts import are_selected
from .._imitation._error_model import ErrorEstimates, rows_to_learn_from
from .._imitation._reference import TrainingSet, read_training_set
from .._reasons._surrogate import Surrogate
from .._table._containers import column_values, count_rows, refuse_sparse, take_rows
from .._table._encoded import Encoded, conform, for_model, mask_protected
from .._table._hashing import hash_rows
from .._table._schema import Schema
from .._utils._checks import warn
from .._utils._estimator import atomic
from .._utils._labels import (
    check_same_order,
    class_positions,
    fill_gaps,
    find_errors,
    read_costs,
    read_labels,
    sorted_labels,
)
from .._utils._types import ColumnNames, ColumnOrFunction, Model, Table
from ..explainers._boundary import BoundarySearch
from ..models._query import (
    as_classifier,
    ask_labels,
    ask_probabilities,
    has_probabilities,
    invalid_labels,
    never_true,
    without_labels,
)
from ._base import (
    BaseConfidence,
    BuiltInConfidence,
    Scorer,
    Thresholds,
    as_scorer,
    fit_confidence,
    prepare_confidence,
    with_probabilities,
)
from ._estimated import EstimatedDistance
from ._text import TextDistance

_SUSPICIOUS_RUN = 20  # of right answers, with no wrong one
_POPULATION_ROWS = 1_000
# With this many outcomes, further made-up rows no longer make a better queue.
_ENOUGH_OUTCOMES = 300
_ENOUGH_PER_COLUMN = 10
_EXTRA_QUERIES = 2_600  # with the 400 at most that check the model, 3,000
_CAUSES: tuple[Cause, ...] = (
    Cause(
        "outcomes",
        "past outcomes contradict the model",
        factors_from="past outcomes",
        chances=(0.6, 1.0),
        mild_heading="the chance of a mistake is more than we allow",
    ),
    Cause(
        "costly",
        "an error would be costly",
        "The expected cost of answering is {expected_cost}.",
    ),
)


class OutcomeConfidence(BuiltInConfidence):
    """One over the expected cost of answering, learned from past outcomes.

    Small models learn the true label from the columns. A logistic model weighs their
    view of the prediction against the `base` confidence, and estimates the chance
    of an error. With few labels it leans on the base. `decide` gains the columns
    `error_probability` and `expected_cost`, which are estimates.

    A row costs its base's queries. `fit` asks about each real row once. With 300 outcomes
    or more, and ten per column, it adds at most 3,000 queries, unless the base sets
    `fit_queries`. The labelled rows must be new to the model. A classifier that fits the
    model itself therefore fits it five more times, and learns the errors from out-of-fold
    predictions.

    Parameters
    ----------
    base : BaseConfidence, default=None
        By default `EstimatedDistance()`, or for text alone `TextDistance()`. It also finds
        the counterfactuals. For a model that the classifier fits, the default scores by the
        model's own probabilities.
    error_costs : array-like of shape (n_classes, n_classes), default=None
        `error_costs[i, j]` is the cost of answering `classes_[j]` when the truth is
        `classes_[i]`. A DataFrame is read by its labels. By default, 1 per error.
    exposure : column name or function of X, default=None
        What is at stake in each row, such as the amount lent. It multiplies the cost.

    Attributes
    ----------
    base_ : BaseConfidence
        The fitted clone of `base`.
    classes_ : ndarray
        The labels, in the order of `error_costs`.

    See Also
    --------
    EstimatedDistance : Needs no true labels.
    CostSelectiveClassifier : Sets the threshold by cost too.

    Notes
    -----
    It learns from every column of X, even one that the model ignores, and its reasons name
    them. Use `protected` for columns that must not affect a review. It takes at most 20,000
    labelled rows. If those are no fair sample of all rows, it holds on more firmly to the
    base.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce import OutcomeConfidence
    >>> X = np.random.default_rng(0).normal(size=(600, 2))
    >>> y = (X[:, 0] > 0) & (X[:, 1] < 1)  # the model below misses the second condition
    >>> confidence = OutcomeConfidence().fit(lambda X: X[:, 0] > 0, X, y)
    >>> missed, usual = confidence.score_samples([[1.5, 2.0], [1.5, 0.0]])
    >>> bool(missed < usual)
    True
    """

    requires_labels = True
    _can_give_probabilities = True
    _learns_out_of_fold = True
    _reads_probabilities = False  # of the model, in place of the base's scores

    def __init__(
        self,
        base: BaseConfidence | None = None,
        *,
        error_costs: ArrayLike | None = None,
        exposure: ColumnOrFunction = None,
    ) -> None:
        self.base = base
        self.error_costs = error_costs
        self.exposure = exposure

    @atomic
    def fit(
        self,
        model: Model,
        X_reference: Table,
        y: ArrayLike | None = None,
        *,
        protected: ColumnNames = None,
    ) -> "OutcomeConfidence":
        """Fit the base on all rows, and the rest on those whose label in `y` is known.

        Nothing reads the `protected` columns but the model.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> ms.OutcomeConfidence().fit(lambda X: X["age"] > 50, X, X["age"] > 55)
        OutcomeConfidence()
        """
        if y is None:
            raise ValueError(
                "OutcomeConfidence needs y, the true labels, with None or NaN where they "
                "are unknown. Until there are any, use EstimatedDistance()."
            )
        check_same_order(X_reference=X_reference, y=y)
        data = read_training_set(X_reference, protected)
        self._fit_on_training_set(model, data._replace(y=read_labels(y)))
        return self

    def _prepare_for_fit(self, data: TrainingSet, explainer: BoundarySearch) -> None:
        schema = data.schema
        X = data.X
        self._default_explainer = explainer  # for `_make_base` to offer
        base = self._make_base(data)
        self._default_explainer = base._default_explainer  # None if it has its own
        amounts = self._exposures(schema, X)
        self._check_exposures(amounts)
        if self.exposure is None:
            return
        is_named = not callable(self.exposure) and self.exposure in schema.protected_names
        masked = self._exposures(schema, mask_protected(schema, X))
        if is_named or not np.array_equal(amounts, masked):
            raise ValueError(
                f"exposure reads a protected column, of {list(schema.protected_names)}, "
                "and so would let it decide who is reviewed. Choose another exposure. If "
                "it is only a proxy of a protected column, name the proxies yourself, by a "
                "dict as protected."
            )

    def _make_base(self, data: TrainingSet) -> BaseConfidence:
        """Return an unfitted clone of `base`, or of its default."""
        refuse_sparse(data.X)
        default = TextDistance() if data.schema.is_text_alone else EstimatedDistance()
        return prepare_confidence(self.base or default, data, None, self._default_explainer)

    def _fit_on_training_set(self, model: Model, data: TrainingSet) -> None:
        X = data.X
        y = np.asarray(data.y)
        check_consistent_length(X, y, data.groups)
        known = fill_gaps(y)[1]
        self._model = as_classifier(model)
        self._schema = data.schema
        self._check_exposures(self._exposures(self._schema, X))
        # A model's own probabilities are a better base than our estimate of them.
        self._reads_probabilities = (
            data.folds is not None and self.base is None and has_probabilities(model)
        )
        self.base_ = self._make_base(data)
        if known.sum() >= max(_ENOUGH_OUTCOMES, _ENOUGH_PER_COLUMN * X.shape[1]):
            data = data._replace(max_extra=_EXTRA_QUERIES)
        fit_confidence(self.base_, self._model, data._replace(folds=None))
        if data.folds is None:
            chosen = rows_to_learn_from(np.flatnonzero(known), X.shape[1])
            rows = self._base._assess_rows(data, chosen)
        else:
            chosen, rows = self._assess_out_of_fold(data)
        self._learn(data, chosen, rows)
        # Set here, so that one of an earlier release keeps the sets that it had.
        self._has_probabilities = True

    def _assess_out_of_fold(self, data: TrainingSet) -> tuple[np.ndarray, Assessment]:
        """Assess labelled rows by models that have not seen them. Say which rows too."""
        parts = []
        held_out = []
        for model, indices in data.folds or ():
            table = take_rows(data.X, indices)
            if self._reads_probabilities:
                given = self._schema.as_given(table)
                rows = Assessment(ask_labels(model, given), _log_odds(model, given))
            else:
                others = data.take(np.setdiff1d(np.arange(count_rows(data.X)), indices))
                base = self._make_base(others)
                fit_confidence(base, model, others)
                scorer = as_scorer(base, model, others.schema)
                rows = scorer._map(scorer._assess, table)
            parts.append(Assessment(rows.prediction, rows.confidence))
            held_out.append(indices)
        everyone = np.concatenate(held_out)
        order = rows_to_learn_from(np.arange(len(everyone)), data.X.shape[1])
        return everyone[order], Assessment.join(parts).take(order)

    def _learn(self, data: TrainingSet, chosen: np.ndarray, rows: Assessment) -> None:
        """Learn the errors of the `chosen` rows, which the base has assessed."""
        X = data.X
        y = np.asarray(data.y)
        error_model = self._surrogate.error_model
        classes = sorted_labels(self._base._find_classes(data, y), rows.prediction)
        classes = without_labels(classes, never_true(self._model, rows.prediction, y))
        classes = classes[~invalid_labels(self._model, classes)]
        kept = np.flatnonzero(~invalid_labels(self._model, rows.prediction, classes))
        kept = kept[: error_model.max_rows]
        chosen = chosen[kept]
        rows = rows.take(kept)
        (filled, known) = fill_gaps(y)
        table = take_rows(X, chosen)
        truth = filled[chosen]
        if not find_errors(truth, rows.prediction).any() and len(rows) >= _SUSPICIOUS_RUN:
            warn(
                f"The model is right on all {len(rows)} labelled rows, so they cannot show "
                "where it errs. It may have been trained on them: pass rows that are new "
                "to it."
            )
        self.classes_ = sorted_labels(classes, filled)
        self._costs = read_costs(self.error_costs, self.classes_)
        if np.any(self._costs < 0):
            raise ValueError(
                "error_costs must not be negative. Add a constant to them all."
            )
        rows = self._as_if_new(table, rows)
        codes = Encoded(self._schema, table).codes
        self._errors = error_model(
            self._schema,
            self._surrogate.inputs(table),
            self._positions(truth),
            self._positions(rows.prediction),
            rows.confidence,
            max(len(self.classes_), 2),
            units=hash_rows(codes, 0) if data.groups is None else data.groups[chosen],
            population=self._population(data, known, rows),
        )
        error_estimates, costs = self._weigh(table, rows)
        stakes = costs[costs > 0] / error_estimates.error[costs > 0]
        self._typical_stake = float(np.median(stakes)) if len(stakes) else 1.0

    def _population(
        self, data: TrainingSet, known: np.ndarray, labelled: Assessment
    ) -> np.ndarray | None:
        """Return a fair sample of base confidences, unless the labelled rows are one."""
        sample = np.random.default_rng(0).permutation(len(known))[:_POPULATION_ROWS]
        if known[sample].all():
            return None
        unknown = sample[~known[sample]]
        table = take_rows(data.X, unknown)
        others = self._with_odds(table, self._base._assess_rows(data, unknown))
        labelled = labelled.take(np.arange(min(known[sample].sum(), len(labelled))))
        parts = labelled, self._as_if_new(table, others)
        rows = Assessment.join([Assessment(p.prediction, p.confidence) for p in parts])
        is_labelled = np.arange(len(rows)) < len(labelled)
        return rows.confidence if are_selected(rows, is_labelled) else None

    def _as_if_new(self, X: Table, rows: Assessment) -> Assessment:
        if self._reads_probabilities:
            return rows
        return replace(rows, confidence=self._surrogate.as_if_new(X, rows.confidence))

    def _with_odds(self, X: Table, rows: Assessment) -> Assessment:
        """Put the model's own log-odds in place of the base's scores, if we read those."""
        if not self._reads_probabilities:
            return rows
        return replace(rows, confidence=_log_odds(self._model, for_model(self._schema, X)))

    @cached_property
    def _base(self) -> Scorer:
        return as_scorer(self.base_, self._model, self._schema)

    @cached_property
    def _surrogate(self) -> Surrogate:
        return self._base._surrogate

    @property
    def _is_light(self) -> bool:  # type: ignore[override]
        return self._base._is_light

    def _positions(self, labels: np.ndarray) -> np.ndarray:
        return class_positions(labels, self.classes_)

    def _assess(self, X: Table, thresholds: Thresholds | None = None) -> Assessment:
        return self._assess_with_estimates(X)[0]

    def _assess_by_class(self, X: Table, classes: np.ndarray) -> Assessment:
        if not self._has_probabilities:
            return super()._assess_by_class(X, classes)
        rows, error_estimates = self._assess_with_estimates(X)
        known = error_estimates.probabilities[:, : len(self.classes_)]
        return with_probabilities(rows, known, self._positions(classes))

    def _assess_with_estimates(self, X: Table) -> tuple[Assessment, ErrorEstimates]:
        X = conform(self._schema, X)
        rows = self._with_odds(X, self._base._assess(X))
        error_estimates, costs = self._weigh(X, rows)
        with np.errstate(divide="ignore", invalid="ignore"):
            from_stake = np.log(costs / error_estimates.error / self._typical_stake)
            confidence = 1 / costs
        # The cause is what raises the expected cost most above a typical row's: the
        # base's own cause, or else one of `_CAUSES`, in this order.
        raised = [
            np.maximum(error_estimates.from_base, 1e-9),
            error_estimates.from_outcomes,
            np.nan_to_num(from_stake),
        ]
        strongest = np.argmax(raised, axis=0)
        cause = np.where(strongest, len(rows.causes) + strongest - 1, rows.cause_positions)
        causes = _CAUSES
        if not self._errors.has_factors:
            causes = tuple(cause._replace(factors_from="") for cause in _CAUSES)
        columns = {"error_probability": error_estimates.error, "expected_cost": costs}
        assessed = replace(
            rows,
            confidence=confidence,
            causes=(*rows.causes, *causes),
            cause=cause.astype(np.int8),
            meaning="one over the expected cost",
            columns={**rows.columns, **columns},
        )
        return assessed, error_estimates

    def _weigh(self, X: Table, rows: Assessment) -> tuple[ErrorEstimates, np.ndarray]:
        """Return the error estimates of each row, and its expected cost."""
        labels = self._positions(rows.prediction)
        error_estimates = self._errors.estimate(
            self._surrogate.inputs(X), labels, rows.confidence
        )
        # An unknown label costs the most that any answer can.
        costs = np.column_stack([self._costs, self._costs.max(axis=1)])[:, labels]
        expected = sum(
            c * p for c, p in zip(costs, error_estimates.probabilities.T, strict=False)
        )
        exposures = self._exposures(self._schema, X)
        return error_estimates, np.where(np.isnan(exposures), np.inf, expected * exposures)

    def _factors(self, X: Table, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes = Encoded(self._schema, X).codes
        labels = self._positions(predictions)
        weights, rivals = self._errors.factors(codes, labels)
        rivals = self.classes_[rivals.clip(max=len(self.classes_) - 1)]
        return weights[:, np.argsort(self._schema.places)], rivals

    def _report(self, rows: Assessment) -> None:
        self._base._report(rows)
        self._check_exposures(rows.columns.get("expected_cost", np.zeros(0)))

    def _exposures(self, schema: Schema, X: Table) -> np.ndarray:
        """An impossible one is NaN. It is an error in a real row, but not a made-up one."""
        if self.exposure is None:
            return np.ones(count_rows(X))
        if callable(self.exposure):
            amounts = self.exposure(schema.as_given(X))
            check_same_order(X=X, exposure=amounts)
            values = np.ravel(amounts)
        else:
            position = schema.places[schema.position(self.exposure, "exposure")]
            values = column_values(X, int(position))
        if len(values) != count_rows(X):
            raise ValueError(
                f"exposure must give one number per row; got {len(values)} values for "
                f"{count_rows(X)} rows."
            )
        numbers = pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(float)
        return np.where((numbers >= 0) & (numbers < np.inf), numbers, np.nan)

    def _check_exposures(self, amounts: np.ndarray) -> None:
        """Refuse real rows whose exposure is missing or negative."""
        n_bad = np.sum(~np.isfinite(amounts))
        if n_bad:
            source = "function" if callable(self.exposure) else f"column {self.exposure!r}"
            raise ValueError(
                f"The exposure {source} must give each row a number, 0 or more, and does "
                f"not for {n_bad} rows. To fill gaps or convert values, pass a function "
                "of X as exposure."
            )


def _log_odds(model: Model, X: Table) -> np.ndarray:
    """Return the log-odds of the model's likeliest class."""
    # Rounded, since the last digits can depend on the size of the batch.
    return special.logit(
        ask_probabilities(model, X).max(axis=1).round(9).clip(1e-6, 1 - 1e-6)
    )
