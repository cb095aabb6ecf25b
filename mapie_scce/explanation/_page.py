"""The review page, and the views that notebooks show."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._table._words import find_words
from .._utils._labels import shorten
from .._utils._rendering import render, render_fragment
from .._utils._types import Label, PageDetails
from ._facts import (
    CAUTION,
    Facts,
    Word,
    cause_of,
    describe,
    factors_title,
    gist,
    points_to,
    show_label,
    value_of,
    why_here,
)

_SECTIONS = {
    "waiting": (
        "Waiting for review",
        "The most urgent come first. Open a row for its values and its reason.",
    ),
    "checks": (
        "Spot checks",
        "Random rows that got an answer. What the model says is hidden until you have "
        "given your own verdict.",
    ),
    "answered": ("Answered", "These need no review. The least sure come first."),
}

_EXCERPT = 200  # characters of a text that a closed row shows

Marked = list[tuple[str, str, str]]  # plain text, any word to mark after it, and how


class Entry(NamedTuple):
    facts: Facts
    values: list[tuple[str, Marked]]  # the columns to show, as people read them
    text: str  # its free text, if that is among them


def marked(text: str, words: Sequence[Word], facts: Facts) -> Marked:
    """Cut a cell after each word that the change leaves out, or that is a factor."""
    factors, places = {factor.weight for factor in facts.factors}, []
    for word in words:
        if word.is_deleted or word.weight in factors:
            kind = "gone" if word.is_deleted else "for" if word.weight > 0 else "against"
            starts = word.starts or find_words(text).get(word.text, ())
            places += [(start, word.text, kind) for start in starts]
    pieces, end = [], 0
    for start, spelling, kind in sorted(places):
        pieces.append((text[end:start], spelling, kind))
        end = start + len(spelling)
    return [*pieces, (text[end:], "", "")]


def render_review(
    entries: Sequence[Entry],
    classes: list[Label],
    more_labels: list[Label],
    title: str | None,
    details: PageDetails,
    batch: str,
) -> str:
    """The entries come in the order of the page."""
    rows = [entry.facts for entry in entries]
    shown = [show_label(f.prediction) if f.prediction in classes else "none" for f in rows]
    labels = _numbered(shown if classes else [""] * len(rows))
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
        "moreLabels": list(map(str, more_labels)),
        "numericClasses": _are_numbers(classes + more_labels),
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
    excerpt: str
    gist: str
    why_here: str
    factors_title: str
    factors: list[tuple[str, str, float]]  # the value, what it points to, and its strength
    legend: dict[str, str]  # of the marks in its text
    text: str

    @classmethod
    def of(cls, entry: Entry, number: int) -> "Card":
        facts = entry.facts
        largest = max((abs(factor.weight) for factor in facts.factors), default=1)
        factors = [
            (
                ("" if facts.words else f"{f.shown_feature} is ") + value_of(f),
                points_to(facts, f),
                abs(f.weight) / largest,
            )
            for f in facts.factors
        ]
        sides = {f.weight > 0: f"points to {points_to(facts, f)}" for f in facts.factors}
        meanings = {
            "gone": "left out in the change",
            "for": sides.get(True, ""),
            "against": sides.get(False, ""),
        }
        used = {kind for _, pieces in entry.values for *_, kind in pieces}
        return cls(
            number,
            facts,
            entry.values,
            shorten(entry.text, _EXCERPT),
            gist(facts),
            why_here(facts),
            factors_title(facts),
            factors,
            {kind: meaning for kind, meaning in meanings.items() if kind in used},
            describe(facts, caution=False),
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
