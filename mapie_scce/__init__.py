"""Let any tabular classifier say "I don't know, and here is why"."""

from ._black_box import BlackBox
from ._nested import decide, explain
from .confidence import BaseConfidence, CounterfactualDistance, SoftmaxResponse
from .conformal import CounterfactualConformityScore, CounterfactualMarginScore
from .deferral import (
    CascadeClassifier,
    CounterfactualMarginClassifier,
    DeferringClassifier,
    DynamicSelectionClassifier,
)
from .explanation import Explanation, Explanations
from .selective import (
    ConformalSelectiveClassifier,
    CostSelectiveClassifier,
    GammaSelectiveClassifier,
    PercentileSelectiveClassifier,
    PlugInRule,
    PlugInRuleAUC,
    RiskControlledClassifier,
    SelectiveRegressor,
)

__version__ = "0.1.0"

__all__ = [
    "BaseConfidence",
    "BlackBox",
    "CascadeClassifier",
    "ConformalSelectiveClassifier",
    "CostSelectiveClassifier",
    "CounterfactualConformityScore",
    "CounterfactualDistance",
    "CounterfactualMarginClassifier",
    "CounterfactualMarginScore",
    "DeferringClassifier",
    "DynamicSelectionClassifier",
    "Explanation",
    "Explanations",
    "GammaSelectiveClassifier",
    "PercentileSelectiveClassifier",
    "PlugInRule",
    "PlugInRuleAUC",
    "RiskControlledClassifier",
    "SelectiveRegressor",
    "SoftmaxResponse",
    "decide",
    "explain",
]
