"""From a user's verdicts and outcomes to the ledger's entries, and erasing a row."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sqlalchemy as sa

from .._table import from_json, to_json
from .._utils import BatchName, Label, batch_name, unknown_label
from ..explanation import read_labels_of, row_text, unknown_rows
from ._batches import StoredBatch, id_keys, now, time_text
from ._database import BATCHES, DECISIONS, ENTRIES

_KEYS_PER_QUERY = 10_000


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
    connection: sa.Connection, keys: Sequence[str], batch: StoredBatch | None = None
) -> dict[str, list[tuple[int, int]]]:
    """Return the batch and the position of every decision on each of these stored IDs."""
    found = defaultdict(list)
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        query = sa.select(
            DECISIONS.c.row_id, DECISIONS.c.batch, DECISIONS.c.position
        ).where(DECISIONS.c.row_id.in_(keys[start : start + _KEYS_PER_QUERY]))
        for key, batch_id, position in connection.execute(query):
            if batch is None or batch_id == batch.record.id:
                found[key].append((batch_id, position))
    return dict(found)


def batch_named(connection: sa.Connection, name: BatchName) -> StoredBatch:
    found = StoredBatch.where(connection, BATCHES.c.name == to_json(batch_name(name)))
    if not found:
        raise ValueError(
            f"The ledger has no batch {batch_name(name)!r}, so nothing was stored. Record "
            "it first, or spell its name as triage got it."
        )
    return found[0]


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
        batch_id, position = _the_one(found[key], row, "batch=")
        if by_batch[batch_id].setdefault(position, label) != label:
            raise ValueError(
                f"y gives the ID {row!r} two outcomes, so nothing was stored. Keep one."
            )
    entries, time = [], now()
    for batch in StoredBatch.where(connection, BATCHES.c.id.in_(by_batch)):
        classes = batch.layout["classes"]
        texts = {label: to_json(label) for label in classes}
        latest = {e.position: e.label for e in batch.entries() if e.event == "outcome"}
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
        stored = [Entry(*row[1:]) for row in batch.entries() if row.event == "verdict"]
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
    found: dict[Any, list[tuple[int, int]]] = defaultdict(list)
    for name in set(table["batch"]):
        wanted = set(table["row"][table["batch"] == name])
        batches = [batch_named(connection, name)] if name else StoredBatch.where(connection)
        for batch in batches:
            for position, row in zip(batch.kept.tolist(), batch.kept_index, strict=True):
                if row_text(row) in wanted:
                    found[name, row_text(row)].append((batch.record.id, position))
    keys = list(zip(table["batch"], table["row"], strict=True))
    if unknown := [key[1] for key in keys if key not in found]:
        raise unknown_rows(unknown, "their batch")
    return [_the_one(found[key], " ".join(key[1]), "a batch column") for key in keys]


def _the_one(places: list[tuple[int, int]], row: object, remedy: str) -> tuple[int, int]:
    if len(places) > 1:
        raise ValueError(
            f"The ID {row!r} is in {len(places)} batches, so nothing was stored. Say which "
            f"is meant, with {remedy}."
        )
    return places[0]


def erase(connection: sa.Connection, places: list[tuple[int, int]]) -> None:
    """Erase the IDs, values, reasons and notes of these rows."""
    values = set()
    for batch_id, position in places:
        row = DECISIONS.c.batch == batch_id, DECISIONS.c.position == position
        cells = connection.execute(sa.select(DECISIONS.c.cells).where(*row)).scalar_one()
        values |= set(map(to_json, from_json(cells)))
        connection.execute(
            DECISIONS.update().where(*row).values(row_id=None, cells=None, reason=None)
        )
        notes = ENTRIES.c.batch == batch_id, ENTRIES.c.position == position
        connection.execute(ENTRIES.update().where(*notes).values(note=None))

    @functools.cache
    def is_theirs_alone(text: str) -> bool:
        holds = DECISIONS.c.cells.contains(text, autoescape=True)
        return (
            text in values
            and not connection.execute(sa.select(sa.exists().where(holds))).scalar()
        )

    # The dtype of a category lists its values, which may be someone's name.
    for batch in StoredBatch.where(connection):
        for dtype in batch.layout["rows"]["dtypes"]:
            if dtype[0] == "category":
                dtype[1] = [
                    level for level in dtype[1] if not is_theirs_alone(to_json(level))
                ]
        if (layout := to_json(batch.layout)) != batch.record.layout:
            connection.execute(
                BATCHES.update()
                .where(BATCHES.c.id == batch.record.id)
                .values(layout=layout)
            )
