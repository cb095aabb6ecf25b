"""The monitor's page."""

from collections.abc import Sequence

import pandas as pd

from .._calibration import Promises
from .._html import new_figure, render, to_image
from .._utils import PageDetails
from ._figure import PANELS, draw_panel
from ._history import Record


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
        error_notes=error_notes,
        false_alarm=false_alarm,
        images=images,
    )
