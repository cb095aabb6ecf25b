"""The decisions that an audit is about: from a ledger, from a table, or made now.

`rule` is the selective classifier. Its digest is a hash that tells it from other fitted
classifiers, and its terms are what it promises. An outcome is a row's true label, and a
verdict is a reviewer's label. An attribute, such as sex, splits the rows into groups. A
ledger can erase a row: its decision then stays, and its ID and values are gone.
"""

import functools
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length

from .._calibration._assessment import ERASED, INVALID, Assessment
from .._calibration._queue import decide_rows
from .._calibration._terms import Terms
from .._evidence._counts import CountedBatch, count_batch, tell_apart
from .._table._containers import as_table, columns_of, names_of, take_rows
from .._table._plain import in_container
from .._utils._dates import date_in
from .._utils._labels import as_series, check_same_order, check_spelling, read_labels
from .._utils._types import Model, Table
from ..ledger._batches import each, join_tables
from ..ledger._counting import count_stored
from ..ledger._ledger import Period
from ..metrics._groups import Answers, in_bands
from ..metrics._measures import check_accepted
from ..models._nested import innermost, unwrap_estimator
from ..selective._base import BaseSelectiveClassifier

_MAX_SAMPLED = 30_000  # rows of a ledger whose values are kept, for segments and shifts


@dataclass(frozen=True, eq=False)
class Audited:
    """All that an audit knows. Arrays have an entry per decided row, unless noted."""

    answers: Answers  # whose truth may be a trusted verdict
    # Positions in `answers.labels`, or the number of labels where there is none.
    outcome: np.ndarray
    verdict: np.ndarray
    erased: np.ndarray  # whether a ledger has erased the row, so that its group is unknown
    batches: list[CountedBatch]  # by date
    earlier: list[CountedBatch]  # before the period, which may have set its limits
    attributes: dict[Hashable, pd.Series]  # each row's group, by attribute
    # The rows whose values are at hand, which for a ledger may be a sample: their positions
    # among all rows, their values, and the classifier's assessment of them.
    sampled_rows: np.ndarray
    X: Table
    assessed: Assessment | None


def from_table(
    estimator: Model,
    X: Table,
    y: ArrayLike,
    groups: ArrayLike | None,
    decisions: Table | None,
    trust_verdicts: bool,
) -> Audited:
    """Gather what an audit needs from the rows X and their true labels y.

    If `decisions` records what was decided, the model is not queried. Otherwise the rows
    are decided now. They are counted by batch, classifier and model.
    """
    check_same_order(X=X, y=y, groups=groups)
    rule, X = unwrap_estimator(estimator, X)
    assessor = rule._fitted  # holds the model, the confidence and the schema of X
    terms = rule._terms
    X = assessor.read(X, type(rule).__name__)
    labels = read_labels(y)
    attributes = {}
    if assessor.protection.forms:  # a sparse table has none, and no columns to read
        columns = dict(zip(assessor.schema.table_names, columns_of(X), strict=True))
        # Each entry of `forms` starts with the name of a protected column.
        attributes = {name: columns[name] for name, *_ in assessor.protection.forms}
    attributes |= _read_groups(groups)
    check_consistent_length(X, labels, *attributes.values())
    check_spelling(labels, rule.classes_)
    if decisions is None:
        assessed = assessor.assess(X, n_jobs=rule.n_jobs, verbose=rule.verbose)
        decided = decide_rows(rule._calibrated, assessed)  # by the calibrated thresholds
        table = pd.DataFrame(decided.columns)
    else:
        table = _matching(decisions, X, len(labels))
        # `recall` builds the assessment from the recorded values, with no query.
        assessed = assessor.recall(
            X, np.asarray(table.prediction), np.asarray(table.confidence)
        )
        if "cause" not in table:
            table["cause"] = np.where(assessed.is_invalid, INVALID.name, "")
    table = _with_defaults(table, terms, labels)
    # A batch is dated by its name. The cache parses each distinct name only once.
    table["date"] = table["batch"].astype(str).map(functools.cache(date_in))
    by_batch = table.groupby(
        ["date", "batch", "classifier", "model"], sort=False, dropna=False
    )
    decision_tables = []
    batches: list[CountedBatch] = []
    by_date = sorted(by_batch, key=lambda item: item[0][0])  # the date leads a group's key
    for (date, name, digest, model), rows in by_date:
        # Of another classifier, only the digest is known, and none of its promises.
        batch_terms = terms if digest == terms.digest else Terms(digest, terms.classes)
        arrays = {key: column.to_numpy() for key, column in rows.items()}
        counted = count_batch(
            arrays,
            y=None,  # the outcomes are a column of `arrays`
            terms=batch_terms,
            name=str(name),
            date=date,
            model="" if pd.isna(model) else str(model),
            trust_verdicts=trust_verdicts,
        )
        if batch_terms.promises.by_group:
            batch_groups = np.asarray(assessed.group)[rows.index]
            counted = counted.with_groups(arrays, batch_groups)
        batch_position = len(batches)
        decision_tables.append(_audited_columns(rows).assign(batch=batch_position))
        batches.append(counted)
    table = pd.concat(decision_tables).sort_index()  # back in the order of X
    # No batch precedes a table, and the values of all its rows are at hand.
    earlier: list[CountedBatch] = []
    sampled_rows = np.arange(len(table))
    return _audited(
        table, batches, earlier, attributes, trust_verdicts, sampled_rows, X, assessed
    )


