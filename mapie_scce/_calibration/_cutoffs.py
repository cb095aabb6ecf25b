"""From the ranks of calibration rows to the cutoff that meets a coverage."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from scipy import stats

from .._utils import check_share, warn
from ._ranks import ACCEPT_ALL, Cutoff, Ranks

_TOLERATED_OVERSHOOT = 0.01


def exact(share: Any, name: str = "coverage") -> Fraction:
    """Return a share as it was typed: 0.55 is 11/20, not the float next to it."""
    check_share(share, name, one_allowed=True)
    return Fraction(str(share))


def rows_needed(coverage: Fraction) -> int:
    """Return the fewest calibration rows with which the conformal rule can reject."""
    return 0 if coverage == 1 else math.ceil(coverage / (1 - coverage))


def percentile_cutoff(ranks: Ranks, coverage: Fraction) -> Cutoff:
    return _kth_largest(ranks, math.ceil(coverage * len(ranks)))


def conformal_cutoff(ranks: Ranks, coverage: Fraction) -> Cutoff:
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


def gamma_cutoff(ranks: Ranks, coverage: Fraction) -> Cutoff:
    scores, n = ranks.score, len(ranks)
    if np.any(scores < 0):
        raise ValueError(
            f"A Gamma cannot fit negative scores, such as {scores.min():g}. "
            "Use the percentile or the conformal rule."
        )
    if coverage == 1:
        return Cutoff(0.0)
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
    return Cutoff(float(cutoff))


def sampling_error(share: float, n: int) -> float:
    return 2.5 * math.sqrt(share * (1 - share) / n) + 1 / n


def _kth_largest(ranks: Ranks, k: int) -> Cutoff:
    cutoff, n = ranks.at(ranks.order()[-k]), len(ranks)
    accepted = int(np.sum(ranks.reach(cutoff)))
    if accepted - k > _TOLERATED_OVERSHOOT * n:
        remedy = (
            "The tied rows are duplicates, which always share a decision."
            if cutoff.tiebreak
            else "Pass break_ties=True to the classifier to split them."
        )
        warn(
            f"Ties at the threshold raise the coverage of the calibration rows from "
            f"{k / n:.1%} to {accepted / n:.1%}. {remedy}"
        )
    return cutoff
