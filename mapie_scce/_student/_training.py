"""Fit the student's two parts to the model's labels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from .._utils._arrays import on_grid
from ._slots import Cells, Slots

_BITS = 12  # of the grid that makes a score the same in any batch
_ADDITIVE_STEPS = 200  # of L-BFGS
_JOINT_STEPS = 100
_HIDDEN_UNITS = 32
_NETWORK_PENALTY = 10.0
_COLUMN_PENALTY = 15.0  # a group lasso, so that the network ignores idle columns
_FLAG_SCALE = 1.5  # a flag varies less than a standardised number, and would learn slower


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
        self.slots, self.design = slots, _design(slots, cells)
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
        first[d:-1] *= _FLAG_SCALE
        first[-1] -= shares @ first[d:-1]
        return [_every_class(self.basis @ coefficients), first, _every_class(second)]

    def _additive_loss(
        self, coefficients: np.ndarray, offset: np.ndarray | float
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the penalised log loss, each row's residual, and the gradient."""
        scores = self.design @ (self.basis @ coefficients) + offset
        if scores.shape[1] == 1:
            normaliser, probabilities = np.logaddexp(0, scores), special.expit(scores)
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
    """Each cell weighs on its slot and the next, and each row on the intercept."""
    (n, d), n_slots = cells.slot.shape, len(slots.column)
    weights = np.ones((n, 2 * d + 1), "f4")
    where = np.full((n, 2 * d + 1), n_slots - 1, "i4")
    weights[:, :-1:2], weights[:, 1::2] = 1 - cells.fraction, cells.fraction
    where[:, :-1:2], where[:, 1::2] = cells.slot, cells.slot + 1
    starts = np.arange(n + 1, dtype="i4") * (2 * d + 1)
    design = sparse.csr_array((weights.ravel(), where.ravel(), starts), (n, n_slots))
    design.eliminate_zeros()
    return design


def _smooth_basis(slots: Slots, bend: float) -> sparse.csr_array:
    """A numeric effect is a line plus ramps, so that the penalty favours straight ones."""
    blocks = []
    for j in np.argsort(slots.first):
        first, size = slots.first[j], slots.sizes[j]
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
