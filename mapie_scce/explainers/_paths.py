"""Paths that change one column at a time: how they are laid, and bisected all at once.

A path starts at a row, its *source*, and ends at an *anchor*: a stored point with another
label. It makes one *move* per column, in an order of priority. Somewhere along it the label
changes, and bisection finds where. Other words used here:

- A *point* is a changed row, as one float per cell. It is *legal* if its columns can hold
  its values and it meets the user's constraints, which the `domain` holds.
- `judge(points, source)` asks the model, and says yes for each counterfactual.
- The *student* is a small imitation of the model, and `view` is its picture of each row. It
  gives each move a *cost*, which is its length by the learned distance, and a *gain*, which
  is how far it takes the row toward the other label.
- A *position* on a path is the cost of the moves so far, including a share of the one under
  way. A path's *bracket* is the two positions between which the label changes.
- *Linked* columns change together, in one move. Their first column, the *leader*, carries
  the cost and the gain of that move.

Arrays with an entry per path may be numpy's or torch's, and `xp` is their module.
`match_device(a, b)` converts `a` to the kind of array that `b` is.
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

# Added to the student's estimate of a distance, to keep it well above 0.
_ESTIMATE_OFFSET = 0.1
# A bracket is closed once its width is at most this share of its upper end.
_CLOSED_WIDTH = 1e-9
# Added to a cost before dividing by it, since an unchanged column costs 0.
_COST_OFFSET = 0.02
_MAX_SMALL_MOVES = 32
# How many random anchors lend their most helpful values to each retry. The last retry, with
# 0 donors, takes one anchor whole, in case the student is wrong about what helps.
_DONORS = (4, 32, 0)


class Bisection:
    """Narrows each path down to where `judge` first says yes.

    The end of every path must be a yes. `best` holds each path's earliest point with a yes
    so far.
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
        """Order each path's moves, the highest priority first, and open its bracket.

        `source` and `steps_left`, the queries that a path may spend, are (n_paths,).
        `ends`, `costs` and `priorities` are (n_paths, n_columns).
        """
        xp = self.xp = view.xp
        self.view = view
        self.domain = copy_to_device(domain, ends)
        self.judge = judge
        self.source = source
        self.ends = ends
        self.costs = costs
        self.steps_left = steps_left
        # Each path's columns in the order of their moves. Those with no cost come last.
        self.order = xp.argsort(
            xp.where(costs > 0, -priorities, xp.inf), axis=1, stable=True
        )
        # `finish[path, column]` is the position at which that column's move is complete.
        path_indices = match_device(np.arange(ends.shape[0]), ends)
        in_order = (path_indices[:, None], self.order)
        self.finish = xp.empty_like(costs)
        self.finish[in_order] = xp.cumulative_sum(costs[in_order], axis=1)
        # The bracket starts as the whole path.
        self.high = xp.max(self.finish, axis=1)
        self.low = xp.zeros_like(self.high)
        # A mask of the linked columns, or None if there are none.
        self.linked = match_device(domain.linked, ends) if domain.links else None
        self.best = xp.asarray(ends, copy=True)
        self.spare = xp.zeros_like(steps_left)  # steps that a path gains at its first yes

    def run(self) -> Array:
        """Take every step that is left, and return each path's best point."""
        while True:
            unfinished_paths = self.xp.nonzero(self.steps_left > 0)[0]
            if unfinished_paths.shape[0] == 0:
                return self.best
            self.step(unfinished_paths)

    def step(self, paths: Array) -> tuple[Array, Array]:
        """Judge one point inside the bracket of each of these paths, and narrow it.

        `paths` holds indices. Return the points, and a mask of those that got a yes.
        """
        xp = self.xp
        low = self.low[paths]
        high = self.high[paths]
        position = self._middle(paths, low, high)
        # All positions from `since` to `until` give the same point, and so the same answer.
        points, since, until = self._points(paths, position)
        yes = self.judge(points, self.source[paths])
        paths_with_yes = paths[yes]
        self.best[paths_with_yes] = points[yes]
        # After a yes the label changes before that stretch, and after a no beyond it.
        low = xp.where(yes, low, until)
        high = xp.where(yes, since, high)
        self.low[paths] = low
        self.high[paths] = high
        # A path gets its spare steps once, at its first yes.
        self.steps_left[paths_with_yes] += self.spare[paths_with_yes]
        self.spare[paths_with_yes] = 0
        # A path whose bracket has closed takes no more steps.
        is_open = high - low > _CLOSED_WIDTH * high
        self.steps_left[paths] = xp.where(is_open, self.steps_left[paths] - 1, 0)
        return points, yes

    def _middle(self, paths: Array, low: Array, high: Array) -> Array:
        """Return the next position to try between `low` and `high`, for each path.

        Plain bisection tries the midpoint. But the student may have an `estimate` of the
        row's distance to another label, and then it takes fewer steps to halve the *chance*
        of where the label changes than to halve the length. We take the chance that it
        changes beyond the position x to be

            estimate / (x + estimate)

        which is 1 at the row, and 1/2 at the estimate. So the two sides of x are equally
        likely where 1 / (x + estimate) is the mean of its values at `low` and at `high`.
        """
        if self.view.estimates is None:
            return (low + high) / 2
        estimate = self.view.estimates[self.source[paths]] + _ESTIMATE_OFFSET
        at_low = 1 / (low + estimate)
        at_high = 1 / (high + estimate)
        # Solve 1 / (x + estimate) = (at_low + at_high) / 2 for x.
        return 2 / (at_low + at_high) - estimate

    def _points(self, paths: Array, at: Array) -> tuple[Array, Array, Array]:
        """Return the point at the position `at` of each path, and two positions around it.

        The moves that finish before `at` are made in full. The next one is made in part if
        it is a number's, and otherwise in full, as a *jump*. After rounding, a whole
        stretch of the path gives the same point. The two positions are the ends of that
        stretch, so that the bisection can skip all of it. The points are (n_paths,
        n_columns).
        """
        xp = self.xp
        domain = self.domain
        is_finished = self.finish[paths] <= at[:, None]
        # A linked column has moved once its leader's move is finished.
        has_moved = is_finished if self.linked is None else is_finished[:, domain.leader]
        points = xp.where(has_moved, self.ends[paths], self.view.rows[self.source[paths]])

        # The move under way is the next in the path's order, or the last if all are made.
        n_finished = xp.sum(is_finished, axis=1)
        last_move = is_finished.shape[1] - 1
        column = self.order[paths, xp.clip(n_finished, 0, last_move)]
        point_indices = match_device(np.arange(paths.shape[0]), points)
        moving_cell = (point_indices, column)
        before = points[moving_cell]
        after = self.ends[paths, column]
        cost = self.costs[paths, column]
        finish = self.finish[paths, column]
        start = finish - cost
        jumps = self.view.jumps(before, after, column)
        if self.linked is not None:  # a link's columns jump together
            jumps = jumps | self.linked[column]
            points = xp.where(domain.leader == column[:, None], self.ends[paths], points)

        # Slide a number by its share of the move. For a jump, whose values may be NaN, an
        # origin of 0 and a span of 1 keep the unused arithmetic finite.
        origin = xp.where(jumps, 0.0, before)
        destination = xp.where(jumps, 1.0, after)
        span = xp.where(jumps | (before == after), 1.0, destination - origin)
        grid = domain.grid[column]  # values per unit: 1 for integers, 0 if continuous
        limits = (domain.low[column], domain.high[column])
        wanted = origin + span * (at - start) / xp.where(cost > 0, cost, 1.0)
        # `snap` rounds to the nearest value that the column can hold, within its limits.
        value = snap(wanted, grid, domain.single_precision[column], *limits)
        # Rounding must not lead backwards from a value that is off the grid.
        progress = (value - origin) / span
        forward_value = xp.where(progress > 0, value, before)
        points[moving_cell] = xp.where(jumps, after, forward_value)

        # The positions within half a grid step round to the same value. Like `progress`,
        # `half_step` is a share of the move.
        half_step = 0.5 / xp.where(grid > 0, grid, xp.inf) / xp.abs(span)
        since = xp.where(
            jumps, start, start + cost * xp.clip(progress - half_step, 0.0, 1.0)
        )
        until = xp.where(
            jumps, finish, start + cost * xp.clip(progress + half_step, 0.0, 1.0)
        )
        # The stretch must hold `at` itself, even where a limit has held the value back.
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
    """Lay a path from each `source` row to its anchor, and return their bisection.

    `source`, `anchors` and `steps_left` are (n_paths,): the index of the row, the index of
    the anchor, and the queries that the path may spend.

    With `ends_are_known`, each anchor is legal for its row and its label is known.
    Otherwise some queries go to finding a legal end with a yes, and a path with none is
    dropped. `is_guided` says that the student's estimates guide the bisection.
    """
    # `end_cells` locates the ends' values in the student's lookup tables.
    if ends_are_known:
        ends = view.anchors.codes[anchors]
        end_cells = view.anchor_cells(anchors)
    else:
        # The caller divides a row's steps among its paths, and gives the remainder to the
        # first ones. So the last path has the fewest.
        fewest_steps = int(steps_left[-1]) if len(source) else 1
        # Without guidance, at least half of the steps are kept for the bisection.
        steps_for_ends = fewest_steps if is_guided else fewest_steps // 2
        n_attempts = max(steps_for_ends, 1)
        ends, reached, spent = find_ends(batch, view, judge, source, anchors, n_attempts)
        source = source[reached]
        anchors = anchors[reached]
        ends = ends[reached]
        steps_left = (steps_left - spent)[reached]
        end_cells = view.slots.locate(ends)
    # `by_unit` adds up the entries of linked columns in their leader.
    by_unit = batch.reference.domain.by_unit
    costs = by_unit(view.costs(ends, source, end_cells))
    gains = by_unit(view.gains(end_cells, source, anchors))
    priorities = _priorities(view.xp, source, costs, gains)
    search = Bisection(
        view, batch.reference.domain, judge, source, ends, costs, priorities, steps_left
    )
    # The caller keeps back one query per path, to verify its end. A path with a yes no
    # longer needs it, so if guided, it gains that query as one more step.
    if is_guided:
        search.spare += 1
    return search


