"""A column's shift in words, which name no value that could identify someone.

A `Profile` sorts each column of the known rows into bins, by its *marks*: the ends of a
number's ranges, or the common categories. A `Shift` says that an *event* has become more or
less common in a column. Event 0 is a missing value. Event k is a number above mark k - 1,
or a category in bin k. *Codes* are values as floats, the way `Encoded` holds them. A column
of free text is profiled by its *traits*: length, familiarity and topic.
"""

from typing import Any

import numpy as np
import pandas as pd

from .._table._encoded import Encoded
from .._table._profile import Profile
from .._utils._labels import show_value
from ._shifts import Shift

_LEAST_SHARED = 10  # a new or rare category is named only if this many rows have it


def describe_shift(profile: Profile, shift: Shift, latest: Encoded, scope: str) -> str:
    """Return a sentence that says how a column has shifted.

    `scope` names the new rows in that sentence, as in "the rows". `latest` holds some of
    them, and supplies the values that are quoted.
    """
    j = shift.column  # a column of the profile, which may be a trait of a text
    k = shift.event  # 0 is a missing value, and any other belongs to mark k - 1
    schema = latest.schema
    codes = latest.codes

    def shown(code: Any, row: int = 0) -> str:
        """Return a code of column `j` as the value that a person would read."""
        # Only whole rows can be decoded, so put the code into a copy of one. An unseen
        # category is read from the row itself, so `row` must then be one that has it.
        variant = codes[[row]]
        variant[0, j] = code
        decoded = latest.decode_columns(variant, source=np.array([row]))
        return show_value(decoded[j].tolist()[0], digits=4)

    # The sentence is "Column <name> <median_clause>is <event_words> in <share> of ...".
    median_clause = ""
    data_column, trait = profile.column_of(j)  # `trait` is "" for an ordinary column
    if k == 0:
        event_words = "missing"
    elif trait:
        event_words = _describe_trait(profile, j, k, trait)
    elif not profile.categorical[j]:
        value, is_included = profile.describe_mark(j, k - 1)
        event_words = f"{shown(value)} or more" if is_included else f"above {shown(value)}"
        medians = _medians(profile, j, codes[:, j])  # None unless the median has moved
        if medians:
            before, now = map(shown, medians)
            median_clause = (
                f"has moved: its typical value went from about {before} to {now}. "
                "The column "
            )
    elif schema.names[j] in schema.private_names:
        # The column holds identifiers. Quote none, since the monitor saves this sentence.
        event_words = "one of certain values"
    elif k <= len(profile.marks[j]) and np.isfinite(profile.marks[j, k - 1]):
        # The bin has a mark, and not the infinity that pads them: it is one category's.
        event_words = shown(profile.marks[j, k - 1])
    else:
        # Several categories share this bin. Name the commonest, if enough rows have it.
        column_codes = codes[:, j]
        is_in_bin = profile.bins(j, column_codes) == k
        frequencies = pd.Series(column_codes[is_in_bin]).value_counts()
        event_words = "one of certain new or rare values"
        if len(frequencies) and frequencies.iloc[0] >= _LEAST_SHARED:
            commonest_code = frequencies.index[0]
            first_row = int(np.argmax(column_codes == commonest_code))
            event_words += f", most often {shown(commonest_code, first_row)},"
    return (
        f"Column {schema.labels[data_column]!r} {median_clause}is {event_words} in "
        f"{shift.now:.1%} of {scope}, against {shift.before:.1%} before."
    )


def _medians(profile: Profile, j: int, codes: np.ndarray) -> tuple[float, float] | None:
    """Return the median of numeric column `j` among the known rows, and among `codes`.

    The known rows are kept only as bins, so their median is the mark that ends its bin.
    Return None if either median is unknown, or if the new one has not clearly moved: it is
    still in the bins from the 40th to the 60th percentile of the known rows.
    """
    new_values = np.sort(codes[~np.isnan(codes)])
    # Bin 0 holds the missing values. Without it, entry i is the bin that ends at mark i.
    known_counts = profile.counts[j, 1:]
    if not (len(new_values) and known_counts.any()):
        return None
    new_median = new_values[len(new_values) // 2]
    new_mark = profile.bins(j, np.array([new_median]))[0] - 1  # the mark that ends its bin
    cumulative_shares = np.cumsum(known_counts) / known_counts.sum()
    mark_40, mark_50, mark_60 = np.searchsorted(cumulative_shares, [0.4, 0.5, 0.6])
    has_moved = not mark_40 <= new_mark <= mark_60
    # The bin above the last mark has no upper end that could be quoted.
    can_quote = mark_50 < profile.marks.shape[1] and np.isfinite(profile.marks[j, mark_50])
    if not (has_moved and can_quote):
        return None
    known_median, _ = profile.describe_mark(j, mark_50)
    return known_median, new_median


def _describe_trait(profile: Profile, j: int, k: int, trait: str) -> str:
    """Return words for event `k` of the text trait in column `j`, to follow "is"."""
    if trait == "topic":
        return "on one of its topics"
    value, _ = profile.describe_mark(j, k - 1)  # event k is a value above mark k - 1
    if trait == "length":
        return f"longer than about {value:.0f} characters"
    return f"made of familiar words, for about {value:.0%} of them or more,"
