"""Judge each promise, for each classifier and for each of its months, by one rule.

Broken: it is missed by more than chance explains. Held: it is not broken, and the upper end
of the bad rate is within 4/3 of its limit. Otherwise it is unclear.

- The bad rate is the share that a promise limits: of rows sent to review ("coverage"), of
  answers that are wrong ("error"), or of a class that got another answer ("missed").
- A `Series` has the counts behind one such rate, batch by batch, and each batch's limit.
- A `Rise` is a run of batches whose rate passed its limit by more than chance explains.
- A risk is a probability of calling a kept promise broken. It is divided among all tests,
  so that the total stays within it (Bonferroni's correction).
- `chosen` lists the positions of the batches in the period that is judged.
- A batch's `terms` hold its classifier's promises, and the digest that identifies it.
- A `Counts` has the arrays `answers` and `checks`, the spot checks among the answers. Their
  shape is (n_batches, n_predictions, 3), and the last axis is right, wrong and `UNKNOWN`.
- A `Sample` is a pair (n_bad, n_rows), and `chance_of` gives its p-value against a limit.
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

_TOLERANCE = 4 / 3  # a rate is held if it is surely at most this many times its limit
_MOST_UNKNOWN_SHARE = 0.2  # a month with more of its outcomes unknown still awaits them
# If more of all answers lie in months that await outcomes, nothing is called held.
_MOST_LATER_SHARE = 0.4


class Finding(NamedTuple):
    """The state of one promise of one classifier, in one month or in all of them."""

    classifier: str
    month: str | None  # None stands for all of them
    promise: str  # "coverage", "error" or "missed"
    # A group of rows for "coverage", a prediction for "error", or a true label for
    # "missed". None stands for all rows.
    group: Any
    limit: Limit | None  # on the bad rate, which for the coverage is the review rate
    rate: Estimate  # the bad rate
    state: str
    rise: Rise | None = None  # if that is what broke it


class Reach(NamedTuple):
    """Up to which month the outcomes of some answers have arrived."""

    month: str | None  # the last with most outcomes of its answers, or of its spot checks
    error: Estimate  # up to the end of that month
    n_later: int  # answers after that month
    is_recent: bool  # the later answers are so few that the rest speaks for the period


class Judgement(NamedTuple):
    """All that `judge` has found about a period."""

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
    """Return the findings on a period, and the overall state of each promise.

    `is_chosen` marks the batches of the period, by default all. Earlier batches are not
    judged, but they can set the limit, and show what error is usual. `max_error` is the
    user's own limit on the error.
    """
    # Sort the batches by date. `chosen` has the period's positions in the sorted list.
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
        scope_rises = [rise for rise in rises if rise.batches[-1] in in_scope]
        findings += _error_findings(batches, scope, series, scope_rises)
        findings += _missed_findings(batches, scope, scope_rises)
    findings = _inherit_monthly_breaches(findings)

    months = [batches[b].month for b in chosen]
    all_answers = series[0].counts  # the other series are of one prediction each
    # The last month whose outcomes are in. Later answers cannot be judged yet.
    reach = reach_of(all_answers.of_batches(chosen), months)

    # The overall state of each promise that was made. The coverage needs no outcome, so its
    # findings settle it. The other two must allow for outcomes that are still to come.
    states = {}
    of_coverage = [f for f in findings if f.promise == "coverage"]
    if of_coverage:
        states["coverage"] = _worst([f.state for f in of_coverage if f.month is None])
    promised = [one_series for one_series in series if _is_promised(one_series, chosen)]
    if any(f.state == BROKEN for f in findings if f.promise == "error"):
        states["error"] = BROKEN
    elif promised:
        states["error"] = _worst(
            [_state_so_far(batches, chosen, one_series) for one_series in promised]
        )
    if any(finding.promise == "missed" for finding in findings):
        states["missed"] = _state_of_missed(batches, chosen, findings, reach)
    n_answers = int(all_answers.answers[chosen].sum())
    return Judgement(batches, chosen, findings, rises, states, reach, n_answers)


def state_of(rate: Estimate, n_rows: int, limit: float, is_broken: bool) -> str:
    """Return `BROKEN`, `HELD` or `UNCLEAR` for a bad rate that was seen on `n_rows` rows.

    The rate's upper end is first widened for sampling error, so that a handful of rows that
    all went well does not count as held. A limit of 0 is held if the rate is exactly 0,
    since no upper end could ever meet it.
    """
    if is_broken:
        return BROKEN
    high = rate.in_the_long_run(n_rows).high
    is_within_tolerance = high <= _TOLERANCE * limit
    meets_zero_limit = limit == 0 and rate.value == 0
    return HELD if is_within_tolerance or meets_zero_limit else UNCLEAR


def _scopes(batches: list[CountedBatch], chosen: list[int]) -> Iterator[Scope]:
    """Yield a scope for all batches of each classifier, and then one per month of it.

    The classifiers share the risk equally. Of a classifier's share, two thirds go to all
    its batches together, and its months share the rest. If it has only one month, both
    scopes are the same test, and each gets the whole share.
    """
    by_classifier = defaultdict(list)
    for b in chosen:
        by_classifier[batches[b].terms.digest].append(b)
    for digest, of_classifier in by_classifier.items():
        by_month = defaultdict(list)
        for b in of_classifier:
            by_month[batches[b].month].append(b)
        share = 1 / len(by_classifier)
        is_one_test = len(by_month) == 1
        overall_share = share if is_one_test else share * 2 / 3
        yield Scope(digest, month=None, batches=of_classifier, share=overall_share)
        for month, of_month in by_month.items():
            if month:  # "" for the batches that have no date
                month_share = share if is_one_test else share / 3 / len(by_month)
                yield Scope(digest, month, of_month, month_share)


def _coverage_findings(batches: list[CountedBatch], scope: Scope) -> Iterator[Finding]:
    """Judge the share of rows below the threshold: of all, and of each promised group."""
    terms = batches[scope.batches[0]].terms
    promised = terms.promises.review_rate
    if promised is None:
        return
    all_rows = Sample()
    by_group: dict[Any, Sample] = defaultdict(Sample)
    for batch in (batches[b] for b in scope.batches):
        all_rows = all_rows.plus(Sample(batch.n_below, batch.n_rows))
        for group, n_rows, n_below in batch.groups:
            name = "missing" if group is None else group  # None is kept for all rows
            by_group[name] = by_group[name].plus(Sample(n_below, n_rows))
    risk = _RISK_OF_COVERAGE * scope.share / (1 + len(by_group))
    for group, sample in [(None, all_rows), *by_group.items()]:
        # The threshold was set on a finite number of calibration rows, so the test allows
        # for their noise. A group's number of calibration rows is not stored, so assume
        # that it had the same share of them as it has of these batches' rows.
        n_independent = terms.n_rows * terms.worth
        n_calibration = round(n_independent * sample.n_rows / max(all_rows.n_rows, 1))
        reference = Sample(int(promised * n_calibration), n_calibration)
        limit = Limit(promised, "own", terms.digest, reference)
        rate = Estimate.counted(*sample)
        is_broken = chance_of(sample, promised, reference) <= risk
        state = state_of(rate, sample.n_rows, promised, is_broken)
        yield Finding(scope.classifier, scope.month, "coverage", group, limit, rate, state)


def _error_findings(
    batches: list[CountedBatch], scope: Scope, series: list[Series], rises: list[Rise]
) -> Iterator[Finding]:
    """Yield a finding on the error of all answers, and one for each prediction.

    Half of the scope's risk is for all answers, and the predictions share the other half. A
    promise is broken by a rise, or if the scope as a whole exceeds its limit.
    """
    for one_series in series:
        counts = one_series.counts.of_batches(scope.batches)
        is_of_all_answers = one_series.label is None
        if not is_of_all_answers and not counts.answers.any():
            continue
        rate = estimate_error(counts)
        rise = _first_rise(rises, "error", one_series.label)
        limit = rise.limit if rise else one_series.limits[scope.batches[-1]]
        state = UNCLEAR
        if limit:
            if is_of_all_answers:
                risk = _risk_of_whole(batches[scope.batches[0]], scope)
            else:
                n_predictions = len(series) - 1
                risk = _RISK_OF_ERROR * scope.share / 2 / n_predictions
            is_broken = bool(rise) or _is_exceeded(counts, limit, risk)
            state = state_of(rate, counts.answers.sum(), limit.value, is_broken)
        yield Finding(
            scope.classifier,
            scope.month,
            "error",
            one_series.label,
            limit,
            rate,
            state,
            rise,
        )


def _missed_findings(
    batches: list[CountedBatch], scope: Scope, rises: list[Rise]
) -> Iterator[Finding]:
    """Judge each cap on the share of a class that is missed."""
    # A scope has one classifier, so all its batches have the caps of the first.
    first_batch = batches[scope.batches[0]]
    for k, (label, cap) in enumerate(first_batch.terms.promises.missed):
        counts = functools.reduce(
            Missed.plus, (batches[b].missed[k] for b in scope.batches)
        )
        rise = _first_rise(rises, "missed", label)
        # Unknown outcomes must not break the cap, so test the best case. In that case no
        # unknown row is a miss, and the class has as many rows as it can: `most_rows`.
        best_case = Sample(counts.n_missed, counts.most_rows)
        p_value = chance_of(best_case, cap, reference=None)
        is_broken = bool(rise) or p_value <= _risk_of_whole(first_batch, scope)
        rate = estimate_missed(counts)
        # "Held" must survive the worst case, in which every suspect row is a miss. A row is
        # suspect if it has no outcome and got another answer. `state_of` needs the size of
        # the class in that case, to allow for sampling error.
        n_rows_at_worst = counts.n_known + counts.n_suspect
        state = state_of(rate, n_rows_at_worst, cap, is_broken)
        limit = Limit(cap, "certificate", scope.classifier)
        yield Finding(
            scope.classifier, scope.month, "missed", label, limit, rate, state, rise
        )


def _risk_of_whole(batch: CountedBatch, scope: Scope) -> float:
    """Return the risk for testing all answers of a scope, or one cap on missed rows.

    These tests share half of the scope's risk equally, and the other half is for the single
    predictions. `batch` is any batch of the scope, and tells how many caps there are.
    """
    return _RISK_OF_ERROR * scope.share / 2 / (1 + len(batch.missed))


def _first_rise(rises: list[Rise], kind: str, label: Label) -> Rise | None:
    return next(
        (r for r in rises if (r.series.kind, r.series.label) == (kind, label)), None
    )


def _is_exceeded(counts: Counts, limit: Limit, risk: float) -> bool:
    """Say whether all answers, or the spot checks alone, exceed the limit beyond chance."""
    samples = samples_of(counts.answers.sum(axis=(0, 1)), counts.checks.sum(axis=(0, 1)))
    p_values = [chance_of(sample, limit.value, limit.reference) for sample in samples]
    return any(p_value <= risk / len(p_values) for p_value in p_values)


def _inherit_monthly_breaches(findings: list[Finding]) -> list[Finding]:
    """Mark each finding over all months as broken if it is broken in any one month."""
    broken = {(f.classifier, f.promise, f.group) for f in findings if f.state == BROKEN}
    return [
        f._replace(state=BROKEN)
        if f.month is None and (f.classifier, f.promise, f.group) in broken
        else f
        for f in findings
    ]


def _worst(states: list[str]) -> str:
    """Return the worst of these states, or `UNCLEAR` if there is none."""
    return min(states, key=[BROKEN, UNCLEAR, HELD].index, default=UNCLEAR)


def reach_of(counts: Counts, months: list[str]) -> Reach:
    """Find the last month whose outcomes are in, and the error up to its end.

    They are in if at most `_MOST_UNKNOWN_SHARE` is unknown, among the month's answers or
    among its spot checks. `months` has the month of each batch of `counts`. If no month
    qualifies, the result's `month` is None.
    """
    batch_months = np.array(months, dtype=object)
    for month in sorted(set(months), reverse=True):
        in_month = counts.of_batches(batch_months == month)
        answers_and_checks = (
            in_month.answers.sum(axis=(0, 1)),
            in_month.checks.sum(axis=(0, 1)),
        )
        has_its_outcomes = any(
            by_outcome[UNKNOWN] <= _MOST_UNKNOWN_SHARE * by_outcome.sum()
            for by_outcome in answers_and_checks
            if by_outcome.any()
        )
        if has_its_outcomes:
            so_far = counts.of_batches(batch_months <= month)
            n_later = int(counts.answers.sum() - so_far.answers.sum())
            confidence_level = _level_up_to(months) if n_later else 0.95
            error = estimate_error(so_far, confidence_level)
            is_recent = n_later <= _MOST_LATER_SHARE * counts.answers.sum()
            return Reach(month, error, n_later, is_recent)
    return Reach(None, Estimate(), int(counts.answers.sum()), is_recent=False)


def _level_up_to(months: list[str]) -> float:
    """Return the confidence level for an error that is cut off at one of these months.

    Which month that is depends on which outcomes are missing, and so perhaps on the errors.
    Sharing the 5% of risk among all months makes the interval hold for any of them.
    """
    return 1 - 0.05 / len(set(months))


def _is_promised(series: Series, chosen: list[int]) -> bool:
    """Say whether a series counts towards the overall state of the promise on the error.

    The series of all answers, whose label is None, counts if any chosen batch has a limit.
    That of one prediction counts only if its limit is a certificate: one that the threshold
    was chosen to keep.
    """
    limits = filter(None, (series.limits[b] for b in chosen))
    return any(series.label is None or limit.source == "certificate" for limit in limits)


def _state_of_missed(
    batches: list[CountedBatch], chosen: list[int], findings: list[Finding], reach: Reach
) -> str:
    """Return the overall state of the caps on missed rows.

    It is broken if any finding is. Otherwise each classifier's caps are judged again
    without the months that still await outcomes, and the worst state is returned.
    """
    if any(f.state == BROKEN for f in findings if f.promise == "missed"):
        return BROKEN
    if reach.month is None or not reach.is_recent:
        return UNCLEAR
    with_outcomes = [b for b in chosen if batches[b].month <= reach.month]
    scopes = _scopes(batches, with_outcomes)
    classifier_scopes = [scope for scope in scopes if scope.month is None]  # all months
    return _worst(
        [
            f.state
            for scope in classifier_scopes
            for f in _missed_findings(batches, scope, rises=[])
        ]
    )


def _state_so_far(batches: list[CountedBatch], chosen: list[int], series: Series) -> str:
    """Return `HELD` or `UNCLEAR` for an error that no finding has shown to be broken.

    Each classifier is judged without the months that still await outcomes, and the worst
    state is returned.
    """
    months = [batches[b].month for b in chosen]
    reach = reach_of(series.counts.of_batches(chosen), months)
    if reach.month is None or not reach.is_recent:
        return UNCLEAR
    confidence_level = _level_up_to(months) if reach.n_later else 0.95
    with_outcomes = [b for b in chosen if batches[b].month <= reach.month]
    states = []
    for scope in _scopes(batches, with_outcomes):
        is_whole_classifier = scope.month is None
        limit = series.limits[scope.batches[-1]]
        if is_whole_classifier and limit:
            counts = series.counts.of_batches(scope.batches)
            rate = estimate_error(counts, confidence_level)
            states.append(
                state_of(rate, counts.answers.sum(), limit.value, is_broken=False)
            )
    return _worst(states)


def finding_table(findings: list[Finding]) -> pd.DataFrame:
    """Return the table of `Ledger.findings`.

    A finding on the coverage holds the review rate, so the table shows one minus that.
    """
    rows = []
    for finding in findings:
        limit = finding.limit.value if finding.limit else np.nan
        value, low, high, _ = finding.rate
        figures = [limit, value, low, high]
        if finding.promise == "coverage":
            # The two ends swap. Rounding removes the floating-point noise of 1 - limit.
            figures = [round(1 - limit, 12), 1 - value, 1 - high, 1 - low]
        subject = finding.classifier, finding.month, finding.promise, finding.group
        rows.append([*subject, *figures, finding.state])
    numbers = ["limit", "value", "low", "high"]
    columns = ["classifier", "month", "promise", "group", *numbers, "state"]
    table = pd.DataFrame(rows, columns=columns, dtype=object)
    return table.astype(dict.fromkeys(numbers, float))
