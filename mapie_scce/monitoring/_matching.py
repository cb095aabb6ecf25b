"""Tell a batch that the monitor has seen from a new one, so that none counts twice."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..ledger._batches import StoredBatch
from ..ledger._ledger import Snapshot
from ._history import Record, Source

_FEW_ROWS = 100  # two batches this small can be alike by chance, so their index counts


def position_of(records: Sequence[Record], new: Record) -> int:
    """Return the position of the same batch, or else the one after the last.

    Unnamed decisions that come without their rows must be exactly one known batch.
    """
    if new.name is not None:
        return _position_by_name(records, new)
    alike = [
        position
        for position, old in enumerate(records)
        if (old.n_rows, old.key) == (new.n_rows, new.key)
        and (None in (old.rows_key, new.rows_key) or old.rows_key == new.rows_key)
    ]
    same = [position for position in alike if records[position].index_key == new.index_key]
    if new.rows_key is not None:
        matches = same or (alike if new.n_rows >= _FEW_ROWS else [])
        return matches[-1] if matches else len(records)
    matches = same or alike
    if len(matches) != 1:
        raise ValueError(
            f"These decisions have no name, and are exactly those of {len(matches)} "
            "batches that update has seen. Name each batch, with triage(batch=) or a batch "
            "column in the decisions. Or pass one whole table as update got it, with None "
            "in y where the outcome is unknown."
        )
    return matches[0]


def _position_by_name(records: Sequence[Record], new: Record) -> int:
    for position, old in reversed(list(enumerate(records))):
        if old.name == new.name:
            keys = {old.rows_key, new.rows_key} - {None, 0}
            if old.n_rows != new.n_rows or len(keys) > 1:
                raise ValueError(
                    f"The batch {new.name!r} came before, with {old.n_rows:,} rows, and "
                    f"these {new.n_rows:,} are not the same. Pass all of its decisions, "
                    "with None in y where unknown. If this is a new batch, give it another "
                    "name."
                )
            return position
    return len(records)


def source_of(batch: StoredBatch, ledger: str) -> Source:
    return Source(ledger, batch.record.time, batch.record.contents, batch.record.revision)


class Gone(NamedTuple):
    """The positions of the records whose batches no longer stand in a ledger."""

    voided: list[int]
    lost: list[int]  # it lacks them altogether, as after a restore from a backup


def find_gone(records: Sequence[Record], ledger: Snapshot, newly_voided: set[str]) -> Gone:
    """Compare the records with a ledger. One that no ledger gave goes by its name."""
    is_void = {batch.record.time: bool(batch.void) for batch in ledger.batches}
    gone = Gone([], [])
    for position, record in enumerate(records):
        if record.source is None:
            if record.name in newly_voided:
                gone.voided.append(position)
        elif record.source.ledger == ledger.identity:
            if record.source.time not in is_void:
                gone.lost.append(position)
            elif is_void[record.source.time]:
                gone.voided.append(position)
    return gone


class Register:
    """Finds the record of a ledger's batch. A name alone does not identify one."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.by_name = defaultdict(list)
        for position, record in enumerate(records):
            self.by_name[record.name].append((position, record))

    def is_up_to_date(self, batch: StoredBatch, ledger: Snapshot) -> bool:
        sources = [record.source for _, record in self.by_name[batch.name]]
        return ledger.is_continued and source_of(batch, ledger.identity) in sources

    def position_of(self, batch: StoredBatch, new: Record) -> int | None:
        for position, old in self.by_name[batch.name]:
            if old.source is not None:
                is_same = old.source.contents == batch.record.contents
            else:  # it was given to `update`. An erasure has since changed the key.
                has_erasures = len(batch.kept) < new.n_rows
                is_same = old.n_rows == new.n_rows and (old.key == new.key or has_erasures)
            if is_same:
                return position
        return None


def find_history(batches: Sequence[StoredBatch], digests: set[str]) -> set[str]:
    """Return the classifiers that had retired before those with these digests began."""
    ours = [batch.date for batch in batches if batch.record.classifier in digests]
    if not ours:
        return set()
    start = min(ours)
    active = {batch.record.classifier for batch in batches if batch.date >= start}
    return {batch.record.classifier for batch in batches} - active
