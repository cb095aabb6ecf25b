"""The arithmetic behind the thresholds.

A *rank* is a complex number: the score, plus a tie-breaker in [0, 1) as its imaginary
part. numpy orders complex numbers by the real part first, so one piece of code serves
rules with and without tie-breaking.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from ._estimator import check_share
from ._messages import warn

ACCEPT_ALL = complex(-np.inf, 0)
REJECT_ALL = complex(np.inf, 1)
_TOLERATED_OVERSHOOT = 0.01


def as_ranks(scores: ArrayLike, tiebreak: ArrayLike = 0.0) -> np.ndarray:
    ranks = np.array(scores, dtype=complex)
    ranks.imag = tiebreak
    return ranks


def check_scores(
    scores: ArrayLike, name: str, *, empty_allowed: bool = False
) -> np.ndarray:
    scores = np.asarray(scores, dtype=float)
    if scores.ndim != 1 or not (len(scores) or empty_allowed):
        raise ValueError(
            f"{name} must be a 1-D array that is not empty; got the shape {scores.shape}."
        )
    if np.isnan(scores).any():
        raise ValueError(f"{name} holds NaN. Give each row a number; 0 and inf are fine.")
    return scores


def exact(share: Any, name: str = "coverage") -> Fraction:
    """Return a share as it was typed: 0.55 is 11/20, not the float next to it."""
    check_share(share, name, one_allowed=True)
    return Fraction(str(share))


def rows_needed(coverage: Fraction) -> int:
    """Return the fewest calibration rows with which the conformal rule can reject."""
    return 0 if coverage == 1 else math.ceil(coverage / (1 - coverage))


def percentile_cutoff(ranks: np.ndarray, coverage: Fraction) -> complex:
    return _kth_largest(ranks, math.ceil(coverage * len(ranks)))


def conformal_cutoff(ranks: np.ndarray, coverage: Fraction) -> complex:
    k = math.ceil(coverage * (len(ranks) + 1))
    if k <= len(ranks):
        return _kth_largest(ranks, k)
    if coverage < 1:
        warn(
            f"Every row is accepted: a coverage of {float(coverage):g} needs at least "
            f"{rows_needed(coverage)} calibration rows, and there are {len(ranks)}. "
            "Calibrate on more rows, or lower the coverage."
        )
    return ACCEPT_ALL


def gamma_cutoff(ranks: np.ndarray, coverage: Fraction) -> complex:
    scores, n = ranks.real, len(ranks)
    if np.any(scores < 0):
        raise ValueError(
            f"A Gamma cannot fit negative scores, such as {scores.min():g}. "
            "Use the percentile or the conformal rule."
        )
    if coverage == 1:
        return 0j
    body = scores[(scores > 0) & (scores < np.inf)]
    to_reject = (1 - coverage) * n - int(np.sum(scores == 0))
    if not 0 < to_reject < len(body) or np.ptp(body) <= 1e-6 * body.max():
        return percentile_cutoff(ranks, coverage)  # the quantile lies on a point mass
    unit = body.max()
    shape, _, scale = stats.gamma.fit(np.maximum(body / unit, 1e-300), floc=0)
    cutoff = unit * stats.gamma.ppf(float(to_reject / len(body)), shape, scale=scale)
    achieved, target = np.mean(scores >= cutoff), float(coverage)
    if abs(achieved - target) > sampling_error(target, n):
        warn(
            f"The Gamma fits the scores badly: it accepts {achieved:.1%} of the "
            f"calibration rows at a target coverage of {target:.1%}. Use the percentile "
            "or the conformal rule."
        )
    return complex(cutoff)


def sampling_error(share: float, n: int) -> float:
    return 2.5 * math.sqrt(share * (1 - share) / n) + 1 / n


def p_values(calibration_ranks: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    at_most = np.searchsorted(np.sort(calibration_ranks), ranks, side="right")
    return (at_most + 1) / (len(calibration_ranks) + 1)


def _kth_largest(ranks: np.ndarray, k: int) -> complex:
    cutoff, n = np.sort(ranks)[-k], len(ranks)
    accepted = int(np.sum(ranks >= cutoff))
    if accepted - k > _TOLERATED_OVERSHOOT * n:
        remedy = (
            "The tied rows are duplicates, which always share a decision."
            if cutoff.imag
            else "Pass break_ties=True to the classifier to split them."
        )
        warn(
            f"Ties at the threshold raise the coverage of the calibration rows from "
            f"{k / n:.1%} to {accepted / n:.1%}. {remedy}"
        )
    return complex(cutoff)
