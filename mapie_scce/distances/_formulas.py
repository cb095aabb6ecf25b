"""The paper's nine distances, between paired rows of numbers."""

from collections.abc import Callable

import numpy as np


def l1(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a - b).sum(axis=1)


def sqeuclidean(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.square(a - b).sum(axis=1)


def l2(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sqrt(sqeuclidean(a, b))


def chebyshev(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a - b).max(axis=1)


def mae(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a - b).mean(axis=1)


def minkowski(a: np.ndarray, b: np.ndarray, p: float = 3) -> np.ndarray:
    return np.linalg.norm(a - b, ord=p, axis=1)


def cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # Equal to 1 - cos, without its cancellation between rows that nearly coincide.
    return sqeuclidean(_direction(a), _direction(b)) / 2


def braycurtis(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # SciPy divides by sum|a + b|, which differs on negative values.
    total = (np.abs(a) + np.abs(b)).sum(axis=1)
    return l1(a, b) / np.where(total > 0, total, 1)


def wasserstein(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return mae(np.sort(a, axis=1), np.sort(b, axis=1))


def _direction(a: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(a, axis=1, keepdims=True)
    return a / np.where(length > 0, length, 1)


MONOTONE = (l1, l2, sqeuclidean, chebyshev, mae, minkowski)
FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    formula.__name__: formula for formula in (*MONOTONE, cosine, braycurtis, wasserstein)
}
