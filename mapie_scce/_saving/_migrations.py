"""Bring the saved state of each earlier format to the next format.

A *state* is the dict of a public object's attributes. A private object within it is a
*part*: a dict of its fields, with its kind under the key `KIND`, as `part(kind, ...)`
builds it. `ours` holds the names of this library's public classes that the object is an
instance of. A *rule* is a classifier that sets a threshold on the confidence. A *cutoff* is
such a threshold, as a score and a tiebreak.

An upgraded object must give the scores that it gave when it was saved, because its
thresholds were set on them. So a new field gets the value that keeps the old behaviour.
"""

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
        # Every column now has room for 64 knots, of which the unused ones are inf.
        padding = [(0, 0), (0, 64 - value["knots"].shape[1])]
        return value | {"knots": np.pad(value["knots"], padding, constant_values=np.inf)}
    if kind == "domain":
        # It gets no constraints and no identifiers, and each column stands by itself.
        n_columns = len(value["grid"])
        unconstrained: State = {"directions": {}, "derived": {}, "valid": None, "links": []}
        return (
            value
            | unconstrained
            | {"identifiers": np.zeros(n_columns, bool), "leader": np.arange(n_columns)}
        )
    if kind == "student":
        value = value | {"trees": None}  # so it is searched and measured as it was
    if kind == "student" and "flags" not in value:
        # The student, a network that imitates the model, now has a last input that is
        # unused. Give that zero weights, before the biases in the last row of `first`, and
        # point all flags at it. Overshoot counts in full, as when its thresholds were set.
        n_features = len(value["first"])
        return value | {
            "first": np.insert(value["first"], -1, 0, axis=0),
            "n_features": n_features,
            "flags": np.full(len(value["slots"]["column"]), n_features - 1),
            "overshoot_share": 1.0,
        }
    return value


def _upgrade_rule(state: State, pools: bool) -> None:
    """Gather a rule's separate thresholds into one calibration part, in place.

    `pools` says whether a group without a cutoff of its own uses that of all rows together.
    A rule that rejects a band of scores gets a band part instead.
    """
    if "_calibration" not in state:  # it was not fitted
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
    # This lists the groups that have their own cutoff first, and then the small ones.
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
    """Return an assessment part for rows of which only the confidence was saved."""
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
    """Move the estimator's fitted parts into one assessor part, in place."""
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
    """Return a rule's calibration with the fields that format 3 added.

    Those are the profile of the columns, and the promises: what the rule guarantees about
    new rows, which is worked out here from its parameters.
    """
    calibration: State = dict(state["_calibration"], profile=_profile(state))
    rows = calibration["rows"]
    calibration["rows"] = rows | {"cause": None}  # no decision reads it
    if "PlugInRuleAUC" in ours:
        calibration["is_positive"] = rows["truth"] == state["classes_"][1]
    # `Fraction(str(x))` keeps decimals exact, so that 1 - 0.9 is 0.1.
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
        # A tiebreak of 1 marks the cutoff that rejects every row, which certifies nothing.
        promises = {
            "error": state["max_error"],
            "error_level": state["confidence_level"],
            "is_certified": True,
        }
    return calibration | {"stated": part("promises", **promises)}