def _priorities(xp: ModuleType, source: Array, costs: Array, gains: Array) -> Array:
    """Return each move's priority, as (n_paths, n_columns). The highest is made first.

    A row's paths take turns among three orders. Path 0 makes the largest gain first, which
    gives short reasons. Paths 1 and 3 make the smallest gain first, which does not
    overshoot at a tree's steps, and suits models that average many columns. Path 2 makes
    the best gain for its cost first, which follows a curved boundary. Further paths repeat
    these four.
    """
    path_number = positions_within_groups(source)[:, None]
    # "Smallest first" applies only to the helpful moves with the largest gains, and the
    # rest come after them. On a wide table, the many moves that do almost nothing would
    # otherwise swamp the distance.
    gain_cutoff = 0.0
    if gains.shape[1] > _MAX_SMALL_MOVES:
        largest_left_out = xp.sort(gains, axis=1)[:, -_MAX_SMALL_MOVES - 1, None]
        gain_cutoff = xp.clip(largest_left_out, 0.0, None)
    # Above the cutoff the priority is positive, and falls as the gain grows. The other
    # moves get 0 or less, so they come afterwards, the largest gain first.
    smallest_first = xp.where(
        gains > gain_cutoff, 1 / (1 + xp.abs(gains)), gains - gain_cutoff
    )
    gain_per_cost = gains / (costs + _COST_OFFSET)
    for_even_paths = xp.where(path_number % 4 == 2, gain_per_cost, gains)
    return xp.where(path_number % 2 == 1, smallest_first, for_even_paths)


