"""The student's smooth part: an effect per column, a small network, and their training.

The student is our imitation of the model. Rows are *codes*: one float per cell, where a
category is the position of its level, an unseen category is negative, and a missing cell is
NaN. Labels are class positions.

A column's *effect* on a class's score is a value per level for a category, and for a number
a piecewise linear curve through some *knots*. All effects lie in one flat table, with a
*slot* for each level, for each knot, and for each column's "missing".

The network has one hidden layer, and the weights `first`, whose last row is the biases, and
`second`. It has one input per column, and then a 0/1 input, a *flag*, for each common
category or missing value.

`xp` is the module of the arrays, numpy or torch. `on_grid` rounds to multiples of a power
of two, so that sums are exact, and a row gets the same score in any batch.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace, device
from scipy import optimize, sparse, special
from scipy.special import ndtri

from .._saving._parts import saved_as
from .._table._encoded import spread
from .._table._schema import Schema
from .._utils._arrays import match_device, on_grid
from .._utils._types import Array
from ._probing import Probes

_CELLS_PER_LOOKUP = 2**16
_MAX_BEYOND = 1e3  # standard deviations, that a value can count as lying past the knots
_PIECES = 12  # of a number's piecewise linear curve
_FINE_PIECES = 40  # for columns of repeated values, to each of which a tree may react
_SEARCH_WIDTH = 64  # a power of two that no column's number of knots exceeds

_BITS = 12  # of the grid that makes a score the same in any batch
_ADDITIVE_STEPS = 200  # of L-BFGS
_JOINT_STEPS = 100  # likewise, for the effects and the network together
_HIDDEN_UNITS = 32
_NETWORK_PENALTY = 10.0  # a ridge penalty on both layers
_NORM_SMOOTHING = 1e-3  # gives the norms of the group lasso a gradient at 0
_COLUMN_PENALTY = 15.0  # a group lasso, so that the network ignores idle columns
_FLAG_SCALE = 1.5  # a flag varies less than a standardised number, and would learn slower

_BLOCK_CELLS = 2**20
_MAX_FLAGS = 128  # the commonest slots get an input of their own
_LEAST_FLAGGED_ROWS = 50  # a rarer slot has too few rows to learn from
_MAX_CATEGORY_INPUT = 8  # standard deviations; a rare level could lie much further out
# The network's weight depends on how far it lowers the error rate near the boundary.
_SAVING_FOR_NO_TRUST = 0.03  # earns it nothing
_SAVING_FOR_FULL_TRUST = 0.15  # earns it a weight of 1
_LEAST_TRUST = 0.1  # the weight that it keeps in any case
_MAX_LINEAR_WEIGHT = 1.5  # of the straight effects that `_add_lines` adds
_SLACK = 0.03  # keeps a ratio of two small errors steady


class Cells(NamedTuple):
    """Where some values lie among the slots. Each array has the shape of the values.

    A number lies a `fraction` of the way from the knot at `slot` to the next. If it is
    outside the knots, `beyond` says by how many standard deviations, with a sign. A
    category or a missing value has only its `slot`.
    """

    slot: Array
    fraction: Array
    beyond: Array

    def take(self, rows: Array) -> "Cells":
        return Cells(*(values[rows] for values in self))

    def read(self, table: Array, offset: Array = None) -> Array:
        """Return the function that `table` gives, with a value per slot, at these values.

        It is interpolated between knots, and flat beyond them. If `table` holds several
        tables end to end, `offset` is where the one for each value begins.
        """
        slot = self.slot if offset is None else self.slot + offset
        start = table[slot]
        # This is table[slot + 1] - table[slot], times the fraction, with fewer copies.
        rise = table[1:][slot]
        rise -= start
        rise *= self.fraction
        return start + rise


@saved_as("slots")
class Slots:
    """A number has a slot per knot, and a category one per level. Then comes "missing".

    Column j has `sizes[j]` knots or levels, from the slot `first[j]` on, so its slot for
    "missing" is `first[j] + sizes[j]`. `column` is the column of each slot. Numeric columns
    take the first `n_numeric_slots`. An extra slot, for the intercept, ends the table.
    """

    def __init__(self, schema: Schema, codes: np.ndarray, ignored: Array = False) -> None:
        """Place the knots from `codes`. Columns in the mask `ignored` count as missing."""
        self.categorical = schema.categorical
        _, _, self.scale = spread(codes)  # each column's standard deviation
        # Each column's knots are padded with infinity, for the binary search in `locate`.
        self.knots = np.full((len(self.scale), _SEARCH_WIDTH), np.inf)
        self.sizes = np.array([len(levels) for levels in schema.levels])
        self.sizes[np.flatnonzero(ignored)] = 0
        self.sizes[schema.protected] = 0
        positions = {}
        for j in np.flatnonzero(~self.categorical):
            knots, positions[j] = _place_knots(codes[:, j], self.scale[j])
            self.sizes[j] = len(knots)
            self.knots[j, : len(knots)] = knots

        # Lay the columns' slots end to end, numbers first. `first` is where each begins.
        order = np.argsort(self.categorical, kind="stable")
        slots_per_column = self.sizes[order] + 1  # one more, for "missing"
        self.first = np.empty_like(self.sizes)
        self.first[order] = np.cumsum(slots_per_column) - slots_per_column
        # The intercept's slot, at the very end, is listed under the last column.
        self.column = np.append(np.repeat(order, slots_per_column), order[-1])
        self.n_numeric_slots = int(np.sum(self.sizes[~self.categorical] + 1))
        # Where each knot stands on a standard scale, and how far it is to the next. Both
        # are 0 for the slots that are no knots.
        self.position, self.width = np.zeros((2, len(self.column)))
        for j, knot_positions in positions.items():
            start = self.first[j]
            stop = start + len(knot_positions)
            self.position[start:stop] = knot_positions
            self.width[start : stop - 1] = np.diff(knot_positions)

    def locate(self, values: Array, columns: Array = None) -> Cells:
        """Return where these values lie among the slots.

        `values` is (n_rows, n_columns), or else `columns` gives the column of each value.
        It is written for numpy and torch alike, so the knots are found by a binary search
        in all cells at once.
        """
        xp = array_namespace(values)
        if columns is None:
            columns = match_device(np.arange(len(self.sizes)), values)
        sizes = self.sizes[columns]
        missing = xp.isnan(values)
        # A finite stand-in for each value, which stays below the infinite padding.
        number = xp.clip(xp.where(missing, 0.0, values), -1e300, 1e300)

        # Search the knots of all columns, laid end to end. `knot_index` begins at each
        # column's first knot, and ends on the last one that is not above the value, if any.
        knots = xp.reshape(self.knots, (-1,))
        first_knot = columns * _SEARCH_WIDTH
        knot_index = first_knot
        most_knots = int(xp.max(xp.where(self.categorical, 1, self.sizes)))
        n_halvings = (most_knots - 1).bit_length()
        step = (2**n_halvings) // 2  # the largest power of two below `most_knots`
        while step:
            may_advance = knots[knot_index + step] <= number
            knot_index = knot_index + step * may_advance
            step //= 2

        categorical = self.categorical[columns]
        is_number = ~(categorical | missing)
        # The knots on either side. Past the last one, the next is infinite, which makes the
        # fraction 0. A category or a missing value gets its fraction of 0 in the same way.
        low = xp.where(is_number, knots[knot_index], 0.0)
        high = xp.where(is_number, knots[knot_index + 1], xp.inf)
        fraction = xp.clip((number - low) / (high - low), 0.0, 1.0)
        is_outside = is_number & ((number < low) | xp.isinf(high))
        deviations = xp.clip(
            (number - low) / self.scale[columns], -_MAX_BEYOND, _MAX_BEYOND
        )
        beyond = xp.where(is_outside, deviations, 0.0)

        # `offset` counts the slots within a column, and the offset `sizes` is "missing".
        # An unseen category counts as missing. So does any value of an ignored column,
        # whose size is 0.
        level = xp.astype(xp.where(categorical, number, 0.0), xp.int64)
        offset = xp.where(categorical, level, knot_index - first_knot)
        offset = xp.where(missing | (offset < 0) | (offset > sizes), sizes, offset)
        return Cells(self.first[columns] + offset, fraction, beyond)

    def locate_rows(self, codes: np.ndarray) -> Cells:
        """As `locate` for a numpy matrix, but a column at a time, which is quicker."""
        # With under 16 rows per column, the loop would cost more than it saves.
        if codes.shape[1] > len(codes) // 16:
            return self.locate(codes)
        # These are (n_columns, n_rows). `offset` counts the slots within a column.
        offset = np.empty(codes.T.shape, np.int64)
        fraction, beyond = np.zeros((2, *codes.T.shape))
        for j, values in enumerate(np.ascontiguousarray(codes.T)):
            size = self.sizes[j]
            knots = self.knots[j]
            if self.categorical[j]:
                # A missing or unseen value gets the offset `size`, the slot for "missing".
                offset[j] = np.where((values >= 0) & (values <= size), values, size)
            elif values.min() >= knots[0] and values.max() <= knots[size - 1]:
                # All values lie within the knots, and none is NaN, which would fail this.
                knot_below = knots[:size].searchsorted(values, "right") - 1
                widths = np.diff(knots[: size + 1])  # the last is infinite, by the padding
                offset[j] = knot_below
                fraction[j] = (values - knots[knot_below]) / widths[knot_below]
            else:
                slot, fraction[j], beyond[j] = self.locate(values, columns=np.array([j]))
                offset[j] = slot - self.first[j]
        return Cells((offset + self.first[:, None]).T, fraction.T, beyond.T)

    def locate_all(self, codes: np.ndarray) -> Cells:
        """As `locate`, a block at a time, so that its temporary arrays stay small."""
        blocks = np.array_split(codes, codes.size // _CELLS_PER_LOOKUP + 1)
        cells_by_block = [self.locate(block) for block in blocks]
        # Stack each of the three fields over the blocks.
        return Cells(*map(np.vstack, zip(*cells_by_block, strict=True)))


def _place_knots(codes: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a number's knots, at its quantiles, and their positions on a standard scale.

    `codes` is one column, and `scale` its standard deviation. A position is the mean of the
    knot's z-score and the normal quantile of its rank. So a long tail neither vanishes nor
    swamps the bulk.
    """
    values = np.sort(codes[np.isfinite(codes)])
    if not len(values):
        return np.zeros(1), np.zeros(1)
    shares = np.linspace(0, 1, _PIECES + 1)
    knots = np.unique(np.quantile(values, shares, method="nearest"))
    if len(knots) < _PIECES:  # one value, often zero, fills many quantiles
        shares = np.linspace(0, 1, _FINE_PIECES + 1)
        knots = np.union1d(knots, np.quantile(np.unique(values), shares, method="nearest"))
    # Tied values get their middle rank, so no percentile is 0 or 1.
    n_below = np.searchsorted(values, knots)
    n_up_to = np.searchsorted(values, knots, side="right")
    percentiles = (n_below + n_up_to) / 2 / len(values)
    z_scores = (knots - values.mean()) / scale
    return knots, (z_scores + ndtri(percentiles)) / 2


