"""Gower's distance for mixed tables."""

import numpy as np

from .._reference import Batch, Reference
from .._saving import saved_as
from .._table import differs
from .._utils import least_per_group
from ._base import Distance


@saved_as("gower")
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


def closest_by_gower(
    batch: Batch, points: np.ndarray, source: np.ndarray, count: int
) -> np.ndarray:
    """Return the positions of each source row's `count` closest points, by source."""
    distance = GowerDistance(batch.reference, np.ones(points.shape[1]))
    return least_per_group(distance(batch, points, source), source, count)
