"""A column's shift in words, which name no value that could identify someone."""

from typing import Any

import numpy as np
import pandas as pd

from .._table._encoded import Encoded
from .._table._profile import Profile
from .._utils._labels import show_value
from ._shifts import Shift

_LEAST_SHARED = 10  # rows, before a category is named


def describe_shift(profile: Profile, shift: Shift, latest: Encoded, scope: str) -> str:
    """Say how a column has moved in the `scope`, of which `latest` are some rows."""
    j = shift.column
    k = shift.event
    schema = latest.schema
    codes = latest.codes

    def shown(code: Any, row: int = 0) -> str:
        variant = codes[[row]]
        variant[0, j] = code
        return show_value(latest.decode_columns(variant, np.array([row]))[j].tolist()[0], 4)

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
    elif schema.names[j] in schema.private_names:  # the monitor is saved with this text
        event = "one of certain values"
    elif k <= len(profile.marks[j]) and np.isfinite(profile.marks[j, k - 1]):
        event = shown(profile.marks[j, k - 1])
    else:
        frequencies = pd.Series(codes[profile.bins(j, codes[:, j]) == k, j]).value_counts()
        event = "one of certain new or rare values"
        if len(frequencies) and frequencies.iloc[0] >= _LEAST_SHARED:
            code = frequencies.index[0]
            event += f", most often {shown(code, int(np.argmax(codes[:, j] == code)))},"
    return (
        f"Column {schema.labels[column]!r} {typical}is {event} in {shift.now:.1%} of "
        f"{scope}, against {shift.before:.1%} before."
    )


def _medians(profile: Profile, j: int, codes: np.ndarray) -> tuple[float, float] | None:
    """Return a number's median before, to the nearest mark, and now, if they differ."""
    present = np.sort(codes[~np.isnan(codes)])
    counts = profile.counts[j, 1:]
    if not (len(present) and counts.any()):
        return None
    now = present[len(present) // 2]
    shares = np.cumsum(counts) / counts.sum()
    first, middle, last = np.searchsorted(shares, [0.4, 0.5, 0.6])
    has_moved = not first <= profile.bins(j, np.array([now]))[0] - 1 <= last
    is_marked = middle < profile.marks.shape[1] and np.isfinite(profile.marks[j, middle])
    return (profile.describe_mark(j, middle)[0], now) if has_moved and is_marked else None


def _describe_trait(profile: Profile, j: int, k: int, trait: str) -> str:
    """Word an event of a text's trait, to follow "is"."""
    if trait == "topic":
        return "on one of its topics"
    value = profile.describe_mark(j, k - 1)[0]
    if trait == "length":
        return f"longer than about {value:.0f} characters"
    return f"made of familiar words, for about {value:.0%} of them or more,"
