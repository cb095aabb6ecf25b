"""Count answers by their outcome. This is all that the judge knows of a batch."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length

from .._calibration._assessment import members
from .._calibration._terms import Terms, below_threshold
from .._saving._parts import saved_as
from .._utils._labels import class_positions, find_errors, read_labels
from .._utils._types import Label

RIGHT = 0
WRONG = 1
UNKNOWN = 2


@saved_as("counts")
class Counts(NamedTuple):
    """Answers by outcome. The arrays are (n_batches, n_predictions, 3)."""

    answers: np.ndarray
    checks: np.ndarray  # those that were drawn as spot checks
    chances: np.ndarray  # (n_batches,): each answer's chance of being drawn

    @classmethod
    def of(
        cls,
        batches: np.ndarray,
        predictions: np.ndarray,
        outcomes: np.ndarray,
        is_check: np.ndarray,
        chances: np.ndarray,
        n_predictions: int,
    ) -> "Counts":
        """Count answers, given by the positions of their batch and their prediction."""
        shape = len(chances), n_predictions, 3
        cells = np.ravel_multi_index((batches, predictions, outcomes), shape)
        answers = np.bincount(cells, minlength=np.prod(shape))
        checks = np.bincount(cells[is_check], minlength=np.prod(shape))
        return cls(answers.reshape(shape), checks.reshape(shape), chances)

    def of_batches(self, chosen: Any) -> "Counts":
        return Counts(self.answers[chosen], self.checks[chosen], self.chances[chosen])

    def of_prediction(self, k: int | None) -> "Counts":
        """Return the counts of one prediction, or with None those of all."""
        if k is None:
            return self
        return Counts(self.answers[:, [k]], self.checks[:, [k]], self.chances)

    def pooled(self) -> "Counts":
        """Return the counts as if all answers had one prediction."""
        answers = self.answers.sum(axis=1, keepdims=True)
        checks = self.checks.sum(axis=1, keepdims=True)
        return Counts(answers, checks, self.chances)


@saved_as("missed counts")
class Missed(NamedTuple):
    """The rows of one true label. A missed one got another answer, with no review."""

    n_missed: int = 0
    n_known: int = 0  # rows that are known to have the label
    n_suspect: int = 0  # rows with no outcome that got another answer
    n_unknown: int = 0  # all rows with no outcome

    def plus(self, other: "Missed") -> "Missed":
        return Missed(*map(operator.add, self, other))

    @property
    def most_rows(self) -> int:
        """How many rows may have the label, if no further one was missed."""
        return self.n_known + self.n_unknown - self.n_suspect


@saved_as("counted batch")
class CountedBatch(NamedTuple):
    """One batch. Its predictions are those of `terms.classes`, and then any other."""

    name: str | None
    date: str  # in ISO form, or "" if it has none
    terms: Terms  # of the classifier that decided it
    n_rows: int
    n_below: int  # rejected by the threshold, whatever a capacity made of them
    answered: Counts
    covered: Counts  # the answers that a bound is about: none that a capacity forced
    verdicts: Counts  # as `answered`, with a verdict for the outcome of each spot check
    model: str = ""  # the user's name for it
    groups: tuple[tuple[Any, int, int], ...] = ()  # of `by`: each with n_rows and n_below
    missed: tuple[Missed, ...] = ()  # for each cap of `terms.promises.missed`

    @property
    def month(self) -> str:
        return self.date[:7]

    @property
    def n_answers(self) -> int:
        return int(self.answered.answers.sum())

    def with_groups(
        self, decisions: Mapping[str, np.ndarray], groups: np.ndarray
    ) -> "CountedBatch":
        """Add the counts of each group that has a promise of its own."""
        below = below_threshold(decisions)
        counts = [(group, len(at), int(below[at].sum())) for group, at in members(groups)]
        return self._replace(groups=tuple(counts))


def count_batch(
    decisions: Mapping[str, np.ndarray],
    y: np.ndarray | None,
    terms: Terms,
    *,
    name: str | None,
    date: str,
    trust_verdicts: bool,
    model: str = "",
) -> CountedBatch:
    """Count a whole batch's decisions. Their outcomes are in `y`, or in a column."""
    accepted = decisions["accepted"]
    n_rows = len(accepted)
    predictions = decisions["prediction"].astype(object)
    positions = class_positions(predictions, np.array(terms.classes, dtype=object))
    is_check = accepted & decisions.get("spot_check", False)
    # Checks are drawn evenly from a batch's answers.
    chance = np.array([is_check.sum() / max(accepted.sum(), 1)])
    stated = decisions.get("check_chance", np.zeros(0))
    if pd.notna(stated).any():
        chance = stated[:1].astype(float)

    def count(outcomes: np.ndarray, rows: np.ndarray) -> Counts:
        batches = np.zeros(rows.sum(), dtype=int)
        size = len(terms.classes) + 1
        return Counts.of(
            batches, positions[rows], outcomes[rows], is_check[rows], chance, size
        )

    true_labels, judged_labels = tell_apart(
        decisions, np.full(n_rows, None) if y is None else y
    )
    outcomes = _compare(true_labels, predictions)
    verdicts = _compare(judged_labels, predictions)
    if trust_verdicts:
        outcomes = np.where(outcomes == UNKNOWN, verdicts, outcomes)
        true_labels = np.where(pd.isna(true_labels), judged_labels, true_labels)
    covered = terms.covers(decisions)
    return CountedBatch(
        name=name,
        date=date,
        terms=terms,
        n_rows=n_rows,
        n_below=int(below_threshold(decisions).sum()),
        answered=count(outcomes, accepted),
        covered=count(outcomes, covered),
        verdicts=count(np.where(is_check, verdicts, UNKNOWN), accepted),
        model=model,
        missed=tuple(
            _count_missed(label, true_labels, covered & (predictions != label))
            for label, _ in terms.promises.missed
        ),
    )


