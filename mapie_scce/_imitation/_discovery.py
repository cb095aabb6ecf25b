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
_BY_CHANCE = 1e-3  # the risk of starting a one-hot set from unrelated flags
_ZERO_VARIANCE = 1e-10  # anything less is rounding error
_ZERO_PROJECTION = 1e-7  # likewise

_LEAST_BESIDE_GAP = 10  # rows; fewer are only a thin tail
_GAP_IN_STEPS = 5  # times the usual step between a column's values
# The least width of a gap, as a share of the column's range:
_GAP_BESIDE_COMMON = 0.05  # next to a value that many rows have
_GAP_ANYWHERE = 0.25  # next to any other value
_GAP_TO_A_FEW = 0.75  # if one side of it has only a few rows


def find_identifiers(schema: Schema, codes: np.ndarray) -> np.ndarray:
    """Mark the categories with so many values that they are names or free text."""
    is_identifier = np.zeros(codes.shape[1], dtype=bool)
    for j in np.flatnonzero(schema.categorical):
        values = codes[~np.isnan(codes[:, j]), j]
        is_identifier[j] = has_many_values(len(np.unique(values)), len(values))
    return is_identifier


def find_gaps(column: np.ndarray) -> np.ndarray:
    """Return the ranges in which a number has no rows, as between 21 days and 999, "never".

    The shape is (n_gaps, 2), with each gap's start and end. A gap lies between two
    neighbouring values, and is wide against both the usual step and the column's range. A
    column that has any also gets one beyond each of its ends.
    """
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    if len(values) < 3:
        return np.zeros((0, 2))
    # These arrays have an entry for each interval between two neighbouring values.
    widths = np.diff(values)
    range_shares = widths / (values[-1] - values[0])
    n_below = np.cumsum(counts)[:-1]
    n_above = counts.sum() - n_below
    has_rows_on_both_sides = np.minimum(n_below, n_above) >= _LEAST_BESIDE_GAP
    # A value that many rows share may be a marker such as 999, so less width will do.
    is_beside_common_value = np.maximum(counts[:-1], counts[1:]) >= _LEAST_BESIDE_GAP
    least_share = np.where(is_beside_common_value, _GAP_BESIDE_COMMON, _GAP_ANYWHERE)
    usual_step = np.quantile(widths, 0.5, method="lower")
    is_gap = (
        (has_rows_on_both_sides | (range_shares > _GAP_TO_A_FEW))
        & (widths >= _GAP_IN_STEPS * usual_step)
        & (range_shares >= least_share)
    )
    gaps = np.column_stack([values[:-1], values[1:]])[is_gap]
    beyond_ends = [[-np.inf, values[0]], [values[-1], np.inf]]
    return np.vstack([gaps, beyond_ends]) if len(gaps) else gaps


def find_groups(schema: Schema, codes: np.ndarray, free: np.ndarray) -> list[np.ndarray]:
    """Return groups of the `free` columns that belong together. They may overlap."""
    codes = codes[~pd.Index(quick_hash(codes)).duplicated()]  # copies are no evidence
    return [*find_one_hot_sets(schema, codes, free), *_dependent(schema, codes, free)]


def find_one_hot_sets(
    schema: Schema, codes: np.ndarray, free: np.ndarray
) -> list[np.ndarray]:
    """Return groups of the `free` columns that are the flags of one category.

    A flag that is 0 in every row cannot be placed by its values. If its name places it, it
    is returned in a further group, paired with one flag of its category.
    """
    is_flag = free & np.isin(codes, (0, 1)).all(axis=0)
    # A category counts only if its levels are 0 and 1. A number has no levels, and passes.
    is_flag &= [set(levels) <= {0, 1} for levels in schema.levels]
    varies = codes.any(axis=0) & ~codes.all(axis=0)
    flags = np.flatnonzero(is_flag & varies)[:_MAX_COLUMNS]
    sets = [flags[members] for members in _one_hot_sets(codes[:, flags])]
    always_zero = np.flatnonzero(is_flag & ~codes.any(axis=0))
    return [*sets, *_place_unused(schema, sets, always_zero)]


def merge(groups: Sequence[np.ndarray], n_columns: int) -> list[np.ndarray]:
    """Join the groups that share a column."""
    graph = sparse.lil_array((n_columns, n_columns), dtype=bool)
    for group in groups:
        graph[group[0], group] = True  # an edge from its first column to each member
    return _components(graph)


