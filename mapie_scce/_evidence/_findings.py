"""Judge each promise, for each classifier and for each of its months, by one rule.

Broken: it is missed by more than chance explains. Held: it is not broken, and the upper
end of the bad rate is within 4/3 of its limit. Otherwise it is unclear.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._utils._types import Label
from ._counts import UNKNOWN, CountedBatch, Counts, Missed
from ._estimate import Estimate, estimate_error, estimate_missed
from ._limits import Limit, Sample, Series, chance_of, error_series, samples_of
from ._rises import Rise, find_rises

HELD = "held"
BROKEN = "broken"
UNCLEAR = "unclear"

# The risks of calling any kept promise broken. With that of a rise, they add up to 5%.
_RISK_OF_COVERAGE = 0.015
_RISK_OF_ERROR = 0.0125
_TOLERANCE = 4 / 3
_AWAITED = 0.2  # a month with more unknown outcomes, as a share, still awaits them
_MOST_LATER = 0.4  # of the answers; with more awaiting outcomes, nothing is called held


class Finding(NamedTuple):
    classifier: str
    month: str | None  # None stands for all of them
    promise: str  # "coverage", "error" or "missed"
    group: Any  # one of `by`, a prediction or a true label, in that order; or None
    limit: Limit | None  # on the bad rate, which for the coverage is the review rate
    rate: Estimate  # the bad one
    state: str
    rise: Rise | None = None  # if that is what broke it


class Reach(NamedTuple):
    """How far some answers' outcomes are in."""

    month: str | None  # the last one that has nearly all, or those of its spot checks
    error: Estimate  # up to its end
    n_later: int  # answers
    is_recent: bool  # those are few enough for the rest to speak for the period


class Judgement(NamedTuple):
    batches: list[CountedBatch]  # in the order of their dates, with any before the period
    chosen: list[int]  # the positions of those in the period
    findings: list[Finding]
    rises: list[Rise]  # that end in the period
    states: dict[str, str]  # of each promise that was made, over the period
    reach: Reach
    n_answers: int  # that the errors are about. A bound leaves out those that were forced.


class Scope(NamedTuple):
    """The batches that a finding is about, and its share of the risk."""

    classifier: str
    month: str | None
    batches: list[int]
    share: float


def judge(
    batches: Sequence[CountedBatch],
    max_error: float | None = None,
    is_chosen: Sequence[bool] | None = None,
) -> Judgement:
    """Judge the chosen batches. Earlier ones can set the limit, and show what is usual."""
    order = sorted(range(len(batches)), key=lambda b: batches[b].date)
    chosen = [i for i, b in enumerate(order) if is_chosen is None or is_chosen[b]]
    batches = [batches[b] for b in order]
    series = error_series(batches, max_error)
    in_period = set(chosen)
    rises = [rise for rise in find_rises(batches, series) if rise.batches[-1] in in_period]
    findings: list[Finding] = []
    for scope in _scopes(batches, chosen):
        findings += _coverage_findings(batches, scope)
        in_scope = set(scope.batches)
        own_rises = [rise for rise in rises if rise.batches[-1] in in_scope]
        findings += _error_findings(batches, scope, series, own_rises)
        findings += _missed_findings(batches, scope, own_rises)
    findings = _break_with_months(findings)

    months = [batches[b].month for b in chosen]
    reach = reach_of(series[0].counts.of_batches(chosen), months)
    states = {}
    of_coverage = [f for f in findings if f.promise == "coverage"]
    if of_coverage:
        states["coverage"] = _worst([f.state for f in of_coverage if f.month is None])
    if any(f.state == BROKEN for f in findings if f.promise == "error"):
        states["error"] = BROKEN
    elif promised := [one for one in series if _is_promised(one, chosen)]:
        states["error"] = _worst([_state_so_far(batches, chosen, one) for one in promised])
    if any(finding.promise == "missed" for finding in findings):
        states["missed"] = _state_of_missed(batches, chosen, findings, reach)
    n_answers = int(series[0].counts.answers[chosen].sum())
    return Judgement(batches, chosen, findings, rises, states, reach, n_answers)


def state_of(rate: Estimate, n_rows: int, limit: float, is_broken: bool) -> str:
    """Apply the rule. A handful of rows that all went well shows nothing."""
    if is_broken:
        return BROKEN
    high = rate.in_the_long_run(n_rows).high
    return HELD if high <= _TOLERANCE * limit or limit == rate.value == 0 else UNCLEAR


