"""The values behind one explanation, and sentences that a reviewer reads at a glance.

`Facts` holds one row's decision and its reason. The change is a set of edits to the row,
with a `Change` for each column. What it achieves depends on the `kind` of the reason:

- "counterfactual": the model gives another label.
- "acceptance": a rejected row gets an answer, which means that it needs no review.
- "semifactual": a rejected row is still rejected, although the change is large.
- "handover": the decision between an answer and review is reversed.

A factor is one of the row's values, with an estimated weight for or against the prediction.
Factors come from the student, a small model that imitates the user's, unless `factors_from`
names another source, such as past outcomes. The cause says why a row was rejected. It is
`NOVEL` for a row unlike the known ones, and `INVALID` if the model's reply was no label.
"""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._calibration._assessment import INVALID, NOVEL, Cause
from .._calibration._terms import Terms
from .._saving._parts import saved_as
from .._utils._labels import NO_LABEL, is_note, shorten, show_value
from .._utils._types import Cell, Label, Table

CAUTION = "This describes the model, and is not advice."
SPOT_CHECK = "Spot check: picked at random, to test the answers"
UNTRIED = "untried"  # the kind of a reason whose model takes no made-up rows


@saved_as("change")
class Change(NamedTuple):
    feature: Hashable
    value: Cell
    counterfactual: Cell
    share: float  # of the distance to the counterfactual
    # As people read them. The model was asked about the rounded value.
    shown_feature: str
    shown_value: str
    shown_counterfactual: str
    # Or "linked", for a column that another change already describes, as in a one-hot set;
    # "derived", for one that is computed from others; or "words", for words left out.
    role: str = "change"


@saved_as("factor")
class Factor(NamedTuple):
    shown_feature: str
    shown_value: str
    weight: float  # positive for the prediction
    rival: Label = None  # the label that it points to, if it is against the prediction
    level: str = ""  # of a number among the reference rows: "low", "high" or neither


@saved_as("word")
class Word(NamedTuple):
    feature: Hashable
    text: str
    weight: float  # positive for the prediction
    is_deleted: bool  # in the change
    starts: tuple[int, ...] = ()  # where it stands in the text


@saved_as("details")
class Details(NamedTuple):
    """What the explanations of one table share.

    `features` and `labels` list the columns that are not protected, in the table's order.
    `values` and the factors' `weights` have shape (n_rows, n_features).
    """

    rows: Table
    features: list[Hashable]
    values: np.ndarray
    weights: np.ndarray
    labels: list[str]  # the columns as people read them
    classes: list[Label]  # empty for a regressor


@saved_as("facts")
class Facts(NamedTuple):
    row: Hashable
    # As given to explain; "none" for a confidence without counterfactuals; `UNTRIED`; or
    # "handover", where the change alters the decision and need not alter the label.
    kind: str
    prediction: Label
    accepted: bool
    confidence: float
    threshold: float
    cause: Cause | None  # of the rejection
    counterfactual_label: Label
    changes: tuple[Change, ...]
    unusual: tuple[tuple[str, str], ...]  # of a novel row: column and value, as shown
    factors: tuple[Factor, ...] = ()  # the strongest, of the columns that do not change
    columns: Mapping[str, Any] = {}  # the confidence's own, as in the decisions
    spot_check: bool | None = None
    meaning: str = ""  # of the confidence
    words: tuple[Word, ...] | None = None  # of its text, if the reason is in words

    @property
    def is_novel(self) -> bool:
        return self.cause is not None and self.cause.name == NOVEL.name

    @property
    def error_probability(self) -> float | None:
        """The estimated chance that the prediction is wrong, if the confidence has one."""
        return None if self.cause == INVALID else self.columns.get("error_probability")

    @property
    def factors_from(self) -> str:
        """Where the factors come from, unless they are the student's."""
        return self.cause.factors_from if self.cause else ""

    @property
    def shown_changes(self) -> list[Change]:
        """The changes to list for a reader, without the linked and the derived columns."""
        return [change for change in self.changes if change.role in ("change", "words")]


@saved_as("origin")
class Origin(NamedTuple):
    """The classifier that made a queue, and the table that it was given."""

    terms: Terms
    table: tuple[list[Hashable], str] | None = None  # as `digest_table` gives it


def show_label(label: Label) -> str:
    """Return a label as text. A regressor's is a long number, and is rounded."""
    return show_value(label, digits=4)


