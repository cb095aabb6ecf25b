"""How each of the user's groups fares.

An answer is a prediction that was accepted, and not sent to review. A spot check is an
answer that was drawn at random to be checked. An attribute, such as sex, splits the rows
into groups.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length

from .._evidence._counts import RIGHT, UNKNOWN, WRONG, Counts, Missed, outcomes_of
from .._evidence._estimate import Estimate, estimate_error, estimate_missed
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
from ._measures import check_accepted

_MAX_VALUES = 10  # a number with more is cut into bands
_ACCEPTED = 1  # the position of the accepted rows along the second axis of `Tally.rows`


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
    answers = Answers.of(y_true, y_pred, accepted)
    groups = as_series(groups)
    if np.ndim(groups) == 1:
        attributes = [in_bands(groups).rename("group")]
    else:
        table = groups if hasattr(groups, "columns") else pd.DataFrame(groups)
        columns = zip(names_of(table), columns_of(as_table(table)), strict=True)
        attributes = [in_bands(column).rename(name) for name, column in columns]
    index, tallies = answers.tally_by(attributes)
    records = []
    for tally in tallies:
        n_accepted = tally.rows[:, _ACCEPTED].sum()
        record = {"rows": tally.rows.sum(), "accepted": n_accepted}
        # `k` is the position of the label that a rate is about, or None if there is none.
        for (measure, k), rate in tally.rates(confidence_level).items():
            name = measure if k is None else f"{measure}[{answers.labels[k]}]"
            record |= {name: rate.value, f"{name}_low": rate.low, f"{name}_high": rate.high}
        records.append(record)
    return pd.DataFrame(records, index)


def in_bands(values: ArrayLike) -> pd.Series:
    """Return each row's group, in a Series that is indexed by position.

    Numbers or dates with more than `_MAX_VALUES` distinct values are cut at their quartiles
    into bands, named like "18 to 31". Any other value is its own group. Gaps stay missing.
    """
    column = pd.Series(np.asarray(values, dtype=object))
    numbers = column.dropna().infer_objects()
    is_category = isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)
    if is_category or numbers.dtype.kind not in "iufM" or numbers.nunique() <= _MAX_VALUES:
        return column
    quartiles = numbers.quantile([0.25, 0.5, 0.75], interpolation="lower")
    bands = numbers.groupby(quartiles.searchsorted(numbers))
    shown_ends = bands.agg(["min", "max"]).map(lambda end: show_value(end, digits=6))
    names = [
        low if low == high else f"{low} to {high}" for low, high in shown_ends.to_numpy()
    ]
    # The code -1 is how a Categorical marks a missing value.
    positions = bands.ngroup().reindex(column.index, fill_value=-1)
    if len(set(names)) < len(names):  # the numbers differ only in later digits
        names = [f"{name} (band {k})" for k, name in enumerate(names, 1)]
    return pd.Series(pd.Categorical.from_codes(positions, names))


class Tally(NamedTuple):
    """A group's counts."""

    errors: Counts  # its answers, by batch, prediction and outcome
    # Its rows, of shape (n_labels + 1, 2, n_labels + 1): by prediction, by rejected (0) or
    # accepted (1), and by true label. The last label stands for a missing one.
    rows: np.ndarray

    def rates(self, level: float = 0.95) -> dict[tuple[str, int | None], Estimate]:
        """Return the group's rates, keyed by measure and by a label's position or None.

        The measures are described in `group_report`. Each interval has the confidence
        `level`, and holds in the long run: for all rows like these, not only for these.
        """
        n_rows = self.rows.sum()
        n_answers = self.rows[:, _ACCEPTED].sum()
        error = estimate_error(self.errors, level).in_the_long_run(n_answers, level)
        rates: dict[tuple[str, int | None], Estimate] = {
            ("review_rate", None): Estimate.counted(n_rows - n_answers, n_rows, level),
            ("accepted_error", None): error,
        }
        by_prediction = self.rows.sum(axis=(1, 2))[:-1]  # without the missing prediction
        for k, count in enumerate(by_prediction):
            rates["share", k] = Estimate.counted(count, n_rows, level)
        for k in range(len(by_prediction)):
            rates["missed", k] = self._missed(k, level)
        return rates

    def _missed(self, k: int, level: float) -> Estimate:
        """Estimate the share of the rows with true label `k` that got another answer."""
        by_truth = self.rows.sum(axis=(0, 1))
        # The accepted rows whose prediction is not k, also by true label.
        answered_otherwise = np.delete(self.rows[:, _ACCEPTED], k, axis=0).sum(axis=0)
        # The last entry of each is for the rows whose true label is unknown. Any of those
        # that got another answer may be a missed row, and so is suspect.
        counts = Missed(
            n_missed=answered_otherwise[k],
            n_known=by_truth[k],
            n_suspect=answered_otherwise[-1],
            n_unknown=by_truth[-1],
        )
        return estimate_missed(counts, level, long_run=True)


