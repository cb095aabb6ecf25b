"""The reasons for decisions, with their wording, figure and page."""

from ._explanation import Explanation
from ._explanations import Explanations

__all__ = ["Explanation", "Explanations"]
