"""Count a batch's answers by their outcome. Promises are judged from these counts alone.

An answer is a row that kept the model's prediction, and did not go to review. A spot check,
or check, is an answer that was drawn at random for a reviewer to label. A capacity is a
fixed length of the review queue, which can force an answer on a row below the threshold. A
classifier's terms are its classes and promises, with its calibration counts.

The last axis of an array of counts is indexed by `RIGHT`, `WRONG` and `UNKNOWN`. So the
slice `:UNKNOWN` on that axis selects the answers whose outcome is known.
"""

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
        """Count answers by batch, prediction and outcome.

        The first four arrays have shape (n_answers,). `batches` and `predictions` hold
        positions along those axes, and `outcomes` holds `RIGHT`, `WRONG` or `UNKNOWN`.
        `chances` has shape (n_batches,).
        """
        shape = len(chances), n_predictions, 3
        # Number the cells of that shape, so that `bincount` can count the answers in each.
        flat_indices = np.ravel_multi_index((batches, predictions, outcomes), shape)
        answers = np.bincount(flat_indices, minlength=np.prod(shape))
        checks = np.bincount(flat_indices[is_check], minlength=np.prod(shape))
        return cls(answers.reshape(shape), checks.reshape(shape), chances)

    def of_batches(self, chosen: Any) -> "Counts":
        """Return the counts of some batches, given as a list of positions or a mask."""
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
        """The number of rows with the label, in the case with the lowest share missed.

        In that case every row with no outcome has the label, except for the suspect ones,
        which would add to the missed rows.
        """
        return self.n_known + self.n_unknown - self.n_suspect


@saved_as("counted batch")
class CountedBatch(NamedTuple):
    """The counts of one batch.

    Each `Counts` has shape (1, n_classes + 1, 3). Its predictions are those of
    `terms.classes`, followed by one for any other label.
    """

    name: str | None
    date: str  # in ISO form, or "" if it has none
    terms: Terms  # of the classifier that decided it
    n_rows: int
    n_below: int  # rejected by the threshold, whatever a capacity made of them
    answered: Counts
    covered: Counts  # the answers that a bound is about: none that a capacity forced
    verdicts: Counts  # as `answered`, with a verdict for the outcome of each spot check
    model: str = ""  # the user's name for it
    groups: tuple[tuple[Any, int, int], ...] = ()  # each is (group, n_rows, n_below)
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
        """Return a copy that also counts each group's rows, and those below the threshold.

        `groups` has the group of each row of `decisions`.
        """
        below = below_threshold(decisions)
        # `members` yields each group with the indices of its rows.
        counts = [
            (group, len(indices), int(below[indices].sum()))
            for group, indices in members(groups)
        ]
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
    """Count a whole batch's answers by prediction and outcome.

    `decisions` maps the columns of `decide` or `triage` to arrays of shape (n_rows,). The
    true labels come from `y`, which may be None, or from a column `outcome`: see
    `tell_apart`. With `trust_verdicts`, a reviewer's verdict stands in for a missing one.
    """
    accepted = decisions["accepted"]
    n_rows = len(accepted)
    predictions = decisions["prediction"].astype(object)
    class_indices = class_positions(predictions, np.array(terms.classes, dtype=object))
    is_check = accepted & decisions.get("spot_check", False)
    # All answers of a batch have the same chance of being drawn as a check. Take the chance
    # that `triage` stated, or else the share of the answers that were drawn.
    stated_chances = decisions.get("check_chance", np.zeros(0))
    if pd.notna(stated_chances).any():
        chance = stated_chances[:1].astype(float)  # shape (1,), for the one batch
    else:
        chance = np.array([is_check.sum() / max(accepted.sum(), 1)])

    def count(outcomes: np.ndarray, mask: np.ndarray) -> Counts:
        """Count the rows that the mask selects, all as batch 0."""
        batches = np.zeros(mask.sum(), dtype=int)
        n_predictions = len(terms.classes) + 1  # the last is for any other label
        return Counts.of(
            batches,
            class_indices[mask],
            outcomes[mask],
            is_check[mask],
            chance,
            n_predictions,
        )

    given_labels = np.full(n_rows, None) if y is None else y
    true_labels, verdicts = tell_apart(decisions, given_labels)
    # Each prediction as `RIGHT`, `WRONG` or `UNKNOWN`: by the truth, and by the reviewers.
    by_truth = _compare(true_labels, predictions)
    by_verdict = _compare(verdicts, predictions)
    if trust_verdicts:
        by_truth = np.where(by_truth == UNKNOWN, by_verdict, by_truth)
        true_labels = np.where(pd.isna(true_labels), verdicts, true_labels)
    # Only the spot checks are a fair sample of the answers, so other verdicts are left out.
    by_verdict_on_checks = np.where(is_check, by_verdict, UNKNOWN)
    covered = terms.covers(decisions)  # a mask of the answers that the error bound is about
    return CountedBatch(
        name=name,
        date=date,
        terms=terms,
        n_rows=n_rows,
        n_below=int(below_threshold(decisions).sum()),
        answered=count(by_truth, accepted),
        covered=count(by_truth, covered),
        verdicts=count(by_verdict_on_checks, accepted),
        model=model,
        missed=tuple(
            _count_missed(label, true_labels, covered & (predictions != label))
            for label, _cap in terms.promises.missed
        ),
    )


