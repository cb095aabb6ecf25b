"""Find a change that gets a rejected row an answer, or a large one that still does not.

A *path* leads from a row to an *anchor*, a stored point of some class. The student, our
imitation of the model, chooses the anchors and each row's *rival*, its likeliest other
class. `accepts(points, source)` says which changed rows would get an answer, where `source`
is the index of the row that each one varies.
"""

import numpy as np

from .._imitation._batch import Batch
from .._imitation._student import Student
from .._imitation._view import StudentView
from .._utils._arrays import least_per_group
from ..explainers._distances import Distance
from ..explainers._paths import Bisection, plan_paths
from ._changes import Test, drop_needless

_PATHS_PER_CLASS = 3
_STEPS = 7  # of a path's bisection
_STEPS_TO_FIND_END = 3  # an anchor need not get an answer, so other ends may be tried


def find_way_out(
    distance: Distance,
    student: Student,
    batch: Batch,
    accepts: Test,
    rows: np.ndarray,
    kind: str,
) -> np.ndarray:
    """Return the batch's codes, with a change made in the rejected rows at indices `rows`.

    Each such row is moved along several paths, and each path is bisected for the point
    where the row first gets an answer. The `kind` "acceptance" takes the nearest point with
    an answer, and "semifactual" the furthest point without. A row stays as it is if no path
    reaches an answer.
    """
    # Start with empty arrays, so that there is something to join even without rows.
    point_parts = [batch.codes[:0]]
    source_parts = [rows[:0]]
    wants_answer = kind == "acceptance"
    # Go deeper into the row's own class, and then across the boundary into its rival.
    for toward_own in (True, False) if len(rows) else ():
        paths = _plan(student, batch, accepts, rows, toward_own)
        # The bisection keeps each path's earliest accepted point as `best`. We keep its
        # furthest rejected point, which at first is the row itself.
        last_rejected = batch.codes[paths.source]
        while len(unfinished := np.flatnonzero(paths.steps_left > 0)):
            tried, accepted = paths.step(unfinished)
            last_rejected[unfinished[~accepted]] = tried[~accepted]
        point_parts.append(paths.best if wants_answer else last_rejected)
        source_parts.append(paths.source)

    source = np.concatenate(source_parts)
    candidates = batch.legalise(np.vstack(point_parts), source)
    distances = distance.measure(batch, candidates, source)
    # Take each row's nearest candidate, or for a semifactual its furthest.
    sort_keys = distances if wants_answer else -distances
    chosen = least_per_group(sort_keys, groups=source, count=1)
    result = batch.codes.copy()
    result[source[chosen]] = candidates[chosen]
    return drop_needless(batch, accepts, result) if wants_answer else result


def _plan(
    student: Student, batch: Batch, accepts: Test, rows: np.ndarray, toward_own: bool
) -> Bisection:
    """Return the bisection of a few paths from each of the rows at the indices `rows`.

    They lead to anchors of the row's own class if `toward_own`, and else of its rival.
    """
    view = StudentView(student, batch.codes, batch.labels, batch.target)
    if toward_own:
        # A view leads toward its target, so swap the roles of the two classes.
        view = StudentView(student, batch.codes, labels=view.rivals, target=view.labels)
    # `neighbours` holds, for each row, the indices of nearby anchors of the target class.
    anchors = view.neighbours[rows, :_PATHS_PER_CLASS].ravel()
    source = np.repeat(rows, _PATHS_PER_CLASS)
    return plan_paths(
        batch,
        view,
        accepts,
        source,
        anchors,
        steps_left=np.full(len(source), _STEPS + _STEPS_TO_FIND_END),
        ends_are_known=False,
    )
