"""How groups of rows fare, and whether the promise covers them."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._calibration._assessment import Assessment
from .._calibration._bounds import chance_of_rise
from .._calibration._calibration import Calibration
from .._calibration._ranks import members
from .._utils._types import ColumnOrFunction
from ..explanation._wording import show_value
from ..metrics._errors import Answers
from ..metrics._groups import report_groups
from ._promises import RISK, judge

_CLEARLY = 1.25  # times the rate of the other rows


class Grouping(NamedTuple):
    name: Hashable
    table: pd.DataFrame
    scope: str
    states: list[str]  # of each group's promise, if there is one
    worse: list[str]


def find_groupings(
    by: ColumnOrFunction,
    attributes: Mapping[Hashable, np.ndarray],
    calibration: Calibration,
    rows: Assessment,
    answers: Answers,
) -> list[Grouping]:
    """Return that of the classifier's `by`, and one per attribute unless it is the same."""
    groupings = []
    if rows.group is not None:
        name = "the model's label" if by == "prediction" else getattr(by, "__name__", by)
        name = "the classifier's function" if name == "<lambda>" else name
        groupings.append(_with_promise(measure(name, rows.group, answers), calibration))
    for name, groups in attributes.items():
        if rows.group is None or not np.array_equal(
            *(pd.factorize(g)[0] for g in (groups, rows.group))
        ):
            groupings.append(measure(name, groups, answers))
    return groupings


def measure(name: Hashable, groups: np.ndarray, answers: Answers) -> Grouping:
    """Measure one grouping, and point out the groups that fare clearly worse."""
    table = report_groups(answers, groups)
    worse = _worse(
        table["rows"] - table["accepted"], table["rows"], "of the rows go to review"
    )
    measured = table[table["evidence"] == "measured"]
    n_wrong = (measured["accepted_error"] * measured["accepted"]).round().astype(int)
    worse += _worse(n_wrong, measured["accepted"], "of the answers are wrong")
    scope = "The promises are for all rows together, and not for each of these groups."
    return Grouping(name, table, scope, [], worse)


def _with_promise(grouping: Grouping, calibration: Calibration) -> Grouping:
    """Judge each group's review rate, if the rule promises one."""
    table, rate = grouping.table, calibration.stated.review_rate
    if rate is None or not calibration.stated.by_group:
        return grouping
    known = {group: len(at) for group, at in members(np.asarray(calibration.rows.group))}
    states = [
        judge(
            total - accepted,
            total,
            rate,
            known.get(None if pd.isna(group) else group, 0),
            RISK / len(table),
        )
        for group, total, accepted in zip(
            table.index, table["rows"], table["accepted"], strict=True
        )
    ]
    scope = f"On average and within each group, at least {1 - rate:.1%} get an answer."
    return grouping._replace(scope=scope, states=states)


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
