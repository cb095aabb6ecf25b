"""The cost of each answer, given each truth."""

from typing import Any

import numpy as np
import pandas as pd


def read_costs(error_costs: Any, classes: np.ndarray) -> np.ndarray:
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
