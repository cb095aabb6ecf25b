"""The learned distance: the sum, over columns, of how much each change sways the model."""

from typing import Any

import numpy as np

from .._arrays import like, on_device, on_grid, to_numpy
from .._reference import Batch
from ._base import Distance
from ._local import Local
from ._student import Student


class LearnedDistance(Distance):
    """Splits by column, and is measured toward the row's rival class."""

    def __init__(self, student: Student, weights: np.ndarray) -> None:
        self.student, self.weights = student, weights

    def __call__(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        local = localise(self.student, batch)
        costs = local.costs(like(points, local.rows), like(source, local.rows))
        if np.any(self.weights != 1):
            costs = on_grid(costs * like(self.weights, costs), 40)
        return to_numpy(local.xp.sum(costs, axis=1))


def localise(student: Student, batch: Batch, device: Any = None) -> Local:
    """Return the batch's view of the student, which the search and the distance share."""
    if batch.memo is None:
        rows, labels = on_device(batch.codes, device), on_device(batch.labels, device)
        batch.memo = Local(student, rows, labels, batch.target)
    return batch.memo
