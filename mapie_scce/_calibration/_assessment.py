"""All that is known of some rows, from which they are decided."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._saving import saved_as
from .._utils import warn
from ._ranks import Ranks

CAUSES = ("ambiguous", "outcomes", "costly")


@saved_as("assessment")
@dataclass(frozen=True, eq=False)
class Assessment:
    """Arrays with an entry per row. A field that nobody has filled is None."""

    prediction: np.ndarray
    confidence: np.ndarray

    # From a confidence.
    failed: np.ndarray | None = None  # the search found no counterfactual
    search_error: np.ndarray | None = None  # and raised this
    unstable: np.ndarray | None = None  # the model contradicted itself
    class_distances: np.ndarray | None = None  # negative for the model's own label
    cause: np.ndarray | None = None  # should it be rejected: a position in CAUSES
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # shown by decide

    # From a rule.
    tiebreak: np.ndarray | None = None
    group: np.ndarray | None = None
    normality: np.ndarray | None = None  # lower is stranger
    positive: np.ndarray | None = None  # the probability of the second class

    # From the true labels.
    truth: np.ndarray | None = None
    wrong: np.ndarray | None = None
    labelled: np.ndarray | None = None  # elsewhere, truth and wrong mean nothing

    def __len__(self) -> int:
        return len(self.confidence)

    @property
    def ranks(self) -> Ranks:
        return Ranks.of(self.confidence, self.tiebreak)

    def take(self, rows: np.ndarray) -> "Assessment":
        return self._combine([self], lambda arrays: arrays[0][rows])

    def with_known_truth(self) -> "Assessment":
        """Return the labelled rows, with a warning if there are others."""
        if self.labelled is None or self.labelled.all():
            return self
        warn(
            f"Only {self.labelled.sum()} of the {len(self)} calibration rows have a true "
            "label. Errors are counted on those, which is valid only if they are a random "
            "sample. Otherwise, call calibrate on a fully labelled sample."
        )
        return replace(self.take(self.labelled), labelled=None)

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
