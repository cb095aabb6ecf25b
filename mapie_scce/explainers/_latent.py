"""A linear latent space that knows the model's score, and distances in it.

`points` are rows as *codes*, one float per cell, of shape (n_points, n_columns). `source`
gives, for each point, the position in the batch of the row that it was made from. A point's
*features* are its numbers scaled to [0, 1] and its categories one-hot. Its *scores* are the
model's class probabilities, or with `reads_labels` its one-hot prediction.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._imitation._batch import Batch
from .._table._encoded import Features
from ._distances import Distance, apply_formula


@dataclass(frozen=True, eq=False)
class LatentSpace:
    """A linear map from a row's features, followed by its scores, to coordinates.

    `components` is (n_features + n_scores, n_components). `ranges` is the spread of each
    coordinate over the reference rows.
    """

    features: Features
    reads_labels: bool
    components: np.ndarray
    ranges: np.ndarray

    @property
    def n_scores(self) -> int:
        """The number of scores: 1 for two classes, and otherwise one per class."""
        n_features = len(self.features.column)  # it lists the column of each feature
        return len(self.components) - n_features

    def embed(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Return coordinates, as (n_points, n_components). The model gives the scores."""
        scores = ask_scores(batch, points, source, self.reads_labels, self.n_scores)
        inputs = np.column_stack([self.features.encode(points), scores])
        # This is `inputs @ components`, but a matrix product would round differently for
        # different numbers of rows.
        return np.column_stack([(inputs * axis).sum(axis=1) for axis in self.components.T])


def ask_scores(
    batch: Batch,
    points: np.ndarray,
    source: np.ndarray | None,
    reads_labels: bool,
    n_scores: int,
) -> np.ndarray:
    """Ask the model about the points, and return their scores, as (n_points, n_scores).

    The columns follow the order of `batch.classes`. With `n_scores=1` there are two
    classes, and only the second is scored.
    """
    scored_positions = [1] if n_scores == 1 else list(range(n_scores))
    if reads_labels:
        labels = batch.ask(points, source)  # as positions in `batch.classes`
        return (labels[:, None] == scored_positions).astype(float)
    # The model's probabilities are in its own order of classes, or else in sorted order.
    model_classes = list(
        getattr(batch.reference.model, "classes_", np.sort(batch.reference.classes))
    )
    columns = [model_classes.index(label) for label in batch.classes[scored_positions]]
    probabilities = batch.ask_probabilities(points, source)
    # Rounded, since a model's last digits can depend on the size of the batch.
    return np.round(probabilities[:, columns], 5)


class LatentDistance(Distance):
    """The distance between a row and a point, measured on their latent coordinates.

    Here the metric "learned" is the cosine distance, which the space was trained with.
    """

    monotone = False  # moving a column further from the row can shorten this distance

    def __init__(
        self, space: LatentSpace, metric: Any, params: Mapping[str, Any] | None
    ) -> None:
        self.space = space
        self.options = dict(params or {})
        self.metric = "cosine" if metric == "learned" else metric

    def __call__(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Return each point's distance from its `source` row, as (n_points,)."""
        every_row = np.arange(len(batch.codes))
        batch_coordinates = self.space.embed(batch, batch.codes, every_row)
        row_coordinates = batch_coordinates[source]
        point_coordinates = self.space.embed(batch, points, source)
        if self.metric == "gower":
            # The mean change of a coordinate, as a share of its range and at most 1.
            changes = np.abs(row_coordinates - point_coordinates) / self.space.ranges
            return np.minimum(changes, 1).mean(axis=1)
        return apply_formula(self.metric, self.options, row_coordinates, point_coordinates)
