"""Bring the state of each earlier format to the next. Parts come and go as plain data."""

import re
import zlib
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from ._parts import KIND, State, class_of, map_items, part, saved_as, to_plain

_COVERAGE_RULES = {
    "ConformalSelectiveClassifier",
    "GammaSelectiveClassifier",
    "PercentileSelectiveClassifier",
}
RULES = _COVERAGE_RULES | {
    "CostSelectiveClassifier",
    "RiskControlledClassifier",
    "SetSizeClassifier",
}
WRAPPERS = RULES | {
    "CounterfactualMarginClassifier",
    "DeferringClassifier",
    "SelectiveRegressor",
}
# Attributes that an older file may lack, by class.
_DEFAULTS: dict[str, State] = {
    "BoundarySearch": {"fit_queries": None},
    "DeferringClassifier": {"_sample": None},
    "DynamicSelectionClassifier": {"confidence": None, "n_selected": 1},
    "Explanation": {"_details": None},
    "Explanations": {"_no_rows": None},
    "Monitor": {
        "adapt": False,
        "max_error": None,
        "ignore": [],
        "min_shift": 0.0,
        "_adapter": None,
        "_marks": {},
    },
    "SelectiveRegressor": {
        "max_error": None,
        "confidence_level": 0.95,
        "tolerance": None,
        "_sample": None,
    },
}
_CAUSES: dict[str, State] = {
    "ambiguous": {
        "heading": "too close to call",
        "chances": (0.4, 0.6),
        "mild_heading": "not sure enough",
    },
    "capacity": {"heading": "among the least sure of its batch"},
    "costly": {
        "heading": "an error would be costly",
        "note": "The expected cost of answering is {expected_cost}.",
    },
    "deferred": {"heading": "a person is likelier to be right"},
    "no_counterfactual": {"heading": "confidence unknown"},
    "novel": {"heading": "unlike the known rows"},
    "outcomes": {
        "heading": "past outcomes contradict the model",
        "chances": (0.5, 1.0),
        "mild_heading": "past outcomes raise a doubt",
        "factors_from": "past outcomes",
    },
    "uncertain": {"heading": "a large error is likely"},
}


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


def upgrade_format_2(ours: set[str], state: State) -> State:
    """Return a state in format 3. `ours` names the object's public classes."""
    state = dict(state)
    for name in ours:
        state = _DEFAULTS.get(name, {}) | state
    if ours & WRAPPERS and "_model" in state:
        _gather_assessor(ours, state)
    if ours & RULES and "_calibration" in state:
        state["_calibration"] = _upgrade_calibration(ours, state)
    if ours & RULES:
        state.pop("_profile", None)
    if "DeferringClassifier" in ours and "_model_skill" in state:
        state["_skills"] = part(
            "forest skills",
            features=state.pop("_features"),
            model=state.pop("_model_skill"),
            experts=state.pop("_expert_skills"),
        )
    if "Explanation" in ours:
        state["_facts"] = _upgrade_facts(state["_facts"])
    return state


def _gather_assessor(ours: set[str], state: State) -> None:
    """Move the estimator's fitted parts into an assessor."""
    model = state.pop("_model")
    schema = state.pop("_schema")
    confidence = state.get("confidence_")
    if "SelectiveRegressor" in ours:
        confidence = part(
            "variance",
            model=model,
            schema=schema,
            features=state.pop("_features"),
            estimator=state["variance_estimator_"],
        )
    state["_assessor"] = part(
        "assessor",
        model=model,
        schema=schema,
        confidence=confidence,
        replay=state.pop("_replay"),
        fingerprints=state.pop("_fingerprints", np.zeros(0, np.uint64)),
        regresses="SelectiveRegressor" in ours,
        seed=state.pop("_seed", 0),
        by=state.get("by"),
        break_ties=state.get("break_ties", False),
        detector=state.pop("_detector", None),
        for_reasons=state.pop("_explainers_distance", None),
        set_classes=state["classes_"] if "SetSizeClassifier" in ours else None,
        adds_positive="PlugInRuleAUC" in ours,
    )


