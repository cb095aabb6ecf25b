"""Write a batch as rows of the ledger's database, and read it back as tables.

- A row's ID is its entry in the index of X. Its key is that ID as JSON, from `id_key`.
- A row's position is its number within its batch.
- A line is one row of a table, as a JSON list.
- A batch's layout describes the columns and dtypes of its tables, so that lines can be read
  back. It also lists the classes, and the columns shown to reviewers.
- An entry is one stored verdict or outcome. A correction is a later entry.
- A batch stands unless it was voided. An entry stands unless a later one replaced it.
- A row is kept unless `Ledger.forget` has erased its ID and its values.
"""

import datetime
import functools
import hashlib
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sqlalchemy as sa

from .._calibration._terms import Terms
from .._saving._parts import from_plain
from .._table._containers import TextForm, columns_of, index_of
from .._table._hashing import digest_table
from .._table._plain import (
    as_key,
    cell_texts,
    from_json,
    from_lines,
    layout_of,
    to_json,
    to_lines,
)
from .._utils._checks import warn
from .._utils._dates import date_in, time_text
from .._utils._labels import batch_name
from .._utils._types import BatchName, Label, Table
from ..explanation._explanations import Triage, classes_of, columns_shown
from ._database import BATCHES, CLASSIFIERS, DECISIONS, ENTRIES, VOIDS, select_in

FINAL = "final verdict"  # the event that settles a dispute


class Contents(NamedTuple):
    """What `Ledger.record` stores of a batch, as JSON. Each list has an item per row."""

    name: str
    layout: str
    ids: list[str]
    cells: list[str]
    decisions: list[str]
    reasons: list[str | None]

    @classmethod
    def of(cls, X: Table, text_form: TextForm, triage: Triage) -> "Contents":
        """Return X and its triage as JSON, after checking that they belong together.

        The triage must have one batch name, and X a unique ID for each row. `text_form`
        notes how plain texts were passed, so that they can be given back in that way.
        """
        decisions = triage.decisions
        index = index_of(X)
        batch_names = (
            {batch_name(name) for name in set(decisions["batch"])}
            if "batch" in decisions.columns
            else set()
        )
        if len(batch_names) != 1:
            raise ValueError(
                "The ledger needs the name of the batch. Pass it to triage, as in "
                'triage(X, batch="2027-03-03").'
            )
        if len(index) != len(decisions) or (
            isinstance(X, pd.DataFrame) and not index.equals(index_of(decisions))
        ):
            raise ValueError(
                "These decisions are not those of X. Pass the X that triage got."
            )
        # The queue remembers its classifier's terms, and the table that it was made for,
        # as a pair of the column names and a digest of their values.
        terms, names_and_digest = triage.queue._origin
        if names_and_digest:
            triaged_columns, _ = names_and_digest
            if digest_table(X, names=triaged_columns) != names_and_digest:
                raise ValueError(
                    "X differs from the table that triage got, so the record would not "
                    "show what was decided on. Pass that very table. It may have more "
                    "columns."
                )
        levels = [pd.Series(index.get_level_values(k)) for k in range(index.nlevels)]
        if index.has_duplicates or any(level.isna().any() for level in levels):
            raise ValueError(
                "A row's ID is its index, and that of X has gaps or repeats, such as "
                f"{index[index.duplicated()].tolist()[:5]}. Give each row an ID of its own."
            )
        # A category's dtype would list every ID, even after `forget`.
        levels = [
            pd.Series(level.tolist()) if level.dtype == "category" else level
            for level in levels
        ]
        # The index is described as a table with the columns 0, 1 and so on, one per level.
        index_table = pd.DataFrame(dict(enumerate(levels)))
        layout = {
            "rows": layout_of(X, text_form),
            "index": layout_of(index_table) | {"levels": list(index.names)},
            "decisions": layout_of(decisions),
            "classes": terms.classes or classes_of(triage.queue),
            "shown": columns_shown(triage.queue),
        }
        ids = id_keys(index)
        reason_by_key = {
            id_key(row_id): to_json(explanation.text)
            for row_id, explanation in zip(triage.queue._ids, triage.queue, strict=True)
        }
        row_lines = to_lines(columns_of(X))
        decision_lines = to_lines(columns_of(decisions))
        return cls(
            name=to_json(batch_names.pop()),
            layout=to_json(layout),
            ids=ids,
            cells=row_lines,
            decisions=decision_lines,
            reasons=list(map(reason_by_key.get, ids)),  # None for a row that is not queued
        )

    def rows(self, batch_id: int) -> list[dict[str, Any]]:
        """Return the rows of the table `DECISIONS`."""
        per_row = zip(self.ids, self.cells, self.decisions, self.reasons, strict=True)
        return [
            {
                "batch": batch_id,
                "position": position,
                "row_id": key,
                "cells": cells,
                "decision": decision,
                "reason": reason,
            }
            for position, (key, cells, decision, reason) in enumerate(per_row)
        ]

    def digest(self, model: str) -> str:
        """Return a hash of the contents and the model's name, to recognise a repeat."""
        texts = [
            model,
            *self.ids,
            *self.cells,
            *self.decisions,
            *filter(None, self.reasons),
        ]
        return hashlib.sha256("\n".join(texts).encode()).hexdigest()


