"""The reason for one decision."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._saving._parts import to_plain
from .._saving._saved import Saved
from .._table._containers import take_rows
from .._table._plain import pack_table, unpack_table
from .._table._words import WORD
from .._utils._types import Cell, Table
from ._facts import Change, Details, Facts
from ._page import Entry, Marked, render_card
from ._wording import describe, show_value

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase


class Explanation(Saved):
    """One decision and its reason. It holds values, never a model.

    Parameters
    ----------
    facts : record
        The decision and its reason. `explain` and `triage` supply this and the rest.
    variants : table
        The counterfactuals of the batch.
    position : int or None
        This row's place in `variants`.
    calibration_scores : ndarray
        The confidences of the calibration rows.
    details : record, default=None
        The batch's rows and factors.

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

    See Also
    --------
    Explanations : A sequence of these.

    Examples
    --------
    >>> import numpy as np
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> clf = ms.ConformalSelectiveClassifier(lambda X: X[:, 0] > 0, random_state=0).fit(X)
    >>> reason = clf.explain([[0.01, 1.0]])[0]
    >>> reason.accepted, reason.changes["feature"].tolist()
    (False, [0])
    """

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

        A positive weight speaks for the prediction, and a negative one against it. For text
        there is a row per word, with the word as its `value`.
        """
        return factor_table([self]).drop(columns="row")

    @property
    def text(self) -> str:
        """The decision and its reason, with numbers rounded for people."""
        return describe(self._facts)

    def plot(self, fig: "FigureBase | None" = None) -> Any:
        """Draw the decision, the confidence, the changes and the factors.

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

    def __getstate__(self) -> dict[str, Any]:
        variants, details = packed_rows([self])
        own = {"_variants": variants, "_details": to_plain(details), "_position": 0}
        return super().__getstate__() | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._variants, self._details = unpacked_rows(self._variants, self._details)

    def __repr__(self) -> str:
        return f"Explanation({self.text})"

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return render_card(entry_of(self, None))


def entry_of(item: Explanation, columns: Sequence[int] | None) -> Entry:
    """Return what a page shows, with the values at these positions, or else all."""
    values, scores = [], item._calibration_scores
    if details := item._details:
        cells = details.values[item._position]
        shown = range(len(cells)) if columns is None else columns
        deleted = defaultdict(set)
        for word in item._facts.words or ():
            if word.is_deleted:
                deleted[word.feature].add(word.text)
        values = [
            (details.labels[j], _marked(cells[j], deleted[details.features[j]]))
            for j in shown
        ]
    return Entry(
        item._facts,
        values,
        float(np.mean(scores < item.confidence)) if len(scores) else np.nan,
    )


def _marked(value: Cell, words: set[str]) -> Marked:
    """Return a cell's text, cut after each of these words."""
    text = value if isinstance(value, str) else show_value(value, 6)
    pieces, start = [], 0
    for match in WORD.finditer(text) if words else ():
        if match[0] in words:
            pieces.append((text[start : match.start()], match[0]))
            start = match.end()
    return [*pieces, (text[start:], "")]


def shown_positions(
    items: Sequence[Explanation], columns: Iterable[Hashable] | None
) -> list[int] | None:
    """Return the positions of the `columns` that a page should show, or None for all."""
    if columns is None or not (items and items[0]._details):
        return None
    known = items[0]._details.features
    columns = [columns] if isinstance(columns, str) else list(columns)
    if unknown := [name for name in columns if name not in known]:
        raise ValueError(
            f"columns names the unknown or protected {unknown}. Choose among {known[:50]}."
        )
    return list(map(known.index, columns))


def classes_of(items: Sequence[Explanation]) -> list[Any]:
    """Return the classes, or without `details` those that the rows mention."""
    if items and items[0]._details:
        return items[0]._details.classes
    labels = {
        label for item in items for label in (item.prediction, item.counterfactual_label)
    }
    return sorted(labels - {None})


def packed_rows(items: Sequence[Explanation]) -> tuple[Any, Details | None]:
    """Return the tables that these explanations share, for saving: with no other rows."""
    variants, details = items[0]._variants, items[0]._details
    positions = np.array([item._position for item in items])

    def pack(table: Table) -> Any:
        return pack_table(take_rows(table, positions), trimmed=True)

    return None if variants is None else pack(variants), details and details._replace(
        rows=pack(details.rows),
        values=details.values[positions],
        weights=details.weights[positions],
    )


def unpacked_rows(variants: Any, details: Details | None) -> tuple[Table, Details | None]:
    """Undo `packed_rows`."""
    return unpack_table(variants), details and details._replace(
        rows=unpack_table(details.rows)
    )


def change_table(items: Sequence[Explanation]) -> pd.DataFrame:
    records = [(item._facts.row, *c[:4]) for item in items for c in item._facts.changes]
    return _long_table(records, Change._fields[:4])


def factor_table(items: Sequence[Explanation]) -> pd.DataFrame:
    """Return every factor of every row, the largest first within a row."""
    records = []
    for item in items:
        records += [(item._facts.row, *word[:3]) for word in item._facts.words or ()]
        if details := item._details:
            values = details.values[item._position]
            weights = details.weights[item._position]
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
