"""A small imitation of the model, learned from its labels.

It says what a change costs, where to look, and which factors speak for a label. It never
decides whether a row is a counterfactual: only the model does.

The student blends boosted trees with a *smooth part*, which is an *effect* per column plus
a small network with the layers `first` and `second`. It learns from `Probes`: the real
*reference* rows, and made-up ones. *Anchors* are those of them that it keeps, as the ends
toward which searches move. A *margin* is the lead of one class's score over others.

Rows are *codes*, one float per cell, and labels are class positions. Effects are tables
with a value per *slot*: a level of a category, a knot of a number's piecewise linear curve,
or "missing". `slots.column` is each slot's column, and `slots.width` its distance to the
next knot, or 0. `Cells` says where values lie among the slots, and `cells.read(table)`
interpolates a table there. The network has one input per column, and then a 0/1 input, a
*flag*, for each common category or missing value.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from array_api_compat import array_namespace
from scipy import special
from sklearn.metrics import roc_auc_score
from sklearn.utils import gen_batches
from threadpoolctl import threadpool_limits

from .._saving._parts import saved_as
from .._utils._arrays import on_grid
from .._utils._types import Array
from ..models._real_rows import takes_real_rows_only
from ._batch import ANY_OTHER, Batch
from ._probing import Probes, probe
from ._reference import Reference
from ._smooth import Cells, Penalty, Slots, SmoothStudent, Trainer
from ._trees import Boosting, Trees, boost

_SHARPNESS = 2.0
_HELD_OUT_SHARE = 0.1  # of the rows, on which the student is judged
_MAX_HELD_OUT = 500  # more would only be lost to training
_LEAST_MINORITY = 8  # with fewer rows of other classes, an AUC is noise
_LEAST_AUC = 0.75  # below it, the student imitates the model poorly

_HANDFUL = 10  # rows
_SHRUNK = Penalty(1000.0, knee=10.0, bend=0.0)
_MAGNIFIED = 64  # so that such small effects survive their rounding to `_BITS`
_BITS = 12

_FLAT = 0.5  # of a column's mean slope, added along its whole range in the layouts
_MAX_ANCHORS = 2048
_MAX_ANCHOR_CELLS = 2**21
# An anchor deep in its class offers larger moves, and so sparser counterfactuals.
_BOUNDARY_ANCHOR_WEIGHT = 0.2

_BLOCK_ROWS = 2_048  # so that the work stays in the processor's cache
_BOOSTING = Boosting(
    n_trees=80, depth=5, rate=0.3, penalty=10, rows_per_tree=4096, noise=0.1
)
_BOUNDARY_WEIGHT = 0.5  # of a probe near the boundary, which would draw all the splits
_HIDDEN_DAMPING = 10  # the network's weights overstate a column's sway about so much
_TREES_SAY = 0.8  # against 1 for the smooth part


def estimate_distances(
    scores: np.ndarray, labels: np.ndarray, target: int = ANY_OTHER
) -> np.ndarray:
    """Estimate how far each row is from the `target` class, or from any other label.

    That is the softplus of its label's margin. A margin is negative where the student
    disagrees with the model, and softplus keeps such rows in order, where clipping would
    tie them. An unknown label gives 0. `scores` is (n_rows, n_classes), and `labels` are
    positions among those classes.
    """
    leads = label_margins(scores, labels, target)
    return np.logaddexp(0, _SHARPNESS * leads) / _SHARPNESS * (labels < scores.shape[1])


def label_margins(
    scores: np.ndarray, labels: np.ndarray, target: int = ANY_OTHER
) -> np.ndarray:
    """Return the log-odds of each row's label, against `target` or all other classes.

    margin = score[label] - log(sum of exp(score) over the other classes)
    """
    is_predicted = labels[:, None] == np.arange(scores.shape[1])
    if target == ANY_OTHER:
        rivals = np.logaddexp.reduce(np.where(is_predicted, -np.inf, scores).T, axis=0)
    else:
        rivals = scores[:, target]
    return scores[np.arange(len(scores)), is_predicted.argmax(axis=1)] - rivals


@saved_as("fidelity")
class Fidelity(NamedTuple):
    agreement: float
    by_guessing: float  # the agreement of always giving the commonest label
    is_poor: bool


def hold_out(labels: np.ndarray) -> np.ndarray:
    """Return a mask of the rows to keep out of training, on which to judge the student.

    The rows come in random order, so these are the first few. A row is not held out if that
    would leave its class without a row to train on.
    """
    size = min(math.ceil(_HELD_OUT_SHARE * len(labels)), _MAX_HELD_OUT)
    return (np.arange(len(labels)) < size) & np.isin(labels, labels[size:])


def measure_fidelity(scores: np.ndarray, labels: np.ndarray) -> Fidelity:
    """Compare the student's scores with the model's labels on held-out rows.

    `scores` is (n_rows, n_classes). The student is poor if its one-vs-rest AUC, weighted by
    the size of the classes, is low.
    """
    if not len(labels):
        return Fidelity(np.nan, np.nan, False)
    shares = np.bincount(labels) / len(labels)
    # Agreement says little where a class is rare, but the order of the rows still tells.
    log_probabilities = scores - special.logsumexp(scores, axis=1, keepdims=True)
    is_poor = False
    if len(labels) - np.bincount(labels).max() >= _LEAST_MINORITY:
        seen = np.flatnonzero(shares)
        auc = shares[seen] @ [
            roc_auc_score(labels == k, log_probabilities[:, k]) for k in seen
        ]
        is_poor = bool(auc < _LEAST_AUC)
    return Fidelity(
        float(np.mean(scores.argmax(axis=1) == labels)), float(shares.max()), is_poor
    )


@dataclass(eq=False)
class Anchors:
    """Rows toward which a search moves. Each array is (n_anchors, n_columns)."""

    codes: Array
    slot: Array  # with the next two, as in `Cells`
    fraction: Array
    beyond: Array
    places: Array  # as `embed` gives them


class AnchoredStudent(SmoothStudent):
    """Adds the anchors, and coordinates in which to find those that are nearest a row."""

    @cached_property
    def located_anchors(self) -> Anchors:
        """The anchors as a search reads them. Only their codes are saved."""
        codes = self.anchor_codes.astype(float)
        cells = self.slots.locate_all(codes)
        places = [
            self.embed(cells.take(slice(start, stop)), label)
            for label, (start, stop) in enumerate(itertools.pairwise(self.anchor_starts))
        ]
        return Anchors(codes, *cells, np.vstack(places))

    def embed(self, cells: Cells, label: int) -> Array:
        """Return the coordinates in which to compare rows with the anchors of a class.

        They are (n_rows, n_columns). They are whole numbers, so that distances are exact
        even in float32, and a row finds the same anchor in any batch.
        """
        xp = array_namespace(cells.slot)
        return xp.astype(xp.round(cells.read(self.layouts[label])), xp.float32)

    def _survey_boundary(self, cells: Cells) -> None:
        """Note where the boundary lies in each column, and how much each column matters.

        `cells` are points near the boundary. This sets `visits`, of shape (n_slots,): among
        the points in each number's range, the share that lies between each knot and the
        next.

        It also sets `layouts`, of shape (n_classes, n_slots): a coordinate per slot, such
        that two values lie far apart if moving between them changes that class's score
        much. Anchors are looked up by distance in those coordinates.
        """
        slots = self.slots
        n_classes = len(self.effects)
        counts = np.bincount(cells.slot.ravel(), minlength=len(slots.width)) * (
            slots.width > 0
        )
        self.visits = (
            counts / np.maximum(np.bincount(slots.column, counts), 1)[slots.column]
        )
        active = self.hidden(cells) > 0
        self.layouts = np.empty_like(self.effects)
        for k in range(n_classes):
            # This class against the mean of the others.
            contrast = (np.eye(n_classes)[k] * n_classes - 1) / (n_classes - 1)
            # The network's slope for each point and input. Its mean joins the effects.
            slopes = (active * (self.second @ contrast)) @ self.first[:-1].T
            effect = (
                contrast @ self.effects + slopes.mean(axis=0)[slots.column] * self.inputs
            )
            # How far the network's slope varies among the points, which is an effect too.
            slope_spread = slopes.std(axis=0)[slots.column]
            # The distance from each knot to the next. No stretch of a number is quite flat.
            steps = np.hypot(np.diff(effect, append=0), slope_spread * slots.width) * (
                slots.width > 0
            )
            steps += _FLAT * self._mean_slopes(steps)[slots.column] * slots.width
            # Whether a column's effect rises or falls with its input, so that the spread
            # adds to the effect and does not cancel it.
            trend = np.sign(np.bincount(slots.column, effect * self.inputs))[slots.column]
            # A category sits at its own effect. A number sits at the sum of the steps below
            # it.
            level_coordinates = effect + trend * slope_spread * self.inputs
            layout = np.where(
                slots.categorical[slots.column], level_coordinates, np.cumsum(steps) - steps
            )
            self.layouts[k] = _fit_in_float32(layout, slots)

    def _mean_slopes(self, steps: np.ndarray) -> np.ndarray:
        """Return each column's mean slope at the boundary, from a step per slot."""
        per_width = self.visits / np.maximum(self.slots.width, 1e-12)
        return np.bincount(self.slots.column, steps * per_width)

    def _choose_anchors(
        self, cells: Cells, probes: Probes, rng: np.random.Generator
    ) -> None:
        """Keep a sample of each class's points, as the ends toward which searches move.

        The anchors of class k lie from `anchor_starts[k]` to `anchor_starts[k + 1]`. They
        stay in the order of `Probes`: real rows, crossovers, and points near the boundary.
        A search takes one anchor from each part of that order, and so gets one of each
        sort. `cells` locates the probes.
        """
        n_classes = len(self.effects)
        n_columns = probes.codes.shape[1]
        max_per_class = int(
            np.clip(_MAX_ANCHOR_CELLS // (n_classes * n_columns), 32, _MAX_ANCHORS)
        )
        chosen = [
            _draw(np.flatnonzero(probes.labels == k), max_per_class, probes, rng)
            for k in range(n_classes)
        ]
        self.anchor_starts = [0, *np.cumsum([len(indices) for indices in chosen]).tolist()]
        indices = np.concatenate(chosen)
        codes = probes.codes[indices]
        # Store the anchors in half the space, if float32 loses nothing.
        with np.errstate(over="ignore"):
            single = codes.astype(np.float32)
        is_exact = np.array_equal(single, codes, equal_nan=True)
        self.anchor_codes = single if is_exact else codes
        self.anchor_active = self.hidden(cells.take(indices)) > 0


def _fit_in_float32(layout: np.ndarray, slots: Slots) -> np.ndarray:
    """Return a coordinate per slot, centred by column and scaled to a known size.

    No point then lies more than 2000 from the origin. Squared distances stay below 2**24,
    up to which float32 holds whole numbers exactly. A missing number sits at the centre.
    """
    # The last slot holds the intercept, which must not distort the last column's mean.
    layout[-1] = layout[-2]
    column_means = np.bincount(slots.column, layout) / np.bincount(slots.column)
    centred = layout - column_means[slots.column]
    missing_slots = slots.first + slots.sizes
    centred[missing_slots[~slots.categorical]] = centred[-1] = 0
    extents = np.zeros(len(slots.first))
    np.maximum.at(extents, slots.column, np.abs(centred))
    return centred * 2000 / (np.linalg.norm(extents) or 1)


def _draw(
    rows: np.ndarray, count: int, probes: Probes, rng: np.random.Generator
) -> np.ndarray:
    """Return up to `count` of the probe indices `rows`, drawn at random and then sorted.

    Probes near the boundary are less likely to be drawn.
    """
    weights = np.where(rows >= probes.n_mixed, _BOUNDARY_ANCHOR_WEIGHT, 1)
    # The smallest of these exponentials are a weighted sample without replacement.
    return np.sort(rows[np.argsort(rng.exponential(size=len(rows)) / weights)[:count]])


@saved_as("student")
class Student(AnchoredStudent):
    """The smooth part and its anchors, and boosted trees, unless `trees` is None."""

    # A jump cannot stop at the boundary. What it adds beyond the row's margin says little
    # about the row, and costs only this share.
    overshoot_share = 0.3
    trees: Trees | None

    def __init__(self, batch: Batch, budget: float = np.inf) -> None:
        """Learn from the reference rows, and from at most `budget` more queries."""
        reference = batch.reference
        held_out = hold_out(reference.labels)
        self._fit(batch, ~held_out, budget)
        scores = self.blended_scores(reference.codes)[held_out]
        self.fidelity = measure_fidelity(scores, reference.labels[held_out])
        if takes_real_rows_only(reference.model):
            counts = np.bincount(reference.labels)
            if counts.sum() - counts.max() < _HANDFUL:
                self._learn_only_a_direction(reference)
            # A margin is taken against the log-sum-exp of all other classes, which can
            # exceed the best of them by log(their number). Scale the scores up by as much,
            # or many distant classes would together outweigh the nearest.
            self.blend_unit /= max(np.log(len(reference.classes) - 1), 1)

    def _fit(self, batch: Batch, is_used: np.ndarray, budget: float) -> None:
        """Train every part on the reference rows marked `is_used`, and their mixtures."""
        reference = batch.reference
        rng = np.random.default_rng(reference.seed)
        probes = probe(batch, is_used, budget, rng)
        self.slots = Slots(reference.schema, reference.codes, reference.domain.identifiers)
        cells = self.slots.locate_all(probes.codes)
        # With more threads the sums, and so the fit, would depend on the machine's load.
        with threadpool_limits(1, "blas"):
            self._train(cells, probes, len(reference.classes), rng)
            # The last probes come from the last bisections, so lie nearest the boundary.
            self._survey_boundary(cells.take(slice(-2500, None)))
            self._choose_anchors(cells, probes, rng)
            self._grow_trees(cells, probes, rng)
        # Distances come in units of a typical row's margin, alike from fit to fit.
        cells = self.slots.locate_all(reference.codes)
        self.unit = _typical_margin(self.scores(cells))
        assert self.trees is not None
        self.tree_unit = (
            _typical_margin(self.trees.scores(self.network_inputs(cells))) / _TREES_SAY
        )
        self.blend_unit = 1.0  # `blended_scores`, on the next line, divides by it
        self.blend_unit = _typical_margin(self.blended_scores(reference.codes))

    def _learn_only_a_direction(self, reference: Reference) -> None:
        """Keep straight effects that are shrunk hard, and neither network nor trees.

        With a handful of rows outside the commonest class, and no made-up ones, all that
        can be learned is the direction in which those rows lie.
        """
        cells = self.slots.locate_all(reference.codes)
        trainer = Trainer(self.slots, cells, reference.labels, len(self.effects), _SHRUNK)
        effects = trainer.fit_additive().T
        # The effects are rounded, so that their sums are exact in any batch.
        self.effects = on_grid(effects * _MAGNIFIED, _BITS).copy()
        self.second = np.zeros_like(self.second)
        self.trees = None
        self.unit = _typical_margin(self.scores(cells))

    def blended_scores(self, codes: np.ndarray) -> np.ndarray:
        """Return the best guess of a score per class, in units of a typical margin."""
        blocks = gen_batches(len(codes), _BLOCK_ROWS)
        return np.vstack([self._blend(codes[block]) for block in blocks])

    def _blend(self, codes: np.ndarray) -> np.ndarray:
        """Average the smooth part's scores with those of the trees."""
        cells = self.slots.locate_rows(codes)
        features = self.network_inputs(cells)
        hidden = features @ self.first[:-1]
        hidden += self.first[-1]  # the biases
        scores = self.scores(cells, hidden) / self.unit
        if self.trees is None:
            return scores
        return (scores + self.trees.scores(features) / self.tree_unit) / self.blend_unit

    def margins(self, codes: np.ndarray) -> np.ndarray:
        """Return by how much each row's best class leads the next."""
        return _margins(self.blended_scores(codes))

    def sway(self) -> np.ndarray:
        """Return how much each column sways the scores, in no particular unit.

        That is the range of the column's coordinates in `layouts`, summed over the classes.
        """
        by_column = pd.DataFrame(self.layouts.T).groupby(self.slots.column)
        return (by_column.max() - by_column.min()).sum(axis=1).to_numpy()

    def _grow_trees(self, cells: Cells, probes: Probes, rng: np.random.Generator) -> None:
        """Fit the boosted trees to the probes, on the same inputs as the network.

        Trees err differently from the smooth part, so the average of the two beats both.
        """
        # The trees draw their features by how much each sways the smooth part.
        sway = sum(cells.read(effects).std(axis=0) for effects in self.effects)
        features = self.network_inputs(cells)[:, :-1]  # the last input is unused
        n_columns = cells.slot.shape[1]
        sway += (
            np.linalg.norm(self.first[:n_columns] @ np.abs(self.second), axis=1)
            / _HIDDEN_DAMPING
        )
        sway += 0.1 * sway.mean() + 1e-9  # so that any column can be drawn
        # A flag gets the sway of its column, times the share of the rows that have it.
        sway_by_input = np.zeros(self.n_features)
        sway_by_input[self.flags] = sway[self.slots.column]
        flag_shares = features[:, n_columns:].mean(axis=0)
        importance = np.append(sway, sway_by_input[n_columns:-1] * flag_shares)
        weights = np.where(np.arange(len(features)) < probes.n_mixed, 1, _BOUNDARY_WEIGHT)
        targets = np.eye(len(self.effects))[probes.labels]
        self.trees = boost(features, targets, weights, importance, _BOOSTING, rng)


def _margins(scores: np.ndarray) -> np.ndarray:
    ordered = np.sort(scores, axis=1)
    return ordered[:, -1] - ordered[:, -2]


def _typical_margin(scores: np.ndarray) -> float:
    """Return the median lead of the best class over the next, or 1 if that is 0."""
    return float(np.median(_margins(scores))) or 1.0


def find_factors(
    student: Student, codes: np.ndarray, labels: np.ndarray, reference: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each cell speaks for its row's label, and the rival that it favours.

    Both arrays are (n_rows, n_columns). A factor is the cell's effect on the label's lead
    over the other classes, of which the likelier count for more. It is in units of a
    typical margin, and is measured from its mean over `reference`, the codes of some
    reference rows. The favoured rival is never the label itself.
    """
    slots = student.slots
    n_columns = codes.shape[1]
    is_predicted = labels[:, None] == np.arange(len(student.effects))
    others = np.where(is_predicted, -np.inf, student.blended_scores(codes))
    # The weight of each class in the margin: 1 for the label, and the others add up to -1.
    class_weights = is_predicted - special.softmax(others, axis=1)
    cells = slots.locate(codes)
    reference_cells = slots.locate(reference)
    # Make the network linear, with each hidden unit on as often as in the reference rows.
    active = np.mean(student.hidden(reference_cells) > 0, axis=0)
    terms = np.zeros((len(student.effects), *codes.shape))  # by class, row and column
    for k, effects in enumerate(student.effects):
        slopes = student.first[:-1] @ (active * student.second[:, k])
        table = effects + slopes[slots.column] * student.inputs + slopes[student.flags]
        terms[k] = (
            cells.read(table) - reference_cells.read(table).mean(axis=0)
        ) / student.unit
    if student.trees is not None:
        parts = student.trees.contributions(
            *map(student.network_inputs, (cells, reference_cells))
        )
        terms += parts[..., :n_columns] / student.tree_unit
        # Credit each flag to its column. Slots without a flag point to the last input.
        for slot in np.flatnonzero(student.flags < student.n_features - 1):
            terms[..., slots.column[slot]] += (
                parts[..., student.flags[slot]] / student.tree_unit
            )
        terms /= student.blend_unit
    factors = np.einsum("rk,krf->rf", class_weights, terms)

    # For each cell, the rival to which the label loses the most.
    label_terms = terms[class_weights.argmax(axis=1), np.arange(len(class_weights))]
    losses = np.where(
        class_weights.T[..., None] > 0,
        -np.inf,
        class_weights.T[..., None] * (label_terms - terms),
    )
    is_read = slots.sizes > 0  # not so for identifiers and protected columns
    return np.where(is_read, np.round(factors, 9), 0), losses.argmax(axis=0)
