"""The learned distance: the sum, over columns, of how much each change sways the model."""

from typing import Any

import numpy as np

from .._reference import Batch
from .._saving import saved_as
from .._student import Student, view_of
from .._utils import match_device, on_grid, to_numpy
from ._base import Distance


@saved_as("learned")
class LearnedDistance(Distance):
    """Splits by column, and is measured toward the row's rival class."""

    def __init__(self, weights: np.ndarray, student: Any = None) -> None:
        self.weights, self.student = weights, student

    def using(self, student: Student | None) -> "LearnedDistance":
        return LearnedDistance(self.weights, student)

    def __call__(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        view = view_of(self.student, batch)
        costs = view.costs(match_device(points, view.rows), match_device(source, view.rows))
        if np.any(self.weights != 1):
            costs = on_grid(costs * match_device(self.weights, costs), 40)
        return to_numpy(view.xp.sum(costs, axis=1))
