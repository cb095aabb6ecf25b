"""Paths that change one column at a time: how they are laid, and bisected all at once.

A path starts at a row, its *source*, and ends at an *anchor*: a stored point with another
label. It makes one *move* per column, in an order of priority. Somewhere along it the label
changes, and bisection finds where. Arrays with an entry per path may be numpy's or torch's,
and `xp` is their module.
"""

from collections.abc import Callable
from types import ModuleType

import numpy as np

from .._imitation._batch import Batch
from .._imitation._domain import Domain, snap
from .._imitation._view import StudentView
from .._table._hashing import uniform
from .._utils._arrays import copy_to_device, match_device, positions_within_groups, to_numpy
from .._utils._types import Array

_LEAST_GUESS = 0.1

_MAX_SMALL_MOVES = 32
# How many random anchors lend their most helpful values to each retry. The last retry
# takes one anchor whole, in case the student is wrong about what helps.
_DONORS = (4, 32, 0)


class Bisection:
    """Narrows each path down to where `judge` first says yes. It says so at the end.

    A path's parameter is the cost of the full moves so far, plus a share of the next.
    `best` holds each path's earliest point with a yes.
    """

    def __init__(
        self,
        view: StudentView,
        domain: Domain,
        judge: Callable[[Array, Array], Array],
        source: Array,
        ends: Array,
        costs: Array,
        priorities: Array,
        steps_left: Array,
    ) -> None:
        xp = self.xp = view.xp
        self.view = view
        self.domain = copy_to_device(domain, ends)
        self.judge = judge
        self.source = source
        self.ends = ends
        self.costs = costs
        self.steps_left = steps_left
        # Each path's columns in the order of their moves, and the place where each
        # finishes.
        self.order = xp.argsort(
            xp.where(costs > 0, -priorities, xp.inf), axis=1, stable=True
        )
        in_order = match_device(np.arange(ends.shape[0]), ends)[:, None], self.order
        self.finish = xp.empty_like(costs)
        self.finish[in_order] = xp.cumulative_sum(costs[in_order], axis=1)
        # The label changes between these two places.
        self.high = xp.max(self.finish, axis=1)
        self.low = xp.zeros_like(self.high)
        self.linked = match_device(domain.linked, ends) if domain.links else None
        self.best = xp.asarray(ends, copy=True)
        self.spare = xp.zeros_like(steps_left)  # steps that a path gains at its first yes

    def run(self) -> Array:
        """Take every step that is left, and return each path's best point."""
        while (paths := self.xp.nonzero(self.steps_left > 0)[0]).shape[0]:
            self.step(paths)
        return self.best

    def step(self, paths: Array) -> tuple[Array, Array]:
        """Judge the middle of these paths' brackets. Return the points and the verdicts."""
        xp = self.xp
        low = self.low[paths]
        high = self.high[paths]
        points, since, until = self._points(paths, self._middle(paths, low, high))
        yes = self.judge(points, self.source[paths])
        self.best[paths[yes]] = points[yes]
        self.low[paths] = low = xp.where(yes, low, until)
        self.high[paths] = high = xp.where(yes, since, high)
        self.steps_left[paths[yes]] += self.spare[paths[yes]]
        self.spare[paths[yes]] = 0
        is_open = high - low > 1e-9 * high
        self.steps_left[paths] = xp.where(is_open, self.steps_left[paths] - 1, 0)
        return points, yes

    def _middle(self, paths: Array, low: Array, high: Array) -> Array:
        """Return the next point to try between `low` and `high`.

        The boundary is likely near its estimated distance. So this is the harmonic mean
        of the ends, each offset by that estimate, which lies nearer to `low`.
        """
        if self.view.estimates is None:
            return (low + high) / 2
        guess = self.view.estimates[self.source[paths]] + _LEAST_GUESS
        return 2 / (1 / (low + guess) + 1 / (high + guess)) - guess

    def _points(self, paths: Array, at: Array) -> tuple[Array, Array, Array]:
        """Return the point `at` a place on each path, and the stretch that gives that
        point.

        The moves that finish before that place are made in full. The next one is made in
        part if it is a number's, and otherwise in full. Rounding gives a whole stretch of
        the path the same point, so the bisection can skip all of it.
        """
        xp = self.xp
        domain = self.domain
        done = self.finish[paths] <= at[:, None]
        moved = done if self.linked is None else done[:, domain.leader]
        points = xp.where(moved, self.ends[paths], self.view.rows[self.source[paths]])

        # The move that is under way.
        column = self.order[paths, xp.clip(xp.sum(done, axis=1), 0, done.shape[1] - 1)]
        cell = match_device(np.arange(paths.shape[0]), points), column
        before = points[cell]
        after = self.ends[paths, column]
        cost = self.costs[paths, column]
        finish = self.finish[paths, column]
        start = finish - cost
        jumps = self.view.jumps(before, after, column)
        if self.linked is not None:  # a link's columns jump together
            jumps = jumps | self.linked[column]
            points = xp.where(domain.leader == column[:, None], self.ends[paths], points)

        # Slide a number by its share of the move. A jump gets harmless stand-ins.
        origin = xp.where(jumps, 0.0, before)
        span = xp.where(
            jumps | (before == after), 1.0, xp.where(jumps, 1.0, after) - origin
        )
        grid = domain.grid[column]
        limits = (domain.low[column], domain.high[column])
        wanted = origin + span * (at - start) / xp.where(cost > 0, cost, 1.0)
        value = snap(wanted, grid, domain.single_precision[column], *limits)
        # Rounding must not lead backwards from a value that is off the grid.
        progress = (value - origin) / span
        points[cell] = xp.where(jumps, after, xp.where(progress > 0, value, before))

        # The places that round to the same value.
        half_step = 0.5 / xp.where(grid > 0, grid, xp.inf) / xp.abs(span)
        since = xp.where(
            jumps, start, start + cost * xp.clip(progress - half_step, 0.0, 1.0)
        )
        until = xp.where(
            jumps, finish, start + cost * xp.clip(progress + half_step, 0.0, 1.0)
        )
        return points, xp.minimum(since, at), xp.maximum(until, at)


