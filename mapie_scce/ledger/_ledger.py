"""The public `Ledger`, and the views of it that the monitor and the audit read.

- A batch stands unless it was voided.
- An entry is one stored verdict or outcome.
- A batch's layout describes the columns, dtypes and table type in which it was recorded.
- A classifier's terms are its promises, with the counts needed to judge them.
- A revision is a counter that every write raises. A batch has that of its last change.
- A stored batch's `record` is its row in the database. `record.void` is the time at which
  it was voided, or None, and the batch's own `void` is a sentence on that, or "".

Loops go through `each(batches)`, which frees what was read of one batch before the next.
"""

import contextlib
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sqlalchemy as sa

from .._evidence._findings import finding_table, judge
from .._saving._parts import to_plain
from .._table._containers import as_table, count_rows, refuse_sparse, text_form_of
from .._table._plain import as_key, from_lines, in_container, to_json
from .._utils._checks import check_share, warn
from .._utils._dates import now
from .._utils._labels import HOLDS_VERDICTS, new_labels
from .._utils._types import BatchName, FilePath, Label, Table
from ..explanation._explanations import Triage
from ..explanation._verdicts import Export, as_exported, read_export
from ._batches import (
    FINAL,
    Contents,
    Standing,
    StoredBatch,
    between,
    each,
    join_renamed,
    join_tables,
)
from ._counting import count_stored
from ._database import (
    BATCHES,
    CLASSIFIERS,
    DECISIONS,
    ENTRIES,
    ERASURES,
    PENDING,
    VOIDS,
    Database,
    known_labels,
    store_labels,
)
from ._entries import (
    batches_named,
    outcome_entries,
    read_outcomes,
    recorded_names,
    store,
    verdict_entries,
)
from ._erasing import erase, find_person
from ._pending import note_pending, pending_table
from ._summaries import classifier_table, decisions_on, events_of, reviewer_table

_EVENT_COLUMNS = ["time", "batch", "event", "label", "by", "text", "classifier"]


class Snapshot(NamedTuple):
    """One state of a ledger, for a monitor."""

    identity: str
    batches: list[StoredBatch]  # voided ones too
    mark: str  # identifies the latest entry; the monitor passes it back on its next visit
    # Whether the entry of the previous mark is still there. If so, the ledger has only
    # grown, and a batch with an unchanged revision need not be read again.
    is_continued: bool
    connection: sa.Connection

    @property
    def n_erased(self) -> int:
        """How many rows have been forgotten."""
        query = sa.select(sa.func.sum(ERASURES.c.n_rows))
        return int(self.connection.execute(query).scalar() or 0)


