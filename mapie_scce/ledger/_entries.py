"""Match a user's verdicts and outcomes to the recorded rows, and store them as entries.

- A line is one row of the user's table, and a row is one that the ledger has recorded.
- A place locates a row: it is a pair of a batch's id and a position in that batch.
- A key is a row's ID as the JSON text under which it is stored.
- An entry is one stored verdict or outcome. A correction is a later entry.
- An `Unmatched` says why a line cannot be stored. It is returned and not raised, since the
  user may choose to skip such lines.
- A batch stands unless it was voided. A rerun is a new batch under a voided one's name.
- A batch's `record` is its row in the database. `record.void` is the time at which it was
  voided, or None if it stands. The batch's own `void` is a sentence that says when and why.
- A batch's `ids` has an item for each of its rows. `kept` has the positions of the rows
  that were not forgotten, and `kept_index` has their IDs.
"""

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
    """A row of the table `ENTRIES`. `label`, `reviewer` and `note` are JSON."""

    batch: int
    position: int
    event: str
    time: str
    label: str
    reviewer: str = "null"
    note: str | None = None


def find_rows(connection: sa.Connection, keys: Iterable[str]) -> dict[str, list[Place]]:
    """Return, by key, the places of the rows with that key. Unknown keys are left out."""
    found = defaultdict(list)
    query = sa.select(DECISIONS.c.row_id, DECISIONS.c.batch, DECISIONS.c.position)
    for key, batch_id, position in select_in(connection, query, DECISIONS.c.row_id, keys):
        found[key].append((batch_id, position))
    return dict(found)


def batches_named(connection: sa.Connection, name: BatchName) -> list[StoredBatch]:
    """Return the batches with this name: any voided ones, then the one that stands."""
    everything = StoredBatch.where(connection, include_voided=True)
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


def _voided_batch(batch: StoredBatch) -> Unmatched:
    message = f"{batch.void}. So nothing was stored. Leave out the lines that are of it."
    return Unmatched("voided batch", message)


def _in_several(row_id: Hashable, count: int) -> Unmatched:
    return Unmatched(
        "in several batches",
        f"The ID {row_id!r} is in {count} batches, voided ones included, so nothing was "
        "stored. Say which is meant, with a batch column, or with batch= for outcomes.",
    )


def recorded_names(connection: sa.Connection) -> Recorded:
    """Return the names of the index levels and the columns of all recorded batches.

    They help to tell which column of a user's table holds the IDs. The index levels of the
    latest batch come first.
    """
    # A layout holds the names in a batch's tables, as read from JSON. `as_key` turns its
    # lists into tuples, which can be hashed.
    layouts = [batch.layout for batch in StoredBatch.where(connection, include_voided=True)]
    return Recorded(
        levels=dict.fromkeys(as_key(layout["index"]["levels"]) for layout in layouts[::-1]),
        features={as_key(name) for layout in layouts for name in layout["rows"]["names"]},
        decisions={name for layout in layouts for name in layout["decisions"]["names"]},
    )


def read_outcomes(
    y: pd.Series | pd.DataFrame, batch: BatchName | None, recorded: Recorded
) -> pd.DataFrame:
    """Return a user's outcomes as a table indexed by ID, with `batch` and `outcome`.

    The argument `batch` fills in for lines that name none. What is still missing is None.
    `recorded` helps to find the IDs, if they are in a column of `y`.
    """
    if not isinstance(y, pd.Series | pd.DataFrame):
        raise TypeError(
            "y must be a pandas Series whose index is the IDs, or a DataFrame with the "
            f"IDs and the column 'outcome'; got a {type(y).__name__}. Pass "
            "pd.Series(y, index=X.index)."
        )
    is_one_column = y.ndim == 1 or y.shape[1] == 1
    # A file that was read with the wrong separator has its whole header as one name.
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
    batch_column = table["batch"] if "batch" in table else [None] * len(table)
    batch_of_line = [batch if pd.isna(name) else name for name in batch_column]
    outcomes = label_array(table["outcome"].to_numpy(object))
    columns = {
        "batch": [None if name is None else batch_name(name) for name in batch_of_line],
        "outcome": np.where(pd.isna(outcomes), np.array(None), outcomes),
    }
    return pd.DataFrame(columns, table.index, dtype=object)


