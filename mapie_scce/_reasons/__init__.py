"""Find the change to show for a row."""

from ._reasoner import Reasoner

__all__ = ["Reasoner"]
