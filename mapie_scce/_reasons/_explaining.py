"""Gather the facts behind each decision."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .._calibration import Assessment
from .._reference import Batch
from .._student import Student
from .._table import Chunking, Encoded, Table, differs, indexed_as, map_chunks
from ..confidence import MeasuredSearch, closest_points
from ..explanation import Change, Explanation, Facts, show_value
from ._rounding import change_shares, round_for_people
from ._ways_out import find_way_out

KINDS = ("counterfactual", "acceptance", "semifactual")


@dataclass(frozen=True, eq=False)
class Reasons:
    """The change to show for each row: as a table of `variants`, and column by column."""

    kind: str
    variants: Table
    changes: Sequence[tuple[Change, ...]]
    labels: Sequence[Any]

    @classmethod
    def none(cls, n_rows: int) -> "Reasons":
        return cls("none", None, [()] * n_rows, [None] * n_rows)

    def items(
        self,
        index: pd.Index,
        decisions: Mapping[str, np.ndarray],
        unusual: Sequence[Any],
        factors: Sequence[Any],
        scores: np.ndarray,
    ) -> list[Explanation]:
        def column(name: str) -> list[Any]:
            return decisions[name].tolist() if name in decisions else [None] * len(index)

        rows = zip(
            index,
            [self.kind] * len(index),
            *map(column, ("prediction", "accepted", "confidence", "threshold", "cause")),
            self.labels,
            self.changes,
            unusual,
            factors,
            *map(column, ("error_probability", "expected_cost", "spot_check")),
            strict=True,
        )
        return [
            Explanation(Facts(*row), self.variants, i, scores) for i, row in enumerate(rows)
        ]


@dataclass(frozen=True, eq=False)
class Reasoner:
    """Finds reasons of one `kind`. `accepts` decides a chunk of made-up rows."""

    search: MeasuredSearch
    accepts: Callable[[Table], np.ndarray]
    kind: str

    def find(
        self, X: Table, rows: Assessment, accepted: np.ndarray, n_jobs: int | None
    ) -> Reasons:
        search, (n_rows, own_jobs, verbose) = self.search, self.search.chunking
        if self.kind != "counterfactual":
            n_rows = -(-n_rows // 3)
            if search.student is None:
                student = Student(Batch.for_probing(search.reference))
                search = replace(search, student=student)
        chunking = Chunking(n_rows, own_jobs if n_jobs is None else n_jobs, verbose)
        owner = replace(self, search=search)
        parts = map_chunks(
            owner.find_in_chunk,
            X,
            rows.prediction,
            accepted,
            rows.closest,
            chunking=chunking,
        )
        points, source = np.vstack([part[0] for part in parts]), np.arange(len(accepted))
        variants = Encoded(search.reference.schema, X).decode_for_user(points, source)
        changes, labels = ([item for part in parts for item in part[k]] for k in (1, 2))
        return Reasons(self.kind, indexed_as(variants, X, source), changes, labels)

    def find_in_chunk(
        self,
        X: Table,
        predictions: np.ndarray,
        accepted: np.ndarray,
        points: np.ndarray | None,
    ) -> tuple[np.ndarray, list[tuple[Change, ...]], list[Any]]:
        search, kind = self.search, self.kind
        batch = Batch(search.reference, X, predictions=predictions)

        def accepts(points: np.ndarray, source: np.ndarray) -> np.ndarray:
            table = batch.encoded.decode_for_user(points, source)
            return self.accepts(indexed_as(table, X, source))

        if kind != "counterfactual":
            points = find_way_out(search, batch, accepts, np.flatnonzero(~accepted), kind)
        elif points is None:
            points = closest_points(batch, *search.run(batch))
        labels = batch.ask(points, np.arange(len(points)))

        def holds(trial: np.ndarray, source: np.ndarray) -> np.ndarray:
            same = batch.ask(trial, source) == labels[source]
            if kind == "counterfactual":
                return same
            return same & (accepts(trial, source) == (kind == "acceptance"))

        shares = change_shares(functools.partial(search.measure, batch), batch, points)
        changes = _list_changes(
            batch, points, shares, *round_for_people(holds, batch, points)
        )
        names = zip(batch.classes[labels].tolist(), changes, strict=True)
        return points, changes, [name if own else None for name, own in names]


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
