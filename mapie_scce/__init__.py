"""Let any tabular classifier say "I don't know, and here is why"."""

from ._saving import publish, restore_old_paths
from .confidence import (
    BaseConfidence,
    CounterfactualDistance,
    EstimatedDistance,
    OutcomeConfidence,
    SoftmaxResponse,
)
from .conformal import CounterfactualConformityScore, CounterfactualMarginScore
from .deferral import (
    CascadeClassifier,
    CounterfactualMarginClassifier,
    DeferringClassifier,
    DynamicSelectionClassifier,
)
from .explanation import Explanation, Explanations, Triage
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
    "EstimatedDistance",
    "Explanation",
    "Explanations",
    "GammaSelectiveClassifier",
    "OutcomeConfidence",
    "PercentileSelectiveClassifier",
    "PlugInRule",
    "PlugInRuleAUC",
    "RiskControlledClassifier",
    "SelectiveRegressor",
    "SoftmaxResponse",
    "Triage",
    "decide",
    "explain",
]


publish(__name__)
restore_old_paths()
