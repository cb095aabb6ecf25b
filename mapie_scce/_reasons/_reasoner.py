"""Gather the facts behind each decision."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from .._reference import Batch, Reference, positions_of
from .._student import Student, find_factors
from .._table import Chunking, Encoded, Schema, Table, indexed_as, map_chunks, take_rows
from .._utils import check_option
from ..confidence import Capabilities, MeasuredSearch
from ..explanation import Change, Details, Explanation, Factor, Facts
from ._changes import changed_units, choose_changes, closest_found, drop_needless
from ._describing import Describer
from ._moves import Menu
from ._rounding import round_for_people
from ._ways_out import find_way_out

KINDS = ("counterfactual", "acceptance", "semifactual")
_MAX_ROWS, _LEAST_ROWS, _CELLS = 2_048, 128, 2**18
_ROWS_FOR_MEANS = 1_000
_STAND_INS: "WeakKeyDictionary[Reference, Student]" = WeakKeyDictionary()


class Reason(NamedTuple):
    changes: tuple[Change, ...] = ()
    label: Any = None
    factors: tuple[Factor, ...] = ()


@dataclass(frozen=True, eq=False)
class Reasoner:
    """Finds the reasons for decisions. `accepts` decides a chunk of made-up rows."""

    schema: Schema
    can: Capabilities  # of the confidence
    search: MeasuredSearch | None
    accepts: Callable[[Table], np.ndarray]
    kind: str
    names: Mapping[Hashable, str] | None
    lock: Any
    classes: list[Any]

    def __post_init__(self) -> None:
        check_option(self.kind, "kind", KINDS)
        self.schema.labels_with(self.names)
        positions_of(self.schema, self.lock, "lock")

    def explain(
        self,
        X: Table,
        index: pd.Index,
        decisions: Mapping[str, np.ndarray],
        unusual: Sequence[Any],
        scores: np.ndarray,
        n_jobs: int | None,
    ) -> list[Explanation]:
        n_rows = int(np.clip(_CELLS // X.shape[1], _LEAST_ROWS, _MAX_ROWS))
        own = self.search.chunking if self.search else Chunking()
        chunking = own._replace(
            rows=n_rows, n_jobs=own.n_jobs if n_jobs is None else n_jobs
        )
        facts = (decisions[name] for name in ("prediction", "accepted", "cause"))
        parts = map_chunks(
            self._find, X, *facts, chunking=chunking, student=self._student()
        )
        reasons = [reason for part in parts for reason in part[0]]
        source, variants = np.arange(len(index)), None
        if self.search:
            points = np.vstack([part[1] for part in parts])
            variants = Encoded(self.search.reference.schema, X).decode_for_user(
                points, source
            )
            variants = indexed_as(variants, X, source)
        values, weights = (np.vstack([part[k] for part in parts]) for k in (2, 3))
        labels = self.schema.in_table_order(self.schema.labels_with(self.names))
        details = Details(
            take_rows(X, source),
            self.schema.table_names,
            values,
            weights,
            labels,
            self.classes,
        )

        def column(name: str) -> list[Any]:
            return decisions[name].tolist() if name in decisions else [None] * len(index)

        rows = zip(
            index,
            [self.kind if self.search else "none"] * len(index),
            *map(column, ("prediction", "accepted", "confidence", "threshold", "cause")),
            [reason.label for reason in reasons],
            [reason.changes for reason in reasons],
            unusual,
            [reason.factors for reason in reasons],
            *map(column, ("error_probability", "expected_cost", "spot_check")),
            [self.can.is_distance] * len(index),
            strict=True,
        )
        return [
            Explanation(Facts(*row), variants, i, scores, details)
            for i, row in enumerate(rows)
        ]

    def _student(self) -> Student | None:
        """Where the search has none, the reference rows alone teach one, at no query."""
        if self.search is None or self.search.student:
            return self.search.student if self.search else None
        reference = self.search.reference
        if reference not in _STAND_INS:
            _STAND_INS[reference] = Student(Batch.for_probing(reference), budget=0)
        return _STAND_INS[reference]

    def _find(
        self,
        X: Table,
        predictions: np.ndarray,
        accepted: np.ndarray,
        causes: np.ndarray,
        student: Student | None,
    ) -> tuple[list[Reason], np.ndarray | None, np.ndarray, np.ndarray]:
        """Return the reasons and the variants, then each cell's value and weight."""
        if self.search and student:
            known = self.search.reference
            lock = positions_of(known.schema, self.lock, "lock")
            batch = Batch(known.for_reasons(lock), X, predictions=predictions)
            describer = Describer(batch.encoded, known.domain.links, self.names or {})
            weights = find_factors(
                student, batch.codes, batch.labels, known.codes[:_ROWS_FOR_MEANS]
            )
            points, changes, labels = self._change(
                self.search, student, batch, accepted, describer
            )
        else:
            describer = Describer(Encoded(self.schema, X), [], self.names or {})
            weights, points = np.zeros(X.shape), None
            changes, labels = [()] * len(causes), [None] * len(causes)
        places = describer.schema.places
        if self.can.outcome_factors and len(at := np.flatnonzero(causes == "outcomes")):
            weights[at] = self.can.outcome_factors(take_rows(X, at), predictions[at])[
                :, places
            ]
        reasons = list(map(Reason, changes, labels, describer.factors(weights, changes)))
        order = np.argsort(places)
        return reasons, points, describer.values[:, order], weights[:, order]

    def _change(
        self,
        search: MeasuredSearch,
        student: Student,
        batch: Batch,
        accepted: np.ndarray,
        describer: Describer,
    ) -> tuple[np.ndarray, list[Any], list[Any]]:
        """Return the variants as shown, their changes, and the model's labels for them."""

        def accepts(points: np.ndarray, source: np.ndarray) -> np.ndarray:
            table = batch.encoded.decode_for_user(batch.settle(points, source), source)
            return self.accepts(indexed_as(table, batch.encoded.table, source))

        def holds(points: np.ndarray, source: np.ndarray) -> np.ndarray:
            if self.kind == "counterfactual":
                return batch.gets_other_label(points, source)
            return accepts(points, source) == (self.kind == "acceptance")

        is_ours = self.kind == "counterfactual" and not search.explainer.is_overridden
        if self.kind != "counterfactual":
            points = find_way_out(
                search, student, batch, accepts, np.flatnonzero(~accepted), self.kind
            )
        elif is_ours:
            points = choose_changes(batch, Menu(batch.reference), student, search)
        else:
            points = closest_found(batch, search)
        before, points = round_for_people(holds, batch, points)
        if is_ours:
            points = drop_needless(batch, holds, points)
        changes = describer.changes(
            before, points, _shares(search, batch, points), batch.reference.domain
        )
        labels = batch.ask(points, np.arange(len(points)))
        named = zip(batch.classes[labels].tolist(), changes, strict=True)
        return points, changes, [label if own else None for label, own in named]


def _shares(search: MeasuredSearch, batch: Batch, points: np.ndarray) -> np.ndarray:
    """Measure each unit's change on its own, as a share of their sum."""
    changed, leader = changed_units(batch, points), batch.reference.domain.leader
    rows, columns = np.nonzero(changed & (changed.sum(axis=1, keepdims=True) > 1))
    sizes = np.zeros(points.shape)
    for block in gen_batches(len(rows), 8 * _LEAST_ROWS) if len(rows) else ():
        own = rows[block]
        single = np.where(leader == columns[block, None], points[own], batch.codes[own])
        sizes[own, columns[block]] = search.measure(batch, batch.settle(single, own), own)
    sizes = np.where(sizes.any(axis=1, keepdims=True), sizes, changed)
    return sizes / np.maximum(sizes.sum(axis=1, keepdims=True), np.finfo(float).tiny)
