"""The reasons for one decision, for a table of them, and for the queue of a batch.

An `Explanation` keeps its own decision and reason in `_facts`. The explanations of one
table share two more things, in which each finds its row by `_position`: `_variants`, the
table of counterfactuals, and `_details`, the original rows with each cell's weight for the
prediction. `_variants` is None if there was no search, and `_details` in the oldest files.
"""

import copy
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._calibration._terms import Terms
from .._saving._parts import to_plain
from .._saving._saved import Saved
from .._table._containers import index_of, names_of, take_rows, with_column, with_index
from .._table._plain import pack_table, unpack_table
from .._utils._checks import warn
from .._utils._labels import batch_name, new_labels, show_value
from .._utils._rendering import deliver
from .._utils._types import ColumnNames, FilePath, Label, PageDetails, Table
from ._facts import Details, Facts, Origin, describe
from ._ids import Recorded, check_line_numbers
from ._page import (
    Entry,
    in_page_order,
    marked,
    render_card,
    render_preview,
    render_review,
)
from ._verdicts import (
    Export,
    Row,
    all_matched,
    find_batches,
    match_rows,
    read_export,
    read_labels_of,
    row_text,
)

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase

_ROWS_IN_NOTEBOOK = 20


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

    Notes
    -----
    The change is chosen to be easy to read:

    - Real: the model was asked about the very values that are shown.
    - Round: a number can go about half as far again as it must, so it is not the exact
      boundary. It only goes where rows are, and never into the gap before a code such as
      999.
    - Single, where one will do: up to 24 single changes are weighed before several are
      combined. Columns that must change together, such as a one-hot set, count as one.
    - Sustained: a number must also alter the prediction at the end of its range, which
      passes over most of a tree's bumps.
    - Stable: changes fall into four sizes. The smallest that is found wins, and among
      equals the first column. A number's size is its shift in percentile, or in halves of
      the range from the 10th percentile to the 90th if that is more. A category's is the
      rarity of its new value.
    - Free of needless parts: each is undone in turn while the prediction stays changed, for
      up to 64 parts.

    A confidence that does not search, such as `SoftmaxResponse`, has a change only if the
    classifier has an `explainer`. If past outcomes sent the row to review, `text` gives
    those as the reason, and the change is in `changes`, the figure and the page.

    Factors compare each value with a typical row's, and cost no query. A changed column has
    none. A number is called low or high in the lowest or the highest quarter of the rows of
    `fit`. A factor from past outcomes is left out if the outcomes of the rows with that
    value do not bear it out.

    Figures need an installed font for the script of your text, such as Noto Sans CJK.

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
        self._facts = facts
        self._variants = variants
        self._position = position
        self._calibration_scores = calibration_scores
        self.prediction = facts.prediction
        self.accepted = facts.accepted
        self.confidence = facts.confidence
        self.threshold = facts.threshold
        self.counterfactual_label = facts.counterfactual_label

    @property
    def row(self) -> Table | None:
        """The row's own values, as a one-row table. None if it was saved in format 1."""
        if not self._details:
            return None
        return take_rows(self._details.rows, np.array([self._position]))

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

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> queue = clf.fit(X).triage(X, capacity=3).queue
        >>> figure = queue[0].plot()
        """
        from ._figure import draw

        return draw(self._facts, self._calibration_scores, fig)

    def __getstate__(self) -> dict[str, Any]:
        """Save only this row of the shared tables, which puts it at position 0."""
        variants, details = packed_rows([self])
        one_row = {"_variants": variants, "_details": to_plain(details), "_position": 0}
        return super().__getstate__() | one_row

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._variants, self._details = unpacked_rows(self._variants, self._details)

    def __repr__(self) -> str:
        return f"Explanation({self.text})"

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return render_card(entry_of(self, columns=None))


def entry_of(item: Explanation, columns: Sequence[int] | None) -> Entry:
    """Return what a page shows of one row: its facts, and its values as text.

    `columns` has the positions of the values to show, or is None for all. In free text, the
    words that the reason rests on are marked.
    """
    details = item._details
    if not details:
        return Entry(item._facts, values=[], is_text=False)
    row_values = details.values[item._position]
    words = item._facts.words or ()
    shown_values = []
    is_text = False
    positions = range(len(row_values)) if columns is None else columns
    for j in positions:
        value = row_values[j]
        text = value if isinstance(value, str) else show_value(value, digits=6)
        column_words = [word for word in words if word.feature == details.features[j]]
        column_name = details.labels[j]  # as people read it
        shown_values.append((column_name, marked(text, column_words, item._facts)))
        is_text |= bool(column_words)
    return Entry(item._facts, shown_values, is_text)


def shown_positions(
    items: Sequence[Explanation], columns: Iterable[Hashable] | None
) -> list[int] | None:
    """Return the positions of the `columns` that a page should show, or None for all."""
    if columns is None or not (items and items[0]._details):
        return None
    allowed = items[0]._details.features  # every column that is not protected
    names = [columns] if isinstance(columns, str) else list(columns)
    unknown = [name for name in names if name not in allowed]
    if unknown:
        raise ValueError(
            f"columns names the unknown or protected {unknown}. "
            f"Choose among {allowed[:50]}."
        )
    return [allowed.index(name) for name in names]


def columns_shown(items: Sequence[Explanation]) -> list[Hashable]:
    """Return the columns that a reviewer may see: those of fit that are not protected."""
    return items[0]._details.features if items and items[0]._details else []


def classes_of(items: Sequence[Explanation]) -> list[Any]:
    """Return the model's classes.

    The oldest files do not record them. The result is then the labels that the items name.
    """
    if items and items[0]._details:
        return items[0]._details.classes
    labels = {
        label for item in items for label in (item.prediction, item.counterfactual_label)
    }
    return sorted(labels - {None})


def packed_rows(items: Sequence[Explanation]) -> tuple[Any, Details | None]:
    """Return the shared variants and details, cut down to these items' rows, for saving.

    The tables become plain values, which any release of pandas can open. Row i of the
    result is that of `items[i]`. Either part is None if the items have none.
    """
    variants = items[0]._variants
    details = items[0]._details
    positions = np.array([item._position for item in items])

    def pack(table: Table) -> Any:
        return pack_table(take_rows(table, positions), trimmed=True)

    packed_variants = None if variants is None else pack(variants)
    if details is None:
        return packed_variants, None
    packed_details = details._replace(
        rows=pack(details.rows),
        values=details.values[positions],
        weights=details.weights[positions],
    )
    return packed_variants, packed_details


def unpacked_rows(variants: Any, details: Details | None) -> tuple[Table, Details | None]:
    """Undo `packed_rows`: turn the plain values in both parts back into tables."""
    unpacked_variants = unpack_table(variants)
    if details is None:
        return unpacked_variants, None
    return unpacked_variants, details._replace(rows=unpack_table(details.rows))


def change_table(items: Sequence[Explanation]) -> pd.DataFrame:
    """Return a table with a line for each changed column of each explained row."""
    records = [
        (item._facts.row, change.feature, change.value, change.counterfactual, change.share)
        for item in items
        for change in item._facts.changes
    ]
    return _long_table(records, ("feature", "value", "counterfactual", "share"))


def factor_table(items: Sequence[Explanation]) -> pd.DataFrame:
    """Return every factor of every row, the largest first within a row."""
    records = []
    for item in items:
        records += [
            (item._facts.row, word.feature, word.text, word.weight)
            for word in item._facts.words or ()
        ]
        details = item._details
        if details:
            values = details.values[item._position]
            weights = details.weights[item._position]
            # A column with a weight of zero is no factor. Those sort last, and are cut off.
            largest_first = np.argsort(-np.abs(weights), kind="stable")
            order = largest_first[: np.count_nonzero(weights)]
            records += [
                (item._facts.row, details.features[j], values[j], weights[j]) for j in order
            ]
    return _long_table(records, ("feature", "value", "weight"))


def counterfactual_table(items: Sequence[Explanation]) -> Table | None:
    """Return the counterfactuals of the items that have one, or None if none was sought.

    The items must come from one table.
    """
    if not items or items[0]._variants is None:
        return None
    positions = [item._position for item in items if item._facts.changes]
    return take_rows(items[0]._variants, np.array(positions, int))


def _long_table(records: list[tuple[Any, ...]], columns: Sequence[str]) -> pd.DataFrame:
    """Return the records as a table, with a `row` column before `columns`.

    The last column holds floats. The other `columns` keep each value's own type, since
    their values come from different columns of X.
    """
    table = pd.DataFrame(records, columns=["row", *columns], dtype=object)
    table = table.astype({columns[-1]: float})
    return table.assign(row=table["row"].infer_objects())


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

    # Which classifier made these, for a ledger. It stays blank unless `triage` sets it.
    _origin = Origin(Terms(digest="", classes=[]))

    def __init__(
        self, items: list[Explanation], decisions: Table, no_rows: Table = None
    ) -> None:
        self._no_rows = no_rows  # X, emptied
        self._items = items
        self._decisions = decisions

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
        """Return the explanations of the rows that get no answer.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> len(clf.fit(X).explain(pd.DataFrame({"age": [50, 90]})).rejected())
        1
        """
        return self._take(np.flatnonzero([not item.accepted for item in self]))

    def to_frame(self) -> Table:
        """Return the table of `decide`, with a `reason` column.

        It shows the predictions of spot checks. Give reviewers `Ledger.pending` instead.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> queue = clf.fit(X).triage(X, capacity=3).queue
        >>> queue.to_frame().columns[-1]
        'reason'
        """
        reasons = np.array([item.text for item in self], dtype=object)
        return with_column(self._decisions, "reason", reasons)

    def to_html(
        self,
        path: FilePath | None = None,
        *,
        columns: ColumnNames = None,
        title: str | None = None,
        details: PageDetails = None,
        labels: Iterable[Label] | None = None,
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
        labels : list, default=None
            More verdicts to offer beside the classes, such as a new kind of ticket. A
            ledger takes them after `add_labels`.

        Returns
        -------
        str or None

        Notes
        -----
        The page follows the reader's light or dark theme. Its URL holds the row's ID and
        the filters, so a link opens the same person in a page that is made again. A
        printout, or a browser without script, gets every row, and no spot check's
        prediction. That prediction is in the file's source all the same.

        The search matches part of an ID, and whole words of a value or a note, as in
        "sex=Female". With over ten labels, each has a number of two digits or more, and a
        box finds it by name.

        Verdicts are saved in the browser. In Firefox they belong to the file's path, and in
        Chromium any local page can read them. The page never clears them, so on a shared
        computer, clear the browser's data after the export. A verdict keeps the name under
        which it was given, until someone presses "Sign".

        The export has the rows with a verdict or a note. A verdict that was exported and
        then undone gets a line that withdraws it.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> queue = clf.fit(X).triage(X, capacity=3).queue
        >>> "Ages to check" in queue.to_html(title="Ages to check")
        True
        """
        if len(set(self._ids)) < len(self):
            warn(
                "The index repeats among these rows, so exported verdicts could not be "
                "told apart. Give X a unique index, such as an ID or "
                "X.reset_index(drop=True)."
            )
        entries = self._entries(shown_positions(self, columns))
        classes = classes_of(self)
        more_labels = new_labels(labels, known=classes)
        page = render_review(entries, classes, more_labels, title, details, self._batch)
        return deliver(page, path)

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

        Notes
        -----
        A MultiIndex gives the columns `row_0`, `row_1` and so on. The page puts an
        apostrophe before text that starts like a formula, and this removes it.

        The file may have been through a spreadsheet, if it was saved as CSV in UTF-8. An ID
        that has lost its leading zeros, or a date that was rewritten, is matched if just
        one row fits it. Otherwise the file is refused, with the cause.

        Examples
        --------
        >>> import io
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> queue = clf.fit(X).triage(X, capacity=3).queue
        >>> export = io.StringIO(f"row,verdict\\n{queue.to_frame().index[0]},True")
        >>> queue.read_verdicts(export)["verdict"].tolist()
        [True]
        """
        ids = self._ids
        is_pandas = isinstance(self._decisions, pd.DataFrame)
        index = self._decisions.index if is_pandas else pd.Index(ids)
        features = names_of(self[0].row) if len(self) else []
        # The names in the decided tables help to find the IDs, if `path` is a DataFrame.
        recorded = Recorded(
            levels=[tuple(index.names)],
            features=features,
            decisions=list(self._decisions.columns),
        )
        table = read_export(path, recorded)
        # `read_export` adds two columns that describe the whole file, and are removed here.
        may_be_line_numbers = table.pop("n_numbered").any()
        is_intact = table.pop("is_intact").all()  # no ID can have lost its leading zeros
        if may_be_line_numbers:
            # The given IDs may be mere line numbers. They pass only if the queue's own are
            # unnamed integers too, of any size: the length of its batch is not known here.
            check_line_numbers(n_lines=np.inf, ids=index, n_rows=np.inf)
        queued_rows = [
            Row(row_text(row_id), is_queued=True, place=position)
            for position, row_id in enumerate(ids)
        ]
        if len({row.text for row in queued_rows}) < len(queued_rows):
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
        exported_ids = table.pop("row").tolist()
        # `all_matched` raises if any line fits no single row, or no class.
        matches = match_rows(exported_ids, queued_rows, is_intact, where="this queue")
        positions = all_matched(matches)
        labels = all_matched(read_labels_of(table["verdict"], classes_of(self)))
        # A spreadsheet may have rewritten the batch's name, so restore its spelling.
        batch_names = table["batch"].mask(table["batch"] != "", self._batch)
        verdicts = pd.Series(labels, table.index, dtype=object)
        return table.assign(verdict=verdicts, batch=batch_names).set_axis(index[positions])

    @property
    def _batch(self) -> str:
        """The batch's name, or "" if it has none."""
        if not len(self) or "batch" not in self._decisions.columns:
            return ""
        first_cell = next(iter(self._decisions["batch"]))  # all rows are of one batch
        return batch_name(first_cell)

    def _entries(self, columns: list[int] | None) -> list[Entry]:
        """Return what a page shows of each row, in the page's order."""
        if "p_value" in self._decisions.columns:
            p_values = np.asarray(self._decisions["p_value"])
        else:
            p_values = np.zeros(len(self))  # all tie, so the confidence orders the rows
        order = in_page_order([item._facts for item in self], p_values)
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
        """Return a copy in which item i has the ID of the row `positions[i]` of X.

        This restores the user's own index, where a Pipeline has transformed the rows.
        """
        index = index_of(X)[positions]
        other = copy.copy(self)
        other._items = list(map(copy.copy, self))
        for item, row in zip(other, index, strict=True):
            item._facts = item._facts._replace(row=row)
        other._decisions = with_index(self._decisions, X, index)
        return other

    def __getstate__(self) -> dict[str, Any]:
        """Save what the items share once, and nothing of rows that a slice has left out."""
        shared = None
        if self._items:
            variants, details = packed_rows(self)
            shared = variants, details, self[0]._calibration_scores
        return super().__getstate__() | {
            "_items": to_plain([item._facts for item in self]),
            "_shared": to_plain(shared),
            "_decisions": pack_table(self._decisions, trimmed=True),
            "_no_rows": pack_table(self._no_rows, trimmed=True),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._decisions = unpack_table(self._decisions)
        self._no_rows = unpack_table(self._no_rows)
        shared = vars(self).pop("_shared")  # None if there are no items
        if shared:
            packed_variants, packed_details, scores = shared
            variants, details = unpacked_rows(packed_variants, packed_details)
            # Until here, `_items` holds only the facts of each row, as they were saved.
            self._items = [
                Explanation(facts, variants, position, scores, details)
                for position, facts in enumerate(vars(self)["_items"])
            ]

    def __repr__(self) -> str:
        return f"Explanations({len(self)} rows, {len(self.rejected())} rejected)"

    def _repr_html_(self) -> str:
        return render_preview(self._entries(columns=None), _ROWS_IN_NOTEBOOK)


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
