"""Labels, of which some may be unknown, and names."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import column_or_1d

from ._messages import warn


def read_labels(y: ArrayLike) -> np.ndarray:
    if isinstance(y, list | tuple) and pd.isna(np.array(y, dtype=object)).any():
        y = np.array(y, dtype=object)  # among text, numpy would write NaN as "nan"
    return column_or_1d(np.asarray(y), warn=True)


def typed_like(labels: Any, given: Any) -> Any:
    """Return labels as the Series that they came in, since a model may read its index."""
    if isinstance(given, pd.Series):
        return (
            given
            if given.notna().all()
            else pd.Series(labels, given.index, name=given.name)
        )
    return labels


def fill_gaps(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels in their own dtype, with any in each gap, and which are known."""
    known = ~pd.isna(y)
    if known.all():
        return y, known
    if not known.any():
        raise ValueError("Every label in y is missing. Pass rows whose outcome is known.")
    filled = pd.Series(np.where(known, y, y[known][0])).infer_objects().to_numpy()
    if filled.dtype.kind == "f" and np.array_equal(filled, np.round(filled)):
        filled = filled.astype(int)  # only the gaps made them floats
    return filled, known


def sorted_labels(*labels: np.ndarray) -> np.ndarray:
    return np.unique(np.concatenate(labels))


def common_start(names: Sequence[str]) -> str:
    return os.path.commonprefix(list(names))  # noqa: RUF071


def warn_if_reordered(X: Any, values: Any, name: str) -> None:
    if not (isinstance(X, pd.DataFrame) and isinstance(values, pd.Series)):
        return
    if not X.index.equals(values.index) and set(X.index) == set(values.index):
        warn(
            f"{name} has the index of X in another order, and is read by position. Pass "
            f"{name}.loc[X.index] to align them, or {name}.to_numpy() if it is right."
        )