def from_ledger(
    estimator: Model,
    period: Period,
    groups: ArrayLike | None,
    trust_verdicts: bool,
) -> Audited:
    """Gather what an audit needs from a ledger's batches in a period.

    To limit memory, the batches are read one at a time. Every row's decision and groups are
    kept, but the values of at most `_MAX_SAMPLED` random rows. Batches before the period
    are only counted.
    """
    rule: BaseSelectiveClassifier = innermost(estimator)
    assessor = rule._fitted  # holds the model, the confidence and the schema of X
    terms = rule._terms
    # Each entry of `forms` starts with the name of a protected column.
    protected = [name for name, *_ in assessor.protection.forms]
    needed_columns = getattr(estimator, "feature_names_in_", assessor.schema.table_names)
    if groups is not None and not isinstance(groups, pd.Series | pd.DataFrame):
        raise TypeError(
            "With a ledger, groups must be a Series or DataFrame indexed by ID."
        )
    if groups is not None and not groups.index.is_unique:
        raise ValueError("groups has an ID twice. With a ledger, give each ID one row.")
    rng = np.random.default_rng(0)
    decision_tables = []
    attribute_tables = []
    samples = []
    batches: list[CountedBatch] = []
    earlier = []
    n_rows = 0
    n_sampled = 0
    # `each` yields a copy of each batch, so that what is read from it is freed afterwards.
    for batch, is_in_period in zip(each(period.batches), period.is_chosen, strict=True):
        # The oldest ledgers stored no terms, but those of this classifier are known.
        is_by_rule = batch.record.classifier == terms.digest
        batch_terms = terms if is_by_rule and not batch.terms.rule else batch.terms
        decisions = batch.decisions()
        counted = count_stored(batch, decisions, batch_terms, trust_verdicts=trust_verdicts)
        if not is_in_period:
            earlier.append(counted)
            continue
        batch_X = batch.rows()
        batch_table = decisions.reset_index(drop=True)
        batch_position = len(batches)
        decision_tables.append(_audited_columns(batch_table).assign(batch=batch_position))
        batches.append(counted)

        # `batch_X` lacks the erased rows, and `batch.kept` has the positions of the others.
        # Reindexing by position gives the erased rows missing attributes.
        protected_values = batch_X.reindex(columns=protected).set_axis(batch.kept)
        batch_attributes = protected_values.reindex(batch_table.index)
        if groups is not None:
            given_attributes = _read_groups(groups.reindex(decisions.index))
            batch_attributes = pd.DataFrame(
                dict(batch_attributes) | given_attributes, index=batch_table.index
            )
        attribute_tables.append(batch_attributes)

        if set(needed_columns) <= set(batch_X.columns):
            layout = batch.layout["rows"]  # to restore the user's type of table
            batch_X = batch_X[list(needed_columns)]
            # The three levels of the index carry these through the sampling.
            random_keys = rng.random(len(batch_X))
            positions = n_rows + batch.kept  # among all audited rows
            confidences = batch_table.confidence[batch.kept]
            samples.append(batch_X.set_index([random_keys, positions, confidences]))
            n_sampled += len(batch_X)
        # Let the sample grow to twice its size, so that it is not cut at every batch.
        if n_sampled > 2 * _MAX_SAMPLED:
            samples = [_fair_sample(samples)]
            n_sampled = _MAX_SAMPLED
        n_rows += len(batch_table)

    table = pd.concat(decision_tables, ignore_index=True)
    sampled_rows = np.zeros(0, int)
    X = None
    assessed = None
    if n_sampled:
        sample = _fair_sample(samples)
        sampled_rows = sample.index.get_level_values(1).to_numpy()
        sampled_confidences = sample.index.get_level_values(2).to_numpy()
        as_given = in_container(sample.reset_index(drop=True), layout)
        _, transformed = unwrap_estimator(estimator, as_given)  # by any Pipeline's steps
        X = assessor.read(transformed, type(rule).__name__)
        # `recall` builds the assessment from the recorded values, with no query.
        sampled_predictions = table["prediction"].to_numpy()[sampled_rows]
        assessed = assessor.recall(X, sampled_predictions, sampled_confidences)
    attributes = dict(join_tables(attribute_tables))
    return _audited(
        table, batches, earlier, attributes, trust_verdicts, sampled_rows, X, assessed
    )


