"""The rule that certifies an error rate."""

from typing import Any

import numpy as np

from .._calibration import ACCEPT_ALL, REJECT_ALL, Assessment, Cutoff, Ranks, upper_bound
from .._utils import check_share, warn
from ._base import BaseSelectiveClassifier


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

    def _check_params(self) -> None:
        check_share(self.max_error, "max_error")
        check_share(self.confidence_level, "confidence_level")
        super()._check_params()

    def _cutoff(self, rows: Assessment) -> Cutoff:
        cutoffs, bounds = bound_errors(rows, 1 - self.confidence_level)
        if np.any(valid := bounds <= self.max_error):
            return cutoffs.take(valid).at(0)
        warn(
            f"Every row is rejected: no threshold certifies max_error={self.max_error:g}. "
            f"The smallest error that {len(rows)} calibration rows certify "
            f"is {np.ceil(bounds.min() * 1e4) / 1e4:g}. Raise max_error, or calibrate on "
            "more rows."
        )
        return REJECT_ALL


def bound_errors(rows: Assessment, risk: float) -> tuple[Ranks, np.ndarray]:
    """Return a grid of cutoffs, ascending, and error bounds that hold for all at once.

    This is Learn-then-Test with Bonferroni's correction. Each cutoff lies just above a
    calibration rank, so that the rows which pass it are a fair sample even with ties.
    """
    ranks, n = rows.ranks, len(rows)
    order, size = ranks.order(), int(np.clip(n // 100, 10, 100))
    marks = ranks.take(order[np.arange(1, size) * n // size])
    if rows.tiebreak is None:
        marks = marks.take(marks.score < np.inf)
        above = np.nextafter(marks.score, np.inf), marks.tiebreak
    else:
        above = marks.score, np.nextafter(marks.tiebreak, 1)
    cutoffs = Ranks(*map(np.append, ACCEPT_ALL, above))
    n_rejected = np.append(0, ranks.count_up_to(marks))
    errors_below = np.append(0, np.cumsum(np.asarray(rows.wrong)[order]))
    errors = errors_below[-1] - errors_below[n_rejected]
    return cutoffs, upper_bound(errors, n - n_rejected, risk / size)
