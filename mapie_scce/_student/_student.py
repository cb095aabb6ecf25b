"""A small imitation of the model, learned from its labels.

It says what a change costs, where to look, and which factors speak for a label. It never
decides whether a row is a counterfactual: only the model does.
"""

import numpy as np
from scipy import special
from sklearn.utils import gen_batches
from threadpoolctl import threadpool_limits

from .._reference._batch import Batch
from .._saving._parts import saved_as
from ._anchors import AnchoredStudent
from ._estimate import hold_out, measure_fidelity
from ._probing import Probes, probe
from ._slots import Cells, Slots
from ._trees import Boosting, boost

_BLOCK_ROWS = 2_048  # so that the work stays in the processor's cache
_BOOSTING = Boosting(
    n_trees=80, depth=5, rate=0.3, penalty=10, rows_per_tree=4096, noise=0.1
)
_BOUNDARY_WEIGHT = 0.5  # of a probe near the boundary, which would draw all the splits
_HIDDEN_DAMPING = 10  # the network's weights overstate a column's sway about so much
_TREES_SAY = 0.8  # against 1 for the smooth part


@saved_as("student")
class Student(AnchoredStudent):
    """The smooth part and its anchors, and boosted trees, unless `trees` is None."""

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
        cells = self.slots.locate_all(probes.codes)
        # With more threads the sums, and so the fit, would depend on the machine's load.
        with threadpool_limits(1, "blas"):
            self._train(cells, probes, len(reference.classes), rng)
            self._survey_boundary(cells.take(slice(-2500, None)))
            self._choose_anchors(cells, probes, rng)
            self._grow_trees(cells, probes, rng)
        # Distances come in units of a typical row's margin, alike from fit to fit.
        cells = self.slots.locate_all(reference.codes)
        self.unit = _typical_margin(self.scores(cells))
        self.tree_unit = (
            _typical_margin(self.trees.scores(self.network_inputs(cells))) / _TREES_SAY
        )
        self.blend_unit = 1.0
        scores = self.blended_scores(reference.codes)
        self.blend_unit = _typical_margin(scores)
        self.fidelity = measure_fidelity(scores[held_out], reference.labels[held_out])

    def blended_scores(self, codes: np.ndarray) -> np.ndarray:
        """Return the best guess of a score per class, in units of a typical margin."""
        blocks = gen_batches(len(codes), _BLOCK_ROWS)
        return np.vstack([self._blend(codes[block]) for block in blocks])

    def _blend(self, codes: np.ndarray) -> np.ndarray:
        """Average the smooth part's scores with those of the trees."""
        cells = self.slots.locate_rows(codes)
        features = self.network_inputs(cells)
        hidden = features @ self.first[:-1]
        hidden += self.first[-1]
        scores = self.scores(cells, hidden) / self.unit
        if self.trees is None:
            return scores
        return (scores + self.trees.scores(features) / self.tree_unit) / self.blend_unit

    def margins(self, codes: np.ndarray) -> np.ndarray:
        """Return by how much each row's best class leads the next."""
        return _margins(self.blended_scores(codes))

    def _grow_trees(self, cells: Cells, probes: Probes, rng: np.random.Generator) -> None:
        """Trees err differently from the smooth part, so their average beats both."""
        sway = sum(cells.read(effects).std(axis=0) for effects in self.effects)
        features, d = self.network_inputs(cells)[:, :-1], cells.slot.shape[1]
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


def _margins(scores: np.ndarray) -> np.ndarray:
    ordered = np.sort(scores, axis=1)
    return ordered[:, -1] - ordered[:, -2]


def _typical_margin(scores: np.ndarray) -> float:
    return float(np.median(_margins(scores))) or 1.0


def find_factors(
    student: Student, codes: np.ndarray, labels: np.ndarray, reference: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's effect, less its mean over `reference`, and the class it favours.

    It is the effect on the label's lead over the other classes, of which the likelier
    count for more, in units of a typical margin. The favoured class is among those others.
    """
    slots, d = student.slots, codes.shape[1]
    is_predicted = labels[:, None] == np.arange(len(student.effects))
    others = np.where(is_predicted, -np.inf, student.blended_scores(codes))
    sides = is_predicted - special.softmax(others, axis=1)
    cells, known = slots.locate(codes), slots.locate(reference)
    active = np.mean(student.hidden(known) > 0, axis=0)
    terms = np.zeros((len(student.effects), *codes.shape))  # by class, row and column
    for k, effects in enumerate(student.effects):
        slopes = student.first[:-1] @ (active * student.second[:, k])
        table = effects + slopes[slots.column] * student.inputs + slopes[student.flags]
        terms[k] = (cells.read(table) - known.read(table).mean(axis=0)) / student.unit
    if student.trees is not None:
        parts = student.trees.contributions(*map(student.network_inputs, (cells, known)))
        terms += parts[..., :d] / student.tree_unit
        for slot in np.flatnonzero(student.flags < student.n_features - 1):
            terms[..., slots.column[slot]] += (
                parts[..., student.flags[slot]] / student.tree_unit
            )
        terms /= student.blend_unit
    factors = np.einsum("rk,krf->rf", sides, terms)
    return np.where(slots.sizes > 0, np.round(factors, 9), 0), favoured(sides, terms)


def favoured(sides: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Return the other class that takes most from a label's lead, by row and factor.

    `sides` is 1 for a row's label, and minus each other class's share of the rest. `terms`
    are the factors' effects on the scores, by class, row and factor.
    """
    own = terms[sides.argmax(axis=1), np.arange(len(sides))]
    losses = sides.T[..., None] * (own - terms)
    return np.where(sides.T[..., None] > 0, -np.inf, losses).argmax(axis=0)
