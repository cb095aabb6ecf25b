"""How each of the user's groups fares."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length

from .._calibration._bounds import interval
from .._table._containers import as_table, columns_of, names_of
from .._utils._checks import check_share
from .._utils._labels import (
    as_series,
    check_same_order,
    read_labels,
    show_value,
    sorted_labels,
)
from .._utils._types import Label
from ._errors import RIGHT, UNKNOWN, WRONG, Estimate, Evidence, count_answers, outcomes_of
from ._measures import check_accepted

_MAX_VALUES = 10  # a number with more is cut into bands


def group_report(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    accepted: ArrayLike,
    groups: ArrayLike,
    *,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Return each group's review rate, predictions and errors, with intervals.

    Parameters
    ----------
    y_true, y_pred, accepted : array-like of shape (n_rows,)
        The true labels, with None or NaN where unknown; the model's labels; and the
        decisions. A reviewer's verdict is no true label.
    groups : array-like of shape (n_rows,), or table
        Each row's group, which need not be an input of the model. Missing values form a
        group of their own. A table of attributes gives their intersections. A number with
        more than ten values is cut at its quartiles, unless its dtype is `category`.
    confidence_level : float, default=0.95
        The level of each exact binomial interval, taken on its own.

    Returns
    -------
    DataFrame
        One row per group: `rows`, `accepted`, and these rates, each with a `_low` and a
        `_high` column. `review_rate` is the share sent to review, and `accepted_error` the
        error of the answers. `share[label]` is the share of the group's rows with that
        prediction. `missed[label]` is, of its rows with that true label, the share that got
        another answer with no review. A rate that an unknown outcome could change is NaN,
        and its ends allow for any such outcome.

    Examples
    --------
    >>> from mapie_scce.metrics import group_report
    >>> y_true, y_pred, sex = [1, 1, 1, 0], [0, 1, 1, 1], ["F", "F", "M", "M"]
    >>> report = group_report(y_true, y_pred, [True] * 4, sex)
    >>> report[["accepted_error", "share[1]", "missed[1]"]].rename_axis(None)
       accepted_error  share[1]  missed[1]
    F             0.5       0.5        0.5
    M             0.5       1.0        0.0
    """
    check_share(confidence_level, "confidence_level")
    check_same_order(y_true=y_true, y_pred=y_pred, accepted=accepted, groups=groups)
    check_consistent_length(y_true, y_pred, accepted, groups)
    rows = Answers.of(y_true, y_pred, accepted)
    if np.ndim(groups := as_series(groups)) == 1:
        keys = [in_bands(groups).rename("group")]
    else:
        table = groups if hasattr(groups, "columns") else pd.DataFrame(groups)
        columns = zip(names_of(table), columns_of(as_table(table)), strict=True)
        keys = [in_bands(column).rename(name) for name, column in columns]
    index, tallies = rows.tally_by(keys)
    records = []
    for tally in tallies:
        records.append({"rows": tally.rows.sum(), "accepted": tally.rows[:, 1].sum()})
        for (measure, k), found in tally.rates(np.ones(1, bool), confidence_level).items():
            name = measure if k is None else f"{measure}[{rows.labels[k]}]"
            records[-1] |= zip([name, f"{name}_low", f"{name}_high"], found, strict=False)
    return pd.DataFrame(records, index)


def in_bands(values: ArrayLike) -> pd.Series:
    """Return values as groups. Many numbers are cut at their quartiles."""
    column = pd.Series(np.asarray(values, dtype=object))
    numbers = column.dropna().infer_objects()
    is_category = isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)
    if is_category or numbers.dtype.kind not in "iufM" or numbers.nunique() <= _MAX_VALUES:
        return column
    quartiles = numbers.quantile([0.25, 0.5, 0.75], interpolation="lower")
    bands = numbers.groupby(quartiles.searchsorted(numbers))
    ranges = bands.agg(["min", "max"]).map(lambda end: show_value(end, 6))
    names = [" to ".join(dict.fromkeys(ends)) for ends in ranges.to_numpy()]
    positions = bands.ngroup().reindex(column.index, fill_value=-1)
    if len(set(names)) < len(names):  # the numbers differ only in later digits
        names = [f"{name} (band {k})" for k, name in enumerate(names, 1)]
    return pd.Series(pd.Categorical.from_codes(positions, names))


