"""Sentences that a loan officer can read."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from ._facts import Facts


def show_value(value: Any, digits: int | None = None) -> str:
    if pd.isna(value):
        return "missing"
    if isinstance(value, float | np.floating):
        if digits is not None:
            value = float(f"{value:.{digits}g}")
        if value and not 1e-6 <= abs(value) < 1e15:
            return str(value)
        return np.format_float_positional(value, trim="-")
    if isinstance(value, datetime) and value.tzinfo is None:
        return str(value).removesuffix(" 00:00:00")
    return f'"{value}"' if isinstance(value, str) else str(value)


def verdict(facts: Facts) -> str:
    if facts.accepted:
        return f"Answer: {show_value(facts.prediction)}"
    return {
        "ambiguous": "No answer: too close to call",
        "novel": "No answer: unlike the known rows",
        "no_counterfactual": "No answer: confidence unknown",
        "outcomes": "No answer: past outcomes contradict the model",
        "costly": "No answer: an error would be costly",
        "capacity": "No answer: among the least sure of its batch",
    }[facts.cause]


def describe(facts: Facts) -> str:
    sentences = [f"{verdict(facts)}."]
    if facts.cause == "novel":
        sentences.append(_novelty(facts))
    if facts.cause in ("outcomes", "costly"):
        sentences.append(_risk(facts))
    elif facts.kind == "none":
        sentences.append(
            f"The model's label is {show_value(facts.prediction)}, with confidence "
            f"{facts.confidence:.3g}. That confidence comes from no search, so there is "
            "no counterfactual to show. Give the classifier an explainer to get one."
        )
    elif facts.kind != "counterfactual":
        sentences.append(_way_out(facts))
    elif facts.cause != "novel":
        sentences.append(_closeness(facts))
    return " ".join(sentences)


def _closeness(facts: Facts) -> str:
    own, other = show_value(facts.prediction), show_value(facts.counterfactual_label)
    if not facts.changes:
        return (
            f"The model says {own}, but the search found no allowed change that gives "
            "another label, so the distance to the decision boundary was not measured."
        )
    if facts.accepted:
        return (
            f"The model would say {other} if {_conditions(facts)}. That is the closest "
            "change found. It shows the distance to the decision boundary, and is not "
            "advice."
        )
    return (
        f"The model leans to {own}, but would say {other} if {_conditions(facts)}. This "
        "shows how close the row is to the decision boundary, and is not advice."
    )


def _risk(facts: Facts) -> str:
    text = (
        f"The model says {show_value(facts.prediction)}, with an estimated "
        f"{facts.error_probability:.0%} chance of being wrong"
    )
    if facts.cause == "costly":
        return f"{text}, at an expected cost of {show_value(facts.expected_cost, 3)}."
    against = [
        f"{f.shown_feature} is {f.shown_value}" for f in facts.factors if f.weight < 0
    ]
    return f"{text}." + (f" Against it: {_listed(against[:3])}." if against else "")


def _way_out(facts: Facts) -> str:
    if facts.accepted:
        return "The row gets an answer as it is."
    if facts.kind == "acceptance":
        if not facts.changes:
            return "The search found no allowed change that would get an answer."
        return (
            f"The row would get the answer {show_value(facts.counterfactual_label)} if "
            f"{_conditions(facts)}. This describes the model, and is not advice."
        )
    if not facts.changes:
        return "The search found no change that would still be rejected."
    return (
        f"Even if {_conditions(facts)}, the row would still be rejected. This describes "
        "the model, and is not advice."
    )


def _novelty(facts: Facts) -> str:
    if not facts.unusual:
        return "No single value is rare, but their combination is."
    values = [f"{column} is {value}" for column, value in facts.unusual]
    return f"It is unusual that {_listed(values)}."


def _conditions(facts: Facts) -> str:
    return _listed(
        [
            f"{c.shown_feature} were {c.shown_counterfactual} instead of {c.shown_value}"
            for c in facts.changes
        ]
    )


def _listed(parts: Sequence[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"
