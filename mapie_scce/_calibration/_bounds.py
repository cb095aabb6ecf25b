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

_FOR_FEW_TIES = 0.6  # the share of the risk for the bound that counts tied rows as wrong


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
    """Return the p-value for `count / total` being a higher rate than in a known sample.

    The known sample had `known` events among `known_total` rows. This is Fisher's exact
    test, one-sided, so it allows for the sampling error of both. If either sample is empty,
    the p-value is 1.
    """
    if not (total and known_total):
        return 1.0
    if known < total - count:
        # Swapping the samples, and events with non-events, gives the same p-value from a
        # shorter sum.
        return chance_of_rise(known_total - known, known_total, total - count, total)
    # This beta-binomial tail equals the hypergeometric one, and is far quicker. Its shape
    # parameters must be positive, hence the 1e-9.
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
    strict = accepted & ~tied
    n = len(wrong)
    # What one row is worth as evidence: less than 1 if the rows of a unit err together.
    worth = 1 if units is None else inverse_design_effect(wrong[accepted], units[accepted])

    def error_of(rows: np.ndarray, risk: float) -> float:
        """Return an upper bound on the error of the rows in this mask."""
        return float(upper_bound(worth * wrong[rows].sum(), worth * rows.sum(), risk))

    # One row at a threshold is no tie: it is the row that set the threshold.
    if all(edge.sum() <= 1 for edge in edges):
        return error_of(strict, risk)
    # For a few ties: count each tied row as wrong. An excess of them only raises the bound.
    n_suspect = wrong[strict].sum() + tied.sum()
    as_wrong = upper_bound(worth * n_suspect, worth * accepted.sum(), _FOR_FEW_TIES * risk)

    # For many ties: bound the error of the strict rows, the error of the tied rows, and
    # the tied rows' share of the answers. Then take the worst mixture within those bounds.
    risk_left = risk * (1 - _FOR_FEW_TIES)
    strict_error = error_of(strict, risk_left / 2)
    tied_error = error_of(tied, risk_left / 4)
    if not strict.any():
        # Rows above the threshold can still turn up, and could all be wrong.
        strict_share = upper_bound(0, n, risk_left / 2) / accepted.mean()
        strict_error = min(tied_error + strict_share, 1)
    tied_share = upper_bound(worth * tied.sum(), worth * accepted.sum(), risk_left / 4)
    as_mixture = strict_error + tied_share * max(tied_error - strict_error, 0)
    return float(min(as_wrong, as_mixture))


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
    squares_by_unit = np.square(np.bincount(units, weights=residuals)).sum()
    squares_by_row = residuals @ residuals
    return float(squares_by_row / max(squares_by_unit, squares_by_row))


def chance_of_change(count: int, total: int, known: int, known_total: int) -> float:
    """Return the p-value for `count / total` differing from `known / known_total`.

    This is Fisher's exact test, two-sided: twice the one-sided value, so it can exceed 1.
    """
    if count * known_total < known * total:
        # The rate has fallen, which is a rise in the rate of the non-events.
        count = total - count
        known = known_total - known
    return 2 * chance_of_rise(count, total, known, known_total)