def _upgrade_calibration(ours: set[str], state: State) -> State:
    """The calibration takes over the promises, and the profile of the columns."""
    calibration: State = dict(state["_calibration"], profile=_profile(state))
    rows = calibration["rows"]
    calibration["rows"] = rows | {"cause": None}  # no decision reads it
    if "PlugInRuleAUC" in ours:
        calibration["is_positive"] = rows["truth"] == state["classes_"][1]
    promises: State = {}
    if ours & _COVERAGE_RULES:
        is_conformal = "ConformalSelectiveClassifier" in ours
        promises = {
            "review_rate": float(1 - Fraction(str(state["coverage"]))),
            "is_guaranteed": is_conformal,
            "by_group": is_conformal
            and state["by"] is not None
            and state["novelty"] is None,
        }
        calibration["bounds_error"] = (
            state.get("cv") is None and "PlugInRuleAUC" not in ours
        )
    elif "SetSizeClassifier" in ours:
        promises = {"wrong_answers": float(1 - Fraction(str(state["confidence_level"])))}
    elif "RiskControlledClassifier" in ours and calibration["fallback"]["tiebreak"] < 1:
        promises = {
            "error": state["max_error"],
            "error_level": state["confidence_level"],
            "is_certified": True,
        }
    return calibration | {"stated": part("promises", **promises)}