def _components(graph: Any) -> list[np.ndarray]:
    """Return the connected groups of two or more columns."""
    _, component_of_column = connected_components(graph, directed=False)
    sizes = np.bincount(component_of_column)
    return [np.flatnonzero(component_of_column == k) for k in np.flatnonzero(sizes > 1)]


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
    constant_axes = axes[:, variances < _ZERO_VARIANCE]
    is_connected = np.abs(constant_axes @ constant_axes.T) > _ZERO_PROJECTION
    # Keep a group if its sum really is constant, and if it has far more rows than flags:
    # in a short table, some directions are constant by accident.
    n_rows = len(flags)
    sets = [
        members
        for members in _components(is_connected)
        if np.ptp(flags[:, members].sum(axis=1)) == 0 and n_rows >= 2 * len(members) + 10
    ]

    # The other sets lack a level, or have rows with none, so their sums vary. All that
    # shows is that their flags are never 1 together.
    n_ones = flags.sum(axis=0)
    commonest_first = np.argsort(-n_ones, kind="stable")
    # The empty first array lets this work when there are no sets.
    in_sets = np.concatenate([commonest_first[:0], *sets])
    remaining = commonest_first[~np.isin(commonest_first, in_sets)]
    overlaps = flags.T @ flags > 0  # for each pair of flags: are they ever 1 together?
    while len(remaining):
        founder = remaining[0]
        others = remaining[1:]
        members = [founder]
        for j in others[~overlaps[founder, others]]:
            # The chance that an unrelated flag would never meet the members so far.
            p_value = (1 - n_ones[members].sum() / n_rows) ** n_ones[j]
            # The first pair is picked from many candidates, so its level gets a Bonferroni
            # correction. A flag that joins an existing set gets a 20 times looser level.
            correction = len(remaining) if len(members) == 1 else 0.05
            if p_value < _BY_CHANCE / correction and not overlaps[j, members].any():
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
    # The empty first array lets this work when there are no sets.
    members = np.concatenate([unused[:0], *sets]).tolist()
    table_position = schema.places  # of each column, in the user's table
    for j in unused if members else ():
        # Tuples compare item by item: the longest prefix wins, then the least distance.
        prefix_length, _, partner = max(
            (
                len(common_start([str(schema.names[j]), str(schema.names[k])])),
                -abs(table_position[j] - table_position[k]),
                k,
            )
            for k in members
        )
        is_named_alike = prefix_length >= 2
        is_adjacent = abs(table_position[j] - table_position[partner]) == 1
        if is_named_alike or is_adjacent:
            yield np.array([partner, j])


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
    n_repeats = n_rows - n_values  # rows whose value an earlier row has too
    is_discrete = categorical | (n_values <= _FEW_VALUES)
    # Only columns whose values are each shared by several rows can give evidence. In a
    # short table, two rows per value will do for a column with few values.
    max_values = np.clip(n_rows / _ROWS_PER_VALUE, min(_FEW_VALUES, n_rows / 2), None)
    columns = np.flatnonzero(free & (n_values <= max_values))[:_MAX_COLUMNS]
    value_ids = value_ids[columns]
    # The chance that two random rows differ in a column.
    variety = np.array(
        [1 - np.square(np.bincount(values) / n_rows).sum() for values in value_ids]
    )
    # Column `j` is A, and `followers` are the candidates for B. Both count in `columns`.
    for j, values in enumerate(value_ids):
        column = columns[j]
        # For each row, the first row with the same A.
        _, first_row_of_value = np.unique(values, return_index=True)
        first_rows = first_row_of_value[values]
        # How often each column would break the rule, if it had nothing to do with A.
        expected_contradictions = variety * n_repeats[column]
        followers = np.flatnonzero(expected_contradictions >= _LEAST_EVIDENCE)
        candidates = columns[followers]
        is_encoding = categorical[column] & (n_values[candidates] == n_values[column])
        may_join = is_discrete[column] & (is_discrete[candidates] | is_encoding)
        followers = followers[(followers != j) & may_join]
        # Check ever larger blocks of rows, since the first few refute most candidates.
        start = 0
        while len(followers) and start < n_rows:
            rows = np.arange(start, min(2 * start + 32, n_rows))
            in_rows = value_ids[np.ix_(followers, rows)]
            in_first_rows = value_ids[np.ix_(followers, first_rows[rows])]
            followers = followers[(in_rows == in_first_rows).all(axis=1)]
            start = rows[-1] + 1
        if len(followers):
            yield columns[np.append(j, followers)]
