"""Classifiers that abstain: an assessor, one base, and one file per rule."""

from ._assessor import Assessor
from ._auc import PlugInRuleAUC
from ._base import BaseSelectiveClassifier, calibrated_on, calibration_of, with_calibration
from ._conformal import ConformalSelectiveClassifier
from ._cost import CostSelectiveClassifier
from ._decider import Decider
from ._fitting import (
    allow_nan,
    check_y,
    clone_sharing_models,
    note_columns,
    params_for_model,
    route_to_model,
    split_rows,
)
from ._gamma import GammaSelectiveClassifier
from ._nested import decide, explain, triage
from ._percentile import PercentileSelectiveClassifier
from ._plug_in import PlugInRule
from ._regressor import SelectiveRegressor
from ._risk import RiskControlledClassifier
from ._set_size import SetSizeClassifier
from ._wrapper import ModelWrapper, assessor_of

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
    "triage",
]
