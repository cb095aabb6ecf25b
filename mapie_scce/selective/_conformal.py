"""The split-conformal rule."""

from sklearn.base import BaseEstimator

from .._calibration._assessment import Assessment, Cutoff
from .._calibration._calibration import Calibration, Promises, conformal_cutoff, rows_needed
from .._utils._types import ColumnNames, ColumnOrFunction, Model, Seed
from ..confidence._base import BaseConfidence
from ..explainers._base import BaseExplainer
from ._coverage import CoverageRule


class ConformalSelectiveClassifier(CoverageRule):
    """Abstain on the least confident rows, at a rate with a conformal guarantee.

    A new row like the calibration rows gets an answer with probability at least
    `coverage`. That says nothing about the answer being right: see `error_bound`.

    Parameters
    ----------
    estimator : classifier, Pipeline or trained model
        An unfitted scikit-learn model is cloned and fitted. A fitted one must be wrapped in
        `FrozenEstimator`. That, a function, a `BlackBox`, a torch module or an object with
        `predict` and no `fit` is never refitted, altered or copied.
    coverage : float in (0, 1], default=0.9
        The share of rows that get an answer.
    confidence : BaseConfidence, default=None
        By default `CounterfactualDistance()`, or for text alone `TextDistance()`. Both
        need only `predict`.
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
    RiskControlledClassifier : Certifies the error instead.
    Monitor : Watches the promises after deployment.

    Examples
    --------
    >>> from mapie_scce import ConformalSelectiveClassifier
    >>> from sklearn.datasets import make_moons
    >>> from sklearn.svm import SVC
    >>> X, y = make_moons(1000, noise=0.3, random_state=0)
    >>> clf = ConformalSelectiveClassifier(SVC(), coverage=0.8, random_state=0)
    >>> decisions = clf.fit(X[:600], y[:600]).decide(X[600:])
    >>> right = decisions["prediction"] == y[600:]
    >>> bool(right[decisions["accepted"]].mean() > right.mean())
    True
    """

    # A pooled threshold would void the guarantee in a small or unseen group.
    _pools_small_groups = False

    def __init__(
        self,
        estimator: Model,
        *,
        coverage: float = 0.9,
        confidence: BaseConfidence | None = None,
        calibration_size: float = 0.25,
        calibration_split: ColumnOrFunction = None,
        break_ties: bool = False,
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
        self.confidence = confidence
        self.calibration_size = calibration_size
        self.calibration_split = calibration_split
        self.break_ties = break_ties
        self.by = by
        self.novelty = novelty
        self.novelty_rate = novelty_rate
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.explainer = explainer
        self.protected = protected

    @property
    def _least_group_size(self) -> int:
        """The fewest calibration rows with which a group's threshold can reject a row."""
        # `_ambiguity_coverage` is `coverage`, plus the share that `novelty` may reject.
        return rows_needed(self._ambiguity_coverage)

    def _promises(self, calibration: Calibration) -> Promises:
        """Guarantee the review rate, and with `by` also within each group."""
        # The rate of novel rows is controlled only in total, and not within each group.
        by_group = self.by is not None and self.novelty is None
        promises = super()._promises(calibration)
        return promises._replace(is_guaranteed=True, by_group=by_group)

    def _cutoff(self, rows: Assessment) -> Cutoff:
        """Return the split-conformal cutoff on the confidences of these rows."""
        # `_ambiguity_coverage` is `coverage`, plus the share that `novelty` may reject.
        return conformal_cutoff(rows.ranks, self._ambiguity_coverage)