def _profile(state: State) -> State | None:
    """Return the saved profile of the columns' values, or make one, or return None.

    Format 1 had no profile. If the confidence has an explainer, a profile is made from the
    first of that explainer's reference rows, which are in random order.
    """
    explainer: Any = getattr(state["confidence_"], "explainer_", None)
    if state.get("_profile") is not None or not hasattr(explainer, "reference_"):
        return state.get("_profile")
    reference = explainer.reference_
    codes = reference.codes[: min(8_000, 2_000_000 // reference.codes.shape[1])]
    return to_plain(class_of("profile").of(codes, reference.schema.categorical))


def _upgrade_facts(facts: State) -> State:
    """Return the facts of an explanation in format 3.

    The cause of a rejection was a name, and is now a part that carries its own wording. The
    facts also gain `meaning`, which says what the confidence measures.
    """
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
        """Return each expert's lead in accuracy over the model, as (n_rows, n_experts).

        `codes` holds the rows as floats, and `rows` is their assessment. The forest for the
        model also reads the confidence, clipped because a forest refuses infinity.
        """
        inputs = self.features.standardise(codes)
        expert_accuracies = np.column_stack(
            [forest.predict(inputs) for forest in self.experts]
        )
        model_inputs = np.column_stack([inputs, np.clip(rows.confidence, -1e30, 1e30)])
        return expert_accuracies - self.model.predict(model_inputs)[:, None]


def upgrade_format_3(ours: set[str], state: State) -> State:
    """Return a state in format 4. `ours` names the object's public classes."""
    state = dict(_add_fields_of_format_4(state))
    if "_assessor" in state:
        state["_assessor"] = state["_assessor"] | {"classes": state.get("classes_")}
    if "Explanations" in ours:
        state["_shared"] = None  # each of its items was saved with all of its own data
    if "RemoteModel" in ours:
        state["_meter"] = state["_meter"][1:]  # was (name, n_queries, n_calls)
    if "SelectionHead" in ours and "_model" in state:
        state["model_"] = state.pop("_model")
    if "Monitor" in ours:
        _upgrade_monitor(state)
    return state


def _upgrade_monitor(state: State) -> None:
    """Bring a monitor's state to format 4, in place.

    `_marks`, which say how far each ledger has been read, are emptied. So the next `sync`
    reads the whole ledger again, and tells reviewers' verdicts from outcomes.

    Format 3 had no *terms*: the digest, rule and promises of the classifier that decided a
    batch. Only today's code can compute those, so the records get a placeholder. The
    monitor replaces it when it is opened, with the help of `_before_terms`.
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
    """Return those fields of a calibration that change when a monitor adapts it."""
    names = "threshold fallback own_cutoffs small_groups pools least_normality stated"
    cutoffs = {name: calibration[name] for name in names.split() if name in calibration}
    return cutoffs | {"is_adapted": calibration.get("is_adapted", False)}


def _add_fields_of_format_4(value: Any) -> Any:
    """Return a value with each part within it, at any depth, changed to format 4."""
    value = map_items(_add_fields_of_format_4, value)
    kind = value.get(KIND) if type(value) is dict else None
    if kind == "text traits":  # words are now saved as checksums
        return value | {"known": [zlib.crc32(word.encode()) for word in value["known"]]}
    if kind == "schema" and "texts_mark" in value:
        return _without(value, "texts_mark") | {"text_form": value["texts_mark"]}
    if kind in ("calibration", "band", "label_sets") and "void" in value:
        # `void` was a sentence on why the error bound no longer held. Each reason now has a
        # field of its own.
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
        # The time of deployment is unknown. This sorts after any real time, so that of the
        # classifier's first batch is used instead.
        state["_switched_at"] = "9999"
    return state


def _upgrade_record(record: State) -> State:
    """Return a monitor's record of one batch, with its counts in a "counted batch" part.

    In format 4, `outcomes` and `verdicts` were None or counts of shape (2, 2, n_classes +
    1, 3). The axes are:

    - the scope: all answered rows, or only those that the error bound covers;
    - the sample: all of those rows, or only the spot checks;
    - the predicted class, with a last entry for any other prediction;
    - the result: right, wrong or unknown.
    """
    outcomes = record.get("outcomes")
    verdicts = record.get("verdicts")
    # Counts in which every result is unknown, to stand in for those that are None.
    all_unknown = np.zeros((2, 2, len(record["terms"]["classes"]) + 1, 3), dtype=int)
    if outcomes is None:
        all_unknown[:, 0, -1, 2] = record["n_rows"] - record["n_reviewed"]
        outcomes = all_unknown
    else:
        all_unknown[..., 2] = outcomes.sum(axis=-1)
    answered, covered = outcomes
    n_answers, n_checks = answered.sum(axis=(1, 2))
    chances = np.array([n_checks / max(n_answers, 1)])  # of an answer being spot-checked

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
        answered=counts(answered),
        covered=counts(covered),
        verdicts=counts((all_unknown if verdicts is None else verdicts)[0]),
        model=record.get("model", ""),
    )
    moved = "name", "date", "terms", "model", "n_rows", "n_reviewed", "outcomes", "verdicts"
    return _without(record, *moved) | {"counted": counted}


def _drop_fields_of_format_4(value: Any) -> Any:
    """Return a value with each part within it, at any depth, changed to format 5."""
    value = map_items(_drop_fields_of_format_4, value)
    kind = value.get(KIND) if type(value) is dict else None
    if kind == "classifier terms" and value.get("is_inherited"):
        # This classifier had inherited its error bound. The limit for one without a bound
        # of its own is now worked out when its batches are judged.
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
