"""The monitor's page.

A `Record` is what the monitor keeps of one batch. Its subjects are a pair (kind, column)
for each of its alarms, with "" where an alarm is about no column. Its `counted` has the
batch's counts, date and model. A `Judgement` holds the state of each promise, and its
`reach` says up to which month outcomes have arrived. `Terms` describe a classifier, and
their `digest` identifies it.
"""

from collections.abc import Sequence

import pandas as pd

from .._calibration._terms import Terms
from .._evidence._findings import BROKEN, UNCLEAR, Judgement
from .._evidence_text import (
    RULE,
    describe_changes,
    describe_reach,
    name_batches,
    promise_rows,
)
from .._utils._dates import date_in
from .._utils._rendering import new_figure, render, to_image
from .._utils._types import PageDetails
from . import _stream
from ._figure import PANELS, draw_panel
from ._history import ERROR_ADVICE, Record

# By kind of alarm: what has moved, and what to do.
_ADVICE = {
    "model": ("The model's labels have changed", _stream.MODEL_ADVICE),
    "column": (
        "The column {} has moved",
        f"Check how it is produced. {_stream.COLUMN_ADVICE}",
    ),
    "review_rate": ("The share sent to review is off its target", _stream.ADVICE),
    "predictions": ("The mix of the model's labels has changed", _stream.ADVICE),
    "error": (
        "More answers are wrong or overruled, or more of a class is missed",
        ERROR_ADVICE,
    ),
    "unchecked": (
        "Batches could not be checked in full",
        "If another classifier is now the deployed one, call switch_to.",
    ),
}
_MAX_SUBJECTS = 8
_LONGEST_PAUSE = 5  # quiet batches between two alarms that are told as one


def render_history(
    history: pd.DataFrame,
    records: Sequence[Record],
    judgement: Judgement | None,
    terms: Terms,
    error_notes: list[str],
    left_out: list[str],
    false_alarm: float,
    title: str | None,
    details: PageDetails,
) -> str:
    """Return the monitor's page as HTML.

    `history` is the table of `Monitor.history`, with each batch's `target` and `bound`. Its
    rows match the `records`, in the order of their dates. `judgement` is None if there is
    no batch. `terms` describe the classifier in use, and `left_out` has a sentence on each
    voided batch.
    """
    images = {}
    for panel in PANELS:
        figure = new_figure()
        draw_panel(panel, figure.subplots(), history)
        images[panel] = to_image(figure)
    models = dict.fromkeys(r.counted.model for r in records if r.counted.model)
    latest_first = list(zip(history.iterrows(), records, strict=True))[::-1]
    # Each `judgement and ...` below is None if there is no batch.
    return render(
        "monitor.html",
        title=title or "Monitor",
        details=details,
        facts={"Model": ", then ".join(models) or terms.model, "Rule": terms.rule},
        batches=latest_first,
        ongoing=_ongoing(records, terms),
        doubts=judgement and _doubts(history, judgement),
        reach=judgement and describe_reach(judgement.reach),
        promises=judgement and promise_rows(judgement),
        changes=judgement and describe_changes(judgement),
        rule=RULE,
        has_verdicts=history["overruled_low"].notna().any(),
        error_notes=error_notes,
        left_out=left_out,
        false_alarm=false_alarm,
        images=images,
    )


def _ongoing(records: Sequence[Record], terms: Terms) -> list[tuple[str, str]]:
    """Return a pair of sentences for each current alarm: what and since when, and advice.

    An alarm is current if the latest batch has it. For the error, that is the latest batch
    with any outcome or verdict. `terms` are those of the classifier in use.
    """
    names = name_batches([record.counted for record in records])
    latest_first = list(zip(names, records, strict=True))[::-1]
    # Outcomes come late, so the error is followed over the batches that have some.
    labelled = [(name, record) for name, record in latest_first if record.has_labels]
    # `[:1]` takes the latest batch, if there is one.
    subjects = {subject for _, record in latest_first[:1] for subject in record.subjects}
    subjects |= {("error", "") for _, record in labelled[:1] if record.error_alarm}
    sentence_pairs = []
    # In the order of the kinds in `_ADVICE`, and then by column.
    for kind, column in sorted(subjects, key=lambda s: (list(_ADVICE).index(s[0]), s[1])):
        batches = labelled if kind == "error" else latest_first
        has_alarm = [(kind, column) in record.subjects for _, record in batches]
        ages = _ages_of_run(has_alarm)  # an age is an index into `batches`
        oldest_age = ages[-1]
        name, first_alarmed = batches[oldest_age]
        what, advice = _ADVICE[kind]
        since = f"since batch {name}"
        # Add the day, unless the batch's name spells a date already.
        if first_alarmed.counted.date and not date_in(name):
            since += f" ({first_alarmed.counted.date[:10]})"
        n_batches_since = oldest_age + 1
        if len(ages) < n_batches_since:
            since += f", in {len(ages)} of {n_batches_since} batches"
        _, latest = batches[0]
        if kind != "unchecked" and latest.counted.terms.digest != terms.digest:
            advice = f"That was under an earlier classifier or model. {advice}"
        sentence_pairs.append((f"{what.format(column)}, {since}.", advice))
    return sentence_pairs[:_MAX_SUBJECTS]


def _ages_of_run(has_alarm: list[bool]) -> list[int]:
    """Return the ages of the batches in the current run of alarms, the latest first.

    `has_alarm` starts with the latest batch, which has the alarm and the age 0. The run
    ends where more than `_LONGEST_PAUSE` batches in a row had none.
    """
    ages = [0]
    for age, is_alarmed in enumerate(has_alarm[1:], 1):
        n_quiet_between = age - ages[-1] - 1
        if is_alarmed and n_quiet_between <= _LONGEST_PAUSE:
            ages.append(age)
    return ages


def _doubts(history: pd.DataFrame, judgement: Judgement) -> list[str]:
    """Return the reasons why the page cannot say that all is well, even with no alarm."""
    latest = history.iloc[-1]
    # The error must have a narrow enough range, and few answers may still await outcomes.
    is_known = judgement.reach.error.is_known and judgement.reach.is_recent
    is_unclear = is_known and judgement.states.get("error") == UNCLEAR
    doubts = {
        "Its model was not checked.": pd.isna(latest["model_changed"]),
        "Its columns were not checked.": pd.isna(latest["largest_shift"]),
        "But a promise has been broken.": BROKEN in judgement.states.values(),
        "How often the answers are wrong cannot be known.": not is_known,
        "The outcomes do not show that the error is within its limit.": is_unclear,
    }
    return [text for text, applies in doubts.items() if applies]
