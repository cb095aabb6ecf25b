"""Put the findings on a classifier's promises into words, for the monitor and the audit.

- An answer is a row that kept the model's prediction. A check is an answer that was drawn
  at random as a spot check.
- A `Counts` has the arrays `answers` and `checks`, of shape (n_batches, n_predictions, 3).
  Their last axis is right, `WRONG` and `UNKNOWN`, so `[..., :UNKNOWN]` selects the known
  outcomes. The last prediction stands for any other label.
- A `Finding` is the state of one promise of one classifier, in one month or in all. Its
  rate and limit are of the bad event, which for the coverage is being sent to review.
- A `Judgement` holds the findings on a period. Its `chosen` lists the positions of the
  period's batches in its `batches`.
- A `Rise` is a run of batches whose rate passed its limit by more than chance explains.
- A `Reach` says up to which month the outcomes have arrived.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ._evidence._counts import UNKNOWN, WRONG, CountedBatch, Counts, labels_of, stack
from ._evidence._estimate import (
    NOT_MEASURABLE,
    Estimate,
    estimate_error,
    estimate_overruled,
)
from ._evidence._findings import BROKEN, HELD, UNCLEAR, Finding, Judgement, Reach, reach_of
from ._evidence._limits import Limit
from ._evidence._rises import Rise
from ._utils._labels import show_list, show_value
from ._utils._types import Label

TRUSTED = (
    "Verdicts are trusted: where an outcome is unknown, the reviewer's verdict counts as "
    "one. So these errors are only as right as the reviewers."
)
RULE = (
    "Broken: the promise was missed by more than chance explains. Held: it is not broken, "
    "and the evidence rules out a miss by over a third, such as 20% of rows reviewed where "
    "15% were promised. So a figure a little past its limit can still be held. Unclear: "
    "there are too few rows or outcomes to say either. If all promises are kept, the "
    "chance that any is called broken here is at most 5%."
)
_MAX_PREDICTIONS = 8  # that get a sentence of their own
_MAX_LISTED = 12  # batches or months that one sentence names
_LEAST_LOW_END = 0.02  # a smaller lower end is not worth stating alone


class PromiseRow(NamedTuple):
    """A line of the table at the top of both pages."""

    promise: str
    state: str  # or "" if nothing is promised
    when: str


def show_rate(rate: Estimate) -> str:
    """Write a rate with its range, such as "4.0% (3.1% to 5.2%)".

    If the range is too wide to be of use, give only its lower end, provided that is at
    least 2%. Otherwise say that the rate is unknown.
    """
    if not rate.is_known:  # it is not measurable, or its range is too wide
        if rate.low >= _LEAST_LOW_END:
            return f"at least {rate.low:.1%}, and may be much higher"
        return "cannot be known" if rate.is_measurable else NOT_MEASURABLE
    if np.isnan(rate.value):  # it has a range, and no point estimate
        return f"between {rate.low:.1%} and {rate.high:.1%}"
    return f"{rate.value:.1%} ({rate.low:.1%} to {rate.high:.1%})"


def state_rate(subject: str, rate: Estimate) -> str:
    """Return "<subject> is <rate>", or "<subject> cannot be known", with no full stop."""
    shown = show_rate(rate)
    return f"{subject} {shown}" if shown.startswith("cannot") else f"{subject} is {shown}"


def show_limit(limit: Limit) -> str:
    """Say what a limit is, and whose."""
    words = {
        "user": "your limit of {}",
        "certificate": "the classifier's certificate of {}",
        "own": "the classifier's bound of {}",
        "first": "the first classifier's bound of {}",
        "measured": "a limit of {}, set by the first batches",
        "guessing": "{} for guessing",
    }
    return words[limit.source].format(f"{limit.value:.1%}")


def name_answers(label: Label) -> str:
    return "the answers" if label is None else f"the answers {show_value(label)}"


def name_class(label: Label) -> str:
    return f"rows whose true label is {show_value(label)}"


def name_batches(batches: Sequence[CountedBatch]) -> list[str]:
    """Return each batch's name, or else its number."""
    return [batch.name or str(number) for number, batch in enumerate(batches, 1)]


