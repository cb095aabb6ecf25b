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

_NEARLY_ALL = 0.95  # as a share of some rows

# Significance levels: for new calibration rows to count as selected, and for the labelled
# ones among them to count so.
_P_SELECTED_ROWS = 1e-5
_P_SELECTED_LABELS = 0.002

_LEAST_LOG_RATIO = 3.0  # a smaller log-likelihood ratio is never significant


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
        answered_now = earlier.passes(rows)
        answered_before = earlier.passes(earlier.rows)
        traits = {
            "were sent to review": (~answered_now, ~answered_before),
            "were answered": (answered_now, answered_before),
        }
        known_labels = earlier.rows.prediction
    if known_labels is not None and len(known_labels):
        # If nearly all rows share a prediction, the first row most likely has it.
        label = rows.prediction[:1].tolist()[0]  # as a plain Python value
        traits[f"get the label {label!r}"] = rows.prediction == label, known_labels == label
    for trait, (now, before) in traits.items():
        table = [[now.sum(), (~now).sum()], [before.sum(), (~before).sum()]]
        # Nearly all rows must have the trait, and those without it must have become ten
        # times rarer. So a trait that was always very common does not count.
        share_without_before = 1 - before.mean()
        least_share = max(_NEARLY_ALL, 1 - share_without_before / 10)
        if (
            now.mean() >= least_share
            and stats.fisher_exact(table).pvalue < _P_SELECTED_ROWS
        ):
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

    `labelled` is a mask of the rows that have one. They are selected in this way if, for
    example, only a review queue or only the approved loans get their labels.
    """
    if labelled.all() or not labelled.any():
        return False
    quantiles = stats.rankdata(rows.confidence) / len(rows)
    # Three bands: the least sure 15%, the rest of the lower half, and the upper half.
    confidence_band = np.digitize(quantiles, [0.15, 0.5])
    predicted_class, _ = pd.factorize(rows.prediction)
    # Test each of the two for independence from having a label, by chi-squared.
    return any(
        stats.chi2_contingency(pd.crosstab(trait, labelled)).pvalue < _P_SELECTED_LABELS
        for trait in (confidence_band, predicted_class)
    )


def why_no_bound(rows: Assessment, accepted: np.ndarray) -> str:
    """Return a sentence if the labelled rows are no fair sample of these rows, or else "".

    The sentence says why there is no error bound. `accepted` is a mask of the answers.
    """
    if rows.labelled is None or not are_selected(rows, rows.labelled):
        return ""
    # The error of a predicted class is still measurable if nearly all its answers have a
    # true label.
    has_label = pd.Series(rows.labelled[accepted])
    labelled_shares = has_label.groupby(rows.prediction[accepted], sort=False).mean()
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

    ignored: np.ndarray  # the positions in the schema of columns that are not watched
    min_shift: float  # an event whose share changes by less is not reported

    def ignored_in(self, profile: Profile) -> list[int]:
        """Return the positions of the profile's columns that come from `ignored` columns.

        A profile has extra columns for the traits of a text, such as its length.
        `column_of` gives the table's column behind each, so those are left out with their
        text.
        """
        n_columns = len(profile.marks)
        table_columns = [profile.column_of(j)[0] for j in range(n_columns)]
        return [j for j, column in enumerate(table_columns) if column in self.ignored]


class Shift(NamedTuple):
    """An event of a column, as `_events` numbers them, and its shares of the rows."""

    column: int
    event: int
    now: float
    before: float


def largest_shift(profile: Profile, cells: np.ndarray, tolerance: Tolerance) -> float:
    """Return the largest difference in any event's share, between known and new rows.

    `cells` counts the new rows by column and bin, as `profile.counts` does the known ones.
    The result is NaN if either set of rows is empty.
    """
    if not (cells.any() and profile.counts.any()):
        return np.nan
    # Each row is in one bin of each column, so any column sums to the number of rows.
    shares_now = _events(profile, cells) / cells[0].sum()
    shares_before = _events(profile, profile.counts) / profile.counts[0].sum()
    differences = np.abs(shares_now - shares_before)
    watched_differences = np.delete(differences, tolerance.ignored_in(profile), axis=0)
    return float(watched_differences.max(initial=0))


def find_shifts(
    profile: Profile, cells: np.ndarray, risk: float, tolerance: Tolerance, worth: float
) -> list[Shift]:
    """Test each column's most surprising event, and return the clearest shifts first.

    `cells` counts the new rows by column and bin, as `profile.counts` does the known ones.
    A likelihood ratio finds each column's most surprising event cheaply. Fisher's exact
    test then decides at the significance level `risk`, with Bonferroni's correction for all
    events. A known row counts as `worth` of an independent one.
    """
    # Each row is in one bin of each column, so any column sums to the number of rows.
    n = cells[0].sum()
    n_known = profile.counts[0].sum()
    if not (n and n_known):
        return []
    # These arrays all have the shape (n_columns, n_events).
    counts_now = _events(profile, cells)
    counts_before = _events(profile, profile.counts)
    pooled = (counts_now + counts_before) / (n + n_known)  # the rate, if nothing changed
    # The log-likelihood ratio of two separate rates to the pooled one. It sums
    # observed * log(observed / expected) over the events and non-events of both samples.
    log_ratios: Any = sum(
        rel_entr(count, total * pooled) + rel_entr(total - count, total * (1 - pooled))
        for count, total in [(counts_now, n), (counts_before, n_known)]
    )
    # A ratio of 0 keeps the changes that the user tolerates from being reported.
    log_ratios[tolerance.ignored_in(profile)] = 0
    share_changes = np.abs(counts_now / n - counts_before / n_known)
    log_ratios[share_changes < tolerance.min_shift] = 0

    shifts = []
    n_columns = len(counts_now)
    clearest_first = np.argsort(-np.max(log_ratios, axis=1), kind="stable")
    for column in clearest_first:
        event = int(np.argmax(log_ratios[column]))
        if log_ratios[column, event] < _LEAST_LOG_RATIO:
            break
        # The columns share the risk. Within one, count a test per occupied bin, plus one.
        n_occupied_bins = np.count_nonzero(cells[column] + profile.counts[column])
        n_tests = n_columns * (n_occupied_bins + 1)
        count = counts_now[column, event]
        known_count = counts_before[column, event]
        p_value = chance_of_change(count, n, known_count, n_known, worth)
        if p_value * n_tests <= risk:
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
    totals = now + before
    share_rises = now / n - before / n_known
    # A word that is in only one or two new texts is not tested.
    risen = np.flatnonzero((now > 2) & (share_rises > least))
    # Fisher's exact test, one-sided: the chance that n texts, drawn at random from all,
    # have the word at least as often as the new ones do.
    p_values = stats.hypergeom.sf(now[risen] - 1, n + n_known, totals[risen], n)
    # Bonferroni's correction, for all words that are in over two texts. Which words those
    # are depends on their totals alone, so the tests stay exact.
    p_values *= np.count_nonzero(totals > 2)
    clearest_first = np.argsort(p_values, kind="stable")
    level = 0.05 if np.any(p_values <= risk) else 0  # at 0, no word is reported
    is_reported = p_values[clearest_first] <= level
    return risen[clearest_first[is_reported]]


def _events(profile: Profile, counts: np.ndarray) -> np.ndarray:
    """Turn counts by column and bin into counts by column and event, of the same shape.

    Event 0 is a missing value. For a category, event k is bin k itself. For a number, it is
    a value in any bin after k, which is one above mark k - 1.
    """
    in_this_or_later_bins = np.cumsum(counts[:, ::-1], axis=1)[:, ::-1]
    in_later_bins = in_this_or_later_bins - counts
    events = np.where(profile.categorical[:, None], counts, in_later_bins)
    events[:, 0] = counts[:, 0]
    return events
