"""Arrays only: ranks, cutoffs, groups, p-values and bounds."""

from ._assessment import Assessment
from ._band import Band
from ._binomial import interval, upper_bound
from ._calibration import Calibration
from ._costs import read_costs
from ._cutoffs import (
    conformal_cutoff,
    exact,
    gamma_cutoff,
    percentile_cutoff,
    rows_needed,
    sampling_error,
)
from ._decisions import decision_columns
from ._groups import members
from ._queue import check_queue_size, fill_capacity, order_by_urgency
from ._ranks import ACCEPT_ALL, REJECT_ALL, Cutoff, Ranks
from ._selection import warn_if_selected

__all__ = [
    "ACCEPT_ALL",
    "REJECT_ALL",
    "Assessment",
    "Band",
    "Calibration",
    "Cutoff",
    "Ranks",
    "check_queue_size",
    "conformal_cutoff",
    "decision_columns",
    "exact",
    "fill_capacity",
    "gamma_cutoff",
    "interval",
    "members",
    "order_by_urgency",
    "percentile_cutoff",
    "read_costs",
    "rows_needed",
    "sampling_error",
    "upper_bound",
    "warn_if_selected",
]
