"""A strong digest of each row's exact values. It needs no table of fit."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from ._containers import Table, columns_of, count_rows, names_of, refuse_sparse, take_rows

_SIZE = 16  # bytes
_BLOCK_CELLS = 2**20


def digest_rows(X: Table, salt: str) -> list[bytes]:
    """Digest the values and column names. Neither the index nor other rows count."""
    refuse_sparse(X)
    key, digests = _digest(ascii([salt, [str(name) for name in names_of(X)]])), []
    for rows in gen_batches(count_rows(X), max(_BLOCK_CELLS // X.shape[1], 1)):
        cells = np.hstack([_cells(column) for column in columns_of(take_rows(X, rows))])
        packed = np.ascontiguousarray(cells).view(f"V{cells[0].nbytes}").ravel().tolist()
        digests += [
            hashlib.blake2b(key + row, digest_size=_SIZE).digest() for row in packed
        ]
    return digests


def _cells(column: pd.Series) -> np.ndarray:
    """Return two 64-bit words per cell."""
    if column.dtype.kind in "iuf":
        # As floats, because a gap in another row turns a column of integers into those.
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
        bits = np.where(np.isnan(numbers), np.nan, numbers).view(np.uint64)
        cells = np.column_stack([bits, np.zeros_like(bits)])
        if (huge := np.abs(numbers) >= 2**53).any():
            cells[huge] = _words(column[huge].tolist())
        return cells
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        # One by one, since factorize would merge 1 and True.
        return _words(column.where(column.notna(), None))
    index, values = column.factorize()
    return _words([*values.tolist(), None])[index]


def _words(values: Iterable[Any]) -> np.ndarray:
    digests = b"".join(_digest(ascii(value)) for value in values)
    return np.frombuffer(digests, np.uint64).reshape(-1, 2)


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=_SIZE).digest()
