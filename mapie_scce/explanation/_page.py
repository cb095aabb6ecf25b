"""The review page, and the views that notebooks show.

`Facts` holds one row's decision and its reason. In a reason, the change is the edit to the
row that alters the result, and a factor is a value with a weight: positive for the
prediction, negative against it. A spot check is an answered row that was picked at random
for review, and whose prediction the reviewer must not see. A verdict is a reviewer's label.
"""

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
    """One row's facts, with the values that a page shows beside them."""

    facts: Facts
    values: list[tuple[str, Marked]]  # the columns to show, as people read them
    is_text: bool  # whether free text is among them


def marked(text: str, words: Sequence[Word], facts: Facts) -> Marked:
    """Split a cell's text into pieces, so that a page can highlight words in it.

    Each piece is some plain text, the word that follows it, and that word's kind: "gone" if
    the change leaves it out, or "for" or "against" if it is a factor. The last piece is the
    rest of the text, with no word.
    """
    # A factor holds its word only as it is displayed, so the two are matched by weight.
    factor_weights = {factor.weight for factor in facts.factors}
    occurrences = []
    for word in words:
        if word.is_deleted:
            kind = "gone"
        elif word.weight in factor_weights:
            kind = "for" if word.weight > 0 else "against"
        else:
            continue
        # The word's offsets in the text. If none were recorded, search for them.
        starts = word.starts or find_words(text).get(word.text, ())
        occurrences += [(start, word.text, kind) for start in starts]
    pieces = []
    end = 0
    for start, spelling, kind in sorted(occurrences):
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
    """Return the HTML of the review page, with the entries in the order given.

    A reviewer can choose among `classes` and `more_labels`. `batch` is "" if it has no
    name.
    """
    rows = [entry.facts for entry in entries]
    cause_names = sorted(set(map(cause_of, rows)))
    # For each row, the columns that its reason turns on.
    blamed = [[] if facts.accepted else _blamed_columns(facts) for facts in rows]
    row_ids = [
        facts.row if isinstance(facts.row, tuple) else (facts.row,) for facts in rows
    ]
    # The IDs by level of the index. An empty queue still gets one level.
    id_levels = list(zip(*row_ids, strict=False)) or [()]
    id_header = ["row"]
    if len(id_levels) > 1:
        id_header = [f"row_{k}" for k in range(len(id_levels))]
    # A prediction that is none of the classes gets -1, which matches no filter.
    prediction_positions = [
        classes.index(f.prediction) if f.prediction in classes else -1 for f in rows
    ]
    # The data that review.js reads, to filter the rows and to export the verdicts.
    queue = {
        "id": _identity(rows, classes, title, details, batch),
        "batch": batch,
        "size": sum(_section_of(facts) != "answered" for facts in rows),
        "header": id_header,
        "index": [list(map(str, row_id)) for row_id in row_ids],
        "numericIndex": list(map(_are_numbers, id_levels)),
        "classes": list(map(str, classes)),
        "moreLabels": list(map(str, more_labels)),
        "numericClasses": _are_numbers(classes + more_labels),
        "labels": prediction_positions,
        "causes": [cause_names.index(cause_of(facts)) for facts in rows],
        "causeNames": cause_names,
        "blamed": blamed,
        "columns": [name for name, _ in entries[0].values] if entries else [],
    }
    blame_counts = Counter(column for columns in blamed for column in columns).most_common()
    # Each filter has a name, a caption, and its options as (value, text).
    filters = [
        # Every class is offered, or a lone option would give a spot check away.
        ("leaning", "The model's label", list(enumerate(map(show_label, classes)))),
        ("cause", "Why it is here", list(enumerate(cause_names))),
        (
            "blamed",
            "Reason turns on",
            [(name, f"{name} ({n:,})") for name, n in blame_counts],
        ),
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
    """Return the key under which a browser stores this queue's verdicts.

    It is a hash of the queue, so a page that is made again finds them. Any change to how it
    is computed would lose the verdicts that reviewers have not exported yet.
    """
    decisions = [(f.row, f.prediction, f.confidence, _section_of(f)) for f in rows]
    parts: list[Any] = [title, details, decisions, classes]
    if batch:
        parts.append(batch)
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def _choices(classes: list[Label], more_labels: list[Label]) -> list[tuple[str, str, str]]:
    """Return each verdict as the browser stores it, as it is shown, and as it is typed."""
    # A class is stored as its position, and any further label as "=" and its text.
    stored = [*map(str, range(len(classes))), *(f"={label}" for label in more_labels)]
    # Up to ten labels get one key each. More get equally long numbers, so that none is the
    # start of another.
    n_labels = len(stored)
    if n_labels <= 10:
        keys = list("1234567890"[:n_labels])
    else:
        n_digits = len(str(n_labels))
        keys = [str(number).zfill(n_digits) for number in range(1, n_labels + 1)]
    shown = map(str, classes + more_labels)
    return list(zip(stored, shown, keys, strict=True))


def render_preview(entries: Sequence[Entry], limit: int) -> str:
    """Return the HTML that a notebook shows for many rows: the first `limit` of them."""
    return render_fragment(
        "preview.html",
        rows=[Card.of(entry, position) for position, entry in enumerate(entries[:limit])],
        n_rows=len(entries),
        n_waiting=sum(not entry.facts.accepted for entry in entries),
        caution=CAUTION,
    )


def render_card(entry: Entry) -> str:
    """Return the HTML that a notebook shows for one row."""
    return render_fragment("card.html", row=Card.of(entry, position=0), caution=CAUTION)


def in_page_order(rows: Sequence[Facts], p_values: np.ndarray) -> list[int]:
    """Return the positions of the rows, in the order in which the page lists them.

    Rows from `triage`, which alone sets `spot_check`, keep their order. Otherwise rejected
    rows come first: the novel ones, which are unlike the known rows, and then the least
    sure. The p-value goes before the confidence because it ranks a row within its group,
    and so is comparable between groups that have different thresholds.
    """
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
        """Word one entry for the page. A factor's strength is relative to the largest."""
        facts = entry.facts
        largest = max((abs(factor.weight) for factor in facts.factors), default=1)
        factors = []
        for factor in facts.factors:
            # A word stands alone. Any other value follows its column, as in "age is 40".
            prefix = "" if facts.words else f"{factor.shown_feature} is "
            strength = abs(factor.weight) / largest
            factors.append((prefix + value_of(factor), points_to(facts, factor), strength))
        # The legend explains each kind of mark that `marked` has put in this row's text.
        other_label = show_label(facts.counterfactual_label)
        meanings = {
            "gone": f"without this, the model says {other_label}",
            "for": "",
            "against": "",
        }
        for factor in facts.factors:
            side = "for" if factor.weight > 0 else "against"
            meanings[side] = f"points to {points_to(facts, factor)}"
        used_kinds = {kind for _, pieces in entry.values for _, _, kind in pieces}
        legend = {kind: meaning for kind, meaning in meanings.items() if kind in used_kinds}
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
            legend,
        )


def _section_of(facts: Facts) -> str:
    """Return a row's section of the page: "waiting" for review, "checks" or "answered"."""
    if not facts.accepted:
        return "waiting"
    return "checks" if facts.spot_check else "answered"


def _blamed_columns(facts: Facts) -> list[str]:
    """Return the columns that a rejected row's reason turns on, for the page's filter.

    For a row unlike the known ones, these are its unusual columns. If the confidence gave
    the factors, as from past outcomes, it is the strongest one against the prediction.
    Otherwise they are the columns of the change.
    """
    if facts.is_novel:
        return [column for column, _ in facts.unusual]
    if facts.factors_from:
        against = [factor.shown_feature for factor in facts.factors if factor.weight < 0]
        return against[:1]  # the factors come strongest first
    return [change.shown_feature for change in facts.shown_changes]


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(isinstance(value, Real) for value in values)
