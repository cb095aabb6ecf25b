"""Let any classifier say "I don't know, and here is why"."""

from . import nn as nn
from ._saving import publish, restore_old_paths
from .confidence import (
    BaseConfidence,
    CounterfactualDistance,
    EnsembleAgreement,
    EstimatedDistance,
    OutcomeConfidence,
    ScoreMargin,
    SoftmaxResponse,
    TextDistance,
)
from .conformal import CounterfactualConformityScore, CounterfactualMarginScore
from .deferral import (
    CascadeClassifier,
    CounterfactualMarginClassifier,
    DeferringClassifier,
    DynamicSelectionClassifier,
)
from .explanation import Explanation, Explanations, Triage
from .ledger import Ledger
from .models import BlackBox, QueryBudgetExceeded, RemoteModel, ScoreModel
from .monitoring import Monitor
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
    SetSizeClassifier,
    decide,
    explain,
    triage,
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
    "EnsembleAgreement",
    "EstimatedDistance",
    "Explanation",
    "Explanations",
    "GammaSelectiveClassifier",
    "Ledger",
    "Monitor",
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
    "SetSizeClassifier",
    "SoftmaxResponse",
    "TextDistance",
    "Triage",
    "decide",
    "explain",
    "triage",
]


publish(__name__)
restore_old_paths()
