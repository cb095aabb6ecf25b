"""Find the change to show for a row."""

from ._handover import SAMPLE_SIZE, Handover
from ._reasoner import Reasoner

__all__ = ["SAMPLE_SIZE", "Handover", "Reasoner"]
