"""Choose the change to show: single, sustained, small and rounded, where that will do."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import pandas as pd

from .._reference._batch import Batch
from .._student._student import Student
from .._table._encoded import differs
from .._utils._arrays import positions_within_groups
from ._moves import Menu, Moves

# Says which variants of which rows have the property that a reason must keep.
Test: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]

_FAVOURITES = 3  # the student's best moves, which are tried first
_MOVES = 28  # the most that are tried for one row
_MOVES_PER_COLUMN = 3
# The costs that are told apart.
_LADDER = (0.7, 0.42, 0.25, 0.14, 0.075, 0.04, 0.02, 0.008)
_TOGETHER = (2, 3, 4, 6, 8, 12, 16)
_HALVINGS = 5
_MAX_UNDOS = 64
_DIGITS_OF_CHANGE = (2, 3, 4, 6)
_COARSEST_STEP = 0.15  # as a share of the column's scale


def choose_changes(
    batch: Batch, menu: Menu, student: Student, fallback: Callable[[Batch], np.ndarray]
) -> np.ndarray:
    """Return a variant of each row that gets another label, or else the row itself.

    `fallback` searches for the rows that no few moves flip.
    """
    moves = menu.promising(batch, student)
    moves = moves.take(_turns(moves) < _MOVES_PER_COLUMN)
    places = positions_within_groups(moves.row)

    # The student's favourites set the cost to beat. One query then tells if another move
    # can, so the choice owes little to the student.
    is_favourite = places < _FAVOURITES
    costs = _smallest_single(batch, menu, moves.take(is_favourite))[2][moves.row]
    tried = np.flatnonzero(~is_favourite & (places < _MOVES))
    points = menu.points(batch, moves.take(tried), np.minimum(costs[tried], 1))
    tried = tried[batch.gets_other_label(points, moves.row[tried])]
    finalists = moves.take(np.union1d(np.flatnonzero(is_favourite), tried))
    inner, outer, costs = _smallest_single(batch, menu, finalists)

    _combine(batch, menu, moves.take((_turns(moves) == 0) & (costs[moves.row] > 1)), outer)
    if len(rows := np.flatnonzero(~differs(batch.codes, outer).any(axis=1))):
        outer[rows] = fallback(batch.take(rows))
    outer = drop_needless(batch, batch.gets_other_label, outer)
    slides = (menu.slides | menu.drives) & np.isfinite(batch.codes) & np.isfinite(outer)
    inner = np.where(slides, inner, outer)
    return _tighten(batch, inner, outer, menu.follows)


def drop_needless(batch: Batch, holds: Test, points: np.ndarray) -> np.ndarray:
    """Undo each change in turn where the point `holds` without it, until none can go."""
    points, rows = points.copy(), np.arange(len(points))
    leader = batch.reference.domain.leader
    while len(rows):
        changed = changed_units(batch, points)[rows]
        counts = changed.sum(axis=1, keepdims=True)
        shrunk = np.zeros(len(points), dtype=bool)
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
            points[indices[kept]], shrunk[indices[kept]] = trial[kept], True
        rows = np.flatnonzero(shrunk)
    return points


def changed_units(batch: Batch, points: np.ndarray) -> np.ndarray:
    """Mark the leader of each unit that has changed. A derived column only follows."""
    domain = batch.reference.domain
    return domain.by_unit((differs(batch.codes, points) & ~domain.fixed).astype(int)) > 0


def _turns(moves: Moves) -> np.ndarray:
    """Number the moves of each column of each row from 0."""
    return pd.Series(moves.row).groupby([moves.row, moves.column]).cumcount().to_numpy()


def _smallest_single(batch: Batch, menu: Menu, moves: Moves) -> tuple[np.ndarray, ...]:
    """Return, by row, a point on either side of its cheapest flip, and that flip's cost.

    A number must flip at the end of its range, and on every rung of the way back. So a
    flip at one of a tree's bumps is never met. Without a flip, the cost is infinite.
    """
    outer = menu.points(batch, moves)
    flips = batch.gets_other_label(outer, moves.row)
    moves, outer = moves.take(flips), outer[flips]
    inner, rungs = batch.codes[moves.row], np.zeros(len(outer), dtype=int)
    going = np.arange(len(outer))
    for pair in zip(_LADDER[::2], _LADDER[1::2], strict=True):  # two rungs to a call
        both = moves.take(np.tile(going, 2))
        trials = menu.points(batch, both, np.repeat(pair, len(going)))
        answers = batch.gets_other_label(trials, both.row)
        goes_on = np.ones(len(going), bool)
        for trial, flips in zip(np.split(trials, 2), np.split(answers, 2), strict=True):
            inner[going[goes_on & ~flips]] = trial[goes_on & ~flips]
            goes_on &= flips
            outer[going[goes_on]] = trial[goes_on]
            rungs[going[goes_on]] += 1
        going = going[goes_on]
    places = batch.reference.schema.places[moves.column]
    order = np.lexsort(
        [menu.rarities[moves.offer, moves.column], places, -rungs, moves.row]
    )
    best = order[positions_within_groups(moves.row[order]) == 0]
    rows = moves.row[best]
    result = (batch.codes.copy(), batch.codes.copy(), np.full(len(batch.codes), np.inf))
    for whole, part in zip(
        result, (inner, outer, np.array([1, *_LADDER])[rungs]), strict=True
    ):
        whole[rows] = part[best]
    return result


def _combine(batch: Batch, menu: Menu, moves: Moves, result: np.ndarray) -> None:
    """Make ever more of each row's best moves, and put the first flips in `result`."""
    points, turns = batch.codes.copy(), positions_within_groups(moves.row)
    open_rows = np.unique(moves.row)
    for turn in range(_TOGETHER[-1]):
        this_turn = moves.take((turns == turn) & np.isin(moves.row, open_rows))
        single = menu.points(batch, this_turn)
        points[this_turn.row] = np.where(
            differs(single, batch.codes[this_turn.row]), single, points[this_turn.row]
        )
        if turn + 1 in _TOGETHER:
            trial = batch.legalise(points[open_rows], open_rows)
            flips = batch.gets_other_label(trial, open_rows)
            result[open_rows[flips]], open_rows = trial[flips], open_rows[~flips]


