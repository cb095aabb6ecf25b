"""Where released files look for classes and functions that have moved since.

Pickles of format 1, and skops files of every format, name the module that defined a class.
Both load it by importing that module, so each gets a stand-in with those names alone.
"""

import pkgutil
import sys
from types import ModuleType

from ._parts import class_of

# By former module: public objects, as users import them from `mapie_scce`.
_MOVED_OBJECTS = {
    "_black_box": ["BlackBox"],
    "_nested": ["decide", "explain"],
    "confidence._softmax": ["SoftmaxResponse"],
    "conformal._conformity": ["CounterfactualConformityScore"],
    "conformal._margin": ["CounterfactualMarginScore"],
    "explainers._result": ["explainers.Counterfactuals"],
    "explanation._explanation": ["Explanation"],
    "metrics._curves": ["metrics.augrc", "metrics.aurc", "metrics.risk_coverage_curve"],
    "metrics._decisions": [
        "metrics.classification_quality",
        "metrics.coverage",
        "metrics.non_rejected_accuracy",
        "metrics.rejection_quality",
        "metrics.selective_confusion_matrix",
    ],
    "selective._decider": ["Decider"],
}
# By former module: the private classes that format 1 names, with their kinds as parts.
_MOVED_PARTS = {
    "_reference._domain": {"Domain": "domain"},
    "_reference._rows": {"Reference": "reference"},
    "_table._features": {"Features": "features"},
    "distances._gower": {"GowerDistance": "gower"},
    "distances._learned": {"LearnedDistance": "learned"},
    "distances._slots": {"Slots": "slots"},
    "distances._standardised": {"StandardisedDistance": "standardised"},
    "distances._student": {"Student": "student"},
}
_FORMER_PACKAGES = ["_reference", "conformal", "distances"]


def restore_old_paths() -> None:
    """Register a stand-in for each former module, so that pickle and skops can import it.

    Each stand-in holds today's classes and functions, under the names that old files use.
    """
    for path in *_FORMER_PACKAGES, *_MOVED_OBJECTS, *_MOVED_PARTS:
        module = ModuleType(f"mapie_scce.{path}")
        sys.modules[module.__name__] = module
        for name in _MOVED_OBJECTS.get(path, ()):
            value = pkgutil.resolve_name(f"mapie_scce.{name}")
            setattr(module, value.__name__, value)
        for name, kind in _MOVED_PARTS.get(path, {}).items():
            setattr(module, name, class_of(kind))  # the class that has `@saved_as(kind)`
