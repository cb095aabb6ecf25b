"""Find a change that gets a rejected row an answer, or a large one that still does not."""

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
    """Return the batch's codes, with the change of this `kind` made in those `rows`.

    Each rejected row is moved along several paths, and each path is bisected for the point
    where the row first gets an answer. "acceptance" takes the nearest point with an answer,
    and "semifactual" the furthest point without.
    """
    points = [batch.codes[:0]]
    sources = [rows[:0]]
    # Deeper into the row's own class, and across the boundary into its rival.
    for toward_own in (True, False) if len(rows) else ():
        paths = _plan(student, batch, accepts, rows, toward_own)
        rejected = batch.codes[paths.source]
        while len(going := np.flatnonzero(paths.steps_left > 0)):
            probes, accepted = paths.step(going)
            rejected[going[~accepted]] = probes[~accepted]
        points.append(paths.best if kind == "acceptance" else rejected)
        sources.append(paths.source)
    found = np.vstack(points)
    source = np.concatenate(sources)
    found = batch.legalise(found, source)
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