def outcome_entries(
    connection: sa.Connection, table: pd.DataFrame, *, correct: bool
) -> list[Any]:
    """Return one result per line of a table from `read_outcomes`.

    A result is the `Entry` to store, None if the line says nothing new, or an `Unmatched`.
    With `correct`, a missing outcome withdraws the stored one, and an outcome that was
    corrected before may be put back.
    """
    batches = {b.record.id: b for b in StoredBatch.where(connection, include_voided=True)}
    classes = known_labels(connection)
    json_of = {label: to_json(label) for label in [*classes, None]}
    labels = table["outcome"].tolist()
    places = _places_of_outcomes(connection, table, batches)
    results: list[Any] = [None] * len(table)
    no_id_matches = all(isinstance(place, Unmatched) for place in places)
    if no_id_matches and not any(pd.notna(labels)):
        # Blank lines are normally skipped. But if no ID matches either, the columns may
        # have shifted, as when each line of a file ends in a comma. So report the lines.
        return places
    lines_by_batch = defaultdict(list)
    for i, (place, label) in enumerate(zip(places, labels, strict=True)):
        if label is None and not correct:
            continue
        if isinstance(place, Unmatched):
            results[i] = place
        elif label not in json_of:
            results[i] = unmatched_label(label, classes)
        else:
            batch_id, _ = place
            lines_by_batch[batch_id].append(i)

    time = now()
    for batch_id, line_numbers in lines_by_batch.items():
        batch = batches[batch_id]
        # `n_lines` is 0 unless the table's index may only number the lines of a file.
        # Refuse such an index, unless the batch's rows are numbered in that way too.
        n_lines = lines_in(table.index)
        if n_lines:
            check_line_numbers(n_lines, batch.kept_index, n_rows=len(batch.ids))
        given_outcomes = defaultdict(set)  # by position, all that the table gives a row
        for i in line_numbers:
            _, position = places[i]
            given_outcomes[position].add(json_of[labels[i]])
        # By position, the outcomes that a row has had, oldest first. Each list starts with
        # JSON's null, which stands for no outcome.
        history = {position: [json_of[None]] for position in given_outcomes}
        for entry in batch.entries(positions=given_outcomes):
            if entry.event == "outcome":
                history[entry.position].append(entry.label)
        for i in line_numbers:
            _, position = places[i]
            label_json = json_of[labels[i]]
            if len(given_outcomes[position]) > 1:
                results[i] = _two_outcomes(table.index[i])
            elif label_json == history[position][-1]:
                continue  # it is the row's outcome already
            elif label_json in history[position] and not correct:
                results[i] = _corrected_before(table.index[i], labels[i])
            else:
                results[i] = Entry(batch_id, position, "outcome", time, label_json)
                history[position].append(label_json)
    return results


def _two_outcomes(row_id: Hashable) -> Unmatched:
    message = f"y gives the ID {row_id!r} two outcomes, so nothing was stored. Keep one."
    return Unmatched("two outcomes", message)


def _corrected_before(row_id: Hashable, label: Label) -> Unmatched:
    return Unmatched(
        "corrected before",
        f"The ID {row_id!r} had the outcome {label!r}, which was corrected, so nothing was "
        'stored. If this is an old file, pass unmatched="skip". To put that outcome back, '
        "pass correct=True.",
    )


def _places_of_outcomes(
    connection: sa.Connection, table: pd.DataFrame, batches: dict[int, StoredBatch]
) -> list[Any]:
    """Return the place of each line of outcomes, or an `Unmatched`.

    `batches` holds all batches by id, voided ones too. An ID matches only in the type that
    it had in X, so "7" does not match 7.
    """
    name_of = {batch_id: batch.name for batch_id, batch in batches.items()}
    keys = id_keys(table.index)
    places_by_key = find_rows(connection, keys)

    def place_of(row_id: Hashable, key: str, name: str | None) -> Any:
        """Place one line, given its ID, that ID's key, and its batch's name or None."""
        places = [
            (batch_id, position)
            for batch_id, position in places_by_key.get(key, ())
            if name is None or name == name_of[batch_id]
        ]
        # The line is ambiguous if its ID is in batches of several names. A voided batch and
        # its rerun share a name. Other voided batches count, or an outcome that is meant
        # for one would land on the same person's row in another batch.
        batch_names = {name_of[batch_id] for batch_id, _ in places}
        if len(batch_names) > 1:
            return _in_several(row_id, len(batch_names))
        for batch_id, position in places:
            if not batches[batch_id].record.void:
                return batch_id, position
        if places:  # but all are in voided batches
            batch_id, _ = places[0]
            return _voided_batch(batches[batch_id])
        if name is not None and name not in name_of.values():
            return _unknown_batch(name)
        return Unmatched(
            "unknown ID",
            f"The {'ledger' if name is None else f'batch {name!r}'} lacks the ID "
            f"{row_id!r}, so nothing was stored. Index y by ID, in the type that X had: "
            "pd.read_csv drops leading zeros, unless it gets dtype=str. Or pass "
            'unmatched="skip".',
        )

    return list(map(place_of, table.index, keys, table["batch"]))


