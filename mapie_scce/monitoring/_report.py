"""What the monitor says about one batch."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class Alarm(NamedTuple):
    """`kind` is "model", "column", "review_rate", "predictions" or "error"."""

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
        outcome = f"{count} alarm{'s' * (count > 1)}" if count else "no alarm"
        alarms = [f"ALARM: {alarm.text}" for alarm in self.alarms]
        return "\n- ".join([f"{self.heading}: {outcome}.", *alarms, *self.notes])
