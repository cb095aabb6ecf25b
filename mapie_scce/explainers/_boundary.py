"""The default search."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from .._arrays import like, on_device, to_numpy
from .._reference import Batch
from ..distances._learned import localise
from ..distances._student import Student
from ._base import BaseExplainer
from ._bisection import Bisection
from ._path_ends import find_ends
from ._result import Found

_DEFAULT_STEPS = 8
_MAX_SMALL_MOVES = 32


class BoundarySearch(BaseExplainer):
    """Walk toward rows of another label, one column at a time, and bisect.

    It asks only for labels, in a few large batches. `fit` labels the reference rows
    and about 22,000 mixtures of them, to learn which changes matter. Two paths of a
    row can end in the same counterfactual.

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
        The most rows that the model is asked about, per row explained. By default
        `1 + 9 * n_counterfactuals`: the row, then 8 steps and a recheck per path.
    device : str, default=None
        A torch device, such as "cuda", to search on. With a torch module as the model
        and numeric columns, the made-up rows stay there. By default, numpy.
    random_state : int, RandomState or None, default=None
        Read once, at fit.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).integers(100, size=(200, 2))
    >>> search = BoundarySearch(1, random_state=0).fit(lambda X: X[:, 0] > 30.5, X)
    >>> search.generate([[20, 50]]).rows.tolist()
    [[31, 50]]
    """

    def __init__(
        self,
        n_counterfactuals: int = 4,
        *,
        immutable: Iterable[Hashable] | None = None,
        bounds: Mapping[Hashable, Any] | None = None,
        max_queries: int | None = None,
        device: Any = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            n_counterfactuals,
            immutable=immutable,
            bounds=bounds,
            max_queries=max_queries,
            random_state=random_state,
        )
        self.device = device

    def _check_params(self) -> None:
        least = 1 + 2 * self.n_counterfactuals
        check_scalar(self._budget, "max_queries", Integral, min_val=least)
        on_device(np.zeros(1), self.device)

    def _prepare(self, batch: Batch) -> None:
        self._student = Student(batch)

    @property
    def _budget(self) -> int:
        if self.max_queries is None:
            return 1 + (_DEFAULT_STEPS + 1) * self.n_counterfactuals
        return self.max_queries

    @property
    def _chunk_rows(self) -> int:
        cells = (
            self.n_counterfactuals * self._n_columns + self._student.slots.n_numeric_slots
        )
        room, most = (2**21, 8192) if self.device is None else (2**25, 131_072)
        # Each model call has a cost per column, so wide tables get more room.
        return max(min(room // cells, most), min(4 * room // cells, 2048), 8)

    def _search(self, batch: Batch) -> Found:
        search = self._start(batch)
        points = search.run()
        labels = to_numpy(batch.ask(points, search.source))
        points, source = to_numpy(points), to_numpy(search.source)
        valid = batch.flips(labels, source)
        # Each of these points has flipped the model before.
        unstable = np.bincount(source[~valid], minlength=len(batch.codes)) > 0
        return Found(points[valid], source[valid], labels[valid], unstable)

    def _start(self, batch: Batch) -> Bisection:
        local = localise(self._student, batch, self.device)
        anchors, count = local.neighbours, self.n_counterfactuals
        if count != anchors.shape[1]:
            anchors = local.nearest_anchors(local.rivals, count)
        rows = like(batch.open_rows, local.rows)
        source = like(np.repeat(batch.open_rows, count), local.rows)
        anchors = local.xp.reshape(anchors[rows], (-1,))

        def judge(points: Any, source: Any) -> Any:
            return batch.flips(batch.ask(points, source), source)

        n_steps = (self._budget - 1) // count - 1
        known = not batch.reference.domain.is_constrained
        return plan(batch, local, judge, source, anchors, n_steps, ends_are_known=known)


def plan(
    batch: Batch,
    local: Any,
    judge: Callable[[Any, Any], Any],
    source: Any,
    anchors: Any,
    n_steps: int,
    *,
    ends_are_known: bool,
) -> Bisection:
    """Lay a path from each `source` row to its anchor, and drop those that lead nowhere."""
    steps_left = local.xp.full_like(source, n_steps)
    if ends_are_known:
        ends, cells = local.student.anchors[anchors], local.anchor_cells(anchors)
    else:
        n_attempts = max(n_steps // 2, 1)
        ends, reached, spent = find_ends(batch, local, judge, source, anchors, n_attempts)
        source, anchors, ends = source[reached], anchors[reached], ends[reached]
        steps_left, cells = (steps_left - spent)[reached], local.slots.locate(ends)
    costs, gains = local.costs(ends, source, cells), local.gains(cells, source, anchors)
    priorities = _priorities(local.xp, source, costs, gains)
    return Bisection(
        local, batch.reference.domain, judge, source, ends, costs, priorities, steps_left
    )


def _priorities(xp: Any, source: Any, costs: Any, gains: Any) -> Any:
    """Order the moves of each path. A row's paths take turns among three orders.

    Largest gain first gives short reasons. Smallest first does not overshoot at a
    tree's steps, and suits models that average many columns. Best value for cost
    follows a curved boundary.
    """
    turn = (like(np.arange(source.shape[0]), source) - xp.searchsorted(source, source))[
        :, None
    ]
    # Only among the best moves: on a wide table, the idle ones would swamp the distance.
    least = 0.0
    if gains.shape[1] > _MAX_SMALL_MOVES:
        least = xp.clip(xp.sort(gains, axis=1)[:, -_MAX_SMALL_MOVES - 1, None], 0.0, None)
    smallest_first = xp.where(gains > least, 1 / (1 + xp.abs(gains)), gains - least)
    best_value = xp.where(turn % 4 == 2, gains / (costs + 0.02), gains)
    return xp.where(turn % 2 == 1, smallest_first, best_value)
