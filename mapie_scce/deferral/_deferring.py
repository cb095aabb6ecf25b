"""Learning to defer to people.

To defer a row is to let a person, an expert, answer it instead of the model. An expert's
gain on a row is the estimated chance that the model is wrong there, less the chance that
the expert is. A row's route says who answers it: `MODEL`, or an expert's position. Codes
are a table's cells as floats, of shape (n_rows, n_columns). The assessor holds the model,
and gives each row a prediction and a confidence.
"""

import math
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from .._calibration._assessment import Assessment, Cause, Ranks
from .._calibration._calibration import conformal_cutoff, exact
from .._calibration._queue import Decided
from .._imitation._error_model import ErrorModel, rows_to_learn_from
from .._imitation._reference import TrainingSet
from .._reasons._surrogate import Request, explain_rows
from .._reasons._tables import DECISION_KINDS, SAMPLE_SIZE, DecisionReasons
from .._saving._parts import saved_as
from .._table._containers import (
    as_table,
    count_rows,
    index_of,
    refuse_sparse,
    take_rows,
    text_form_of,
)
from .._table._encoded import Encoded
from .._table._profile import sample_rows
from .._table._schema import Schema
from .._utils._checks import warn
from .._utils._estimator import atomic, draw_seed
from .._utils._labels import (
    check_same_order,
    class_positions,
    find_errors,
    label_array,
    read_labels,
    sorted_labels,
    typed_like,
)
from .._utils._types import ColumnNames, ColumnOrFunction, ColumnWords, Model, Seed, Table
from ..confidence._base import BaseConfidence, prepare_confidence
from ..confidence._default import or_default
from ..explanation._explanations import Explanations
from ..selective._assessor import Assessor
from ..selective._fitting import check_y, note_columns
from ..selective._splitting import Split
from ..selective._wrapper import ClassifierWrapper

MODEL = -1
_LEAST_ANSWERS = 20

_SURE_GAIN = 1e6  # above any cost, since a real gain is at most 1
_DEFERRED = Cause("deferred", "a person is likelier to be right")


