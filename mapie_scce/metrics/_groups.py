"""Review rate and error by group."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._calibration import interval
from .._utils import check_share, find_errors
from ._decisions import check_accepted


def group_report(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    accepted: ArrayLike,
    groups: ArrayLike,
    *,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Return each group's review rate and error among accepted rows, with intervals.

    Parameters
    ----------
    y_true, y_pred, accepted : array-like of shape (n_rows,)
        The true labels, the model's labels and the decisions.
    groups : array-like of shape (n_rows,)
        Each row's group, which need not be an input of the model. Missing values
        form a group of their own.
    confidence_level : float, default=0.95
        The level of each exact binomial interval, taken on its own.

    Returns
    -------
    DataFrame
        One row per group: `rows`, `accepted`, `review_rate` and `accepted_error`, the
        last two each with a `_low` and a `_high` column.
    """
    check_share(confidence_level, "confidence_level")
    accepted = check_accepted(accepted)
    wrong = find_errors(y_true, y_pred, accepted, groups)
    rows = pd.DataFrame({"rows": 1, "accepted": accepted, "errors": wrong & accepted})
    keys = pd.Series(np.asarray(groups, dtype=object), name="group")
    report = rows.groupby(keys, dropna=False).sum()
    for name, count, total in [
        ("review_rate", report["rows"] - report["accepted"], report["rows"]),
        ("accepted_error", report.pop("errors"), report["accepted"]),
    ]:
        report[name] = count / total
        report[f"{name}_low"], report[f"{name}_high"] = interval(
            count, total, confidence_level
        )
    return report