class Period(NamedTuple):
    """The batches of a period, with all earlier ones. Voided batches are left out."""

    batches: list[StoredBatch]  # by date
    is_chosen: list[bool]  # for each batch, whether it lies within the period
    notes: list[str]  # a sentence per void and erasure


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

    Notes
    -----
    It holds plain data, and no pickle. It holds your rows too, protected columns included.
    PostgreSQL needs the `postgres` extra. pgbouncer in transaction mode and logical
    replication both work. When a release adds tables, each role gets the rights that it
    had.

    `pd.read_csv` numbers a file's lines from 0, and those numbers are no IDs. So pass whole
    tables, and give the index of X a name: nothing can tell nameless integers from line
    numbers.

    Examples
    --------
    >>> import pandas as pd
    >>> import mapie_scce as ms
    >>> X = pd.DataFrame({"income": range(100)}, [f"APP-{i}" for i in range(100)])
    >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["income"] > 50).fit(X)
    >>> from tempfile import mkdtemp
    >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
    >>> ledger.record(X, clf.triage(X, batch="2027-03-03"), model="v7")
    >>> ledger.add_outcomes(pd.Series({"APP-99": False}))
    >>> ledger.lookup("APP-99")[["batch", "event", "label"]]
            batch     event  label
    0  2027-03-03  decision   True
    1  2027-03-03   outcome  False
    """

    def __init__(self, storage: FilePath | sa.URL) -> None:
        self._database = Database(storage, _fill_new_tables)

    def record(self, X: Table, triage: Triage, *, model: str | None = None) -> None:
        """Store a named batch: its rows, every decision, and the reasons of its queue.

        Parameters
        ----------
        X : table
            The table that `triage` got, with a unique index. It may have more columns.
        triage : Triage
            What `triage(X, batch=...)` returned. Other contents under a name that has been
            used are refused.
        model : str, default=None
            Your name for the model, such as its version. The time is stored too, and once
            for each classifier its digest, its rule and its promises.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> from tempfile import mkdtemp
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.fit(X).triage(X, batch="2027-03-03"), model="v7")
        >>> len(ledger.to_frame())
        100
        """
        if not isinstance(triage, Triage):
            raise TypeError(f"Pass what triage returned; got a {type(triage).__name__}.")
        # X may be a plain sequence of texts. Note its type, to give it back in that type.
        text_form = text_form_of(X)
        X = as_table(X, empty_allowed=True)
        if count_rows(X) == len(triage.decisions) == 0:
            return
        refuse_sparse(X)
        contents = Contents.of(X, text_form, triage)
        model_text = to_json(model)
        self._database.check_ids(contents.ids)
        digest = contents.digest(model_text)
        with self._database.writing() as (connection, revision):
            # Names are unique, so this finds at most one batch.
            for earlier in StoredBatch.where(connection, BATCHES.c.name == contents.name):
                if earlier.record.contents != digest:
                    raise ValueError(
                        f"The batch {earlier.name!r} was recorded with other rows, "
                        "decisions or model, and nothing is overwritten. Give this one "
                        "another name, or void the earlier one."
                    )
                return  # the same batch again, which changes nothing
            terms = triage.queue._origin.terms  # of the classifier that made the queue
            batch = {
                "name": contents.name,
                "time": now(),
                "model": model_text,
                "classifier": terms.digest,
                "contents": digest,
                "layout": contents.layout,
                "revision": revision,
            }
            connection.execute(BATCHES.insert(), batch)
            (stored,) = StoredBatch.where(connection, BATCHES.c.name == contents.name)
            connection.execute(DECISIONS.insert(), contents.rows(stored.record.id))
            # Store a classifier's terms with its first batch. Terms with no rule tell
            # no more than the batch's own digest and classes.
            if terms.rule and not stored.record.terms:
                row = {"digest": terms.digest, "terms": to_json(to_plain(terms))}
                connection.execute(CLASSIFIERS.insert(), row)
            store_labels(connection, stored.layout["classes"])
            note_pending(stored)  # lists its queued rows as awaiting a verdict
            connection.commit()

    def add_verdicts(
        self,
        source: Export | Iterable[Export],
        *,
        reviewer: str | None = None,
        unmatched: str = "raise",
        final: bool = False,
    ) -> pd.DataFrame | None:
        """Store reviewers' verdicts and notes.

        A reviewer's latest verdict on a row stands. Where reviewers disagree, the row is
        disputed, and has no verdict until it gets a final one.

        Parameters
        ----------
        source : path, open file, DataFrame, or a list of those
            What the review page exported. A table needs `row` and `verdict`, and may have
            `note`, `batch`, `reviewer` and `time`. Without `row`, its IDs are found as
            in `add_outcomes`.
        reviewer : str, default=None
            The reviewer of the lines that name none.
        unmatched : {"raise", "skip"}, default="raise"
            As for `add_outcomes`.
        final : bool, default=False
            These verdicts overrule all others on their rows, except later final ones.

        Returns
        -------
        DataFrame or None
            With "skip", the lines that were not stored, each with its `cause`.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"income": range(100)}, [f"APP-{i}" for i in range(100)])
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["income"] > 50).fit(X)
        >>> verdicts = pd.DataFrame({"verdict": [False, True]}, ["APP-51", "APP-777"])
        >>> from tempfile import mkdtemp
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.triage(X, batch="2027-03-03"))
        >>> left = ledger.add_verdicts(verdicts, reviewer="desk 1", unmatched="skip")
        >>> print(ledger.to_frame().loc["APP-51", "verdict"])
        False
        >>> left[["row", "cause"]]
               row       cause
        1  APP-777  unknown ID
        """
        # A text, a DataFrame and an open file are iterable too, yet each is one source.
        is_one = (
            isinstance(source, str | pd.DataFrame)
            or hasattr(source, "read")
            or not isinstance(source, Iterable)
        )
        sources: Any = [source] if is_one else source
        # An empty list is read as one empty table, since `pd.concat` needs at least one.
        sources = list(sources) or [pd.DataFrame({"verdict": []})]
        with self._database.reading() as connection:
            recorded = recorded_names(connection)  # they help to find the column of IDs

        exports = [read_export(source, recorded) for source in sources]
        table = pd.concat(exports, ignore_index=True)
        table.loc[table["reviewer"] == "", "reviewer"] = reviewer or ""
        # Drop the blank lines. One with only a time stays: it withdraws an earlier verdict.
        table = table[
            (table["verdict"] != "") | (table["note"] != "") | table["time"].notna()
        ]
        if any(not name.strip() for name in table["reviewer"]):
            raise ValueError(
                "Some verdicts name no reviewer, so nothing was stored. Pass reviewer=."
            )
        event = FINAL if final else "verdict"
        with self._database.writing() as (connection, revision):
            results = verdict_entries(connection, table, event)
            return store(connection, revision, as_exported(table), results, unmatched)

    def pending(self) -> pd.DataFrame:
        """Return the queued rows that still wait for a verdict, the oldest batch first.

        The table is made for reviewers, and for a spreadsheet. Add a column `verdict`, fill
        in some rows, and pass it to `add_verdicts`. A disputed row stays until it gets a
        final verdict.

        Returns
        -------
        DataFrame
            Indexed by ID: `batch`, the row's values, and `reason`. It has no protected
            column, and nothing of a spot check's prediction. Text that a spreadsheet would
            run as a formula has an apostrophe before it. A column of values whose name
            `add_verdicts` reads, such as `time`, is named "time (value)". A batch that was
            recorded in schema 2 or earlier shows no values.

        Notes
        -----
        With a MultiIndex, write the table by `to_excel(path, merge_cells=False)`.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> from tempfile import mkdtemp
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.fit(X).triage(X, capacity=5, batch="2027-03-03"))
        >>> ledger.add_verdicts(ledger.pending()[:2].assign(verdict=True), reviewer="desk")
        >>> len(ledger.pending())
        3
        """
        with self._database.reading() as connection:
            return pending_table(connection)

    def add_outcomes(
        self,
        y: pd.Series | pd.DataFrame,
        *,
        batch: BatchName | None = None,
        unmatched: str = "raise",
        correct: bool = False,
    ) -> pd.DataFrame | None:
        """Store true labels, of any batches and in any order.

        Parameters
        ----------
        y : Series or DataFrame
            The outcomes by ID, missing where unknown. A DataFrame has the column
            `outcome`, and `batch` for people who are in several. Its IDs are its index.
            Where that has no name and holds integers, they are the column that is named as
            the index of X, or else `id`. Line numbers that may not be IDs are refused.
        batch : str, date or timestamp, default=None
            The batch of the outcomes that name none. It is needed for an ID that is in
            several, even if one of those was voided.
        unmatched : {"raise", "skip"}, default="raise"
            A line may have an unknown ID, batch or label, be of a voided batch, fit
            several rows, or bring back an outcome that was corrected. "raise" then stores
            nothing, and "skip" stores the other lines.
        correct : bool, default=False
            Store even an outcome that was corrected before, and take a missing value as
            withdrawing the row's outcome.

        Returns
        -------
        DataFrame or None
            With "skip", the lines that were not stored, each with its `cause`.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> from tempfile import mkdtemp
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.fit(X).triage(X, batch="2027-03-03"), model="v7")
        >>> left = ledger.add_outcomes(pd.Series({7: True, 777: True}), unmatched="skip")
        >>> left["cause"].item()
        'unknown ID'
        """
        with self._database.writing() as (connection, revision):
            table = read_outcomes(y, batch, recorded_names(connection))
            results = outcome_entries(connection, table, correct=correct)
            return store(connection, revision, table, results, unmatched)

    def add_labels(self, labels: Iterable[Label]) -> None:
        """Accept labels that no classifier knows yet, for any verdict or outcome.

        Parameters
        ----------
        labels : list
            The labels. One that differs from a known one only in its spelling is refused.

        Examples
        --------
        >>> from tempfile import mkdtemp
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.fit(X).triage(X, batch="2027-03-03"), model="v7")
        >>> ledger.add_labels(["unclear"])
        >>> ledger.add_outcomes(pd.Series({7: "unclear"}))
        """
        with self._database.writing() as (connection, _):
            unknown_labels = new_labels(labels, known=known_labels(connection))
            has_added = store_labels(connection, unknown_labels)
            if has_added:
                connection.commit()

    def void(self, batch: BatchName, *, reason: str) -> None:
        """Take back a bad batch, and free its name for a rerun.

        A voided batch no longer counts in any figure, or in the training data, and nor do
        its verdicts and outcomes. `lookup` and `inputs` still show it, and the monitor and
        the audit list it as voided.

        Parameters
        ----------
        batch : str, date or timestamp
            Its name.
        reason : str
            Why. The same name and reason again is a repeat, which leaves a rerun standing.
            Name nobody in it: the pages show it, and `forget` keeps it.

        Examples
        --------
        >>> from tempfile import mkdtemp
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.fit(X).triage(X, batch="2027-03-03"), model="v7")
        >>> ledger.void("2027-03-03", reason="a broken feed")
        >>> ledger.lookup(7)["event"].tolist()
        ['decision', 'void']
        """
        if not (isinstance(reason, str) and reason.strip()):
            raise ValueError(f"reason must be text that says why; got {reason!r}.")
        with self._database.writing() as (connection, revision):
            # Batches share a name only if all but the last were voided, and then rerun.
            *earlier, last = batches_named(connection, batch)
            if last.record.void:
                return
            if to_json(reason) in (voided.record.reason for voided in earlier):
                warn(
                    f"{last.name!r} was voided for this reason already, and its rerun "
                    "stands. To void that too, give another reason."
                )
                return
            row = {"batch": last.record.id, "time": now(), "reason": to_json(reason)}
            connection.execute(VOIDS.insert(), row)
            connection.execute(PENDING.delete().where(PENDING.c.batch == last.record.id))
            update = BATCHES.update().where(BATCHES.c.id == last.record.id)
            # Names are unique, so storing this one as [name, id] frees it for a rerun.
            name = to_json([last.name, last.record.id])
            connection.execute(update.values(name=name, revision=revision))
            connection.commit()

    def lookup(self, id: Hashable) -> pd.DataFrame:
        """Return one ID's history, oldest first. It is empty for an unknown ID.

        Parameters
        ----------
        id : index value
            In the type that X had. For a MultiIndex, a tuple.

        Returns
        -------
        DataFrame
            `time` in UTC; `batch`; `event`, which is "decision", "verdict", "final
            verdict", "outcome" or "void"; `label`; `by`, the model or the reviewer; `text`,
            the reason or the note; and `classifier`, the digest of the one that decided the
            batch.

        Examples
        --------
        >>> from tempfile import mkdtemp
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.fit(X).triage(X, batch="2027-03-03"), model="v7")
        >>> ledger.lookup(7)["event"].tolist()
        ['decision']
        """
        with self._database.reading() as connection:
            events = [
                event
                for batch, row in decisions_on(connection, id)
                for event in events_of(batch, row)
            ]
        # Each event is a time to sort by, followed by the `_EVENT_COLUMNS`.
        events.sort(key=lambda event: event[0])
        table = pd.DataFrame(
            [event[1:] for event in events], columns=_EVENT_COLUMNS, dtype=object
        )
        return table.assign(time=pd.to_datetime(table["time"], utc=True))

    def inputs(self, id: Hashable) -> Table:
        """Return one ID's rows as they were decided: one per decision in `lookup`.

        Parameters
        ----------
        id : index value
            As for `lookup`. An unknown or forgotten ID has no rows.

        Returns
        -------
        table
            In the table type and dtypes in which they were recorded.

        Examples
        --------
        >>> from tempfile import mkdtemp
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.fit(X).triage(X, batch="2027-03-03"), model="v7")
        >>> ledger.inputs(7)["age"].tolist()
        [7]
        """
        with self._database.reading() as connection:
            batches_and_rows = decisions_on(connection, id)
            if not batches_and_rows:
                return pd.DataFrame()
        # A row's `cells` are its values as JSON, of which `from_lines` makes a table.
        X = join_tables(
            from_lines([row.cells], batch.layout["rows"]) for batch, row in batches_and_rows
        )
        # The latest batch gives the names of the index, and the type of table.
        latest_batch, _ = batches_and_rows[-1]
        level_names = list(map(as_key, latest_batch.layout["index"]["levels"]))
        X.index = pd.Index([id] * len(X)).set_names(level_names)
        return in_container(X, latest_batch.layout["rows"])

    def classifiers(self) -> pd.DataFrame:
        """Return one row per classifier that has decided a batch, indexed by its digest.

        Returns
        -------
        DataFrame
            Your names for its `model`; its `rule`; the `coverage` and the `error_bound`
            that it promised, or NaN; and its `first_batch` and `last_batch`.

        Examples
        --------
        >>> from tempfile import mkdtemp
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.fit(X).triage(X, batch="2027-03-03"), model="v7")
        >>> ledger.classifiers().loc[clf.digest_, "model"]
        'v7'
        """
        with self._database.reading() as connection:
            return classifier_table(StoredBatch.where(connection))

    def reviewers(self) -> pd.DataFrame:
        """Return one row per reviewer. A figure that nothing supports is NaN.

        Returns
        -------
        DataFrame
            `verdicts` is their number. `overruled` is the share of them that differ from
            the prediction. Most are on doubtful rows, so it is far above the monitor's
            figure, which is of the spot checks alone.
            `agreement` is how often another reviewer of the same row said
            the same. On the rows whose outcome is known, `accuracy` is the reviewer's, and
            `model_accuracy` the model's. Those rows are seldom a fair sample of the queue.
            Both are NaN if one kind of verdict, such as a refusal, hardly ever gets an
            outcome: the reviewer gave it 30 times or more, and its share of known outcomes
            is under a tenth of that of all their verdicts.

        Examples
        --------
        >>> from tempfile import mkdtemp
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.fit(X).triage(X, batch="2027-03-03"), model="v7")
        >>> ledger.add_verdicts(ledger.pending()[:2].assign(verdict=True), reviewer="desk")
        >>> ledger.reviewers()["verdicts"].to_dict()
        {'desk': 2}
        """
        with self._database.reading() as connection:
            return reviewer_table(each(StoredBatch.where(connection)))

    def to_frame(self, *, since: BatchName | None = None) -> pd.DataFrame:
        """Return one row per decision, indexed by ID.

        Parameters
        ----------
        since : str, date or timestamp, default=None
            The first date, or the name of the first batch. A batch's date is the one in its
            name, if that spells a year and a month, and otherwise when it was recorded. A
            name means the batch that is not voided.

        Returns
        -------
        DataFrame
            The columns of the decisions, then `classifier`, `model`, `reason`,
            `verdict`, `disputed` and `outcome`. A verdict or an outcome is None where there
            is none. Voided batches are left out.

        Examples
        --------
        >>> from tempfile import mkdtemp
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.fit(X).triage(X, batch="2027-03-03"), model="v7")
        >>> len(ledger.to_frame())
        100
        """
        with self._database.reading() as connection:
            tables = [
                batch.decisions().assign(
                    classifier=batch.record.classifier,
                    model=batch.model,
                    reason=batch.reasons(),
                )
                for batch in each(_standing(connection, since))
            ]
        # These columns go last. The fields of `Standing` are verdict, disputed and outcome.
        added = ["classifier", "model", "reason", *Standing._fields]
        table = (
            join_tables(tables)
            if tables
            else pd.DataFrame(columns=["prediction", "accepted", "batch", *added])
        )
        return table[[*table.columns.drop(added), *added]]

    def findings(
        self,
        since: BatchName | None = None,
        until: BatchName | None = None,
        *,
        trust_verdicts: bool = False,
        max_error: float | None = None,
    ) -> pd.DataFrame:
        """Judge each promise, for each classifier and for each of its months.

        No figure assumes anything about the outcomes that are missing. If every promise is
        kept, the chance that any is called broken is at most 5%.

        Parameters
        ----------
        since, until : str, date or timestamp, default=None
            The first and the last date, or the names of batches, as for `to_frame`.
        trust_verdicts : bool, default=False
            Let a reviewer's verdict stand in for a missing outcome.
        max_error : float in (0, 1), default=None
            Your own limit on the error of all answers. By default it is each classifier's
            bound. One that has none, or a clearly higher one, is held to the first level
            that was measured.

        Returns
        -------
        DataFrame
            `classifier` is a digest, and `month` is None for all of its batches together.
            `promise` is "coverage", "error" or "missed". `group` is then a group of `by`, a
            prediction or a true label, or None for all rows. Then come the `limit`, and the
            `value` with its `low` and `high` end. `state` is "broken" if the limit is
            missed by more than chance explains, in any month or run of batches. It is
            "held" if the evidence rules out a miss by over a third, and else "unclear".

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(1000)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 500, random_state=0)
        >>> from tempfile import mkdtemp
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.fit(X).triage(X, batch="2027-03-03"))
        >>> ledger.add_outcomes(X["age"] > 700)
        >>> found = ledger.findings(max_error=0.05)
        >>> found[found["group"].isna()].dropna(subset="month")["state"].tolist()
        ['held', 'broken']
        """
        if max_error is not None:
            check_share(max_error, "max_error")
        with self._period(since, until) as period:
            counted = [
                count_stored(b, b.decisions(), b.terms, trust_verdicts=trust_verdicts)
                for b in each(period.batches)
            ]
        judgement = judge(counted, max_error, period.is_chosen)
        return finding_table(judgement.findings)

    def training_data(
        self,
        *,
        since: BatchName | None = None,
        rename: Mapping[Hashable, Hashable] | None = None,
        trust_verdicts: bool = False,
    ) -> tuple[Table, pd.Series]:
        """Return the recorded rows and their labels, for `fit`.

        A column that only some batches have is missing in the others, with a warning.

        Parameters
        ----------
        since : str, date or timestamp, default=None
            As for `to_frame`.
        rename : dict, default=None
            From a column's old name to its new one.
        trust_verdicts : bool, default=False
            Let verdicts count as outcomes in an error bound or a certificate, as where
            reviewers define the truth.

        Returns
        -------
        X : table
            In the table type and dtypes in which it was recorded.
        y : Series
            The outcome, else the verdict, else None. If it holds an untrusted verdict, its
            `attrs` say so, and `fit` then learns from it but rests no bound on it. Slicing
            keeps `attrs`. After `pd.concat` or `to_numpy`, `fit` can no longer tell.

        Notes
        -----
        After a column was added, pass `since`. Otherwise the earlier rows have gaps in it,
        and the monitor comes to expect such gaps. To join y to other labels, use
        `Monitor.refit`, or copy its `attrs` to the result.

        Examples
        --------
        >>> from tempfile import mkdtemp
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.fit(X).triage(X, batch="2027-03-03"), model="v7")
        >>> ledger.add_outcomes(pd.Series({7: False}))
        >>> rows, labels = ledger.training_data()
        >>> len(rows), int(labels.count())
        (100, 1)
        """
        with self._database.reading() as connection:
            batches = _standing(connection, since)
            if not batches:
                raise _no_batch(self, since, until=None)
            tables = []
            truths = []
            n_verdicts = 0
            for batch in each(batches):
                # `kept` has the positions of the rows that were not forgotten. A row's
                # `truth` is its current outcome, or else its current verdict.
                current_labels = batch.standing()
                truth = current_labels.truth[batch.kept]
                outcome = current_labels.outcome[batch.kept]
                tables.append(batch.rows())
                truths.append(truth)
                is_verdict = pd.notna(truth) & pd.isna(outcome)
                n_verdicts += np.sum(is_verdict)
        X = join_renamed(tables, rename or {})
        labels = pd.Series(np.concatenate(truths), X.index, dtype=object)
        if not labels.hasnans:
            labels = labels.infer_objects()
        if n_verdicts and not trust_verdicts:
            labels.attrs[HOLDS_VERDICTS] = int(n_verdicts)
        # Give X the type of table, such as polars, in which the last batch was recorded.
        return in_container(X, batches[-1].layout["rows"]), labels

    def forget(
        self,
        ids: Iterable[Hashable],
        *,
        batch: BatchName | None = None,
        level: Hashable | None = None,
    ) -> None:
        """Erase these people's IDs, values, reasons and notes, and all that reveals them.

        Their predictions, verdicts and outcomes stay without a name, at the end of their
        batch, so that the counts do. Their cause becomes "forgotten". The date
        and the number of rows are noted, and the audit lists them.

        If the database cannot then rewrite its files, an error says what remains in them.
        A classifier that was fitted on these rows still holds them, so the monitor asks for
        a refit.

        Parameters
        ----------
        ids : list of index values
            The IDs. One that is unknown, or already forgotten, draws a warning.
        batch : str, date or timestamp, default=None
            The one batch to erase them from; by default, all. It is needed where batches
            are numbered from 0, since 7 is then another person in each.
        level : name or int, default=None
            For a MultiIndex, the level that `ids` are values of, such as the customer.

        Notes
        -----
        On PostgreSQL, rewriting the files takes the tables' owner, and no older transaction
        may be open. After an error, remove its cause and call `forget([])`. Replicas, the
        write-ahead log and old statistics can still hold values. For the statistics, run
        `VACUUM FULL pg_statistic`.

        Your reason for a `void` stays, so name nobody in it. If one person alone was
        forgotten in a batch, whoever knows who that was can find their outcome. A monitor's
        alarm may quote a column's typical value, which names nobody.

        The ledger does not see a fit. So the monitor takes a classifier to be as old as its
        `switch_to`, or its first batch if that is earlier.

        Examples
        --------
        >>> from tempfile import mkdtemp
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.fit(X).triage(X, batch="2027-03-03"), model="v7")
        >>> ledger.forget([7])
        >>> ledger.lookup(7).empty
        True
        """
        people: list[Any] = list(ids) if pd.api.types.is_list_like(ids) else [ids]
        with self._database.writing() as (connection, revision):
            everything = StoredBatch.where(connection, include_voided=True)
            batches = everything if batch is None else batches_named(connection, batch)
            # A tuple is one ID of a MultiIndex if a row has that ID, and else several IDs.
            if isinstance(ids, tuple) and find_person(connection, ids, batches):
                people = [ids]
            # A place locates one row, as the id of its batch and its position in that.
            places_of = {
                person: find_person(connection, person, batches, level) for person in people
            }
            places = sorted({place for person in people for place in places_of[person]})
            erase(connection, places, revision)
            connection.commit()
        self._database.compact()  # the database's files may still hold the erased values
        unknown = [person for person in people if not places_of[person]]
        if unknown:
            warn(
                f"The ledger does not hold {len(unknown)} of these IDs, such as "
                f"{unknown[:5]}. Either they are forgotten already, or they are not in the "
                "type that X had."
            )

    @contextlib.contextmanager
    def _snapshot(self, marks: Mapping[str, str]) -> Iterator[Snapshot]:
        """Yield one consistent state of the ledger, for a monitor to read.

        `marks` has the `Snapshot.mark` of the monitor's last visit to each ledger, by the
        ledger's identity.
        """
        identity = self._database.identity
        with self._database.reading() as connection:
            select_latest = sa.select(sa.func.max(ENTRIES.c.id))
            latest_id = connection.execute(select_latest).scalar() or 0
            # If the entry that was the latest at the last visit is gone or different, the
            # ledger may have been restored from a backup. The mark "0" stands for no entry.
            earlier_mark = marks.get(identity, "0")
            earlier_id = int(earlier_mark.split()[0])  # a mark begins with the entry's id
            is_continued = _mark(connection, earlier_id) == earlier_mark
            batches = StoredBatch.where(connection, include_voided=True)
            mark = _mark(connection, latest_id)
            yield Snapshot(identity, batches, mark, is_continued, connection)

    @contextlib.contextmanager
    def _period(self, since: BatchName | None, until: BatchName | None) -> Iterator[Period]:
        """Yield the batches of a period and those before it, for `findings` or an audit.

        The earlier batches are needed because they can set the limit on the error.
        """
        with self._database.reading() as connection:
            everything = StoredBatch.where(connection, include_voided=True)
            chosen = between(everything, since, until)
            void_notes = [batch.void for batch in chosen if batch.void]
            erasure_notes = [
                f"On {row.time[:10]}, personal data was erased from {row.n_rows:,} of the "
                "ledger's rows. They still count, with no ID and in no group."
                for row in connection.execute(ERASURES.select().order_by(ERASURES.c.id))
            ]
            up_to_end = between(everything, since=None, until=until)
            standing = [batch for batch in up_to_end if not batch.void]
            standing.sort(key=lambda batch: batch.date)
            in_period = set(chosen)
            is_chosen = [batch in in_period for batch in standing]
            if not any(is_chosen):
                raise _no_batch(self, since, until)
            yield Period(standing, is_chosen, notes=void_notes + erasure_notes)

    def __repr__(self) -> str:
        return f"Ledger({self._database.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the path, or the URL without its password."""
        database = self._database
        # A file that was opened with options in its URL needs that URL to keep them.
        is_path = database.is_file and not database.public_url.query
        return Ledger, (database.name if is_path else str(database.public_url),)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Ledger":
        # A copy through `__reduce__` would open the same database, and lack its password.
        return self


