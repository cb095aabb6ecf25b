"""Open format 1, whose files name private classes and hold their attributes."""

import pkgutil
import sys
from types import ModuleType
from typing import Any

import numpy as np

from ._format_2 import RULES, WRAPPERS
from ._parts import KIND, State, class_of, map_items, part

# What format 1 names in modules that are gone: public objects, and parts by their kind.
_MOVED_OBJECTS = {
    "_black_box": ["BlackBox"],
    "confidence._softmax": ["SoftmaxResponse"],
    "_nested": ["decide", "explain"],
}
_MOVED_PARTS = {
    "distances._gower": {"GowerDistance": "gower"},
    "distances._learned": {"LearnedDistance": "learned"},
    "distances._slots": {"Slots": "slots"},
    "distances._standardised": {"StandardisedDistance": "standardised"},
    "distances._student": {"Student": "student"},
}


def restore_old_paths() -> None:
    """Let pickle import what format 1 names."""
    for path in _MOVED_OBJECTS | _MOVED_PARTS:
        module = sys.modules[f"mapie_scce.{path}"] = ModuleType(f"mapie_scce.{path}")
        for name in _MOVED_OBJECTS.get(path, ()):
            setattr(module, name, pkgutil.resolve_name(f"mapie_scce:{name}"))
        for name, kind in _MOVED_PARTS.get(path, {}).items():
            setattr(module, name, class_of(kind))


def upgrade_format_1(ours: set[str], state: State) -> State:
    """Return a state in format 2. `ours` names the object's public classes."""
    state = dict(_add_fields_of_format_2(state))
    if ours & WRAPPERS and "estimator_" in state:
        state |= {"_model": state.pop("estimator_"), "_replay": None}
    if ours & RULES:
        _upgrade_rule(state, pools="ConformalSelectiveClassifier" not in ours)
    if "SelectiveRegressor" in ours and "threshold_" in state:
        rows = _scores_alone(state.pop("calibration_scores_"))
        threshold = state.pop("threshold_")
        state["_calibration"] = part(
            "calibration", rows=rows, threshold=threshold, fallback=_cutoff(threshold, 0.0)
        )
    if "CounterfactualConformityScore" in ours and "_calibrations" in state:
        pairs = state.pop("_calibrations")
        state["_assessments"] = [_scores_alone(c) | {"wrong": wrong} for c, wrong in pairs]
    if "CounterfactualDistance" in ours and "explainer_" in state:
        # Its thresholds were set on the search's own scores, whatever a subclass said.
        state["_ignores_override"] = True
        student = state["_distance"].get("student")
        if student is not None:
            state["_distance"] = state["_distance"] | {"student": None}
        state["_student"] = None if state["explainer_"]._student else student
    return state


def _add_fields_of_format_2(value: Any) -> Any:
    """Give the parts within a value the fields that format 2 added."""
    value = map_items(_add_fields_of_format_2, value)
    kind = value.get(KIND) if type(value) is dict else None
    if kind == "slots":
        padding = [(0, 0), (0, 64 - value["knots"].shape[1])]
        return value | {"knots": np.pad(value["knots"], padding, constant_values=np.inf)}
    if kind == "domain":
        n = len(value["grid"])
        unconstrained: State = {"directions": {}, "derived": {}, "valid": None, "links": []}
        return (
            value
            | unconstrained
            | {"identifiers": np.zeros(n, bool), "leader": np.arange(n)}
        )
    if kind == "student":
        value = value | {"trees": None}  # so it is searched and measured as it was
    if kind == "student" and "flags" not in value:
        # It gets one idle flag. Its thresholds were set on a jump's full cost.
        n_features = len(value["first"])
        return value | {
            "first": np.insert(value["first"], -1, 0, axis=0),
            "n_features": n_features,
            "flags": np.full(len(value["slots"]["column"]), n_features - 1),
            "overshoot_share": 1.0,
        }
    return value


def _upgrade_rule(state: State, pools: bool) -> None:
    """Gather a rule's loose thresholds into a calibration."""
    if "_calibration" not in state:
        return
    evidence = dict(state["_calibration"])
    rows = part("assessment", truth=evidence.pop("y", None), columns={}, **evidence)
    del state["calibration_scores_"]
    if "band_" in state:
        low, high = map(_cutoff, state.pop("band_"), state.pop("_band_tiebreaks"))
        state["_calibration"] = part(
            "band", rows=rows, low=low, high=high, rejects=state["coverage"] != 1
        )
        return
    cutoffs = [(group, _cutoff(*cutoff)) for group, *cutoff in state.pop("_own_cutoffs")]
    groups = state.pop("group_thresholds_", {})
    state["_calibration"] = part(
        "calibration",
        rows=rows,
        threshold=state.pop("threshold_"),
        fallback=_cutoff(*state.pop("_other_cutoff")),
        own_cutoffs=tuple(cutoffs),
        small_groups=tuple(groups)[len(cutoffs) :],
        pools=pools,
        least_normality=state.pop("_least_normality", -np.inf),
    )


def _scores_alone(scores: np.ndarray) -> State:
    unknown = np.full(len(scores), np.nan)
    return part("assessment", prediction=unknown, confidence=scores, columns={})


def _cutoff(score: float, tiebreak: float) -> State:
    return part("cutoff", score=score, tiebreak=tiebreak)
