"""Round a change for people."""

import numpy as np

from .._reference import Batch
from .._table import differs
from ._changes import Test

_DIGITS_OF_CHANGE = (2, 3, 4, 6)


def round_for_people(
    holds: Test, batch: Batch, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and their points with as few digits as `holds` allows."""
    domain, origin = batch.reference.domain, batch.codes
    with np.errstate(invalid="ignore"):
        change = points - origin
    loose = (domain.grid == 0) & differs(origin, points) & np.isfinite(points)
    loose &= ~(domain.fixed | domain.linked)
    # A value that fills a gap has no change to go by, so the column's scale serves.
    size = np.where(np.isfinite(change) & loose, np.abs(change), batch.reference.scale)
    scale_decimals = np.maximum(3 - np.floor(np.log10(size)).astype(int), 0)
    leaves = (domain.grid == 0) & np.isfinite(origin) & ~np.isfinite(points)
    before, after = _round(origin, scale_decimals, leaves, origin), points.copy()
    rows = np.flatnonzero(loose.any(axis=1))
    for digits in _DIGITS_OF_CHANGE:
        decimals = (digits - 1 - np.floor(np.log10(size[rows]))).astype(int)
        for direction in (1, -1):  # away from the row first: that side has the label
            nudge = direction * np.sign(np.nan_to_num(change[rows])) * 0.5 * 10.0**-decimals
            trial = _round(points[rows] + nudge, decimals, loose[rows], points[rows])
            trial = batch.legalise(trial, rows)
            done = holds(trial, rows) if len(rows) else np.zeros(0, dtype=bool)
            after[rows[done]] = trial[done]
            own = rows[done]
            before[own] = _round(
                origin[own], np.maximum(decimals[done], 0), loose[own], before[own]
            )
            rows, decimals = rows[~done], decimals[~done]
    return before, after


def _round(
    values: np.ndarray, decimals: np.ndarray, where: np.ndarray, otherwise: np.ndarray
) -> np.ndarray:
    # Python's round gives the float that prints with those decimals; numpy's may not.
    result = otherwise.copy()
    result[where] = list(map(round, values[where].tolist(), decimals[where].tolist()))
    return result + 0.0  # no negative zero
