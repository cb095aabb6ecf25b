"""A small imitation of the model, learned from its labels.

It says what a change costs and where to look. It never decides whether a row is a
counterfactual: only the model does.
"""

from typing import Any

import numpy as np
from array_api_compat import array_namespace, device
from sklearn.utils import gen_batches
from threadpoolctl import threadpool_limits

from .._reference import Batch
from .._saving import saved_as
from .._utils import match_device, on_grid
from ._fidelity import hold_out, measure_fidelity
from ._probing import Probes, probe
from ._slots import Cells, Slots, one_input_per_column
from ._training import Penalty, Trainer, additive_scores
from ._trees import Boosting, boost

_BITS = 12
_BLOCK_ROWS = 1_024  # so that the work stays in the processor's cache
_BOOSTING = Boosting(
    n_trees=80, depth=5, rate=0.3, penalty=10, rows_per_tree=4096, noise=0.1
)
_BOUNDARY_WEIGHT = 0.5
_HIDDEN_DAMPING = 10
_STRAIGHT, _LINES_SAY, _SLACK = Penalty(10.0, 0.1, bend=0.0), 1.5, 0.03
_TREES_SAY = 0.8  # against 1 for the effects and the network
_FLAT = 0.5  # of a column's mean slope, added along its whole range in the layouts
_MAX_FLAGS, _LEAST_FLAGGED_ROWS = 128, 50
_MAX_ANCHORS = 2048
_MAX_ANCHOR_CELLS = 2**21
# An anchor deep in its class offers larger moves, and so sparser counterfactuals.
_BOUNDARY_ANCHOR_WEIGHT = 0.2
# The network earns its full say by cutting this share of errors near the boundary.
_LEAST_GAIN, _FULL_GAIN, _LEAST_TRUST = 0.03, 0.15, 0.1


