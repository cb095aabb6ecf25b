"""Metrics of a confidence over every coverage, and of one set of decisions."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import UndefinedMetricWarning

from .._utils._checks import check_scores
from .._utils._labels import check_same_order, find_errors


def risk_coverage_curve(
    y_true: ArrayLike, y_pred: ArrayLike, confidence: ArrayLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the error among the k most confident rows, for k from 1 to all.

    Tied rows count as a random order would on average, so row order never matters.

    Parameters
    ----------
    y_true : array-like
        The true labels.
    y_pred : array-like
        The model's labels, for rejected rows too.
    confidence : array-like
        Higher where the model is surer.

    Returns
    -------
    coverage : ndarray
        k / n, ascending.
    risk : ndarray
        The error among those k rows.
    thresholds : ndarray
        The confidence of the k-th row.

    Examples
    --------
    >>> from mapie_scce.metrics import risk_coverage_curve
    >>> coverage, risk, _ = risk_coverage_curve([0, 1], [0, 0], [0.9, 0.6])
    >>> coverage.tolist(), risk.tolist()
    ([0.5, 1.0], [0.0, 0.5])
    """
    check_same_order(y_true=y_true, y_pred=y_pred, confidence=confidence)
    confidence = check_scores(confidence, "confidence")
    wrong = find_errors(y_true, y_pred, confidence)
    # Group the rows of equal confidence. Negating it puts the most confident group first.
    negated_confidences, group_of_row, sizes = np.unique(
        -confidence, return_inverse=True, return_counts=True
    )
    # Each row counts with its group's mean error, so the order within a tie is irrelevant.
    mean_errors = np.bincount(group_of_row, weights=wrong) / sizes
    n_errors = np.cumsum(np.repeat(mean_errors, sizes))
    n_accepted = np.arange(1, len(wrong) + 1)
    coverages = n_accepted / len(wrong)
    risks = n_errors / n_accepted
    thresholds = -np.repeat(negated_confidences, sizes)
    return coverages, risks, thresholds


def aurc(y_true: ArrayLike, y_pred: ArrayLike, confidence: ArrayLike) -> float:
    """Return the error among accepted rows, averaged over coverage. Lower is better.

    Parameters
    ----------
    y_true : array-like
        The true labels.
    y_pred : array-like
        The model's labels, for rejected rows too.
    confidence : array-like
        Higher where the model is surer.

    Examples
    --------
    >>> from mapie_scce.metrics import aurc
    >>> aurc([0, 1], [0, 0], confidence=[0.9, 0.6])
    0.25
    """
    _, risk, _ = risk_coverage_curve(y_true, y_pred, confidence)
    return float(risk.mean())


def augrc(y_true: ArrayLike, y_pred: ArrayLike, confidence: ArrayLike) -> float:
    """Return P(wrong and accepted), averaged over coverage. Lower is better.

    Parameters
    ----------
    y_true : array-like
        The true labels.
    y_pred : array-like
        The model's labels, for rejected rows too.
    confidence : array-like
        Higher where the model is surer.

    Examples
    --------
    >>> from mapie_scce.metrics import augrc
    >>> augrc([0, 1], [0, 0], confidence=[0.9, 0.6])
    0.25
    """
    coverage, risk, _ = risk_coverage_curve(y_true, y_pred, confidence)
    return float(np.mean(coverage * risk))


def coverage(accepted: ArrayLike) -> float:
    """Return the share of rows that get an answer.

    Parameters
    ----------
    accepted : array-like of bool
        Which rows get an answer.

    Examples
    --------
    >>> from mapie_scce.metrics import coverage
    >>> coverage([True, True, True, False])
    0.75
    """
    return float(check_accepted(accepted).mean())


def selective_confusion_matrix(
    y_true: ArrayLike, y_pred: ArrayLike, accepted: ArrayLike
) -> np.ndarray:
    """Count the rows: correct then misclassified, by accepted then rejected.

    Parameters
    ----------
    y_true : array-like
        The true labels.
    y_pred : array-like
        The model's labels, for rejected rows too.
    accepted : array-like of bool
        Which rows get an answer.

    Returns
    -------
    ndarray of shape (2, 2)
        `[[CA, CR], [MA, MR]]`, where C is correct, M misclassified, A accepted and R
        rejected.

    Examples
    --------
    >>> from mapie_scce.metrics import selective_confusion_matrix
    >>> selective_confusion_matrix([0, 0, 1, 1], [0, 0, 1, 0], [1, 1, 0, 0]).tolist()
    [[2, 1], [0, 1]]
    """
    check_same_order(y_true=y_true, y_pred=y_pred, accepted=accepted)
    rejected = ~check_accepted(accepted)
    wrong = find_errors(y_true, y_pred, rejected)  # `rejected` is only checked for length
    flat_indices = 2 * wrong + rejected  # 0 is CA, 1 is CR, 2 is MA and 3 is MR
    return np.bincount(flat_indices, minlength=4).reshape(2, 2)


