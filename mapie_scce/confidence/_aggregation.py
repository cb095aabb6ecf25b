"""From the distances of a row's counterfactuals to its score."""

from collections.abc import Callable

import numpy as np

from .._utils._arrays import least_per_group
from ..explainers._bisection import Bisection

AGGREGATIONS = {"min": np.minimum, "mean": np.add, "max": np.maximum}
# Rounding can make a distance dip by an ulp along a path. Stay well clear of that.
_SAFETY = 1e-6
_PATHS_AT_ONCE = 2


def aggregate(
    distances: np.ndarray, source: np.ndarray, n_rows: int, aggregation: str
) -> np.ndarray:
    """Reduce distances, ordered by `source`, to one per row; NaN where there are none."""
    counts = np.bincount(source, minlength=n_rows)
    rows = np.flatnonzero(counts)
    scores = np.full(n_rows, np.nan)
    starts = (np.cumsum(counts) - counts)[rows]
    scores[rows] = AGGREGATIONS[aggregation].reduceat(distances, starts)
    return scores / np.maximum(counts, 1) if aggregation == "mean" else scores


def bound_scores(
    search: Bisection,
    measure: Callable[[np.ndarray, np.ndarray], np.ndarray],
    aggregation: str,
    thresholds: np.ndarray,
) -> np.ndarray:
    """Bisect each row only until its score is surely above or below its threshold.

    Returns a bound on the same side of the threshold as the full search's score.
    """
    source = search.source

    def reduce(distances: np.ndarray) -> np.ndarray:
        return aggregate(distances, source, len(thresholds), aggregation)

    lower, upper = np.zeros(len(source)), measure(search.best, source)
    turns = np.zeros(len(source), dtype=np.intp)
    while True:
        least, most = reduce(lower) * (1 - _SAFETY), reduce(upper) * (1 + _SAFETY)
        above, below = least > thresholds, most < thresholds
        paths = np.flatnonzero(~(above | below)[source] & (search.steps_left > 0))
        if not len(paths):
            break
        # Two paths of a row at a time: they often settle it, and the others cost nothing.
        paths = paths[least_per_group(turns[paths], source[paths], _PATHS_AT_ONCE)]
        turns[paths] += 1
        points, flipped = search.step(paths)
        distances = measure(points, source[paths])
        upper[paths[flipped]] = distances[flipped]
        lower[paths[~flipped]] = distances[~flipped]
    return np.where(above, least, reduce(upper))
