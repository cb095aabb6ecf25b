"""Reasons for tables: the cells whose change alters a label, or a decision."""

import contextlib
import itertools
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.utils import gen_batches

from .._calibration._queue import Decided
from .._imitation._batch import Batch
from .._imitation._domain import Constraints, positions_of
from .._imitation._reference import OneClassError
from .._imitation._replay import Replay
from .._imitation._student import Student, find_factors
from .._table._containers import count_rows, indexed_as, map_chunks
from .._table._encoded import Encoded, differs, table_from_codes
from .._table._schema import Schema
from .._utils._arrays import least_per_group
from .._utils._estimator import overrides
from .._utils._types import Model, Table
from ..explainers._base import BaseExplainer
from ..explainers._boundary import BoundarySearch
from ..explainers._distances import Distance, fit_distance
from ..explanation._facts import UNTRIED
from ..models._real_rows import takes_real_rows_only
from ._changes import (
    Menu,
    changed_units,
    choose_changes,
    drop_needless,
    round_for_people,
)
from ._surrogate import Describer, Reasons, Request, Surrogate, put_own_factors
from ._way_out import find_way_out

SAMPLE_SIZE = 1_000  # rows of fit that an estimator keeps, to explain its decisions
DECISION_KINDS = ("counterfactual", "acceptance")  # for a decision, these are the same
_CHUNK_CELLS = 2**18
_LEAST_CHUNK_ROWS = 128
_MAX_CHUNK_ROWS = 2_048
_ROWS_FOR_MEANS = 1_000  # a factor is measured against the mean of so many


