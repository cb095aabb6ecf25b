"""Rows under search, and the questions asked about their variants.

Rows are held as *codes*: one float per cell, where a category is the position of its level
and a missing cell is NaN. A *point* is a made-up variant of a row, also as codes. `points`
is (n_points, n_columns), and `source`, of shape (n_points,), is the index in the batch of
the row that each point varies. That row supplies what codes do not hold, such as the values
of protected columns. With `source=None`, the first row does.

The *reference* is the sample of rows from fit, with the model. Its *domain* holds the
constraints on made-up rows, and a point that meets them is *legal*. A *query* is one row
put to the model.
"""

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
    """A cache of the model's answers, by a 64-bit hash of the row."""

    def __init__(self, keys: np.ndarray, answers: np.ndarray) -> None:
        first = ~pd.Index(keys).duplicated()
        self.keys = keys[first]
        self.answers = answers[first]

    def recall(
        self, keys: np.ndarray, ask: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return each key's answer, and store those that were not known yet.

        `ask` is called at most once. It gets the position in `keys` of the first copy of
        each new key, and returns an answer for each.
        """
        n_known = len(self.keys)
        index, distinct = pd.factorize(np.concatenate([self.keys, keys]))
        index = index[n_known:]
        if len(distinct) > n_known:
            # Keys are numbered as they first appear, so a new one raises the maximum.
            highest = np.maximum.accumulate(np.append(n_known - 1, index))
            first_of_new = np.flatnonzero(np.diff(highest))
            answers = ask(first_of_new)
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
        """Return a batch through which to ask about any mixture of reference rows.

        A mixture takes its protected values from its `source` row, so with protected
        columns the batch holds every reference row. Otherwise one row is enough, and the
        labels of the others are only put in the cache.
        """
        if reference.schema.protected_names:
            rows = table_from_codes(reference.schema, reference.true_codes)
            return cls(reference, rows, predictions=reference.classes[reference.labels])
        row = table_from_codes(reference.schema, reference.codes[:1])
        batch = cls(reference, row, predictions=reference.classes[reference.labels[:1]])
        batch.remember(
            reference.codes, source=None, predictions=reference.classes[reference.labels]
        )
        return batch

    def probe_source(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the `source` for mixtures made from the reference rows at these indices.

        It is for a batch from `for_probing`. Without protected columns, that batch has only
        one row, and the source is None.
        """
        return rows if self.reference.schema.protected_names else None

    def aimed_at(self, target: int) -> "Batch":
        """Return the same rows with another target, without asking the model again."""
        other = copy.copy(self)
        other.target = target
        other.view = None
        return other

    def take(self, rows: np.ndarray) -> "Batch":
        """Return the rows at these indices, with the cached answers if those apply."""
        other = Batch(
            self.reference,
            take_rows(self.encoded.table, rows),
            self.target,
            self.predictions[rows],
        )
        # The cache's keys can be shared only if no key depends on its source row.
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
        """Which of the `classes` are real labels, and not a reply such as "error"."""
        reference = self.reference
        return ~invalid_labels(reference.model, self.classes, reference.valid_classes)

    def flips(self, labels: Array, source: Array) -> Array:
        """Say which labels make a counterfactual of their `source` row.

        Such a label is valid, differs from the row's own, and is the target if there is
        one. Both arrays are (n_points,), and `labels` are positions in `classes`.
        """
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
        """Return the points after the user's `derived` and `valid` functions.

        `rows` holds the codes from which each point was made, in the shape of `points`. The
        derived columns are recomputed. A point is replaced by its row if `valid` refuses
        it, or if a derived column would have to take a value that it may not.
        """
        schema = self.reference.schema
        domain = self.reference.domain
        if not (domain.has_functions and len(points)):
            return points
        points = points.copy()
        valid = np.ones(len(points), dtype=bool)
        for j, function in domain.derived.items():
            before, after = (
                derive(schema, j, function, self._decode(codes, source))
                for codes in (rows, points)
            )
            # Where its inputs have not moved, a row keeps its own value, however rounded.
            moved = differs(before, after)
            # A category needs a known level, and an unknown one has a negative code. A
            # column on a grid, such as one of integers, needs a finite value.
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
                low=-np.inf,
                high=np.inf,
            )
            points[:, j] = np.where(moved & fits, after, rows[:, j])
        if domain.valid is not None:
            valid &= ask_valid(domain.valid, self._decode(points, source))
        return np.where(valid[:, None], points, rows)

    def remember(self, points: np.ndarray, source: Array, predictions: np.ndarray) -> None:
        """Put the model's known predictions for these points in the cache."""
        labels = self._positions(predictions)
        # Where `recall` would ask the model, it looks the labels up instead.
        self._memory.recall(self._keys(points, source), ask=labels.take)

    def find_unstable(
        self, points: np.ndarray, source: np.ndarray, labels: np.ndarray | None = None
    ) -> np.ndarray:
        """Ask about a few counterfactuals again, and mark the rows whose answer changes.

        The cache is not used. An answer has changed if it differs from the point's entry in
        `labels`, or without `labels`, if the point is no longer a counterfactual. The
        result has a boolean per row of the batch.
        """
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
        """The cache of labels, which starts with those of the batch's own rows."""
        return Memory(self._keys(self.codes, np.arange(len(self.codes))), self.labels)

    @cached_property
    def _salts(self) -> np.ndarray:
        """A number per row, which is added to the cache keys of that row's variants.

        Two points with equal codes can reach the model as different rows, since each takes
        from its source row what codes do not hold: the protected values, and the last
        digits of an integer too large for a float. They must not share a cached answer. The
        salt is 0 where there is nothing of that kind.
        """
        inexact = (np.abs(self.codes) >= 2**53).any(axis=1)
        protected_values = self.encoded.true_codes[:, self.reference.schema.protected]
        by_protected_values = hash_rows(protected_values, seed=0)
        unique_per_row = mix(np.arange(len(inexact)))
        return np.where(inexact, unique_per_row, by_protected_values)

    def _keys(self, points: np.ndarray, source: np.ndarray | None) -> np.ndarray:
        """Return the key of each point in the cache."""
        return quick_hash(points) + self._salts[0 if source is None else source]

    def _ask_tensor(self, points: Array, source: Array) -> Array:
        """As `ask`, for points in a torch tensor. The labels come back on their device.

        If the model takes tensors and the codes need no decoding, the points stay on the
        device, and the cache is not used. Otherwise they go through numpy.
        """
        reference = self.reference
        domain = reference.domain
        if takes_tensors(reference.model) and not (
            domain.categorical.any()
            or domain.has_functions
            or reference.schema.protected_names
        ):
            # Codes have their own order of columns, and the model expects the table's.
            table_order = np.argsort(reference.schema.places).tolist()
            rows = points[:, table_order]
            with made_up_rows(reference.model):
                distinct_labels, index = ask_on_device(reference.model, rows)
            return match_device(self._positions(distinct_labels), points)[index]
        return match_device(self.ask(to_numpy(points), to_numpy(source)), points)

    def _decode(self, points: np.ndarray, source: np.ndarray | None) -> Table:
        """Return codes as a table that the model takes."""
        return self.encoded.decode(
            points, np.zeros(len(points), int) if source is None else source
        )

    def _query(self, ask: Any, points: np.ndarray, source: np.ndarray | None) -> np.ndarray:
        """Return `ask(model, table)` for the points. If it fails, say they were made up.

        An outage, such as a lost connection, keeps its own type of error. Any other error
        may be due to the rows, so the user is told how to constrain them.
        """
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
            is_http_error = status_of(error) is not None
            description = (
                describe(error)
                if is_http_error
                else without_secrets(f"{type(error).__name__}: {error}")
            )
            raise RuntimeError(
                "The model failed on made-up rows, which the counterfactual search "
                f"builds by mixing real ones: {description}\n"
                "If it refuses some values or combinations, constrain the search: "
                "confidence=CounterfactualDistance(BoundarySearch(immutable=[...], "
                "bounds={...}, valid=function))."
            ) from error

    def _positions(self, labels: np.ndarray) -> np.ndarray:
        """Return each label's position in `classes`, which grows for a new one."""
        if len(self.classes) == 2:  # a shortcut for the usual case
            is_second = labels == self.classes[1]
            if np.all(labels[~is_second] == self.classes[0]):
                return is_second.astype(np.intp)
        # A missing reply gets the index -1, which picks the None appended below.
        index, distinct = pd.factorize(labels)
        known = self.classes.tolist()
        found = distinct.tolist()
        if -1 in index:
            found.append(None)
        new = [label for label in found if label not in known]
        if new:
            self.classes = join_labels([self.classes, np.array(new, labels.dtype)])
        return np.array([(known + new).index(label) for label in found])[index]


