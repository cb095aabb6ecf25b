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
_FLOAT_LIMIT = 2**53  # from here on, a float cannot tell neighbouring integers apart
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
    id_columns = _id_columns(table, recorded)
    # An unnamed index may be only line numbers, even if it was read back as a column. It
    # passes for the IDs only if no other column could hold them.
    has_named_ids = id_columns not in ([], [_NAMELESS])
    if _is_unnamed_integers(table.index) and not has_named_ids:
        _refuse_other_ids(table.drop(columns=id_columns), recorded)
    if id_columns:
        table = table.set_index(id_columns)
    for k in range(table.index.nlevels):
        level = table.index.get_level_values(k)
        if level.dtype.kind == "f" and np.any(np.abs(level.dropna()) >= _FLOAT_LIMIT):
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
    if not _is_unnamed_integers(index):
        return 0
    if np.array_equal(np.sort(index), np.arange(len(index))):
        return len(index)
    is_filtered = len(index) >= _LEAST_LINES and index.is_monotonic_increasing
    return np.inf if is_filtered else 0


def check_line_numbers(n_lines: float, ids: pd.Index, n_rows: float) -> None:
    """Given a table whose index looks like line numbers, raise unless `ids` do too.

    A file of outcomes that is read with no ID column gets the index 0, 1, 2, ... Taking
    that for IDs would give outcomes to the wrong people, unless the IDs are such numbers
    too.

    `ids` are the IDs of the decided rows, and `n_rows` is the size of their batch.
    `n_lines` is the length of the table of outcomes. It is infinite if lines were filtered
    out, since any number could then have been a line's.
    """
    if _is_unnamed_integers(ids):
        ids_number_the_batch = ids.max() < n_rows
        # As where X was cut from a longer table, and y is a column of that whole table.
        ids_number_the_table = ids.max() < n_lines
        if ids_number_the_batch or ids_number_the_table:
            return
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
    index_names = tuple(table.index.names)
    if None not in index_names and index_names in recorded.levels:
        return []
    exported = list(filter(LEVEL.fullmatch, table))
    if exported:
        return exported
    if not _is_unnamed_integers(table.index):
        return []
    for level_names in recorded.levels:
        column_names = list(map(_folded, level_names))
        if None not in level_names and set(column_names) <= set(table):
            return column_names
    # If X had such a column beside its index, then that column is not the ID.
    features = set(map(_folded, recorded.features))
    for name in ("id", _NAMELESS):
        if name in table and name not in features:
            return [name]
    return []


def _refuse_other_ids(table: pd.DataFrame, recorded: Recorded) -> None:
    """Raise if a column may hold the IDs, in a table whose index may be line numbers.

    That is any column that this library does not know, and that holds mostly integers.
    """
    known_names = {"outcome", "verdict", "note", "batch", "reviewer", "time"}
    for name in table.columns.difference([*known_names, *map(_folded, recorded.decisions)]):
        texts = table[name].dropna().astype(str)
        is_integer = texts.str.fullmatch(r"\s*-?\d+(\.0)?\s*")  # as "7", "-7" or "7.0"
        if is_integer.sum() > len(texts) / 2:
            raise ValueError(
                f"The IDs could be the table's index or its column {name!r}, so nothing "
                f"was stored. If they are the column, pass table.set_index({name!r}). If "
                "they are the index, say so with table.rename_axis('id')."
            )


def _is_unnamed_integers(index: pd.Index) -> bool:
    """Say whether an index has no name and holds integers, as line numbers do."""
    return index.name is None and index.dtype.kind in "iu"


def _folded(name: Hashable) -> str:
    """Return a column's name as text, with case, spaces and Unicode form evened out."""
    return fold_text(str(name))
