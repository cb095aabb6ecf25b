"""What review bought: the errors that the queue caught, and what reviewers made of them."""

from dataclasses import replace

import numpy as np

from ..metrics._errors import Evidence, describe_overruled
from ._audited import Audited


def what_review_bought(audited: Audited) -> list[str]:
    """Return sentences, each only as far as outcomes support it."""
    if audited.answers.accepted.all():
        return ["No row was sent to review."]
    judged = replace(audited.answers, truth=audited.verdict)
    checks = replace(
        judged, truth=np.where(judged.spot_check, judged.truth, len(judged.labels))
    )
    return [*_caught(audited), *_mended(audited), *describe_overruled(checks.counts())]


def _caught(audited: Audited) -> list[str]:
    """Compare the model's error in the queue with that among the answers."""
    answers = audited.answers
    queue = replace(answers, accepted=~answers.accepted)
    heard = answers.heard if answers.heard.any() else queue.heard
    inside, outside = (Evidence(part.counts(), heard) for part in (queue, answers))
    errors, n_queued = [inside.error(), outside.error()], inside.sizes.sum()
    if not errors[0].is_known:
        return [
            "How many errors the queue caught is not measurable: too few of its rows have "
            "an outcome."
        ]
    lines = [
        f"In the queue, the model's error is {errors[0]}. Among the answers it is "
        f"{errors[1]}."
    ]
    if errors[1].is_known:
        sizes = np.array([n_queued, outside.sizes.sum()])
        # Counted errors are exact. Others are known only within their ends.
        ends = np.array(
            [[e.value] * 2 if e.evidence == "measured" else e[1:3] for e in errors]
        )
        caught, by_chance = n_queued * ends[0], n_queued * (sizes @ ends) / sizes.sum()
        scope = "" if heard.all() else " in the batches that have outcomes"
        lines.append(
            f"So the {n_queued:,} rows sent to review{scope} held {_count(caught)} of the "
            f"model's errors. As many random rows would have held {_count(by_chance)}."
        )
    return lines


def _mended(audited: Audited) -> list[str]:
    """Count what reviewers changed for better and for worse, by real outcomes alone."""
    answers, missing = audited.answers, len(audited.answers.labels)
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
    if n_others := is_judged.sum() - is_known.sum():
        line += (
            f" Their other {n_others:,} verdicts have no outcome, and may be unlike these."
        )
    return [line]


def _count(ends: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(f"{end:,.0f}" for end in ends))
