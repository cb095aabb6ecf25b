"""How much the thresholds would move with other calibration rows."""

import copy
import warnings
from typing import Any, NamedTuple

import numpy as np

from ..confidence._base import Evidence
from ..selective._cutoffs import subset
from ..selective._groups import members

N_RESAMPLES = 200


class Interval(NamedTuple):
    name: str
    value: float
    low: float
    high: float


def bootstrap(rule: Any, evidence: Evidence) -> tuple[list[Interval], float]:
    """Return a 95% interval per threshold, and the share of rows that fall inside one."""
    rng, calibration = np.random.default_rng(0), rule._calibration
    n, twin, draws = len(calibration["confidence"]), copy.copy(rule), []
    # Resampling within each class keeps both in every draw, which the AUC rule needs.
    is_band = hasattr(rule, "band_")
    strata = [rows for _, rows in members(calibration["y"] if is_band else np.zeros(n))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # resampling makes ties
        for _ in range(N_RESAMPLES):
            rows = np.concatenate([rng.choice(own, len(own)) for own in strata])
            twin._calibration = subset(calibration, rows)
            twin._set_cutoffs()
            draws.append(_thresholds(twin))
    values = evidence["positive" if is_band else "confidence"]
    groups = dict(members(evidence["group"])) if "group" in evidence else None
    intervals, inside = [], np.zeros(len(values), dtype=bool)
    for name, value in _thresholds(rule).items():
        ordered = np.sort([draw.get(name, value) for draw in draws])
        low, high = ordered[N_RESAMPLES // 40], ordered[-1 - N_RESAMPLES // 40]
        own = slice(None) if groups is None else groups.get(name, slice(0))
        inside[own] |= (low <= values[own]) & (values[own] <= high)
        intervals.append(
            Interval("missing" if name is None else str(name), value, low, high)
        )
    return intervals, float(inside.mean())


def _thresholds(rule: Any) -> dict[Any, float]:
    if hasattr(rule, "band_"):
        return dict(zip(("Start of the band", "End of the band"), rule.band_, strict=True))
    return getattr(rule, "group_thresholds_", None) or {"All rows": rule.threshold_}
