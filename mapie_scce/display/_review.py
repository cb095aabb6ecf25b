"""What review bought: the errors that the queue caught, and what reviewers made of them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._evidence._counts import UNKNOWN
from .._evidence._estimate import Estimate, estimate_error
from .._evidence_text import describe_overruled, state_rate
from .._utils._labels import show_list, show_value
from ..metrics._groups import Answers
from ._audited import Audited

_GOOD_QUEUE = 2  # times the error of the answers; less must be ruled out to call it random


class Side(NamedTuple):
    """The model's error in the queue, or among the answers."""

    error: Estimate
    n_rows: int

    @property
    def n_errors(self) -> np.ndarray:
        """The fewest and the most."""
        value, low, high, evidence = self.error
        return self.n_rows * np.array(
            [value, value] if evidence == "measured" else [low, high]
        )


def _sides(answers: Answers) -> tuple[Side, Side]:
    # No row of the queue is drawn at random.
    queue = replace(answers, accepted=~answers.accepted, chances=0 * answers.chances)
    return (
        Side(estimate_error(queue.counts()), int(queue.accepted.sum())),
        Side(estimate_error(answers.counts()), int(answers.accepted.sum())),
    )


def is_queue_random(audited: Audited) -> bool:
    """Say whether the queue shows no more errors than the answers, on enough outcomes."""
    queue, answers = (
        side.error.in_the_long_run(side.n_rows) for side in _sides(audited.answers)
    )
    is_known = queue.is_known and answers.is_known
    return is_known and queue.low <= answers.high and queue.high < _GOOD_QUEUE * answers.low


def what_review_bought(audited: Audited) -> list[str]:
    """Return sentences, each only as far as outcomes support it."""
    if audited.answers.accepted.all():
        return ["No row was sent to review."]
    return [
        *_caught(audited.answers),
        *_never_counted(audited.answers),
        *_mended(audited),
        *describe_overruled(audited.batches),
    ]


def _caught(answers: Answers) -> list[str]:
    """Compare the model's error in the queue with that among the answers."""
    queue, answered = _sides(answers)
    if not queue.error.is_known:
        return [
            "How many errors the queue caught cannot be known: too few of its rows have an "
            f"outcome. It is known to have held {queue.n_errors[0]:,.0f}."
        ]
    lines = [
        state_rate("In the queue, the model's error", queue.error)
        + ". "
        + state_rate("Among the answers it", answered.error)
        + "."
    ]
    if answered.error.is_known:
        by_chance = (queue.n_errors + answered.n_errors) * queue.n_rows / len(answers)
        lines.append(
            f"So the {queue.n_rows:,} rows sent to review held {_count(queue.n_errors)} of "
            f"the model's errors. As many random rows would have held {_count(by_chance)}."
        )
    return lines


def _never_counted(answers: Answers) -> list[str]:
    """Name the predictions whose errors nobody learns of, as with a refused loan."""
    by_prediction = answers.counts().answers.sum(axis=0)[:-1]
    has_outcomes = by_prediction[:, :UNKNOWN].any(axis=1)
    without_outcomes = np.flatnonzero(by_prediction.any(axis=1) & ~has_outcomes)
    if not (has_outcomes.any() and len(without_outcomes)):
        return []
    labels = show_list([show_value(answers.labels[k]) for k in without_outcomes])
    return [
        f"No answer {labels} has an outcome. If such answers never get one, as with a "
        "refusal, then the wrongful ones can never be counted."
    ]


def _mended(audited: Audited) -> list[str]:
    """Count what reviewers changed for better and for worse, by real outcomes alone."""
    answers = audited.answers
    missing = len(audited.answers.labels)
    is_judged = (audited.verdict != missing) & ~answers.accepted
    is_known = is_judged & (audited.outcome != missing)
    if not is_known.any():
        lacking = "verdict on the queue has an outcome to compare it with"
        return [f"Whether reviewers mended errors is not measurable: no {lacking}."]
    model, reviewer = (
        (labels == audited.outcome)[is_known]
        for labels in (answers.prediction, audited.verdict)
    )
    line = (
        f"On the {is_known.sum():,} rows of the queue that have a verdict and an outcome, "
        f"reviewers mended {np.sum(reviewer & ~model):,} of the model's {np.sum(~model):,} "
        f"errors, and made {np.sum(model & ~reviewer):,} new ones."
    )
    n_others = is_judged.sum() - is_known.sum()
    if n_others:
        line += (
            f" Their other {n_others:,} verdicts have no outcome, and may be unlike these."
        )
    return [line]


def _count(ends: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(f"{end:,.0f}" for end in ends))
