"""Lay a path from each row to an anchor, and order its moves."""

from collections.abc import Callable
from typing import Any

from .._reference import Batch
from .._student import StudentView
from .._utils import positions_within_groups
from ._bisection import Bisection
from ._path_ends import find_ends

_MAX_SMALL_MOVES = 32


def plan_paths(
    batch: Batch,
    view: StudentView,
    judge: Callable[[Any, Any], Any],
    source: Any,
    anchors: Any,
    steps_left: Any,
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
    costs, gains = (
        by_unit(view.costs(ends, source, cells)),
        by_unit(view.gains(cells, source, anchors)),
    )
    priorities = _priorities(view.xp, source, costs, gains)
    search = Bisection(
        view, batch.reference.domain, judge, source, ends, costs, priorities, steps_left
    )
    search.spare += is_guided
    return search


def _priorities(xp: Any, source: Any, costs: Any, gains: Any) -> Any:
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
