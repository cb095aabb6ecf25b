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
_STEPS = 7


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
    points = [batch.codes[:0]]
    sources = [rows[:0]]
    # Deeper into the row's own class, and across the boundary into its rival.
    for toward_own in (True, False) if len(rows) else ():
        paths = _plan(student, batch, accepts, rows, toward_own)
        last_rejected = batch.codes[paths.source]
        while len(unfinished := np.flatnonzero(paths.steps_left > 0)):
            probes, accepted = paths.step(unfinished)
            last_rejected[unfinished[~accepted]] = probes[~accepted]
        points.append(paths.best if kind == "acceptance" else last_rejected)
        sources.append(paths.source)
    found = np.vstack(points)
    source = np.concatenate(sources)
    found = batch.legalise(found, source)
    distances = distance.measure(batch, found, source)
    chosen = least_per_group(
        distances if kind == "acceptance" else -distances, groups=source, count=1
    )
    result = batch.codes.copy()
    result[source[chosen]] = found[chosen]
    return drop_needless(batch, accepts, result) if kind == "acceptance" else result


def _plan(
    student: Student, batch: Batch, accepts: Test, rows: np.ndarray, toward_own: bool
) -> Bisection:
    """Lay paths from these rows toward their own class, or toward its rival."""
    view = StudentView(student, batch.codes, batch.labels, batch.target)
    if toward_own:
        # A view leads toward its target, so swap the roles of the two classes.
        view = StudentView(student, batch.codes, labels=view.rivals, target=view.labels)
    anchors = view.neighbours[rows, :_PATHS_PER_CLASS].ravel()
    source = np.repeat(rows, _PATHS_PER_CLASS)
    return plan_paths(
        batch,
        view,
        accepts,
        source,
        anchors,
        # An anchor need not get an answer, so a few steps go on finding an end that does.
        steps_left=np.full(len(source), _STEPS + 3),
        ends_are_known=False,
    )
