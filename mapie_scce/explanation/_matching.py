"""Find the rows and batches that verdicts name, even if a spreadsheet has retyped them."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from decimal import Decimal
from itertools import product
from typing import Any, NamedTuple

from dateutil import parser

from .._utils._labels import fold_text

_MAX_DIGITS = 24  # of an ID that has lost its leading zeros
_NUMBER = re.compile(r"[+-]?(\d+|\d{1,3}(,\d{3})+)(\.\d+)?(e[+-]?\d{1,3})?")
_DATE = re.compile(r"\d{1,4}[-/. ](\d{1,2}|[a-z]{3,9})[-/. ]\d{1,4}([ t].*)?")


class Row(NamedTuple):
    """A decided row that a verdict may be on."""

    text: tuple[str, ...]  # its `row_text`
    is_queued: bool
    place: Any


def row_text(row: Hashable) -> tuple[str, ...]:
    """Return an index's entry as the page writes it: one text per level."""
    return tuple(map(str, row if isinstance(row, tuple) else (row,)))


def match_rows(
    texts: Sequence[tuple[str, ...]], rows: Iterable[Row], is_intact: bool, where: str
) -> list[Any]:
    """Return the place of the one row that each text names.

    A text fits the rows that are spelt so, and the queued rows that a spreadsheet could
    have turned into it. In a file that `is_intact`, the spelling alone decides, if it can.
    """
    spelt, retyped = defaultdict(list), defaultdict(list)
    for row in rows:
        spelt[row.text].append(row)
        for reading in _readings_of(row.text) if row.is_queued else ():
            retyped[reading].append(row)
    fits = []
    for text in texts:
        others = [row for reading in _readings_of(text) for row in retyped[reading]]
        fits.append(set(spelt[text] if is_intact and spelt[text] else spelt[text] + others))
    if unknown := [_shown(t) for t, found in zip(texts, fits, strict=True) if not found]:
        raise ValueError(
            f"The verdicts name {len(unknown)} rows that are not in {where}, such as "
            f"{unknown[:10]}. Use the file as the page exported it: a spreadsheet drops "
            "leading zeros, rounds long numbers and rewrites dates."
        )
    for text, found in zip(texts, fits, strict=True):
        if len(spellings := sorted({row.text for row in found})) > 1:
            raise ValueError(
                f"The verdict on {_shown(text)!r} could be on any of "
                f"{list(map(_shown, spellings))}: a spreadsheet drops leading zeros, and "
                "rewrites dates. Use the file as the page exported it."
            )
        if len(found) > 1:
            raise ValueError(
                f"The ID {_shown(text)!r} is in {len(found)} batches, so nothing was "
                "stored. Say which is meant, with a batch column, as the page exports it."
            )
    return [found.pop().place for found in fits]


def find_batches(text: str, names: Collection[str]) -> list[str]:
    """Return the batches that a name stands for: itself, or a date that was rewritten."""
    if text in names:
        return [text]
    dates = filter(re.compile(r"\d{4}-\d\d-\d\d").match, names)
    return [name for name in dates if _readings(text) & _readings(name)]


def possible_ids(text: str) -> list[str | int]:
    """Return the texts and integers that one level of an ID may have been."""
    if not re.fullmatch(r"-?[0-9]{1,400}", text):
        return [text]
    padded = [str(int(text)).zfill(width) for width in range(1, _MAX_DIGITS + 1)]
    return [int(text), *{text, *padded}]


def _readings_of(text: tuple[str, ...]) -> Iterable[tuple[Hashable, ...]]:
    return product(*map(_readings, text))


def _readings(text: str) -> set[Hashable]:
    """Return what a spreadsheet may take a cell for. Retyping it keeps one of these."""
    folded = fold_text(text)
    if _NUMBER.fullmatch(folded):
        return {Decimal(folded.replace(",", ""))}
    readings: set[Hashable] = {text.strip() if folded not in ("true", "false") else folded}
    if _DATE.fullmatch(folded):
        is_iso = re.match(r"\d{4}", folded)
        for day_first in [False] if is_iso else [False, True]:
            with contextlib.suppress(ValueError, OverflowError):
                readings.add(parser.parse(text, dayfirst=day_first, ignoretz=True))
    return readings


def _shown(text: tuple[str, ...]) -> object:
    return text[0] if len(text) == 1 else text
