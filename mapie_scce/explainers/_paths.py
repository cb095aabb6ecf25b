"""Lay a path from each row to an anchor, or to a legal end, and order its moves."""

from collections.abc import Callable
from types import ModuleType

import numpy as np

from .._reference._batch import Batch
from .._student._view import StudentView
from .._table._hashing import uniform
from .._utils._arrays import match_device, positions_within_groups, to_numpy
from .._utils._types import Array
from ._bisection import Bisection

_MAX_SMALL_MOVES = 32
# How many random anchors lend their most helpful values to each retry. The last retry
# takes one anchor whole, in case the student is wrong about what helps.
_DONORS = (4, 32, 0)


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
        ends, cells = view.student.anchors[anchors], view.anchor_cells(anchors)
    else:
        least = int(steps_left[-1]) if len(source) else 1
        n_attempts = max(least if is_guided else least // 2, 1)
        ends, reached, spent = find_ends(batch, view, judge, source, anchors, n_attempts)
        source, anchors, ends = source[reached], anchors[reached], ends[reached]
        steps_left, cells = (steps_left - spent)[reached], view.slots.locate(ends)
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
    """Return legal ends, which of them `judge` approves, and the queries spent on each."""
    xp, student = view.xp, view.student
    ends = _legal(batch, student.anchors[anchors], source)
    reached, spent = judge(ends, source), xp.ones_like(source)
    rows = to_numpy(source)
    turn = positions_within_groups(rows)
    for attempt, n_donors in enumerate(_DONORS[: n_attempts - 1]):
        paths = np.flatnonzero(~to_numpy(reached))
        if not len(paths):
            break
        hashes = batch.hashes[rows[paths]] + turn[paths].astype(np.uint64)
        draws = uniform(hashes, attempt, max(n_donors, 1)) * student.anchors.shape[0]
        paths = match_device(paths, source)
        donors = match_device(draws.astype(np.int64).T.copy(), source)
        sources = source[paths]
        if n_donors:
            best, best_gains = view.rows[sources], xp.zeros_like(ends[paths])
            for donor in donors:
                offer = _legal(batch, student.anchors[donor], sources)
                gains = view.gains(view.slots.locate(offer), sources, anchors[paths])
                best = xp.where(gains > best_gains, offer, best)
                best_gains = xp.maximum(gains, best_gains)
        else:
            best = _legal(batch, student.anchors[donors[0]], sources)
        best = _legal(batch, best, sources)
        ends[paths], reached[paths] = best, judge(best, sources)
        spent[paths] += 1
    return ends, reached, spent


def _legal(batch: Batch, points: Array, source: Array) -> Array:
    return match_device(batch.legalise(to_numpy(points), to_numpy(source)), points)
