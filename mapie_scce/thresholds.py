"""Thresholds from arrays of confidences. A row is accepted iff score >= threshold."""

# The classifiers' own rules do the work. They take the scores as `Ranks`, and the coverage
# as an `exact` fraction. They return a cutoff, whose `score` is the threshold.

import numpy as np
from numpy.typing import ArrayLike

from ._calibration._assessment import Ranks
from ._calibration._calibration import (
    conformal_cutoff,
    exact,
    gamma_cutoff,
    percentile_cutoff,
)
from ._utils._checks import check_scores

__all__ = [
    "conformal_p_values",
    "conformal_threshold",
    "gamma_threshold",
    "percentile_threshold",
]


def percentile_threshold(scores: ArrayLike, coverage: float) -> float:
    """Return the largest threshold that at least `coverage` of the scores reach.

    Parameters
    ----------
    scores : array-like
        The confidences of the calibration rows.
    coverage : float in (0, 1]
        The share of rows that get an answer.

    Examples
    --------
    >>> from mapie_scce.thresholds import percentile_threshold
    >>> percentile_threshold([1, 2, 3, 4, 5], coverage=0.8)
    2.0
    """
    return percentile_cutoff(_checked_ranks(scores), exact(coverage)).score


def gamma_threshold(scores: ArrayLike, coverage: float) -> float:
    """Return the `1 - coverage` quantile of a Gamma fitted to the scores.

    Zeros and infinities are point masses. There is no guarantee, so this warns when
    the scores' own coverage misses the target by more than sampling error.

    Parameters
    ----------
    scores : array-like
        The confidences of the calibration rows.
    coverage : float in (0, 1]
        The share of rows that get an answer.

    Examples
    --------
    >>> from mapie_scce.thresholds import gamma_threshold
    >>> round(gamma_threshold([1, 2, 3, 4, 5], coverage=0.8), 2)
    1.67
    """
    return gamma_cutoff(_checked_ranks(scores), exact(coverage)).score


def conformal_threshold(scores: ArrayLike, coverage: float) -> float:
    """Return a threshold that a new score reaches with probability `coverage` or more.

    It is the `ceil(coverage * (n + 1))`-th largest of the n scores. With too few of
    them it is `-inf`, and a warning says how many are needed.

    Parameters
    ----------
    scores : array-like
        The confidences of the calibration rows.
    coverage : float in (0, 1]
        The share of rows that get an answer.

    Examples
    --------
    >>> from mapie_scce.thresholds import conformal_threshold
    >>> conformal_threshold([1, 2, 3, 4, 5], coverage=0.8)
    1.0
    """
    return conformal_cutoff(_checked_ranks(scores), exact(coverage)).score


def conformal_p_values(calibration_scores: ArrayLike, scores: ArrayLike) -> np.ndarray:
    """Return `(1 + calibration scores at or below the score) / (n + 1)` for each score.

    The conformal rule accepts iff p > 1 - coverage. In floats `1 - 0.9` is below 0.1,
    so compare with `0.1` as typed, or use `conformal_threshold`.

    Parameters
    ----------
    calibration_scores : array-like
        The confidences of the calibration rows.
    scores : array-like
        Those of the new rows.

    Examples
    --------
    >>> from mapie_scce.thresholds import conformal_p_values
    >>> conformal_p_values([1, 2, 3, 4], [0.5, 2, 9]).tolist()
    [0.2, 0.6, 1.0]
    """
    calibration_ranks = Ranks.of(check_scores(calibration_scores, "calibration_scores"))
    new_ranks = Ranks.of(check_scores(scores, "scores", empty_allowed=True))
    return calibration_ranks.p_values(new_ranks)


def _checked_ranks(scores: ArrayLike) -> Ranks:
    """Validate a user's scores, and return them as the `Ranks` that the rules take."""
    return Ranks.of(check_scores(scores, "scores"))
