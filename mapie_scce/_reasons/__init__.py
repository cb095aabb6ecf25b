"""Find the change to show for a row."""

from ._explaining import KINDS, Reasoner, Reasons

__all__ = ["KINDS", "Reasoner", "Reasons"]
