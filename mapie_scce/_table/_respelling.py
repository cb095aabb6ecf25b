"""Read categories that a file or a person has retyped, as they were spelt at fit."""

from collections.abc import Hashable, Iterable
from datetime import date
from decimal import Decimal

from .._utils import Cell

# The quotes and dashes of a word processor.
_AS_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


class Spellings:
    """The known `levels` of one column, by what survives retyping."""

    def __init__(self, name: Hashable, levels: list[Cell]) -> None:
        self.name, self.known = name, set(levels)
        self.types = {type(level) for level in levels}
        self.by_key: dict[Cell, list[Cell]] = {}
        for level in levels:
            for key in {_as_text(level), _as_number(level)} - {None}:
                self.by_key.setdefault(key, []).append(level)

    def corrections(self, values: Iterable[Cell]) -> dict[Cell, Cell]:
        """Map the values that have one known reading. A new category has none."""
        found = {}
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
            elif readings or (
                is_foreign and not (isinstance(value, bool) and bool in self.types)
            ):
                could_be = (
                    f"could be any of {readings}" if readings else "is none of its values"
                )
                raise ValueError(
                    f"Column {self.name!r} holds {value!r}, which {could_be}. Spell and "
                    "type the column as at fit; when reading a file, give it that dtype."
                )
        return found


def _as_text(value: Cell) -> str:
    """Return a value as text, without what retyping may change."""
    text = str(value).removesuffix(" 00:00:00") if isinstance(value, date) else str(value)
    return " ".join(text.translate(_AS_TYPED).casefold().split())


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
