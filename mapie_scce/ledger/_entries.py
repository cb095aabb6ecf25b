"""From a user's verdicts and outcomes to the ledger's entries."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sqlalchemy as sa

from .._table._plain import as_key, from_json, to_json
from .._utils._checks import check_option
from .._utils._dates import now, time_text
from .._utils._labels import batch_name, label_array
from .._utils._types import BatchName, Label
from ..explanation._ids import Recorded, check_line_numbers, indexed_by_id, lines_in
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
from ._batches import StoredBatch, id_key, id_keys
from ._database import BATCHES, DECISIONS, ENTRIES, known_labels, select_in
from ._pending import note_pending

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
    found = [batch for batch in everything if batch.name == batch_name(name)]
    if not found:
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


def _in_several(row: Hashable, count: int) -> Unmatched:
    return Unmatched(
        "in several batches",
        f"The ID {row!r} is in {count} batches, voided ones included, so nothing was "
        "stored. Say which is meant, with a batch column, or with batch= for outcomes.",
    )


def recorded_names(connection: sa.Connection) -> Recorded:
    """Return the names in the ledger's batches, by which a table's IDs are found."""
    layouts = [batch.layout for batch in StoredBatch.where(connection, voided=True)]
    return Recorded(
        levels=dict.fromkeys(as_key(layout["index"]["levels"]) for layout in layouts[::-1]),
        features={as_key(name) for layout in layouts for name in layout["rows"]["names"]},
        decisions={name for layout in layouts for name in layout["decisions"]["names"]},
    )


def read_outcomes(
    y: pd.Series | pd.DataFrame, batch: BatchName | None, recorded: Recorded
) -> pd.DataFrame:
    """Return the columns `batch` and `outcome` by ID, with None where there is none."""
    if not isinstance(y, pd.Series | pd.DataFrame):
        raise TypeError(
            "y must be a pandas Series whose index is the IDs, or a DataFrame with the "
            f"IDs and the column 'outcome'; got a {type(y).__name__}. Pass "
            "pd.Series(y, index=X.index)."
        )
    is_one_column = y.ndim == 1 or y.shape[1] == 1
    if y.ndim == 2 and is_one_column and re.search(r"[;,|\t]", str(y.columns[0])):
        raise ValueError(
            f"The outcomes are one column, {y.columns[0]!r}, so nothing was stored. Give "
            "pd.read_csv the file's separator, as in sep=';'."
        )
    table = pd.DataFrame(y).set_axis(["outcome"], axis=1) if is_one_column else y
    table = indexed_by_id(table, recorded)
    if "outcome" not in table:
        raise ValueError(
            f"The outcomes need a column 'outcome'; got {list(y.columns)[:10]}. Rename the "
            "one that holds them. If those are no names, check the file's first line."
        )
    named = table["batch"] if "batch" in table else [None] * len(table)
    names = [batch if pd.isna(name) else name for name in named]
    outcomes = label_array(table["outcome"].to_numpy(object))
    columns = {
        "batch": [None if name is None else batch_name(name) for name in names],
        "outcome": np.where(pd.isna(outcomes), np.array(None), outcomes),
    }
    return pd.DataFrame(columns, table.index, dtype=object)


def outcome_entries(
    connection: sa.Connection, table: pd.DataFrame, *, correct: bool
) -> list[Any]:
    """Return each line's new entry, or None if it says nothing new, or an `Unmatched`."""
    batches = {b.record.id: b for b in StoredBatch.where(connection, voided=True)}
    classes = known_labels(connection)
    texts = {label: to_json(label) for label in [*classes, None]}
    labels = table["outcome"].tolist()
    places = _places_of_outcomes(connection, table, batches)
    results: list[Any] = [None] * len(table)
    if all(isinstance(place, Unmatched) for place in places) and not any(pd.notna(labels)):
        return places  # the columns may have slipped, as with a comma after each line
    lines_by_batch = defaultdict(list)
    for i, (place, label) in enumerate(zip(places, labels, strict=True)):
        if label is None and not correct:
            continue
        if isinstance(place, Unmatched):
            results[i] = place
        elif label not in texts:
            results[i] = unmatched_label(label, classes)
        else:
            lines_by_batch[place[0]].append(i)

    time = now()
    for batch_id, lines in lines_by_batch.items():
        batch = batches[batch_id]
        n_lines = lines_in(table.index)
        if n_lines:
            check_line_numbers(n_lines, batch.kept_index, len(batch.ids))
        given = defaultdict(set)  # by position, as is the history
        for i in lines:
            given[places[i][1]].add(texts[labels[i]])
        history = {position: [texts[None]] for position in given}
        for entry in batch.entries(given):
            if entry.event == "outcome":
                history[entry.position].append(entry.label)
        for i in lines:
            position = places[i][1]
            text = texts[labels[i]]
            if len(given[position]) > 1:
                results[i] = _two_outcomes(table.index[i])
            elif text == history[position][-1]:
                continue
            elif text in history[position] and not correct:
                results[i] = _corrected_before(table.index[i], labels[i])
            else:
                results[i] = Entry(batch_id, position, "outcome", time, text)
                history[position].append(text)
    return results


