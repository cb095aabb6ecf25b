"""Each promise in plain words, and whether labelled rows bear it out, group by group."""

import bisect
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from .._calibration._assessment import Assessment, members
from .._calibration._bounds import chance_of_rise, interval
from .._calibration._calibration import Calibration, Promises
from .._utils._types import ColumnOrFunction
from ..explanation._facts import show_value
from ..metrics._errors import UNKNOWN, WRONG, Answers, Estimate
from ..metrics._segments import report_groups

WORDS = {"held": "Held", "broken": "Broken", "unclear": "Too few rows to tell"}
RISK = 0.025  # of calling a kept promise broken
_TOLERANCE = 4 / 3  # a promise holds where the rows rule out so many times its rate

_CLEARLY = 1.25  # times the rate of the other rows


class Check(NamedTuple):
    state: str  # a key of WORDS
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
    is_kept = interval(count, total, 0.95)[1] <= _TOLERANCE * limit or limit == count == 0
    return "held" if is_kept else "unclear"


def check_promises(promises: Promises, n_known: int, answers: Answers) -> list[Check]:
    """Word each promise, and judge it on these rows. `n_known` rows set the threshold."""
    n, n_answers, checks = len(answers.outcome), int(answers.accepted.sum()), []
    n_wrong = int(np.sum(answers.accepted & (answers.outcome == WRONG)))
    error = answers.error()
    is_measured = not np.any(answers.outcome[answers.accepted] == UNKNOWN)
    if (rate := promises.review_rate) is not None:
        promise = f"The rule aims to answer {1 - rate:.1%} of rows, with no guarantee."
        if promises.is_guaranteed:
            promise = f"On average, at least {1 - rate:.1%} of all rows get an answer."
        least = 1 - _most_by_chance(n, rate, n_known) / n
        finding = (
            f"{_measured(n_answers, n)} Chance alone allows as little as {least:.1%}, "
            f"since both these rows and the {n_known:,} that set the threshold are samples."
        )
        checks.append(Check(judge(n - n_answers, n, rate, n_known), promise, finding))
    if (bound := promises.error) is not None:
        promise = (
            f"With {100 * promises.error_level:g}% confidence, at most {bound:.1%} of the "
            "answers are wrong."
        )
        if is_measured:
            finding = _measured(n_wrong, n_answers) + _allowance(n_answers, bound, None)
            checks.append(Check(judge(n_wrong, n_answers, bound), promise, finding))
        else:
            checks.append(_judge_estimate(error, bound, promise))
    if (share := promises.wrong_answers) is not None:
        promise = f"On average, at most {share:.1%} of all rows get a wrong answer."
        if is_measured:
            finding = _measured(n_wrong, n) + _allowance(n, share, n_known)
            checks.append(Check(judge(n_wrong, n, share, n_known), promise, finding))
        else:
            of_all_rows = Estimate(*(end * n_answers / n for end in error))
            checks.append(_judge_estimate(of_all_rows, share, promise))
    return checks


def _most_by_chance(total: int, limit: float, n_known: int | None) -> int:
    """Return the greatest count that `judge` does not call broken."""

    def is_broken(count: int) -> bool:
        return judge(count, total, limit, n_known) == "broken"

    return bisect.bisect(range(total + 1), False, key=is_broken) - 1


def _allowance(total: int, limit: float, n_known: int | None) -> str:
    if not total:
        return ""
    most = _most_by_chance(total, limit, n_known) / total
    return f" Chance alone allows as much as {most:.1%}."


def _judge_estimate(error: Estimate, limit: float, promise: str) -> Check:
    """Judge a promise on the error, where some outcomes are unknown."""
    if np.isnan(error.low):
        return Check("unclear", promise, "Not measurable: no answer has a known outcome.")
    if error.low > limit:
        state = "broken"
    else:
        state = "held" if error.high <= _TOLERANCE * limit else "unclear"
    source = (
        "Bounded, as many outcomes are unknown"
        if np.isnan(error.value)
        else "Estimated from spot checks"
    )
    return Check(state, promise, f"{source}: {error}.")


def not_promised(promises: Promises) -> list[str]:
    """Return a sentence for each thing that the rule does not promise."""
    sentences = []
    if promises.review_rate is None:
        sentences.append("Nothing is promised about the share of rows sent to review.")
    if promises.error is None and promises.wrong_answers is None:
        sentences.append("Nothing is promised about the answers being right.")
    return sentences


