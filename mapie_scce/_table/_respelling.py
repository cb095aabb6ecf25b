"""Read categories that a file or a person has retyped, as they were spelt at fit."""

from collections.abc import Iterable
from datetime import date
from decimal import Decimal

import numpy as np

from .._utils._labels import fold_text
from .._utils._types import Cell

# The quotes and dashes of a word processor.
_AS_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


class Spellings:
    """The known `levels` of one column, by what survives retyping."""

    def __init__(self, levels: list[Cell]) -> None:
        self.known = set(levels)
        self.types = {type(level) for level in levels}
        self.by_key: dict[Cell, list[Cell]] = {}
        for level in levels:
            for key in {_as_text(level), _as_number(level)} - {None}:
                self.by_key.setdefault(key, []).append(level)

    def read(self, values: Iterable[Cell]) -> tuple[dict[Cell, Cell], dict[Cell, str]]:
        """Map the values that have one known reading, and say what is odd about others.

        A value with no reading is a new category, and odd only if its type is.
        """
        found, odd = {}, {}
        for value in values:
            if value in self.known:
                continue
            readings = self.by_key.get(_as_text(value), [])
            # "1" and "01" are different codes, unless one of them has become a number.
            readings = readings + [
                level
                for level in self.by_key.get(_as_number(value), [])
                if isinstance(level, str) != isinstance(value, str)
                and level not in readings
            ]
            is_foreign = self.types == {bool} or (
                self.types == {str} and not isinstance(value, str)
            )
            if len(readings) == 1:
                found[value] = readings[0]
            elif readings:
                odd[value] = f"could be any of {readings}"
            elif is_foreign and not (isinstance(value, bool) and bool in self.types):
                odd[value] = "is none of its values"
        return found, odd


def _as_text(value: Cell) -> str:
    """Return a value as text, without what retyping may change."""
    if isinstance(value, float) and abs(value) < 1e7:
        value = np.float32(value)  # so that it matches across float widths
    text = str(value).removesuffix(" 00:00:00") if isinstance(value, date) else str(value)
    return fold_text(text.translate(_AS_TYPED))


def _as_number(value: Cell) -> Decimal | None:
    """Return the number that a value spells, if it does."""
    if (
        isinstance(value, str)
        and not value.strip().lstrip("+-").replace(".", "", 1).isdecimal()
    ):
        return None
    try:
        return Decimal(str(value))
    except ArithmeticError:
        return None
