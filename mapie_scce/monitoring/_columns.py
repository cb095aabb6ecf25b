"""Say how a column has moved."""

from typing import Any

import numpy as np
import pandas as pd

from .._calibration._shifts import Tolerance, find_shifts
from .._table._encoded import Encoded
from .._table._profile import Profile
from ..explanation._wording import show_value
from ._report import Alarm

_LEAST_SHARED = 10  # rows, before a category is named
_SEVERE = 0.5  # a gap in shares that suggests another unit


def column_alarms(
    profile: Profile,
    cells: np.ndarray,
    latest: Encoded,
    risk: float,
    scope: str,
    tolerance: Tolerance,
) -> list[Alarm]:
    """Test each column's most surprising event. `latest` are rows to quote from."""
    return [
        Alarm(
            "column",
            latest.schema.names[profile.column_of(j)[0]],
            _describe(profile, j, k, latest, (now, before), scope),
        )
        for j, k, now, before in find_shifts(profile, cells, risk, tolerance)
    ]


def _describe(
    profile: Profile,
    j: int,
    k: int,
    latest: Encoded,
    shares: tuple[float, float],
    scope: str,
) -> str:
    """Word the alarm for event k of column j."""
    schema, codes = latest.schema, latest.codes

    def shown(code: Any, row: int = 0) -> str:
        variant = codes[[row]]
        variant[0, j] = code
        return show_value(latest.decode_columns(variant, np.array([row]))[j].tolist()[0], 4)

    hint = "its source"
    column, trait = profile.column_of(j)
    if k == 0:
        event = "missing"
    elif trait:
        event = _describe_trait(profile, j, k, trait)
    elif not profile.categorical[j]:
        value, is_included = profile.describe_mark(j, k - 1)
        event = f"{shown(value)} or more" if is_included else f"above {shown(value)}"
        if abs(shares[0] - shares[1]) > _SEVERE or shares[0] in (0, 1):
            hint = "its source and its unit"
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
        f"Column {schema.labels[column]!r} is {event} in {shares[0]:.1%} of {scope}, "
        f"against {shares[1]:.1%} before. Check {hint}, and fix the column. If the change "
        "is real, fit again on recent rows."
    )


def _describe_trait(profile: Profile, j: int, k: int, trait: str) -> str:
    """Word an event of a text's trait, to follow "is"."""
    if trait == "topic":
        return "on one of its topics"
    value = profile.describe_mark(j, k - 1)[0]
    if trait == "length":
        return f"longer than about {value:.0f} characters"
    return f"made of familiar words, for about {value:.0%} of them or more,"
