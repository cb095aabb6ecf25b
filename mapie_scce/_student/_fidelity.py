"""How well the student imitates the model, on rows that it did not train on."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special
from sklearn.metrics import roc_auc_score

from .._saving import saved_as

_HELD_OUT_SHARE, _MAX_HELD_OUT = 0.1, 500
_LEAST_MINORITY, _LEAST_AUC = 8, 0.75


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
