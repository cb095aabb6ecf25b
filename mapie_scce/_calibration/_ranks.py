"""The order of rows, by score and then by a tie-breaker in [0, 1), and their groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._saving._parts import saved_as


@saved_as("cutoff")
class Cutoff(NamedTuple):
    """The least rank that is accepted."""

    score: float
    tiebreak: float = 0.0


ACCEPT_ALL = Cutoff(-np.inf)
REJECT_ALL = Cutoff(np.inf, 1.0)


@dataclass(frozen=True, eq=False)
class Ranks:
    score: np.ndarray
    tiebreak: np.ndarray

    @classmethod
    def of(cls, scores: Any, tiebreak: np.ndarray | None = None) -> "Ranks":
        scores = np.asarray(scores, dtype=float)
        return cls(scores, np.zeros(len(scores)) if tiebreak is None else tiebreak)

    def __len__(self) -> int:
        return len(self.score)

    def take(self, rows: Any) -> "Ranks":
        return Ranks(self.score[rows], self.tiebreak[rows])

    def at(self, row: int) -> Cutoff:
        return Cutoff(float(self.score[row]), float(self.tiebreak[row]))

    def order(self) -> np.ndarray:
        """Return the positions of the rows, from the least sure."""
        return np.lexsort([self.tiebreak, self.score])

    def at_least(self, cutoff: "Cutoff | Ranks") -> np.ndarray:
        """Say which ranks are at or above the cutoff."""
        tied = self.score == cutoff.score
        return np.where(tied, self.tiebreak >= cutoff.tiebreak, self.score > cutoff.score)

    def equal(self, cutoff: "Cutoff | Ranks") -> np.ndarray:
        return (self.score == cutoff.score) & (self.tiebreak == cutoff.tiebreak)

    def count_up_to(self, others: "Ranks") -> np.ndarray:
        """Return how many of these ranks lie at or below each of the others."""
        scores = np.sort(self.score)
        if not self.tiebreak.any():
            order = np.argsort(others.score)  # a search for sorted values is far quicker
            counts = np.empty(len(others), dtype=np.intp)
            counts[order] = np.searchsorted(scores, others.score[order], "right")
            return counts
        tiebreaks = np.sort(self.tiebreak)

        def as_integers(ranks: Ranks) -> np.ndarray:
            position = sum(
                np.searchsorted(scores, ranks.score, s) for s in ("left", "right")
            )
            within = np.searchsorted(tiebreaks, ranks.tiebreak, "right")
            return position * (len(self) + 1) + within

        return np.searchsorted(np.sort(as_integers(self)), as_integers(others), "right")

    def p_values(self, others: "Ranks") -> np.ndarray:
        """Return the conformal p-value of each of the others, among these."""
        return (self.count_up_to(others) + 1) / (len(self) + 1)


def members(groups: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield each group and its rows. Missing values form the group None."""
    index, names = pd.factorize(groups, use_na_sentinel=False)
    rows = np.split(np.argsort(index, kind="stable"), np.cumsum(np.bincount(index))[:-1])
    for name, indices in zip(names.tolist(), rows, strict=False):
        yield None if pd.isna(name) else name, indices