def name_run(names: Sequence[str]) -> str:
    """Name a run of batches by its first and its last."""
    return f"batches {names[0]} to {names[-1]}" if len(names) > 1 else f"batch {names[0]}"


def describe_rise(rise: Rise) -> str:
    """Return a clause on what rose past which limit, to follow "In batches 3 to 6, "."""
    counts = rise.series.counts.of_batches(rise.batches)
    against = show_limit(rise.limit)
    if rise.series.kind == "overruled":
        n_overruled = counts.checks[..., WRONG].sum()
        n_checks = counts.checks.sum()
        overruled = f"{n_overruled:,} of {n_checks:,} spot checks"
        return f"reviewers overruled {overruled}, against {against}"
    n_wrong, n_rows = rise.sample
    if rise.series.kind == "missed":
        return (
            f"{n_wrong:,} {name_class(rise.series.label)} were missed, which is at least "
            f"{n_wrong / n_rows:.1%} of them, against {against}"
        )
    answers = name_answers(rise.series.label)
    # The rise was found either among all answers, or among the spot checks alone.
    is_among_checks = n_rows != counts.answers.sum()
    among = "the spot checks of " if is_among_checks else ""
    tested_counts = counts.checks if is_among_checks else counts.answers
    share = f"{n_wrong / n_rows:.1%}"
    if tested_counts[..., UNKNOWN].any():  # the test has counted those as right
        share = f"at least {share}"
    return (
        f"the error among {among}{answers} is {share}, or {n_wrong:,} of {n_rows:,}, "
        f"against {against}"
    )


def describe_errors(batches: Sequence[CountedBatch]) -> list[str]:
    """Return sentences on the error of all answers, and of the commonest predictions.

    Each says which outcomes it rests on. A last one counts the answers that no bound
    covers, if there are any.
    """
    labels = labels_of(batches)
    counts = stack(batches, "answered", labels)
    if not counts.answers[..., :UNKNOWN].any():
        return ["The error among the answers is not measurable: no outcome is known yet."]
    months = [batch.month for batch in batches]
    sentences = [_describe_error("error among the answers", counts, months)]
    n_by_class = counts.answers.sum(axis=(0, 2))[:-1]  # the last is "any other label"
    commonest = np.argsort(-n_by_class, kind="stable")[:_MAX_PREDICTIONS]
    for k in sorted(commonest.tolist()):
        if n_by_class[k]:
            subject = f"error among {name_answers(labels[k])}"
            sentences.append(_describe_error(subject, counts.of_prediction(k), months))
    n_covered = stack(batches, "covered", labels).answers.sum()  # by an error bound
    n_forced = counts.answers.sum() - n_covered
    if n_forced:
        sentences.append(
            f"No classifier's bound covers the {n_forced:,} rows answered below the "
            "calibrated threshold, for lack of capacity or by adapting. A max_error does."
        )
    return sentences


def _describe_error(subject: str, counts: Counts, months: list[str]) -> str:
    """Return a few sentences on the error of these answers, which `subject` names.

    If the latest months still await their outcomes, the error is also given without those
    months. `months` has the month of each batch of `counts`.
    """
    overall = estimate_error(counts)
    reach = reach_of(counts, months)  # the last month whose outcomes are in
    # `is_known` says that an error's range is narrow enough to be worth showing.
    has_earlier_figure = reach.month and reach.n_later and reach.error.is_known
    overall_sentence = state_rate(f"The {subject}", overall)
    overall_line = f"{overall_sentence}. {_basis(counts)}"
    if not has_earlier_figure:
        return overall_line
    until = f"Up to the end of {reach.month}"
    if overall.is_known:
        return f"{overall_line} {until}, it is {show_rate(reach.error)}."
    # Only the earlier figure is of use, so it comes first.
    line = (
        f"{until}, the {subject} is {show_rate(reach.error)}. "
        f"The {reach.n_later:,} answers since then are left out, until more of their "
        "outcomes come."
    )
    if overall.low > reach.error.low:  # the later errors that are known raise the floor
        line += f" Counting them too, it is at least {overall.low:.1%}."
    return line


