"""Run another package's generator one row at a time, away from the user's global state."""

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
import sklearn

from .._reference._batch import Batch
from .._utils._checks import import_extra
from ..distances._measures import closest_by_gower
from ._base import BaseExplainer
from ._shim import OutOfBudget, Shim

# All of that state belongs to the process, so threads must take turns.
_lock = threading.RLock()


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
    root, sink = logging.getLogger(), io.StringIO()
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
