"""Reasons for tables: the cells whose change alters a label, or a decision.

Rows are *codes*, one float per cell, and a *point* is a changed row. `source` is the index
of the row that each point varies. A *unit* is a column, or linked columns that change
together, and its *leader* is its first column. A *factor* is a cell's weight for the label,
or if it is negative for a *rival* label. The student, our imitation of the model, estimates
the factors, and the model itself confirms every change.
"""

import contextlib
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
_CHANGES_PER_BLOCK = 1_024  # whose distances are measured at once


class TableSurrogate(Surrogate):
    """A fitted explainer, a distance for its counterfactuals, and any student."""

    def __init__(
        self, explainer: BaseExplainer, distance: Distance, student: Student | None
    ) -> None:
        super().__init__(explainer._schema)
        self.explainer = explainer
        self.student = student
        self.reference = explainer.reference_
        self.distance = distance.using(student)  # only the learned one reads the student
        self.chunking = explainer._chunking
        self.constraints = explainer._constraints

    @classmethod
    def learned(cls, explainer: BaseExplainer) -> "TableSurrogate":
        """Build one with the learned distance, from an explainer that has a student."""
        distance = fit_distance("learned", params=None, reference=explainer.reference_)
        return cls(explainer, distance, explainer._student)

    def classes(self) -> np.ndarray:
        return self.reference.classes

    def replay(self) -> Replay:
        """Return some reference rows and their labels, to check the model by later."""
        reference = self.reference
        margins = self.student.margins(reference.codes) if self.student else None
        predictions = reference.classes[reference.labels]
        # `true_codes` includes the protected values, which the model will need again.
        return Replay.near_boundary(self.schema, reference.true_codes, predictions, margins)

    def find_reasons(self, X: Table, decided: Decided, request: Request) -> Reasons:
        """Find the rows' changes and factors a chunk at a time, and join the results."""
        chunk_rows = np.clip(_CHUNK_CELLS // X.shape[1], _LEAST_CHUNK_ROWS, _MAX_CHUNK_ROWS)
        n_jobs = self.chunking.n_jobs if request.n_jobs is None else request.n_jobs
        # An explainer that trains no student has a stand-in, learned without any query.
        student = self.student or self.explainer._stand_in_student
        parts = map_chunks(
            self._find_in_chunk,
            X,
            decided,
            chunking=self.chunking._replace(rows=int(chunk_rows), n_jobs=n_jobs),
            request=request,
            student=student,
        )
        # Each chunk's variants are still codes. Turn them into the user's type of table.
        points = np.vstack([part.variants for part in parts])
        indices = np.arange(count_rows(X))
        variants = Encoded(self.schema, X).decode_for_user(points, indices)
        return Reasons(
            kind=parts[0].kind,
            changes=[changes for part in parts for changes in part.changes],
            labels=[label for part in parts for label in part.labels],
            factors=[factors for part in parts for factors in part.factors],
            values=np.vstack([part.values for part in parts]),
            weights=np.vstack([part.weights for part in parts]),
            variants=indexed_as(variants, X, indices),
        )

    def _find_in_chunk(
        self, X: Table, decided: Decided, request: Request, student: Student
    ) -> Reasons:
        """Return the changes and the factors of some rows, with the changed rows as codes.

        A column that changes is not also a factor. No change is tried if the model takes
        only real rows.
        """
        lock = positions_of(self.schema, request.lock, "lock")
        classes = np.array(request.classes, dtype=object)
        # A copy of the reference that changes no locked column, and allows only values
        # that are fit to show.
        reference = self.reference.for_reasons(lock, classes)
        batch = Batch(reference, X, predictions=decided.rows.prediction)
        background = reference.codes[:_ROWS_FOR_MEANS]
        describer = Describer(
            batch.encoded, reference.domain.links, request.names or {}, background
        )

        weights, rival_positions = find_factors(
            student, batch.codes, batch.labels, background
        )
        # Turn the rivals' class positions into labels. An invalid class gives None, and so
        # does a position past the classes, which the clip sends to the extra last item.
        label_by_position = np.array([*batch.classes.tolist(), None], dtype=object)
        label_by_position[np.flatnonzero(~batch.is_valid)] = None
        rivals = label_by_position[rival_positions.clip(max=len(batch.classes))]
        # A row may be in review for another cause than the boundary, such as past outcomes.
        # The confidence then knows the factors, and overwrites these two arrays there.
        rows_with_own_factors = put_own_factors(
            weights, rivals, describer, decided, request
        )

        # `points` are the changed rows, and `before` the real ones, rounded for display.
        kind = UNTRIED if takes_real_rows_only(reference.model) else request.kind
        if kind == UNTRIED:
            before = points = batch.codes
        elif kind == "counterfactual":
            before, points = self._change_label(batch, student)
        else:
            before, points = self._change_decision(batch, student, decided, request)
        new_labels = batch.classes[batch.ask(points, source=np.arange(len(points)))]

        # A changed column needs no estimated factor, since the model confirmed the change.
        # That goes for all columns of a changed link, and for derived columns too.
        in_changed_unit = changed_units(batch, points)[:, reference.domain.leader]
        is_changed = differs(batch.codes, points)
        weights[in_changed_unit | is_changed] = 0
        # The text leaves out some factors. The table of factors, from `weights`, has all.
        shown_weights = weights.copy()
        if kind == "counterfactual":
            # Beside a change, a factor that points to a third label would only confuse. It
            # is hidden, unless it is one of the confidence's own.
            may_hide = is_changed.any(axis=1)
            may_hide[rows_with_own_factors] = False
            is_for_third_label = (weights < 0) & (rivals != new_labels[:, None])
            shown_weights[is_for_third_label & may_hide[:, None]] = 0

        shares = _shares(self.distance, batch, points)
        changes = describer.changes(before, points, shares, reference.domain)
        # The columns of the codes have their own order, so go back to the table's.
        table_order = np.argsort(self.schema.places)
        return Reasons(
            kind=kind,
            changes=changes,
            labels=new_labels.tolist(),
            factors=describer.factors(shown_weights, rivals),
            values=describer.values[:, table_order],
            weights=weights[:, table_order],
            variants=points,
        )

    def _change_label(
        self, batch: Batch, student: Student
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows, and variants with another label, both rounded for people.

        A user's own search is respected. If their explainer overrides `generate`, only its
        counterfactuals are shown. If it overrides `propose`, those come first. For all
        other rows, `choose_changes` looks for a change that is easy to read.
        """
        flips = batch.gets_other_label
        points = batch.codes.copy()
        if overrides(self.explainer, "generate"):
            return round_for_people(flips, batch, self._closest_found(batch))
        if overrides(self.explainer, "propose"):
            points = self._closest_found(batch)
        has_label = batch.is_valid[batch.labels]  # False for a reply such as "error"
        has_change = differs(batch.codes, points).any(axis=1)
        remaining = np.flatnonzero(has_label & ~has_change)
        if len(remaining):
            unsolved = batch if len(remaining) == len(points) else batch.take(remaining)
            menu = Menu(batch.reference)  # the values that each column may move to
            points[remaining] = choose_changes(
                unsolved, menu, student, fallback=self._closest_found
            )
        before, points = round_for_people(flips, batch, points)
        # Rounding can enlarge one change, and so make another needless.
        return before, drop_needless(batch, flips, points)

    def _change_decision(
        self, batch: Batch, student: Student, decided: Decided, request: Request
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows, and variants of the rejected ones, both rounded for people.

        For the kind "acceptance" a variant gets an answer, and for "semifactual" it still
        gets none. An accepted row is its own variant.
        """

        def accepts(points: np.ndarray, source: np.ndarray) -> np.ndarray:
            """Say which points would get an answer."""
            legal_points = batch.legalise(points, source)
            table = batch.encoded.decode_for_user(legal_points, source)
            # Each point takes the pandas index of its row.
            return request.accepts(indexed_as(table, batch.encoded.table, source))

        rejected = np.flatnonzero(~decided.columns["accepted"])
        points = find_way_out(
            self.distance, student, batch, accepts, rejected, request.kind
        )
        # A rounded variant must keep the decision that it is meant to show.
        wants_answer = request.kind == "acceptance"
        return round_for_people(
            lambda trial, source: accepts(trial, source) == wants_answer, batch, points
        )

    def _closest_found(self, batch: Batch) -> np.ndarray:
        """Return each row's closest counterfactual from the explainer, or else the row."""
        found = self.explainer._find(batch)  # any number of points per row
        # Reasons have stricter constraints than the explainer, so a point may be altered
        # here, and the model must confirm it again.
        points = batch.legalise(found.points, found.source)
        flips = batch.gets_other_label(points, found.source)
        points = points[flips]
        source = found.source[flips]
        result = batch.codes.copy()
        distances = self.distance.measure(batch, points, source)
        chosen = least_per_group(distances, groups=source, count=1)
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
        """Fit a search that treats `accepts`, the decision to answer, as a binary model.

        `sample` holds the codes of some rows of fit. `predict` gives the answer for a
        changed row, and `model` is only asked whether it takes made-up rows.
        """
        if sample is None:
            raise ValueError(
                "This object is from a release that stored no rows for reasons. Fit it "
                "again."
            )
        self.predict = predict
        # This plain surrogate finds no changes. It stays if no search can be fitted.
        self.surrogate = Surrogate(schema)
        # A "handover" is a change that reverses the decision between an answer and review.
        self.kind = UNTRIED if takes_real_rows_only(model) else "handover"
        if self.kind == UNTRIED:
            return
        explainer = BoundarySearch(
            fit_queries=3 * SAMPLE_SIZE, random_state=0, **constraints._asdict()
        )
        # With one class, all rows are decided alike, and there is no change to find.
        with warnings.catch_warnings(), contextlib.suppress(OneClassError):
            # Warnings about the table were given already, by the user's own call to fit.
            warnings.simplefilter("ignore", UserWarning)
            explainer.fit(accepts, table_from_codes(schema, sample))
            self.surrogate = TableSurrogate.learned(explainer)

    def find_reasons(self, X: Table, decided: Decided, request: Request) -> Reasons:
        """Return the changes that reverse each decision, and the changed rows' answers."""
        # The surrogate imitates the decision, so its labels are True and False.
        assessment = replace(decided.rows, prediction=decided.columns["accepted"])
        reasons = self.surrogate.find_reasons(
            X,
            decided._replace(rows=assessment),
            request._replace(kind="counterfactual", classes=[False, True]),
        )
        if reasons.variants is not None:
            # The user is shown each changed row's answer, in place of True or False.
            answers = self.predict(reasons.variants).tolist()
            reasons = reasons._replace(labels=answers)
        return reasons._replace(kind=self.kind)


def _shares(distance: Distance, batch: Batch, points: np.ndarray) -> np.ndarray:
    """Return each changed unit's share of its row's change, as (n_rows, n_columns).

    The share stands in the unit's leader. Each unit's change is measured by the `distance`
    as if it were the only one. If all measure 0, they share equally.
    """
    changed = changed_units(batch, points)
    leader = batch.reference.domain.leader
    # A lone change needs no measuring, and gets its share of 1 at the end.
    has_several = changed.sum(axis=1, keepdims=True) > 1
    all_rows, all_units = np.nonzero(changed & has_several)  # an entry per change
    sizes = np.zeros(points.shape)
    for block in gen_batches(len(all_rows), _CHANGES_PER_BLOCK) if len(all_rows) else ():
        rows = all_rows[block]
        units = all_units[block]
        in_unit = leader == units[:, None]
        with_one_change = np.where(in_unit, points[rows], batch.codes[rows])
        # This applies the user's `derived` and `valid` functions again.
        legal_points = batch.legalise_projected(with_one_change, rows)
        sizes[rows, units] = distance.measure(batch, legal_points, rows)
    # Where nothing was measured, or all sizes are 0, each change gets the size 1.
    sizes = np.where(sizes.any(axis=1, keepdims=True), sizes, changed)
    totals = np.maximum(sizes.sum(axis=1, keepdims=True), np.finfo(float).tiny)  # never 0
    return sizes / totals
