"""ILS: counterfactuals from a linear latent space that knows the model's score."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from .._imitation._batch import ANY_OTHER, Batch
from .._table._encoded import Features, differs
from .._utils._arrays import least_per_group, positions_within_groups
from .._utils._checks import check_option, import_extra
from .._utils._types import ColumnNames, ColumnWords, Device, Linked, Seed, Table
from ..models._door import has_probabilities
from ._base import BaseExplainer
from ._distances import closest_by_gower
from ._latent import LatentSpace, ask_scores

_BEAM = 5
_MAX_SUBSET_SIZE = 6
_MAX_SINGLES = 100
_MAX_STEPS = 50
# A step of |score - 0.5| alone never gets a close row past a tree's next split.
_LEAST_STEP = 0.02
_STEP_GROWTH = 1.8


class SubsetSearch:
    """Tries single columns, then grows the most promising subsets of each row."""

    def __init__(
        self, space: LatentSpace, batch: Batch, count: int, budget: int, device: Device
    ) -> None:
        self.space, self.batch, self.features = space, batch, space.features
        self.count, self.device = count, device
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
        points, sources = [self.batch.codes[:0]], [rows[:0]]
        for aims in self._aims():
            ends, source = self._search(rows, aims)
            points.append(ends)
            sources.append(source)
            if not self.space.reads_labels:  # else nothing says which rival is nearest
                rows = np.setdiff1d(rows, source)
            if not len(rows := rows[self.budgets[rows] > 0]):
                break
        found, source = np.vstack(points), np.concatenate(sources)
        distinct = ~pd.DataFrame(np.column_stack([source, found])).duplicated().to_numpy()
        found, source = found[distinct], source[distinct]
        kept = closest_by_gower(self.batch, found, source, self.count)
        return found[kept], source[kept]

    def _aims(self) -> Iterator[np.ndarray]:
        """Yield each row's latent direction, toward one rival class after another."""
        labels, target, axes = self.batch.labels, self.batch.target, self.score_axes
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
        batch, d = self.batch, self.batch.codes.shape[1]
        order = np.argsort(-np.bincount(self.features.column, self.pull, d), kind="stable")
        singles = order[~self.domain.fixed[order]][:_MAX_SINGLES]
        source = np.repeat(rows, len(singles))
        subsets = np.tile(singles[:, None] == np.arange(d), (len(rows), 1))
        points, sources = [batch.codes[:0]], [rows[:0]]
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
        points, scores = self.batch.codes[source], self.scores[source]
        heading, travelled = toward.copy(), np.zeros(len(source))
        flipped, promise = np.zeros(len(source), dtype=bool), np.zeros(len(source))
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
            heading[turns], travelled[turns] = -heading[turns], 0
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
        features, origin = self.features, self.batch.codes[source]
        start = self.inputs[source]
        moved = torch.clamp(start + changes, start.clamp(max=0), start.clamp(min=1))
        points, numeric = origin.copy(), np.flatnonzero(~features.one_hot)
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
        classes, target = np.arange(scores.shape[1]), self.batch.target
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
    source, subsets = source[best], subsets[best]
    lacking = ~np.take_along_axis(subsets, ranking[source], axis=1)
    parent, rank = np.nonzero(lacking & (np.cumsum(lacking, axis=1) <= _BEAM))
    source, subsets = source[parent], subsets[parent]
    subsets[np.arange(len(source)), ranking[source, rank]] = True
    keys = np.column_stack([source, np.packbits(subsets, axis=1)])
    distinct = ~pd.DataFrame(keys).duplicated().to_numpy()
    return source[distinct], subsets[distinct]


