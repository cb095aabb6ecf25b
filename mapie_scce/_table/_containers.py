"""Tell numpy, pandas and polars tables apart, and slice, chunk or build them.

A table's *container* is its library: "numpy", "pandas" or "polars". A user may also give a
sequence of texts, which is held as a table of one column. Its *text form* records what kind
of sequence it was, so that the model gets the same kind back.
"""

import copy
import functools
import itertools
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from .._utils._types import Table
from . import _polars
from ._columns import rebuild_dtype

# The container, name and dtype of a sequence of texts. None stands for a table.
TextForm: TypeAlias = Sequence[Any] | None

# A task carries the fitted object to a worker, so it should hold many chunks.
_CHUNKS_PER_TASK = 16


def is_sparse(X: Table) -> bool:
    return bool(sparse.issparse(X))


def refuse_sparse(X: Table) -> None:
    if is_sparse(X):
        raise TypeError(
            "Sparse input is not supported here: made-up rows are dense, and some models "
            "read a stored zero differently from an absent one. Pass X.toarray(), or "
            "wrap the Pipeline that makes X sparse and pass its raw table."
        )


def container_of(X: Table) -> str:
    """Return "pandas", "polars" or "numpy", which also stands for sparse."""
    if isinstance(X, pd.DataFrame):
        return "pandas"
    return "polars" if _is_polars(X, "DataFrame") else "numpy"


def _is_polars(X: Table, class_name: str) -> bool:
    # Avoid importing polars: if it is not loaded yet, X cannot be one of its objects.
    # `isinstance` is False for the empty tuple.
    return isinstance(X, getattr(sys.modules.get("polars"), class_name, ()))


def as_table(X: Table, *, empty_allowed: bool = False) -> Table:
    """Return X as a DataFrame, 2-D array or CSR matrix, or say why it is no table.

    A sequence of texts becomes a table of one column, which `as_given` undoes. With
    `empty_allowed`, X may have no rows, but it still needs a column.
    """
    if isinstance(X, str):
        raise TypeError("X is one string. Pass a table, or a list of texts, such as [X].")
    X = _table_of_texts(X) if _is_texts(X) else X
    X = _array_of_tensor(X) if _is_tensor(X) else X
    if _is_polars(X, "LazyFrame"):
        raise TypeError("X is a polars LazyFrame. Pass X.collect().")
    if (
        container_of(X) == "numpy"
        and hasattr(X, "columns")
        and not isinstance(X, np.ndarray)
    ):
        raise TypeError(
            f"X is a {type(X).__module__.partition('.')[0]} {type(X).__name__}, whose "
            "column names would be lost. Convert it to a pandas or polars DataFrame first: "
            "X.to_pandas() for pyarrow, X.compute() for Dask, or X.to_native() for "
            "narwhals."
        )
    first_row = X[0] if isinstance(X, list | tuple) and len(X) else None
    if not is_sparse(X) and (
        isinstance(X, pd.Series | dict) or isinstance(first_row, dict)
    ):
        raise ValueError(
            f"X is a {type(X).__name__}, where a table is needed. Reshape your data: "
            "pd.DataFrame([row]) for one row, and pd.DataFrame(rows) for a list of them."
        )
    if is_sparse(X):
        X = X.tocsr()
    elif container_of(X) == "numpy":
        if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
            X = np.array(X, dtype=object)  # numpy would turn the numbers into text
        X = check_array(
            X, dtype=None, ensure_all_finite=False, ensure_min_samples=0, input_name="X"
        )
    sizes_that_must_not_be_0 = X.shape[1:] if empty_allowed else X.shape
    if 0 in sizes_that_must_not_be_0:
        raise ValueError(
            f"X is empty: its shape is {tuple(X.shape)}. "
            "Pass at least one row and one column."
        )
    if isinstance(X, pd.DataFrame) and X.columns.has_duplicates:
        repeated = X.columns[X.columns.duplicated()].unique().tolist()
        raise ValueError(f"X repeats the columns {repeated}. Give each its own name.")
    return X


def _is_tensor(X: Any) -> bool:
    """Say whether X is a torch tensor, without importing torch if it is not loaded."""
    # Without torch this is the empty tuple, for which `isinstance` is False.
    tensor_class = getattr(sys.modules.get("torch"), "Tensor", ())
    return isinstance(X, tensor_class)


def _array_of_tensor(X: Any) -> np.ndarray:
    """Return a tensor as an array. numpy lacks bfloat16, so that becomes float32."""
    if str(X.dtype) == "torch.bfloat16":
        X = X.float()
    return X.numpy(force=True)


