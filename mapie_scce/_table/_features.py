"""Codes as plain numbers, for helper models that cannot take a raw table."""

import numpy as np
import pandas as pd

from .._saving._parts import saved_as

_MAX_LEVELS = 32


@saved_as("features")
class Features:
    """Numbers scaled to [0, 1], and the commonest levels of each category one-hot.

    Each feature has its `column` and, if one-hot, the `level` that it stands for.
    """

    def __init__(self, codes: np.ndarray, categorical: np.ndarray) -> None:
        levels = [
            pd.Series(column).value_counts().index[:_MAX_LEVELS].to_numpy()
            if c
            else [np.nan]
            for column, c in zip(codes.T, categorical, strict=True)
        ]
        self.column = np.repeat(np.arange(len(levels)), [len(column) for column in levels])
        self.level = np.concatenate(levels)
        self.one_hot = categorical[self.column]
        low, high, scale = (values[self.column] for values in spread(codes))
        self.low, self.span = low, np.where(high > low, high - low, 1.0)
        self.deviation = np.where(self.one_hot, 1.0, scale / self.span)

    def encode(self, codes: np.ndarray) -> np.ndarray:
        """Return the features, with each number in [0, 1] and a gap in the middle."""
        values = codes[:, self.column]
        scaled = np.nan_to_num((values - self.low) / self.span, nan=0.5, posinf=1, neginf=0)
        return np.ascontiguousarray(np.where(self.one_hot, values == self.level, scaled))

    def standardise(self, codes: np.ndarray) -> np.ndarray:
        """Return the features in standard deviations, and a flag for each missing cell."""
        numbers = np.clip(self.encode(codes) / self.deviation, -1e6, 1e6)
        return np.hstack([numbers, np.isnan(codes)])


def spread(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the least and the greatest finite code of each column, and its scale."""
    finite = pd.DataFrame(np.where(np.isfinite(codes), codes, np.nan))
    low, high = finite.min().fillna(0).to_numpy(), finite.max().fillna(0).to_numpy()
    # A power of two rescales exactly, and keeps the squares of extreme values in range.
    unit = np.ldexp(1.0, np.frexp(np.maximum(-low, high))[1] - 1)
    return low, high, np.where(high > low, (finite / unit).std(ddof=0) * unit, 1.0)
