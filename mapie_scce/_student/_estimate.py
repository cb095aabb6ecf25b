"""From the student's scores to estimated distances, which are never negative."""

import numpy as np

from .._reference import ANY_OTHER

_SHARPNESS = 2.0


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
    own = labels[:, None] == np.arange(scores.shape[1])
    if target == ANY_OTHER:
        rivals = np.logaddexp.reduce(np.where(own, -np.inf, scores).T, axis=0)
    else:
        rivals = scores[:, target]
    return scores[np.arange(len(scores)), own.argmax(axis=1)] - rivals
