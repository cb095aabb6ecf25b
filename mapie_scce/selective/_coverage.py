"""The common base of the rules that aim at a coverage.

`exact` checks a share and returns it as the fraction that was typed, so that 1 - 0.9 is
exactly 0.1. `_calibrated` is the fitted `Calibration`, and raises if there is none yet.
"""

import copy
from fractions import Fraction

from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if

from .._calibration._assessment import Assessment
from .._calibration._calibration import Calibration, Promises, exact, rows_needed
from .._utils._checks import check_share
from .._utils._types import ColumnNames, ColumnOrFunction, Folds, Model, Seed
from ..confidence._base import BaseConfidence
from ..explainers._base import BaseExplainer
from ._base import BaseSelectiveClassifier
from ._novelty import check_novelty

_LEAST_ROWS_PER_GROUP = 10  # for a threshold of its own, however low the coverage


class CoverageRule(BaseSelectiveClassifier):
    """The base of rules that answer a share `coverage` of the rows.

    The rest are rejected for low confidence, or as outliers if there is a `novelty`
    detector.
    """

    # Whether a group too small for its own threshold gets that of all rows together.
    # Otherwise all its rows are accepted.
    _pools_small_groups = True

    def __init__(
        self,
        estimator: Model,
        *,
        coverage: float = 0.9,
        confidence: BaseConfidence | None = None,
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
        self.confidence = confidence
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

    def with_coverage(self, coverage: float) -> "CoverageRule":
        """Return a copy at another coverage, from the stored scores: no model call.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> bool(clf.fit(X).with_coverage(0.6).threshold_ > clf.threshold_)
        True
        """
        calibration = self._calibrated
        other = copy.copy(self)
        other.coverage = coverage
        other._check_params()
        # Whatever voided the error bound still does: a flaw of the calibration rows, or a
        # model that differs from that of fit.
        other._calibrate_on(calibration.rows, calibration.profile, calibration.flaw)
        other._note_model(calibration.other_model)
        return other

    @available_if(lambda self: self._bounds_error)
    def error_bound(
        self, confidence_level: float = 0.95, *, missing_at_random: bool = False
    ) -> float:
        """Return an upper bound on the error of accepted rows.

        With `by`, it is that of the worst group. It is not offered with `cv`.

        Parameters
        ----------
        confidence_level : float in (0, 1), default=0.95
            The probability, over the calibration rows, that the bound holds.
        missing_at_random : bool, default=False
            If some calibration rows have no true label, there is a bound only if you know
            that chance alone decided which. That is false for outcomes that come late:
            defaults are often learned of sooner than repayments, and no test can see it.

        Returns
        -------
        float

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> clf.fit(X, X["age"] > 52).error_bound(0.95) < 0.3
        True
        """
        check_share(confidence_level, "confidence_level")
        risk = 1 - confidence_level
        return self._calibrated.error_bound(risk, missing_at_random)

    def _promises(self, calibration: Calibration) -> Promises:
        return Promises(review_rate=float(1 - exact(self.coverage)))

    @property
    def _bounds_error(self) -> bool:  # type: ignore[override]
        """Whether the calibration rows bound the error of the accepted rows.

        They do not with `cv`, where other models than the final one have scored them, or if
        their true labels have chosen the threshold.
        """
        return self.cv is None and not self._needs_labels

    @property
    def _ambiguity_coverage(self) -> Fraction:
        """The share of rows that the threshold on the confidence must accept.

        The novelty detector rejects `novelty_rate` of the rows on its own. So the threshold
        accepts that much more than `coverage`, and both together reject no more than
        allowed.
        """
        novel_share = 0 if self.novelty is None else exact(self.novelty_rate)
        return exact(self.coverage) + novel_share

    @property
    def _least_group_size(self) -> int:
        """The fewest calibration rows with which a group gets a threshold of its own."""
        # With fewer rows than this, even one rejected row is too large a share.
        n_needed = rows_needed(self._ambiguity_coverage)
        return max(n_needed, _LEAST_ROWS_PER_GROUP)

    def _check_params(self) -> None:
        coverage = exact(self.coverage)  # raises unless it is a share in (0, 1]
        super()._check_params()
        if self.novelty is not None:
            check_novelty(self.novelty, self.novelty_rate, coverage)

    def _calibration_of(self, rows: Assessment) -> Calibration:
        """Apply the subclass's `_cutoff` to each group, and set the limit for outliers."""
        return Calibration.from_rows(
            rows,
            self._cutoff,
            least_group_size=self._least_group_size,
            pools=self._pools_small_groups,
            novelty_rate=None if self.novelty is None else exact(self.novelty_rate),
        )