def _fill_new_tables(connection: sa.Connection) -> None:
    """Work out from the batches what a ledger of an earlier schema did not store."""
    for batch in each(StoredBatch.where(connection, include_voided=True)):
        store_labels(connection, batch.layout["classes"])
        note_pending(batch)  # lists the queued rows that still await a verdict


def _standing(connection: sa.Connection, since: BatchName | None) -> list[StoredBatch]:
    """Return the batches from `since` on that are not voided."""
    # Voided batches are read too, since `since` may be the name of one.
    batches = between(StoredBatch.where(connection, include_voided=True), since)
    return [batch for batch in batches if not batch.void]


def _mark(connection: sa.Connection, entry: int) -> str:
    """Return a text that identifies the entry with this id: its id, batch, time and label.

    If there is no such entry, the text is the id alone.
    """
    query = sa.select(ENTRIES.c.batch, ENTRIES.c.time, ENTRIES.c.label)
    found = connection.execute(query.where(ENTRIES.c.id == entry)).first()
    return " ".join(map(str, [entry, *(found or ())]))


def _no_batch(
    ledger: Ledger, since: BatchName | None, until: BatchName | None
) -> ValueError:
    ends = [f" {word} {end}" for word, end in [("since", since), ("until", until)] if end]
    return ValueError(
        f"{ledger!r} has no batch{' and'.join(ends)} that is not voided. Record one, or "
        "check the path and the dates."
    )
