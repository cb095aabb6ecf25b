"""The student's smooth part: an effect per column, a small network, and their training."""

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
_PIECES = 12
_FINE_PIECES = 40  # for columns of repeated values, to each of which a tree may react
_SEARCH_WIDTH = 64  # a power of two that no column's number of knots exceeds

_BITS = 12  # of the grid that makes a score the same in any batch
_ADDITIVE_STEPS = 200  # of L-BFGS
_JOINT_STEPS = 100
_HIDDEN_UNITS = 32
_NETWORK_PENALTY = 10.0
_COLUMN_PENALTY = 15.0  # a group lasso, so that the network ignores idle columns
_FLAG_SCALE = 1.5  # a flag varies less than a standardised number, and would learn slower

_BLOCK_CELLS = 2**20
_MAX_FLAGS = 128  # the commonest slots get an input of their own
_LEAST_FLAGGED_ROWS = 50  # a rarer slot has too few rows to learn from
# A gain is the share of errors near the boundary that the network cuts.
_FULL_GAIN = 0.15  # earns it a weight of 1
_LEAST_GAIN = 0.03  # earns it nothing
_LEAST_TRUST = 0.1  # the weight that it keeps in any case
_LINES_SAY = 1.5  # the most weight that those lines get
_SLACK = 0.03  # keeps a ratio of two small errors steady


class Cells(NamedTuple):
    """Where values lie: a `fraction` past a `slot`, or `beyond` an end.

    The three arrays have the shape of the values. A table with one number per slot then
    gives a piecewise linear function of each column.
    """

    slot: Array
    fraction: Array
    beyond: Array

    def take(self, rows: Array) -> "Cells":
        return Cells(*(values[rows] for values in self))

    def read(self, table: Array, offset: Array = None) -> Array:
        """Interpolate in a flat table with a value per slot."""
        slot = self.slot if offset is None else self.slot + offset
        start = table[slot]
        rise = table[1:][slot]
        rise -= start
        rise *= self.fraction
        return start + rise


