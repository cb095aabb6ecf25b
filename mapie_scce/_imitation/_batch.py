"""Rows under search, and the questions asked about their variants."""

import copy
import itertools
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._table._containers import take_rows
from .._table._encoded import Encoded, differs, table_from_codes
from .._table._hashing import hash_rows, mix, quick_hash
from .._utils._arrays import match_device, to_numpy
from .._utils._checks import add_note, warn
from .._utils._labels import join_labels
from .._utils._types import Array, Table
from ..models._clients import describe, status_of, without_secrets
from ..models._query import (
    ask_labels,
    ask_on_device,
    ask_probabilities,
    invalid_labels,
    is_outage,
    takes_tensors,
)
from ..models._real_rows import made_up_rows
from ._domain import ask_valid, derive, snap
from ._reference import Reference

ANY_OTHER = -1
_RECHECK_STEP = 16  # at most one variant in so many is asked about again
_MAX_RECHECKS = 32  # each recheck is a query

_ROWS_PER_COLUMN = 200  # likely to show a column that sways 1% of the rows
_MAX_ROWS = 2_000  # over all columns, since each row is a query
_LEAST_CHANGED = 3
_HOUR = 3_600e6  # microseconds
_WEEK = 168  # hours
# A cycle of time: its words, and in hours its step and its length.
_CYCLES = [("time of day", 1, 24), ("day of the week", 24, _WEEK)]
_ROWS_PER_CYCLE = 100


