"""Which columns of new rows have moved away from the profile of the known ones."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import rel_entr

from .._table._profile import Profile
from ._bounds import chance_of_change

_EVIDENT = 3.0  # a smaller log-likelihood ratio is never significant


class Tolerance(NamedTuple):
    """The changes of columns that the user does not want to hear of."""

    ignored: np.ndarray  # positions in the schema
    min_shift: float

    def ignored_in(self, profile: Profile) -> list[int]:
        """Return the profile's columns to leave out: these, and their text's traits."""
        return [
            j for j in range(len(profile.marks)) if profile.column_of(j)[0] in self.ignored
        ]


class Shift(NamedTuple):
    """An event of a column, as `_events` numbers them, and its shares of the rows."""

    column: int
    event: int
    now: float
    before: float


def largest_shift(profile: Profile, cells: np.ndarray, tolerance: Tolerance) -> float:
    """Return the largest gap between the shares of known and of new rows."""
    if not (cells.any() and profile.counts.any()):
        return np.nan
    now, before = (
        _events(profile, counts) / counts[0].sum() for counts in (cells, profile.counts)
    )
    gaps = np.delete(np.abs(now - before), tolerance.ignored_in(profile), axis=0)
    return float(gaps.max(initial=0))


def find_shifts(
    profile: Profile, cells: np.ndarray, risk: float, tolerance: Tolerance
) -> list[Shift]:
    """Test each column's most surprising event, and return the clearest shifts first."""
    n, n_known = cells[0].sum(), profile.counts[0].sum()
    if not (n and n_known):
        return []
    now, before = _events(profile, cells), _events(profile, profile.counts)
    pooled = (now + before) / (n + n_known)
    evidence: Any = sum(
        rel_entr(count, total * pooled) + rel_entr(total - count, total * (1 - pooled))
        for count, total in [(now, n), (before, n_known)]
    )
    evidence[tolerance.ignored_in(profile)] = 0
    evidence[np.abs(now / n - before / n_known) < tolerance.min_shift] = 0
    shifts = []
    for j in np.argsort(-np.max(evidence, axis=1), kind="stable"):
        k = int(np.argmax(evidence[j]))
        if evidence[j, k] < _EVIDENT:
            break
        n_tests = len(now) * np.count_nonzero(np.append(1, cells[j] + profile.counts[j]))
        if chance_of_change(now[j, k], n, before[j, k], n_known) * n_tests <= risk:
            shifts.append(Shift(int(j), k, now[j, k] / n, before[j, k] / n_known))
    return shifts


def _events(profile: Profile, counts: np.ndarray) -> np.ndarray:
    """Count each column's gaps, and then each category, or the numbers above each mark."""
    above = np.cumsum(counts[:, ::-1], axis=1)[:, ::-1] - counts
    events = np.where(profile.categorical[:, None], counts, above)
    events[:, 0] = counts[:, 0]
    return events