@saved_as("slots")
class Slots:
    """A number has a slot per knot, and a category one per level. Then comes "missing".

    Numeric columns take the first `n_numeric_slots`. An extra slot ends the table.
    """

    def __init__(self, schema: Schema, codes: np.ndarray, ignored: Array = False) -> None:
        """The `ignored` categories count as missing throughout."""
        self.categorical = schema.categorical
        self.scale = spread(codes)[2]
        self.knots = np.full((len(self.scale), _SEARCH_WIDTH), np.inf)
        self.sizes = np.array([len(levels) for levels in schema.levels])
        self.sizes[np.flatnonzero(ignored)] = 0
        self.sizes[schema.protected] = 0
        positions = {}
        for j in np.flatnonzero(~self.categorical):
            knots, positions[j] = _place_knots(codes[:, j], self.scale[j])
            self.sizes[j], self.knots[j, : len(knots)] = len(knots), knots

        # Lay the columns' slots end to end, numbers first. `first` is where each begins.
        order = np.argsort(self.categorical, kind="stable")
        self.first = np.empty_like(self.sizes)
        self.first[order] = np.cumsum(self.sizes[order] + 1) - self.sizes[order] - 1
        self.column = np.append(np.repeat(order, self.sizes[order] + 1), order[-1])
        self.n_numeric_slots = int(np.sum(self.sizes[~self.categorical] + 1))
        # Where each knot stands on a standard scale, and how far it is to the next.
        self.position, self.width = np.zeros((2, len(self.column)))
        for j, knot_positions in positions.items():
            self.position[self.first[j] :][: len(knot_positions)] = knot_positions
            self.width[self.first[j] :][: len(knot_positions) - 1] = np.diff(knot_positions)

    def locate(self, values: Array, columns: Array = None) -> Cells:
        """Locate a matrix of codes, or values from the given columns, among the slots.

        It is written for numpy and torch alike, so the knots are found by a binary search
        in all cells at once.
        """
        xp = array_namespace(values)
        if columns is None:
            columns = match_device(np.arange(len(self.sizes)), values)
        knots = xp.reshape(self.knots, (-1,))
        sizes = self.sizes[columns]
        start = columns * _SEARCH_WIDTH
        missing = xp.isnan(values)
        number = xp.clip(xp.where(missing, 0.0, values), -1e300, 1e300)
        most_knots = int(xp.max(xp.where(self.categorical, 1, self.sizes)))
        at = start
        step = 2 ** (most_knots - 1).bit_length() // 2
        while step:
            at = at + step * (knots[at + step] <= number)
            step //= 2
        categorical = self.categorical[columns]
        is_number = ~(categorical | missing)
        # The knots on either side. Past the last one, the next is infinite.
        low = xp.where(is_number, knots[at], 0.0)
        high = xp.where(is_number, knots[at + 1], xp.inf)
        fraction = xp.clip((number - low) / (high - low), 0.0, 1.0)
        outside = is_number & ((number < low) | xp.isinf(high))
        beyond = xp.where(
            outside, xp.clip((number - low) / self.scale[columns], -1e3, 1e3), 0.0
        )
        level = xp.astype(xp.where(categorical, number, 0.0), xp.int64)
        index = xp.where(categorical, level, at - start)
        # An unseen category counts as a missing one.
        index = xp.where(missing | (index < 0) | (index > sizes), sizes, index)
        return Cells(self.first[columns] + index, fraction, beyond)

    def locate_rows(self, codes: np.ndarray) -> Cells:
        """As `locate` for a numpy matrix, but a column at a time, which is quicker."""
        if codes.shape[1] > len(codes) // 16:  # the loop would cost more than it saves
            return self.locate(codes)
        index = np.empty(codes.T.shape, np.int64)
        fraction, beyond = np.zeros((2, *codes.T.shape))
        for j, values in enumerate(np.ascontiguousarray(codes.T)):
            size = self.sizes[j]
            knots = self.knots[j]
            if self.categorical[j]:
                index[j] = np.where((values >= 0) & (values <= size), values, size)
            elif values.min() >= knots[0] and values.max() <= knots[size - 1]:  # so no gap
                index[j] = at = knots[:size].searchsorted(values, "right") - 1
                fraction[j] = (values - knots[at]) / np.diff(knots[: size + 1])[at]
            else:
                slot, fraction[j], beyond[j] = self.locate(values, np.array([j]))
                index[j] = slot - self.first[j]
        return Cells((index + self.first[:, None]).T, fraction.T, beyond.T)

    def locate_all(self, codes: np.ndarray) -> Cells:
        """As `locate`, a block at a time, so that its temporary arrays stay small."""
        blocks = np.array_split(codes, codes.size // _CELLS_PER_LOOKUP + 1)
        return Cells(*map(np.vstack, zip(*map(self.locate, blocks), strict=True)))


def _place_knots(codes: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a number's knots, at its quantiles, and their places on a standard scale."""
    values = np.sort(codes[np.isfinite(codes)])
    if not len(values):
        return np.zeros(1), np.zeros(1)
    shares = np.linspace(0, 1, _PIECES + 1)
    knots = np.unique(np.quantile(values, shares, method="nearest"))
    if len(knots) < _PIECES:  # one value, often zero, fills many quantiles
        shares = np.linspace(0, 1, _FINE_PIECES + 1)
        knots = np.union1d(knots, np.quantile(np.unique(values), shares, method="nearest"))
    ranks = np.searchsorted(values, knots) + np.searchsorted(values, knots, side="right")
    # Half raw and half rank: a long tail neither vanishes nor swamps the bulk.
    return knots, ((knots - values.mean()) / scale + ndtri(ranks / 2 / len(values))) / 2


def one_input_per_column(slots: Slots, effects: np.ndarray, cells: Cells) -> np.ndarray:
    """Return the network's input for each slot, so that a column needs only one.

    A number enters by its position. A category enters by the first principal component of
    its levels' `effects`, which are (n_slots, n_classes), scaled to a variance of 1.
    """
    inputs = slots.position.copy()
    shares = np.bincount(cells.slot.ravel(), minlength=len(inputs)) / len(cells.slot)
    for j in np.flatnonzero(slots.categorical):
        span = slice(slots.first[j], slots.first[j] + slots.sizes[j] + 1)
        centred = effects[span] - shares[span] @ effects[span]
        weighted = centred * np.sqrt(shares[span])[:, None]
        main = centred @ np.linalg.svd(weighted, full_matrices=False)[2][0]
        inputs[span] = np.clip(main / (np.sqrt(shares[span] @ main**2) + 1e-9), -8, 8)
    return inputs


class Penalty(NamedTuple):
    strength: float
    knee: float  # the size of an effect beyond which its penalty grows only linearly
    bend: float  # the room for ramps, per unit of width, against that for the line


_FOR_A_MODEL = Penalty(10.0, 0.1, 10.0)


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
        # Of two classes, the first keeps the score 0.
        self.targets = np.eye(n_classes, dtype="f4")[labels][:, int(n_classes == 2) :]
        self.restart(penalty)

    def restart(self, penalty: Penalty) -> None:
        """Forget the coefficients, and take another penalty."""
        n_rows, n_slots = self.design.shape
        self.penalty, self.knee, bend = penalty
        # With few rows per slot, as on a very wide table, bends would mostly fit noise.
        scarcity = max(1, 10 * self.slots.n_numeric_slots / n_rows)
        self.basis = _smooth_basis(self.slots, bend / scarcity**2)
        self._basis_t = self.basis.T
        self.coefficients = np.zeros((n_slots, self.targets.shape[1]))

    def fit_additive(self) -> np.ndarray:
        """Return the effects, with no network."""

        def objective(coefficients: np.ndarray) -> tuple[float, list[np.ndarray]]:
            loss, _, gradient = self._additive_loss(coefficients, 0)
            return loss, [gradient]

        (self.coefficients,) = _minimise(objective, [self.coefficients], _ADDITIVE_STEPS)
        return _every_class(self.basis @ self.coefficients)

    def fit_jointly(
        self, features: np.ndarray, flag_columns: np.ndarray, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Return the effects, the first layer with its bias as last row, and the second.

        `features` holds one input per column, then a flag per entry of `flag_columns`.
        """
        d = features.shape[1] - len(flag_columns)
        columns = np.append(np.arange(d), flag_columns)
        shares = features[:, d:].mean(axis=0)
        inputs = np.column_stack([features.astype("f4"), np.ones(len(features), "f4")])
        inputs[:, d:-1] = _FLAG_SCALE * (inputs[:, d:-1] - shares)

        def objective(
            coefficients: np.ndarray, first: np.ndarray, second: np.ndarray
        ) -> tuple[float, list[np.ndarray]]:
            hidden = np.maximum(inputs @ first, 0)
            loss, errors, gradient = self._additive_loss(coefficients, hidden @ second)
            # Back-propagate through the one hidden layer.
            back = np.dot(errors, second.T)
            back *= hidden > 0
            norms = np.sqrt(np.bincount(columns, np.square(first[:-1]).sum(axis=1)) + 1e-3)
            loss += (
                _NETWORK_PENALTY
                * float(np.square(first).sum() + np.square(second).sum())
                / 2
            )
            loss += _COLUMN_PENALTY * float(norms.sum())
            first_gradient = inputs.T @ back + _NETWORK_PENALTY * first
            first_gradient[:-1] += _COLUMN_PENALTY * first[:-1] / norms[columns, None]
            return loss, [
                gradient,
                first_gradient,
                hidden.T @ errors + _NETWORK_PENALTY * second,
            ]

        first = rng.normal(0, (d + 1) ** -0.5, (inputs.shape[1], _HIDDEN_UNITS))
        second = rng.normal(0, 0.05, (_HIDDEN_UNITS, self.targets.shape[1]))
        coefficients, first, second = _minimise(
            objective, [self.coefficients, first, second], _JOINT_STEPS
        )
        # Undo the centring and the scaling, so that the network takes plain flags.
        first[d:-1] *= _FLAG_SCALE
        first[-1] -= shares @ first[d:-1]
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
        if scores.shape[1] == 1:
            normaliser = np.logaddexp(0, scores)
            probabilities = special.expit(scores)
        else:
            top = scores.max(axis=1, keepdims=True)
            normaliser = top + np.log(np.exp(scores - top).sum(axis=1, keepdims=True))
            probabilities = np.exp(scores - normaliser)
        errors = probabilities - self.targets
        loss = normaliser.sum(dtype=float) - (scores * self.targets).sum(dtype=float)
        # Quadratic near 0 and linear beyond: noise is shrunk, and real steps survive.
        stretch = np.sqrt(1 + np.square(coefficients[:-1] / self.knee))
        loss += self.penalty * self.knee**2 * (stretch - 1).sum(dtype=float)
        gradient = self._basis_t @ (self._design_t @ errors)
        gradient[:-1] += self.penalty * coefficients[:-1] / stretch
        return float(loss), errors, gradient


def _design(slots: Slots, cells: Cells) -> sparse.csr_array:
    """Return the design matrix of the piecewise linear effects: (n_rows, n_slots).

    A cell shares a weight of 1 between its slot and the next. The last slot is the
    intercept.
    """
    (n, d) = cells.slot.shape
    n_slots = len(slots.column)
    weights = np.ones((n, 2 * d + 1), "f4")
    where = np.full((n, 2 * d + 1), n_slots - 1, "i4")
    weights[:, :-1:2] = 1 - cells.fraction
    weights[:, 1::2] = cells.fraction
    where[:, :-1:2] = cells.slot
    where[:, 1::2] = cells.slot + 1
    starts = np.arange(n + 1, dtype="i4") * (2 * d + 1)
    design = sparse.csr_array((weights.ravel(), where.ravel(), starts), (n, n_slots))
    design.eliminate_zeros()
    return design


def _smooth_basis(slots: Slots, bend: float) -> sparse.csr_array:
    """Return the matrix that turns coefficients into an effect per slot.

    A category's coefficients are its effects. A number's are the slope of a straight line,
    and then a step at each knot. The steps are scaled by `bend`, so the penalty favours
    straight effects.
    """
    blocks = []
    for j in np.argsort(slots.first):
        first = slots.first[j]
        size = slots.sizes[j]
        if slots.categorical[j]:
            blocks.append(sparse.identity(size + 1))
            continue
        ramps = np.tri(size, size - 1, -1) * np.sqrt(
            bend * slots.width[first : first + size - 1]
        )
        line = slots.position[first : first + size]
        blocks += [np.column_stack([line, ramps - ramps.mean(axis=0)]), np.ones((1, 1))]
    return sparse.csr_array(sparse.block_diag([*blocks, sparse.identity(1)], dtype="f4"))


def _every_class(weights: np.ndarray) -> np.ndarray:
    """With two classes, add the first one's column of zeros."""
    return np.hstack([0 * weights, weights]) if weights.shape[1] == 1 else weights


def _minimise(
    objective: Callable[..., tuple[float, list[np.ndarray]]],
    start: list[np.ndarray],
    steps: int,
) -> list[np.ndarray]:
    """Run L-BFGS over several arrays at once."""

    def unpack(flat: np.ndarray) -> list[np.ndarray]:
        parts = np.split(flat, np.cumsum([array.size for array in start])[:-1])
        return [part.reshape(array.shape) for part, array in zip(parts, start, strict=True)]

    def pack(arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([array.ravel() for array in arrays], dtype=float)

    def flat_objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradients = objective(*unpack(flat.astype("f4")))
        return loss, pack(gradients)

    options = {"maxiter": steps}
    return unpack(
        optimize.minimize(
            flat_objective, pack(start), method="L-BFGS-B", jac=True, options=options
        ).x
    )


def additive_scores(effects: np.ndarray, cells: Cells) -> np.ndarray:
    """Return a score per row and class, from a table of effects per class."""
    return np.column_stack(
        [on_grid(cells.read(table), _BITS).sum(axis=1) + table[-1] for table in effects]
    )


_STRAIGHT = Penalty(10.0, 0.1, bend=0.0)  # for a second fit, with straight effects


class SmoothStudent:
    """Scores each class by an effect per column, plus a network for the interactions."""

    slots: Slots

    def hidden(self, cells: Cells) -> Array:
        """Return the input to each hidden unit."""
        return self.network_inputs(cells) @ self.first[:-1] + self.first[-1]

    def scores(self, cells: Cells, hidden: Array = None) -> Array:
        """Return a score per class. `hidden` saves computing it."""
        xp = array_namespace(cells.slot)
        hidden = self.hidden(cells) if hidden is None else hidden
        n_classes = self.effects.shape[0]
        sums = [
            xp.sum(on_grid(cells.read(self.effects[k]), _BITS), axis=1)
            for k in range(int(n_classes == 2), n_classes)
        ]
        if n_classes == 2:  # the first class has no effects
            sums.insert(0, xp.zeros_like(sums[0]))
        network = xp.maximum(hidden, xp.zeros_like(hidden[:1])) @ self.second
        return xp.stack(sums, axis=1) + self.effects[:, -1] + network

    def network_inputs(self, cells: Cells) -> Array:
        """Return the network's inputs: one per column, the flags, and an unused one."""
        xp = array_namespace(cells.slot)
        (n, d) = cells.slot.shape
        features = xp.zeros(
            (n, self.n_features), dtype=xp.float64, device=device(cells.slot)
        )
        step = _BLOCK_CELLS // d + 1  # so that the temporary arrays stay small
        for start in range(0, n, step):
            rows = slice(start, start + step)
            features[rows, :d] = on_grid(cells.take(rows).read(self.inputs), _BITS)
        features[match_device(np.arange(n)[:, None], features), self.flags[cells.slot]] = (
            1.0
        )
        return features

    def _train(
        self, cells: Cells, probes: Probes, n_classes: int, rng: np.random.Generator
    ) -> None:
        """Fit the effects and the network, and weigh the two."""
        trainer = Trainer(self.slots, cells, probes.labels, n_classes)
        additive = trainer.fit_additive()
        self.inputs = one_input_per_column(self.slots, additive, cells)
        flagged = self._choose_flags(cells)
        joint, first, second = trainer.fit_jointly(
            self.network_inputs(cells)[:, :-1], self.slots.column[flagged], rng
        )
        # The last input has no weight.
        self.first = on_grid(np.insert(first, -1, 0, axis=0), _BITS)

        def blend(trust: float) -> None:
            self.effects = on_grid((1 - trust) * additive + trust * joint, _BITS).T.copy()
            self.second = on_grid(trust * second, _BITS)

        # Compare the additive part alone with the joint fit, on points near the boundary.
        near = slice(min(probes.n_mixed, len(probes.labels) - 1), None)
        errors = []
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
        self._add_lines(trainer, cells, probes, near)

    def _add_lines(
        self, trainer: Trainer, cells: Cells, probes: Probes, near: slice
    ) -> None:
        """Add straight effects, as far as they explain the labels near the boundary.

        Bent ones flatten out past the boundary, and lose the order of the rows there.
        """
        trainer.restart(_STRAIGHT)
        lines = trainer.fit_additive().T.copy()
        guesses = additive_scores(lines, cells.take(near)).argmax(axis=1)
        error = np.mean(guesses != probes.labels[near])
        merit = (self.roughness + _SLACK) / (error + _SLACK)
        self.effects += on_grid(_LINES_SAY * min(merit, 1) ** 4 * lines, _BITS)

    def _choose_flags(self, cells: Cells) -> np.ndarray:
        """Give common categories and gaps an input each, so that each can interact."""
        slots = self.slots
        d = cells.slot.shape[1]
        discrete = slots.categorical[slots.column]
        discrete[slots.first + slots.sizes] = True
        counts = np.bincount(cells.slot.ravel(), minlength=len(discrete)) * discrete
        common = np.argsort(-counts, kind="stable")[:_MAX_FLAGS]
        flagged = common[counts[common] >= _LEAST_FLAGGED_ROWS]
        self.n_features = d + len(flagged) + 1
        self.flags = np.full(len(counts), self.n_features - 1)
        self.flags[flagged] = d + np.arange(len(flagged))
        return flagged