def verdict_entries(
    connection: sa.Connection, table: pd.DataFrame, event: str
) -> list[Any]:
    """Return one result per line of a table of verdicts from `read_export`.

    A result is the `Entry` to store, None if the line says nothing new, or an `Unmatched`.
    `event` is "verdict" or "final verdict".

    A line with a time is a repeat if the very same entry is stored. A line without a time
    counts only if it is the table's last by that reviewer on that row, and is a repeat if
    it says what that reviewer last said.
    """
    labels = read_labels_of(table["verdict"], known_labels(connection))
    lines = list(table.itertuples())
    places = _places_of_verdicts(connection, table)
    results: list[Any] = [None] * len(lines)
    lines_by_batch = defaultdict(list)
    for i, (place, label) in enumerate(zip(places, labels, strict=True)):
        if isinstance(place, Unmatched):
            results[i] = place
        elif isinstance(label, Unmatched):
            results[i] = label
        else:
            batch_id, _ = place
            lines_by_batch[batch_id].append(i)

    # By place and reviewer, the number of the table's last line.
    last_line = {(places[i], line.reviewer): i for i, line in enumerate(lines)}
    time = now()
    for batch in StoredBatch.where(connection, BATCHES.c.id.in_(lines_by_batch)):
        line_numbers = lines_by_batch[batch.record.id]
        # `n_numbered` is not 0 if a line's ID may only be its number in a file. Refuse
        # such IDs, unless the batch's rows are numbered in that way too.
        for n_numbered in {lines[i].n_numbered for i in line_numbers} - {0}:
            check_line_numbers(n_numbered, batch.kept_index, n_rows=len(batch.ids))
        position_of = {i: places[i][1] for i in line_numbers}
        database_rows = batch.entries(position_of.values())  # oldest first
        # The slice drops the column `id`, which an `Entry` lacks.
        stored_entries = [Entry(*row[1:]) for row in database_rows if row.event == event]
        # A reviewer's later entry on a row overwrites their earlier one.
        latest_stored = {(e.position, e.reviewer): e for e in stored_entries}
        seen = set(stored_entries)  # new entries join it, since the table may repeat a line
        for i in line_numbers:
            line = lines[i]
            json_fields = map(to_json, (labels[i], line.reviewer.strip(), line.note))
            entry = Entry(batch.record.id, position_of[i], event, time, *json_fields)
            if pd.notna(line.time):
                entry = entry._replace(time=time_text(line.time))
                is_repeat = entry in seen
            elif last_line[places[i], line.reviewer] == i:
                # Compare it with what the reviewer last said, as if said at the same time.
                # If they have said nothing, the entry stands in, and keeps its own time.
                earlier = latest_stored.get((entry.position, entry.reviewer), entry)
                is_repeat = entry._replace(time=earlier.time) in seen
            else:
                continue  # a later line replaces it
            if not is_repeat:
                results[i] = entry
                seen.add(entry)
    return results


