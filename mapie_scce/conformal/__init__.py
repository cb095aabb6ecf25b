"""Conformity scores for MAPIE's `SplitConformalClassifier`."""

from ._conformity import CounterfactualConformityScore
from ._margin import CounterfactualMarginScore

__all__ = ["CounterfactualConformityScore", "CounterfactualMarginScore"]
