"""The reasons for decisions, with their wording, figure and page."""

from ._explanation import Explanation
from ._explanations import Explanations, Triage, reindexed, rows_of
from ._facts import Change, Details, Factor, Facts
from ._wording import show_value

__all__ = ["Explanation", "Explanations", "Triage"]
