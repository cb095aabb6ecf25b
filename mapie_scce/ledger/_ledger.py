"""The ledger's public face."""

import contextlib
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sqlalchemy as sa

from .._table._containers import as_table, count_rows, refuse_sparse, text_form_of
from .._table._plain import from_json, in_container, to_json
from .._utils._checks import warn
from .._utils._labels import as_series
from .._utils._types import BatchName, FilePath, Table
from ..explanation._explanations import Triage
from ..explanation._facts import show_value
from ..explanation._verdicts import Export, read_export
from ._batches import (
    Contents,
    Standing,
    StoredBatch,
    id_key,
    join_tables,
    now,
    since as batches_since,
)
from ._database import BATCHES, DECISIONS, ENTRIES, HEAD, Database
from ._entries import batch_named, outcome_entries, store, verdict_entries
from ._erasing import erase, find_person

_EVENT_COLUMNS = ["time", "batch", "event", "label", "by", "text"]


class News(NamedTuple):
    """The batches that are new or have new labels, and the mark to ask from next time."""

    batches: list[StoredBatch]
    marks: dict[str, int]  # a revision, by the identity of its ledger
    is_empty: bool  # the ledger has no batch at all


class Ledger:
    """A record of what was decided, why, who overruled it, and what came of it.

    A row's ID is its index. Each call is one transaction, and repeating it changes nothing.
    Nothing is overwritten, except by `forget`: a correction is a later entry.

    Parameters
    ----------
    storage : path or SQLAlchemy URL
        A path gives an SQLite file, which is made if there is none. A URL, such as
        "postgresql+psycopg://user@host/database", gives a server that machines can share.
        A password in it is never shown or pickled.

    See Also
    --------
    Monitor : Its `sync` reads a ledger.

    Examples
    --------
    >>> import tempfile
    >>> import pandas as pd
    >>> import mapie_scce as ms
    >>> X = pd.DataFrame({"income": range(100)}, [f"APP-{i}" for i in range(100)])
    >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["income"] > 50).fit(X)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ledger = ms.Ledger(f"{folder}/lending.db")
    ...     ledger.record(X, clf.triage(X, batch="2027-03-03"), model="v7")
    ...     ledger.add_outcomes(pd.Series({"APP-99": False}))
    ...     ledger.lookup("APP-99")[["batch", "event", "label"]]
            batch     event  label
    0  2027-03-03  decision   True
    1  2027-03-03   outcome  False
    """

    def __init__(self, storage: FilePath | sa.URL) -> None:
        self._database = Database(storage)

    def record(self, X: Table, triage: Triage, *, model: str | None = None) -> None:
        """Store a named batch: its rows, every decision, and the reasons of its queue.

        Parameters
        ----------
        X : table
            The batch, with a unique index.
        triage : Triage
            What `triage(X, batch=...)` returned. Other contents under a name that has been
            used are refused.
        model : str, default=None
            Your name for the model, such as its version. The time and a digest of the
            classifier are stored too.
        """
        if not isinstance(triage, Triage):
            raise TypeError(f"Pass what triage returned; got a {type(triage).__name__}.")
        X, text_form = as_table(X, empty_allowed=True), text_form_of(X)
        if count_rows(X) == len(triage.decisions) == 0:
            return
        refuse_sparse(X)
        contents, model_text = Contents.of(X, text_form, triage), to_json(model)
        self._database.check_ids(contents.ids)
        digest = contents.digest(model_text)
        with self._database.writing() as (connection, revision):
            for earlier in StoredBatch.where(connection, BATCHES.c.name == contents.name):
                if earlier.record.contents != digest:
                    raise ValueError(
                        f"The batch {earlier.name!r} was recorded with other rows, "
                        "decisions or model, and nothing is overwritten. Give this one "
                        "another name."
                    )
                return
            batch = {
                "name": contents.name,
                "time": now(),
                "model": model_text,
                "classifier": triage.queue._origin.digest,
                "contents": digest,
                "layout": contents.layout,
                "revision": revision,
            }
            connection.execute(BATCHES.insert(), batch)
            named = sa.select(BATCHES.c.id).where(BATCHES.c.name == contents.name)
            batch_id = connection.execute(named).scalar_one()
            connection.execute(DECISIONS.insert(), contents.rows(batch_id))
            connection.commit()

    def add_verdicts(
        self, source: Export | Iterable[Export], *, reviewer: str | None = None
    ) -> None:
        """Store reviewers' verdicts and notes.

        A reviewer's latest verdict on a row stands. Where reviewers disagree, the row is
        disputed, and has no verdict.

        Parameters
        ----------
        source : path, open file, DataFrame, or a list of those
            What the review page exported. A table needs `row` and `verdict`, and may have
            `note`, `batch`, `reviewer` and `time`. Its index can serve as `row`.
        reviewer : str, default=None
            The reviewer of the lines that name none.
        """
        is_one = (
            isinstance(source, str | pd.DataFrame)
            or hasattr(source, "read")
            or not isinstance(source, Iterable)
        )
        sources: Any = [source] if is_one else source
        if tables := list(map(read_export, sources)):
            table = pd.concat(tables, ignore_index=True)
            table.loc[table["reviewer"] == "", "reviewer"] = reviewer or ""
            with self._database.writing() as (connection, revision):
                store(connection, verdict_entries(connection, table), revision)

    def add_outcomes(self, y: pd.Series, *, batch: BatchName | None = None) -> None:
        """Store true labels, of any batches and in any order.

        Parameters
        ----------
        y : Series
            The outcomes by ID, missing where unknown. If an ID is unknown, nothing is
            stored.
        batch : str, date or timestamp, default=None
            The batch that they are of. It is needed for an ID that is in several.
        """
        if not isinstance(y := as_series(y), pd.Series):
            raise TypeError(
                "y must be a pandas Series whose index is the IDs; got a "
                f"{type(y).__name__}. Pass pd.Series(y, index=X.index)."
            )
        with self._database.writing() as (connection, revision):
            store(connection, outcome_entries(connection, y, batch), revision)

    def lookup(self, id: Hashable) -> pd.DataFrame:
        """Return one ID's history, oldest first. It is empty for an unknown ID.

        Parameters
        ----------
        id : index value
            In the type that X had. For a MultiIndex, a tuple.

        Returns
        -------
        DataFrame
            `time` in UTC; `batch`; `event`, which is "decision", "verdict" or "outcome";
            `label`; `by`, the model or the reviewer; and `text`, the reason or the note.
        """
        with self._database.reading() as connection:
            query = DECISIONS.select().where(DECISIONS.c.row_id == id_key(id))
            rows = connection.execute(query.order_by(DECISIONS.c.batch)).all()
            events = [event for row in rows for event in _events(connection, row)]
        events.sort(key=lambda event: event[0])
        table = pd.DataFrame(
            [event[1:] for event in events], columns=_EVENT_COLUMNS, dtype=object
        )
        return table.assign(time=pd.to_datetime(table["time"], utc=True))

    def to_frame(self, *, since: BatchName | None = None) -> pd.DataFrame:
        """Return one row per decision, indexed by ID.

        Parameters
        ----------
        since : str, date or timestamp, default=None
            The first date, or the name of the first batch. A batch's date is its name if
            that is one, and otherwise when it was recorded.

        Returns
        -------
        DataFrame
            The columns of the decisions, then `model`, `reason`, `verdict`, `disputed` and
            `outcome`. A verdict or an outcome is None where there is none.
        """
        with self._database.reading() as connection:
            tables = [
                _frame(batch)
                for batch in batches_since(StoredBatch.where(connection), since)
            ]
        added = ["model", "reason", *Standing._fields]
        table = (
            join_tables(tables)
            if tables
            else pd.DataFrame(columns=["prediction", "accepted", "batch", *added])
        )
        return table[[*table.columns.drop(added), *added]]

    def training_data(self, *, since: BatchName | None = None) -> tuple[Table, pd.Series]:
        """Return the recorded rows and their labels, for `fit`.

        Parameters
        ----------
        since : str, date or timestamp, default=None
            As for `to_frame`.

        Returns
        -------
        X : table
            In the table type and dtypes in which it was recorded.
        y : Series
            The outcome, else the verdict, else None.
        """
        with self._database.reading() as connection:
            if not (batches := batches_since(StoredBatch.where(connection), since)):
                raise ValueError(
                    "The ledger has no such batch. Record one, or change since."
                )
            X = join_tables(batch.rows() for batch in batches)
            y = np.concatenate([batch.standing().truth[batch.kept] for batch in batches])
        labels = pd.Series(y, X.index, dtype=object)
        if not labels.hasnans:
            labels = labels.infer_objects()
        return in_container(X, batches[-1].layout["rows"]), labels

    def forget(self, ids: Iterable[Hashable], *, batch: BatchName | None = None) -> None:
        """Erase these people's IDs, values, reasons and notes, and all that reveals them.

        Their predictions, verdicts and outcomes stay without a name, at the end of their
        batch, so that the counts do. Their cause becomes "forgotten".

        Parameters
        ----------
        ids : list of index values
            The IDs. One that is unknown, or already forgotten, draws a warning.
        batch : str, date or timestamp, default=None
            The one batch to erase them from; by default, all. It is needed where batches
            are numbered from 0, since 7 is then another person in each.
        """
        people: list[Any] = list(ids) if pd.api.types.is_list_like(ids) else [ids]
        with self._database.writing() as (connection, _):
            scope = None if batch is None else batch_named(connection, batch)
            if isinstance(ids, tuple) and find_person(connection, ids, scope):
                people = [ids]  # one ID of a MultiIndex
            found = {row: find_person(connection, row, scope) for row in people}
            erase(connection, sorted({place for row in people for place in found[row]}))
            connection.commit()
        self._database.compact()
        if unknown := [row for row in people if not found[row]]:
            warn(
                f"The ledger does not hold {len(unknown)} of these IDs, such as "
                f"{unknown[:5]}. Either they are forgotten already, or they are not in the "
                "type that X had."
            )

    @contextlib.contextmanager
    def _news(self, marks: dict[str, int]) -> Iterator[News]:
        """Hand the monitor what has changed since its `marks`."""
        identity = self._database.identity
        with self._database.reading() as connection:
            revision = connection.execute(sa.select(HEAD.c.revision)).scalar_one()
            batches = StoredBatch.where(
                connection, BATCHES.c.revision > marks.get(identity, 0)
            )
            is_empty = connection.execute(sa.select(BATCHES.c.id).limit(1)).first() is None
            yield News(batches, marks | {identity: revision}, is_empty)

    def __repr__(self) -> str:
        return f"Ledger({self._database.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        database = self._database
        is_path = database.is_file and not database.public_url.query
        return Ledger, (database.name if is_path else str(database.public_url),)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Ledger":
        return self  # a copy would be the same ledger, but for its password


