"""The audit's tables of groups, and the clear gaps between them.

An attribute, such as sex, splits the rows into groups. An answer is a prediction that was
not sent to review. Each group has several rates, and each rate has a key: the name of its
measure, as in `_WORDS`, and the position of the label that it is about, or None. A rate is
an `Estimate`, with a `low` and a `high` end, and a `value` that is NaN where missing
outcomes leave only that range.
"""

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

# For each measure: the heading of its column, and the sentence that reports a gap in it.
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
    """A clear difference in one rate, between a group and the largest group."""

    measure: str
    ratio: float  # of the higher rate to the lower
    text: str


class Grouping(NamedTuple):
    """What the page shows for one attribute. The first lists have an entry per group."""

    name: Hashable
    groups: list[Any]
    sizes: list[int]
    n_answers: list[int]
    tables: list[dict[str, list[Estimate]]]  # each maps a heading to a rate per group
    gaps: list[Gap]  # by measure, in the order of `_WORDS`, and then the largest first
    too_small: list[str]
    has_promise: bool = False  # whether the coverage is promised within each group


def groupings_of(audited: Audited, name: Hashable) -> Iterator[Grouping]:
    """Yield the rates of an attribute's groups, over all rows and perhaps by prediction.

    Some answers may lack an outcome while all those with one prediction have it, as when
    only granted loans can default. The error can then be measured exactly within that
    prediction, which therefore gets a grouping of its own.
    """
    kept = ~audited.erased  # the group of an erased row is unknown
    answers = audited.answers.take(kept)
    groups = audited.attributes[name][kept]
    yield measure(name, groups, answers)
    counts = answers.counts()
    # The evidence is "measured" only if every one of the answers has an outcome.
    if estimate_error(counts).evidence == "measured" or len(answers.labels) > _MAX_LABELS:
        return
    for k, label in enumerate(answers.labels):
        if estimate_error(counts.of_prediction(k)).evidence == "measured":
            has_prediction = answers.prediction == k
            title = f"{name}, where the model says {show_value(label)}"
            yield measure(
                title,
                groups[has_prediction],
                answers.take(has_prediction),
                measures=("accepted_error",),
            )


def measure(
    name: Hashable, groups: pd.Series, answers: Answers, measures: Any = tuple(_WORDS)
) -> Grouping:
    """Return one attribute's rates by group, and the gaps that are beyond chance."""
    index, tallies = answers.tally_by([groups.reset_index(drop=True)])
    sizes = [int(tally.rows.sum()) for tally in tallies]
    n_answers = [int(tally.errors.answers.sum()) for tally in tallies]
    rates = [tally.rates() for tally in tallies]
    # A rate about one label is left out unless it is known well enough for some group.
    keys = [
        (kind, k)
        for kind, k in rates[0]
        if kind in measures and (k is None or any(r[kind, k].is_known for r in rates))
    ]
    tables: dict[Any, dict[str, list[Estimate]]] = {}
    for kind, k in keys:
        if k is None or len(answers.labels) <= _MAX_LABELS:
            heading_template, _ = _WORDS[kind]
            heading = heading_template.format(label=_label(answers, k))
            # The rates that are about no label share one table, under the key True.
            # Each other measure has its own table, with a column per label.
            table_key = k is None or kind
            tables.setdefault(table_key, {})[heading] = [r[kind, k] for r in rates]
    names = list(map(show_value, index))
    gaps = _find_gaps(names, tallies, keys, answers)
    gaps.sort(key=lambda gap: (list(_WORDS).index(gap.measure), -gap.ratio))
    small = [name for name, size in zip(names, sizes, strict=True) if size < _LEAST_ROWS]
    return Grouping(name, list(index), sizes, n_answers, list(tables.values()), gaps, small)


def _find_gaps(
    names: list[str], tallies: list[Tally], keys: list[Any], answers: Answers
) -> list[Gap]:
    """Return the rates, among `keys`, in which a group differs clearly from the largest.

    `names` and `tallies` have an entry per group. The comparison is with the largest group
    because pooling all the others would hide who fares worst.
    """
    sizes = np.array([tally.rows.sum() for tally in tallies])
    largest = int(sizes.argmax())
    compared_groups = [g for g in np.flatnonzero(sizes >= _LEAST_ROWS) if g != largest]
    if not compared_groups:
        return []
    # Bonferroni's correction: all the comparisons share the risk of a false finding.
    level = 1 - _RISK / len(compared_groups) / len(keys)
    largest_rates = tallies[largest].rates(level)
    found = []
    for g in compared_groups:
        group_rates = tallies[g].rates(level)
        shown_rates = tallies[g].rates(), tallies[largest].rates()
        ratios = {
            k: _ratio(group_rates[k], largest_rates[k])
            for k in keys
            if _differ(group_rates[k], largest_rates[k])
        }
        clearest = sorted(ratios, key=ratios.__getitem__, reverse=True)
        # The share of one label mirrors those of the others, so only the clearest is
        # reported. Of the gaps in missed rows, the clearest two are.
        shares = [key for key in clearest if key[0] == "share"]
        missed = [key for key in clearest if key[0] == "missed"]
        for key in (key for key in clearest if key not in shares[1:] + missed[2:]):
            kind, k = key
            first, second = (_short(rates[key]) for rates in shown_rates)
            gap = f"{first} of the group {names[g]}, against "
            gap += f"{second} of the group {names[largest]}"
            _, sentence_template = _WORDS[kind]
            text = sentence_template.format(label=_label(answers, k), gap=gap)
            found.append(Gap(kind, ratios[key], text))
    return found


def _nearest(first: Estimate, second: Estimate) -> list[float]:
    """Return a number for each of two rates, the lower rate first.

    The rates are ordered by the middles of their ranges. A rate with no value is given the
    end of its range that faces the other rate, so that a gap is never overstated.
    """
    lower, upper = sorted([first, second], key=lambda rate: rate.low + rate.high)
    return [
        np.nan_to_num(lower.value, nan=lower.high),
        np.nan_to_num(upper.value, nan=upper.low),
    ]


def _ratio(first: Estimate, second: Estimate) -> float:
    """Return the higher of two rates divided by the lower, which may be zero."""
    low, high = _nearest(first, second)
    return high / max(low, 1e-9)


def _differ(first: Estimate, second: Estimate) -> bool:
    """Say whether two rates differ clearly, and beyond their margins of error together."""
    lower, upper = sorted([first, second], key=lambda rate: rate.low + rate.high)
    low, high = _nearest(first, second)
    # The two margins of error that face each other add up as standard errors do.
    margin = np.hypot(lower.high - low, high - upper.low)
    is_large = _ratio(first, second) > _CLEARLY
    return first.is_known and second.is_known and is_large and high - low > margin


def _short(rate: Estimate) -> str:
    """Return a rate as text: its value alone if it has one, and otherwise its range."""
    return show_rate(rate) if np.isnan(rate.value) else f"{rate.value:.1%}"


def _label(answers: Answers, k: int | None) -> str:
    return "" if k is None else show_value(answers.labels[k])