@saved_as("student")
class Student:
    """Scores each class by an effect per column, plus a network for the interactions.

    It also keeps *anchors*, rows of each class at which a search path can end.
    """

    # A jump cannot stop at the boundary. What it adds beyond the row's margin says little
    # about the row, and costs only this share.
    overshoot_share = 0.3

    def __init__(self, batch: Batch, budget: float = np.inf) -> None:
        """Learn from the reference rows, and from at most `budget` more queries."""
        reference = batch.reference
        rng = np.random.default_rng(reference.seed)
        held_out = hold_out(reference.labels)
        probes = probe(batch, ~held_out, budget, rng)
        self.slots = Slots(reference.schema, reference.codes, reference.domain.identifiers)
        cells = self.slots.locate(probes.codes)
        # With more threads the sums, and so the fit, would depend on the machine's load.
        with threadpool_limits(1, "blas"):
            self._train(cells, probes, len(reference.classes), rng)
            self._survey_boundary(cells.take(slice(-2500, None)))
            self._choose_anchors(cells, probes, rng)
            self._grow_trees(cells, probes, rng)
        # Distances come in units of a typical row's margin, alike from fit to fit.
        cells = self.slots.locate(reference.codes)
        self.unit = _typical_margin(self.scores(cells))
        self.tree_unit = (
            _typical_margin(self.trees.scores(self.network_inputs(cells))) / _TREES_SAY
        )
        self.blend_unit = 1.0
        scores = self.blended_scores(reference.codes)
        self.blend_unit = _typical_margin(scores)
        self.fidelity = measure_fidelity(scores[held_out], reference.labels[held_out])

    def hidden(self, cells: Cells) -> Any:
        """Return the input to each hidden unit."""
        return self.network_inputs(cells) @ self.first[:-1] + self.first[-1]

    def scores(self, cells: Cells, hidden: Any = None) -> Any:
        """Return a score per class. `hidden` saves computing it."""
        xp = array_namespace(cells.slot)
        hidden = self.hidden(cells) if hidden is None else hidden
        sums = [
            xp.sum(on_grid(cells.read(self.effects[k]), _BITS), axis=1)
            for k in range(self.effects.shape[0])
        ]
        network = xp.clip(hidden, 0.0, None) @ self.second
        return xp.stack(sums, axis=1) + self.effects[:, -1] + network

    def blended_scores(self, codes: np.ndarray) -> np.ndarray:
        """Return the best guess of a score per class, in units of a typical margin."""
        blocks = gen_batches(len(codes), _BLOCK_ROWS)
        return np.vstack([self._blend(codes[block]) for block in blocks])

    def _blend(self, codes: np.ndarray) -> np.ndarray:
        cells = self.slots.locate(codes)
        features = self.network_inputs(cells)
        scores = self.scores(cells, features @ self.first[:-1] + self.first[-1]) / self.unit
        if self.trees is None:
            return scores
        return (scores + self.trees.scores(features) / self.tree_unit) / self.blend_unit

    def margins(self, codes: np.ndarray) -> np.ndarray:
        """Return by how much each row's best class leads the next."""
        return _margins(self.blended_scores(codes))

    def embed(self, cells: Cells, label: int) -> Any:
        """Return whole-number coordinates in which to look for the anchors of a class."""
        xp = array_namespace(cells.slot)
        return xp.astype(xp.round(cells.read(self.layouts[label])), xp.float32)

    def network_inputs(self, cells: Cells) -> Any:
        """Return the network's inputs: one per column, then the flags, then a spare."""
        xp, (n, d) = array_namespace(cells.slot), cells.slot.shape
        features = xp.zeros(
            (n, self.n_features), dtype=xp.float64, device=device(cells.slot)
        )
        features[:, :d] = on_grid(cells.read(self.inputs), _BITS)
        features[match_device(np.arange(n)[:, None], features), self.flags[cells.slot]] = (
            1.0
        )
        return features

    def _train(self, cells: Cells, probes: Probes, n_classes: int, rng: Any) -> None:
        trainer = Trainer(self.slots, cells, probes.labels, n_classes)
        additive = trainer.fit_additive()
        self.inputs = one_input_per_column(self.slots, additive, cells)
        flagged = self._choose_flags(cells)
        joint, first, second = trainer.fit_jointly(
            self.network_inputs(cells)[:, :-1], self.slots.column[flagged], rng
        )
        self.first = on_grid(np.insert(first, -1, 0, axis=0), _BITS)  # the spare is mute

        def blend(trust: float) -> None:
            self.effects = on_grid((1 - trust) * additive + trust * joint, _BITS).T.copy()
            self.second = on_grid(trust * second, _BITS)

        near, errors = slice(min(probes.n_mixed, len(probes.labels) - 1), None), []
        for trust in (0, 1):
            blend(trust)
            errors.append(
                np.mean(self.scores(cells.take(near)).argmax(1) != probes.labels[near])
            )
        # Labels show how deep in its class a row lies only through the additive part's
        # rigidity, so the network gets no more say than it needs.
        gain = (errors[0] - errors[1] - _LEAST_GAIN) / (_FULL_GAIN - _LEAST_GAIN)
        blend(float(np.clip(gain, _LEAST_TRUST, 1)))
        self.roughness = float(min(errors))  # what no smooth boundary reproduces
        # Bent effects flatten out past the boundary, and lose the order of the rows there.
        # Straight ones keep it, so they are added as far as they explain the labels.
        lines = (
            Trainer(self.slots, cells, probes.labels, n_classes, _STRAIGHT).fit_additive().T
        )
        guesses = additive_scores(lines.copy(), cells.take(near)).argmax(axis=1)
        merit = (self.roughness + _SLACK) / (
            np.mean(guesses != probes.labels[near]) + _SLACK
        )
        self.effects += on_grid(_LINES_SAY * min(merit, 1) ** 4 * lines, _BITS)

    def _grow_trees(self, cells: Cells, probes: Probes, rng: Any) -> None:
        """Trees err differently from the smooth part, so their average beats both."""
        features, d = self.network_inputs(cells)[:, :-1], cells.slot.shape[1]
        sway = sum(cells.read(effects).std(axis=0) for effects in self.effects)
        sway += (
            np.linalg.norm(self.first[:d] @ np.abs(self.second), axis=1) / _HIDDEN_DAMPING
        )
        sway += 0.1 * sway.mean() + 1e-9
        importance = np.zeros(self.n_features)
        importance[self.flags] = sway[self.slots.column]
        importance = np.append(sway, importance[d:-1] * features[:, d:].mean(axis=0))
        weights = np.where(np.arange(len(features)) < probes.n_mixed, 1, _BOUNDARY_WEIGHT)
        targets = np.eye(len(self.effects))[probes.labels]
        self.trees = boost(features, targets, weights, importance, _BOOSTING, rng)

    def _choose_flags(self, cells: Cells) -> np.ndarray:
        """Give common categories and gaps an input each, so that each can interact."""
        slots, d = self.slots, cells.slot.shape[1]
        discrete = slots.categorical[slots.column]
        discrete[slots.first + slots.sizes] = True
        counts = np.bincount(cells.slot.ravel(), minlength=len(discrete)) * discrete
        common = np.argsort(-counts, kind="stable")[:_MAX_FLAGS]
        flagged = common[counts[common] >= _LEAST_FLAGGED_ROWS]
        self.n_features = d + len(flagged) + 1
        self.flags = np.full(len(counts), self.n_features - 1)
        self.flags[flagged] = d + np.arange(len(flagged))
        return flagged

    def _survey_boundary(self, cells: Cells) -> None:
        """Note where the boundary lies in each column, and how much each one matters."""
        slots, n_classes = self.slots, len(self.effects)
        counts = np.bincount(cells.slot.ravel(), minlength=len(slots.width)) * (
            slots.width > 0
        )
        self.visits = (
            counts / np.maximum(np.bincount(slots.column, counts), 1)[slots.column]
        )
        active = self.hidden(cells) > 0
        self.layouts = np.empty_like(self.effects)
        for k in range(n_classes):
            contrast = (np.eye(n_classes)[k] * n_classes - 1) / (n_classes - 1)
            slopes = (active * (self.second @ contrast)) @ self.first[:-1].T
            effect = (
                contrast @ self.effects + slopes.mean(axis=0)[slots.column] * self.inputs
            )
            wobble = slopes.std(axis=0)[slots.column]
            steps = np.hypot(np.diff(effect, append=0), wobble * slots.width) * (
                slots.width > 0
            )
            steps += _FLAT * self._mean_slopes(steps)[slots.column] * slots.width
            lean = np.sign(np.bincount(slots.column, effect * self.inputs))[slots.column]
            jumps = effect + lean * wobble * self.inputs
            layout = np.where(
                slots.categorical[slots.column], jumps, np.cumsum(steps) - steps
            )
            self.layouts[k] = _fit_in_float32(layout, slots)

    def _mean_slopes(self, steps: np.ndarray) -> np.ndarray:
        per_width = self.visits / np.maximum(self.slots.width, 1e-12)
        return np.bincount(self.slots.column, steps * per_width)

    def _choose_anchors(self, cells: Cells, probes: Probes, rng: Any) -> None:
        """Keep them in the order of `Probes`, so that each stretch is of its own sort."""
        n_classes, d = len(self.effects), probes.codes.shape[1]
        most = int(np.clip(_MAX_ANCHOR_CELLS // (n_classes * d), 32, _MAX_ANCHORS))
        chosen = [
            _draw(np.flatnonzero(probes.labels == k), most, probes, rng)
            for k in range(n_classes)
        ]
        self.anchor_starts = [0, *np.cumsum([len(rows) for rows in chosen]).tolist()]
        rows = np.concatenate(chosen)
        self.anchors = probes.codes[rows]
        self.anchor_slots, self.anchor_fractions, self.anchor_beyond = cells.take(rows)
        self.anchor_active = self.hidden(cells.take(rows)) > 0
        self.anchor_places = np.vstack(
            [self.embed(cells.take(own), k) for k, own in enumerate(chosen)]
        )


def _fit_in_float32(layout: np.ndarray, slots: Slots) -> np.ndarray:
    """Centre and scale, so that squared distances stay exact whole numbers in float32."""
    layout[-1] = layout[-2]  # the spare slot holds the intercept
    centred = (
        layout
        - (np.bincount(slots.column, layout) / np.bincount(slots.column))[slots.column]
    )
    centred[(slots.first + slots.sizes)[~slots.categorical]] = centred[-1] = 0
    extents = np.zeros(len(slots.first))
    np.maximum.at(extents, slots.column, np.abs(centred))
    return centred * 2000 / (np.linalg.norm(extents) or 1)


def _draw(rows: np.ndarray, count: int, probes: Probes, rng: Any) -> np.ndarray:
    weights = np.where(rows >= probes.n_mixed, _BOUNDARY_ANCHOR_WEIGHT, 1)
    return np.sort(rows[np.argsort(rng.exponential(size=len(rows)) / weights)[:count]])


def _margins(scores: np.ndarray) -> np.ndarray:
    ordered = np.sort(scores, axis=1)
    return ordered[:, -1] - ordered[:, -2]


def _typical_margin(scores: np.ndarray) -> float:
    return float(np.median(_margins(scores))) or 1.0
