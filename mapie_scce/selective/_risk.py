"""The rule that certifies an error rate."""

from typing import Any

from .._calibration import (
    Assessment,
    Cutoff,
    bound_errors,
    certified_cutoff,
)
from .._utils import check_share
from ._base import BaseSelectiveClassifier
from ._inspection import Promises


class RiskControlledClassifier(BaseSelectiveClassifier):
    """Answer as many rows as can be certified to have at most `max_error` errors.

    With probability `confidence_level` over the labelled calibration rows, the error
    among accepted rows is at most `max_error`. If no threshold can be certified, every
    row is rejected, with a warning. The other parameters and the attributes are those
    of `ConformalSelectiveClassifier`.

    Parameters
    ----------
    max_error : float in (0, 1)
        The largest tolerable error among the answers.
    confidence_level : float in (0, 1), default=0.95
        The probability that the certificate is true.
    """

    _needs_labels = True

    def __init__(
        self,
        estimator: Any,
        *,
        max_error: float,
        confidence_level: float = 0.95,
        confidence: Any = None,
        calibration_size: float = 0.25,
        break_ties: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
        explainer: Any = None,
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

    def error_bound(self, confidence_level: float = 0.95) -> float:
        """Return the certificate, `max_error`, or 1 if nothing could be certified.

        At a level above the classifier's own, the bound may be larger.
        """
        calibration = self._calibrated
        check_share(confidence_level, "confidence_level")
        cutoffs, bounds = bound_errors(calibration.rows, 1 - confidence_level)
        own = bounds[cutoffs.equal(calibration.fallback)]
        return float(max(self.max_error, own[0])) if len(own) else 1.0

    def _promises(self) -> Promises:
        if self.error_bound(self.confidence_level) == 1:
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
