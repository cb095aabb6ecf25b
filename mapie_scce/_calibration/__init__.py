"""Arrays only: ranks, cutoffs, groups, p-values and bounds."""

from ._assessment import Assessment
from ._band import Band
from ._binomial import interval, upper_bound
from ._calibration import Calibration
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
from ._ranks import ACCEPT_ALL, REJECT_ALL, Cutoff, Ranks

__all__ = [
    "ACCEPT_ALL",
    "REJECT_ALL",
    "Assessment",
    "Band",
    "Calibration",
    "Cutoff",
    "Ranks",
    "conformal_cutoff",
    "decision_columns",
    "exact",
    "gamma_cutoff",
    "interval",
    "members",
    "percentile_cutoff",
    "rows_needed",
    "sampling_error",
    "upper_bound",
]
