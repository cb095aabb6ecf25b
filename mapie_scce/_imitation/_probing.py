"""Label made-up rows, from which the student learns what real rows cannot show.

The student is our imitation of the model, and a *probe* is a made-up row that the model
labels for it. Rows are *codes*, one float per cell, and labels are class positions. The
*reference* rows are the real ones, from fit. Linked columns, such as a one-hot set, change
together, and `domain.leader` maps each column to the first one of its link.
"""

from typing import NamedTuple

import numpy as np

from ._batch import Batch
from ._domain import Domain

_MAX_PROBES = 21_600  # each probe is a query
_LEAST_PROBES = 3_000  # a small table needs made-up rows the most
_PROBES_PER_ROW = 16  # between those two limits
_MAX_PROBES_PER_ROW = 72  # a cap for tiny tables, even below `_LEAST_PROBES`
_MAX_CELLS = 3_600_000  # in all probes together, which caps a wide table
_CROSSOVER_SHARE = 0.6  # of the probes; the rest go to bisections
_GENERATIONS = 4  # of made-up rows, each made from those before
_ROUNDS = 4  # of halving the way between rows with unlike labels
_STRAIGHT_SHARE = 0.6  # of the points between two rows, that lie on a straight line


class Probes(NamedTuple):
    """Reference rows, then crossovers, then from `n_mixed` on, rows near the boundary."""

    codes: np.ndarray
    labels: np.ndarray
    n_mixed: int


class _Labelled(NamedTuple):
    """Points with the model's labels, and the reference row that each was made for."""

    codes: np.ndarray  # (n_points, n_columns)
    labels: np.ndarray  # (n_points,), as are the origins
    origins: np.ndarray

    def plus(self, other: "_Labelled") -> "_Labelled":
        """Return these points followed by the other's."""
        return _Labelled(*map(np.concatenate, zip(self, other, strict=True)))


