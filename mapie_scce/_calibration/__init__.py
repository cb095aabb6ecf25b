"""Arrays only: ranks, cutoffs, groups, p-values and bounds."""

from ._assessment import Assessment
from ._band import Band
from ._binomial import chance_of_rise, interval, upper_bound
from ._calibration import Calibration
from ._certificate import bound_errors, certified_cutoff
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
from ._label_sets import LabelSets, set_quantile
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
    "LabelSets",
    "Ranks",
    "bound_errors",
    "certified_cutoff",
    "chance_of_rise",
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
    "set_quantile",
    "upper_bound",
    "warn_if_selected",
]
