"""A confidence that also learns from true outcomes, and weighs errors by their cost."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted

from .._calibration import Assessment, read_costs
from .._reference import find_identifiers
from .._student import Doubts, ErrorModel, Slots
from .._table import (
    Encoded,
    Schema,
    Table,
    as_table,
    column_values,
    conform,
    count_rows,
    read_table,
    refuse_sparse,
    take_rows,
)
from .._utils import atomic, fill_gaps, overrides, read_labels, sorted_labels, warn
from ..metrics import find_errors
from ..models import as_classifier
from ._base import BaseConfidence
from ._capabilities import Capabilities
from ._choose import fit_confidence, make_confidence
from ._estimated import EstimatedDistance
from ._scorer import Scorer

_MAX_ROWS, _MAX_CELLS = 20_000, 2_000_000
_SUSPICIOUS_RUN = 20  # of right answers, with no wrong one


class OutcomeConfidence(BaseConfidence):
    """One over the expected cost of answering, learned from past outcomes.

    Small models learn the true label from the columns. A logistic model weighs their
    verdict on the model's label against the `base` confidence, and estimates the chance
    of an error. With few labels it leans on the base. `decide` gains the columns
    `error_probability` and `expected_cost`, which are estimates.

    A row costs its base's queries. At `fit`, so does each labelled row, up to 20,000.
    Those rows must be new to the model: a classifier that fits the model itself keeps
    40% of its labelled training rows from it.

    Parameters
    ----------
    base : BaseConfidence, default=None
        By default `EstimatedDistance()`. It also finds the counterfactuals.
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

    def __init__(
        self,
        base: BaseConfidence | None = None,
        *,
        error_costs: Any = None,
        exposure: Any = None,
    ) -> None:
        self.base = base
        self.error_costs = error_costs
        self.exposure = exposure

    @atomic
    def fit(
        self, model: Any, X_reference: Table, y: ArrayLike | None = None
    ) -> "OutcomeConfidence":
        """Fit the base on all rows, and the rest on those whose label in `y` is known."""
        if y is None:
            raise ValueError(
                "OutcomeConfidence needs y, the true labels, with None or NaN where they "
                "are unknown. Until there are any, use EstimatedDistance()."
            )
        X, y = as_table(X_reference), read_labels(y)
        check_consistent_length(X, y)
        truth, known = fill_gaps(y)
        self._model, self._schema = as_classifier(model), Schema(X)
        self._check_exposures(self._exposures(self._schema, X))
        self.base_ = self._make_base(X)
        fit_confidence(self.base_, self._model, X, y)

        most = min(_MAX_ROWS, _MAX_CELLS // X.shape[1])
        chosen = np.random.default_rng(0).permutation(np.flatnonzero(known))[:most]
        X, truth, base = take_rows(X, chosen), truth[chosen], self._base
        rows = base.map(base.assess, X)
        if not find_errors(truth, rows.prediction).any() and len(rows) >= _SUSPICIOUS_RUN:
            warn(
                f"The model is right on all {len(rows)} labelled rows, so they cannot show "
                "where it errs. It may have been trained on them: pass rows that are new "
                "to it."
            )
        self.classes_ = sorted_labels(base.classes(X, truth), rows.prediction, truth)
        self._costs = read_costs(self.error_costs, self.classes_)
        if np.any(self._costs < 0):
            raise ValueError(
                "error_costs must not be negative. Add a constant to them all."
            )
        codes, labels = Encoded(self._schema, X).codes, self._positions(rows.prediction)
        slots = Slots(self._schema, codes, find_identifiers(self._schema, codes))
        n_classes = max(len(self.classes_), 2)
        self._errors = ErrorModel(
            slots, codes, self._positions(truth), labels, rows.confidence, n_classes
        )
        doubts, costs = self._weigh(X, rows)
        stakes = costs[costs > 0] / doubts.error[costs > 0]
        self._typical_stake = float(np.median(stakes)) if len(stakes) else 1.0
        return self

    def score_samples(self, X: Table) -> np.ndarray:
        """Return one over each row's expected cost."""
        check_is_fitted(self, "base_")
        X = read_table(self._schema, X, type(self).__name__)
        return Scorer(self, self._model).map(self._assess, X).confidence

    def __capabilities__(self) -> Capabilities:
        base = self._base.can if hasattr(self, "base_") else Capabilities()
        is_overridden = overrides(self, OutcomeConfidence, "score_samples")
        return Capabilities(
            prepare=self._prepare,
            assess=None if is_overridden else self._assess,
            is_distance=base.is_distance and not is_overridden,
            is_light=base.is_light,
            report=self._report,
            search=base.search,
            outcome_factors=self._factors,
        )

    @property
    def _base(self) -> Scorer:
        return Scorer(self.base_, self._model)

    def _make_base(self, X: Table) -> BaseConfidence:
        refuse_sparse(X)
        return make_confidence(EstimatedDistance() if self.base is None else self.base, X)

    def _prepare(self, X: Table) -> None:
        self.base = self._make_base(X)
        if self.exposure is not None:
            self._check_exposures(self._exposures(Schema(as_table(X)), X))

    def _positions(self, labels: np.ndarray) -> np.ndarray:
        positions = pd.Index(self.classes_).get_indexer(labels)
        return np.where(positions < 0, len(self.classes_), positions)

    def _assess(self, X: Table) -> Assessment:
        X = conform(self._schema, X)
        rows = self._base.assess(X)
        doubts, costs = self._weigh(X, rows)
        with np.errstate(divide="ignore", invalid="ignore"):
            from_stake = np.log(costs / doubts.error / self._typical_stake)
            confidence = 1 / costs
        # The cause is what raises the expected cost most above a typical row's.
        raised = [
            np.maximum(doubts.from_base, 1e-9),
            doubts.from_outcomes,
            np.nan_to_num(from_stake),
        ]
        columns = {"error_probability": doubts.error, "expected_cost": costs}
        return replace(
            rows,
            confidence=confidence,
            cause=np.argmax(raised, axis=0).astype(np.int8),
            columns={**rows.columns, **columns},
        )

    def _weigh(self, X: Table, rows: Assessment) -> tuple[Doubts, np.ndarray]:
        """Return the doubts about each row, and its expected cost."""
        labels = self._positions(rows.prediction)
        doubts = self._errors.doubts(
            Encoded(self._schema, X).codes, labels, rows.confidence
        )
        # An unknown label costs the most that any answer can.
        costs = np.column_stack([self._costs, self._costs.max(axis=1)])[:, labels]
        expected = sum(c * p for c, p in zip(costs, doubts.probabilities.T, strict=False))
        exposures = self._exposures(self._schema, X)
        return doubts, np.where(np.isnan(exposures), np.inf, expected * exposures)

    def _factors(self, X: Table, predictions: np.ndarray) -> np.ndarray:
        codes, labels = Encoded(self._schema, X).codes, self._positions(predictions)
        return self._errors.factors(codes, labels)[:, np.argsort(self._schema.places)]

    def _report(self, rows: Assessment) -> None:
        if report := self._base.can.report:
            report(rows)
        self._check_exposures(rows.columns.get("expected_cost", np.zeros(0)))

    def _exposures(self, schema: Schema, X: Table) -> np.ndarray:
        """An impossible one is NaN. It is an error in a real row, but not a made-up one."""
        if self.exposure is None:
            return np.ones(count_rows(X))
        if callable(self.exposure):
            values = np.ravel(self.exposure(X))
        else:
            place = schema.places[schema.position(self.exposure, "exposure")]
            values = column_values(X, int(place))
        if len(values) != count_rows(X):
            raise ValueError(
                f"exposure must give one number per row; got {len(values)} values for "
                f"{count_rows(X)} rows."
            )
        numbers = pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(float)
        return np.where((numbers >= 0) & (numbers < np.inf), numbers, np.nan)

    def _check_exposures(self, amounts: np.ndarray) -> None:
        if n_bad := np.sum(~np.isfinite(amounts)):
            source = "function" if callable(self.exposure) else f"column {self.exposure!r}"
            raise ValueError(
                f"The exposure {source} must give each row a number, 0 or more, and does "
                f"not for {n_bad} rows. To fill gaps or convert values, pass a function "
                "of X as exposure."
            )
