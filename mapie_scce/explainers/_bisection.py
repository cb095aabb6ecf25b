"""Paths that change one column at a time, and bisection along all of them at once."""

from collections.abc import Callable

import numpy as np

from .._reference._domain import Domain, snap
from .._student._view import StudentView
from .._utils._arrays import copy_to_device, match_device
from .._utils._types import Array

_LEAST_GUESS = 0.1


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
        self.view, self.domain, self.judge = view, copy_to_device(domain, ends), judge
        self.source = source
        self.ends = ends
        self.costs = costs
        self.steps_left = steps_left
        self.order = xp.argsort(
            xp.where(costs > 0, -priorities, xp.inf), axis=1, stable=True
        )
        in_order = match_device(np.arange(ends.shape[0]), ends)[:, None], self.order
        self.finish = xp.empty_like(costs)
        self.finish[in_order] = xp.cumulative_sum(costs[in_order], axis=1)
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
        low, high = self.low[paths], self.high[paths]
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
        """Return the points, and the stretch of each path that gives the same point."""
        xp, domain = self.xp, self.domain
        done = self.finish[paths] <= at[:, None]
        moved = done if self.linked is None else done[:, domain.leader]
        points = xp.where(moved, self.ends[paths], self.view.rows[self.source[paths]])
        column = self.order[paths, xp.clip(xp.sum(done, axis=1), 0, done.shape[1] - 1)]
        cell = match_device(np.arange(paths.shape[0]), points), column
        before, after = points[cell], self.ends[paths, column]
        cost, finish = self.costs[paths, column], self.finish[paths, column]
        start, jumps = finish - cost, self.view.jumps(before, after, column)
        if self.linked is not None:  # a link's columns jump together
            jumps = jumps | self.linked[column]
            points = xp.where(domain.leader == column[:, None], self.ends[paths], points)
        origin = xp.where(jumps, 0.0, before)
        span = xp.where(
            jumps | (before == after), 1.0, xp.where(jumps, 1.0, after) - origin
        )
        grid, limits = domain.grid[column], (domain.low[column], domain.high[column])
        wanted = origin + span * (at - start) / xp.where(cost > 0, cost, 1.0)
        value = snap(wanted, grid, domain.single_precision[column], *limits)
        # Rounding must not lead backwards from a value that is off the grid.
        progress = (value - origin) / span
        points[cell] = xp.where(jumps, after, xp.where(progress > 0, value, before))
        half_step = 0.5 / xp.where(grid > 0, grid, xp.inf) / xp.abs(span)
        since = xp.where(
            jumps, start, start + cost * xp.clip(progress - half_step, 0.0, 1.0)
        )
        until = xp.where(
            jumps, finish, start + cost * xp.clip(progress + half_step, 0.0, 1.0)
        )
        return points, xp.minimum(since, at), xp.maximum(until, at)
