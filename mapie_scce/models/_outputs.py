"""Checks of what a model returns."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._table._containers import count_rows
from .._utils._types import Model, Table


def one_per_row(output: Any, X: Table) -> np.ndarray:
    """Return one answer per row of X, in its order."""
    n_rows = count_rows(X)
    answers = as_array(in_order_of(output, X))
    if answers.ndim == 2 and answers.shape[1] == 1:
        answers = answers[:, 0]
    if answers.ndim == 0 and n_rows == 1:  # squeezed
        answers = answers[None]
    if answers.ndim == 0 or len(answers) != n_rows:
        raise ValueError(
            f"The model returned {len(np.atleast_1d(answers))} labels for {n_rows} rows. "
            "It must take a whole table and return one label per row."
        )
    return answers


def check_labels(output: Any, X: Table) -> np.ndarray:
    """Return one reply per row of X, in its order. A missing one is None."""
    labels = one_per_row(output, X)
    is_listed = labels.ndim > 1 and labels.dtype.kind != "f"
    if is_listed or (labels.dtype == object and isinstance(labels[0], list | set)):
        raise ValueError(
            f"The model returned several labels for a row, such as {labels.tolist()[0]}. "
            "Multi-label models are not served, and one-hot probabilities are no labels. "
            "Wrap it in a function that gives one label per row."
        )
    if labels.ndim > 1 or (labels.dtype.kind == "f" and np.any(labels % 1 > 0)):
        raise ValueError(
            "The model returned probabilities or continuous scores, such as "
            f"{labels[0].tolist()}, where one label per row is needed. Pass its "
            "predict, or ScoreModel(model, cutoffs) to cut a score into bands."
        )
    if labels.dtype.kind in "fO" and (missing := pd.isna(labels)).any():
        return np.where(missing, np.array(None), labels)
    return labels


def in_order_of(output: Any, X: Table) -> Any:
    """Undo a reordering of the rows, where the output's index shows one."""
    if not all(isinstance(value, pd.Series | pd.DataFrame) for value in (output, X)):
        return output
    given, wanted = output.index, X.index
    if given.equals(wanted) or len(given) != len(wanted) or not given.isin(wanted).all():
        return output
    if given.equals(pd.RangeIndex(len(given))) or not wanted.is_unique:
        if isinstance(given, pd.RangeIndex):  # a fresh index, which says nothing
            return output
        raise ValueError(
            "The model returned the index of X in another order, and its rows cannot be "
            "matched. Have it keep the order of X, or pass X.reset_index(drop=True)."
        )
    return output.loc[wanted]


def as_array(output: Any) -> np.ndarray:
    """Return a model's output as an array, with each answer keeping its type."""
    # Of a list with text in it, numpy would turn the numbers and gaps into text too.
    if isinstance(output, list | tuple) and len({isinstance(v, str) for v in output}) > 1:
        return np.fromiter(output, dtype=object)
    try:
        return np.array(output)
    except ValueError:  # lists of different lengths
        return np.fromiter(output, dtype=object)


def predict_of(model: Model) -> Callable[[Table], Any]:
    """Return a model's `predict`, or the model itself if it is a function."""
    return model.predict if hasattr(model, "predict") else model


def outside(labels: np.ndarray, classes: ArrayLike | None) -> np.ndarray:
    """Say which replies are missing, or none of the `classes` if those are known."""
    if classes is None:
        return pd.isna(labels)
    known = set(np.asarray(classes).tolist())
    if known.issuperset(replies := labels.tolist()):
        return np.zeros(len(labels), dtype=bool)
    return np.array([reply not in known for reply in replies])
