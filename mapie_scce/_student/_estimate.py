"""What the student's scores say: estimated distances, and how faithful they are."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special
from sklearn.metrics import roc_auc_score

from .._reference._batch import ANY_OTHER
from .._saving._parts import saved_as

_SHARPNESS = 2.0
_HELD_OUT_SHARE = 0.1  # of the rows, on which the student is judged
_MAX_HELD_OUT = 500  # more would only be lost to training
_LEAST_MINORITY = 8  # with fewer rows of other classes, an AUC is noise
_LEAST_AUC = 0.75  # below it, the student imitates the model poorly


def estimate_distances(
    scores: np.ndarray, labels: np.ndarray, target: int = ANY_OTHER
) -> np.ndarray:
    """Estimate how far each row is from the `target` class, or from any other label.

    That is its label's lead over the other classes together. A lead below 0, where the
    student disagrees with the model, keeps its order. An unknown label gives 0.
    """
    leads = leads_of(scores, labels, target)
    return np.logaddexp(0, _SHARPNESS * leads) / _SHARPNESS * (labels < scores.shape[1])


def leads_of(scores: np.ndarray, labels: np.ndarray, target: int = ANY_OTHER) -> np.ndarray:
    """Return the log-odds of each row's label, against `target` or all other classes."""
    is_predicted = labels[:, None] == np.arange(scores.shape[1])
    if target == ANY_OTHER:
        rivals = np.logaddexp.reduce(np.where(is_predicted, -np.inf, scores).T, axis=0)
    else:
        rivals = scores[:, target]
    return scores[np.arange(len(scores)), is_predicted.argmax(axis=1)] - rivals


@saved_as("fidelity")
class Fidelity(NamedTuple):
    agreement: float
    by_guessing: float  # the agreement of always giving the commonest label
    is_poor: bool


def hold_out(labels: np.ndarray) -> np.ndarray:
    """Mark the first few of rows in random order, but leave every class a row."""
    size = min(math.ceil(_HELD_OUT_SHARE * len(labels)), _MAX_HELD_OUT)
    return (np.arange(len(labels)) < size) & np.isin(labels, labels[size:])


def measure_fidelity(scores: np.ndarray, labels: np.ndarray) -> Fidelity:
    """Compare the student's scores with the model's labels on held-out rows."""
    if not len(labels):
        return Fidelity(np.nan, np.nan, False)
    shares = np.bincount(labels) / len(labels)
    # Agreement says little where a class is rare, but the order of the rows still tells.
    leads = scores - special.logsumexp(scores, axis=1, keepdims=True)
    is_poor = False
    if len(labels) - np.bincount(labels).max() >= _LEAST_MINORITY:
        seen = np.flatnonzero(shares)
        auc = shares[seen] @ [roc_auc_score(labels == k, leads[:, k]) for k in seen]
        is_poor = bool(auc < _LEAST_AUC)
    return Fidelity(
        float(np.mean(scores.argmax(axis=1) == labels)), float(shares.max()), is_poor
    )
