"""The decisions that an audit is about: from a ledger, from a table, or made now."""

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
    """Arrays with an entry per decided row, unless it says otherwise."""

    answers: Answers  # whose truth may be a trusted verdict
    outcome: np.ndarray  # labels, as positions as in `answers`
    verdict: np.ndarray
    erased: np.ndarray  # so its group is unknown
    batches: list[CountedBatch]  # by date
    earlier: list[CountedBatch]  # before the period, which may have set its limits
    attributes: dict[Hashable, pd.Series]  # that give groups
    # The rows whose values the classifier can read: their positions, and more about them.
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
    """Read what was decided for the rows of X, at no query, or else decide them now."""
    check_same_order(X=X, y=y, groups=groups)
    rule, X = unwrap_estimator(estimator, X)
    assessor = rule._fitted
    terms = rule._terms
    X = assessor.read(X, type(rule).__name__)
    labels = read_labels(y)
    columns = dict(zip(assessor.schema.table_names, columns_of(X), strict=True))
    attributes = {name: columns[name] for name, *_ in assessor.protection.forms}
    attributes |= _read_groups(groups)
    check_consistent_length(X, labels, *attributes.values())
    check_spelling(labels, rule.classes_)
    if decisions is None:
        assessed = assessor.assess(X, n_jobs=rule.n_jobs, verbose=rule.verbose)
        table = pd.DataFrame(decide_rows(rule._calibrated, assessed).columns)
    else:
        table = _matching(decisions, X, len(labels))
        assessed = assessor.recall(
            X, *map(np.asarray, (table.prediction, table.confidence))
        )
        if "cause" not in table:
            table["cause"] = np.where(assessed.is_invalid, INVALID.name, "")
    table = _with_defaults(table, terms, labels)
    table["date"] = table["batch"].astype(str).map(functools.cache(date_in))
    by_batch = table.groupby(
        ["date", "batch", "classifier", "model"], sort=False, dropna=False
    )
    parts = []
    batches: list[CountedBatch] = []
    for (date, name, digest, model), rows in sorted(by_batch, key=lambda item: item[0][0]):
        own = terms if digest == terms.digest else Terms(digest, terms.classes)
        arrays = {key: column.to_numpy() for key, column in rows.items()}
        counted = count_batch(
            arrays,
            None,
            own,
            name=str(name),
            date=date,
            model="" if pd.isna(model) else str(model),
            trust_verdicts=trust_verdicts,
        )
        if own.promises.by_group:
            counted = counted.with_groups(arrays, np.asarray(assessed.group)[rows.index])
        parts.append(_kept(rows).assign(batch=len(batches)))
        batches.append(counted)
    table = pd.concat(parts).sort_index()
    sampled_rows = np.arange(len(table)), X, assessed
    return _audited(table, batches, [], attributes, trust_verdicts, *sampled_rows)


def from_ledger(
    estimator: Model,
    period: Period,
    groups: ArrayLike | None,
    trust_verdicts: bool,
) -> Audited:
    """Read these batches one at a time, and keep only a sample of their values."""
    rule: BaseSelectiveClassifier = innermost(estimator)
    assessor = rule._fitted
    terms = rule._terms
    protected = [name for name, *_ in assessor.protection.forms]
    needed = getattr(estimator, "feature_names_in_", assessor.schema.table_names)
    if groups is not None and not isinstance(groups, pd.Series | pd.DataFrame):
        raise TypeError(
            "With a ledger, groups must be a Series or DataFrame indexed by ID."
        )
    if groups is not None and not groups.index.is_unique:
        raise ValueError("groups has an ID twice. With a ledger, give each ID one row.")
    rng = np.random.default_rng(0)
    parts = []
    values = []
    samples = []
    batches: list[CountedBatch] = []
    earlier = []
    n_rows = n_sampled = 0
    for batch, is_chosen in zip(each(period.batches), period.is_chosen, strict=True):
        # A ledger of schema 1 has no terms.
        is_ours = batch.record.classifier == terms.digest and not batch.terms.rule
        own = terms if is_ours else batch.terms
        decisions = batch.decisions()
        counted = count_stored(batch, decisions, own, trust_verdicts=trust_verdicts)
        if not is_chosen:
            earlier.append(counted)
            continue
        X = batch.rows()
        table = decisions.reset_index(drop=True)
        parts.append(_kept(table).assign(batch=len(batches)))
        batches.append(counted)
        given = X.reindex(columns=protected).set_axis(batch.kept).reindex(table.index)
        if groups is not None:
            by_id = _read_groups(groups.reindex(decisions.index))
            given = pd.DataFrame(dict(given) | by_id, table.index)
        values.append(given)
        if set(needed) <= set(X.columns):
            layout = batch.layout["rows"]
            X = X[list(needed)]
            keys = [rng.random(len(X)), n_rows + batch.kept, table.confidence[batch.kept]]
            samples.append(X.set_index(keys))
            n_sampled += len(X)
        if n_sampled > 2 * _MAX_SAMPLED:
            samples = [_fair_sample(samples)]
            n_sampled = _MAX_SAMPLED
        n_rows += len(table)
    table = pd.concat(parts, ignore_index=True)
    sampled_rows = np.zeros(0, int)
    X = None
    assessed = None
    if n_sampled:
        sample = _fair_sample(samples)
        sampled_rows, scores = (sample.index.get_level_values(k).to_numpy() for k in (1, 2))
        X = in_container(sample.reset_index(drop=True), layout)
        X = assessor.read(unwrap_estimator(estimator, X)[1], type(rule).__name__)
        assessed = assessor.recall(X, table["prediction"].to_numpy()[sampled_rows], scores)
    attributes = dict(join_tables(values))
    return _audited(
        table, batches, earlier, attributes, trust_verdicts, sampled_rows, X, assessed
    )