def find_ends(
    batch: Batch,
    view: StudentView,
    judge: Callable[[Array, Array], Array],
    source: Array,
    anchors: Array,
    n_attempts: int,
) -> tuple[Array, Array, Array]:
    """Return a legal end for each path, a mask of those with a yes, and the queries spent.

    Constraints can keep a path from reaching its anchor, and the nearest legal point may
    have the row's own label. Such a path tries again, up to `n_attempts` tries in all. A
    retry draws random anchors, the *donors*, and takes for each column the donated value
    with the largest gain.
    """
    xp = view.xp
    ends = _legal(batch, view.anchors.codes[anchors], source)
    reached = judge(ends, source)
    spent = xp.ones_like(source)
    source_numpy = to_numpy(source)
    path_number = positions_within_groups(source_numpy)
    for retry, n_donors in enumerate(_DONORS[: n_attempts - 1]):
        paths = np.flatnonzero(~to_numpy(reached))
        if not len(paths):
            break
        # Seed the draws by the row's values and the path, so other rows cannot affect them.
        hashes = batch.hashes[source_numpy[paths]] + path_number[paths].astype(np.uint64)
        draws = uniform(hashes, stream=retry, size=max(n_donors, 1))
        drawn_anchors = (draws * len(view.anchors.codes)).astype(np.int64)
        paths = match_device(paths, source)
        # Indices of anchors, as (n_draws, n_paths).
        donors = match_device(drawn_anchors.T.copy(), source)
        retry_source = source[paths]
        if n_donors:
            best = view.rows[retry_source]
            best_gains = xp.zeros_like(ends[paths])
            for donor in donors:
                offer = _legal(batch, view.anchors.codes[donor], retry_source)
                # Locate the values in the student's lookup tables, to read their gains.
                offer_cells = view.slots.locate(offer)
                gains = view.gains(offer_cells, retry_source, anchors[paths])
                best = xp.where(gains > best_gains, offer, best)
                best_gains = xp.maximum(gains, best_gains)
        else:
            # Take one random anchor whole, in case the student is wrong about the gains.
            best = _legal(batch, view.anchors.codes[donors[0]], retry_source)
        # A mixture of legal points need not be legal itself.
        best = _legal(batch, best, retry_source)
        ends[paths] = best
        reached[paths] = judge(best, retry_source)
        spent[paths] += 1
    return ends, reached, spent


def _legal(batch: Batch, points: Array, source: Array) -> Array:
    """Return the nearest legal points, as the same kind of array as `points`."""
    return match_device(batch.legalise(to_numpy(points), to_numpy(source)), points)
