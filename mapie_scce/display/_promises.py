"""The audit's headline, and its tables of findings by classifier and by month."""

from collections import defaultdict
from typing import NamedTuple

from .._evidence._findings import BROKEN, HELD, UNCLEAR, Finding, Judgement
from .._evidence_text import broken_findings, name_answers, name_batches
from .._utils._labels import show_list, show_value

_NAMES = {
    "coverage": "the promise on how many rows get an answer",
    "error": "the limit on wrong answers",
    "missed": "the cap on missed rows",
}


class Period(NamedTuple):
    """A line of a table: a classifier, or one of its months."""

    classifier: str
    month: str | None
    models: str
    batches: str
    n_rows: int
    coverage: Finding | None
    error: Finding
    error_broke_in: str  # names the months of a classifier, whose whole may look fine
    missed: list[Finding]
    broken_parts: list[str]  # the groups and predictions whose own promise is broken


def conclude(judgement: Judgement, is_seen: bool, has_doubts: bool) -> tuple[str, str]:
    """Return the colour and the sentence of the headline, which is the worst finding."""
    states = judgement.states
    broken = [promise for promise, state in states.items() if state == BROKEN]
    if broken:
        told = [f"{_NAMES[promise]}{_when(judgement, promise)}" for promise in broken]
        start = "A promise is broken" if len(broken) == 1 else "Promises are broken"
        return BROKEN, f"{start}: {', and '.join(told)}."
    if is_seen:
        return UNCLEAR, (
            "These rows cannot show that the promises held: many were used in fitting, so "
            "the figures are too good."
        )
    if not states:
        return UNCLEAR, "There is no promise to check."
    unclear = [_NAMES[promise] for promise, state in states.items() if state == UNCLEAR]
    if unclear:
        return UNCLEAR, (
            "No promise is shown to be broken, but there is too little evidence for "
            f"{' or for '.join(unclear)}."
        )
    headline = "Every promise held" if len(states) > 1 else "The one promise held"
    if judgement.reach.n_later and judgement.reach.month:
        headline += f", as far as the outcomes reach: to the end of {judgement.reach.month}"
    return UNCLEAR if has_doubts else HELD, f"{headline}."


def _when(judgement: Judgement, promise: str, classifier: str | None = None) -> str:
    broken = broken_findings(judgement, promise)
    if classifier:
        broken = [f for f in broken if f.classifier == classifier and f.group is None]
    months = sorted({finding.month for finding in broken if finding.month})
    return f", in {show_list(months, 4)}" if months else ""


def periods_of(judgement: Judgement) -> dict[str, list[Period]]:
    """Return the lines of both tables, by their heading."""
    findings = defaultdict(list)
    for finding in judgement.findings:
        findings[finding.classifier, finding.month].append(finding)
    positions: dict[tuple[str, str | None], list[int]] = defaultdict(list)
    for b in judgement.chosen:
        batch = judgement.batches[b]
        positions[batch.terms.digest, None].append(b)
        positions[batch.terms.digest, batch.month].append(b)
    names = name_batches(judgement.batches)
    lines = []
    for (digest, month), own in findings.items():
        at = positions[digest, month]
        whole = {finding.promise: finding for finding in own if finding.group is None}
        models = dict.fromkeys(judgement.batches[b].model for b in at)
        lines.append(
            Period(
                classifier=digest[:6],
                month=month,
                models=", ".join(filter(None, models)),
                batches=" to ".join(dict.fromkeys([names[at[0]], names[at[-1]]])),
                n_rows=sum(judgement.batches[b].n_rows for b in at),
                coverage=whole.get("coverage"),
                error=whole["error"],
                error_broke_in=""
                if month
                else _when(judgement, "error", digest).lstrip(","),
                missed=[finding for finding in own if finding.promise == "missed"],
                broken_parts=[
                    _name_part(f)
                    for f in own
                    if f.group is not None and f.state == BROKEN and f.promise != "missed"
                ],
            )
        )
    by_month = sorted(
        (line for line in lines if line.month), key=lambda line: line.month or ""
    )
    return {
        "By month": by_month,
        "By classifier": [line for line in lines if not line.month],
    }


def _name_part(finding: Finding) -> str:
    if finding.promise == "coverage":
        return f"the share answered in the group {show_value(finding.group)}"
    return f"the error among {name_answers(finding.group)}"
