"""From a user's verdicts and outcomes to the ledger's entries."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sqlalchemy as sa

from .._table._plain import as_key, from_json, to_json
from .._utils._checks import check_option
from .._utils._labels import as_series, batch_name
from .._utils._types import BatchName, Label
from ..explanation._verdicts import (
    Row,
    Unmatched,
    all_matched,
    find_batches,
    match_rows,
    possible_ids,
    read_labels_of,
    row_text,
    unmatched_label,
)
from ._batches import StoredBatch, id_key, id_keys, now, time_text
from ._database import BATCHES, DECISIONS, ENTRIES, known_labels, select_in

Place = tuple[int, int]  # the id of a batch, and a position in it


class Entry(NamedTuple):
    """A row of the table `ENTRIES`."""

    batch: int
    position: int
    event: str
    time: str
    label: str
    reviewer: str = "null"
    note: str | None = None


def find_rows(connection: sa.Connection, keys: Iterable[str]) -> dict[str, list[Place]]:
    """Return the place of every decision on each of these stored IDs."""
    found = defaultdict(list)
    query = sa.select(DECISIONS.c.row_id, DECISIONS.c.batch, DECISIONS.c.position)
    for key, batch_id, position in select_in(connection, query, DECISIONS.c.row_id, keys):
        found[key].append((batch_id, position))
    return dict(found)


def batches_named(connection: sa.Connection, name: BatchName) -> list[StoredBatch]:
    """Return the batches with this name: any voided ones, then the one that stands."""
    everything = StoredBatch.where(connection, voided=True)
    if not (found := [batch for batch in everything if batch.name == batch_name(name)]):
        raise ValueError(_unknown_batch(batch_name(name)).message)
    return found


def _unknown_batch(name: str) -> Unmatched:
    return Unmatched(
        "unknown batch",
        f"The ledger has no batch {name!r}, so nothing was stored. Record it first, or "
        "spell its name as triage got it: a spreadsheet may have rewritten it.",
    )


def _voided(batch: StoredBatch) -> Unmatched:
    message = f"{batch.void}. So nothing was stored. Leave out the lines that are of it."
    return Unmatched("voided batch", message)


def read_outcomes(y: pd.Series | pd.DataFrame, batch: BatchName | None) -> pd.DataFrame:
    """Return the known outcomes by ID, each with the name of its batch or None."""
    names: Any = batch
    if isinstance(y, pd.DataFrame) and {"batch", "outcome"} <= set(y.columns):
        names, y = y["batch"].to_numpy(object), y["outcome"]
    if not isinstance(y := as_series(y), pd.Series):
        raise TypeError(
            "y must be a pandas Series whose index is the IDs, or such a DataFrame with "
            f"the columns 'batch' and 'outcome'; got a {type(y).__name__}. Pass "
            "pd.Series(y, index=X.index)."
        )
    given = np.full(len(y), names, dtype=object)
    given[pd.isna(given)] = batch
    given = np.array([name and batch_name(name) for name in given], dtype=object)
    table = pd.DataFrame(
        {"batch": given, "outcome": y.to_numpy(object)}, y.index, dtype=object
    )
    return table[table["outcome"].notna()]


def outcome_entries(connection: sa.Connection, table: pd.DataFrame) -> list[Any]:
    """Return each line's new entry, or None if it says what stands, or an `Unmatched`."""
    batches = {b.record.id: b for b in StoredBatch.where(connection, voided=True)}
    names = {batch_id: batch.name for batch_id, batch in batches.items()}
    keys, classes = id_keys(table.index), known_labels(connection)
    found, texts = find_rows(connection, keys), {k: to_json(k) for k in classes}

    def place_of(row: Hashable, key: str, name: str | None, label: Label) -> Any:
        places = [p for p in found.get(key, ()) if name in (None, names[p[0]])]
        live = [place for place in places if not batches[place[0]].record.void]
        if len(live) == 1:
            return live[0] if label in texts else unmatched_label(label, classes)
        if live:
            return Unmatched(
                "in several batches",
                f"The ID {row!r} is in {len(live)} batches, so nothing was stored. Say "
                "which is meant, with batch= or a batch column.",
            )
        if places:
            return _voided(batches[places[0][0]])
        if name is not None and name not in names.values():
            return _unknown_batch(name)
        return Unmatched(
            "unknown ID",
            f"The {'ledger' if name is None else f'batch {name!r}'} lacks the ID {row!r}, "
            "so nothing was stored. Index y by ID, in the type that X had, or pass "
            'unmatched="skip".',
        )

    labels = table["outcome"].tolist()
    places = list(map(place_of, table.index, keys, table["batch"], labels))
    given: dict[int, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for place, label in zip(places, labels, strict=True):
        if not isinstance(place, Unmatched):
            given[place[0]][place[1]].add(texts[label])
    latest = {
        (batch_id, entry.position): entry.label
        for batch_id, positions in given.items()
        for entry in batches[batch_id].entries(positions)
        if entry.event == "outcome"
    }
    results, time = [], now()
    for row, place, label in zip(table.index, places, labels, strict=True):
        if isinstance(place, Unmatched):
            result: Any = place
        elif len(given[place[0]][place[1]]) > 1:
            message = (
                f"y gives the ID {row!r} two outcomes, so nothing was stored. Keep one."
            )
            result = Unmatched("two outcomes", message)
        else:
            is_new, latest[place] = latest.get(place) != texts[label], texts[label]
            result = (
                Entry(place[0], place[1], "outcome", time, texts[label]) if is_new else None
            )
        results.append(result)
    return results


def verdict_entries(
    connection: sa.Connection, table: pd.DataFrame, event: str
) -> list[Any]:
    """Return, for each line of `read_export`, what `outcome_entries` does."""
    labels = read_labels_of(table["verdict"], known_labels(connection))
    lines, places = list(table.itertuples()), _places(connection, table)
    results: list[Any] = [
        next((part for part in pair if isinstance(part, Unmatched)), None)
        for pair in zip(places, labels, strict=True)
    ]
    by_batch = defaultdict(list)
    for i in (i for i, result in enumerate(results) if result is None):
        by_batch[places[i][0]].append(i)
    last, time = {(places[i], line.reviewer): i for i, line in enumerate(lines)}, now()
    for batch in StoredBatch.where(connection, BATCHES.c.id.in_(by_batch)):
        at = by_batch[batch.record.id]
        rows = batch.entries(places[i][1] for i in at)
        stored = [Entry(*row[1:]) for row in rows if row.event == event]
        known, latest = set(stored), {(e.position, e.reviewer): e for e in stored}
        for i, line in ((i, lines[i]) for i in at):
            texts = map(to_json, (labels[i], line.reviewer.strip(), line.note))
            entry = Entry(batch.record.id, places[i][1], event, time, *texts)
            if pd.notna(line.time):
                entry = twin = entry._replace(time=time_text(line.time))
            elif last[places[i], line.reviewer] == i:
                # It is a repeat if it says what this reviewer said last.
                earlier = latest.get((entry.position, entry.reviewer), entry)
                twin = entry._replace(time=earlier.time)
            else:
                continue  # a later line replaces it
            if twin not in known:
                results[i] = entry
                known.add(entry)
    return results


def store(
    connection: sa.Connection,
    revision: int,
    table: pd.DataFrame,
    results: list[Any],
    unmatched: str,
) -> pd.DataFrame | None:
    """Add the new entries, mark their batches as having news, and commit.

    `results` has one item per line of `table`. Return the unmatched lines, or refuse them.
    """
    check_option(unmatched, "unmatched", ("raise", "skip"))
    if unmatched == "raise":
        all_matched(results)
    if entries := [entry for entry in results if isinstance(entry, Entry)]:
        connection.execute(ENTRIES.insert(), [entry._asdict() for entry in entries])
        touched = BATCHES.c.id.in_({entry.batch for entry in entries})
        connection.execute(BATCHES.update().where(touched).values(revision=revision))
        connection.commit()
    at = [i for i, result in enumerate(results) if isinstance(result, Unmatched)]
    left_over = table.iloc[at].assign(cause=[results[i].cause for i in at])
    return left_over if unmatched == "skip" else None


def _places(connection: sa.Connection, table: pd.DataFrame) -> list[Any]:
    """Return each line's place, or an `Unmatched`. Its ID is known only as text."""
    everything = StoredBatch.where(connection, voided=True)
    recorded = {batch.name: batch for batch in everything if not batch.record.void}
    voided = [batch for batch in everything if batch.record.void]
    places: dict[int, Any] = {}
    for (name, is_intact), lines in table.groupby(["batch", "is_intact"]):
        names = find_batches(name, recorded) if name else recorded
        batches, texts = [recorded[name] for name in names], lines["row"].tolist()
        rows = _indexed_rows(connection, batches, texts)
        if not {row.text for row in rows}.issuperset(texts):
            rows = [row for batch in batches for row in _every_row(batch, is_intact)]
        found = match_rows(texts, rows, is_intact, "their batch" if name else "the ledger")
        if name and not names:
            found = [_unknown_batch(name)] * len(lines)
        places |= zip(lines.index, found, strict=True)
        for batch in voided:
            # A verdict from the days when it stood is on its rows, and not on a rerun's.
            if find_batches(name, [batch.name]):
                span = pd.to_datetime([batch.record.time, batch.record.void])
                is_of_it = lines["time"].between(*span) | (not names)
                places |= dict.fromkeys(lines.index[is_of_it], _voided(batch))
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


def _every_row(batch: StoredBatch, is_intact: bool) -> list[Row]:
    reasons = batch.reasons()
    # An ID that is missing may be a forgotten one, and "007" must not then pass for "7".
    may_guess = not is_intact or len(batch.kept) == len(batch.ids)
    return [
        Row(
            row_text(row),
            may_guess and bool(reasons[position]),
            (batch.record.id, position),
        )
        for position, row in zip(batch.kept.tolist(), batch.kept_index, strict=True)
    ]
