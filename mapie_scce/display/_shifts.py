"""Date the shifts in the audited rows, whichever classifier decided them.

A shift is a change in the distribution of one column. It is found by comparing rows with
a `Profile`, which is a histogram of each column of some earlier rows.
"""

import numpy as np
import pandas as pd

from .._calibration._calibration import Calibration
from .._calibration._shift_text import describe_shift
from .._calibration._shifts import Tolerance, find_shifts
from .._evidence_text import name_batches, name_run
from .._table._containers import is_sparse, take_rows
from .._table._encoded import Encoded
from .._table._profile import Profile, profile_of, sample_rows
from .._table._schema import Schema
from ._audited import Audited

_RISK = 0.01  # of telling of any shift when there is none
_TOLERANCE = Tolerance(ignored=np.zeros(0, int), min_shift=0.02)
_MAX_PERIODS = 12  # into which the batches of one month are cut
_ENOUGH_ROWS = 2_000  # to compare later ones with

# By column: the periods in which it moved, each with a sentence on how far.
Shifts = dict[str, dict[str, str]]


def find_dated_shifts(
    audited: Audited, schema: Schema, calibration: Calibration
) -> Shifts | None:
    """Return the columns that shifted and when, or None if there are no values to compare.

    Each period is compared with the periods since the last shift, which works even if the
    classifier was refitted in between. The rows that this classifier decided are also
    compared with its calibration rows, which shows a shift from before the first period.
    """
    if audited.X is None or is_sparse(audited.X) or calibration.profile is None:
        return None
    batch_of_row = audited.answers.batch[audited.sampled_rows]
    periods = _periods(audited)
    digests = np.array([batch.terms.digest for batch in audited.batches])
    is_by_classifier = (digests == calibration.digest)[batch_of_row]
    risk = _RISK / 2 / len(set(periods))  # each period has up to two comparisons
    shifts: Shifts = {}
    baseline_indices = np.zeros(0, dtype=int)  # the rows since the last shift
    for period in pd.unique(periods):
        period_indices = np.flatnonzero(periods[batch_of_row] == period)
        moved = {}
        if len(baseline_indices) and len(period_indices):
            baseline = profile_of(schema, take_rows(audited.X, baseline_indices))
            moved = _compare(audited, schema, baseline, period_indices, risk)
        classifier_indices = period_indices[is_by_classifier[period_indices]]
        if classifier_indices.size:
            since_fit = _compare(
                audited, schema, calibration.profile, classifier_indices, risk
            )
            # A lasting shift differs from the calibration in every period: report it once.
            moved |= {
                column: text
                for column, text in since_fit.items()
                if column not in {*shifts, *moved}
            }
        for column, text in moved.items():
            shifts.setdefault(column, {})[period] = text
        if moved:
            baseline_indices = period_indices
        elif len(baseline_indices) < _ENOUGH_ROWS:
            baseline_indices = np.append(baseline_indices, period_indices)
    return shifts


def _periods(audited: Audited) -> np.ndarray:
    """Return the name of each batch's period, which is normally its month.

    If several batches all have the same month, or none has a date, they are cut into runs
    of consecutive batches instead, so that there are still periods to compare.
    """
    periods = np.array([batch.month for batch in audited.batches], dtype=object)
    if len(set(periods)) > 1 or len(periods) == 1:
        return periods
    names = np.array(name_batches(audited.batches), dtype=object)
    for run in np.array_split(np.arange(len(names)), min(_MAX_PERIODS, len(names))):
        periods[run] = name_run(names[run].tolist())
    return periods


def _compare(
    audited: Audited, schema: Schema, before: Profile | None, rows: np.ndarray, risk: float
) -> dict[str, str]:
    """Return a sentence for each column in which some rows have shifted from `before`.

    `rows` holds positions in `audited.X`. `risk` is the chance of any false finding.
    """
    assert before is not None
    now = Encoded(schema, sample_rows(take_rows(audited.X, rows)))
    bin_counts = before.count(before.codes_of(now))
    # A profile has extra columns for the traits of free text. `column_of(...)[0]` is the
    # position of the table's column that one of the profile's columns comes from.
    return {
        schema.labels[before.column_of(shift.column)[0]]: describe_shift(
            before, shift, now, "the rows"
        )
        for shift in find_shifts(before, bin_counts, risk, _TOLERANCE)
    }
