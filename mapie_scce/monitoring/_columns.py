"""Has a column moved, and how?"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from .._table import Encoded, Profile
from ..explanation import show_value
from ._report import Alarm
from ._tally import chance_of_change

_LEAST_SHARED = 10  # rows, before a category is named
_EVIDENT = 3.0  # a smaller log-likelihood ratio is never significant
_SEVERE = 0.5  # a gap in shares that suggests another unit


class Tolerance(NamedTuple):
    """The changes of columns that the user does not want to hear of."""

    ignored: np.ndarray  # positions in the schema
    min_shift: float


def largest_shift(profile: Profile, cells: np.ndarray, tolerance: Tolerance) -> float:
    """Return the largest gap between the shares of known and of new rows."""
    if not (cells.any() and profile.counts.any()):
        return np.nan
    now, before = (
        _events(profile, counts) / counts[0].sum() for counts in (cells, profile.counts)
    )
    return float(np.delete(np.abs(now - before), tolerance.ignored, axis=0).max(initial=0))


def column_alarms(
    profile: Profile,
    cells: np.ndarray,
    latest: Encoded,
    risk: float,
    scope: str,
    tolerance: Tolerance,
) -> list[Alarm]:
    """Test each column's most surprising event. `latest` are rows to quote from."""
    n, n_known = cells[0].sum(), profile.counts[0].sum()
    if not (n and n_known):
        return []
    now, before = _events(profile, cells), _events(profile, profile.counts)
    pooled = (now + before) / (n + n_known)
    evidence: Any = sum(
        rel_entr(count, total * pooled) + rel_entr(total - count, total * (1 - pooled))
        for count, total in [(now, n), (before, n_known)]
    )
    evidence[tolerance.ignored] = 0
    evidence[np.abs(now / n - before / n_known) < tolerance.min_shift] = 0
    alarms = []
    for j in np.argsort(-np.max(evidence, axis=1), kind="stable"):
        k = int(np.argmax(evidence[j]))
        if evidence[j, k] < _EVIDENT:
            break
        n_tests = len(now) * np.count_nonzero(np.append(1, cells[j] + profile.counts[j]))
        if chance_of_change(now[j, k], n, before[j, k], n_known) * n_tests <= risk:
            shares = now[j, k] / n, before[j, k] / n_known
            text = _describe(profile, int(j), k, latest, shares, scope)
            alarms.append(Alarm("column", latest.schema.names[j], text))
    return alarms


def _events(profile: Profile, counts: np.ndarray) -> np.ndarray:
    """Count each column's gaps, and then each category, or the numbers above each mark."""
    above = np.cumsum(counts[:, ::-1], axis=1)[:, ::-1] - counts
    events = np.where(profile.categorical[:, None], counts, above)
    events[:, 0] = counts[:, 0]
    return events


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
    if k == 0:
        event = "missing"
    elif not profile.categorical[j]:
        value, is_included = profile.describe_mark(j, k - 1)
        event = f"{shown(value)} or more" if is_included else f"above {shown(value)}"
        if abs(shares[0] - shares[1]) > _SEVERE or shares[0] in (0, 1):
            hint = "its source and its unit"
    elif k <= len(profile.marks[j]) and np.isfinite(profile.marks[j, k - 1]):
        event = shown(profile.marks[j, k - 1])
    else:
        frequencies = pd.Series(codes[profile.bins(j, codes[:, j]) == k, j]).value_counts()
        event = "one of certain new or rare values"
        if len(frequencies) and frequencies.iloc[0] >= _LEAST_SHARED:
            code = frequencies.index[0]
            event += f", most often {shown(code, int(np.argmax(codes[:, j] == code)))},"
    return (
        f"Column {schema.labels[j]!r} is {event} in {shares[0]:.1%} of {scope}, against "
        f"{shares[1]:.1%} before. Check {hint}, and fix the column. If the change is real, "
        "fit again on recent rows."
    )
