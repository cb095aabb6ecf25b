"""The reasons for a table of decisions."""

import copy
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, overload

import numpy as np
import pandas as pd

from .._html import deliver
from .._saving import Saved
from .._table import Table, index_of, take_rows, with_column, with_index
from ._explanation import (
    Explanation,
    amended,
    change_table,
    classes_of,
    counterfactual_table,
    entry_of,
    factor_table,
    facts_of,
    positions_of,
)
from ._page import Entry, in_page_order, render_preview, render_review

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

    _no_rows: Table = None  # format 1 has none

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
        """Every row's `changes` in one table, with the index of X in a `row` column."""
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
        path: str | os.PathLike[str] | None = None,
        *,
        columns: Iterable[Hashable] | None = None,
        title: str | None = None,
        details: Mapping[str, Any] | str | None = None,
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
        entries = self._entries(positions_of(self, columns))
        return deliver(render_review(entries, classes_of(self), title, details), path)

    def _entries(self, columns: list[int] | None) -> list[Entry]:
        has_ranks = "p_value" in self._decisions.columns
        ranks = np.asarray(self._decisions["p_value"]) if has_ranks else np.zeros(len(self))
        order = in_page_order(list(map(facts_of, self)), ranks)
        return [entry_of(self[i], columns) for i in order]

    def _take(self, rows: np.ndarray) -> "Explanations":
        return Explanations(
            [self._items[i] for i in rows], take_rows(self._decisions, rows), self._no_rows
        )

    def __repr__(self) -> str:
        return f"Explanations({len(self)} rows, {len(self.rejected())} rejected)"

    def _repr_html_(self) -> str:
        return render_preview(self._entries(None), _ROWS_IN_NOTEBOOK)


def reindexed(explanations: Explanations, X: Table) -> Explanations:
    """Return the explanations as if X had been the input."""
    other = copy.copy(explanations)
    items = [
        amended(item, row=row) for item, row in zip(explanations, index_of(X), strict=True)
    ]
    decisions = with_index(explanations._decisions, like=X)  # noqa: SLF001
    vars(other).update(_items=items, _decisions=decisions)
    return other


def restated(
    explanations: Explanations, predictions: list[Any], labels: list[Any]
) -> Explanations:
    """Turn reasons for accepting or not into those of a model with these predictions.

    `labels` are its predictions for the rows that have a counterfactual.
    """
    other, remaining = copy.copy(explanations), iter(labels)
    vars(other)["_items"] = [
        amended(
            item,
            kind="handover",
            prediction=prediction,
            counterfactual_label=next(remaining) if facts_of(item).changes else None,
        )
        for item, prediction in zip(explanations, predictions, strict=True)
    ]
    return other
