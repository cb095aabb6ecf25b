"""What a table looked like at fit, and the check of later tables against it.

The docstring of `Schema` defines *codes*, *places*, and *protected* and *private* columns.
The *levels* of a categorical column are its distinct values at fit. A *digest* is a hash
that is saved in place of a private value. A dtype is kept as a *description*: a tuple from
`describe_dtype`, whose first item names its family, such as "category". An argument called
`position` is a column's position in the codes, not in the user's table.
"""

import copy
import functools
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from datetime import date
from decimal import Decimal
from functools import cached_property
from numbers import Real
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from .._saving._parts import saved_as
from .._utils._labels import fold_text
from .._utils._types import Cell, ColumnWords, Table
from . import _polars
from ._columns import (
    TIME_KINDS,
    at_width,
    categories_of,
    describe_dtype,
    find_grid,
    find_levels,
    find_tick,
    has_many_values,
    infer_kind,
    read_categories,
    read_numbers,
    rebuild_dtype,
    storage_of,
    with_categories,
    zone_of,
)
from ._containers import (
    TextForm,
    as_given,
    as_table,
    columns_of,
    container_of,
    is_sparse,
    names_of,
    take_rows,
)
from ._hashing import digest_value, hash_rows
from ._words import WORD, is_free_text

# The quotes and dashes of a word processor.
_AS_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")

MAX_COLUMNS = 10_000
_ROWS_FOR_ORDER = 2_000  # the first rows, whose contents decide the order of the columns
# A column is private if it has many values for its number of rows. That number is capped
# here, so that in a larger table even names that repeat count as identifiers.
_ROWS_FOR_PRIVACY = 8_000

_LEAST_SHARED = 10  # texts that must have a word, before that word may be saved
_MAX_NAMES_SHOWN = 20  # columns, in an error message


class Spellings:
    """Finds the level that a value means, if it has been respelt or has changed type.

    `by_key` lists the levels under their normalised text and under the number that they
    spell, so that "paris " finds "Paris", and 1 finds "1".
    """

    def __init__(self, levels: list[Cell]) -> None:
        self.known = set(levels)
        self.types = {type(level) for level in levels}
        self.by_key: dict[Cell, list[Cell]] = {}
        for level in levels:
            for key in {_as_text(level), _as_number(level)} - {None}:
                self.by_key.setdefault(key, []).append(level)

    def read(self, values: Iterable[Cell]) -> tuple[dict[Cell, Cell], dict[Cell, str]]:
        """Return the corrections for these values, and the problems with others.

        The first dict maps each value that matches exactly one level to that level. The
        second maps a value to a phrase for an error message, if it matches several levels,
        or matches none and cannot belong in a column of booleans or of text. A known level,
        or a plausible new category, is in neither.
        """
        corrections = {}
        problems = {}
        for value in values:
            if value in self.known:
                continue
            is_text = isinstance(value, str)
            same_text = self.by_key.get(_as_text(value), [])
            # The number 1 matches the text "01". But the texts "1" and "01" are different
            # categories, so exactly one of the value and the level must be text.
            same_number = [
                level
                for level in self.by_key.get(_as_number(value), [])
                if isinstance(level, str) != is_text and level not in same_text
            ]
            matches = same_text + same_number
            misfits_booleans = self.types == {bool} and not isinstance(value, bool)
            misfits_texts = self.types == {str} and not is_text
            if len(matches) == 1:
                corrections[value] = matches[0]
            elif matches:
                problems[value] = f"could be any of {matches}"
            elif misfits_booleans or misfits_texts:
                problems[value] = "is none of its values"
        return corrections, problems


def _as_text(value: Cell) -> str:
    """Return a value as text, in one case, spacing, and style of quotes and dashes."""
    if isinstance(value, float) and abs(value) < 1e7:
        # So that it matches across float widths. float32 has about 7 digits, so a greater
        # number would lose some of its whole ones.
        value = np.float32(value)
    text = str(value)
    if isinstance(value, date):
        text = text.removesuffix(" 00:00:00")  # so that midnight matches the date alone
    return fold_text(text.translate(_AS_TYPED))


