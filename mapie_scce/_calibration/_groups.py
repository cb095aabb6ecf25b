"""Rows by group."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd


def members(groups: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield each group and its rows. Missing values form the group None."""
    index, names = pd.factorize(groups, use_na_sentinel=False)
    rows = np.split(np.argsort(index, kind="stable"), np.cumsum(np.bincount(index))[:-1])
    for name, own in zip(names.tolist(), rows, strict=False):
        yield None if pd.isna(name) else name, own