def warn_of_blind_spots(batch: Batch) -> int:
    """Warn if the model depends on a column of identifiers, which no search changes.

    Each such column is tested by giving reference rows another row's value, and counting
    the labels that change. `batch` comes from `Batch.for_probing`. Return an upper limit on
    the queries that this took.
    """
    reference = batch.reference
    columns = np.flatnonzero(reference.domain.identifiers & ~reference.domain.locked)
    if not (len(columns) and reference.is_stable):
        return 0
    max_queries = min(
        _MAX_ROWS, reference.budget // 10, reference.budget - reference.n_queries
    )
    n_rows = int(min(_ROWS_PER_COLUMN, max_queries // len(columns)))
    rows = reference.codes[:n_rows]
    labels = reference.labels[:n_rows]
    for j in columns if n_rows else ():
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
    """Warn if the model reads the time of day, or the day of the week, in a column.

    The search treats a time as a plain quantity, and would miss such a cycle. To test for
    one, we move times by a part of the cycle, and then by a whole week. A model that reads
    a quantity changes more labels for the longer move. One that reads the cycle changes
    more for the shorter move.

    `batch` comes from `Batch.for_probing`. Return an upper limit on the queries taken.
    """
    reference = batch.reference
    schema = batch.reference.schema
    max_queries = min(
        _MAX_ROWS, reference.budget / 4, reference.budget - reference.n_queries
    )
    n_rows = int(np.clip(max_queries // 3, 1, _ROWS_PER_CYCLE))
    rows = reference.codes[:n_rows]
    labels = reference.labels[:n_rows]
    source = batch.probe_source(np.arange(len(rows)))

    def n_changed(column: int, hours: Any) -> int:
        """Count the labels that change when the column is later by so many hours."""
        points = rows.copy()
        # The code of a time counts ticks, and `schema.ticks` is their microseconds.
        points[:, column] += hours * _HOUR / schema.ticks[column]
        points = batch.apply_functions(rows, reference.domain.project(rows, points), source)
        return int(np.sum(batch.ask(points, source) != labels))

    n_queries = 0
    is_time = np.isin(schema.kinds, ("date", "datetime")) & ~reference.domain.fixed
    columns = np.flatnonzero(is_time).tolist()
    for j, (words, step, length) in itertools.product(columns, _CYCLES):
        # Skip a column that is too coarse for this cycle, or a test beyond the budget.
        if schema.ticks[j] > step * _HOUR or n_queries + 2 * len(rows) > max_queries:
            continue
        n_queries += len(rows)
        # Each row moves by 1 to 23 hours, or by 1 to 6 days.
        steps = 1 + np.arange(len(rows)) % (length // step - 1)
        n_within = n_changed(j, steps * step)
        if n_within < _LEAST_CHANGED:
            continue
        n_queries += len(rows)
        if n_within >= _LEAST_CHANGED * (1 + n_changed(j, _WEEK)):
            warn(
                f"The model reads the {words} in the column {schema.names[j]!r}: another "
                f"one changes {n_within / len(rows):.0%} of the labels. The search knows "
                "only earlier and later, so the confidence misses that, and a reason may "
                f"move the date for no cause. Give the model the {words} as a column."
            )
    return n_queries
