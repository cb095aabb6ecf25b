"""Abstention for regression.

An `Assessment` holds each row's prediction and confidence. The `Assessor` makes one from a
table, and the `Calibration` decides it. A `Schema` records the columns and dtypes at fit,
and *codes* are a table's values as one float per cell.

`_read` and `_fitted` are inherited. `_read` checks a user's table against the schema.
`_fitted` is the `Assessor`, and raises a `NotFittedError` before `fit`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline
from sklearn.utils import check_scalar

from .._calibration._assessment import Assessment, Cause
from .._calibration._calibration import Calibration, certified_cutoff, exact
from .._calibration._queue import Decided, decide_rows
from .._imitation._reference import TrainingSet
from .._imitation._replay import Replay
from .._reasons._surrogate import Request, Surrogate, explain_rows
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
from .._table._encoded import Encoded, Features, for_model
from .._table._profile import sample_rows
from .._table._schema import Schema
from .._utils._checks import check_scores, check_share
from .._utils._estimator import PairedScore, atomic, draw_seed, seed_unseeded
from .._utils._types import ColumnNames, ColumnOrFunction, ColumnWords, Model, Seed, Table
from ..confidence._base import Scorer, Thresholds
from ..explanation._explanations import Explanations
from ..models._query import ask_values, is_trained
from ._assessor import Assessor
from ._fitting import check_y, fit_model, note_columns
from ._splitting import Split
from ._wrapper import ModelWrapper

_FOLDS = 3
_UNCERTAIN = Cause("uncertain", "a large error is likely")


@saved_as("variance")
@dataclass(frozen=True, eq=False)
class VarianceConfidence(Scorer):
    """The regressor's confidence: minus the squared error that `estimator` expects."""

    model: Model
    schema: Schema
    features: Features
    estimator: Model

    # What the base class reads. A light scorer is quick, and so gets large chunks of rows.
    _is_light = True
    _model = property(lambda self: self.model)
    _schema = property(lambda self: self.schema)

    def inputs(self, X: Table) -> Table:
        """Return what the estimator takes: a Pipeline the raw table, and others numbers."""
        if isinstance(self.estimator, Pipeline):
            return for_model(self.schema, X)
        codes = Encoded(self.schema, X).codes
        return self.features.standardise(codes)

    def score_samples(self, X: Table) -> np.ndarray:
        """Return minus each row's expected squared error, so that higher is surer."""
        variances = self.estimator.predict(self.inputs(X))
        return -check_scores(variances, name="The variance")

    def _assess(self, X: Table, thresholds: Thresholds | None = None) -> Assessment:
        """Return the model's predictions, and their confidences.

        `thresholds` lets other scorers cut a search short. There is no search here.
        """
        return Assessment(
            ask_values(self.model, for_model(self.schema, X)),
            self.score_samples(X),
            causes=(_UNCERTAIN,),
        )


