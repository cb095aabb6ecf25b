"""How much the thresholds would move with other calibration rows."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from .._calibration import Assessment, Band, Calibration, members
from ..selective import BaseSelectiveClassifier, calibrated_on, calibration_of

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
    calibration = calibration_of(clf)
    rng, known, draws = np.random.default_rng(0), calibration.rows, []
    # Resampling within each class keeps both in every draw, which the AUC rule needs.
    strata = np.zeros(len(known)) if rows.positive is None else np.asarray(known.truth)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # resampling makes ties
        for _ in range(N_RESAMPLES):
            drawn = np.concatenate([rng.choice(at, len(at)) for _, at in members(strata)])
            other = calibrated_on(clf, known.take(drawn), None)
            draws.append(_thresholds(calibration_of(other)))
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
