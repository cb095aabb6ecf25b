"""The probability baseline that aims at the AUC of the accepted rows."""

from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.utils import Tags

from .._calibration._assessment import Assessment
from .._calibration._bands_and_sets import Band
from .._utils._checks import warn
from .._utils._types import ColumnNames, ColumnOrFunction, Folds, Model, Seed, Table
from ..explainers._base import BaseExplainer
from ._plug_in import PlugInRule


class PlugInRuleAUC(PlugInRule):
    """Reject a band of positive-class probabilities, chosen to raise the AUC.

    For two classes, and it needs the true labels. The band is closed, so ties at its ends
    are rejected, and the coverage can fall short: a warning says when. With `cv` it is
    close to AUCross, which also blends in the bands of two halves.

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
    calibration_scores_ : ndarray
        The confidences of the calibration rows.
    classes_ : ndarray
        The labels.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray
        Their names, if all are strings.
    band_ : tuple of float
        The least and the greatest rejected probability of `classes_[1]`. It replaces
        `threshold_`, and the `threshold` column of `decide` is NaN.

    See Also
    --------
    PlugInRule : Aims at accuracy.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklearn.naive_bayes import GaussianNB
    >>> import mapie_scce as ms
    >>> X, y = make_moons(1000, noise=0.3, random_state=0)
    >>> clf = ms.PlugInRuleAUC(GaussianNB(), coverage=0.8, random_state=0)
    >>> print(clf.fit(X[:600], y[:600]).accept(X[600:]).mean().round(1))
    0.8
    """

    _needs_labels = True

    def __init__(
        self,
        estimator: Model,
        *,
        coverage: float = 0.9,
        calibration_size: float = 0.25,
        calibration_split: ColumnOrFunction = None,
        break_ties: bool = False,
        cv: Folds = None,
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
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.explainer = explainer
        self.protected = protected

    @property
    def band_(self) -> tuple[float, float]:
        """The least and the greatest rejected probability of `classes_[1]`."""
        band = cast(Band, self._calibrated)  # this rule's calibration is a `Band`
        return band.low.score, band.high.score

    @property
    def threshold_(self) -> float:
        """Absent: see `band_`."""
        raise AttributeError("PlugInRuleAUC has a band_, and no threshold_.")

    def _assessor_options(self) -> dict[str, Any]:
        """Have the assessor add each row's probability of `classes_[1]`."""
        return {"adds_positive": True}

    def _check_y(self, X: Table, y: Any, *, needed: bool) -> Any:
        """Check y as usual, and refuse over two classes in y and the model together."""
        y = super()._check_y(X, y, needed=needed)
        model_classes = getattr(self.estimator, "classes_", None)
        classes = set(y[~pd.isna(y)].tolist())
        if model_classes is not None:
            classes |= set(model_classes)
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported by PlugInRuleAUC, and there "
                f"are {len(classes)} classes. Use PlugInRule."
            )
        return y

    def _calibration_of(self, rows: Assessment) -> Band:
        """Return the band of probabilities to reject. Warn if it misses the coverage."""
        is_positive = rows.truth == self.classes_[1]
        if is_positive.all() or not is_positive.any():
            warn(
                "The calibration rows hold one class, so their AUC is undefined and is "
                "taken as 1. Calibrate on more rows."
            )
        band = Band.for_auc(rows, is_positive, self.coverage)
        achieved = band.passes(rows).mean()
        # Allow one percentage point, and two rows more: the band's ends are rounded to
        # whole rows, and both are rejected.
        tolerated_miss = 0.01 + 2 / len(rows)
        if abs(achieved - self.coverage) > tolerated_miss:
            warn(
                f"The band accepts {achieved:.1%} of the calibration rows, at a target "
                f"coverage of {self.coverage:.1%}. Ties and the ends of the ranking cause "
                "this. Pass break_ties=True, or use PlugInRule."
            )
        return band

    def _ranking_scores(self, X: Table) -> np.ndarray:
        """Return how far each row is from the band's centre; the lowest are rejected first.

        The metrics use this in place of `score_samples`, since the confidence does not
        decide which rows this rule rejects.
        """
        band = self._calibrated
        rows = self._assess(self._read(X))
        return band.ranking(rows)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
