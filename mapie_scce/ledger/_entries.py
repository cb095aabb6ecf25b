"""From a user's verdicts and outcomes to the ledger's entries."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import sqlalchemy as sa

from .._table._plain import as_key, from_json, to_json
from .._utils._labels import batch_name, unknown_label
from .._utils._types import BatchName, Label
from ..explanation._verdicts import (
    Row,
    find_batches,
    match_rows,
    possible_ids,
    read_labels_of,
    row_text,
)
from ._batches import StoredBatch, id_key, id_keys, now, time_text
from ._database import BATCHES, DECISIONS, ENTRIES, select_in


class Entry(NamedTuple):
    """A row of the table `ENTRIES`."""

    batch: int
    position: int
    event: str
    time: str
    label: str
    reviewer: str = "null"
    note: str | None = None


def find_rows(
    connection: sa.Connection, keys: Iterable[str], batch: StoredBatch | None = None
) -> dict[str, list[tuple[int, int]]]:
    """Return the batch and the position of every decision on each of these stored IDs."""
    found = defaultdict(list)
    query = sa.select(DECISIONS.c.row_id, DECISIONS.c.batch, DECISIONS.c.position)
    for key, batch_id, position in select_in(connection, query, DECISIONS.c.row_id, keys):
        if batch is None or batch_id == batch.record.id:
            found[key].append((batch_id, position))
    return dict(found)


def batch_named(connection: sa.Connection, name: BatchName) -> StoredBatch:
    found = StoredBatch.where(connection, BATCHES.c.name == to_json(batch_name(name)))
    if not found:
        raise _unknown_batch(batch_name(name))
    return found[0]


def _unknown_batch(name: str) -> ValueError:
    return ValueError(
        f"The ledger has no batch {name!r}, so nothing was stored. Record it first, or "
        "spell its name as triage got it: a spreadsheet may have rewritten it."
    )


def outcome_entries(
    connection: sa.Connection, y: pd.Series, name: BatchName | None
) -> list[Entry]:
    """Return an entry for each outcome that differs from what stands."""
    keys = id_keys(y.index)
    found = find_rows(
        connection, keys, None if name is None else batch_named(connection, name)
    )
    if unknown := [row for row, key in zip(y.index, keys, strict=True) if key not in found]:
        where = "The ledger" if name is None else f"The batch {batch_name(name)!r}"
        raise ValueError(
            f"{where} lacks {len(unknown)} of these IDs, such as {unknown[:10]}, so "
            "nothing was stored. Index y by ID, in the type that X had, or leave those out."
        )
    by_batch: dict[int, dict[int, Label]] = defaultdict(dict)
    for row, key, label in zip(y.index, keys, y.tolist(), strict=True):
        if pd.isna(label):
            continue
        (batch_id, position), *others = found[key]
        if others:
            raise ValueError(
                f"The ID {row!r} is in {len(found[key])} batches, so nothing was stored. "
                "Say which is meant, with batch=."
            )
        if by_batch[batch_id].setdefault(position, label) != label:
            raise ValueError(
                f"y gives the ID {row!r} two outcomes, so nothing was stored. Keep one."
            )
    entries, time = [], now()
    for batch in StoredBatch.where(connection, BATCHES.c.id.in_(by_batch)):
        classes = batch.layout["classes"]
        texts = {label: to_json(label) for label in classes}
        latest = {
            e.position: e.label
            for e in batch.entries(by_batch[batch.record.id])
            if e.event == "outcome"
        }
        for position, label in by_batch[batch.record.id].items():
            if label not in texts:
                raise unknown_label(label, np.array(classes, dtype=object))
            if latest.get(position) != texts[label]:
                entries.append(
                    Entry(batch.record.id, position, "outcome", time, texts[label])
                )
    return entries


def verdict_entries(connection: sa.Connection, table: pd.DataFrame) -> list[Entry]:
    """Return an entry for each line of `read_export` that the ledger does not hold yet."""
    # An export lists the whole queue. A line with a time and no verdict withdraws one.
    table = table[(table["verdict"] != "") | (table["note"] != "") | table["time"].notna()]
    if (table["reviewer"].str.strip() == "").any():
        raise ValueError(
            "Some verdicts name no reviewer, so nothing was stored. Pass reviewer=."
        )
    places = _places(connection, table)
    table = table.assign(batch=[p[0] for p in places], position=[p[1] for p in places])
    is_outdated = table["time"].isna() & table.duplicated(
        ["batch", "position", "reviewer"], keep="last"
    )
    table, entries, time = table[~is_outdated], [], now()
    for batch in StoredBatch.where(connection, BATCHES.c.id.in_({p[0] for p in places})):
        lines = table[table["batch"] == batch.record.id]
        stored = [
            Entry(*row[1:])
            for row in batch.entries(lines["position"].tolist())
            if row.event == "verdict"
        ]
        known, latest = set(stored), {(e.position, e.reviewer): e for e in stored}
        labels = read_labels_of(lines["verdict"], batch.layout["classes"])
        for line, label in zip(lines.itertuples(), labels, strict=True):
            texts = map(to_json, (label, line.reviewer.strip(), line.note))
            entry = Entry(batch.record.id, int(line.position), "verdict", time, *texts)
            if pd.notna(line.time):
                entry = twin = entry._replace(time=time_text(line.time))
            else:  # it is a repeat if it says what this reviewer said last
                twin = entry._replace(
                    time=latest.get((entry.position, entry.reviewer), entry).time
                )
            if twin not in known:
                entries.append(entry)
                known.add(entry)
    return entries


def store(connection: sa.Connection, entries: list[Entry], revision: int) -> None:
    """Add the entries, mark their batches as having news, and commit."""
    if entries:
        connection.execute(ENTRIES.insert(), [entry._asdict() for entry in entries])
        touched = BATCHES.c.id.in_({entry.batch for entry in entries})
        connection.execute(BATCHES.update().where(touched).values(revision=revision))
        connection.commit()


def _places(connection: sa.Connection, table: pd.DataFrame) -> list[tuple[int, int]]:
    """Return the batch and the position of each line, whose ID is known only as text."""
    recorded = {batch.name: batch for batch in StoredBatch.where(connection)}
    places: dict[int, tuple[int, int]] = {}
    for (name, is_intact), lines in table.groupby(["batch", "is_intact"]):
        names = find_batches(name, recorded) if name else recorded
        if name and not names:
            raise _unknown_batch(name)
        batches, texts = [recorded[name] for name in names], lines["row"].tolist()
        rows = _indexed_rows(connection, batches, texts)
        if not {row.text for row in rows}.issuperset(texts):
            rows = [row for batch in batches for row in _every_row(batch)]
        where = "their batch" if name else "the ledger"
        places |= zip(lines.index, match_rows(texts, rows, is_intact, where), strict=True)
    return [places[line] for line in table.index]


def _indexed_rows(
    connection: sa.Connection, batches: list[StoredBatch], texts: list[tuple[str, ...]]
) -> list[Row]:
    """Look up the IDs of text or integers that these texts may stand for.

    Unlike `_every_row`, this takes no longer in a larger batch.
    """
    keys = {
        id_key(row if len(row) > 1 else row[0])
        for text in set(texts)
        for row in itertools.product(*map(possible_ids, text))
    }
    columns = DECISIONS.c.row_id, DECISIONS.c.batch, DECISIONS.c.position
    query = sa.select(*columns, DECISIONS.c.reason.is_not(None))
    wanted = {batch.record.id for batch in batches}
    return [
        Row(row_text(as_key(from_json(key))), is_queued, (batch_id, position))
        for key, batch_id, position, is_queued in select_in(
            connection, query, DECISIONS.c.row_id, keys
        )
        if batch_id in wanted
    ]


def _every_row(batch: StoredBatch) -> list[Row]:
    reasons = batch.reasons()
    return [
        Row(row_text(row), bool(reasons[position]), (batch.record.id, position))
        for position, row in zip(batch.kept.tolist(), batch.kept_index, strict=True)
    ]
