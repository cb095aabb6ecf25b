"""Find the batches at which the error has risen past its limit.

The result depends on the counts alone, and not on the order in which outcomes arrived. So
the monitor's alarms and the audit's replay of them are one and the same.

- A `Series` has the counts behind one rate, batch by batch, and each batch's limit.
- A window is a run of batches that ends at the one under test.
- A risk is a probability of a false alarm. It is divided among all tests, so that the total
  stays within it (Bonferroni's correction).
- A `Sample` is a count of bad rows, such as wrong answers, among some number of rows.
- A limit's reference is the sample that it was estimated from. An exact limit has none.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from .._calibration._bounds import interval
from ._counts import WRONG, CountedBatch, labels_of
from ._limits import (
    Limit,
    Sample,
    Series,
    chance_of,
    mature_samples,
    missed_series,
    samples_of,
    verdict_series,
)

# The most risk of any false rise, over a whole stream.
RISK_OF_RISE = 0.0225
# How that risk is divided among the kinds of series.
_SHARE_OF_ALL_ANSWERS = 0.5  # split equally with each cap on missed rows
_SHARE_OF_PREDICTIONS = 0.35
_SHARE_OF_VERDICTS = 0.15
_GROWTH = 4  # a batch is tested alone, and in windows of 4, 16, 64 and so on


class Rise(NamedTuple):
    """A window of batches whose known errors pass the limit beyond chance."""

    batches: list[int]  # their positions, up to the one that is tested
    series: Series
    limit: Limit
    sample: Sample


def risk_at(turn: int, risk: float) -> float:
    """Return the part of `risk` that the test number `turn`, counted from 1, may spend.

    Each turn's second term cancels the next turn's first, and 1 / log2(2) is 1. So the
    parts add up to `risk` over an endless stream. With the logarithm they shrink slowly,
    which leaves late batches some power.
    """
    return risk * (1 / math.log2(turn + 1) - 1 / math.log2(turn + 2))


def find_rises(
    batches: Sequence[CountedBatch], series: list[Series], risk: float = RISK_OF_RISE
) -> list[Rise]:
    """Return every rise among batches that are in the order of their dates.

    `series` is what `error_series` returns for them: that of all answers, and then one per
    prediction. The missed rows of each capped class are tested too, and so are the spot
    checks that reviewers overruled.
    """
    overall, *by_prediction = series
    # With no limit at all, the answers should at least beat guessing.
    n_classes = max(len(labels_of(batches)), 2)
    guessing = Limit(1 - 1 / n_classes, source="guessing")
    overall = overall._replace(limits=[limit or guessing for limit in overall.limits])
    missed = missed_series(batches)
    risk_each = risk * _SHARE_OF_ALL_ANSWERS / (1 + len(missed))
    rises = [rise for tested in [*missed, overall] for rise in _rises_in(tested, risk_each)]
    for prediction in by_prediction:
        rises += _rises_in(prediction, risk * _SHARE_OF_PREDICTIONS / len(by_prediction))
    rises += _rises_in(verdict_series(batches), risk * _SHARE_OF_VERDICTS)
    return rises


def _rises_in(series: Series, risk: float) -> Iterator[Rise]:
    """Yield the rises of one series. A window joins only batches with the same limit."""
    batches_by_limit = defaultdict(list)
    for b, limit in enumerate(series.limits):
        if limit:
            batches_by_limit[limit.value, limit.reference].append(b)
    for positions in batches_by_limit.values():
        yield from _rises_among(series, positions, risk)


def _rises_among(series: Series, positions: list[int], risk: float) -> Iterator[Rise]:
    """Yield the rises among the batches at these positions, which share one limit.

    Each batch with a wrong answer is tested in ever longer windows that end at it, both on
    all answers and on the spot checks. The shortest window that has risen is reported.
    """
    counts = series.counts.of_batches(positions)
    # Below, `start`, `first` and `last` are indices into `positions`. Row i of these two
    # arrays counts, by outcome, all batches before index i.
    answers_before = _running_totals(counts.answers.sum(axis=1))
    checks_before = _running_totals(counts.checks.sum(axis=1))
    # `usual_before[i]` shows the usual error before index i. It sums the earlier batches
    # whose outcomes are nearly all known, as `mature_samples` picks them, and leaves out
    # those that were part of a rise.
    mature = mature_samples(counts)
    usual_before = [Sample()]
    start = 0  # a rise is reported once, so no later window reaches back into it
    for last, position in enumerate(positions):
        usual_before.append(usual_before[-1].plus(mature[last]))
        n_wrong = answers_before[last + 1, WRONG] - answers_before[last, WRONG]
        if not n_wrong:
            continue
        limit = series.limits[position]
        assert limit is not None
        window_starts = _window_starts(start, last)
        window_risk = risk_at(position + 1, risk) / len(window_starts)
        for first in window_starts:
            window_answers = answers_before[last + 1] - answers_before[first]
            window_checks = checks_before[last + 1] - checks_before[first]
            samples = samples_of(window_answers, window_checks)
            usual = usual_before[first]
            risen = [
                sample
                for sample in samples
                if _has_risen(sample, limit, usual, window_risk / len(samples))
            ]
            if risen:
                yield Rise(positions[first : last + 1], series, limit, risen[0])
                usual_before[-1] = usual  # takes this window out of the usual error
                start = last + 1
                break


def _running_totals(counts: np.ndarray) -> np.ndarray:
    """Return the sums of the first 0, 1, 2 and so on rows."""
    return np.vstack([np.zeros_like(counts[:1]), counts.cumsum(axis=0)])


def _window_starts(start: int, last: int) -> list[int]:
    """Return the first batch of each window that ends at `last`, the shortest first.

    The windows hold 1, 4, 16 and so on batches, and the longest is cut off at `start`.
    """
    firsts = [last]
    while firsts[-1] > start:
        window_length = _GROWTH ** len(firsts)
        firsts.append(max(last + 1 - window_length, start))
    return firsts


def _has_risen(sample: Sample, limit: Limit, earlier: Sample, risk: float) -> bool:
    """Say whether the sample's rate lies above the limit by more than chance explains.

    An estimated limit gets two tests, each at half of the risk. One compares the sample
    with the limit's reference. The other adds `earlier`, the earlier batches with no rise,
    since those tell the usual error far better than a few calibration rows do.
    """
    if sample.n_bad <= limit.value * sample.n_rows:
        return False
    if limit.reference is None:
        return _is_unlikely(sample, limit.value, reference=None, risk=risk)
    if _is_unlikely(sample, limit.value, limit.reference, risk / 2):
        return True
    larger_reference = limit.reference.plus(earlier)
    if not _is_unlikely(sample, limit.value, larger_reference, risk / 2):
        return False
    # The rate is above the usual one. That is enough if the limit was only measured in the
    # first batches. A promised limit must also lie below the rate's whole 95% interval.
    if limit.source == "measured":
        return True
    lowest_rate, _ = interval(sample.n_bad, sample.n_rows, confidence_level=0.95)
    return lowest_rate > limit.value


def _is_unlikely(
    sample: Sample, limit: float, reference: Sample | None, risk: float
) -> bool:
    """Say whether the sample's p-value, `chance_of(...)`, is at most `risk`.

    The exact test is slow, so a cheap lower bound first rules out the many samples that are
    far from significant. A binomial tail is at least the normal tail beyond sqrt(2 n D),
    for n rows whose rate has the Kullback-Leibler divergence D from the usual rate (Zubkov
    and Serov, 2013).
    """
    usual = limit if reference is None else reference.n_bad / reference.n_rows
    rate = sample.n_bad / sample.n_rows
    divergence = special.rel_entr(rate, usual) + special.rel_entr(1 - rate, 1 - usual)
    # Rounding can make the divergence slightly negative.
    z_score = math.sqrt(2 * sample.n_rows * max(divergence, 0))
    least_p_value = special.ndtr(-z_score)
    if least_p_value > risk:
        return False
    return chance_of(sample, limit, reference) <= risk