def _as_number(value: Cell) -> Decimal | None:
    """Return the number that a value spells, if it does."""
    if isinstance(value, str):
        # Only plain digits count. `Decimal` would also read "1e5", "nan" or "1_000".
        digits = value.strip().lstrip("+-").replace(".", "", 1)
        if not digits.isdecimal():
            return None
    try:
        return Decimal(str(value))
    except ArithmeticError:
        return None


@saved_as("schema")
class Schema:
    """The names, kinds and dtypes of a table's columns, in plain values.

    Searches work on *codes*: one float per cell. A number is itself, a time counts
    `ticks`, a category is its position in `levels`, and a missing cell is NaN.

    Columns of codes, and every per-column list here, stand in an order that comes from
    the columns' contents. So neither their names nor their order at fit can sway a
    result. Column `j` of the codes is column `places[j]` of the table. `names` lists the
    columns in the order of the codes, and `table_names` in that of the table.

    The code of a *protected* column is 0 in every row, so nothing of ours can read it.
    `Encoded` puts the row's own value back into each table that the model gets.

    A *private* column holds identifiers or free text. Its `levels` are digests, and the
    values behind them are not saved, except for those in `kept_values`.
    """

    private_names: tuple[Hashable, ...] = ()  # of the private columns
    kept_values: Mapping[str, Cell] = MappingProxyType({})  # by digest

    protected_names: tuple[Hashable, ...] = ()
    text_form: TextForm = None  # set if the user gave a sequence of texts, not a table
    text_names: tuple[Hashable, ...] = ()  # of the columns of free text
    n_rows = np.inf  # where it is not known, no column counts as free text

    def __init__(
        self, X: Table, protected: Collection[Hashable] = (), text_form: TextForm = None
    ) -> None:
        self.container = container_of(X)
        self.table_names = self.names = names_of(X)
        self.places = np.arange(len(self.names))
        if len(self.names) > MAX_COLUMNS and not is_sparse(X):
            raise ValueError(
                f"X has {len(self.names):,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Select or combine columns first."
            )
        self.array_dtype = X.dtype.str if self.container == "numpy" else None
        self.polars_dtypes = _polars.save_dtypes(X) if self.container == "polars" else b""
        # One item per column, from `_describe`. For a sparse table they stay empty.
        self.kinds: list[str] = []
        self.dtypes: list[tuple[Any, ...]] = []
        self.levels: list[list[Any]] = []
        self.ticks: list[float] = []  # for times, the microseconds in one unit of code
        self.grids: list[float] = []  # legal values per unit, or 0 if continuous
        self.missing_markers: list[str] = []  # such as "nan"; "" if none was missing
        self.n_rows = X.shape[0]
        self.text_form = text_form
        self.protected_names = tuple(name for name in self.names if name in protected)
        if not is_sparse(X):
            for name, column in zip(self.names, columns_of(X), strict=True):
                self._describe(name, column)
            self.text_names = tuple(
                name
                for name, levels in zip(self.names, self.levels, strict=True)
                if name not in self.protected_names
                and (self.text_form or is_free_text(levels, X.shape[0]))
            )
            first_rows = take_rows(X, slice(_ROWS_FOR_ORDER))
            self._sort_columns(columns_of(first_rows))
            self._digest_private_columns(X)

    def of_rows(self, X: Table) -> "Schema":
        """Return the schema of X, a subset of the rows of fit: self, if X has them all."""
        is_whole = X.shape[0] == self.n_rows
        return self if is_whole else Schema(X, self.protected_names, self.text_form)

    def as_given(self, X: Table) -> Any:
        """Return rows in the form that the user gave at fit, such as a list of texts."""
        return as_given(X, self.text_form)

    def _sort_columns(self, columns: list[pd.Series]) -> None:
        """Order the columns by a hash of their contents, and record that order in `places`.

        `columns` holds the first rows of each column, in the order of the table.
        """
        # The shape is (n_columns, n_rows), so `hash_rows` gives a hash per column.
        codes = np.array([self.read(j, column) for j, column in enumerate(columns)])
        codes[self.protected] = 0  # their contents must not sway the order
        column_hashes = hash_rows(codes, seed=0)
        self.places = np.argsort(column_hashes, kind="stable")
        for attribute in (
            "names",
            "kinds",
            "dtypes",
            "levels",
            "ticks",
            "grids",
            "missing_markers",
        ):
            per_column = getattr(self, attribute)
            setattr(self, attribute, [per_column[j] for j in self.places])
        self.__dict__.pop("storages", None)  # cached in the old order

    def _digest_private_columns(self, X: Table) -> None:
        """Replace the levels of identifiers and free text by digests, which may be saved.

        The levels keep their order, so no code changes. The real values go to `values`,
        which is not saved.
        """
        columns = columns_of(X)
        for j, (name, levels) in enumerate(zip(self.names, self.levels, strict=True)):
            if not levels or all(isinstance(level, Real) for level in levels):
                continue  # it is no category, or one of numbers
            # A `category` dtype may list more values than the rows have.
            all_values = categories_of(self.dtypes[j]) or levels
            n_filled_cells = columns[self.places[j]].count()
            n_rows = min(n_filled_cells, _ROWS_FOR_PRIVACY)
            if name in self.text_names or has_many_values(len(all_values), n_rows):
                digest_of = {value: digest_value(value) for value in all_values}
                self.values.update({digest: value for value, digest in digest_of.items()})
                self.levels[j] = [digest_of[level] for level in levels]
                self.dtypes[j] = with_categories(self.dtypes[j], list(digest_of.values()))
                self.private_names += (name,)
        if self.private_names and self.container == "polars":
            self.polars_dtypes = _polars.save_dtypes(X, unlisted=self.private_names)

    @cached_property
    def values(self) -> dict[str, Cell]:
        """The real values of private columns, by digest.

        A cached property is not saved, so after loading this holds only `kept_values`.
        """
        return dict(self.kept_values)

    def keep_values(self, position: int, codes: np.ndarray) -> None:
        """Have the values behind these codes saved, although their column is private.

        Codes of missing or unseen values are skipped. Other columns are saved whole anyway.
        """
        if self.names[position] in self.private_names:
            level_codes = codes[codes >= 0]  # missing is NaN, and unseen is negative
            digests = [self.levels[position][int(code)] for code in level_codes]
            # A digest whose value is no longer known, as after loading, stands for itself.
            kept = {digest: self.values.get(digest, digest) for digest in digests}
            self.kept_values = {**self.kept_values, **kept}

    def for_replay(self, codes: np.ndarray) -> "Schema":
        """Return a copy that decodes these rows as it will after saving and loading.

        The rows, `codes` of shape (n_rows, n_columns), are saved so that the model can be
        asked about them again. If the table has nothing but text, their texts are saved
        too. Otherwise a text is replaced by its common words and its digest, and an
        identifier by its digest.
        """
        replay_schema = copy.copy(self)
        for j in map(self.names.index, self.text_names):
            all_digests = self.levels[j]  # the levels of free text are digests
            has_level = codes[:, j] >= 0  # missing is NaN, and unseen is negative
            row_digests = [all_digests[code] for code in codes[has_level, j].astype(int)]
            text_of_digest = {digest: self.values[digest] for digest in row_digests}
            if not self.is_text_alone:
                all_texts = [self.values[digest] for digest in all_digests]
                text_of_digest = _stand_ins(text_of_digest, all_texts)
            # A value that is already kept wins over its stand-in.
            replay_schema.kept_values = {**text_of_digest, **replay_schema.kept_values}
        # Forget every other private value now, as saving would.
        replay_schema.values = dict(replay_schema.kept_values)
        return replay_schema

    @property
    def is_text_alone(self) -> bool:
        """Whether the table is a sequence of texts, or has nothing but free text."""
        return len(self.text_names) == len(self.names)

    def as_levels(self, position: int, values: Iterable[Cell]) -> list[Cell]:
        """Return values as `levels` lists them: as digests, if the column is private."""
        is_private = self.names[position] in self.private_names
        return list(map(digest_value, values) if is_private else values)

    def in_table_order(self, per_column: list[Any]) -> list[Any]:
        """Reorder a list from the order of the codes to that of the table."""
        return [per_column[j] for j in np.argsort(self.places)]

    def _describe(self, name: Hashable, column: pd.Series) -> None:
        """Append one column's entry to each of the per-column lists."""
        kind = infer_kind(column, name)
        if self.container != "numpy" and column.isna().all():
            kind = "category"  # nothing is known of it, so any later value is welcome
        levels = []
        tick = 1.0  # for times, the microseconds in one unit of code
        grid = 1.0  # legal values per unit, or 0 if continuous
        if kind == "category":
            levels = find_levels(column, name)
        elif kind in TIME_KINDS:
            tick = find_tick(read_numbers(column, name, kind))
        else:
            values = read_numbers(column, name, kind)
            grid = find_grid(column, kind, values)
        description = describe_dtype(column.dtype)
        if kind == "datetime" and column.dtype == object:
            # An object dtype does not show the time zone, so add it as a third item.
            zone = pd.Timestamp(column.dropna().iloc[0]).tz
            description = (*description, zone)
        self.kinds.append(kind)
        self.dtypes.append(description)
        self.levels.append(levels)
        self.ticks.append(tick)
        self.grids.append(grid)
        # Note how the first missing cell prints. Encoders tell None from NaN, so the
        # missing cells that we make up must look like the real ones.
        missing_cells = column[column.isna()]
        first_missing = next(iter(missing_cells), "")  # "" if there is none
        self.missing_markers.append(str(first_missing))

    @property
    def categorical(self) -> np.ndarray:
        return np.array([kind == "category" for kind in self.kinds])

    @property
    def protected(self) -> np.ndarray:
        """The positions of the protected columns."""
        return np.array(
            [self.names.index(name) for name in self.protected_names], dtype=np.intp
        )

    @cached_property
    def spellings(self) -> dict[int, Spellings]:
        """A `Spellings` for each categorical column, by position.

        Free text, identifiers and other columns of very many values have none.
        """
        return {
            j: Spellings(levels)
            for j, levels in enumerate(self.levels)
            if levels
            and not self.text_form
            and self.names[j] not in self.private_names
            and not has_many_values(len(levels), self.n_rows)
        }

    @property
    def single_precision(self) -> np.ndarray:
        """A mask of the columns that were float32 at fit."""
        return np.array([dtype == np.float32 for dtype in self.storages])

    @cached_property
    def storages(self) -> list[np.dtype]:
        """The numpy dtype that held each column at fit."""
        return [storage_of(rebuild_dtype(dtype)) for dtype in self.dtypes]

    @property
    def labels(self) -> list[str]:
        """The column names as people read them. Those of an array are x0, x1 and so on."""
        prefix = "x" if self.container == "numpy" else ""
        return [f"{prefix}{name}" for name in self.names]

    def labels_with(self, names: ColumnWords) -> list[str]:
        """Return the `labels`, with the user's own wording for the columns in `names`."""
        if not isinstance(names, Mapping | None):
            raise TypeError(f"names must map columns to words, as a dict; got {names!r}.")
        labels = self.labels
        for name, words in (names or {}).items():
            labels[self.position(name, parameter="names")] = str(words)
        return labels

    def position(self, name: Hashable, parameter: str) -> int:
        """Return a column's position in the codes.

        `parameter` is the user's argument that named the column, for the error message.
        """
        # True equals 1, so it would otherwise pass for column 1 of an array.
        if name not in self.names or isinstance(name, bool | np.bool_):
            raise ValueError(
                f"{parameter} names the unknown column {name!r}. "
                f"The columns are {_shorten(self.table_names)}."
            )
        return self.names.index(name)

    def order_of_levels(self, position: int) -> list[Any] | None:
        """Return a categorical column's values from the lowest to the highest, or None.

        An ordered `category` dtype gives its own order, and levels that are all numbers are
        sorted. Any other column has no order, and gets None.
        """
        family, *details = self.dtypes[position]
        levels = self.levels[position]
        if family == "category":
            categories, _, is_ordered = details
            if is_ordered:
                return categories
        return sorted(levels) if all(isinstance(level, Real) for level in levels) else None

    def align(self, X: Table, owner: str = "the estimator") -> Table:
        """Check that X has the columns of fit, and return it with them in the same order.

        If X or the table of fit is an array, only the number of columns can be checked.
        `owner` names the estimator in the error message.
        """
        X = as_table(X, empty_allowed=True)
        if "numpy" in (self.container, container_of(X)):
            if X.shape[1] != len(self.names):
                raise ValueError(
                    f"X has {X.shape[1]} features, but {owner} is expecting "
                    f"{len(self.names)} features as input. Pass the columns of fit."
                )
            return X
        names = names_of(X)
        if names == self.table_names:
            return X
        given = set(names)
        expected = set(self.names)
        if given != expected:
            missing = [name for name in self.table_names if name not in given]
            unknown = [name for name in names if name not in expected]
            raise ValueError(
                "The feature names should match those that were passed during fit. "
                f"Missing columns: {_shorten(missing)}. Unknown columns: "
                f"{_shorten(unknown)}. Add, drop or rename them; order is free."
            )
        return X[self.table_names]

    def select(self, X: Table) -> Table:
        """Return X without the columns that fit did not have.

        X is returned whole if it has no column of fit, or if either table is an array.
        """
        X = as_table(X, empty_allowed=True)
        if "numpy" in (self.container, container_of(X)):
            return X
        kept = [name for name in names_of(X) if name in self.names]
        return X[kept] if kept else X

    def read(self, position: int, column: pd.Series) -> np.ndarray:
        """Return the codes of one column."""
        name = self.names[position]
        kind = self.kinds[position]
        if kind == "category":
            as_levels = functools.partial(self.as_levels, position)
            return read_categories(column, name, self.levels[position], as_levels)
        codes = read_numbers(column, name, kind) / self.ticks[position]
        if kind != "number":
            return codes
        # Go back to the float width that the column came in, and from there to that of fit,
        # so that a number gets the same code in either.
        given_dtype = storage_of(column.dtype)
        if given_dtype.kind == "f":
            codes = codes.astype(given_dtype, copy=False)
        return at_width(codes, self.storages[position])

    def has_zone(self, position: int) -> bool:
        """Say whether a column of times had a time zone at fit."""
        description = self.dtypes[position]
        family, _, *extra = description
        # For times held as objects, `_describe` has added their zone to the description.
        zone_of_objects = family == "named" and len(extra) == 1 and extra[0]
        return bool(zone_of_objects or zone_of(rebuild_dtype(description)))

    def read_values(self, position: int, values: list[Any]) -> np.ndarray:
        """Return the codes of a user's values. Naive times take the column's zone."""
        zone = zone_of(rebuild_dtype(self.dtypes[position]))
        if zone:
            times = map(pd.Timestamp, values)
            values = [time if time.tz else time.tz_localize(zone) for time in times]
        return self.read(position, pd.Series(values, dtype=object))


def _shorten(names: list[Hashable]) -> str:
    """Return a list of column names for an error message, cut short if it is long."""
    if len(names) <= _MAX_NAMES_SHOWN:
        return repr(names)
    return f"{names[:_MAX_NAMES_SHOWN]} and {len(names) - _MAX_NAMES_SHOWN} more"


def _stand_ins(texts: dict[str, Cell], all_texts: list[Cell]) -> dict[str, str]:
    """Return a substitute for each text that is safe to save, by digest.

    `texts` maps digests to texts, and `all_texts` holds the column's distinct texts. A
    substitute keeps only the words that many texts share, since a rare word may identify
    someone. They come in alphabetical order, and then the digest.
    """
    counts = Counter(word for text in all_texts for word in set(WORD.findall(str(text))))
    common = {word for word, count in counts.items() if count >= _LEAST_SHARED}
    stand_ins = {}
    for digest, text in texts.items():
        kept_words = sorted(common.intersection(WORD.findall(str(text))))
        stand_ins[digest] = " ".join([*kept_words, digest])
    return stand_ins
