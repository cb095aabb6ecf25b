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
# No column is ignored, but a shift that is smaller than `min_shift` is not reported.
_TOLERANCE = Tolerance(ignored=np.zeros(0, int), min_shift=0.02)
_MAX_PERIODS = 12  # into which the batches of one month are cut
_ENOUGH_ROWS = 2_000  # a baseline with this many rows takes in no further period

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
    # `audited.X` may be a sample of the audited rows. "Row" below means a row of it.
    batch_of_row = audited.answers.batch[audited.sampled_rows]
    period_of_batch = _periods(audited)
    period_of_row = period_of_batch[batch_of_row]
    # A digest is the hash that tells one fitted classifier from another.
    digest_of_batch = np.array([batch.terms.digest for batch in audited.batches])
    is_by_classifier = (digest_of_batch == calibration.digest)[batch_of_row]
    risk = _RISK / 2 / len(set(period_of_batch))  # each period has up to two comparisons
    shifts: Shifts = {}
    baseline_indices = np.zeros(0, dtype=int)  # the rows since the last shift
    for period in pd.unique(period_of_batch):
        period_indices = np.flatnonzero(period_of_row == period)
        period_shifts = {}  # a sentence for each column that shifted in this period
        if len(baseline_indices) and len(period_indices):
            baseline = profile_of(schema, take_rows(audited.X, baseline_indices))
            period_shifts = _compare(audited, schema, baseline, period_indices, risk)
        classifier_indices = period_indices[is_by_classifier[period_indices]]
        if classifier_indices.size:
            since_calibration = _compare(
                audited,
                schema,
                calibration.profile,
                classifier_indices,
                risk,
                calibration.rows.worth,
            )
            # A lasting shift differs from the calibration in every period: report it once.
            for column, text in since_calibration.items():
                if column not in shifts and column not in period_shifts:
                    period_shifts[column] = text
        for column, text in period_shifts.items():
            shifts.setdefault(column, {})[period] = text
        if period_shifts:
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
    n_runs = min(_MAX_PERIODS, len(names))
    for run in np.array_split(np.arange(len(names)), n_runs):
        periods[run] = name_run(names[run].tolist())  # as "batches a to c"
    return periods


def _compare(
    audited: Audited,
    schema: Schema,
    before: Profile | None,
    rows: np.ndarray,
    risk: float,
    worth: float = 1.0,
) -> dict[str, str]:
    """Return a sentence for each column in which some rows have shifted from `before`.

    `rows` holds positions in `audited.X`. `risk` is the chance of any false finding. A
    row of `before` counts as `worth` of an independent one.
    """
    assert before is not None
    sample = sample_rows(take_rows(audited.X, rows))
    now = Encoded(schema, sample)
    bin_counts = before.count(before.codes_of(now))  # in the bins of the earlier histograms
    sentences = {}
    for shift in find_shifts(before, bin_counts, risk, _TOLERANCE, worth):
        # A profile has extra columns for the traits of free text, such as its length. A
        # shift in one of those is listed under the table's column that holds the text.
        table_column, _ = before.column_of(shift.column)
        column_name = schema.labels[table_column]
        sentences[column_name] = describe_shift(before, shift, now, "the rows")
    return sentences
