"""Exact (Clopper-Pearson) bounds on a rate."""

from typing import Any

import numpy as np
from scipy import special, stats


def upper_bound(count: Any, total: Any, risk: float) -> Any:
    """Return a bound that the true rate exceeds with probability at most `risk`."""
    bound = special.betainccinv(count + 1, np.maximum(total - count, 1), risk)
    return np.where(count < total, bound, 1.0)


def interval(count: Any, total: Any, confidence_level: float) -> tuple[Any, Any]:
    risk = (1 - confidence_level) / 2
    return 1 - upper_bound(total - count, total, risk), upper_bound(count, total, risk)


def chance_of_rise(count: Any, total: Any, known: Any, known_total: Any) -> float:
    """Return how likely so high a `count` is, if its rate is that of the known sample.

    This is Fisher's exact test, one-sided. It allows for the error of both samples.
    """
    if not (total and known_total):
        return 1.0
    if known < total - count:  # the same test from the other side has fewer terms
        return chance_of_rise(known_total - known, known_total, total - count, total)
    # This beta-binomial tail equals the hypergeometric one, and is far quicker.
    higher = np.arange(count, total + 1)
    return float(
        stats.betabinom.pmf(higher, total, known + 1, max(known_total - known, 1e-9)).sum()
    )
