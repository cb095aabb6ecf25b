"""The reasons for decisions, with their wording, figure and page."""

from ._explanation import Explanation
from ._explanations import Explanations, reindexed as reindexed, restated as restated
from ._facts import Change as Change, Details as Details, Factor as Factor, Facts as Facts
from ._triage import Triage
from ._wording import show_value as show_value

__all__ = ["Explanation", "Explanations", "Triage"]
