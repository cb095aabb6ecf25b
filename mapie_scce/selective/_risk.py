"""The rule that certifies an error rate."""

from .._calibration._assessment import REJECT_ALL, Assessment, Cutoff
from .._calibration._calibration import (
    Calibration,
    Promises,
    bound_errors,
    certified_cutoff,
)
from .._utils._checks import check_share
from .._utils._types import ColumnNames, Model, Seed
from ..confidence._base import BaseConfidence
from ..explainers._base import BaseExplainer
from ._base import BaseSelectiveClassifier


class RiskControlledClassifier(BaseSelectiveClassifier):
    """Answer as many rows as can be certified to have at most `max_error` errors.

    With probability `confidence_level` over the labelled calibration rows, the error among
    accepted rows is at most `max_error`. If no threshold can be certified, every row is
    rejected, with a warning.

    Parameters
    ----------
    estimator : classifier, Pipeline or trained model
        An unfitted scikit-learn model is cloned and fitted. A fitted one must be wrapped in
        `FrozenEstimator`. That, a function, a `BlackBox`, a torch module or an object with
        `predict` and no `fit` is never refitted, altered or copied.
    max_error : float in (0, 1)
        The largest tolerable error among the answers.
    confidence_level : float in (0, 1), default=0.95
        The probability that the certificate is true.
    confidence : BaseConfidence, default=None
        By default `CounterfactualDistance()`, or for text alone `TextDistance()`. Both
        need only `predict`.
    calibration_size : float or int, default=0.25
        The share or count of random rows that `fit` sets aside for the threshold.
        With 0, call `calibrate` yourself: the route for grouped or time-ordered data.
    break_ties : bool, default=False
        Order rows of equal confidence by a seeded hash of their values. Otherwise all
        rows at the threshold are accepted, which can overshoot `coverage`.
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
    ConformalSelectiveClassifier : Fixes the review rate instead.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklearn.naive_bayes import GaussianNB
    >>> import mapie_scce as ms
    >>> X, y = make_moons(4000, noise=0.3, random_state=0)
    >>> clf = ms.RiskControlledClassifier(GaussianNB(), max_error=0.1, random_state=0)
    >>> decisions = clf.fit(X[:3000], y[:3000]).decide(X[3000:])
    >>> wrong = decisions["prediction"] != y[3000:]
    >>> bool(wrong[decisions["accepted"]].mean() < 0.1 < wrong.mean())
    True
    """

    _needs_labels = True

    def __init__(
        self,
        estimator: Model,
        *,
        max_error: float,
        confidence_level: float = 0.95,
        confidence: BaseConfidence | None = None,
        calibration_size: float = 0.25,
        break_ties: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
        explainer: BaseExplainer | None = None,
        protected: ColumnNames = None,
    ) -> None:
        self.estimator = estimator
        self.max_error = max_error
        self.confidence_level = confidence_level
        self.confidence = confidence
        self.calibration_size = calibration_size
        self.break_ties = break_ties
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.explainer = explainer
        self.protected = protected

    def error_bound(self, confidence_level: float = 0.95) -> float:
        """Return the certificate, `max_error`, or 1 if nothing could be certified.

        At a level above the classifier's own, the bound may be larger.
        """
        calibration = self._calibrated
        calibration.refuse_if_void()
        check_share(confidence_level, "confidence_level")
        cutoffs, bounds = bound_errors(calibration.rows, 1 - confidence_level)
        at_threshold = bounds[cutoffs.equal(calibration.fallback)]
        return float(max(self.max_error, at_threshold[0])) if len(at_threshold) else 1.0

    def _promises(self, calibration: Calibration) -> Promises:
        if calibration.fallback == REJECT_ALL:
            return Promises()
        return Promises(
            error=self.max_error, error_level=self.confidence_level, is_certified=True
        )

    def _check_params(self) -> None:
        check_share(self.max_error, "max_error")
        check_share(self.confidence_level, "confidence_level")
        super()._check_params()

    def _cutoff(self, rows: Assessment) -> Cutoff:
        return certified_cutoff(rows, self.max_error, 1 - self.confidence_level)
