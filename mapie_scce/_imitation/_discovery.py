"""Find identifiers, gaps, one-hot sets and columns that determine others, from the rows.

`codes` is the table as (n_rows, n_columns) floats: a category is the position of its level,
and a missing cell is NaN. `free` is a boolean mask of the columns to consider. A *flag* is
a column of 0 and 1. A *group* or *set* is an array of column positions.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._table._columns import has_many_values
from .._table._hashing import quick_hash
from .._table._schema import Schema
from .._utils._labels import common_start

_MAX_COLUMNS = 1_000  # the work grows with their square
_LEAST_EVIDENCE = 30  # the contradictions that unrelated columns would show
_FEW_VALUES = 20  # a column with no more is taken for discrete
_ROWS_PER_VALUE = 10  # with fewer, one column determines another by chance
_BY_CHANCE = 1e-3

_LEAST_BESIDE_GAP = 10  # rows; fewer are only a thin tail
_GAP_IN_STEPS = 5  # times the usual step between a column's values
_GAP_BESIDE_CODE = 0.05  # of the column's range, next to a value that many rows have
_GAP_ANYWHERE = 0.25
_GAP_TO_A_FEW = 0.75


def find_identifiers(schema: Schema, codes: np.ndarray) -> np.ndarray:
    """Mark the categories with so many values that they are names or free text."""
    found = np.zeros(codes.shape[1], dtype=bool)
    for j in np.flatnonzero(schema.categorical):
        values = codes[~np.isnan(codes[:, j]), j]
        found[j] = has_many_values(len(np.unique(values)), len(values))
    return found


def find_gaps(column: np.ndarray) -> np.ndarray:
    """Return the ranges in which a number has no rows, as between 21 days and 999, "never".

    The shape is (n_gaps, 2), with each gap's start and end. A gap lies between two
    neighbouring values, and is wide against both the usual step and the column's range. A
    column that has any also gets one beyond each of its ends.
    """
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    if len(values) < 3:
        return np.zeros((0, 2))
    widths = np.diff(values)
    shares = widths / (values[-1] - values[0])
    n_below = np.cumsum(counts)[:-1]
    # A value that many rows share may be a marker such as 999, so less width will do.
    is_beside_common_value = np.maximum(counts[:-1], counts[1:]) >= _LEAST_BESIDE_GAP
    has_rows_beyond = np.minimum(n_below, counts.sum() - n_below) >= _LEAST_BESIDE_GAP
    is_gap = (
        (has_rows_beyond | (shares > _GAP_TO_A_FEW))
        & (widths >= _GAP_IN_STEPS * np.quantile(widths, 0.5, method="lower"))
        & (shares >= np.where(is_beside_common_value, _GAP_BESIDE_CODE, _GAP_ANYWHERE))
    )
    gaps = np.column_stack([values[:-1], values[1:]])[is_gap]
    ends = [[-np.inf, values[0]], [values[-1], np.inf]]
    return np.vstack([gaps, ends]) if len(gaps) else gaps


def find_groups(schema: Schema, codes: np.ndarray, free: np.ndarray) -> list[np.ndarray]:
    """Return groups of the `free` columns that belong together. They may overlap."""
    codes = codes[~pd.Index(quick_hash(codes)).duplicated()]  # copies are no evidence
    return [*find_one_hot_sets(schema, codes, free), *_dependent(schema, codes, free)]


def find_one_hot_sets(
    schema: Schema, codes: np.ndarray, free: np.ndarray
) -> list[np.ndarray]:
    """Return groups of the `free` columns that are the flags of one category."""
    is_flag = free & np.isin(codes, (0, 1)).all(axis=0)
    # A category counts only if its levels are 0 and 1. A number has no levels, and passes.
    is_flag &= [set(levels) <= {0, 1} for levels in schema.levels]
    flags = np.flatnonzero(is_flag & codes.any(axis=0) & ~codes.all(axis=0))[:_MAX_COLUMNS]
    sets = [flags[members] for members in _one_hot_sets(codes[:, flags])]
    never_set = np.flatnonzero(is_flag & ~codes.any(axis=0))
    return [*sets, *_place_unused(schema, sets, never_set)]


def merge(groups: Sequence[np.ndarray], n_columns: int) -> list[np.ndarray]:
    """Join the groups that share a column."""
    graph = sparse.lil_array((n_columns, n_columns), dtype=bool)
    for group in groups:
        graph[group[0], group] = True
    return _components(graph)


def _components(graph: Any) -> list[np.ndarray]:
    """Return the connected groups of two or more columns."""
    index = connected_components(graph, directed=False)[1]
    return [np.flatnonzero(index == k) for k in np.flatnonzero(np.bincount(index) > 1)]


def _one_hot_sets(flags: np.ndarray) -> list[np.ndarray]:
    """Return the groups of 0/1 columns of which no two are ever 1 together.

    `flags` is (n_rows, n_flags), and the groups hold positions among its columns. First
    come the complete sets, whose flags have the same sum in every row. The remaining flags
    are then grouped greedily, the commonest first.
    """
    if flags.shape[1] < 2:
        return []
    # A whole set sums to 1, so it is a direction in which the rows do not vary. The
    # projection onto all such directions connects the flags of one set.
    variances, axes = np.linalg.eigh(np.cov(flags.T))
    constant_axes = axes[:, variances < 1e-10]
    sets = [
        members
        for members in _components(np.abs(constant_axes @ constant_axes.T) > 1e-7)
        if np.ptp(flags[:, members].sum(axis=1)) == 0
        and len(flags) >= 2 * len(members) + 10
    ]
    # The others lack a level, or have rows with none: their flags only exclude each other.
    counts = flags.sum(axis=0)
    remaining = np.argsort(-counts, kind="stable")
    remaining = remaining[~np.isin(remaining, np.concatenate([remaining[:0], *sets]))]
    overlaps = flags.T @ flags > 0
    while len(remaining):
        members = [remaining[0]]
        for j in remaining[1:][~overlaps[remaining[0], remaining[1:]]]:
            # The chance that an unrelated flag would never meet the members so far.
            by_chance = (1 - counts[members].sum() / len(flags)) ** counts[j]
            # The first pair is picked from many candidates, so it needs far stronger
            # evidence than a flag that joins an existing set.
            level = _BY_CHANCE / (len(remaining) if len(members) == 1 else 0.05)
            if by_chance < level and not overlaps[j, members].any():
                members.append(j)
        if len(members) > 1:
            sets.append(np.array(members))
        remaining = remaining[~np.isin(remaining, members)]
    return sets


def _place_unused(
    schema: Schema, sets: list[np.ndarray], unused: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield pairs that attach each `unused` flag, which is 0 in every row, to a set.

    The data cannot show where such a flag belongs. So it is paired with the member of a set
    whose name shares the longest prefix with its own, and among those with the nearest in
    the table. It stays alone if that member is neither named alike nor next to it.
    """
    in_sets = np.concatenate([unused[:0], *sets]).tolist()
    for j in unused if in_sets else ():
        # `schema.places` holds each column's position in the user's table.
        prefix_length, _, best = max(
            (
                len(common_start([str(schema.names[j]), str(schema.names[k])])),
                -abs(schema.places[j] - schema.places[k]),
                k,
            )
            for k in in_sets
        )
        if prefix_length >= 2 or abs(schema.places[j] - schema.places[best]) == 1:
            yield np.array([best, j])


