"""Let any tabular classifier say "I don't know, and here is why"."""

from ._saving import publish, restore_old_paths
from .confidence import (
    BaseConfidence,
    CounterfactualDistance,
    EstimatedDistance,
    OutcomeConfidence,
    ScoreMargin,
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
from .models import BlackBox, QueryBudgetExceeded, RemoteModel, ScoreModel
from .selective import (
    ConformalSelectiveClassifier,
    CostSelectiveClassifier,
    Decider,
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
    "Decider",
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
    "QueryBudgetExceeded",
    "RemoteModel",
    "RiskControlledClassifier",
    "ScoreMargin",
    "ScoreModel",
    "SelectiveRegressor",
    "SoftmaxResponse",
    "Triage",
    "decide",
    "explain",
]


publish(__name__)
restore_old_paths()
