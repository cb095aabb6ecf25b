"""The review page, and the views that notebooks show."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._table._words import find_words
from .._utils._rendering import render, render_fragment
from .._utils._types import Label, PageDetails
from ._facts import (
    CAUTION,
    Facts,
    Word,
    cause_of,
    change_aside,
    factors_title,
    gist,
    points_to,
    show_label,
    value_of,
    why_here,
)

Marked = list[tuple[str, str, str]]  # plain text, any word to mark after it, and how


class Entry(NamedTuple):
    facts: Facts
    values: list[tuple[str, Marked]]  # the columns to show, as people read them
    is_text: bool  # whether free text is among them


def marked(text: str, words: Sequence[Word], facts: Facts) -> Marked:
    """Cut a cell after each word that the change leaves out, or that is a factor."""
    factors = {factor.weight for factor in facts.factors}
    places = []
    for word in words:
        if word.is_deleted or word.weight in factors:
            kind = "gone" if word.is_deleted else "for" if word.weight > 0 else "against"
            starts = word.starts or find_words(text).get(word.text, ())
            places += [(start, word.text, kind) for start in starts]
    pieces = []
    end = 0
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
    cause_names = sorted(set(map(cause_of, rows)))
    blamed = [[] if facts.accepted else _blamed(facts) for facts in rows]
    index = [facts.row if isinstance(facts.row, tuple) else (facts.row,) for facts in rows]
    levels = list(zip(*index, strict=False)) or [()]
    queue = {
        "id": _identity(rows, classes, title, details, batch),
        "batch": batch,
        "size": sum(_section_of(facts) != "answered" for facts in rows),
        "header": ["row"] if len(levels) == 1 else [f"row_{k}" for k in range(len(levels))],
        "index": [list(map(str, key)) for key in index],
        "numericIndex": list(map(_are_numbers, levels)),
        "classes": list(map(str, classes)),
        "moreLabels": list(map(str, more_labels)),
        "numericClasses": _are_numbers(classes + more_labels),
        "labels": [
            classes.index(f.prediction) if f.prediction in classes else -1 for f in rows
        ],
        "causes": [cause_names.index(cause_of(facts)) for facts in rows],
        "causeNames": cause_names,
        "blamed": blamed,
        "columns": [name for name, _ in entries[0].values] if entries else [],
    }
    counts = Counter(column for columns in blamed for column in columns).most_common()
    filters = [
        # Every class is offered, or a lone option would give a spot check away.
        ("leaning", "The model's label", list(enumerate(map(show_label, classes)))),
        ("cause", "Why it is here", list(enumerate(cause_names))),
        ("blamed", "Reason turns on", [(name, f"{name} ({n:,})") for name, n in counts]),
    ]
    return render(
        "review.html",
        title=title or "Review queue",
        details=details,
        facts={"Batch": batch} if batch else None,
        script="review.js",
        more_style="review.css",
        queue=queue,
        filters=filters,
        choices=_choices(classes, more_labels),
        rows=[Card.of(entry, position) for position, entry in enumerate(entries)],
        caution=CAUTION,
    )


def _identity(
    rows: list[Facts],
    classes: list[Label],
    title: str | None,
    details: PageDetails,
    batch: str,
) -> str:
    """Return the key of this queue's verdicts in a browser. Changing it would lose them."""
    decisions = [(f.row, f.prediction, f.confidence, _section_of(f)) for f in rows]
    parts = [title, details, decisions, classes, *filter(None, [batch])]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def _choices(classes: list[Label], more_labels: list[Label]) -> list[tuple[str, str, str]]:
    """Return each verdict as the browser stores it, as it is shown, and as it is typed."""
    stored = [*map(str, range(len(classes))), *(f"={label}" for label in more_labels)]
    # Up to ten labels get one key each. More get equally long numbers, so that none is the
    # start of another.
    keys = list("1234567890"[: len(stored)])
    if len(stored) > len(keys):
        keys = [str(k + 1).zfill(len(str(len(stored)))) for k in range(len(stored))]
    return list(zip(stored, map(str, classes + more_labels), keys, strict=True))


def render_preview(entries: Sequence[Entry], limit: int) -> str:
    return render_fragment(
        "preview.html",
        rows=[Card.of(entry, position) for position, entry in enumerate(entries[:limit])],
        n_rows=len(entries),
        n_waiting=sum(not entry.facts.accepted for entry in entries),
        caution=CAUTION,
    )


def render_card(entry: Entry) -> str:
    return render_fragment("card.html", row=Card.of(entry, 0), caution=CAUTION)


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
    """One row, in the words and figures that a page shows."""

    position: int
    facts: Facts
    values: list[tuple[str, Marked]]
    is_text: bool
    gist: str
    why_here: str
    change_aside: str
    factors_title: str
    factors: list[tuple[str, str, float]]  # the value, what it points to, and its strength
    legend: dict[str, str]  # of the marks in its text

    @classmethod
    def of(cls, entry: Entry, position: int) -> "Card":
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
        other = show_label(facts.counterfactual_label)
        meanings = {
            "gone": f"without this, the model says {other}",
            "for": sides.get(True, ""),
            "against": sides.get(False, ""),
        }
        used = {kind for _, pieces in entry.values for *_, kind in pieces}
        return cls(
            position,
            facts,
            entry.values,
            entry.is_text,
            gist(facts),
            why_here(facts),
            change_aside(facts),
            factors_title(facts),
            factors,
            {kind: meaning for kind, meaning in meanings.items() if kind in used},
        )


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


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(isinstance(value, Real) for value in values)