def store(
    connection: sa.Connection,
    revision: int,
    table: pd.DataFrame,
    results: list[Any],
    unmatched: str,
) -> pd.DataFrame | None:
    """Insert the new entries, mark their batches as changed at `revision`, and commit.

    `results` has an `Entry`, an `Unmatched` or None for each line of `table`. With
    `unmatched="raise"`, any unmatched line raises before anything is stored, and None is
    returned. With "skip", return the unmatched lines, each with its `cause`.
    """
    check_option(unmatched, "unmatched", ("raise", "skip"))
    if unmatched == "raise":
        all_matched(results)  # raises for the first `Unmatched`
    entries = [entry for entry in results if isinstance(entry, Entry)]
    if entries:
        connection.execute(ENTRIES.insert(), [entry._asdict() for entry in entries])
        touched = BATCHES.c.id.in_({entry.batch for entry in entries})
        connection.execute(BATCHES.update().where(touched).values(revision=revision))
        # A verdict changes which rows await one, so update the list of those.
        positions_by_batch = defaultdict(list)  # of the rows that got a verdict
        for entry in entries:
            if entry.event != "outcome":
                positions_by_batch[entry.batch].append(entry.position)
        for batch in StoredBatch.where(connection, BATCHES.c.id.in_(positions_by_batch)):
            note_pending(batch, positions_by_batch[batch.record.id])
        connection.commit()
    skipped = [i for i, result in enumerate(results) if isinstance(result, Unmatched)]
    left_over = table.iloc[skipped].assign(cause=[results[i].cause for i in skipped])
    return left_over if unmatched == "skip" else None


def _places_of_verdicts(connection: sa.Connection, table: pd.DataFrame) -> list[Any]:
    """Return the place of each line of verdicts, or an `Unmatched`.

    A line gets the first of these results that applies:

    1. "voided batch", if the line is meant for a batch that was voided.
    2. "in several batches", if it names no batch, and its ID is in both a standing batch
       and a voided one of another name. It might otherwise land in the wrong batch.
    3. Whatever the search of the standing batches gives: a place, or an `Unmatched`.

    These columns of `table` are read. "row" is the ID, as a tuple with a text per index
    level. "batch" is a batch's name, or "". "time" is when the verdict was given.
    "is_intact" is True if no spreadsheet can have dropped the IDs' leading zeros.
    """
    all_batches = StoredBatch.where(connection, include_voided=True)
    standing_by_name = {batch.name: batch for batch in all_batches if not batch.record.void}
    voided_batches = [batch for batch in all_batches if batch.record.void]
    result_by_line: dict[int, Any] = {}
    for (name, is_intact), lines in table.groupby(["batch", "is_intact"]):
        # `find_batches` allows for a date that a spreadsheet has rewritten. Lines that name
        # no batch may be of any that stands.
        candidate_names = find_batches(name, standing_by_name) if name else standing_by_name
        candidates = [standing_by_name[candidate] for candidate in candidate_names]
        line_ids = lines["row"]
        places = _search_standing(
            connection, candidates, line_ids.tolist(), name, is_intact
        )
        from_search = dict(zip(lines.index, places, strict=True))
        ambiguous = {} if name else _also_voided(all_batches, line_ids, places)
        on_voided = _meant_for_voided(
            voided_batches, lines, name, has_rerun=bool(candidates)
        )
        # The rightmost wins, which gives the order of the list above.
        result_by_line |= from_search | ambiguous | on_voided
    return [result_by_line[line] for line in table.index]


def _search_standing(
    connection: sa.Connection,
    batches: list[StoredBatch],
    id_texts: list[tuple[str, ...]],
    name: str,
    is_intact: bool,
) -> list[Any]:
    """Return the place of each ID in these standing batches, or an `Unmatched`.

    `name` is the batch that the user's lines name, or "", and `batches` are those that it
    may mean. `is_intact` says that the IDs cannot have lost their leading zeros.
    """
    if name and not batches:
        return [_unknown_batch(name)] * len(id_texts)
    # Try the quick look-up first. Read whole batches only if it misses some ID.
    rows = _indexed_rows(connection, batches, id_texts)
    if not {row.text for row in rows}.issuperset(id_texts):
        rows = [row for batch in batches for row in _every_row(batch, is_intact)]
    searched = "their batch" if name else "the ledger"  # for an error message
    return match_rows(id_texts, rows, is_intact, where=searched)


