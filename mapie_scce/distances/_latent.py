"""A linear latent space that knows the model's score, and distances in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._reference import Batch
from .._table import Features
from ._base import Distance
from ._standardised import apply_formula


@dataclass(frozen=True, eq=False)
class LatentSpace:
    """`components` map the `features` of a row, then its score, to the space."""

    features: Features
    reads_labels: bool
    components: np.ndarray
    ranges: np.ndarray

    def embed(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        scores = ask_scores(batch, points, source, self.reads_labels)
        inputs = np.column_stack([self.features.encode(points), scores])
        # Not a matrix product, whose rounding depends on the number of rows.
        return np.column_stack([(inputs * axis).sum(axis=1) for axis in self.components.T])


def ask_scores(
    batch: Batch, points: np.ndarray, source: np.ndarray | None, reads_labels: bool
) -> np.ndarray:
    """Return the score of the reference's second class."""
    if reads_labels:
        return (batch.ask(points, source) == 1).astype(float)
    classes = getattr(batch.reference.model, "classes_", np.sort(batch.classes[:2]))
    column = list(classes).index(batch.classes[1])
    # A model's last digits can depend on the size of the batch.
    return np.round(batch.ask_probabilities(points, source)[:, column], 5)


class LatentDistance(Distance):
    """Here "learned" is the cosine, which the space was trained to preserve."""

    monotone = False

    def __init__(
        self, space: LatentSpace, metric: Any, params: Mapping[str, Any] | None
    ) -> None:
        self.space, self.options = space, dict(params or {})
        self.metric = "cosine" if metric == "learned" else metric

    def __call__(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        rows = self.space.embed(batch, batch.codes, np.arange(len(batch.codes)))[source]
        points = self.space.embed(batch, points, source)
        if self.metric == "gower":
            return np.minimum(np.abs(rows - points) / self.space.ranges, 1).mean(axis=1)
        return apply_formula(self.metric, self.options, rows, points)
