"""Exact (Clopper-Pearson) bounds on a rate."""

from typing import Any

import numpy as np
from scipy import stats


def upper_bound(count: Any, total: Any, risk: float) -> Any:
    """Return a bound that the true rate exceeds with probability at most `risk`."""
    bound = stats.beta.isf(risk, count + 1, np.maximum(total - count, 1))
    return np.where(count < total, bound, 1.0)


def interval(count: Any, total: Any, confidence_level: float) -> tuple[Any, Any]:
    risk = (1 - confidence_level) / 2
    return 1 - upper_bound(total - count, total, risk), upper_bound(count, total, risk)