def read_answers(
    expert: ArrayLike | None, y: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """Return a column per expert: 1 where right, 0 where wrong, NaN where not asked."""
    answers = label_array(np.array(expert, dtype=object))
    if answers.ndim not in (1, 2) or len(answers) != len(y):
        raise ValueError(
            f"expert must hold an answer for each of the {len(y)} rows, in one column per "
            f"expert, with None or NaN where there is none; got the shape {answers.shape}."
        )
    answers = answers.reshape(len(y), -1)
    missing = pd.isna(answers)
    unknown = set(answers[~missing].tolist()) - set(classes.tolist())
    if unknown:
        raise ValueError(
            f"expert holds {list(unknown)[:5]}, which are not among the classes "
            f"{classes.tolist()}. Pass the experts' labels, with None where there is none."
        )
    answers[missing] = None  # since comparing pd.NA gives neither True nor False
    return np.where(missing, np.nan, answers == y[:, None])


@saved_as("skills")
class Skills:
    """Where the model and each expert are likely to be right, one `ErrorModel` each."""

    def __init__(
        self,
        assessor: Assessor,
        X: Table,
        y: np.ndarray,
        held_out: np.ndarray,
        right: np.ndarray,
    ) -> None:
        """Learn the model's errors on held-out rows, and each expert's on their answers.

        `held_out` has the positions of rows that the model has not seen. `right` has shape
        (n_rows, n_experts): 1 where an expert was right, 0 where wrong, NaN if not asked.
        """
        schema = assessor.schema
        n_columns = X.shape[1]
        # `rows_to_learn_from` shuffles the positions, and caps their number.
        model_indices = rows_to_learn_from(held_out, n_columns)
        table = take_rows(X, model_indices)
        assessed = assessor.assess(table).with_truth(y[model_indices])
        self.classes = sorted_labels(y, assessed.prediction[~assessed.is_invalid])
        # An `ErrorModel` takes the predictions as `labels`, and the confidences as `base`.
        self.model = ErrorModel(
            schema,
            Encoded(schema, table).codes,
            truth=class_positions(y[model_indices], self.classes),
            labels=class_positions(assessed.prediction, self.classes),
            base=assessed.confidence,
            n_classes=max(len(self.classes), 2),
        )
        # An `ErrorModel` needs a prediction and a confidence for each row, but an expert's
        # answer is unknown until they are asked. So the classes are "wrong" (0) and "right"
        # (1), and the expert counts as predicting 1 everywhere, with a constant confidence.
        self.experts = []
        for was_right in right.T:
            answered_indices = np.flatnonzero(~np.isnan(was_right))
            expert_indices = rows_to_learn_from(answered_indices, n_columns)
            codes = Encoded(schema, take_rows(X, expert_indices)).codes
            ones = np.ones(len(expert_indices), int)
            self.experts.append(
                ErrorModel(
                    schema,
                    codes,
                    truth=was_right[expert_indices].astype(int),
                    labels=ones,
                    base=ones,
                    n_classes=2,
                )
            )

    def gains(self, codes: np.ndarray, rows: Assessment) -> np.ndarray:
        """Return the model's chance of an error less each expert's, as (n_rows, n_experts).

        `rows` holds the model's prediction and confidence for each row of `codes`.
        """
        labels = class_positions(rows.prediction, self.classes)
        # As in fitting, an expert predicts 1, "right", with a constant confidence (`base`).
        ones = np.ones(len(rows), int)
        expert_errors = [
            expert.estimate(codes, labels=ones, base=ones).error for expert in self.experts
        ]
        model_error = self.model.estimate(codes, labels, rows.confidence).error
        return model_error[:, None] - np.transpose(expert_errors)


class DeferringClassifier(ClassifierWrapper):
    """Defer the rows that a person is likelier than the model to get right.

    Parameters
    ----------
    estimator : classifier, Pipeline or trained model
        An unfitted scikit-learn model is cloned and fitted. A fitted one must be wrapped in
        `FrozenEstimator`. That, a function, a `BlackBox`, a torch module or an object with
        `predict` and no `fit` is never refitted, altered or copied.
    coverage : float in (0, 1], default=None
        The least share of rows that the model keeps, with the conformal guarantee.
        Within that budget, the rows with most to gain are deferred.
    expert_cost : float, default=0.0
        The cost of a question, where an error costs 1. A row is deferred only if the
        expected gain in accuracy exceeds it.
    confidence : BaseConfidence, default=None
        An input to the estimate of the model's accuracy. By default
        `CounterfactualDistance()`.
    calibration_size : float or int, default=0.4
        The share or count of rows held out from the model, to learn where it errs.
        With `coverage`, a third of them set the budget's threshold instead.
    calibration_split : "last", column name or function of X, default=None
        Which rows are set aside. "last" takes the last ones. A column or a function gives
        each row's customer, whose rows then stay together. The model still gets that
        column, and no confidence or reason reads it. By default, a repeated index does so.
    random_state : int, RandomState or None, default=0
        Seeds the split, the search and the estimates.

    See Also
    --------
    CascadeClassifier : Hands rows to another model.

    Examples
    --------
    >>> import numpy as np
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> y = (X[:, 0] > 0) & (X[:, 1] < 1)  # the model below misses the second condition
    >>> team = ms.DeferringClassifier(lambda X: X[:, 0] > 0, expert_cost=0.3)
    >>> team.fit(X, y, expert=y).defer([[1.0, 2.0], [1.0, -1.0]]).tolist()
    [True, False]
    """

    def __init__(
        self,
        estimator: Model,
        *,
        coverage: float | None = None,
        expert_cost: float = 0.0,
        confidence: BaseConfidence | None = None,
        calibration_size: float = 0.4,
        calibration_split: ColumnOrFunction = None,
        random_state: Seed = 0,
    ) -> None:
        self.estimator = estimator
        self.coverage = coverage
        self.expert_cost = expert_cost
        self.confidence = confidence
        self.calibration_size = calibration_size
        self.calibration_split = calibration_split
        self.random_state = random_state

    @atomic
    def fit(
        self, X: Table, y: ArrayLike, expert: ArrayLike | None = None
    ) -> "DeferringClassifier":
        """Fit the model, and learn where it and each expert are right.

        Parameters
        ----------
        X : table
            The rows.
        y : array-like
            The true labels.
        expert : array-like of shape (n_rows,) or (n_rows, n_experts), default=None
            The experts' labels, with None or NaN where they were not asked. Without
            any, one expert is assumed who is always right, with a warning.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> y = X.sum(axis=1) > 0
        >>> team = ms.DeferringClassifier(lambda X: X[:, 0] > 0, coverage=0.8)
        >>> team.fit(X, y, expert=y).classes_.tolist()
        [False, True]
        """
        check_scalar(self.expert_cost, "expert_cost", Real, min_val=0)
        coverage = None if self.coverage is None else exact(self.coverage)  # a Fraction
        text_form = text_form_of(X)  # which container X came in, if it is only texts
        X = as_table(X)
        refuse_sparse(X)
        check_same_order(X=X, y=y, expert=expert)
        labels = check_y(self, X, y, needed=True)
        seed = draw_seed(self.random_state)
        # `split` knows which rows must stay together. Its `hidden` names any column of
        # customers, which only the model may read.
        split = Split.of(self.calibration_split, X, y, text_form)
        schema = Schema(X, split.hidden, text_form)
        template = or_default(self.confidence, schema, self.estimator)
        confidence = prepare_confidence(template, TrainingSet(schema, X), seed)  # a clone
        training, held_out = split.rows(count_rows(X), self.calibration_size, seed, least=2)
        held_out = np.random.default_rng(seed).permutation(held_out)
        # With a coverage, a third of the held-out rows, rounded up, set the least gain that
        # is deferred. Its guarantee needs them unseen, so no skill is learned from them.
        n_budget = 0 if coverage is None else math.ceil(len(held_out) / 3)
        budget_indices = held_out[:n_budget]
        skill_indices = held_out[n_budget:]
        experts_right = self._read_experts(expert, labels)
        experts_right[budget_indices] = np.nan  # as if no expert had been asked there

        self._assessor = Assessor.fit(
            self.estimator, confidence, schema, X, typed_like(labels, y), training, seed
        )
        self.confidence_ = confidence
        self.classes_ = np.asarray(self._assessor.classes)
        note_columns(self, schema)  # sets `n_features_in_` and `feature_names_in_`
        # Kept for `explain`, which learns from these rows where the decision changes.
        sample = sample_rows(take_rows(X, training), SAMPLE_SIZE)
        self._sample = Encoded(schema, sample).codes
        self._skills = Skills(self._assessor, X, labels, skill_indices, experts_right)
        self._least_gain = float(self.expert_cost)  # a row is deferred if it gains more
        if coverage is not None:
            _, gains = self._assess(take_rows(X, budget_indices))
            # The conformal rule keeps the rows with the highest scores, and the model
            # should keep those with the least gain. So the gain is negated, and back again.
            cutoff = conformal_cutoff(Ranks.of(-gains.max(axis=1)), coverage)
            self._least_gain = max(self._least_gain, -cutoff.score)
        return self

    def defer(self, X: Table) -> np.ndarray:
        """Return which rows go to a person.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> y = X.sum(axis=1) > 0
        >>> team = ms.DeferringClassifier(lambda X: X[:, 0] > 0, coverage=0.8)
        >>> team = team.fit(X, y, expert=y)
        >>> team.defer([[0.1, -1.0], [2.0, 2.0]]).tolist()
        [True, False]
        """
        return self.route(X) != MODEL

    def route(self, X: Table) -> np.ndarray:
        """Return who answers each row: -1 is the model, and experts count from 0.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> y = X.sum(axis=1) > 0
        >>> team = ms.DeferringClassifier(lambda X: X[:, 0] > 0, coverage=0.8)
        >>> team = team.fit(X, y, expert=y)
        >>> team.route([[0.1, -1.0], [2.0, 2.0]]).tolist()
        [0, -1]
        """
        _, gains = self._assess(self._read(X))
        return self._route(gains)

    def explain(
        self,
        X: Table,
        kind: str = "counterfactual",
        *,
        names: ColumnWords = None,
        lock: ColumnNames = None,
    ) -> Explanations:
        """Return the reason for each decision: a small change that would reverse it.

        The first call scores about 3,000 rows, and each call some 25 per row, at the
        confidence's queries. In `to_frame`, `confidence` is the model's estimated lead in
        accuracy over the best expert, and `route` says who answers.

        Parameters
        ----------
        X : table
            The rows to explain.
        kind : {"counterfactual", "acceptance"}, default="counterfactual"
            Here these are the same.
        names : dict, default=None
            The words that people use for columns.
        lock : list of column names, default=None
            Columns that the change leaves alone.

        Returns
        -------
        Explanations

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> y = X.sum(axis=1) > 0
        >>> team = ms.DeferringClassifier(lambda X: X[:, 0] > 0, coverage=0.8)
        >>> team = team.fit(X, y, expert=y)
        >>> team.explain([[0.1, -1.0]])[0].accepted
        False
        """
        X = self._read(X)
        schema = self._assessor.schema
        request = Request(kind, names, lock, classes=self.classes_.tolist())
        request = request.checked(schema, DECISION_KINDS)
        assessed, gains = self._assess(X)
        route = self._route(gains)
        # A reason expects a confidence that is high where the model answers, so the gain
        # and its threshold are negated.
        columns = {
            "prediction": assessed.prediction,
            "accepted": route == MODEL,
            "confidence": -gains.max(axis=1),
            "threshold": np.full(len(gains), -self._least_gain),
            "route": route,
        }
        # `causes` gives the words for why a row is not answered. Here there is only one.
        rows = Assessment(assessed.prediction, columns["confidence"], causes=(_DEFERRED,))
        return explain_rows(
            self._reason_finder,
            schema,
            X,
            Decided(columns, rows),
            index_of(X),
            request,
            calibration_scores=np.zeros(0),  # so the figure has no histogram
        )

    def score(
        self,
        X: Table,
        y: ArrayLike,
        expert: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Return the accuracy of model and people, or without `expert` the model's.

        A deferred row whose expert gave no answer counts at that expert's accuracy on
        the other rows deferred to them.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> y = X.sum(axis=1) > 0
        >>> team = ms.DeferringClassifier(lambda X: X[:, 0] > 0, coverage=0.8)
        >>> team = team.fit(X, y, expert=y)
        >>> team.score(X, y, expert=y) > float(np.mean(team.predict(X) == y))
        True
        """
        check_same_order(X=X, y=y, expert=expert, sample_weight=sample_weight)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        # 1 where the model is right, and 0 where not. Deferred rows are overwritten below.
        right = 1.0 - find_errors(y, self.predict(X))
        if expert is None:
            return float(np.average(right, weights=weights))
        route = self.route(X)
        labels = read_labels(y)
        experts_right = read_answers(expert, labels, sorted_labels(self.classes_, labels))
        if experts_right.shape[1] != len(self._skills.experts):
            raise ValueError(
                f"expert has {experts_right.shape[1]} columns, but fit saw "
                f"{len(self._skills.experts)}. Pass the same experts, in the same order."
            )
        for position in np.unique(route[route != MODEL]):
            is_theirs = route == position
            marks = experts_right[is_theirs, position]  # 1, 0, or NaN for no answer
            if np.isnan(marks).all():
                raise ValueError(
                    f"Expert {position} answered none of the {len(marks)} rows deferred "
                    "to them, so the team's accuracy is unknown. Collect some answers."
                )
            right[is_theirs] = np.nan_to_num(marks, nan=np.nanmean(marks))
        return float(np.average(right, weights=weights))

    def _route(self, gains: np.ndarray) -> np.ndarray:
        """Return each row's best expert, or `MODEL` if even that one gains too little.

        `gains` has shape (n_rows, n_experts).
        """
        is_deferred = gains.max(axis=1) > self._least_gain
        return np.where(is_deferred, gains.argmax(axis=1), MODEL)

    def _read_experts(self, expert: ArrayLike | None, y: np.ndarray) -> np.ndarray:
        """Return a column per expert: 1 where right, 0 where wrong, NaN where not asked."""
        if expert is None:
            warn(
                "No expert answers were given, so the expert is assumed to be always "
                "right. Pass fit(X, y, expert=answers) to learn where they are."
            )
            return np.ones((len(y), 1))
        right = read_answers(expert, y, sorted_labels(y))
        counts = np.sum(~np.isnan(right), axis=0)
        if counts.min() < _LEAST_ANSWERS:
            raise ValueError(
                f"Expert {counts.argmin()} has {counts.min()} answers, and at least "
                f"{_LEAST_ANSWERS} are needed to learn where they are right. Collect "
                "more, or leave that expert out."
            )
        return right

    def _assess(self, X: Table) -> tuple[Assessment, np.ndarray]:
        """Return the model's assessment, and the gains, of shape (n_rows, n_experts)."""
        assessed = self._assessor.assess(X)
        codes = Encoded(self._assessor.schema, X).codes
        gains = self._skills.gains(codes, assessed)
        # A row without a valid label goes to its best expert, whatever the cost.
        return assessed, gains + _SURE_GAIN * assessed.is_invalid[:, None]

    def _keeps(self, X: Table) -> np.ndarray:
        """Return which rows the model answers itself."""
        return ~self.defer(X)

    @cached_property
    def _reason_finder(self) -> DecisionReasons:
        """The search for changes that reverse a decision, fitted at the first `explain`.

        Its changes obey the same constraints as those of the confidence's own search.
        """
        finder = self._assessor.reason_finder
        return DecisionReasons(
            self._assessor.model,
            accepts=self._keeps,
            predict=self.predict,
            schema=self._assessor.schema,
            constraints=finder.constraints,
            sample=self._sample,
        )
