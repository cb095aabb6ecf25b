"""The judge's results in words. The monitor and the audit use the same ones."""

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
_MAX_PARTS = 8  # predictions that get a sentence of their own


class PromiseRow(NamedTuple):
    """A line of the table at the top of both pages."""

    promise: str
    state: str  # or "" if nothing is promised
    when: str


def show_rate(rate: Estimate) -> str:
    """Write a rate with its range, unless that is too wide to say anything."""
    if not rate.is_known:
        lack = "cannot be known" if rate.is_measurable else NOT_MEASURABLE
        return (
            f"at least {rate.low:.1%}, and otherwise unknown" if rate.low >= 0.02 else lack
        )
    if np.isnan(rate.value):
        return f"between {rate.low:.1%} and {rate.high:.1%}"
    return f"{rate.value:.1%} ({rate.low:.1%} to {rate.high:.1%})"


def state_rate(subject: str, rate: Estimate) -> str:
    """Start a sentence that gives a rate."""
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
    """Word a rise, to follow the name of the batches in which it was seen."""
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
    among = "" if n_rows == counts.answers.sum() else "the spot checks of "
    is_complete = not (counts.checks if among else counts.answers)[..., UNKNOWN].any()
    share = f"{'' if is_complete else 'at least '}{n_wrong / n_rows:.1%}"
    return (
        f"the error among {among}{answers} is {share}, or {n_wrong:,} of {n_rows:,}, "
        f"against {against}"
    )


def describe_errors(batches: Sequence[CountedBatch]) -> list[str]:
    """Word the error of all answers and of each prediction, and what they rest on."""
    labels = labels_of(batches)
    counts = stack(batches, "answered", labels)
    if not counts.answers[..., :UNKNOWN].any():
        return ["The error among the answers is not measurable: they have no outcome."]
    months = [batch.month for batch in batches]
    lines = [_describe_error("The error among the answers", counts, months)]
    sizes = counts.answers.sum(axis=(0, 2))[:-1]
    for k in sorted(np.argsort(-sizes, kind="stable")[:_MAX_PARTS].tolist()):
        if sizes[k]:
            subject = f"Among {name_answers(labels[k])}, the error"
            lines.append(_describe_error(subject, counts.of_prediction(k), months))
    n_forced = counts.answers.sum() - stack(batches, "covered", labels).answers.sum()
    if n_forced:
        lines.append(
            f"No classifier's bound covers the {n_forced:,} rows answered below the "
            "calibrated threshold, for lack of capacity or by adapting. A max_error does."
        )
    return lines


def _describe_error(subject: str, counts: Counts, months: list[str]) -> str:
    line = f"{state_rate(subject, estimate_error(counts))}, {_basis(counts)}."
    reach = reach_of(counts, months)
    if reach.month and reach.n_later and reach.error.is_known:
        line += (
            f" Up to the end of {reach.month} it is {show_rate(reach.error)}, and "
            f"{reach.n_later:,} answers came later."
        )
    return line


def _basis(counts: Counts) -> str:
    """Say which outcomes are known."""
    size = counts.answers.sum()
    n_known = counts.answers[..., :UNKNOWN].sum()
    n_checks = counts.checks[..., :UNKNOWN].sum()
    if n_known == size:
        return f"from the outcomes of all {size:,}"
    if n_checks == n_known > 0:
        return f"from the outcomes of {n_checks:,} spot checks among {size:,}"
    checks = f", {n_checks:,} of them spot checks" if n_checks else ""
    return f"with outcomes for {n_known:,} of {size:,}{checks}"


def describe_overruled(batches: Sequence[CountedBatch]) -> list[str]:
    """Word how often reviewers changed a spot check, if they have judged any."""
    verdicts = stack(batches, "verdicts", labels_of(batches))
    n_judged = verdicts.checks[..., :UNKNOWN].sum()
    if not n_judged:
        return []
    share = state_rate(
        "The share of spot checks that reviewers overruled", estimate_overruled(verdicts)
    )
    return [
        f"{share}, by their verdicts on {n_judged:,} of {verdicts.checks.sum():,}. That is "
        "disagreement: a reviewer can be wrong too, or follow the model."
    ]


