"""Find the batches at which the error has risen past its limit.

The result depends on the counts alone, and not on the order in which outcomes arrived. So
the monitor's alarms and the audit's replay of them are one and the same.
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
    """Return a check's part of the risk. Over all turns from 1, the parts add up to it."""
    return risk * (1 / math.log2(turn + 1) - 1 / math.log2(turn + 2))


def find_rises(
    batches: Sequence[CountedBatch], series: list[Series], risk: float = RISK_OF_RISE
) -> list[Rise]:
    """Return every rise among batches in the order of their dates.

    `series` is what `error_series` returns for them.
    """
    whole, *parts = series
    # With no limit at all, the answers should at least beat guessing.
    guessing = Limit(1 - 1 / max(len(labels_of(batches)), 2), "guessing")
    whole = whole._replace(limits=[limit or guessing for limit in whole.limits])
    missed = missed_series(batches)
    of_whole = risk * _SHARE_OF_ALL_ANSWERS / (1 + len(missed))
    rises = [rise for one in [*missed, whole] for rise in _rises_in(one, of_whole)]
    for part in parts:
        rises += _rises_in(part, risk * _SHARE_OF_PREDICTIONS / len(parts))
    return rises + list(_rises_in(verdict_series(batches), risk * _SHARE_OF_VERDICTS))


def _rises_in(series: Series, risk: float) -> Iterator[Rise]:
    """Test each batch, alone and with the latest ones that share its limit."""
    peers = defaultdict(list)
    for b, limit in enumerate(series.limits):
        if limit:
            peers[limit.value, limit.reference].append(b)
    for positions in peers.values():
        yield from _rises_among(series, positions, risk)


def _rises_among(series: Series, positions: list[int], risk: float) -> Iterator[Rise]:
    counts = series.counts.of_batches(positions)
    answers = _running_totals(counts.answers.sum(axis=1))
    checks = _running_totals(counts.checks.sum(axis=1))
    mature = mature_samples(counts)
    usual = [Sample()]  # at i: the mature outcomes of the first i batches, but for rises
    start = 0  # a rise is told once, so no later window reaches back into it
    for i, b in enumerate(positions):
        usual.append(usual[-1].plus(mature[i]))
        if answers[i + 1, WRONG] == answers[i, WRONG]:
            continue
        limit = series.limits[b]
        assert limit is not None
        firsts = _window_starts(start, i)
        allowed = risk_at(b + 1, risk) / len(firsts)
        for first in firsts:
            samples = samples_of(
                answers[i + 1] - answers[first], checks[i + 1] - checks[first]
            )
            found = [
                s
                for s in samples
                if _has_risen(s, limit, usual[first], allowed / len(samples))
            ]
            if found:
                yield Rise(positions[first : i + 1], series, limit, found[0])
                usual[-1] = usual[first]
                start = i + 1
                break


def _running_totals(counts: np.ndarray) -> np.ndarray:
    """Return the sums of the first 0, 1, 2 and so on rows."""
    return np.vstack([np.zeros_like(counts[:1]), counts.cumsum(axis=0)])


def _window_starts(start: int, last: int) -> list[int]:
    """Return where the windows begin that end at `last`, from the shortest."""
    firsts = [last]
    while firsts[-1] > start:
        firsts.append(max(last + 1 - _GROWTH ** len(firsts), start))
    return firsts


def _has_risen(sample: Sample, limit: Limit, earlier: Sample, risk: float) -> bool:
    """Test a sample against the limit's own counts, and against those with earlier batches.

    Quiet batches tell the usual error far better than a few calibration rows do.
    """
    if sample.n_bad <= limit.value * sample.n_rows:
        return False
    if limit.reference is None:
        return _is_unlikely(sample, limit.value, None, risk)
    if _is_unlikely(sample, limit.value, limit.reference, risk / 2):
        return True
    if not _is_unlikely(sample, limit.value, limit.reference.plus(earlier), risk / 2):
        return False
    # An error that has risen breaks a promise only if it is clearly past the bound too.
    return limit.source == "measured" or interval(*sample, 0.95)[0] > limit.value


def _is_unlikely(
    sample: Sample, limit: float, reference: Sample | None, risk: float
) -> bool:
    """As `chance_of(...) <= risk`, but quick for the many samples that are far from it.

    A binomial tail is at least the normal tail of the same deviance (Zubkov and
    Serov, 2013).
    """
    usual = limit if reference is None else reference.n_bad / reference.n_rows
    rate = sample.n_bad / sample.n_rows
    divergence = special.rel_entr(rate, usual) + special.rel_entr(1 - rate, 1 - usual)
    if special.ndtr(-math.sqrt(2 * sample.n_rows * max(divergence, 0))) > risk:
        return False
    return chance_of(sample, limit, reference) <= risk
