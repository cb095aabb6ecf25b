"""Each promise in plain words, and whether the decisions and outcomes bear it out."""

import bisect
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from .._calibration._assessment import members
from .._calibration._bounds import chance_of_rise, interval
from .._calibration._calibration import Calibration
from .._calibration._terms import Terms
from .._utils._labels import show_list
from ..metrics._errors import WRONG, Estimate, Evidence
from ._audited import Audited
from ._groups import Grouping

# Each state's name, and the class that gives it its colour.
STATES = {
    "held": ("Held", "held"),
    "near": ("Missed, but within chance", "unclear"),
    "broken": ("Broken", "broken"),
    "few rows": ("Too few rows to tell", "unclear"),
    "few outcomes": ("Too few outcomes to tell", "unclear"),
}
RISK = 0.025  # of calling a kept promise broken
_TOLERANCE = 4 / 3  # a promise holds where the rows rule out so many times its rate


class Check(NamedTuple):
    state: str  # a key of STATES
    promise: str
    finding: str


def judge(
    count: int, total: int, limit: float, n_known: int | None = None, risk: float = RISK
) -> str:
    """Compare a rate with its limit, which may hold only on average over `n_known` rows."""
    if n_known is None:
        chance = stats.binom.sf(count - 1, total, limit)
    else:
        chance = chance_of_rise(count, total, int(limit * n_known), n_known)
    if chance <= risk:
        return "broken"
    low, high = interval(count, total, 0.95)
    if low > limit:
        return "near"
    return "held" if high <= _TOLERANCE * limit or limit == count == 0 else "few rows"


def check_promises(audited: Audited, is_shifted: bool) -> list[Check]:
    """Word each promise, and judge it on the batches of the classifiers that made it."""
    terms: dict[str, Terms] = {own.digest: own for own in audited.batches["terms"]}
    rates = {(t.promises.review_rate, t.promises.is_guaranteed) for t in terms.values()}
    bounded = [own for own in terms.values() if own.error_bound is not None]
    checks = []
    for rate, is_guaranteed in sorted(pair for pair in rates if pair[0] is not None):
        makers = [t for t in terms.values() if t.promises[:2] == (rate, is_guaranteed)]
        checks.append(_check_coverage(audited, makers, RISK / len(rates), is_shifted))
    for own in bounded:
        checks.append(_check_error(audited, own, RISK / len(bounded), is_shifted))
    return checks


def not_promised(audited: Audited) -> Iterator[str]:
    """Yield a sentence for each thing that is not promised, and of which batches."""
    batches = audited.batches
    is_known = np.array([bool(terms.rule) for terms in batches["terms"]])
    lacking = {
        "Nothing is promised about the share of rows sent to review": is_known
        & [terms.promises.review_rate is None for terms in batches["terms"]],
        "Nothing is promised about the answers being right": is_known
        & [terms.error_bound is None for terms in batches["terms"]],
        "No promise is on record, so none is checked": ~is_known,
    }
    for sentence, applies in lacking.items():
        if applies.any():
            yield f"{sentence}{_scope(audited, applies)}."


def _scope(audited: Audited, chosen: np.ndarray) -> str:
    """Name some of the batches, to end a sentence."""
    names = audited.batches["name"][chosen].tolist()
    return "" if chosen.all() else f", in batch {show_list(names, 3)}"


def _check_coverage(
    audited: Audited, makers: list[Terms], risk: float, is_shifted: bool
) -> Check:
    chosen = audited.batches["classifier"].isin([t.digest for t in makers]).to_numpy()
    rows, rate = audited.of_batches(chosen), makers[0].promises.review_rate or 0
    n, n_below = len(rows.answers), int(rows.below.sum())
    # Several thresholds err independently, so together they rest on more rows than one.
    by_digest = pd.Series(audited.batches["classifier"].to_numpy()[rows.answers.batch])
    shares = by_digest.value_counts(normalize=True)
    n_known = round(1 / sum(shares[t.digest] ** 2 / t.n_rows for t in makers))
    promise = f"The rule aims to answer {1 - rate:.1%} of rows, with no guarantee"
    if makers[0].promises.is_guaranteed:
        promise = f"On average, at least {1 - rate:.1%} of all rows get an answer"
    least = 1 - _most_by_chance(n, rate, n_known, risk) / n
    finding = (
        f"The threshold passed {Estimate.counted(n - n_below, n)}, or {n - n_below:,} of "
        f"{n:,}. Chance alone allows as little as {least:.1%}, since both these rows and "
        "those that set the threshold are samples."
    )
    if np.any(rows.below == rows.answers.accepted):
        finding += (
            f" A capacity, which no promise covers, then made it "
            f"{rows.answers.accepted.mean():.1%}."
        )
    state = judge(n_below, n, rate, n_known, risk)
    if state == "held" and is_shifted and n_below > rate * n:
        state = "near"
    return Check(state, f"{promise}{_scope(audited, chosen)}.", finding)


