"""How a table's values are spread, in a few bins per column."""

from dataclasses import dataclass, replace

import numpy as np

from .._saving._parts import saved_as
from .._utils._types import Table
from ._containers import columns_of, count_rows, is_sparse, take_rows
from ._encoded import Encoded
from ._schema import Schema
from ._words import TRAITS, TextTraits, count_buckets, texts_of

_N_MARKS = 64  # room for the quantiles and the common values
_N_QUANTILES = 31
_N_COMMON = 32  # the most frequent values get a bin each
_N_NEW = 8  # bins that unseen categories share
_MAX_ROWS = 20_000  # a sample of this size shows the spread well enough
_MAX_CELLS = 2_000_000  # the same for a wide table
_LEAST_COUNT = 5  # among the rows that choose the bins, for a category to have its own
_WIDTH_SLACK = 2.0**-22  # a number may move by this share between float widths


@saved_as("profile")
@dataclass(frozen=True, eq=False)
class Profile:
    """By column: the `marks` that end a range or name a category, and the rows per bin.

    A column's first bin holds its gaps, and then comes a bin per mark. A category's last
    mark stands for its `rare` values. Values that are new to it are spread over the bins
    after that, so that a common new one stands out.
    """

    categorical: np.ndarray
    marks: np.ndarray
    counts: np.ndarray
    rare: list[np.ndarray] | None = None  # without them, a rare value counts as new
    # For columns of free text, by position. Their traits follow the table's own columns.
    texts: tuple[tuple[int, TextTraits], ...] = ()
    words: np.ndarray | None = None  # as `count_words` gives them

    @classmethod
    def of(cls, codes: np.ndarray, categorical: np.ndarray) -> "Profile":
        """Choose the bins on a fifth of the rows, which come in random order.

        Only the others are counted: bins would look too full among those that chose them.
        """
        choosers, counted = np.split(codes, [len(codes) // 5])
        marks = np.full((codes.shape[1], _N_MARKS), np.inf)
        rare = []
        for j, values in enumerate(choosers.T):
            values = values[np.isfinite(values)]
            chosen = _common(values) if categorical[j] else _range_ends(values)
            marks[j, : len(chosen)] = chosen
            rare.append(np.setdiff1d(values, chosen) if categorical[j] else values[:0])
        empty = cls(categorical, marks, np.zeros(0), rare)
        return replace(empty, counts=empty.count(counted))

    def bins(self, column: int, codes: np.ndarray) -> np.ndarray:
        """Return the bin of each value of one column."""
        marks = self.marks[column]
        known = np.nan_to_num(codes)
        bins = np.searchsorted(marks, known)
        if self.categorical[column]:
            is_common = marks[np.minimum(bins, len(marks) - 1)] == known
            bins = np.where(is_common, bins, len(marks) + known.astype(np.int64) % _N_NEW)
            if self.rare is not None:
                bins[np.isin(known, self.rare[column])] = len(marks) - 1
        return np.where(np.isnan(codes), 0, 1 + bins)

    def codes_of(self, rows: Encoded) -> np.ndarray:
        """Return the codes that `count` takes. A text counts only through its traits."""
        return _with_traits(rows, self.texts)

    def column_of(self, j: int) -> tuple[int, str]:
        """Return the table's column behind one of the profile's, and the trait if any."""
        extra = j - len(self.marks) + len(TRAITS) * len(self.texts)
        if extra < 0:
            return j, ""
        return self.texts[extra // len(TRAITS)][0], TRAITS[extra % len(TRAITS)]

    def count(self, codes: np.ndarray) -> np.ndarray:
        """Return the number of rows in each bin, by column."""
        n_bins = 1 + self.marks.shape[1] + _N_NEW
        return np.array(
            [np.bincount(self.bins(j, v), minlength=n_bins) for j, v in enumerate(codes.T)]
        )

    def count_words(self, rows: Encoded) -> np.ndarray:
        """Count the rows by text column and bucket of words, and last, all of them."""
        counts = [np.append(count_buckets(t), len(t)) for t in self.texts_in(rows)]
        return np.array(counts, np.int32)

    def texts_in(self, rows: Encoded) -> list[list[str]]:
        columns = columns_of(rows.table) if self.texts else []
        return [texts_of(columns[rows.schema.places[j]]) for j, _ in self.texts]

    def describe_mark(self, column: int, mark: int) -> tuple[float, bool]:
        """Return the number at a mark, and whether it is counted among those above it."""
        end, following = np.append(self.marks[column], np.inf)[mark : mark + 2]
        middle = end / 2 + following / 2
        if np.isfinite(middle) and following - end <= 3 * _slack(np.array(middle)):
            return float(middle), True
        whole = np.round(end)
        is_whole = abs(end - whole) <= 2 * _slack(np.array(whole))
        return float(whole if is_whole else end), False


def _common(values: np.ndarray) -> np.ndarray:
    """Return the categories that get a bin each, in ascending order."""
    levels, sizes = np.unique(values, return_counts=True)
    order = np.argsort(-sizes, kind="stable")[:_N_COMMON]
    return np.sort(levels[order[sizes[order] >= _LEAST_COUNT]])


def _range_ends(values: np.ndarray) -> np.ndarray:
    """Return a number's quantiles, with a mark on both sides of each that repeats.

    So a repeated value has a bin of its own, and a move away from it shows, either way.
    """
    if not len(values):
        return values
    quantiles = np.unique(
        np.quantile(values, np.linspace(0, 1, _N_QUANTILES), method="lower")
    )
    ordered = np.sort(values)
    repeats = ordered.searchsorted(quantiles, "right") - ordered.searchsorted(quantiles) > 1
    slack = _slack(quantiles)
    return np.union1d(quantiles + slack, (quantiles - slack)[repeats])


def _slack(values: np.ndarray) -> np.ndarray:
    """Return how far a value may be off and still be the same. A whole one is exact."""
    return np.where(
        values % 1 == 0, np.spacing(np.abs(values) + 1), _WIDTH_SLACK * np.abs(values)
    )


def sample_rows(X: Table, most: int = _MAX_ROWS) -> Table:
    """Return a random sample that is small enough to encode at once."""
    size = min(most, max(_MAX_CELLS // X.shape[1], 200))
    return take_rows(X, np.random.default_rng(0).permutation(count_rows(X))[:size])


def profile_of(schema: Schema, X: Table) -> Profile | None:
    """Describe a sample of X, unless it is sparse."""
    if is_sparse(X) or not schema.kinds:
        return None
    rows = Encoded(schema, sample_rows(X))
    choosers = take_rows(rows.table, slice(len(rows.codes) // 5))
    texts = tuple(
        (j, TextTraits.of(texts_of(columns_of(choosers)[schema.places[j]])))
        for j in map(schema.names.index, schema.text_names)
    )
    categorical = np.append(
        schema.categorical, [trait == "topic" for trait in TRAITS] * len(texts)
    ).astype(bool)
    profile = replace(Profile.of(_with_traits(rows, texts), categorical), texts=texts)
    return replace(profile, words=profile.count_words(rows))


def _with_traits(rows: Encoded, texts: tuple[tuple[int, TextTraits], ...]) -> np.ndarray:
    if not texts:
        return rows.codes
    codes = rows.codes.copy()
    columns = columns_of(rows.table)
    codes[:, [j for j, _ in texts]] = 0
    return np.hstack(
        [codes, *(traits.codes(columns[rows.schema.places[j]]) for j, traits in texts)]
    )
