"""Read a table of decisions and its outcomes, perhaps back from a file.

A key is a hash by which the monitor recognises a batch that it has seen. A capacity is a
fixed length of the review queue, which can force an answer on a row that the threshold
rejects, or send a row to review that the threshold passes.

The column `cause` says why a row went to review. It is `NOVEL.name` for a row unlike those
of fit, and `INVALID.name` if the model's reply was no label. It is `ERASED` for a row whose
values a ledger has erased.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._calibration._assessment import ERASED, INVALID, NOVEL, members
from .._calibration._terms import below_threshold
from .._table._containers import as_table, count_rows
from .._table._hashing import mix
from .._utils._labels import (
    any_of_type,
    as_series,
    batch_name,
    class_positions,
    read_labels,
    unknown_label,
)
from .._utils._types import Label, Table

_NEEDED = ("prediction", "accepted", "confidence", "threshold", "cause")
_OPTIONAL = (
    "spot_check",
    "check_chance",
    "error_probability",
    "classifier",
    "verdict",
    "disputed",
    "outcome",
)
_N_HASHED_LABELS = 100  # how many of an index's first labels go into its keys


@dataclass(frozen=True, eq=False)
class Decisions:
    """The columns of a table of decisions, as arrays of shape (n_rows,)."""

    columns: dict[str, np.ndarray]
    index: pd.Index | None
    classes: np.ndarray
    batch: np.ndarray | None = None  # each row's batch, by name

    @classmethod
    def read(cls, table: Table, classes: np.ndarray) -> "Decisions":
        """Check a user's table of decisions, and take the columns needed."""
        present = getattr(table, "columns", ())
        missing = [name for name in _NEEDED if name not in present]
        if missing:
            raise ValueError(
                f"decisions lacks the columns {missing}. Pass the table of decide, or "
                "triage(X).decisions."
            )
        table = as_table(table, empty_allowed=True)
        wanted = {*_NEEDED, *_OPTIONAL} & set(table.columns)
        columns = {name: np.asarray(table[name]) for name in wanted}
        for name in wanted & {"accepted", "spot_check"}:
            if (
                columns[name].dtype != bool
                and not pd.Series(columns[name]).isin([0, 1]).all()
            ):
                raise ValueError(f"decisions[{name!r}] must be True or False in every row.")
            columns[name] = columns[name].astype(bool)
        for name in ("confidence", "threshold"):
            columns[name] = columns[name].astype(float)
        batch = None
        if "batch" in table.columns:
            codes, distinct = pd.factorize(np.asarray(table["batch"], dtype=object))
            if np.any(codes < 0):  # `factorize` gives -1 for a missing value
                raise ValueError("decisions['batch'] has gaps. Name every batch, or none.")
            # `batch_name` writes a name as text, since it may be a date or a number.
            distinct_names = np.array(list(map(batch_name, distinct)), dtype=object)
            batch = distinct_names[codes]
        decisions = cls(columns, getattr(table, "index", None), classes, batch)
        # Only a row that a ledger has erased may lack its confidence.
        needs_confidence = columns["cause"] != ERASED
        if np.isnan(columns["confidence"][needs_confidence]).any():
            raise ValueError("decisions['confidence'] has gaps. Pass the table unaltered.")
        return decisions

    def __len__(self) -> int:
        return len(self.columns["accepted"])

    @property
    def name(self) -> str | None:
        """The batch's name, or None. Call `by_batch` first if there may be several."""
        return self.batch[0] if self.batch is not None and len(self) else None

    def by_batch(self) -> list[tuple[np.ndarray, "Decisions"]]:
        """Return each named batch's positions and decisions. Without names, all are one."""
        if self.batch is None or not len(self):
            return [(np.arange(len(self)), self)]
        # `members` yields each distinct name with the indices of its rows.
        return [(indices, self._take(indices)) for _, indices in members(self.batch)]

    def _take(self, rows: np.ndarray) -> "Decisions":
        return Decisions(
            {name: values[rows] for name, values in self.columns.items()},
            None if self.index is None else self.index[rows],
            self.classes,
            np.asarray(self.batch)[rows],
        )

    def of_classes(self, classes: list[Label]) -> "Decisions":
        """Return these decisions as those of a classifier with these classes."""
        is_same = classes == self.classes.tolist()
        return self if is_same else replace(self, classes=np.array(classes, dtype=object))

    def against(self, passes: np.ndarray) -> "Decisions":
        """Return a copy that is judged by another threshold than the one that decided it.

        `passes` marks the rows that pass the other threshold. The copy's `below` marks all
        remaining rows.
        """
        other = replace(self)
        # `below` is a cached property of a frozen class, so fill its cache directly.
        other.__dict__["below"] = ~passes
        return other

    def check_against(self, X: Table) -> None:
        """Refuse an X that is not the rows of these decisions."""
        if len(self) != count_rows(X):
            raise ValueError(
                f"X has {count_rows(X)} rows and decisions has {len(self)}. Pass the whole "
                "batch, with the decisions made for it."
            )
        if isinstance(X, pd.DataFrame) and not (
            self.index is None or X.index.equals(self.index)
        ):
            raise ValueError(
                "X and decisions have different indexes, so they may be different rows. "
                "Pass the decisions made for X, with its index and in its order."
            )

    @cached_property
    def labels(self) -> np.ndarray:
        """Each prediction's position in `classes`, or `len(classes)` for any other label.

        Raise if the predictions are text and the classes are not, or the reverse, as can
        happen after a trip through a file. Invalid and erased rows are exempt from that.
        """
        predictions = self.columns["prediction"]
        labels = class_positions(predictions.astype(object), self.classes.astype(object))
        is_exempt = pd.Series(self.columns["cause"]).isin([INVALID.name, ERASED])
        checked = predictions[~is_exempt]
        classes_are_text = isinstance(self.classes[0], str)
        if len(checked) and not any_of_type(checked, text=classes_are_text):
            raise ValueError(
                f"decisions predicts {checked.tolist()[0]!r}, and the classes are "
                f"{self.classes.tolist()}. Pass this classifier's decisions, with their "
                "dtypes."
            )
        return labels

    @cached_property
    def below(self) -> np.ndarray:
        """The rows that the threshold rejects, whatever a capacity has made of them."""
        return below_threshold(self.columns)

    @property
    def n_unclear(self) -> int:
        """How many rows outside `below` the threshold may have rejected too.

        The threshold also rejects novel rows, and some that tie with it. Once a capacity
        has forced an answer on such a row, the table no longer shows that.
        """
        accepted = self.columns["accepted"]
        if not np.any(accepted & self.below):  # no answer is known to be forced
            return 0
        # If only novel and invalid rows were reviewed, the capacity may have run out among
        # the novel ones, so any answer could be one. Otherwise only the ties are in doubt.
        causes_of_review = set(self.columns["cause"][~accepted])
        if causes_of_review <= {NOVEL.name, INVALID.name}:
            return int(np.sum(~self.below))
        is_tied = self.columns["confidence"] == self.columns["threshold"]
        return int(np.sum(accepted & is_tied))

    @cached_property
    def _hashes(self) -> np.ndarray:
        """A 64-bit hash of each row's confidence and prediction. `mix` scrambles bits."""
        # In single precision, which survives a text file.
        with np.errstate(over="ignore"):
            bits = self.columns["confidence"].astype(np.float32).view(np.uint32)
        return mix(mix(bits) + self.labels.astype(np.uint64))

    @property
    def key(self) -> int:
        """A hash of the confidences and predictions, which ignores the order of rows."""
        return int(self._hashes.sum())

    @property
    def index_key(self) -> int:
        """A hash of the index's first 100 labels, in any order, or 0 without an index."""
        return 0 if self.index is None else int(_hash_labels(self.index).sum())

    @property
    def order_key(self) -> int:
        """Like `index_key`, but it changes if those labels change their order."""
        return 0 if self.index is None else _order_key(self.index)

    def read_labels(self, y: Any, order_key: int, known: list[Label]) -> np.ndarray:
        """Return a user's y in the order of the rows, and refuse an unknown label.

        A label must be in `known`, or in the table's own `verdict` or `outcome` column.
        `order_key` is that of the batch when the monitor first saw it, or 0 if unknown.
        """
        if len(y) != len(self):
            raise ValueError(
                f"y has {len(y)} outcomes for {len(self)} decisions. Pass one per row, "
                "with None where it is unknown, as y.reindex(decisions.index) gives them."
            )
        y = as_series(y)
        if isinstance(y, pd.Series) and self.index is not None:
            y = self._in_order(y, order_key)
        y = read_labels(y) if len(self) else np.zeros(0)
        given_labels = set(y[pd.notna(y)].tolist())
        verdicts = self.columns.get("verdict", ())
        outcomes = self.columns.get("outcome", ())
        unknown = given_labels.difference(known, verdicts, outcomes)
        if unknown:
            raise unknown_label(min(unknown, key=str), np.array(known, dtype=object))
        return y

    def _in_order(self, y: pd.Series, order_key: int) -> pd.Series:
        """Return the outcomes in the order of the decisions, or raise if that is unclear.

        They are aligned by index if both have the same labels. Otherwise they are taken by
        position, provided that one of the two indexes merely counts from 0. `order_key` is
        the hash of the index that the monitor first saw, or 0 if that is unknown.
        """
        index: pd.Index = self.index
        if y.index.equals(index):
            return y
        row_numbers = pd.RangeIndex(len(y))
        index_has_changed = order_key not in (0, self.order_key)
        if index_has_changed and index.equals(row_numbers):
            # The decisions have lost their index, as in a file. Then y fits only if it has
            # that original index, in its original order.
            if _order_key(y.index) == order_key:
                return y
            raise ValueError(
                "decisions has lost the index that it had at update, so y cannot be "
                "matched to it. Read it back as pd.read_csv(path, index_col=0) does."
            )
        is_permuted = index.is_unique and y.index.is_unique and y.index.isin(index).all()
        if is_permuted:
            return y.reindex(index)
        if not (y.index.equals(row_numbers) or index.equals(row_numbers)):
            raise ValueError(
                "y and decisions have different indexes. Pass y.reindex(decisions.index), "
                "or y.to_numpy() if its rows are in their order."
            )
        return y


def _hash_labels(index: pd.Index) -> np.ndarray:
    """Return a hash of each of an index's first labels.

    Times are put in one unit first, so that they hash alike after a trip through a file.
    """
    levels = index[:_N_HASHED_LABELS].to_frame(index=False).items()
    # By the level's number. The kinds "m" and "M" are timedeltas and datetimes.
    normalised = {
        i: level.dt.as_unit("us") if level.dtype.kind in "mM" else level
        for i, (_, level) in enumerate(levels)
    }
    table = pd.DataFrame(normalised) if index.nlevels > 1 else normalised[0]
    return pd.util.hash_pandas_object(table, index=False).to_numpy()


def _order_key(index: pd.Index) -> int:
    """Return a hash of an index's first labels, each mixed with its position."""
    hashes = _hash_labels(index)
    return int(mix(hashes + np.arange(len(hashes), dtype=np.uint64)).sum())