def _two_outcomes(row: Hashable) -> Unmatched:
    message = f"y gives the ID {row!r} two outcomes, so nothing was stored. Keep one."
    return Unmatched("two outcomes", message)


def _corrected_before(row: Hashable, label: Label) -> Unmatched:
    return Unmatched(
        "corrected before",
        f"The ID {row!r} had the outcome {label!r}, which was corrected, so nothing was "
        'stored. If this is an old file, pass unmatched="skip". To put that outcome back, '
        "pass correct=True.",
    )


def _places_of_outcomes(
    connection: sa.Connection, table: pd.DataFrame, batches: dict[int, StoredBatch]
) -> list[Any]:
    """Return each line's place, or an `Unmatched`. Its ID has the type that X had."""
    names = {batch_id: batch.name for batch_id, batch in batches.items()}
    keys = id_keys(table.index)
    found = find_rows(connection, keys)

    def place_of(row: Hashable, key: str, name: str | None) -> Any:
        places = [place for place in found.get(key, ()) if name in (None, names[place[0]])]
        # A voided night counts: its outcome must not land on an earlier application.
        count = len({names[batch_id] for batch_id, _ in places})
        if count > 1:
            return _in_several(row, count)
        for place in places:
            if not batches[place[0]].record.void:
                return place
        if places:
            return _voided(batches[places[0][0]])
        if name is not None and name not in names.values():
            return _unknown_batch(name)
        return Unmatched(
            "unknown ID",
            f"The {'ledger' if name is None else f'batch {name!r}'} lacks the ID {row!r}, "
            "so nothing was stored. Index y by ID, in the type that X had: pd.read_csv "
            'drops leading zeros, unless it gets dtype=str. Or pass unmatched="skip".',
        )

    return list(map(place_of, table.index, keys, table["batch"]))


def verdict_entries(
    connection: sa.Connection, table: pd.DataFrame, event: str
) -> list[Any]:
    """Return, for each line of `read_export`, what `outcome_entries` does."""
    labels = read_labels_of(table["verdict"], known_labels(connection))
    lines = list(table.itertuples())
    places = _places(connection, table)
    results: list[Any] = [
        next((part for part in pair if isinstance(part, Unmatched)), None)
        for pair in zip(places, labels, strict=True)
    ]
    by_batch = defaultdict(list)
    for i in (i for i, result in enumerate(results) if result is None):
        by_batch[places[i][0]].append(i)
    last = {(places[i], line.reviewer): i for i, line in enumerate(lines)}
    time = now()
    for batch in StoredBatch.where(connection, BATCHES.c.id.in_(by_batch)):
        at = by_batch[batch.record.id]
        for n_numbered in {lines[i].n_numbered for i in at} - {0}:
            check_line_numbers(n_numbered, batch.kept_index, len(batch.ids))
        rows = batch.entries(places[i][1] for i in at)
        stored = [Entry(*row[1:]) for row in rows if row.event == event]
        known = set(stored)
        latest = {(e.position, e.reviewer): e for e in stored}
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
    entries = [entry for entry in results if isinstance(entry, Entry)]
    if entries:
        connection.execute(ENTRIES.insert(), [entry._asdict() for entry in entries])
        touched = BATCHES.c.id.in_({entry.batch for entry in entries})
        connection.execute(BATCHES.update().where(touched).values(revision=revision))
        judged = defaultdict(list)
        for entry in entries:
            if entry.event != "outcome":
                judged[entry.batch].append(entry.position)
        for batch in StoredBatch.where(connection, BATCHES.c.id.in_(judged)):
            note_pending(batch, judged[batch.record.id])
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
        batches = [recorded[name] for name in names]
        texts = lines["row"].tolist()
        rows = _indexed_rows(connection, batches, texts)
        if not {row.text for row in rows}.issuperset(texts):
            rows = [row for batch in batches for row in _every_row(batch, is_intact)]
        found = match_rows(texts, rows, is_intact, "their batch" if name else "the ledger")
        if name and not names:
            found = [_unknown_batch(name)] * len(lines)
        places |= zip(lines.index, found, strict=True)
        if not name:  # a voided night's verdict must not land on an earlier application
            places |= _also_voided(everything, lines["row"], found)
        for batch in voided:
            # A verdict from the days when it stood is on its rows, and not on a rerun's.
            if find_batches(name, [batch.name]):
                span = pd.to_datetime([batch.record.time, batch.record.void])
                is_of_it = lines["time"].between(*span) | (not names)
                places |= dict.fromkeys(lines.index[is_of_it], _voided(batch))
    return [places[line] for line in table.index]


def _also_voided(
    batches: list[StoredBatch],
    texts: pd.Series,
    places: list[Any],
) -> dict[int, Unmatched]:
    """Return the placed lines whose ID is also in a voided batch of another name."""
    names = {batch.record.id: batch.name for batch in batches}
    voided = defaultdict(set)
    for batch in batches:
        if batch.record.void:
            for row in batch.kept_index:
                voided[row_text(row)].add(batch.name)
    unclear = {}
    for (line, text), place in zip(texts.items(), places, strict=True):
        if not isinstance(place, Unmatched) and (
            others := voided[text] - {names[place[0]]}
        ):
            unclear[line] = _in_several(", ".join(text), 1 + len(others))
    return unclear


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
