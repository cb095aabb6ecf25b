"""Gather the facts behind each decision."""

import functools
from typing import Any

import numpy as np

from .._chunks import map_chunks
from .._estimator import check_option
from .._reference import Batch
from .._table import Encoded, Table, differs, index_of, indexed_as, output_table, take_rows
from ..confidence import CounterfactualDistance
from ..confidence._base import Evidence
from ..confidence._witness import change_shares, round_for_people
from ..distances._student import Student
from ..explainers._base import closest
from ..explanation import Explanation, Explanations
from ..explanation._facts import Change, Facts
from ..explanation._wording import show_value
from ._ways_out import find_way_out

KINDS = ("counterfactual", "acceptance", "semifactual")


def explain(rule: Any, X: Table, kind: str) -> Explanations:
    check_option(kind, "kind", KINDS)
    searches = isinstance(rule.confidence_, CounterfactualDistance)
    evidence = rule._gather(X, function=_witness_chunk if searches else None)
    decisions = rule._decisions(evidence)
    n_rows = len(decisions["accepted"])
    variants, changes, labels = None, [()] * n_rows, [None] * n_rows
    if searches:
        variants, changes, labels = _describe(rule, X, kind, evidence["closest"], decisions)
    columns = ("prediction", "accepted", "confidence", "threshold", "cause")
    rows = zip(
        index_of(X),
        [kind if searches else "none"] * n_rows,
        *(decisions[name].tolist() for name in columns),
        labels,
        changes,
        _unusual_values(rule, X, decisions["cause"] == "novel"),
        strict=True,
    )
    scores = rule.calibration_scores_
    items = [Explanation(Facts(*row), variants, i, scores) for i, row in enumerate(rows)]
    return Explanations(items, output_table(decisions, like=X))


def _witness_chunk(rule: Any, X: Table, groups: np.ndarray | None) -> Evidence:
    """Return the evidence of `decide`, with each row's closest counterfactual."""
    batch = Batch(rule.confidence_.explainer_.reference_, X)
    evidence, found, distances = rule.confidence_._search(batch)
    chosen = closest(distances, found.source, 1)
    evidence["closest"] = batch.codes.copy()
    evidence["closest"][found.source[chosen]] = found.points[chosen]
    return rule._observe(X, evidence)


def _describe(
    rule: Any, X: Table, kind: str, points: np.ndarray, decisions: Evidence
) -> tuple[Table, list[Any], list[Any]]:
    explainer = rule.confidence_.explainer_
    workers = rule.confidence_._workers(rule.n_jobs, 0)
    student = getattr(
        explainer, "_student", getattr(rule.confidence_._distance, "student", None)
    )
    if kind != "counterfactual":
        student = student or Student(Batch.for_probing(explainer.reference_, X))
        workers["chunk_rows"] = -(-workers["chunk_rows"] // 3)
    describe = functools.partial(_describe_chunk, kind=kind, student=student)
    parts = map_chunks(describe, rule, X, points, decisions["accepted"], **workers)
    points, rows = np.vstack([part[0] for part in parts]), np.arange(len(points))
    variants = Encoded(explainer.reference_.schema, X).decode_for_user(points, rows)
    changes, labels = ([item for part in parts for item in part[k]] for k in (1, 2))
    return indexed_as(variants, X, rows), changes, labels


def _describe_chunk(
    rule: Any, X: Table, points: np.ndarray, accepted: np.ndarray, kind: str, student: Any
) -> tuple[np.ndarray, list[tuple[Change, ...]], list[Any]]:
    confidence = rule.confidence_
    batch = Batch(confidence.explainer_.reference_, X)

    def accepts(points: np.ndarray, source: np.ndarray) -> np.ndarray:
        table = indexed_as(batch.encoded.decode_for_user(points, source), X, source)
        return rule._accept_quietly(table)

    if kind != "counterfactual":
        points = find_way_out(
            confidence, student, batch, accepts, np.flatnonzero(~accepted), kind
        )
    labels = batch.ask(points, np.arange(len(points)))

    def holds(trial: np.ndarray, source: np.ndarray) -> np.ndarray:
        same = batch.ask(trial, source) == labels[source]
        if kind == "counterfactual":
            return same
        return same & (accepts(trial, source) == (kind == "acceptance"))

    shares = change_shares(functools.partial(confidence._measure, batch), batch, points)
    changes = _list_changes(batch, points, shares, *round_for_people(holds, batch, points))
    names = batch.classes[labels].tolist()
    return (
        points,
        changes,
        [n if own else None for n, own in zip(names, changes, strict=True)],
    )


def _list_changes(
    batch: Batch, points: np.ndarray, shares: np.ndarray, *shown: np.ndarray
) -> list[tuple[Change, ...]]:
    schema = batch.reference.schema
    tables = [batch.encoded.cell_values(codes) for codes in (batch.codes, points, *shown)]
    changes: list[list[Change]] = [[] for _ in points]
    names = schema.labels
    for i, j in zip(*np.nonzero(differs(batch.codes, points)), strict=True):
        value, other, *rounded = (table[j][i] for table in tables)
        before, after = map(show_value, rounded)
        changes[i].append(
            Change(schema.names[j], value, other, shares[i, j], names[j], before, after)
        )
    return [tuple(sorted(own, key=lambda change: -change.share)) for own in changes]


def _unusual_values(rule: Any, X: Table, novel: np.ndarray) -> list[Any]:
    unusual: list[Any] = [()] * len(novel)
    if novel.any():
        rows, names = np.flatnonzero(novel), rule._schema.labels
        encoded = Encoded(rule._schema, take_rows(X, rows))
        values = encoded.cell_values(encoded.codes)
        for i, columns in enumerate(rule._detector.unusual_columns(encoded.codes)):
            unusual[rows[i]] = tuple(
                (names[j], show_value(values[j][i], 6)) for j in columns
            )
    return unusual