def describe_reach(reach: Reach) -> str:
    """Say how far the outcomes reach."""
    if reach.month is None:
        return "Too many outcomes are missing, in every month."
    if not reach.n_later:
        return "Outcomes reach to the end" + (f" of {reach.month}." if reach.month else ".")
    later = f"{reach.n_later:,} later answers await theirs"
    return f"Outcomes reach to the end of {reach.month}, and {later}."


def describe_changes(judgement: Judgement) -> list[str]:
    """Say when another classifier, or another model, began to decide."""
    names = name_batches(judgement.batches)
    new_classifiers = []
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
        lines.append(f"The classifier changed with batch {show_list(new_classifiers, 12)}.")
    if new_models:
        lines.append(f"The model changed {show_list(new_models)}.")
    return lines


def broken_findings(judgement: Judgement, promise: str) -> list[Finding]:
    """Return what broke a promise: the months if any did, the earliest first."""
    broken = [f for f in judgement.findings if f.promise == promise and f.state == BROKEN]
    dated = [finding for finding in broken if finding.month]
    return sorted(dated or broken, key=lambda f: (f.month or "", f.group is not None))


def describe_breach(finding: Finding, judgement: Judgement) -> str:
    """Say what went wrong, and when."""
    assert finding.limit is not None
    names = name_batches(judgement.batches)
    rise = finding.rise
    if rise:
        batches = name_run([names[b] for b in rise.batches])
        return f"In {batches}, {describe_rise(rise)}."
    own = [
        names[b]
        for b in judgement.chosen
        if judgement.batches[b].terms.digest == finding.classifier
    ]
    when = finding.month or name_run(own)
    if finding.promise == "coverage":
        rows = (
            "the rows"
            if finding.group is None
            else f"the group {show_value(finding.group)}"
        )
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
    for promise, words in wordings.items():
        state = judgement.states.get(promise, "")
        findings = [f for f in judgement.findings if f.promise == promise and f.limit]
        when = describe_reach(judgement.reach) if promise != "coverage" else ""
        if state == BROKEN:
            broken = broken_findings(judgement, promise)
            when = describe_breach(broken[0], judgement)
            later = sorted({f.month for f in broken if f.month} - {broken[0].month})
            if later:
                when += f" It was also broken in {show_list(later, 12)}."
        elif state == UNCLEAR and promise == "coverage":
            when = (
                "It is not shown to be broken, but the rows do not rule out a large miss."
            )
        elif state == UNCLEAR:
            when = f"It is not shown to be broken, but that is not ruled out. {when}"
        elif state == HELD:
            when = f"No breach was found. {when}".strip()
        rows.append(PromiseRow(words(findings, judgement), state, when))
    return rows


def _coverage_promise(findings: list[Finding], judgement: Judgement) -> str:
    if not findings:
        return "Nothing is promised about the share of rows sent to review."
    share = _span([1 - f.limit.value for f in findings if f.limit])
    promises = [judgement.batches[b].terms.promises for b in judgement.chosen]
    if not any(own.is_guaranteed for own in promises):
        return f"The rule aims to answer {share} of rows, with no guarantee."
    if any(finding.group is not None for finding in findings):
        return f"On average and within each group, at least {share} of rows get an answer."
    return f"On average, at least {share} of all rows get an answer."


def _error_promise(findings: list[Finding], judgement: Judgement) -> str:
    limits = [f.limit for f in findings if f.limit and f.group is None]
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
    caps = (
        f"Of the {name_class(f.group)}, at most {f.limit.value:.1%} are missed: they get "
        "another answer, with no review."
        for f in findings
        if f.limit
    )
    return " ".join(dict.fromkeys(caps))


def _span(shares: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{end(shares):.1%}" for end in (min, max)))
