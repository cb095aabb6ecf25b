"""A batch's decisions, and its queue."""

from dataclasses import dataclass

from .._saving import Saved
from .._table import Table
from ._explanations import Explanations


@dataclass(frozen=True, eq=False)
class Triage(Saved):
    """What `triage` returns.

    Attributes
    ----------
    decisions : DataFrame
        The table of `decide`, with a boolean `spot_check` column.
    queue : Explanations
        The rows for a person: the rejected ones, most urgent first, then the spot
        checks. It may be empty.
    """

    decisions: Table
    queue: Explanations

    def __repr__(self) -> str:
        return f"Triage({len(self.decisions)} rows, {len(self.queue)} in the queue)"
