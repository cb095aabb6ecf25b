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

_SHARPNESS = 2.0  # of the softplus that turns a margin into a distance
_HELD_OUT_SHARE = 0.1  # of the rows, on which the student is judged
_MAX_HELD_OUT = 500  # more would only be lost to training
_LEAST_MINORITY = 8  # with fewer rows of other classes, an AUC is noise
_LEAST_AUC = 0.75  # below it, the student imitates the model poorly

_HANDFUL = 10  # rows outside the commonest class; fewer show only a direction
_SHRUNK = Penalty(strength=1000.0, knee=10.0, bend=0.0)
_MAGNIFIED = 64  # so that such small effects survive their rounding to `_BITS`
_BITS = 12  # effects are rounded to multiples of 2**-_BITS

_SURVEYED_PROBES = 2_500  # from which the layouts are learned
_BASE_SLOPE_SHARE = 0.5  # of a column's mean slope, added along its range in the layouts
_LAYOUT_RADIUS = 2000  # twice this, squared, is below 2**24
_LEAST_ANCHORS = 32  # per class, however wide the table
_MAX_ANCHORS = 2048  # per class
_MAX_ANCHOR_CELLS = 2**21  # over all classes
# An anchor deep in its class offers larger moves, and so sparser counterfactuals.
_BOUNDARY_ANCHOR_WEIGHT = 0.2

_BLOCK_ROWS = 2_048  # so that the work stays in the processor's cache
_BOOSTING = Boosting(
    n_trees=80, depth=5, rate=0.3, penalty=10, rows_per_tree=4096, noise=0.1
)
_BOUNDARY_WEIGHT = 0.5  # of a probe near the boundary, which would draw all the splits
_HIDDEN_DAMPING = 10  # the network's weights overstate a column's sway about so much
_TREES_WEIGHT = 0.8  # against 1 for the smooth part


def estimate_distances(
    scores: np.ndarray, labels: np.ndarray, target: int = ANY_OTHER
) -> np.ndarray:
    """Estimate how far each row is from the `target` class, or from any other label.

    That is the softplus of its label's margin. A margin is negative where the student
    disagrees with the model, and softplus keeps such rows in order, where clipping would
    tie them. An unknown label gives 0. `scores` is (n_rows, n_classes), and `labels` are
    positions among those classes.
    """
    margins = label_margins(scores, labels, target)
    softplus = np.logaddexp(0, _SHARPNESS * margins) / _SHARPNESS
    is_known_label = labels < scores.shape[1]
    return softplus * is_known_label


def label_margins(
    scores: np.ndarray, labels: np.ndarray, target: int = ANY_OTHER
) -> np.ndarray:
    """Return the log-odds of each row's label, against `target` or all other classes.

        margin = score[label] - log(sum of exp(score) over the other classes)

    With a `target`, it is score[label] - score[target]. `scores` is (n_rows, n_classes). A
    label beyond those classes is given the score of class 0.
    """
    is_predicted = labels[:, None] == np.arange(scores.shape[1])
    if target == ANY_OTHER:
        other_scores = np.where(is_predicted, -np.inf, scores)
        rival_scores = np.logaddexp.reduce(other_scores.T, axis=0)
    else:
        rival_scores = scores[:, target]
    label_scores = scores[np.arange(len(scores)), is_predicted.argmax(axis=1)]
    return label_scores - rival_scores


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
    is_among_first = np.arange(len(labels)) < size
    class_occurs_later = np.isin(labels, labels[size:])
    return is_among_first & class_occurs_later


def measure_fidelity(scores: np.ndarray, labels: np.ndarray) -> Fidelity:
    """Compare the student's scores with the model's labels on held-out rows.

    `scores` is (n_rows, n_classes). The student is poor if its one-vs-rest AUC, weighted by
    the size of the classes, is low.
    """
    if not len(labels):
        return Fidelity(agreement=np.nan, by_guessing=np.nan, is_poor=False)
    shares = np.bincount(labels) / len(labels)
    # Agreement says little where a class is rare, but the order of the rows still tells.
    log_probabilities = scores - special.logsumexp(scores, axis=1, keepdims=True)
    n_outside_commonest = len(labels) - np.bincount(labels).max()
    is_poor = False
    if n_outside_commonest >= _LEAST_MINORITY:
        seen_classes = np.flatnonzero(shares)
        aucs = [roc_auc_score(labels == k, log_probabilities[:, k]) for k in seen_classes]
        is_poor = bool(shares[seen_classes] @ aucs < _LEAST_AUC)
    agreement = float(np.mean(scores.argmax(axis=1) == labels))
    return Fidelity(agreement, by_guessing=float(shares.max()), is_poor=is_poor)