def _profile(state: State) -> State | None:
    """Format 1 has no profile, but a search has its random reference rows."""
    explainer: Any = getattr(state["confidence_"], "explainer_", None)
    if state.get("_profile") is not None or not hasattr(explainer, "reference_"):
        return state.get("_profile")
    reference = explainer.reference_
    codes = reference.codes[: min(8_000, 2_000_000 // reference.codes.shape[1])]
    return to_plain(class_of("profile").of(codes, reference.schema.categorical))


def _upgrade_facts(facts: State) -> State:
    """A cause now carries its own words."""
    facts = dict(facts)
    name = facts["cause"] or "ambiguous"
    is_distance = facts.pop("is_distance", True)
    words = _CAUSES[name]
    if name == "ambiguous" and not is_distance:
        words = {"heading": "low confidence"}
    columns = {key: facts.pop(key, None) for key in ("error_probability", "expected_cost")}
    meaning = "distance to another label" if is_distance and facts["kind"] != "none" else ""
    if columns["expected_cost"] is None:
        columns = {}
    else:
        meaning = "one over the expected cost"
    cause = part("cause", name=name, **words) if facts["cause"] else None
    return facts | {"cause": cause, "columns": columns, "meaning": meaning}


@saved_as("forest skills")
@dataclass(frozen=True, eq=False)
class ForestSkills:
    """The skills of a `DeferringClassifier` as forests, on which its threshold was set."""

    features: Any
    model: Any
    experts: list[Any]

    def gains(self, codes: np.ndarray, rows: Any) -> np.ndarray:
        """Return each expert's lead in accuracy over the model, by row and expert."""
        inputs = self.features.standardise(codes)
        experts = np.column_stack([forest.predict(inputs) for forest in self.experts])
        inputs = np.column_stack([inputs, np.clip(rows.confidence, -1e30, 1e30)])
        return experts - self.model.predict(inputs)[:, None]


def upgrade_format_3(ours: set[str], state: State) -> State:
    """Return a state in format 4. `ours` names the object's public classes."""
    state = dict(_add_fields_of_format_4(state))
    if "_assessor" in state:
        state["_assessor"] = state["_assessor"] | {"classes": state.get("classes_")}
    if "Explanations" in ours:
        state["_shared"] = None  # its items are whole
    if "RemoteModel" in ours:
        state["_meter"] = state["_meter"][1:]  # it had a name
    if "SelectionHead" in ours and "_model" in state:
        state["model_"] = state.pop("_model")
    if "Monitor" in ours:
        _upgrade_monitor(state)
    return state


def _upgrade_monitor(state: State) -> None:
    """Its next `sync` reads the whole ledger again, to tell verdicts from outcomes.

    It had no terms. Those must name its classifier as today's code does, so the monitor
    takes them up when it is opened, from `_before_terms`.
    """
    adapter = state.pop("_adapter")
    state["_before_terms"] = {
        "error_bound": None if state["max_error"] else state["_promises"]["error"],
        "first_cutoffs": _first_cutoffs(adapter["calibration"]) if adapter else None,
    }
    del state["_promises"]
    state |= {"trust_verdicts": False, "_marks": {}, "_unchecked": (), "_voided": ()}
    state["_level"] = adapter["level"] if adapter else 0.0
    terms = part("classifier terms", digest="", classes=state["clf"].classes_.tolist())
    state["_records"] = tuple(record | {"terms": terms} for record in state["_records"])


def _first_cutoffs(calibration: State) -> State:
    """Return the fields of a calibration that adapting changes."""
    names = "threshold fallback own_cutoffs small_groups pools least_normality stated"
    cutoffs = {name: calibration[name] for name in names.split() if name in calibration}
    return cutoffs | {"is_adapted": calibration.get("is_adapted", False)}


def _add_fields_of_format_4(value: Any) -> Any:
    value = map_items(_add_fields_of_format_4, value)
    kind = value.get(KIND) if type(value) is dict else None
    if kind == "text traits":
        return value | {"known": [zlib.crc32(word.encode()) for word in value["known"]]}
    if kind == "schema" and "texts_mark" in value:
        return _without(value, "texts_mark") | {"text_form": value["texts_mark"]}
    if kind in ("calibration", "band", "label_sets") and "void" in value:
        is_adapted = value["void"].startswith("the monitor has moved")
        has_other_model = value["void"].startswith("the attached model")
        return _without(value, "void") | {
            "flaw": "" if is_adapted or has_other_model else value["void"],
            "is_adapted": is_adapted,
            "other_model": "unknown" if has_other_model else "",
        }
    if kind == "promises":
        return _without(value, "is_users_limit")
    if kind == "origin" and "digest" in value:
        return part(kind, terms=part("classifier terms", **_without(value, KIND)))
    if kind == "batch":
        return _without(value, "pattern", "sketch")
    return value


def upgrade_format_4(ours: set[str], state: State) -> State:
    """Return a state in format 5. `ours` names the object's public classes."""
    state = dict(_drop_fields_of_format_4(state))
    if ours & (
        RULES | {"DeferringClassifier", "DynamicSelectionClassifier", "SelectiveRegressor"}
    ):
        state["calibration_split"] = None
    if "RiskControlledClassifier" in ours:
        state["max_missed"] = None
    if "SetSizeClassifier" in ours:
        state["by_class"] = False
    if "BlackBox" in ours:  # MAPIE may have been calibrated on its one-hot labels
        state["_least_share"] = 0.0
    if ours & {"CounterfactualConformityScore", "CounterfactualMarginScore"}:
        state |= {"y_reference": None, "by_class": False}
    if "Monitor" in ours:
        # Its next `sync` reads every ledger again, and so learns each batch's source.
        state = _without(state, "_unchecked", "_n_error_checks")
        state["_marks"] = dict.fromkeys(state.get("_marks", ()), "0")
        state["_voided"] = {"": list(state.get("_voided", ()))}
        state["_records"] = tuple(map(_upgrade_record, state.get("_records", ())))
        state["_switched_at"] = "9999"  # unknown, so its first batch counts
    return state


def _upgrade_record(record: State) -> State:
    """Gather what the judge reads of a batch. `outcomes` were by scope and sample."""
    outcomes = record.get("outcomes")
    verdicts = record.get("verdicts")
    unknown = np.zeros((2, 2, len(record["terms"]["classes"]) + 1, 3), dtype=int)
    if outcomes is None:
        unknown[:, 0, -1, 2] = record["n_rows"] - record["n_reviewed"]
        outcomes = unknown
    else:
        unknown[..., 2] = outcomes.sum(axis=-1)
    answers, checks = outcomes[0].sum(axis=(1, 2))
    chances = np.array([checks / max(answers, 1)])

    def counts(scope: np.ndarray) -> State:
        return part("counts", answers=scope[[0]], checks=scope[[1]], chances=chances)

    name = record.get("name")
    is_date = re.fullmatch(r"\d{4}-\d\d(-\d\d.*)?", name or "")
    counted = part(
        "counted batch",
        name=name,
        date=name if is_date else record.get("date", ""),
        terms=record["terms"],
        n_rows=record["n_rows"],
        n_below=record["n_below"],
        answered=counts(outcomes[0]),
        covered=counts(outcomes[1]),
        verdicts=counts((unknown if verdicts is None else verdicts)[0]),
        model=record.get("model", ""),
    )
    moved = "name", "date", "terms", "model", "n_rows", "n_reviewed", "outcomes", "verdicts"
    return _without(record, *moved) | {"counted": counted}


def _drop_fields_of_format_4(value: Any) -> Any:
    value = map_items(_drop_fields_of_format_4, value)
    kind = value.get(KIND) if type(value) is dict else None
    if kind == "classifier terms" and value.get("is_inherited"):
        # The judge now finds the limit of a classifier that has no bound of its own.
        promises = value["promises"] | {"error": None, "is_certified": False}
        value = value | {"promises": promises, "answers": []}
    if kind == "classifier terms":
        return _without(value, "is_inherited")
    if kind == "student" and "anchors" in value:
        derived = "anchor_slots", "anchor_fractions", "anchor_beyond", "anchor_places"
        return _without(value, "anchors", *derived) | {"anchor_codes": value["anchors"]}
    return value


def _without(state: State, *names: str) -> State:
    return {name: value for name, value in state.items() if name not in names}
