"""An explainer's search, with the distance that measures what it finds."""

from dataclasses import dataclass

import numpy as np

from .._reference import Batch, Reference, Replay
from .._student import Student
from .._table import Chunking
from ..distances import Distance
from ..explainers import Found, Search


@dataclass(frozen=True, eq=False)
class MeasuredSearch:
    explainer: Search
    distance: Distance
    student: Student | None

    @property
    def reference(self) -> Reference:
        return self.explainer.reference

    @property
    def chunking(self) -> Chunking:
        return self.explainer.chunking

    def measure(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        return self.distance(batch, points, source) if len(points) else np.zeros(0)

    def run(self, batch: Batch) -> tuple[Found, np.ndarray]:
        """Return the counterfactuals of a batch, and their distances."""
        found = self.explainer.find(batch)
        return found, self.measure(batch, found.points, found.source)

    def replay(self) -> Replay:
        """Return reference rows with which to check the model."""
        known = self.reference
        margins = self.student.margins(known.codes) if self.student else None
        labels = known.classes[known.labels]
        return Replay.near_boundary(known.schema, known.codes, labels, margins)
