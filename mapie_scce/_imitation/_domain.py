"""Which values a made-up row may take, under the user's constraints.

Rows are held as *codes*, of shape (n_rows, n_columns): one float per cell, where a category
is the position of its level, an unseen category is negative, and a missing cell is NaN. A
*point* is a made-up variant of a row, and it is *legal* if it meets the constraints. The
*reference* rows are the sample from fit.

A *link* is a group of columns, such as a one-hot set, that may take only the combinations
of values that reference rows have. A column's *grid* is its number of legal values per
unit: 1 for integers, 100 for cents, and 0 for a continuous number.
"""

import copy
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from array_api_compat import array_namespace
from sklearn.utils import gen_batches

from .._saving._parts import saved_as
from .._table._containers import count_rows, take_rows
from .._table._encoded import Encoded, differs, spread
from .._table._hashing import hash_rows
from .._table._schema import Schema
from .._utils._checks import check_option, warn
from .._utils._types import Array, Linked, Table
from ._discovery import find_gaps, find_groups, find_identifiers, merge

_CHECKED_ROWS = 200  # on which the user's functions are tried

_MAX_PAIRS = 2**22  # of a row and a combination, that are compared at once
# In the search for the nearest combination, the weight of missing the wanted value:
_LOCKED_WEIGHT = 1e6  # in a locked column
_CHANGED_WEIGHT = 1e3  # in a column that was meant to change; any other has 1

_LEAST_SHARED = 10  # reference rows, before a text value may be shown to others


class Constraints(NamedTuple):
    immutable: Any = None
    bounds: Any = None
    linked: Linked = None
    derived: Any = None
    direction: Any = None
    valid: Any = None

    @property
    def are_given(self) -> bool:
        """Whether the user has set any constraint. None and "auto" are the defaults."""
        # The type is checked first, since a value may be an array, which has no plain `==`.
        return not all(
            isinstance(value, str | None) and value in ("auto", None) for value in self
        )


def by_column(schema: Schema, given: Any, name: str, example: str) -> dict[int, Any]:
    """Key a user's dict by the positions of its columns. None gives an empty dict.

    Errors quote `name`, the parameter that the dict was passed as, and the `example`.
    """
    if not isinstance(given, Mapping | None):
        raise TypeError(
            f"{name} must map columns to values, as in {example}; got {given!r}."
        )
    return {schema.position(key, name): value for key, value in (given or {}).items()}


def positions_of(schema: Schema, names: Any, parameter: str) -> np.ndarray:
    """Return the schema's positions for one column name, several, or None."""
    if names is None or isinstance(names, str | int):
        names = [] if names is None else [names]
    return np.array([schema.position(name, parameter) for name in names], dtype=np.intp)


def read_linked(schema: Schema, linked: Linked) -> list[np.ndarray]:
    """Return the user's groups of linked columns, as positions."""
    if linked is None or (isinstance(linked, str) and linked == "auto"):
        return []
    candidates = linked if np.iterable(linked) else [linked]
    is_group = [
        not isinstance(group, str) and np.iterable(group) and len(set(group)) > 1
        for group in candidates
    ]
    if not all(is_group):
        raise ValueError(
            "linked must be 'auto', None or a list of groups of two or more columns, as "
            f"in [['grade', 'rate']]; got {linked!r}."
        )
    return [positions_of(schema, group, "linked") for group in linked]


def derive(schema: Schema, column: int, function: Any, table: Table) -> np.ndarray:
    """Call the user's `function` for a derived column, and return its values as codes."""
    values = np.asarray(function(table))
    if values.shape != (count_rows(table),):
        raise ValueError(
            f"derived[{schema.names[column]!r}] must return one value per row; it "
            f"returned the shape {values.shape} for {count_rows(table)} rows."
        )
    return schema.read(column, pd.Series(values))


def ask_valid(valid: Any, table: Table) -> np.ndarray:
    """Call the user's `valid`, and check that it gave a boolean per row."""
    # `convert_dtypes` lets through booleans that are held as objects, or have gaps.
    answers = pd.Series(np.ravel(valid(table))).convert_dtypes()
    if len(answers) != count_rows(table) or answers.dtype.kind != "b":
        raise ValueError(
            f"valid must return one boolean per row; for {count_rows(table)} rows it "
            f"returned {len(answers)} of {answers.dtype}."
        )
    return answers.to_numpy(dtype=bool, na_value=False)


