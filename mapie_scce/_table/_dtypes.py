"""Describe pandas dtypes in plain values, so that saved files hold no pandas object."""

from typing import Any

import numpy as np
import pandas as pd

from .._utils import DType


def describe(dtype: DType) -> tuple[Any, ...]:
    """Return a dtype as a tuple of plain values."""
    if isinstance(dtype, pd.CategoricalDtype):
        levels = dtype.categories
        return "category", levels.tolist(), describe(levels.dtype), bool(dtype.ordered)
    if isinstance(dtype, pd.StringDtype) and dtype.na_value is pd.NA:
        return "string", dtype.storage
    if isinstance(dtype, pd.ArrowDtype):
        import pyarrow as pa

        return "arrow", pa.schema([("", dtype.pyarrow_dtype)]).serialize().to_pybytes()
    return "named", str(dtype)


def rebuild(description: tuple[Any, ...]) -> Any:
    """Undo `describe`."""
    family, value, *rest = description
    if family == "category":
        return pd.CategoricalDtype(pd.Index(value, dtype=rebuild(rest[0])), rest[1])
    if family == "string":
        return pd.StringDtype(value)
    if family == "arrow":
        import pyarrow as pa

        return pd.ArrowDtype(pa.ipc.read_schema(pa.py_buffer(value)).types[0])
    return pd.api.types.pandas_dtype(value)


def storage(dtype: DType) -> np.dtype:
    """Return the numpy dtype that holds the values of a pandas dtype."""
    if isinstance(dtype, pd.SparseDtype):
        return np.dtype(dtype.subtype)
    held = getattr(dtype, "numpy_dtype", dtype)
    return held if isinstance(held, np.dtype) else np.dtype(object)


def zone_of(dtype: DType) -> Any:
    return getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)


def holds(dtype: DType, values: np.ndarray) -> bool:
    """Say whether a numeric dtype can hold these numbers unchanged."""
    held = storage(dtype)
    if held.kind not in "iufb" or held == np.float64:
        return True
    if not isinstance(dtype, np.dtype):
        values = values[~np.isnan(values)]
    with np.errstate(invalid="ignore", over="ignore"):
        return np.array_equal(values.astype(held).astype(float), values, equal_nan=True)
