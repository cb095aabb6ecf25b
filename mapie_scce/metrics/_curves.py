"""Metrics of a confidence, over every coverage."""

import numpy as np
from numpy.typing import ArrayLike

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
    >>> coverage, risk, _ = risk_coverage_curve([0, 1], [0, 0], [0.9, 0.6])
    >>> coverage.tolist(), risk.tolist()
    ([0.5, 1.0], [0.0, 0.5])
    """
    check_same_order(y_true=y_true, y_pred=y_pred, confidence=confidence)
    confidence = check_scores(confidence, "confidence")
    wrong = find_errors(y_true, y_pred, confidence)
    levels, tie, sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    errors = np.cumsum(np.repeat(np.bincount(tie, wrong) / sizes, sizes))
    accepted = np.arange(1, len(wrong) + 1)
    return accepted / len(wrong), errors / accepted, -np.repeat(levels, sizes)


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
    """
    return float(risk_coverage_curve(y_true, y_pred, confidence)[1].mean())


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
    """
    coverage, risk, _ = risk_coverage_curve(y_true, y_pred, confidence)
    return float(np.mean(coverage * risk))