class TableSurrogate(Surrogate):
    """A fitted explainer, a distance for its counterfactuals, and any student."""

    def __init__(
        self, explainer: BaseExplainer, distance: Distance, student: Student | None
    ) -> None:
        super().__init__(explainer._schema)
        self.explainer = explainer
        self.student = student
        self.reference = explainer.reference_
        self.distance = distance.using(student)
        self.chunking = explainer._chunking
        self.constraints = explainer._constraints

    @classmethod
    def learned(cls, explainer: BaseExplainer) -> "TableSurrogate":
        """Build one with the learned distance, from an explainer that has a student."""
        distance = fit_distance("learned", None, explainer.reference_)
        return cls(explainer, distance, explainer._student)

    def classes(self) -> np.ndarray:
        return self.reference.classes

    def replay(self) -> Replay:
        known = self.reference
        margins = self.student.margins(known.codes) if self.student else None
        labels = known.classes[known.labels]
        return Replay.near_boundary(self.schema, known.true_codes, labels, margins)

    def find_reasons(self, X: Table, decided: Decided, request: Request) -> Reasons:
        size = np.clip(_CHUNK_CELLS // X.shape[1], _LEAST_CHUNK_ROWS, _MAX_CHUNK_ROWS)
        n_jobs = self.chunking.n_jobs if request.n_jobs is None else request.n_jobs
        parts = map_chunks(
            self._find_in_chunk,
            X,
            decided,
            chunking=self.chunking._replace(rows=int(size), n_jobs=n_jobs),
            request=request,
            student=self.student or self.explainer._stand_in_student,
        )
        _, changes, labels, factors, values, weights, points, _ = zip(*parts, strict=True)
        everyone = np.arange(count_rows(X))
        variants = Encoded(self.schema, X).decode_for_user(np.vstack(points), everyone)
        return Reasons(
            parts[0].kind,
            list(itertools.chain(*changes)),
            list(itertools.chain(*labels)),
            list(itertools.chain(*factors)),
            np.vstack(values),
            np.vstack(weights),
            indexed_as(variants, X, everyone),
        )

    def _find_in_chunk(
        self, X: Table, decided: Decided, request: Request, student: Student
    ) -> Reasons:
        """As `find_reasons`, but with the changed rows as codes."""
        lock = positions_of(self.schema, request.lock, "lock")
        reference = self.reference.for_reasons(
            lock, np.array(request.classes, dtype=object)
        )
        batch = Batch(reference, X, predictions=decided.rows.prediction)
        background = reference.codes[:_ROWS_FOR_MEANS]
        describer = Describer(
            batch.encoded, reference.domain.links, request.names or {}, background
        )
        weights, favoured = find_factors(student, batch.codes, batch.labels, background)
        rivals = np.array([*batch.classes.tolist(), None], dtype=object)
        rivals[:-1][~batch.is_valid] = None
        rivals = rivals[favoured.clip(max=len(batch.classes))]
        own = put_own_factors(weights, rivals, describer, decided, request)
        kind = UNTRIED if takes_real_rows_only(reference.model) else request.kind
        if kind == UNTRIED:
            before = points = batch.codes
        elif kind == "counterfactual":
            before, points = self._change_label(batch, student)
        else:
            before, points = self._change_decision(batch, student, decided, request)
        labels = batch.classes[batch.ask(points, np.arange(len(points)))]
        # The change tells its own column's story, and the model has confirmed it.
        weights[changed_units(batch, points)[:, reference.domain.leader]] = 0
        weights[differs(batch.codes, points)] = 0
        shown = weights.copy()
        if kind == "counterfactual":  # a third label would only confuse
            has_change = differs(batch.codes, points).any(axis=1)
            has_change[own] = False
            shown[(weights < 0) & (rivals != labels[:, None]) & has_change[:, None]] = 0
        shares = _shares(self.distance, batch, points)
        changes = describer.changes(before, points, shares, reference.domain)
        order = np.argsort(self.schema.places)
        return Reasons(
            kind,
            changes,
            labels.tolist(),
            describer.factors(shown, rivals),
            describer.values[:, order],
            weights[:, order],
            points,
        )

    def _change_label(
        self, batch: Batch, student: Student
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows, and variants with another label, both rounded for people."""
        flips = batch.gets_other_label
        points = batch.codes.copy()
        if overrides(self.explainer, "generate"):
            return round_for_people(flips, batch, self._closest_found(batch))
        if overrides(self.explainer, "propose"):
            points = self._closest_found(batch)
        has_label = batch.is_valid[batch.labels]
        rest = np.flatnonzero(~differs(batch.codes, points).any(axis=1) & has_label)
        if len(rest):
            unsolved = batch if len(rest) == len(points) else batch.take(rest)
            menu = Menu(batch.reference)
            points[rest] = choose_changes(unsolved, menu, student, self._closest_found)
        before, points = round_for_people(flips, batch, points)
        return before, drop_needless(batch, flips, points)

    def _change_decision(
        self, batch: Batch, student: Student, decided: Decided, request: Request
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same for rejected rows: variants that get an answer, or still get none."""

        def accepts(points: np.ndarray, source: np.ndarray) -> np.ndarray:
            table = batch.encoded.decode_for_user(batch.legalise(points, source), source)
            return request.accepts(indexed_as(table, batch.encoded.table, source))

        rejected = np.flatnonzero(~decided.columns["accepted"])
        points = find_way_out(
            self.distance, student, batch, accepts, rejected, request.kind
        )
        wanted = request.kind == "acceptance"
        return round_for_people(lambda *rows: accepts(*rows) == wanted, batch, points)

    def _closest_found(self, batch: Batch) -> np.ndarray:
        """Return the explainer's closest allowed counterfactuals, or else the rows."""
        found = self.explainer._find(batch)
        points = batch.legalise(found.points, found.source)
        flips = batch.gets_other_label(points, found.source)
        points = points[flips]
        source = found.source[flips]
        result = batch.codes.copy()
        chosen = least_per_group(self.distance.measure(batch, points, source), source, 1)
        result[source[chosen]] = points[chosen]
        return result


class DecisionReasons:
    """Finds changes that reverse a deferral, or a regressor's decision to answer."""

    def __init__(
        self,
        model: Model,
        accepts: Callable[[Table], np.ndarray],
        predict: Callable[[Table], np.ndarray],
        schema: Schema,
        constraints: Constraints,
        sample: np.ndarray | None,
    ) -> None:
        """Learn the boundary of `accepts` from the codes of a sample of fit."""
        if sample is None:
            raise ValueError(
                "This object is from a release that stored no rows for reasons. Fit it "
                "again."
            )
        self.predict = predict
        self.surrogate = Surrogate(schema)
        self.kind = UNTRIED if takes_real_rows_only(model) else "handover"
        if self.kind == UNTRIED:
            return
        explainer = BoundarySearch(
            fit_queries=3 * SAMPLE_SIZE, random_state=0, **constraints._asdict()
        )
        # With one class, all rows are decided alike, and there is no change to find.
        with warnings.catch_warnings(), contextlib.suppress(OneClassError):
            warnings.simplefilter("ignore", UserWarning)  # fit has given those on the table
            explainer.fit(accepts, table_from_codes(schema, sample))
            self.surrogate = TableSurrogate.learned(explainer)

    def find_reasons(self, X: Table, decided: Decided, request: Request) -> Reasons:
        decisions = replace(decided.rows, prediction=decided.columns["accepted"])
        found = self.surrogate.find_reasons(
            X,
            decided._replace(rows=decisions),
            request._replace(kind="counterfactual", classes=[False, True]),
        )
        if found.variants is not None:
            found = found._replace(labels=self.predict(found.variants).tolist())
        return found._replace(kind=self.kind)


def _shares(distance: Distance, batch: Batch, points: np.ndarray) -> np.ndarray:
    """Measure each unit's change on its own, as a share of their sum."""
    changed = changed_units(batch, points)
    leader = batch.reference.domain.leader
    rows, columns = np.nonzero(changed & (changed.sum(axis=1, keepdims=True) > 1))
    sizes = np.zeros(points.shape)
    for block in gen_batches(len(rows), 8 * _LEAST_CHUNK_ROWS) if len(rows) else ():
        indices = rows[block]
        single = np.where(
            leader == columns[block, None], points[indices], batch.codes[indices]
        )
        sizes[indices, columns[block]] = distance.measure(
            batch, batch.legalise_projected(single, indices), indices
        )
    sizes = np.where(sizes.any(axis=1, keepdims=True), sizes, changed)
    return sizes / np.maximum(sizes.sum(axis=1, keepdims=True), np.finfo(float).tiny)