def _fair_sample(samples: list[pd.DataFrame]) -> pd.DataFrame:
    """Join the tables, and return a uniform sample of at most `_MAX_SAMPLED` rows.

    The first level of each index is a random key, and the rows with the smallest keys are
    kept. So the sample stays uniform when it is joined with later rows and cut again.
    """
    joined = join_tables(samples)
    random_keys = joined.index.get_level_values(0)
    return joined.iloc[np.argsort(random_keys)[:_MAX_SAMPLED]]


def own_rows(audited: Audited, digest: str) -> tuple[np.ndarray, Table, Assessment] | None:
    """Return the rows of `audited.X` that the classifier with this digest decided.

    The result is their positions among all audited rows, their values and their assessment.
    It is None if there are no such rows.
    """
    batch_matches = np.array([b.terms.digest == digest for b in audited.batches])
    row_matches = batch_matches[audited.answers.batch]
    in_sample = np.flatnonzero(row_matches[audited.sampled_rows])
    if audited.assessed is None or not len(in_sample):
        return None
    return (
        audited.sampled_rows[in_sample],
        take_rows(audited.X, in_sample),
        audited.assessed.take(in_sample),
    )


def _audited(
    table: pd.DataFrame,
    batches: list[CountedBatch],
    earlier: list[CountedBatch],
    attributes: dict[Hashable, Any],
    trust_verdicts: bool,
    *sample_fields: Any,
) -> Audited:
    """Build an `Audited`, with labels as positions and numeric attributes cut into bands.

    `table` has the columns of `_audited_columns`, and in `batch` the position of each
    row's batch in `batches`. `sample_fields` are the last three fields of `Audited`:
    `sampled_rows`, `X` and `assessed`.
    """
    # Verdicts and outcomes must number their labels alike. So the rows are read twice over
    # in one call: first with their outcomes as the truth, and then with their verdicts.
    doubled = Answers.of(
        y_true=np.append(table["outcome"].to_numpy(), table["verdict"].to_numpy()),
        y_pred=np.tile(table["prediction"], 2),
        accepted=np.tile(table["accepted"], 2),
    )
    outcome, verdict = np.split(doubled.truth, 2)
    first_half = doubled.take(np.arange(len(table)))
    lacks_outcome = outcome == len(doubled.labels)  # that position stands for no label
    answers = replace(
        first_half,
        truth=np.where(lacks_outcome & trust_verdicts, verdict, outcome),
        spot_check=table["spot_check"].to_numpy(),
        batch=table["batch"].to_numpy(),
        chances=np.concatenate([batch.answered.chances for batch in batches]),
    )
    return Audited(
        answers,
        outcome,
        verdict,
        table["erased"].to_numpy(),
        batches,
        earlier,
        {name: in_bands(values) for name, values in attributes.items()},
        *sample_fields,
    )