def _basis(counts: Counts) -> str:
    """Return a sentence on how many of the answers have a known outcome."""
    n_answers = counts.answers.sum()
    n_known = counts.answers[..., :UNKNOWN].sum()
    n_known_checks = counts.checks[..., :UNKNOWN].sum()
    if n_known == n_answers:
        return f"All {n_answers:,} answers have an outcome."
    checks = f", of which {n_known_checks:,} are spot checks" if n_known_checks else ""
    return f"Of the {n_answers:,} answers, {n_known:,} have an outcome{checks}."


def describe_overruled(batches: Sequence[CountedBatch]) -> list[str]:
    """Word how often reviewers changed a spot check, if they have judged any."""
    verdicts = stack(batches, "verdicts", labels_of(batches))
    n_judged = verdicts.checks[..., :UNKNOWN].sum()
    if not n_judged:
        return []
    judged = (
        f"Reviewers have judged {n_judged:,} of the {verdicts.checks.sum():,} spot checks."
    )
    overruled = estimate_overruled(verdicts)
    if not overruled.is_known and overruled.low < _LEAST_LOW_END:
        return [f"{judged} That is too few to say how often they disagree with the model."]
    return [
        f"{judged} The share that reviewers overruled is {show_rate(overruled)}. That "
        "is not the error, since reviewers can be wrong too, or follow the model."
    ]


def describe_reach(reach: Reach) -> str:
    """Say how far the outcomes reach."""
    if reach.month is None:
        return "Too many outcomes are missing, in every month."
    if not reach.n_later:
        # The month is "" if the batches have no date.
        return "Outcomes reach to the end" + (f" of {reach.month}." if reach.month else ".")
    later = f"{reach.n_later:,} later answers await theirs"
    return f"Outcomes reach to the end of {reach.month}, and {later}."


def describe_changes(judgement: Judgement) -> list[str]:
    """Say when another classifier, or another model, began to decide."""
    names = name_batches(judgement.batches)
    new_classifiers = []  # the name of each batch with which one began
    new_models = []
    for before, now in itertools.pairwise(judgement.chosen):
        earlier = judgement.batches[before]
        batch = judgement.batches[now]
        if batch.terms.digest != earlier.terms.digest:
            new_classifiers.append(names[now])
        if batch.model != earlier.model and batch.model:
            new_models.append(f"to {batch.model} with batch {names[now]}")
    lines = []
    if new_classifiers:
        first_batches = show_list(new_classifiers, _MAX_LISTED)
        lines.append(f"The classifier changed with batch {first_batches}.")
    if new_models:
        lines.append(f"The model changed {show_list(new_models)}.")
    return lines


def broken_findings(judgement: Judgement, promise: str) -> list[Finding]:
    """Return the broken findings on a promise, the earliest month first.

    Those over all months are returned only if no single month is broken. Within a month,
    the finding on all rows comes before those on groups.
    """
    broken = [f for f in judgement.findings if f.promise == promise and f.state == BROKEN]
    monthly = [finding for finding in broken if finding.month]
    return sorted(monthly or broken, key=lambda f: (f.month or "", f.group is not None))


def describe_breach(finding: Finding, judgement: Judgement) -> str:
    """Return a sentence on a broken finding: when, at what rate, and against what limit.

    The time is the run of batches of its rise, or else its month, or else all batches that
    its classifier decided in the period.
    """
    assert finding.limit is not None
    names = name_batches(judgement.batches)
    rise = finding.rise
    if rise:
        batches = name_run([names[b] for b in rise.batches])
        return f"In {batches}, {describe_rise(rise)}."
    classifier_batch_names = [
        names[b]
        for b in judgement.chosen
        if judgement.batches[b].terms.digest == finding.classifier
    ]
    when = finding.month or name_run(classifier_batch_names)
    if finding.promise == "coverage":
        rows = (
            "the rows"
            if finding.group is None
            else f"the group {show_value(finding.group)}"
        )
        # The rate and the limit are shares sent to review, and the coverage is the rest.
        return (
            f"In {when}, only {1 - finding.rate.value:.1%} of {rows} were sure enough to "
            f"answer, against the {1 - finding.limit.value:.1%} that was promised."
        )
    subject = f"the error among {name_answers(finding.group)}"
    if finding.promise == "missed":
        subject = f"the share missed of the {name_class(finding.group)}"
    error = state_rate(subject, finding.rate)
    return f"In {when}, {error}, against {show_limit(finding.limit)}."


