"""The recent rows' scores and counts, and the checks of a new batch against the known."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .._calibration._assessment import Assessment
from .._calibration._calibration import Calibration
from .._calibration._shifts import Tolerance
from .._saving._parts import saved_as
from .._table._encoded import Encoded
from .._table._profile import Profile
from ._columns import column_alarms
from ._report import Alarm
from ._tally import Tally, prediction_alarms, review_alarms

# Shares of the risk of a false alarm. A changed model is a fact, and needs none.
_SHARE_OF_COLUMNS = 0.3
_SHARE_OF_REVIEW_RATE = 0.15
_SHARE_OF_PREDICTIONS = 0.1
ERROR = 0.45


def risk_at(turn: int, false_alarm: float) -> float:
    """Return a check's part of the risk. Over all turns from 1, the parts add up to it."""
    return false_alarm * (1 / math.log2(turn + 1) - 1 / math.log2(turn + 2))


@saved_as("stream")
@dataclass(frozen=True, eq=False)
class Stream:
    """Up to `size` recent rows."""

    size: int
    rows: Assessment | None = None
    cells: np.ndarray | None = None  # their bins, of which older batches fade
    pool: Tally | None = None  # small batches so far, which are tested together too

    def after(
        self, rows: Assessment, tally: Tally, alarms: list[Alarm], restart: bool
    ) -> "Stream":
        """Add a batch. With `restart`, forget the earlier ones."""
        cells, pool = tally.cells.astype(float), self.pooled(tally)
        if not (restart or self.rows is None or self.cells is None):
            room = min(self.size - len(rows), len(self.rows))
            if self.cells.any():
                cells += self.cells * min(room / self.cells[0].sum(), 1)
            rows = Assessment.join([self.rows.take(np.arange(-room, 0)), rows])
        return replace(
            self,
            rows=rows,
            cells=cells,
            pool=None if alarms or pool.n_rows >= self.size else pool,
        )

    def holds_mended_fault(
        self,
        known: Profile | None,
        tally: Tally,
        sample: Encoded | None,
        alarms: list[Alarm],
        risk: float,
        tolerance: Tolerance,
    ) -> bool:
        """Say whether a column is normal in this batch, and was not in the window."""
        if not ((window := self.profile(known)) and sample):
            return False
        moved = column_alarms(
            window, tally.cells, sample, risk * _SHARE_OF_COLUMNS, "", tolerance
        )
        return bool({alarm.column for alarm in moved} - {alarm.column for alarm in alarms})

    def pooled(self, tally: Tally) -> Tally:
        """Add a batch's counts to those of the small batches before it."""
        return tally if self.pool is None else self.pool.plus(tally)

    def profile(self, known: Profile | None) -> Profile | None:
        """Return the window's columns, in the bins of the `known` profile."""
        if known is None or self.cells is None:
            return known
        counts = np.floor(self.cells).astype(int)
        # Give what rounding has lost to the fullest bin, so that all columns count alike.
        lost = counts.sum(axis=1).max() - counts.sum(axis=1)
        counts[np.arange(len(counts)), counts.argmax(axis=1)] += lost
        return replace(known, counts=counts)


def find_alarms(
    batch: Tally,
    pooled: Tally,
    sample: Encoded | None,
    calibration: Calibration,
    classes: np.ndarray,
    risk: float,
    tolerance: Tolerance,
) -> list[Alarm]:
    """Test a batch alone and with its pool, and keep one alarm per kind and column."""
    scopes = {"the rows": batch}
    if pooled.n_rows > batch.n_rows:
        scopes[f"the last {pooled.n_rows:,} rows"] = pooled
    alarms, risk = [], risk / len(scopes)
    profile = calibration.profile
    for scope, tally in scopes.items():
        if profile and sample:
            alarms += column_alarms(
                profile, tally.cells, sample, risk * _SHARE_OF_COLUMNS, scope, tolerance
            )
        alarms += review_alarms(tally, calibration, risk * _SHARE_OF_REVIEW_RATE, scope)
        alarms += prediction_alarms(
            tally, calibration, classes, risk * _SHARE_OF_PREDICTIONS, scope
        )
    first: dict[tuple[object, ...], Alarm] = {}
    for alarm in alarms:
        first.setdefault(alarm[:2], alarm)
    return list(first.values())
