"""Run another package's generator one row at a time, away from the user's global state.

The package sees standardised numbers and plain strings, under made-up column names, without
missing values and without the columns that may not change. Class 1 is "a counterfactual",
and 0 is the rest. A row takes three forms here:

- *Codes* are the library's own: one float per cell, with a category as its position among
  the column's levels, and NaN for a missing value. A *point* is a changed row, as codes.
- A *clean* row has only the `free` columns, which may change. Its numbers are counted in
  standard deviations above the column's least value, and a missing cell is -1.
- The *frame* is the DataFrame of clean rows that the package gets. Its columns are "c0",
  "c1", ..., and its categories are "v0", "v1", ...

`domain.project(origin, points)` makes points *legal*: it rounds them to values that the
columns can hold, and undoes the changes from `origin` that a constraint forbids.
"""

import contextlib
import io
import logging
import random
import threading
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import sklearn

from .._imitation._batch import Batch
from .._table._hashing import hash_rows
from .._utils._checks import import_extra
from ._base import BaseExplainer
from ._distances import closest_by_gower

DECIMALS = 6  # of the numbers in a clean row
_MAX_REFERENCE_ROWS = 2_000
# The queries charged for even the smallest call, so that endless one-row calls end soon.
_LEAST_COST = 10

# `isolated` changes state that belongs to the whole process, so threads must take turns.
_lock = threading.RLock()


class OutOfBudget(Exception):
    """Raised through the other package's code, to end its search."""


