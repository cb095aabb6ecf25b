"""Randomness that comes from a row's values, never from its position."""

from typing import Any

import numpy as np


def mix(values: Any) -> np.ndarray:
    """Scramble 64-bit integers with the SplitMix64 finaliser."""
    z = np.atleast_1d(values).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def hash_rows(codes: Any, seed: int) -> np.ndarray:
    """Hash each row of a dense array of codes, or of a CSR matrix."""
    salts = mix(mix(seed) + np.arange(codes.shape[1], dtype=np.uint64))
    if isinstance(codes, np.ndarray):
        return _hash_cells(codes, salts).sum(axis=1, dtype=np.uint64)
    running = np.cumsum(_hash_cells(codes.data, salts[codes.indices]), dtype=np.uint64)
    return np.diff(np.insert(running, 0, 0)[codes.indptr])


def _hash_cells(values: np.ndarray, salts: np.ndarray) -> np.ndarray:
    # All NaNs hash alike, and zeros add nothing, so dense and sparse rows agree.
    bits = np.where(np.isnan(values), np.nan, values).astype(float).view(np.uint64)
    return np.where(values == 0, np.uint64(0), mix(bits ^ salts))


def uniform(hashes: np.ndarray, stream: int, size: int) -> np.ndarray:
    """Draw `size` numbers in (0, 1) for each hash, independently for each stream."""
    counters = mix(mix(stream) + np.arange(size, dtype=np.uint64))
    return ((mix(mix(hashes)[:, None] ^ counters) >> np.uint64(12)) + 0.5) / 2.0**52


def quick_hash(codes: np.ndarray) -> np.ndarray:
    """Tell rows apart, faster than `hash_rows`. No result may depend on the values."""
    salts = mix(np.arange(codes.shape[1]))
    cells = np.ascontiguousarray(codes).view(np.uint64)
    cells = cells ^ (cells >> np.uint64(32)) ^ salts
    cells *= np.uint64(0xBF58476D1CE4E5B9)
    cells ^= cells >> np.uint64(29)
    return cells @ (salts | np.uint64(1))
