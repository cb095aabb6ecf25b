"""Choose the change to show: single, sustained, small and rounded, where that will do.

Rows are *codes*, one float per cell, and a *point* is a changed row. A *unit* is a column,
or linked columns that change together. The `Menu` offers values for each unit. The student,
our imitation of the model, says which to try first, and the model confirms them.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from .._imitation._batch import Batch
from .._imitation._reference import Reference
from .._imitation._student import Student, label_margins
from .._table._encoded import differs
from .._table._hashing import quick_hash
from .._utils._arrays import positions_within_groups
from ._belief import LADDER, cheapest_flips

_QUANTILES = 40  # few, so that a small shift owes little to the sample
_MAX_OFFERS = 24  # values of a category or a link
_MAX_COLUMNS = 32  # that are tried, of those that sway the student most
# A number is offered its two ends, and to fill a gap also its quartiles.
_NUMBER_OFFERS = np.array([0, 1, 0.5, 0.25, 0.75])

# Says which variants of which rows have the property that a reason must keep.
Test: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MOVES = 24  # the most that are weighed for one row
_MOVES_PER_COLUMN = 3
_TOGETHER = (2, 3, 4, 6, 8, 12, 16)
_HALVINGS = 6
_LOOSE = 0.35  # of a change, that it may be larger than needed
_MAX_UNDOS = 64
_FINER_DIGITS = (0, 1, 2, 3, 5, 8)
_COARSEST_STEP = 0.15  # as a share of the column's scale


class Moves(NamedTuple):
    """Each moves the unit that `column` leads, in one `row`, to one of its offers."""

    row: np.ndarray
    column: np.ndarray
    offer: np.ndarray

    def take(self, which: np.ndarray | slice) -> "Moves":
        return Moves(*(values[which] for values in self))


class Menu:
    """`offers[m, j]` is column j's m-th value, and `rarities[m, j]` a jump's cost.

    A number's change costs its shift in percentile, or its share of the column's stride
    if that is more: in a tail, percentiles would make a huge change look small. No cost
    owes anything to the student or the seed. Where there is no offer, the rarity is NaN.
    """

    def __init__(self, reference: Reference) -> None:
        domain = reference.domain
        codes = reference.codes
        finite = np.isfinite(codes)
        ordered = np.sort(np.where(finite, codes, np.nan), axis=0)
        counts = finite.sum(axis=0)
        n_steps = np.sum(np.diff(ordered, axis=0) > 0, axis=0)
        # A number with two values, such as a term of 36 or 60 months, has none between.
        self.is_graded = (n_steps != 1) & ~domain.categorical
        self.domain, self.slides = domain, self.is_graded & ~domain.linked
        # The quantiles of each number, of shape (_QUANTILES + 1, n_columns).
        places = np.linspace(0, 1, _QUANTILES + 1)[:, None] * np.maximum(counts - 1, 0)
        self.quantiles = np.take_along_axis(ordered, places.round().astype(int), axis=0)
        # A stride is half of the range from the 10th percentile to the 90th.
        span = self.quantiles[-1 - _QUANTILES // 10] - self.quantiles[_QUANTILES // 10]
        self.strides = np.where(span > 0, span / 2, np.inf)

        # Numbers are offered fixed quantiles. The rest are offered their commonest values.
        self.offers, self.rarities = np.full((2, _MAX_OFFERS, codes.shape[1]), np.nan)
        for_numbers = slice(len(_NUMBER_OFFERS))
        self.offers[for_numbers] = self.quantiles[(_NUMBER_OFFERS * _QUANTILES).astype(int)]
        self.rarities[for_numbers, self.slides] = (
            0.75 + np.abs(_NUMBER_OFFERS - 0.5)[:, None] / 2
        )
        for j in np.flatnonzero(~self.slides & ~domain.linked & ~domain.fixed):
            shares = pd.Series(codes[:, j]).value_counts().sort_index() / len(codes)
            shares = shares[shares.index.isin(domain.allowed.get(int(j), shares.index))]
            shares = shares.sort_values(ascending=False, kind="stable")
            self._offer([j], shares.index.to_numpy()[:, None], shares.to_numpy())
        for link in domain.links:
            self._offer(link.columns, link.combinations, link.shares)

    def _offer(self, columns: Any, values: np.ndarray, shares: np.ndarray) -> None:
        """Offer the commonest values of a category or a link."""
        count = min(len(values), _MAX_OFFERS)
        self.offers[:count, columns] = values[:count]
        self.rarities[:count, columns[0]] = 1 - shares[:count]

    def is_slide(self, batch: Batch, moves: Moves) -> np.ndarray:
        """Say which moves can stop part of the way."""
        return self.slides[moves.column] & np.isfinite(batch.codes[moves.row, moves.column])

    def points(self, batch: Batch, moves: Moves, most: Any = 1.0) -> np.ndarray:
        """Return the rows after these moves, of shape (n_moves, n_columns).

        A move goes as far as the cost `most` allows. A number slides part of the way toward
        its offer. Any other value jumps to its offer, or stays if that costs more.
        """
        points = batch.codes[moves.row]
        most = np.broadcast_to(most, moves.row.shape)
        slides = self.is_slide(batch, moves)
        jumps = np.flatnonzero(~slides & (self.rarities[moves.offer, moves.column] <= most))
        in_unit = self.domain.leader == moves.column[jumps, None]
        points[jumps] = np.where(in_unit, self.offers[moves.offer[jumps]], points[jumps])

        # A slide moves by `most` in percentile, but by no more than that share of a stride.
        at = np.flatnonzero(slides)
        (_, column, offer) = moves.take(slides)
        current = points[at, column]
        rises = offer == 1
        rank = self._rank(current, column) + np.where(rises, 1, -1) * most[at] * _QUANTILES
        rank = np.clip(rank, 0, _QUANTILES)
        below, above = (
            self.quantiles[f(rank).astype(int), column] for f in (np.floor, np.ceil)
        )
        reach = np.where(most[at] < 1, most[at] * self.strides[column], np.inf)
        value = np.clip(
            below + rank % 1 * (above - below), current - reach, current + reach
        )
        # The model is asked about the round number that will be shown.
        value = _round_outward(current, value, batch.reference.scale[column])
        value = value.clip(self.quantiles[0, column], self.quantiles[-1, column])
        points[at, column] = np.where(
            rises, np.fmax(value, current), np.fmin(value, current)
        )
        return batch.legalise(points, moves.row)

    def _rank(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Interpolate among the quantiles. A value that fills several gets their middle."""
        under, up_to = (
            test(self.quantiles[:, columns], values).sum(axis=0)
            for test in (np.less, np.less_equal)
        )
        below, above = (
            self.quantiles[np.clip(k, 0, _QUANTILES), columns] for k in (under - 1, under)
        )
        between = (
            under - 1 + (values - below) / np.where(above > below, above - below, np.inf)
        )
        return np.where(up_to > under, (under + up_to - 1) / 2, np.maximum(between, 0))

    def promising(self, batch: Batch, student: Student) -> Moves:
        """Return each row's likeliest moves toward another label, the best first.

        Every offer of the most influential columns is scored by the student, at no query.
        """
        sway = self.domain.by_unit(student.sway()[None] * ~self.domain.fixed)[0]
        columns = np.argsort(-sway, kind="stable")[:_MAX_COLUMNS]
        offered = ~np.isnan(self.rarities[:, columns]) & ~self.domain.fixed[columns]
        row, offer, k = np.nonzero(np.ones((len(batch.codes), 1, 1), bool) & offered)
        moves = Moves(row, columns[k], offer)
        # The quartiles are offered only to fill a gap.
        moves = moves.take(~(self.is_slide(batch, moves) & (offer >= 2)))
        gains, keys = self.gains(batch, student, moves, 1.0)
        order = np.lexsort([-gains, moves.row])
        # A key of 0 is a move that changes nothing.
        moves = moves.take(order[keys[order] != 0])
        moves = moves.take(_turns(moves) < _MOVES_PER_COLUMN)
        return moves.take(positions_within_groups(moves.row) < _MOVES)

    def gains(
        self, batch: Batch, student: Student, moves: Moves, most: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return another label's lead after each move, and a hash of the change, or 0."""
        gains = np.zeros(len(moves.row))
        keys = np.zeros(len(moves.row), np.uint64)
        size = max(2**21 // batch.codes.shape[1], 1)
        for block in gen_batches(len(gains), size) if len(gains) else ():
            points = self.points(batch, moves.take(block), most)
            rows = moves.row[block]
            gains[block] = -label_margins(
                student.blended_scores(points), batch.labels[rows]
            )
            keys[block] = quick_hash(points) - quick_hash(batch.codes[rows])
        return gains, keys


def choose_changes(
    batch: Batch, menu: Menu, student: Student, fallback: Callable[[Batch], np.ndarray]
) -> np.ndarray:
    """Return a variant of each row that gets another label, or else the row itself.

    1. Look for the cheapest change of a single unit.
    2. Where there is none, make several of the best moves together.
    3. Where that fails too, let `fallback` search.
    4. Undo the changes that are not needed, and shorten the others.
    """
    moves = menu.promising(batch, student)
    if not len(moves.row):
        return fallback(batch)
    # The position in `moves` of each row's k-th move, or -1 where it has fewer.
    index = np.full((len(batch.codes), _MOVES), -1)
    index[moves.row, positions_within_groups(moves.row)] = np.arange(len(moves.row))
    by_rung = [menu.gains(batch, student, moves, cost) for cost in LADDER]
    gains, keys = (np.transpose(part)[index] for part in zip(*by_rung, strict=True))
    keys[index < 0] = 0

    def variants(rows: np.ndarray, move: np.ndarray, rung: np.ndarray) -> np.ndarray:
        return menu.points(batch, moves.take(index[rows, move]), LADDER[rung])

    def flips(*tried: np.ndarray) -> np.ndarray:
        return batch.gets_other_label(variants(*tried), tried[0])

    margins = label_margins(student.blended_scores(batch.codes), batch.labels)
    places = batch.reference.schema.places[moves.column[index]]
    rows, move, short, enough = cheapest_flips(margins, gains, keys, places, flips)
    # For each row, the furthest point that keeps its label, and the nearest that loses it.
    inner = batch.codes.copy()
    outer = batch.codes.copy()
    outer[rows] = variants(rows, move, enough)
    inner[rows] = np.where(short[:, None] < 0, inner[rows], variants(rows, move, short))

    # The rows that no single move has flipped.
    best = moves.take((_turns(moves) == 0) & ~np.isin(moves.row, rows))
    _combine(batch, menu, best, outer)
    rows = np.flatnonzero(~differs(batch.codes, outer).any(axis=1))
    if len(rows):
        outer[rows] = fallback(batch.take(rows))
    outer = drop_needless(batch, batch.gets_other_label, outer)
    slides = menu.is_graded & differs(batch.codes, outer)
    return _tighten(batch, np.where(slides, inner, outer), outer)


def drop_needless(batch: Batch, holds: Test, points: np.ndarray) -> np.ndarray:
    """Undo each change in turn where the point `holds` without it, until none can go.

    Undoing one change can make another needless, so a point that shrank is gone through
    again. All points take their first turn in one call to the model, then their second, and
    so on.
    """
    points, rows = points.copy(), np.arange(len(points))
    leader = batch.reference.domain.leader
    while len(rows):
        changed = changed_units(batch, points)[rows]
        counts = changed.sum(axis=1, keepdims=True)
        shrunk = np.zeros(len(points), dtype=bool)
        # Number each point's changed units from 1. A lone change must stay.
        turns = (
            np.cumsum(changed, axis=1) * changed * ((counts > 1) & (counts <= _MAX_UNDOS))
        )
        for turn in range(1, turns.max() + 1):
            at, columns = np.nonzero(turns == turn)
            indices = rows[at]
            trial = batch.legalise_projected(
                np.where(leader == columns[:, None], batch.codes[indices], points[indices]),
                indices,
            )
            kept = holds(trial, indices)
            points[indices[kept]] = trial[kept]
            shrunk[indices[kept]] = True
        rows = np.flatnonzero(shrunk)
    return points


def changed_units(batch: Batch, points: np.ndarray) -> np.ndarray:
    """Mark the leader of each unit that has changed. A derived column only follows."""
    domain = batch.reference.domain
    return domain.by_unit((differs(batch.codes, points) & ~domain.fixed).astype(int)) > 0


def _turns(moves: Moves) -> np.ndarray:
    """Number the moves of each column of each row from 0."""
    return pd.Series(moves.row).groupby([moves.row, moves.column]).cumcount().to_numpy()


def _combine(batch: Batch, menu: Menu, moves: Moves, result: np.ndarray) -> None:
    """Make ever more of each row's best moves, and put the first flips in `result`."""
    points = batch.codes.copy()
    singles = menu.points(batch, moves)
    turns = positions_within_groups(moves.row)
    changed = differs(singles, batch.codes[moves.row])
    rows = np.unique(moves.row)
    for size in _TOGETHER:
        at, columns = np.nonzero(changed & (turns < size)[:, None])
        points[moves.row[at], columns] = singles[at, columns]
        trial = batch.legalise(points[rows], rows)
        flips = batch.gets_other_label(trial, rows)
        result[rows[flips]] = trial[flips]
        rows = rows[~flips]


def _tighten(batch: Batch, inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """Bisect from points that do not flip toward those that do, until they are close.

    Both arrays are (n_rows, n_columns). Return the flipping points, `outer`, which moves
    inward.
    """
    for _ in range(_HALVINGS):
        gaps = _difference(inner, outer)
        changes = _difference(batch.codes, outer)
        rows = np.flatnonzero((np.abs(gaps) > _LOOSE * np.abs(changes)).any(axis=1))
        middle = (outer - gaps / 2)[rows]
        trial = _round_outward(batch.codes[rows], middle, batch.reference.scale)
        # A link's other columns follow its number.
        others = np.where(batch.reference.domain.linked, batch.codes[rows], middle)
        trial = batch.legalise(np.where(gaps[rows] == 0, others, trial), rows)
        flips = batch.gets_other_label(trial, rows)
        outer[rows[flips]] = trial[flips]
        inner[rows[~flips]] = middle[~flips]
    return outer


def _difference(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return `end - start`, or 0 where either is missing or infinite."""
    is_finite = np.isfinite(start) & np.isfinite(end)
    return np.subtract(end, start, np.zeros_like(end), where=is_finite)


def round_for_people(
    holds: Test, batch: Batch, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and their points with as few digits as `holds` allows.

    The model is asked about each rounding, from the coarsest on, so the value shown is one
    that it has confirmed.
    """
    domain = batch.reference.domain
    origin = batch.codes
    scale = batch.reference.scale
    moved = differs(origin, points) & ~(domain.fixed | domain.linked | domain.categorical)
    rows = np.flatnonzero(moved.any(axis=1))
    after = points.copy()
    # Away from the row first: that side has the label.
    for finer, side in itertools.product(_FINER_DIGITS, (1, -1)):
        rounded = _round_outward(origin[rows], points[rows], scale, finer, side)
        trial = batch.legalise(np.where(moved[rows], rounded, points[rows]), rows)
        done = ~(moved[rows] & ~differs(trial, origin[rows])).any(axis=1)
        done[done] = done.any() and holds(trial[done], rows[done])
        after[rows[done]] = trial[done]
        rows = rows[~done]
    # The row's own value shows two digits of the change, or four of its column's scale.
    size = np.abs(_difference(origin, after))
    decimals = 1 - np.floor(np.log10(np.where(size, size, scale / 100))).astype(int)
    return _round(origin, decimals.clip(0), moved & (domain.grid == 0)), after


def _round_outward(
    origin: np.ndarray, values: np.ndarray, scale: np.ndarray, finer: int = 0, side: int = 1
) -> np.ndarray:
    """Go on to the next round number, as from 5,044 to 5,100, or with `side` -1 go back."""
    change = _difference(origin, values)
    step = np.maximum(_COARSEST_STEP * scale, np.abs(change) / 10)
    decimals = finer - np.floor(np.log10(step)).astype(int)
    nudge = side * np.sign(change) * 0.4999 * 10.0**-decimals
    return _round(values + nudge, decimals, differs(origin, values))


def _round(values: np.ndarray, decimals: np.ndarray, where: np.ndarray) -> np.ndarray:
    """Round the `where` cells, each to its own decimals."""
    # Python's round gives the float that prints with those decimals; numpy's may not.
    result = values.copy()
    result[where] = list(map(round, values[where].tolist(), decimals[where].tolist()))
    return result + 0.0  # no negative zero
