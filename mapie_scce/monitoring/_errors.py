"""Count a batch's outcomes, and raise the alarm when the error of the answers rises."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from .._calibration._bounds import chance_of_rise, interval
from .._calibration._terms import Terms
from .._utils._checks import warn
from .._utils._types import Label
from ..metrics._errors import (
    ALL,
    LEAST_CELL,
    SPOT_CHECKS,
    UNKNOWN,
    WRONG,
    Evidence,
    count_answers,
    name_answers,
    overruled,
)
from ._decisions import Decisions
from ._history import PROMISED, Record, stack_counts

# The numbers of latest batches that are tested together, with their shares of the risk.
_WINDOWS = {1: 0.4, 3: 0.2, 10: 0.2, 10**9: 0.2}
_CLEARLY = 1.25  # times the earlier rate, for a rise with no bound to be worth an alarm
_MATURE = 0.05  # the most unknown outcomes, as a share, in a cell that serves as baseline

ADVICE = (
    "If a night's data was faulty, void it. Otherwise have the model mended, or fit again "
    "on recent outcomes, and switch_to the new classifier. To accept this level, calibrate "
    "that on recent rows whose outcomes are all known, or set the monitor's max_error."
)


def count_outcomes(decisions: Decisions, outcomes: np.ndarray, terms: Terms) -> np.ndarray:
    """Count one batch's outcomes, by (scope, sample, class, outcome)."""
    columns, shape = decisions.columns, (1, len(decisions.classes) + 1)
    checked = columns.get("spot_check", np.zeros(len(outcomes), bool))
    scopes = columns["accepted"], terms.covers(columns)
    return np.concatenate(
        [count_answers(decisions.labels, shape, outcomes, rows, checked) for rows in scopes]
    )


