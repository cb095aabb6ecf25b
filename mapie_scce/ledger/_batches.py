"""A batch as the ledger's rows, and back as tables."""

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
    """What `record` stores of a batch, as JSON, with an entry per row."""

    name: str
    layout: str
    ids: list[str]
    cells: list[str]
    decisions: list[str]
    reasons: list[str | None]

    @classmethod
    def of(cls, X: Table, text_form: TextForm, triage: Triage) -> "Contents":
        """Check that the triage is a named one of these rows, and write both down."""
        decisions = triage.decisions
        index = index_of(X)
        names = (
            {batch_name(name) for name in set(decisions["batch"])}
            if "batch" in decisions.columns
            else set()
        )
        if len(names) != 1:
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
        terms, given = triage.queue._origin
        if given and digest_table(X, given[0]) != given:
            raise ValueError(
                "X differs from the table that triage got, so the record would not show "
                "what was decided on. Pass that very table. It may have more columns."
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
        layout = {
            "rows": layout_of(X, text_form),
            "index": layout_of(pd.DataFrame(dict(enumerate(levels))))
            | {"levels": list(index.names)},
            "decisions": layout_of(decisions),
            "classes": terms.classes or classes_of(triage.queue),
            "shown": columns_shown(triage.queue),
        }
        ids = id_keys(index)
        reasons = {
            id_key(row): to_json(item.text)
            for row, item in zip(triage.queue._ids, triage.queue, strict=True)
        }
        lines = to_lines(columns_of(X)), to_lines(columns_of(decisions))
        return cls(
            to_json(names.pop()), to_json(layout), ids, *lines, list(map(reasons.get, ids))
        )

    def rows(self, batch_id: int) -> list[dict[str, Any]]:
        """Return the rows of the table `DECISIONS`."""
        entries = zip(self.ids, self.cells, self.decisions, self.reasons, strict=True)
        return [
            {
                "batch": batch_id,
                "position": position,
                "row_id": key,
                "cells": cells,
                "decision": decision,
                "reason": reason,
            }
            for position, (key, cells, decision, reason) in enumerate(entries)
        ]

    def digest(self, model: str) -> str:
        """Tell these contents from any others under the same name."""
        texts = [
            model,
            *self.ids,
            *self.cells,
            *self.decisions,
            *filter(None, self.reasons),
        ]
        return hashlib.sha256("\n".join(texts).encode()).hexdigest()


def id_key(row: Hashable) -> str:
    """Return an ID as it is stored, which is alike for 7 and 7.0, or a time in any zone."""

    def usual(value: Any) -> Any:
        if isinstance(value, float) and value.is_integer():
            return int(value)
        if isinstance(value, datetime.date | np.datetime64):
            time = pd.Timestamp(value)
            return time.tz_convert("UTC") if time.tz else time
        return value

    return to_json(list(map(usual, row)) if isinstance(row, tuple) else usual(row))


def id_keys(index: pd.Index) -> list[str]:
    """Return the `id_key` of each entry of an index."""
    is_plain = index.inferred_type in ("integer", "string")
    return cell_texts(index.to_series()) if is_plain else list(map(id_key, index))


@dataclass(frozen=True, eq=False)
class StoredBatch:
    """A recorded batch. Each table is read when it is first needed."""

    connection: sa.Connection
    record: sa.Row  # of BATCHES, with its `terms`, and the time and `reason` of its `void`

    @classmethod
    def where(
        cls, connection: sa.Connection, *conditions: Any, voided: bool = False
    ) -> list["StoredBatch"]:
        """Return the batches that meet these conditions, as they were recorded.

        With `voided`, those count too.
        """
        query = (
            sa.select(
                BATCHES, CLASSIFIERS.c.terms, VOIDS.c.time.label("void"), VOIDS.c.reason
            )
            .outerjoin_from(BATCHES, VOIDS)
            .outerjoin(CLASSIFIERS, CLASSIFIERS.c.digest == BATCHES.c.classifier)
            .where(*conditions, sa.true() if voided else VOIDS.c.time.is_(None))
        )
        records = connection.execute(query.order_by(BATCHES.c.id)).all()
        return [cls(connection, record) for record in records]

    @property
    def name(self) -> str:
        name = from_json(self.record.name)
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
        """Those of its classifier. Schema 1 stored only the digest."""
        if self.record.terms is None:
            return Terms(self.record.classifier, self.layout["classes"])
        fields = from_json(self.record.terms)
        fields.pop("is_inherited", None)  # an earlier release stored it, always as False
        return from_plain(fields)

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
        layout = self.layout["index"]
        is_multi = len(layout["names"]) > 1
        lines = [key if is_multi else f"[{key}]" for key in keys]
        levels = from_lines(lines, layout)
        names = list(map(as_key, layout["levels"]))
        if is_multi:
            return pd.MultiIndex.from_frame(levels, names=names)
        return pd.Index(levels[0]).rename(names[0])

    @property
    def index(self) -> pd.Index:
        """The IDs of all rows, with a gap for a forgotten one."""
        known = self.kept_index
        if len(known) == len(self.ids):
            return known
        # In nullable dtypes, since a gap would turn integers into floats.
        levels = known.to_frame(index=False, name=range(known.nlevels)).set_axis(self.kept)
        integers = levels.select_dtypes("integer").convert_dtypes().dtypes.to_dict()
        levels = levels.astype(integers).reindex(range(len(self.ids)))
        if known.nlevels > 1:
            return pd.MultiIndex.from_frame(levels, names=known.names)
        return pd.Index(levels.iloc[:, 0]).rename(known.name)

    def rows(self) -> pd.DataFrame:
        """Return the values of the `kept` rows."""
        lines = [line for line in self._column(DECISIONS.c.cells) if line is not None]
        return from_lines(lines, self.layout["rows"]).set_axis(self.kept_index)

    def decisions(self) -> pd.DataFrame:
        """Return the table of `triage`, and each row's `Standing`."""
        lines = self._column(DECISIONS.c.decision)
        table = from_lines(lines, self.layout["decisions"])
        standing = self.standing()._asdict().items()
        labels = {name: pd.Series(values, dtype=values.dtype) for name, values in standing}
        return table.assign(**labels).set_axis(self.index)

    def reasons(self) -> list[str]:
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
        """Work out what stands for each row, after all corrections."""
        return standing_of(self.entries(), len(self.ids))

    def _column(self, column: sa.Column[Any]) -> list[Any]:
        query = sa.select(column).where(DECISIONS.c.batch == self.record.id)
        return list(self.connection.execute(query.order_by(DECISIONS.c.position)).scalars())


class Standing(NamedTuple):
    """Arrays with an entry per row of a batch, and None where there is no label."""

    verdict: np.ndarray
    disputed: np.ndarray
    outcome: np.ndarray

    @property
    def truth(self) -> np.ndarray:
        """The outcome, or else the verdict."""
        return np.where(pd.isna(self.outcome), self.verdict, self.outcome)


def latest_labels(entries: list[sa.Row]) -> list[tuple[int, str, str | None, Label]]:
    """Return each standing entry's position, event, reviewer and label, oldest first."""
    latest: dict[tuple[int, str, str], str] = {}
    for entry in entries:
        key = entry.position, entry.event, entry.reviewer
        latest.pop(key, None)  # so that it moves to the end
        latest[key] = entry.label
    read = functools.cache(from_json)
    return [
        (position, event, read(reviewer), read(label))
        for (position, event, reviewer), label in latest.items()
        if label != "null"
    ]


def standing_of(entries: list[sa.Row], n_rows: int) -> Standing:
    """Work out what stands for each row, from its entries in order of time."""
    verdicts = np.full(n_rows, None)
    outcomes = np.full(n_rows, None)
    disputed = np.zeros(n_rows, dtype=bool)
    # Final verdicts come last, so that the latest of them stands.
    labels = sorted(latest_labels(entries), key=lambda entry: entry[1] == FINAL)
    for position, event, _, label in labels:
        if event == "outcome":
            outcomes[position] = label
        else:
            differs = disputed[position] or verdicts[position] not in (None, label)
            disputed[position] = differs and event != FINAL
            verdicts[position] = label
    verdicts[disputed] = None
    return Standing(verdicts, disputed, outcomes)


def between(
    batches: list[StoredBatch], since: BatchName | None, until: BatchName | None = None
) -> list[StoredBatch]:
    """Return the batches from one end to the other. Each is a date or a batch's name."""
    first = "" if since is None else _end_of_period(batches, batch_name(since), "since")
    last = "9999" if until is None else _end_of_period(batches, batch_name(until), "until")
    return [batch for batch in batches if first <= batch.date <= last]


def _end_of_period(batches: list[StoredBatch], end: str, option: str) -> str:
    named = sorted((b for b in batches if b.name == end), key=lambda b: not b.record.void)
    time = pd.to_datetime(end, utc=True, format="ISO8601", errors="coerce")
    if named and (pd.isna(time) or not date_in(end)):
        return named[-1].date  # the one that stands, if any does
    if pd.isna(time) or not (date_in(end) or re.fullmatch(r"(19|20|21)\d\d", end)):
        raise ValueError(
            f"{option} must be a date in ISO form, or the name of a batch; got {end!r}."
        )
    if option == "until" and len(end) <= len("2027-03-03"):  # it lasts to its end
        time = pd.Period(end).end_time
    return time_text(time)


def join_tables(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate, in the last one's order of columns. A category stays one."""
    tables = list(tables)
    joined = pd.concat(tables)
    for name in joined:
        dtypes = [table[name].dtype for table in tables if name in table]
        if all(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes):
            levels = dict.fromkeys(level for dtype in dtypes for level in dtype.categories)
            if joined[name].dtype != "category":
                joined[name] = pd.Categorical(joined[name], list(levels), dtypes[0].ordered)
    return joined[list(dict.fromkeys([*tables[-1], *joined]))]


def join_renamed(
    tables: list[pd.DataFrame], rename: Mapping[Hashable, Hashable]
) -> pd.DataFrame:
    """Concatenate under the new names, and warn of columns that some tables lack."""
    unknown = set(rename).difference(*tables)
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
    """Yield the batches so that what was read of one is freed before the next."""
    return (replace(batch) for batch in batches)
