"""Hashes of rows: to break ties, and to notice rows that are no new evidence."""

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from .._table import Encoded, Schema, count_rows, hash_rows, is_sparse, take_rows, uniform
from .._utils import Table, warn

_TIE_STREAM = 1
_LEAST_CHECKED, _MAX_CHECKED, _MANY_REPEATS = 100, 50_000, 0.15


def tiebreak(schema: Schema, X: Table, seed: int) -> np.ndarray:
    """Return a number in (0, 1) for each row, from its values and the seed."""
    return uniform(row_hashes(schema, X, seed), _TIE_STREAM, 1)[:, 0]


def fingerprint(schema: Schema, X: Table) -> np.ndarray:
    """Return the sorted hashes of the rows."""
    return np.sort(row_hashes(schema, X, 0))


def warn_if_seen(schema: Schema, seen: np.ndarray, X: Table) -> bool:
    """Say, with a warning, whether more of X's rows were `seen` than chance explains."""
    hashes = fingerprint(schema, X)
    overlap = np.isin(hashes, seen).mean()
    # Fresh rows repeat old ones about as often as the old ones repeat each other.
    singles = np.sum(np.unique(seen, return_counts=True)[1] == 1)
    by_chance = 1 - singles / len(seen)
    noise = np.sqrt(by_chance * (1 - by_chance) * (1 / len(seen) + 1 / len(hashes)))
    reused = overlap > by_chance + 4 * noise + 0.05 or np.array_equal(hashes, seen)
    if reused:
        warn(
            f"{overlap:.0%} of these rows were given to fit, so any guarantee from them is "
            "void. Use rows that neither the model nor the confidence has seen."
        )
    return bool(reused)


def row_hashes(schema: Schema, X: Table, seed: int = 0) -> np.ndarray:
    if not count_rows(X):
        return np.zeros(0, np.uint64)
    chunks = gen_batches(count_rows(X), max(2**19 // X.shape[1], 256))
    return np.concatenate([_hash_chunk(schema, take_rows(X, at), seed) for at in chunks])


def _hash_chunk(schema: Schema, X: Table, seed: int) -> np.ndarray:
    if is_sparse(X):
        return hash_rows(X[:, schema.places], seed)
    codes = Encoded(schema, X).codes if schema.kinds else np.asarray(X, dtype=float)
    return hash_rows(codes, seed)


def warn_of_copies(schema: Schema, X: Table, y: np.ndarray) -> None:
    """Warn if rows seem to have been copied, with their true labels.

    Rows that are alike by chance are fine. Those are common only where the columns have
    few values, and their labels then differ now and then.
    """
    known = np.flatnonzero(~pd.isna(y))[:_MAX_CHECKED]
    if is_sparse(X) or not schema.kinds or len(known) < _LEAST_CHECKED:
        return
    rows = pd.DataFrame({"hash": row_hashes(schema, take_rows(X, known), 0), "y": y[known]})
    repeats = rows.duplicated("hash")
    if (
        repeats.mean() < _MANY_REPEATS
        or np.sum(repeats & ~rows.duplicated()) > 0.005 * repeats.sum()
    ):
        return
    codes = Encoded(schema, take_rows(X, known)).codes
    shuffled = np.random.default_rng(0).permuted(codes, axis=0)
    if pd.Index(hash_rows(shuffled, 0)).duplicated().mean() < repeats.mean() / 2:
        warn(
            f"{repeats.mean():.0%} of the labelled rows are copies of others, with the "
            "same true label. A copy is no new evidence, so the error bound is too "
            "optimistic. Drop the copies, or pass groups= to fit, with one value per "
            "original row."
        )
