"""The learned distance: the sum, over columns, of how much each change sways the model."""

from typing import Any

import numpy as np
from scipy import special

from .._reference import Batch
from .._saving import saved_as
from .._student import Student, view_of
from .._utils import match_device, on_grid, to_numpy
from ._base import Distance

_LEAST_ESTIMATE = 0.01
_ROUGH = 0.06  # the roughness from which the estimate has its full say


@saved_as("learned")
class LearnedDistance(Distance):
    """It is measured toward the row's rival class."""

    def __init__(self, weights: np.ndarray, student: Any = None) -> None:
        self.weights, self.student = weights, student

    def using(self, student: Student | None) -> "LearnedDistance":
        return LearnedDistance(self.weights, student)

    def __call__(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        view = view_of(self.student, batch)
        costs = view.costs(match_device(points, view.rows), match_device(source, view.rows))
        total = weighted = to_numpy(view.xp.sum(costs, axis=1))
        if np.any(self.weights != 1):
            costs = on_grid(costs * match_device(self.weights, costs), 40)
            weighted = to_numpy(view.xp.sum(costs, axis=1))
        if view.estimates is None:
            return weighted
        # A rough model's bumps make the measured cost noisy, and the estimate errs in
        # other ways. A geometric mean of the two is still 0 on the boundary.
        say = 0.5 * min(self.student.roughness / _ROUGH, 1)
        estimates = to_numpy(view.estimates)[source] + _LEAST_ESTIMATE
        ratios = estimates / np.where(total > 0, total, 1)
        # Not numpy's power, whose last digit can depend on the size of the batch.
        return weighted * special.exp2(special.xlogy(say / np.log(2), ratios))
