"""A confidence that also learns from true outcomes, and weighs errors by their cost.

Words used here:

- The *base* is the confidence that this one starts from. Its *surrogate* holds what it has
  learned of the model, and knows how to encode rows for the error model.
- An `Assessment` holds arrays with an entry per row, such as `prediction` and `confidence`.
- The *error model*, `_errors`, estimates the chance that a prediction is wrong, from the
  row's columns and its base confidence.
- A row's *exposure* multiplies the cost of an error. Its *stake* is what an error would be
  expected to cost: the expected cost of answering, over the chance of an error.
- `data.folds` is set if the model was trained on the rows of `data`. It yields copies of
  the model, each with the positions of the labelled rows that the copy has not seen.
"""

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
_POPULATION_ROWS = 1_000  # sampled to see how the confidence is spread over all rows
# With this many outcomes, further made-up rows no longer make a better queue.
_ENOUGH_OUTCOMES = 300
_ENOUGH_PER_COLUMN = 10
# The made-up rows that are then allowed. Checks of the model take up to 400 more queries,
# which makes the documented 3,000.
_EXTRA_QUERIES = 2_600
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
        """Check the base and the exposure, before the model is fitted."""
        schema = data.schema
        X = data.X
        # `_make_base` offers `_default_explainer` to the base. Afterwards keep it only if
        # the base took it, and otherwise None, so that the caller can tell.
        self._default_explainer = explainer
        base = self._make_base(data)
        self._default_explainer = base._default_explainer
        amounts = self._exposures(schema, X)
        self._check_exposures(amounts)
        if self.exposure is None:
            return
        is_protected_column = (
            not callable(self.exposure) and self.exposure in schema.protected_names
        )
        # A function reads a protected column if it changes once those columns are constant.
        masked_amounts = self._exposures(schema, mask_protected(schema, X))
        if is_protected_column or not np.array_equal(amounts, masked_amounts):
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
        return prepare_confidence(
            self.base or default, data, seed=None, explainer=self._default_explainer
        )

    def _fit_on_training_set(self, model: Model, data: TrainingSet) -> None:
        """Fit the base, assess the labelled rows with it, and learn their errors."""
        X = data.X
        y = np.asarray(data.y)
        check_consistent_length(X, y, data.groups)
        _, is_labelled = fill_gaps(y)
        self._model = as_classifier(model)
        self._schema = data.schema
        self._check_exposures(self._exposures(self._schema, X))
        # For a model that the classifier has trained, the default base is the model's own
        # probabilities, which are better than our estimate of them.
        self._reads_probabilities = (
            data.folds is not None and self.base is None and has_probabilities(model)
        )
        self.base_ = self._make_base(data)
        # With many outcomes the base matters less, so cap its queries about made-up rows.
        enough_outcomes = max(_ENOUGH_OUTCOMES, _ENOUGH_PER_COLUMN * X.shape[1])
        if is_labelled.sum() >= enough_outcomes:
            data = data._replace(max_extra=_EXTRA_QUERIES)
        # The folds can be iterated only once, and are needed below, so the base gets none.
        fit_confidence(self.base_, self._model, data._replace(folds=None))
        if data.folds is None:
            # The labelled rows, shuffled, and fewer of them if there are very many.
            chosen = rows_to_learn_from(np.flatnonzero(is_labelled), n_columns=X.shape[1])
            assessment = self._base._assess_rows(data, chosen)
        else:
            chosen, assessment = self._assess_out_of_fold(data)
        self._learn(data, chosen, assessment)
        # This makes `_assess_by_class` give probabilities. It is set at fit, so that a
        # confidence saved by an earlier release keeps the class default, False, and with it
        # the prediction sets that it gave then.
        self._has_probabilities = True

    def _assess_out_of_fold(self, data: TrainingSet) -> tuple[np.ndarray, Assessment]:
        """Assess labelled rows, each by a copy of the model that was not trained on it.

        Return the rows' positions in `data`, in random order, and their assessment in the
        same order. Each copy of the model gets a base of its own, fitted on the other rows,
        unless the model's own log-odds serve as the base.
        """
        fold_assessments = []
        held_out_by_fold = []
        for model, held_out in data.folds or ():
            table = take_rows(data.X, held_out)
            if self._reads_probabilities:
                model_input = self._schema.as_given(table)
                assessment = Assessment(
                    ask_labels(model, model_input), _log_odds(model, model_input)
                )
            else:
                other_rows = np.setdiff1d(np.arange(count_rows(data.X)), held_out)
                training = data.take(other_rows)
                base = self._make_base(training)
                fit_confidence(base, model, training)
                scorer = as_scorer(base, model, training.schema)
                assessment = scorer._map(scorer._assess, table)  # a chunk at a time
            # The error model needs only these two fields.
            fold_assessments.append(
                Assessment(assessment.prediction, assessment.confidence)
            )
            held_out_by_fold.append(held_out)
        positions = np.concatenate(held_out_by_fold)
        # Shuffle the rows, and keep fewer of them if there are very many.
        order = rows_to_learn_from(np.arange(len(positions)), n_columns=data.X.shape[1])
        return positions[order], Assessment.join(fold_assessments).take(order)

    def _learn(self, data: TrainingSet, chosen: np.ndarray, rows: Assessment) -> None:
        """Find the classes and their costs, and fit the error model.

        `chosen` holds the positions in `data` of the labelled rows to learn from, and
        `rows` is the base's assessment of those rows.
        """
        X = data.X
        y = np.asarray(data.y)
        error_model_class = self._surrogate.error_model  # one for tables, another for text
        # Replies such as "error" are no class: many rows get them, but none has them as its
        # true label. Leave out those and other invalid replies, and the rows that got them.
        classes = sorted_labels(self._base._find_classes(data, y), rows.prediction)
        failure_replies = never_true(self._model, rows.prediction, y)
        classes = without_labels(classes, failure_replies)
        classes = classes[~invalid_labels(self._model, classes)]
        has_invalid_reply = invalid_labels(self._model, rows.prediction, classes)
        kept = np.flatnonzero(~has_invalid_reply)[: error_model_class.max_rows]
        chosen = chosen[kept]
        rows = rows.take(kept)
        filled, is_labelled = fill_gaps(y)  # a known label stands in for each missing one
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
        codes = Encoded(self._schema, table).codes  # one float per cell
        # The error model cross-validates, and keeps each unit within one fold. A unit is a
        # group, or without groups the copies of a row.
        units = hash_rows(codes, seed=0) if data.groups is None else data.groups[chosen]
        self._errors = error_model_class(
            self._schema,
            rows=self._surrogate.inputs(table),
            truth=self._positions(truth),
            labels=self._positions(rows.prediction),
            base=rows.confidence,
            n_classes=max(len(self.classes_), 2),
            units=units,
            population=self._population(data, is_labelled, rows),
        )
        # The typical stake is the yardstick for saying that an error would be costly.
        error_estimates, expected_costs = self._weigh(table, rows)
        has_cost = expected_costs > 0
        stakes = expected_costs[has_cost] / error_estimates.error[has_cost]
        self._typical_stake = float(np.median(stakes)) if len(stakes) else 1.0

    def _population(
        self, data: TrainingSet, has_label: np.ndarray, labelled: Assessment
    ) -> np.ndarray | None:
        """Return the base confidences of a random sample of all rows, if they are needed.

        Labels may exist only for, say, the rows that went to review. The error model then
        needs to know how the confidence is spread over all rows. If the labelled rows look
        like a random sample themselves, return None.

        `has_label` marks the labelled rows of `data`, and `labelled` is an assessment of
        labelled rows, in random order.
        """
        sample = np.random.default_rng(0).permutation(len(has_label))[:_POPULATION_ROWS]
        if has_label[sample].all():
            return None
        unlabelled_indices = sample[~has_label[sample]]
        table = take_rows(data.X, unlabelled_indices)
        # Score the unlabelled rows in the same way as the labelled ones were scored.
        unlabelled = self._base._assess_rows(data, unlabelled_indices)
        unlabelled = self._with_odds(table, unlabelled)
        unlabelled = self._as_if_new(table, unlabelled)
        # Rows that are assessed already stand in for the sample's labelled ones.
        n_stand_ins = min(has_label[sample].sum(), len(labelled))
        stand_ins = labelled.take(np.arange(n_stand_ins))
        parts = (stand_ins, unlabelled)
        mixture = Assessment.join(
            [Assessment(part.prediction, part.confidence) for part in parts]
        )
        is_stand_in = np.arange(len(mixture)) < len(stand_ins)
        # `are_selected` tests whether having a label depends on confidence or prediction.
        return mixture.confidence if are_selected(mixture, is_stand_in) else None

    def _as_if_new(self, X: Table, rows: Assessment) -> Assessment:
        """Return the assessment, with the confidences that these rows would get if new.

        A base for text learns its reference rows by heart, so it supplies their held-out
        scores here. Other bases leave the confidences as they are.
        """
        if self._reads_probabilities:  # the confidences are the model's, not the base's
            return rows
        return replace(rows, confidence=self._surrogate.as_if_new(X, rows.confidence))

    def _with_odds(self, X: Table, rows: Assessment) -> Assessment:
        """Return the assessment, with the model's log-odds if those serve as the base."""
        if not self._reads_probabilities:
            return rows
        return replace(rows, confidence=_log_odds(self._model, for_model(self._schema, X)))

    @cached_property
    def _base(self) -> Scorer:
        """The fitted base, wrapped if it is a user's class, so that it can assess rows."""
        return as_scorer(self.base_, self._model, self._schema)

    @cached_property
    def _surrogate(self) -> Surrogate:
        return self._base._surrogate

    @property
    def _is_light(self) -> bool:  # type: ignore[override]
        return self._base._is_light

    def _positions(self, labels: np.ndarray) -> np.ndarray:
        """Return each label's position in `classes_`, or `len(classes_)` if not there."""
        return class_positions(labels, self.classes_)

    def _assess(self, X: Table, thresholds: Thresholds | None = None) -> Assessment:
        assessment, _ = self._assess_with_estimates(X)
        return assessment

    def _assess_by_class(self, X: Table, classes: np.ndarray) -> Assessment:
        """Assess the rows, and add each class's estimated probability of being true.

        They go into `class_distances` with a minus sign, so that a likelier class is
        nearer. A confidence saved by an earlier release gives distances instead.
        """
        if not self._has_probabilities:
            return super()._assess_by_class(X, classes)
        assessment, error_estimates = self._assess_with_estimates(X)
        # The error model has two columns even if there is only one class.
        probabilities = error_estimates.probabilities[:, : len(self.classes_)]
        return with_probabilities(assessment, probabilities, self._positions(classes))

    def _assess_with_estimates(self, X: Table) -> tuple[Assessment, ErrorEstimates]:
        """Return the assessment, and the error model's estimates that it rests on.

        The confidence is one over the expected cost of answering.
        """
        X = conform(self._schema, X)  # to the table type and dtypes of fit
        base_assessment = self._with_odds(X, self._base._assess(X))
        error_estimates, costs = self._weigh(X, base_assessment)
        with np.errstate(divide="ignore", invalid="ignore"):
            stakes = costs / error_estimates.error
            from_stake = np.log(stakes / self._typical_stake)
            confidence = 1 / costs
        # A row's cause is whichever of three things raises its expected cost most above a
        # typical row's, on a log scale: a low base confidence, past outcomes, or a high
        # stake. The floor of 1e-9 lets the base win where nothing raises the cost.
        contributions = [
            np.maximum(error_estimates.from_base, 1e-9),
            error_estimates.from_outcomes,
            np.nan_to_num(from_stake),
        ]
        strongest = np.argmax(contributions, axis=0)
        # A row's cause is stored as a position in the list of causes. Where the base is
        # strongest, the row keeps the base's cause. Contributions 1 and 2 stand for the two
        # `_CAUSES`, which are listed after the base's causes.
        added_cause_positions = len(base_assessment.causes) + strongest - 1
        cause_positions = np.where(
            strongest == 0, base_assessment.cause_positions, added_cause_positions
        )
        added_causes = _CAUSES
        # A cause with `factors_from` has `_factors` explain it, column by column. The error
        # model for text cannot do that, so there the causes must not ask for it.
        if not self._errors.has_factors:
            added_causes = tuple(cause._replace(factors_from="") for cause in _CAUSES)
        columns = {"error_probability": error_estimates.error, "expected_cost": costs}
        assessment = replace(
            base_assessment,
            confidence=confidence,
            causes=(*base_assessment.causes, *added_causes),
            cause=cause_positions.astype(np.int8),
            meaning="one over the expected cost",
            columns={**base_assessment.columns, **columns},
        )
        return assessment, error_estimates

    def _weigh(self, X: Table, rows: Assessment) -> tuple[ErrorEstimates, np.ndarray]:
        """Return the error model's estimates, and each row's expected cost of answering.

            cost = exposure * sum over k of P(truth is k) * error_costs[k, prediction]

        `rows` is the base's assessment of X. A row with an invalid exposure gets an
        infinite cost, for which `_report` raises if the row is a real one.
        """
        predicted = self._positions(rows.prediction)
        error_estimates = self._errors.estimate(
            self._surrogate.inputs(X), predicted, rows.confidence
        )
        # A prediction that is no known class has the position `n_classes`. Add a column
        # there, in which it costs the most that any answer can.
        padded_costs = np.column_stack([self._costs, self._costs.max(axis=1)])
        costs_by_truth = padded_costs[:, predicted]  # (n_classes, n_rows)
        probabilities_by_truth = error_estimates.probabilities.T
        # Not strict, since the error model has two classes even if there is only one.
        unit_costs = sum(
            cost * probability
            for cost, probability in zip(
                costs_by_truth, probabilities_by_truth, strict=False
            )
        )
        exposures = self._exposures(self._schema, X)  # NaN where invalid
        expected_costs = np.where(np.isnan(exposures), np.inf, unit_costs * exposures)
        return error_estimates, expected_costs

    def _factors(self, X: Table, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how strongly each value supports its row's prediction, and the runner-up.

        Both are as past outcomes suggest. The weights are (n_rows, n_columns), and the
        runner-up labels are (n_rows,).
        """
        codes = Encoded(self._schema, X).codes  # one float per cell
        labels = self._positions(predictions)
        weights, rival_positions = self._errors.factors(codes, labels)
        # The error model knows two classes even if there is only one.
        rivals = self.classes_[rival_positions.clip(max=len(self.classes_) - 1)]
        # The codes have their own column order. Go back to that of the user's table.
        table_order = np.argsort(self._schema.places)
        return weights[:, table_order], rivals

    def _report(self, rows: Assessment) -> None:
        """Give the base's warnings, and raise if any row's exposure was invalid."""
        self._base._report(rows)
        # `_weigh` gave such a row an infinite expected cost, which this check refuses too.
        expected_costs = rows.columns.get("expected_cost", np.zeros(0))
        self._check_exposures(expected_costs)

    def _exposures(self, schema: Schema, X: Table) -> np.ndarray:
        """Return each row's exposure, or NaN where that is no finite number of 0 or more.

        This does not raise for such a value, because a search may make up a row that has
        one. `_check_exposures` refuses it in real rows.
        """
        if self.exposure is None:
            return np.ones(count_rows(X))
        if callable(self.exposure):
            amounts = self.exposure(schema.as_given(X))
            check_same_order(X=X, exposure=amounts)
            values = np.ravel(amounts)
        else:
            # The schema has its own column order, and `places` maps it to the table's.
            schema_position = schema.position(self.exposure, "exposure")
            table_position = int(schema.places[schema_position])
            values = column_values(X, table_position)
        if len(values) != count_rows(X):
            raise ValueError(
                f"exposure must give one number per row; got {len(values)} values for "
                f"{count_rows(X)} rows."
            )
        numbers = pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(float)
        return np.where((numbers >= 0) & (numbers < np.inf), numbers, np.nan)

    def _check_exposures(self, amounts: np.ndarray) -> None:
        """Raise if any of the amounts is not finite.

        `_exposures` has turned each negative or missing exposure into NaN.
        """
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
    top_probability = ask_probabilities(model, X).max(axis=1).round(9)
    # Clipped, since a probability of 0 or 1 has infinite log-odds.
    return special.logit(top_probability.clip(1e-6, 1 - 1e-6))
