"""Notice rows that are no random sample of the known ones: selected, or moved."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import rel_entr

from .._table._profile import Profile
from .._utils._checks import warn
from ._assessment import Assessment
from ._bounds import chance_of_change
from ._calibration import Calibration

_NEARLY_ALL = 0.95
# The p-values below which the rows, and the rows that have a label, count as selected.
_P_OF_ROWS = 1e-5
_P_OF_LABELS = 0.002

_EVIDENT = 3.0  # a smaller log-likelihood ratio is never significant


def warn_if_selected(
    rows: Assessment, earlier: Calibration | None, known_labels: np.ndarray | None
) -> str:
    """Compare with an `earlier` calibration, or else with the model's labels at fit.

    Return why the rows bound no error, or "" if they do not look selected.
    """
    traits = {}
    if earlier is not None:
        now = earlier.passes(rows)
        before = earlier.passes(earlier.rows)
        traits = {"were sent to review": (~now, ~before), "were answered": (now, before)}
        known_labels = earlier.rows.prediction
    if known_labels is not None and len(known_labels):
        label = rows.prediction[:1].tolist()[0]
        traits[f"get the label {label!r}"] = rows.prediction == label, known_labels == label
    for trait, (now, before) in traits.items():
        counts = [[mask.sum(), (~mask).sum()] for mask in (now, before)]
        least = max(_NEARLY_ALL, 1 - (1 - before.mean()) / 10)
        if now.mean() >= least and stats.fisher_exact(counts).pvalue < _P_OF_ROWS:
            warn(
                f"These calibration rows look selected: {now.mean():.0%} of them {trait}, "
                f"against {before.mean():.0%} of the earlier rows. The coverage and the "
                "error bound would not hold for others. Calibrate on a random sample of "
                "all rows; for late outcomes, use Monitor.record_outcomes."
            )
            return "the calibration rows look selected. Calibrate on a random sample."
    return ""


def are_selected(rows: Assessment, labelled: np.ndarray) -> bool:
    """Say whether having a true label clearly depends on the prediction or the confidence.

    So it does for a review queue, and for the loans that were approved.
    """
    if labelled.all() or not labelled.any():
        return False
    ranks = stats.rankdata(rows.confidence) / len(rows)
    traits = np.digitize(ranks, [0.15, 0.5]), pd.factorize(rows.prediction)[0]
    return any(
        stats.chi2_contingency(pd.crosstab(trait, labelled)).pvalue < _P_OF_LABELS
        for trait in traits
    )


def why_no_bound(rows: Assessment, accepted: np.ndarray) -> str:
    """Return why the known labels of these rows bound no error, or "" if they do."""
    if rows.labelled is None or not are_selected(rows, rows.labelled):
        return ""
    shares = (
        pd.Series(rows.labelled[accepted])
        .groupby(rows.prediction[accepted], sort=False)
        .mean()
    )
    classes = shares.index[shares >= _NEARLY_ALL].tolist()
    measurable = (
        f"only among the answers {classes}" if classes else "for no predicted class"
    )
    return (
        f"the {rows.labelled.sum():,} of {len(rows):,} calibration rows that have a true "
        f"label are no fair sample. From such labels the error is measurable {measurable}. "
        "To measure it, use triage(spot_checks=), and to watch it, Monitor(max_error=)."
    )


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
    """Test each column's most surprising event, and return the clearest shifts first.

    An *event* is a gap, a category, or a number above some mark. `cells` counts the new
    rows by column and bin, as `profile.counts` does the known ones. A likelihood ratio
    finds each column's most surprising event cheaply. Fisher's exact test then decides,
    with Bonferroni's correction for all events.
    """
    n = cells[0].sum()
    n_known = profile.counts[0].sum()
    if not (n and n_known):
        return []
    now = _events(profile, cells)
    before = _events(profile, profile.counts)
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


def find_rises(
    now: np.ndarray, before: np.ndarray, risk: float, least: float
) -> np.ndarray:
    """Return the counts whose share has risen beyond chance, the clearest first.

    The last count of each is that of all rows. Once one is certain, likely ones follow it.
    """
    n = int(now[-1])
    n_known = int(before[-1])
    at = np.flatnonzero((now > 2) & (now / n - before / n_known > least))
    chances = stats.hypergeom.sf(now[at] - 1, n + n_known, (now + before)[at], n)
    # Which words are tested depends on their totals alone, so the tests stay exact.
    chances *= np.count_nonzero(now + before > 2)
    order = np.argsort(chances, kind="stable")
    return at[order[chances[order] <= (0.05 if np.any(chances <= risk) else 0)]]


def _events(profile: Profile, counts: np.ndarray) -> np.ndarray:
    """Count each column's gaps, and then each category, or the numbers above each mark."""
    above = np.cumsum(counts[:, ::-1], axis=1)[:, ::-1] - counts
    events = np.where(profile.categorical[:, None], counts, above)
    events[:, 0] = counts[:, 0]
    return events
