"""Checks of what a model returns."""

from typing import Any

import numpy as np
import pandas as pd


def check_labels(output: Any, n_rows: int) -> np.ndarray:
    labels = np.array(output)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim == 0 or len(labels) != n_rows:
        raise ValueError(
            f"The model returned {len(np.atleast_1d(labels))} labels for {n_rows} rows. "
            "It must take a whole table and return one label per row."
        )
    if labels.dtype.kind in "fO" and pd.isna(labels).any():
        raise ValueError(
            "The model returned missing labels. Wrap it in a function that gives "
            "those rows a label of their own."
        )
    if labels.ndim > 1 or (labels.dtype.kind == "f" and np.any(labels % 1)):
        raise ValueError(
            "The model returned probabilities or continuous scores, such as "
            f"{labels[0].tolist()}, where one label per row is needed. Pass its "
            "predict, or a function that turns the scores into labels."
        )
    return labels
