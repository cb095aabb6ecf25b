"""Find the change to show for a row."""

from ._explaining import KINDS, Reasoner, Reasons
from ._factors import outcome_factors

__all__ = ["KINDS", "Reasoner", "Reasons", "outcome_factors"]
