"""Tell a batch that the monitor has seen from a new one, so that none counts twice.

A `Record` is what the monitor keeps of one batch. It has three hashes to know it by:

- `key`, of the predictions and confidences, in any order.
- `index_key`, of the first labels of the index.
- `rows_key`, of the rows of X. It is 0 if they could not be hashed, and None if the
  decisions came without their rows, as in `record_outcomes`.

Its `source` names the ledger's batch that it was read from, or is None.

A `StoredBatch` is a batch in a ledger. Its attribute `record` is no `Record`, but its row
in the ledger's database. A `Snapshot` is one state of a ledger.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..ledger._batches import StoredBatch
from ..ledger._ledger import Snapshot
from ._history import Record, Source

_FEW_ROWS = 100  # two batches this small can be alike by chance, so their index counts


def position_of(records: Sequence[Record], new: Record) -> int:
    """Return the position of the record of the same batch, or `len(records)` if it is new.

    A named batch is found by its name, and an unnamed one by its hashes. Unnamed decisions
    that come without their rows cannot be new: they must match exactly one record.

    A record with the same index is preferred to one that only has the same content. If
    decisions that come with their rows match several records, the latest wins.
    """
    if new.name is not None:
        return _position_by_name(records, new)
    same_content = [
        position
        for position, old in enumerate(records)
        if (old.n_rows, old.key) == (new.n_rows, new.key)
        and (None in (old.rows_key, new.rows_key) or old.rows_key == new.rows_key)
    ]
    same_index_too = [
        position
        for position in same_content
        if records[position].index_key == new.index_key
    ]
    comes_with_rows = new.rows_key is not None
    if comes_with_rows:
        matches = same_index_too
        if not matches and new.n_rows >= _FEW_ROWS:
            matches = same_content  # so many rows are not alike by chance
        return matches[-1] if matches else len(records)
    matches = same_index_too or same_content
    if len(matches) != 1:
        raise ValueError(
            f"These decisions have no name, and are exactly those of {len(matches)} "
            "batches that update has seen. Name each batch, with triage(batch=) or a batch "
            "column in the decisions. Or pass one whole table as update got it, with None "
            "in y where the outcome is unknown."
        )
    return matches[0]


def _position_by_name(records: Sequence[Record], new: Record) -> int:
    """Return the position of the latest record with this name, or else `len(records)`.

    Raise if that record is of other rows.
    """
    for position, old in reversed(list(enumerate(records))):
        if old.name == new.name:
            # None and 0 both mean that the rows have no hash to compare.
            row_hashes = {old.rows_key, new.rows_key} - {None, 0}
            hashes_differ = len(row_hashes) > 1
            if old.n_rows != new.n_rows or hashes_differ:
                raise ValueError(
                    f"The batch {new.name!r} came before, with {old.n_rows:,} rows, and "
                    f"these {new.n_rows:,} are not the same. Pass all of its decisions, "
                    "with None in y where unknown. If this is a new batch, give it another "
                    "name."
                )
            return position
    return len(records)


def source_of(batch: StoredBatch, ledger: str) -> Source:
    """Return what identifies this state of a batch. `ledger` is the ledger's identity."""
    return Source(ledger, batch.record.time, batch.record.contents, batch.record.revision)


class Gone(NamedTuple):
    """The positions of the records whose batches a ledger has voided or lost."""

    voided_positions: list[int]
    lost_positions: list[int]  # it lacks them altogether, as after a restore from a backup


def find_gone(
    records: Sequence[Record], ledger: Snapshot, newly_voided_names: set[str]
) -> Gone:
    """Return the positions of the records whose batches this ledger has voided or lost.

    A record from this ledger is matched by the time of recording, since a rerun has the
    same name as the batch that was voided. A record from no ledger counts as voided if its
    name is in `newly_voided_names`. Records from other ledgers are left alone.
    """
    is_void_by_time = {batch.record.time: bool(batch.void) for batch in ledger.batches}
    gone = Gone(voided_positions=[], lost_positions=[])
    for position, record in enumerate(records):
        if record.source is None:
            if record.name in newly_voided_names:
                gone.voided_positions.append(position)
        elif record.source.ledger == ledger.identity:
            if record.source.time not in is_void_by_time:
                gone.lost_positions.append(position)
            elif is_void_by_time[record.source.time]:
                gone.voided_positions.append(position)
    return gone


class Register:
    """Finds the record of a ledger's batch. A name alone does not identify one."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.by_name = defaultdict(list)
        for position, record in enumerate(records):
            self.by_name[record.name].append((position, record))

    def is_up_to_date(self, batch: StoredBatch, ledger: Snapshot) -> bool:
        """Say whether the batch has a record, and has not changed since it was read.

        If the ledger is not `is_continued`, it may have been restored from a backup, so no
        record counts as up to date.
        """
        sources = [record.source for _, record in self.by_name[batch.name]]
        return ledger.is_continued and source_of(batch, ledger.identity) in sources

    def position_of(self, batch: StoredBatch, new: Record) -> int | None:
        """Return the position of the batch's record, or None if it has none yet.

        `new` is the record that was just made from `batch`.
        """
        for position, old in self.by_name[batch.name]:
            if old.source is not None:
                is_same = old.source.contents == batch.record.contents  # both are hashes
            else:
                # This record came from no ledger, so compare the decisions. Erasing a row
                # changes their key, and then the name and the size must do.
                has_erasures = len(batch.kept) < new.n_rows  # `kept` omits erased rows
                is_same = old.n_rows == new.n_rows and (old.key == new.key or has_erasures)
            if is_same:
                return position
        return None


def find_history(batches: Sequence[StoredBatch], digests: set[str]) -> set[str]:
    """Return the digests of the classifiers that retired before the current one began.

    `digests` identify the current classifier. Another is retired if all its batches are
    older than the current one's first. If that has no batch yet, none counts as retired.
    """
    current_dates = [batch.date for batch in batches if batch.record.classifier in digests]
    if not current_dates:
        return set()
    start = min(current_dates)
    all_digests = {batch.record.classifier for batch in batches}
    active_digests = {batch.record.classifier for batch in batches if batch.date >= start}
    return all_digests - active_digests
