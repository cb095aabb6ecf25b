"""The audit's headline, and its tables of findings by classifier and by month.

A promise is something that a classifier guarantees, as listed in `_NAMES`. A `Finding` says
whether one promise held, is broken or is unclear, for one classifier and one month. Its
`month` is None if it covers all months, and its `group` is None if it covers all rows. A
`Judgement` holds all the findings. A classifier is known by its digest, a hash.
"""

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
    error_broke_in: str  # on a classifier's line: the months in which its error limit broke
    missed: list[Finding]
    broken_parts: list[str]  # the groups and predictions whose own promise is broken


def conclude(judgement: Judgement, is_seen: bool, has_doubts: bool) -> tuple[str, str]:
    """Return the headline's state, which sets its colour, and its sentence.

    The headline gives the worst finding. `is_seen` says that many of the rows were used in
    fitting. `has_doubts` says that the page lists warnings under the headline, which is
    then not green even if every promise held.
    """
    states = judgement.states
    broken = [promise for promise, state in states.items() if state == BROKEN]
    if broken:
        clauses = [f"{_NAMES[promise]}{_when(judgement, promise)}" for promise in broken]
        start = "A promise is broken" if len(broken) == 1 else "Promises are broken"
        return BROKEN, f"{start}: {', and '.join(clauses)}."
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
    # `reach.month` is the last month whose outcomes are in, and `n_later` answers follow.
    if judgement.reach.n_later and judgement.reach.month:
        headline += f", as far as the outcomes reach: to the end of {judgement.reach.month}"
    headline_state = UNCLEAR if has_doubts else HELD
    return headline_state, f"{headline}."


def _when(judgement: Judgement, promise: str, classifier: str | None = None) -> str:
    """Return the months in which a promise broke, as ", in 2027-03", or "" if none.

    If `classifier` gives a digest, only that classifier's findings count, and of those only
    the ones that are about all rows and not about one group.
    """
    broken = broken_findings(judgement, promise)
    if classifier:
        broken = [f for f in broken if f.classifier == classifier and f.group is None]
    months = sorted({finding.month for finding in broken if finding.month})
    return f", in {show_list(months, 4)}" if months else ""


def periods_of(judgement: Judgement) -> dict[str, list[Period]]:
    """Return the lines of the tables "By month" and "By classifier", under those keys."""
    # Both dicts have a key per line: a digest and a month, or None for all its months.
    findings = defaultdict(list)
    for finding in judgement.findings:
        findings[finding.classifier, finding.month].append(finding)
    batch_positions: dict[tuple[str, str | None], list[int]] = defaultdict(list)
    for b in judgement.chosen:  # the batches in the audited period
        batch = judgement.batches[b]
        batch_positions[batch.terms.digest, None].append(b)
        batch_positions[batch.terms.digest, batch.month].append(b)
    batch_names = name_batches(judgement.batches)
    lines = []
    for (digest, month), line_findings in findings.items():
        positions = batch_positions[digest, month]
        line_batches = [judgement.batches[b] for b in positions]
        model_names = dict.fromkeys(batch.model for batch in line_batches)  # each once
        # One name, if the first batch is also the last.
        first_and_last = dict.fromkeys(
            [batch_names[positions[0]], batch_names[positions[-1]]]
        )
        on_all_rows = {
            finding.promise: finding for finding in line_findings if finding.group is None
        }
        error_broke_in = ""
        if not month:  # the line is for all the months of a classifier
            error_broke_in = _when(judgement, "error", classifier=digest).lstrip(",")
        # The caps on missed rows are left out, since they are listed in `missed`.
        broken_parts = [
            _name_part(f)
            for f in line_findings
            if f.group is not None and f.state == BROKEN and f.promise != "missed"
        ]
        lines.append(
            Period(
                classifier=digest[:6],
                month=month,
                models=", ".join(filter(None, model_names)),
                batches=" to ".join(first_and_last),
                n_rows=sum(batch.n_rows for batch in line_batches),
                coverage=on_all_rows.get("coverage"),
                error=on_all_rows["error"],
                error_broke_in=error_broke_in,
                missed=[
                    finding for finding in line_findings if finding.promise == "missed"
                ],
                broken_parts=broken_parts,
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
    """Name a promise about one group's coverage, or about one prediction's error."""
    if finding.promise == "coverage":
        return f"the share answered in the group {show_value(finding.group)}"
    # In a finding on errors, `group` holds the predicted label.
    return f"the error among {name_answers(finding.group)}"
