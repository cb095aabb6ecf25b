"""Thresholds by prediction that certify caps on a class's errors and its missed rows.

A *cap* is the largest rate that the user tolerates. To *certify* it is to show from the
calibration rows that it holds, except with the probability `risk`. An *answer* is an
accepted row. A row is *missed* if it is answered with another label than its true one. A
*cutoff* is a threshold on the pair (confidence, tiebreak).
"""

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
    """Return a calibration with the lowest thresholds under which all caps are certified.

    The chance that any cap fails is at most `risk`. A higher threshold always misses fewer
    rows, so a cap on missed rows only sets a floor under the thresholds. The error can rise
    or fall with the threshold, so a cap on it needs a threshold that passed its own test.
    """
    sample = _one_per_customer(rows)
    n_caps = (caps.pooled is not None) + len(caps.errors) + len(caps.missed)
    risk_per_cap = risk / n_caps
    floors = {
        label: missed_cutoff(sample, label, cap, risk_per_cap)
        for label, cap in caps.missed.items()
    }
    if caps.pooled is not None:  # this cap is tested with one threshold for all predictions
        floor = max(floors.values())
        cutoff = error_cutoff(
            sample, caps.pooled, risk_per_cap, floor, answers="the answers"
        )
        return Calibration(rows, threshold=cutoff.score, fallback=cutoff)

    cutoffs = {}
    for label in classes:
        # Answering `label` can miss a row of any other class, so their floors apply.
        other_floors = [cutoff for other, cutoff in floors.items() if other != label]
        floor = max(other_floors, default=ACCEPT_ALL)
        cutoffs[label] = floor
        if label in caps.errors:
            predicted = sample.take(np.flatnonzero(_is_label(sample.prediction, label)))
            answers = f"the answers {label!r}"
            cutoffs[label] = error_cutoff(
                predicted, caps.errors[label], risk_per_cap, floor, answers
            )
    least = min(cutoffs.values()).score
    return Calibration(
        rows, threshold=least, fallback=REJECT_ALL, own_cutoffs=tuple(cutoffs.items())
    )


def missed_cutoff(rows: Assessment, label: Label, cap: float, risk: float) -> Cutoff:
    """Return the cutoff for other predictions, under which few rows of a class are missed.

    This is the Neyman-Pearson umbrella (Tong, Feng and Li, 2018). Of the n rows whose true
    label this is, rank those that are predicted otherwise from the surest. Find the largest
    m with BinomialCDF(m; n, cap) <= risk, and answer only above the (m + 1)-th.
    """
    of_class = rows.take(np.flatnonzero(_is_label(np.asarray(rows.truth), label)))
    n = len(of_class)
    n_allowed = int(np.sum(stats.binom.cdf(np.arange(n), n, cap) <= risk)) - 1  # this is m
    if n_allowed < 0:
        warn(
            f"Every prediction but {label!r} goes to review: max_missed={cap:g} takes "
            f"{_rows_needed(cap, risk):,} calibration rows with that true label, and there "
            f"are {n:,}. Calibrate on more of them, or raise the cap."
        )
        return REJECT_ALL
    # A row with no valid label always goes to review, so it cannot be missed.
    is_missable = ~_is_label(of_class.prediction, label) & ~of_class.is_invalid
    missable = of_class.ranks.take(is_missable)
    if len(missable) <= n_allowed:
        return ACCEPT_ALL
    score, tiebreak = missable.at(missable.order()[-1 - n_allowed])
    # A cutoff accepts its own rank. To reject this row, step up to the next float: in the
    # score, or in the tiebreak if ties are broken or the score is infinite.
    if rows.tiebreak is None and np.isfinite(score):
        return Cutoff(float(np.nextafter(score, np.inf)))
    return Cutoff(score, float(np.nextafter(tiebreak, 1)))


def error_cutoff(
    rows: Assessment, cap: float, risk: float, floor: Cutoff, answers: str
) -> Cutoff:
    """Return the lowest cutoff, at or above `floor`, whose error bound is at most `cap`.

    If there is none, warn and reject every row. `answers` names the rows in that warning.
    """
    if floor == REJECT_ALL:
        return floor
    least = 1.0  # the smallest error that can be certified, for the warning
    if len(rows):
        cutoffs, bounds = bound_errors(rows, risk)  # a grid of cutoffs, from the lowest
        bounds = np.where(cutoffs.at_least(floor), bounds, 1)
        if np.any(bounds <= cap):
            return cutoffs.take(bounds <= cap).at(0)
        least = np.ceil(bounds.min() * 1e4) / 1e4
    # `bound_errors` splits the risk among at least 10 cutoffs, hence `risk / 10` below.
    warn(
        f"All of {answers} go to review: no threshold certifies max_error={cap:g}. The "
        f"smallest error that their {len(rows):,} calibration rows certify is {least:g}. "
        f"Even with no error, it takes {_rows_needed(cap, risk / 10):,}. Raise the cap, or "
        "calibrate on more rows."
    )
    return REJECT_ALL


def warn_of_missed_classes(calibration: Calibration, capped: Mapping[Label, float]) -> None:
    """Warn of each class of which most rows get a wrong answer, with no review.

    A cap on the error of all answers allows that for a rare class. Classes in `capped` have
    their own cap on missed rows, and are skipped.
    """
    rows = calibration.rows
    truth = np.asarray(rows.truth)
    is_missed = calibration.passes(rows) & np.asarray(rows.wrong)
    for label in sorted(set(truth.tolist()) - set(capped), key=str):
        missed = is_missed[_is_label(truth, label)]
        if len(missed) >= _LEAST_OF_CLASS and missed.mean() > 0.5:
            share = missed.mean()
            warn(
                f"The certificate is about all answers together, and {share:.0%} of "
                f"the calibration rows whose true label is {label!r} get another answer, "
                f"with no review. To cap that, pass max_missed={{{label!r}: 0.2}}."
            )


def _one_per_customer(rows: Assessment) -> Assessment:
    """Keep a random row of each customer, since the tests need independent rows."""
    if rows.unit is None:  # each row's customer, if that is known
        return rows
    order = np.random.default_rng(0).permutation(len(rows))
    firsts = np.unique(rows.unit[order], return_index=True)[1]
    return replace(rows.take(order[firsts]), unit=None)


def _is_label(labels: np.ndarray, label: Label) -> np.ndarray:
    return np.asarray(labels.astype(object) == label, dtype=bool)


def _rows_needed(cap: float, risk: float) -> int:
    """Return the fewest rows that rule out a rate of `cap`, if none of them is bad."""
    return math.ceil(math.log(risk) / math.log1p(-cap))
