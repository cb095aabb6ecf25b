"""Choose the change to show: single, sustained, small and rounded, where that will do.

Rows are *codes*, one float per cell, and a *point* is a changed row. It *flips* if the
model gives it another label. A *unit* is a column, or linked columns that change together,
and its *leader* is its first column. `batch.legalise` makes points meet the user's
constraints.

The `Menu` *offers* values for each unit, and a *move* takes one unit of one row toward an
offer. A number *slides*, and can stop part of the way. Any other value *jumps*. The
student, our imitation of the model, says which moves to try first, and the model confirms
them.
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
# The quantiles that a number is offered: its two ends, and if it is missing its quartiles.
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
    """Arrays of shape (n_moves,): the row, the unit's leader, and the offer's index."""

    row: np.ndarray
    column: np.ndarray
    offer: np.ndarray

    def take(self, which: np.ndarray | slice) -> "Moves":
        return Moves(*(values[which] for values in self))


class Menu:
    """The values that each unit may move to, and what a move costs, from 0 to 1.

    `offers[m, j]` is column j's m-th value. `rarities[m, j]` is the cost of a jump to it,
    which is higher for a rarer value, and NaN where there is no offer.

    A number's change costs its shift in percentile, or its share of the column's stride if
    that is more: in a tail, percentiles would make a huge change look small. No cost owes
    anything to the student or the seed.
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
        ranks = np.linspace(0, 1, _QUANTILES + 1)[:, None] * np.maximum(counts - 1, 0)
        self.quantiles = np.take_along_axis(ordered, ranks.round().astype(int), axis=0)
        # A stride is half of the range from the 10th percentile to the 90th.
        span = self.quantiles[-1 - _QUANTILES // 10] - self.quantiles[_QUANTILES // 10]
        self.strides = np.where(span > 0, span / 2, np.inf)

        # Numbers are offered fixed quantiles. The rest are offered their commonest values.
        self.offers, self.rarities = np.full((2, _MAX_OFFERS, codes.shape[1]), np.nan)
        for_numbers = slice(len(_NUMBER_OFFERS))
        self.offers[for_numbers] = self.quantiles[(_NUMBER_OFFERS * _QUANTILES).astype(int)]
        # A missing number jumps: to the median for 0.75, and to either end for 1.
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
        """Offer the commonest `values` of a category or a link, which must come first."""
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
        is_slide = self.is_slide(batch, moves)
        jumps = np.flatnonzero(
            ~is_slide & (self.rarities[moves.offer, moves.column] <= most)
        )
        in_unit = self.domain.leader == moves.column[jumps, None]
        points[jumps] = np.where(in_unit, self.offers[moves.offer[jumps]], points[jumps])

        # A slide moves by `most` in percentile, but by no more than that share of a stride.
        sliding = np.flatnonzero(is_slide)
        (_, column, offer) = moves.take(is_slide)
        current = points[sliding, column]
        rises = offer == 1  # offer 0 is a number's lowest value, and offer 1 its highest
        rank = (
            self._rank(current, column)
            + np.where(rises, 1, -1) * most[sliding] * _QUANTILES
        )
        rank = np.clip(rank, 0, _QUANTILES)
        below, above = (
            self.quantiles[f(rank).astype(int), column] for f in (np.floor, np.ceil)
        )
        reach = np.where(most[sliding] < 1, most[sliding] * self.strides[column], np.inf)
        at_rank = below + rank % 1 * (above - below)
        value = np.clip(at_rank, current - reach, current + reach)
        # The model is asked about the round number that will be shown.
        value = _round_outward(current, value, batch.reference.scale[column])
        value = value.clip(self.quantiles[0, column], self.quantiles[-1, column])
        # A row that lies beyond the outer quantile must not be pulled back by the clip.
        points[sliding, column] = np.where(
            rises, np.fmax(value, current), np.fmin(value, current)
        )
        return batch.legalise(points, moves.row)

    def _rank(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return each value's position among its column's quantiles, counted from 0.

        The position is interpolated between two quantiles. A value that equals several gets
        their middle. Both arguments are (n_values,).
        """
        n_under, n_up_to = (
            test(self.quantiles[:, columns], values).sum(axis=0)
            for test in (np.less, np.less_equal)
        )
        below, above = (
            self.quantiles[np.clip(k, 0, _QUANTILES), columns]
            for k in (n_under - 1, n_under)
        )
        between = (
            n_under - 1 + (values - below) / np.where(above > below, above - below, np.inf)
        )
        return np.where(
            n_up_to > n_under, (n_under + n_up_to - 1) / 2, np.maximum(between, 0)
        )

    def promising(self, batch: Batch, student: Student) -> Moves:
        """Return each row's likeliest moves toward another label, the best first.

        Every offer of the most influential columns is scored by the student, at no query.
        """
        sway = self.domain.by_unit(student.sway()[None] * ~self.domain.fixed)[0]
        columns = np.argsort(-sway, kind="stable")[:_MAX_COLUMNS]
        offered = ~np.isnan(self.rarities[:, columns]) & ~self.domain.fixed[columns]
        # Pair every row with every offer. `k` is a position in `columns`.
        row, offer, k = np.nonzero(np.ones((len(batch.codes), 1, 1), bool) & offered)
        moves = Moves(row, columns[k], offer)
        # A number's offers from 2 on are its quartiles, which only fill a missing value.
        moves = moves.take(~(self.is_slide(batch, moves) & (offer >= 2)))
        gains, keys = self.gains(batch, student, moves, most=1.0)
        order = np.lexsort([-gains, moves.row])
        # A key of 0 is a move that changes nothing.
        moves = moves.take(order[keys[order] != 0])
        # Keep the best few moves of each column, and then the best few of each row.
        moves = moves.take(_turns(moves) < _MOVES_PER_COLUMN)
        return moves.take(positions_within_groups(moves.row) < _MOVES)

    def gains(
        self, batch: Batch, student: Student, moves: Moves, most: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the student's lead for another label after each move, and a key for each.

        The moves go as far as the cost `most` allows. Both arrays are (n_moves,). The key
        is a hash of the change, which is 0 if the move changes nothing.
        """
        gains = np.zeros(len(moves.row))
        keys = np.zeros(len(moves.row), np.uint64)
        block_size = max(2**21 // batch.codes.shape[1], 1)
        for block in gen_batches(len(gains), block_size) if len(gains) else ():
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
    # Both become (n_rows, _MOVES, n_rungs), where a rung is one of the costs in `LADDER`.
    gains, keys = (np.transpose(part)[index] for part in zip(*by_rung, strict=True))
    keys[index < 0] = 0

    def variants(rows: np.ndarray, move: np.ndarray, rung: np.ndarray) -> np.ndarray:
        return menu.points(batch, moves.take(index[rows, move]), LADDER[rung])

    def flips(*tried: np.ndarray) -> np.ndarray:
        """Ask the model. `tried` holds the arguments of `variants`, the rows first."""
        return batch.gets_other_label(variants(*tried), tried[0])

    margins = label_margins(student.blended_scores(batch.codes), batch.labels)
    # Each move's column in the user's table, which breaks ties.
    places = batch.reference.schema.places[moves.column[index]]
    # `enough` is the rung that flips, and `short` a lower one that does not, or -1.
    rows, move, short, enough = cheapest_flips(margins, gains, keys, places, flips)
    # For each row, the furthest point that keeps its label, and the nearest that loses it.
    inner = batch.codes.copy()
    outer = batch.codes.copy()
    outer[rows] = variants(rows, move, enough)
    inner[rows] = np.where(short[:, None] < 0, inner[rows], variants(rows, move, short))

    # For the rows that no single move has flipped, combine the best move of each column.
    best = moves.take((_turns(moves) == 0) & ~np.isin(moves.row, rows))
    _combine(batch, menu, best, outer)
    unsolved = np.flatnonzero(~differs(batch.codes, outer).any(axis=1))
    if len(unsolved):
        outer[unsolved] = fallback(batch.take(unsolved))
    outer = drop_needless(batch, batch.gets_other_label, outer)
    slides = menu.is_graded & differs(batch.codes, outer)
    return _tighten(batch, np.where(slides, inner, outer), outer)


def drop_needless(batch: Batch, holds: Test, points: np.ndarray) -> np.ndarray:
    """Return the points, one per row, without the changes that `holds` does not need.

    Each changed unit is undone in turn, and stays so if the point still `holds`. Undoing
    one change can make another needless, so a point that shrank is gone through again. All
    points take their first turn in one call to the model, then their second, and so on.
    """
    points = points.copy()
    pending = np.arange(len(points))
    leader = batch.reference.domain.leader
    while len(pending):
        changed = changed_units(batch, points)[pending]
        counts = changed.sum(axis=1, keepdims=True)
        shrunk = np.zeros(len(points), dtype=bool)
        # Number each point's changed units from 1. A point gets no turns if it has a lone
        # change, which must stay, or too many to try.
        turns = (
            np.cumsum(changed, axis=1) * changed * ((counts > 1) & (counts <= _MAX_UNDOS))
        )
        for turn in range(1, turns.max() + 1):
            at, columns = np.nonzero(turns == turn)
            indices = pending[at]
            trial = batch.legalise_projected(
                np.where(leader == columns[:, None], batch.codes[indices], points[indices]),
                indices,
            )
            still_holds = holds(trial, indices)
            points[indices[still_holds]] = trial[still_holds]
            shrunk[indices[still_holds]] = True
        pending = np.flatnonzero(shrunk)
    return points


def changed_units(batch: Batch, points: np.ndarray) -> np.ndarray:
    """Mark the leader of each unit that differs from its row, as (n_rows, n_columns).

    A derived column is not marked, since it only follows from other changes.
    """
    domain = batch.reference.domain
    return domain.by_unit((differs(batch.codes, points) & ~domain.fixed).astype(int)) > 0


def _turns(moves: Moves) -> np.ndarray:
    """Number the moves of each column of each row from 0."""
    return pd.Series(moves.row).groupby([moves.row, moves.column]).cumcount().to_numpy()


def _combine(batch: Batch, menu: Menu, moves: Moves, result: np.ndarray) -> None:
    """Make ever more of each row's moves at once, until the label flips.

    `moves` is sorted by row, with each row's best move first. A row's first flipping point
    is written to `result`, of shape (n_rows, n_columns). Other rows there stay as they are.
    """
    points = batch.codes.copy()
    after_one_move = menu.points(batch, moves)
    ranks = positions_within_groups(moves.row)
    changed = differs(after_one_move, batch.codes[moves.row])
    pending = np.unique(moves.row)
    for size in _TOGETHER:
        move_indices, columns = np.nonzero(changed & (ranks < size)[:, None])
        points[moves.row[move_indices], columns] = after_one_move[move_indices, columns]
        trial = batch.legalise(points[pending], pending)
        flips = batch.gets_other_label(trial, pending)
        result[pending[flips]] = trial[flips]
        pending = pending[~flips]


def _tighten(batch: Batch, inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """Make each change smaller by bisection, and return the points that still flip.

    `inner` holds points that do not flip, and `outer` points that do. Both are
    (n_rows, n_columns), and both are updated in place. A row stops once the gap between
    them is a small share of its change.
    """
    for _ in range(_HALVINGS):
        gaps = _difference(inner, outer)
        changes = _difference(batch.codes, outer)
        rows = np.flatnonzero((np.abs(gaps) > _LOOSE * np.abs(changes)).any(axis=1))
        middle = (outer - gaps / 2)[rows]
        trial = _round_outward(batch.codes[rows], middle, batch.reference.scale)
        # A link's other columns go back to the row's values, so that `legalise` picks the
        # combination that fits the link's number.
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
    """Return the rows and their points, with the changed numbers rounded for display.

    Both are (n_rows, n_columns). A point gets as few digits as `holds` allows. The model is
    asked about each rounding, from the coarsest on, so the value shown is one that it has
    confirmed. If no rounding holds, the point stays as it is.
    """
    domain = batch.reference.domain
    origin = batch.codes
    scale = batch.reference.scale
    moved = differs(origin, points) & ~(domain.fixed | domain.linked | domain.categorical)
    pending = np.flatnonzero(moved.any(axis=1))
    after = points.copy()
    # Round away from the row first, since a larger change is likelier to hold.
    for finer, side in itertools.product(_FINER_DIGITS, (1, -1)):
        rounded = _round_outward(origin[pending], points[pending], scale, finer, side)
        trial = batch.legalise(np.where(moved[pending], rounded, points[pending]), pending)
        # Ask only about the roundings that undo no change, and only if there are any.
        done = ~(moved[pending] & ~differs(trial, origin[pending])).any(axis=1)
        done[done] = done.any() and holds(trial[done], pending[done])
        after[pending[done]] = trial[done]
        pending = pending[~done]
    # The row's own value shows two digits of the change, or four of its column's scale.
    size = np.abs(_difference(origin, after))
    decimals = 1 - np.floor(np.log10(np.where(size, size, scale / 100))).astype(int)
    return _round(origin, decimals.clip(0), moved & (domain.grid == 0)), after


def _round_outward(
    origin: np.ndarray, values: np.ndarray, scale: np.ndarray, finer: int = 0, side: int = 1
) -> np.ndarray:
    """Round changed values away from `origin`, as from 5,044 to 5,100 for a rise.

    The last digit kept is set by the column's `scale`, or by a tenth of the change if that
    is coarser. `finer` keeps so many more digits. With `side=-1`, values are rounded toward
    `origin` instead.
    """
    change = _difference(origin, values)
    step = np.maximum(_COARSEST_STEP * scale, np.abs(change) / 10)
    decimals = finer - np.floor(np.log10(step)).astype(int)
    # After a push of just under half a digit, the nearest round number is the next one in
    # that direction, and a number that is round already stays.
    nudge = side * np.sign(change) * 0.4999 * 10.0**-decimals
    return _round(values + nudge, decimals, differs(origin, values))


def _round(values: np.ndarray, decimals: np.ndarray, where: np.ndarray) -> np.ndarray:
    """Round the `where` cells, each to its own decimals."""
    # Python's round gives the float that prints with those decimals; numpy's may not.
    result = values.copy()
    result[where] = list(map(round, values[where].tolist(), decimals[where].tolist()))
    return result + 0.0  # no negative zero