def with_commas(value: Cell, digits: int | None = None) -> str:
    """Return a value as text, with commas between the thousands of a plain number."""
    text = show_value(value, digits)
    # The digits before the point, if there are four or more and the text is a plain number.
    whole = re.match(r"-?\d{4,}(?=\.\d*$|$)", text)
    if whole is None:
        return text
    decimals = text[whole.end() :]
    return f"{int(whole[0]):,}{decimals}"


def heading(facts: Facts) -> str:
    """Return the heading: the answer, or why the row goes to review."""
    if facts.spot_check:
        return SPOT_CHECK
    if facts.cause is None:  # only a rejected row has a cause
        return f"Answer: {show_label(facts.prediction)}"
    chance = facts.error_probability
    # The cause's usual heading suits only a chance of error within this range.
    low, high = facts.cause.chances
    if chance is not None and chance > high:
        return "Sent to review: the model is probably wrong"
    if chance is None or low <= chance:
        return f"Sent to review: {facts.cause.heading}"
    return f"Sent to review: {facts.cause.mild_heading}"


def model_says(facts: Facts) -> str:
    """Return a clause on the model's label, and on how likely it is to be wrong."""
    if facts.cause == INVALID:
        reply = facts.prediction
        # Where the model gave no reply, this library stores a note on why in its place. A
        # note is known by the prefix `NO_LABEL`.
        if is_note(reply):
            return reply.removeprefix(NO_LABEL).rstrip(".")
        is_blank = pd.isna(reply) or not str(reply).strip()
        shown = "nothing" if is_blank else shorten(show_label(reply), 300)
        return f"The model replied {shown}"
    text = f"The model says {show_label(facts.prediction)}"
    if facts.error_probability is None:
        return text
    percent = f"{facts.error_probability:.0%}"
    # An estimate must not sound certain, even if it rounds to 0% or 100%.
    chance = {"0%": "under 1%", "100%": "over 99%"}.get(percent, f"about {percent}")
    return f"{text} (chance that this is wrong: {chance})"


def cause_of(facts: Facts) -> str:
    """Return a few words on why the row is listed: its heading, less "Sent to review"."""
    if facts.accepted:
        return "Spot check" if facts.spot_check else "Answered"
    _, _, after_colon = heading(facts).partition(": ")
    return after_colon.capitalize()


def gist(facts: Facts) -> str:
    """Return the first sentence: the prediction, its risk, and what would change it."""
    # `factors_from` is set if past outcomes sent the row to review. Those are then the
    # reason, and the change is left out so that the reader gets only one.
    if facts.kind != "counterfactual" or not facts.changes or facts.factors_from:
        return f"{model_says(facts)}."
    return (
        f"{model_says(facts)}, but it {outcome_of_change(facts)} if {_conditions(facts)}."
    )


def why_here(facts: Facts) -> str:
    """Return the sentences on why the row is, or is not, in the queue."""
    is_answered = facts.accepted and not facts.spot_check
    fate = "Answered, with no review." if is_answered else f"{heading(facts)}."
    return " ".join(filter(None, [fate, _note(facts), _change_sentence(facts)]))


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


def points_to(facts: Facts, factor: Factor) -> str:
    """Return what a factor points to: a label, or for a handover, a decision.

    In a handover, a positive weight speaks for the decision that was taken.
    """
    if facts.kind == "handover":
        return "answering" if facts.accepted == (factor.weight > 0) else "review"
    label = facts.prediction if factor.weight > 0 else factor.rival
    return "another label" if label is None else show_label(label)


def value_of(factor: Factor) -> str:
    """Return a factor's value, and whether that is high or low."""
    return factor.shown_value + (f" ({factor.level})" if factor.level else "")


def describe(facts: Facts) -> str:
    """Return the whole reason, as a paragraph.

    A confirmed change says enough. Estimated factors beside it were found to confuse
    readers, so those are left to the page's table and the figure.
    """
    # Factors from past outcomes (`factors_from`) are left out too: `why_here` covers them.
    factors = "" if facts.factors_from or facts.changes else _factor_sentences(facts)
    sentences = (
        gist(facts),
        why_here(facts),
        factors,
        CAUTION if facts.changes else "",
    )
    return " ".join(filter(None, sentences))