def _check_error(audited: Audited, terms: Terms, risk: float, is_shifted: bool) -> Check:
    chosen = (audited.batches["classifier"] == terms.digest).to_numpy()
    rows, promises = audited.of_batches(chosen), terms.promises
    answers = replace(rows.answers, accepted=rows.covered)
    evidence = Evidence(answers.counts())
    error, tested = evidence.error(), evidence.error(None, 1 - 2 * risk, long_run=True)
    is_heard = evidence.heard[answers.batch]
    n, n_wrong = evidence.sizes.sum(), np.sum(rows.covered & (answers.outcome == WRONG))
    if (limit := promises.error) is not None:
        n_known = None
        promise = (
            f"With {100 * promises.error_level:g}% confidence, at most {limit:.1%} of the "
            "answers are wrong"
        )
    else:
        limit, n_known = promises.wrong_answers or 0, terms.n_rows
        share = n / max(is_heard.sum(), 1)
        error, tested = (
            Estimate(share * e.value, share * e.low, share * e.high, e.evidence)
            for e in (error, tested)
        )
        n = is_heard.sum()
        promise = f"On average, at most {limit:.1%} of all rows get a wrong answer"
    if error.evidence == "measured":
        state = judge(n_wrong, n, limit, n_known, risk)
        most = _most_by_chance(n, limit, n_known, risk) / n
        finding = (
            f"Measured: {error}, or {n_wrong:,} of {n:,}. Chance alone allows as much "
            f"as {most:.1%}."
        )
    else:
        state, finding = _judge_estimate(error, tested, limit)
    if state == "held" and is_shifted and error.value > limit:
        state = "near"
    if names := audited.batches["name"][evidence.left_out].tolist() * error.is_known:
        finding += f" Left out, with no outcome: {show_list(names, 3)}."
    if n_forced := np.sum(rows.answers.accepted & ~rows.covered):
        finding += (
            f" It does not cover the {n_forced:,} rows that were answered below the "
            "calibrated threshold, for lack of capacity or by adapting."
        )
    return Check(state, f"{promise}{_scope(audited, chosen)}.", finding)


def _judge_estimate(error: Estimate, tested: Estimate, limit: float) -> tuple[str, str]:
    """Judge a promise on the error, where some outcomes are unknown."""
    if not error.is_known and tested.low <= limit:
        return "few outcomes", "Not measurable: some or all predictions have no outcome."
    state = "held" if error.high <= _TOLERANCE * limit else "few outcomes"
    if error.low > limit:
        state = "broken" if tested.low > limit else "near"
    if error.evidence == "estimated":
        return state, f"Estimated from spot checks: {error}."
    return (
        state,
        f"Bounded, as many outcomes are unknown: {error._replace(evidence='bounded')}.",
    )


def _most_by_chance(total: int, limit: float, n_known: int | None, risk: float) -> int:
    """Return the greatest count that `judge` does not call broken."""

    def is_broken(count: int) -> bool:
        return judge(count, total, limit, n_known, risk) == "broken"

    return bisect.bisect(range(total + 1), False, key=is_broken) - 1


def with_promise(
    grouping: Grouping, groups: np.ndarray, below: np.ndarray, calibration: Calibration
) -> Grouping:
    """Judge the share of each group that its threshold rejects, if that is promised."""
    if (rate := calibration.stated.review_rate) is None or not calibration.stated.by_group:
        return grouping
    known = {group: len(at) for group, at in members(np.asarray(calibration.rows.group))}
    rows, risk = dict(members(groups)), RISK / len(grouping.groups)
    keys = [None if pd.isna(group) else group for group in grouping.groups]
    states = [
        judge(below[rows[g]].sum(), len(rows[g]), rate, known.get(g, 0), risk) for g in keys
    ]
    promise = f"On average and within each group, at least {1 - rate:.1%} get an answer."
    return grouping._replace(promise=promise, states=tuple(states))


def conclude(states: list[str], is_seen: bool, doubts: list[str]) -> tuple[str, list[str]]:
    """Return the headline's colour and sentences. `doubts` keep it from being green."""
    headline = "Every promise held." if len(states) > 1 else "The one promise held."
    if "broken" in states:
        headline = "A promise is broken."
    elif is_seen:
        headline = (
            "These rows cannot show that the promises held: many were used in fitting, so "
            "the figures are too good."
        )
    elif not states:
        headline = "There is no promise to check."
    elif "near" in states:
        headline = "A promise was missed, though by no more than chance allows."
    elif lacking := [word for word in ("rows", "outcomes") if f"few {word}" in states]:
        headline = (
            f"No promise is shown to be broken, but some need more {' or '.join(lacking)}."
        )
    elif not doubts:
        return "held", [headline]
    return "broken" if "broken" in states else "unclear", [headline, *doubts]
