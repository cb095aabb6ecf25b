"""Labels, of which some may be unknown, and names."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length, column_or_1d

from ._checks import warn
from ._types import Table


def read_labels(y: ArrayLike) -> np.ndarray:
    """Return labels as a 1-D array, in which a gap stays a gap."""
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
    """Return the longest prefix that the names share."""
    return os.path.commonprefix(list(names))  # noqa: RUF071


def warn_if_reordered(X: Table, values: Any, name: str) -> None:
    """Warn if a Series that is read by position has X's index in another order."""
    if not (isinstance(X, pd.DataFrame) and isinstance(values, pd.Series)):
        return
    if not X.index.equals(values.index) and set(X.index) == set(values.index):
        warn(
            f"{name} has the index of X in another order, and is read by position. Pass "
            f"{name}.loc[X.index] to align them, or {name}.to_numpy() if it is right."
        )


def find_errors(y_true: ArrayLike, y_pred: ArrayLike, *others: ArrayLike) -> np.ndarray:
    """Return which predictions are wrong."""
    check_consistent_length(y_true, y_pred, *others)
    truth, predicted = column_or_1d(np.asarray(y_true)), column_or_1d(np.asarray(y_pred))
    if pd.isna(truth).any():
        raise ValueError("The true labels hold missing values. Leave those rows out.")
    given = predicted[~pd.isna(predicted)]
    if len(given) and isinstance(truth[0], str) != isinstance(given[0], str):
        raise ValueError(
            f"The true labels are like {truth.tolist()[0]!r} and the predicted ones like "
            f"{given.tolist()[0]!r}, so none can match. Give both in the same form."
        )
    return np.asarray(truth != predicted)


def read_costs(error_costs: ArrayLike | None, classes: np.ndarray) -> np.ndarray:
    """Return a matrix by true and then predicted class. By default, 1 per error."""
    if error_costs is None:
        return 1 - np.eye(len(classes))
    costs = error_costs
    if isinstance(costs, pd.DataFrame):
        costs = costs.reindex(index=classes, columns=classes)
    costs = np.asarray(costs, dtype=float)
    if costs.shape != (len(classes),) * 2 or not np.isfinite(costs).all():
        raise ValueError(
            "error_costs must hold a number for each true and each predicted class "
            f"in {classes.tolist()}; got {error_costs!r}."
        )
    return costs


def class_positions(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each label's position in `classes`, or `len(classes)` for any other."""
    positions = pd.Index(classes).get_indexer(labels)
    return np.where(positions < 0, len(classes), positions)