def _note(facts: Facts) -> str:
    """Return a sentence with more on why the row was rejected, or "" if there is none.

    It is the cause's own template, filled in from the confidence's columns. Failing that,
    it names the strongest factor from past outcomes, or the unusual values of a novel row.
    """
    if facts.cause and facts.cause.note:
        shown = {
            name: with_commas(value, digits=3) for name, value in facts.columns.items()
        }
        return facts.cause.note.format(**shown)
    against = [factor for factor in facts.factors if factor.weight < 0]
    if facts.factors_from and against:
        strongest = against[0]
        condition = f"{strongest.shown_feature} is {value_of(strongest)}"
        label = points_to(facts, strongest)
        return f"Similar past cases suggest {label}, mainly because {condition}."
    if not facts.is_novel:
        return ""
    if not facts.unusual:
        return "No single value is rare, but their combination is."
    values = [f"{column} is {value}" for column, value in facts.unusual]
    return f"It is unusual that {listed(values)}."


def _change_sentence(facts: Facts) -> str:
    """Return a sentence on the change, or on why there is none.

    It is "" if the model gave no label. It is also "" for a counterfactual that was found,
    since `gist` or `change_aside` describes that.
    """
    label = show_label(facts.counterfactual_label)
    if facts.cause == INVALID:
        return ""
    if facts.kind == UNTRIED:
        return "No change was tried, since the model takes only real rows."
    if facts.kind == "none":  # the confidence does not search for counterfactuals
        return "No change was searched for: pass explainer= to get one."
    if facts.kind == "handover":
        if not facts.changes:
            return "The search found no allowed change that alters this decision."
        fate = "be sent to review" if facts.accepted else f"get the answer {label}"
        return f"The row would {fate} if {_conditions(facts)}."
    if facts.kind != "counterfactual" and facts.accepted:
        return "The row gets an answer as it is."
    if not facts.changes and facts.words is not None:  # the row is explained by its words
        return "We found no words to leave out that change its label."
    if not facts.changes:
        goal = {
            "counterfactual": "gives another label",
            "acceptance": "would get an answer",
            "semifactual": "would still be sent to review",
        }
        return f"The search found no allowed change that {goal[facts.kind]}."
    return {
        "counterfactual": "",
        "acceptance": f"The row would need no review if {_conditions(facts)}.",
        "semifactual": f"Even if {_conditions(facts)}, it would still be sent to review.",
    }[facts.kind]


def change_aside(facts: Facts) -> str:
    """Return a sentence on the counterfactual of a row that past outcomes sent to review.

    The main reason of such a row leaves the change out, so the page shows it as an aside.
    For any other row, return "".
    """
    if not (facts.kind == "counterfactual" and facts.changes and facts.factors_from):
        return ""
    return f"The model {outcome_of_change(facts)} if {_conditions(facts)}."


def factors_title(facts: Facts) -> str:
    return f"Factors in {facts.factors_from}" if facts.factors_from else "Estimated factors"


def _factor_sentences(facts: Facts) -> str:
    """Return a sentence for each label that the factors point to."""
    values_by_label: dict[str, list[str]] = {}
    for factor in facts.factors:
        # A word stands alone. Any other value follows its column, as in "age is 40".
        prefix = "" if facts.words else f"{factor.shown_feature} is "
        label = points_to(facts, factor)
        values_by_label.setdefault(label, []).append(prefix + value_of(factor))
    opening = "Words that point to" if facts.words else "What points to"
    if facts.kind == UNTRIED:
        opening = f"By our estimate, {opening.lower()}"
    return " ".join(
        f"{opening} {label}: {listed(parts)}." for label, parts in values_by_label.items()
    )


def _left_out(facts: Facts, words: Sequence[Word]) -> str:
    """Return a clause such as 'the words "a" and "b" were left out', to follow "if".

    The columns are named only if `words` come from more than one.
    """
    is_one_column = len({word.feature for word in words}) == 1
    parts = [
        c.shown_value + ("" if is_one_column else f" in {c.shown_feature}")
        for c in facts.changes
    ]
    n_words = sum(word.is_deleted for word in words)
    return f"the word{'s' if n_words > 1 else ''} {listed(parts)} were left out"


def _conditions(facts: Facts) -> str:
    """Return the changes as a clause to follow "if", as "age were 40 instead of 35"."""
    if facts.words is not None:
        return _left_out(facts, facts.words)
    clauses = [
        f"{c.shown_feature} were {c.shown_counterfactual} instead of {c.shown_value}"
        for c in facts.shown_changes
    ]
    text = listed(clauses)
    # A derived column is computed from others, and so changes with them.
    derived = [
        f"{c.shown_feature} {c.shown_counterfactual}"
        for c in facts.changes
        if c.role == "derived"
    ]
    return f"{text} (which makes {listed(derived)})" if derived else text


def listed(parts: Sequence[str]) -> str:
    """Join one or more parts as "a, b and c"."""
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"
