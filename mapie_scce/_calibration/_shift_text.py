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

_LEAST_SHARED = 10  # rows, before a category is named


def describe_shift(profile: Profile, shift: Shift, latest: Encoded, scope: str) -> str:
    """Return a sentence that says how a column has shifted.

    `scope` names the new rows in that sentence, as in "the rows". `latest` holds some of
    them, and supplies the values that are quoted.
    """
    j = shift.column
    k = shift.event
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

    typical = ""
    column, trait = profile.column_of(j)
    if k == 0:
        event = "missing"
    elif trait:
        event = _describe_trait(profile, j, k, trait)
    elif not profile.categorical[j]:
        value, is_included = profile.describe_mark(j, k - 1)
        event = f"{shown(value)} or more" if is_included else f"above {shown(value)}"
        medians = _medians(profile, j, codes[:, j])
        if medians:
            before, now = map(shown, medians)
            typical = f"has moved: its typical value went from about {before} to {now}. It "
    elif schema.names[j] in schema.private_names:
        # The column holds identifiers, and the monitor is saved with this sentence.
        event = "one of certain values"
    elif k <= len(profile.marks[j]) and np.isfinite(profile.marks[j, k - 1]):
        event = shown(profile.marks[j, k - 1])  # a common category, with its own bin
    else:
        # Several categories share this bin. Name the commonest, if enough rows have it.
        frequencies = pd.Series(codes[profile.bins(j, codes[:, j]) == k, j]).value_counts()
        event = "one of certain new or rare values"
        if len(frequencies) and frequencies.iloc[0] >= _LEAST_SHARED:
            code = frequencies.index[0]
            first_row = int(np.argmax(codes[:, j] == code))
            event += f", most often {shown(code, first_row)},"
    return (
        f"Column {schema.labels[column]!r} {typical}is {event} in {shift.now:.1%} of "
        f"{scope}, against {shift.before:.1%} before."
    )


def _medians(profile: Profile, j: int, codes: np.ndarray) -> tuple[float, float] | None:
    """Return the median of numeric column `j` among the known rows, and among `codes`.

    The known rows are kept only as bins, so their median is the mark that ends its bin.
    Return None if either median is unknown, or if the new one has not clearly moved: it is
    still in the bins from the 40th to the 60th percentile of the known rows.
    """
    present = np.sort(codes[~np.isnan(codes)])
    counts = profile.counts[j, 1:]  # without bin 0, so that positions are those of marks
    if not (len(present) and counts.any()):
        return None
    now = present[len(present) // 2]
    shares = np.cumsum(counts) / counts.sum()
    low, middle, high = np.searchsorted(shares, [0.4, 0.5, 0.6])
    position_now = profile.bins(j, np.array([now]))[0] - 1
    has_moved = not low <= position_now <= high
    # The bin above the last mark has no upper end that could be quoted.
    is_marked = middle < profile.marks.shape[1] and np.isfinite(profile.marks[j, middle])
    return (profile.describe_mark(j, middle)[0], now) if has_moved and is_marked else None


def _describe_trait(profile: Profile, j: int, k: int, trait: str) -> str:
    """Return words for event `k` of the text trait in column `j`, to follow "is"."""
    if trait == "topic":
        return "on one of its topics"
    value = profile.describe_mark(j, k - 1)[0]
    if trait == "length":
        return f"longer than about {value:.0f} characters"
    return f"made of familiar words, for about {value:.0%} of them or more,"
