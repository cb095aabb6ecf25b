"""The audit's tables of groups, and the clear gaps between them."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._evidence._estimate import Estimate, estimate_error
from .._evidence_text import show_rate
from .._utils._labels import show_value
from ..metrics._groups import Answers, Tally
from ._audited import Audited

_RISK = 0.05  # of any false finding among one attribute's groups
_CLEARLY = 1.25  # times the other rate
_LEAST_ROWS = 30  # a smaller group is too small to judge
_MAX_LABELS = 5  # with more, the tables have no column per label

# By measure: the head of its column, and a finding.
_WORDS = {
    "share": ("The model says {label}", "The model says {label} for {gap}."),
    "missed": (
        "Missed {label}",
        "Of the rows whose true label is {label}, it gives another answer, with no review, "
        "for {gap}.",
    ),
    "review_rate": ("Sent to review", "Rows are sent to review for {gap}."),
    "accepted_error": ("Error among the answers", "The answer is wrong for {gap}."),
}


class Gap(NamedTuple):
    measure: str
    ratio: float  # of the higher rate to the lower
    text: str


class Grouping(NamedTuple):
    name: Hashable
    groups: list[Any]
    sizes: list[int]
    n_answers: list[int]
    tables: list[dict[str, list[Estimate]]]  # columns by their heads, with a rate per group
    gaps: list[Gap]  # on predictions first, and then the largest first
    too_small: list[str]
    has_promise: bool = False  # on each group's share of answers


def groupings_of(audited: Audited, name: Hashable) -> Iterator[Grouping]:
    """Measure an attribute's groups, and again within a prediction that is better known."""
    kept = ~audited.erased
    answers = audited.answers.take(kept)
    groups = audited.attributes[name][kept]
    yield measure(name, groups, answers)
    counts = answers.counts()
    if estimate_error(counts).evidence == "measured" or len(answers.labels) > _MAX_LABELS:
        return
    for k, label in enumerate(answers.labels):
        if estimate_error(counts.of_prediction(k)).evidence == "measured":
            at = answers.prediction == k
            within = f"{name}, where the model says {show_value(label)}"
            yield measure(within, groups[at], answers.take(at), ("accepted_error",))


def measure(
    name: Hashable, groups: pd.Series, answers: Answers, measures: Any = tuple(_WORDS)
) -> Grouping:
    """Return one attribute's rates by group, and the gaps that are beyond chance."""
    index, tallies = answers.tally_by([groups.reset_index(drop=True)])
    sizes = [int(tally.rows.sum()) for tally in tallies]
    n_answers = [int(tally.errors.answers.sum()) for tally in tallies]
    rates = [tally.rates() for tally in tallies]
    keys = [
        key
        for key in rates[0]
        if key[0] in measures and (key[1] is None or any(r[key].is_known for r in rates))
    ]
    tables: dict[Any, dict[str, list[Estimate]]] = {}
    for kind, k in keys:
        if k is None or len(answers.labels) <= _MAX_LABELS:
            head = _WORDS[kind][0].format(label=_label(answers, k))
            tables.setdefault(k is None or kind, {})[head] = [r[kind, k] for r in rates]
    names = list(map(show_value, index))
    gaps = _find_gaps(names, tallies, keys, answers)
    gaps.sort(key=lambda gap: (list(_WORDS).index(gap.measure), -gap.ratio))
    small = [name for name, size in zip(names, sizes, strict=True) if size < _LEAST_ROWS]
    return Grouping(name, list(index), sizes, n_answers, list(tables.values()), gaps, small)


def _find_gaps(
    names: list[str], tallies: list[Tally], keys: list[Any], answers: Answers
) -> list[Gap]:
    """Compare each group with the largest. Pooling the rest would hide who fares worst."""
    sizes = np.array([tally.rows.sum() for tally in tallies])
    largest = int(sizes.argmax())
    subjects = [g for g in np.flatnonzero(sizes >= _LEAST_ROWS) if g != largest]
    if not subjects:
        return []
    level = 1 - _RISK / len(subjects) / len(keys)
    theirs = tallies[largest].rates(level)
    found = []
    for g in subjects:
        own = tallies[g].rates(level)
        shown = tallies[g].rates(), tallies[largest].rates()
        ratios = {k: _ratio(own[k], theirs[k]) for k in keys if _differ(own[k], theirs[k])}
        clearest = sorted(ratios, key=ratios.__getitem__, reverse=True)
        # The share of one label mirrors those of the others, so only one is told.
        shares = [key for key in clearest if key[0] == "share"]
        missed = [key for key in clearest if key[0] == "missed"]
        for key in (key for key in clearest if key not in shares[1:] + missed[2:]):
            first, second = (_short(rates[key]) for rates in shown)
            gap = f"{first} of the group {names[g]}, against "
            gap += f"{second} of the group {names[largest]}"
            text = _WORDS[key[0]][1].format(label=_label(answers, key[1]), gap=gap)
            found.append(Gap(key[0], ratios[key], text))
    return found


def _nearest(first: Estimate, second: Estimate) -> list[float]:
    """Return two rates, the lower first. Without a point, a rate is its nearer end."""
    lower, upper = sorted([first, second], key=lambda rate: rate.low + rate.high)
    return [
        np.nan_to_num(lower.value, nan=lower.high),
        np.nan_to_num(upper.value, nan=upper.low),
    ]


def _ratio(first: Estimate, second: Estimate) -> float:
    low, high = _nearest(first, second)
    return high / max(low, 1e-9)


def _differ(first: Estimate, second: Estimate) -> bool:
    """Say whether two rates differ clearly, and beyond their margins of error together."""
    lower, upper = sorted([first, second], key=lambda rate: rate.low + rate.high)
    low, high = _nearest(first, second)
    margin = np.hypot(lower.high - low, high - upper.low)
    is_large = _ratio(first, second) > _CLEARLY
    return first.is_known and second.is_known and is_large and high - low > margin


def _short(rate: Estimate) -> str:
    return show_rate(rate) if np.isnan(rate.value) else f"{rate.value:.1%}"


def _label(answers: Answers, k: int | None) -> str:
    return "" if k is None else show_value(answers.labels[k])