def _scopes(batches: list[CountedBatch], chosen: list[int]) -> Iterator[Scope]:
    """Yield each classifier, and then its months, which share a third of its risk."""
    by_classifier = defaultdict(list)
    for b in chosen:
        by_classifier[batches[b].terms.digest].append(b)
    for digest, own in by_classifier.items():
        by_month = defaultdict(list)
        for b in own:
            by_month[batches[b].month].append(b)
        share = 1 / len(by_classifier)
        is_one_test = len(by_month) == 1
        yield Scope(digest, None, own, share if is_one_test else share * 2 / 3)
        for month, of_month in by_month.items():
            if month:
                own_share = share if is_one_test else share / 3 / len(by_month)
                yield Scope(digest, month, of_month, own_share)


def _coverage_findings(batches: list[CountedBatch], scope: Scope) -> Iterator[Finding]:
    """Judge the share of rows below the threshold: of all, and of each promised group."""
    terms = batches[scope.batches[0]].terms
    promised = terms.promises.review_rate
    if promised is None:
        return
    whole = Sample()
    by_group: dict[Any, Sample] = defaultdict(Sample)
    for batch in (batches[b] for b in scope.batches):
        whole = whole.plus(Sample(batch.n_below, batch.n_rows))
        for group, n_rows, n_below in batch.groups:
            name = "missing" if group is None else group
            by_group[name] = by_group[name].plus(Sample(n_below, n_rows))
    risk = _RISK_OF_COVERAGE * scope.share / (1 + len(by_group))
    for group, sample in [(None, whole), *by_group.items()]:
        # A group had about the same share of the calibration rows.
        n_known = round(terms.n_rows * sample.n_rows / max(whole.n_rows, 1))
        reference = Sample(int(promised * n_known), n_known)
        limit = Limit(promised, "own", terms.digest, reference)
        rate = Estimate.counted(*sample)
        is_broken = chance_of(sample, promised, reference) <= risk
        state = state_of(rate, sample.n_rows, promised, is_broken)
        yield Finding(scope.classifier, scope.month, "coverage", group, limit, rate, state)


def _error_findings(
    batches: list[CountedBatch], scope: Scope, series: list[Series], rises: list[Rise]
) -> Iterator[Finding]:
    """Judge all answers, which get half of the risk, and those of each prediction."""
    for one in series:
        counts = one.counts.of_batches(scope.batches)
        if one.label is not None and not counts.answers.any():
            continue
        rate = estimate_error(counts)
        rise = _first_rise(rises, "error", one.label)
        limit = rise.limit if rise else one.limits[scope.batches[-1]]
        state = UNCLEAR
        if limit:
            risk = _risk_of_whole(batches[scope.batches[0]], scope)
            if one.label is not None:
                risk = _RISK_OF_ERROR * scope.share / 2 / (len(series) - 1)
            is_broken = bool(rise) or _is_exceeded(counts, limit, risk)
            state = state_of(rate, counts.answers.sum(), limit.value, is_broken)
        yield Finding(
            scope.classifier, scope.month, "error", one.label, limit, rate, state, rise
        )


def _missed_findings(
    batches: list[CountedBatch], scope: Scope, rises: list[Rise]
) -> Iterator[Finding]:
    """Judge each cap on the share of a class that is missed."""
    first = batches[scope.batches[0]]
    for k, (label, cap) in enumerate(first.terms.promises.missed):
        counts = functools.reduce(
            Missed.plus, (batches[b].missed[k] for b in scope.batches)
        )
        rise = _first_rise(rises, "missed", label)
        chance = chance_of(Sample(counts.n_missed, counts.most_rows), cap, None)
        is_broken = bool(rise) or chance <= _risk_of_whole(first, scope)
        rate = estimate_missed(counts)
        state = state_of(rate, counts.n_known + counts.n_suspect, cap, is_broken)
        limit = Limit(cap, "certificate", scope.classifier)
        yield Finding(
            scope.classifier, scope.month, "missed", label, limit, rate, state, rise
        )


def _risk_of_whole(batch: CountedBatch, scope: Scope) -> float:
    return _RISK_OF_ERROR * scope.share / 2 / (1 + len(batch.missed))


def _first_rise(rises: list[Rise], kind: str, label: Label) -> Rise | None:
    return next(
        (r for r in rises if (r.series.kind, r.series.label) == (kind, label)), None
    )


