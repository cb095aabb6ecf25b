"""Run a function over a table in chunks, so that memory does not grow with rows."""

import functools
import itertools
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
    method: Any, X: Table, *per_row: Any, chunking: Chunking, **options: Any
) -> list[Any]:
    """Return `method(chunk, *per_row, **options)` for each chunk, in row order.

    Each of `per_row` is None, or has a `take` that selects rows by position.
    """
    n_rows, tables = count_rows(X), (X, *per_row)
    n_workers = min(effective_n_jobs(chunking.n_jobs), n_rows)
    results = []
    with tqdm(total=n_rows, unit="row", disable=not chunking.verbose) as progress:
        if n_workers <= 1:
            for chunk in _split(tables, -(-n_rows // chunking.rows)):
                results.append(method(*chunk, **options))
                progress.update(count_rows(chunk[0]))
            return results
        rounds = -(-n_rows // (chunking.rows * _CHUNKS_PER_TASK * n_workers))
        n_tasks = min(rounds * n_workers, n_rows)
        n_chunks = -(-n_rows // (n_tasks * chunking.rows))
        # The owner travels as an argument of its own, so that Dask can scatter it.
        function, owner = functools.partial(method.__func__, **options), method.__self__
        parallel = Parallel(
            chunking.n_jobs,
            # Not every backend can stream its results, which only the progress bar needs.
            return_as="generator" if chunking.verbose else "list",
            max_nbytes=None,
            require="sharedmem" if chunking.threads else None,
        )
        for rows_done, outputs in parallel(
            delayed(_run)(function, owner, n_chunks, *part)
            for part in _split(tables, n_tasks)
        ):
            results += outputs
            progress.update(rows_done)
    return results


def _run(
    function: Callable[..., Any], owner: Any, n_chunks: int, *tables: Any
) -> tuple[int, list[Any]]:
    outputs = [function(owner, *chunk) for chunk in _split(tables, n_chunks)]
    return count_rows(tables[0]), outputs


def _split(tables: tuple[Any, ...], n_parts: int) -> Iterator[list[Any]]:
    """Yield the same run of rows from each table, in `n_parts` even parts."""
    X, *others = tables
    ends = count_rows(X) * np.arange(n_parts + 1) // max(n_parts, 1)
    for start, stop in itertools.pairwise(np.unique(ends).tolist()):
        rows = np.arange(start, stop)
        taken = [None if other is None else other.take(rows) for other in others]
        yield [take_rows(X, slice(start, stop)), *taken]
