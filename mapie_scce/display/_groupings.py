"""How groups of rows fare, and whether the promise covers them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._calibration import Assessment, Calibration, Promises, chance_of_rise, members
from .._utils import ColumnOrFunction
from ..explanation import show_value
from ..metrics import group_report
from ._promises import RISK, judge

_CLEARLY = 1.25  # times the rate of the other rows


class Grouping(NamedTuple):
    name: Any
    table: pd.DataFrame
    scope: str
    states: list[str]  # of each group's promise, if there is one
    worse: list[str]


def find_groupings(
    by: ColumnOrFunction,
    groups: ArrayLike | None,
    promises: Promises,
    calibration: Calibration,
    rows: Assessment,
) -> list[Grouping]:
    """Return that of the classifier's `by`, and the auditor's unless it is the same."""
    groupings = []
    if rows.group is not None:
        name = "the model's label" if by == "prediction" else getattr(by, "__name__", by)
        name = "the classifier's function" if name == "<lambda>" else name
        groupings.append(
            _assess(name, rows.group, promises.by_group, promises, calibration, rows)
        )
    if groups is not None:
        labels = np.asarray(groups, dtype=object)
        if rows.group is None or not np.array_equal(
            *(pd.factorize(g)[0] for g in (labels, rows.group))
        ):
            name = getattr(groups, "name", None) or "the given labels"
            groupings.append(_assess(name, labels, False, promises, calibration, rows))
    return groupings


def _assess(
    name: Any,
    groups: np.ndarray,
    is_promised: bool,
    promises: Promises,
    calibration: Calibration,
    rows: Assessment,
) -> Grouping:
    """Measure one grouping, and judge each group's promise if there is one."""
    table = group_report(
        np.asarray(rows.truth), rows.prediction, calibration.passes(rows), groups
    )
    n_reviewed = table["rows"] - table["accepted"]
    n_wrong = (table["accepted_error"] * table["accepted"]).fillna(0).round().astype(int)
    scope, states = (
        "The promises are for all rows together, and not for each of these groups.",
        [],
    )
    if is_promised and (rate := promises.review_rate) is not None:
        scope = f"On average and within each group, at least {1 - rate:.1%} get an answer."
        known = {
            group: len(indices)
            for group, indices in members(np.asarray(calibration.rows.group))
        }
        states = [
            judge(
                count,
                total,
                rate,
                known.get(None if pd.isna(group) else group, 0),
                RISK / len(table),
            )
            for group, count, total in zip(
                table.index, n_reviewed, table["rows"], strict=True
            )
        ]
    worse = _worse(n_reviewed, table["rows"], "of the rows go to review")
    worse += _worse(n_wrong, table["accepted"], "of the answers are wrong")
    return Grouping(name, table, scope, states, worse)


def _worse(counts: pd.Series, totals: pd.Series, what: str) -> list[str]:
    """Return a sentence for each group whose rate is clearly above that of the rest."""
    sentences = []
    for group, count, total in zip(counts.index, counts, totals, strict=True):
        rest, rest_total = counts.sum() - count, totals.sum() - total
        is_large = count * rest_total > _CLEARLY * rest * total
        if is_large and chance_of_rise(count, total, rest, rest_total) <= RISK / len(
            counts
        ):
            sentences.append(
                f"In the group {show_value(group)}, {count / total:.1%} {what}, against "
                f"{rest / rest_total:.1%} in the others."
            )
    return sentences