def conclude(states: list[str], groupings: list[Any], is_seen: bool) -> Check:
    """Sum up the promises' states, in a headline and a sentence."""
    counts = {state: states.count(state) for state in WORDS}
    told = {
        "held": "held",
        "broken": "broken",
        "unclear": "in need of more rows or outcomes",
    }
    parts = [f"{n} {told[state]}" for state, n in counts.items() if n]
    finding = f"Promises checked: {', '.join(parts)}." if states else ""
    if worse := [str(grouping.name) for grouping in groupings if grouping.worse]:
        finding += (
            f" By {' and by '.join(worse)}, a group fares clearly worse than the rest."
        )
    if is_seen:
        finding += " Many of these rows were used in fitting, so the figures are too good."
    if counts["broken"]:
        return Check("broken", "A promise is broken.", finding)
    if is_seen:
        return Check("unclear", "These rows cannot show that the promises held.", finding)
    if not states:
        return Check("unclear", "This rule makes no promise to check.", finding)
    if counts["unclear"]:
        headline = "No promise is shown to be broken, but some need more rows to confirm."
        return Check("unclear", headline, finding)
    if worse:
        return Check("unclear", "Every promise held, but a group fares worse.", finding)
    return Check("held", "Every promise held.", finding)


def _measured(count: int, total: int) -> str:
    return (
        f"Measured: {count / total:.1%}, or {count:,} of {total:,}."
        if total
        else "No row got an answer."
    )


class Grouping(NamedTuple):
    name: Hashable
    table: pd.DataFrame
    scope: str
    states: list[str]  # of each group's promise, if there is one
    worse: list[str]


def find_groupings(
    by: ColumnOrFunction,
    attributes: Mapping[Hashable, np.ndarray],
    calibration: Calibration,
    rows: Assessment,
    answers: Answers,
) -> list[Grouping]:
    """Return that of the classifier's `by`, and one per attribute unless it is the same."""
    groupings = []
    if rows.group is not None:
        name = "the model's label" if by == "prediction" else getattr(by, "__name__", by)
        name = "the classifier's function" if name == "<lambda>" else name
        groupings.append(_with_promise(measure(name, rows.group, answers), calibration))
    for name, groups in attributes.items():
        if rows.group is None or not np.array_equal(
            *(pd.factorize(g)[0] for g in (groups, rows.group))
        ):
            groupings.append(measure(name, groups, answers))
    return groupings


def measure(name: Hashable, groups: np.ndarray, answers: Answers) -> Grouping:
    """Measure one grouping, and point out the groups that fare clearly worse."""
    table = report_groups(answers, groups)
    worse = _worse(
        table["rows"] - table["accepted"], table["rows"], "of the rows go to review"
    )
    measured = table[table["evidence"] == "measured"]
    n_wrong = (measured["accepted_error"] * measured["accepted"]).round().astype(int)
    worse += _worse(n_wrong, measured["accepted"], "of the answers are wrong")
    scope = "The promises are for all rows together, and not for each of these groups."
    return Grouping(name, table, scope, [], worse)


def _with_promise(grouping: Grouping, calibration: Calibration) -> Grouping:
    """Judge each group's review rate, if the rule promises one."""
    table, rate = grouping.table, calibration.stated.review_rate
    if rate is None or not calibration.stated.by_group:
        return grouping
    known = {group: len(at) for group, at in members(np.asarray(calibration.rows.group))}
    states = [
        judge(
            total - accepted,
            total,
            rate,
            known.get(None if pd.isna(group) else group, 0),
            RISK / len(table),
        )
        for group, total, accepted in zip(
            table.index, table["rows"], table["accepted"], strict=True
        )
    ]
    scope = f"On average and within each group, at least {1 - rate:.1%} get an answer."
    return grouping._replace(scope=scope, states=states)


def _worse(counts: pd.Series, totals: pd.Series, what: str) -> list[str]:
    """Return a sentence for each group whose rate is clearly above that of the rest."""
    sentences = []
    for group, count, total in zip(counts.index, counts, totals, strict=True):
        rest, rest_total = counts.sum() - count, totals.sum() - total
        is_large = count * rest_total > _CLEARLY * rest * total
        if is_large and chance_of_rise(count, total, rest, rest_total) <= RISK / len(
            counts
        ):
            sentences.append(
                f"In the group {show_value(group)}, {count / total:.1%} {what}, against "
                f"{rest / rest_total:.1%} in the others."
            )
    return sentences