def _is_exceeded(counts: Counts, limit: Limit, risk: float) -> bool:
    samples = samples_of(counts.answers.sum(axis=(0, 1)), counts.checks.sum(axis=(0, 1)))
    chances = [chance_of(sample, limit.value, limit.reference) for sample in samples]
    return any(chance <= risk / len(chances) for chance in chances)


def _break_with_months(findings: list[Finding]) -> list[Finding]:
    """A promise that was broken in one month is broken, however good the others were."""
    broken = {(f.classifier, f.promise, f.group) for f in findings if f.state == BROKEN}
    return [
        f._replace(state=BROKEN)
        if f.month is None and (f.classifier, f.promise, f.group) in broken
        else f
        for f in findings
    ]


def _worst(states: list[str]) -> str:
    return min(states, key=[BROKEN, UNCLEAR, HELD].index, default=UNCLEAR)


def reach_of(counts: Counts, months: list[str]) -> Reach:
    """Find the last month whose outcomes are in, and the error up to its end.

    Whoever withholds outcomes picks that month. So the months share the interval's risk.
    """
    by_month = np.array(months, dtype=object)
    for month in sorted(set(months), reverse=True):
        own = counts.of_batches(by_month == month)
        parts = own.answers.sum(axis=(0, 1)), own.checks.sum(axis=(0, 1))
        if any(part.any() and part[UNKNOWN] <= _AWAITED * part.sum() for part in parts):
            so_far = counts.of_batches(by_month <= month)
            n_later = int(counts.answers.sum() - so_far.answers.sum())
            error = estimate_error(so_far, _level_up_to(months) if n_later else 0.95)
            return Reach(
                month, error, n_later, n_later <= _MOST_LATER * counts.answers.sum()
            )
    return Reach(None, Estimate(), int(counts.answers.sum()), is_recent=False)


def _level_up_to(months: list[str]) -> float:
    return 1 - 0.05 / len(set(months))


def _is_promised(series: Series, chosen: list[int]) -> bool:
    """Say whether a series sets the headline: a prediction does only with a certificate."""
    limits = filter(None, (series.limits[b] for b in chosen))
    return any(series.label is None or limit.source == "certificate" for limit in limits)


def _state_of_missed(
    batches: list[CountedBatch], chosen: list[int], findings: list[Finding], reach: Reach
) -> str:
    """Judge each classifier's caps, without the months that still await outcomes."""
    if any(f.state == BROKEN for f in findings if f.promise == "missed"):
        return BROKEN
    if reach.month is None or not reach.is_recent:
        return UNCLEAR
    scopes = _scopes(batches, [b for b in chosen if batches[b].month <= reach.month])
    wholes = [scope for scope in scopes if scope.month is None]
    return _worst(
        [f.state for scope in wholes for f in _missed_findings(batches, scope, [])]
    )


def _state_so_far(batches: list[CountedBatch], chosen: list[int], series: Series) -> str:
    """Judge each classifier's error, without the months that still await outcomes."""
    reach = reach_of(series.counts.of_batches(chosen), [batches[b].month for b in chosen])
    if reach.month is None or not reach.is_recent:
        return UNCLEAR
    level = _level_up_to([batches[b].month for b in chosen]) if reach.n_later else 0.95
    states = []
    for scope in _scopes(batches, [b for b in chosen if batches[b].month <= reach.month]):
        if scope.month is None and (limit := series.limits[scope.batches[-1]]):
            counts = series.counts.of_batches(scope.batches)
            rate = estimate_error(counts, level)
            states.append(state_of(rate, counts.answers.sum(), limit.value, False))
    return _worst(states)


def finding_table(findings: list[Finding]) -> pd.DataFrame:
    """Return the table of `Ledger.findings`. It gives the coverage, and no review rate."""
    rows = []
    for finding in findings:
        limit = finding.limit.value if finding.limit else np.nan
        value, low, high, _ = finding.rate
        figures = [limit, value, low, high]
        if finding.promise == "coverage":
            figures = [round(1 - limit, 12), 1 - value, 1 - high, 1 - low]
        rows.append([*finding[:4], *figures, finding.state])
    numbers = ["limit", "value", "low", "high"]
    columns = ["classifier", "month", "promise", "group", *numbers, "state"]
    table = pd.DataFrame(rows, columns=columns, dtype=object)
    return table.astype(dict.fromkeys(numbers, float))
