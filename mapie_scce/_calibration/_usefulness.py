"""Tell from the calibration outcomes whether the queue is worth its reviewers."""

import numpy as np
from scipy import stats

from .._utils._checks import warn
from ._bounds import chance_of_rise
from ._calibration import Calibration

# The chance that a wrong row is ranked as less sure than a right one: 0.5 at random.
_USEFUL_AUC = 0.62
_RISK = 0.05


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
    # has said what errors cost.
    costs = rows.columns.get("expected_cost", 0)
    if not np.allclose(costs, rows.columns.get("error_probability", 0)):
        return  # this queue aims at the costliest errors, so their number says little
    is_queued = ~calibration.passes(rows)
    queue = rows.wrong[is_queued]
    answers = rows.wrong[~is_queued]
    n_wrong = int(rows.wrong.sum())
    n_right = int((~rows.wrong).sum())
    if not (len(queue) and len(answers) and n_wrong and n_right):
        return

    # The AUC from Mann and Whitney's statistic, and its standard error for a random order.
    mean_rank = stats.rankdata(-rows.confidence)[rows.wrong].mean()
    auc = (mean_rank - (n_wrong + 1) / 2) / n_right
    spread = np.sqrt((len(rows) + 1) / (12 * n_wrong * n_right))
    may_be_useful = auc + stats.norm.isf(_RISK) * spread >= _USEFUL_AUC
    chance = chance_of_rise(queue.sum(), len(queue), answers.sum(), len(answers))
    if not may_be_useful and chance > _RISK:
        warn(
            "The queue is little better than a random one. On the calibration rows, the "
            f"model is wrong on {queue.mean():.0%} of the queue, and on "
            f"{answers.mean():.0%} of the rest. Try another confidence, such as "
            "OutcomeConfidence, and measure it with compare_queues. If that is no better, "
            "these columns do not show where the model errs."
        )
