"""The probability baseline."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from .._table._containers import take_rows
from .._table._schema import Schema
from .._utils._checks import warn
from .._utils._types import ColumnNames, ColumnOrFunction, Folds, Model, Seed, Table
from ..confidence._probabilities import SoftmaxResponse
from ..explainers._base import BaseExplainer
from ._percentile import PercentileSelectiveClassifier

_CHECKED_ROWS = 1_000


class PlugInRule(PercentileSelectiveClassifier):
    """The percentile rule on the model's largest class probability.

    With `cv` it is close to SCRoss, which also blends in the quantiles of two halves.

    Parameters
    ----------
    estimator : classifier, Pipeline or trained model
        An unfitted scikit-learn model is cloned and fitted. A fitted one must be wrapped in
        `FrozenEstimator`. That, a function, a `BlackBox`, a torch module or an object with
        `predict` and no `fit` is never refitted, altered or copied.
    coverage : float in (0, 1], default=0.9
        The share of rows that get an answer.
    calibration_size : float or int, default=0.25
        The share or count of random rows that `fit` sets aside for the threshold.
        With 0, call `calibrate` yourself.
    calibration_split : "last", column name or function of X, default=None
        Which rows are set aside. "last" takes the last ones. A column or a function gives
        each row's customer, whose rows then stay together. The model still gets that
        column, and no confidence or reason reads it. By default, a repeated index does so.
    break_ties : bool, default=False
        Order rows of equal confidence by a seeded hash of their values. Otherwise all
        rows at the threshold are accepted, which can overshoot `coverage`.
    cv : int, splitter or iterable of splits, default=None
        Set the threshold from out-of-fold scores, then refit on all rows.
        `calibration_size` is then unused, and there is no finite-sample guarantee.
    by : "prediction", column name or function of X, default=None
        Set one threshold per group, so that the coverage holds in each.
    novelty : detector with `score_samples`, default=None
        Also reject outliers. A plain detector gets the table as numbers, and a
        Pipeline gets it raw.
    novelty_rate : float, default=0.01
        The share of ordinary rows rejected as novel. It is part of `1 - coverage`.
    n_jobs : int, default=None
        The number of joblib workers that share the rows.
    verbose : int, default=0
        Show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the split, the tie-breaking, and an explainer or detector with no seed.
    explainer : BaseExplainer, default=None
        Finds the reasons. Its constraints and `fit_queries` also bind a confidence that
        names no explainer of its own.
    protected : list of column names or dict, default=None
        Columns that the model gets as they are, and that no confidence of ours reads and no
        reason shows. Their other forms and their strong proxies are protected with them. A
        dict, such as `{"sex": ["title"]}`, names the proxies yourself: `[]` means none.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model.
    confidence_ : BaseConfidence
        The fitted confidence.
    threshold_ : float
        The least confidence that is accepted.
    group_thresholds_ : dict
        With `by`, the threshold of each group. These are used instead.
    calibration_scores_ : ndarray
        The confidences of the calibration rows.
    classes_ : ndarray
        The labels.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray
        Their names, if all are strings.

    See Also
    --------
    SoftmaxResponse : The same confidence, for any rule.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklearn.naive_bayes import GaussianNB
    >>> import mapie_scce as ms
    >>> X, y = make_moons(1000, noise=0.3, random_state=0)
    >>> clf = ms.PlugInRule(GaussianNB(), coverage=0.8, random_state=0)
    >>> print(clf.fit(X[:600], y[:600]).accept(X[600:]).mean().round(1))
    0.8
    """

    def __init__(
        self,
        estimator: Model,
        *,
        coverage: float = 0.9,
        calibration_size: float = 0.25,
        calibration_split: ColumnOrFunction = None,
        break_ties: bool = False,
        cv: Folds = None,
        by: ColumnOrFunction = None,
        novelty: BaseEstimator | None = None,
        novelty_rate: float = 0.01,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
        explainer: BaseExplainer | None = None,
        protected: ColumnNames = None,
    ) -> None:
        self.estimator = estimator
        self.coverage = coverage
        self.calibration_size = calibration_size
        self.calibration_split = calibration_split
        self.break_ties = break_ties
        self.cv = cv
        self.by = by
        self.novelty = novelty
        self.novelty_rate = novelty_rate
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.explainer = explainer
        self.protected = protected

    @property
    def _confidence(self) -> SoftmaxResponse:
        return SoftmaxResponse()

    def _fit_assessor(self, schema: Schema, X: Table, *others: Any) -> None:
        """Fit as usual, and then make the confidence the largest class probability.

        `SoftmaxResponse` gives the probability of the predicted class, but the published
        rule takes the largest one. They differ if the model does not always predict its
        likeliest class, so score a sample both ways, and warn if they do.
        """
        super()._fit_assessor(schema, X, *others)
        confidence: Any = self.confidence_
        sample = take_rows(X, slice(_CHECKED_ROWS))
        probability_of_prediction = confidence._assess(sample).confidence
        # From here on, and for good, the confidence gives the largest probability.
        confidence._follows_prediction = False
        largest_probability = confidence._assess(sample).confidence
        differs = probability_of_prediction < largest_probability - 1e-9  # beyond rounding
        share = np.mean(differs)
        if share:
            warn(
                f"On {share:.0%} of the rows, the model's prediction is not its likeliest "
                "class, as under a tuned cutoff. PlugInRule then ranks them by another "
                "class's probability. Use PercentileSelectiveClassifier with "
                "confidence=SoftmaxResponse()."
            )
