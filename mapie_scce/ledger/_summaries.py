"""The ledger's entries by person, by classifier and by reviewer."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import sqlalchemy as sa

from .._table._plain import from_json
from .._utils._labels import show_value
from ._batches import StoredBatch, id_key, latest_labels
from ._database import BATCHES, DECISIONS

_LEAST_VERDICTS = 30  # of one label; fewer may lack outcomes by chance


def decisions_on(
    connection: sa.Connection, row_id: Hashable
) -> list[tuple[StoredBatch, sa.Row]]:
    """Return each of an ID's rows of `DECISIONS` after its batch, voided or not."""
    query = DECISIONS.select().where(DECISIONS.c.row_id == id_key(row_id))
    rows = {row.batch: row for row in connection.execute(query)}
    batches = StoredBatch.where(connection, BATCHES.c.id.in_(rows), voided=True)
    return [(batch, rows[batch.record.id]) for batch in batches]


def events_of(batch: StoredBatch, row: sa.Row) -> Iterator[tuple[Any, ...]]:
    """Yield what happened to one row: a time to sort by, then the columns of `lookup`."""
    label = from_json(row.decision)[batch.layout["decisions"]["names"].index("prediction")]
    text = from_json(row.reason) or f"Answer: {show_value(label)}."
    events = [(batch.record.time, "decision", label, batch.model, text)]
    for entry in batch.entries([row.position]):
        label, by, note = map(from_json, (entry.label, entry.reviewer, entry.note))
        events.append((entry.time, entry.event, label, by, note or ""))
    if batch.void:
        events.append((batch.record.void, "void", None, None, batch.void))
    for time, *event in events:
        # A verdict may be older than the record of its batch, but it follows the decision.
        yield (
            max(time, batch.record.time),
            time,
            batch.name,
            *event,
            batch.record.classifier,
        )


def classifier_table(batches: list[StoredBatch]) -> pd.DataFrame:
    by_digest = defaultdict(list)
    rows = []
    for batch in batches:
        by_digest[batch.record.classifier].append(batch)
    for own in by_digest.values():
        terms = own[0].terms
        models = dict.fromkeys(str(b.model) for b in own if b.model)
        rate = terms.promises.review_rate
        bound = terms.error_bound
        figures = np.nan if rate is None else round(1 - rate, 12), np.float64(bound)
        names = ", ".join(models) or None, terms.rule or None
        rows.append([*names, *figures, own[0].name, own[-1].name])
    columns = ["model", "rule", "coverage", "error_bound", "first_batch", "last_batch"]
    return pd.DataFrame(rows, pd.Index(list(by_digest), name="classifier"), columns)


def reviewer_table(batches: Iterable[StoredBatch]) -> pd.DataFrame:
    records = []
    for batch in batches:
        by_row: dict[int, dict[str | None, Any]] = defaultdict(dict)
        for position, event, reviewer, label in latest_labels(batch.entries()):
            if event != "outcome":
                by_row[position][reviewer] = label
        decided = batch.decisions()[["prediction", "outcome"]].to_numpy() if by_row else []
        for position, verdicts in by_row.items():
            prediction, outcome = decided[position]
            for reviewer, label in verdicts.items():
                others = [label == v for name, v in verdicts.items() if name != reviewer]
                right = [
                    None if outcome is None else v == outcome for v in (label, prediction)
                ]
                agreement = np.mean(others) if others else None
                records.append([reviewer, label, label != prediction, agreement, *right])
    shares = ["overruled", "agreement", "accuracy", "model_accuracy"]
    table = pd.DataFrame(records, columns=["reviewer", "label", *shares])
    table = table.astype(dict.fromkeys(shares, float))
    table.loc[_is_one_sided(table), ["accuracy", "model_accuracy"]] = np.nan
    by_reviewer = table.groupby("reviewer")[shares]
    return by_reviewer.size().to_frame("verdicts").join(by_reviewer.mean())


def _is_one_sided(verdicts: pd.DataFrame) -> pd.Series:
    """Mark all verdicts of a reviewer who often gives a label that hardly gets outcomes.

    A refused loan gets none, so whoever refuses the most would look the most accurate.
    """
    reviewer = verdicts["reviewer"]
    has_outcome = verdicts["accuracy"].notna()
    by_label = has_outcome.groupby([reviewer, verdicts["label"]], sort=False)
    usual = has_outcome.groupby(reviewer).transform("mean")
    is_rare = by_label.transform("mean") < usual / 10
    return reviewer.isin(
        reviewer[is_rare & (by_label.transform("size") >= _LEAST_VERDICTS)]
    )
