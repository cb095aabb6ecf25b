"""Gather the facts behind each decision."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from .._calibration._assessment import INVALID, Cause
from .._calibration._queue import Decided
from .._reference._batch import Batch
from .._reference._constraints import positions_of
from .._student._student import Student, find_factors
from .._table._chunks import Chunking, map_chunks
from .._table._containers import indexed_as, take_rows
from .._table._encoded import Encoded, differs
from .._table._schema import Schema
from .._utils._checks import check_option
from .._utils._estimator import overrides
from .._utils._types import ColumnNames, ColumnWords, Label, Table
from ..confidence._using import BoundConfidence
from ..explainers._search import Search
from ..explanation._explanation import Explanation
from ..explanation._explanations import Explanations
from ..explanation._facts import Change, Details, Factor, Facts
from ..models._door import is_metered
from ._changes import (
    changed_units,
    choose_changes,
    closest_found,
    drop_needless,
    round_for_people,
)
from ._describing import Describer
from ._moves import Menu
from ._ways_out import find_way_out
from ._words import changed_rows, reasons_in_words

KINDS = ("counterfactual", "acceptance", "semifactual")
_MAX_ROWS, _LEAST_ROWS, _CELLS = 2_048, 128, 2**18
_ROWS_FOR_MEANS = 1_000


class Request(NamedTuple):
    """The arguments of `explain`."""

    kind: str
    names: ColumnWords
    lock: ColumnNames

    def checked(self, schema: Schema, kinds: Sequence[str] = KINDS) -> "Request":
        """Refuse bad arguments, before the model is asked anything."""
        check_option(self.kind, "kind", kinds)
        schema.labels_with(self.names)
        locked = positions_of(schema, self.lock, "lock")
        return self._replace(names=self.names or {}, lock=[schema.names[j] for j in locked])


class Reasons(NamedTuple):
    """What was found for some rows. The arrays have the columns in the table's order."""

    changes: list[tuple[Change, ...]]
    labels: list[Label]  # of the changed rows
    factors: list[tuple[Factor, ...]]
    points: np.ndarray  # the changed rows, as codes and so in the schema's order
    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Reasons"]) -> "Reasons":
        fields = list(zip(*parts, strict=True))
        lists = [list(itertools.chain(*field)) for field in fields[:3]]
        return cls(*lists, *map(np.vstack, fields[3:]))  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Reasoner:
    """Finds the reasons for decisions."""

    schema: Schema
    request: Request
    search: Search | None  # without one, a reason has no change
    classes: list[Label]
    scores: np.ndarray  # of the calibration rows
    # For the model's labels: the confidence, and a test of whether made-up rows pass.
    confidence: BoundConfidence | None = None
    accepts: Callable[[Table], np.ndarray] | None = None
    # Or else `search` looks for another decision, and this gives a changed row's label.
    predict: Callable[[Table], np.ndarray] | None = None

    def explain(
        self,
        X: Table,
        decided: Decided,
        index: pd.Index,
        unusual: Mapping[int, tuple[tuple[str, str], ...]] | None = None,
        n_jobs: int | None = None,
    ) -> Explanations:
        """Explain each row of X. `unusual` has the strangest values of the novel rows."""
        items = self._items(X, decided, index, unusual or {}, n_jobs) if len(index) else []
        decisions = decided.to_table(X, index)
        return Explanations(items, decisions, take_rows(X, np.arange(0)))

    def _items(
        self,
        X: Table,
        decided: Decided,
        index: pd.Index,
        unusual: Mapping[int, tuple[tuple[str, str], ...]],
        n_jobs: int | None,
    ) -> list[Explanation]:
        """Find the reasons, and put each beside its row's decision."""
        causes, everyone = decided.causes(), np.arange(len(index))
        found = self._find_all(X, decided, causes, n_jobs)
        kind = "handover" if self.predict else "none"
        variants = None
        if self.search:
            encoded = Encoded(self.search.reference.schema, X)
            variants = indexed_as(
                encoded.decode_for_user(found.points, everyone), X, everyone
            )
            if self.predict:
                found = found._replace(labels=self.predict(variants).tolist())
            else:
                kind = self.request.kind
        words = self.schema.in_table_order(self.schema.labels_with(self.request.names))
        in_words = None
        if self.search is None and self.confidence and (reader := self.confidence.text):
            in_words = reasons_in_words(
                reader, X, decided.rows.prediction, words, self.request.lock, self.classes
            )
            variants, kind = changed_rows(reader, X, in_words), "counterfactual"
            found = found._replace(
                changes=[reason.changes for reason in in_words],
                labels=[reason.deletion.label for reason in in_words],
                factors=[reason.factors for reason in in_words],
            )
        names = self.schema.table_names
        shown = [
            j for j, name in enumerate(names) if name not in self.schema.protected_names
        ]
        details = Details(
            take_rows(X, everyone),
            [names[j] for j in shown],
            found.values[:, shown],
            found.weights[:, shown],
            [words[j] for j in shown],
            self.classes,
        )
        columns = {name: values.tolist() for name, values in decided.columns.items()}
        items = []
        for i, row in enumerate(index):
            facts = Facts(
                row=row,
                kind=kind,
                prediction=columns["prediction"][i],
                accepted=columns["accepted"][i],
                confidence=columns["confidence"][i],
                threshold=columns["threshold"][i],
                cause=causes[i],
                counterfactual_label=found.labels[i] if found.changes[i] else None,
                changes=found.changes[i],
                unusual=unusual.get(i, ()),
                factors=found.factors[i],
                columns={name: columns[name][i] for name in decided.rows.columns},
                spot_check=columns["spot_check"][i] if "spot_check" in columns else None,
                meaning=decided.rows.meaning,
                words=in_words[i].words if in_words else None,
            )
            if facts.cause == INVALID:  # there is no label to explain
                facts = facts._replace(changes=(), factors=(), counterfactual_label=None)
            items.append(Explanation(facts, variants, i, self.scores, details))
        return items

    def _find_all(
        self, X: Table, decided: Decided, causes: list[Cause | None], n_jobs: int | None
    ) -> Reasons:
        """Run `_find` over X in chunks."""
        chunking = self.search.chunking if self.search else Chunking()
        chunking = chunking._replace(
            rows=int(np.clip(_CELLS // X.shape[1], _LEAST_ROWS, _MAX_ROWS)),
            n_jobs=chunking.n_jobs if n_jobs is None else n_jobs,
        )
        if self.confidence and is_metered(self.confidence.model):
            chunking = chunking._replace(threads=True)
        accepted = decided.columns["accepted"]
        parts = map_chunks(
            self._find,
            X,
            accepted if self.predict else decided.rows.prediction,
            accepted,
            np.array([bool(cause and cause.factors_from) for cause in causes]),
            chunking=chunking,
            student=self.search.student_for_reasons if self.search else None,
        )
        return Reasons.join(parts)

    def _find(
        self,
        X: Table,
        labels: np.ndarray,
        accepted: np.ndarray,
        has_own_factors: np.ndarray,
        student: Student | None,
    ) -> Reasons:
        """Find the reasons of one chunk, whose `labels` the search tries to change."""
        names = self.request.names or {}
        if self.search and student:
            reference = self.search.reference
            lock = positions_of(reference.schema, self.request.lock, "lock")
            classes = None if self.predict else np.array(self.classes, dtype=object)
            batch = Batch(reference.for_reasons(lock, classes), X, predictions=labels)
            background = reference.codes[:_ROWS_FOR_MEANS]
            describer = Describer(batch.encoded, reference.domain.links, names, background)
            weights, favoured = find_factors(student, batch.codes, batch.labels, background)
            rivals = np.append(
                np.where(batch.is_valid, batch.classes, np.array(None)), np.array(None)
            )
            rivals = rivals[favoured.clip(max=len(batch.classes))]
            before, points = self._change(self.search, student, batch, accepted)
            shares = _shares(self.search, batch, points)
            changes = describer.changes(before, points, shares, batch.reference.domain)
            positions = batch.ask(points, np.arange(len(points)))
            new_labels = batch.classes[positions].tolist()
        else:
            describer = Describer(Encoded(self.schema, X), [], names)
            weights, points = np.zeros(X.shape), describer.encoded.codes
            rivals = np.full(X.shape, None)
            changes, new_labels = [()] * len(labels), [None] * len(labels)
        places = describer.schema.places
        if self.confidence and len(at := np.flatnonzero(has_own_factors)):
            own_weights, own_rivals = self.confidence.factors(take_rows(X, at), labels[at])
            weights[at], rivals[at] = own_weights[:, places], own_rivals[:, None]
        order, factors = np.argsort(places), describer.factors(weights, rivals, changes)
        return Reasons(
            changes,
            new_labels,
            factors,
            points,
            describer.values[:, order],
            weights[:, order],
        )

    def _change(
        self, search: Search, student: Student, batch: Batch, accepted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and their changed variants, both rounded for people."""
        kind = "counterfactual" if self.predict else self.request.kind

        def accepts(points: np.ndarray, source: np.ndarray) -> np.ndarray:
            assert self.accepts is not None
            table = batch.encoded.decode_for_user(batch.settle(points, source), source)
            return self.accepts(indexed_as(table, batch.encoded.table, source))

        if kind != "counterfactual":
            rejected = np.flatnonzero(~accepted)
            points = find_way_out(search, student, batch, accepts, rejected, kind)
            wanted = kind == "acceptance"
            return round_for_people(lambda *rows: accepts(*rows) == wanted, batch, points)
        flips = batch.gets_other_label
        if overrides(search.explainer, "generate"):
            return round_for_people(flips, batch, closest_found(batch, search))
        points = batch.codes.copy()
        if overrides(search.explainer, "propose"):
            points = closest_found(batch, search)
        has_label = batch.is_valid[batch.labels]
        rest = np.flatnonzero(~differs(batch.codes, points).any(axis=1) & has_label)
        if len(rest):
            unsolved = batch if len(rest) == len(points) else batch.take(rest)
            points[rest] = choose_changes(unsolved, Menu(batch.reference), student, search)
        before, points = round_for_people(flips, batch, points)
        return before, drop_needless(batch, flips, points)


def _shares(search: Search, batch: Batch, points: np.ndarray) -> np.ndarray:
    """Measure each unit's change on its own, as a share of their sum."""
    changed, leader = changed_units(batch, points), batch.reference.domain.leader
    rows, columns = np.nonzero(changed & (changed.sum(axis=1, keepdims=True) > 1))
    sizes = np.zeros(points.shape)
    for block in gen_batches(len(rows), 8 * _LEAST_ROWS) if len(rows) else ():
        indices = rows[block]
        single = np.where(
            leader == columns[block, None], points[indices], batch.codes[indices]
        )
        sizes[indices, columns[block]] = search.measure(
            batch, batch.settle(single, indices), indices
        )
    sizes = np.where(sizes.any(axis=1, keepdims=True), sizes, changed)
    return sizes / np.maximum(sizes.sum(axis=1, keepdims=True), np.finfo(float).tiny)