def _frame(batch: StoredBatch) -> pd.DataFrame:
    """Return one batch's part of `to_frame`."""
    table = batch.decisions().assign(
        model=from_json(batch.record.model), reason=batch.reasons()
    )
    for name, values in batch.standing()._asdict().items():
        table[name] = pd.Series(values, table.index, values.dtype)
    return table


def _events(connection: sa.Connection, row: sa.Row) -> Iterator[tuple[Any, ...]]:
    """Yield what happened to one decided row: a time to sort by, then `_EVENT_COLUMNS`."""
    (batch,) = StoredBatch.where(connection, BATCHES.c.id == row.batch)
    label = from_json(row.decision)[batch.layout["decisions"]["names"].index("prediction")]
    text = from_json(row.reason) or f"Answer: {show_value(label)}."
    time, model = batch.record.time, from_json(batch.record.model)
    yield time, time, batch.name, "decision", label, model, text
    query = ENTRIES.select().where(
        ENTRIES.c.batch == row.batch, ENTRIES.c.position == row.position
    )
    for entry in connection.execute(query.order_by(ENTRIES.c.time, ENTRIES.c.id)):
        label, by, note = map(from_json, (entry.label, entry.reviewer, entry.note))
        # A verdict may be older than the record of its batch, but it follows the decision.
        yield (
            max(entry.time, time),
            entry.time,
            batch.name,
            entry.event,
            label,
            by,
            note or "",
        )
