"""The default search."""

import math
from collections.abc import Callable, Hashable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from .._imitation._batch import Batch
from .._imitation._student import Student
from .._imitation._view import view_of
from .._utils._arrays import match_device, on_device, positions_within_groups, to_numpy
from .._utils._types import ColumnNames, ColumnWords, Device, Linked, Seed, Table
from ._base import BaseExplainer, Found
from ._paths import Bisection, plan_paths

# A path's queries by default: where the student guides it to a known end, and elsewhere.
_GUIDED_QUERIES = 4.5
_PLAIN_QUERIES = 9
_LEAST_GUIDED_BUDGET = 19


class BoundarySearch(BaseExplainer):
    """Walk toward rows of another label, one column at a time, and bisect.

    It asks only for labels, in a few large batches. `fit` labels the reference rows
    and 16 mixtures of them per row, from 3,000 to 21,600, to learn which changes matter.
    Two paths of a row can end in the same counterfactual.

    Parameters
    ----------
    n_counterfactuals : int, default=4
        The paths per row.
    immutable : list of column names, default=None
        Columns that no made-up row may change. Use positions for an array.
    bounds : dict, default=None
        The values that a column may change to: `(low, high)` for numbers and dates,
        with None for an open end, or a list of categories.
    max_queries : int, default=None
        The most rows that the model is asked about, per row explained. By default 19
        for up to four paths, and about twice that under constraints other than `linked`.
    device : str, default=None
        A torch device, such as "cuda", to search on. With a torch module as the model
        and numeric columns, the made-up rows stay there. By default, numpy.
    random_state : int, RandomState or None, default=None
        Read once, at fit.
    fit_queries : int, default=None
        The most rows that `fit` asks the model about, real and made up; at least 100.
        Real rows come first.
    linked : "auto", list of lists of column names, or None, default="auto"
        Groups of columns that only take, together, the values of some reference row,
        and count as one change. "auto" finds one-hot sets and columns that determine
        others, a list adds to those, and None turns it off.
    derived : dict, default=None
        `{column: function of the table}`, recomputed in this order after each change.
    direction : dict, default=None
        `{column: "up" or "down"}`: the only way in which a column may move.
    valid : callable, default=None
        From a table to booleans. The model gets no made-up row that fails it.

    See Also
    --------
    GrowingSpheres : A search that relies on no student.

    Notes
    -----
    With a `device`, these limits follow from torch's documentation and from the code:

    - `fit` runs on the CPU. `accept` does the full search of `decide`, and constraints such
      as `immutable` take part of the search to the host.
    - TF32 and autocast can change labels near the boundary, and so scores. Keep the
      settings of `fit`.
    - The search uses float64, which Apple's MPS lacks. It also uses `cumsum`, which can
      raise on CUDA under `torch.use_deterministic_algorithms`. With `device=None` only the
      module runs on the device.
    - To load a file where there is no GPU, save it after `with_model(None)`, from a search
      with `device=None`.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce.explainers import BoundarySearch
    >>> X = np.random.default_rng(0).integers(100, size=(200, 2))
    >>> search = BoundarySearch(1, random_state=0).fit(lambda X: X[:, 0] > 30.5, X)
    >>> search.generate([[20, 50]]).rows.tolist()
    [[31, 50]]
    """

    def __init__(
        self,
        n_counterfactuals: int = 4,
        *,
        immutable: ColumnNames = None,
        bounds: Mapping[Hashable, Any] | None = None,
        max_queries: int | None = None,
        device: Device = None,
        random_state: Seed = None,
        fit_queries: int | None = None,
        linked: Linked = "auto",
        derived: Mapping[Hashable, Callable[[Table], ArrayLike]] | None = None,
        direction: ColumnWords = None,
        valid: Callable[[Table], ArrayLike] | None = None,
    ) -> None:
        super().__init__(
            n_counterfactuals,
            immutable=immutable,
            bounds=bounds,
            max_queries=max_queries,
            random_state=random_state,
            linked=linked,
            derived=derived,
            direction=direction,
            valid=valid,
        )
        self.device = device
        self.fit_queries = fit_queries

    def _check_params(self) -> None:
        least = 1 + 2 * self.n_counterfactuals
        check_scalar(self._budget, "max_queries", Integral, min_val=least)
        if self.fit_queries is not None:
            check_scalar(self.fit_queries, "fit_queries", Integral, min_val=100)
        on_device(np.zeros(1), self.device)

    def _prepare(self, batch: Batch) -> None:
        self._student = Student(batch, batch.reference.budget - batch.reference.n_queries)

    @property
    def _fit_budget(self) -> float:
        return self.fit_queries or np.inf

    @property
    def _budget(self) -> int:
        if self.max_queries is not None:
            return self.max_queries
        if not self._is_guided:
            return 1 + _PLAIN_QUERIES * self.n_counterfactuals
        return max(
            1 + math.ceil(_GUIDED_QUERIES * self.n_counterfactuals), _LEAST_GUIDED_BUDGET
        )

    @property
    def _is_guided(self) -> bool:
        """Whether the student's estimate guides the bisection, so that fewer steps do."""
        return (
            self._student is not None
            and self._student.trees is not None
            and not self.reference_.domain.is_constrained
        )

    @property
    def _chunk_rows(self) -> int:
        assert self._student is not None
        cells = (
            self.n_counterfactuals * self._n_columns + self._student.slots.n_numeric_slots
        )
        room, most = (2**21, 8192) if self.device is None else (2**25, 131_072)
        # Each model call has a cost per column, so wide tables get more room.
        return max(min(room // cells, most), min(4 * room // cells, 2048), 8)

    def _search(self, batch: Batch) -> Found:
        search = self._start_paths(batch)
        points = search.run()
        labels = to_numpy(batch.ask(points, search.source))
        points = to_numpy(points)
        source = to_numpy(search.source)
        points = batch.legalise_projected(points, source)
        valid = batch.flips(labels, source)
        # Each of these points has flipped the model before, if only at fit.
        unstable = np.bincount(source[~valid], minlength=len(batch.codes)) > 0
        return Found(points[valid], source[valid], labels[valid], unstable)

    def _start_paths(self, batch: Batch) -> Bisection:
        """Lay each row's paths toward the nearest anchors of its rival class."""
        assert self._student is not None
        view = view_of(self._student, batch, self.device)
        anchors = view.neighbours
        count = self.n_counterfactuals
        if count != anchors.shape[1]:
            anchors = view.nearest_anchors(view.rivals, count)
        rows = match_device(batch.open_rows, view.rows)
        source = match_device(np.repeat(batch.open_rows, count), view.rows)
        anchors = view.xp.reshape(anchors[rows], (-1,))
        quota, extra = divmod(self._budget - 1, count)
        # One query is kept for the end of a path, in case no point before it flips.
        steps = view.xp.full_like(source, quota - 1)
        known = batch.reference.domain.is_open
        is_guided = self._is_guided
        if is_guided:
            steps += positions_within_groups(source) < extra
        return plan_paths(
            batch,
            view,
            batch.gets_other_label,
            source,
            anchors,
            steps,
            ends_are_known=known,
            is_guided=is_guided,
        )
