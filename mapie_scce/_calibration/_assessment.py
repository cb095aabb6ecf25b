"""All that is known of some rows, from which they are decided."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._saving import saved_as
from ._ranks import Ranks


@saved_as("assessment")
@dataclass(frozen=True, eq=False)
class Assessment:
    """Arrays with an entry per row. A field that nobody has filled is None."""

    prediction: np.ndarray
    confidence: np.ndarray

    # From a confidence.
    failed: np.ndarray | None = None  # the search found no counterfactual
    unstable: np.ndarray | None = None  # the model contradicted itself
    closest: np.ndarray | None = None  # the closest counterfactual, as codes
    class_distances: np.ndarray | None = None  # negative for the model's own label
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # shown by decide

    # From a rule.
    tiebreak: np.ndarray | None = None
    group: np.ndarray | None = None
    normality: np.ndarray | None = None  # lower is stranger
    positive: np.ndarray | None = None  # the probability of the second class

    # From the true labels.
    truth: np.ndarray | None = None
    wrong: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.confidence)

    @property
    def ranks(self) -> Ranks:
        return Ranks.of(self.confidence, self.tiebreak)

    def take(self, rows: np.ndarray) -> "Assessment":
        return self._combine([self], lambda arrays: arrays[0][rows])

    @classmethod
    def join(cls, parts: Sequence["Assessment"]) -> "Assessment":
        return cls._combine(parts, np.concatenate)

    @classmethod
    def _combine(
        cls, parts: Sequence["Assessment"], merge: Callable[..., Any]
    ) -> "Assessment":
        arrays = {
            name: merge([getattr(part, name) for part in parts])
            for name, value in vars(parts[0]).items()
            if isinstance(value, np.ndarray)
        }
        columns = {
            name: merge([part.columns[name] for part in parts]) for name in parts[0].columns
        }
        return cls(**arrays, columns=columns)