def merge_outcomes(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Keep the fuller count of each kind of row, and warn if a known outcome is dropped."""
    if not np.array_equal(old.sum(axis=-1), new.sum(axis=-1)):
        return new  # the same rows, triaged anew
    old, new = (
        np.stack([c[:, ALL] - c[:, SPOT_CHECKS], c[:, SPOT_CHECKS]], 1) for c in (old, new)
    )
    is_behind = (new[..., UNKNOWN] > old[..., UNKNOWN])[..., None]
    merged = np.where(is_behind, old, new)
    merged[:, ALL] += merged[:, SPOT_CHECKS]
    if np.any(new[..., :UNKNOWN] * is_behind):
        warn(
            "More of these outcomes were known last time, so those were kept and the new "
            "ones ignored. Pass all of the batch's known outcomes together."
        )
    return merged


class Test(NamedTuple):
    chance: float  # of so many errors, if nothing has changed
    weight: float  # its part of the risk, beside the other tests of its window
    finding: str


def error_alarm(records: Sequence[Record], max_error: float | None, risk: float) -> str:
    """Test the last batch, alone and with those before it, and word the clearest rise."""
    terms, positions = records[-1].terms, np.arange(len(records))
    outcomes, labels = stack_counts(records, "outcomes")
    verdicts = stack_counts(records, "verdicts")[0]
    alarmed = np.array([bool(record.error_alarm) for record in records[:-1]] + [False])
    is_peer = np.array([r.terms.error_bound == terms.error_bound for r in records])
    restart = _first_after_remedy(records, alarmed)
    # A rise that has had its alarm is not told again once the batches are back to normal.
    first = max(restart, positions[alarmed | ~is_peer].max(initial=-1) + 1)
    shares: dict[int, float] = defaultdict(float)
    for size, share in _WINDOWS.items():
        shares[max(len(records) - size, first)] += share
    worst, text = 1.0, ""
    for start, share in shares.items():
        is_earlier = (positions < start) & ~alarmed
        baseline = outcomes[is_earlier & (is_peer | (terms.error_bound is None)), PROMISED]
        tests = [
            *_test_errors(outcomes[start:, PROMISED], baseline, labels, terms, max_error),
            *_test_verdicts(
                verdicts[start:, PROMISED],
                verdicts[is_earlier & (positions >= restart), PROMISED],
            ),
        ]
        size = len(records) - start
        scope = "this batch" if size == 1 else f"the {size} batches up to this one"
        for test in tests:
            allowed = risk * share * test.weight / sum(other.weight for other in tests)
            if test.chance / allowed < worst:
                worst, text = test.chance / allowed, f"In {scope}, {test.finding}. {ADVICE}"
    return text


def _first_after_remedy(records: Sequence[Record], alarmed: np.ndarray) -> int:
    """Return where the last classifier begins that took over from one with an alarm."""
    digests = np.array([record.terms.digest for record in records])
    starts = [0, *np.flatnonzero(digests[1:] != digests[:-1]) + 1]
    return max((b for a, b in itertools.pairwise(starts) if alarmed[a:b].any()), default=0)


def _test_errors(
    recent: np.ndarray,
    earlier: np.ndarray,
    labels: list[Label],
    terms: Terms,
    max_error: float | None,
) -> Iterator[Test]:
    """Test all answers, and each prediction's, from counts as `Evidence` takes them."""
    evidence = Evidence(recent)
    known = np.flatnonzero(recent[:, ALL, :, :UNKNOWN].sum(axis=(0, 2))).tolist()
    if not known:
        return
    # A prediction is held to the user's limit only where the error of all is unknown.
    parts = [] if max_error and evidence.error().is_known else known
    for k in None, *parts:
        now, before = (
            c.sum(axis=2) if k is None else c[:, :, k] for c in (recent, earlier)
        )
        if found := _test(_samples(now), _baseline(before), k, labels, terms, max_error):
            chance, against = found
            error = evidence.error(k)
            shown = error if error.is_known else f"at least {error.low:.1%}"
            finding = (
                f"the error among {name_answers(k, labels)} is {shown}, against {against}"
            )
            yield Test(chance, 1.5 if k is None else 1 / len(parts), finding)


def _test(
    samples: np.ndarray,
    earlier: np.ndarray,
    k: int | None,
    labels: list[Label],
    terms: Terms,
    max_error: float | None,
) -> tuple[float, str] | None:
    """Return the p-value of so many known errors, and what they are compared with.

    `samples` is by (sample, outcome), and `earlier` by outcome. Both are of prediction `k`.
    """
    errors, sizes = samples[:, WRONG], samples.sum(axis=1)
    bound, whose = terms.error_bound, "the last bound" if terms.is_inherited else "a bound"

    def above(limit: float) -> float:
        return stats.binom.sf(errors - 1, sizes, limit).min() * len(samples)

    if max_error:
        return above(max_error), f"your limit of {max_error:.1%}"
    if bound is not None and k is None and terms.promises.is_certified:
        return above(bound), f"a certificate of {bound:.1%}"
    n_known = n_wrong = 0
    if bound is not None:
        is_own = [k is None or labels[k:][:1] == [label] for label in terms.classes]
        n_known, n_wrong = np.sum(terms.answers, axis=1, where=[*is_own, k is None])
    if bound is not None and n_known:
        bound = bound if k is None else interval(n_wrong, n_known, 0.9)[1]
        chances = [_chance(samples, errors / sizes > bound, n_wrong, n_known)]
        # Earlier batches tell the usual error better than a few calibration rows do. A rise
        # over them counts only where the error is clearly past the bound too.
        if earlier.any():
            usual = n_wrong + earlier[WRONG:].sum(), n_known + earlier.sum()
            chances.append(
                _chance(samples, interval(errors, sizes, 0.95)[0] > bound, *usual)
            )
        where = "" if k is None else " on those answers at calibration"
        return min(chances) * len(chances), f"{whose} of {bound:.1%}{where}"
    if earlier.any():
        return _test_rise(samples, earlier)
    guessing = 1 - 1 / max(len(labels), 2)
    return (above(guessing), f"{guessing:.1%} for guessing") if k is None else None


def _test_verdicts(recent: np.ndarray, earlier: np.ndarray) -> Iterator[Test]:
    now, before = (counts[:, SPOT_CHECKS].sum(axis=1) for counts in (recent, earlier))
    now, before = (c[c[:, :UNKNOWN].any(axis=1)].sum(axis=0) for c in (now, before))
    if now.any() and before.any():
        chance, against = _test_rise(now[None], before)
        share = overruled(recent)
        finding = f"reviewers overruled {share} of the spot checks, against {against}"
        yield Test(chance, 1, finding)


def _test_rise(samples: np.ndarray, earlier: np.ndarray) -> tuple[float, str]:
    """Compare with earlier batches, whose unknown outcomes may all be errors."""
    n_wrong, n_known = earlier[WRONG:].sum(), earlier.sum()
    # Near 100%, a rate cannot grow by a quarter, but its rest can shrink by as much.
    clearly = min(_CLEARLY * n_wrong / n_known, 1 - (1 - n_wrong / n_known) / _CLEARLY)
    is_large = samples[:, WRONG] / samples.sum(axis=1) > clearly
    most = "at most " * bool(earlier[UNKNOWN])
    against = f"{most}{n_wrong / n_known:.1%} in earlier batches"
    return _chance(samples, is_large, n_wrong, n_known), against


def _chance(samples: np.ndarray, is_large: np.ndarray, n_wrong: int, n_known: int) -> float:
    """Return Fisher's p-value for the worst of the large samples, allowing for all."""
    chances = [
        chance_of_rise(sample[WRONG], sample.sum(), n_wrong, n_known)
        for sample in samples[is_large]
    ]
    return min(chances, default=1.0) * len(samples)


def _fair_sample(cells: np.ndarray) -> np.ndarray:
    """Add up the fully known cells, and the others' spot checks, if any is known.

    Counts by (batch, sample, outcome) become counts by outcome.
    """
    is_whole = (cells[:, ALL, UNKNOWN] == 0) & (cells[:, ALL].sum(axis=1) >= LEAST_CELL)
    is_heard = cells[:, ALL, :UNKNOWN].any(axis=1)
    fair = np.where(is_whole[:, None], cells[:, ALL], cells[:, SPOT_CHECKS])
    return fair[is_heard].sum(axis=0)


def _samples(cells: np.ndarray) -> np.ndarray:
    """Return the fair sample, and all answers, each if it adds to what is known."""
    everyone, fair = cells[:, ALL].sum(axis=0), _fair_sample(cells)
    if not (everyone[UNKNOWN] and fair[:UNKNOWN].any()):
        return everyone[None]
    is_all = fair[:UNKNOWN].sum() == everyone[:UNKNOWN].sum()
    return fair[None] if is_all else np.array([fair, everyone])


def _baseline(cells: np.ndarray) -> np.ndarray:
    """Return the counts that bound the earlier error most closely."""
    everyone = cells[:, ALL]
    sizes = everyone.sum(axis=1)
    is_mature = (everyone[:, UNKNOWN] <= _MATURE * sizes) & (sizes >= LEAST_CELL)
    is_heard = everyone[:, UNKNOWN] < sizes
    choices = _fair_sample(cells), everyone[is_mature].sum(0), everyone[is_heard].sum(0)
    return min(choices, key=lambda c: (c[UNKNOWN] + c.sum() ** 0.5 + 1) / (c.sum() + 1e-9))
