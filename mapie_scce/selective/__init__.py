"""Classifiers that abstain: a base that fits and decides, and one file per rule."""

from ._auc import PlugInRuleAUC
from ._conformal import ConformalSelectiveClassifier
from ._cost import CostSelectiveClassifier
from ._gamma import GammaSelectiveClassifier
from ._percentile import PercentileSelectiveClassifier
from ._plug_in import PlugInRule
from ._regressor import SelectiveRegressor
from ._risk import RiskControlledClassifier

__all__ = [
    "ConformalSelectiveClassifier",
    "CostSelectiveClassifier",
    "GammaSelectiveClassifier",
    "PercentileSelectiveClassifier",
    "PlugInRule",
    "PlugInRuleAUC",
    "RiskControlledClassifier",
    "SelectiveRegressor",
]