def _fair_sample(samples: list[pd.DataFrame]) -> pd.DataFrame:
    """Keep the rows with the least random keys, which are their first level."""
    joined = join_tables(samples)
    return joined.iloc[np.argsort(joined.index.get_level_values(0))[:_MAX_SAMPLED]]


def own_rows(audited: Audited, digest: str) -> tuple[np.ndarray, Table, Assessment] | None:
    """Return those of the rows in hand that one classifier has decided, if any."""
    is_own = np.array([b.terms.digest == digest for b in audited.batches])[
        audited.answers.batch
    ]
    at = np.flatnonzero(is_own[audited.sampled_rows])
    if audited.assessed is None or not len(at):
        return None
    return audited.sampled_rows[at], take_rows(audited.X, at), audited.assessed.take(at)


def _audited(
    table: pd.DataFrame,
    batches: list[CountedBatch],
    earlier: list[CountedBatch],
    attributes: dict[Hashable, Any],
    trust_verdicts: bool,
    *sampled_rows: Any,
) -> Audited:
    outcome = table["outcome"].to_numpy()
    verdict = table["verdict"].to_numpy()
    # Read together, so that verdicts and outcomes number their labels alike.
    both = Answers.of(
        np.append(outcome, verdict),
        *(np.tile(table[k], 2) for k in ("prediction", "accepted")),
    )
    outcome, verdict = np.split(both.truth, 2)
    is_missing = outcome == len(both.labels)
    answers = replace(
        both.take(np.arange(len(table))),
        truth=np.where(is_missing & trust_verdicts, verdict, outcome),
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
        *sampled_rows,
    )


def _with_defaults(table: pd.DataFrame, terms: Terms, y: np.ndarray) -> pd.DataFrame:
    """Fill in what a table of decisions may lack, and part its verdicts from outcomes."""
    defaults = {"threshold": np.nan, "cause": "", "spot_check": False, "batch": "all"}
    defaults |= {"classifier": terms.digest, "model": ""}
    table = table.assign(**{k: v for k, v in defaults.items() if k not in table})
    labels = tell_apart(table, y)
    return table.assign(
        **{name: check_accepted(table[name]) for name in ("accepted", "spot_check")},
        **{name: table[name].astype(float) for name in ("confidence", "threshold")},
        outcome=pd.Series(labels[0], dtype=object),
        verdict=pd.Series(labels[1], dtype=object),
    )


def _kept(table: pd.DataFrame) -> pd.DataFrame:
    """Return what the audit keeps of one batch's decisions."""
    # A reply that is no label may quote its row, so the page must not list it as one.
    labels = table["prediction"].astype(object).mask(table["cause"] == INVALID.name)
    kept = table[["accepted", "spot_check", "outcome", "verdict"]]
    return kept.assign(prediction=labels, erased=table["cause"] == ERASED)


def _matching(decisions: Table, X: Table, n_rows: int) -> pd.DataFrame:
    """Return the decisions as a pandas table, if they are those of X."""
    needed = {"prediction", "accepted", "confidence"}
    missing = needed - set(getattr(decisions, "columns", ()))
    if missing:
        raise ValueError(
            f"decisions lacks the columns {sorted(missing)}. Pass ledger.to_frame(), or "
            "the table of decide or triage."
        )
    if isinstance(decisions, pd.DataFrame) and len(decisions) > n_rows:
        # A ledger lists the rows that it has forgotten, with no ID.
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
    """Return the auditor's attributes by name, each indexed by position."""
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
