"""Hashes and digests of rows: they come from the values, never from the position.

A *hash* is a quick 64-bit integer, made from *codes*: a table as one float per cell. A
*digest* is cryptographic, and is made from the user's own values. Digests are stored, as in
the keys of a vendor's cache, so the way that they are computed must never change.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from .._utils._types import Cell, Table
from ._containers import (
    as_table,
    columns_of,
    count_rows,
    is_sparse,
    names_of,
    refuse_sparse,
    take_rows,
)

_DIGEST_BYTES = 16
_BLOCK_CELLS = 2**20  # cells that are digested at a time, to limit the memory


def mix(values: Any) -> np.ndarray:
    """Scramble 64-bit integers with the SplitMix64 finaliser."""
    z = np.atleast_1d(values).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def hash_rows(codes: Any, seed: int) -> np.ndarray:
    """Return a uint64 for each row of a dense array of codes, or of a CSR matrix.

    It is the sum, with wraparound, of the hashes of the row's cells. Each column has its
    own salt, so the same values in other columns give another hash.
    """
    salts = mix(mix(seed) + np.arange(codes.shape[1], dtype=np.uint64))
    if isinstance(codes, np.ndarray):
        return _hash_cells(codes, salts).sum(axis=1, dtype=np.uint64)
    # CSR stores the cells row after row, and `indptr` holds the bounds between the rows. So
    # a row's sum is the difference of the running total between its two bounds.
    cell_hashes = _hash_cells(codes.data, salts[codes.indices])
    running_total = np.insert(np.cumsum(cell_hashes, dtype=np.uint64), 0, 0)
    return np.diff(running_total[codes.indptr])


def _hash_cells(values: np.ndarray, salts: np.ndarray) -> np.ndarray:
    """Return a uint64 for each value, from its bits and the salt of its column."""
    # All NaNs hash alike, and zeros add nothing, so dense and sparse rows agree.
    bits = np.where(np.isnan(values), np.nan, values).astype(float).view(np.uint64)
    return np.where(values == 0, np.uint64(0), mix(bits ^ salts))


def uniform(hashes: np.ndarray, stream: int, size: int) -> np.ndarray:
    """Return numbers that are uniform in (0, 1), with shape (n_hashes, size).

    A row's numbers depend only on its hash and on `stream`, so not on the other rows of a
    batch. Another `stream` gives independent numbers for the same hashes.
    """
    counters = mix(mix(stream) + np.arange(size, dtype=np.uint64))
    random_bits = mix(mix(hashes)[:, None] ^ counters)
    # Keep the top 52 of the 64 bits, which a float holds exactly.
    integers = random_bits >> np.uint64(12)
    return (integers + 0.5) / 2.0**52  # adding 0.5 rules out both 0 and 1


def quick_hash(codes: np.ndarray) -> np.ndarray:
    """Return a uint64 for each row of float64 codes, faster than `hash_rows`.

    It mixes the bits less well, so use it only to tell whether rows are equal. No result
    may depend on the hashes themselves, as a random draw or an order would.
    """
    salts = mix(np.arange(codes.shape[1]))
    cells = np.ascontiguousarray(codes).view(np.uint64)
    # Scramble each cell as `mix` does, but with one multiplication where that has two.
    cells = cells ^ (cells >> np.uint64(32)) ^ salts
    cells *= np.uint64(0xBF58476D1CE4E5B9)
    cells ^= cells >> np.uint64(29)
    # Sum each row's scrambled cells, with a different odd multiplier for each column.
    return cells @ (salts | np.uint64(1))


def digest_rows(X: Table, salt: str, *, raw: bool = False) -> list[bytes]:
    """Return a digest of each row's values, the column names and `salt`.

    Neither the index nor the other rows count. With `raw`, a numpy scalar in an object
    column is written as the installed numpy prints it, which finds the keys of older
    caches.
    """
    refuse_sparse(X)
    prefix = _digest(ascii([salt, [str(name) for name in names_of(X)]]))
    digests = []
    spell: Callable[[Cell], str] = ascii if raw else _spelling
    rows_per_block = max(_BLOCK_CELLS // X.shape[1], 1)
    for block in gen_batches(count_rows(X), rows_per_block):
        columns = columns_of(take_rows(X, block))
        cells = np.hstack([_cells(column, spell) for column in columns])
        # View each row as one opaque ("void") item, to get it as one bytes object.
        row_dtype = f"V{cells[0].nbytes}"
        rows_as_bytes = np.ascontiguousarray(cells).view(row_dtype).ravel().tolist()
        digests += [
            hashlib.blake2b(prefix + row, digest_size=_DIGEST_BYTES).digest()
            for row in rows_as_bytes
        ]
    return digests


def _cells(column: pd.Series, spell: Callable[[Cell], str]) -> np.ndarray:
    """Return 16 bytes for each cell, as a uint64 array of shape (n_rows, 2).

    A number gives its bits as a float, and then 0. Any other cell, or a number too large to
    be exact as a float, gives the digest of the text that `spell` makes of it.
    """
    if column.dtype.kind in "iuf":
        # As floats, because a gap in another row turns a column of integers into those.
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
        # NaN has many bit patterns, so replace each by the standard one.
        bits = np.where(np.isnan(numbers), np.nan, numbers).view(np.uint64)
        cells = np.column_stack([bits, np.zeros_like(bits)])
        huge = np.abs(numbers) >= 2**53
        if huge.any():
            cells[huge] = _words(column[huge].tolist(), spell)
        return cells
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        # One by one, since factorize would merge 1 and True.
        return _words(column.where(column.notna(), None), spell)
    position_of_cell, uniques = column.factorize()
    # A missing cell has the position -1, which picks the None at the end.
    digests = _words([*uniques.tolist(), None], spell)
    return digests[position_of_cell]


def _words(values: Iterable[Cell], spell: Callable[[Cell], str]) -> np.ndarray:
    """Return the digest of each `spell(value)`, with shape (n_values, 2).

    A digest has 16 bytes, and so fills two 64-bit words.
    """
    digests = b"".join(_digest(spell(value)) for value in values)
    return np.frombuffer(digests, np.uint64).reshape(-1, 2)


def _digest(text: str) -> bytes:
    return hashlib.blake2b(
        text.encode("utf-8", "surrogatepass"), digest_size=_DIGEST_BYTES
    ).digest()


def _spelling(value: Cell) -> str:
    """Return `ascii(value)`, with a numpy scalar written as numpy 1 wrote it.

    numpy 2 writes "np.float64(1.5)" for "1.5", and a digest must not depend on the release.
    """
    if isinstance(value, np.datetime64 | np.timedelta64):
        # Such as "np.datetime64('2027-03-04')", which numpy 1 began with "numpy.".
        _, _, after_module = repr(value).partition(".")
        return "numpy." + after_module
    if isinstance(value, np.number | np.bool_):
        return str(value)
    return ascii(value.item() if isinstance(value, np.generic) else value)


def has_object_columns(X: Table) -> bool:
    first_row = take_rows(X, slice(1))  # enough to show the dtypes
    return any(column.dtype == object for column in columns_of(first_row))


def digest_value(value: Cell) -> str:
    """Return 16 hex digits that stand for a value in a saved file, without showing it."""
    return hashlib.blake2b(
        _spelling(value).encode("utf-8", "surrogatepass"), digest_size=8
    ).hexdigest()


def digest_table(
    X: Table, names: list[Hashable] | None = None
) -> tuple[list[Hashable], str] | None:
    """Return the names of X's columns and one digest of its rows; None if sparse or empty.

    If X is a DataFrame that has all the columns in `names`, only those count, in that
    order.
    """
    X = as_table(X, empty_allowed=True)
    if is_sparse(X) or not count_rows(X):
        return None
    if names is not None and not isinstance(X, np.ndarray) and set(names) <= set(X.columns):
        positions = list(map(names_of(X).index, names))
        X = X.iloc[:, positions] if isinstance(X, pd.DataFrame) else X[:, positions]
    row_digests = b"".join(digest_rows(X, salt=""))
    return names_of(X), hashlib.sha256(row_digests).hexdigest()[:32]