def non_rejected_accuracy(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    accepted: ArrayLike,
    *,
    zero_division: str | float = "warn",
) -> float:
    """Return the accuracy on accepted rows (NA).

    With none accepted it is `zero_division`; "warn" gives 0 and a warning.

    Parameters
    ----------
    y_true : array-like
        The true labels.
    y_pred : array-like
        The model's labels, for rejected rows too.
    accepted : array-like of bool
        Which rows get an answer.
    zero_division : "warn" or float, default="warn"
        The result where the ratio is undefined. "warn" gives 0, with a warning.

    Examples
    --------
    >>> from mapie_scce.metrics import non_rejected_accuracy
    >>> non_rejected_accuracy([0, 1, 1], [0, 0, 0], [True, True, False])
    0.5
    """
    counts = selective_confusion_matrix(y_true, y_pred, accepted)
    right, wrong = counts[:, 0]  # the first column is for the accepted rows
    if right + wrong == 0:
        return _undefined("Non-rejected accuracy", "no row is accepted", zero_division)
    return float(right / (right + wrong))


def classification_quality(
    y_true: ArrayLike, y_pred: ArrayLike, accepted: ArrayLike
) -> float:
    """Return the share of rows that are right and accepted, or wrong and rejected (CQ).

    Parameters
    ----------
    y_true : array-like
        The true labels.
    y_pred : array-like
        The model's labels, for rejected rows too.
    accepted : array-like of bool
        Which rows get an answer.

    Examples
    --------
    >>> from mapie_scce.metrics import classification_quality
    >>> classification_quality([0, 1], [0, 0], accepted=[True, False])
    1.0
    """
    counts = selective_confusion_matrix(y_true, y_pred, accepted)
    # The diagonal holds the correct accepted rows, and the wrong rejected ones.
    return float(np.trace(counts) / counts.sum())


def rejection_quality(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    accepted: ArrayLike,
    *,
    zero_division: str | float = "warn",
) -> float:
    """Return the odds of an error among rejected rows, over those among all rows (RQ).

    A random rejector scores 1, and rejecting only errors gives infinity. Where it is
    undefined the result is `zero_division`; "warn" gives 0 and a warning.

    Parameters
    ----------
    y_true : array-like
        The true labels.
    y_pred : array-like
        The model's labels, for rejected rows too.
    accepted : array-like of bool
        Which rows get an answer.
    zero_division : "warn" or float, default="warn"
        The result where the ratio is undefined. "warn" gives 0, with a warning.

    Examples
    --------
    >>> from mapie_scce.metrics import rejection_quality
    >>> rejection_quality([0, 0, 0, 1], [0, 0, 0, 0], [1, 1, 0, 0])
    3.0
    """
    correct, wrong = selective_confusion_matrix(y_true, y_pred, accepted)
    correct_accepted, correct_rejected = correct
    _, wrong_rejected = wrong
    if correct_rejected == 0 and wrong_rejected and correct_accepted:
        return np.inf
    if correct_rejected == 0 or wrong.sum() == 0:
        cause = "no correct row is rejected" if wrong.sum() else "no row is misclassified"
        return _undefined("Rejection quality", cause, zero_division)
    odds_among_rejected = wrong_rejected / correct_rejected
    odds_among_all = wrong.sum() / correct.sum()
    return float(odds_among_rejected / odds_among_all)


def _undefined(metric: str, cause: str, zero_division: str | float) -> float:
    """Return `zero_division`, or 0 with a warning, as scikit-learn's metrics do."""
    if zero_division != "warn":
        return float(zero_division)
    warnings.warn(
        f"{metric} is undefined because {cause}, and is set to 0. Pass zero_division "
        "to choose the value.",
        UndefinedMetricWarning,
        stacklevel=3,
    )
    return 0.0


def check_accepted(accepted: ArrayLike) -> np.ndarray:
    """Return the decisions as a boolean array."""
    accepted = np.asarray(accepted)
    is_mask = accepted.ndim == 1 and pd.Series(accepted).isin([0, 1, False, True]).all()
    if not (is_mask and len(accepted)):
        raise ValueError(
            "accepted must be a 1-D array of booleans that is not empty, as `accept` "
            f"returns it; got {accepted!r}."
        )
    return accepted.astype(bool)
