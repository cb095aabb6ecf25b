"""Find the IDs in a user's table of outcomes or verdicts, or refuse to guess them.

`pd.read_csv` leaves the IDs in a column, and numbers the lines from 0. Those numbers must
never pass for IDs, since they would put one person's outcome on another.
"""

import re
from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._utils._labels import fold_text

LEVEL = re.compile(r"row(_\d+)?")  # the ID columns of the review page's export
_NAMELESS = "unnamed: 0"  # how pandas reads an index back that had no name
_LEAST_LINES = 10  # fewer IDs in ascending order may well have been typed
_REMEDY = "Make the IDs the index, as in pd.read_csv(path, index_col='id')."


class Recorded(NamedTuple):
    """The names in the tables that were decided, which help to tell IDs from other data."""

    levels: Collection[tuple[Hashable, ...]]  # the level names of each index that X had
    features: Collection[Hashable]  # the columns of X
    decisions: Collection[Hashable]  # and those of the decisions, which hold no ID


def indexed_by_id(table: pd.DataFrame, recorded: Recorded) -> pd.DataFrame:
    """Return the table with the IDs as its index, and its columns' names in lower case.

    Raise if it is unclear where the IDs are, or if reading them as floats has lost digits.
    """
    table = table.rename(columns=_folded)
    if table.columns.has_duplicates:
        repeated = sorted(set(table.columns[table.columns.duplicated()]))
        raise ValueError(f"The table repeats the columns {repeated}. Keep one of each.")
    names = _id_columns(table, recorded)
    # With no column named as the IDs, what is left may be only line numbers.
    if _is_bare(table.index) and names in ([], [_NAMELESS]):
        _refuse_other_ids(table.drop(columns=names), recorded)
    if names:
        table = table.set_index(names)
    for k in range(table.index.nlevels):
        level = table.index.get_level_values(k)
        if level.dtype.kind == "f" and np.any(np.abs(level.dropna()) >= 2**53):
            raise ValueError(
                "The IDs were read as floats, which cannot hold all their digits, so "
                "nothing was stored. Read them with dtype='Int64', or as text."
            )
    return table


def lines_in(index: pd.Index) -> float:
    """Return the length of the file whose line numbers this index may be, or else 0.

    Unnamed integers from 0 to n - 1, in any order, give n. A long ascending run of other
    integers may be what a filter has left of the lines. That gives infinity, since there is
    no telling how many there were.
    """
    if not _is_bare(index):
        return 0
    if np.array_equal(np.sort(index), np.arange(len(index))):
        return len(index)
    is_filtered = len(index) >= _LEAST_LINES and index.is_monotonic_increasing
    return np.inf if is_filtered else 0


def check_line_numbers(n_lines: float, ids: pd.Index, n_rows: float) -> None:
    """Raise, for a table whose index looks like line numbers, unless those can be IDs.

    `n_lines` is what `lines_in` gave for that table. `ids` is the index of the decided
    rows, and `n_rows` the length of their batch. Line numbers pass only if `ids` are
    unnamed integers too, and all below one of those lengths. The decided rows were then
    numbered within their batch, or cut from a table as long as the one that is given.
    """
    if not (_is_bare(ids) and ids.max() < max(n_lines, n_rows)):
        raise ValueError(
            f"The index may only number the lines, and the IDs are like "
            f"{ids[:3].tolist()}, so nothing was stored. {_REMEDY} If those numbers are "
            "the IDs, say so with rename_axis('id')."
        )


def _id_columns(table: pd.DataFrame, recorded: Recorded) -> list[str]:
    """Return the columns whose names say that they hold the IDs, or [] to keep the index.

    In order of preference, the IDs are: an index that is named like a recorded one; the
    columns of the review page's export; any index that cannot be line numbers; columns
    named like a recorded index; a column "id"; and an unnamed index read back as a column.
    """
    if None not in table.index.names and tuple(table.index.names) in recorded.levels:
        return []
    exported = list(filter(LEVEL.fullmatch, table))
    if exported:
        return exported
    if not _is_bare(table.index):
        return []
    for levels in recorded.levels:
        names = list(map(_folded, levels))
        if None not in levels and set(names) <= set(table):
            return names
    # If X had such a column beside its index, then that column is not the ID.
    features = set(map(_folded, recorded.features))
    found = [name for name in ("id", _NAMELESS) if name in table and name not in features]
    return found[:1]


def _refuse_other_ids(table: pd.DataFrame, recorded: Recorded) -> None:
    """Raise if a column may hold the IDs, in a table whose index may be line numbers.

    That is any column that this library does not know, and that holds mostly integers.
    """
    known_names = {"outcome", "verdict", "note", "batch", "reviewer", "time"}
    for name in table.columns.difference([*known_names, *map(_folded, recorded.decisions)]):
        texts = table[name].dropna().astype(str)
        if texts.str.fullmatch(r"\s*-?\d+(\.0)?\s*").sum() > len(texts) / 2:
            raise ValueError(
                f"The IDs could be the table's index or its column {name!r}, so nothing "
                f"was stored. If they are the column, pass table.set_index({name!r}). If "
                "they are the index, say so with table.rename_axis('id')."
            )


def _is_bare(index: pd.Index) -> bool:
    """Say whether an index has no name and holds integers, as line numbers do."""
    return index.name is None and index.dtype.kind in "iu"


def _folded(name: Hashable) -> str:
    return fold_text(str(name))