class ILS(BaseExplainer):
    """Search in an interpretable latent space. Needs the `torch` extra.

    By default ILS reads `predict_proba`, and its latent distance contains that
    probability, so it is not label-only.

    Parameters
    ----------
    n_counterfactuals : int, default=4
        The most counterfactuals to return for a row.
    n_components : int, default=4
        The dimensions of the latent space.
    sigma : float, default=1.0
        The width of the Gaussian affinities that the map preserves.
    learning_rate : float, default=0.005
        Adam's step size.
    batch_size : int, default=128
        The rows in each training batch.
    max_epochs : int, default=50
        The most passes over the reference rows.
    patience : int, default=5
        Stop after this many epochs with no gain on held-out reference rows.
    response : {"auto", "predict_proba", "predict"}, default="auto"
        The score: the probability, or the hard label. "auto" takes the probability
        where the model has one.
    immutable : list of column names, default=None
        Columns that no made-up row may change. Use positions for an array.
    bounds : dict, default=None
        The values that a column may change to: `(low, high)` for numbers and dates,
        with None for an open end, or a list of categories.
    max_queries : int, default=2000
        The most rows that the model is asked about, per row explained.
    device : str, default=None
        The torch device that trains and searches; by default the CPU.
    random_state : int, RandomState or None, default=None
        Read once, at fit. Later randomness comes from that seed and a row's values.
    linked : "auto", list of lists of column names, or None, default="auto"
        Groups of columns that only take, together, the values of some reference row,
        and count as one change. "auto" finds one-hot sets and columns that determine
        others, a list adds to those, and None turns it off.
    derived : dict, default=None
        `{column: function of the table}`, recomputed in this order after each change.
    direction : dict, default=None
        `{column: "up" or "down"}`: the only way in which a column may move.
    valid : callable, default=None
        From a table to booleans. The model gets no made-up row that fails it.

    Attributes
    ----------
    components_ : ndarray of shape (n_features + n_scores, n_components)
        The map. Its last rows belong to the scores: one for two classes, else one each.
    response_ : str
        The method that gives the score.

    See Also
    --------
    BoundarySearch : The default, which needs only labels.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce.explainers import ILS
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> search = ILS(1, random_state=0).fit(lambda X: X[:, 0] > 0, X)
    >>> search.generate([[-0.5, 0.0]]).labels.tolist()
    [True]
    """

    def __init__(
        self,
        n_counterfactuals: int = 4,
        *,
        n_components: int = 4,
        sigma: float = 1.0,
        learning_rate: float = 0.005,
        batch_size: int = 128,
        max_epochs: int = 50,
        patience: int = 5,
        response: str = "auto",
        immutable: ColumnNames = None,
        bounds: Mapping[Hashable, Any] | None = None,
        max_queries: int = 2_000,
        device: Device = None,
        random_state: Seed = None,
        linked: Linked = "auto",
        derived: Mapping[Hashable, Callable[[Table], ArrayLike]] | None = None,
        direction: ColumnWords = None,
        valid: Callable[[Table], ArrayLike] | None = None,
    ) -> None:
        super().__init__(
            n_counterfactuals,
            immutable=immutable,
            bounds=bounds,
            max_queries=max_queries,
            random_state=random_state,
            linked=linked,
            derived=derived,
            direction=direction,
            valid=valid,
        )
        self.n_components = n_components
        self.sigma = sigma
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.patience = patience
        self.response = response
        self.device = device

    def _check_params(self) -> None:
        for name in ("n_components", "batch_size", "max_epochs", "patience"):
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        for name in ("sigma", "learning_rate"):
            check_scalar(
                getattr(self, name), name, Real, min_val=0, include_boundaries="neither"
            )
        check_option(self.response, "response", ("auto", "predict_proba", "predict"))
        import_extra("torch", "torch")

    def _prepare(self, batch: Batch) -> None:
        from ._latent import Training, learn_map

        reference = self.reference_
        available = has_probabilities(reference.model)
        if self.response == "predict_proba" and not available:
            raise ValueError(
                "response='predict_proba', but the model has no real probabilities. "
                "Pass response='predict'."
            )
        use_labels = self.response == "predict" or not available
        self.response_ = "predict" if use_labels else "predict_proba"
        self._features = Features(reference.codes, reference.domain.categorical)
        is_binary = len(getattr(reference.model, "classes_", reference.classes)) <= 2
        n_scores = 1 if is_binary else len(reference.classes)
        scores = ask_scores(
            batch,
            reference.codes,
            batch.probe_source(np.arange(len(reference.codes))),
            use_labels,
            n_scores,
        )
        rows = np.column_stack([self._features.encode(reference.codes), scores])
        training = Training(*(getattr(self, name) for name in Training._fields))
        self.components_ = learn_map(rows, self._features, training, reference.seed)
        self.latent_ranges_ = np.maximum(np.ptp(rows @ self.components_, axis=0), 1e-12)

    @property
    def _chunk_rows(self) -> int:
        n_subsets = min(max(self._n_columns, 25), 100)
        return int(np.clip(2**21 // (n_subsets * len(self.components_)), 1, 1024))

    def _propose(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        import_extra("torch", "torch")  # a saved explainer may be loaded without it

        limits = self.n_counterfactuals, self.max_queries
        return SubsetSearch(self._latent_space, batch, *limits, self.device).run(
            batch.open_rows
        )

    @property
    def _latent_space(self) -> LatentSpace:  # type: ignore[override]
        reads_labels = self.response_ == "predict"
        return LatentSpace(
            self._features, reads_labels, self.components_, self.latent_ranges_
        )