def try_functions(schema: Schema, derived: Mapping[int, Any], valid: Any, X: Table) -> None:
    """Refuse functions that fail on real rows, or that most real rows contradict."""
    # Evenly spaced rows are enough.
    step = count_rows(X) // _CHECKED_ROWS + 1
    X = take_rows(X, slice(None, None, step))

    def attempt(name: str, function: Any, run: Callable[..., np.ndarray]) -> np.ndarray:
        """Return `run(function, table)`. Any error quotes the user's parameter, `name`."""
        if not callable(function):
            raise TypeError(f"{name} must be a function of the table; got {function!r}.")
        try:
            # Taking all rows makes a copy, which the user's function is free to alter.
            return run(function, take_rows(X, np.arange(count_rows(X))))
        except Exception as error:
            raise ValueError(f"{name} failed on the reference rows: {error!r}") from error

    for j, function in derived.items():
        name = f"derived[{schema.names[j]!r}]"
        actual = Encoded(schema, X).codes[:, [j]]  # (n_rows, 1)
        computed = attempt(name, function, run=functools.partial(derive, schema, j))
        # A category must match. A number may be off by a quarter of its standard deviation.
        slack: Any = 0
        if not schema.categorical[j]:
            _, _, deviation = spread(actual)
            slack = 0.25 * deviation
        agrees = np.isclose(computed, actual[:, 0], atol=slack, equal_nan=True)
        if np.mean(agrees) < 0.5:
            raise ValueError(
                f"{name} does not give the column's values on most reference rows. Check "
                "its formula and units."
            )
    if valid is not None and not attempt("valid", valid, ask_valid).any():
        raise ValueError(
            "valid refuses every reference row. It must be True for legal ones."
        )


