"""Hand a row to another model, or to a person."""

from ._cascade import CascadeClassifier
from ._deferring import DeferringClassifier
from ._dynamic import DynamicSelectionClassifier
from ._margin import CounterfactualMarginClassifier

__all__ = [
    "CascadeClassifier",
    "CounterfactualMarginClassifier",
    "DeferringClassifier",
    "DynamicSelectionClassifier",
]
