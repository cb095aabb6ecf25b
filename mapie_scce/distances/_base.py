"""What a distance is."""

from abc import ABC, abstractmethod

import numpy as np

from .._reference import Batch
from .._student import Student


class Distance(ABC):
    """A distance from the rows of a batch to variants of them."""

    # Whether moving any column further from the row never shortens the distance.
    # Only then do the brackets of a bisection bound the confidence.
    monotone = True

    def using(self, student: Student | None) -> "Distance":
        """Return the distance, ready to measure with this student if it needs one."""
        return self

    @abstractmethod
    def __call__(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Measure each point against its `source` row."""