def _count_missed(
    label: Label, true_labels: np.ndarray, is_otherwise: np.ndarray
) -> Missed:
    is_unknown = pd.isna(true_labels)
    has_label = np.where(is_unknown, np.array(None), true_labels) == label
    parts = has_label & is_otherwise, has_label, is_unknown & is_otherwise, is_unknown
    return Missed(*(int(part.sum()) for part in parts))


def _compare(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    is_known = pd.notna(labels)
    outcomes = np.full(len(labels), UNKNOWN)
    outcomes[is_known] = np.where(labels[is_known] == predictions[is_known], RIGHT, WRONG)
    return outcomes


def labels_of(batches: Sequence[CountedBatch]) -> list[Label]:
    """Return the classes of all their classifiers."""
    classes = {batch.terms.digest: batch.terms.classes for batch in batches}
    return list(dict.fromkeys(label for own in classes.values() for label in own))


def stack(batches: Sequence[CountedBatch], field: str, labels: list[Label]) -> Counts:
    """Join one field of some batches. The predictions are `labels`, and then any other."""
    positions = {label: k for k, label in enumerate(labels)}
    answers = np.zeros((len(batches), len(labels) + 1, 3), dtype=int)
    checks = np.zeros_like(answers)
    chances = np.zeros(len(batches))
    for b, batch in enumerate(batches):
        own: Counts = getattr(batch, field)
        places = [*(positions[label] for label in batch.terms.classes), -1]
        answers[b, places] = own.answers[0]
        checks[b, places] = own.checks[0]
        chances[b] = own.chances[0]
    return Counts(answers, checks, chances)


def outcomes_of(y_true: ArrayLike, y_pred: ArrayLike) -> np.ndarray:
    """Return `RIGHT`, `WRONG` or, where the true label is missing, `UNKNOWN`."""
    check_consistent_length(y_true, y_pred)
    truth = read_labels(y_true)
    is_known = ~pd.isna(truth)
    outcomes = np.full(len(truth), UNKNOWN)
    if is_known.any():
        outcomes[is_known] = find_errors(truth[is_known], read_labels(y_pred)[is_known])
    return outcomes


def tell_apart(
    decisions: Mapping[str, Any], y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's outcome and its verdict, or None.

    A ledger's y has a verdict where the outcome is unknown. So where the decisions show
    that a row was judged, only their own outcome counts.
    """

    def column(name: str) -> np.ndarray:
        is_given = name in decisions
        return np.asarray(decisions[name], object) if is_given else np.full(len(y), None)

    verdicts = column("verdict")
    outcomes = column("outcome")
    is_judged = pd.notna(verdicts) | pd.Series(column("disputed")).isin([True]).to_numpy()
    return np.where(pd.isna(outcomes) & ~is_judged, y, outcomes), verdicts
