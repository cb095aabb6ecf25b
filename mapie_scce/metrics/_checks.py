"""Validation of the arrays that metrics take."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length, column_or_1d


def check_accepted(accepted: ArrayLike) -> np.ndarray:
    accepted = np.asarray(accepted)
    is_mask = accepted.ndim == 1 and pd.Series(accepted).isin([0, 1, False, True]).all()
    if not (is_mask and len(accepted)):
        raise ValueError(
            "accepted must be a 1-D array of booleans that is not empty, as `accept` "
            f"returns it; got {accepted!r}."
        )
    return accepted.astype(bool)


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