def plan_paths(
    batch: Batch,
    view: StudentView,
    judge: Callable[[Array, Array], Array],
    source: Array,
    anchors: Array,
    steps_left: Array,
    *,
    ends_are_known: bool,
    is_guided: bool = False,
) -> Bisection:
    """Lay a path from each `source` row to its anchor, and drop those that lead nowhere."""
    if ends_are_known:
        ends = view.anchors.codes[anchors]
        cells = view.anchor_cells(anchors)
    else:
        least = int(steps_left[-1]) if len(source) else 1
        n_attempts = max(least if is_guided else least // 2, 1)
        ends, reached, spent = find_ends(batch, view, judge, source, anchors, n_attempts)
        source = source[reached]
        anchors = anchors[reached]
        ends = ends[reached]
        steps_left = (steps_left - spent)[reached]
        cells = view.slots.locate(ends)
    by_unit = batch.reference.domain.by_unit
    costs = by_unit(view.costs(ends, source, cells))
    gains = by_unit(view.gains(cells, source, anchors))
    priorities = _priorities(view.xp, source, costs, gains)
    search = Bisection(
        view, batch.reference.domain, judge, source, ends, costs, priorities, steps_left
    )
    search.spare += is_guided
    return search


def _priorities(xp: ModuleType, source: Array, costs: Array, gains: Array) -> Array:
    """Order the moves of each path. A row's paths take turns among three orders.

    Largest gain first gives short reasons. Smallest first does not overshoot at a
    tree's steps, and suits models that average many columns. Best value for cost
    follows a curved boundary.
    """
    turn = positions_within_groups(source)[:, None]
    # Only among the best moves: on a wide table, the idle ones would swamp the distance.
    least = 0.0
    if gains.shape[1] > _MAX_SMALL_MOVES:
        least = xp.clip(xp.sort(gains, axis=1)[:, -_MAX_SMALL_MOVES - 1, None], 0.0, None)
    smallest_first = xp.where(gains > least, 1 / (1 + xp.abs(gains)), gains - least)
    best_value = xp.where(turn % 4 == 2, gains / (costs + 0.02), gains)
    return xp.where(turn % 2 == 1, smallest_first, best_value)


def find_ends(
    batch: Batch,
    view: StudentView,
    judge: Callable[[Array, Array], Array],
    source: Array,
    anchors: Array,
    n_attempts: int,
) -> tuple[Array, Array, Array]:
    """Return legal ends, which of them `judge` approves, and the queries spent on each.

    Constraints can keep a path from reaching its anchor, and the nearest legal point may
    have the row's own label. Such a path tries again, with the most helpful values of other
    anchors.
    """
    xp = view.xp
    ends = _legal(batch, view.anchors.codes[anchors], source)
    reached = judge(ends, source)
    spent = xp.ones_like(source)
    rows = to_numpy(source)
    turn = positions_within_groups(rows)
    for attempt, n_donors in enumerate(_DONORS[: n_attempts - 1]):
        paths = np.flatnonzero(~to_numpy(reached))
        if not len(paths):
            break
        hashes = batch.hashes[rows[paths]] + turn[paths].astype(np.uint64)
        draws = uniform(hashes, attempt, max(n_donors, 1)) * len(view.anchors.codes)
        paths = match_device(paths, source)
        donors = match_device(draws.astype(np.int64).T.copy(), source)
        sources = source[paths]
        if n_donors:
            best = view.rows[sources]
            best_gains = xp.zeros_like(ends[paths])
            for donor in donors:
                offer = _legal(batch, view.anchors.codes[donor], sources)
                gains = view.gains(view.slots.locate(offer), sources, anchors[paths])
                best = xp.where(gains > best_gains, offer, best)
                best_gains = xp.maximum(gains, best_gains)
        else:
            best = _legal(batch, view.anchors.codes[donors[0]], sources)
        best = _legal(batch, best, sources)
        ends[paths] = best
        reached[paths] = judge(best, sources)
        spent[paths] += 1
    return ends, reached, spent


def _legal(batch: Batch, points: Array, source: Array) -> Array:
    return match_device(batch.legalise(to_numpy(points), to_numpy(source)), points)
