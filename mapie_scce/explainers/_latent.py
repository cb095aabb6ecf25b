"""A linear latent space that knows the model's score, and distances in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._imitation._batch import Batch
from .._table._encoded import Features
from ._distances import Distance, apply_formula


@dataclass(frozen=True, eq=False)
class LatentSpace:
    """`components` map the `features` of a row, then its scores, to the space."""

    features: Features
    reads_labels: bool
    components: np.ndarray
    ranges: np.ndarray

    @property
    def n_scores(self) -> int:
        return len(self.components) - len(self.features.column)

    def embed(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Return the points' coordinates, for which the model is asked."""
        scores = ask_scores(batch, points, source, self.reads_labels, self.n_scores)
        inputs = np.column_stack([self.features.encode(points), scores])
        # Not a matrix product, whose rounding depends on the number of rows.
        return np.column_stack([(inputs * axis).sum(axis=1) for axis in self.components.T])


def ask_scores(
    batch: Batch,
    points: np.ndarray,
    source: np.ndarray | None,
    reads_labels: bool,
    n_scores: int,
) -> np.ndarray:
    """Return a score for each of the reference's classes, or for the second of two."""
    wanted = [1] if n_scores == 1 else list(range(n_scores))
    if reads_labels:
        return (batch.ask(points, source)[:, None] == wanted).astype(float)
    classes = list(
        getattr(batch.reference.model, "classes_", np.sort(batch.reference.classes))
    )
    columns = [classes.index(label) for label in batch.classes[wanted]]
    # A model's last digits can depend on the size of the batch.
    return np.round(batch.ask_probabilities(points, source)[:, columns], 5)


class LatentDistance(Distance):
    """Here "learned" is the cosine, which the space was trained to preserve."""

    monotone = False

    def __init__(
        self, space: LatentSpace, metric: Any, params: Mapping[str, Any] | None
    ) -> None:
        self.space = space
        self.options = dict(params or {})
        self.metric = "cosine" if metric == "learned" else metric

    def __call__(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        rows = self.space.embed(batch, batch.codes, np.arange(len(batch.codes)))[source]
        points = self.space.embed(batch, points, source)
        if self.metric == "gower":
            return np.minimum(np.abs(rows - points) / self.space.ranges, 1).mean(axis=1)
        return apply_formula(self.metric, self.options, rows, points)