class Tally(NamedTuple):
    """A group's counts. Those of two groups add up."""

    errors: np.ndarray  # as `Evidence` takes them
    # By whether the batch has outcomes, accepted, prediction and true label. The last
    # position of the latter two is for a missing one.
    rows: np.ndarray

    def rates(
        self, heard: np.ndarray, level: float = 0.95
    ) -> dict[tuple[str, int | None], Estimate]:
        """Return each rate, by its measure and the position of its label."""
        n_rows, by_label = self.rows.sum(), self.rows.sum(axis=(0, 1, 3))[:-1]
        rates: dict[tuple[str, int | None], Estimate] = {
            ("review_rate", None): Estimate.counted(self.rows[:, 0].sum(), n_rows, level),
            ("accepted_error", None): Evidence(self.errors, heard).error(None, level),
        }
        for k, count in enumerate(by_label):
            rates["share", k] = Estimate.counted(count, n_rows, level)
        return rates | {("missed", k): self._missed(k, level) for k in range(len(by_label))}

    def _missed(self, k: int, level: float) -> Estimate:
        by_truth = self.rows[1].sum(axis=(0, 1))
        otherwise = np.delete(self.rows[1, 1], k, axis=0).sum(axis=0)
        if not (by_truth[-1] and by_truth[k]):
            return Estimate.counted(otherwise[k], by_truth[k], level)
        # The rows of unknown outcome may all have this label, or only those missed.
        others = by_truth[-1] - otherwise[-1]
        low = interval(otherwise[k], by_truth[k] + others, level)[0]
        high = interval(otherwise[k] + otherwise[-1], by_truth[k] + otherwise[-1], level)[1]
        return Estimate(np.nan, float(low), float(high), "bounded")


@dataclass(frozen=True, eq=False)
class Answers:
    """Decided rows. A label is a position in `labels`, or their number if it is missing."""

    labels: list[Label]
    n_batches: int
    prediction: np.ndarray
    truth: np.ndarray
    accepted: np.ndarray
    spot_check: np.ndarray
    batch: np.ndarray  # numbered from 0

    @classmethod
    def of(cls, y_true: ArrayLike, y_pred: ArrayLike, accepted: ArrayLike) -> "Answers":
        """Return one batch, with no spot checks."""
        outcomes_of(y_true, y_pred)  # refuses labels of two types
        both = np.concatenate([read_labels(y_pred), read_labels(y_true)], dtype=object)
        codes, found = pd.factorize(both)
        labels = sorted_labels(found).tolist()
        positions = np.array([*map(labels.index, found), len(labels)], np.int32)
        prediction, truth = np.split(positions[codes], 2)
        nothing = np.zeros(len(truth), np.int32)
        accepted = check_accepted(accepted)
        return cls(labels, 1, prediction, truth, accepted, nothing > 0, nothing)

    def __len__(self) -> int:
        return len(self.accepted)

    @property
    def outcome(self) -> np.ndarray:
        known = np.where(self.truth == self.prediction, RIGHT, WRONG)
        return np.where(self.truth == len(self.labels), UNKNOWN, known)

    @property
    def heard(self) -> np.ndarray:
        """Say in which batches some answer has an outcome."""
        batches = self.batch[self.accepted & (self.outcome != UNKNOWN)]
        return np.bincount(batches, minlength=self.n_batches) > 0

    def take(self, rows: np.ndarray) -> "Answers":
        arrays = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)

    def counts(self) -> np.ndarray:
        """Count the outcomes of the accepted rows, as `Evidence` takes them."""
        shape = self.n_batches, len(self.labels) + 1
        cells = self.batch * shape[1] + self.prediction
        return count_answers(cells, shape, self.outcome, self.accepted, self.spot_check)

    def tally_by(self, keys: list[pd.Series]) -> tuple[pd.Index, list[Tally]]:
        """Return the groups of these attributes, and the counts of each."""
        grouped = pd.Series(range(len(self))).groupby(keys, dropna=False, observed=True)
        heard = self.heard | (self.n_batches == 1)
        shape, tallies = (2, 2, *[len(self.labels) + 1] * 2), []
        for _, rows in grouped:
            part = self.take(rows.to_numpy())
            cells = heard[part.batch], part.accepted, part.prediction, part.truth
            flat = np.bincount(np.ravel_multi_index(cells, shape), minlength=np.prod(shape))
            tallies.append(Tally(part.counts(), flat.reshape(shape)))
        return grouped.size().index, tallies
