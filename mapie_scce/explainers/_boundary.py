"""The default search.

The *student* is a small imitation of the model, trained at fit. It stores *anchors*, which
are points of each class. A *path* leads from a row to an anchor of its *rival* class: the
target, or else the likeliest other class. Bisection finds where along the path the label
changes. `source` gives the position in the batch of each path's row. A *query* is one row
put to the model.
"""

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

# The default queries per path, with and without the student's estimate as a guide.
_GUIDED_QUERIES = 4.5
_PLAIN_QUERIES = 9
# Per row. It is what four guided paths get, so fewer paths get more queries each.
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
        and numeric columns, the made-up rows stay there. The module's answers are then
        not remembered, so each path may ask one query beyond `max_queries`. By default,
        numpy.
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
        # The row's own label, and for each path one step and a check of its result.
        least = 1 + 2 * self.n_counterfactuals
        check_scalar(self._budget, "max_queries", Integral, min_val=least)
        if self.fit_queries is not None:
            check_scalar(self.fit_queries, "fit_queries", Integral, min_val=100)
        # Fail now if torch or the device is not available.
        on_device(np.zeros(1), self.device)

    def _prepare(self, batch: Batch) -> None:
        """Train the student, with what is left of the queries for the fit."""
        queries_left = batch.reference.budget - batch.reference.n_queries
        self._student = Student(batch, budget=queries_left)

    @property
    def _fit_budget(self) -> float:
        return self.fit_queries or np.inf

    @property
    def _budget(self) -> int:
        """The most queries per row: one for its own label, and the rest for its paths."""
        if self.max_queries is not None:
            return self.max_queries
        if not self._is_guided:
            return 1 + _PLAIN_QUERIES * self.n_counterfactuals
        for_paths = math.ceil(_GUIDED_QUERIES * self.n_counterfactuals)
        return max(1 + for_paths, _LEAST_GUIDED_BUDGET)

    @property
    def _is_guided(self) -> bool:
        """Whether the student's estimate lets a path make do with fewer queries.

        Only a student that has boosted `trees` estimates a row's distance to another label.
        Under constraints a path needs the larger budget anyway, to find an end first.
        """
        return (
            self._student is not None
            and self._student.trees is not None
            and not self.reference_.domain.is_constrained
        )

    @property
    def _chunk_rows(self) -> int:
        """How many rows to search at once, so that memory stays bounded."""
        assert self._student is not None
        # A row holds a point per path, and a cost per entry of the student's numeric
        # tables.
        cells_per_row = (
            self.n_counterfactuals * self._n_columns + self._student.slots.n_numeric_slots
        )
        if self.device is None:
            max_cells, max_rows = 2**21, 8192
        else:  # a GPU gains from larger chunks
            max_cells, max_rows = 2**25, 131_072
        n_rows = min(max_cells // cells_per_row, max_rows)
        # Each model call has an overhead per column. So that a wide table does not take
        # many small calls, it may use four times the memory, for up to 2048 rows.
        n_rows_if_wide = min(4 * max_cells // cells_per_row, 2048)
        return max(n_rows, n_rows_if_wide, 8)

    def _search(self, batch: Batch) -> Found:
        """Bisect every path, and return the points that the model confirms to flip."""
        search = self._start_paths(batch)
        points = search.run()
        labels = to_numpy(batch.ask(points, search.source))
        points = to_numpy(points)
        source = to_numpy(search.source)
        # `ask` has applied the user's `derived` and `valid` functions to a copy. Do the
        # same here, to get the points that the model saw.
        points = batch.legalise_projected(points, source)
        is_counterfactual = batch.flips(labels, source)
        # Each of these points has had another label than its row before, if only at fit.
        # Where one no longer has, the model has contradicted itself.
        n_contradictions = np.bincount(
            source[~is_counterfactual], minlength=len(batch.codes)
        )
        return Found(
            points[is_counterfactual],
            source[is_counterfactual],
            labels[is_counterfactual],
            unstable=n_contradictions > 0,
        )

    def _start_paths(self, batch: Batch) -> Bisection:
        """Lay each row's paths toward the nearest anchors of its rival class."""
        assert self._student is not None
        # The view is what the student makes of each row: its rival, and what changes cost.
        view = view_of(self._student, batch, self.device)
        # The view has found some anchors per row already. Reuse them if the count is right.
        anchors_by_row = view.neighbours
        paths_per_row = self.n_counterfactuals
        if paths_per_row != anchors_by_row.shape[1]:
            anchors_by_row = view.nearest_anchors(view.rivals, paths_per_row)
        # The open rows are those that do not have the target label yet. `match_device` puts
        # an array on the device of the search.
        open_rows = match_device(batch.open_rows, view.rows)
        source = match_device(np.repeat(batch.open_rows, paths_per_row), view.rows)
        anchors = view.xp.reshape(anchors_by_row[open_rows], (-1,))  # one per path
        # One query of the budget went to the row's own label.
        queries_per_path, n_left_over = divmod(self._budget - 1, paths_per_row)
        # One query is kept for the end of a path, in case no point before it flips.
        steps = view.xp.full_like(source, queries_per_path - 1)
        # `is_open` says that there are no constraints, and no columns of identifiers. A row
        # may then become any anchor, whose label is known from fit.
        ends_are_known = batch.reference.domain.is_open
        is_guided = self._is_guided
        if is_guided:
            # Each row's first paths get one of the queries that are left over.
            steps += positions_within_groups(source) < n_left_over
        return plan_paths(
            batch,
            view,
            judge=batch.gets_other_label,
            source=source,
            anchors=anchors,
            steps_left=steps,
            ends_are_known=ends_are_known,
            is_guided=is_guided,
        )
