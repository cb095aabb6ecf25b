"""How a table's values are spread, in a few bins per column, so that a shift shows.

*Codes* are a table as one float per cell, with shape (n_rows, n_columns): a category is its
position among those of fit, or negative if it is new, and a *gap*, or missing cell, is NaN.
A *mark* defines one bin: it is the upper end of a range of numbers, or the code of a common
category. A column of free text is profiled through its *traits*: the length, the share of
known words, and the topic of each text.
"""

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
_N_UNSEEN_BINS = 8  # bins that unseen categories share
_MAX_ROWS = 20_000  # a sample of this size shows the spread well enough
_MAX_CELLS = 2_000_000  # in a sample, so a wide table gives fewer rows
_LEAST_ROWS = 200  # in a sample, however wide the table is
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

    categorical: np.ndarray  # (n_columns,)
    marks: np.ndarray  # (n_columns, _N_MARKS), ascending and padded with inf
    counts: np.ndarray  # (n_columns, n_bins)
    rare: list[np.ndarray] | None = None  # without them, a rare value counts as new
    # For columns of free text, by position. Their traits follow the table's own columns.
    texts: tuple[tuple[int, TextTraits], ...] = ()
    words: np.ndarray | None = None  # as `count_words` gives them

    @classmethod
    def of(cls, codes: np.ndarray, categorical: np.ndarray) -> "Profile":
        """Return the profile of these codes, whose rows must come in random order.

        The first fifth of the rows chooses the bins, and only the other rows are counted. A
        bin would look too full among the rows that chose it.
        """
        n_choosing = len(codes) // 5
        choosing_rows, counted_rows = np.split(codes, [n_choosing])
        marks = np.full((codes.shape[1], _N_MARKS), np.inf)
        rare = []
        for j, values in enumerate(choosing_rows.T):
            values = values[np.isfinite(values)]
            if categorical[j]:
                column_marks = _common_categories(values)
                rare_categories = np.setdiff1d(values, column_marks)
            else:
                column_marks = _range_ends(values)
                rare_categories = values[:0]  # an empty array
            marks[j, : len(column_marks)] = column_marks
            rare.append(rare_categories)
        # Counting needs the bins, so first build a profile that has no counts.
        uncounted = cls(categorical, marks, counts=np.zeros(0), rare=rare)
        return replace(uncounted, counts=uncounted.count(counted_rows))

    def bins(self, column: int, codes: np.ndarray) -> np.ndarray:
        """Return the bin of each code of one column.

        Bin 0 holds the gaps, and bin k + 1 belongs to mark k. Rare categories share the bin
        of the last mark. New categories are spread by their codes over `_N_UNSEEN_BINS`
        further bins.
        """
        marks = self.marks[column]
        last_mark = len(marks) - 1  # for a category it is only padding, so its bin is free
        filled = np.nan_to_num(codes)  # gaps get their own bin in the last line
        bins = np.searchsorted(marks, filled)  # the first mark at or above each code
        if self.categorical[column]:
            is_common = marks[np.minimum(bins, last_mark)] == filled
            unseen_bins = len(marks) + filled.astype(np.int64) % _N_UNSEEN_BINS
            bins = np.where(is_common, bins, unseen_bins)
            if self.rare is not None:
                is_rare = np.isin(filled, self.rare[column])
                bins[is_rare] = last_mark
        return np.where(np.isnan(codes), 0, 1 + bins)

    def codes_of(self, rows: Encoded) -> np.ndarray:
        """Return the rows' codes as `count` takes them, with traits in place of texts."""
        return _with_traits(rows, self.texts)

    def column_of(self, j: int) -> tuple[int, str]:
        """Return the data column behind the profile's column `j`, and its trait's name.

        The profile has the data's columns first, whose trait is "". After them comes one
        column per trait of each text column.
        """
        n_data_columns = len(self.marks) - len(TRAITS) * len(self.texts)
        if j < n_data_columns:
            return j, ""
        text_number, trait_number = divmod(j - n_data_columns, len(TRAITS))
        text_column, _ = self.texts[text_number]
        return text_column, TRAITS[trait_number]

    def count(self, codes: np.ndarray) -> np.ndarray:
        """Return the number of rows in each bin, with shape (n_columns, n_bins)."""
        n_bins = 1 + self.marks.shape[1] + _N_UNSEEN_BINS  # the 1 is for the gaps
        return np.array(
            [np.bincount(self.bins(j, v), minlength=n_bins) for j, v in enumerate(codes.T)]
        )

    def count_words(self, rows: Encoded) -> np.ndarray:
        """Count the texts that have a word of each bucket, for each text column.

        A bucket is a group of words, chosen by their checksums. The shape is
        (n_text_columns, n_buckets + 1), and the last entry of each row is the number of
        texts.
        """
        counts = [
            np.append(count_buckets(texts), len(texts)) for texts in self.texts_in(rows)
        ]
        return np.array(counts, np.int32)

    def texts_in(self, rows: Encoded) -> list[list[str]]:
        """Return the texts of these rows, as one list for each column of free text."""
        columns = columns_of(rows.table) if self.texts else []
        # `places` turns a position in the codes into a position in the table.
        return [texts_of(columns[rows.schema.places[j]]) for j, _ in self.texts]

    def describe_mark(self, column: int, mark: int) -> tuple[float, bool]:
        """Return the number to show for a mark, and whether the bins above it include it.

        True reads as "5 or more", and False as "above 5". Marks lie a little off the values
        that they come from, by `_slack`, and that offset is removed for whole and repeated
        values.
        """
        marks = np.append(self.marks[column], np.inf)  # so the last one has a next one too
        this_mark, next_mark = marks[mark : mark + 2]
        middle = this_mark / 2 + next_mark / 2  # halved first, so that it cannot overflow
        # A repeated value has a mark one slack below it, and another one slack above it. So
        # those two are 2 slacks apart, and a limit of 3 allows for rounding.
        if np.isfinite(middle) and next_mark - this_mark <= 3 * _slack(np.array(middle)):
            return float(middle), True
        # Any other mark is 1 slack above its value, and a limit of 2 allows for rounding.
        whole = np.round(this_mark)
        is_whole = abs(this_mark - whole) <= 2 * _slack(np.array(whole))
        return float(whole if is_whole else this_mark), False