@dataclass(frozen=True, eq=False)
class Answers:
    """Decided rows, both accepted and rejected, as arrays with an entry per row.

    `prediction` and `truth` hold positions in `labels`, and `len(labels)` for a missing
    label.
    """

    labels: list[Label]
    chances: np.ndarray  # (n_batches,): an answer's chance of being drawn as a spot check
    prediction: np.ndarray
    truth: np.ndarray
    accepted: np.ndarray
    spot_check: np.ndarray
    batch: np.ndarray  # numbered from 0

    @classmethod
    def of(cls, y_true: ArrayLike, y_pred: ArrayLike, accepted: ArrayLike) -> "Answers":
        """Encode the labels as positions. The rows form one batch, with no spot checks."""
        outcomes_of(y_true, y_pred)  # refuses labels of two types
        # Encode the predictions and the true labels together, so that they share positions.
        both = np.concatenate([read_labels(y_pred), read_labels(y_true)], dtype=object)
        codes, label_of_code = pd.factorize(both)
        labels = sorted_labels(label_of_code).tolist()
        sorted_positions = [labels.index(label) for label in label_of_code]
        # A missing label has the code -1, which picks the last entry: `len(labels)`.
        position_of_code = np.array([*sorted_positions, len(labels)], np.int32)
        prediction, truth = np.split(position_of_code[codes], 2)
        accepted = check_accepted(accepted)
        return cls(
            labels,
            chances=np.zeros(1),
            prediction=prediction,
            truth=truth,
            accepted=accepted,
            spot_check=np.zeros(len(truth), bool),
            batch=np.zeros(len(truth), np.int32),
        )

    def __len__(self) -> int:
        return len(self.accepted)

    @property
    def outcome(self) -> np.ndarray:
        """For each row, `RIGHT` or `WRONG`, or `UNKNOWN` if its true label is missing."""
        right_or_wrong = np.where(self.truth == self.prediction, RIGHT, WRONG)
        is_missing = self.truth == len(self.labels)
        return np.where(is_missing, UNKNOWN, right_or_wrong)

    def take(self, rows: np.ndarray) -> "Answers":
        names = "prediction", "truth", "accepted", "spot_check", "batch"
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def counts(self) -> Counts:
        """Count the outcomes of the accepted rows."""
        accepted = self.accepted
        return Counts.of(
            self.batch[accepted],
            self.prediction[accepted],
            self.outcome[accepted],
            self.spot_check[accepted],
            self.chances,
            n_predictions=len(self.labels) + 1,  # the last one is for a missing prediction
        )

    def tally_by(self, keys: list[pd.Series]) -> tuple[pd.Index, list[Tally]]:
        """Group the rows by `keys`, and return the index of groups and a `Tally` for each.

        Each key is an attribute, with a value per row. Several give their intersections.
        """
        row_indices = pd.Series(range(len(self)))
        grouped = row_indices.groupby(keys, dropna=False, observed=True)
        # By prediction, decision and true label, with a last slot for a missing label.
        shape = len(self.labels) + 1, 2, len(self.labels) + 1
        tallies = []
        for _, indices in grouped:
            group = self.take(indices.to_numpy())
            # Count the rows in each cell of that shape, by way of the cell's flat index.
            flat_indices = np.ravel_multi_index(
                (group.prediction, group.accepted, group.truth), shape
            )
            counts = np.bincount(flat_indices, minlength=np.prod(shape)).reshape(shape)
            tallies.append(Tally(errors=group.counts(), rows=counts))
        return grouped.size().index, tallies
