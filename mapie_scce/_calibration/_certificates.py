"""Thresholds by prediction that certify caps on a class's errors and its missed rows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import stats

from .._utils._checks import warn
from .._utils._types import Label
from ._assessment import ACCEPT_ALL, REJECT_ALL, Assessment, Cutoff
from ._calibration import Calibration, bound_errors

_LEAST_OF_CLASS = 10  # calibration rows, before we warn that most of a class is missed


class Caps(NamedTuple):
    """What is to be certified. The risk is split evenly among them."""

    pooled: float | None  # on the error of all answers
    errors: Mapping[Label, float]  # by prediction
    missed: Mapping[Label, float]  # by true label


def certify(rows: Assessment, classes: list[Label], caps: Caps, risk: float) -> Calibration:
    """Return the lowest thresholds under which all caps hold, but with probability `risk`.

    Fewer rows are missed under any higher threshold, so those caps only set floors. The
    error can go either way, so its threshold must be one of those that passed its test.
    """
    sample = _one_per_customer(rows)
    risk /= (caps.pooled is not None) + len(caps.errors) + len(caps.missed)
    floors = {
        label: missed_cutoff(sample, label, cap, risk) for label, cap in caps.missed.items()
    }
    if caps.pooled is not None:  # it was tested with one threshold for all predictions
        floor = max(floors.values())
        cutoff = error_cutoff(sample, caps.pooled, risk, floor, "the answers")
        return Calibration(rows, cutoff.score, cutoff)

    cutoffs = {}
    for label in classes:
        floor = max(
            (own for other, own in floors.items() if other != label), default=ACCEPT_ALL
        )
        cutoffs[label] = floor
        if label in caps.errors:
            own = sample.take(np.flatnonzero(_is_label(sample.prediction, label)))
            answers = f"the answers {label!r}"
            cutoffs[label] = error_cutoff(own, caps.errors[label], risk, floor, answers)
    least = min(cutoffs.values()).score
    return Calibration(rows, least, REJECT_ALL, tuple(cutoffs.items()))


def missed_cutoff(rows: Assessment, label: Label, cap: float, risk: float) -> Cutoff:
    """Return the cutoff for other predictions, under which few rows of a class are missed.

    This is the Neyman-Pearson umbrella (Tong, Feng and Li, 2018). Of the n rows whose true
    label this is, rank those that are predicted otherwise from the surest. Find the largest
    m with BinomialCDF(m; n, cap) <= risk, and answer only above the (m + 1)-th.
    """
    own = rows.take(np.flatnonzero(_is_label(np.asarray(rows.truth), label)))
    n_allowed = int(np.sum(stats.binom.cdf(np.arange(len(own)), len(own), cap) <= risk)) - 1
    if n_allowed < 0:
        warn(
            f"Every prediction but {label!r} goes to review: max_missed={cap:g} takes "
            f"{_rows_needed(cap, risk):,} calibration rows with that true label, and there "
            f"are {len(own):,}. Calibrate on more of them, or raise the cap."
        )
        return REJECT_ALL
    missable = own.ranks.take(~_is_label(own.prediction, label) & ~own.is_invalid)
    if len(missable) <= n_allowed:
        return ACCEPT_ALL
    score, tiebreak = missable.at(missable.order()[-1 - n_allowed])
    if rows.tiebreak is None and np.isfinite(score):
        return Cutoff(float(np.nextafter(score, np.inf)))
    return Cutoff(score, float(np.nextafter(tiebreak, 1)))


def error_cutoff(
    rows: Assessment, cap: float, risk: float, floor: Cutoff, answers: str
) -> Cutoff:
    """Return the lowest cutoff from `floor` on whose error bound is at most `cap`."""
    if floor == REJECT_ALL:
        return floor
    least = 1.0
    if len(rows):
        cutoffs, bounds = bound_errors(rows, risk)
        bounds = np.where(cutoffs.at_least(floor), bounds, 1)
        if np.any(bounds <= cap):
            return cutoffs.take(bounds <= cap).at(0)
        least = np.ceil(bounds.min() * 1e4) / 1e4
    warn(
        f"All of {answers} go to review: no threshold certifies max_error={cap:g}. The "
        f"smallest error that their {len(rows):,} calibration rows certify is {least:g}. "
        f"Even with no error, it takes {_rows_needed(cap, risk / 10):,}. Raise the cap, or "
        "calibrate on more rows."
    )
    return REJECT_ALL


def warn_of_missed_classes(calibration: Calibration, capped: Mapping[Label, float]) -> None:
    """Warn if a certificate on all answers lets most of a class get another answer."""
    rows = calibration.rows
    truth = np.asarray(rows.truth)
    is_missed = calibration.passes(rows) & np.asarray(rows.wrong)
    for label in sorted(set(truth.tolist()) - set(capped), key=str):
        own = is_missed[_is_label(truth, label)]
        if len(own) >= _LEAST_OF_CLASS and own.mean() > 0.5:
            warn(
                f"The certificate is about all answers together, and {own.mean():.0%} of "
                f"the calibration rows whose true label is {label!r} get another answer, "
                f"with no review. To cap that, pass max_missed={{{label!r}: 0.2}}."
            )


def _one_per_customer(rows: Assessment) -> Assessment:
    """Keep a random row of each customer, since the tests need independent rows."""
    if rows.unit is None:
        return rows
    order = np.random.default_rng(0).permutation(len(rows))
    firsts = np.unique(rows.unit[order], return_index=True)[1]
    return replace(rows.take(order[firsts]), unit=None)


def _is_label(labels: np.ndarray, label: Label) -> np.ndarray:
    return np.asarray(labels.astype(object) == label, dtype=bool)


def _rows_needed(cap: float, risk: float) -> int:
    """Return the fewest rows that rule out a rate of `cap`, if none of them is bad."""
    return math.ceil(math.log(risk) / math.log1p(-cap))
