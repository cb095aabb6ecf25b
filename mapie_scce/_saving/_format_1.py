"""Open format 1, whose files name private classes and hold their attributes."""

import pkgutil
import sys
from types import ModuleType
from typing import Any

import numpy as np

from ._parts import KIND, map_items

State = dict[str, Any]

# What format 1 names in modules that are gone. List here whatever else moves.
_MOVED = {
    "_black_box": {"BlackBox": "mapie_scce"},
    "_nested": {"decide": "mapie_scce", "explain": "mapie_scce"},
    "distances._slots": {"Slots": "mapie_scce._student._slots"},
    "distances._student": {"Student": "mapie_scce._student"},
}


def restore_old_paths() -> None:
    """Let pickle import what format 1 names."""
    for path, homes in _MOVED.items():
        module = sys.modules[f"mapie_scce.{path}"] = ModuleType(f"mapie_scce.{path}")
        for name, home in homes.items():
            setattr(module, name, pkgutil.resolve_name(f"{home}:{name}"))


def upgrade_format_1(cls: type, state: State) -> State:
    """Return a public object's state in the current format. Its parts are plain data."""
    state = dict(_upgrade_parts(state))
    ours = {c.__name__ for c in cls.__mro__ if c.__module__.startswith("mapie_scce")}
    if "ModelWrapper" in ours and "estimator_" in state:
        state |= {"_model": state.pop("estimator_"), "_replay": None}
    if "BaseSelectiveClassifier" in ours:
        _upgrade_rule(state, pools="ConformalSelectiveClassifier" not in ours)
    if "SelectiveRegressor" in ours and "threshold_" in state:
        rows = _scores_alone(state.pop("calibration_scores_"))
        threshold = state.pop("threshold_")
        state["_calibration"] = _part(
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
        state["_student"] = None if hasattr(state["explainer_"], "_student") else student
    return state


def _upgrade_parts(value: Any) -> Any:
    value = map_items(_upgrade_parts, value)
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
        # It gets one mute flag. Its thresholds were set on a jump's full cost.
        n_features = len(value["first"])
        return value | {
            "first": np.insert(value["first"], -1, 0, axis=0),
            "n_features": n_features,
            "flags": np.full(len(value["slots"]["column"]), n_features - 1),
            "overshoot_share": 1.0,
        }
    return value


def _upgrade_rule(state: State, pools: bool) -> None:
    if "_calibration" not in state:
        return
    evidence = dict(state["_calibration"])
    rows = _part("assessment", truth=evidence.pop("y", None), columns={}, **evidence)
    del state["calibration_scores_"]
    if "band_" in state:
        low, high = map(_cutoff, state.pop("band_"), state.pop("_band_tiebreaks"))
        state["_calibration"] = _part(
            "band", rows=rows, low=low, high=high, rejects=state["coverage"] != 1
        )
        return
    own = [(group, _cutoff(*cutoff)) for group, *cutoff in state.pop("_own_cutoffs")]
    groups = state.pop("group_thresholds_", {})
    state["_calibration"] = _part(
        "calibration",
        rows=rows,
        threshold=state.pop("threshold_"),
        fallback=_cutoff(*state.pop("_other_cutoff")),
        own_cutoffs=tuple(own),
        small_groups=tuple(groups)[len(own) :],
        pools=pools,
        least_normality=state.pop("_least_normality", -np.inf),
    )


def _scores_alone(scores: np.ndarray) -> State:
    unknown = np.full(len(scores), np.nan)
    return _part("assessment", prediction=unknown, confidence=scores, columns={})


def _cutoff(score: float, tiebreak: float) -> State:
    return _part("cutoff", score=score, tiebreak=tiebreak)


def _part(kind: str, **state: Any) -> State:
    return {KIND: kind, **state}