@dataclass(eq=False)
class Anchors:
    """Rows toward which a search moves. Each array is (n_anchors, n_columns)."""

    codes: Array
    slot: Array  # with the next two, as in `Cells`
    fraction: Array
    beyond: Array
    places: Array  # the coordinates from `embed`, in which the nearest anchor is found


class AnchoredStudent(SmoothStudent):
    """Adds the anchors, and coordinates in which to find those that are nearest a row."""

    @cached_property
    def located_anchors(self) -> Anchors:
        """The anchors as a search reads them. Only their codes are saved."""
        codes = self.anchor_codes.astype(float)
        cells = self.slots.locate_all(codes)
        # The anchors are stored class by class, and each class has its own coordinates.
        coordinates = [
            self.embed(cells.take(slice(start, stop)), label)
            for label, (start, stop) in enumerate(itertools.pairwise(self.anchor_starts))
        ]
        return Anchors(codes, *cells, places=np.vstack(coordinates))

    def embed(self, cells: Cells, label: int) -> Array:
        """Return the coordinates in which to compare rows with the anchors of a class.

        They are (n_rows, n_columns). They are whole numbers, so that distances are exact
        even in float32, and a row finds the same anchor in any batch.
        """
        xp = array_namespace(cells.slot)
        coordinates = cells.read(self.layouts[label])  # a layout has a coordinate per slot
        return xp.astype(xp.round(coordinates), xp.float32)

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
        has_next_knot = slots.width > 0  # by slot
        counts = np.bincount(cells.slot.ravel(), minlength=len(slots.width)) * has_next_knot
        column_totals = np.maximum(np.bincount(slots.column, weights=counts), 1)
        self.visits = counts / column_totals[slots.column]

        is_active = self.hidden(cells) > 0  # (n_points, n_hidden)
        input_weights = self.first[:-1]  # without the biases
        self.layouts = np.empty_like(self.effects)
        for k in range(n_classes):
            # Weights that take this class's score, less the mean of the others.
            contrast = (np.eye(n_classes)[k] * n_classes - 1) / (n_classes - 1)
            # The network's slope at each point, along each input. From here on, all arrays
            # have a value per slot.
            slopes = (is_active * (self.second @ contrast)) @ input_weights.T
            mean_slope = slopes.mean(axis=0)[slots.column]
            slope_spread = slopes.std(axis=0)[slots.column]
            # A slot's mean effect. `self.inputs` is what the network reads for each slot.
            effect = contrast @ self.effects + mean_slope * self.inputs

            # A number sits at the sum of the steps below it. A step to the next knot is the
            # root mean square of the change in score: hypot(its mean, its deviation).
            mean_change = np.diff(effect, append=0)
            steps = np.hypot(mean_change, slope_spread * slots.width) * has_next_knot
            # No stretch of a number is left quite flat.
            steps += (
                _BASE_SLOPE_SHARE * self._mean_slopes(steps)[slots.column] * slots.width
            )
            knot_coordinates = np.cumsum(steps) - steps

            # A category sits at its own effect, widened by the spread. `trend` is 1 if its
            # effect rises with its input and -1 if it falls, so that the two never cancel.
            trend = np.sign(np.bincount(slots.column, effect * self.inputs))[slots.column]
            level_coordinates = effect + trend * slope_spread * self.inputs

            is_category = slots.categorical[slots.column]
            layout = np.where(is_category, level_coordinates, knot_coordinates)
            self.layouts[k] = _fit_in_float32(layout, slots)

    def _mean_slopes(self, steps: np.ndarray) -> np.ndarray:
        """Return each column's mean slope at the boundary, from a step per slot.

        A slot's slope is its step over its width. It is weighted by `visits`, the share of
        the points near the boundary that lie in that slot.
        """
        visits_per_width = self.visits / np.maximum(self.slots.width, 1e-12)
        return np.bincount(self.slots.column, weights=steps * visits_per_width)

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
        within_cell_limit = _MAX_ANCHOR_CELLS // (n_classes * n_columns)
        max_per_class = int(np.clip(within_cell_limit, _LEAST_ANCHORS, _MAX_ANCHORS))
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
        # Which hidden units are on at each anchor. That gives the network's slope there.
        self.anchor_active = self.hidden(cells.take(indices)) > 0


