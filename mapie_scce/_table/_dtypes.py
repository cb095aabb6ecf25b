"""Describe pandas dtypes in plain values, so that saved files hold no pandas object."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from .._utils._types import DType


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
    if isinstance(dtype, pd.DatetimeTZDtype) and not _is_zone_name(dtype.tz):
        return "zoned", dtype.unit, dtype.tz
    if isinstance(dtype, pd.SparseDtype):
        return "sparse", str(dtype.subtype), dtype.fill_value, None
    return "named", str(dtype)


def _is_zone_name(zone: object) -> bool:
    """Say whether `str(zone)` names the zone, which for dateutil's it does not."""
    return re.fullmatch(r"[\w/+:-]+", str(zone)) is not None


def categories_of(description: Sequence[Any]) -> list[Any]:
    """Return the values that a described `category` dtype lists. Others list none."""
    return description[1] if description[0] == "category" else []


def with_categories(description: Sequence[Any], categories: list[Any]) -> tuple[Any, ...]:
    """Return a description that lists other values, if it is of a `category` dtype."""
    family, value, *rest = description
    return family, categories if family == "category" else value, *rest


def rebuild(description: tuple[Any, ...]) -> Any:
    """Undo `describe`."""
    family, value, *rest = description
    if family == "category":
        held = rebuild(rest[0])
        is_digested = held.kind in "mM" and any(isinstance(v, str) for v in value)
        return pd.CategoricalDtype(
            pd.Index(value, object if is_digested else held), rest[1]
        )
    if family == "string":
        return pd.StringDtype(value if find_spec("pyarrow") else "python")
    if family == "arrow":
        import pyarrow as pa

        return pd.ArrowDtype(pa.ipc.read_schema(pa.py_buffer(value)).types[0])
    if family == "zoned":
        return pd.DatetimeTZDtype(value, rest[0])
    if family == "sparse":
        return pd.SparseDtype(value, rest[0])
    dtype = pd.api.types.pandas_dtype(value)
    # Before pandas 3, "str" is numpy's text, in which a gap would become "nan".
    return np.dtype(object) if dtype.kind == "U" else dtype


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
    values = within(values, held)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.array_equal(values.astype(held).astype(float), values, equal_nan=True)


def within(values: np.ndarray, dtype: DType) -> np.ndarray:
    """Keep floats below the top of an integer dtype, which as a float lies beyond it."""
    held = storage(dtype)
    if held.kind not in "iu" or held.itemsize < 8:
        return values
    top = float(np.iinfo(held).max)
    return np.where(values == top, np.nextafter(top, 0), values)


def at_width(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return floats as float64, as a column that had this dtype at fit would hold them.

    A number is what it prints as: 0.1 in single precision is 0.1, and not 0.10000000149.
    One that overflows the dtype is left as it is.
    """
    if dtype.kind != "f" or values.dtype == dtype:
        return values.astype(float, copy=False)
    if values.dtype.itemsize < dtype.itemsize:
        return as_printed(values).astype(dtype).astype(float, copy=False)
    with np.errstate(over="ignore"):
        narrow = values.astype(dtype)
    return np.where(np.isinf(narrow), values, narrow).astype(float, copy=False)


def as_printed(values: np.ndarray) -> np.ndarray:
    """Return narrow floats as the float64 numbers that print the same."""
    distinct, index = np.unique(values, return_inverse=True)
    return distinct.astype(str).astype(float)[index].reshape(values.shape)


def widen(codes: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Undo `at_width`, for a column that must be wider than its `dtype` at fit."""
    if dtype.kind != "f":
        return codes
    with np.errstate(over="ignore"):
        narrow = codes.astype(dtype)
    return np.where(narrow == codes, as_printed(narrow), codes)
