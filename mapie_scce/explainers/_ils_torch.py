"""The parts of ILS that need torch: learning its linear map, and searching through it.

Words used here:

- *Codes* are rows as one float per cell. A *point* is a changed row, as codes, and `source`
  gives the position in the batch of the row that each point or path starts from.
- A row's *features* are its numbers scaled to [0, 1] and its categories one-hot.
  `features.column` gives the column that each feature comes from.
- Its *scores* are the model's probabilities or one-hot label: one score for two classes,
  and otherwise one per class.
- The *map* is a matrix from the features, followed by the scores, to the latent space. Its
  row for a feature or a score is the *axis* of that feature or score.
- An *aim* is a latent direction that raises the score of another label. With two classes,
  it raises the one score, so a row of the second class must move against its aim.
- A *subset* is a mask of the columns that may change. A *path* moves one row along an aim
  by changing one subset. It *flips* when the model's score shows the wanted label. Its
  *promise* is the most that it has moved the score toward that label.
"""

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

_MAX_ROWS = 4_000  # to train the map on

_BEAM = 5  # the subsets of a row that grow, and the columns that each tries adding
_MAX_SUBSET_SIZE = 6
_MAX_SINGLES = 100  # the columns that are tried on their own
_MAX_STEPS = 50
# Lengths along a path are in units of a feature's range. A step in proportion to
# |score - 0.5| alone never gets a close row past a tree's next split, so it has a minimum.
_LEAST_STEP = 0.02
_STEP_GROWTH = 1.8  # each step multiplies the length travelled by at least this
_MAX_LENGTH = 1.5  # well past the end of a feature's range
_MAX_SETBACK = 0.02  # how far a path may move the score away from the wanted label
# Large beside a feature's range of 1, to rule out the level that a row already has.
_CURRENT_LEVEL_PENALTY = 9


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
    """Train the map, and return it as (n_features + n_scores, n_components).

    `inputs` holds the features and scores of the reference rows. The loss is the KL
    divergence between each row's affinities to the others in the input space and in the
    latent space, so that neighbours stay neighbours. The map that is returned is that of
    the epoch with the least loss on a held-out fifth of the rows.
    """
    rng = np.random.default_rng(seed)
    rows = torch.asarray(inputs[:_MAX_ROWS], dtype=torch.float32, device=settings.device)
    n_held_out = max(len(rows) // 5, 1)
    held_out = rows[:n_held_out]
    training = rows[n_held_out:]
    initial_map = _principal_axes(inputs[:_MAX_ROWS], settings.n_components)
    weights = initial_map.to(rows).requires_grad_()  # in the dtype and device of `rows`
    optimiser = torch.optim.Adam([weights], lr=settings.learning_rate)

    def loss(batch: torch.Tensor) -> torch.Tensor:
        wanted = _log_affinities(_input_distances(batch, features), settings.sigma)
        actual = _log_affinities(_cosine_distances(batch @ weights), settings.sigma)
        return functional.kl_div(actual, wanted, reduction="batchmean", log_target=True)

    least_loss = np.inf
    best_weights = weights.detach().clone()
    best_epoch = 0
    for epoch in range(settings.max_epochs):
        with torch.enable_grad():  # even if the caller has turned gradients off
            shuffled = training[rng.permutation(len(training))]
            for batch in shuffled.split(settings.batch_size):
                optimiser.zero_grad()
                loss(batch).backward()
                optimiser.step()
        held_out_loss = loss(held_out).item()
        if held_out_loss < least_loss:
            least_loss = held_out_loss
            best_weights = weights.detach().clone()
            best_epoch = epoch
        elif epoch - best_epoch >= settings.patience:
            break
    return best_weights.cpu().double().numpy()


def _principal_axes(inputs: np.ndarray, n_components: int) -> torch.Tensor:
    """Return the principal axes of the inputs, as the map that training starts from.

    In this map a feature points the same way as a score if the two rise together. The shape
    is (n_features + n_scores, n_components), with zeros for any components beyond the
    number of axes.
    """
    _, _, axes = np.linalg.svd(inputs - inputs.mean(axis=0), full_matrices=False)
    start = np.zeros((inputs.shape[1], n_components))
    start[:, : len(axes)] = axes[:n_components].T
    return torch.asarray(start)


def _input_distances(batch: torch.Tensor, features: Features) -> torch.Tensor:
    """Return the (n_rows, n_rows) distances that the map should preserve.

    `batch` holds features and then scores. A distance is a mean over the table's columns,
    plus the largest difference in a score. In that mean, each numeric column counts for the
    cosine distance between the rows' numbers, and each category for 1 if it differs.
    """
    is_one_hot = torch.asarray(features.one_hot, device=batch.device)
    n_features = len(is_one_hot)
    feature_values = batch[:, :n_features]
    scores = batch[:, n_features:]
    numbers = feature_values[:, ~is_one_hot]
    levels = feature_values[:, is_one_hot]
    n_columns = len(np.unique(features.column))
    n_numeric = numbers.shape[1]
    n_categorical = n_columns - n_numeric
    # The dot product of two one-hot rows counts the categories in which they agree.
    n_mismatches = n_categorical - levels @ levels.T
    column_mean = (n_numeric * _cosine_distances(numbers) + n_mismatches) / n_columns
    return column_mean + torch.cdist(scores, scores, p=torch.inf)


def _cosine_distances(rows: torch.Tensor) -> torch.Tensor:
    directions = functional.normalize(rows, dim=1)
    return 1 - directions @ directions.T


def _log_affinities(distances: torch.Tensor, sigma: float) -> torch.Tensor:
    """Return the log of Gaussian weights of the distances, which sum to 1 in each row."""
    return functional.log_softmax(-(distances**2) / (2 * sigma**2), dim=1)


class SubsetSearch:
    """Tries single columns, then grows the most promising subsets of each row."""

    def __init__(
        self, space: LatentSpace, batch: Batch, count: int, budget: int, device: Device
    ) -> None:
        """Prepare to find `count` counterfactuals per row, within `budget` queries each."""
        self.space = space
        self.batch = batch
        self.features = space.features
        self.count = count
        self.device = device
        self.domain = batch.reference.domain
        feature_axes, self.score_axes = np.split(space.components, [-space.n_scores])
        self.axes = self._tensor(feature_axes)
        # How strongly each feature's axis lines up with the axes of the scores.
        self.pull = np.abs(feature_axes @ self.score_axes.T).sum(axis=1)
        self.inputs = self._tensor(self.features.encode(batch.codes))
        every_row = np.arange(len(batch.codes))
        # `class_scores` is (n_rows, n_scores). `scores` reduces it to one number per row,
        # which passes 0.5 where the row's label flips.
        self.class_scores = self._ask_class_scores(batch.codes, every_row)
        self.scores = self._flip_score(self.class_scores, every_row)
        # Keep back three queries for the row's own label and scores, and two for each
        # counterfactual: to verify it, and to measure its latent distance.
        reserved = 3 + 2 * count
        self.budgets = np.full(len(batch.codes), budget - reserved)

    def run(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the closest flips of the rows at these positions, and their `source`."""
        # Both lists start with an empty array, so that they can always be joined.
        flips_by_aim = [self.batch.codes[:0]]
        sources_by_aim = [rows[:0]]
        for aims in self._aims():
            flips, flipped_rows = self._search(rows, aims)
            flips_by_aim.append(flips)
            sources_by_aim.append(flipped_rows)
            # Probabilities put the likeliest class first, so a row with a flip is done.
            # Labels do not say which class is nearest, so then every class is tried.
            if not self.space.reads_labels:
                rows = np.setdiff1d(rows, flipped_rows)
            rows = rows[self.budgets[rows] > 0]
            if not len(rows):
                break
        points = np.vstack(flips_by_aim)
        source = np.concatenate(sources_by_aim)
        source_and_point = pd.DataFrame(np.column_stack([source, points]))
        is_repeat = source_and_point.duplicated().to_numpy()
        points = points[~is_repeat]
        source = source[~is_repeat]
        kept = closest_by_gower(self.batch, points, source, self.count)
        return points[kept], source[kept]

    def _aims(self) -> Iterator[np.ndarray]:
        """Yield the rows' aims, as (n_rows, n_components), for one class after another.

        With two classes there is one aim, the axis of the score, and `_walk` chooses its
        sign. With more, an aim leads from the axis of the row's own class to that of a
        rival: the target, or else each other class in turn, the likeliest first.
        """
        labels = self.batch.labels
        target = self.batch.target
        axes = self.score_axes
        if len(axes) == 1:
            yield np.tile(axes, (len(labels), 1))
            return
        is_predicted = labels[:, None] == np.arange(len(axes))
        # Each row's classes, the likeliest first, but with its own class last.
        sort_keys = np.where(is_predicted, np.inf, -self.class_scores)
        ranked_classes = np.argsort(sort_keys, axis=1, kind="stable")
        # A turn has a rival for each row, or the one target for all rows.
        rivals_by_turn = ranked_classes.T[:-1] if target == ANY_OTHER else [target]
        predicted_axes = is_predicted @ axes
        for rivals in rivals_by_turn:
            yield axes[rivals] - predicted_axes

    def _search(self, rows: np.ndarray, aims: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the points that flip along these aims, and their `source`.

        This is a beam search over subsets, for the rows at the positions `rows`. The first
        round tries single columns. Each later round adds a column to the most promising
        subsets that did not flip, until the row has `count` flips. A row that has none
        after `_MAX_SUBSET_SIZE` rounds gets a last try, with all columns that may change.
        """
        batch = self.batch
        n_columns = self.batch.codes.shape[1]
        # A feature's pull is how strongly its axis lines up with the axes of the scores.
        # The first round tries the columns with the most pull, of those that may change.
        column_pull = np.bincount(
            self.features.column, weights=self.pull, minlength=n_columns
        )
        by_pull = np.argsort(-column_pull, kind="stable")
        singles = by_pull[~self.domain.fixed[by_pull]][:_MAX_SINGLES]
        single_masks = singles[:, None] == np.arange(n_columns)
        # One path for each pair of a row and a single column.
        source = np.repeat(rows, len(singles))
        subsets = np.tile(single_masks, (len(rows), 1))
        # Both lists start with an empty array, so that they can always be joined.
        flip_points = [batch.codes[:0]]
        flip_sources = [rows[:0]]
        # One round for each size of subset, and one more for the last try.
        for size in range(1, _MAX_SUBSET_SIZE + 2):
            if not len(source):
                break
            ends, flipped, promise = self._walk(source, subsets, aims[source])
            flip_points.append(ends[flipped])
            flip_sources.append(source[flipped])
            if size == 1:
                # Each row's columns, from the most promising on its own.
                ranking = np.zeros((len(batch.codes), len(singles)), dtype=np.intp)
                promise_by_row = promise.reshape(len(rows), -1)
                by_promise = np.argsort(-promise_by_row, axis=1, kind="stable")
                ranking[rows] = singles[by_promise]
            n_flips = np.bincount(np.concatenate(flip_sources), minlength=len(batch.codes))
            if size < _MAX_SUBSET_SIZE:
                grows = ~flipped & (n_flips[source] < self.count)
                source, subsets = _grow(
                    source[grows], subsets[grows], promise[grows], ranking
                )
            else:
                source = rows[n_flips[rows] == 0]
                subsets = np.tile(~self.domain.fixed, (len(source), 1))
        return np.vstack(flip_points), np.concatenate(flip_sources)

    def _walk(
        self, source: np.ndarray, subsets: np.ndarray, aims: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Move along each path in growing steps, until it flips or stalls.

        `source`, `subsets` and `aims` have an entry per path. So have the results: the last
        point that was reached, whether it flipped, and the path's promise.
        """
        # With two classes the score is the second one's, so rows of that class must lower
        # it.
        must_fall = (self.batch.labels[source] == 1) & (self.space.n_scores == 1)
        wanted_sign = np.where(must_fall, -1.0, 1.0)
        # `aim_lengths` is how far a path must go along its direction to cover its aim once.
        directions, aim_lengths = self._directions(subsets, aims)
        points = self.batch.codes[source]
        scores = self.scores[source]
        heading = wanted_sign.copy()  # 1 to walk along the direction, and -1 against it
        travelled = np.zeros(len(source))
        flipped = np.zeros(len(source), dtype=bool)
        promise = np.zeros(len(source))
        # The arrays above cover all paths. `paths` indexes those still walking, and the
        # masks in the loop (`has_changed`, `is_asked`, `stalled`) cover only those.
        paths = np.flatnonzero(aim_lengths > 0)
        for _ in range(_MAX_STEPS):
            if not len(paths):
                break
            # Take the step that would bring the score to 0.5 if the model were linear, but
            # within limits that grow with the length travelled.
            least_step = _LEAST_STEP + (_STEP_GROWTH - 1) * travelled[paths]
            linear_step = np.abs(scores[paths] - 0.5) * aim_lengths[paths]
            travelled[paths] += np.clip(linear_step, least_step, 4 * least_step)
            signed_lengths = self._tensor(travelled[paths] * heading[paths])[:, None]
            candidates = self._snap(source[paths], directions[paths] * signed_lengths)

            # Ask only about points that changed after rounding, and that the budget covers.
            has_changed = differs(candidates, points[paths]).any(axis=1)
            is_asked = has_changed.copy()
            changed_paths = paths[has_changed]
            is_asked[has_changed] = self._charge(source[changed_paths])
            asked = paths[is_asked]
            if len(asked):
                points[asked] = candidates[is_asked]
                class_scores = self._ask_class_scores(points[asked], source[asked])
                scores[asked] = self._flip_score(class_scores, source[asked])
            flipped[asked] = wanted_sign[asked] * (scores[asked] - 0.5) > 0
            # How far each path has moved its row's score toward the wanted label.
            progress = wanted_sign * (scores - self.scores[source])
            promise = np.maximum(promise, progress)

            # A path stalls once it has gone well past a feature's range, or if the score
            # has moved the wrong way.
            stalled = (travelled[paths] > _MAX_LENGTH) | (progress[paths] < -_MAX_SETBACK)
            # The map is linear and the model is not. So a path that stalls without ever
            # making progress starts again, once, in the opposite direction.
            never_progressed = promise[paths] <= 0
            is_first_try = heading[paths] == wanted_sign[paths]
            reversing = paths[stalled & never_progressed & is_first_try]
            heading[reversing] = -heading[reversing]
            travelled[reversing] = 0
            scores[reversing] = self.scores[source[reversing]]
            continuing = paths[~stalled & ~flipped[paths]]
            paths = np.union1d(continuing, reversing)
        return points, flipped, promise

    def _directions(
        self, subsets: np.ndarray, aims: np.ndarray
    ) -> tuple[torch.Tensor, np.ndarray]:
        """Return the direction and the size of the change that follows each path's aim.

        The pseudo-inverse gives the smallest change of the subset's features whose image in
        the latent space is nearest to the aim. That change is returned in two parts: a
        direction, (n_paths, n_features), scaled so that its largest entry is 1 in size, and
        the size of that entry before scaling, (n_paths,). A size of 0 means that the subset
        cannot move the row along the aim.
        """
        # Many paths share a subset, so each pseudo-inverse is computed only once.
        distinct_subsets, subset_of_path = np.unique(subsets, axis=0, return_inverse=True)
        feature_masks = self._tensor(distinct_subsets[:, self.features.column])
        # For each distinct subset, the features' axes, with zeros for those outside it.
        subset_axes = feature_masks[:, :, None] * self.axes
        # Of shape (n_paths, n_components, n_features).
        inverses = torch.linalg.pinv(subset_axes)[subset_of_path.ravel()]
        changes = (self._tensor(aims)[:, None] @ inverses)[:, 0]
        # Rounded, so that a direction does not depend on the others solved with it.
        changes = torch.round(changes, decimals=6)
        sizes = changes.abs().amax(dim=1, keepdim=True)
        directions = changes / sizes.clamp(min=1e-12)
        return directions, sizes.cpu().numpy()[:, 0]

    def _snap(self, source: np.ndarray, changes: torch.Tensor) -> np.ndarray:
        """Add `changes` to the features of the `source` rows, and return legal codes.

        `changes` is (n_paths, n_features). `domain.project` makes the result legal: it
        rounds to values that the columns can hold, and undoes what a constraint forbids.
        """
        features = self.features
        origin = self.batch.codes[source]
        start = self.inputs[source]  # the same rows as `origin`, but as features
        # Stay within [0, 1], widened to hold a row that starts outside that range.
        moved = torch.clamp(start + changes, start.clamp(max=0), start.clamp(min=1))
        points = origin.copy()

        # Scale the numbers back to their own units. One that has not moved keeps its exact
        # code, which may be NaN.
        numeric = np.flatnonzero(~features.one_hot)
        scaled_values = moved[:, numeric].cpu().numpy()
        values = scaled_values * features.span[numeric] + features.low[numeric]
        has_moved = (moved != start)[:, numeric].cpu().numpy()
        numeric_columns = features.column[numeric]
        points[:, numeric_columns] = np.where(has_moved, values, origin[:, numeric_columns])

        # A category switches to the other level whose feature rises most, once that rise
        # exceeds the current level's by more than 0.5.
        for column in np.unique(features.column[features.one_hot]):
            level_features = np.flatnonzero(features.column == column)
            level_changes = changes[:, level_features]
            is_current = start[:, level_features]  # 1 at the row's level, and 0 elsewhere
            # The penalty keeps the current level from being chosen.
            penalised = level_changes - _CURRENT_LEVEL_PENALTY * is_current
            best_change, best_position = penalised.max(dim=1)
            current_change = (level_changes * is_current).sum(dim=1)
            switches = (best_change - current_change > 0.5).cpu().numpy()
            new_features = level_features[best_position.cpu().numpy()[switches]]
            # `features.level` is the code of the level that a one-hot feature stands for.
            points[switches, column] = features.level[new_features]
        return self.domain.project(origin, points)

    def _charge(self, source: np.ndarray) -> np.ndarray:
        """Return a mask of the queries that their rows can afford, and deduct those.

        `source` gives the row of each query, in ascending order.
        """
        n_earlier_in_row = positions_within_groups(source)
        covered = n_earlier_in_row < self.budgets[source]
        np.subtract.at(self.budgets, source[covered], 1)
        return covered

    def _ask_class_scores(self, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Ask the model for the points' scores, as (n_points, n_scores)."""
        space = self.space
        return ask_scores(self.batch, points, source, space.reads_labels, space.n_scores)

    def _flip_score(self, scores: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Reduce (n_points, n_scores) to one score that passes 0.5 where the label flips.

        That is a / (a + b), where a is the best score among the classes that would be a
        flip, and b is the best among the rest. A single score is returned as it is.
        """
        if scores.shape[1] == 1:
            return scores[:, 0]
        classes = np.arange(scores.shape[1])
        target = self.batch.target
        if target == ANY_OTHER:
            would_flip = self.batch.labels[source, None] != classes
        else:
            would_flip = classes == target
        # No score is negative, so multiplying by a mask leaves the other classes out.
        best_flip = (scores * would_flip).max(axis=1)
        best_of_rest = (scores * ~would_flip).max(axis=1)
        return best_flip / np.maximum(best_flip + best_of_rest, 1e-12)

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)


def _grow(
    source: np.ndarray, subsets: np.ndarray, promise: np.ndarray, ranking: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `source` and the `subsets` of the next round's paths.

    Each row keeps its `_BEAM` most promising subsets. Each of those gives up to `_BEAM` new
    ones, by adding one of the best columns that it lacks. Duplicates are dropped. `subsets`
    is (n_paths, n_columns), and `ranking[row]` lists a row's columns, the best first.
    """
    best = least_per_group(-promise, source, _BEAM)
    source = source[best]
    subsets = subsets[best]
    # `lacks[path, rank]` says that the subset lacks its row's column of that rank.
    lacks = ~np.take_along_axis(subsets, ranking[source], axis=1)
    is_among_best_lacking = lacks & (np.cumsum(lacks, axis=1) <= _BEAM)
    # Each True becomes a new path: a copy of its parent, with that one column added.
    parent, rank = np.nonzero(is_among_best_lacking)
    new_source = source[parent]
    new_subsets = subsets[parent]
    added_columns = ranking[new_source, rank]
    new_subsets[np.arange(len(new_source)), added_columns] = True
    # Eight columns are packed into each byte, so that there is less to compare.
    keys = np.column_stack([new_source, np.packbits(new_subsets, axis=1)])
    is_repeat = pd.DataFrame(keys).duplicated().to_numpy()
    return new_source[~is_repeat], new_subsets[~is_repeat]
