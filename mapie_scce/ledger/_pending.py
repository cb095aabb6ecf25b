"""The queued rows that still wait for a verdict.

A row is queued if it was sent to review or drawn as a spot check. Only such rows have a
`reason` in the table `DECISIONS`. A row's position is its number within its batch.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import pandas as pd
import sqlalchemy as sa

from .._table._plain import as_key, from_json, from_lines
from .._utils._labels import fold_text
from ..explanation._facts import SPOT_CHECK
from ..explanation._ids import LEVEL
from ..explanation._verdicts import escape_formula
from ._batches import StoredBatch, join_tables, standing_of
from ._database import BATCHES, DECISIONS, PENDING, select_in

# `add_verdicts` would take a column of values under such a name for the reviewer's own.
_RESERVED = {"batch", "reason", "verdict", "note", "reviewer", "time"}
_DISPUTED = "Reviewers disagree, so it needs a final verdict. "


def note_pending(batch: StoredBatch, positions: Iterable[int] | None = None) -> None:
    """Update the table `PENDING` for the rows at these positions of a batch, or for all.

    That table lists the queued rows that have no verdict, so that `Ledger.pending` need not
    read the batches that are finished. The rows are first deleted from it, and those that
    still wait are then inserted again. A voided batch has no waiting rows.
    """
    connection = batch.connection
    batch_id = batch.record.id
    delete_batch = PENDING.delete().where(PENDING.c.batch == batch_id)
    select_queued = sa.select(DECISIONS.c.position).where(
        DECISIONS.c.batch == batch_id, DECISIONS.c.reason.is_not(None)
    )
    if positions is None:
        connection.execute(delete_batch)
        queued_positions = list(connection.execute(select_queued).scalars())
    else:
        # `select_in` adds the condition "position IN (positions)", and runs the query.
        queued_rows = select_in(connection, select_queued, DECISIONS.c.position, positions)
        queued_positions = [row.position for row in queued_rows]
        if queued_positions:
            delete_row = delete_batch.where(PENDING.c.position == sa.bindparam("at"))
            connection.execute(
                delete_row, [{"at": position} for position in queued_positions]
            )
    if not queued_positions or batch.record.void:
        return
    entries = batch.entries(queued_positions)  # all verdicts and outcomes on these rows
    # By position: the verdict that counts, or None if there is none or reviewers disagree.
    verdicts = standing_of(entries, n_rows=max(queued_positions) + 1).verdict
    waiting = [
        {"batch": batch_id, "position": k} for k in queued_positions if verdicts[k] is None
    ]
    if waiting:
        connection.execute(PENDING.insert(), waiting)


def pending_table(connection: sa.Connection) -> pd.DataFrame:
    """Return the table of `Ledger.pending`."""
    positions_by_batch = defaultdict(list)
    for batch_id, position in connection.execute(PENDING.select()):
        positions_by_batch[batch_id].append(position)
    batches = StoredBatch.where(connection, BATCHES.c.id.in_(sa.select(PENDING.c.batch)))
    if not batches:
        return pd.DataFrame(columns=["batch", "reason"]).rename_axis("row")
    batches.sort(key=lambda batch: batch.date)
    table = join_tables(
        _pending_in(batch, positions_by_batch[batch.record.id]) for batch in batches
    )
    # Move `reason` back to the end, behind any column that only earlier batches have.
    table = table[[*table.columns.drop("reason"), "reason"]]
    return _safe_for_spreadsheets(table)


def _pending_in(batch: StoredBatch, positions: list[int]) -> pd.DataFrame:
    """Return the part of `Ledger.pending` for the rows at these positions of one batch.

    It is indexed by ID, and has `batch`, the values that a reviewer may see, and `reason`.
    """
    query = DECISIONS.select().where(DECISIONS.c.batch == batch.record.id)
    rows = list(select_in(batch.connection, query, DECISIONS.c.position, positions))
    rows.sort(key=lambda row: row.position)
    # A row's decision and its values are stored as JSON lists. `from_lines` makes a table
    # of such lists, with the column names and dtypes that the batch's layout gives.
    layout = batch.layout
    decisions = from_lines([row.decision for row in rows], layout["decisions"])
    entries = batch.entries(positions)  # every verdict and outcome stored on these rows
    is_disputed = standing_of(entries, n_rows=max(positions) + 1).disputed
    reasons = []
    for row, is_answered in zip(rows, decisions["accepted"], strict=True):
        # A queued row that was answered is a spot check. Its stored reason would give the
        # prediction away, which the reviewer must not see.
        reason = f"{SPOT_CHECK}." if is_answered else from_json(row.reason)
        reasons.append(_DISPUTED + reason if is_disputed[row.position] else reason)

    # An earlier release did not note which columns a reviewer may see, so none is shown.
    # `as_key` restores a name that was a tuple before JSON made it a list.
    shown = list(map(as_key, layout.get("shown", ())))
    all_values = from_lines([row.cells for row in rows], layout["rows"])
    values = all_values[[name for name in all_values if name in shown]]
    values = values.rename(columns=_unreserved)
    values.insert(0, "batch", batch.name)
    index = batch.index_of([row.row_id for row in rows])
    return values.assign(reason=reasons).set_axis(index)


def _unreserved(name: Hashable) -> Hashable:
    """Add " (value)" to a column's name if `add_verdicts` would take it for its own.

    Those are the `_RESERVED` names and the ID columns "row", "row_0" and so on (`LEVEL`),
    in upper or lower case.
    """
    folded = fold_text(str(name))
    return f"{name} (value)" if folded in _RESERVED or LEVEL.fullmatch(folded) else name


def _safe_for_spreadsheets(table: pd.DataFrame) -> pd.DataFrame:
    """Escape text that a spreadsheet would run as a formula, and name the index.

    An index with a nameless level gets the names under which `add_verdicts` looks for IDs.
    """
    table = table.rename(columns=escape_formula, index=escape_formula)
    for name in table.select_dtypes(["object", "string", "category"]):
        # `escape_formula` returns a harmless cell itself. A column that has only those is
        # left alone, and so keeps its dtype.
        if any(escape_formula(cell) is not cell for cell in table[name]):
            table[name] = table[name].astype(object).map(escape_formula)
    n_levels = table.index.nlevels
    if None in table.index.names:
        table.index.names = (
            ["row"] if n_levels == 1 else [f"row_{k}" for k in range(n_levels)]
        )
    return table