def _is_texts(X: Any) -> bool:
    """Say whether X is a list, Series or 1-D array of only strings and missing values."""
    if _is_polars(X, "Series"):
        return str(X.dtype) == "String"
    if isinstance(X, np.ndarray | pd.Series):
        may_hold_text = X.dtype.kind in "OUT"  # objects, or either of numpy's string types
        if X.ndim != 1 or not may_hold_text:
            return False
    elif not isinstance(X, list | tuple):
        return False
    return all(
        isinstance(cell, str)
        or cell is None
        or cell is pd.NA
        or (isinstance(cell, float) and cell != cell)  # NaN
        for cell in X
    )


def _table_of_texts(texts: Any) -> pd.DataFrame:
    index = texts.index if isinstance(texts, pd.Series) else None
    cells = texts.tolist() if hasattr(texts, "tolist") else list(texts)
    return pd.DataFrame({"text": pd.Series(cells, index, dtype=object)})


def text_form_of(X: Any) -> TextForm:
    """Return (container, name, dtype) for a sequence of texts, and None for anything else.

    The container is "list", or the library that X comes from. `as_given` reads the result.
    """
    if not _is_texts(X):
        return None
    if isinstance(X, list | tuple):
        return "list", None, ""
    # A dtype such as "<U12" is noted without its width, which would cut longer texts.
    has_fixed_width = isinstance(X, np.ndarray) and X.dtype.kind == "U"
    dtype = "str" if has_fixed_width else str(X.dtype)
    library = type(X).__module__.partition(".")[0]
    return library, getattr(X, "name", None), dtype


def as_given(X: Table, form: TextForm) -> Any:
    """Turn a table of one column back into the sequence of texts that `form` describes.

    `form` comes from `text_form_of`. If it is None, the user gave a table, and X is
    returned.
    """
    if not form:
        return X
    container, name, dtype = form
    cells = X.iloc[:, 0].tolist()
    if container == "pandas":
        # ("named", dtype) is how `rebuild_dtype` takes the name of a dtype.
        try:
            return pd.Series(cells, X.index, rebuild_dtype(("named", dtype)), name)
        except UnicodeEncodeError:  # Arrow cannot hold a lone surrogate
            return pd.Series(cells, X.index, object, name)
    if container == "polars":
        return _polars.from_pandas(name, X.iloc[:, 0]).cast(str)
    if container == "numpy":
        return np.array(cells, dtype=str if dtype == "str" else object)
    return cells


def count_rows(X: Table) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def names_of(X: Table) -> list[Hashable]:
    return list(range(X.shape[1]) if container_of(X) == "numpy" else X.columns)


def index_of(X: Table) -> pd.Index:
    """Return the index of a pandas table, and for any other the row numbers."""
    return (
        X.index if isinstance(X, pd.DataFrame | pd.Series) else pd.RangeIndex(count_rows(X))
    )


