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
# The fields of a "cause" part in format 3, by the name that format 2 saved in its place.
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
    # A test such as `"estimator_" in state` asks whether the object was fitted.
    if ours & WRAPPERS and "estimator_" in state:
        state |= {"_model": state.pop("estimator_"), "_replay": None}
    if ours & RULES:
        _upgrade_rule(state, pools="ConformalSelectiveClassifier" not in ours)
    if "SelectiveRegressor" in ours and "threshold_" in state:
        rows = _scores_alone(state.pop("calibration_scores_"))
        threshold = state.pop("threshold_")
        cutoff = _cutoff(threshold, tiebreak=0.0)
        state["_calibration"] = part(
            "calibration", rows=rows, threshold=threshold, fallback=cutoff
        )
    if "CounterfactualConformityScore" in ours and "_calibrations" in state:
        pairs = state.pop("_calibrations")
        state["_assessments"] = [
            _scores_alone(confidences) | {"wrong": wrong} for confidences, wrong in pairs
        ]
    if "CounterfactualDistance" in ours and "explainer_" in state:
        # Its thresholds were set on the search's own scores, whatever a subclass said.
        state["_ignores_override"] = True
        # The student, a network that imitates the model, moves out of the distance. The
        # confidence keeps it only if its explainer has no student of its own.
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
        # `knots` has a row per column, which now has 64 entries. The unused ones are inf.
        padding = [(0, 0), (0, 64 - value["knots"].shape[1])]
        return value | {"knots": np.pad(value["knots"], padding, constant_values=np.inf)}
    if kind == "domain":
        # A domain says how a search may change a row. This one gets no constraints and no
        # identifiers. Each column is its own `leader`, so none changes along with another.
        n_columns = len(value["grid"])
        unconstrained: State = {"directions": {}, "derived": {}, "valid": None, "links": []}
        return (
            value
            | unconstrained
            | {"identifiers": np.zeros(n_columns, bool), "leader": np.arange(n_columns)}
        )
    if kind == "student":
        # A student imitates the model. Without trees, it stays the network that it was.
        value = value | {"trees": None}
    if kind == "student" and "flags" not in value:
        # `first` is the network's first layer: a row of weights per input, and then a row
        # of biases. Format 2 adds a last input that is unused, so its weights are zeros.
        old_layer = value["first"]
        new_layer = np.insert(old_layer, -1, 0, axis=0)
        n_features = len(new_layer) - 1  # all rows but that of the biases
        unused_input = n_features - 1
        n_slots = len(value["slots"]["column"])
        return value | {
            "first": new_layer,
            "n_features": n_features,
            # The input that each slot switches on. The unused one changes no score.
            "flags": np.full(n_slots, unused_input),
            # The part of a change that goes past the decision boundary costs in full, as
            # it did when the thresholds were set.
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
    # In format 1, `_calibration` held only the arrays of the calibration rows.
    row_fields = dict(state["_calibration"])
    true_labels = row_fields.pop("y", None)
    rows = part("assessment", truth=true_labels, columns={}, **row_fields)
    del state["calibration_scores_"]
    if "band_" in state:
        low_score, high_score = state.pop("band_")
        low_tiebreak, high_tiebreak = state.pop("_band_tiebreaks")
        low = _cutoff(low_score, low_tiebreak)
        high = _cutoff(high_score, high_tiebreak)
        state["_calibration"] = part(
            "band", rows=rows, low=low, high=high, rejects=state["coverage"] != 1
        )
        return
    own_cutoffs = tuple(
        (group, _cutoff(score, tiebreak))
        for group, score, tiebreak in state.pop("_own_cutoffs")
    )
    # The groups that have their own cutoff come first, and then those too small for one.
    all_groups = tuple(state.pop("group_thresholds_", {}))
    small_groups = all_groups[len(own_cutoffs) :]
    state["_calibration"] = part(
        "calibration",
        rows=rows,
        threshold=state.pop("threshold_"),
        fallback=_cutoff(*state.pop("_other_cutoff")),
        own_cutoffs=own_cutoffs,
        small_groups=small_groups,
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
        state.pop("_profile", None)  # it now belongs to the calibration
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
    """Move the estimator's fitted parts into one assessor part, in place.

    An assessor holds all that scores a row: the model, the schema of its table, the fitted
    confidence, and their options.
    """
    model = state.pop("_model")
    schema = state.pop("_schema")
    confidence = state.get("confidence_")
    if "SelectiveRegressor" in ours:
        # A regressor's confidence comes from an estimate of the variance of its error.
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
        # Whether the calibration rows may give a bound on the error among the answers.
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
    # `codes` holds the rows as floats. A sample of 8,000 rows or 2 million cells is enough.
    n_columns = reference.codes.shape[1]
    n_rows = min(8_000, 2_000_000 // n_columns)
    profile_class = class_of("profile")  # this package may not import it
    profile = profile_class.of(reference.codes[:n_rows], reference.schema.categorical)
    return to_plain(profile)


def _upgrade_facts(facts: State) -> State:
    """Return the facts of an explanation in format 3.

    The cause of a rejection was a name, and is now a part that carries its own wording. The
    facts also gain `meaning`, which says what the confidence measures.
    """
    facts = dict(facts)
    name = facts["cause"] or "ambiguous"  # without a cause, the wording goes unused
    is_distance = facts.pop("is_distance", True)  # whether the confidence is a distance
    wording = _CAUSES[name]
    if name == "ambiguous" and not is_distance:
        wording = {"heading": "low confidence"}
    columns = {key: facts.pop(key, None) for key in ("error_probability", "expected_cost")}
    meaning = "distance to another label" if is_distance and facts["kind"] != "none" else ""
    # The two extra columns are kept only if an expected cost was saved.
    if columns["expected_cost"] is None:
        columns = {}
    else:
        meaning = "one over the expected cost"
    cause = part("cause", name=name, **wording) if facts["cause"] else None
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
        # `self.model` is the forest that estimates the model's accuracy, not the model.
        model_accuracy = self.model.predict(model_inputs)
        return expert_accuracies - model_accuracy[:, None]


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
    adapter = state.pop("_adapter")  # None, unless the monitor adapts the thresholds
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
    if kind == "origin" and "digest" in value:  # its fields move into a part of their own
        terms = part("classifier terms", **_without(value, KIND))
        return part("origin", terms=terms)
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
    if "BlackBox" in ours:
        # This keeps its `predict_proba` one-hot, since MAPIE may be calibrated on that.
        state["_least_share"] = 0.0
    if ours & {"CounterfactualConformityScore", "CounterfactualMarginScore"}:
        state |= {"y_reference": None, "by_class": False}
    if "Monitor" in ours:
        state = _without(state, "_unchecked", "_n_error_checks")
        # `_marks` says how far each ledger has been read. With "0", the next `sync` reads
        # every ledger again, and so learns each batch's source.
        state["_marks"] = dict.fromkeys(state.get("_marks", ()), "0")
        # Voided batches are now listed by ledger, and the ledger of these is not known.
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
    n_classes = len(record["terms"]["classes"])
    # Counts in which every result is unknown, to stand in for those that are None.
    all_unknown = np.zeros((2, 2, n_classes + 1, 3), dtype=int)
    all_rows = 0  # on the axis of the sample
    other_prediction = -1  # on the axis of the predicted class
    unknown = 2  # on the axis of the result
    if outcomes is None:
        n_answered = record["n_rows"] - record["n_reviewed"]
        all_unknown[:, all_rows, other_prediction, unknown] = n_answered
        outcomes = all_unknown
    else:
        all_unknown[..., unknown] = outcomes.sum(axis=-1)
    if verdicts is None:
        verdicts = all_unknown
    answered, covered = outcomes  # the two scopes
    verdicts_on_answered = verdicts[0]
    n_answers, n_checks = answered.sum(axis=(1, 2))
    chances = np.array([n_checks / max(n_answers, 1)])  # of an answer being spot-checked

    def counts(scope: np.ndarray) -> State:
        # Indexing by a list keeps a first axis of length 1, which now stands for the batch.
        return part("counts", answers=scope[[0]], checks=scope[[1]], chances=chances)

    name = record.get("name")
    is_date = re.fullmatch(r"\d{4}-\d\d(-\d\d.*)?", name or "")  # "2027-03", or with a day
    counted = part(
        "counted batch",
        name=name,
        date=name if is_date else record.get("date", ""),
        terms=record["terms"],
        n_rows=record["n_rows"],
        n_below=record["n_below"],
        answered=counts(answered),
        covered=counts(covered),
        verdicts=counts(verdicts_on_answered),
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
        # `anchors` is renamed, and the fields that are computed from it are dropped.
        derived = "anchor_slots", "anchor_fractions", "anchor_beyond", "anchor_places"
        return _without(value, "anchors", *derived) | {"anchor_codes": value["anchors"]}
    return value


def _without(state: State, *names: str) -> State:
    return {name: value for name, value in state.items() if name not in names}
