"""The reasons for a table of decisions."""

import copy
import os
from collections.abc import Sequence
from typing import Any, overload

import numpy as np
import pandas as pd

from .._html import deliver
from .._saving import Saved
from .._table import Table, index_of, take_rows, with_column, with_index
from ._explanation import (
    Explanation,
    change_table,
    counterfactual_table,
    factor_table,
    facts_of,
    renamed,
)
from ._page import render_review

_ROWS_IN_NOTEBOOK = 20


class Explanations(Saved, Sequence[Explanation]):
    """A sequence with one `Explanation` per row, as `explain` returns it."""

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

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Make a self-contained review page, with the rows for review first.

        It is written to `path`, or returned as a string if there is none.
        """
        return deliver(render_review([facts_of(item) for item in self]), path)

    def _take(self, rows: np.ndarray) -> "Explanations":
        return Explanations(
            [self._items[i] for i in rows], take_rows(self._decisions, rows), self._no_rows
        )

    def __repr__(self) -> str:
        return f"Explanations({len(self)} rows, {len(self.rejected())} rejected)"

    def _repr_html_(self) -> str:
        return render_review([facts_of(item) for item in self], limit=_ROWS_IN_NOTEBOOK)


def reindexed(explanations: Explanations, X: Table) -> Explanations:
    """Return the explanations as if X had been the input."""
    other = copy.copy(explanations)
    items = list(map(renamed, explanations, index_of(X)))
    decisions = with_index(explanations._decisions, like=X)  # noqa: SLF001
    vars(other).update(_items=items, _decisions=decisions)
    return other
