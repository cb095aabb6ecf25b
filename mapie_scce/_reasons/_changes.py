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

_MOVES_PER_ROW = 24  # the most that are weighed
_MOVES_PER_COLUMN = 3
_BLOCK_CELLS = 2**21  # of the changed rows that are scored at once
_TOGETHER = (2, 3, 4, 6, 8, 12, 16)  # how many moves are made at once, in turn
_HALVINGS = 6  # the most steps of a bisection
_TOLERANCE = 0.35  # the share of a change by which it may be larger than needed
_MAX_UNDOS = 64  # a point with more changed units keeps them all
_FINER_DIGITS = (0, 1, 2, 3, 5, 8)  # beyond the coarsest rounding, tried in turn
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

    A number's change costs its shift in percentile, or its share of the column's *stride*
    if that is more: in a tail, percentiles would make a huge change look small. A stride is
    half of the range from the 10th percentile to the 90th. No cost owes anything to the
    student or the seed.
    """

    def __init__(self, reference: Reference) -> None:
        domain = reference.domain
        codes = reference.codes
        finite = np.isfinite(codes)
        ordered = np.sort(np.where(finite, codes, np.nan), axis=0)
        n_finite = finite.sum(axis=0)  # in `ordered` these come first, and then the NaNs
        has_two_values = np.sum(np.diff(ordered, axis=0) > 0, axis=0) == 1
        self.domain = domain
        # A column is graded if it has values in between. A number with two values, such as
        # a term of 36 or 60 months, has none.
        self.is_graded = ~has_two_values & ~domain.categorical
        self.slides = self.is_graded & ~domain.linked
        # The quantiles of each number, of shape (_QUANTILES + 1, n_columns).
        ranks = np.linspace(0, 1, _QUANTILES + 1)[:, None] * np.maximum(n_finite - 1, 0)
        self.quantiles = np.take_along_axis(ordered, ranks.round().astype(int), axis=0)
        tenth = _QUANTILES // 10
        span = self.quantiles[-1 - tenth] - self.quantiles[tenth]
        self.strides = np.where(span > 0, span / 2, np.inf)  # infinity sets no limit

        # Numbers are offered fixed quantiles. The rest are offered their commonest values.
        self.offers, self.rarities = np.full((2, _MAX_OFFERS, codes.shape[1]), np.nan)
        for_numbers = slice(len(_NUMBER_OFFERS))
        self.offers[for_numbers] = self.quantiles[(_NUMBER_OFFERS * _QUANTILES).astype(int)]
        # A missing number jumps. That costs 0.75 to the median, rising to 1 at either end.
        jump_costs = 0.75 + np.abs(_NUMBER_OFFERS - 0.5) / 2
        self.rarities[for_numbers, self.slides] = jump_costs[:, None]
        for j in np.flatnonzero(~self.slides & ~domain.linked & ~domain.fixed):
            shares = pd.Series(codes[:, j]).value_counts().sort_index() / len(codes)
            allowed_values = domain.allowed.get(int(j), shares.index)  # by default, all
            shares = shares[shares.index.isin(allowed_values)]
            shares = shares.sort_values(ascending=False, kind="stable")
            self._offer([j], shares.index.to_numpy()[:, None], shares.to_numpy())
        for link in domain.links:
            self._offer(link.columns, link.combinations, link.shares)

    def _offer(self, columns: Any, values: np.ndarray, shares: np.ndarray) -> None:
        """Note the commonest `values` of a category or a link as its offers.

        `values` is (n_values, len(columns)), the commonest first, and `shares` is the share
        of the rows that has each. The costs are noted under the unit's leader.
        """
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
        is_affordable = self.rarities[moves.offer, moves.column] <= most
        jumps = np.flatnonzero(~is_slide & is_affordable)
        in_unit = self.domain.leader == moves.column[jumps, None]  # a link jumps as a whole
        points[jumps] = np.where(in_unit, self.offers[moves.offer[jumps]], points[jumps])

        # A slide moves by `most` in percentile. A rank is a position among the quantiles.
        sliding = np.flatnonzero(is_slide)
        _, column, offer = moves.take(is_slide)
        current = points[sliding, column]
        rises = offer == 1  # offer 0 is a number's lowest value, and offer 1 its highest
        rank_shift = np.where(rises, 1, -1) * most[sliding] * _QUANTILES
        rank = np.clip(self._rank(current, column) + rank_shift, 0, _QUANTILES)
        below = self.quantiles[np.floor(rank).astype(int), column]
        above = self.quantiles[np.ceil(rank).astype(int), column]
        at_rank = below + (rank % 1) * (above - below)
        # It also moves by at most that share of a stride. At the full cost of 1, there is
        # no such limit, and it goes to the end of its range.
        reach = np.where(most[sliding] < 1, most[sliding] * self.strides[column], np.inf)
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
        quantiles = self.quantiles[:, columns]
        n_under = (quantiles < values).sum(axis=0)
        n_up_to = (quantiles <= values).sum(axis=0)
        is_tied = n_up_to > n_under
        middle_of_ties = (n_under + n_up_to - 1) / 2

        below = self.quantiles[np.clip(n_under - 1, 0, _QUANTILES), columns]
        above = self.quantiles[np.clip(n_under, 0, _QUANTILES), columns]
        # Outside the quantiles these two are equal. An infinite width then adds nothing.
        width = np.where(above > below, above - below, np.inf)
        interpolated = n_under - 1 + (values - below) / width
        return np.where(is_tied, middle_of_ties, np.maximum(interpolated, 0))

    def promising(self, batch: Batch, student: Student) -> Moves:
        """Return each row's likeliest moves toward another label, the best first.

        Every offer of the most influential columns is scored by the student, at no query.
        """
        # `sway` is a column's influence on the student. A link's is summed in its leader.
        is_free = ~self.domain.fixed
        unit_sway = self.domain.by_unit(student.sway()[None] * is_free)[0]
        columns = np.argsort(-unit_sway, kind="stable")[:_MAX_COLUMNS]
        is_offered = ~np.isnan(self.rarities[:, columns]) & is_free[columns]
        # Pair every row with every offer of those columns.
        every_row = np.ones((len(batch.codes), 1, 1), bool)
        row, offer, position_in_columns = np.nonzero(every_row & is_offered)
        moves = Moves(row, columns[position_in_columns], offer)
        # A number's offers from 2 on are its quartiles, which only fill a missing value.
        is_slide_to_quartile = self.is_slide(batch, moves) & (offer >= 2)
        moves = moves.take(~is_slide_to_quartile)

        leads_after, keys = self.gains(batch, student, moves, most=1.0)
        order = np.lexsort([-leads_after, moves.row])  # by row, and then the best first
        changes_row = keys[order] != 0
        moves = moves.take(order[changes_row])
        # Keep the best few moves of each column, and then the best few of each row.
        moves = moves.take(_ranks_in_column(moves) < _MOVES_PER_COLUMN)
        return moves.take(positions_within_groups(moves.row) < _MOVES_PER_ROW)

    def gains(
        self, batch: Batch, student: Student, moves: Moves, most: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the student's lead for another label after each move, and a key for each.

        The lead is positive where the student expects a flip. The key is a hash of the
        change, which is 0 if the move changes nothing. Both arrays are (n_moves,). The
        moves go as far as the cost `most` allows.
        """
        n_moves = len(moves.row)
        leads_after = np.zeros(n_moves)
        keys = np.zeros(n_moves, np.uint64)
        block_size = max(_BLOCK_CELLS // batch.codes.shape[1], 1)
        for block in gen_batches(n_moves, block_size) if n_moves else ():
            points = self.points(batch, moves.take(block), most)
            rows = moves.row[block]
            scores = student.blended_scores(points)
            # A margin is the lead of the row's own label, so its negative is the others'.
            leads_after[block] = -label_margins(scores, batch.labels[rows])
            keys[block] = quick_hash(points) - quick_hash(batch.codes[rows])
        return leads_after, keys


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
    move_table = np.full((len(batch.codes), _MOVES_PER_ROW), -1)
    move_table[moves.row, positions_within_groups(moves.row)] = np.arange(len(moves.row))
    # The student scores each move at each *rung*, which is one of the costs in `LADDER`.
    by_rung = [menu.gains(batch, student, moves, most=cost) for cost in LADDER]
    leads_by_rung, keys_by_rung = zip(*by_rung, strict=True)
    # Both become (n_rows, _MOVES_PER_ROW, n_rungs).
    leads_after = np.transpose(leads_by_rung)[move_table]
    keys = np.transpose(keys_by_rung)[move_table]
    keys[move_table < 0] = 0  # the key of a move that changes nothing, so it is never tried

    def variants(rows: np.ndarray, k: np.ndarray, rung: np.ndarray) -> np.ndarray:
        """Return each of these rows after its k-th move, taken as far as its rung."""
        return menu.points(batch, moves.take(move_table[rows, k]), most=LADDER[rung])

    def flips(rows: np.ndarray, k: np.ndarray, rung: np.ndarray) -> np.ndarray:
        return batch.gets_other_label(variants(rows, k, rung), source=rows)

    margins = label_margins(student.blended_scores(batch.codes), batch.labels)
    # Where each move's column stands in the user's table, which breaks ties.
    table_positions = batch.reference.schema.places[moves.column[move_table]]
    # For each solved row: its move, a rung that falls short or else -1, and one that flips.
    solved, best_k, short_rung, flip_rung = cheapest_flips(
        margins, leads_after, keys, table_positions, flips
    )
    # For each row, the furthest point that keeps its label, and the nearest that loses it.
    inner = batch.codes.copy()
    outer = batch.codes.copy()
    outer[solved] = variants(solved, best_k, flip_rung)
    short_points = variants(solved, best_k, short_rung)
    inner[solved] = np.where(short_rung[:, None] < 0, inner[solved], short_points)

    # For the rows that no single move has flipped, combine the best move of each column.
    is_best_of_column = _ranks_in_column(moves) == 0
    to_combine = moves.take(is_best_of_column & ~np.isin(moves.row, solved))
    _combine(batch, menu, to_combine, result=outer)
    unsolved = np.flatnonzero(~differs(batch.codes, outer).any(axis=1))
    if len(unsolved):
        outer[unsolved] = fallback(batch.take(unsolved))

    outer = drop_needless(batch, batch.gets_other_label, outer)
    # Only a changed number with values in between can be shortened. In any other cell both
    # ends of the bisection get the same value.
    can_shorten = menu.is_graded & differs(batch.codes, outer)
    return _tighten(batch, inner=np.where(can_shorten, inner, outer), outer=outer)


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
        n_changes = changed.sum(axis=1, keepdims=True)
        shrunk = np.zeros(len(points), dtype=bool)
        # A lone change must stay, and a point with very many would cost too many queries.
        may_shrink = (n_changes > 1) & (n_changes <= _MAX_UNDOS)
        # The turn on which each changed unit is undone, counted from 1. A 0 means never.
        turns = np.cumsum(changed, axis=1) * changed * may_shrink
        for turn in range(1, turns.max() + 1):
            among_pending, units = np.nonzero(turns == turn)
            indices = pending[among_pending]
            in_unit = leader == units[:, None]
            undone = np.where(in_unit, batch.codes[indices], points[indices])
            # Only the user's `derived` and `valid` functions need to be applied again.
            trial = batch.legalise_projected(undone, indices)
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
    is_changed = differs(batch.codes, points) & ~domain.fixed  # derived ones count as fixed
    # `by_unit` sums a link's columns into its leader.
    return domain.by_unit(is_changed.astype(int)) > 0


def _ranks_in_column(moves: Moves) -> np.ndarray:
    """Return, for each move, how many earlier moves have the same row and column."""
    return pd.Series(moves.row).groupby([moves.row, moves.column]).cumcount().to_numpy()


def _combine(batch: Batch, menu: Menu, moves: Moves, result: np.ndarray) -> None:
    """Make ever more of each row's moves at once, until the label flips.

    `moves` is sorted by row, with each row's best move first. A row's first flipping point
    is written to `result`, of shape (n_rows, n_columns). Other rows there stay as they are.
    """
    points = batch.codes.copy()
    after_one_move = menu.points(batch, moves)
    ranks = positions_within_groups(moves.row)  # 0 for each row's best move
    changed = differs(after_one_move, batch.codes[moves.row])
    pending = np.unique(moves.row)
    for n_together in _TOGETHER:
        # Copy into each row's point the cells that its best `n_together` moves change.
        is_made = ranks < n_together
        move_indices, columns = np.nonzero(changed & is_made[:, None])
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
        is_loose = np.abs(gaps) > _TOLERANCE * np.abs(changes)
        rows = np.flatnonzero(is_loose.any(axis=1))
        middle = (outer - gaps / 2)[rows]
        rounded = _round_outward(batch.codes[rows], middle, batch.reference.scale)
        # A cell with no gap is not bisected, and keeps its value. But in a link it goes
        # back to the row's value, so that `legalise` picks the combination that fits the
        # link's bisected number.
        not_bisected = np.where(batch.reference.domain.linked, batch.codes[rows], middle)
        trial = batch.legalise(np.where(gaps[rows] == 0, not_bisected, rounded), rows)
        flips = batch.gets_other_label(trial, rows)
        outer[rows[flips]] = trial[flips]
        inner[rows[~flips]] = middle[~flips]
    return outer


def _difference(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return `end - start`, or 0 where either is missing or infinite."""
    is_finite = np.isfinite(start) & np.isfinite(end)
    return np.subtract(end, start, out=np.zeros_like(end), where=is_finite)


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
    scale = batch.reference.scale  # each column's standard deviation
    is_free_number = ~(domain.fixed | domain.linked | domain.categorical)
    moved = differs(origin, points) & is_free_number
    pending = np.flatnonzero(moved.any(axis=1))
    after = points.copy()
    # Round away from the row first, with side 1, since a larger change is likelier to hold.
    for finer, side in itertools.product(_FINER_DIGITS, (1, -1)):
        rounded = _round_outward(origin[pending], points[pending], scale, finer, side)
        trial = batch.legalise(np.where(moved[pending], rounded, points[pending]), pending)
        # Ask only about the roundings that undo no change.
        is_undone = moved[pending] & ~differs(trial, origin[pending])
        is_asked = ~is_undone.any(axis=1)
        is_done = np.zeros(len(pending), dtype=bool)
        if is_asked.any():
            is_done[is_asked] = holds(trial[is_asked], pending[is_asked])
        after[pending[is_done]] = trial[is_done]
        pending = pending[~is_done]

    # Round the row's own value too, to the decimals that show two digits of the change.
    # Where the change has no size, a hundredth of the column's scale stands in.
    change = np.abs(_difference(origin, after))
    magnitude = np.where(change != 0, change, scale / 100)
    decimals = 1 - np.floor(np.log10(magnitude)).astype(int)
    is_continuous = domain.grid == 0  # integers, cents and the like are round already
    before = _round(origin, decimals.clip(min=0), where=moved & is_continuous)
    return before, after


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
    return _round(values + nudge, decimals, where=differs(origin, values))


def _round(values: np.ndarray, decimals: np.ndarray, where: np.ndarray) -> np.ndarray:
    """Round the `where` cells, each to its own decimals."""
    # Python's round gives the float that prints with those decimals; numpy's may not.
    result = values.copy()
    result[where] = list(map(round, values[where].tolist(), decimals[where].tolist()))
    return result + 0.0  # this turns -0.0 into 0.0
