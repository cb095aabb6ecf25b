"""Label made-up rows, from which the student learns what real rows cannot show."""

from typing import NamedTuple

import numpy as np

from .._reference import Batch

_MAX_CROSSOVERS = 12_000
_MAX_CELLS = 2_000_000
_CROSSOVERS_PER_ROW = 40
_CROSSOVERS_PER_PAIR = 5
_ROUNDS = 4
_STRAIGHT_SHARE = 0.6


class Probes(NamedTuple):
    """Reference rows, then crossovers, then from `n_mixed` on, rows near the boundary."""

    codes: np.ndarray
    labels: np.ndarray
    n_mixed: int


def probe(batch: Batch, rng: np.random.Generator) -> Probes:
    reference = batch.reference
    rows, (n, d) = reference.codes, reference.codes.shape
    size = min(_MAX_CROSSOVERS, _CROSSOVERS_PER_ROW * n, _MAX_CELLS // d)
    a, b = rng.integers(n, size=(2, size))
    crossed = np.where(rng.random((size, d)) < rng.random((size, 1)), rows[b], rows[a])
    crossed = reference.domain.project(rows[a], crossed)
    codes, labels = [rows, crossed], [reference.labels, batch.ask(crossed)]

    mixed, mixed_labels = np.vstack(codes), np.concatenate(labels)
    a, b = _unlike_pairs(mixed_labels, size // _CROSSOVERS_PER_PAIR, rng)
    inner, outer, own = mixed[a], mixed[b], mixed_labels[a]
    for _ in range(_ROUNDS):
        middle = _between(inner, outer, reference.domain.categorical, rng)
        codes.append(reference.domain.project(inner, middle))
        labels.append(batch.ask(codes[-1]))
        stays = (labels[-1] == own)[:, None]
        inner, outer = np.where(stays, codes[-1], inner), np.where(stays, outer, codes[-1])
    # A class that only made-up rows reach is no place to send a user.
    known = np.concatenate(labels) < len(reference.classes)
    n_mixed = int(known[: len(mixed)].sum())
    return Probes(np.vstack(codes)[known], np.concatenate(labels)[known], n_mixed)


def _unlike_pairs(labels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    weights = 1 / np.bincount(labels)[labels]
    pairs = rng.choice(len(labels), size=(2, 4 * size), p=weights / weights.sum())
    return pairs[:, labels[pairs[0]] != labels[pairs[1]]][:, :size]


def _between(
    a: np.ndarray, b: np.ndarray, categorical: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    # Moving columns separately tells their effects apart. Moving them together keeps
    # the correlations of real rows.
    separate = np.clip(rng.uniform(-1, 2, a.shape), 0, 1)
    together = rng.uniform(0.25, 0.75, (len(a), 1))
    shares = np.where(rng.random((len(a), 1)) < _STRAIGHT_SHARE, together, separate)
    with np.errstate(invalid="ignore"):
        middle = a + shares * (b - a)
    return np.where(
        categorical | ~np.isfinite(middle), np.where(shares < 0.5, a, b), middle
    )
