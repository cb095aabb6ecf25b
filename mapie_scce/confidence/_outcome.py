"""A confidence that also learns from true outcomes, and weighs errors by their cost."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted

from .._calibration._assessment import Assessment, Cause
from .._calibration._selection import are_selected
from .._student._error_model import Doubts, ErrorModel, Inputs, rows_to_learn_from
from .._table._containers import (
    as_given,
    as_table,
    column_values,
    count_rows,
    refuse_sparse,
    take_rows,
)
from .._table._encoded import Encoded, blanked, conform
from .._table._hashing import hash_rows
from .._table._schema import Schema
from .._text._student import MAX_TEXTS, TextErrorModel, TextReader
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
from .._utils._types import ColumnOrFunction, Model, Table
from ..explainers._boundary import BoundarySearch
from ..explainers._search import Search
from ..models._door import as_classifier, ask_labels, ask_probabilities, has_probabilities
from ..models._labels import invalid_labels, never_true, without_labels
from ._base import BaseConfidence
from ._estimated import EstimatedDistance
from ._text import TextDistance, is_text_alone
from ._using import BoundConfidence, fit_confidence, prepare_confidence

_SUSPICIOUS_RUN = 20  # of right answers, with no wrong one
_POPULATION_ROWS = 1_000
_CAUSES = (
    Cause(
        "outcomes",
        "past outcomes contradict the model",
        factors_from="past outcomes",
        chances=(0.5, 1.0),
        mild_heading="past outcomes raise a doubt",
    ),
    Cause(
        "costly",
        "an error would be costly",
        "The expected cost of answering is {expected_cost}.",
    ),
)
# The factors of a text are always its words, as the student weighs them.
_TEXT_CAUSES = tuple(cause._replace(factors_from="") for cause in _CAUSES)


class OutcomeConfidence(BaseConfidence):
    """One over the expected cost of answering, learned from past outcomes.

    Small models learn the true label from the columns. A logistic model weighs their
    view of the prediction against the `base` confidence, and estimates the chance
    of an error. With few labels it leans on the base. `decide` gains the columns
    `error_probability` and `expected_cost`, which are estimates.

    A row costs its base's queries. At `fit`, so does each labelled row, up to 20,000, and
    up to 1,000 others, to see whether the labelled ones are a fair sample. They must be new
    to the model. A classifier that fits the model itself therefore fits it five more times,
    and learns the errors from out-of-fold predictions.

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

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(600, 2))
    >>> y = (X[:, 0] > 0) & (X[:, 1] < 1)  # the model below misses the second condition
    >>> confidence = OutcomeConfidence().fit(lambda X: X[:, 0] > 0, X, y)
    >>> missed, usual = confidence.score_samples([[1.5, 2.0], [1.5, 0.0]])
    >>> bool(missed < usual)
    True
    """

    requires_labels = True
    _takes_sparse = False
    _is_base_ours = _reads_probabilities = False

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
        self, model: Model, X_reference: Table, y: ArrayLike | None = None
    ) -> "OutcomeConfidence":
        """Fit the base on all rows, and the rest on those whose label in `y` is known."""
        if y is None:
            raise ValueError(
                "OutcomeConfidence needs y, the true labels, with None or NaN where they "
                "are unknown. Until there are any, use EstimatedDistance()."
            )
        check_same_order(X_reference=X_reference, y=y)
        self._fit_in_groups(model, as_table(X_reference), read_labels(y), None)
        return self

    def _fit_in_groups(
        self, model: Model, X: Table, y: np.ndarray, groups: np.ndarray | None
    ) -> None:
        check_consistent_length(X, y, groups)
        known = fill_gaps(y)[1]
        self._fit_base(model, X, y, reads_probabilities=False)
        chosen = rows_to_learn_from(np.flatnonzero(known), X.shape[1])
        rows = self._base.map(self._base.assess, take_rows(X, chosen))
        self._learn(X, y, groups, chosen, rows)

    def _fit_out_of_fold(
        self,
        model: Model,
        X: Table,
        y: np.ndarray,
        groups: np.ndarray | None,
        folds: Iterable[tuple[Model, np.ndarray]],
    ) -> None:
        # A model's own probabilities are a better base than our estimate of them.
        self._fit_base(
            model, X, y, reads_probabilities=self._is_base_ours and has_probabilities(model)
        )
        parts, held_out = [], []
        for fold_model, indices in folds:
            table = take_rows(X, indices)
            if self._reads_probabilities:
                rows = Assessment(
                    ask_labels(fold_model, table), _log_odds(fold_model, table)
                )
            else:
                base, others = self._make_base(X), np.setdiff1d(np.arange(len(y)), indices)
                fit_confidence(base, fold_model, take_rows(X, others), y[others])
                bound = BoundConfidence(base, fold_model)
                rows = bound.map(bound.assess, table)
            parts.append(Assessment(rows.prediction, rows.confidence))
            held_out.append(indices)
        everyone = np.concatenate(held_out)
        order = rows_to_learn_from(np.arange(len(everyone)), X.shape[1])
        self._learn(X, y, groups, everyone[order], Assessment.join(parts).take(order))

    def _fit_base(
        self, model: Model, X: Table, y: np.ndarray, *, reads_probabilities: bool
    ) -> None:
        self._model, self._schema = as_classifier(model), Schema(X)
        self._reads_probabilities = reads_probabilities
        self._check_exposures(self._exposures(self._schema, X))
        self.base_ = self._make_base(X)
        fit_confidence(self.base_, self._model, X, y)

    def _learn(
        self,
        X: Table,
        y: np.ndarray,
        groups: ArrayLike | None,
        chosen: np.ndarray,
        rows: Assessment,
    ) -> None:
        """Learn the errors of the `chosen` rows of X, which the base has assessed."""
        untrue = never_true(self._model, rows.prediction, y)
        classes = sorted_labels(
            self._base.classes(take_rows(X, chosen), y), rows.prediction
        )
        classes = without_labels(classes, untrue)
        classes = classes[~invalid_labels(self._model, classes)]
        is_valid = np.flatnonzero(~invalid_labels(self._model, rows.prediction, classes))
        is_valid = is_valid[: MAX_TEXTS if self._base.text else None]
        chosen, rows = chosen[is_valid], rows.take(is_valid)
        (filled, known), table = fill_gaps(y), take_rows(X, chosen)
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
        text, codes = self._base.text, Encoded(self._schema, table).codes
        if text and not self._reads_probabilities:
            rows = replace(rows, confidence=text.as_if_new(table, rows.confidence))
        self._errors = (TextErrorModel if text else ErrorModel)(
            self._schema,
            self._inputs(table),
            self._positions(truth),
            self._positions(rows.prediction),
            rows.confidence,
            max(len(self.classes_), 2),
            units=hash_rows(codes, 0) if groups is None else np.ravel(groups)[chosen],
            population=self._population(X, known, rows),
        )
        doubts, costs = self._weigh(table, rows)
        stakes = costs[costs > 0] / doubts.error[costs > 0]
        self._typical_stake = float(np.median(stakes)) if len(stakes) else 1.0

    def _population(
        self, X: Table, known: np.ndarray, labelled: Assessment
    ) -> np.ndarray | None:
        """Return a fair sample of base confidences, unless the labelled rows are one."""
        if known.all():
            return None
        sample = np.random.default_rng(0).permutation(len(known))[:_POPULATION_ROWS]
        unlabelled = sample[~known[sample]]
        if not len(unlabelled):
            return None
        others = self._base.map(self._assess_base, take_rows(X, unlabelled))
        if (text := self._base.text) and not self._reads_probabilities:
            confidence = text.as_if_new(take_rows(X, unlabelled), others.confidence)
            others = replace(others, confidence=confidence)
        labelled = labelled.take(np.arange(min(known[sample].sum(), len(labelled))))
        rows = Assessment.join(
            [Assessment(part.prediction, part.confidence) for part in (labelled, others)]
        )
        return (
            rows.confidence
            if are_selected(rows, np.arange(len(rows)) < len(labelled))
            else None
        )

    def _assess_base(self, X: Table) -> Assessment:
        rows = self._base.assess(X)
        if self._reads_probabilities:
            return replace(rows, confidence=_log_odds(self._model, X))
        return rows

    def score_samples(self, X: Table) -> np.ndarray:
        """Return one over each row's expected cost."""
        check_is_fitted(self, "base_")
        return BoundConfidence(self, self._model).built_in_scores(self._schema, X)

    def _search_for_reasons(self) -> Search | None:
        return self._base.search

    def _text_reader(self) -> TextReader | None:
        return self._base.text

    def _inputs(self, X: Table) -> Inputs:
        """Return the rows as the outcome models read them."""
        text = self._base.text
        return text.views(X) if text else Encoded(self._schema, X).codes

    @property
    def _is_light(self) -> bool:  # type: ignore[override]
        return self._base.is_light

    @property
    def _base(self) -> BoundConfidence:
        return BoundConfidence(self.base_, self._model)

    def _make_base(
        self, X: Table, explainer: BoundarySearch | None = None
    ) -> BaseConfidence:
        """Return an unfitted clone of `base`, or of its default."""
        refuse_sparse(X)
        return prepare_confidence(
            self.base or (TextDistance() if is_text_alone(X) else EstimatedDistance()),
            X,
            explainer=explainer,
        )

    def _prepare_for_fit(self, X: Table, explainer: BoundarySearch) -> None:
        self._is_base_ours = self.base is None
        self.base = self._make_base(X, explainer)
        if self.exposure is not None:
            schema = Schema(as_table(X))
            amounts = self._exposures(schema, X)
            self._check_exposures(amounts)
            is_named = (
                not callable(self.exposure) and self.exposure in schema.protected_names
            )
            if is_named or not np.array_equal(
                amounts, self._exposures(schema, blanked(schema, X))
            ):
                raise ValueError(
                    "exposure reads a protected column, of "
                    f"{list(schema.protected_names)}, and so would let it decide who is "
                    "reviewed. Choose another exposure. If it is only a proxy of a "
                    "protected column, name the proxies yourself, by a dict as protected."
                )

    def _positions(self, labels: np.ndarray) -> np.ndarray:
        return class_positions(labels, self.classes_)

    def _assess_rows(self, X: Table) -> Assessment:
        X = conform(self._schema, X)
        rows = self._assess_base(X)
        doubts, costs = self._weigh(X, rows)
        with np.errstate(divide="ignore", invalid="ignore"):
            from_stake = np.log(costs / doubts.error / self._typical_stake)
            confidence = 1 / costs
        # The cause is what raises the expected cost most above a typical row's: the
        # base's own cause, or else one of `_CAUSES`, in this order.
        raised = [
            np.maximum(doubts.from_base, 1e-9),
            doubts.from_outcomes,
            np.nan_to_num(from_stake),
        ]
        strongest = np.argmax(raised, axis=0)
        cause = np.where(strongest, len(rows.causes) + strongest - 1, rows.cause_positions)
        columns = {"error_probability": doubts.error, "expected_cost": costs}
        return replace(
            rows,
            confidence=confidence,
            causes=(*rows.causes, *(_TEXT_CAUSES if self._base.text else _CAUSES)),
            cause=cause.astype(np.int8),
            meaning="one over the expected cost",
            columns={**rows.columns, **columns},
        )

    def _weigh(self, X: Table, rows: Assessment) -> tuple[Doubts, np.ndarray]:
        """Return the doubts about each row, and its expected cost."""
        labels = self._positions(rows.prediction)
        doubts = self._errors.doubts(self._inputs(X), labels, rows.confidence)
        # An unknown label costs the most that any answer can.
        costs = np.column_stack([self._costs, self._costs.max(axis=1)])[:, labels]
        expected = sum(c * p for c, p in zip(costs, doubts.probabilities.T, strict=False))
        exposures = self._exposures(self._schema, X)
        return doubts, np.where(np.isnan(exposures), np.inf, expected * exposures)

    def _factors_of(
        self, X: Table, predictions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        codes, labels = Encoded(self._schema, X).codes, self._positions(predictions)
        weights, rivals = self._errors.factors(codes, labels)
        rivals = self.classes_[rivals.clip(max=len(self.classes_) - 1)]
        return weights[:, np.argsort(self._schema.places)], rivals

    def _report_on(self, rows: Assessment) -> None:
        self._base.report(rows)
        self._check_exposures(rows.columns.get("expected_cost", np.zeros(0)))

    def _exposures(self, schema: Schema, X: Table) -> np.ndarray:
        """An impossible one is NaN. It is an error in a real row, but not a made-up one."""
        if self.exposure is None:
            return np.ones(count_rows(X))
        if callable(self.exposure):
            amounts = self.exposure(as_given(X))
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
        if n_bad := np.sum(~np.isfinite(amounts)):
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
