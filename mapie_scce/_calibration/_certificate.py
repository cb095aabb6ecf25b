"""The threshold with most coverage whose error can be certified."""

import numpy as np

from .._utils import warn
from ._assessment import Assessment
from ._binomial import upper_bound
from ._ranks import ACCEPT_ALL, REJECT_ALL, Cutoff, Ranks


def certified_cutoff(rows: Assessment, max_error: float, risk: float) -> Cutoff:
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