def _with_defaults(table: pd.DataFrame, terms: Terms, y: np.ndarray) -> pd.DataFrame:
    """Return the decisions with any missing column filled in, and in the usual dtypes.

    The result has an `outcome` and a `verdict` column. `y` supplies a missing outcome only
    for a row that no reviewer judged, since elsewhere `y` may hold the verdict.
    """
    defaults = {"threshold": np.nan, "cause": "", "spot_check": False, "batch": "all"}
    defaults |= {"classifier": terms.digest, "model": ""}
    absent = {name: value for name, value in defaults.items() if name not in table}
    table = table.assign(**absent)
    outcomes, verdicts = tell_apart(table, y)
    return table.assign(
        accepted=check_accepted(table["accepted"]),
        spot_check=check_accepted(table["spot_check"]),  # which reads any boolean mask
        confidence=table["confidence"].astype(float),
        threshold=table["threshold"].astype(float),
        outcome=pd.Series(outcomes, dtype=object),
        verdict=pd.Series(verdicts, dtype=object),
    )


def _audited_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return what the audit keeps of one batch's decisions."""
    # A reply that is no label may quote its row, so the page must not list it as one.
    is_invalid = table["cause"] == INVALID.name
    labels = table["prediction"].astype(object).mask(is_invalid)
    kept = table[["accepted", "spot_check", "outcome", "verdict"]]
    return kept.assign(prediction=labels, erased=table["cause"] == ERASED)


def _matching(decisions: Table, X: Table, n_rows: int) -> pd.DataFrame:
    """Return the decisions as a pandas table, or raise if they are not those of X."""
    needed = {"prediction", "accepted", "confidence"}
    missing = needed - set(getattr(decisions, "columns", ()))
    if missing:
        raise ValueError(
            f"decisions lacks the columns {sorted(missing)}. Pass ledger.to_frame(), or "
            "the table of decide or triage."
        )
    if isinstance(decisions, pd.DataFrame) and len(decisions) > n_rows:
        # A ledger still lists its erased rows, with no ID. X cannot have those.
        decisions = decisions[decisions.index.get_level_values(0).notna()]
    has_ids = isinstance(X, pd.DataFrame) and isinstance(decisions, pd.DataFrame)
    if len(decisions) != n_rows or (
        has_ids and X.index.tolist() != decisions.index.tolist()
    ):
        raise ValueError(
            "decisions must have the rows of X, in their order. To audit a ledger, pass it "
            "as ledger=, with no X."
        )
    return pd.DataFrame({name: np.asarray(decisions[name]) for name in decisions.columns})


def _read_groups(groups: Any) -> dict[Hashable, pd.Series]:
    """Return the attributes in `groups` by name, each as a Series indexed by position.

    `groups` is None, or one attribute's values, or a table with a column per attribute.
    """
    if groups is None:
        return {}
    groups = as_series(groups)
    if np.ndim(groups) == 1:
        name = getattr(groups, "name", None) or "the given labels"
        is_pandas = isinstance(groups, pd.Series)
        column = groups if is_pandas else pd.Series(np.asarray(groups, dtype=object))
        return {name: column.reset_index(drop=True)}
    if np.ndim(groups) != 2:
        raise ValueError(
            "groups must hold one label per row. For a column, pass it as X[name]."
        )
    table = as_table(groups)
    columns = zip(names_of(table), columns_of(table), strict=True)
    return {name: column.reset_index(drop=True) for name, column in columns}
