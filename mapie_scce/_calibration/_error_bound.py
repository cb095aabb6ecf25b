"""An upper bound on the error of accepted rows, where thresholds ignore the labels."""

import numpy as np

from ._binomial import upper_bound


def bound_with_ties(
    wrong: np.ndarray, accepted: np.ndarray, edges: list[np.ndarray], risk: float
) -> float:
    """Bound the error of accepted rows; `edges` mark those exactly at a threshold.

    Rows strictly inside are a fair sample of such rows. Tied rows are too few or too
    many, because they were chosen by the threshold, so they get a bound of their own.
    It counts in proportion to the most that they can weigh.
    """
    tied = accepted & np.any(edges, axis=0)
    strict, n = accepted & ~tied, len(wrong)
    if all(edge.sum() <= 1 for edge in edges):
        return float(upper_bound(wrong[strict].sum(), strict.sum(), risk))
    strict_error = upper_bound(wrong[strict].sum(), strict.sum(), risk / 2)
    tied_error = upper_bound(wrong[tied].sum(), tied.sum(), risk / 6)
    if not strict.any():
        # Rows above the threshold can still turn up, and could all be wrong.
        strict_error = min(tied_error + upper_bound(0, n, risk / 2) / accepted.mean(), 1)
    # Any of up to n tied values could have been the threshold, hence risk / n.
    most_tied = upper_bound(tied.sum(), n, risk / 6 / n)
    least_accepted = accepted.mean() - np.sqrt(np.log(6 / risk) / (2 * n))  # DKW
    weight = most_tied / max(least_accepted, most_tied)
    return float(strict_error + weight * max(tied_error - strict_error, 0))
