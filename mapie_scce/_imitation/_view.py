"""The student as each row of a batch sees it: additive, with the row's own slopes.

The student, our imitation of the model, is an effect per column plus a small network. Near
one row, the network is close to linear. So the *gain* of a change, which is how far it
moves the row toward its rival class, is a sum over columns. So is its *cost*, the learned
distance. *Anchors* are stored points of each class, toward which a search moves.
"""

import numpy as np
from array_api_compat import array_namespace

from .._table._encoded import differs
from .._utils._arrays import copy_to_device, match_device, on_device, on_grid
from .._utils._types import Array, Device
from ._batch import ANY_OTHER, Batch
from ._smooth import Cells
from ._student import Student, estimate_distances

_BITS = 30
_ANCHORS_FOR_SLOPES = 4
_BLOCK_ROWS = 128  # so that a block stays in the processor's cache
_DEVICE_BLOCK_ROWS = 16_384  # a GPU gains from large blocks
# Along its whole range a number costs at least this share of its slope at the boundary.
# Labels say little about an effect further out, where it would otherwise look flat.
_EVEN_SHARE = 0.8
# The least cost of a change, and of each deviation that a number moves: no column is
# free, however idle it looks.
_FLOOR = 0.01


class StudentView:
    """Each row's rival class, and what a change of each column costs and gains.

    Arrays are numpy's or torch's, as `rows` is. `target` is one class, or one per row.
    `estimates` are the rows' estimated distances, where there are any.
    """

    def __init__(
        self,
        student: Student,
        rows: Array,
        labels: Array,
        target: Array,
        estimates: Array = None,
    ) -> None:
        self.estimates = estimates
        xp = self.xp = array_namespace(rows)
        self.anchors = copy_to_device(student.located_anchors, rows)
        self.student = student = copy_to_device(student, rows)
        self.slots = copy_to_device(student.slots, rows)
        self.rows, self.cells = rows, self.slots.locate(rows)
        n_classes = student.effects.shape[0]
        hidden = student.hidden(self.cells)
        scores = student.scores(self.cells, hidden)
        if np.any(target != ANY_OTHER):
            self.rivals = xp.zeros_like(labels) + target
        elif n_classes == 2:
            self.rivals = xp.where(labels == 1, 0, 1)
        else:
            is_predicted = labels[:, None] == match_device(np.arange(n_classes), rows)
            self.rivals = xp.argmax(xp.where(is_predicted, -xp.inf, scores), axis=1)
        # A label that no reference row had is taken for any class but the rival.
        self.labels = xp.where(labels < n_classes, labels, (self.rivals + 1) % n_classes)
        self.active = xp.astype(hidden > 0, xp.float64)
        self.neighbours = self.nearest_anchors(self.rivals, _ANCHORS_FOR_SLOPES)
        near = xp.astype(student.anchor_active[self.neighbours], xp.float64)
        everyone = match_device(np.arange(rows.shape[0]), rows)
        lead = scores[everyone, self.labels] - scores[everyone, self.rivals]
        self.margins = xp.clip(lead, 0.0, None)
        self.slopes = self._slopes(everyone, xp.mean(near, axis=1))
        self._measure_ranges()
        self.own_inputs = self.cells.read(student.inputs)
        self.own_flags = student.flags[self.cells.slot]
        self.own_effects = self._effects(self.cells, everyone[:, None])
        self.own_places = self._places(self.cells, everyone[:, None], self._columns)

    def nearest_anchors(self, classes: Array, count: int) -> Array:
        """Return the nearest anchor in each of `count` stretches of a row's class.

        The result is (n_rows, count). Since |a - x|^2 = |a|^2 - 2 a.x + |x|^2, and the last
        term is the same for all anchors, one matrix product ranks them.
        """
        xp = self.xp
        student = self.student
        nearest = match_device(
            np.zeros((self.rows.shape[0], count), dtype=np.int64), self.rows
        )
        for label in xp.unique_values(classes).tolist():
            start, stop = student.anchor_starts[label : label + 2]
            size = max((stop - start) // count, 1)
            anchors = match_device(
                start + np.arange(size * count) % (stop - start), self.rows
            )
            places = self.anchors.places[anchors]
            weights = xp.concat(
                [-2 * places, xp.sum(places**2, axis=1, keepdims=True)], axis=1
            )
            rows = xp.nonzero(classes == label)[0]
            embedded = student.embed(self.cells.take(rows), label)
            embedded = xp.concat([embedded, xp.ones_like(embedded[:, :1])], axis=1)
            best = [
                xp.argmin(
                    xp.reshape(embedded[block] @ weights.T, (-1, count, size)), axis=2
                )
                for block in _blocks(embedded)
            ]
            nearest[rows] = anchors[
                xp.concat(best) + match_device(np.arange(count) * size, self.rows)
            ]
        return nearest

    def anchor_cells(self, anchors: Array) -> Cells:
        """Return where these anchors' values lie among the slots."""
        cells = Cells(self.anchors.slot, self.anchors.fraction, self.anchors.beyond)
        return cells.take(anchors)

    def gains(self, cells: Cells, source: Array, anchors: Array) -> Array:
        """Return how far each change toward an anchor moves a row to its rival."""
        return self.xp.concat(
            [self._gains(cells.take(i), source[i], anchors[i]) for i in _blocks(source)]
        )

    def costs(self, points: Array, source: Array, cells: Cells | None = None) -> Array:
        """Return the cost of each cell of the points, which is 0 where it is unchanged.

        `source` is the row that each point varies, and `cells` saves locating the points. A
        number costs the distance that it moves along its row's line. Any other change is a
        jump.
        """
        xp = self.xp
        origin = self.rows[source]
        paths, columns = xp.nonzero(differs(origin, points))
        changed = (paths, columns)
        rows = source[paths]
        before = origin[changed]
        after = points[changed]
        cells = self.slots.locate(after, columns) if cells is None else cells.take(changed)
        cell = (rows, columns)
        costs = xp.abs(self._places(cells, rows, columns) - self.own_places[cell])
        jumps = xp.nonzero(self.jumps(before, after, columns))[0]
        costs[jumps] = self._jump_costs(cells.take(jumps), rows[jumps], columns[jumps])
        result = xp.zeros_like(points)
        result[changed] = on_grid(costs + _FLOOR, _BITS)
        return result

    def jumps(self, before: Array, after: Array, columns: Array) -> Array:
        """Say which changes have no steps in between."""
        finite = self.xp.isfinite(before) & self.xp.isfinite(after)
        return self.slots.categorical[columns] | ~finite

    @property
    def _columns(self) -> Array:
        return match_device(np.arange(self.rows.shape[1]), self.rows)

    def _gains(self, cells: Cells, source: Array, anchors: Array) -> Array:
        """Compute `gains` for one block of paths, as (n_paths, n_columns).

        A gain has three parts: the change of the additive effect, the network's slope times
        the change of its input, and the switch of a category's flag.
        """
        inputs = self.student.inputs
        xp = self.xp
        active = xp.astype(self.student.anchor_active[anchors], xp.float64)
        change = cells.read(inputs) - self.own_inputs[source]
        additive = self._effects(cells, source[:, None]) - self.own_effects[source]
        slopes = self._slopes(source, active)
        paths = match_device(np.arange(source.shape[0])[:, None], source)
        flags = self.student.flags[cells.slot]
        switch = slopes[paths, flags] - slopes[paths, self.own_flags[source]]
        return additive + slopes[:, : change.shape[1]] * change + switch

    def _jump_costs(self, cells: Cells, rows: Array, columns: Array) -> Array:
        """Return the cost of changes that have no steps in between, such as of a category.

        That is the size of the change's effect. What goes beyond the row's margin costs
        only a share, since the jump could not have stopped at the boundary.
        """
        xp = self.xp
        student = self.student
        cell = (rows, columns)
        effect = self._effects(cells, rows) - self.own_effects[cell]
        effect += self.slopes[cell] * (cells.read(student.inputs) - self.own_inputs[cell])
        effect += self.slopes[rows, student.flags[cells.slot]]
        size = xp.abs(effect - self.slopes[rows, self.own_flags[cell]])
        needed = xp.minimum(size, self.margins[rows])
        return (needed + student.overshoot_share * (size - needed)) / student.unit

    def _slopes(self, source: Array, other_active: Array) -> Array:
        """Return the network's slope toward each row's rival, for each input.

        The slope of a ReLU network depends on which hidden units are on. We average those
        of the row with `other_active`, those at the far end of the change.
        """
        second = self.student.second.T
        readout = second[self.rivals[source]] - second[self.labels[source]]
        return ((self.active[source] + other_active) / 2 * readout) @ self.student.first[
            :-1
        ].T

    def _effects(self, cells: Cells, rows: Array) -> Array:
        """Return each cell's additive effect on its row's rival, less that on its label."""
        effects = self.student.effects
        if effects.shape[0] == 2:  # the first class has no effects
            return cells.read(effects[1]) * (self.rivals - self.labels)[rows]
        table = self.xp.reshape(effects, (-1,))
        width = effects.shape[1]
        rival = cells.read(table, self.rivals[rows] * width)
        return rival - cells.read(table, self.labels[rows] * width)

    def _measure_ranges(self) -> None:
        """Lay each row's numeric knots out on a line, spaced by the effect's variation.

        This sets `line`, of shape (n_rows, n_numeric_slots + 2): the cost of moving from
        the first knot to each other. It also sets `even`, each column's least cost per
        standard deviation, which applies beyond the last knot too.
        """
        xp = self.xp
        student = self.student
        slots = self.slots
        used = slice(slots.n_numeric_slots + 1)
        width = slots.width[used]
        column = slots.column[used]
        effects = student.effects[:, used]
        rises = xp.where(width > 0, xp.roll(effects, -1, axis=1) - effects, 0.0)
        weights = student.visits[used] / xp.sqrt(xp.clip(width, 1e-12, None))
        first = xp.where(slots.categorical, 0, slots.first)
        last = xp.where(slots.categorical, 0, slots.first + slots.sizes)
        lines = []
        evens = []
        for rows in _blocks(self.rows):
            steps = rises[self.rivals[rows]] - rises[self.labels[rows]]
            steps = xp.abs(steps + self.slopes[rows][:, column] * width) / student.unit
            # Averaged as square roots, so that one sharp step does not pass for a slope.
            running = _running_sums(on_grid(xp.sqrt(steps) * weights, _BITS))
            even = _EVEN_SHARE * (running[:, last] - running[:, first]) ** 2
            steps = xp.maximum(steps, even[:, column] * width) + _FLOOR * width
            lines.append(_running_sums(on_grid(steps, _BITS)))
            evens.append(even + _FLOOR)
        self.line = xp.concat(lines)
        self.even = xp.concat(evens)

    def _places(self, cells: Cells, rows: Array, columns: Array) -> Array:
        """Return where numbers lie on their rows' lines. Other cells give no real place."""
        xp = self.xp
        width = self.line.shape[1]
        cells = cells._replace(slot=xp.clip(cells.slot, 0, width - 2))
        position = cells.read(xp.reshape(self.line, (-1,)), rows * width)
        return position + cells.beyond * self.even[rows, columns]


def _blocks(rows: Array) -> list[slice]:
    """Split rows so that work on each part stays in the processor's cache."""
    step = _BLOCK_ROWS if isinstance(rows, np.ndarray) else _DEVICE_BLOCK_ROWS
    return [slice(start, start + step) for start in range(0, max(rows.shape[0], 1), step)]


def _running_sums(values: Array) -> Array:
    return array_namespace(values).cumulative_sum(values, axis=1, include_initial=True)


def view_of(student: Student, batch: Batch, device: Device = None) -> StudentView:
    """Return the batch's view of the student, which the search and the distance share."""
    if batch.view is None:
        rows = on_device(batch.codes, device)
        labels = on_device(batch.labels, device)
        estimates = None
        if student.trees is not None:
            scores = student.blended_scores(batch.codes)
            estimates = on_device(
                estimate_distances(scores, batch.labels, batch.target), device
            )
        batch.view = StudentView(student, rows, labels, batch.target, estimates)
    return batch.view
