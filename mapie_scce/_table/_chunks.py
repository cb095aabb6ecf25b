"""Run a function over a table in chunks, so that memory does not grow with rows."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from .._utils._types import Table
from ._containers import count_rows, take_rows

# A task carries the fitted object to a worker, so it should hold many chunks.
_CHUNKS_PER_TASK = 16


class Chunking(NamedTuple):
    """How to share out the rows of a table."""

    rows: int = 16_384
    n_jobs: int | None = None
    verbose: int = 0
    threads: bool = False  # the model must not be copied to other processes


def map_chunks(
    method: Any,
    X: Table,
    *per_row: np.ndarray | None,
    chunking: Chunking,
    **options: Any,
) -> list[Any]:
    """Return `method(chunk, *per_row, **options)` for each chunk, in row order."""
    # The owner travels as an argument of its own, so that Dask can scatter it.
    function, owner = functools.partial(method.__func__, **options), method.__self__
    chunk_rows, n_jobs, verbose, threads = chunking
    n_rows, n_workers = count_rows(X), effective_n_jobs(n_jobs)
    tables = (X, *per_row)
    if n_workers == 1 or n_rows == 1:
        n_workers, n_tasks = 1, -(-n_rows // chunk_rows)
    else:
        rounds = -(-n_rows // (chunk_rows * _CHUNKS_PER_TASK * n_workers))
        n_tasks = min(rounds * n_workers, n_rows)
    results: list[Any] = []
    if n_workers == 1:
        done = (_run(function, owner, 1, *part) for part in _split(tables, n_tasks))
    else:
        n_chunks = -(-n_rows // (n_tasks * chunk_rows))
        # Not every backend can stream its results, which only the progress bar needs.
        done = Parallel(
            n_jobs,
            return_as="generator" if verbose else "list",
            max_nbytes=None,
            require="sharedmem" if threads else None,
        )(
            delayed(_run)(function, owner, n_chunks, *part)
            for part in _split(tables, n_tasks)
        )
    with tqdm(total=n_rows, unit="row", disable=not verbose) as progress:
        for rows_done, outputs in done:
            results.extend(outputs)
            progress.update(rows_done)
    return results


def _run(
    function: Callable[..., Any], owner: Any, n_chunks: int, *tables: Any
) -> tuple[int, list[Any]]:
    outputs = [function(owner, *chunk) for chunk in _split(tables, n_chunks)]
    return count_rows(tables[0]), outputs


def _split(tables: tuple[Any, ...], n_parts: int) -> Iterator[list[Any]]:
    """Yield the same run of rows from each table, in `n_parts` even parts."""
    n_rows = count_rows(tables[0])
    for part in range(n_parts):
        rows = slice(n_rows * part // n_parts, n_rows * (part + 1) // n_parts)
        if rows.stop > rows.start:
            yield [None if table is None else take_rows(table, rows) for table in tables]
