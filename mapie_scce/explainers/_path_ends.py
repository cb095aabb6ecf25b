"""Find ends for the paths where constraints keep a row from its anchors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._reference import Batch
from .._student import StudentView
from .._table import uniform
from .._utils import match_device, positions_within_groups, to_numpy

# How many random anchors lend their most helpful values to each retry. The last retry
# takes one anchor whole, in case the student is wrong about what helps.
_DONORS = (4, 32, 0)


def find_ends(
    batch: Batch,
    view: StudentView,
    judge: Callable[[Any, Any], Any],
    source: Any,
    anchors: Any,
    n_attempts: int,
) -> tuple[Any, Any, Any]:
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
        paths, donors = (
            match_device(paths, source),
            match_device(draws.astype(np.int64).T.copy(), source),
        )
        own = source[paths]
        if n_donors:
            best, best_gains = view.rows[own], xp.zeros_like(ends[paths])
            for donor in donors:
                offer = _legal(batch, student.anchors[donor], own)
                gains = view.gains(view.slots.locate(offer), own, anchors[paths])
                best = xp.where(gains > best_gains, offer, best)
                best_gains = xp.maximum(gains, best_gains)
        else:
            best = _legal(batch, student.anchors[donors[0]], own)
        best = _legal(batch, best, own)
        ends[paths], reached[paths] = best, judge(best, own)
        spent[paths] += 1
    return ends, reached, spent


def _legal(batch: Batch, points: Any, source: Any) -> Any:
    return match_device(batch.legalise(to_numpy(points), to_numpy(source)), points)