def _common_categories(values: np.ndarray) -> np.ndarray:
    """Return the categories that get a bin each, in ascending order."""
    categories, counts = np.unique(values, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_N_COMMON]
    common_enough = commonest[counts[commonest] >= _LEAST_COUNT]
    return np.sort(categories[common_enough])


def _range_ends(values: np.ndarray) -> np.ndarray:
    """Return the marks of a numeric column: one just above each of its quantiles.

    A quantile whose value repeats also gets a mark just below it. That value then has a bin
    of its own, and a move away from it shows in either direction.
    """
    if not len(values):
        return values
    quantiles = np.unique(
        np.quantile(values, np.linspace(0, 1, _N_QUANTILES), method="lower")
    )
    ordered = np.sort(values)
    n_at_most = ordered.searchsorted(quantiles, "right")
    n_below = ordered.searchsorted(quantiles)
    n_equal = n_at_most - n_below
    slack = _slack(quantiles)
    marks_above = quantiles + slack
    marks_below = (quantiles - slack)[n_equal > 1]
    return np.union1d(marks_above, marks_below)


def _slack(values: np.ndarray) -> np.ndarray:
    """Return how far each value may be off, and still count as the same value.

    A fraction may move when its float width changes. A whole number is taken to be exact,
    so it gets only about one step of float64.
    """
    is_whole = values % 1 == 0
    float64_step = np.spacing(np.abs(values) + 1)  # the step at 0 itself would be too tiny
    return np.where(is_whole, float64_step, _WIDTH_SLACK * np.abs(values))


def sample_rows(X: Table, most: int = _MAX_ROWS) -> Table:
    """Return a random sample that is small enough to encode at once."""
    rows_that_fit = max(_MAX_CELLS // X.shape[1], _LEAST_ROWS)
    size = min(most, rows_that_fit)
    shuffled = np.random.default_rng(0).permutation(count_rows(X))
    return take_rows(X, shuffled[:size])


def profile_of(schema: Schema, X: Table) -> Profile | None:
    """Return the profile of a sample of X, or None if X or the table of fit is sparse."""
    was_sparse_at_fit = not schema.kinds  # such a schema describes no columns
    if is_sparse(X) or was_sparse_at_fit:
        return None
    rows = Encoded(schema, sample_rows(X))
    # Traits are learned on the fifth of the rows on which `Profile.of` chooses the bins.
    choosing_rows = take_rows(rows.table, slice(len(rows.codes) // 5))
    traits_by_column = []
    for name in schema.text_names:
        j = schema.names.index(name)  # its position in the codes
        column = columns_of(choosing_rows)[schema.places[j]]
        traits_by_column.append((j, TextTraits.of(texts_of(column))))
    texts = tuple(traits_by_column)
    # Of the traits, which follow the table's own columns, only the topic is a category.
    trait_is_categorical = [trait == "topic" for trait in TRAITS] * len(texts)
    categorical = np.append(schema.categorical, trait_is_categorical).astype(bool)
    profile = Profile.of(_with_traits(rows, texts), categorical)
    profile = replace(profile, texts=texts)  # `count_words` needs them
    return replace(profile, words=profile.count_words(rows))


def _with_traits(rows: Encoded, texts: tuple[tuple[int, TextTraits], ...]) -> np.ndarray:
    """Return the rows' codes, followed by a column for each trait of each text column.

    `texts` pairs the position of each text column with its traits. The codes of those
    columns are set to 0, so that a text counts only through its traits.
    """
    if not texts:
        return rows.codes
    codes = rows.codes.copy()
    columns = columns_of(rows.table)
    codes[:, [j for j, _ in texts]] = 0
    # `places` turns a position in the codes into a position in the table.
    trait_codes = [traits.codes(columns[rows.schema.places[j]]) for j, traits in texts]
    return np.hstack([codes, *trait_codes])
