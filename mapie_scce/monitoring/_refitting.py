"""What a refit would learn from, and the reasons not to make one.

A `Snapshot` is one state of a ledger. A batch's `standing()` gives each row's current
verdict and outcome, and its `kept` lists the rows that were not erased. A layout describes
a table's type, columns and dtypes, and `in_container` turns a pandas table into that type.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length

from .._table._containers import as_table, columns_of, index_of, names_of, text_form_of
from .._table._plain import in_container, layout_of
from .._table._schema import Schema
from .._utils._labels import VERDICT_ROWS, check_same_order, holds_verdicts, read_labels
from .._utils._types import BatchName, Table
from ..ledger._batches import StoredBatch, between, each, join_renamed
from ..ledger._erasing import first_use
from ..ledger._ledger import Snapshot
from ..selective._base import BaseSelectiveClassifier
from ..selective._fingerprints import row_hashes
from ._history import Record
from ._stream import reread

# A classifier has learned from a batch if over this share of the batch's rows is among its
# training rows. It is well below 1, since `fit` sets some rows aside for calibration.
_LEARNED_SHARE = 0.3
_MAX_BATCHES_NAMED = 3  # as reasons against a refit


class RefitData(NamedTuple):
    """The user's earlier rows and the ledger's, as `fit` takes them."""

    X: Table
    y: pd.Series  # the outcome, else the verdict, else None
    n_outcomes: int
    batches: list[str]  # the names of the ledger's batches that are included


def gather_rows(
    ledger: Snapshot,
    X: Table | None,
    y: ArrayLike | None,
    schema: Schema,
    since: BatchName | None,
    *,
    trust_verdicts: bool,
    needs_every_label: bool,
) -> RefitData | None:
    """Join the earlier X and y to the ledger's batches. Return None if there is no row.

    The result has the columns and the table type of X, or else of the `schema`.
    With `needs_every_label`, a batch that lacks an outcome is left out whole, since the
    known outcomes of a batch are no fair sample.
    """
    tables = []
    labels = []
    are_verdicts = []  # a mask per table, of the labels that are mere verdicts
    batch_names = []
    layout: dict[str, Any] = {"container": schema.container, "texts": schema.text_form}
    layout |= {"names": schema.table_names, "polars": schema.polars_dtypes}
    if X is not None:
        table, earlier_labels = _read_earlier(X, y)
        layout = layout_of(as_table(X), text_form_of(X))
        tables.append(table)
        labels.append(earlier_labels)
        # A ledger marks a y that has verdicts, but not which they are. So any label may be.
        are_verdicts.append(pd.notna(earlier_labels) & holds_verdicts(y))
    elif y is not None:
        raise ValueError("y holds the labels of the earlier rows, so pass those as X too.")

    batches = sorted(between(ledger.batches, since), key=lambda batch: batch.date)
    for batch in each(batch for batch in batches if not batch.void):
        standing = batch.standing()
        truth = standing.truth[batch.kept]  # the outcome, else the verdict, else None
        is_verdict = pd.notna(truth) & pd.isna(standing.outcome[batch.kept])
        if trust_verdicts:  # they then count as outcomes
            is_verdict[:] = False
        if needs_every_label and np.any(pd.isna(truth) | is_verdict):
            continue
        # A batch may hold more columns than the model takes, as for the audit.
        rows = batch.rows()
        tables.append(rows[[name for name in layout["names"] if name in rows]])
        labels.append(truth)
        are_verdicts.append(is_verdict)
        batch_names.append(batch.name)
    if not tables:
        return None

    joined = join_renamed(tables, rename={})
    missing = [name for name in layout["names"] if name not in joined]
    if missing:
        raise ValueError(
            f"No batch has the columns {missing}. If the columns have changed, fit on the "
            "ledger's training_data yourself, and switch_to the result."
        )
    joined = joined[layout["names"]]
    targets = pd.Series(np.concatenate(labels), joined.index, dtype=object)
    targets = targets if targets.hasnans else targets.infer_objects()
    verdict_rows = np.flatnonzero(np.concatenate(are_verdicts))
    # This tells `fit` which labels are mere verdicts, on which no error bound may rest.
    targets.attrs[VERDICT_ROWS] = tuple(verdict_rows.tolist())
    n_outcomes = int(targets.notna().sum()) - len(verdict_rows)
    return RefitData(in_container(joined, layout), targets, n_outcomes, batch_names)


def _read_earlier(X: Table, y: ArrayLike | None) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the user's rows as a pandas table, and their labels as objects."""
    check_same_order(X=X, y=y)
    X = as_table(X)
    columns = {
        name: column.array for name, column in zip(names_of(X), columns_of(X), strict=True)
    }
    table = pd.DataFrame(columns, index_of(X))
    if y is None:
        return table, np.full(len(table), None)
    check_consistent_length(table, y)
    return table, read_labels(y).astype(object)


