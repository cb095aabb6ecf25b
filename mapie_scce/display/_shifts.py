"""Date the shifts in the audited rows, whichever classifier decided them."""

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
_TOLERANCE = Tolerance(np.zeros(0, int), min_shift=0.02)
_MAX_PERIODS = 12  # into which the batches of one month are cut
_ENOUGH_ROWS = 2_000  # to compare later ones with

# By column: the periods in which it moved, each with a sentence on how far.
Shifts = dict[str, dict[str, str]]


def find_dated_shifts(
    audited: Audited, schema: Schema, calibration: Calibration
) -> Shifts | None:
    """Compare each period with those before it, and with the classifier's calibration.

    The first comparison outlives any refit. Return None if there are no values to compare.
    """
    if audited.X is None or is_sparse(audited.X) or calibration.profile is None:
        return None
    batch_of_row = audited.answers.batch[audited.sampled_rows]
    periods = _periods(audited)
    digests = np.array([batch.terms.digest for batch in audited.batches])
    is_own = (digests == calibration.digest)[batch_of_row]
    risk = _RISK / 2 / len(set(periods))
    shifts: Shifts = {}
    usual = np.zeros(0, dtype=int)  # the rows since the last shift
    for period in pd.unique(periods):
        rows = np.flatnonzero(periods[batch_of_row] == period)
        moved = {}
        if len(usual) and len(rows):
            before = profile_of(schema, take_rows(audited.X, usual))
            moved = _compare(audited, schema, before, rows, risk)
        own = rows[is_own[rows]]
        if own.size:
            since_fit = _compare(audited, schema, calibration.profile, own, risk)
            moved |= {
                k: text for k, text in since_fit.items() if k not in {*shifts, *moved}
            }
        for column, text in moved.items():
            shifts.setdefault(column, {})[period] = text
        if moved:
            usual = rows
        elif len(usual) < _ENOUGH_ROWS:
            usual = np.append(usual, rows)
    return shifts


def _periods(audited: Audited) -> np.ndarray:
    """Name each batch's period: its month, or else the run of batches that it is in."""
    months = np.array([batch.month for batch in audited.batches], dtype=object)
    if len(set(months)) > 1 or len(months) == 1:
        return months
    names = np.array(name_batches(audited.batches), dtype=object)
    for run in np.array_split(np.arange(len(names)), min(_MAX_PERIODS, len(names))):
        months[run] = name_run(names[run].tolist())
    return months


def _compare(
    audited: Audited, schema: Schema, before: Profile | None, rows: np.ndarray, risk: float
) -> dict[str, str]:
    assert before is not None
    now = Encoded(schema, sample_rows(take_rows(audited.X, rows)))
    cells = before.count(before.codes_of(now))
    return {
        schema.labels[before.column_of(shift.column)[0]]: describe_shift(
            before, shift, now, "the rows"
        )
        for shift in find_shifts(before, cells, risk, _TOLERANCE)
    }
