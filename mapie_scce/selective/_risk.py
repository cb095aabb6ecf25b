"""The rule that certifies an error rate.

A *cap* is the largest rate that the user tolerates. The *pooled* cap is on the error of all
answers together. Caps *by class* are on the error of one prediction, or on the rows of one
true label that are *missed*: answered with another label. With a pooled cap, all rows share
one cutoff, the calibration's `fallback`. It is `REJECT_ALL` if nothing could be certified.
"""

from collections.abc import Mapping

import numpy as np

from .._calibration._assessment import REJECT_ALL, Assessment, Cutoff
from .._calibration._calibration import (
    Calibration,
    Promises,
    bound_errors,
    certified_cutoff,
)
from .._calibration._certificates import Caps, certify, warn_of_missed_classes
from .._utils._checks import check_share
from .._utils._labels import plain_label
from .._utils._types import ColumnNames, ColumnOrFunction, Label, Model, Seed
from ..confidence._base import BaseConfidence
from ..explainers._base import BaseExplainer
from ._base import BaseSelectiveClassifier


class RiskControlledClassifier(BaseSelectiveClassifier):
    """Answer as many rows as can be certified: for their error, or for a rare class.

    With probability `confidence_level` over the labelled calibration rows, all the caps
    hold at once. Where nothing can be certified, rows are rejected, with a warning. A weak
    model makes a tight cap dear: most rows may go to review.

    Parameters
    ----------
    estimator : classifier, Pipeline or trained model
        An unfitted scikit-learn model is cloned and fitted. A fitted one must be wrapped in
        `FrozenEstimator`. That, a function, a `BlackBox`, a torch module or an object with
        `predict` and no `fit` is never refitted, altered or copied.
    max_error : float in (0, 1) or dict, default=None
        The largest tolerable error among the answers. A dict, such as `{"fraud": 0.2}`,
        caps the error among the answers with each named prediction.
    max_missed : dict, default=None
        By true label, the largest share of its rows that may get another answer, with no
        review. A cap of 0.15 needs 19 calibration rows with that label, or more beside
        other caps. With customers, caps by class are certified on one random row of each.
    confidence_level : float in (0, 1), default=0.95
        The probability that the certificate is true.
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
        With caps by class alone, the threshold of each prediction. These are used instead.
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
        max_error: float | Mapping[Label, float] | None = None,
        max_missed: Mapping[Label, float] | None = None,
        confidence_level: float = 0.95,
        confidence: BaseConfidence | None = None,
        calibration_size: float = 0.25,
        calibration_split: ColumnOrFunction = None,
        break_ties: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
        explainer: BaseExplainer | None = None,
        protected: ColumnNames = None,
    ) -> None:
        self.estimator = estimator
        self.max_error = max_error
        self.max_missed = max_missed
        self.confidence_level = confidence_level
        self.confidence = confidence
        self.calibration_size = calibration_size
        self.calibration_split = calibration_split
        self.break_ties = break_ties
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.explainer = explainer
        self.protected = protected

    def error_bound(self, confidence_level: float = 0.95) -> float:
        """Return the certificate, `max_error`, or 1 if nothing could be certified.

        At a level above the classifier's own, the bound may be larger.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.RiskControlledClassifier(lambda X: X["age"] > 50, max_error=0.4)
        >>> clf.fit(X, X["age"] > 51).error_bound()
        0.4
        """
        calibration = self._calibrated
        calibration.refuse_if_void()  # raises if the calibration rows bound no error
        check_share(confidence_level, "confidence_level")
        cap = self._caps.pooled
        if cap is None:
            raise ValueError(
                "This classifier certifies caps by class, and no error of all answers. For "
                "that, pass a number as max_error."
            )
        cutoff = calibration.fallback  # with a pooled cap, the one cutoff of all rows
        # With `max_missed` too, the cutoff may have been chosen on a sample, of one row per
        # customer. The look-up below could then miss it. But at the classifier's own level,
        # or a lower one, the cap is certified already.
        if self._caps.missed and confidence_level <= self.confidence_level:
            return 1.0 if cutoff == REJECT_ALL else cap
        # Bound the error of every candidate cutoff at this level, and look up the one in
        # use. `REJECT_ALL` is no candidate, and so gets the bound 1.
        candidates, bounds = bound_errors(calibration.rows, risk=1 - confidence_level)
        matching_bounds = bounds[candidates.equal(cutoff)]
        if not len(matching_bounds):
            return 1.0
        return float(max(cap, matching_bounds[0]))

    @property
    def _caps(self) -> Caps:
        """`max_error` and `max_missed`, as the pooled cap and the caps by class."""

        def by_label(caps: object) -> dict[Label, float]:
            """Return a mapping with plain Python labels, or {} for a number or None."""
            pairs = caps.items() if isinstance(caps, Mapping) else ()
            return {plain_label(label): cap for label, cap in pairs}

        pooled = None if isinstance(self.max_error, Mapping) else self.max_error
        return Caps(
            pooled, errors=by_label(self.max_error), missed=by_label(self.max_missed)
        )

    @property
    def by(self) -> str | None:  # type: ignore[override]
        """How rows are grouped: with no pooled cap, each prediction has a threshold."""
        return "prediction" if self._caps.pooled is None else None

    def _promises(self, calibration: Calibration) -> Promises:
        """Promise the caps. The pooled one is left out if no threshold could certify it."""
        caps = self._caps
        rejects_all = calibration.fallback == REJECT_ALL
        certified_error = None if rejects_all else caps.pooled
        return Promises(
            error=certified_error,
            error_level=self.confidence_level,
            is_certified=certified_error is not None,
            errors=tuple(caps.errors.items()),
            missed=tuple(caps.missed.items()),
        )

    def _check_params(self) -> None:
        if not isinstance(self.max_missed, Mapping | None):
            raise TypeError(
                "max_missed must map true labels to shares, as in {'fraud': 0.15}; got "
                f"{self.max_missed!r}."
            )
        caps = self._caps
        if caps.pooled is None and not (caps.errors or caps.missed):
            raise ValueError("There is nothing to certify. Pass max_error or max_missed.")
        for cap in caps.errors.values():
            check_share(cap, "max_error")
        if caps.pooled is not None:
            check_share(caps.pooled, "max_error")
        for cap in caps.missed.values():
            check_share(cap, "max_missed")
        check_share(self.confidence_level, "confidence_level")
        super()._check_params()

    def _calibration_of(self, rows: Assessment) -> Calibration:
        """Check the caps' labels, and return the lowest thresholds that certify them."""
        caps = self._caps
        classes = self.classes_.tolist()
        labels = {*classes, *np.asarray(rows.truth).tolist()}
        unknown = [label for label in [*caps.errors, *caps.missed] if label not in labels]
        if unknown:
            raise ValueError(
                f"max_error and max_missed name {unknown}, and the labels are "
                f"{sorted(labels, key=str)}. Spell them as those."
            )
        if caps.errors or caps.missed:
            calibration = certify(rows, classes, caps, risk=1 - self.confidence_level)
        else:
            calibration = super()._calibration_of(rows)  # which calls `_cutoff`
        if caps.pooled is not None:
            # A cap on all answers together can hold while most of a rare class is missed.
            warn_of_missed_classes(calibration, capped=caps.missed)
        return calibration

    def _cutoff(self, rows: Assessment) -> Cutoff:
        """Return the lowest cutoff that certifies the pooled cap, where it is alone."""
        assert self._caps.pooled is not None
        return certified_cutoff(rows, self._caps.pooled, risk=1 - self.confidence_level)
