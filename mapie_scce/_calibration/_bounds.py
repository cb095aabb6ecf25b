"""Exact bounds on a rate, and on the error of accepted rows.

A rate is observed as `count` events among `total` rows. The *risk* is the probability that
a bound fails, which is one minus its confidence level. A *unit* is a set of rows that are
not independent, such as those of one customer.
"""

from typing import Any, TypeAlias

import numpy as np
from scipy import special, stats

# One number, or an array of them.
Counts: TypeAlias = Any

# `bound_with_ties` spends this share of the risk on its bound for a few ties, and the rest
# on its bound for many.
_RISK_SHARE_FOR_FEW_TIES = 0.6


def upper_bound(count: Counts, total: Counts, risk: float) -> Counts:
    """Return a bound that the true rate exceeds with probability at most `risk`.

    This is Clopper and Pearson's (1934): a quantile of Beta(count + 1, total - count).
    """
    # If every row is an event, the bound is 1. The floor only keeps the Beta defined there.
    non_events = np.maximum(total - count, 1)
    bound = special.betainccinv(count + 1, non_events, risk)  # the 1 - risk quantile
    return np.where(count < total, bound, 1.0)


def interval(
    count: Counts, total: Counts, confidence_level: float
) -> tuple[Counts, Counts]:
    """Return the two-sided Clopper-Pearson interval."""
    risk_per_side = (1 - confidence_level) / 2
    # An upper bound on the rate of non-events gives a lower bound on the rate of events.
    low = 1 - upper_bound(total - count, total, risk_per_side)
    high = upper_bound(count, total, risk_per_side)
    return low, high


def discount(count: Counts, worth: float) -> Counts:
    """Return how many independent rows `count` rows are worth, rounded up."""
    return np.ceil(count * worth).astype(int)


def chance_of_rise(
    count: Counts, total: Counts, known: Counts, known_total: Counts, worth: float = 1.0
) -> float:
    """Return the p-value for `count / total` being a higher rate than in a known sample.

    The known sample had `known` events among `known_total` rows. This is Fisher's exact
    test, one-sided, so it allows for the sampling error of both. If either sample is empty,
    the p-value is 1. A known row counts as `worth` of an independent one.
    """
    if worth < 1:
        known, known_total = discount(known, worth), discount(known_total, worth)
    if not (total and known_total):
        return 1.0
    non_events = total - count
    known_non_events = known_total - known
    if known < non_events:
        # The sum below has a term per non-event. Swapping the samples, and events with
        # non-events, gives the same p-value from a shorter sum.
        return chance_of_rise(known_non_events, known_total, non_events, total)
    # Fisher's p-value is a hypergeometric tail. This beta-binomial tail equals it, and is
    # far quicker. Its shape parameters must be positive, hence the 1e-9.
    counts_as_high = np.arange(count, total + 1)
    probabilities = stats.betabinom.pmf(
        counts_as_high, n=total, a=known + 1, b=max(known_non_events, 1e-9)
    )
    return float(probabilities.sum())


def bound_with_ties(
    wrong: np.ndarray,
    accepted: np.ndarray,
    edges: list[np.ndarray],
    risk: float,
    units: np.ndarray | None = None,
) -> float:
    """Return an upper bound on the error of accepted rows, which fails with chance `risk`.

    `wrong` and `accepted` are masks of shape (n_rows,). `edges` has one such mask for each
    threshold that rows must pass, and it marks the rows exactly at that threshold.

    Rows strictly above the thresholds are a fair sample of such rows. Tied rows are
    overrepresented, since a threshold tends to land on a common value. So this returns the
    lower of two bounds, which share the risk: one suits a few ties, and one suits many.
    """
    if not accepted.any():
        return 1.0
    tied = accepted & np.any(edges, axis=0)
    above = accepted & ~tied
    # What one row is worth as evidence: less than 1 if the rows of a unit err together.
    worth = 1 if units is None else inverse_design_effect(wrong[accepted], units[accepted])

    def bound_error_of(mask: np.ndarray, risk: float) -> float:
        """Return an upper bound on the error of the rows in this mask."""
        return float(upper_bound(worth * wrong[mask].sum(), worth * mask.sum(), risk))

    # One row at a threshold is no tie: it is the row that set the threshold.
    if all(edge.sum() <= 1 for edge in edges):
        return bound_error_of(above, risk)

    # For a few ties: count each tied row as wrong. An excess of them only raises the bound.
    n_wrong_or_tied = wrong[above].sum() + tied.sum()
    bound_for_few = upper_bound(
        worth * n_wrong_or_tied, worth * accepted.sum(), _RISK_SHARE_FOR_FEW_TIES * risk
    )

    # For many ties: bound the error of the rows above, the error of the tied rows, and the
    # tied rows' share of the accepted ones. These three get a half, a quarter and a quarter
    # of the risk that is left.
    risk_left = risk * (1 - _RISK_SHARE_FOR_FEW_TIES)
    error_tied = bound_error_of(tied, risk_left / 4)
    if not above.any():
        # No row lies above, but new ones can, and could all be wrong. So bound their share
        # of the accepted rows instead, and add that to the error of the tied rows.
        share_above = upper_bound(0, worth * len(wrong), risk_left / 2) / accepted.mean()
        return float(min(bound_for_few, error_tied + share_above, 1))
    error_above = bound_error_of(above, risk_left / 2)
    share_tied = upper_bound(worth * tied.sum(), worth * accepted.sum(), risk_left / 4)
    # The worst mixture has as many tied rows as it can if they err more, and else none.
    bound_for_many = error_above + share_tied * max(error_tied - error_above, 0)
    return float(min(bound_for_few, bound_for_many))


def inverse_design_effect(wrong: np.ndarray, units: np.ndarray) -> float:
    """Return one over the design effect: below 1 where a unit's rows err together.

    The design effect (Kish, 1965) is the variance of the error rate with whole units, such
    as customers, over that with independent rows. Times this result, a count of rows is
    what they are worth as evidence.
    """
    if not wrong.any() or wrong.all():
        # There is no variance to compare, so assume the worst: a unit is worth one row.
        return len(np.unique(units)) / max(len(units), 1)
    residuals = wrong - wrong.mean()
    # Up to a common factor, each variance is a sum of squared residuals.
    residuals_by_unit = np.bincount(units, weights=residuals)
    squares_by_unit = np.square(residuals_by_unit).sum()
    squares_by_row = residuals @ residuals
    # The `max` caps the result at 1: a row is never worth more than an independent one.
    return float(squares_by_row / max(squares_by_unit, squares_by_row))


def chance_of_change(
    count: int, total: int, known: int, known_total: int, worth: float = 1.0
) -> float:
    """Return the p-value for `count / total` differing from `known / known_total`.

    This is Fisher's exact test, two-sided: twice the one-sided value, so it can exceed 1.
    """
    has_fallen = count * known_total < known * total  # the two rates, cross-multiplied
    if has_fallen:
        # Test for a rise in the rate of the non-events instead.
        count = total - count
        known = known_total - known
    return 2 * chance_of_rise(count, total, known, known_total, worth)
