"""Classifiers that abstain: a base that fits and decides, and one file per rule."""

from ._auc import PlugInRuleAUC
from ._base import BaseSelectiveClassifier as BaseSelectiveClassifier
from ._confidence_wrapper import ConfidenceWrapper as ConfidenceWrapper
from ._conformal import ConformalSelectiveClassifier
from ._cost import CostSelectiveClassifier
from ._decider import Decider
from ._gamma import GammaSelectiveClassifier
from ._inspection import Inspection as Inspection, Promises as Promises
from ._meta import MetaEstimator as MetaEstimator, split_rows as split_rows
from ._nested import decide, explain
from ._percentile import PercentileSelectiveClassifier
from ._plug_in import PlugInRule
from ._regressor import SelectiveRegressor
from ._risk import RiskControlledClassifier
from ._set_size import SetSizeClassifier
from ._wrapper import ClassifierWrapper as ClassifierWrapper

__all__ = [
    "ConformalSelectiveClassifier",
    "CostSelectiveClassifier",
    "Decider",
    "GammaSelectiveClassifier",
    "PercentileSelectiveClassifier",
    "PlugInRule",
    "PlugInRuleAUC",
    "RiskControlledClassifier",
    "SelectiveRegressor",
    "SetSizeClassifier",
    "decide",
    "explain",
]