def promise_rows(judgement: Judgement) -> list[PromiseRow]:
    """Return each promise over the whole period, with its state and when it broke."""
    rows = []
    wordings = {"coverage": _coverage_promise, "error": _error_promise}
    if "missed" in judgement.states:
        wordings["missed"] = _missed_promise
    for promise, word_promise in wordings.items():
        state = judgement.states.get(promise, "")  # "" if no such promise was made
        findings = [f for f in judgement.findings if f.promise == promise and f.limit]
        # The coverage needs no outcomes, so it does not matter how far those reach.
        when = "" if promise == "coverage" else describe_reach(judgement.reach)
        if state == BROKEN:
            broken = broken_findings(judgement, promise)
            when = describe_breach(broken[0], judgement)
            later_months = sorted({f.month for f in broken if f.month} - {broken[0].month})
            if later_months:
                when += f" It was also broken in {show_list(later_months, _MAX_LISTED)}."
        elif state == UNCLEAR and promise == "coverage":
            when = (
                "It is not shown to be broken, but the rows do not rule out a large miss."
            )
        elif state == UNCLEAR:
            when = f"It is not shown to be broken, but that is not ruled out. {when}"
        elif state == HELD:
            when = f"No breach was found. {when}".strip()
        rows.append(PromiseRow(word_promise(findings, judgement), state, when))
    return rows


def _coverage_promise(findings: list[Finding], judgement: Judgement) -> str:
    """Word the promise on the share of rows answered, from its findings with a limit."""
    if not findings:
        return "Nothing is promised about the share of rows sent to review."
    # A limit is on the share sent to review, and the share answered is the rest.
    share = _span([1 - f.limit.value for f in findings if f.limit])
    promises = [judgement.batches[b].terms.promises for b in judgement.chosen]
    if not any(promise.is_guaranteed for promise in promises):
        return f"The rule aims to answer {share} of rows, with no guarantee."
    if any(finding.group is not None for finding in findings):
        return f"On average and within each group, at least {share} of rows get an answer."
    return f"On average, at least {share} of all rows get an answer."


def _error_promise(findings: list[Finding], judgement: Judgement) -> str:
    """Word the certified caps on single predictions, and then the limit on all answers.

    `judgement` is unused. It is there because `promise_rows` calls all wordings alike.
    """
    # A finding's `group` is a prediction, or None if it is about all answers.
    limits = [f.limit for f in findings if f.limit and f.group is None]
    # A dict serves as an ordered set, since each month repeats the same sentence.
    caps = {
        f"At most {f.limit.value:.1%} of {name_answers(f.group)} are wrong.": None
        for f in findings
        if f.limit and f.limit.source == "certificate" and f.group is not None
    }
    if not limits:
        return " ".join(caps) or "Nothing is promised about the answers being right."
    whose = {
        "user": "your own limit",
        "certificate": "the classifier's certificate",
        "own": "each classifier's own bound",
        "first": "the first classifier's bound, which a refit cannot raise",
        "measured": "the level of the first batches, as no bound was promised",
        "guessing": "the error of guessing",
    }
    sources = ", and then ".join(dict.fromkeys(whose[limit.source] for limit in limits))
    share = _span([limit.value for limit in limits])
    return " ".join(
        [*caps, f"At most {share} of the answers are wrong. That is {sources}."]
    )


def _missed_promise(findings: list[Finding], judgement: Judgement) -> str:
    """Word each distinct cap on the share of a class that is missed.

    `judgement` is unused. It is there because `promise_rows` calls all wordings alike.
    """
    caps = (
        f"Of the {name_class(f.group)}, at most {f.limit.value:.1%} are missed: they get "
        "another answer, with no review."
        for f in findings
        if f.limit
    )
    return " ".join(dict.fromkeys(caps))


def _span(shares: list[float]) -> str:
    """Write the range of some shares: "5.0% to 8.0%", or "5.0%" if both ends agree."""
    lowest = f"{min(shares):.1%}"
    highest = f"{max(shares):.1%}"
    return lowest if lowest == highest else f"{lowest} to {highest}"
