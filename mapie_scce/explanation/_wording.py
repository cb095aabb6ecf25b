"""Sentences that a loan officer can read."""

import string
from collections.abc import Sequence
from datetime import datetime

import numpy as np
import pandas as pd

from .._calibration import INVALID
from .._utils import Cell, Label
from ._facts import Facts


def show_value(value: Cell, digits: int | None = None) -> str:
    """Write a value as people read it, with a number cut to `digits` significant ones."""
    if pd.isna(value):
        return "missing"
    if isinstance(value, float | np.floating):
        if digits is not None:
            whole = len(f"{abs(value):.0f}")  # only decimals are dropped
            value = float(f"{value:.{max(digits, whole)}g}")
        if value and not 1e-6 <= abs(value) < 1e15:
            return str(value)
        return np.format_float_positional(value, trim="-")
    if isinstance(value, datetime) and value.tzinfo is None:
        return str(value).removesuffix(" 00:00:00")
    return f'"{value}"' if isinstance(value, str) else str(value)


def show_label(label: Label) -> str:
    return show_value(label, 4)  # a regressor's has many digits


def verdict(facts: Facts) -> str:
    """Return the heading: the answer, or why the row goes to review."""
    if facts.spot_check:
        return f"Spot check of the answer {show_label(facts.prediction)}"
    if facts.cause is None:
        return f"Answer: {show_label(facts.prediction)}"
    return f"Sent to review: {facts.cause.heading}"


def leaning(facts: Facts) -> str:
    """Return the sentence on the model's own label."""
    if facts.cause == INVALID:
        return f"The model replied {show_label(facts.prediction)}"
    verb = "says" if facts.accepted else "leans to"
    return f"The model {verb} {show_label(facts.prediction)}"


def cause_of(facts: Facts) -> str:
    """Return the verdict without its opening."""
    if facts.accepted:
        return "Spot check" if facts.spot_check else "Answered"
    return verdict(facts).partition(": ")[2].capitalize()


def at_a_glance(facts: Facts) -> str:
    """Return the cause, and the one sentence that says most about it."""
    if facts.is_novel:
        gist = _novelty(facts)
    elif facts.risk:
        against = next((f for f in facts.factors if f.weight < 0), None)
        gist = f"It has {_risk(facts)}."
        if against:
            gist += f" Most against it: {against.shown_feature} is {against.shown_value}."
    else:
        gist = "" if facts.kind == "none" else _change(facts)
    return f"{cause_of(facts)}. {gist}".strip()


def outcome_of_change(facts: Facts) -> str:
    """Return what follows from the change, as in "would say 1"."""
    label = show_label(facts.counterfactual_label)
    return {
        "counterfactual": f"would say {label}",
        "acceptance": f"would give the answer {label}",
        "semifactual": "would still send the row to review",
        "handover": "would send the row to review"
        if facts.accepted
        else f"would give the answer {label}",
    }[facts.kind]


def subject(facts: Facts) -> str:
    """Return what the factors speak for or against."""
    if facts.kind == "handover":
        return "answering" if facts.accepted else "review"
    return show_label(facts.prediction)


def describe(facts: Facts) -> str:
    """Return the whole reason, as a paragraph."""
    opening = leaning(facts)
    sentences = [f"{verdict(facts)}.", _novelty(facts) if facts.is_novel else ""]
    if facts.risk:
        sentences += [f"{opening}, with {_risk(facts)}.", _factors(facts), _change(facts)]
    elif facts.kind == "counterfactual" and facts.changes:
        other = show_label(facts.counterfactual_label)
        sentences += [
            f"{opening}, but would say {other} {_if(facts)}.",
            _factors(facts),
        ]
    else:
        sentences += [f"{opening}.", _change(facts), _factors(facts)]
    if facts.changes:
        sentences.append("This describes the model, and is not advice.")
    return " ".join(filter(None, sentences))


class _RiskFormatter(string.Formatter):
    """Fills a cause's template, with numbers as people read them."""

    def format_field(self, value: Cell, format_spec: str) -> str:
        if format_spec != "chance":
            return show_value(value, 3)
        chance = f"{value:.0%}"
        return {"0%": "under 1%", "100%": "over 99%"}.get(chance, chance)


def _risk(facts: Facts) -> str:
    return _RiskFormatter().format(facts.risk, **facts.columns)


def _change(facts: Facts) -> str:
    """Return the sentence on the change, or on why there is none."""
    label = show_label(facts.counterfactual_label)
    if facts.cause == INVALID:
        return "That is none of its classes, so it counts as no answer."
    if facts.kind == "none":
        return (
            "This confidence comes from no search, so there is no counterfactual to show."
        )
    if facts.kind == "handover":
        if not facts.changes:
            return "The search found no allowed change that alters this decision."
        fate = "be sent to review" if facts.accepted else f"get the answer {label}"
        return f"The row would {fate} if {_conditions(facts)}."
    if facts.kind != "counterfactual" and facts.accepted:
        return "The row gets an answer as it is."
    if not facts.changes and facts.words is not None:
        return "The search found no words without which the model gives another label."
    if not facts.changes:
        goal = {
            "counterfactual": "gives another label",
            "acceptance": "would get an answer",
            "semifactual": "would still be sent to review",
        }
        return f"The search found no allowed change that {goal[facts.kind]}."
    return {
        "counterfactual": f"It would say {label} {_if(facts)}.",
        "acceptance": f"The row would get the answer {label} if {_conditions(facts)}.",
        "semifactual": f"Even if {_conditions(facts)}, it would still be sent to review.",
    }[facts.kind]


def factors_title(facts: Facts) -> str:
    return f"Factors in {facts.factors_from}" if facts.factors_from else "Estimated factors"


def _factors(facts: Facts) -> str:
    """Return the sentences on what speaks for and against."""
    sides = {
        side: [
            f.shown_value if facts.words else f"{f.shown_feature} is {f.shown_value}"
            for f in facts.factors
            if f.weight * sign > 0
        ]
        for side, sign in (("for", 1), ("against", -1))
    }
    told = [(side, listed(parts)) for side, parts in sides.items() if parts]
    if not told:
        return ""
    (side, first), *rest = told[::-1] if facts.factors_from else told
    text = f"{factors_title(facts)} {side} {subject(facts)}: {first}."
    return text + "".join(f" {side.capitalize()} it: {parts}." for side, parts in rest)


def _novelty(facts: Facts) -> str:
    """Return the sentence on what is strange about a novel row."""
    if not facts.unusual:
        return "No single value is rare, but their combination is."
    values = [f"{column} is {value}" for column, value in facts.unusual]
    return f"It is unusual that {listed(values)}."


def _if(facts: Facts) -> str:
    """Word the changes, to follow "would say another label"."""
    if facts.words is None:
        return f"if {_conditions(facts)}"
    n_words = sum(word.is_deleted for word in facts.words)
    is_alone = len({word.feature for word in facts.words}) == 1
    parts = [
        c.shown_value + ("" if is_alone else f" in {c.shown_feature}")
        for c in facts.changes
    ]
    return f"without the word{'s' * (n_words > 1)} {listed(parts)}"


def _conditions(facts: Facts) -> str:
    """Word the changes, to follow "if"."""
    text = listed(
        [
            f"{c.shown_feature} were {c.shown_counterfactual} instead of {c.shown_value}"
            for c in facts.shown_changes
        ]
    )
    derived = [
        f"{c.shown_feature} {c.shown_counterfactual}"
        for c in facts.changes
        if c.role == "derived"
    ]
    return f"{text} (which makes {listed(derived)})" if derived else text


def listed(parts: Sequence[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"
