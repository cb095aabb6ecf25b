"""Erase people from the ledger, with all that could be worked back to them."""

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

# What the counts need. A confidence, a threshold or a cost would give values away.
_KEPT = (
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
    """Return the places in these batches of an ID, or of a value of one of its levels."""
    keys = [id_key(row_id)]
    # A file that is read again can turn 105 into "105", or back.
    text = str(row_id)
    if text.isdecimal() and str(int(text)) == text:
        keys += [id_key(text), id_key(int(text))]
    if level is not None:
        return _places_by_level(connection, set(keys), batches, level)
    found = find_rows(connection, keys)
    # One row in each batch, and by the ID as it was given if that is there.
    places = dict(place for key in reversed(keys) for place in found.get(key, ()))
    batches = [batch for batch in batches if batch.record.id in places]
    if len({batch.name for batch in batches}) > 1 and any(map(_is_numbered, batches)):
        raise ValueError(
            f"The ID {row_id!r} is ambiguous, so nothing was erased: it is in "
            f"{len(batches)} batches, whose rows may be just numbered from 0. Say which is "
            "meant, with batch=."
        )
    return [(batch.record.id, places[batch.record.id]) for batch in batches]


def _places_by_level(
    connection: sa.Connection, keys: set[str], batches: list[StoredBatch], level: Hashable
) -> list[Place]:
    positions = {}
    for batch in batches:
        names = list(map(as_key, batch.layout["index"]["levels"]))
        if level in names or level in range(len(names)):
            positions[batch.record.id] = names.index(level) if level in names else level
    if batches and not positions:
        raise ValueError(
            f"No batch's IDs have the level {level!r}, so nothing was erased. The latest "
            f"has {names}. Pass one of those, or its position."
        )
    # LIKE only narrows the search.
    holds_it = [DECISIONS.c.row_id.contains(key, autoescape=True) for key in keys]
    query = sa.select(DECISIONS.c.batch, DECISIONS.c.position, DECISIONS.c.row_id)
    places = []
    for batch_id, position, key in connection.execute(query.where(sa.or_(*holds_it))):
        parts = from_json(key if key.startswith("[") else f"[{key}]")
        if batch_id in positions and id_key(parts[positions[batch_id]]) in keys:
            places.append((batch_id, position))
    return places


def erase(connection: sa.Connection, places: list[Place], revision: int) -> None:
    """Erase these rows. Those that an earlier release has erased lose as much."""
    values: set[str] = set()
    for batch_id, position in places:
        row = DECISIONS.c.batch == batch_id, DECISIONS.c.position == position
        cells = connection.execute(sa.select(DECISIONS.c.cells).where(*row)).scalar_one()
        values |= set(map(to_json, from_json(cells)))
        connection.execute(
            DECISIONS.update().where(*row).values(row_id=None, cells=None, reason=None)
        )
    if places:
        connection.execute(ERASURES.insert(), {"time": now(), "n_rows": len(places)})
        touched = BATCHES.c.id.in_({batch_id for batch_id, _ in places})
        connection.execute(BATCHES.update().where(touched).values(revision=revision))
    erased = defaultdict(list)
    query = sa.select(DECISIONS.c.batch, DECISIONS.c.decision)
    for batch_id, decision in connection.execute(query.where(DECISIONS.c.row_id.is_(None))):
        erased[batch_id].append(decision)
    batches = StoredBatch.where(connection, voided=True)
    for batch in batches:
        if any(_anonymous(batch, line) != line for line in erased[batch.record.id]):
            _rewrite(batch)
    _drop_categories(connection, batches, values)


def first_use(connection: sa.Connection, digests: Collection[str], deployed: str) -> str:
    """Return a time by which a classifier had been fitted.

    The ledger does not see a fit. So this is when the classifier was `deployed`, or the
    time of its first batch if that is earlier.
    """
    first_batch = sa.select(sa.func.min(BATCHES.c.time)).where(
        BATCHES.c.classifier.in_(digests)
    )
    return min(connection.execute(first_batch).scalar() or deployed, deployed)


def erased_since_fit(
    connection: sa.Connection, digests: Collection[str], deployed: str
) -> bool:
    """Say whether a classifier may have been fitted on rows that were erased afterwards."""
    start = first_use(connection, digests, deployed)
    later_erasure = sa.exists().where(ERASURES.c.time > start)
    earlier_row = sa.exists().where(
        DECISIONS.c.row_id.is_(None),
        DECISIONS.c.batch == BATCHES.c.id,
        BATCHES.c.time < start,
    )
    return bool(connection.execute(sa.select(later_erasure & earlier_row)).scalar())


def _is_numbered(batch: StoredBatch) -> bool:
    """Say whether a batch's IDs look like row numbers, of which some may be left out."""
    index = batch.kept_index
    if index.dtype.kind not in "iu":
        return False
    return bool((index.min() if index.name is None else index.max()) < len(batch.ids))


def _anonymous(batch: StoredBatch, decision: str) -> str:
    """Return a decision with only what the counts need."""
    cells = dict(zip(batch.layout["decisions"]["names"], from_json(decision), strict=True))
    if cells.get("cause") == INVALID.name:  # such a reply may quote its row
        cells["prediction"] = None
    return to_json(
        [
            ERASED if name == "cause" else cell if name in _KEPT else None
            for name, cell in cells.items()
        ]
    )


def _rewrite(batch: StoredBatch) -> None:
    """Store a batch again with its erased rows last: their neighbours would name them."""
    connection = batch.connection
    batch_id = batch.record.id
    query = DECISIONS.select().where(DECISIONS.c.batch == batch_id)
    rows = [
        row._asdict() for row in connection.execute(query.order_by(DECISIONS.c.position))
    ]
    kept = [row for row in rows if row["row_id"] is not None]
    erased = [
        row | {"decision": _anonymous(batch, row["decision"])}
        for row in rows
        if row["row_id"] is None
    ]
    rows = kept + sorted(erased, key=lambda row: row["decision"])
    moved = {row["position"]: position for position, row in enumerate(rows)}
    entries = [
        entry._asdict() | {"position": moved[entry.position]} for entry in batch.entries()
    ]
    entries.sort(key=lambda entry: max(entry["position"] - len(kept), -1))
    for entry in entries:
        del entry["id"]  # it tells the entry's place in its file
        entry["note"] = entry["note"] if entry["position"] < len(kept) else None
    for table in PENDING, ENTRIES, DECISIONS:
        connection.execute(table.delete().where(table.c.batch == batch_id))
    rows = [row | {"position": position} for position, row in enumerate(rows)]
    connection.execute(DECISIONS.insert(), rows)
    if entries:
        connection.execute(ENTRIES.insert(), entries)
    note_pending(batch)


def _drop_categories(
    connection: sa.Connection, batches: list[StoredBatch], values: set[str]
) -> None:
    """Take erased values out of the dtypes that list them, unless others have them too."""
    names = {b.record.id: list(map(as_key, b.layout["rows"]["names"])) for b in batches}

    @functools.cache
    def is_kept(name: Hashable, value: Cell) -> bool:
        text = to_json(value)
        if text not in values:
            return True
        # LIKE only narrows the search: it matches parts, and in SQLite any case.
        query = sa.select(DECISIONS.c.batch, DECISIONS.c.cells)
        query = query.where(DECISIONS.c.cells.contains(text, autoescape=True))
        with connection.execute(query, execution_options={"yield_per": 100}) as rows:
            return any(
                name in names[batch_id]
                and to_json(from_json(cells)[names[batch_id].index(name)]) == text
                for batch_id, cells in rows
            )

    for batch in batches:
        rows = filter_categories(batch.layout["rows"], is_kept)
        layout = to_json(batch.layout | {"rows": rows})
        if layout != batch.record.layout:
            update = BATCHES.update().where(BATCHES.c.id == batch.record.id)
            connection.execute(update.values(layout=layout))