@saved_as("link")
@dataclass(frozen=True, eq=False)
class Link:
    """Columns that change together, with the combinations of values that they may take.

    `combinations` is (n_combinations, len(columns)), as codes, the commonest first.
    `shares` is the share of the reference rows that has each.
    """

    columns: np.ndarray
    combinations: np.ndarray
    shares: np.ndarray

    @classmethod
    def observed(cls, columns: np.ndarray, codes: np.ndarray) -> "Link":
        """Collect the combinations that these columns take in the reference rows."""
        shares = pd.DataFrame(codes[:, columns]).value_counts(dropna=False, normalize=True)
        combinations = shares.index.to_frame().to_numpy(float)
        return cls(columns, combinations, shares.to_numpy())

    @property
    def is_one_hot(self) -> bool:
        """Whether the columns hold only 0 and 1, and no row has more than one 1."""
        values = self.combinations
        return bool(np.isin(values, (0, 1)).all() and values.sum(axis=1).max() == 1)

    def nearest(
        self, current: np.ndarray, wanted: np.ndarray, spans: np.ndarray, locked: np.ndarray
    ) -> np.ndarray:
        """Return, for each row, the known combination that is closest to `wanted`.

        `current`, `wanted` and the result are (n_rows, len(columns)). It matters most to
        keep the `locked` columns, then to keep the changes from `current` to `wanted`, and
        least to keep the other columns. A difference in a column counts as a share of that
        column's entry in `spans`, up to 1.
        """
        unlocked_weights = np.where(differs(current, wanted), _CHANGED_WEIGHT, 1.0)
        weights = np.where(locked, _LOCKED_WEIGHT, unlocked_weights)
        block_size = max(_MAX_PAIRS // len(self.combinations), 1)
        best_by_block = []
        for block in gen_batches(len(current), block_size):
            # (n_block_rows, n_combinations): the weighted sum of the columns' differences.
            misfit = np.zeros((len(current[block]), len(self.combinations)))
            for j, known_values in enumerate(self.combinations.T):
                wanted_values = wanted[block, j, None]
                # `fmin` gives a missing value the full difference of 1. The factor
                # `is_different` then takes that back where both values are missing.
                with np.errstate(invalid="ignore"):
                    differences = np.fmin(
                        np.abs(wanted_values - known_values) / spans[j], 1
                    )
                is_different = differs(wanted_values, known_values)
                misfit += weights[block, j, None] * differences * is_different
            best_by_block.append(misfit.argmin(axis=1))
        return self.combinations[np.concatenate(best_by_block)]

    def holds(self, values: np.ndarray) -> np.ndarray:
        """Say which rows of values are known combinations."""
        return np.isin(hash_rows(values, seed=0), hash_rows(self.combinations, seed=0))


@saved_as("domain")
class Domain:
    """The grid, locks, bounds and links of the columns, as arrays over codes.

    A *unit* of change is a column, or the columns of a link. `leader` is the first column
    of each column's unit. `allowed` lists, by column, the only codes that a category may
    change to.
    """

    # By column, the ranges that no changed value may lie in. Only reasons have them.
    gaps: Mapping[int, np.ndarray] = MappingProxyType({})

    def __init__(self, schema: Schema, given: Constraints, X: Table) -> None:
        """Read and check the constraints. X is used only to try their functions."""
        n_columns = len(schema.names)
        self.categorical = schema.categorical
        self.single_precision = schema.single_precision
        self.grid = np.array(schema.grids)
        self.locked, self.bounded, self.identifiers = np.zeros((3, n_columns), dtype=bool)
        # A category's codes run from 0 to its last level. A number has no bounds yet.
        self.low = np.where(self.categorical, 0, -np.inf)
        self.high = np.array([len(levels) - 1.0 for levels in schema.levels])
        self.high[~self.categorical] = np.inf
        self.allowed: dict[int, np.ndarray] = {}

        self.locked[positions_of(schema, given.immutable, "immutable")] = True
        bounds = by_column(schema, given.bounds, "bounds", example="{'age': (18, 90)}")
        for j, limits in bounds.items():
            self._bound(schema, j, limits)
        directions = by_column(schema, given.direction, "direction", "{'age': 'up'}")
        self.directions = {j: _read_direction(schema, j, d) for j, d in directions.items()}
        derived = by_column(schema, given.derived, "derived", example="{'total': function}")
        # A protected column keeps the row's own value, even where it is derived.
        self.derived = {j: f for j, f in derived.items() if j not in schema.protected}
        self.locked[schema.protected] = True
        self.valid = given.valid
        # Until `learn` has found the links, each column is a unit of its own.
        self.links: list[Link] = []
        self.leader = np.arange(n_columns)

        constrained = [*directions, *np.flatnonzero(self.locked | self.bounded)]
        constrained += [j for group in read_linked(schema, given.linked) for j in group]
        clashes = [schema.names[j] for j in self.derived if j in constrained]
        if clashes:
            raise ValueError(
                f"The derived columns {clashes} follow from others, so they take no other "
                "constraint. Constrain those others, or use valid."
            )
        if self.fixed.all():
            raise ValueError("immutable locks every column. Leave one free to change.")
        try_functions(schema, self.derived, self.valid, X)

    def learn(self, schema: Schema, codes: np.ndarray, linked: Linked) -> None:
        """Find the identifiers and the links, from the reference rows.

        Identifiers are categories with so many values that the search leaves them alone,
        unless the user has bounded or linked them, or no other column could change.
        """
        groups = read_linked(schema, linked)
        identifiers = find_identifiers(schema, codes)
        may_link = ~identifiers
        may_link[schema.protected] = False
        may_link[list(self.derived)] = False
        bounded_or_linked = np.concatenate([np.flatnonzero(self.bounded), *groups])
        identifiers[bounded_or_linked] = False
        can_change_others = not np.all(identifiers | self.fixed)
        if can_change_others:
            self.identifiers = identifiers
        elif identifiers.any():
            names = [schema.names[j] for j in np.flatnonzero(identifiers)]
            warn(
                f"The columns {names} hold free text or identifiers, and no other can be "
                "changed, so a distance between rows says little. For text, use "
                "confidence=TextDistance()."
            )
        # A saved file leaves out the values of identifiers and texts. But if such a column
        # may change, made-up rows need its values, so those are marked for saving.
        for j in np.flatnonzero(~self.fixed).tolist():
            usable_codes = self.allowed.get(j, codes[:, j])
            schema.keep_values(j, np.unique(usable_codes))
        if linked is not None:  # None turns the search for links off
            groups += find_groups(schema, codes, may_link)
        disjoint_groups = merge(groups, n_columns=len(may_link))
        self.links = [Link.observed(columns, codes) for columns in disjoint_groups]
        for link in self.links:
            self.leader[link.columns] = link.columns[0]

    def for_reasons(self, schema: Schema, codes: np.ndarray, lock: np.ndarray) -> "Domain":
        """Return a copy that also locks `lock`, and allows only values fit to show.

        A number may not change to a value in a wide gap, where no reference row lies. A
        text category may change only to a value that many rows share, since a rare one
        could identify another person. `codes` are the reference rows.
        """
        other = copy.copy(self)
        other.locked = self.locked.copy()
        other.allowed = dict(self.allowed)
        other.locked[lock] = True
        for j, levels in enumerate(schema.levels):
            if any(not isinstance(level, Real) for level in levels):
                values, counts = np.unique(codes[:, j], return_counts=True)
                common = values[counts >= _LEAST_SHARED]
                allowed_by_user = self.allowed.get(j, common)
                other.allowed[j] = np.intersect1d(common, allowed_by_user)
        numeric_columns = np.flatnonzero(~self.categorical).tolist()
        gaps_by_column = {j: find_gaps(codes[:, j]) for j in numeric_columns}
        other.gaps = {j: gaps for j, gaps in gaps_by_column.items() if len(gaps)}
        return other

    def _bound(self, schema: Schema, column: int, limits: Any) -> None:
        """Check and note the user's `bounds` for one column.

        `limits` lists the allowed values of a category, or is (low, high) for a number.
        """
        problem = f"bounds[{schema.names[column]!r}] is {limits!r}, but must be"
        listed = list(limits) if np.iterable(limits) and not isinstance(limits, str) else []
        try:
            codes = schema.read_values(column, listed)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{problem} values of the column's own kind.") from error
        self.bounded[column] = True
        if self.categorical[column]:
            if not (len(codes) and np.all(codes >= 0)):
                # An identifier's levels are digests, and `schema.values` has their values.
                examples = [schema.values.get(v, v) for v in schema.levels[column][:20]]
                raise ValueError(f"{problem} a list of known categories, like {examples}.")
            self.allowed[column] = codes
            return
        if len(codes) != 2 or codes[0] > codes[1]:
            raise ValueError(f"{problem} (low, high), with None for an open end.")
        # An open end, None, has been read as NaN.
        low, high = np.where(np.isnan(codes), [-np.inf, np.inf], codes)
        # Move both ends inward, to values that the column can hold.
        grid = self.grid[column]
        if grid:
            low = np.ceil(low * grid) / grid
            high = np.floor(high * grid) / grid
        elif self.single_precision[column]:
            ends = np.array([low, high], dtype=np.float32)
            is_outside = [float(ends[0]) < low, float(ends[1]) > high]
            # An end that float32 has rounded outward takes one step toward the other.
            low, high = np.where(is_outside, np.nextafter(ends, ends[::-1]), ends)
        if low > high:
            raise ValueError(f"{problem} wide enough to hold a value of the column.")
        self.low[column], self.high[column] = low, high

    @property
    def fixed(self) -> np.ndarray:
        """The columns that no search may move."""
        fixed = self.locked | self.identifiers
        fixed[list(self.derived)] = True
        return fixed

    @property
    def linked(self) -> np.ndarray:
        """Which columns belong to a link."""
        unit_sizes = np.bincount(self.leader, minlength=len(self.leader))
        return unit_sizes[self.leader] > 1

    @property
    def has_functions(self) -> bool:
        """Whether the user has given a `derived` or a `valid` function."""
        return bool(self.derived) or self.valid is not None

    @property
    def is_constrained(self) -> bool:
        """Whether a lock, a bound, a direction or a user's function limits the changes."""
        limited = self.locked.any() or self.bounded.any() or self.allowed or self.directions
        return bool(limited or self.has_functions)

    @property
    def is_open(self) -> bool:
        """Whether a row may become any reference row."""
        return not (self.is_constrained or self.identifiers.any())

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        """Sum each link's columns into its first one, and leave 0 in the others.

        `values` is (n_rows, n_columns), and is not altered.
        """
        xp = array_namespace(values)
        values = xp.asarray(values, copy=True)
        for link in self.links:
            columns = link.columns.tolist()
            total = xp.sum(values[:, columns], axis=1)
            values[:, columns] = 0
            values[:, columns[0]] = total
        return values

    def project(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Make each point a legal variant of its row, undoing illegal changes.

        `points` is (n_points, n_columns), and `rows` holds the row of each. Changed values
        are rounded and clipped, forbidden changes are undone, and linked columns take the
        nearest known combination. The user's `derived` and `valid` are not applied here.
        """
        snapped = snap(
            self._out_of_gaps(points), self.grid, self.single_precision, self.low, self.high
        )
        # A category's code must round to one of its levels.
        illegal = self.categorical & ((points < 0) | (points > self.high + 0.5))
        illegal |= self._rules_out(rows, snapped)
        points = np.where(differs(rows, points) & ~illegal, snapped, rows)
        for link in self.links:
            wanted = points[:, link.columns]
            current = np.broadcast_to(rows[..., link.columns], wanted.shape)
            # Mend the points that have changed the link to an unknown combination.
            changed = np.flatnonzero(differs(current, wanted).any(axis=1))
            to_mend = changed[~link.holds(wanted[changed])]
            if len(to_mend):
                # `nearest` divides each difference by its column's span, and caps it at 1.
                # So no span may be 0, and with 0.5 any two levels differ by the full 1.
                spans = np.ptp(np.nan_to_num(link.combinations), axis=0) + 1e-300
                spans[self.categorical[link.columns]] = 0.5
                points[np.ix_(to_mend, link.columns)] = link.nearest(
                    current[to_mend], wanted[to_mend], spans, self.locked[link.columns]
                )
        # The nearest combination may itself break a constraint. Then undo the whole link.
        if self.links and self.is_constrained:
            illegal = (
                self._rules_out(rows, points) | (points < self.low) | (points > self.high)
            )
            is_illegal_change = illegal & differs(rows, points)
            n_illegal_by_leader = self.by_unit(is_illegal_change.astype(int))
            points = np.where(n_illegal_by_leader[:, self.leader] > 0, rows, points)
        return points

    def _out_of_gaps(self, points: np.ndarray) -> np.ndarray:
        """Move each value that lies in a gap to the nearer end of it."""
        points = points.copy() if self.gaps else points
        for j, gaps in self.gaps.items():
            for start, end in gaps:
                inside = (start < points[:, j]) & (points[:, j] < end)
                is_nearer_start = points[inside, j] - start < end - points[inside, j]
                points[inside, j] = np.where(is_nearer_start, start, end)
        return points

    def _rules_out(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Mark the cells that may not go from their value in `rows` to that in `points`.

        A fixed column is marked whether it has changed or not. A bounded column may not
        become missing, but its `low` and `high` are left to the caller.
        """
        illegal = self.fixed | (self.bounded & np.isnan(points))
        for j, allowed in self.allowed.items():
            illegal[:, j] |= ~np.isin(points[:, j], allowed)
        for j, heights in self.directions.items():
            # This is False for a missing value, which fails every comparison.
            keeps_direction = _height(points[:, j], heights) >= _height(rows[:, j], heights)
            illegal[:, j] |= ~keeps_direction
        return illegal


def _read_direction(schema: Schema, column: int, direction: Any) -> np.ndarray:
    """Check a column's "up" or "down", and return it in the form that `_height` reads.

    For a number that is a 0-d array, of 1 for up and -1 for down. For a category it is each
    level's rank times that sign, and then a NaN for missing and unseen values.
    """
    name = f"direction[{schema.names[column]!r}]"
    check_option(direction, name, ("up", "down"))
    sign = 1.0 if direction == "up" else -1.0
    if not schema.categorical[column]:
        return np.array(sign)
    levels = schema.levels[column]
    order = schema.order_of_levels(column)
    if order is None:
        raise ValueError(
            f"{name} needs an order, and the column's categories have none. Make it an "
            "ordered categorical, or list the allowed ones in bounds."
        )
    ranks = [order.index(level) for level in levels]
    return sign * np.array([*ranks, np.nan])


def _height(codes: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return values that rise in the one direction that the column may move.

    `codes` is one column. For a number, `heights` is just a sign: 1 for up, or -1 for down.
    For a category it has each level's height, and then a NaN.
    """
    if heights.ndim == 0:
        return heights * codes
    # A missing or unseen category gets the index -1, which picks that NaN.
    level_indices = np.where(codes >= 0, codes, -1).astype(np.intp)
    return heights[level_indices]


def snap(
    values: Array, grid: Array, single_precision: Array, low: Array, high: Array
) -> Array:
    """Return the nearest values that the columns can hold, within the bounds.

    Values are rounded to their `grid`, and to float32 where `single_precision` is set. The
    other arguments broadcast against `values`. Arrays may be numpy's or torch's.
    """
    xp = array_namespace(values)
    has_grid = grid > 0
    scale = xp.where(has_grid, grid, 1.0)
    values = xp.where(has_grid, xp.round(values * scale) / scale, values)
    if xp.any(single_precision):
        single = xp.astype(xp.astype(values, xp.float32), xp.float64)
        values = xp.where(single_precision, single, values)
    return xp.minimum(xp.maximum(values, low), high)
