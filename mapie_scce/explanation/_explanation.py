"""The reason for one decision."""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._saving import Saved
from .._table import Table, take_rows
from ._facts import Change, Facts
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

    def __init__(
        self, facts: Facts, variants: Table, position: int, calibration_scores: np.ndarray
    ) -> None:
        self._facts, self._variants, self._position = facts, variants, position
        self._calibration_scores = calibration_scores
        self.prediction = facts.prediction
        self.accepted = facts.accepted
        self.confidence = facts.confidence
        self.threshold = facts.threshold
        self.counterfactual_label = facts.counterfactual_label

    @property
    def counterfactual(self) -> Table | None:
        """The changed row, as a one-row table, or None if there is none."""
        if not self._facts.changes:
            return None
        return take_rows(self._variants, np.array([self._position]))

    @property
    def changes(self) -> pd.DataFrame:
        """Each changed `feature`, its `value` and `counterfactual`, and its `share`.

        Shares of the distance add up to 1, and the largest comes first.
        """
        rows = [change[:4] for change in self._facts.changes]
        table = pd.DataFrame(rows, columns=list(Change._fields[:4]), dtype=object)
        return table.astype({"share": float})

    @property
    def text(self) -> str:
        """The decision and its reason, with numbers rounded for people."""
        return describe(self._facts)

    def plot(self, fig: "FigureBase | None" = None) -> Any:
        """Draw the verdict, the confidence against the threshold, and the changes.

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


def facts_of(explanation: Explanation) -> Facts:
    return explanation._facts  # noqa: SLF001


def renamed(explanation: Explanation, row: Any) -> Explanation:
    """Return a copy whose row has another index label."""
    twin = copy.copy(explanation)
    vars(twin)["_facts"] = facts_of(explanation)._replace(row=row)
    return twin