def id_key(row: Hashable) -> str:
    """Return an ID as the JSON text under which it is stored.

    IDs that mean the same get the same key: 7 and 7.0, or one instant in two time zones.
    """

    def normalise(value: Any) -> Any:
        if isinstance(value, float) and value.is_integer():
            return int(value)
        if isinstance(value, datetime.date | np.datetime64):
            time = pd.Timestamp(value)
            return time.tz_convert("UTC") if time.tz else time
        return value

    if isinstance(row, tuple):  # an ID of a MultiIndex, with a value per level
        return to_json([normalise(value) for value in row])
    return to_json(normalise(row))


def id_keys(index: pd.Index) -> list[str]:
    """Return the `id_key` of each entry of an index."""
    # Integers and strings need no normalising, so they can be written a column at a time.
    is_plain = index.inferred_type in ("integer", "string")
    return cell_texts(index.to_series()) if is_plain else list(map(id_key, index))


@dataclass(frozen=True, eq=False)
class StoredBatch:
    """A recorded batch. Each table is read when it is first needed."""

    connection: sa.Connection
    # Its row of `BATCHES`, joined with its classifier's `terms`, and with `void` and
    # `reason`: when and why it was voided, or None if it stands.
    record: sa.Row

    @classmethod
    def where(
        cls, connection: sa.Connection, *conditions: Any, include_voided: bool = False
    ) -> list["StoredBatch"]:
        """Return the batches that meet these SQL conditions, in the order of recording.

        Voided batches are left out, unless `include_voided` is True.
        """
        void_condition = sa.true() if include_voided else VOIDS.c.time.is_(None)
        # The joins are outer, since a batch may have no row in either of those tables.
        query = (
            sa.select(
                BATCHES, CLASSIFIERS.c.terms, VOIDS.c.time.label("void"), VOIDS.c.reason
            )
            .outerjoin_from(BATCHES, VOIDS)
            .outerjoin(CLASSIFIERS, CLASSIFIERS.c.digest == BATCHES.c.classifier)
            .where(*conditions, void_condition)
        )
        records = connection.execute(query.order_by(BATCHES.c.id)).all()
        return [cls(connection, record) for record in records]

    @property
    def name(self) -> str:
        name = from_json(self.record.name)
        # A voided batch is stored as [name, id], which frees the name for a rerun.
        return name[0] if self.record.void else name

    @property
    def model(self) -> Any:
        """The user's name for the model, or None."""
        return from_json(self.record.model)

    @cached_property
    def date(self) -> str:
        """The time that its name spells, and otherwise when it was recorded."""
        return date_in(self.name) or self.record.time

    @property
    def terms(self) -> Terms:
        """What its classifier promised, or only its digest and classes if none is stored.

        A ledger in the first version of the database schema stored no terms.
        """
        if self.record.terms is None:
            return Terms(self.record.classifier, self.layout["classes"])
        fields = from_json(self.record.terms)
        fields.pop("is_inherited", None)  # an earlier release stored it, always as False
        return from_plain(fields)  # builds the `Terms` that these fields were saved from

    @property
    def void(self) -> str:
        """A sentence on when and why it was voided, or "" if it stands."""
        if not self.record.void:
            return ""
        reason = from_json(self.record.reason)
        return f"Batch {self.name} was voided on {self.record.void[:10]}: {reason}"

    @cached_property
    def layout(self) -> dict[str, Any]:
        return from_json(self.record.layout)

    @cached_property
    def ids(self) -> list[str | None]:
        """Each row's `id_key`, or None where it has been forgotten."""
        return self._column(DECISIONS.c.row_id)

    @cached_property
    def kept(self) -> np.ndarray:
        """The positions of the rows that have not been forgotten."""
        return np.flatnonzero([key is not None for key in self.ids])

    @cached_property
    def kept_index(self) -> pd.Index:
        """The IDs of the `kept` rows, in the user's types."""
        return self.index_of([key for key in self.ids if key is not None])

    def index_of(self, keys: list[str]) -> pd.Index:
        """Return stored IDs of this batch in the user's types."""
        # This layout describes the index as a table with the columns 0, 1 and so on. Its
        # "names" are those numbers, and its "levels" are the user's names for the levels.
        layout = self.layout["index"]
        is_multi = len(layout["names"]) > 1
        # The key of a MultiIndex is a JSON list already. Any other must be made one.
        lines = [key if is_multi else f"[{key}]" for key in keys]
        levels = from_lines(lines, layout)
        names = list(map(as_key, layout["levels"]))  # JSON has made lists of any tuples
        if is_multi:
            return pd.MultiIndex.from_frame(levels, names=names)
        return pd.Index(levels[0]).rename(names[0])

    @property
    def index(self) -> pd.Index:
        """The IDs of all rows, with a gap for a forgotten one."""
        kept_ids = self.kept_index
        if len(kept_ids) == len(self.ids):
            return kept_ids
        # Make a table with a column per level, and label its rows with their positions.
        # Reindexing it to all positions then leaves the gaps.
        levels = kept_ids.to_frame(index=False, name=range(kept_ids.nlevels))
        levels = levels.set_axis(self.kept)
        # Integers need a nullable dtype, or a gap would turn them into floats.
        integer_levels = levels.select_dtypes("integer")
        nullable_dtypes = integer_levels.convert_dtypes().dtypes.to_dict()
        levels = levels.astype(nullable_dtypes).reindex(range(len(self.ids)))
        if kept_ids.nlevels > 1:
            return pd.MultiIndex.from_frame(levels, names=kept_ids.names)
        return pd.Index(levels.iloc[:, 0]).rename(kept_ids.name)

    def rows(self) -> pd.DataFrame:
        """Return the values of the `kept` rows."""
        lines = [line for line in self._column(DECISIONS.c.cells) if line is not None]
        return from_lines(lines, self.layout["rows"]).set_axis(self.kept_index)

    def decisions(self) -> pd.DataFrame:
        """Return the decisions of `triage`, with `verdict`, `disputed` and `outcome`."""
        lines = self._column(DECISIONS.c.decision)
        table = from_lines(lines, self.layout["decisions"])
        # Each dtype is stated, so that pandas infers no other, and None stays None.
        label_columns = {
            name: pd.Series(values, dtype=values.dtype)
            for name, values in self.standing()._asdict().items()
        }
        return table.assign(**label_columns).set_axis(self.index)

    def reasons(self) -> list[str]:
        """Return why each row was queued, or "" if it was not, or has been forgotten."""
        return [from_json(text) or "" for text in self._column(DECISIONS.c.reason)]

    def entries(self, positions: Iterable[int] | None = None) -> list[sa.Row]:
        """Return the verdicts and outcomes of these rows, or of all, oldest first."""
        query = ENTRIES.select().where(ENTRIES.c.batch == self.record.id)
        if positions is None:
            found: Iterable[sa.Row] = self.connection.execute(query)
        else:
            found = select_in(self.connection, query, ENTRIES.c.position, positions)
        return sorted(found, key=lambda entry: (entry.time, entry.id))

    def standing(self) -> "Standing":
        """Return each row's current verdict and outcome, after all corrections."""
        return standing_of(self.entries(), len(self.ids))

    def _column(self, column: sa.Column[Any]) -> list[Any]:
        """Return one column of `DECISIONS` for this batch, in the order of its rows."""
        query = sa.select(column).where(DECISIONS.c.batch == self.record.id)
        return list(self.connection.execute(query.order_by(DECISIONS.c.position)).scalars())


