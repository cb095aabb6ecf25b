"""The monitor's page."""

from collections.abc import Sequence
from itertools import takewhile

import pandas as pd

from .._calibration._calibration import Promises
from .._utils._rendering import new_figure, render, to_image
from .._utils._types import PageDetails
from ._figure import PANELS, draw_panel
from ._history import Record, names_of_batches

# By kind of alarm: what has moved, and what to do.
_ADVICE = {
    "model": (
        "The model's labels have changed",
        "Ask its owner what changed, and fit again.",
    ),
    "column": (
        "The column {} has moved",
        "Check how it is produced. If the change is real, use recalibrated(), or fit "
        "again.",
    ),
    "review_rate": (
        "The share sent to review is off its target",
        "Use recalibrated(), or Monitor(adapt=True), to hold the workload.",
    ),
    "predictions": (
        "The mix of the model's labels has changed",
        "Look for a column that moved, and take more spot checks.",
    ),
    "error": (
        "More answers are wrong than the bound allows",
        "Fit again on recent outcomes, or review more rows.",
    ),
}
_MAX_COLUMNS = 6


def render_history(
    history: pd.DataFrame,
    records: Sequence[Record],
    promises: Promises,
    error_notes: list[str],
    false_alarm: float,
    title: str | None,
    details: PageDetails,
) -> str:
    images = {}
    for panel in PANELS:
        figure = new_figure()
        draw_panel(panel, figure.subplots(), history, promises)
        images[panel] = to_image(figure)
    alarms = {
        batch: [*record.texts, *filter(None, [record.error_alarm])]
        for batch, record in zip(history.index, records, strict=True)
    }
    return render(
        "monitor.html",
        title=title or "Monitor",
        details=details,
        batches=list(history[::-1].iterrows()),
        alarms=[(batch, texts) for batch, texts in reversed(alarms.items()) if texts],
        promises=promises,
        ongoing=_ongoing(records),
        dates=[record.date for record in reversed(records)],
        error_notes=error_notes,
        false_alarm=false_alarm,
        images=images,
    )


def _ongoing(records: Sequence[Record]) -> list[tuple[str, str]]:
    """Return what is in alarm now, since which batch, and what to do."""
    named = list(zip(names_of_batches(records), records, strict=True))[::-1]
    latest = records[-1].columns[:_MAX_COLUMNS] if records else ()
    subjects = [(kind, "") for kind in _ADVICE if kind != "column"]
    found = []
    for kind, column in [*(("column", name) for name in latest), *subjects]:
        # Outcomes come late, so the error is followed over the batches that have some.
        checked = [
            pair for pair in named if kind != "error" or pair[1].outcomes is not None
        ]
        if run := list(takewhile(lambda pair: _has_alarm(pair[1], kind, column), checked)):  # noqa: B023
            (name, first), (what, advice) = run[-1], _ADVICE[kind]
            date = f" ({first.date})" if first.date and first.date not in name else ""
            found.append((f"{what.format(column)}, since batch {name}{date}.", advice))
    return found


def _has_alarm(record: Record, kind: str, column: str) -> bool:
    if kind == "error":
        return bool(record.error_alarm)
    return column in record.columns if kind == "column" else kind in record.kinds
