"""Run another package's generator one row at a time, away from the user's global state.

It sees standardised numbers and plain strings, under made-up column names, without gaps
and without the locked columns. Class 1 is "a counterfactual", and 0 is the rest.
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

DECIMALS = 6
_MAX_REFERENCE_ROWS = 2_000
# Charged for even the smallest call, so that endless one-row calls end soon.
_LEAST_COST = 10

# All of that state belongs to the process, so threads must take turns.
_lock = threading.RLock()


class OutOfBudget(Exception):
    """Raised through the other package's code, to end its search."""


class Shim:
    """Translates between codes and the clean table, and meters the model's use."""

    def __init__(self, batch: Batch, row: int, budget: int) -> None:
        reference = batch.reference
        self.batch = batch
        self.row = row
        self.budget = budget
        self.domain = reference.domain
        self.origin = batch.codes[[row]]
        self.free = np.flatnonzero(~self.domain.fixed)
        self.categorical = self.domain.categorical[self.free]
        self.low, self.scale = reference.low[self.free], reference.scale[self.free]
        self.names = [f"c{j}" for j in range(len(self.free))]
        self.numeric = [
            n for n, c in zip(self.names, self.categorical, strict=True) if not c
        ]
        self.numeric.append("pad")  # both packages need a numeric column
        self.own = self._clean(self.origin)
        self.users_config = sklearn.get_config()
        self.flipped = [batch.codes[:0]]
        self.model_error: Exception | None = None

        # Take turns among the classes, so that a rare one is not cut off.
        turn = pd.Series(reference.labels).groupby(reference.labels).cumcount()
        rows = np.argsort(turn.to_numpy(), kind="stable")[:_MAX_REFERENCE_ROWS]
        self.known = {int(hash_rows(self.own, 0)[0]): False}
        if not self.domain.is_open:
            rows = rows[: budget // 4]
        points = self.domain.project(self.origin, reference.codes[rows])
        self.data = self._frame(np.vstack([self.own, self._clean(points)]))
        if self.domain.is_open:
            wanted = batch.flips(reference.labels[rows], row)
            keys = hash_rows(self._clean(points), 0).tolist()
            self.known = dict(zip(keys, wanted.tolist(), strict=True)) | self.known

    def predict(self, X: object) -> np.ndarray:
        """Return 1 for a counterfactual and 0 otherwise, until the budget is spent."""
        clean = self._read(X)
        keys = hash_rows(clean, 0).tolist()
        new = {key: i for i, key in enumerate(keys) if key not in self.known}
        self.budget -= max(len(new), _LEAST_COST)
        if self.budget < 0:
            raise OutOfBudget
        points = self._codes(clean[list(new.values())])
        try:
            with sklearn.config_context(**self.users_config):
                labels = self.batch.ask(points, np.full(len(points), self.row))
        except Exception as error:
            self.model_error = error
            raise
        wanted = self.batch.flips(labels, self.row)
        self.known.update(zip(new, wanted.tolist(), strict=True))
        self.flipped.append(points[wanted])
        return np.array([self.known[key] for key in keys], dtype=int)

    def predict_proba(self, X: object) -> np.ndarray:
        return np.eye(2)[self.predict(X)]

    def to_codes(self, X: object) -> np.ndarray:
        return self._codes(self._read(X))

    def _clean(self, codes: np.ndarray) -> np.ndarray:
        """A missing number becomes -1, one deviation below the least real one."""
        codes = codes[:, self.free]
        numbers = np.round(np.clip((codes - self.low) / self.scale, 0, 1e6), DECIMALS)
        return np.where(self.categorical, codes, np.nan_to_num(numbers, nan=-1))

    def _codes(self, clean: np.ndarray) -> np.ndarray:
        """Turn clean rows back into legal codes."""
        numbers = np.where(
            clean < -0.5, np.nan, np.maximum(clean, 0) * self.scale + self.low
        )
        values = np.where(self.categorical, clean, numbers)
        points = np.repeat(self.origin, len(clean), axis=0)
        points[:, self.free] = np.where(clean == self.own, points[:, self.free], values)
        return self.domain.project(self.origin, points)

    def _frame(self, clean: np.ndarray) -> pd.DataFrame:
        """Return clean rows as the DataFrame that the other package takes."""
        columns = {
            name: pd.Series([f"v{v:.0f}" for v in values], dtype=object) if c else values
            for name, values, c in zip(self.names, clean.T, self.categorical, strict=True)
        }
        return pd.DataFrame(columns).assign(pad=np.arange(len(clean)) % 2 * 1e-3)

    def _read(self, X: object) -> np.ndarray:
        """Undo `_frame`."""
        cells = np.array(X[self.names] if isinstance(X, pd.DataFrame) else X, dtype=object)
        clean = np.empty((len(cells), len(self.names)))
        for j, categorical in enumerate(self.categorical):
            clean[:, j] = (
                [float(v[1:]) for v in cells[:, j]] if categorical else cells[:, j]
            )
        return np.round(clean, DECIMALS)


class Adapter(BaseExplainer, metaclass=ABCMeta):
    """Holds nothing of the other package, so that it can be pickled and sent."""

    _package: str
    _extra: str
    _chunk_rows = 2

    @abstractmethod
    def _run(self, shim: Shim, seed: int) -> Any:
        """Return the package's counterfactuals for the first row of `shim.data`."""

    def _check_params(self) -> None:
        self._require_package()

    def _require_package(self) -> None:
        with isolated():
            import_extra(self._package, self._extra)

    def _propose(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        self._require_package()  # a saved explainer may be loaded where it is missing
        rows = batch.open_rows
        found = [self._propose_row(batch, row) for row in rows]
        counts = np.array([len(points) for points in found], dtype=np.intp)
        return np.vstack([batch.codes[:0], *found]), np.repeat(rows, counts)

    def _propose_row(self, batch: Batch, row: int) -> np.ndarray:
        """Run the other package on one row, and return its closest candidates as codes."""
        n_rechecked = min(self.n_counterfactuals, self._budget - 1)
        shim = Shim(batch, row, self._budget - 1 - n_rechecked)
        seed = int(batch.hashes[row]) % 2**32
        try:
            with isolated(seed):
                result = self._run(shim, seed)
            points = shim.to_codes(result) if len(result) else batch.codes[:0]
        except OutOfBudget:
            points = np.vstack(shim.flipped)
        except Exception as error:
            # Both packages raise all sorts where they find nothing. Such a row is
            # reported as a failed search; only the model's own error ends the batch.
            if shim.model_error is not None:
                raise shim.model_error from shim.model_error.__cause__
            batch.search_errors[row] = repr(error)[:300]
            points = batch.codes[:0]
        points = np.unique(points, axis=0)
        source = np.full(len(points), row)
        return points[closest_by_gower(batch, points, source, n_rechecked)]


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
        saved = random.getstate(), np.random.get_state(), root.handlers, root.level
        try:
            warnings.simplefilter("ignore")
            root.handlers = [logging.NullHandler()]
            random.seed(seed)
            np.random.seed(seed)
            yield
        finally:
            random.setstate(saved[0])
            np.random.set_state(saved[1])
            root.handlers = saved[2]
            root.setLevel(saved[3])
