"""What a table looked like at fit, and the check of later tables against it."""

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
_ROWS_FOR_ORDER = 2_000
_ROWS_FOR_PRIVACY = 8_000  # in a larger table, even a repeated name is an identifier

_LEAST_SHARED = 10  # texts, before a word of theirs may be saved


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
        found = {}
        odd = {}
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


@saved_as("schema")
class Schema:
    """The names, kinds and dtypes of a table's columns, in plain values.

    Searches work on *codes*: one float per cell. A number is itself, a time counts
    `ticks`, a category is its position in `levels`, and a missing cell is NaN.

    Columns of codes, and every per-column list here, stand in an order that comes from
    the columns' contents. So neither their names nor their order at fit can sway a
    result. Column `j` of the codes is column `places[j]` of the table.

    The code of a *protected* column is 0 in every row, so nothing of ours can read it.
    `Encoded` puts the row's own value back into each table that the model gets.

    A *private* column holds identifiers or free text. Its `levels` are digests, and the
    values behind them are not saved, except for those in `kept_values`.
    """

    private_names: tuple[Hashable, ...] = ()
    kept_values: Mapping[str, Cell] = MappingProxyType({})  # by digest

    protected_names: tuple[Hashable, ...] = ()
    text_form: TextForm = None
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
        self.kinds: list[str] = []
        self.dtypes: list[tuple[Any, ...]] = []
        self.levels: list[list[Any]] = []
        self.ticks: list[float] = []
        self.grids: list[float] = []
        self.missing_markers: list[str] = []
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
            self._sort_columns(columns_of(take_rows(X, slice(_ROWS_FOR_ORDER))))
            self._digest_private_columns(X)

    def of_rows(self, X: Table) -> "Schema":
        """Return the schema of some of the rows that this one describes."""
        is_whole = X.shape[0] == self.n_rows
        return self if is_whole else Schema(X, self.protected_names, self.text_form)

    def as_given(self, X: Table) -> Any:
        """Return rows in the form that the user gave at fit, such as a list of texts."""
        return as_given(X, self.text_form)

    def _sort_columns(self, columns: list[pd.Series]) -> None:
        """Put the columns in an order that comes from their contents."""
        codes = np.array([self.read(j, column) for j, column in enumerate(columns)])
        codes[self.protected] = 0
        self.places = np.argsort(hash_rows(codes, seed=0), kind="stable")
        for name in (
            "names",
            "kinds",
            "dtypes",
            "levels",
            "ticks",
            "grids",
            "missing_markers",
        ):
            setattr(self, name, [getattr(self, name)[j] for j in self.places])
        self.__dict__.pop("storages", None)  # cached in the old order

    def _digest_private_columns(self, X: Table) -> None:
        """Replace the values of identifiers and free text by digests. Their codes stay."""
        columns = columns_of(X)
        for j, (name, levels) in enumerate(zip(self.names, self.levels, strict=True)):
            if not levels or all(isinstance(level, Real) for level in levels):
                continue
            listed = categories_of(self.dtypes[j]) or levels
            n_present = min(columns[self.places[j]].count(), _ROWS_FOR_PRIVACY)
            if name in self.text_names or has_many_values(len(listed), n_present):
                digests = {value: digest_value(value) for value in listed}
                self.values.update({digest: value for value, digest in digests.items()})
                self.levels[j] = [digests[level] for level in levels]
                self.dtypes[j] = with_categories(self.dtypes[j], list(digests.values()))
                self.private_names += (name,)
        if self.private_names and self.container == "polars":
            self.polars_dtypes = _polars.save_dtypes(X, unlisted=self.private_names)

    @cached_property
    def values(self) -> dict[str, Cell]:
        """The private values that are known, by digest. After loading, the kept ones."""
        return dict(self.kept_values)

    def keep_values(self, position: int, codes: np.ndarray) -> None:
        """Have these values of a column saved, even if it is private."""
        if self.names[position] in self.private_names:
            digests = [self.levels[position][int(code)] for code in codes[codes >= 0]]
            kept = {digest: self.values.get(digest, digest) for digest in digests}
            self.kept_values = {**self.kept_values, **kept}

    def for_replay(self, codes: np.ndarray) -> "Schema":
        """Return a copy that decodes these rows as it will after loading.

        Text alone is kept. Any other text gets a stand-in of its common words, and an
        identifier gets its digest.
        """
        twin = copy.copy(self)
        for j in map(self.names.index, self.text_names):
            present = codes[codes[:, j] >= 0, j].astype(int)
            texts = {self.levels[j][k]: self.values[self.levels[j][k]] for k in present}
            if not self.is_text_alone:
                texts = _stand_ins(texts, [self.values[level] for level in self.levels[j]])
            twin.kept_values = {**texts, **twin.kept_values}
        twin.values = dict(twin.kept_values)
        return twin

    @property
    def is_text_alone(self) -> bool:
        """Whether the table is a sequence of texts, or has nothing but free text."""
        return len(self.text_names) == len(self.names)

    def as_levels(self, position: int, values: Iterable[Cell]) -> list[Cell]:
        """Return a column's values as `levels` lists them."""
        is_private = self.names[position] in self.private_names
        return list(map(digest_value, values) if is_private else values)

    def in_table_order(self, per_column: list[Any]) -> list[Any]:
        """Reorder a list from the order of the codes to that of the table."""
        return [per_column[j] for j in np.argsort(self.places)]

    def _describe(self, name: Hashable, column: pd.Series) -> None:
        """Append one column's kind, dtype, levels and grid."""
        kind = infer_kind(column, name)
        if self.container != "numpy" and column.isna().all():
            kind = "category"  # nothing is known of it, so any later value is welcome
        levels = []
        tick = 1.0
        grid = 1.0
        if kind == "category":
            levels = find_levels(column, name)
        elif kind in TIME_KINDS:
            tick = find_tick(read_numbers(column, name, kind))
        else:
            values = read_numbers(column, name, kind)
            grid = find_grid(column, kind, values)
        dtype = describe_dtype(column.dtype)
        if kind == "datetime" and column.dtype == object:
            zone = pd.Timestamp(column.dropna().iloc[0]).tz
            dtype = (*dtype, None if zone is None else zone)
        self.kinds.append(kind)
        self.dtypes.append(dtype)
        self.levels.append(levels)
        self.ticks.append(tick)
        self.grids.append(grid)
        # Encoders tell None from NaN, so a made-up gap must look like a real one.
        self.missing_markers.append(str(next(iter(column[column.isna()]), "")))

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
        """The other ways to spell each category, by column. Free text has none."""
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
        return np.array([dtype == np.float32 for dtype in self.storages])

    @cached_property
    def storages(self) -> list[np.dtype]:
        """The numpy dtype that held each column at fit."""
        return [storage_of(rebuild_dtype(dtype)) for dtype in self.dtypes]

    @property
    def labels(self) -> list[str]:
        """The column names as people read them."""
        prefix = "x" if self.container == "numpy" else ""
        return [f"{prefix}{name}" for name in self.names]

    def labels_with(self, names: ColumnWords) -> list[str]:
        """Return the `labels`, with the user's own words where `names` has them."""
        if not isinstance(names, Mapping | None):
            raise TypeError(f"names must map columns to words, as a dict; got {names!r}.")
        labels = self.labels
        for name, words in (names or {}).items():
            labels[self.position(name, "names")] = str(words)
        return labels

    def position(self, name: Hashable, parameter: str) -> int:
        """Return a column's position in the codes. An error names `parameter`."""
        if name not in self.names or isinstance(name, bool | np.bool_):
            raise ValueError(
                f"{parameter} names the unknown column {name!r}. "
                f"The columns are {_shorten(self.table_names)}."
            )
        return self.names.index(name)

    def order_of_levels(self, position: int) -> list[Any] | None:
        """Return a category's values from the lowest to the highest, if it has an order."""
        description = self.dtypes[position]
        levels = self.levels[position]
        if description[0] == "category" and description[3]:
            return description[1]
        return sorted(levels) if all(isinstance(level, Real) for level in levels) else None

    def align(self, X: Table, owner: str = "the estimator") -> Table:
        """Validate X, and put its columns in the order of fit."""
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
        """Return X without the columns that fit did not have."""
        if "numpy" in (self.container, container_of(X := as_table(X, empty_allowed=True))):
            return X
        kept = [name for name in names_of(X) if name in self.names]
        return X[kept] if kept else X

    def read(self, position: int, column: pd.Series) -> np.ndarray:
        """Return the codes of one column."""
        name = self.names[position]
        kind = self.kinds[position]
        if kind == "category":
            spell = functools.partial(self.as_levels, position)
            return read_categories(column, name, self.levels[position], spell)
        codes = read_numbers(column, name, kind) / self.ticks[position]
        if kind != "number":
            return codes
        given = storage_of(column.dtype)
        if given.kind == "f":
            codes = codes.astype(given, copy=False)
        return at_width(codes, self.storages[position])

    def has_zone(self, position: int) -> bool:
        """Say whether a column of times had a time zone at fit."""
        description = self.dtypes[position]
        in_objects = description[0] == "named" and len(description) == 3 and description[2]
        return bool(in_objects or zone_of(rebuild_dtype(description)))

    def read_values(self, position: int, values: list[Any]) -> np.ndarray:
        """Return the codes of a user's values. Naive times take the column's zone."""
        zone = zone_of(rebuild_dtype(self.dtypes[position]))
        if zone:
            times = map(pd.Timestamp, values)
            values = [time if time.tz else time.tz_localize(zone) for time in times]
        return self.read(position, pd.Series(values, dtype=object))


def _shorten(names: list[Hashable]) -> str:
    return repr(names) if len(names) <= 20 else f"{names[:20]} and {len(names) - 20} more"


def _stand_ins(texts: dict[str, Cell], others: list[Cell]) -> dict[str, str]:
    """Return each text's digest, and in alphabetical order the words that many share."""
    counts = Counter(word for text in others for word in set(WORD.findall(str(text))))
    common = {word for word, count in counts.items() if count >= _LEAST_SHARED}
    return {
        digest: " ".join([*sorted(common.intersection(WORD.findall(str(text)))), digest])
        for digest, text in texts.items()
    }
