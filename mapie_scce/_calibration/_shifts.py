"""Notice rows that are no random sample of the known ones: selected, or moved.

Rows are *selected* if they were picked by their decision or prediction, as those of a
review queue are. A column has *shifted* if its values are spread differently than before.

A `Profile` sorts each column of the known rows into bins, and counts them. Bin 0 holds the
missing values. The other bins are categories, or ranges of a number that end at the
profile's *marks*. `cells` holds the same counts for new rows, with shape (n_columns,
n_bins). An *event* is something that a value can be: missing, one category, or above one
mark.
"""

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
    """Warn if new calibration rows look selected, and return why they bound no error.

    They look selected if nearly all of them share a trait that was far less common before:
    being rejected, being answered, or one prediction. They are compared with the rows of an
    `earlier` calibration, or else with `known_labels`, the model's predictions at fit.
    Return "" if they do not look selected.
    """
    traits = {}  # from a trait's words to its masks over the new and the earlier rows
    if earlier is not None:
        now = earlier.passes(rows)
        before = earlier.passes(earlier.rows)
        traits = {"were sent to review": (~now, ~before), "were answered": (now, before)}
        known_labels = earlier.rows.prediction
    if known_labels is not None and len(known_labels):
        # If nearly all rows share a prediction, the first row most likely has it.
        label = rows.prediction[:1].tolist()[0]
        traits[f"get the label {label!r}"] = rows.prediction == label, known_labels == label
    for trait, (now, before) in traits.items():
        counts = [[mask.sum(), (~mask).sum()] for mask in (now, before)]
        # Rows without the trait must also have become ten times rarer.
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
    quantiles = stats.rankdata(rows.confidence) / len(rows)
    # Three bands: the least sure 15%, the rest of the lower half, and the upper half.
    confidence_band = np.digitize(quantiles, [0.15, 0.5])
    predicted_class = pd.factorize(rows.prediction)[0]
    return any(
        stats.chi2_contingency(pd.crosstab(trait, labelled)).pvalue < _P_OF_LABELS
        for trait in (confidence_band, predicted_class)
    )


def why_no_bound(rows: Assessment, accepted: np.ndarray) -> str:
    """Return why the known labels of these rows bound no error, or "" if they do."""
    if rows.labelled is None or not are_selected(rows, rows.labelled):
        return ""
    # The error of a predicted class is still measurable if nearly all its answers have a
    # true label.
    labelled_shares = (
        pd.Series(rows.labelled[accepted])
        .groupby(rows.prediction[accepted], sort=False)
        .mean()
    )
    classes = labelled_shares.index[labelled_shares >= _NEARLY_ALL].tolist()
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
        """Return the positions of the profile's columns that come from `ignored` columns.

        A profile has extra columns for the traits of a text, such as its length.
        `column_of` gives the table's column behind each, so those are left out with their
        text.
        """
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
    """Return the largest difference in any event's share, between known and new rows.

    It is NaN if either set of rows is empty.
    """
    if not (cells.any() and profile.counts.any()):
        return np.nan
    # Each row is in one bin of each column, so any column sums to the number of rows.
    now, before = (
        _events(profile, counts) / counts[0].sum() for counts in (cells, profile.counts)
    )
    gaps = np.delete(np.abs(now - before), tolerance.ignored_in(profile), axis=0)
    return float(gaps.max(initial=0))


def find_shifts(
    profile: Profile, cells: np.ndarray, risk: float, tolerance: Tolerance
) -> list[Shift]:
    """Test each column's most surprising event, and return the clearest shifts first.

    `cells` counts the new rows by column and bin, as `profile.counts` does the known ones.
    A likelihood ratio finds each column's most surprising event cheaply. Fisher's exact
    test then decides at the significance level `risk`, with Bonferroni's correction for all
    events.
    """
    n = cells[0].sum()
    n_known = profile.counts[0].sum()
    if not (n and n_known):
        return []
    now = _events(profile, cells)
    before = _events(profile, profile.counts)
    pooled = (now + before) / (n + n_known)
    # By column and event: the log-likelihood ratio of two separate rates to the pooled one.
    evidence: Any = sum(
        rel_entr(count, total * pooled) + rel_entr(total - count, total * (1 - pooled))
        for count, total in [(now, n), (before, n_known)]
    )
    evidence[tolerance.ignored_in(profile)] = 0
    evidence[np.abs(now / n - before / n_known) < tolerance.min_shift] = 0
    shifts = []
    for column in np.argsort(-np.max(evidence, axis=1), kind="stable"):
        event = int(np.argmax(evidence[column]))
        if evidence[column, event] < _EVIDENT:
            break
        # The columns share the risk. Within one, count a test per occupied bin, plus one.
        bin_totals = cells[column] + profile.counts[column]
        n_tests = len(now) * np.count_nonzero(np.append(1, bin_totals))
        count = now[column, event]
        known_count = before[column, event]
        if chance_of_change(count, n, known_count, n_known) * n_tests <= risk:
            shifts.append(Shift(int(column), event, count / n, known_count / n_known))
    return shifts


def find_rises(
    now: np.ndarray, before: np.ndarray, risk: float, least: float
) -> np.ndarray:
    """Return the indices of the words that have become more common, the clearest first.

    `now` and `before` count the new and the known texts that have each word (strictly, each
    hash bucket of words). Their last entry is the number of all texts. A word's share must
    have risen by more than `least`.

    Nothing is returned unless some word is significant at `risk`. If one is, all words that
    are significant at 0.05 are returned, to show what the change is about.
    """
    n = int(now[-1])
    n_known = int(before[-1])
    risen = np.flatnonzero((now > 2) & (now / n - before / n_known > least))
    # Fisher's exact test, one-sided.
    p_values = stats.hypergeom.sf(now[risen] - 1, n + n_known, (now + before)[risen], n)
    # Bonferroni's correction, for all words that are in over two texts. Which words those
    # are depends on their totals alone, so the tests stay exact.
    p_values *= np.count_nonzero(now + before > 2)
    order = np.argsort(p_values, kind="stable")
    level = 0.05 if np.any(p_values <= risk) else 0
    return risen[order[p_values[order] <= level]]


def _events(profile: Profile, counts: np.ndarray) -> np.ndarray:
    """Turn counts by column and bin into counts by column and event, of the same shape.

    Event 0 is a missing value. For a category, event k is bin k itself. For a number, it is
    a value in any bin after k, which is one above mark k - 1.
    """
    above = np.cumsum(counts[:, ::-1], axis=1)[:, ::-1] - counts
    events = np.where(profile.categorical[:, None], counts, above)
    events[:, 0] = counts[:, 0]
    return events
