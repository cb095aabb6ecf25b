"""The limit that each batch's error is held to, and the one test against a limit.

A limit never rises by itself. A refit with no bound, or with a clearly higher one, is held
to the first level that was measured: at a calibration, or else in the first batches.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from .._calibration._bounds import chance_of_rise, upper_bound
from .._calibration._terms import Terms
from .._utils._types import Label
from ._counts import UNKNOWN, WRONG, CountedBatch, Counts, Missed, labels_of, stack
from ._estimate import lacks_a_prediction

_CLEARLY = 1.25  # times a rate
_BLOCK = 200  # answers. Fewer could be fully known just because they are wrong, or right.
_MATURE = 0.05  # the most unknown outcomes, as a share, in a block that serves as reference
_LEAST_LEVEL = 200  # outcomes, for a level to count as measured


class Sample(NamedTuple):
    """How many of some rows are bad: wrong, overruled, or sent to review."""

    n_bad: int = 0
    n_rows: int = 0

    def plus(self, other: "Sample") -> "Sample":
        return Sample(self.n_bad + other.n_bad, self.n_rows + other.n_rows)


class Limit(NamedTuple):
    """The most that a bad rate may be."""

    value: float
    # "user", "certificate", "own" or "first" classifier, "measured", or "guessing".
    source: str
    origin: str = ""  # the digest of the classifier whose limit it is
    reference: Sample | None = None  # what it was estimated from, unless it is exact


class Series(NamedTuple):
    """The answers of one prediction, or of all, and what each batch is held to."""

    label: Label  # the prediction, or for missed rows the true label; None stands for all
    counts: Counts
    limits: list[Limit | None]  # by batch
    kind: str = "error"  # or "missed", or "overruled"


@functools.lru_cache(maxsize=4096)
def chance_of(sample: Sample, limit: float, reference: Sample | None) -> float:
    """Return how likely so many bad rows are, if the limit is kept.

    An estimated limit has its own noise, which never averages out. So the sample is then
    compared with the `reference` counts, by Fisher's exact test.
    """
    if sample.n_bad <= limit * sample.n_rows:
        return 1.0
    if reference is None:
        return float(stats.binom.sf(sample.n_bad - 1, sample.n_rows, limit))
    return chance_of_rise(*sample, *reference)


def samples_of(answers: np.ndarray, checks: np.ndarray) -> list[Sample]:
    """Return all answers, and the spot checks if there are any, from counts by outcome.

    An unknown outcome counts as right. So a test can only grow surer as outcomes arrive,
    and repeating it, whichever come first, costs no further risk.
    """
    return [
        Sample(int(part[WRONG]), int(part.sum()))
        for part in (answers, checks)
        if part.any()
    ]


def error_series(batches: Sequence[CountedBatch], max_error: float | None) -> list[Series]:
    """Return the series of all answers, and then that of each prediction that has any."""
    labels = labels_of(batches)
    counts = stack(batches, "covered" if max_error is None else "answered", labels)
    predictions = np.flatnonzero(counts.answers[:, :-1].any(axis=(0, 2))).tolist()
    terms = {batch.terms.digest: batch.terms for batch in batches}
    digests = [batch.terms.digest for batch in batches]
    users = None if max_error is None else Limit(max_error, "user")
    bounds = {digest: _bound(own) for digest, own in terms.items()}
    whole: list[Limit | None] = [users] * len(batches)
    if users is None:
        whole = _held_to([bounds[digest] for digest in digests], counts)
    series = [Series(None, counts, whole)]
    for k in predictions:
        bounds = {
            digest: _bound_of_prediction(own, labels[k]) for digest, own in terms.items()
        }
        own = [bounds[digest] for digest in digests]
        part = counts.of_prediction(k)
        if not users:
            # A refit may trade one prediction's errors for another's, if its bound stands.
            stands = [
                _is_certificate(bound)
                or bool(limit and limit.source in ("own", "certificate"))
                for bound, limit in zip(own, whole, strict=True)
            ]
            limits = _held_to(own, part, stands)
        elif any(map(_is_certificate, own)):  # it covers no answer that a capacity forced
            part = stack(batches, "covered", labels).of_prediction(k)
            limits = [bound if _is_certificate(bound) else None for bound in own]
        else:  # the user's limit is a prediction's only if the others never tell
            limits = [users if lacks_a_prediction(counts) else None] * len(batches)
        series.append(Series(labels[k], part, limits))
    return series


def _is_certificate(limit: Limit | None) -> bool:
    return limit is not None and limit.source == "certificate"


def missed_series(batches: Sequence[CountedBatch]) -> list[Series]:
    """Return a series per class with a cap. Only its missed rows count as wrong."""
    labels = dict.fromkeys(
        label for batch in batches for label, _ in batch.terms.promises.missed
    )
    series = []
    for label in labels:
        answers = np.zeros((len(batches), 1, 3), dtype=int)
        limits: list[Limit | None] = [None] * len(batches)
        for b, batch in enumerate(batches):
            found = cap_on_missed(batch, label)
            if found:
                limits[b], missed = found
                answers[b, 0, :UNKNOWN] = (
                    missed.most_rows - missed.n_missed,
                    missed.n_missed,
                )
        counts = Counts(answers, np.zeros_like(answers), np.zeros(len(batches)))
        series.append(Series(label, counts, limits, "missed"))
    return series


def cap_on_missed(batch: CountedBatch, label: Label) -> tuple[Limit, Missed] | None:
    """Return the cap that a batch's classifier has for a class, with the batch's counts."""
    for (capped, cap), missed in zip(
        batch.terms.promises.missed, batch.missed, strict=True
    ):
        if capped == label:
            return Limit(cap, "certificate", batch.terms.digest), missed
    return None


def verdict_series(batches: Sequence[CountedBatch]) -> Series:
    """Return the spot checks that reviewers overruled. Nothing is promised of those."""
    counts = stack(batches, "verdicts", labels_of(batches))
    return Series(None, counts, _held_to([None] * len(batches), counts), "overruled")


def _held_to(
    bounds: list[Limit | None], counts: Counts, stands: list[bool] | None = None
) -> list[Limit | None]:
    """Return each batch's limit, from the bounds of their classifiers.

    A bound applies where it `stands`: by default, unless it is clearly above the first.
    """
    limits: list[Limit | None] = []
    first: Limit | None = None
    measured = Sample()
    for b, (bound, sample) in enumerate(zip(bounds, mature_samples(counts), strict=True)):
        if bound and not first:
            first = bound._replace(source="first")
        if stands is not None:
            limits.append(bound if stands[b] else first)
        elif (
            bound
            and first
            and (bound.source == "certificate" or bound.value <= _CLEARLY * first.value)
        ):
            limits.append(bound)
        else:
            limits.append(first)
        measured = measured.plus(sample)
        if not first and measured.n_rows >= _LEAST_LEVEL:
            first = _measured_level(measured)
    return limits


def _bound(terms: Terms) -> Limit | None:
    """Return a classifier's own bound on the error of its answers."""
    if terms.error_bound is None:
        return None
    if terms.promises.is_certified:
        return Limit(terms.error_bound, "certificate", terms.digest)
    n_known, n_wrong = map(sum, terms.answers)
    return Limit(terms.error_bound, "own", terms.digest, Sample(n_wrong, n_known))


