"""The audit's tables of groups, and the clear gaps between them."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._utils._labels import show_value
from ..metrics._errors import Estimate, Evidence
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


class Finding(NamedTuple):
    measure: str
    size: float  # the gap times the rows of the smaller side
    text: str


class Grouping(NamedTuple):
    name: Hashable
    groups: list[Any]
    sizes: list[int]
    tables: list[dict[str, list[Estimate]]]  # columns by their heads, with a rate per group
    findings: list[Finding]  # on predictions first, and then the largest first
    too_small: list[str]
    promise: str = ""  # for each group, if there is one
    states: tuple[str, ...] = ()


def groupings_of(audited: Audited, name: Hashable) -> Iterator[Grouping]:
    """Measure an attribute's groups, and again within a prediction that is better known."""
    kept = ~audited.erased
    answers, groups = audited.answers.take(kept), audited.attributes[name][kept]
    yield measure(name, groups, answers)
    evidence = Evidence(answers.counts())
    if evidence.error().evidence == "measured" or len(answers.labels) > _MAX_LABELS:
        return
    for k, label in enumerate(answers.labels):
        if evidence.error(k).evidence == "measured":
            at = answers.prediction == k
            within = f"{name}, where the model says {show_value(label)}"
            yield measure(within, groups[at], answers.take(at), ("accepted_error",))


def measure(
    name: Hashable, groups: pd.Series, answers: Answers, measures: Any = tuple(_WORDS)
) -> Grouping:
    """Return one attribute's rates by group, and the gaps that are beyond chance."""
    index, tallies = answers.tally_by([groups.reset_index(drop=True)])
    heard, sizes = answers.heard, [int(tally.rows.sum()) for tally in tallies]
    rates = [tally.rates(heard) for tally in tallies]
    keys = [
        key
        for key in rates[0]
        if key[0] in measures
        and (key[1] is None or any(r[key].high - r[key].low < 0.8 for r in rates))
    ]
    tables: dict[Any, dict[str, list[Estimate]]] = {}
    for kind, k in keys:
        if k is None or len(answers.labels) <= _MAX_LABELS:
            head = _WORDS[kind][0].format(label=_label(answers, k))
            tables.setdefault(k is None or kind, {})[head] = [r[kind, k] for r in rates]
    names = list(map(show_value, index))
    findings = _find_gaps(names, tallies, keys, answers)
    findings.sort(key=lambda finding: (list(_WORDS).index(finding.measure), -finding.size))
    small = [name for name, size in zip(names, sizes, strict=True) if size < _LEAST_ROWS]
    return Grouping(name, list(index), sizes, list(tables.values()), findings, small)


def _find_gaps(
    names: list[str], tallies: list[Tally], keys: list[Any], answers: Answers
) -> list[Finding]:
    """Compare each group with the rest. Of two groups, the smaller is the subject."""
    sizes = np.array([tally.rows.sum() for tally in tallies])
    judged = np.flatnonzero(sizes >= _LEAST_ROWS)
    if len(judged) < 2:
        return []
    is_pair = len(judged) == 2
    total = Tally(*(np.sum(counts, axis=0) for counts in zip(*tallies, strict=True)))
    heard = answers.heard
    subjects = [judged[sizes[judged].argmin()]] if is_pair else judged
    level, findings = 1 - _RISK / len(subjects) / len(keys), []
    for g in subjects:
        rest, others = Tally(*map(np.subtract, total, tallies[g])), "the others"
        if is_pair:
            rest, others = tallies[judged.sum() - g], f"the group {names[judged.sum() - g]}"
        own, theirs = tallies[g].rates(heard, level), rest.rates(heard, level)
        shown = [tally.rates(heard) for tally in (tallies[g], rest)]
        gaps = [key for key in keys if _differ(own[key], theirs[key])]
        gaps.sort(key=lambda key: -_ratio(own[key], theirs[key]))
        # The share of one label mirrors those of the others, so only one is told.
        shares = [key for key in gaps if key[0] == "share"]
        missed = [key for key in gaps if key[0] == "missed"]
        for key in (key for key in gaps if key not in shares[1:] + missed[2:]):
            first, second = (_short(rates[key]) for rates in shown)
            gap = f"{first} of the group {names[g]}, against {second} of {others}"
            text = _WORDS[key[0]][1].format(label=_label(answers, key[1]), gap=gap)
            size = np.ptp(_nearest(own[key], theirs[key])) * min(sizes[g], rest.rows.sum())
            findings.append(Finding(key[0], size, text))
    return findings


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
    return str(rate) if np.isnan(rate.value) else f"{rate.value:.1%}"


def _label(answers: Answers, k: int | None) -> str:
    return "" if k is None else show_value(answers.labels[k])
