"""Find the batches at which the error has risen past its limit.

The result depends on the counts alone, and not on the order in which outcomes arrived. So
the monitor's alarms and the audit's replay of them are one and the same.

- A `Series` has the counts behind one rate, batch by batch, and each batch's limit.
- A window is a run of batches that ends at the one under test.
- A risk is a probability of a false alarm. It is divided among all tests, so that the total
  stays within it (Bonferroni's correction).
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
_SHARE_OF_ALL_ANSWERS = 0.5  # which the caps on missed rows share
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

    The parts telescope, so they add up to `risk` over an endless stream. They shrink
    slowly, which leaves late batches some power.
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
    guessing = Limit(1 - 1 / max(len(labels_of(batches)), 2), "guessing")
    overall = overall._replace(limits=[limit or guessing for limit in overall.limits])
    missed = missed_series(batches)
    risk_each = risk * _SHARE_OF_ALL_ANSWERS / (1 + len(missed))
    rises = [rise for tested in [*missed, overall] for rise in _rises_in(tested, risk_each)]
    for prediction in by_prediction:
        rises += _rises_in(prediction, risk * _SHARE_OF_PREDICTIONS / len(by_prediction))
    return rises + list(_rises_in(verdict_series(batches), risk * _SHARE_OF_VERDICTS))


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
    # Shape (len(positions) + 1, 3), by outcome. Batches j to i sum to [i + 1] - [j].
    answers = _running_totals(counts.answers.sum(axis=1))
    checks = _running_totals(counts.checks.sum(axis=1))
    mature = mature_samples(counts)
    # `usual[i]` shows the usual error before batch i. It sums the earlier batches whose
    # outcomes are nearly all known, and leaves out those that were part of a rise.
    usual = [Sample()]
    start = 0  # a rise is reported once, so no later window reaches back into it
    for i, b in enumerate(positions):
        usual.append(usual[-1].plus(mature[i]))
        if answers[i + 1, WRONG] == answers[i, WRONG]:
            continue
        limit = series.limits[b]
        assert limit is not None
        window_starts = _window_starts(start, i)
        window_risk = risk_at(b + 1, risk) / len(window_starts)
        for first in window_starts:
            samples = samples_of(
                answers[i + 1] - answers[first], checks[i + 1] - checks[first]
            )
            risen = [
                sample
                for sample in samples
                if _has_risen(sample, limit, usual[first], window_risk / len(samples))
            ]
            if risen:
                yield Rise(positions[first : i + 1], series, limit, risen[0])
                usual[-1] = usual[first]
                start = i + 1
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
        firsts.append(max(last + 1 - _GROWTH ** len(firsts), start))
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
    if not _is_unlikely(sample, limit.value, limit.reference.plus(earlier), risk / 2):
        return False
    # An error that has risen breaks a promise only if it is clearly past the bound too.
    # So its 95% interval must lie above the limit, unless that was measured, not promised.
    return limit.source == "measured" or interval(*sample, 0.95)[0] > limit.value


def _is_unlikely(
    sample: Sample, limit: float, reference: Sample | None, risk: float
) -> bool:
    """Say whether the sample's p-value, `chance_of(...)`, is at most `risk`.

    The exact test is slow, so a cheap lower bound first rules out the many samples that are
    far from significant. A binomial tail is at least the normal tail of the same deviance
    (Zubkov and Serov, 2013).
    """
    usual = limit if reference is None else reference.n_bad / reference.n_rows
    rate = sample.n_bad / sample.n_rows
    divergence = special.rel_entr(rate, usual) + special.rel_entr(1 - rate, 1 - usual)
    if special.ndtr(-math.sqrt(2 * sample.n_rows * max(divergence, 0))) > risk:
        return False
    return chance_of(sample, limit, reference) <= risk