class Memory:
    """Answers by 64-bit key."""

    def __init__(self, keys: np.ndarray, answers: np.ndarray) -> None:
        first = ~pd.Index(keys).duplicated()
        self.keys = keys[first]
        self.answers = answers[first]

    def recall(
        self, keys: np.ndarray, ask: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return each key's answer. `ask` gets the positions of those that are new."""
        n_known = len(self.keys)
        index, distinct = pd.factorize(np.concatenate([self.keys, keys]))
        index = index[n_known:]
        if len(distinct) > n_known:
            # Keys are numbered as they first appear, so a new one raises the maximum.
            highest = np.maximum.accumulate(np.append(n_known - 1, index))
            answers = ask(np.flatnonzero(np.diff(highest)))
            self.keys, self.answers = distinct, np.concatenate([self.answers, answers])
        return self.answers[index]


class Batch:
    """Aligned rows as `codes`, with the model's `predictions` for them.

    `labels` are positions in `classes`, which is the reference's list followed by any
    label that first appears in this batch. `target` is the class to reach.
    """

    def __init__(
        self,
        reference: Reference,
        X: Table,
        target: int = ANY_OTHER,
        predictions: np.ndarray | None = None,
    ) -> None:
        self.reference = reference
        self.target = target
        self.encoded = Encoded(reference.schema, X)
        self.codes = self.encoded.codes
        self.classes = reference.classes
        self.view: Any = None  # the student's, once `view_of` has made it
        if predictions is None:
            table = self.encoded.decode(self.codes, np.arange(len(self.codes)))
            predictions = ask_labels(reference.model, reference.schema.as_given(table))
        self.predictions, self.labels = predictions, self._positions(predictions)

    @classmethod
    def for_probing(cls, reference: Reference) -> "Batch":
        """Return a batch through which to ask about any mixture of reference rows."""
        if reference.schema.protected_names:  # each mixture needs those of its own row
            rows = table_from_codes(reference.schema, reference.true_codes)
            return cls(reference, rows, predictions=reference.classes[reference.labels])
        row = table_from_codes(reference.schema, reference.codes[:1])
        batch = cls(reference, row, predictions=reference.classes[reference.labels[:1]])
        batch.remember(reference.codes, None, reference.classes[reference.labels])
        return batch

    def probe_source(self, rows: np.ndarray) -> np.ndarray | None:
        """In a batch `for_probing`, return the `source` for mixtures of these rows."""
        return rows if self.reference.schema.protected_names else None

    def aimed_at(self, target: int) -> "Batch":
        """Return the same rows with another target, without asking the model again."""
        other = copy.copy(self)
        other.target = target
        other.view = None
        return other

    def take(self, rows: np.ndarray) -> "Batch":
        """Return some of the rows. What the model has said is remembered."""
        other = Batch(
            self.reference,
            take_rows(self.encoded.table, rows),
            self.target,
            self.predictions[rows],
        )
        if not self._salts.any():
            vars(other).update(
                classes=self.classes,
                labels=self.labels[rows],
                _memory=copy.copy(self._memory),
            )
        return other

    @property
    def open_rows(self) -> np.ndarray:
        """The rows to search from: those that do not have the target label already."""
        return np.flatnonzero(self.labels != self.target)

    @property
    def is_valid(self) -> np.ndarray:
        """Which of the `classes` are labels, and no error of the model."""
        reference = self.reference
        return ~invalid_labels(reference.model, self.classes, reference.valid_classes)

    def flips(self, labels: Array, source: Array) -> Array:
        """Say which labels make a counterfactual of their `source` row."""
        flipped = labels != match_device(self.labels, labels)[source]
        is_valid = self.is_valid
        if not is_valid.all():
            flipped = flipped & match_device(is_valid, labels)[labels]
        return flipped if self.target == ANY_OTHER else flipped & (labels == self.target)

    @cached_property
    def search_errors(self) -> np.ndarray:
        """For each row, what another package's search has raised, or None."""
        return np.full(len(self.codes), None)

    @cached_property
    def hashes(self) -> np.ndarray:
        """A hash of each row, from which all its randomness comes."""
        return hash_rows(self.codes, self.reference.seed)

    def gets_other_label(self, points: Array, source: Array) -> Array:
        """Ask the model, and say which points are counterfactuals of their rows."""
        return self.flips(self.ask(points, source), source)

    def ask(self, points: Array, source: Array = None) -> Array:
        """Return the labels of made-up rows; `source` is the row that each one varies.

        The model is not asked about a row of this batch, or about a variant, twice.
        """
        if not len(points):
            return match_device(np.zeros(0, dtype=np.intp), points)
        if not isinstance(points, np.ndarray):
            return self._ask_tensor(points, source)
        points = self.legalise_projected(points, source)

        def ask_new(new: np.ndarray) -> np.ndarray:
            sources = None if source is None else source[new]
            return self._positions(self._query(ask_labels, points[new], sources))

        return self._memory.recall(self._keys(points, source), ask_new)

    def legalise(self, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Return the nearest legal variants of the `source` rows, or else those rows."""
        rows = self.codes[source]
        return self.apply_functions(
            rows, self.reference.domain.project(rows, points), source
        )

    def legalise_projected(
        self, points: np.ndarray, source: np.ndarray | None
    ) -> np.ndarray:
        """As `legalise`, for points that the domain's `project` would leave as they are."""
        if source is None or not self.reference.domain.has_functions:
            return points
        return self.apply_functions(self.codes[source], points, source)

    def apply_functions(
        self, rows: np.ndarray, points: np.ndarray, source: np.ndarray | None
    ) -> np.ndarray:
        """Recompute the derived columns, and put its row in place of each invalid point."""
        schema = self.reference.schema
        domain = self.reference.domain
        if not (domain.has_functions and len(points)):
            return points
        points, valid = points.copy(), np.ones(len(points), dtype=bool)
        for j, function in domain.derived.items():
            before, after = (
                derive(schema, j, function, self._decode(codes, source))
                for codes in (rows, points)
            )
            # Where its inputs have not moved, a row keeps its own value, however rounded.
            moved = differs(before, after)
            fits = (
                after >= 0
                if domain.categorical[j]
                else np.isfinite(after) | (domain.grid[j] == 0)
            )
            valid &= ~moved | (fits & ~domain.locked[j])
            after = snap(
                after,
                domain.grid[j : j + 1],
                domain.single_precision[j : j + 1],
                -np.inf,
                np.inf,
            )
            points[:, j] = np.where(moved & fits, after, rows[:, j])
        if domain.valid is not None:
            valid &= ask_valid(domain.valid, self._decode(points, source))
        return np.where(valid[:, None], points, rows)

    def remember(self, points: np.ndarray, source: Array, predictions: np.ndarray) -> None:
        """Note labels that the model has given already."""
        labels = self._positions(predictions)
        self._memory.recall(self._keys(points, source), labels.take)

    def find_unstable(
        self, points: np.ndarray, source: np.ndarray, labels: np.ndarray | None = None
    ) -> np.ndarray:
        """Ask about a few counterfactuals again, and mark the rows whose answer changes."""
        step = max(_RECHECK_STEP, len(points) // _MAX_RECHECKS)
        again = np.arange(step - 1, len(points), step)
        if len(again):
            answers = self._positions(self._query(ask_labels, points[again], source[again]))
            again = again[
                ~self.flips(answers, source[again])
                if labels is None
                else answers != labels[again]
            ]
        return np.bincount(source[again], minlength=len(self.codes)) > 0

    def ask_probabilities(
        self, points: np.ndarray, source: np.ndarray | None = None
    ) -> np.ndarray:
        return self._query(
            ask_probabilities, self.legalise_projected(points, source), source
        )

    @cached_property
    def _memory(self) -> Memory:
        return Memory(self._keys(self.codes, np.arange(len(self.codes))), self.labels)

    @cached_property
    def _salts(self) -> np.ndarray:
        """Set apart the variants of rows that differ in what codes do not hold.

        That is the last digits of a huge number, and the protected columns.
        """
        inexact = (np.abs(self.codes) >= 2**53).any(axis=1)
        hidden = hash_rows(self.encoded.true_codes[:, self.reference.schema.protected], 0)
        return np.where(inexact, mix(np.arange(len(inexact))), hidden)

    def _keys(self, points: np.ndarray, source: np.ndarray | None) -> np.ndarray:
        return quick_hash(points) + self._salts[0 if source is None else source]

    def _ask_tensor(self, points: Array, source: Array) -> Array:
        """With a torch model, only the distinct labels visit the host."""
        reference = self.reference
        domain = reference.domain
        if takes_tensors(reference.model) and not (
            domain.categorical.any()
            or domain.has_functions
            or reference.schema.protected_names
        ):
            rows = points[:, np.argsort(reference.schema.places).tolist()]
            with made_up_rows(reference.model):
                found, index = ask_on_device(reference.model, rows)
            return match_device(self._positions(found), points)[index]
        return match_device(self.ask(to_numpy(points), to_numpy(source)), points)

    def _decode(self, points: np.ndarray, source: np.ndarray | None) -> Table:
        """Return codes as a table that the model takes."""
        return self.encoded.decode(
            points, np.zeros(len(points), int) if source is None else source
        )

    def _query(self, ask: Any, points: np.ndarray, source: np.ndarray | None) -> np.ndarray:
        """Ask the model about made-up rows. If it fails, say that they were made up."""
        table = self.reference.schema.as_given(self._decode(points, source))
        try:
            with made_up_rows(self.reference.model):
                return ask(self.reference.model, table)
        except Exception as error:
            if is_outage(error, self.reference.model):
                add_note(
                    error, "Raised while mapie_scce asked the model about made-up rows."
                )
                raise
            is_clients = status_of(error) is not None
            told = (
                describe(error)
                if is_clients
                else without_secrets(f"{type(error).__name__}: {error}")
            )
            raise RuntimeError(
                "The model failed on made-up rows, which the counterfactual search "
                f"builds by mixing real ones: {told}\n"
                "If it refuses some values or combinations, constrain the search: "
                "confidence=CounterfactualDistance(BoundarySearch(immutable=[...], "
                "bounds={...}, valid=function))."
            ) from error

    def _positions(self, labels: np.ndarray) -> np.ndarray:
        """Return each label's position in `classes`, which grows for a new one."""
        if len(self.classes) == 2:
            second = labels == self.classes[1]
            if np.all(labels[~second] == self.classes[0]):
                return second.astype(np.intp)
        index, distinct = pd.factorize(labels)  # a missing reply is -1, and so the last
        known = self.classes.tolist()
        found = distinct.tolist()
        if -1 in index:
            found.append(None)
        new = [label for label in found if label not in known]
        if new:
            self.classes = join_labels([self.classes, np.array(new, labels.dtype)])
        return np.array([(known + new).index(label) for label in found])[index]


def warn_of_blind_spots(batch: Batch) -> int:
    """Exchange each identifier among real rows. Return the most queries that this took."""
    reference = batch.reference
    columns = np.flatnonzero(reference.domain.identifiers & ~reference.domain.locked)
    if not (len(columns) and reference.is_stable):
        return 0
    most = min(_MAX_ROWS, reference.budget // 10, reference.budget - reference.n_queries)
    size = int(min(_ROWS_PER_COLUMN, most // len(columns)))
    rows = reference.codes[:size]
    labels = reference.labels[:size]
    for j in columns if size else ():
        points = rows.copy()
        points[:, j] = np.roll(rows[:, j], 1)
        source = batch.probe_source(np.arange(len(rows)))
        changed = batch.ask(batch.apply_functions(rows, points, source), source) != labels
        if changed.sum() >= _LEAST_CHANGED:
            warn(
                f"The model depends on the column {reference.schema.names[j]!r}: another "
                f"row's value changes {changed.mean():.0%} of the labels. It holds "
                "identifiers or free text, which the search leaves alone, so the "
                "confidence cannot see that part of the model. Give the model features "
                "made from it instead, or list the values to try in the explainer's bounds."
            )
    return len(rows) * len(columns)


def warn_of_cycles(batch: Batch) -> int:
    """Move each time within its day or week. Return the most queries that this took.

    The student takes a time for a quantity. For a model that does too, a move by a whole
    week changes more labels than a shorter one.
    """
    reference = batch.reference
    schema = batch.reference.schema
    most = min(_MAX_ROWS, reference.budget / 4, reference.budget - reference.n_queries)
    size = int(np.clip(most // 3, 1, _ROWS_PER_CYCLE))
    rows = reference.codes[:size]
    labels = reference.labels[:size]
    source = batch.probe_source(np.arange(len(rows)))

    def n_changed(column: int, hours: Any) -> int:
        points = rows.copy()
        points[:, column] += hours * _HOUR / schema.ticks[column]
        points = batch.apply_functions(rows, reference.domain.project(rows, points), source)
        return int(np.sum(batch.ask(points, source) != labels))

    n_queries = 0
    is_time = np.isin(schema.kinds, ("date", "datetime")) & ~reference.domain.fixed
    columns = np.flatnonzero(is_time).tolist()
    for j, (words, step, length) in itertools.product(columns, _CYCLES):
        if schema.ticks[j] > step * _HOUR or n_queries + 2 * len(rows) > most:
            continue
        n_queries += len(rows)
        steps = 1 + np.arange(len(rows)) % (length // step - 1)
        within = n_changed(j, steps * step)
        if within < _LEAST_CHANGED:
            continue
        n_queries += len(rows)
        if within >= _LEAST_CHANGED * (1 + n_changed(j, _WEEK)):
            warn(
                f"The model reads the {words} in the column {schema.names[j]!r}: another "
                f"one changes {within / len(rows):.0%} of the labels. The search knows "
                "only earlier and later, so the confidence misses that, and a reason may "
                f"move the date for no cause. Give the model the {words} as a column."
            )
    return n_queries
