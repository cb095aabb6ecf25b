"""Tell from the calibration outcomes whether the queue is worth its reviewers."""

import numpy as np
from scipy import stats

from .._utils._checks import warn
from ._bounds import chance_of_rise
from ._calibration import Calibration

# The AUC is the chance that a wrong row is ranked as less sure than a right one, which is
# 0.5 at random. A confidence counts as useful from this AUC on.
_USEFUL_AUC = 0.62
_RISK = 0.05  # the significance level of both tests


def warn_if_queue_is_random(calibration: Calibration) -> None:
    """Warn if the rejected rows, the queue, seem no more often wrong than the answers.

    Two things must hold on the calibration rows. The confidence's AUC for finding errors is
    significantly below `_USEFUL_AUC`, and the error of the queue is not significantly above
    that of the answers. The check needs every true label.
    """
    rows = calibration.rows
    if rows.wrong is None or rows.n_unlabelled:
        return
    # A confidence that learns from outcomes adds both columns. They differ if the user
    # has said what errors cost. Any other confidence adds neither, and 0 equals 0.
    costs = rows.columns.get("expected_cost", 0)
    error_probabilities = rows.columns.get("error_probability", 0)
    if not np.allclose(costs, error_probabilities):
        return  # this queue aims at the costliest errors, so their number says little
    is_queued = ~calibration.passes(rows)
    wrong_in_queue = rows.wrong[is_queued]
    wrong_in_answers = rows.wrong[~is_queued]
    n_queued = len(wrong_in_queue)
    n_answers = len(wrong_in_answers)
    n_wrong = int(rows.wrong.sum())
    n_right = int((~rows.wrong).sum())
    if not (n_queued and n_answers and n_wrong and n_right):
        return

    # The AUC from Mann and Whitney's statistic, and its standard error for a random order.
    ranks = stats.rankdata(-rows.confidence)  # the surest row has the rank 1
    mean_rank_of_wrong = ranks[rows.wrong].mean()
    auc = (mean_rank_of_wrong - (n_wrong + 1) / 2) / n_right
    standard_error = np.sqrt((len(rows) + 1) / (12 * n_wrong * n_right))
    auc_upper_bound = auc + stats.norm.isf(_RISK) * standard_error
    may_be_useful = auc_upper_bound >= _USEFUL_AUC

    # Fisher's exact test of whether the queue is more often wrong than the answers.
    p_value = chance_of_rise(
        wrong_in_queue.sum(), n_queued, wrong_in_answers.sum(), n_answers
    )
    if not may_be_useful and p_value > _RISK:
        warn(
            "The queue is little better than a random one. On the calibration rows, the "
            f"model is wrong on {wrong_in_queue.mean():.0%} of the queue, and on "
            f"{wrong_in_answers.mean():.0%} of the rest. Try another confidence, such as "
            "OutcomeConfidence, and measure it with compare_queues. If that is no better, "
            "these columns do not show where the model errs."
        )