def _tighten(
    batch: Batch, inner: np.ndarray, outer: np.ndarray, follows: np.ndarray
) -> np.ndarray:
    """Bisect from points that do not flip toward those that do."""
    rows = np.flatnonzero(differs(inner, outer).any(axis=1))
    for _ in range(_HALVINGS):
        low, high = inner[rows], outer[rows]
        middle = np.where(differs(low, high), low / 2 + high / 2, high)
        middle = batch.legalise(np.where(follows, batch.codes[rows], middle), rows)
        flips = batch.gets_other_label(middle, rows)
        outer[rows[flips]] = middle[flips]
        inner[rows[~flips]] = (low / 2 + high / 2)[~flips]
    return outer


def round_for_people(
    holds: Test, batch: Batch, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and their points with as few digits as `holds` allows."""
    domain, origin = batch.reference.domain, batch.codes
    points, is_coarse = _coarsen(holds, batch, points)
    with np.errstate(invalid="ignore"):
        change = points - origin
    loose = (domain.grid == 0) & differs(origin, points) & np.isfinite(points)
    loose &= ~(domain.fixed | domain.linked)
    # A value that fills a gap has no change to go by, so the column's scale serves.
    size = np.where(np.isfinite(change) & loose, np.abs(change), batch.reference.scale)
    scale_decimals = np.maximum(3 - np.floor(np.log10(size)).astype(int), 0)
    leaves = (domain.grid == 0) & np.isfinite(origin) & ~np.isfinite(points)
    before, after = _round(origin, scale_decimals, leaves, origin), points.copy()
    before = _round(
        origin, np.maximum(scale_decimals - 2, 0), loose & is_coarse[:, None], before
    )
    rows = np.flatnonzero(loose.any(axis=1) & ~is_coarse)
    for digits in _DIGITS_OF_CHANGE:
        decimals = (digits - 1 - np.floor(np.log10(size[rows]))).astype(int)
        for direction in (1, -1):  # away from the row first: that side has the label
            nudge = direction * np.sign(np.nan_to_num(change[rows])) * 0.5 * 10.0**-decimals
            trial = _round(points[rows] + nudge, decimals, loose[rows], points[rows])
            trial = batch.legalise(trial, rows)
            done = holds(trial, rows) if len(rows) else np.zeros(0, dtype=bool)
            after[rows[done]] = trial[done]
            finished = rows[done]
            before[finished] = _round(
                origin[finished],
                np.maximum(decimals[done], 0),
                loose[finished],
                before[finished],
            )
            rows, decimals = rows[~done], decimals[~done]
    return before, after


def _coarsen(
    holds: Test, batch: Batch, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Go on to the next round number, as from 5,044 to 5,100. Say where that holds."""
    domain, origin = batch.reference.domain, batch.codes
    moved = differs(origin, points) & np.isfinite(origin) & np.isfinite(points)
    moved &= ~(domain.fixed | domain.linked | domain.categorical)
    change = np.where(moved, points, 0) - np.where(moved, origin, 0)
    step = np.maximum(_COARSEST_STEP * batch.reference.scale, np.abs(change) / 10)
    decimals = -np.floor(np.log10(step)).astype(int)
    moved &= 10.0**-decimals > domain.grid
    rows = np.flatnonzero(moved.any(axis=1))
    rounded = _round(
        points + np.sign(change) * 0.4999 * 10.0**-decimals, decimals, moved, points
    )
    trial = batch.legalise(rounded[rows], rows)
    is_coarse = np.zeros(len(points), dtype=bool)
    if len(rows):
        is_coarse[rows] = holds(trial, rows) & ~(
            differs(trial, rounded[rows]) & moved[rows]
        ).any(axis=1)
    points = points.copy()
    points[is_coarse] = trial[is_coarse[rows]]
    return points, is_coarse


def _round(
    values: np.ndarray, decimals: np.ndarray, where: np.ndarray, otherwise: np.ndarray
) -> np.ndarray:
    """Round the `where` cells to their own decimals, and take `otherwise` elsewhere."""
    # Python's round gives the float that prints with those decimals; numpy's may not.
    result = otherwise.copy()
    result[where] = list(map(round, values[where].tolist(), decimals[where].tolist()))
    return result + 0.0  # no negative zero
