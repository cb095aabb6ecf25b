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

ANY_OTHER = -1  # as a target: any class but the one that the row has
_RECHECK_STEP = 16  # at most one variant in so many is asked about again
_MAX_RECHECKS = 32  # each recheck is a query
_EXACT_BELOW = 2**53  # a float holds every integer below this exactly

# For the two tests that warn of what a search cannot see.
_ROWS_PER_COLUMN = 200  # likely to show a column that sways 1% of the rows
_MAX_TEST_QUERIES = 2_000  # of one test, over all columns
_LEAST_CHANGED = 3  # labels, for a warning
_MICROSECONDS_PER_HOUR = 3_600e6
_HOURS_PER_WEEK = 168
# Each cycle of time: its name, the hours in one step of it, and the hours in all of it.
_CYCLES = [("time of day", 1, 24), ("day of the week", 24, _HOURS_PER_WEEK)]
_ROWS_PER_CYCLE = 100


class Memory:
    """A cache of the model's answers, by a 64-bit hash of the row."""

    def __init__(self, keys: np.ndarray, answers: np.ndarray) -> None:
        is_first_copy = ~pd.Index(keys).duplicated()
        self.keys = keys[is_first_copy]
        self.answers = answers[is_first_copy]

    def recall(
        self, keys: np.ndarray, ask: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return each key's answer, and store those that were not known yet.

        `ask` is called at most once. It gets the position in `keys` of the first copy of
        each new key, and returns an answer for each.
        """
        # Number the keys as they first appear. A stored key so gets its position in the
        # cache, and the new keys get the positions that follow.
        n_stored = len(self.keys)
        all_positions, all_keys = pd.factorize(np.concatenate([self.keys, keys]))
        cache_positions = all_positions[n_stored:]  # one for each of `keys`
        if len(all_keys) > n_stored:
            # The running maximum therefore rises just at the first copy of each new key.
            running_max = np.maximum.accumulate(np.append(n_stored - 1, cache_positions))
            first_copies = np.flatnonzero(np.diff(running_max))
            new_answers = ask(first_copies)
            self.answers = np.concatenate([self.answers, new_answers])
            self.keys = all_keys
        return self.answers[cache_positions]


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
        self.view: Any = None  # a `StudentView` of these rows, which `view_of` caches here
        if predictions is None:
            table = self.encoded.decode(self.codes, np.arange(len(self.codes)))
            predictions = ask_labels(reference.model, reference.schema.as_given(table))
        self.predictions = predictions
        self.labels = self._positions(predictions)

    @classmethod
    def for_probing(cls, reference: Reference) -> "Batch":
        """Return a batch through which to ask about any mixture of reference rows.

        A mixture takes its protected values from its `source` row, so with protected
        columns the batch holds every reference row. Otherwise one row is enough, and the
        labels of the others are only put in the cache.
        """
        predictions = reference.classes[reference.labels]
        if reference.schema.protected_names:
            # `true_codes` has the protected values, where `codes` has 0.
            all_rows = table_from_codes(reference.schema, reference.true_codes)
            return cls(reference, all_rows, predictions=predictions)
        first_row = table_from_codes(reference.schema, reference.codes[:1])
        batch = cls(reference, first_row, predictions=predictions[:1])
        batch.remember(reference.codes, source=None, predictions=predictions)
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
        other.view = None  # the cached one was made for the old target
        return other

    def take(self, rows: np.ndarray) -> "Batch":
        """Return the rows at these indices, with the cached answers if those apply."""
        other = Batch(
            self.reference,
            take_rows(self.encoded.table, rows),
            self.target,
            self.predictions[rows],
        )
        # A salt makes a cache key depend on the source row, and the rows are now numbered
        # anew. So the cache is handed on only if there are no salts. Its answers are
        # positions in `classes`, which must go with it.
        if not self._salts.any():
            vars(other).update(
                classes=self.classes,
                labels=self.labels[rows],
                _memory=copy.copy(self._memory),
            )
        return other

    @property
    def open_rows(self) -> np.ndarray:
        """The indices of the rows to search from: those without the target label."""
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
        # `labels` may be a torch tensor, so our own arrays are moved to its device.
        source_labels = match_device(self.labels, labels)[source]
        flipped = labels != source_labels
        is_valid_class = self.is_valid
        if not is_valid_class.all():
            flipped = flipped & match_device(is_valid_class, labels)[labels]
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

        def ask_new(indices: np.ndarray) -> np.ndarray:
            """Ask about the points at these indices, which the cache does not hold."""
            new_source = None if source is None else source[indices]
            predictions = self._query(ask_labels, points[indices], new_source)
            return self._positions(predictions)

        return self._memory.recall(self._keys(points, source), ask_new)

    def legalise(self, points: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Return the nearest legal point to each point, or its `source` row if none is."""
        rows = self.codes[source]
        # `project` applies every constraint but the user's `derived` and `valid` functions.
        projected = self.reference.domain.project(rows, points)
        return self.apply_functions(rows, projected, source)

    def legalise_projected(
        self, points: np.ndarray, source: np.ndarray | None
    ) -> np.ndarray:
        """As `legalise`, for points that already keep to the locks, bounds and links.

        That leaves only the user's `derived` and `valid` functions to apply. Without a
        `source` there is no row to fall back on, and the points stay as they are.
        """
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
        is_legal = np.ones(len(points), dtype=bool)
        for j, function in domain.derived.items():
            before = derive(schema, j, function, self._decode(rows, source))
            after = derive(schema, j, function, self._decode(points, source))
            # Compare with the recomputed value, since the row's own may have been rounded.
            moved = differs(before, after)
            if domain.categorical[j]:
                can_hold = after >= 0  # an unknown level has a negative code
            else:
                is_continuous = domain.grid[j] == 0  # not integers, cents or the like
                can_hold = np.isfinite(after) | is_continuous
            is_legal &= ~moved | (can_hold & ~domain.locked[j])
            # Round to the column's own precision.
            rounded = snap(
                after,
                domain.grid[j : j + 1],
                domain.single_precision[j : j + 1],
                low=-np.inf,
                high=np.inf,
            )
            points[:, j] = np.where(moved & can_hold, rounded, rows[:, j])
        if domain.valid is not None:
            is_legal &= ask_valid(domain.valid, self._decode(points, source))
        return np.where(is_legal[:, None], points, rows)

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
        sampled = np.arange(step - 1, len(points), step)
        has_changed = np.zeros(len(sampled), dtype=bool)
        if len(sampled):
            predictions = self._query(ask_labels, points[sampled], source[sampled])
            second_labels = self._positions(predictions)
            if labels is None:
                has_changed = ~self.flips(second_labels, source[sampled])
            else:
                has_changed = second_labels != labels[sampled]
        unstable_rows = source[sampled[has_changed]]
        return np.bincount(unstable_rows, minlength=len(self.codes)) > 0

    def ask_probabilities(
        self, points: np.ndarray, source: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the model's class probabilities for the points. They are not cached."""
        legal_points = self.legalise_projected(points, source)
        return self._query(ask_probabilities, legal_points, source)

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
        has_huge_value = (np.abs(self.codes) >= _EXACT_BELOW).any(axis=1)
        protected_values = self.encoded.true_codes[:, self.reference.schema.protected]
        by_protected_values = hash_rows(protected_values, seed=0)
        unique_per_row = mix(np.arange(len(has_huge_value)))  # a hash of the row's index
        return np.where(has_huge_value, unique_per_row, by_protected_values)

    def _keys(self, points: np.ndarray, source: np.ndarray | None) -> np.ndarray:
        """Return each point's cache key: its hash, plus the salt of its source row."""
        source_rows = 0 if source is None else source
        return quick_hash(points) + self._salts[source_rows]

    def _ask_tensor(self, points: Array, source: Array) -> Array:
        """As `ask`, for points in a torch tensor. The labels come back on their device.

        If the model takes tensors and the codes need no decoding, the points stay on the
        device, and the cache is not used. Otherwise they go through numpy.
        """
        reference = self.reference
        domain = reference.domain
        needs_decoding = (
            domain.categorical.any()
            or domain.has_functions
            or reference.schema.protected_names
        )
        if takes_tensors(reference.model) and not needs_decoding:
            # Codes have their own order of columns, and the model expects the table's.
            table_order = np.argsort(reference.schema.places).tolist()
            rows = points[:, table_order]
            with made_up_rows(reference.model):
                # Point i has the prediction `distinct_labels[label_ids[i]]`.
                distinct_labels, label_ids = ask_on_device(reference.model, rows)
            class_positions = match_device(self._positions(distinct_labels), points)
            return class_positions[label_ids]
        labels = self.ask(to_numpy(points), to_numpy(source))
        return match_device(labels, points)

    def _decode(self, points: np.ndarray, source: np.ndarray | None) -> Table:
        """Return codes as a table that the model takes."""
        source_rows = np.zeros(len(points), int) if source is None else source
        return self.encoded.decode(points, source_rows)

    def _query(self, ask: Any, points: np.ndarray, source: np.ndarray | None) -> np.ndarray:
        """Return `ask(model, table)` for the points. If it fails, say they were made up.

        An outage, such as a lost connection, keeps its own type of error. Any other error
        may be due to the rows, so the user is told how to constrain them.
        """
        # `as_given` restores the form that the user passed to fit, such as a list of texts.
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
        """Return each label's position in `self.classes`, as (n_labels,) integers.

        A label that `self.classes` lacks is appended to it. A missing label counts as None.
        """
        # A shortcut for the usual case: two classes, and every label is one of them.
        if len(self.classes) == 2:
            is_second = labels == self.classes[1]
            if np.all(labels[~is_second] == self.classes[0]):
                return is_second.astype(np.intp)

        # Each distinct label is looked up once. Label i is `distinct_labels[label_ids[i]]`.
        label_ids, uniques = pd.factorize(labels)
        distinct_labels = uniques.tolist()
        if -1 in label_ids:
            # pandas gives a missing label the id -1, which as an index picks the last item.
            distinct_labels.append(None)

        old_classes = self.classes.tolist()
        added_classes = [label for label in distinct_labels if label not in old_classes]
        if added_classes:
            # Unlike np.concatenate, this does not turn numbers into text.
            self.classes = join_labels(
                [self.classes, np.array(added_classes, labels.dtype)]
            )
        all_classes = old_classes + added_classes
        position_by_id = np.array([all_classes.index(label) for label in distinct_labels])
        return position_by_id[label_ids]


def warn_of_blind_spots(batch: Batch) -> int:
    """Warn if the model depends on a column of identifiers, which no search changes.

    Each such column is tested by giving reference rows another row's value, and counting
    the labels that change. `batch` comes from `Batch.for_probing`. Return an upper limit on
    the queries that this took.
    """
    reference = batch.reference
    columns = np.flatnonzero(reference.domain.identifiers & ~reference.domain.locked)
    # `is_stable` is False for a random model, whose labels would change in any case.
    if not (len(columns) and reference.is_stable):
        return 0
    # Spend at most a tenth of the fit's budget, and no more than is left of it.
    queries_left = reference.budget - reference.n_queries
    max_queries = min(_MAX_TEST_QUERIES, reference.budget // 10, queries_left)
    n_rows = int(min(_ROWS_PER_COLUMN, max_queries // len(columns)))
    rows = reference.codes[:n_rows]
    labels = reference.labels[:n_rows]
    for j in columns if n_rows else ():
        points = rows.copy()
        points[:, j] = np.roll(rows[:, j], 1)  # each row takes the previous row's value
        source = batch.probe_source(np.arange(len(rows)))
        legal_points = batch.apply_functions(rows, points, source)
        changed = batch.ask(legal_points, source) != labels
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
    # Spend at most a quarter of the fit's budget, and no more than is left of it.
    queries_left = reference.budget - reference.n_queries
    max_queries = min(_MAX_TEST_QUERIES, reference.budget / 4, queries_left)
    # Allow for three queries per row: a move within each cycle, and one by a week.
    n_rows = int(np.clip(max_queries // 3, 1, _ROWS_PER_CYCLE))
    rows = reference.codes[:n_rows]
    labels = reference.labels[:n_rows]
    source = batch.probe_source(np.arange(len(rows)))

    def n_changed(column: int, hours: Any) -> int:
        """Count the labels that change when the column is later by so many hours."""
        points = rows.copy()
        # The code of a time counts ticks, and `schema.ticks` is their microseconds.
        points[:, column] += hours * _MICROSECONDS_PER_HOUR / schema.ticks[column]
        projected = reference.domain.project(rows, points)
        legal_points = batch.apply_functions(rows, projected, source)
        return int(np.sum(batch.ask(legal_points, source) != labels))

    n_queries = 0
    is_time = np.isin(schema.kinds, ("date", "datetime")) & ~reference.domain.fixed
    columns = np.flatnonzero(is_time).tolist()
    for j, (cycle, step_hours, cycle_hours) in itertools.product(columns, _CYCLES):
        is_too_coarse = schema.ticks[j] > step_hours * _MICROSECONDS_PER_HOUR
        is_over_budget = n_queries + 2 * len(rows) > max_queries  # a test has two moves
        if is_too_coarse or is_over_budget:
            continue
        n_queries += len(rows)
        # Each row moves by 1 to 23 hours, or by 1 to 6 days.
        n_steps = 1 + np.arange(len(rows)) % (cycle_hours // step_hours - 1)
        n_by_part = n_changed(j, hours=n_steps * step_hours)
        if n_by_part < _LEAST_CHANGED:
            continue
        n_queries += len(rows)
        n_by_week = n_changed(j, hours=_HOURS_PER_WEEK)
        # Warn only if the shorter move changes several times as many labels.
        if n_by_part >= _LEAST_CHANGED * (1 + n_by_week):
            warn(
                f"The model reads the {cycle} in the column {schema.names[j]!r}: another "
                f"one changes {n_by_part / len(rows):.0%} of the labels. The search knows "
                "only earlier and later, so the confidence misses that, and a reason may "
                f"move the date for no cause. Give the model the {cycle} as a column."
            )
    return n_queries
