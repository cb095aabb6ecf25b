"""Let any classifier say "I don't know, and here is why"."""

from . import nn as nn
from ._conformity import CounterfactualConformityScore, CounterfactualMarginScore
from ._saving._moved import restore_old_paths
from ._saving._saved import publish
from .confidence._base import BaseConfidence
from .confidence._counterfactual import CounterfactualDistance
from .confidence._estimated import EstimatedDistance, ScoreMargin
from .confidence._outcome import OutcomeConfidence
from .confidence._probabilities import EnsembleAgreement, SoftmaxResponse
from .confidence._text import TextDistance
from .deferral._cascade import CascadeClassifier
from .deferral._deferring import DeferringClassifier
from .deferral._dynamic import DynamicSelectionClassifier
from .deferral._margin import CounterfactualMarginClassifier
from .explanation._explanations import Explanation, Explanations, Triage
from .ledger._ledger import Ledger
from .models._black_box import BlackBox
from .models._remote import RemoteModel
from .models._score import ScoreModel
from .models._sending import QueryBudgetExceeded
from .monitoring._monitor import Monitor
from .selective._auc import PlugInRuleAUC
from .selective._conformal import ConformalSelectiveClassifier
from .selective._cost import CostSelectiveClassifier
from .selective._gamma import GammaSelectiveClassifier
from .selective._nested import Decider, decide, explain, triage
from .selective._percentile import PercentileSelectiveClassifier
from .selective._plug_in import PlugInRule
from .selective._regressor import SelectiveRegressor
from .selective._risk import RiskControlledClassifier
from .selective._set_size import SetSizeClassifier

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
