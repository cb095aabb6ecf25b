"""Arrays only: ranks, cutoffs, groups, p-values and bounds."""

from ._assessment import CAPACITY, INVALID, LOW_CONFIDENCE, NOVEL, Assessment, Cause
from ._band import Band
from ._bounds import chance_of_change, chance_of_rise, interval, upper_bound
from ._calibration import ADAPTED, LEAST_GROUP_SIZE, Calibration, Promises
from ._cutoffs import (
    bound_errors,
    certified_cutoff,
    conformal_cutoff,
    exact,
    gamma_cutoff,
    percentile_cutoff,
    rows_needed,
    sampling_error,
)
from ._label_sets import LabelSets, set_quantile
from ._queue import Decided, decide_rows, fill_queue, queue_length
from ._ranks import ACCEPT_ALL, REJECT_ALL, Cutoff, Ranks, members
from ._selection import are_selected, warn_if_selected, why_no_bound
from ._shifts import Tolerance, find_shifts, largest_shift
