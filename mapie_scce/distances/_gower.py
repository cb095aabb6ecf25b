"""Gower's distance for mixed tables."""

import numpy as np

from .._reference import Batch, Reference
from .._table import differs
from ._base import Distance


class GowerDistance(Distance):
    """The mean over columns of the change as a share of the range, at most 1."""

    def __init__(self, reference: Reference, weights: np.ndarray) -> None:
        low, high = reference.low, reference.high
        self.ranges = np.where(high > low, high - low, 1.0)
        self.categorical = reference.domain.categorical
        self.weights = weights / weights.sum()

    def __call__(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        rows = batch.codes[source]
        with np.errstate(invalid="ignore"):
            changes = np.fmin(np.abs(rows - points) / self.ranges, 1)
        changes = np.where(self.categorical, 1, changes) * differs(rows, points)
        return np.ascontiguousarray(changes * self.weights).sum(axis=1)