def _fit_in_float32(layout: np.ndarray, slots: Slots) -> np.ndarray:
    """Return a coordinate per slot, centred by column and scaled to a known size.

    No point then lies further than `_LAYOUT_RADIUS` from the origin. So squared distances
    stay below 2**24, up to which float32 holds whole numbers exactly. A missing number sits
    at the centre. `layout` is (n_slots,), and its last entry is overwritten.
    """
    # The last slot holds the intercept, which must not distort the last column's mean.
    layout[-1] = layout[-2]
    column_means = np.bincount(slots.column, layout) / np.bincount(slots.column)
    centred = layout - column_means[slots.column]
    missing_slots = slots.first + slots.sizes  # "missing" is each column's last slot
    centred[missing_slots[~slots.categorical]] = 0
    centred[-1] = 0
    # Each column's largest coordinate. Together they make the furthest possible point.
    extents = np.zeros(len(slots.first))
    np.maximum.at(extents, slots.column, np.abs(centred))
    return centred * _LAYOUT_RADIUS / (np.linalg.norm(extents) or 1)


def _draw(
    indices: np.ndarray, count: int, probes: Probes, rng: np.random.Generator
) -> np.ndarray:
    """Return up to `count` of these `indices` of probes, drawn at random and then sorted.

    Probes near the boundary are less likely to be drawn.
    """
    is_near_boundary = indices >= probes.n_mixed  # those come last among the probes
    weights = np.where(is_near_boundary, _BOUNDARY_ANCHOR_WEIGHT, 1)
    # The smallest of these exponentials are a weighted sample without replacement.
    priorities = rng.exponential(size=len(indices)) / weights
    drawn = np.argsort(priorities)[:count]
    return np.sort(indices[drawn])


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
            class_sizes = np.bincount(reference.labels)
            n_outside_commonest = class_sizes.sum() - class_sizes.max()
            if n_outside_commonest < _HANDFUL:
                self._learn_only_a_direction(reference)
            # A margin is taken against the log-sum-exp of all other classes, which can
            # exceed the best of them by log(their number). Scale the scores up by as much,
            # or many distant classes would together outweigh the nearest. Scores are
            # divided by `blend_unit` if there are trees, so a smaller unit does that. This
            # correction was measured with real rows only, and so is applied only there.
            n_other_classes = len(reference.classes) - 1
            self.blend_unit /= max(np.log(n_other_classes), 1)

    def _fit(self, batch: Batch, is_used: np.ndarray, budget: float) -> None:
        """Train every part on the reference rows marked `is_used`, and their mixtures."""
        reference = batch.reference
        rng = np.random.default_rng(reference.seed)
        probes = probe(batch, is_used, budget, rng)
        self.slots = Slots(
            reference.schema, reference.codes, ignored=reference.domain.identifiers
        )
        cells = self.slots.locate_all(probes.codes)
        # With more threads the sums, and so the fit, would depend on the machine's load.
        with threadpool_limits(1, "blas"):
            self._train(cells, probes, len(reference.classes), rng)  # the smooth part
            # The last probes come from the last bisections, so lie nearest the boundary.
            self._survey_boundary(cells.take(slice(-_SURVEYED_PROBES, None)))
            self._choose_anchors(cells, probes, rng)
            self._grow_trees(cells, probes, rng)
        # Distances come in units of a typical row's margin, alike from fit to fit. There is
        # a unit each for the smooth part, for the trees, and for their sum.
        reference_cells = self.slots.locate_all(reference.codes)
        self.unit = _typical_margin(self.scores(reference_cells))
        assert self.trees is not None
        tree_scores = self.trees.scores(self.network_inputs(reference_cells))
        self.tree_unit = _typical_margin(tree_scores) / _TREES_WEIGHT
        self.blend_unit = 1.0  # `blended_scores`, on the next line, divides by it
        self.blend_unit = _typical_margin(self.blended_scores(reference.codes))

    def _learn_only_a_direction(self, reference: Reference) -> None:
        """Keep straight effects that are shrunk hard, and neither network nor trees.

        With a handful of rows outside the commonest class, and no made-up ones, all that
        can be learned is the direction in which those rows lie.
        """
        cells = self.slots.locate_all(reference.codes)
        n_classes = len(self.effects)
        trainer = Trainer(self.slots, cells, reference.labels, n_classes, penalty=_SHRUNK)
        effects = trainer.fit_additive().T
        # The effects are rounded, so that their sums are exact in any batch.
        self.effects = on_grid(effects * _MAGNIFIED, _BITS).copy()
        self.second = np.zeros_like(self.second)  # this turns the network off
        self.trees = None
        self.unit = _typical_margin(self.scores(cells))

    def blended_scores(self, codes: np.ndarray) -> np.ndarray:
        """Return the best guess of a score per class, in units of a typical margin."""
        blocks = gen_batches(len(codes), _BLOCK_ROWS)
        return np.vstack([self._blend(codes[block]) for block in blocks])

    def _blend(self, codes: np.ndarray) -> np.ndarray:
        """Return the sum of the smooth part's and the trees' scores: (n_rows, n_classes).

        Each part is first divided by its own unit, and then the sum by `blend_unit`, so
        that a typical row's margin is about 1.
        """
        cells = self.slots.locate_rows(codes)
        features = self.network_inputs(cells)
        hidden = features @ self.first[:-1]
        hidden += self.first[-1]  # the biases
        smooth_scores = self.scores(cells, hidden) / self.unit
        if self.trees is None:
            return smooth_scores
        tree_scores = self.trees.scores(features) / self.tree_unit
        return (smooth_scores + tree_scores) / self.blend_unit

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
        features = self.network_inputs(cells)[:, :-1]  # the last input is unused
        n_columns = cells.slot.shape[1]
        # The trees draw their features by how much each sways the smooth part. A column's
        # sway is the deviation of its effects, plus the size of its network weights.
        sway = sum(cells.read(effects).std(axis=0) for effects in self.effects)
        through_network = self.first[:n_columns] @ np.abs(self.second)
        sway += np.linalg.norm(through_network, axis=1) / _HIDDEN_DAMPING
        sway += 0.1 * sway.mean() + 1e-9  # so that any column can be drawn
        # A flag gets the sway of its column, times the share of the rows that have it.
        # `self.flags` holds the input that each slot turns on.
        sway_by_input = np.zeros(self.n_features)
        sway_by_input[self.flags] = sway[self.slots.column]
        flag_shares = features[:, n_columns:].mean(axis=0)
        importance = np.append(sway, sway_by_input[n_columns:-1] * flag_shares)
        is_near_boundary = np.arange(len(features)) >= probes.n_mixed  # those come last
        weights = np.where(is_near_boundary, _BOUNDARY_WEIGHT, 1)
        targets = np.eye(len(self.effects))[probes.labels]
        self.trees = boost(features, targets, weights, importance, _BOOSTING, rng)