def one_input_per_column(slots: Slots, effects: np.ndarray, cells: Cells) -> np.ndarray:
    """Return the network's input for each slot, so that a column needs only one.

    A number enters by its position. A category enters by the first principal component of
    its levels' `effects`, which are (n_slots, n_classes), scaled to a variance of 1.
    """
    inputs = slots.position.copy()
    # The share of the rows that lie in each slot.
    shares = np.bincount(cells.slot.ravel(), minlength=len(inputs)) / len(cells.slot)
    for j in np.flatnonzero(slots.categorical):
        # A PCA of the column's slots, "missing" included, each weighted by its share.
        span = slice(slots.first[j], slots.first[j] + slots.sizes[j] + 1)
        centred = effects[span] - shares[span] @ effects[span]
        weighted = centred * np.sqrt(shares[span])[:, None]
        _, _, axes = np.linalg.svd(weighted, full_matrices=False)
        component = centred @ axes[0]
        deviation = np.sqrt(shares[span] @ component**2) + 1e-9
        inputs[span] = np.clip(
            component / deviation, -_MAX_CATEGORY_INPUT, _MAX_CATEGORY_INPUT
        )
    return inputs


class Penalty(NamedTuple):
    """How hard the effects are shrunk toward 0, and a number's curve toward a line."""

    strength: float
    knee: float  # the size of an effect beyond which its penalty grows only linearly
    bend: float  # how freely a number's effect may bend; with 0 it is a straight line


