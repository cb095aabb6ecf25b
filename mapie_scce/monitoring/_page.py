"""The monitor's page."""

from collections.abc import Sequence

import pandas as pd

from .._calibration._terms import Terms
from .._utils._rendering import new_figure, render, to_image
from .._utils._types import PageDetails
from . import _errors, _stream
from ._figure import PANELS, draw_panel
from ._history import Record, names_of_batches, subjects_of

# By kind of alarm: what has moved, and what to do.
_ADVICE = {
    "model": ("The model's labels have changed", _stream.MODEL_ADVICE),
    "column": (
        "The column {} has moved",
        f"Check how it is produced. {_stream.COLUMN_ADVICE}",
    ),
    "review_rate": ("The share sent to review is off its target", _stream.ADVICE),
    "predictions": ("The mix of the model's labels has changed", _stream.ADVICE),
    "error": ("More answers are wrong, or overruled", _errors.ADVICE),
    "unchecked": (
        "A classifier that this monitor does not watch is deciding",
        "If it is now the deployed one, call switch_to.",
    ),
}
_MAX_SUBJECTS = 8
_LONGEST_PAUSE = 5  # quiet batches between two alarms that are told as one


def render_history(
    history: pd.DataFrame,
    records: Sequence[Record],
    terms: Terms,
    error_notes: list[str],
    left_out: list[str],
    false_alarm: float,
    title: str | None,
    details: PageDetails,
) -> str:
    """`history` has each batch's `target` and `bound` too, and `terms` are the latest."""
    images = {}
    for panel in PANELS:
        figure = new_figure()
        draw_panel(panel, figure.subplots(), history)
        images[panel] = to_image(figure)
    models = {record.model: None for record in records if record.model}
    return render(
        "monitor.html",
        title=title or "Monitor",
        details=details,
        facts={"Model": ", then ".join(models) or terms.model, "Rule": terms.rule},
        batches=list(zip(history.iterrows(), records, strict=True))[::-1],
        ongoing=_ongoing(records, terms),
        doubts=_doubts(history),
        has_verdicts=history["overruled_low"].notna().any(),
        error_notes=error_notes,
        left_out=left_out,
        false_alarm=false_alarm,
        images=images,
    )


def _ongoing(records: Sequence[Record], terms: Terms) -> list[tuple[str, str]]:
    """Return what is in alarm now, since which batch, and what to do."""
    named = list(zip(names_of_batches(records), records, strict=True))[::-1]
    # Outcomes come late, so the error is followed over the batches that have some.
    labelled = [pair for pair in named if pair[1].has_labels]
    latest = {s for _, record in named[:1] for s in subjects_of(record)}
    latest |= {("error", "") for _, record in labelled[:1] if record.error_alarm}
    found = []
    for kind, column in sorted(latest, key=lambda s: (list(_ADVICE).index(s[0]), s[1])):
        pairs, hits = labelled if kind == "error" else named, [0]
        for age, (_, record) in enumerate(pairs[1:], 1):
            if (kind, column) in subjects_of(record) and age <= hits[
                -1
            ] + _LONGEST_PAUSE + 1:
                hits.append(age)
        (name, first), (what, advice) = pairs[hits[-1]], _ADVICE[kind]
        date = f" ({first.date})" if first.date and not name[:4].isdigit() else ""
        count = f", in {len(hits)} of {hits[-1] + 1} batches" * (len(hits) <= hits[-1])
        if kind != "unchecked" and pairs[0][1].terms.digest != terms.digest:
            advice = "That was under an earlier classifier or model. " + advice
        found.append((f"{what.format(column)}, since batch {name}{date}{count}.", advice))
    return found[:_MAX_SUBJECTS]


def _doubts(history: pd.DataFrame) -> list[str]:
    """Say what keeps a page with no alarm from being green."""
    latest, errors = history.tail(1), history.dropna(subset="error_low").tail(1)
    doubts = {
        "Its model was not checked.": latest["model_changed"].isna().any(),
        "Its columns were not checked.": latest["largest_shift"].isna().any(),
        "The error of all answers is not measurable in any batch.": errors.empty,
        "The latest error that is known is above its bound, though not yet far enough for "
        "an alarm.": (errors["error_low"] > errors["bound"]).any(),
    }
    return [text for text, applies in doubts.items() if applies]
