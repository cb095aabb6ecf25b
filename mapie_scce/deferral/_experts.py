"""Read the experts' answers, which are known for only some rows."""

from typing import Any

import numpy as np
import pandas as pd


def read_answers(expert: Any, y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return a column per expert: 1 where right, 0 where wrong, NaN where not asked."""
    answers = np.array(expert, dtype=object)
    if answers.ndim not in (1, 2) or len(answers) != len(y):
        raise ValueError(
            f"expert must hold an answer for each of the {len(y)} rows, in one column per "
            f"expert, with None or NaN where there is none; got the shape {answers.shape}."
        )
    answers = answers.reshape(len(y), -1)
    missing = pd.isna(answers)
    if unknown := set(answers[~missing].tolist()) - set(classes.tolist()):
        raise ValueError(
            f"expert holds {list(unknown)[:5]}, which are not among the classes "
            f"{classes.tolist()}. Pass the experts' labels, with None where there is none."
        )
    answers[missing] = None
    return np.where(missing, np.nan, answers == y[:, None])