_FOR_A_MODEL = Penalty(strength=10.0, knee=0.1, bend=10.0)  # to imitate a model's labels


class Trainer:
    """Penalised logistic regression on the slots, then the same with a network added.

    Effects come as a table with a row per slot, whose extra last row is the intercept.
    """

    def __init__(
        self,
        slots: Slots,
        cells: Cells,
        labels: np.ndarray,
        n_classes: int,
        penalty: Penalty = _FOR_A_MODEL,
    ) -> None:
        self.slots = slots
        self.design = _design(slots, cells)
        self._design_t = self.design.T  # kept, since transposing is slow
        # Of two classes, the first keeps the score 0, and so needs no column of targets.
        first_fitted_class = 1 if n_classes == 2 else 0
        one_hot_labels = np.eye(n_classes, dtype="f4")[labels]
        self.targets = one_hot_labels[:, first_fitted_class:]
        self.restart(penalty)

    def restart(self, penalty: Penalty) -> None:
        """Forget the coefficients, and take another penalty."""
        n_rows, n_slots = self.design.shape
        self.penalty, self.knee, bend = penalty
        # With under 10 rows per slot, as on a very wide table, bends would mostly fit
        # noise, so the curves are made stiffer.
        scarcity = max(1, 10 * self.slots.n_numeric_slots / n_rows)
        self.basis = _smooth_basis(self.slots, bend / scarcity**2)
        self._basis_t = self.basis.T
        self.coefficients = np.zeros((n_slots, self.targets.shape[1]))

    def fit_additive(self) -> np.ndarray:
        """Fit the effects with no network, and return them as (n_slots, n_classes)."""

        def objective(coefficients: np.ndarray) -> tuple[float, list[np.ndarray]]:
            loss, _, gradient = self._additive_loss(coefficients, offset=0)
            return loss, [gradient]

        (self.coefficients,) = _minimise(objective, [self.coefficients], _ADDITIVE_STEPS)
        return _every_class(self.basis @ self.coefficients)

    def fit_jointly(
        self, features: np.ndarray, flag_columns: np.ndarray, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Fit the effects and the network together, starting from the effects so far.

        `features` is (n_rows, n_inputs): one input per column, and then the flags.
        `flag_columns` is the column of each flag. Return the effects as
        (n_slots, n_classes), the first layer as (n_inputs + 1, n_hidden) with the biases
        last, and the second as (n_hidden, n_classes).
        """
        n_columns = features.shape[1] - len(flag_columns)
        column_of_input = np.append(np.arange(n_columns), flag_columns)
        flag_shares = features[:, n_columns:].mean(axis=0)
        # Centre and scale the flags, and append a constant input for the biases.
        inputs = np.column_stack([features.astype("f4"), np.ones(len(features), "f4")])
        inputs[:, n_columns:-1] = _FLAG_SCALE * (inputs[:, n_columns:-1] - flag_shares)

        def objective(
            coefficients: np.ndarray, first: np.ndarray, second: np.ndarray
        ) -> tuple[float, list[np.ndarray]]:
            hidden = np.maximum(inputs @ first, 0)
            loss, residuals, coefficient_gradient = self._additive_loss(
                coefficients, offset=hidden @ second
            )
            # Back-propagate through the one hidden layer.
            hidden_gradient = np.dot(residuals, second.T)
            hidden_gradient *= hidden > 0

            # A ridge penalty on all weights of the network.
            sum_of_squares = float(np.square(first).sum() + np.square(second).sum())
            loss += _NETWORK_PENALTY * sum_of_squares / 2
            first_gradient = inputs.T @ hidden_gradient + _NETWORK_PENALTY * first
            second_gradient = hidden.T @ residuals + _NETWORK_PENALTY * second

            # A group lasso, on the norm of all weights that leave each column. The last
            # row of `first` holds the biases, which belong to no column.
            squares_by_input = np.square(first[:-1]).sum(axis=1)
            norms = np.sqrt(
                np.bincount(column_of_input, squares_by_input) + _NORM_SMOOTHING
            )
            loss += _COLUMN_PENALTY * float(norms.sum())
            first_gradient[:-1] += (
                _COLUMN_PENALTY * first[:-1] / norms[column_of_input, None]
            )
            return loss, [coefficient_gradient, first_gradient, second_gradient]

        # Start from random weights, with a small second layer, so near the additive fit.
        first = rng.normal(0, (n_columns + 1) ** -0.5, (inputs.shape[1], _HIDDEN_UNITS))
        second = rng.normal(0, 0.05, (_HIDDEN_UNITS, self.targets.shape[1]))
        coefficients, first, second = _minimise(
            objective, [self.coefficients, first, second], _JOINT_STEPS
        )
        # Undo the centring and the scaling, so that the network takes plain flags.
        first[n_columns:-1] *= _FLAG_SCALE
        first[-1] -= flag_shares @ first[n_columns:-1]
        return [_every_class(self.basis @ coefficients), first, _every_class(second)]

    def _additive_loss(
        self, coefficients: np.ndarray, offset: np.ndarray | float
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the penalised log loss, each row's residual, and the gradient.

        The scores are design @ basis @ coefficients + offset. The penalty is the
        pseudo-Huber function, penalty * knee^2 * (sqrt(1 + (c / knee)^2) - 1), of each
        coefficient c but the intercept.
        """
        scores = self.design @ (self.basis @ coefficients) + offset
        if scores.shape[1] == 1:  # two classes, of which the first scores 0
            log_sum_exp = np.logaddexp(0, scores)
            probabilities = special.expit(scores)
        else:
            # The top score is taken out first, so that exp cannot overflow.
            top = scores.max(axis=1, keepdims=True)
            log_sum_exp = top + np.log(np.exp(scores - top).sum(axis=1, keepdims=True))
            probabilities = np.exp(scores - log_sum_exp)
        residuals = probabilities - self.targets
        loss = log_sum_exp.sum(dtype=float) - (scores * self.targets).sum(dtype=float)
        # Quadratic near 0 and linear beyond: noise is shrunk, and real steps survive.
        penalised = coefficients[:-1]  # the last row is the intercept
        root = np.sqrt(1 + np.square(penalised / self.knee))
        loss += self.penalty * self.knee**2 * (root - 1).sum(dtype=float)
        gradient = self._basis_t @ (self._design_t @ residuals)
        gradient[:-1] += self.penalty * penalised / root
        return float(loss), residuals, gradient


def _design(slots: Slots, cells: Cells) -> sparse.csr_array:
    """Return the design matrix of the piecewise linear effects: (n_rows, n_slots).

    A cell shares a weight of 1 between its slot and the next. The last slot is the
    intercept.
    """
    n_rows, n_columns = cells.slot.shape
    n_slots = len(slots.column)
    # Each row has two entries per column: the even one for the cell's slot, and the odd one
    # for the next slot. The last entry keeps its initial values, for the intercept.
    n_entries = 2 * n_columns + 1
    weights = np.ones((n_rows, n_entries), "f4")
    slot_indices = np.full((n_rows, n_entries), n_slots - 1, "i4")
    weights[:, :-1:2] = 1 - cells.fraction
    weights[:, 1::2] = cells.fraction
    slot_indices[:, :-1:2] = cells.slot
    slot_indices[:, 1::2] = cells.slot + 1
    row_starts = np.arange(n_rows + 1, dtype="i4") * n_entries
    design = sparse.csr_array(
        (weights.ravel(), slot_indices.ravel(), row_starts), shape=(n_rows, n_slots)
    )
    design.eliminate_zeros()
    return design


def _smooth_basis(slots: Slots, bend: float) -> sparse.csr_array:
    """Return the matrix, (n_slots, n_slots), that turns coefficients into effects.

    A category's coefficients are its effects. A number's are the slope of a straight line,
    then a step from each knot to the next, and then the effect of "missing". The steps are
    scaled by `bend`. The smaller that is, the more the penalty favours straight effects.
    """
    blocks = []
    for j in np.argsort(slots.first):
        first = slots.first[j]
        size = slots.sizes[j]
        if slots.categorical[j]:
            blocks.append(sparse.identity(size + 1))
            continue
        # Step k is 0 up to knot k, and constant from the next knot on. Its height is a
        # square root, so that the prior on the curve is a random walk: its variance grows
        # with the width, however many knots that holds.
        heights = np.sqrt(bend * slots.width[first : first + size - 1])
        steps = np.tri(size, size - 1, k=-1) * heights
        line = slots.position[first : first + size]
        for_knots = np.column_stack([line, steps - steps.mean(axis=0)])
        for_missing = np.ones((1, 1))
        blocks += [for_knots, for_missing]
    for_intercept = sparse.identity(1)
    return sparse.csr_array(sparse.block_diag([*blocks, for_intercept], dtype="f4"))


def _every_class(weights: np.ndarray) -> np.ndarray:
    """Return weights with a column for every class.

    Of two classes only the second is fitted, so the first gets a column of zeros.
    """
    return np.hstack([0 * weights, weights]) if weights.shape[1] == 1 else weights


def _minimise(
    objective: Callable[..., tuple[float, list[np.ndarray]]],
    start: list[np.ndarray],
    steps: int,
) -> list[np.ndarray]:
    """Run L-BFGS over several arrays at once, and return their final values.

    `objective` takes arrays shaped as in `start`, and returns the loss and their gradients.
    """

    def unpack(flat: np.ndarray) -> list[np.ndarray]:
        parts = np.split(flat, np.cumsum([array.size for array in start])[:-1])
        return [part.reshape(array.shape) for part, array in zip(parts, start, strict=True)]

    def pack(arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([array.ravel() for array in arrays], dtype=float)

    def flat_objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradients = objective(*unpack(flat.astype("f4")))
        return loss, pack(gradients)

    result = optimize.minimize(
        flat_objective, pack(start), method="L-BFGS-B", jac=True, options={"maxiter": steps}
    )
    return unpack(result.x)


def additive_scores(effects: np.ndarray, cells: Cells) -> np.ndarray:
    """Return the scores, (n_rows, n_classes), that the effects alone give.

    `effects` is (n_classes, n_slots), and its last slot is the intercept.
    """
    return np.column_stack(
        [on_grid(cells.read(table), _BITS).sum(axis=1) + table[-1] for table in effects]
    )


_STRAIGHT = Penalty(strength=10.0, knee=0.1, bend=0.0)  # for a fit with straight effects


class SmoothStudent:
    """Scores each class by an effect per column, plus a network for the interactions."""

    slots: Slots

    def hidden(self, cells: Cells) -> Array:
        """Return the input to each hidden unit, before the ReLU: (n_rows, n_hidden)."""
        return self.network_inputs(cells) @ self.first[:-1] + self.first[-1]

    def scores(self, cells: Cells, hidden: Array = None) -> Array:
        """Return the scores, as (n_rows, n_classes). Pass `hidden` if it is at hand."""
        xp = array_namespace(cells.slot)
        hidden = self.hidden(cells) if hidden is None else hidden
        n_classes = self.effects.shape[0]
        # Of two classes, the first has no effects, and its sum is 0.
        first_fitted_class = 1 if n_classes == 2 else 0
        # Each effect is rounded first, so that the sum is exact in any batch.
        sums = [
            xp.sum(on_grid(cells.read(self.effects[k]), _BITS), axis=1)
            for k in range(first_fitted_class, n_classes)
        ]
        if n_classes == 2:
            sums.insert(0, xp.zeros_like(sums[0]))
        rectified = xp.maximum(hidden, xp.zeros_like(hidden[:1]))  # the ReLU
        network = rectified @ self.second
        intercepts = self.effects[:, -1]
        return xp.stack(sums, axis=1) + intercepts + network

    def network_inputs(self, cells: Cells) -> Array:
        """Return the network's inputs, as (n_rows, n_features).

        There is one per column, then the flags, and last a spare input with no weight.
        Every slot without a flag of its own sets the spare one.
        """
        xp = array_namespace(cells.slot)
        n_rows, n_columns = cells.slot.shape
        features = xp.zeros(
            (n_rows, self.n_features), dtype=xp.float64, device=device(cells.slot)
        )
        step = _BLOCK_CELLS // n_columns + 1  # so that the temporary arrays stay small
        for start in range(0, n_rows, step):
            block = slice(start, start + step)
            column_inputs = cells.take(block).read(self.inputs)
            features[block, :n_columns] = on_grid(column_inputs, _BITS)
        # Each cell turns on one input, which `self.flags` lists by slot.
        row_indices = match_device(np.arange(n_rows)[:, None], features)
        features[row_indices, self.flags[cells.slot]] = 1.0
        return features

    def _train(
        self, cells: Cells, probes: Probes, n_classes: int, rng: np.random.Generator
    ) -> None:
        """Fit the effects and the network to the probes, which `cells` locates.

        There are two fits: the effects alone, and the effects with the network. The result
        blends them, with more *trust* in the second the more errors it saves near the
        boundary.
        """
        trainer = Trainer(self.slots, cells, probes.labels, n_classes)
        additive = trainer.fit_additive()
        self.inputs = one_input_per_column(self.slots, additive, cells)
        flagged = self._choose_flags(cells)
        features = self.network_inputs(cells)[:, :-1]  # without the spare last input
        flag_columns = self.slots.column[flagged]
        joint, first, second = trainer.fit_jointly(features, flag_columns, rng)
        # Insert zero weights for the spare input, just before the biases.
        self.first = on_grid(np.insert(first, -1, 0, axis=0), _BITS)

        def blend(trust: float) -> None:
            """Store a mixture of the additive fit, at trust 0, and the joint fit, at 1."""
            self.effects = on_grid((1 - trust) * additive + trust * joint, _BITS).T.copy()
            self.second = on_grid(trust * second, _BITS)

        # Compare the two fits on the points near the boundary, which are the probes from
        # `n_mixed` on. If there are none, the last probe stands in.
        near = slice(min(probes.n_mixed, len(probes.labels) - 1), None)
        errors = []
        for trust in (0, 1):
            blend(trust)
            guesses = self.scores(cells.take(near)).argmax(1)
            errors.append(np.mean(guesses != probes.labels[near]))
        # Labels do not show how deep in its class a row lies. Only the rigid additive part
        # carries that far from the boundary, so the network gets no more say than it needs.
        additive_error, joint_error = errors
        saving = additive_error - joint_error
        earned_trust = (saving - _SAVING_FOR_NO_TRUST) / (
            _SAVING_FOR_FULL_TRUST - _SAVING_FOR_NO_TRUST
        )
        blend(float(np.clip(earned_trust, _LEAST_TRUST, 1)))
        self.roughness = float(min(errors))  # what no smooth boundary reproduces
        self._add_lines(trainer, cells, probes, near)

    def _add_lines(
        self, trainer: Trainer, cells: Cells, probes: Probes, near: slice
    ) -> None:
        """Add a purely linear fit to the effects, as far as it explains the labels too.

        Bent effects flatten out past the boundary, and lose the order of the rows there.
        Straight ones keep it. `near` selects the probes near the boundary, on which the
        linear fit is judged. Its weight falls steeply once its error exceeds `roughness`,
        the error of the better bent fit.
        """
        trainer.restart(_STRAIGHT)
        linear_effects = trainer.fit_additive().T.copy()
        guesses = additive_scores(linear_effects, cells.take(near)).argmax(axis=1)
        linear_error = np.mean(guesses != probes.labels[near])
        # The merit is 1 or more if the linear fit is as good as the bent one.
        merit = (self.roughness + _SLACK) / (linear_error + _SLACK)
        weight = _MAX_LINEAR_WEIGHT * min(merit, 1) ** 4
        self.effects += on_grid(weight * linear_effects, _BITS)

    def _choose_flags(self, cells: Cells) -> np.ndarray:
        """Give common categories and missing values a flag each, and return their slots.

        With an input of its own, such a value can interact with other columns. This sets
        `flags`, the input of each slot. Slots without a flag share a spare last input.
        """
        slots = self.slots
        n_columns = cells.slot.shape[1]
        may_have_flag = slots.categorical[slots.column]  # by slot
        may_have_flag[slots.first + slots.sizes] = True  # each column's "missing"
        rows_per_slot = np.bincount(cells.slot.ravel(), minlength=len(may_have_flag))
        counts = rows_per_slot * may_have_flag  # 0 for the knots
        commonest = np.argsort(-counts, kind="stable")[:_MAX_FLAGS]
        flagged = commonest[counts[commonest] >= _LEAST_FLAGGED_ROWS]
        self.n_features = n_columns + len(flagged) + 1
        spare_input = self.n_features - 1
        self.flags = np.full(len(counts), spare_input)
        self.flags[flagged] = n_columns + np.arange(len(flagged))
        return flagged