def voided_since_fit(
    ledger: Snapshot, clf: BaseSelectiveClassifier, digests: Collection[str], deployed: str
) -> list[StoredBatch]:
    """Return the batches that a classifier has learned from, and that were voided since.

    `digests` identify the classifier, and `deployed` is when the monitor began to watch it.
    Only a batch that was recorded before its first use, and voided after, can qualify.
    """
    start = first_use(ledger.connection, digests, deployed)
    # Times are ISO text. `record.void` is the time of voiding, and "" sorts before any.
    suspects = [b for b in ledger.batches if b.record.time < start < (b.record.void or "")]
    return [batch for batch in each(suspects) if _has_learned(clf, batch)]


def _has_learned(clf: BaseSelectiveClassifier, batch: StoredBatch) -> bool:
    """Say whether the classifier was fitted on this batch.

    It keeps a hash of each training row. Enough of the batch's rows must be among those.
    """
    # `_fitted` holds what `fit` has learned, and its schema describes the columns of fit.
    training_hashes = clf._fitted.fingerprints
    schema = clf._fitted.schema
    given = in_container(batch.rows(), batch.layout["rows"])
    try:
        rows = reread(schema, schema.select(given))  # the columns of fit, read as at fit
        hashes = row_hashes(schema, rows)
    except (TypeError, ValueError):  # it cannot read them, so it was not fitted on them
        return False
    n_learned = np.isin(hashes, training_hashes).sum()
    return bool(n_learned > _LEARNED_SHARE * len(hashes))


def outcomes_taken_back(ledger: Snapshot, voided: list[StoredBatch]) -> int:
    """Return how many outcomes a refit may lack because they were erased or voided.

    This is an upper limit: it counts verdicts too, and every row that was erased.
    """
    n_voided = sum(int(pd.notna(batch.standing().truth).sum()) for batch in voided)
    return n_voided + ledger.n_erased


def why_not_refit(
    data: RefitData,
    clf: BaseSelectiveClassifier,
    n_needed: int,
    records: Collection[Record],
) -> list[str]:
    """Return a sentence on each reason to keep the classifier in use.

    `clf` is the classifier that would be cloned and fitted, and `n_needed` is how many
    outcomes it must get. At most three batches with an unaccepted column alarm are named.
    """
    reasons = []
    if data.n_outcomes < n_needed:
        reasons.append(
            f"The new classifier would know fewer outcomes: {data.n_outcomes:,}, where the "
            f"one in use knows {n_needed:,}. Pass the rows of its fit as X and y, or wait "
            "for more outcomes."
        )
    elif clf._learns_from_labels and data.y.isna().all():
        reasons.append("The new classifier learns from labels, and there are none yet.")
    included = set(data.batches)
    alarmed = [r for r in records if r.name in included and r.has_open_alarm]
    for record in alarmed[:_MAX_BATCHES_NAMED]:
        reasons.append(
            f"It would learn from batch {record.name}, which had a column alarm for "
            f"{list(record.columns)[:5]}. If its data was faulty, void that batch. If the "
            "change is real, pass force=True."
        )
    return reasons
