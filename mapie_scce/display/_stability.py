"""How much the thresholds would move with other calibration rows."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from .._calibration._assessment import Assessment
from .._calibration._band import Band
from .._calibration._calibration import Calibration
from .._calibration._ranks import members
from ..selective._base import BaseSelectiveClassifier

N_RESAMPLES = 200


class Interval(NamedTuple):
    name: str
    value: float
    low: float
    high: float


def bootstrap(
    clf: BaseSelectiveClassifier, rows: Assessment
) -> tuple[list[Interval], float]:
    """Return a 95% interval per threshold, and the share of rows that fall inside one."""
    calibration = clf._calibrated
    rng, known, draws = np.random.default_rng(0), calibration.rows, []
    # Resampling within each class keeps both in every draw, which the AUC rule needs.
    strata = np.zeros(len(known)) if rows.positive is None else np.asarray(known.truth)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # resampling makes ties
        for _ in range(N_RESAMPLES):
            drawn = np.concatenate([rng.choice(at, len(at)) for _, at in members(strata)])
            other = clf._calibrated_on(known.take(drawn), None)
            draws.append(_thresholds(other._calibrated))
    values = rows.confidence if rows.positive is None else rows.positive
    groups = None if rows.group is None else dict(members(rows.group))
    intervals, inside = [], np.zeros(len(values), dtype=bool)
    for name, value in _thresholds(calibration).items():
        ordered = np.sort([draw.get(name, value) for draw in draws])
        low, high = ordered[N_RESAMPLES // 40], ordered[-1 - N_RESAMPLES // 40]
        indices = slice(None) if groups is None else groups.get(name, slice(0))
        inside[indices] |= (low <= values[indices]) & (values[indices] <= high)
        intervals.append(
            Interval("missing" if name is None else str(name), value, low, high)
        )
    return intervals, float(inside.mean())


def _thresholds(calibration: Calibration) -> dict[Any, float]:
    """Return each threshold under the name that the page gives it."""
    if isinstance(calibration, Band):
        low, high = calibration.low, calibration.high
        return {"Start of the band": low.score, "End of the band": high.score}
    return calibration.group_thresholds or {"All rows": calibration.threshold}