class Shim:
    """Stands in for the model and its data, while the package explains one row.

    It translates between codes and the frame, and counts queries against the budget.
    """

    def __init__(self, batch: Batch, row: int, budget: int) -> None:
        """Prepare for the row at position `row` of the batch, with `budget` queries.

        `data` becomes the frame that the package learns from: that row first, and then
        legal versions of reference rows.
        """
        reference = batch.reference
        self.batch = batch
        self.row = row
        self.budget = budget
        self.domain = reference.domain
        self.origin = batch.codes[[row]]
        self.free = np.flatnonzero(~self.domain.fixed)
        self.categorical = self.domain.categorical[self.free]
        self.low = reference.low[self.free]
        self.scale = reference.scale[self.free]  # standard deviations
        self.names = [f"c{j}" for j in range(len(self.free))]
        self.numeric = [
            name
            for name, is_categorical in zip(self.names, self.categorical, strict=True)
            if not is_categorical
        ]
        self.numeric.append("pad")  # both packages need a numeric column
        self.own = self._clean(self.origin)  # the row to explain, as a clean row
        self.users_config = sklearn.get_config()
        self.flipped = [batch.codes[:0]]  # the counterfactuals met so far, as codes
        self.model_error: Exception | None = None

        # Take turns among the classes, so that a rare one is not cut off.
        rank_in_class = pd.Series(reference.labels).groupby(reference.labels).cumcount()
        indices = np.argsort(rank_in_class.to_numpy(), kind="stable")[:_MAX_REFERENCE_ROWS]
        # By the hash of a clean row: whether that row is a counterfactual.
        own_key = int(hash_rows(self.own, seed=0)[0])
        self.known = {own_key: False}
        # If the domain `is_open`, the row may become any reference row, whose label is
        # known from fit. Otherwise `project` alters those rows, and each may cost a query,
        # so they get at most a quarter of the budget.
        if not self.domain.is_open:
            indices = indices[: budget // 4]
        points = self.domain.project(self.origin, reference.codes[indices])
        self.data = self._frame(np.vstack([self.own, self._clean(points)]))
        if self.domain.is_open:
            is_counterfactual = batch.flips(reference.labels[indices], row)
            keys = hash_rows(self._clean(points), seed=0).tolist()
            known_from_fit = dict(zip(keys, is_counterfactual.tolist(), strict=True))
            self.known = known_from_fit | self.known  # the row's own entry wins

    def predict(self, X: object) -> np.ndarray:
        """Return 1 for each row that is a counterfactual, and 0 for the others.

        The model is asked only about rows that are not `known` yet. Raise `OutOfBudget` if
        those would exceed the budget.
        """
        clean = self._read(X)
        keys = hash_rows(clean, seed=0).tolist()
        # One position in X for each distinct row that is not known yet.
        position_by_new_key = {k: i for i, k in enumerate(keys) if k not in self.known}
        self.budget -= max(len(position_by_new_key), _LEAST_COST)
        if self.budget < 0:
            raise OutOfBudget
        new_rows = clean[list(position_by_new_key.values())]
        points = self._codes(new_rows)
        try:
            # The model runs under the user's settings, and not those of `isolated`.
            with sklearn.config_context(**self.users_config):
                labels = self.batch.ask(points, np.full(len(points), self.row))
        except Exception as error:
            # Kept so that `Adapter` can tell the model's errors from the package's own.
            self.model_error = error
            raise
        is_counterfactual = self.batch.flips(labels, self.row)
        self.known.update(zip(position_by_new_key, is_counterfactual.tolist(), strict=True))
        self.flipped.append(points[is_counterfactual])
        return np.array([self.known[key] for key in keys], dtype=int)

    def predict_proba(self, X: object) -> np.ndarray:
        """Return `predict` as probabilities of 0 and 1, of shape (n_rows, 2)."""
        return np.eye(2)[self.predict(X)]

    def to_codes(self, X: object) -> np.ndarray:
        """Return the package's rows as legal codes."""
        return self._codes(self._read(X))

    def _clean(self, codes: np.ndarray) -> np.ndarray:
        """Return codes as clean rows, of shape (n_rows, n_free_columns).

        A missing number becomes -1, which is one standard deviation below the least real
        one.
        """
        codes = codes[:, self.free]
        standardised = (codes - self.low) / self.scale
        # The limits keep negative numbers for missing cells, and make infinities finite.
        numbers = np.round(np.clip(standardised, 0, 1e6), DECIMALS)
        return np.where(self.categorical, codes, np.nan_to_num(numbers, nan=-1))

    def _codes(self, clean: np.ndarray) -> np.ndarray:
        """Turn clean rows back into legal codes."""
        # A number that is nearer to -1 than to 0 stands for a missing one.
        is_missing = clean < -0.5
        in_own_units = np.maximum(clean, 0) * self.scale + self.low
        numbers = np.where(is_missing, np.nan, in_own_units)
        values = np.where(self.categorical, clean, numbers)
        points = np.repeat(self.origin, len(clean), axis=0)
        # `_clean` rounds, so a cell that the package left alone keeps its exact code.
        is_unchanged = clean == self.own  # `own` is the explained row, as a clean row
        points[:, self.free] = np.where(is_unchanged, points[:, self.free], values)
        return self.domain.project(self.origin, points)

    def _frame(self, clean: np.ndarray) -> pd.DataFrame:
        """Return clean rows as the DataFrame that the other package takes."""
        columns: dict[str, Any] = {}
        for name, values, is_categorical in zip(
            self.names, clean.T, self.categorical, strict=True
        ):
            if is_categorical:
                columns[name] = pd.Series([f"v{v:.0f}" for v in values], dtype=object)
            else:
                columns[name] = values
        # DiCE and LORE need a numeric column, so add one that `_read` drops again. Its
        # values mean nothing, and only keep it from being constant.
        pad = np.arange(len(clean)) % 2 * 1e-3
        return pd.DataFrame(columns).assign(pad=pad)

    def _read(self, X: object) -> np.ndarray:
        """Undo `_frame`: return the package's DataFrame or array as clean rows."""
        table = X[self.names] if isinstance(X, pd.DataFrame) else X
        cells = np.array(table, dtype=object)
        clean = np.empty((len(cells), len(self.names)))
        for j, is_categorical in enumerate(self.categorical):
            if is_categorical:  # "v3" becomes 3
                clean[:, j] = [float(v[1:]) for v in cells[:, j]]
            else:
                clean[:, j] = cells[:, j]
        return np.round(clean, DECIMALS)


class Adapter(BaseExplainer, metaclass=ABCMeta):
    """Base of the explainers that run another package.

    It keeps no object of that package, so that it can be pickled and sent to workers.
    """

    _package: str  # the module to import
    _extra: str  # the pip extra that installs it
    _chunk_rows = 2

    @abstractmethod
    def _run(self, shim: Shim, seed: int) -> Any:
        """Return the package's counterfactuals for the first row of `shim.data`."""

    def _check_params(self) -> None:
        self._require_package()

    def _require_package(self) -> None:
        """Import the package in silence, or raise an error that says how to install it."""
        with isolated():
            import_extra(self._package, self._extra)

    def _propose(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return candidates as codes, and the position in the batch of the row of each."""
        self._require_package()  # a saved explainer may be loaded where it is missing
        rows = batch.open_rows  # the positions of those without the target label yet
        points_by_row = [self._propose_row(batch, row) for row in rows]
        counts = np.array([len(points) for points in points_by_row], dtype=np.intp)
        no_points = batch.codes[:0]  # gives `vstack` a shape, even with no rows
        return np.vstack([no_points, *points_by_row]), np.repeat(rows, counts)

    def _propose_row(self, batch: Batch, row: int) -> np.ndarray:
        """Run the other package on one row, and return its closest candidates as codes."""
        # Keep back one query for the row's own label, and one to verify each candidate.
        max_candidates = min(self.n_counterfactuals, self._budget - 1)
        shim = Shim(batch, row, budget=self._budget - 1 - max_candidates)
        seed = int(batch.hashes[row]) % 2**32  # the range that `np.random.seed` takes
        try:
            with isolated(seed):
                result = self._run(shim, seed)
            points = shim.to_codes(result) if len(result) else batch.codes[:0]
        except OutOfBudget:
            # Make do with the counterfactuals that the package has asked about so far.
            points = np.vstack(shim.flipped)
        except Exception as error:
            # DiCE and LORE raise errors of many types where they find nothing. Such a row
            # is reported as a failed search; only the model's own error ends the batch.
            if shim.model_error is not None:
                raise shim.model_error from shim.model_error.__cause__
            batch.search_errors[row] = repr(error)[:300]
            points = batch.codes[:0]
        points = np.unique(points, axis=0)
        source = np.full(len(points), row)
        return points[closest_by_gower(batch, points, source, max_candidates)]


@contextlib.contextmanager
def isolated(seed: int = 0) -> Iterator[None]:
    """Seed the global generators and silence everything, then put it all back."""
    root = logging.getLogger()
    sink = io.StringIO()
    with (
        _lock,
        sklearn.config_context(transform_output="default", enable_metadata_routing=False),
        warnings.catch_warnings(),
        contextlib.redirect_stdout(sink),
        contextlib.redirect_stderr(sink),
    ):
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        handlers = root.handlers
        level = root.level
        try:
            warnings.simplefilter("ignore")
            root.handlers = [logging.NullHandler()]
            random.seed(seed)
            np.random.seed(seed)
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            root.handlers = handlers
            root.setLevel(level)
