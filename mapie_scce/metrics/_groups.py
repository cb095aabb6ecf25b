"""Review rate and error by group."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length

from .._calibration._bounds import interval
from .._utils._checks import check_share
from .._utils._labels import as_series, check_same_order
from ._decisions import check_accepted
from ._errors import Answers, outcomes_of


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
        The true labels, with None or NaN where unknown; the model's labels; and the
        decisions.
    groups : array-like of shape (n_rows,), or table
        Each row's group, which need not be an input of the model. Missing values
        form a group of their own. A table of attributes gives their intersections.
    confidence_level : float, default=0.95
        The level of each exact binomial interval, taken on its own.

    Returns
    -------
    DataFrame
        One row per group: `rows`, `accepted`, `review_rate` and `accepted_error`, the
        last two each with a `_low` and a `_high` column. Where some answers have no known
        outcome, the error is NaN, and its ends count those as right and as wrong.
    """
    check_share(confidence_level, "confidence_level")
    check_same_order(y_true=y_true, y_pred=y_pred, accepted=accepted, groups=groups)
    check_consistent_length(y_true, y_pred, accepted, groups)
    answers = Answers.unsampled(outcomes_of(y_true, y_pred), check_accepted(accepted))
    return report_groups(answers, groups, confidence_level).drop(columns="evidence")


def report_groups(answers: Answers, groups: ArrayLike, level: float = 0.95) -> pd.DataFrame:
    """Return the table of `group_report`, with what each error rests on as `evidence`."""
    values = np.asarray(as_series(groups), dtype=object)
    keys: Any = pd.Series(values, name="group") if values.ndim == 1 else None
    if keys is None:  # the intersections of several attributes
        names = getattr(groups, "columns", range(values.shape[1]))
        keys = [pd.Series(v, name=name) for name, v in zip(names, values.T, strict=True)]
    grouped = pd.DataFrame({"rows": 1, "accepted": answers.accepted}).groupby(
        keys, dropna=False
    )
    report = grouped.sum()
    n_reviewed = report["rows"] - report["accepted"]
    report["review_rate"] = n_reviewed / report["rows"]
    report["review_rate_low"], report["review_rate_high"] = interval(
        n_reviewed, report["rows"], level
    )
    parts = [answers.take(rows.index.to_numpy()) for _, rows in grouped]
    errors = np.array([part.error(level) for part in parts])
    report["accepted_error"] = errors[:, 0]
    report["accepted_error_low"] = np.nan_to_num(errors[:, 1], nan=0)
    report["accepted_error_high"] = np.nan_to_num(errors[:, 2], nan=1)
    return report.assign(evidence=[part.evidence() for part in parts])
