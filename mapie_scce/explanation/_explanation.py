"""The reason for one decision."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._saving import Saved
from .._table import Table, take_rows
from ._facts import Change, Details, Facts
from ._page import render_card
from ._wording import describe

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase


class Explanation(Saved):
    """One decision and its reason. It holds values, never a model.

    Attributes
    ----------
    prediction : label
        The model's label.
    accepted : bool
        Whether the row gets an answer.
    confidence, threshold : float
        As in `decide`.
    counterfactual_label : label or None
        The model's label for `counterfactual`.
    """

    _details: Details | None = None  # format 1 has none

    def __init__(
        self,
        facts: Facts,
        variants: Table,
        position: int,
        calibration_scores: np.ndarray,
        details: Details | None = None,
    ) -> None:
        self._details = details
        self._facts, self._variants, self._position = facts, variants, position
        self._calibration_scores = calibration_scores
        self.prediction = facts.prediction
        self.accepted = facts.accepted
        self.confidence = facts.confidence
        self.threshold = facts.threshold
        self.counterfactual_label = facts.counterfactual_label

    @property
    def row(self) -> Table | None:
        """The row's own values, as a one-row table. None if it was saved in format 1."""
        return (
            take_rows(self._details.rows, np.array([self._position]))
            if self._details
            else None
        )

    @property
    def counterfactual(self) -> Table | None:
        """The changed row, as a one-row table, or None if there is none."""
        if not self._facts.changes:
            return None
        return take_rows(self._variants, np.array([self._position]))

    @property
    def changes(self) -> pd.DataFrame:
        """Each changed `feature`, its `value` and `counterfactual`, and its `share`.

        Shares of the distance add up to 1, and the largest comes first. Linked columns are
        one change: the first carries its share, and the others 0, as derived ones do.
        """
        return change_table([self]).drop(columns="row")

    @property
    def factors(self) -> pd.DataFrame:
        """Each `feature`, its `value`, and its estimated `weight`, the largest first.

        A positive weight speaks for the prediction, and a negative one against it.
        """
        return factor_table([self]).drop(columns="row")

    @property
    def text(self) -> str:
        """The decision and its reason, with numbers rounded for people."""
        return describe(self._facts)

    def plot(self, fig: "FigureBase | None" = None) -> Any:
        """Draw the verdict, the confidence, the changes and the factors.

        Parameters
        ----------
        fig : matplotlib Figure or SubFigure, default=None
            Where to draw. By default, on a new figure of a suitable size.

        Returns
        -------
        matplotlib Figure or SubFigure
        """
        from ._figure import draw

        return draw(self._facts, self._calibration_scores, fig)

    def __repr__(self) -> str:
        return f"Explanation({self.text})"

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return render_card(self._facts)


# The rest of this package reads an explanation through these.
# ruff: noqa: SLF001


def facts_of(explanation: Explanation) -> Facts:
    return explanation._facts


def renamed(explanation: Explanation, row: Any) -> Explanation:
    """Return a copy whose row has another index label."""
    twin = copy.copy(explanation)
    twin._facts = explanation._facts._replace(row=row)
    return twin


def change_table(items: Sequence[Explanation]) -> pd.DataFrame:
    records = [(item._facts.row, *c[:4]) for item in items for c in item._facts.changes]
    return _long_table(records, Change._fields[:4])


def factor_table(items: Sequence[Explanation]) -> pd.DataFrame:
    records = []
    for item in items:
        if details := item._details:
            values, weights = (
                details.values[item._position],
                details.weights[item._position],
            )
            order = np.argsort(-np.abs(weights), kind="stable")[: np.count_nonzero(weights)]
            records += [
                (item._facts.row, details.features[j], values[j], weights[j]) for j in order
            ]
    return _long_table(records, ("feature", "value", "weight"))


def counterfactual_table(items: Sequence[Explanation]) -> Table | None:
    """Return the variants of rows from one table, or None if there was no search."""
    if not items or items[0]._variants is None:
        return None
    changed = [item for item in items if item._facts.changes]
    return take_rows(
        items[0]._variants, np.array([item._position for item in changed], int)
    )


def _long_table(records: list[tuple[Any, ...]], columns: Sequence[str]) -> pd.DataFrame:
    table = pd.DataFrame(records, columns=["row", *columns], dtype=object)
    return table.astype({columns[-1]: float}).assign(row=table["row"].infer_objects())