class Standing(NamedTuple):
    """The current labels of a batch's rows, as arrays of shape (n_rows,).

    A missing label is None. A row is disputed, and has no verdict, if its reviewers
    disagree and no final verdict has settled that.
    """

    verdict: np.ndarray
    disputed: np.ndarray
    outcome: np.ndarray

    @property
    def truth(self) -> np.ndarray:
        """The outcome, or else the verdict."""
        return np.where(pd.isna(self.outcome), self.verdict, self.outcome)


def latest_labels(entries: list[sa.Row]) -> list[tuple[int, str, str | None, Label]]:
    """Return (position, event, reviewer, label) of each entry that stands, oldest first.

    `entries` must be in order of time. A later entry replaces one with the same row, event
    and reviewer. If its label is JSON's null, it withdraws the earlier one.
    """
    latest: dict[tuple[int, str, str], str] = {}
    for entry in entries:
        key = entry.position, entry.event, entry.reviewer
        latest.pop(key, None)  # so that it moves to the end
        latest[key] = entry.label
    read = functools.cache(from_json)  # the same few names and labels come many times
    return [
        (position, event, read(reviewer), read(label))
        for (position, event, reviewer), label in latest.items()
        if label != "null"
    ]


def standing_of(entries: list[sa.Row], n_rows: int) -> Standing:
    """Return each row's current verdict and outcome, from entries in order of time."""
    verdicts = np.full(n_rows, None)
    outcomes = np.full(n_rows, None)
    disputed = np.zeros(n_rows, dtype=bool)
    # Sort by whether the event, at [1], is a final verdict. Those then come last, so the
    # latest of them overrules all other verdicts on its row.
    labels = sorted(latest_labels(entries), key=lambda entry: entry[1] == FINAL)
    for position, event, _, label in labels:
        if event == "outcome":
            outcomes[position] = label
        else:
            contradicts_earlier = verdicts[position] not in (None, label)
            has_disagreement = disputed[position] or contradicts_earlier
            disputed[position] = has_disagreement and event != FINAL
            verdicts[position] = label
    verdicts[disputed] = None
    return Standing(verdicts, disputed, outcomes)


