"""The student as each row of a batch sees it: additive, with the row's own slopes.

The student, our imitation of the model, is an effect per column plus a small network. Near
one row, the network is close to linear. So the *gain* of a change, which is how far it
moves the row toward its *rival*, the class to reach, is a sum over columns. So is its
*cost*, the learned distance. *Anchors* are stored points of each class, toward which a
search moves. A *path* leads from a row to an anchor.

Rows and *points*, which are changed rows, hold one float per cell. The student stores each
effect as a table with a value per *slot*: a level of a category, or a *knot* of a number's
piecewise linear curve. `Cells` says where values lie among the slots, and
`cells.read(table)` interpolates a table there. The network has one input per column, and a
0/1 input, a *flag*, for each common category or missing value.

`xp` is the module of the arrays, numpy or torch. `on_grid` rounds to multiples of a power
of two, so that sums are exact, and a row gets the same cost in any batch.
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

    Arrays are numpy's or torch's, as `rows` is. `rows` is (n_rows, n_columns), and `labels`
    are the model's predictions as class positions. `target` is the class to reach: one for
    all rows, one per row, or `ANY_OTHER` for each row's likeliest other class. `estimates`
    are the rows' estimated distances, where there are any.

    The attributes that start with `own_` describe the rows' unchanged values, and are
    (n_rows, n_columns). Every change is measured from them.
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
        # Which of the network's hidden units are on, at the rows and at their anchors.
        self.active = xp.astype(hidden > 0, xp.float64)
        self.neighbours = self.nearest_anchors(self.rivals, _ANCHORS_FOR_SLOPES)
        neighbours_active = xp.astype(student.anchor_active[self.neighbours], xp.float64)
        indices = match_device(np.arange(rows.shape[0]), rows)
        lead = scores[indices, self.labels] - scores[indices, self.rivals]
        self.margins = xp.clip(lead, 0.0, None)
        self.slopes = self._slopes(indices, xp.mean(neighbours_active, axis=1))
        self._measure_ranges()
        self.own_inputs = self.cells.read(student.inputs)
        self.own_flags = student.flags[self.cells.slot]
        self.own_effects = self._effects(self.cells, indices[:, None])
        self.own_places = self._places(self.cells, indices[:, None], self._columns)

    def nearest_anchors(self, classes: Array, count: int) -> Array:
        """Return the indices of `count` anchors near each row, as (n_rows, count).

        `classes` is (n_rows,), and says which class each row's anchors must have. The
        anchors of a class are stored by sort: real rows, mixtures, and points near the
        boundary. We cut them into `count` equal parts and take the nearest of each part, so
        that a row gets anchors of several sorts.

        Since |a - x|^2 = |a|^2 - 2 a.x + |x|^2, and the last term is the same for all
        anchors, one matrix product ranks them.
        """
        xp = self.xp
        student = self.student
        nearest = match_device(
            np.zeros((self.rows.shape[0], count), dtype=np.int64), self.rows
        )
        for label in xp.unique_values(classes).tolist():
            start, stop = student.anchor_starts[label : label + 2]
            part_size = max((stop - start) // count, 1)
            # A class with fewer than `count` anchors repeats them.
            anchors = match_device(
                start + np.arange(part_size * count) % (stop - start), self.rows
            )
            coordinates = self.anchors.places[anchors]
            weights = xp.concat(
                [-2 * coordinates, xp.sum(coordinates**2, axis=1, keepdims=True)], axis=1
            )
            indices = xp.nonzero(classes == label)[0]
            embedded = student.embed(self.cells.take(indices), label)
            embedded = xp.concat([embedded, xp.ones_like(embedded[:, :1])], axis=1)
            best_in_part = [
                xp.argmin(
                    xp.reshape(embedded[block] @ weights.T, (-1, count, part_size)), axis=2
                )
                for block in _blocks(embedded)
            ]
            nearest[indices] = anchors[
                xp.concat(best_in_part)
                + match_device(np.arange(count) * part_size, self.rows)
            ]
        return nearest

    def anchor_cells(self, anchors: Array) -> Cells:
        """Return where these anchors' values lie among the slots."""
        cells = Cells(self.anchors.slot, self.anchors.fraction, self.anchors.beyond)
        return cells.take(anchors)

    def gains(self, cells: Cells, source: Array, anchors: Array) -> Array:
        """Return how far each change moves a row toward its rival: (n_paths, n_columns).

        `cells` locates the end of each path. `source` and `anchors` are (n_paths,), and
        hold the index of each path's row and of its anchor.
        """
        return self.xp.concat(
            [self._gains(cells.take(i), source[i], anchors[i]) for i in _blocks(source)]
        )

    def costs(self, points: Array, source: Array, cells: Cells | None = None) -> Array:
        """Return the cost of each cell of the points, which is 0 where it is unchanged.

        `points` and the result are (n_points, n_columns). `source` is (n_points,), the
        index of the row that each point varies. Pass `cells` if the points are located
        already.

        A number that slides from one value to another costs as much as the student's effect
        varies on the way, which `_places` has summed in advance. A change with no steps in
        between, such as of a category, is priced by `_jump_costs`.
        """
        xp = self.xp
        origin = self.rows[source]
        # The arrays below are flat, with an entry for each changed cell.
        point_indices, columns = xp.nonzero(differs(origin, points))
        changed = (point_indices, columns)
        row_indices = source[point_indices]
        before = origin[changed]
        after = points[changed]
        located = (
            self.slots.locate(after, columns) if cells is None else cells.take(changed)
        )

        # Price every change as a slide, and then overwrite the prices of the jumps.
        cost_up_to_after = self._places(located, row_indices, columns)
        cost_up_to_before = self.own_places[row_indices, columns]
        costs = xp.abs(cost_up_to_after - cost_up_to_before)
        jumps = xp.nonzero(self.jumps(before, after, columns))[0]
        costs[jumps] = self._jump_costs(
            located.take(jumps), row_indices[jumps], columns[jumps]
        )

        result = xp.zeros_like(points)
        # No change is free, and the rounding keeps later sums of these costs exact.
        result[changed] = on_grid(costs + _FLOOR, _BITS)
        return result

    def jumps(self, before: Array, after: Array, columns: Array) -> Array:
        """Say which changes cannot stop midway: of a category, or to or from NaN or inf."""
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
        input_change = cells.read(inputs) - self.own_inputs[source]
        additive = self._effects(cells, source[:, None]) - self.own_effects[source]
        slopes = self._slopes(source, active)
        paths = match_device(np.arange(source.shape[0])[:, None], source)
        flags = self.student.flags[cells.slot]
        flag_switch = slopes[paths, flags] - slopes[paths, self.own_flags[source]]
        # The slopes of the columns' inputs come first, and then those of the flags.
        return additive + slopes[:, : input_change.shape[1]] * input_change + flag_switch

    def _jump_costs(self, cells: Cells, rows: Array, columns: Array) -> Array:
        """Return the cost of changes that have no steps in between, such as of a category.

        That is the size of the change's effect, in units of a typical row's margin. What
        goes beyond the row's own margin costs only a share, since the jump could not have
        stopped at the boundary.

        Each argument has an entry per change: its new value, its row index and its column.
        """
        xp = self.xp
        student = self.student
        where = (rows, columns)
        # The additive effect, the network's input, the new flag, and less the old flag.
        effect = self._effects(cells, rows) - self.own_effects[where]
        effect += self.slopes[where] * (cells.read(student.inputs) - self.own_inputs[where])
        effect += self.slopes[rows, student.flags[cells.slot]]
        size = xp.abs(effect - self.slopes[rows, self.own_flags[where]])
        needed = xp.minimum(size, self.margins[rows])
        return (needed + student.overshoot_share * (size - needed)) / student.unit

    def _slopes(self, source: Array, other_active: Array) -> Array:
        """Return the network's slope toward the rival, as (len(source), n_inputs).

        `source` holds row indices. The slope of a ReLU network depends on which hidden
        units are on. We average those of the row with `other_active`, of shape
        (len(source), n_hidden): those at the far end of the change.
        """
        output_weights = self.student.second.T  # (n_classes, n_hidden)
        input_weights = self.student.first[:-1]  # without the biases, its last row
        readout = output_weights[self.rivals[source]] - output_weights[self.labels[source]]
        mean_active = (self.active[source] + other_active) / 2
        return (mean_active * readout) @ input_weights.T

    def _effects(self, cells: Cells, rows: Array) -> Array:
        """Return each cell's additive effect on its row's rival, less that on its label.

        `rows` holds the row index of each cell, and broadcasts against `cells`.
        """
        effects = self.student.effects
        if effects.shape[0] == 2:
            # The first class has no effects, so only the sign depends on the row.
            return cells.read(effects[1]) * (self.rivals - self.labels)[rows]
        # The classes' tables lie end to end, and an offset picks one of them.
        table = self.xp.reshape(effects, (-1,))
        n_slots = effects.shape[1]
        on_rival = cells.read(table, offset=self.rivals[rows] * n_slots)
        return on_rival - cells.read(table, offset=self.labels[rows] * n_slots)

    def _measure_ranges(self) -> None:
        """Work out in advance, for each row, what it costs to slide each number.

        A step from one knot to the next costs as much as it changes the rival's lead, in
        either direction. This sets `line`, of shape (n_rows, n_numeric_slots + 2): the
        running total of those costs. A slide then costs the difference of two entries.

        It also sets `even`, of shape (n_rows, n_columns): each column's least cost per
        standard deviation, which applies beyond the outer knots too.
        """
        xp = self.xp
        student = self.student
        slots = self.slots
        numeric = slice(slots.n_numeric_slots + 1)
        width = slots.width[numeric]
        column = slots.column[numeric]
        effects = student.effects[:, numeric]
        rises = xp.where(width > 0, xp.roll(effects, -1, axis=1) - effects, 0.0)
        # `visits` is the share of the points near the boundary that lie in each slot. With
        # these weights, the sum below is the mean of sqrt(slope) at the boundary.
        weights = student.visits[numeric] / xp.sqrt(xp.clip(width, 1e-12, None))
        # Each number's range of slots. A category gets an empty range.
        first = xp.where(slots.categorical, 0, slots.first)
        last = xp.where(slots.categorical, 0, slots.first + slots.sizes)
        lines = []
        evens = []
        for block in _blocks(self.rows):
            steps = rises[self.rivals[block]] - rises[self.labels[block]]
            steps = xp.abs(steps + self.slopes[block][:, column] * width) / student.unit
            # Averaged as square roots, so that one sharp step does not pass for a slope.
            running = _running_sums(on_grid(xp.sqrt(steps) * weights, _BITS))
            even = _EVEN_SHARE * (running[:, last] - running[:, first]) ** 2
            steps = xp.maximum(steps, even[:, column] * width) + _FLOOR * width
            lines.append(_running_sums(on_grid(steps, _BITS)))
            evens.append(even + _FLOOR)
        self.line = xp.concat(lines)
        self.even = xp.concat(evens)

    def _places(self, cells: Cells, rows: Array, columns: Array) -> Array:
        """Return the running total of the cost of sliding, up to each of these values.

        The difference between two results for one row and column is the cost of sliding
        between their values. `rows` and `columns` are indices that broadcast against
        `cells`. For a category or a missing value, the result means nothing.
        """
        xp = self.xp
        line_length = self.line.shape[1]
        # The slots of categories lie past the end of `line`, so keep them within bounds.
        cells = cells._replace(slot=xp.clip(cells.slot, 0, line_length - 2))
        within_knots = cells.read(xp.reshape(self.line, (-1,)), offset=rows * line_length)
        return within_knots + cells.beyond * self.even[rows, columns]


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
