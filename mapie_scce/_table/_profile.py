"""How a table's values are spread, in a few bins per column."""

from dataclasses import dataclass

import numpy as np

from .._saving import saved_as
from .._utils import Table
from ._containers import count_rows, is_sparse, take_rows
from ._encoded import Encoded
from ._schema import Schema

# A column's bins: its gaps, then 32 ranges or common categories, then rare categories.
N_COMMON, _N_RARE = 32, 8
N_BINS = 1 + N_COMMON + _N_RARE
_MAX_ROWS, _MAX_CELLS = 20_000, 2_000_000
_LEAST_COUNT = 5  # among the rows that choose the bins, for a category to have its own


@saved_as("profile")
@dataclass(frozen=True, eq=False)
class Profile:
    """By column: the `marks` that end a range or name a category, and the rows per bin."""

    categorical: np.ndarray
    marks: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, categorical: np.ndarray) -> "Profile":
        """Choose the bins on a fifth of the rows, which come in random order.

        Only the others are counted: bins would look too full among those that chose them.
        """
        choosers, counted = np.split(codes, [len(codes) // 5])
        marks = np.full((codes.shape[1], N_COMMON), np.inf)
        for j, values in enumerate(choosers.T):
            values = values[np.isfinite(values)]
            if categorical[j]:
                levels, sizes = np.unique(values, return_counts=True)
                order = np.argsort(-sizes, kind="stable")[:N_COMMON]
                chosen = levels[order[sizes[order] >= _LEAST_COUNT]]
            else:
                shares = np.linspace(0, 1, N_COMMON - 1)
                chosen = (
                    np.quantile(values, shares, method="lower") if len(values) else values
                )
            marks[j, : len(np.unique(chosen))] = np.unique(chosen)
        return cls(categorical, marks, cls(categorical, marks, np.zeros(0)).count(counted))

    def bins(self, column: int, codes: np.ndarray) -> np.ndarray:
        """Return the bin of each value of one column."""
        marks, known = self.marks[column], np.nan_to_num(codes)
        bins = np.searchsorted(marks, known)
        if self.categorical[column]:
            # Rare ones are spread over several bins, so that a new common one stands out.
            is_common = marks[np.minimum(bins, N_COMMON - 1)] == known
            bins = np.where(is_common, bins, N_COMMON + known.astype(np.int64) % _N_RARE)
        return np.where(np.isnan(codes), 0, 1 + bins)

    def count(self, codes: np.ndarray) -> np.ndarray:
        """Return the number of rows in each bin, by column."""
        return np.array(
            [
                np.bincount(self.bins(j, values), minlength=N_BINS)
                for j, values in enumerate(codes.T)
            ]
        )


def sample_rows(X: Table, most: int = _MAX_ROWS) -> Table:
    """Return a random sample that is small enough to encode at once."""
    size = min(most, max(_MAX_CELLS // X.shape[1], 200))
    return take_rows(X, np.random.default_rng(0).permutation(count_rows(X))[:size])


def profile_of(schema: Schema, X: Table) -> Profile | None:
    """Describe a sample of X, unless it is sparse."""
    if is_sparse(X) or not schema.kinds:
        return None
    return Profile.of(Encoded(schema, sample_rows(X)).codes, schema.categorical)
