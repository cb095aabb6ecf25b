"""What the monitor says about one batch."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class Alarm(NamedTuple):
    """One thing that needs a person's attention.

    `kind` is model, column, review_rate, predictions, error, unchecked, erasure or void.
    A refit that was declined gives the kind refit.
    """

    kind: str
    column: Any  # None for other kinds
    text: str


@dataclass(frozen=True, repr=False)
class Report:
    """The `alarms`, and `notes` on what was measured and what could not be."""

    heading: str
    alarms: list[Alarm]
    notes: list[str]

    @property
    def ok(self) -> bool:
        """Whether there is no alarm."""
        return not self.alarms

    def __repr__(self) -> str:
        count = len(self.alarms)
        outcome = f"{count} alarm{'s' if count > 1 else ''}" if count else "no alarm"
        alarms = [f"ALARM: {alarm.text}" for alarm in self.alarms]
        return "\n- ".join([f"{self.heading}: {outcome}.", *alarms, *self.notes])


def join_reports(
    reports: list[Report], heading: str, notes: list[str] | None = None
) -> Report:
    """Merge several reports, and start each alarm and note with its report's heading.

    `notes` are added at the end. A single report with no such notes is returned as it is.
    """
    if len(reports) == 1 and not notes:
        return reports[0]
    alarms = [
        alarm._replace(text=f"{report.heading}: {alarm.text}")
        for report in reports
        for alarm in report.alarms
    ]
    batch_notes = [
        f"{report.heading}: {note}" for report in reports for note in report.notes
    ]
    return Report(heading, alarms, batch_notes + (notes or []))
