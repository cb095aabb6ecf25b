"""Folds, so that a small table need not give up calibration rows."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection

from .._table import Table
from ..models import is_trained


def check_cv(cv: Any, estimator: Any) -> None:
    if cv is not None and is_trained(estimator):
        raise ValueError(
            "cv refits the model on each fold, and a trained model is never refitted. "
            "Pass an unfitted model, or use calibration_size instead of cv."
        )


def split_folds(
    cv: Any, X: Table, y: Any, groups: Any, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    if isinstance(cv, Integral):
        folding = (
            model_selection.StratifiedKFold
            if groups is None
            else model_selection.StratifiedGroupKFold
        )
        cv = folding(cv, shuffle=True, random_state=seed)
    if pd.isna(y).any():
        y = pd.factorize(y)[0]  # the unlabelled rows are a stratum too
    return model_selection.check_cv(cv).split(X, y, groups)
