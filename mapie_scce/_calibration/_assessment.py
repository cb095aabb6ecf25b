"""All that is known of some rows, from which they are ranked and decided.

A row's *rank* is the pair (score, tiebreak). The score is usually its confidence, and the
tiebreak is a number in [0, 1) that orders rows of equal score. A *cutoff* is a threshold on
ranks. A *reply* is whatever the model returned for a row, and it is *invalid* if it is no
label, such as an error message.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._saving._parts import saved_as
from .._utils._labels import fill_gaps, find_errors, join_labels


@saved_as("cutoff")
class Cutoff(NamedTuple):
    """The least rank that is accepted."""

    score: float
    tiebreak: float = 0.0


ACCEPT_ALL = Cutoff(-np.inf)
REJECT_ALL = Cutoff(np.inf, 1.0)  # no tiebreak reaches 1, so an infinite score fails too


@dataclass(frozen=True, eq=False)
class Ranks:
    """The ranks of some rows, as two arrays of shape (n_rows,). Higher is surer."""

    score: np.ndarray
    tiebreak: np.ndarray
    n_invalid: int = 0  # rows with no label, which rank lowest and never pass

    @classmethod
    def of(cls, scores: Any, tiebreak: np.ndarray | None = None) -> "Ranks":
        """Return the ranks of these scores. With no `tiebreak`, equal ones stay tied."""
        scores = np.asarray(scores, dtype=float)
        return cls(scores, np.zeros(len(scores)) if tiebreak is None else tiebreak)

    def __len__(self) -> int:
        return len(self.score)

    def take(self, rows: Any) -> "Ranks":
        return Ranks(self.score[rows], self.tiebreak[rows])

    def at(self, row: int) -> Cutoff:
        """Return the rank at this position, as the cutoff that just accepts that row."""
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
        """Return how many of these ranks lie at or below each of the others.

        The result has shape (len(others),).
        """
        scores = np.sort(self.score)
        if not self.tiebreak.any():  # ties are not broken, so the scores alone decide
            order = np.argsort(others.score)  # a search for sorted values is far quicker
            counts = np.empty(len(others), dtype=np.intp)
            counts[order] = np.searchsorted(scores, others.score[order], "right")
            return counts
        tiebreaks = np.sort(self.tiebreak)

        def as_integers(ranks: Ranks) -> np.ndarray:
            """Encode each (score, tiebreak) pair as one integer, for `searchsorted`.

            A rank of `self` is at or below a pair exactly if its integer is at or below
            that of the pair.
            """
            n_below = np.searchsorted(scores, ranks.score, side="left")
            n_at_or_below = np.searchsorted(scores, ranks.score, side="right")
            # Either count alone would give a score of `self` the same key as a score just
            # beside it. Their sum keeps "below", "equal" and "above" apart.
            score_key = n_below + n_at_or_below
            tiebreak_key = np.searchsorted(tiebreaks, ranks.tiebreak, side="right")
            # `tiebreak_key` is at most len(self), so it decides only among equal scores.
            return score_key * (len(self) + 1) + tiebreak_key

        sorted_keys = np.sort(as_integers(self))
        return np.searchsorted(sorted_keys, as_integers(others), side="right")

    def p_values(self, others: "Ranks") -> np.ndarray:
        """Return the conformal p-value of each of the others, among these ranks.

        It is the share of ranks at or below the other one, which itself counts as one more.
        """
        return (self.count_up_to(others) + 1) / (len(self) + 1)


def members(groups: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield each group's name and the indices of its rows.

    `groups` has one entry per row. Missing values form the group None.
    """
    codes, names = pd.factorize(groups, use_na_sentinel=False)
    group_ends = np.cumsum(np.bincount(codes))
    sorted_by_group = np.argsort(codes, kind="stable")
    indices_by_group = np.split(sorted_by_group, group_ends[:-1])
    # With no rows there is no name, but `np.split` still returns one empty part.
    for name, indices in zip(names.tolist(), indices_by_group, strict=False):
        yield None if pd.isna(name) else name, indices


@saved_as("cause")
class Cause(NamedTuple):
    """Why a row goes to review. Whoever can give a cause defines it, with its words."""

    name: str  # in the `cause` column of the decisions
    heading: str  # follows "Sent to review: "
    note: str = ""  # a sentence to follow it, as a template over the confidence's columns
    # If given, the confidence supplies the factors, and this says where they come from.
    factors_from: str = ""
    # The heading fits these chances of an error. Beside a lower one, the mild one is used.
    chances: tuple[float, float] = (0.0, 1.0)
    mild_heading: str = ""


