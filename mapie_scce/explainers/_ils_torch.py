"""The parts of ILS that need torch: learning its linear map, and searching through it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from .._imitation._batch import ANY_OTHER, Batch
from .._table._encoded import Features, differs
from .._utils._arrays import least_per_group, positions_within_groups
from .._utils._types import Device
from ._distances import closest_by_gower
from ._latent import LatentSpace, ask_scores

_MAX_ROWS = 4_000


_BEAM = 5
_MAX_SUBSET_SIZE = 6
_MAX_SINGLES = 100
_MAX_STEPS = 50
# A step of |score - 0.5| alone never gets a close row past a tree's next split.
_LEAST_STEP = 0.02
_STEP_GROWTH = 1.8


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
    held_out = rows[:n_held_out]
    training = rows[n_held_out:]
    weights = _principal_axes(inputs[:_MAX_ROWS], settings.n_components)
    weights = weights.to(rows).requires_grad_()
    optimiser = torch.optim.Adam([weights], lr=settings.learning_rate)

    def loss(batch: torch.Tensor) -> torch.Tensor:
        wanted = _log_affinities(_input_distances(batch, features), settings.sigma)
        actual = _log_affinities(_cosine_distances(batch @ weights), settings.sigma)
        return functional.kl_div(actual, wanted, reduction="batchmean", log_target=True)

    least = np.inf
    best = weights.detach().clone()
    best_epoch = 0
    for epoch in range(settings.max_epochs):
        with torch.enable_grad():
            for batch in training[rng.permutation(len(training))].split(
                settings.batch_size
            ):
                optimiser.zero_grad()
                loss(batch).backward()
                optimiser.step()
        current = loss(held_out).item()
        if current < least:
            least = current
            best = weights.detach().clone()
            best_epoch = epoch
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
    rows = batch[:, : len(one_hot)]
    scores = batch[:, len(one_hot) :]
    numbers = rows[:, ~one_hot]
    levels = rows[:, one_hot]
    n_columns = len(np.unique(features.column))
    mismatches = n_columns - numbers.shape[1] - levels @ levels.T
    mixed = (numbers.shape[1] * _cosine_distances(numbers) + mismatches) / n_columns
    return mixed + torch.cdist(scores, scores, p=torch.inf)


def _cosine_distances(rows: torch.Tensor) -> torch.Tensor:
    directions = functional.normalize(rows, dim=1)
    return 1 - directions @ directions.T


def _log_affinities(distances: torch.Tensor, sigma: float) -> torch.Tensor:
    return functional.log_softmax(-(distances**2) / (2 * sigma**2), dim=1)


class SubsetSearch:
    """Tries single columns, then grows the most promising subsets of each row."""

    def __init__(
        self, space: LatentSpace, batch: Batch, count: int, budget: int, device: Device
    ) -> None:
        self.space = space
        self.batch = batch
        self.features = space.features
        self.count = count
        self.device = device
        self.domain = batch.reference.domain
        columns, self.score_axes = np.split(space.components, [-space.n_scores])
        self.axes = self._tensor(columns)
        self.pull = np.abs(columns @ self.score_axes.T).sum(axis=1)
        self.inputs = self._tensor(self.features.encode(batch.codes))
        rows = np.arange(len(batch.codes))
        self.class_scores = self._ask_classes(batch.codes, rows)
        self.scores = self._as_one(self.class_scores, rows)
        # Kept back: the row's label and score, then the recheck and a latent distance.
        reserved = 3 + 2 * count
        self.budgets = np.full(len(batch.codes), budget - reserved)

    def run(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the closest counterfactuals of these rows, and the row of each."""
        points = [self.batch.codes[:0]]
        sources = [rows[:0]]
        for aims in self._aims():
            ends, source = self._search(rows, aims)
            points.append(ends)
            sources.append(source)
            if not self.space.reads_labels:  # else nothing says which rival is nearest
                rows = np.setdiff1d(rows, source)
            rows = rows[self.budgets[rows] > 0]
            if not len(rows):
                break
        found = np.vstack(points)
        source = np.concatenate(sources)
        distinct = ~pd.DataFrame(np.column_stack([source, found])).duplicated().to_numpy()
        found = found[distinct]
        source = source[distinct]
        kept = closest_by_gower(self.batch, found, source, self.count)
        return found[kept], source[kept]

    def _aims(self) -> Iterator[np.ndarray]:
        """Yield each row's latent direction, toward one rival class after another."""
        labels = self.batch.labels
        target = self.batch.target
        axes = self.score_axes
        if len(axes) == 1:
            yield np.tile(axes, (len(labels), 1))
            return
        is_predicted = labels[:, None] == np.arange(len(axes))
        rivals = np.argsort(
            np.where(is_predicted, np.inf, -self.class_scores), axis=1, kind="stable"
        )
        for rival in rivals.T[:-1] if target == ANY_OTHER else [target]:
            yield axes[rival] - is_predicted @ axes

    def _search(self, rows: np.ndarray, aims: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the flips that growing subsets of columns reach in these directions."""
        batch = self.batch
        d = self.batch.codes.shape[1]
        order = np.argsort(-np.bincount(self.features.column, self.pull, d), kind="stable")
        singles = order[~self.domain.fixed[order]][:_MAX_SINGLES]
        source = np.repeat(rows, len(singles))
        subsets = np.tile(singles[:, None] == np.arange(d), (len(rows), 1))
        points = [batch.codes[:0]]
        sources = [rows[:0]]
        for size in range(1, _MAX_SUBSET_SIZE + 2):
            if not len(source):
                break
            ends, flipped, promise = self._walk(source, subsets, aims[source])
            points.append(ends[flipped])
            sources.append(source[flipped])
            if size == 1:
                ranking = np.zeros((len(batch.codes), len(singles)), dtype=np.intp)
                by_promise = np.argsort(
                    -promise.reshape(len(rows), -1), axis=1, kind="stable"
                )
                ranking[rows] = singles[by_promise]
            counts = np.bincount(np.concatenate(sources), minlength=len(batch.codes))
            if size < _MAX_SUBSET_SIZE:
                grows = ~flipped & (counts[source] < self.count)
                source, subsets = _grow(
                    source[grows], subsets[grows], promise[grows], ranking
                )
            else:
                source = rows[counts[rows] == 0]
                subsets = np.tile(~self.domain.fixed, (len(source), 1))
        return np.vstack(points), np.concatenate(sources)

    def _walk(
        self, source: np.ndarray, subsets: np.ndarray, aims: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return where each path ends, if it flipped, and its best gain in score."""
        falls = (self.batch.labels[source] == 1) & (self.space.n_scores == 1)
        toward = np.where(falls, -1.0, 1.0)
        directions, rates = self._directions(subsets, aims)
        points = self.batch.codes[source]
        scores = self.scores[source]
        heading = toward.copy()
        travelled = np.zeros(len(source))
        flipped = np.zeros(len(source), dtype=bool)
        promise = np.zeros(len(source))
        paths = np.flatnonzero(rates > 0)
        for _ in range(_MAX_STEPS):
            if not len(paths):
                break
            least = _LEAST_STEP + (_STEP_GROWTH - 1) * travelled[paths]
            step = np.abs(scores[paths] - 0.5) * rates[paths]
            travelled[paths] += np.clip(step, least, 4 * least)
            lengths = self._tensor(travelled[paths] * heading[paths])[:, None]
            probes = self._snap(source[paths], directions[paths] * lengths)
            is_new = differs(probes, points[paths]).any(axis=1)
            is_new[is_new] = self._charge(source[paths[is_new]])
            asked = paths[is_new]
            if len(asked):
                points[asked] = probes[is_new]
                answers = self._ask_classes(points[asked], source[asked])
                scores[asked] = self._as_one(answers, source[asked])
            flipped[asked] = toward[asked] * (scores[asked] - 0.5) > 0
            gain = toward * (scores - self.scores[source])
            promise = np.maximum(promise, gain)
            stalled = (travelled[paths] > 1.5) | (gain[paths] < -0.02)
            # The map is linear and the model is not, so try the other way once.
            turns = paths[stalled & (promise[paths] <= 0) & (heading == toward)[paths]]
            heading[turns] = -heading[turns]
            travelled[turns] = 0
            scores[turns] = self.scores[source[turns]]
            paths = np.union1d(paths[~stalled & ~flipped[paths]], turns)
        return points, flipped, promise

    def _directions(
        self, subsets: np.ndarray, aims: np.ndarray
    ) -> tuple[torch.Tensor, np.ndarray]:
        """Return the least-norm change that moves along each aim, and its size."""
        distinct, index = np.unique(subsets, axis=0, return_inverse=True)
        used = self._tensor(distinct[:, self.features.column])[:, :, None] * self.axes
        changes = self._tensor(aims)[:, None] @ torch.linalg.pinv(used)[index.ravel()]
        # Rounded, so that a direction does not depend on the others solved with it.
        changes = torch.round(changes[:, 0], decimals=6)
        sizes = changes.abs().amax(dim=1, keepdim=True)
        return changes / sizes.clamp(min=1e-12), sizes.cpu().numpy()[:, 0]

    def _snap(self, source: np.ndarray, changes: torch.Tensor) -> np.ndarray:
        """Apply changes of the features, and return the nearest legal rows as codes."""
        features = self.features
        origin = self.batch.codes[source]
        start = self.inputs[source]
        moved = torch.clamp(start + changes, start.clamp(max=0), start.clamp(min=1))
        points = origin.copy()
        numeric = np.flatnonzero(~features.one_hot)
        values = (
            moved[:, numeric].cpu().numpy() * features.span[numeric] + features.low[numeric]
        )
        touched = (moved != start)[:, numeric].cpu().numpy()
        columns = features.column[numeric]
        points[:, columns] = np.where(touched, values, origin[:, columns])
        for column in np.unique(features.column[features.one_hot]):
            block = np.flatnonzero(features.column == column)
            # A level takes over once its own change has come half the way.
            pull, level = (changes[:, block] - 9 * start[:, block]).max(dim=1)
            current = (changes[:, block] * start[:, block]).sum(dim=1)
            switches = (pull - current > 0.5).cpu().numpy()
            points[switches, column] = features.level[block[level.cpu().numpy()[switches]]]
        return self.domain.project(origin, points)

    def _charge(self, source: np.ndarray) -> np.ndarray:
        """Say which of these queries, ordered by row, the budgets still cover."""
        covered = positions_within_groups(source) < self.budgets[source]
        np.subtract.at(self.budgets, source[covered], 1)
        return covered

    def _ask_classes(self, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        space = self.space
        return ask_scores(self.batch, points, source, space.reads_labels, space.n_scores)

    def _as_one(self, scores: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Reduce several classes' scores to one that passes 0.5 where the label flips."""
        if scores.shape[1] == 1:
            return scores[:, 0]
        classes = np.arange(scores.shape[1])
        target = self.batch.target
        wanted = (
            self.batch.labels[source, None] != classes
            if target == ANY_OTHER
            else classes == target
        )
        best, rest = ((scores * side).max(axis=1) for side in (wanted, ~wanted))
        return best / np.maximum(best + rest, 1e-12)

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)


def _grow(
    source: np.ndarray, subsets: np.ndarray, promise: np.ndarray, ranking: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add to each row's best subsets each of its best columns that they lack."""
    best = least_per_group(-promise, source, _BEAM)
    source = source[best]
    subsets = subsets[best]
    lacking = ~np.take_along_axis(subsets, ranking[source], axis=1)
    parent, rank = np.nonzero(lacking & (np.cumsum(lacking, axis=1) <= _BEAM))
    source = source[parent]
    subsets = subsets[parent]
    subsets[np.arange(len(source)), ranking[source, rank]] = True
    keys = np.column_stack([source, np.packbits(subsets, axis=1)])
    distinct = ~pd.DataFrame(keys).duplicated().to_numpy()
    return source[distinct], subsets[distinct]
