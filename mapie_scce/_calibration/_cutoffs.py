"""From calibration rows to the cutoff that meets a coverage, or certifies an error."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from scipy import stats

from .._utils._checks import check_share, warn
from ._assessment import Assessment
from ._bounds import upper_bound
from ._ranks import ACCEPT_ALL, REJECT_ALL, Cutoff, Ranks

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
    """Return the `ceil(coverage * (n + 1))`-th largest rank, or else accept all."""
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
    """Return the quantile of a fitted Gamma, and warn if it misses the coverage."""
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
    """Return how far a share measured on n rows may stray by chance."""
    return 2.5 * math.sqrt(share * (1 - share) / n) + 1 / n


def _kth_largest(ranks: Ranks, k: int) -> Cutoff:
    """Return that rank, and warn if ties let many more rows reach it."""
    cutoff, n = ranks.at(ranks.order()[-k]), len(ranks)
    accepted = int(np.sum(ranks.at_least(cutoff)))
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


def certified_cutoff(rows: Assessment, max_error: float, risk: float) -> Cutoff:
    """Return the lowest cutoff whose error bound is at most `max_error`."""
    cutoffs, bounds = bound_errors(rows, risk)
    if np.any(valid := bounds <= max_error):
        return cutoffs.take(valid).at(0)
    warn(
        f"Every row is rejected: no threshold certifies max_error={max_error:g}. "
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