def between(
    batches: list[StoredBatch], since: BatchName | None, until: BatchName | None = None
) -> list[StoredBatch]:
    """Return the batches dated from `since` to `until`, both included.

    Each end is a date, a batch's name, or None for no limit.
    """
    # Dates are ISO text, so "" sorts before all of them, and "9999" after.
    first = "" if since is None else _time_of_end(batches, batch_name(since), "since")
    last = "9999" if until is None else _time_of_end(batches, batch_name(until), "until")
    return [batch for batch in batches if first <= batch.date <= last]


def _time_of_end(batches: list[StoredBatch], end: str, option: str) -> str:
    """Return the time, as ISO text, that one end of a period stands for.

    `option` says which end it is: "since" or "until". If `end` is a batch's name and no ISO
    date, the result is that batch's date. Otherwise `end` must be an ISO date or a year. As
    `until`, a day, a month or a year is included up to its last moment.
    """
    time = pd.to_datetime(end, utc=True, format="ISO8601", errors="coerce")
    # pandas also reads a bare number such as "1234" as a time. `date_in` finds a date only
    # in a text that has a year and a month.
    is_date = pd.notna(time) and bool(date_in(end))
    is_year = pd.notna(time) and bool(re.fullmatch(r"(19|20|21)\d\d", end))
    namesakes = [batch for batch in batches if batch.name == end]
    if namesakes and not is_date:
        # Voided batches sort first, so the last is the one that stands, if any does.
        namesakes.sort(key=lambda batch: not batch.record.void)
        return namesakes[-1].date
    if not (is_date or is_year):
        raise ValueError(
            f"{option} must be a date in ISO form, or the name of a batch; got {end!r}."
        )
    if option == "until" and len(end) <= len("2027-03-03"):  # it has no time of day
        time = pd.Period(end).end_time
    return time_text(time)


def join_tables(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate tables, with the last table's columns first.

    A categorical column stays categorical. pandas alone would drop that dtype where the
    tables have different categories.
    """
    tables = list(tables)
    joined = pd.concat(tables)
    for name in joined:
        dtypes = [table[name].dtype for table in tables if name in table]
        if all(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes):
            categories = dict.fromkeys(c for dtype in dtypes for c in dtype.categories)
            if joined[name].dtype != "category":
                joined[name] = pd.Categorical(
                    joined[name], categories=list(categories), ordered=dtypes[0].ordered
                )
    column_order = list(dict.fromkeys([*tables[-1], *joined]))
    return joined[column_order]


def join_renamed(
    tables: list[pd.DataFrame], rename: Mapping[Hashable, Hashable]
) -> pd.DataFrame:
    """Concatenate under the new names, and warn of columns that some tables lack."""
    unknown = set(rename).difference(*tables)  # the old names that are in no table
    if unknown:
        raise ValueError(f"rename names {sorted(map(str, unknown))}, which no batch has.")
    tables = [table.rename(columns=rename) for table in tables]
    if any(table.columns.has_duplicates for table in tables):
        raise ValueError("rename gives two columns of one batch the same name. Change it.")
    joined = join_tables(tables)
    partial = [name for name in joined if any(name not in t for t in tables)]
    if partial:
        warn(
            f"Only some batches have the columns {partial}, so they are missing in the "
            "others. If one was renamed, pass rename={old: new}. Or start later."
        )
    return joined


def each(batches: Iterable[StoredBatch]) -> Iterator[StoredBatch]:
    """Yield a fresh copy of each batch, to save memory in a loop over many.

    A batch caches what it has read. A copy's cache is freed when the loop moves on, while
    the original's would last as long as the caller's list.
    """
    return (replace(batch) for batch in batches)
