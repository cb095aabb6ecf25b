"""All that is known of some rows, from which they are decided."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._saving._parts import saved_as
from .._utils._labels import fill_gaps, find_errors, join_labels
from ._ranks import Ranks


@saved_as("cause")
class Cause(NamedTuple):
    """Why a row goes to review. Whoever can give a cause defines it, with its words."""

    name: str  # in the `cause` column of the decisions
    heading: str  # follows "Sent to review: "
    note: str = ""  # a sentence to follow it, as a template over the confidence's columns
    # If given, the confidence supplies the factors, and this says where they come from.
    factors_from: str = ""
    # The heading fits these chances of an error. Beside any other, the mild one is used.
    chances: tuple[float, float] = (0.0, 1.0)
    mild_heading: str = ""


LOW_CONFIDENCE = Cause("ambiguous", "low confidence")
NOVEL = Cause("novel", "unlike the known rows")
INVALID = Cause("invalid_label", "the model gave no valid label")
CAPACITY = Cause("capacity", "among the least sure of its batch")


@saved_as("assessment")
@dataclass(frozen=True, eq=False)
class Assessment:
    """Arrays with an entry per row. A field that nobody has filled is None."""

    prediction: np.ndarray
    confidence: np.ndarray

    # From a confidence.
    found: np.ndarray | None = None  # the score rests on a counterfactual
    failed: np.ndarray | None = None  # a search for one found none
    search_error: np.ndarray | None = None  # and raised this
    unstable: np.ndarray | None = None  # the model contradicted itself
    class_distances: np.ndarray | None = None  # negative for the model's own label
    causes: tuple[Cause, ...] = (LOW_CONFIDENCE,)  # the usual one first
    cause: np.ndarray | None = None  # should the row be rejected: a position in `causes`
    meaning: str = ""  # of the score, for the axis of a figure
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # shown by decide

    # From the assessor.
    invalid: np.ndarray | None = None  # the reply is no label
    tiebreak: np.ndarray | None = None
    group: np.ndarray | None = None
    normality: np.ndarray | None = None  # lower is stranger
    positive: np.ndarray | None = None  # the probability of the second class

    # From the true labels.
    truth: np.ndarray | None = None
    wrong: np.ndarray | None = None
    unit: np.ndarray | None = None  # rows with the same one are not independent
    labelled: np.ndarray | None = None  # elsewhere, truth and wrong mean nothing

    def __len__(self) -> int:
        return len(self.confidence)

    @property
    def ranks(self) -> Ranks:
        return Ranks.of(self.confidence, self.tiebreak)

    @property
    def cause_positions(self) -> np.ndarray:
        """Each row's position in `causes`."""
        return np.zeros(len(self), np.int8) if self.cause is None else self.cause

    @property
    def is_invalid(self) -> np.ndarray:
        return np.zeros(len(self), dtype=bool) if self.invalid is None else self.invalid

    def with_truth(self, y: np.ndarray) -> "Assessment":
        """Add the true labels, of which some may be missing."""
        truth, known = fill_gaps(y)
        wrong = find_errors(truth, self.prediction)
        return replace(self, truth=truth.copy(), wrong=wrong, labelled=known)

    def take(self, rows: np.ndarray) -> "Assessment":
        return self._combine([self], lambda arrays: arrays[0][rows])

    @property
    def n_unlabelled(self) -> int:
        """How many rows lack a true label, where others have one."""
        return 0 if self.labelled is None else int(np.sum(~self.labelled))

    def with_known_truth(self) -> "Assessment":
        """Return the labelled rows."""
        return self if self.labelled is None else self.take(self.labelled)

    @classmethod
    def join(cls, parts: Sequence["Assessment"]) -> "Assessment":
        return cls._combine(parts, join_labels)

    @classmethod
    def _combine(
        cls, parts: Sequence["Assessment"], merge: Callable[..., Any]
    ) -> "Assessment":
        """Merge each array of the parts. The other fields are those of the first."""
        arrays = {
            name: merge([getattr(part, name) for part in parts])
            for name, value in vars(parts[0]).items()
            if isinstance(value, np.ndarray)
        }
        columns = {
            name: merge([part.columns[name] for part in parts]) for name in parts[0].columns
        }
        return replace(parts[0], **arrays, columns=columns)
