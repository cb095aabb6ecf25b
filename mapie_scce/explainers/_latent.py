"""The linear latent space of ILS, which knows the model's score, and its training."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from .._imitation._batch import Batch
from .._table._encoded import Features
from .._utils._types import Device
from ._distances import Distance, apply_formula

_MAX_ROWS = 4_000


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
        self.space, self.options = space, dict(params or {})
        self.metric = "cosine" if metric == "learned" else metric

    def __call__(self, batch: Batch, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        rows = self.space.embed(batch, batch.codes, np.arange(len(batch.codes)))[source]
        points = self.space.embed(batch, points, source)
        if self.metric == "gower":
            return np.minimum(np.abs(rows - points) / self.space.ranges, 1).mean(axis=1)
        return apply_formula(self.metric, self.options, rows, points)


class Training(NamedTuple):
    """The parameters of `ILS` that its training reads."""

    n_components: int
    sigma: float
    learning_rate: float
    batch_size: int
    max_epochs: int
    patience: int
    device: Device


def learn_map(
    inputs: np.ndarray, features: Features, settings: Training, seed: int
) -> np.ndarray:
    """Return the map with the least loss on a held-out fifth of the reference rows."""
    rng = np.random.default_rng(seed)
    rows = torch.asarray(inputs[:_MAX_ROWS], dtype=torch.float32, device=settings.device)
    n_held_out = max(len(rows) // 5, 1)
    held_out, training = rows[:n_held_out], rows[n_held_out:]
    weights = _principal_axes(inputs[:_MAX_ROWS], settings.n_components)
    weights = weights.to(rows).requires_grad_()
    optimiser = torch.optim.Adam([weights], lr=settings.learning_rate)

    def loss(batch: torch.Tensor) -> torch.Tensor:
        wanted = _log_affinities(_input_distances(batch, features), settings.sigma)
        actual = _log_affinities(_cosine_distances(batch @ weights), settings.sigma)
        return functional.kl_div(actual, wanted, reduction="batchmean", log_target=True)

    least, best, best_epoch = np.inf, weights.detach().clone(), 0
    for epoch in range(settings.max_epochs):
        with torch.enable_grad():
            for batch in training[rng.permutation(len(training))].split(
                settings.batch_size
            ):
                optimiser.zero_grad()
                loss(batch).backward()
                optimiser.step()
        if (current := loss(held_out).item()) < least:
            least, best, best_epoch = current, weights.detach().clone(), epoch
        elif epoch - best_epoch >= settings.patience:
            break
    return best.cpu().double().numpy()


def _principal_axes(inputs: np.ndarray, n_components: int) -> torch.Tensor:
    """Start where a column points along the score's axis if they rise together."""
    axes = np.linalg.svd(inputs - inputs.mean(axis=0), full_matrices=False)[2]
    start = np.zeros((inputs.shape[1], n_components))
    start[:, : len(axes)] = axes[:n_components].T
    return torch.asarray(start)


def _input_distances(batch: torch.Tensor, features: Features) -> torch.Tensor:
    """Return the distances between all pairs of rows, which the map should preserve."""
    one_hot = torch.asarray(features.one_hot, device=batch.device)
    rows, scores = batch[:, : len(one_hot)], batch[:, len(one_hot) :]
    numbers, levels = rows[:, ~one_hot], rows[:, one_hot]
    n_columns = len(np.unique(features.column))
    mismatches = n_columns - numbers.shape[1] - levels @ levels.T
    mixed = (numbers.shape[1] * _cosine_distances(numbers) + mismatches) / n_columns
    return mixed + torch.cdist(scores, scores, p=torch.inf)


def _cosine_distances(rows: torch.Tensor) -> torch.Tensor:
    directions = functional.normalize(rows, dim=1)
    return 1 - directions @ directions.T


def _log_affinities(distances: torch.Tensor, sigma: float) -> torch.Tensor:
    return functional.log_softmax(-(distances**2) / (2 * sigma**2), dim=1)