def probe(
    batch: Batch, real: np.ndarray, budget: float, rng: np.random.Generator
) -> Probes:
    """Return real rows and at most `budget` mixtures of them, with the model's labels.

    `real` is a boolean mask of the reference rows to use. Real rows seldom lie near the
    boundary, or in a rare class. So we first cross them, as a genetic algorithm would, to
    find where each class lies. We then bisect between points of different classes, to find
    the boundary.
    """
    reference = batch.reference
    rows = _Labelled(reference.codes[real], reference.labels[real], np.flatnonzero(real))
    n_rows, n_columns = rows.codes.shape
    wanted = np.clip(_PROBES_PER_ROW * n_rows, _LEAST_PROBES, _MAX_PROBES)
    n_probes = int(
        min(wanted, _MAX_PROBES_PER_ROW * n_rows, _MAX_CELLS // n_columns, budget)
    )
    n_crossovers = int(n_probes * _CROSSOVER_SHARE)
    n_bisections = n_probes - n_crossovers

    mixed = _add_crossovers(batch, rows, n_crossovers // _GENERATIONS, rng)
    points = _add_bisections(batch, mixed, n_bisections // _ROUNDS, rng)
    # Drop the points of a class that no real row has, since it is no place to send a user.
    # The batch numbers such classes after those of the reference.
    is_known = points.labels < len(reference.classes)
    n_mixed = int(is_known[: len(mixed.labels)].sum())
    return Probes(points.codes[is_known], points.labels[is_known], n_mixed)


def _add_crossovers(
    batch: Batch, rows: _Labelled, per_generation: int, rng: np.random.Generator
) -> _Labelled:
    """Give random real rows some of a partner's values, and add them with their labels."""
    domain = batch.reference.domain
    n_rows, n_columns = rows.codes.shape
    points = rows
    for generation in range(_GENERATIONS):
        drawn = rng.integers(n_rows, size=per_generation)
        parents = rows.codes[drawn]
        if generation > 0:
            # Draw partners evenly from the classes, so that a rare one is explored.
            chances = _even_chances(points.labels)
            partner_indices = rng.choice(len(chances), per_generation, p=chances)
            partners = points.codes[partner_indices]
        else:
            partners = _unusual_rows(rows.codes, per_generation, domain, rng)
        # Linked columns share their leader's draw, and so cross together.
        draws = rng.random((per_generation, n_columns))[:, domain.leader]
        partner_share = rng.random((per_generation, 1))
        crossed = np.where(draws < partner_share, partners, parents)
        children = _ask(batch, parents, crossed, origins=rows.origins[drawn])
        points = points.plus(children)
    return points


def _add_bisections(
    batch: Batch, points: _Labelled, n_pairs: int, rng: np.random.Generator
) -> _Labelled:
    """Narrow the gap between points with different labels, and add each point tried."""
    first, second = _unlike_pairs(points.labels, n_pairs, rng)
    # Each pair brackets the boundary. Its inner end keeps the first point's label, and its
    # outer end keeps some other label.
    inner = points.codes[first]
    outer = points.codes[second]
    inner_labels = points.labels[first]
    origins = points.origins[first]
    for _ in range(_ROUNDS):
        between = _between(inner, outer, batch.reference.domain, rng)
        middle = _ask(batch, inner, between, origins)
        is_inside = (middle.labels == inner_labels)[:, None]
        inner = np.where(is_inside, middle.codes, inner)
        outer = np.where(is_inside, outer, middle.codes)
        points = points.plus(middle)
    return points


def _ask(
    batch: Batch, rows: np.ndarray, points: np.ndarray, origins: np.ndarray
) -> _Labelled:
    """Make the points legal variants of the rows, and ask the model for their labels.

    `origins` is the index of the reference row whose protected values each point takes.
    """
    source = batch.probe_source(origins)
    # First the locks, bounds and links, and then the user's `derived` and `valid`.
    projected = batch.reference.domain.project(rows, points)
    legal = batch.apply_functions(rows, projected, source)
    return _Labelled(legal, batch.ask(legal, source), origins)


def _unusual_rows(
    rows: np.ndarray, count: int, domain: Domain, rng: np.random.Generator
) -> np.ndarray:
    """Return `count` made-up rows, with each column's rare values as likely as common ones.

    Each cell is copied from its own donor among `rows`, but linked columns share one. A
    rare label tends to lie among rare values, in more places than real rows show.
    """
    donors_by_column = []
    for column in rows.T:
        _, value_ids = np.unique(column, return_inverse=True)
        donors_by_column.append(rng.choice(len(rows), count, p=_even_chances(value_ids)))
    # (count, n_columns): the index of the row from which each cell is copied.
    donors = np.transpose(donors_by_column)[:, domain.leader]
    return np.take_along_axis(rows, donors, axis=0)


def _even_chances(labels: np.ndarray) -> np.ndarray:
    """Return a chance per row under which every label is drawn equally often."""
    weights = 1 / np.bincount(labels)[labels]
    return weights / weights.sum()


def _unlike_pairs(labels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of up to `size` pairs with different labels, as (2, n_pairs)."""
    # Draw more than are needed, since the pairs with equal labels are dropped.
    pairs = rng.choice(len(labels), size=(2, 4 * size), p=_even_chances(labels))
    is_unlike = labels[pairs[0]] != labels[pairs[1]]
    return pairs[:, is_unlike][:, :size]


def _between(
    a: np.ndarray, b: np.ndarray, domain: Domain, rng: np.random.Generator
) -> np.ndarray:
    """Return a random point between each row of `a` and the same row of `b`.

    Categories, linked columns and missing values have nothing in between, and take the
    value of the nearer end.
    """
    # A share is how far a cell goes from `a` to `b`. Some points get a share per column,
    # which tells the columns' effects apart. After the clip, a third of those shares are 0,
    # and a third are 1.
    separate = np.clip(rng.uniform(-1, 2, a.shape), 0, 1)[:, domain.leader]
    # The other points get one share for all columns, which keeps real rows' correlations.
    together = rng.uniform(0.25, 0.75, (len(a), 1))
    is_straight = rng.random((len(a), 1)) < _STRAIGHT_SHARE
    shares = np.where(is_straight, together, separate)
    with np.errstate(invalid="ignore"):
        middle = a + shares * (b - a)
    has_no_middle = domain.categorical | domain.linked | ~np.isfinite(middle)
    nearer_end = np.where(shares < 0.5, a, b)
    return np.where(has_no_middle, nearer_end, middle)
