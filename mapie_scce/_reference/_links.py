"""Columns that only take, together, the values of some reference row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from .._saving._parts import saved_as
from .._table._encoded import differs
from .._table._hashing import hash_rows

_MAX_PAIRS = 2**22


@saved_as("link")
@dataclass(frozen=True, eq=False)
class Link:
    """`combinations` of the `columns`, as codes, the commonest first."""

    columns: np.ndarray
    combinations: np.ndarray
    shares: np.ndarray

    @classmethod
    def observed(cls, columns: np.ndarray, codes: np.ndarray) -> "Link":
        """Collect the combinations that these columns take in the reference rows."""
        counts = pd.DataFrame(codes[:, columns]).value_counts(dropna=False, normalize=True)
        return cls(columns, counts.index.to_frame().to_numpy(float), counts.to_numpy())

    @property
    def is_one_hot(self) -> bool:
        values = self.combinations
        return bool(np.isin(values, (0, 1)).all() and values.sum(axis=1).max() == 1)

    def nearest(
        self, current: np.ndarray, wanted: np.ndarray, spans: np.ndarray, locked: np.ndarray
    ) -> np.ndarray:
        """Return the combinations that best keep the changes from `current` to `wanted`.

        A column's gap counts in full from its span on.
        """
        weights = np.where(locked, 1e6, np.where(differs(current, wanted), 1e3, 1.0))
        best = []
        for rows in gen_batches(len(current), max(_MAX_PAIRS // len(self.combinations), 1)):
            misfit = np.zeros((len(current[rows]), len(self.combinations)))
            for j, values in enumerate(self.combinations.T):
                cells = wanted[rows, j, None]
                with np.errstate(invalid="ignore"):
                    gaps = np.fmin(np.abs(cells - values) / spans[j], 1)
                misfit += weights[rows, j, None] * gaps * differs(cells, values)
            best.append(misfit.argmin(axis=1))
        return self.combinations[np.concatenate(best)]

    def holds(self, values: np.ndarray) -> np.ndarray:
        """Say which rows of values are known combinations."""
        return np.isin(hash_rows(values, 0), hash_rows(self.combinations, 0))
