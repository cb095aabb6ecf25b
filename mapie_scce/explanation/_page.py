"""The review page, and the views that notebooks show."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._utils._rendering import render, render_fragment
from .._utils._types import Label, PageDetails
from ._facts import (
    CAUTION,
    Facts,
    at_a_glance,
    cause_of,
    describe,
    factors_title,
    model_says,
    outcome_of_change,
    points_to,
    show_label,
    value_of,
)

_SECTIONS = {
    "waiting": (
        "Waiting for review",
        "The most urgent come first. Open a row for its values and its reason.",
    ),
    "checks": (
        "Spot checks",
        "Random answered rows, to see how often a person disagrees with the model.",
    ),
    "answered": ("Answered", "These need no review. The least sure come first."),
}

Marked = list[tuple[str, str]]  # plain text, and the word to mark after it, if any


class Entry(NamedTuple):
    facts: Facts
    values: list[tuple[str, Marked]]  # the columns to show, as people read them
    standing: float  # the share of calibration rows that were less sure, or NaN


def render_review(
    entries: Sequence[Entry],
    classes: list[Label],
    title: str | None,
    details: PageDetails,
    batch: str,
) -> str:
    """The entries come in the order of the page."""
    rows = [entry.facts for entry in entries]
    labels = _numbered([show_label(f.prediction) if classes else "" for f in rows])
    causes = _numbered(list(map(cause_of, rows)))
    index = [facts.row if isinstance(facts.row, tuple) else (facts.row,) for facts in rows]
    levels = list(zip(*index, strict=False)) or [()]
    identity = ascii(
        [
            title,
            details,
            [(f.row, f.prediction, f.confidence, _section_of(f)) for f in rows],
            classes,
            *filter(None, [batch]),
        ]
    )
    queue = {
        "id": hashlib.sha256(identity.encode()).hexdigest()[:24],
        "batch": batch,
        "size": sum(_section_of(facts) != "answered" for facts in rows),
        "header": ["row"] if len(levels) == 1 else [f"row_{k}" for k in range(len(levels))],
        "index": [list(map(str, key)) for key in index],
        "numericIndex": list(map(_are_numbers, levels)),
        "classes": list(map(str, classes)),
        "numericClasses": _are_numbers(classes),
        "labels": labels[1],
        "causes": causes[1],
        "blamed": [[] if facts.accepted else _blamed(facts) for facts in rows],
        "columns": [name for name, _ in entries[0].values] if entries else [],
    }
    filters = [
        ("leaning", "The model's label", labels[0]),
        ("cause", "Why it is here", causes[0]),
    ]
    return render(
        "review.html",
        title=title or "Review queue",
        details=details,
        facts={"Batch": batch} if batch else None,
        script="review.js",
        queue=queue,
        filters=filters,
        **_contents(entries),
    )


def render_preview(entries: Sequence[Entry], limit: int) -> str:
    return render_fragment("review.html", **_contents(entries, limit))


def render_card(entry: Entry) -> str:
    return render_fragment("card.html", row=Card.of(entry, 1), caution=CAUTION)


def in_page_order(rows: Sequence[Facts], p_values: np.ndarray) -> list[int]:
    """Triage has its own order. With groups, a p-value is a rank within one."""
    if any(facts.spot_check is not None for facts in rows):
        return list(range(len(rows)))
    keys = [
        (f.accepted, not f.is_novel, p, f.confidence)
        for f, p in zip(rows, p_values, strict=True)
    ]
    return sorted(range(len(rows)), key=keys.__getitem__)


class Card(NamedTuple):
    number: int
    facts: Facts
    values: list[tuple[str, Marked]]
    says: str
    glance: str
    factors_title: str
    factors: list[tuple[str, str, str, float]]
    change_title: str
    text: str
    standing: str

    @classmethod
    def of(cls, entry: Entry, number: int) -> "Card":
        facts, share = entry.facts, entry.standing
        factors = [
            (
                f.shown_feature,
                value_of(f),
                points_to(facts, f),
                abs(f.weight / facts.factors[0].weight),
            )
            for f in facts.factors
        ]
        return cls(
            number,
            facts,
            entry.values,
            model_says(facts),
            at_a_glance(facts),
            f"{factors_title(facts)}, as a share of the strongest",
            factors,
            f"The model {outcome_of_change(facts)} with this change"
            if facts.changes
            else "",
            describe(facts, caution=False),
            _standing(share),
        )


def _contents(entries: Sequence[Entry], limit: int | None = None) -> dict[str, Any]:
    """Return the page's sections, and the columns behind the reviews."""
    cards = [Card.of(entry, number) for number, entry in enumerate(entries[:limit], 1)]
    totals = Counter(_section_of(entry.facts) for entry in entries)
    sections = [
        {
            "name": name,
            "heading": heading,
            "note": note,
            "total": totals[name],
            "rows": [card for card in cards if _section_of(card.facts) == name],
        }
        for name, (heading, note) in _SECTIONS.items()
    ]
    blamed = Counter(c for e in entries if not e.facts.accepted for c in _blamed(e.facts))
    return {"sections": sections, "blamed": blamed.most_common(), "caution": CAUTION}


def _standing(share: float) -> str:
    """Say how a row ranks among the calibration rows."""
    if share < 0.001:
        return "Nearly all past rows were safer to answer than this one."
    known = f"Of past rows, {1 - share:.1%} were safer to answer than this one."
    return "" if np.isnan(share) else known


def _section_of(facts: Facts) -> str:
    if not facts.accepted:
        return "waiting"
    return "checks" if facts.spot_check else "answered"


def _blamed(facts: Facts) -> list[str]:
    """Return the columns that a rejected row is counted under."""
    if facts.is_novel:
        return [column for column, _ in facts.unusual]
    if facts.factors_from:
        return [factor.shown_feature for factor in facts.factors if factor.weight < 0][:1]
    return [change.shown_feature for change in facts.shown_changes]


def _numbered(texts: list[str]) -> tuple[list[str], list[int]]:
    distinct = sorted(set(texts))
    return distinct, list(map(distinct.index, texts))


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(isinstance(value, Real) for value in values)