def _meant_for_voided(
    voided_batches: list[StoredBatch], lines: pd.DataFrame, name: str, *, has_rerun: bool
) -> dict[int, Unmatched]:
    """Return an `Unmatched` for each line that is meant for a voided batch, by its index.

    All `lines` name the batch `name`, and `has_rerun` says that a standing batch has that
    name too. Without a rerun, every line is meant for the voided batch of that name. With
    one, a line is meant for it only if its verdict was given while the voided batch stood.
    If several voided batches fit a line, the message is about the latest.
    """
    unmatched_by_line: dict[int, Unmatched] = {}
    for batch in voided_batches:
        if find_batches(name, [batch.name]):  # `name` is its name, perhaps rewritten
            recorded_at, voided_at = pd.to_datetime([batch.record.time, batch.record.void])
            given_while_standing = lines["time"].between(recorded_at, voided_at)
            is_meant = given_while_standing | (not has_rerun)
            unmatched_by_line |= dict.fromkeys(lines.index[is_meant], _voided_batch(batch))
    return unmatched_by_line


def _also_voided(
    batches: list[StoredBatch],
    texts: pd.Series,
    places: list[Any],
) -> dict[int, Unmatched]:
    """Return an `Unmatched` for each line whose ID is also in a voided batch.

    `texts` has each line's ID, and `places` the place that was found for it. A voided batch
    with the name of that place's batch does not count, since the place is then in its
    rerun. The result is keyed by the index of `texts`.
    """
    name_of = {batch.record.id: batch.name for batch in batches}
    voided_names_by_id = defaultdict(set)
    for batch in batches:
        if batch.record.void:
            for row_id in batch.kept_index:
                # `row_text` writes an ID as those of `texts` are: a text per level.
                voided_names_by_id[row_text(row_id)].add(batch.name)
    ambiguous = {}
    for (line, text), place in zip(texts.items(), places, strict=True):
        if isinstance(place, Unmatched):
            continue
        batch_id, _ = place
        other_names = voided_names_by_id[text] - {name_of[batch_id]}
        if other_names:
            ambiguous[line] = _in_several(", ".join(text), 1 + len(other_names))
    return ambiguous


def _indexed_rows(
    connection: sa.Connection, batches: list[StoredBatch], texts: list[tuple[str, ...]]
) -> list[Row]:
    """Return the rows of these batches that the texts may name, by the database's index.

    Each text is an ID with one string per level. `possible_ids` lists what a level may have
    been: "7" may be 7, "7" or "007". So this finds only IDs of text or integers, but unlike
    `_every_row` it takes no longer in a larger batch.
    """
    keys = set()
    for text in set(texts):
        for level_values in itertools.product(*map(possible_ids, text)):
            row_id = level_values if len(level_values) > 1 else level_values[0]
            keys.add(id_key(row_id))
    columns = DECISIONS.c.row_id, DECISIONS.c.batch, DECISIONS.c.position
    has_reason = DECISIONS.c.reason.is_not(None)  # as only a queued row does
    query = sa.select(*columns, has_reason)
    matches = select_in(connection, query, DECISIONS.c.row_id, keys)
    batch_ids = {batch.record.id for batch in batches}
    rows = []
    for key, batch_id, position, is_queued in matches:
        if batch_id in batch_ids:
            stored_id = as_key(from_json(key))  # a tuple again, for a MultiIndex
            # `match_rows` lets only a queued row match an ID that was rewritten.
            rows.append(Row(row_text(stored_id), is_queued, place=(batch_id, position)))
    return rows


def _every_row(batch: StoredBatch, is_intact: bool) -> list[Row]:
    """Return all rows of a batch that are not forgotten, as candidates for `match_rows`.

    Any row matches its exact ID. A queued row may also match loosely, since a spreadsheet
    may have rewritten its ID: a line with "7" then finds the row "007". `is_intact` says
    that the user's IDs cannot have lost their leading zeros.
    """
    # If the person "7" was forgotten, a loose match would put their verdict on "007". So a
    # batch with forgotten rows needs exact IDs. That can be asked only of intact IDs, since
    # the others may have no exact match left.
    has_forgotten_rows = len(batch.kept) < len(batch.ids)
    needs_exact_id = is_intact and has_forgotten_rows
    reasons = batch.reasons()  # by position, why a row was queued, or "" if it was not
    rows = []
    for position, row_id in zip(batch.kept.tolist(), batch.kept_index, strict=True):
        may_match_loosely = bool(reasons[position]) and not needs_exact_id
        place = batch.record.id, position
        # `match_rows` reads `is_queued` only to decide whether a row may match loosely.
        rows.append(Row(row_text(row_id), is_queued=may_match_loosely, place=place))
    return rows