def _margins(scores: np.ndarray) -> np.ndarray:
    """Return the lead of each row's best class over the next."""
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
    other_scores = np.where(is_predicted, -np.inf, student.blended_scores(codes))
    # The weight of each class in the margin: 1 for the label, and the others add up to -1.
    class_weights = is_predicted - special.softmax(other_scores, axis=1)
    cells = slots.locate(codes)
    reference_cells = slots.locate(reference)

    # (n_classes, n_rows, n_columns): what each cell adds to each class's score.
    terms = np.zeros((len(student.effects), *codes.shape))
    # Make the network linear, with each hidden unit on as often as in the reference rows.
    active_shares = np.mean(student.hidden(reference_cells) > 0, axis=0)
    for k, effects in enumerate(student.effects):
        slopes = student.first[:-1] @ (active_shares * student.second[:, k])  # by input
        # By slot: the effect, and what the network makes of the slot's input and its flag.
        table = effects + slopes[slots.column] * student.inputs + slopes[student.flags]
        reference_mean = reference_cells.read(table).mean(axis=0)
        terms[k] = (cells.read(table) - reference_mean) / student.unit
    if student.trees is not None:
        # (n_classes, n_rows, n_inputs). The inputs are the columns, and then the flags.
        tree_terms = student.trees.contributions(
            student.network_inputs(cells),
            background=student.network_inputs(reference_cells),
        )
        terms += tree_terms[..., :n_columns] / student.tree_unit
        # Credit each flag to its column. Slots without a flag point to the last input.
        for slot in np.flatnonzero(student.flags < student.n_features - 1):
            flag_terms = tree_terms[..., student.flags[slot]]
            terms[..., slots.column[slot]] += flag_terms / student.tree_unit
        terms /= student.blend_unit
    factors = np.einsum("rk,krf->rf", class_weights, terms)  # a weighted sum over classes

    # For each cell, find the rival to which the label loses the most. A rival's weight is
    # negative, so its loss is positive where the cell adds more to it than to the label.
    label_terms = terms[class_weights.argmax(axis=1), np.arange(len(class_weights))]
    weights_by_class = class_weights.T[..., None]
    is_label = weights_by_class > 0
    losses = np.where(is_label, -np.inf, weights_by_class * (label_terms - terms))
    favoured_rivals = losses.argmax(axis=0)
    is_read = slots.sizes > 0  # an ignored column, such as of identifiers, has the size 0
    return np.where(is_read, np.round(factors, 9), 0), favoured_rivals
