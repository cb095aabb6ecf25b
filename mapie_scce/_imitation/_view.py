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

_BITS = 30  # costs are rounded to multiples of 2**-_BITS
_ANCHORS_FOR_SLOPES = 4  # near each row, over which the network's slope is averaged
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
        self.rows = rows
        self.cells = self.slots.locate(rows)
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
        # The student has no score for a label that no reference row had. Another class
        # stands in for it: the one after the rival.
        self.labels = xp.where(labels < n_classes, labels, (self.rivals + 1) % n_classes)
        indices = match_device(np.arange(rows.shape[0]), rows)
        lead = scores[indices, self.labels] - scores[indices, self.rivals]
        self.margins = xp.clip(lead, 0.0, None)

        # The network's slope depends on which hidden units are on. Take those of the row,
        # and those of a few nearby anchors of its rival.
        self.active = xp.astype(hidden > 0, xp.float64)
        self.neighbours = self.nearest_anchors(self.rivals, _ANCHORS_FOR_SLOPES)
        neighbours_active = xp.astype(student.anchor_active[self.neighbours], xp.float64)
        self.slopes = self._slopes(indices, xp.mean(neighbours_active, axis=1))
        self._measure_ranges()

        # For each unchanged cell: its input to the network, the index of its flag, its
        # effect toward the rival, and the running cost of sliding up to its value.
        self.own_inputs = self.cells.read(student.inputs)
        self.own_flags = student.flags[self.cells.slot]
        self.own_effects = self._effects(self.cells, indices[:, None])
        self.own_places = self._cost_up_to(self.cells, indices[:, None], self._columns)

    def nearest_anchors(self, classes: Array, count: int) -> Array:
        """Return the indices of `count` anchors near each row, as (n_rows, count).

        `classes` is (n_rows,), and says which class each row's anchors must have. The
        anchors of a class are stored by sort: real rows, mixtures, and points near the
        boundary. We cut them into `count` equal parts and take the nearest of each part, so
        that a row gets anchors of several sorts.

        For an anchor a and a row x, |a - x|^2 = |a|^2 - 2 a.x + |x|^2. The last term is the
        same for all anchors, so the product of [x, 1] and [-2 a, |a|^2] ranks them.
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
            offsets = np.arange(part_size * count) % (stop - start)
            anchors = match_device(start + offsets, self.rows)
            # `places` and `embed` give the coordinates in which nearness is measured.
            a = self.anchors.places[anchors]
            anchor_terms = xp.concat([-2 * a, xp.sum(a**2, axis=1, keepdims=True)], axis=1)
            row_indices = xp.nonzero(classes == label)[0]
            x = student.embed(self.cells.take(row_indices), label)
            row_terms = xp.concat([x, xp.ones_like(x[:, :1])], axis=1)
            best_by_block = []
            for block in _blocks(row_terms):
                distances = row_terms[block] @ anchor_terms.T  # squared, and less |x|^2
                by_part = xp.reshape(distances, (-1, count, part_size))
                best_by_block.append(xp.argmin(by_part, axis=2))
            part_starts = match_device(np.arange(count) * part_size, self.rows)
            nearest[row_indices] = anchors[xp.concat(best_by_block) + part_starts]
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
        gains_by_block = [
            self._gains(cells.take(block), source[block], anchors[block])
            for block in _blocks(source)
        ]
        return self.xp.concat(gains_by_block)

    def costs(self, points: Array, source: Array, cells: Cells | None = None) -> Array:
        """Return the cost of each cell of the points, which is 0 where it is unchanged.

        `points` and the result are (n_points, n_columns). `source` is (n_points,), the
        index of the row that each point varies. Pass `cells` if the points are located
        already.

        A number that slides from one value to another costs as much as the student's effect
        varies on the way, which `_cost_up_to` has summed in advance. A change with no steps
        in between, such as of a category, is priced by `_jump_costs`.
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
        cost_up_to_after = self._cost_up_to(located, row_indices, columns)
        cost_up_to_before = self.own_places[row_indices, columns]  # the same, precomputed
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
        """The indices of all columns, on the device of the rows."""
        return match_device(np.arange(self.rows.shape[1]), self.rows)

    def _gains(self, cells: Cells, source: Array, anchors: Array) -> Array:
        """Compute `gains` for one block of paths, as (n_paths, n_columns).

        A gain has three parts: the change of the additive effect, the network's slope times
        the change of its input, and the switch of a category's flag.
        """
        xp = self.xp
        student = self.student
        additive = self._effects(cells, source[:, None]) - self.own_effects[source]

        # The slopes of the columns' inputs come first, and then those of the flags.
        active_at_anchors = xp.astype(student.anchor_active[anchors], xp.float64)
        slopes = self._slopes(source, active_at_anchors)
        input_change = cells.read(student.inputs) - self.own_inputs[source]
        n_columns = input_change.shape[1]
        through_input = slopes[:, :n_columns] * input_change

        paths = match_device(np.arange(source.shape[0])[:, None], source)
        new_flags = student.flags[cells.slot]
        flag_switch = slopes[paths, new_flags] - slopes[paths, self.own_flags[source]]
        return additive + through_input + flag_switch

    def _jump_costs(self, cells: Cells, rows: Array, columns: Array) -> Array:
        """Return the cost of changes that have no steps in between, such as of a category.

        That is the size of the change's effect, in units of a typical row's margin. What
        goes beyond the row's own margin costs only a share, since the jump could not have
        stopped at the boundary.

        Each argument has an entry per change: its new value, its row index and its column.
        """
        xp = self.xp
        student = self.student
        changed = (rows, columns)
        # The effect has four parts: the additive one, the network's slope times the change
        # of its input, the flag that goes on, and the flag that goes off.
        effect = self._effects(cells, rows) - self.own_effects[changed]
        input_change = cells.read(student.inputs) - self.own_inputs[changed]
        effect += self.slopes[changed] * input_change
        effect += self.slopes[rows, student.flags[cells.slot]]
        size = xp.abs(effect - self.slopes[rows, self.own_flags[changed]])
        up_to_boundary = xp.minimum(size, self.margins[rows])
        overshoot = size - up_to_boundary
        return (up_to_boundary + student.overshoot_share * overshoot) / student.unit

    def _slopes(self, source: Array, other_active: Array) -> Array:
        """Return the network's slope toward the rival, as (len(source), n_inputs).

        `source` holds row indices. The slope of a ReLU network depends on which hidden
        units are on. We average those of the row with `other_active`, of shape
        (len(source), n_hidden): those at the far end of the change.
        """
        output_weights = self.student.second.T  # (n_classes, n_hidden)
        input_weights = self.student.first[:-1]  # without the biases, its last row
        # What each hidden unit adds to the rival's lead over the label.
        to_lead = output_weights[self.rivals[source]] - output_weights[self.labels[source]]
        mean_active = (self.active[source] + other_active) / 2
        return (mean_active * to_lead) @ input_weights.T

    def _effects(self, cells: Cells, rows: Array) -> Array:
        """Return each cell's additive effect on its row's rival, less that on its label.

        `rows` holds the row index of each cell, and broadcasts against `cells`.
        """
        effects = self.student.effects
        if effects.shape[0] == 2:
            # Class 0 has no effects, so this is the effect on class 1, with a sign: 1 where
            # that class is the rival, and -1 where it is the label.
            signs = (self.rivals - self.labels)[rows]
            return cells.read(effects[1]) * signs
        # The classes' tables lie end to end, and an offset picks one of them.
        table = self.xp.reshape(effects, (-1,))
        n_slots = effects.shape[1]
        on_rival = cells.read(table, offset=self.rivals[rows] * n_slots)
        on_label = cells.read(table, offset=self.labels[rows] * n_slots)
        return on_rival - on_label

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
        # The numbers' slots come first. One more is kept, since a read looks one ahead.
        numeric = slice(slots.n_numeric_slots + 1)
        width = slots.width[numeric]  # to the next knot, or 0 if there is none
        column = slots.column[numeric]
        effects = student.effects[:, numeric]
        # By class and slot: how far the effect rises on the way to the next knot.
        rises = xp.where(width > 0, xp.roll(effects, -1, axis=1) - effects, 0.0)
        # `visits` is the share of the points near the boundary that lie in each slot. So
        # sqrt(step) times these weights, summed over a column, is its mean of sqrt(slope).
        weights = student.visits[numeric] / xp.sqrt(xp.clip(width, 1e-12, None))
        # Each number's range of slots. A category gets an empty range.
        starts = xp.where(slots.categorical, 0, slots.first)
        stops = xp.where(slots.categorical, 0, slots.first + slots.sizes)
        running_costs = []
        least_slopes = []
        for block in _blocks(self.rows):
            # By row and slot: the size of each step, in units of a typical row's margin.
            additive = rises[self.rivals[block]] - rises[self.labels[block]]
            through_network = self.slopes[block][:, column] * width
            steps = xp.abs(additive + through_network) / student.unit
            # Each column's slope at the boundary. It is averaged as a square root, so that
            # one sharp step does not pass for a slope.
            root_sums = _running_sums(on_grid(xp.sqrt(steps) * weights, _BITS))
            boundary_slope = (root_sums[:, stops] - root_sums[:, starts]) ** 2
            # No step is cheaper than a share of that slope, and none is free.
            least_slope = _EVEN_SHARE * boundary_slope
            step_costs = xp.maximum(steps, least_slope[:, column] * width) + _FLOOR * width
            running_costs.append(_running_sums(on_grid(step_costs, _BITS)))
            least_slopes.append(least_slope + _FLOOR)
        self.line = xp.concat(running_costs)
        self.even = xp.concat(least_slopes)

    def _cost_up_to(self, cells: Cells, rows: Array, columns: Array) -> Array:
        """Return the running total of the cost of sliding, up to each of these values.

        The difference between two results for one row and column is the cost of sliding
        between their values. `rows` and `columns` are indices that broadcast against
        `cells`. For a category or a missing value, the result means nothing.
        """
        xp = self.xp
        # `line` has each row's running total at each knot. Flattened, it is one table per
        # row, end to end.
        table_length = self.line.shape[1]
        tables = xp.reshape(self.line, (-1,))
        # The slots of categories lie past the end of a table. Keep them, and the next slot
        # that `read` looks at, within bounds.
        cells = cells._replace(slot=xp.clip(cells.slot, 0, table_length - 2))
        within_knots = cells.read(tables, offset=rows * table_length)
        # Past the outer knots, `even` is the cost per standard deviation.
        return within_knots + cells.beyond * self.even[rows, columns]


def _blocks(rows: Array) -> list[slice]:
    """Return slices that cut the rows into blocks, of a size that suits their device.

    With no rows there is still one block, so that the caller has a result to concatenate.
    """
    step = _BLOCK_ROWS if isinstance(rows, np.ndarray) else _DEVICE_BLOCK_ROWS
    return [slice(start, start + step) for start in range(0, max(rows.shape[0], 1), step)]


def _running_sums(values: Array) -> Array:
    """Return the cumulative sums along each row, with a 0 in front."""
    return array_namespace(values).cumulative_sum(values, axis=1, include_initial=True)


def view_of(student: Student, batch: Batch, device: Device = None) -> StudentView:
    """Return the batch's view of the student, which the search and the distance share."""
    if batch.view is None:
        rows = on_device(batch.codes, device)
        labels = on_device(batch.labels, device)
        estimates = None
        if student.trees is not None:
            scores = student.blended_scores(batch.codes)
            distances = estimate_distances(scores, batch.labels, batch.target)
            estimates = on_device(distances, device)
        batch.view = StudentView(student, rows, labels, batch.target, estimates)
    return batch.view
