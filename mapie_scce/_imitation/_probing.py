"""Label made-up rows, from which the student learns what real rows cannot show."""

from typing import NamedTuple

import numpy as np

from ._batch import Batch
from ._domain import Domain

_MAX_PROBES = 21_600  # each probe is a query
_LEAST_PROBES = 3_000  # a small table needs made-up rows the most
_PROBES_PER_ROW = 16  # between those two limits
_MAX_PROBES_PER_ROW = 72  # a cap for tiny tables, even below `_LEAST_PROBES`
_MAX_CELLS = 3_600_000
_CROSSOVER_SHARE = 0.6
_GENERATIONS = 4  # of made-up rows, each made from those before
_ROUNDS = 4  # of halving the way between rows with unlike labels
_STRAIGHT_SHARE = 0.6


class Probes(NamedTuple):
    """Reference rows, then crossovers, then from `n_mixed` on, rows near the boundary."""

    codes: np.ndarray
    labels: np.ndarray
    n_mixed: int


def probe(
    batch: Batch, real: np.ndarray, budget: float, rng: np.random.Generator
) -> Probes:
    """Mix the `real` reference rows, and ask about at most `budget` mixtures."""
    reference = batch.reference
    rows = reference.codes[real]
    (n, d) = reference.codes[real].shape
    wanted = np.clip(_PROBES_PER_ROW * n, _LEAST_PROBES, _MAX_PROBES)
    total = int(min(wanted, _MAX_PROBES_PER_ROW * n, _MAX_CELLS // d, budget))
    size = int(total * _CROSSOVER_SHARE)

    def ask(rows: np.ndarray, points: np.ndarray, origins: np.ndarray) -> None:
        """Make the points legal variants of the rows, and note them with their labels."""
        source = batch.probe_source(origins)
        codes.append(
            batch.apply_functions(rows, reference.domain.project(rows, points), source)
        )
        labels.append(batch.ask(codes[-1], source))

    codes = [rows]
    labels = [reference.labels[real]]
    count = size // _GENERATIONS
    origins = [np.flatnonzero(real)]  # the reference row that each point is made for
    for generation in range(_GENERATIONS):
        drawn = rng.integers(n, size=count)
        origin = rows[drawn]
        origins.append(origins[0][drawn])
        if generation:  # evenly from the classes, so that a rare one is explored
            chances = _even_chances(np.concatenate(labels))
            partners = np.vstack(codes)[rng.choice(len(chances), count, p=chances)]
        else:
            partners = _unusual_rows(rows, count, reference.domain, rng)
        draws = rng.random((count, d))[:, reference.domain.leader]
        crossed = np.where(draws < rng.random((count, 1)), partners, origin)
        ask(origin, crossed, origins[-1])

    mixed = np.vstack(codes)
    mixed_labels = np.concatenate(labels)
    a, b = _unlike_pairs(mixed_labels, (total - size) // _ROUNDS, rng)
    inner = mixed[a]
    outer = mixed[b]
    origin = mixed_labels[a]
    for _ in range(_ROUNDS):
        middle = _between(inner, outer, reference.domain, rng)
        ask(inner, middle, np.concatenate(origins)[a])
        stays = (labels[-1] == origin)[:, None]
        inner = np.where(stays, codes[-1], inner)
        outer = np.where(stays, outer, codes[-1])
    # A class that only made-up rows reach is no place to send a user.
    known = np.concatenate(labels) < len(reference.classes)
    n_mixed = int(known[: len(mixed)].sum())
    return Probes(np.vstack(codes)[known], np.concatenate(labels)[known], n_mixed)


def _unusual_rows(
    rows: np.ndarray, count: int, domain: Domain, rng: np.random.Generator
) -> np.ndarray:
    """Draw each column on its own, its rare values as often as its common ones.

    A rare label tends to lie among rare values, in more places than real rows show.
    """
    values = (np.unique(column, return_inverse=True)[1] for column in rows.T)
    donors = [rng.choice(len(rows), count, p=_even_chances(levels)) for levels in values]
    return np.take_along_axis(rows, np.transpose(donors)[:, domain.leader], axis=0)


def _even_chances(labels: np.ndarray) -> np.ndarray:
    """Return a chance per row under which every label is drawn equally often."""
    weights = 1 / np.bincount(labels)[labels]
    return weights / weights.sum()


def _unlike_pairs(labels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw pairs of rows that have different labels."""
    pairs = rng.choice(len(labels), size=(2, 4 * size), p=_even_chances(labels))
    return pairs[:, labels[pairs[0]] != labels[pairs[1]]][:, :size]


def _between(
    a: np.ndarray, b: np.ndarray, domain: Domain, rng: np.random.Generator
) -> np.ndarray:
    """Return a random point between each pair of rows."""
    # Moving columns separately tells their effects apart. Moving them together keeps
    # the correlations of real rows.
    separate = np.clip(rng.uniform(-1, 2, a.shape), 0, 1)[:, domain.leader]
    together = rng.uniform(0.25, 0.75, (len(a), 1))
    shares = np.where(rng.random((len(a), 1)) < _STRAIGHT_SHARE, together, separate)
    with np.errstate(invalid="ignore"):
        middle = a + shares * (b - a)
    return np.where(
        domain.categorical | domain.linked | ~np.isfinite(middle),
        np.where(shares < 0.5, a, b),
        middle,
    )
