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
_CLEARLY = 1.25  # a gap is clear only if one rate is more than this many times the other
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
    has_group = ~audited.erased  # the group of a row that a ledger has erased is unknown
    answers = audited.answers.take(has_group)
    groups = audited.attributes[name][has_group]
    yield measure(name, groups, answers)
    counts = answers.counts()
    # The evidence is "measured" only if every one of the answers has an outcome.
    has_all_outcomes = estimate_error(counts).evidence == "measured"
    if has_all_outcomes or len(answers.labels) > _MAX_LABELS:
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
    """Return one attribute's rates by group, and the gaps that are beyond chance.

    Despite its name, `answers` holds every decided row. `groups` has the group of each.
    `measures` names the rates to include, among the keys of `_WORDS`.
    """
    # A tally has the counts of one group.
    group_index, tallies = answers.tally_by([groups.reset_index(drop=True)])
    sizes = [int(tally.rows.sum()) for tally in tallies]
    # `errors.answers` counts every answer, as right, wrong or unknown.
    n_answers = [int(tally.errors.answers.sum()) for tally in tallies]
    rates_by_group = [tally.rates() for tally in tallies]

    # A rate about one label is left out unless it is known well enough for some group.
    keys = []
    for kind, k in rates_by_group[0]:  # every group has the same keys
        if kind not in measures:
            continue
        if k is None or any(rates[kind, k].is_known for rates in rates_by_group):
            keys.append((kind, k))

    # The rates that are about no label share one table. Each other measure has a table of
    # its own, with a column per label.
    tables: dict[str, dict[str, list[Estimate]]] = {}
    for kind, k in keys:
        if k is None or len(answers.labels) <= _MAX_LABELS:
            heading_template, _ = _WORDS[kind]
            heading = heading_template.format(label=_label_text(answers, k))
            table = tables.setdefault("shared" if k is None else kind, {})
            table[heading] = [rates[kind, k] for rates in rates_by_group]

    group_names = list(map(show_value, group_index))
    gaps = _find_gaps(group_names, tallies, keys, answers)
    measure_order = list(_WORDS)
    gaps.sort(key=lambda gap: (measure_order.index(gap.measure), -gap.ratio))
    too_small = [
        group for group, size in zip(group_names, sizes, strict=True) if size < _LEAST_ROWS
    ]
    return Grouping(
        name, list(group_index), sizes, n_answers, list(tables.values()), gaps, too_small
    )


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
    corrected_level = 1 - _RISK / len(compared_groups) / len(keys)
    largest_rates = tallies[largest].rates(corrected_level)
    gaps = []
    for g in compared_groups:
        group_rates = tallies[g].rates(corrected_level)
        ratios = {
            key: _ratio(group_rates[key], largest_rates[key])
            for key in keys
            if _differ(group_rates[key], largest_rates[key])
        }
        clearest_first = sorted(ratios, key=ratios.__getitem__, reverse=True)
        # The share of one label mirrors those of the others, so only the clearest is
        # reported. Of the gaps in missed rows, the clearest two are.
        share_keys = [(kind, k) for kind, k in clearest_first if kind == "share"]
        missed_keys = [(kind, k) for kind, k in clearest_first if kind == "missed"]
        unreported = share_keys[1:] + missed_keys[2:]
        # The sentences quote the rates at the usual confidence level, as the tables do.
        quoted_group_rates = tallies[g].rates()
        quoted_largest_rates = tallies[largest].rates()
        for key in clearest_first:
            if key in unreported:
                continue
            kind, k = key
            comparison = (
                f"{_rate_text(quoted_group_rates[key])} of the group {names[g]}, against "
                f"{_rate_text(quoted_largest_rates[key])} of the group {names[largest]}"
            )
            _, sentence_template = _WORDS[kind]
            text = sentence_template.format(label=_label_text(answers, k), gap=comparison)
            gaps.append(Gap(kind, ratios[key], text))
    return gaps


def _comparable_values(first: Estimate, second: Estimate) -> list[float]:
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
    """Return the higher of two rates divided by the lower."""
    lower_value, upper_value = _comparable_values(first, second)
    return upper_value / max(lower_value, 1e-9)  # the lower rate may be zero


def _differ(first: Estimate, second: Estimate) -> bool:
    """Say whether two rates differ clearly, and beyond their margins of error together."""
    # Order the rates by the middles of their ranges.
    lower, upper = sorted([first, second], key=lambda rate: rate.low + rate.high)
    lower_value, upper_value = _comparable_values(first, second)
    # The two margins of error that face each other add up as standard errors do.
    margin = np.hypot(lower.high - lower_value, upper_value - upper.low)
    are_known = first.is_known and second.is_known  # neither range is too wide to show
    is_large = _ratio(first, second) > _CLEARLY
    return are_known and is_large and upper_value - lower_value > margin


def _rate_text(rate: Estimate) -> str:
    """Return a rate as text: its value alone if it has one, and otherwise its range."""
    return show_rate(rate) if np.isnan(rate.value) else f"{rate.value:.1%}"


def _label_text(answers: Answers, k: int | None) -> str:
    """Return the label at position `k` as text, or "" for a rate that is about no label."""
    return "" if k is None else show_value(answers.labels[k])
