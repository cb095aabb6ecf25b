"""Exact bounds on a rate, and on the error of accepted rows."""

from typing import Any, TypeAlias

import numpy as np
from scipy import special, stats

# One number, or an array of them.
Counts: TypeAlias = Any

_FOR_FEW_TIES = 0.6  # of the risk


def upper_bound(count: Counts, total: Counts, risk: float) -> Counts:
    """Return a bound that the true rate exceeds with probability at most `risk`.

    This is Clopper and Pearson's (1934): a quantile of Beta(count + 1, total - count).
    """
    bound = special.betainccinv(count + 1, np.maximum(total - count, 1), risk)
    return np.where(count < total, bound, 1.0)


def interval(
    count: Counts, total: Counts, confidence_level: float
) -> tuple[Counts, Counts]:
    """Return the two-sided Clopper-Pearson interval."""
    risk = (1 - confidence_level) / 2
    return 1 - upper_bound(total - count, total, risk), upper_bound(count, total, risk)


def chance_of_rise(
    count: Counts, total: Counts, known: Counts, known_total: Counts
) -> float:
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


def bound_with_ties(
    wrong: np.ndarray,
    accepted: np.ndarray,
    edges: list[np.ndarray],
    risk: float,
    units: np.ndarray | None = None,
) -> float:
    """Bound the error of accepted rows; `edges` mark those exactly at a threshold.

    Rows strictly inside are a fair sample of such rows. Tied rows are too many, if
    anything, since a threshold tends to land on a common value. Two bounds follow, and
    share the risk: one for a few ties, and one for many.
    """
    if not accepted.any():
        return 1.0
    tied = accepted & np.any(edges, axis=0)
    strict = accepted & ~tied
    n = len(wrong)
    worth = 1 if units is None else inverse_design_effect(wrong[accepted], units[accepted])

    def error_of(rows: np.ndarray, risk: float) -> float:
        return float(upper_bound(worth * wrong[rows].sum(), worth * rows.sum(), risk))

    if all(edge.sum() <= 1 for edge in edges):
        return error_of(strict, risk)
    # For a few: count every tied row as wrong. Too many of them can only raise that.
    n_suspect = wrong[strict].sum() + tied.sum()
    as_wrong = upper_bound(worth * n_suspect, worth * accepted.sum(), _FOR_FEW_TIES * risk)

    # For many: bound their error apart, and weigh it by the most that they can be.
    risk *= 1 - _FOR_FEW_TIES
    strict_error = error_of(strict, risk / 2)
    tied_error = error_of(tied, risk / 4)
    if not strict.any():
        # Rows above the threshold can still turn up, and could all be wrong.
        strict_error = min(tied_error + upper_bound(0, n, risk / 2) / accepted.mean(), 1)
    weight = upper_bound(worth * tied.sum(), worth * accepted.sum(), risk / 4)
    apart = strict_error + weight * max(tied_error - strict_error, 0)
    return float(min(as_wrong, apart))


def inverse_design_effect(wrong: np.ndarray, units: np.ndarray) -> float:
    """Return one over the design effect: below 1 where a unit's rows err together.

    The design effect (Kish, 1965) is the variance of the error rate with whole units, such
    as customers, over that with independent rows. Times this result, a count of rows is
    what they are worth as evidence.
    """
    if not wrong.any() or wrong.all():
        return len(np.unique(units)) / max(len(units), 1)
    residuals = wrong - wrong.mean()
    together = np.square(np.bincount(units, residuals)).sum()
    return float(residuals @ residuals / max(together, residuals @ residuals))


def chance_of_change(count: int, total: int, known: int, known_total: int) -> float:
    """Fisher's exact test, two-sided."""
    if count * known_total < known * total:
        count = total - count
        known = known_total - known
    return 2 * chance_of_rise(count, total, known, known_total)
