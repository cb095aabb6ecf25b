"""Learning to defer to people."""

from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.ensemble import RandomForestRegressor
from sklearn.utils import check_scalar

from .._calibration import Ranks, conformal_cutoff, exact
from .._reasons import SAMPLE_SIZE, Handover
from .._table import (
    Encoded,
    Table,
    as_table,
    count_rows,
    refuse_sparse,
    sample_rows,
    take_rows,
)
from .._utils import atomic, draw_seed, sorted_labels, typed_like, warn
from ..confidence import make_confidence
from ..explanation import Explanations
from ..metrics import find_errors
from ..selective import ClassifierWrapper, split_rows
from ._experts import read_answers

MODEL = -1
_LEAST_ANSWERS = 20


class DeferringClassifier(ClassifierWrapper):
    """Defer the rows that a person is likelier than the model to get right.

    Parameters
    ----------
    estimator : classifier, Pipeline or trained model
        A scikit-learn model is cloned and fitted, even if you have fitted it: to keep it as
        it is, wrap it in `FrozenEstimator`. A function, `BlackBox`, torch module or object
        with `predict` and no `fit` is never refitted, altered or copied.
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

    _sample: np.ndarray | None = None  # format 1 has none

    def __init__(
        self,
        estimator: Any,
        *,
        coverage: float | None = None,
        expert_cost: float = 0.0,
        confidence: Any = None,
        calibration_size: float = 0.4,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.coverage = coverage
        self.expert_cost = expert_cost
        self.confidence = confidence
        self.calibration_size = calibration_size
        self.random_state = random_state

    @atomic
    def fit(self, X: Table, y: ArrayLike, expert: Any = None) -> "DeferringClassifier":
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
        """
        check_scalar(self.expert_cost, "expert_cost", Real, min_val=0)
        coverage = None if self.coverage is None else exact(self.coverage)
        X = as_table(X)
        refuse_sparse(X)
        labels = self._check_y(X, y, needed=True)
        seed = draw_seed(self.random_state)
        confidence = make_confidence(self.confidence, X, seed)
        training, held_out = split_rows(count_rows(X), self.calibration_size, seed, least=2)
        held_out = np.random.default_rng(seed).permutation(held_out)
        n_budget = 0 if coverage is None else -(-len(held_out) // 3)
        budget_rows, held_out = held_out[:n_budget], held_out[n_budget:]
        right = self._read_experts(expert, labels)
        right[budget_rows] = np.nan

        self._remember_table(X)
        reference = take_rows(X, training)
        self._fit_both(confidence, X, typed_like(labels, y), training, seed)
        self._learn_features(reference)
        self._sample = Encoded(self._schema, sample_rows(reference, SAMPLE_SIZE)).codes
        self._expert_skills = [
            _fit_skill(self._as_features(take_rows(X, asked)), own[asked], seed)
            for own in right.T
            for asked in [np.flatnonzero(~np.isnan(own))]
        ]
        rows = take_rows(X, held_out)
        model_right = ~find_errors(labels[held_out], self.predict(rows))
        self._model_skill = _fit_skill(self._with_confidence(rows), model_right, seed)
        self._least_gain = float(self.expert_cost)
        if coverage is not None:
            gains = self._gains(take_rows(X, budget_rows)).max(axis=1)
            cutoff = conformal_cutoff(Ranks.of(-gains), coverage)
            self._least_gain = max(self._least_gain, -cutoff.score)
        return self

    def defer(self, X: Table) -> np.ndarray:
        """Return which rows go to a person."""
        return self.route(X) != MODEL

    def route(self, X: Table) -> np.ndarray:
        """Return who answers each row: -1 is the model, and experts count from 0."""
        return self._route(self._gains(self._align(X)))

    def explain(
        self,
        X: Table,
        kind: str = "counterfactual",
        *,
        names: Mapping[Hashable, str] | None = None,
        lock: Iterable[Hashable] | None = None,
    ) -> Explanations:
        """Return the reason for each decision: a small change that would reverse it.

        Each call scores about 3,000 rows and then some 25 per row, all at the confidence's
        queries. In `to_frame`, `confidence` is the model's estimated lead in accuracy
        over the best expert, and `route` says who answers.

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
        """
        X = self._align(X)
        gains, search = self._gains(X), self._scorer.search
        columns = {
            "prediction": self.predict(X),
            "accepted": self._route(gains) == MODEL,
            "confidence": -gains.max(axis=1),
            "threshold": np.full(len(gains), -self._least_gain),
            "route": self._route(gains),
        }
        reasons = Handover(
            self._schema,
            self._sample,
            lambda X: ~self.defer(X),
            self.predict,
            "deferred",
            self.classes_.tolist(),
            np.zeros(0),
            search.explainer.constraints._asdict() if search else {},
        )
        return reasons.explain(X, columns, kind, names, lock)

    def score(
        self, X: Table, y: ArrayLike, expert: Any = None, sample_weight: Any = None
    ) -> float:
        """Return the accuracy of model and people, or without `expert` the model's.

        A deferred row whose expert gave no answer counts at that expert's accuracy on
        the other rows deferred to them.
        """
        right = 1.0 - find_errors(y, self.predict(X))
        if expert is None:
            return float(np.average(right, weights=sample_weight))
        route, labels = self.route(X), np.asarray(y)
        answers = read_answers(expert, labels, sorted_labels(self.classes_, labels))
        if answers.shape[1] != len(self._expert_skills):
            raise ValueError(
                f"expert has {answers.shape[1]} columns, but fit saw "
                f"{len(self._expert_skills)}. Pass the same experts, in the same order."
            )
        for position in np.unique(route[route != MODEL]):
            own = answers[route == position, position]
            if np.isnan(own).all():
                raise ValueError(
                    f"Expert {position} answered none of the {len(own)} rows deferred to "
                    "them, so the team's accuracy is unknown. Collect some answers."
                )
            right[route == position] = np.nanmean(own)
        return float(np.average(right, weights=sample_weight))

    def _route(self, gains: np.ndarray) -> np.ndarray:
        return np.where(gains.max(axis=1) > self._least_gain, gains.argmax(axis=1), MODEL)

    def _read_experts(self, expert: Any, y: np.ndarray) -> np.ndarray:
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

    def _with_confidence(self, X: Table) -> np.ndarray:
        scores = np.clip(self.confidence_.score_samples(X), -1e30, 1e30)
        return np.column_stack([self._as_features(X), scores])

    def _gains(self, X: Table) -> np.ndarray:
        features = self._with_confidence(X)
        experts = [skill.predict(features[:, :-1]) for skill in self._expert_skills]
        return np.column_stack(experts) - self._model_skill.predict(features)[:, None]


def _fit_skill(features: np.ndarray, right: np.ndarray, seed: int) -> RandomForestRegressor:
    """Estimate the probability of a right answer. Large leaves smooth it."""
    leaf = max(int(np.sqrt(len(right)) / 2), 3)
    forest = RandomForestRegressor(
        min_samples_leaf=leaf, max_features=0.5, random_state=seed
    )
    return forest.fit(features, right)
