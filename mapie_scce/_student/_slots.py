"""Each column as a run of slots, over which an effect is piecewise linear."""

from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace
from scipy.special import ndtri

from .._saving._parts import saved_as
from .._table._features import spread
from .._table._schema import Schema
from .._utils._arrays import match_device
from .._utils._types import Array

_CELLS_PER_LOOKUP = 2**16
_PIECES = 12
_FINE_PIECES = 40  # for columns of repeated values, to each of which a tree may react
_SEARCH_WIDTH = 64  # a power of two that no column's number of knots exceeds


class Cells(NamedTuple):
    """Where values lie: a `fraction` past a `slot`, or `beyond` an end."""

    slot: Array
    fraction: Array
    beyond: Array

    def take(self, rows: Array) -> "Cells":
        return Cells(*(values[rows] for values in self))

    def read(self, table: Array, offset: Array = None) -> Array:
        """Interpolate in a flat table with a value per slot."""
        slot = self.slot if offset is None else self.slot + offset
        start, rise = table[slot], table[1:][slot]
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
        self.categorical, self.scale = schema.categorical, spread(codes)[2]
        self.knots = np.full((len(self.scale), _SEARCH_WIDTH), np.inf)
        self.sizes = np.array([len(levels) for levels in schema.levels])
        self.sizes[np.flatnonzero(ignored)] = 0
        self.sizes[schema.protected] = 0
        positions = {}
        for j in np.flatnonzero(~self.categorical):
            knots, positions[j] = _place_knots(codes[:, j], self.scale[j])
            self.sizes[j], self.knots[j, : len(knots)] = len(knots), knots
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
        """Locate a matrix of codes, or values from the given columns."""
        xp = array_namespace(values)
        if columns is None:
            columns = match_device(np.arange(len(self.sizes)), values)
        knots, sizes = xp.reshape(self.knots, (-1,)), self.sizes[columns]
        start = columns * _SEARCH_WIDTH
        missing = xp.isnan(values)
        number = xp.clip(xp.where(missing, 0.0, values), -1e300, 1e300)
        most_knots = int(xp.max(xp.where(self.categorical, 1, self.sizes)))
        at, step = start, 2 ** (most_knots - 1).bit_length() // 2
        while step:
            at = at + step * (knots[at + step] <= number)
            step //= 2
        categorical = self.categorical[columns]
        is_number = ~(categorical | missing)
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
            size, knots = self.sizes[j], self.knots[j]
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
    """A number enters by its position, and a category by its standardised effect."""
    inputs = slots.position.copy()
    shares = np.bincount(cells.slot.ravel(), minlength=len(inputs)) / len(cells.slot)
    for j in np.flatnonzero(slots.categorical):
        span = slice(slots.first[j], slots.first[j] + slots.sizes[j] + 1)
        centred = effects[span] - shares[span] @ effects[span]
        weighted = centred * np.sqrt(shares[span])[:, None]
        main = centred @ np.linalg.svd(weighted, full_matrices=False)[2][0]
        inputs[span] = np.clip(main / (np.sqrt(shares[span] @ main**2) + 1e-9), -8, 8)
    return inputs