def take_rows(X: Table, rows: np.ndarray | slice) -> Any:
    """Select rows of a table, series or list by position."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.iloc[rows]
    if isinstance(X, list | tuple):
        if _is_texts(X):  # texts stay a list, which is what the model expects
            return np.array(X, dtype=object)[rows].tolist()
        return np.asarray(X)[rows]
    return X[rows]


def columns_of(X: Table) -> list[pd.Series]:
    """Return each column as a pandas Series, whatever the type of the table."""
    container = container_of(X)
    if container == "pandas":
        return [column for _, column in X.items()]
    if container == "polars":
        return [_polars.to_pandas(column) for column in X.get_columns()]
    is_objects_or_strings = X.dtype.kind in "OUST"
    dtype = object if is_objects_or_strings else X.dtype
    return [pd.Series(column, dtype=dtype) for column in X.T]


def column_values(X: Table, position: int) -> np.ndarray:
    """Return a copy of one column, as objects."""
    if is_sparse(X):
        return X[:, [position]].toarray().ravel().astype(object)
    narrowed = X.iloc[:, [position]] if isinstance(X, pd.DataFrame) else X[:, [position]]
    (column,) = columns_of(narrowed)
    return column.to_numpy(dtype=object, copy=True)


def output_table(
    columns: Mapping[Any, Any], given: Table, index: pd.Index | None = None
) -> Table:
    """Return these columns as a table for the user, whose input was `given`.

    Polars input gets a polars table. Any other gets a pandas table, with `index` or else
    the index of `given`.
    """
    if container_of(given) == "polars":
        return _polars.frame(columns)
    if index is None:
        index = index_of(given)
    return pd.DataFrame(dict(columns)).set_axis(index)


def with_index(result: Table, given: Table, index: pd.Index | None = None) -> Table:
    """Return `result` as a table for the user, whose input was `given`.

    It is a polars table if `given` is one. Otherwise it is a pandas table, with `index` or
    else the index of `given`.
    """
    columns = dict(zip(result.columns, columns_of(result), strict=True))
    return output_table(columns, given, index)


def with_column(result: Table, name: str, values: np.ndarray) -> Table:
    if container_of(result) == "polars":
        return result.with_columns(_polars.frame({name: values}))
    return result.assign(**{name: values})


def replace_column(X: Table, position: int, values: np.ndarray) -> Table:
    """Return a copy of X, with other cells in one column."""
    if container_of(X) == "polars":
        return X.with_columns(_polars.from_pandas(X.columns[position], pd.Series(values)))
    if isinstance(X, pd.DataFrame):
        X = X.copy(deep=False)
        X.isetitem(position, pd.Series(values, X.index, dtype=object))
        return X
    X = X.astype(object)
    X[:, position] = values
    return X


def indexed_as(table: Table, X: Table, rows: np.ndarray) -> Table:
    """Give `table` the pandas index of the rows of X that its own rows were made from.

    Row `i` of `table` is a variant of row `rows[i]` of X. If X has no index, nothing
    changes.
    """
    return table.set_axis(X.index[rows]) if isinstance(X, pd.DataFrame) else table


def copy_for_model(X: Table) -> Table:
    """Return a copy that a model may alter."""
    if _is_polars(X, "DataFrame") or _is_polars(X, "Series"):
        return X.clone()
    return (
        X.copy()
        if isinstance(X, pd.DataFrame | pd.Series) or is_sparse(X)
        else copy.copy(X)
    )


class Chunking(NamedTuple):
    """How to share out the rows of a table."""

    rows: int = 16_384  # at most, in one chunk
    n_jobs: int | None = None
    verbose: int = 0
    threads: bool = False  # the model must not be copied to other processes


def map_chunks(
    method: Any, X: Table, *per_row: Any, chunking: Chunking, **options: Any
) -> list[Any]:
    """Return `method(chunk, *per_row, **options)` for each chunk of X, in row order.

    Each of `per_row` is None, or has a `take` that selects rows by position, and is cut
    into the same chunks. With several workers, `method` must be a bound method. Its object
    is sent along with each task, so a task holds up to `_CHUNKS_PER_TASK` chunks.
    """
    n_rows = count_rows(X)
    tables = (X, *per_row)
    n_workers = min(effective_n_jobs(chunking.n_jobs), n_rows)
    results = []
    with tqdm(total=n_rows, unit="row", disable=not chunking.verbose) as progress:
        if n_workers <= 1:
            n_chunks = -(-n_rows // chunking.rows)  # -(-a // b) divides and rounds up
            for chunk in _split(tables, n_chunks):
                results.append(method(*chunk, **options))
                progress.update(count_rows(chunk[0]))
            return results
        # In each round every worker gets one task, so that all have equal work.
        max_rows_per_round = chunking.rows * _CHUNKS_PER_TASK * n_workers
        n_rounds = -(-n_rows // max_rows_per_round)
        n_tasks = min(n_rounds * n_workers, n_rows)
        chunks_per_task = -(-n_rows // (n_tasks * chunking.rows))
        # Pass the method's object as an argument of its own, so that Dask can scatter it.
        function = functools.partial(method.__func__, **options)
        owner = method.__self__
        parallel = Parallel(
            chunking.n_jobs,
            # Not every backend can stream its results, which only the progress bar needs.
            return_as="generator" if chunking.verbose else "list",
            max_nbytes=None,
            require="sharedmem" if chunking.threads else None,
        )
        for rows_done, outputs in parallel(
            delayed(_run_task)(function, owner, chunks_per_task, *part)
            for part in _split(tables, n_tasks)
        ):
            results += outputs
            progress.update(rows_done)
    return results


def _run_task(
    function: Callable[..., Any], owner: Any, n_chunks: int, *tables: Any
) -> tuple[int, list[Any]]:
    """Run one worker's task, and return its number of rows and each chunk's output."""
    outputs = [function(owner, *chunk) for chunk in _split(tables, n_chunks)]
    return count_rows(tables[0]), outputs


def _split(tables: tuple[Any, ...], n_parts: int) -> Iterator[list[Any]]:
    """Cut the tables into `n_parts` even runs of rows, and yield a list of them per run.

    The first of `tables` is X. Each other one is None or has a `take`. Empty runs are
    skipped.
    """
    X, *others = tables
    bounds = count_rows(X) * np.arange(n_parts + 1) // max(n_parts, 1)
    distinct_bounds = np.unique(bounds).tolist()  # a repeated bound would be an empty run
    for start, stop in itertools.pairwise(distinct_bounds):
        rows = np.arange(start, stop)
        taken = [None if other is None else other.take(rows) for other in others]
        yield [take_rows(X, slice(start, stop)), *taken]
