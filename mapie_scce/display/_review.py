"""What review bought: the errors that the queue caught, and what reviewers made of them.

Here the queue is the rows sent to review, and the answers are the other rows, which kept
the model's prediction. A verdict is a reviewer's label, and an outcome is the true label.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._evidence._counts import UNKNOWN
from .._evidence._estimate import Estimate, estimate_error
from .._evidence_text import describe_overruled, state_rate
from .._utils._labels import show_list, show_value
from ..metrics._groups import Answers
from ._audited import Audited

# The model's error in a good queue is at least this many times its error among the answers.
_GOOD_QUEUE_RATIO = 2


class Side(NamedTuple):
    """The model's error in the queue, or among the answers."""

    error: Estimate
    n_rows: int

    @property
    def n_errors(self) -> np.ndarray:
        """The fewest and the most errors, which are equal if all outcomes are known."""
        value, low, high, evidence = self.error
        rate_ends = [value, value] if evidence == "measured" else [low, high]
        return self.n_rows * np.array(rate_ends)


def _sides(answers: Answers) -> tuple[Side, Side]:
    """Return the model's error in the queue, and then its error among the answers."""
    # `counts` covers only accepted rows, so the mask is inverted to count the queue. No
    # row of the queue is drawn as a spot check, so its chances of that are zero.
    queue = replace(answers, accepted=~answers.accepted, chances=0 * answers.chances)
    return (
        Side(estimate_error(queue.counts()), int(queue.accepted.sum())),
        Side(estimate_error(answers.counts()), int(answers.accepted.sum())),
    )


def is_queue_random(audited: Audited) -> bool:
    """Say whether the outcomes show that the queue is no better than a random one.

    That takes three things. The model's error is known well enough, both in the queue and
    among the answers. It is not clearly higher in the queue. And it is clearly less than
    `_GOOD_QUEUE_RATIO` times as high there.
    """
    queue, answered = _sides(audited.answers)
    # Widen both ranges, so that they hold for future rows too, and not only for these.
    queue_error = queue.error.in_the_long_run(queue.n_rows)
    answer_error = answered.error.in_the_long_run(answered.n_rows)
    are_known = queue_error.is_known and answer_error.is_known
    may_be_no_higher = queue_error.low <= answer_error.high
    cannot_be_good = queue_error.high < _GOOD_QUEUE_RATIO * answer_error.low
    return are_known and may_be_no_higher and cannot_be_good


def what_review_bought(audited: Audited) -> list[str]:
    """Return the sentences on what review achieved, as far as the outcomes show it."""
    if audited.answers.accepted.all():
        return ["No row was sent to review."]
    return [
        *_caught(audited.answers),
        *_never_counted(audited.answers),
        *_mended(audited),
        *describe_overruled(audited.batches),
    ]


def _caught(answers: Answers) -> list[str]:
    """Return sentences that compare the error in the queue with that among the answers."""
    queue, answered = _sides(answers)
    if not queue.error.is_known:
        fewest_errors, _ = queue.n_errors
        return [
            "How many errors the queue caught cannot be known: too few of its rows have an "
            f"outcome. It is known to have held {fewest_errors:,.0f}."
        ]
    lines = [
        state_rate("In the queue, the model's error", queue.error)
        + ". "
        + state_rate("Among the answers it", answered.error)
        + "."
    ]
    if answered.error.is_known:
        # On average, random rows hold errors in proportion to their number.
        all_errors = queue.n_errors + answered.n_errors
        n_all_rows = len(answers)  # which counts the rows of the queue too
        by_chance = _count_text(all_errors * queue.n_rows / n_all_rows)
        in_queue = _count_text(queue.n_errors)
        lines.append(
            f"So the {queue.n_rows:,} rows sent to review held {in_queue} of "
            f"the model's errors. As many random rows would have held {by_chance}."
        )
    return lines


def _never_counted(answers: Answers) -> list[str]:
    """Return a sentence on the predictions that never get an outcome, as a refused loan.

    The list is empty if every prediction has some outcome, or if none has.
    """
    # Summed over the batches, and without the last line, which is for missing predictions.
    # The shape is (n_labels, 3), and the columns are RIGHT, WRONG and UNKNOWN.
    by_prediction = answers.counts().answers.sum(axis=0)[:-1]
    has_answers = by_prediction.any(axis=1)
    has_outcomes = by_prediction[:, :UNKNOWN].any(axis=1)
    without_outcomes = np.flatnonzero(has_answers & ~has_outcomes)
    if not (has_outcomes.any() and len(without_outcomes)):
        return []
    labels = show_list([show_value(answers.labels[k]) for k in without_outcomes])
    return [
        f"No answer {labels} has an outcome. If such answers never get one, as with a "
        "refusal, then the wrongful ones can never be counted."
    ]


def _mended(audited: Audited) -> list[str]:
    """Return a sentence on how many errors reviewers mended, and how many they made.

    Only real outcomes count. A verdict that stood in for one would always be right.
    """
    answers = audited.answers
    # Labels are stored as positions in `labels`, and this one stands for no label.
    missing = len(answers.labels)
    is_reviewed = (audited.verdict != missing) & ~answers.accepted
    is_checkable = is_reviewed & (audited.outcome != missing)
    if not is_checkable.any():
        lacking = "verdict on the queue has an outcome to compare it with"
        return [f"Whether reviewers mended errors is not measurable: no {lacking}."]
    model_right = (answers.prediction == audited.outcome)[is_checkable]
    reviewer_right = (audited.verdict == audited.outcome)[is_checkable]
    n_checkable = is_checkable.sum()
    n_mended = np.sum(reviewer_right & ~model_right)
    n_introduced = np.sum(model_right & ~reviewer_right)
    line = (
        f"On the {n_checkable:,} rows of the queue that have a verdict and an outcome, "
        f"reviewers mended {n_mended:,} of the model's {np.sum(~model_right):,} "
        f"errors, and made {n_introduced:,} new ones."
    )
    n_others = is_reviewed.sum() - n_checkable
    if n_others:
        line += (
            f" Their other {n_others:,} verdicts have no outcome, and may be unlike these."
        )
    return [line]


def _count_text(ends: np.ndarray) -> str:
    """Return a range of counts as "3 to 7", or as "3" if both ends round to that."""
    return " to ".join(dict.fromkeys(f"{end:,.0f}" for end in ends))