def _dependent(schema: Schema, codes: np.ndarray, free: np.ndarray) -> Iterator[np.ndarray]:
    """Yield groups that hold a column, and then the columns whose value follows from it.

    Column B follows from A if every row has the same B as the first row with its A. That
    counts as evidence only if unrelated columns would often contradict it.

    A number with many values joins only a category that it encodes, one value per level.
    Grouped columns take only combinations seen in the data. So otherwise the number could
    no longer change smoothly, and a customer's number would tie all their columns together.
    """
    n_rows = len(codes)
    # (n_columns, n_rows): each column's distinct values, numbered from 0.
    value_ids = np.array(
        [pd.factorize(values, use_na_sentinel=False)[0] for values in codes.T]
    )
    n_values = value_ids.max(axis=1) + 1
    categorical = schema.categorical
    n_repeats = n_rows - n_values
    is_discrete = categorical | (n_values <= _FEW_VALUES)
    # Only columns whose values are each shared by several rows can give evidence.
    is_shared = n_values <= np.clip(
        n_rows / _ROWS_PER_VALUE, min(_FEW_VALUES, n_rows / 2), None
    )
    columns = np.flatnonzero(free & is_shared)[:_MAX_COLUMNS]
    value_ids = value_ids[columns]
    # The chance that two random rows differ in a column.
    variety = np.array(
        [1 - np.square(np.bincount(values) / n_rows).sum() for values in value_ids]
    )
    for j, values in enumerate(value_ids):
        # For each row, the first row with the same value.
        first = np.unique(values, return_index=True)[1][values]
        # `j` and `others` are positions in `columns`.
        others = np.flatnonzero(variety * n_repeats[columns[j]] >= _LEAST_EVIDENCE)
        start = 0
        column = columns[j]
        candidates = columns[others]
        is_encoding = categorical[column] & (n_values[candidates] == n_values[column])
        others = others[
            (others != j) & is_discrete[column] & (is_discrete[candidates] | is_encoding)
        ]
        # Check ever larger blocks of rows, since the first few refute most candidates.
        while len(others) and start < n_rows:
            rows = np.arange(start, min(2 * start + 32, n_rows))
            same = value_ids[np.ix_(others, rows)] == value_ids[np.ix_(others, first[rows])]
            others = others[same.all(axis=1)]
            start = rows[-1] + 1
        if len(others):
            yield columns[np.append(j, others)]