def _count_missed(
    label: Label, true_labels: np.ndarray, got_other_answer: np.ndarray
) -> Missed:
    """Count the rows that have this true label, or may have it, and those missed.

    Both arrays have shape (n_rows,). `got_other_answer` marks the answers whose prediction
    is another label.
    """
    is_unknown = pd.isna(true_labels)
    # Make every missing value None, since comparing pd.NA gives neither True nor False.
    comparable_labels = np.where(is_unknown, np.array(None), true_labels)
    has_label = comparable_labels == label
    return Missed(
        n_missed=int((has_label & got_other_answer).sum()),
        n_known=int(has_label.sum()),
        n_suspect=int((is_unknown & got_other_answer).sum()),
        n_unknown=int(is_unknown.sum()),
    )


def _compare(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Return `RIGHT` or `WRONG` for each prediction, or `UNKNOWN` where it has no label."""
    is_known = pd.notna(labels)
    outcomes = np.full(len(labels), UNKNOWN)
    outcomes[is_known] = np.where(labels[is_known] == predictions[is_known], RIGHT, WRONG)
    return outcomes


def labels_of(batches: Sequence[CountedBatch]) -> list[Label]:
    """Return the classes of all classifiers that decided these batches, each once."""
    by_classifier = {batch.terms.digest: batch.terms.classes for batch in batches}
    return list(
        dict.fromkeys(label for classes in by_classifier.values() for label in classes)
    )


def stack(batches: Sequence[CountedBatch], field: str, labels: list[Label]) -> Counts:
    """Join the counts of several batches, with shape (n_batches, len(labels) + 1, 3).

    `field` is "answered", "covered" or "verdicts". The batches' classifiers may have
    different classes, so each batch's predictions are put in the order of `labels`. The
    last prediction stands for any other label.
    """
    positions = {label: k for k, label in enumerate(labels)}
    answers = np.zeros((len(batches), len(labels) + 1, 3), dtype=int)
    checks = np.zeros_like(answers)
    chances = np.zeros(len(batches))
    for b, batch in enumerate(batches):
        counts: Counts = getattr(batch, field)
        class_columns = [positions[label] for label in batch.terms.classes]
        columns = [*class_columns, -1]  # "any other label" is last on both sides
        # A batch's own counts have a first axis of length 1.
        answers[b, columns] = counts.answers[0]
        checks[b, columns] = counts.checks[0]
        chances[b] = counts.chances[0]
    return Counts(answers, checks, chances)


def outcomes_of(y_true: ArrayLike, y_pred: ArrayLike) -> np.ndarray:
    """Return `RIGHT`, `WRONG` or, where the true label is missing, `UNKNOWN`."""
    check_consistent_length(y_true, y_pred)
    truth = read_labels(y_true)
    is_known = ~pd.isna(truth)
    outcomes = np.full(len(truth), UNKNOWN)
    if is_known.any():
        # `find_errors` gives booleans. False is stored as `RIGHT`, and True as `WRONG`.
        outcomes[is_known] = find_errors(truth[is_known], read_labels(y_pred)[is_known])
    return outcomes


def tell_apart(
    decisions: Mapping[str, Any], y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' true labels and their verdicts, each with gaps where there is none.

    A true label comes from the column `outcome` of the decisions, or else from `y`. But a
    `y` from a ledger holds the verdict where the outcome is unknown. So `y` is ignored for
    the rows that have a verdict or are disputed.
    """

    def column(name: str) -> np.ndarray:
        """Return a column of the decisions, or all None if they have no such column."""
        is_given = name in decisions
        return np.asarray(decisions[name], object) if is_given else np.full(len(y), None)

    verdicts = column("verdict")
    outcomes = column("outcome")
    is_disputed = pd.Series(column("disputed")).isin([True]).to_numpy()  # a gap is False
    is_judged = pd.notna(verdicts) | is_disputed
    true_labels = np.where(pd.isna(outcomes) & ~is_judged, y, outcomes)
    return true_labels, verdicts
