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
    # By capped true label: the least cutoff that the other predictions must have.
    floors = {
        label: missed_cutoff(sample, label, cap, risk_per_cap)
        for label, cap in caps.missed.items()
    }
    if caps.pooled is not None:  # this cap is tested with one threshold for all predictions
        floor = max(floors.values())
        cutoff = error_cutoff(
            sample, caps.pooled, risk_per_cap, floor, answers="the answers"
        )
        # With no cutoffs by group, the `fallback` decides every row.
        return Calibration(rows, threshold=cutoff.score, fallback=cutoff)

    cutoffs = {}
    for label in classes:
        # Answering `label` can miss a row of any other class, so their floors apply.
        other_floors = [cutoff for other, cutoff in floors.items() if other != label]
        floor = max(other_floors, default=ACCEPT_ALL)
        cutoffs[label] = floor
        if label in caps.errors:
            is_predicted = _is_label(sample.prediction, label)
            cutoffs[label] = error_cutoff(
                sample.take(np.flatnonzero(is_predicted)),
                caps.errors[label],
                risk_per_cap,
                floor,
                answers=f"the answers {label!r}",
            )
    return Calibration(
        rows,
        threshold=min(cutoffs.values()).score,
        fallback=REJECT_ALL,  # nothing is certified for a prediction outside `classes`
        own_cutoffs=tuple(cutoffs.items()),
    )


def missed_cutoff(rows: Assessment, label: Label, cap: float, risk: float) -> Cutoff:
    """Return the cutoff that other predictions need, so that `label` is rarely missed.

    This is the Neyman-Pearson umbrella (Tong, Feng and Li, 2018). Take the n rows whose
    true label this is. If the rate of misses were `cap`, their number would be binomial.
    Allow the most misses that would then still be improbably few, and set the cutoff just
    high enough to miss no more of these rows.
    """
    is_of_class = _is_label(np.asarray(rows.truth), label)
    of_class = rows.take(np.flatnonzero(is_of_class))
    n = len(of_class)
    # Entry m is the chance of at most m misses. It rises with m, so `n_allowed` is the
    # largest m whose chance is at most `risk`, or -1 if even no miss is too likely.
    chance_of_so_few = stats.binom.cdf(np.arange(n), n, cap)
    n_allowed = int(np.sum(chance_of_so_few <= risk)) - 1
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
    # The surest `n_allowed` of them may be answered. The next one must be rejected.
    surest_first = missable.order()[::-1]
    score, tiebreak = missable.at(surest_first[n_allowed])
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
        return floor  # `missed_cutoff` has warned of this already
    least = 1.0  # the smallest error that can be certified, for the warning
    if len(rows):
        cutoffs, bounds = bound_errors(rows, risk)  # a grid of cutoffs, from the lowest
        # A cutoff below the floor gets the bound 1, which rules it out.
        bounds = np.where(cutoffs.at_least(floor), bounds, 1)
        is_certified = bounds <= cap
        if np.any(is_certified):
            return cutoffs.take(is_certified).at(0)
        # Round up to four decimals, so that the quoted error would work as a cap.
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
        missed_in_class = is_missed[_is_label(truth, label)]
        if len(missed_in_class) >= _LEAST_OF_CLASS and missed_in_class.mean() > 0.5:
            share = missed_in_class.mean()
            warn(
                f"The certificate is about all answers together, and {share:.0%} of "
                f"the calibration rows whose true label is {label!r} get another answer, "
                f"with no review. To cap that, pass max_missed={{{label!r}: 0.2}}."
            )


def _one_per_customer(rows: Assessment) -> Assessment:
    """Keep a random row of each customer, since the tests need independent rows."""
    if rows.unit is None:  # each row's customer, if that is known
        return rows
    shuffled = np.random.default_rng(0).permutation(len(rows))
    _, first_of_each_customer = np.unique(rows.unit[shuffled], return_index=True)
    sample = rows.take(shuffled[first_of_each_customer])
    return replace(sample, unit=None)


def _is_label(labels: np.ndarray, label: Label) -> np.ndarray:
    """Return a mask of the entries that equal `label`, whatever the types of the two."""
    return np.asarray(labels.astype(object) == label, dtype=bool)


def _rows_needed(cap: float, risk: float) -> int:
    """Return the fewest rows that rule out a rate of `cap`, if none of them is bad.

    At that rate, n rows are all good with the chance (1 - cap) ** n. This is the least n
    for which that chance is at most `risk`.
    """
    return math.ceil(math.log(risk) / math.log1p(-cap))
