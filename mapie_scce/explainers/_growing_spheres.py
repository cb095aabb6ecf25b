"""Growing Spheres, on all rows of a batch at once.

`points` are changed rows as *codes*, one float per cell, of shape (n_points, n_columns).
`source` gives the position in the batch of the row that each was made from. A *shell* is
the space between an inner and an outer radius around a row, and an *enemy* is a point that
gets another label than its row. `domain.project` rounds points to values that the columns
can hold, and undoes the changes that a constraint forbids.
"""

from collections.abc import Callable, Hashable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.utils import check_scalar

from .._imitation._batch import Batch
from .._table._encoded import differs
from .._table._hashing import uniform
from .._utils._arrays import least_per_group
from .._utils._types import ColumnNames, ColumnWords, Linked, Seed, Table
from ._base import BaseExplainer

_GROWTH = 1.5  # the ratio of a shell's outer radius to its inner one
_MAX_HALVINGS = 8
_MAX_SPARSIFYING_STEPS = 64


class GrowingSpheres(BaseExplainer):
    """Sample ever larger shells around a row, then undo the needless changes.

    The method of Laugel et al. (2018). Numbers are standardised. A category or a gap
    changes, to the value of a random reference row, where its coordinate exceeds 1/2.

    Parameters
    ----------
    n_counterfactuals : int, default=4
        The most counterfactuals to return for a row.
    n_samples : int, default=100
        The rows sampled in each shell.
    radius : float, default=0.5
        The first radius, in standard deviations. It is halved while the ball holds
        another label, and otherwise grows by half until a shell does.
    immutable : list of column names, default=None
        Columns that no made-up row may change. Use positions for an array.
    bounds : dict, default=None
        The values that a column may change to: `(low, high)` for numbers and dates,
        with None for an open end, or a list of categories.
    max_queries : int, default=2000
        The most rows that the model is asked about, per row explained.
    random_state : int, RandomState or None, default=None
        Read once, at fit. Later randomness comes from that seed and a row's values.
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
    BoundarySearch : The default, at far fewer queries.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce.explainers import GrowingSpheres
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> search = GrowingSpheres(1, random_state=0).fit(lambda X: X[:, 0] > 0, X)
    >>> search.generate([[-0.5, 0.0]]).labels.tolist()
    [True]
    """

    def __init__(
        self,
        n_counterfactuals: int = 4,
        *,
        n_samples: int = 100,
        radius: float = 0.5,
        immutable: ColumnNames = None,
        bounds: Mapping[Hashable, Any] | None = None,
        max_queries: int = 2_000,
        random_state: Seed = None,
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
        self.n_samples = n_samples
        self.radius = radius

    def _check_params(self) -> None:
        check_scalar(self.n_samples, "n_samples", Integral, min_val=1)
        check_scalar(self.radius, "radius", Real, min_val=0, include_boundaries="neither")
        # The row's own label, a check of each counterfactual, and one shell.
        least = 1 + self.n_counterfactuals + self.n_samples
        check_scalar(self.max_queries, "max_queries", Integral, min_val=least)

    @property
    def _chunk_rows(self) -> int:
        """How many rows to search at once, so that their samples hold about 2**20 cells."""
        cells_per_row = self.n_samples * self._n_columns
        return int(np.clip(2**20 // cells_per_row, 1, 1024))

    def _propose(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's nearest enemies, with needless changes undone, and `source`."""
        count = self.n_counterfactuals
        # Keep back a query for the row's own label, and one to verify each counterfactual.
        search_budget = self.max_queries - 1 - count
        # A step of `_sparsify` costs up to `count` queries. Those steps get at most half of
        # what is left after one shell, and the shells get the rest.
        affordable_steps = (search_budget - self.n_samples) // (2 * count)
        n_steps = min(self._n_columns, _MAX_SPARSIFYING_STEPS, affordable_steps)
        n_shells = (search_budget - n_steps * count) // self.n_samples
        points, source = self._find_enemies(batch, n_shells)
        return self._sparsify(batch, points, source, n_steps), source

    def _find_enemies(self, batch: Batch, n_shells: int) -> tuple[np.ndarray, np.ndarray]:
        """Sample up to `n_shells` shells a row. Return the nearest enemies and `source`.

        A row starts with a ball, whose inner radius is 0. While the ball holds an enemy, it
        is halved, up to `_MAX_HALVINGS` times, and the row is done at the first ball with
        none. If the first ball holds none, shells grow outward until one does.
        """
        # The positions of the rows that are still under search: at first, all that lack the
        # target label. The next three arrays have an entry for each.
        active = batch.open_rows
        inner = np.zeros(len(active))
        outer = np.full(len(active), float(self.radius))
        ever_had_enemy = np.zeros(len(active), dtype=bool)
        # Triples of (points, source, radii). The first is empty, and gives the shapes.
        found = [(batch.codes[:0], active[:0], inner[:0])]
        for shell in range(n_shells):
            if not len(active):
                break
            source = np.repeat(active, self.n_samples)
            points, radii = self._sample(batch, active, inner, outer, shell)
            is_enemy = batch.gets_other_label(points, source)
            found.append((points[is_enemy], source[is_enemy], radii[is_enemy]))
            shell_has_enemy = is_enemy.reshape(len(active), -1).any(axis=1)
            ever_had_enemy = ever_had_enemy | shell_has_enemy
            is_ball = inner == 0
            shrinks = shell_has_enemy & is_ball & (shell < _MAX_HALVINGS)
            grows = ~ever_had_enemy
            # Next comes a ball of half the radius, or the shell just outside this one.
            inner = np.where(shell_has_enemy, 0, outer)
            outer = outer * np.where(shell_has_enemy, 0.5, _GROWTH)
            goes_on = shrinks | grows
            active = active[goes_on]
            inner = inner[goes_on]
            outer = outer[goes_on]
            ever_had_enemy = ever_had_enemy[goes_on]
        points, source, radii = map(np.concatenate, zip(*found, strict=True))
        kept = least_per_group(radii, source, self.n_counterfactuals)
        return points[kept], source[kept]

    def _sample(
        self,
        batch: Batch,
        rows: np.ndarray,
        inner: np.ndarray,
        outer: np.ndarray,
        shell: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `n_samples` random points in the shell of each row, and their radii.

        `rows` are positions in the batch, and `inner` and `outer` have a radius for each.
        `shell` numbers the round, so that each round has draws of its own.
        """
        reference = self.reference_
        n_columns = self._n_columns
        # The draws come from a hash of the row, so other rows cannot affect them. A point
        # takes one for each column, one for its radius, and one to pick a reference row.
        draws = uniform(
            batch.hashes[rows], stream=shell, size=self.n_samples * (n_columns + 2)
        )
        draws = draws.reshape(-1, n_columns + 2)
        column_draws = draws[:, :n_columns]
        radius_draws = draws[:, n_columns]
        donor_draws = draws[:, n_columns + 1]

        inner_by_point = np.repeat(inner, self.n_samples)
        outer_by_point = np.repeat(outer, self.n_samples)
        radii = inner_by_point + (outer_by_point - inner_by_point) * radius_draws
        # `ndtri` turns uniform draws into normal ones, whose direction is uniform. Fixed
        # columns get no step. Each vector of steps is then scaled to its radius.
        steps = ndtri(column_draws) * ~reference.domain.fixed
        steps *= (radii / np.linalg.norm(steps, axis=1))[:, None]
        origin = np.repeat(batch.codes[rows], self.n_samples, axis=0)
        # Steps are in standard deviations. A number stays in the range of the reference
        # rows, widened to hold the row itself.
        moved = np.clip(
            origin + steps * reference.scale,
            np.fmin(reference.low, origin),
            np.fmax(reference.high, origin),
        )

        # Categories, linked columns and missing or infinite values cannot move by degrees.
        # Where the step exceeds 1/2, they take the value of the donor, a reference row.
        must_jump = (
            reference.domain.categorical | reference.domain.linked | ~np.isfinite(origin)
        )
        donor_indices = (donor_draws * len(reference.codes)).astype(np.intp)
        jumped = np.where(np.abs(steps) > 0.5, reference.codes[donor_indices], origin)
        points = np.where(must_jump, jumped, moved)
        return reference.domain.project(origin, points), radii

    def _sparsify(
        self,
        batch: Batch,
        points: np.ndarray,
        source: np.ndarray,
        n_steps: int,
    ) -> np.ndarray:
        """Undo each point's changes, the smallest first, wherever it stays an enemy.

        The columns are tried in `n_steps` groups, at one query per point and group.
        `points` is altered in place, and returned.
        """
        if not n_steps:
            return points
        origin = batch.codes[source]
        reference = self.reference_
        # Sizes are in standard deviations. A category or a missing value counts as 1.
        with np.errstate(invalid="ignore"):
            sizes = np.nan_to_num(np.abs(points - origin) / reference.scale, nan=1)
        sizes = np.where(reference.domain.categorical, 1, sizes)
        order = np.argsort(sizes, axis=1, kind="stable")
        # `columns` is (n_points, group size), since each point has its own order.
        for columns in np.array_split(order, n_steps, axis=1):
            trial = points.copy()
            original_values = np.take_along_axis(origin, columns, axis=1)
            np.put_along_axis(trial, columns, original_values, axis=1)
            trial = reference.domain.project(origin, trial)
            # Ask only about the points in which something was undone.
            altered = np.flatnonzero(differs(trial, points).any(axis=1))
            is_still_enemy = batch.gets_other_label(trial[altered], source[altered])
            kept = altered[is_still_enemy]
            points[kept] = trial[kept]
        return points