LOW_CONFIDENCE = Cause("ambiguous", "low confidence")
NOVEL = Cause("novel", "unlike the known rows")
INVALID = Cause("invalid_label", "the model gave no valid label")
CAPACITY = Cause("capacity", "among the least sure of its batch")
ERASED = "forgotten"  # the cause of a row that a ledger has forgotten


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
    # Shape (n_rows, n_classes); lower is more plausible. It is the distance to each class,
    # and minus the confidence for the predicted one. Or it is minus each probability.
    class_distances: np.ndarray | None = None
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
    unit: np.ndarray | None = None  # numbers the customers, whose rows are not independent
    labelled: np.ndarray | None = None  # elsewhere, truth and wrong mean nothing

    def __len__(self) -> int:
        return len(self.confidence)

    @property
    def ranks(self) -> Ranks:
        """Each row's (confidence, tiebreak), with the number of invalid replies."""
        ranks = Ranks.of(self.confidence, self.tiebreak)
        return replace(ranks, n_invalid=int(self.is_invalid.sum()))

    @property
    def cause_positions(self) -> np.ndarray:
        """Each row's position in `causes`. By default it is 0, the usual cause."""
        return np.zeros(len(self), np.int8) if self.cause is None else self.cause

    @property
    def is_invalid(self) -> np.ndarray:
        return np.zeros(len(self), dtype=bool) if self.invalid is None else self.invalid

    @property
    def worth(self) -> float:
        """What one of these rows is worth as evidence, if an independent row is worth 1.

        At worst, all rows of a customer are alike. Then n rows say as much as
        n**2 / sum(size**2) independent ones, over the customers' sizes (Kish, 1965).
        """
        if self.unit is None or not len(self.unit):
            return 1.0
        _, sizes = np.unique(self.unit, return_counts=True)
        return float(sizes.sum() / np.square(sizes).sum())

    def with_truth(self, y: np.ndarray) -> "Assessment":
        """Add the true labels, of which some may be missing."""
        # A missing label gets a placeholder, so only the `labelled` rows mean anything.
        truth, has_label = fill_gaps(y)
        wrong = find_errors(truth, self.prediction)
        return replace(self, truth=truth.copy(), wrong=wrong, labelled=has_label)

    def without_truth(self) -> "Assessment":
        return replace(self, truth=None, wrong=None, labelled=None)

    def without_replies(self) -> "Assessment":
        """Return the assessment with None in place of each invalid reply.

        Such a reply may quote the values of its row, which must not be stored.
        """
        if not self.is_invalid.any():
            return self
        predictions = np.where(self.is_invalid, np.array(None), self.prediction)
        return replace(self, prediction=predictions)

    def take(self, rows: np.ndarray) -> "Assessment":
        """Return the assessment of the rows that these indices, or this mask, select."""
        # With this as the only part, `merge` gets each of its arrays in a list of one.
        return self._combine([self], merge=lambda arrays: arrays[0][rows])

    @property
    def n_unlabelled(self) -> int:
        """How many rows lack a true label. It is 0 if no labels were added at all."""
        return 0 if self.labelled is None else int(np.sum(~self.labelled))

    def with_known_truth(self) -> "Assessment":
        """Return the labelled rows, or all rows if no labels were added at all."""
        return self if self.labelled is None else self.take(self.labelled)

    @classmethod
    def join(cls, parts: Sequence["Assessment"]) -> "Assessment":
        """Concatenate the assessments of several sets of rows."""
        # `join_labels` concatenates without turning one part's numbers into text.
        return cls._combine(parts, merge=join_labels)

    @classmethod
    def _combine(
        cls, parts: Sequence["Assessment"], merge: Callable[..., Any]
    ) -> "Assessment":
        """Return an assessment whose arrays are made from those of the `parts`.

        For each array field and each of the `columns`, `merge` gets a list with that array
        of every part, and returns the new array. Other fields come from the first part.
        """
        arrays = {
            name: merge([getattr(part, name) for part in parts])
            for name, value in vars(parts[0]).items()
            if isinstance(value, np.ndarray)
        }
        columns = {
            name: merge([part.columns[name] for part in parts]) for name in parts[0].columns
        }
        return replace(parts[0], **arrays, columns=columns)