class SelectiveRegressor(PairedScore, RegressorMixin, ModelWrapper):
    """Abstain where the estimated variance of the target is high.

    A new row like the calibration rows gets an answer with probability at least
    `coverage`. The confidence is minus the estimated squared error.

    Parameters
    ----------
    estimator : regressor, Pipeline or trained model
        An unfitted scikit-learn model is cloned and fitted. A fitted one must be wrapped in
        `FrozenEstimator`. That, a function, a `BlackBox`, a torch module or an object with
        `predict` and no `fit` is never refitted, altered or copied.
        It must not have seen the rows.
    variance_estimator : regressor, default=None
        Fitted to the squared out-of-fold residuals; by default a random forest. A
        Pipeline gets the raw table, and any other gets it as numbers.
    coverage : float in (0, 1], default=0.9
        The share of rows that get an answer.
    calibration_size : float or int, default=0.25
        The share or count of random rows set aside for the threshold.
    calibration_split : "last", column name or function of X, default=None
        Which rows are set aside. "last" takes the last ones. A column or a function gives
        each row's customer, whose rows then stay together. The model still gets that
        column, and no confidence or reason reads it. By default, a repeated index does so.
    random_state : int, RandomState or None, default=0
        Seeds the splits, and a variance estimator that has no seed.
    max_error : float in (0, 1), default=None
        Instead of aiming at `coverage`, answer as many rows as can be certified to have at
        most this share off by more than `tolerance`. If none can, all are rejected, with a
        warning.
    confidence_level : float in (0, 1), default=0.95
        The probability, over the calibration rows, that this certificate is true.
    tolerance : float, default=None
        The largest absolute error that counts as right. `max_error` needs it.

    Attributes
    ----------
    estimator_, variance_estimator_ : regressor
        The fitted models.
    threshold_ : float
        The least confidence that is accepted.
    calibration_scores_ : ndarray
        The confidences of the calibration rows.

    See Also
    --------
    ConformalSelectiveClassifier : The same rule, for labels.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> import mapie_scce as ms
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((600, 2))
    >>> y = X[:, 0] + X[:, 1] * rng.normal(size=600)  # the second column sets the noise
    >>> regressor = ms.SelectiveRegressor(LinearRegression(), coverage=0.5).fit(X, y)
    >>> regressor.accept([[0.5, 0.1], [0.5, 0.9]]).tolist()
    [True, False]
    """

    def __init__(
        self,
        estimator: Model,
        *,
        variance_estimator: Model = None,
        coverage: float = 0.9,
        calibration_size: float = 0.25,
        calibration_split: ColumnOrFunction = None,
        random_state: Seed = 0,
        max_error: float | None = None,
        confidence_level: float = 0.95,
        tolerance: float | None = None,
    ) -> None:
        self.estimator = estimator
        self.variance_estimator = variance_estimator
        self.coverage = coverage
        self.calibration_size = calibration_size
        self.calibration_split = calibration_split
        self.random_state = random_state
        self.max_error = max_error
        self.confidence_level = confidence_level
        self.tolerance = tolerance

    @atomic
    def fit(self, X: Table, y: ArrayLike) -> "SelectiveRegressor":
        """Set calibration rows aside, fit both models on the rest, and calibrate.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> y = X[:, 0] * X[:, 1]
        >>> regressor = ms.SelectiveRegressor(lambda X: np.zeros(len(X)))
        >>> len(regressor.fit(X, y).calibration_scores_)
        75
        """
        self._check_params()
        text_form = text_form_of(X)  # if X is a sequence of texts, the model gets one too
        X = as_table(X)
        refuse_sparse(X)
        y_all = check_y(self, X, y, needed=True).astype(float)
        seed = draw_seed(self.random_state)
        split = Split.of(self.calibration_split, X, y, text_form)
        training, held_out = split.rows(count_rows(X), self.calibration_size, seed, least=1)
        X_train = take_rows(X, training)
        y_train = y_all[training]
        y_held_out = y_all[held_out]

        # `split.hidden` names the customers' column, which only the model may read.
        schema = Schema(X_train, protected=split.hidden, text_form=text_form)
        # This turns a table into numbers for the variance estimator.
        features = Features(Encoded(schema, X_train).codes, schema.categorical)

        # Fit the model, and then the variance estimator on its out-of-fold squared errors.
        model, predictions = self._cross_fit(schema.as_given(X_train), y_train, seed)
        variance_estimator = self.variance_estimator
        if variance_estimator is None:
            # Squared errors are noisy, so each leaf averages many of them.
            leaf_size = max(int(np.sqrt(len(y_train)) / 2), 2)
            variance_estimator = RandomForestRegressor(
                min_samples_leaf=leaf_size, max_features=0.5
            )
        self.variance_estimator_ = seed_unseeded(clone(variance_estimator), seed)
        confidence: Any = VarianceConfidence(
            model, schema, features, self.variance_estimator_
        )
        squared_errors = (y_train - predictions) ** 2
        self.variance_estimator_.fit(confidence.inputs(X_train), squared_errors)

        # Keep two samples of rows: `replay` for `check_model`, and `_sample` for `explain`.
        data = TrainingSet(schema, X_train)
        replay = Replay.record(model, data, regresses=True)
        replay = replay.to_keep(model, data, regresses=True)  # in a form that may be saved
        self._assessor = Assessor(model, schema, confidence, replay, regresses=True)
        self._sample = Encoded(schema, sample_rows(X_train, SAMPLE_SIZE)).codes

        assessed = self._assess(take_rows(X, held_out))
        if split.units is not None:  # each row's customer, for the error bound
            assessed = replace(assessed, unit=split.units[held_out])
        self._calibration = self._calibration_of(assessed, y_held_out)
        note_columns(self, schema)  # sets `n_features_in_` and `feature_names_in_`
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
        """Return the model's prediction for every row, rejected or not.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> y = X[:, 0] * X[:, 1]
        >>> regressor = ms.SelectiveRegressor(lambda X: np.zeros(len(X)))
        >>> regressor.fit(X, y).predict([[0.0, 0.0], [3.0, 3.0]]).tolist()
        [0.0, 0.0]
        """
        return self._fitted.predict(self._read(X))

    def score_samples(self, X: Table) -> np.ndarray:
        """Return minus the estimated variance; higher is surer.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> y = X[:, 0] * X[:, 1]
        >>> regressor = ms.SelectiveRegressor(lambda X: np.zeros(len(X)))
        >>> usual, wild = regressor.fit(X, y).score_samples([[0.0, 0.0], [3.0, 3.0]])
        >>> bool(usual > wild)
        True
        """
        return self._fitted.confidence.score_samples(self._read(X))

    def accept(self, X: Table) -> np.ndarray:
        """Return which rows get an answer. One for which the model gives NaN gets none.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> y = X[:, 0] * X[:, 1]
        >>> regressor = ms.SelectiveRegressor(lambda X: np.zeros(len(X)))
        >>> regressor.fit(X, y).accept([[0.0, 0.0], [3.0, 3.0]]).tolist()
        [True, False]
        """
        X = self._read(X, empty_allowed=True)
        return self._calibration.passes(self._assess(X))

    def _is_sure(self, X: Table) -> np.ndarray:
        """Say which rows reach the threshold, whatever the model predicts for them."""
        return self.score_samples(X) >= self.threshold_

    def decide(self, X: Table) -> Table:
        """Return `prediction`, `accepted`, `confidence`, `threshold` and `p_value`.

        Examples
        --------
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> y = X[:, 0] * X[:, 1]
        >>> regressor = ms.SelectiveRegressor(lambda X: np.zeros(len(X)))
        >>> regressor.fit(X, y).decide([[0.0, 0.0], [3.0, 3.0]])["accepted"].tolist()
        [True, False]
        """
        X = self._read(X, empty_allowed=True)
        return self._decide(X).to_table(X)

    def explain(
        self,
        X: Table,
        kind: str = "counterfactual",
        *,
        names: ColumnWords = None,
        lock: ColumnNames = None,
    ) -> Explanations:
        """Return the reason for each decision: a small change that would reverse it.

        The search asks the variance model. The model itself is asked twice per row.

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
        >>> y = X[:, 0] * X[:, 1]
        >>> regressor = ms.SelectiveRegressor(lambda X: np.zeros(len(X)))
        >>> regressor.fit(X, y).explain([[3.0, 3.0]])[0].accepted
        False
        """
        X = self._read(X)
        schema = self._assessor.schema
        # Refuse bad options before the model is asked anything.
        request = Request(kind, names, lock).checked(schema, kinds=DECISION_KINDS)
        decided = self._decide(X)
        return explain_rows(
            self._reason_finder,
            schema,
            X,
            decided,
            index_of(X),
            request,
            calibration_scores=self.calibration_scores_,
        )

    @cached_property
    def _reason_finder(self) -> DecisionReasons:
        """The search for changes that reverse a decision, fitted at its first use."""
        schema = self._assessor.schema
        return DecisionReasons(
            self._assessor.model,
            accepts=self._is_sure,
            predict=self.predict,
            schema=schema,
            constraints=Surrogate.constraints,  # the default limits on what may change
            sample=self._sample,
        )

    def _decide(self, X: Table) -> Decided:
        """Decide the rows, and drop the two columns that only classifiers report."""
        decided = decide_rows(self._calibration, self._assess(X))
        del decided.columns["counterfactual_found"], decided.columns["cause"]
        return decided

    def _check_params(self) -> None:
        exact(self.coverage)  # raises unless it is a share in (0, 1]
        if (self.max_error is None) != (self.tolerance is None):
            raise ValueError(
                "max_error and tolerance go together: at most max_error of the answers are "
                "off by more than tolerance. Pass both, or neither."
            )
        if self.max_error is not None:
            check_share(self.max_error, "max_error")
            check_share(self.confidence_level, "confidence_level")
            check_scalar(self.tolerance, "tolerance", Real, min_val=0)

    def _calibration_of(self, rows: Assessment, truth: np.ndarray) -> Calibration:
        """Return a calibration that certifies `max_error`, or else aims at `coverage`."""
        max_error = self.max_error
        if max_error is None:
            return Calibration.conformal(rows, exact(self.coverage))
        is_right = np.abs(rows.prediction - truth) <= self.tolerance  # False for NaN
        rows = replace(rows, wrong=~is_right)
        risk = 1 - self.confidence_level
        return Calibration.from_rows(
            rows, lambda assessed: certified_cutoff(assessed, max_error, risk)
        )

    def _assess(self, X: Table) -> Assessment:
        """Return the rows' predictions and confidences. An empty table costs no query."""
        if not count_rows(X):
            return Assessment(prediction=np.zeros(0), confidence=np.zeros(0))
        return self._assessor.assess(X)

    def _cross_fit(self, X: Table, y: np.ndarray, seed: int) -> tuple[Any, np.ndarray]:
        """Return the model fitted on all these rows, and their out-of-fold predictions.

        A model that came trained is not fitted, and predicts the rows itself.
        """
        if is_trained(self.estimator):
            return self.estimator, ask_values(self.estimator, X)
        predictions = np.empty(len(y))
        folds = KFold(_FOLDS, shuffle=True, random_state=seed)
        for training, held_out in folds.split(y):
            fold_model = fit_model(self.estimator, X, y, rows=training)
            predictions[held_out] = ask_values(fold_model, take_rows(X, held_out))
        final_model = fit_model(self.estimator, X, y, rows=np.arange(len(y)))
        return final_model, predictions
