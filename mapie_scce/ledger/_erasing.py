"""Erase people from the ledger, with all that could be worked back to them.

A place is a pair of a batch's id and a row's position in that batch. A key is a row's ID as
the JSON text under which it is stored. An erased row stays in the table `DECISIONS`, so
that it still counts, but its `row_id` is NULL. A batch's layout lists the names and dtypes
of its columns, and its `record` is its row in the table `BATCHES`.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Hashable

import sqlalchemy as sa

from .._calibration._assessment import ERASED, INVALID
from .._table._plain import as_key, filter_categories, from_json, to_json
from .._utils._dates import now
from .._utils._types import Cell
from ._batches import StoredBatch, id_key
from ._database import BATCHES, DECISIONS, ENTRIES, ERASURES, PENDING
from ._entries import Place, find_rows
from ._pending import note_pending

# The columns of a decision that survive an erasure, since the counts need them. A
# confidence, a threshold or a cost would give the person's values away.
_SURVIVING_COLUMNS = (
    "prediction",
    "accepted",
    "spot_check",
    "check_chance",
    "counterfactual_found",
    "batch",
)


def find_person(
    connection: sa.Connection,
    row_id: Hashable,
    batches: list[StoredBatch],
    level: Hashable | None = None,
) -> list[Place]:
    """Return the places of an ID's rows in these batches.

    With `level`, `row_id` is a value of that level of a MultiIndex, and may match many rows
    of a batch. Without it, refuse an ID that is in several batches if it may be a mere row
    number, since it would then be another person in each.
    """
    keys = [id_key(row_id)]
    # A file that is read again can turn 105 into "105", or back.
    text = str(row_id)
    if text.isdecimal() and str(int(text)) == text:  # digits with no leading zero
        keys += [id_key(text), id_key(int(text))]
    if level is not None:
        return _places_by_level(connection, set(keys), batches, level)
    places_by_key = find_rows(connection, keys)
    # Keep one position per batch. The keys are reversed so that the ID in the type that
    # was given comes last, and wins where a batch has both 105 and "105".
    places = [place for key in reversed(keys) for place in places_by_key.get(key, ())]
    position_by_batch = dict(places)
    batches_with_id = [batch for batch in batches if batch.record.id in position_by_batch]
    # Count names, so that a voided batch and its rerun count as one.
    is_in_several = len({batch.name for batch in batches_with_id}) > 1
    # One numbered batch is enough: its row 7 need not be the person 7 of any other batch.
    if is_in_several and any(map(_is_numbered, batches_with_id)):
        raise ValueError(
            f"The ID {row_id!r} is ambiguous, so nothing was erased: it is in "
            f"{len(batches_with_id)} batches, whose rows may be just numbered from 0. Say "
            "which is meant, with batch=."
        )
    return [
        (batch.record.id, position_by_batch[batch.record.id]) for batch in batches_with_id
    ]


def _places_by_level(
    connection: sa.Connection, keys: set[str], batches: list[StoredBatch], level: Hashable
) -> list[Place]:
    """Return the places of the rows whose ID has one of these keys at one index level.

    `level` is a name or a number, and is tried as a name first. Batches whose index lacks
    it are skipped.
    """
    # By batch id, since the batches may order their levels differently.
    level_numbers: dict[int, Hashable] = {}
    for batch in batches:
        names = list(map(as_key, batch.layout["index"]["levels"]))
        if level in names:
            level_numbers[batch.record.id] = names.index(level)
        elif level in range(len(names)):
            level_numbers[batch.record.id] = level
    if batches and not level_numbers:
        raise ValueError(
            f"No batch's IDs have the level {level!r}, so nothing was erased. The latest "
            f"has {names}. Pass one of those, or its position."
        )
    # SQL finds the IDs that contain a key anywhere. The loop then compares exactly.
    contains_key = [DECISIONS.c.row_id.contains(key, autoescape=True) for key in keys]
    query = sa.select(DECISIONS.c.batch, DECISIONS.c.position, DECISIONS.c.row_id)
    places = []
    for batch_id, position, key in connection.execute(query.where(sa.or_(*contains_key))):
        # The key of a MultiIndex is a JSON list, with a value per level. Make any other so.
        id_parts = from_json(key if key.startswith("[") else f"[{key}]")
        if batch_id in level_numbers:
            value_at_level = id_parts[level_numbers[batch_id]]
            if id_key(value_at_level) in keys:
                places.append((batch_id, position))
    return places


def erase(connection: sa.Connection, places: list[Place], revision: int) -> None:
    """Erase the rows at these places, and mark their batches as changed at `revision`.

    First clear each row's ID, values and reason. Then strip the decisions of all rows that
    were ever erased, since an earlier release stripped them less. Last, remove the erased
    values from the stored lists of categories. The caller commits.

    `revision` is the ledger's count of writes, by which a monitor notices the change.
    """
    erased_values: set[str] = set()  # each cell of the erased rows, as JSON
    for batch_id, position in places:
        is_this_row = DECISIONS.c.batch == batch_id, DECISIONS.c.position == position
        cells = connection.execute(
            sa.select(DECISIONS.c.cells).where(*is_this_row)
        ).scalar_one()
        erased_values |= set(map(to_json, from_json(cells)))
        connection.execute(
            DECISIONS.update()
            .where(*is_this_row)
            .values(row_id=None, cells=None, reason=None)
        )
    if places:
        connection.execute(ERASURES.insert(), {"time": now(), "n_rows": len(places)})
        touched = BATCHES.c.id.in_({batch_id for batch_id, _ in places})
        connection.execute(BATCHES.update().where(touched).values(revision=revision))

    erased_decisions = defaultdict(list)  # by batch id
    query = sa.select(DECISIONS.c.batch, DECISIONS.c.decision)
    for batch_id, decision in connection.execute(query.where(DECISIONS.c.row_id.is_(None))):
        erased_decisions[batch_id].append(decision)
    batches = StoredBatch.where(connection, include_voided=True)
    for batch in batches:
        needs_stripping = any(
            _anonymous(batch, decision) != decision
            for decision in erased_decisions[batch.record.id]
        )
        if needs_stripping:
            _rewrite(batch)
    _drop_categories(connection, batches, erased_values)


def first_use(connection: sa.Connection, digests: Collection[str], deployed: str) -> str:
    """Return the earliest time at which a classifier is known to have been fitted.

    The ledger does not see a fit. So this is `deployed`, the time at which the monitor
    began to watch the classifier, or the time of its first batch if that is earlier.
    `digests` are those that identify the classifier. Times are ISO text.
    """
    query = sa.select(sa.func.min(BATCHES.c.time)).where(BATCHES.c.classifier.in_(digests))
    first_batch_time = connection.execute(query).scalar()  # None if it has no batch
    return min(first_batch_time, deployed) if first_batch_time else deployed


def erased_since_fit(
    connection: sa.Connection, digests: Collection[str], deployed: str
) -> bool:
    """Say whether a classifier may have been fitted on rows that were erased afterwards.

    The fit is taken to be at the classifier's `first_use`, so it can have learned only from
    batches before that time. The ledger does not keep which erasure took which row. So the
    answer is yes if such a batch has an erased row, and any erasure came after that time.
    """
    start = first_use(connection, digests, deployed)
    later_erasure = sa.exists().where(ERASURES.c.time > start)
    earlier_row = sa.exists().where(
        DECISIONS.c.row_id.is_(None),
        DECISIONS.c.batch == BATCHES.c.id,
        BATCHES.c.time < start,
    )
    return bool(connection.execute(sa.select(later_erasure & earlier_row)).scalar())


def _is_numbered(batch: StoredBatch) -> bool:
    """Say whether a batch's IDs look like row numbers, and not like IDs of people.

    Row numbers are integers that count from 0, so those of a whole table are all below its
    number of rows. How much evidence is needed depends on whether the index has a name:

    - pandas' default index has none, so a nameless one is likely to be row numbers. But the
      batch may be filtered from a longer table, and keep some of its high numbers. So one
      ID below the number of rows is enough.
    - A name suggests that the user chose real IDs, of which a few may be low by chance. So
      all must be below the number of rows, as they are in 0, 1, 2 and so on.
    """
    index = batch.kept_index  # the IDs of the rows that have not been erased
    if index.dtype.kind not in "iu":
        return False
    n_rows = len(batch.ids)  # erased rows included
    if index.name is None:
        return bool(index.min() < n_rows)  # any ID is low
    return bool(index.max() < n_rows)  # all IDs are low


def _anonymous(batch: StoredBatch, decision: str) -> str:
    """Return a stored decision, a JSON list, without what could reveal the person.

    The `_SURVIVING_COLUMNS` stay, the cause becomes `ERASED`, and all else becomes null.
    """
    column_names = batch.layout["decisions"]["names"]
    by_column = dict(zip(column_names, from_json(decision), strict=True))
    if by_column.get("cause") == INVALID.name:
        # The model's reply was no valid label, and may quote the person's data.
        by_column["prediction"] = None
    for name in by_column:
        if name == "cause":
            by_column[name] = ERASED
        elif name not in _SURVIVING_COLUMNS:
            by_column[name] = None
    return to_json(list(by_column.values()))


def _rewrite(batch: StoredBatch) -> None:
    """Store a batch again, with its erased rows stripped and moved to the end.

    If an erased row kept its position, the IDs of its neighbours could tell who it was. Its
    verdicts and outcomes move with it, and lose their notes.
    """
    connection = batch.connection
    batch_id = batch.record.id
    query = DECISIONS.select().where(DECISIONS.c.batch == batch_id)
    rows = [
        row._asdict() for row in connection.execute(query.order_by(DECISIONS.c.position))
    ]
    kept_rows = [row for row in rows if row["row_id"] is not None]
    erased_rows = [
        row | {"decision": _anonymous(batch, row["decision"])}
        for row in rows
        if row["row_id"] is None
    ]
    # Sort the erased rows by content, so that nothing is left of their original order.
    reordered = kept_rows + sorted(erased_rows, key=lambda row: row["decision"])
    new_position = {row["position"]: position for position, row in enumerate(reordered)}
    # An entry is one stored verdict or outcome. They come in order of time.
    entries = [
        entry._asdict() | {"position": new_position[entry.position]}
        for entry in batch.entries()
    ]
    # The entries of kept rows all sort as -1, and so stay in order of time. Those of erased
    # rows follow, in the new order of the rows.
    entries.sort(key=lambda entry: max(entry["position"] - len(kept_rows), -1))
    for entry in entries:
        del entry["id"]  # it would reveal the order in which the entries were added
        is_erased = entry["position"] >= len(kept_rows)
        if is_erased:
            entry["note"] = None
    for table in PENDING, ENTRIES, DECISIONS:
        connection.execute(table.delete().where(table.c.batch == batch_id))
    renumbered = [row | {"position": position} for position, row in enumerate(reordered)]
    connection.execute(DECISIONS.insert(), renumbered)
    if entries:
        connection.execute(ENTRIES.insert(), entries)
    note_pending(batch)  # fills `PENDING` again, with the rows that await a verdict


def _drop_categories(
    connection: sa.Connection, batches: list[StoredBatch], values: set[str]
) -> None:
    """Remove erased values from the categories that the batches' layouts list.

    `values` are the erased cells, as JSON. A category stays if a remaining row of any batch
    still has that value in the same column.
    """
    columns_by_batch = {
        batch.record.id: list(map(as_key, batch.layout["rows"]["names"]))
        for batch in batches
    }

    @functools.cache
    def is_kept(name: Hashable, value: Cell) -> bool:
        """Say whether the category `value` of the column `name` may stay listed."""
        text = to_json(value)
        if text not in values:
            return True
        # SQL finds the rows that contain the text anywhere, and SQLite ignores its case.
        # So each of those rows is then compared exactly.
        query = sa.select(DECISIONS.c.batch, DECISIONS.c.cells)
        query = query.where(DECISIONS.c.cells.contains(text, autoescape=True))
        with connection.execute(query, execution_options={"yield_per": 100}) as rows:
            for batch_id, cells in rows:
                columns = columns_by_batch[batch_id]
                if name in columns:
                    cell = from_json(cells)[columns.index(name)]
                    if to_json(cell) == text:
                        return True
        return False

    for batch in batches:
        rows_layout = filter_categories(batch.layout["rows"], is_kept)
        layout = to_json(batch.layout | {"rows": rows_layout})
        if layout != batch.record.layout:
            update = BATCHES.update().where(BATCHES.c.id == batch.record.id)
            connection.execute(update.values(layout=layout))
