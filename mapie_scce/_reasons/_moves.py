"""The single changes on offer to a row, and the student's pick among them."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from .._reference._batch import ANY_OTHER, Batch
from .._reference._rows import Reference
from .._student._estimate import leads_of
from .._student._student import Student
from .._student._view import StudentView
from .._table._encoded import differs

_QUANTILES = 40  # few, so that a small shift owes little to the sample
_MAX_OFFERS = 24  # values of a category or a link
_SHORTLIST = 32
# A number is offered its two ends, and to fill a gap also its quartiles.
_NUMBER_OFFERS = np.array([0, 1, 0.5, 0.25, 0.75])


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
