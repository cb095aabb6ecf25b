"""Abstention for regression."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline

from .._calibration import Assessment, Calibration, decision_columns, exact
from .._reference import Replay
from .._table import Table, as_table, count_rows, output_table, refuse_sparse, take_rows
from .._utils import atomic, check_scores, draw_seed, seed_unseeded
from ..models import ask_values, fit_model, is_trained
from ._meta import split_rows
from ._model_wrapper import ModelWrapper

_FOLDS = 3


class SelectiveRegressor(RegressorMixin, ModelWrapper):
    """Abstain where the estimated variance of the target is high.

    A new row like the calibration rows gets an answer with probability at least
    `coverage`. The confidence is minus the estimated squared error.

    Parameters
    ----------
    estimator : regressor, Pipeline or trained model
        An unfitted one is cloned and fitted. A function, `FrozenEstimator` or object
        with `predict` and no `fit` is used as it is, and must not have seen the rows.
    variance_estimator : regressor, default=None
        Fitted to the squared out-of-fold residuals; by default a random forest. A
        Pipeline gets the raw table, and any other gets it as numbers.
    coverage : float in (0, 1], default=0.9
        The share of rows that get an answer.
    calibration_size : float or int, default=0.25
        The share or count of random rows set aside for the threshold.
    random_state : int, RandomState or None, default=0
        Seeds the splits, and a variance estimator that has no seed.

    Attributes
    ----------
    estimator_, variance_estimator_ : regressor
        The fitted models.
    threshold_ : float
        The least confidence that is accepted.
    calibration_scores_ : ndarray
        The confidences of the calibration rows.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        variance_estimator: Any = None,
        coverage: float = 0.9,
        calibration_size: float = 0.25,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.variance_estimator = variance_estimator
        self.coverage = coverage
        self.calibration_size = calibration_size
        self.random_state = random_state

    @atomic
    def fit(self, X: Table, y: ArrayLike) -> "SelectiveRegressor":
        """Set calibration rows aside, fit both models on the rest, and calibrate."""
        coverage = exact(self.coverage)
        X = as_table(X)
        refuse_sparse(X)
        targets = self._check_y(X, y, needed=True).astype(float)
        seed = draw_seed(self.random_state)
        training, held_out = split_rows(count_rows(X), self.calibration_size, seed, least=1)
        rows, targets = take_rows(X, training), targets[training]
        self._remember_table(rows)
        self._learn_features(rows)
        self._model, predictions = self._cross_fit(rows, targets, seed)
        self._replay = Replay.record(self._model, self._schema, rows, regresses=True)
        variance = self.variance_estimator
        if variance is None:
            leaf = max(int(np.sqrt(len(targets)) / 2), 2)
            variance = RandomForestRegressor(min_samples_leaf=leaf, max_features=0.5)
        self.variance_estimator_ = seed_unseeded(clone(variance), seed)
        self.variance_estimator_.fit(self._for_variance(rows), (targets - predictions) ** 2)
        calibration_rows = self._assess(take_rows(X, held_out))
        self._calibration = Calibration.conformal(calibration_rows, coverage)
        return self

    @property
    def threshold_(self) -> float:
        """The least confidence that is accepted."""
        return self._calibration.threshold

    @property
    def calibration_scores_(self) -> np.ndarray:
        """The confidences of the calibration rows."""
        return self._calibration.rows.confidence

    def predict(self, X: Table) -> np.ndarray:
        """Return the model's prediction for every row, rejected or not."""
        X = self._for_model(X)
        return ask_values(self.estimator_, X)

    def score_samples(self, X: Table) -> np.ndarray:
        """Return minus the estimated variance; higher is surer."""
        inputs = self._for_variance(self._align(X))
        return -check_scores(self.variance_estimator_.predict(inputs), "The variance")

    def accept(self, X: Table) -> np.ndarray:
        """Return which rows get an answer."""
        return self.score_samples(X) >= self.threshold_

    def decide(self, X: Table) -> Table:
        """Return `prediction`, `accepted`, `confidence`, `threshold` and `p_value`."""
        X = self._align(X)
        columns = decision_columns(self._calibration, self._assess(X))
        del columns["counterfactual_found"], columns["cause"]
        return output_table(columns, like=X)

    def _assess(self, X: Table) -> Assessment:
        return Assessment(self.predict(X), self.score_samples(X))

    def _cross_fit(self, X: Table, y: np.ndarray, seed: int) -> tuple[Any, np.ndarray]:
        """Return the model, and predictions from models that did not see the row."""
        if is_trained(self.estimator):
            return self.estimator, ask_values(self.estimator, X)
        predictions = np.empty(len(y))
        for training, held_out in KFold(_FOLDS, shuffle=True, random_state=seed).split(y):
            model = fit_model(self.estimator, X, y, training)
            predictions[held_out] = ask_values(model, take_rows(X, held_out))
        return fit_model(self.estimator, X, y, np.arange(len(y))), predictions

    def _for_variance(self, X: Table) -> Table:
        takes_raw = isinstance(self.variance_estimator_, Pipeline)
        return self._for_model(X) if takes_raw else self._as_features(X)
