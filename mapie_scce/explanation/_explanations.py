"""The reasons for a table of decisions, and for the queue of a batch."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._html._rendering import deliver
from .._saving._parts import to_plain
from .._saving._saved import Saved
from .._table._containers import index_of, take_rows, with_column, with_index
from .._table._plain import pack_table, unpack_table
from .._utils._checks import warn
from .._utils._labels import batch_name
from .._utils._types import ColumnNames, FilePath, PageDetails, Table
from ._explanation import (
    Explanation,
    change_table,
    classes_of,
    counterfactual_table,
    entry_of,
    factor_table,
    packed_rows,
    shown_positions,
    unpacked_rows,
)
from ._facts import Origin
from ._matching import Row, find_batches, match_rows, row_text
from ._page import Entry, in_page_order, render_preview, render_review
from ._verdicts import Export, read_export, read_labels_of

_ROWS_IN_NOTEBOOK = 20


class Explanations(Saved, Sequence[Explanation]):
    """A sequence with one `Explanation` per row, as `explain` returns it.

    Parameters
    ----------
    items : sequence of Explanation
        One per row. `explain` and `triage` supply these and the rest.
    decisions : DataFrame
        The table of `decide` for those rows.
    no_rows : table, default=None
        An empty table with the columns of X.

    See Also
    --------
    Explanation : One item.
    Triage : Holds those of a queue.

    Examples
    --------
    >>> import numpy as np
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> clf = ms.ConformalSelectiveClassifier(lambda X: X[:, 0] > 0, random_state=0).fit(X)
    >>> reasons = clf.explain([[2.0, 1.0], [0.01, 1.0]])
    >>> reasons.rejected().changes[["row", "value"]].to_dict("records")
    [{'row': 1, 'value': 0.01}]
    """

    _origin = Origin("", [])  # of a queue

    def __init__(
        self, items: list[Explanation], decisions: Table, no_rows: Table = None
    ) -> None:
        self._no_rows = no_rows  # X, emptied
        self._items, self._decisions = items, decisions

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, key: int) -> Explanation: ...
    @overload
    def __getitem__(self, key: slice) -> "Explanations": ...
    def __getitem__(self, key: int | slice) -> Any:
        if isinstance(key, slice):
            return self._take(np.arange(len(self))[key])
        return self._items[key]

    @property
    def changes(self) -> pd.DataFrame:
        """Every row's `changes` in one table, with the index of X in a `row` column.

        Values keep their own types, so a column can mix them. For Parquet, make them text:
        `changes.astype({"value": str, "counterfactual": str})`. The same goes for
        `factors`.
        """
        return change_table(self)

    @property
    def factors(self) -> pd.DataFrame:
        """Every row's `factors` in one table, with the index of X in a `row` column."""
        return factor_table(self)

    @property
    def counterfactuals(self) -> Table:
        """The changed rows, in the columns and dtypes of X, with its index if it has one.

        Rows without a change are left out: `changes["row"].unique()` lists the others.
        """
        table = counterfactual_table(self)
        return self._no_rows if table is None else table

    def rejected(self) -> "Explanations":
        """Return the explanations of the rows that get no answer."""
        return self._take(np.flatnonzero([not item.accepted for item in self]))

    def to_frame(self) -> Table:
        """Return the review queue: the table of `decide`, with a `reason` column."""
        reasons = np.array([item.text for item in self], dtype=object)
        return with_column(self._decisions, "reason", reasons)

    def to_html(
        self,
        path: FilePath | None = None,
        *,
        columns: ColumnNames = None,
        title: str | None = None,
        details: PageDetails = None,
    ) -> str | None:
        """Make a self-contained page, in which people can work through the queue.

        Parameters
        ----------
        path : path, default=None
            Where to write the page. Without one, it is returned as a string.
        columns : list of column names, default=None
            The values to show for each row; by default all. A reason can still quote
            others.
        title : str, default=None
            Its heading.
        details : dict or str, default=None
            What it concerns, such as the model and the night.

        Returns
        -------
        str or None
        """
        if len(set(self._ids)) < len(self):
            warn(
                "The index repeats among these rows, so exported verdicts could not be "
                "told apart. Give X a unique index, such as an ID or "
                "X.reset_index(drop=True)."
            )
        entries = self._entries(shown_positions(self, columns))
        return deliver(
            render_review(entries, classes_of(self), title, details, self._batch), path
        )

    def read_verdicts(self, path: Export) -> pd.DataFrame:
        """Read what the page of `to_html` has exported.

        Parameters
        ----------
        path : path or open file
            The CSV file.

        Returns
        -------
        DataFrame
            `verdict`, `note`, `batch`, `reviewer` and `time`, with the index of X. A
            verdict is one of the classes, or None where the reviewer gave none.
        """
        table, ids = read_export(path), self._ids
        rows = [Row(row_text(row), True, position) for position, row in enumerate(ids)]
        if len({row.text for row in rows}) < len(rows):
            raise ValueError(
                "The index repeats among these rows. Triage them with a unique one."
            )
        for name in set(table["batch"]) - {""}:
            if not find_batches(name, [self._batch]):
                raise ValueError(
                    f"These verdicts are of the batch {name!r}, and this queue is of "
                    f"{self._batch or None!r}. Read them with their own queue, or with a "
                    "Ledger."
                )
        is_intact = table.pop("is_intact").all()
        positions = match_rows(table.pop("row").tolist(), rows, is_intact, "this queue")
        is_pandas = isinstance(self._decisions, pd.DataFrame)
        index = self._decisions.index if is_pandas else pd.Index(ids)
        labels = np.array(read_labels_of(table["verdict"], classes_of(self)), dtype=object)
        return table.assign(
            verdict=pd.Series(labels, table.index, dtype=object),
            batch=table["batch"].mask(table["batch"] != "", self._batch),
        ).set_axis(index[positions])

    @property
    def _batch(self) -> str:
        """The batch's name, or "" if it has none."""
        is_named = len(self) and "batch" in self._decisions.columns
        return batch_name(next(iter(self._decisions["batch"]))) if is_named else ""

    def _entries(self, columns: list[int] | None) -> list[Entry]:
        """Return what a page shows of each row, in the page's order."""
        has_ranks = "p_value" in self._decisions.columns
        ranks = np.asarray(self._decisions["p_value"]) if has_ranks else np.zeros(len(self))
        order = in_page_order([item._facts for item in self], ranks)
        return [entry_of(self[i], columns) for i in order]

    def _take(self, rows: np.ndarray) -> "Explanations":
        return Explanations(
            [self._items[i] for i in rows], take_rows(self._decisions, rows), self._no_rows
        )

    @property
    def _ids(self) -> list[Hashable]:
        """The index of each explained row."""
        return [item._facts.row for item in self]

    def _reindexed(self, X: Table, positions: ArrayLike) -> "Explanations":
        """Return the explanations as those of the rows of X at these positions."""
        index, other = index_of(X)[positions], copy.copy(self)
        other._items = list(map(copy.copy, self))
        for item, row in zip(other, index, strict=True):
            item._facts = item._facts._replace(row=row)
        other._decisions = with_index(self._decisions, X, index)
        return other

    def __getstate__(self) -> dict[str, Any]:
        """Save what the items share once, and nothing of rows that a slice has left out."""
        shared = None
        if self._items:
            shared = *packed_rows(self), self[0]._calibration_scores
        return super().__getstate__() | {
            "_items": to_plain([item._facts for item in self]),
            "_shared": to_plain(shared),
            "_decisions": pack_table(self._decisions, trimmed=True),
            "_no_rows": pack_table(self._no_rows, trimmed=True),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._decisions, self._no_rows = map(unpack_table, (self._decisions, self._no_rows))
        if shared := vars(self).pop("_shared"):
            (variants, details), scores = unpacked_rows(*shared[:2]), shared[2]
            self._items = [
                Explanation(facts, variants, position, scores, details)
                for position, facts in enumerate(vars(self)["_items"])
            ]

    def __repr__(self) -> str:
        return f"Explanations({len(self)} rows, {len(self.rejected())} rejected)"

    def _repr_html_(self) -> str:
        return render_preview(self._entries(None), _ROWS_IN_NOTEBOOK)


@dataclass(frozen=True, eq=False)
class Triage(Saved):
    """What `triage` returns.

    Parameters
    ----------
    decisions : DataFrame
        The table of `decide`, with a boolean `spot_check` column.
    queue : Explanations
        The rows for a person: the rejected ones, most urgent first, then the spot
        checks. It may be empty.

    See Also
    --------
    Monitor : Checks the decisions.

    Examples
    --------
    >>> import numpy as np
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> clf = ms.ConformalSelectiveClassifier(lambda X: X[:, 0] > 0, random_state=0).fit(X)
    >>> tonight = clf.triage(X[:100] + 0.5, capacity=10, spot_checks=2)
    >>> len(tonight.decisions), len(tonight.queue)
    (100, 10)
    """

    decisions: Table
    queue: Explanations

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"decisions": pack_table(self.decisions)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"decisions": unpack_table(state["decisions"])})

    def __repr__(self) -> str:
        return f"Triage({len(self.decisions)} rows, {len(self.queue)} in the queue)"
