"""Choose the change to show: single, sustained, small and rounded, where that will do.

`Menu` offers the moves, `choose_changes` picks those that alter a label, and
`find_way_out` those that get a rejected row an answer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from .._imitation._batch import ANY_OTHER, Batch
from .._imitation._reference import Reference
from .._imitation._student import Student, leads_of
from .._imitation._view import StudentView
from .._table._encoded import differs
from .._utils._arrays import least_per_group, positions_within_groups
from ..explainers._distances import Distance
from ..explainers._paths import Bisection, plan_paths

_QUANTILES = 40  # few, so that a small shift owes little to the sample
_MAX_OFFERS = 24  # values of a category or a link
_SHORTLIST = 32
# A number is offered its two ends, and to fill a gap also its quartiles.
_NUMBER_OFFERS = np.array([0, 1, 0.5, 0.25, 0.75])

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

_PATHS_PER_CLASS = 3
_STEPS = 7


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
        domain, codes = reference.domain, reference.codes
        self.domain, self.slides = domain, ~(domain.categorical | domain.linked)
        finite = np.isfinite(codes)
        ordered = np.sort(np.where(finite, codes, np.nan), axis=0)
        counts = finite.sum(axis=0)
        places = np.linspace(0, 1, _QUANTILES + 1)[:, None] * np.maximum(counts - 1, 0)
        self.quantiles = np.take_along_axis(ordered, places.round().astype(int), axis=0)
        span = self.quantiles[-1 - _QUANTILES // 10] - self.quantiles[_QUANTILES // 10]
        self.strides = np.where(span > 0, span / 2, np.inf)
        self.offers, self.rarities = np.full((2, _MAX_OFFERS, codes.shape[1]), np.nan)
        for_numbers = slice(len(_NUMBER_OFFERS))
        self.offers[for_numbers] = self.quantiles[(_NUMBER_OFFERS * _QUANTILES).astype(int)]
        self.rarities[for_numbers, self.slides] = (
            0.75 + np.abs(_NUMBER_OFFERS - 0.5)[:, None] / 2
        )
        for j in np.flatnonzero(~self.slides & ~domain.linked & ~domain.fixed):
            counts = np.bincount(codes[finite[:, j], j].astype(int))
            levels = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
            levels = levels[np.isin(levels, domain.allowed.get(int(j), levels))]
            self._offer([j], levels[:, None], counts[levels] / len(codes))
        # A link's finest number can be bisected, with its other columns following.
        self.drives, self.follows = np.zeros((2, codes.shape[1]), dtype=bool)
        for link in domain.links:
            self._offer(link.columns, link.combinations, link.shares)
            sizes = [len(np.unique(column)) for column in link.combinations.T]
            sizes = np.where(domain.categorical[link.columns], 0, sizes).tolist()
            if max(sizes) > 2:
                self.drives[link.columns[np.argmax(sizes)]] = True
                self.follows[link.columns] = ~self.drives[link.columns]

    def _offer(self, columns: Any, values: np.ndarray, shares: np.ndarray) -> None:
        """Offer the commonest values of a category or a link."""
        count = min(len(values), _MAX_OFFERS)
        self.offers[:count, columns] = values[:count]
        self.rarities[:count, columns[0]] = 1 - shares[:count]

    def is_slide(self, batch: Batch, moves: Moves) -> np.ndarray:
        """Say which moves can stop part of the way."""
        return self.slides[moves.column] & np.isfinite(batch.codes[moves.row, moves.column])

    def points(self, batch: Batch, moves: Moves, most: Any = 1.0) -> np.ndarray:
        """Return the rows after moves of at most this cost. A dearer jump is not made."""
        points, most = batch.codes[moves.row], np.broadcast_to(most, moves.row.shape)
        slides = self.is_slide(batch, moves)
        jumps = np.flatnonzero(~slides & (self.rarities[moves.offer, moves.column] <= most))
        in_unit = self.domain.leader == moves.column[jumps, None]
        points[jumps] = np.where(in_unit, self.offers[moves.offer[jumps]], points[jumps])
        at, (_, column, offer) = np.flatnonzero(slides), moves.take(slides)
        current, rises = points[at, column], offer == 1
        rank = self._rank(current, column) + np.where(rises, 1, -1) * most[at] * _QUANTILES
        rank = np.clip(rank, 0, _QUANTILES)
        below, above = (
            self.quantiles[f(rank).astype(int), column] for f in (np.floor, np.ceil)
        )
        reach = np.where(most[at] < 1, most[at] * self.strides[column], np.inf)
        value = np.clip(
            below + rank % 1 * (above - below), current - reach, current + reach
        )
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
        """Return each row's likeliest moves toward another label, the best first."""
        moves = self._shortlist(batch, student)
        gains = np.full(len(moves.row), -np.inf)
        size = max(2**21 // batch.codes.shape[1], 1)
        for block in gen_batches(len(gains), size) if len(gains) else ():
            points, rows = self.points(batch, moves.take(block)), moves.row[block]
            leads = leads_of(student.blended_scores(points), batch.labels[rows])
            is_change = differs(points, batch.codes[rows]).any(axis=1)
            gains[block] = np.where(is_change, -leads, -np.inf)
        order = np.lexsort([-gains, moves.row])
        return moves.take(order[gains[order] > -np.inf])

    def _shortlist(self, batch: Batch, student: Student) -> Moves:
        """Judge all columns at once, by the student's slopes at each row."""
        view = StudentView(student, batch.codes, batch.labels, ANY_OTHER)
        n, d = batch.codes.shape
        rows, parts = np.arange(n), []
        offered = ~np.isnan(self.rarities) & ~self.domain.fixed
        for m in np.flatnonzero(offered.any(axis=1)):
            available = offered[m] & ~(self.slides & np.isfinite(batch.codes) & (m >= 2))
            if not available.any():
                continue
            points = self.domain.project(
                batch.codes,
                np.where(available[:, self.domain.leader], self.offers[m], batch.codes),
            )
            gains = self.domain.by_unit(
                view.gains(view.slots.locate(points), rows, view.neighbours[:, 0])
            )
            gains[
                self.domain.by_unit(differs(points, batch.codes).astype(int)) == 0
            ] = -np.inf
            best = np.argsort(-gains, axis=1, kind="stable")[:, : min(_SHORTLIST, d)]
            parts.append(
                (np.take_along_axis(gains, best, axis=1), best, np.full_like(best, m))
            )
        if not parts:
            return Moves(rows[:0], rows[:0], rows[:0])
        gains, columns, offers = (np.hstack(part) for part in zip(*parts, strict=True))
        best = np.argsort(-gains, axis=1, kind="stable")[:, :_SHORTLIST]
        row, rank = np.nonzero(np.take_along_axis(gains, best, axis=1) > -np.inf)
        return Moves(row, columns[row, best[row, rank]], offers[row, best[row, rank]])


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


def find_way_out(
    distance: Distance,
    student: Student,
    batch: Batch,
    accepts: Test,
    rows: np.ndarray,
    kind: str,
) -> np.ndarray:
    """Return the batch's codes, with the change of this `kind` made in those `rows`."""
    points, sources = [batch.codes[:0]], [rows[:0]]
    # Deeper into the row's own class, and across the boundary into its rival.
    for toward_own in (True, False) if len(rows) else ():
        paths = _plan(student, batch, accepts, rows, toward_own)
        rejected = batch.codes[paths.source]
        while len(going := np.flatnonzero(paths.steps_left > 0)):
            probes, accepted = paths.step(going)
            rejected[going[~accepted]] = probes[~accepted]
        points.append(paths.best if kind == "acceptance" else rejected)
        sources.append(paths.source)
    found, source = np.vstack(points), np.concatenate(sources)
    found = batch.legalise_projected(found, source)
    distances = distance.measure(batch, found, source)
    chosen = least_per_group(distances if kind == "acceptance" else -distances, source, 1)
    result = batch.codes.copy()
    result[source[chosen]] = found[chosen]
    return drop_needless(batch, accepts, result) if kind == "acceptance" else result


def _plan(
    student: Student, batch: Batch, accepts: Test, rows: np.ndarray, toward_own: bool
) -> Bisection:
    """Lay paths from these rows toward their own class, or toward its rival."""
    view = StudentView(student, batch.codes, batch.labels, batch.target)
    if toward_own:
        view = StudentView(student, batch.codes, view.rivals, view.labels)
    anchors = view.neighbours[rows, :_PATHS_PER_CLASS].ravel()
    source = np.repeat(rows, _PATHS_PER_CLASS)
    return plan_paths(
        batch,
        view,
        accepts,
        source,
        anchors,
        np.full(len(source), _STEPS + 3),
        ends_are_known=False,
    )
