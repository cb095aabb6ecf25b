"""Let any tabular classifier say "I don't know, and here is why"."""

from ._saving import publish, restore_old_paths
from .confidence import BaseConfidence, CounterfactualDistance, SoftmaxResponse
from .conformal import CounterfactualConformityScore, CounterfactualMarginScore
from .deferral import (
    CascadeClassifier,
    CounterfactualMarginClassifier,
    DeferringClassifier,
    DynamicSelectionClassifier,
)
from .explanation import Explanation, Explanations
from .models import BlackBox
from .selective import (
    ConformalSelectiveClassifier,
    CostSelectiveClassifier,
    GammaSelectiveClassifier,
    PercentileSelectiveClassifier,
    PlugInRule,
    PlugInRuleAUC,
    RiskControlledClassifier,
    SelectiveRegressor,
    decide,
    explain,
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


publish(__name__)
restore_old_paths()