def _bound_of_prediction(terms: Terms, label: Label) -> Limit | None:
    """Return a classifier's own bound on the error of the answers with one label."""
    cap = dict(terms.promises.errors).get(label)
    if cap:
        return Limit(cap, "certificate", terms.digest)
    if terms.error_bound is None or label not in terms.classes:
        return None
    n_known, n_wrong = (counts[terms.classes.index(label)] for counts in terms.answers)
    if not n_known:
        return None
    bound = float(upper_bound(n_wrong, n_known, 0.05))
    return Limit(bound, "own", terms.digest, Sample(n_wrong, n_known))


def _measured_level(sample: Sample) -> Limit:
    """Return a limit that lies clearly above a measured rate, and beyond its noise."""
    rate = sample.n_bad / sample.n_rows
    # Near 100%, a rate cannot grow by a quarter, but its rest can shrink by as much.
    clearly = min(_CLEARLY * rate, 1 - (1 - rate) / _CLEARLY)
    return Limit(max(clearly, float(upper_bound(*sample, 0.05))), "measured", "", sample)


def mature_samples(counts: Counts) -> list[Sample]:
    """Return what each batch adds to the evidence on the usual error.

    Batches are joined into blocks. At its last batch, a block gives its answers or else its
    spot checks, if nearly all of those are known. The unknown ones count as wrong.
    """
    samples = []
    block = np.zeros((2, 3), dtype=int)  # answers and checks, by outcome
    for batch in np.stack([counts.answers.sum(axis=1), counts.checks.sum(axis=1)], axis=1):
        block += batch
        samples.append(Sample())
        if block[0].sum() < _BLOCK:
            continue
        for part in block.tolist():
            if sum(part) and part[UNKNOWN] <= _MATURE * sum(part):
                samples[-1] = Sample(part[WRONG] + part[UNKNOWN], sum(part))
                break
        block[:] = 0
    return samples
