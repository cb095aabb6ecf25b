"""Thresholds from arrays of confidences. A row is accepted iff score >= threshold."""

import numpy as np
from numpy.typing import ArrayLike

from . import _ranks

__all__ = [
    "conformal_p_values",
    "conformal_threshold",
    "gamma_threshold",
    "percentile_threshold",
]


def percentile_threshold(scores: ArrayLike, coverage: float) -> float:
    """Return the largest threshold that at least `coverage` of the scores reach.

    Examples
    --------
    >>> percentile_threshold([1, 2, 3, 4, 5], coverage=0.8)
    2.0
    """
    return _ranks.percentile_cutoff(_checked(scores), _ranks.exact(coverage)).real


def gamma_threshold(scores: ArrayLike, coverage: float) -> float:
    """Return the `1 - coverage` quantile of a Gamma fitted to the scores.

    Zeros and infinities are point masses. There is no guarantee, so this warns when
    the scores' own coverage misses the target by more than sampling error.

    Examples
    --------
    >>> round(gamma_threshold([1, 2, 3, 4, 5], coverage=0.8), 2)
    1.67
    """
    return _ranks.gamma_cutoff(_checked(scores), _ranks.exact(coverage)).real


def conformal_threshold(scores: ArrayLike, coverage: float) -> float:
    """Return a threshold that a new score reaches with probability `coverage` or more.

    It is the `ceil(coverage * (n + 1))`-th largest of the n scores. With too few of
    them it is `-inf`, and a warning says how many are needed.

    Examples
    --------
    >>> conformal_threshold([1, 2, 3, 4, 5], coverage=0.8)
    1.0
    """
    return _ranks.conformal_cutoff(_checked(scores), _ranks.exact(coverage)).real


def conformal_p_values(calibration_scores: ArrayLike, scores: ArrayLike) -> np.ndarray:
    """Return `(1 + calibration scores at or below the score) / (n + 1)` for each score.

    The conformal rule accepts iff p > 1 - coverage. In floats `1 - 0.9` is below 0.1,
    so compare with `0.1` as typed, or use `conformal_threshold`.

    Examples
    --------
    >>> conformal_p_values([1, 2, 3, 4], [0.5, 2, 9]).tolist()
    [0.2, 0.6, 1.0]
    """
    return _ranks.p_values(
        _ranks.check_scores(calibration_scores, "calibration_scores"),
        _ranks.check_scores(scores, "scores", empty_allowed=True),
    )


def _checked(scores: ArrayLike) -> np.ndarray:
    return _ranks.as_ranks(_ranks.check_scores(scores, "scores"))
