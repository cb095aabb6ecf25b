"""The ledger's entries by person, by classifier and by reviewer.

An entry is one stored verdict or outcome. A batch's `record` is its row in the database. A
classifier is identified by its digest, and its terms hold its rule and its promises.
"""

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
_TIMES_RARER = 10  # a label hardly gets outcomes if they are this much rarer than usual


def decisions_on(
    connection: sa.Connection, row_id: Hashable
) -> list[tuple[StoredBatch, sa.Row]]:
    """Return a pair (batch, row of `DECISIONS`) for each batch that holds this ID.

    Voided batches are included.
    """
    query = DECISIONS.select().where(DECISIONS.c.row_id == id_key(row_id))
    row_by_batch_id = {row.batch: row for row in connection.execute(query)}
    batches = StoredBatch.where(
        connection, BATCHES.c.id.in_(row_by_batch_id), include_voided=True
    )
    return [(batch, row_by_batch_id[batch.record.id]) for batch in batches]


def events_of(batch: StoredBatch, row: sa.Row) -> Iterator[tuple[Any, ...]]:
    """Yield a row's decision, its verdicts and outcomes, and the voiding of its batch.

    Each is a tuple of a time to sort by, followed by the columns of `Ledger.lookup`: time,
    batch, event, label, by, text and classifier.
    """
    decision = from_json(row.decision)  # a list with a value per column of the decisions
    column_names = batch.layout["decisions"]["names"]
    prediction = decision[column_names.index("prediction")]
    # Only a row that was queued for review has a reason.
    text = from_json(row.reason) or f"Answer: {show_value(prediction)}."
    # Each item is (time, event, label, by, text).
    events = [(batch.record.time, "decision", prediction, batch.model, text)]
    for entry in batch.entries([row.position]):
        label, by, note = map(from_json, (entry.label, entry.reviewer, entry.note))
        events.append((entry.time, entry.event, label, by, note or ""))
    if batch.void:
        void_time = batch.record.void
        void_sentence = batch.void
        events.append((void_time, "void", None, None, void_sentence))
    for time, *event in events:
        # A verdict can be given before its batch is recorded. It must still be sorted
        # after the decision.
        sort_time = max(time, batch.record.time)
        yield sort_time, time, batch.name, *event, batch.record.classifier


def classifier_table(batches: list[StoredBatch]) -> pd.DataFrame:
    """Return the table of `Ledger.classifiers`, from batches in the order of recording."""
    by_digest = defaultdict(list)
    rows = []
    for batch in batches:
        by_digest[batch.record.classifier].append(batch)
    for its_batches in by_digest.values():
        terms = its_batches[0].terms
        models = dict.fromkeys(str(b.model) for b in its_batches if b.model)
        model = ", ".join(models) or None
        rule = terms.rule or None
        review_rate = terms.promises.review_rate
        # Rounding removes the floating-point noise of the subtraction.
        coverage = np.nan if review_rate is None else round(1 - review_rate, 12)
        error_bound = np.float64(terms.error_bound)  # None, for no bound, becomes NaN
        rows.append(
            [model, rule, coverage, error_bound, its_batches[0].name, its_batches[-1].name]
        )
    columns = ["model", "rule", "coverage", "error_bound", "first_batch", "last_batch"]
    return pd.DataFrame(rows, pd.Index(list(by_digest), name="classifier"), columns)


def reviewer_table(batches: Iterable[StoredBatch]) -> pd.DataFrame:
    """Return the table of `Ledger.reviewers`.

    First make one record per verdict, with whether it overruled the model, how far other
    reviewers agreed, and whether the reviewer and the model were right. Then average the
    records by reviewer. What cannot be told is None, which the averages skip.
    """
    records = []
    for batch in batches:
        # By a row's position, and then by reviewer: the verdict, after any corrections.
        by_row: dict[int, dict[str | None, Any]] = defaultdict(dict)
        for position, event, reviewer, label in latest_labels(batch.entries()):
            if event != "outcome":
                # If a reviewer gave a verdict and a final verdict, the later one counts.
                by_row[position][reviewer] = label
        if not by_row:
            continue
        predictions_and_outcomes = batch.decisions()[["prediction", "outcome"]].to_numpy()
        for position, verdicts in by_row.items():
            prediction, outcome = predictions_and_outcomes[position]
            for reviewer, label in verdicts.items():
                agrees = [label == v for name, v in verdicts.items() if name != reviewer]
                agreement = np.mean(agrees) if agrees else None
                overruled = label != prediction
                is_right = None if outcome is None else label == outcome
                model_is_right = None if outcome is None else prediction == outcome
                records.append(
                    [reviewer, label, overruled, agreement, is_right, model_is_right]
                )
    shares = ["overruled", "agreement", "accuracy", "model_accuracy"]
    table = pd.DataFrame(records, columns=["reviewer", "label", *shares])
    table = table.astype(dict.fromkeys(shares, float))
    table.loc[_is_one_sided(table), ["accuracy", "model_accuracy"]] = np.nan
    by_reviewer = table.groupby("reviewer")[shares]
    return by_reviewer.size().to_frame("verdicts").join(by_reviewer.mean())


def _is_one_sided(verdicts: pd.DataFrame) -> pd.Series:
    """Mark all verdicts of a reviewer who often gives a label that hardly gets outcomes.

    Such a reviewer's accuracy would mislead. A refused loan gets no outcome, so whoever
    refuses the most would look the most accurate. `verdicts` has a row per verdict, and its
    `accuracy` is NaN where the outcome is unknown.
    """
    reviewer = verdicts["reviewer"]
    has_outcome = verdicts["accuracy"].notna()
    by_label = has_outcome.groupby([reviewer, verdicts["label"]], sort=False)
    # The share that has an outcome: of the reviewer's verdicts, and of those with a label.
    usual_share = has_outcome.groupby(reviewer).transform("mean")
    label_share = by_label.transform("mean")
    hardly_gets_outcomes = label_share < usual_share / _TIMES_RARER
    is_often_given = by_label.transform("size") >= _LEAST_VERDICTS
    one_sided_reviewers = reviewer[hardly_gets_outcomes & is_often_given]
    return reviewer.isin(one_sided_reviewers)
