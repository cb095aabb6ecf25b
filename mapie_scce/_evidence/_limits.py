"""The limit that each batch's error is held to, and the one test against a limit.

A limit never rises by itself. A refit with no bound, or with a clearly higher one, is held
to the first level that was measured: at a calibration, or else in the first batches.

- An answer is a row that kept the model's prediction. A check is an answer that was drawn
  at random as a spot check.
- A `Counts` has arrays of shape (n_batches, n_predictions, 3), whose last axis is indexed
  by `RIGHT`, `WRONG` and `UNKNOWN`. The last prediction stands for any other label.
- A classifier's terms are its promises and calibration counts. Its digest identifies it.
- A certificate, or cap, is a limit that the classifier's threshold was chosen to keep. Any
  other bound of a classifier was estimated from its calibration rows.
- A row is missed if it got another answer than its true label, with no review.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from .._calibration._bounds import chance_of_rise, discount, upper_bound
from .._calibration._terms import Terms
from .._utils._types import Label
from ._counts import UNKNOWN, WRONG, CountedBatch, Counts, Missed, labels_of, stack
from ._estimate import has_label_without_outcomes

_CLEARLY = 1.25  # a rate is clearly above another if it is over this many times as high

# Fewer answers could all have an outcome just because they are wrong, or right.
_LEAST_BLOCK_SIZE = 200
_MOST_UNKNOWN_SHARE = 0.05  # of the outcomes in a block that shows the usual error

_OUTCOMES_FOR_LEVEL = 200  # with this many, the first level counts as measured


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
    """The counts behind one rate, batch by batch, and the limit that each is held to."""

    label: Label  # the prediction, or for missed rows the true label; None stands for all
    counts: Counts
    limits: list[Limit | None]  # by batch
    kind: str = "error"  # or "missed", or "overruled"


@functools.lru_cache(maxsize=4096)
def chance_of(sample: Sample, limit: float, reference: Sample | None) -> float:
    """Return the p-value of so many bad rows, if their true rate is at most `limit`.

    An exact limit has no `reference`, and gets a binomial test. A limit that was estimated
    from the `reference` counts has their noise, however large the sample grows. So the
    sample is then compared with those counts, by Fisher's exact test.
    """
    if sample.n_bad <= limit * sample.n_rows:
        return 1.0
    if reference is None:
        # `sf(k)` is the chance of more than k, so this is that of `n_bad` or more.
        return float(stats.binom.sf(sample.n_bad - 1, sample.n_rows, limit))
    return chance_of_rise(*sample, *reference)


def samples_of(answers: np.ndarray, checks: np.ndarray) -> list[Sample]:
    """Return a `Sample` of all answers and one of the spot checks. Omit an empty one.

    Both arrays have shape (3,), by outcome. An unknown outcome counts as right. So a test
    can only grow surer as outcomes arrive, in whatever order, and repeating it adds no risk
    of a false alarm.
    """
    return [
        Sample(int(part[WRONG]), int(part.sum()))
        for part in (answers, checks)
        if part.any()
    ]


def error_series(batches: Sequence[CountedBatch], max_error: float | None) -> list[Series]:
    """Return the series of all answers, and then one for each prediction that has any.

    `batches` are in the order of their dates. `max_error` is the user's own limit, which is
    about every answer. Without it, the classifiers' bounds apply. A bound is about the
    "covered" answers only. That leaves out rows that failed the threshold, but were
    answered because the review queue was full.
    """
    labels = labels_of(batches)
    which_answers = "covered" if max_error is None else "answered"
    counts = stack(batches, which_answers, labels)
    # The slice leaves out the last prediction, which stands for any other label.
    has_answers = counts.answers[:, :-1].any(axis=(0, 2))
    terms_by_digest = {batch.terms.digest: batch.terms for batch in batches}
    digests = [batch.terms.digest for batch in batches]
    user_limit = None if max_error is None else Limit(max_error, "user")
    overall_bound_of = {digest: _bound(terms) for digest, terms in terms_by_digest.items()}
    overall_limits: list[Limit | None] = [user_limit] * len(batches)
    if user_limit is None:
        overall_bounds = [overall_bound_of[digest] for digest in digests]
        overall_limits = _held_to(overall_bounds, counts)
    series = [Series(label=None, counts=counts, limits=overall_limits)]

    for k in np.flatnonzero(has_answers).tolist():
        prediction_bound_of = {
            digest: _bound_of_prediction(terms, labels[k])
            for digest, terms in terms_by_digest.items()
        }
        batch_bounds = [prediction_bound_of[digest] for digest in digests]
        prediction_counts = counts.of_prediction(k)
        if not user_limit:
            # A later classifier is normally held to about the first one's bound. But a
            # refit may trade one prediction's errors for another's. So if its bound on all
            # answers was taken as the limit, its bound on this prediction is taken too. A
            # certificate always is.
            keeps_own_bound = [
                _is_certificate(bound)
                or bool(limit and limit.source in ("own", "certificate"))
                for bound, limit in zip(batch_bounds, overall_limits, strict=True)
            ]
            limits = _held_to(batch_bounds, prediction_counts, keeps_own_bound)
        elif any(map(_is_certificate, batch_bounds)):
            # A certificate applies beside the user's limit, but only to covered answers.
            prediction_counts = stack(batches, "covered", labels).of_prediction(k)
            limits = [bound if _is_certificate(bound) else None for bound in batch_bounds]
        else:
            # If some prediction never gets an outcome, the error of all answers cannot be
            # measured. Only then is each prediction held to the user's limit.
            prediction_limit = user_limit if has_label_without_outcomes(counts) else None
            limits = [prediction_limit] * len(batches)
        series.append(Series(labels[k], prediction_counts, limits))
    return series


def _is_certificate(limit: Limit | None) -> bool:
    return limit is not None and limit.source == "certificate"


def missed_series(batches: Sequence[CountedBatch]) -> list[Series]:
    """Return a series for each class that has a cap on the share of its rows missed.

    So that it can be tested like an error, the class's missed rows are stored as wrong
    answers, and all its other possible rows as right ones. That is the case most favourable
    to the classifier. A batch with no such cap has no counts and no limit.
    """
    labels = dict.fromkeys(
        label for batch in batches for label, _cap in batch.terms.promises.missed
    )
    series = []
    for label in labels:
        answers = np.zeros((len(batches), 1, 3), dtype=int)
        limits: list[Limit | None] = [None] * len(batches)
        for b, batch in enumerate(batches):
            cap_and_counts = cap_on_missed(batch, label)
            if cap_and_counts:
                limits[b], missed = cap_and_counts
                # `most_rows` adds to the rows that are known to have the label those with
                # no outcome that would not count as missed.
                n_not_missed = missed.most_rows - missed.n_missed
                answers[b, 0, :UNKNOWN] = n_not_missed, missed.n_missed  # right, wrong
        counts = Counts(
            answers, checks=np.zeros_like(answers), chances=np.zeros(len(batches))
        )
        series.append(Series(label, counts, limits, "missed"))
    return series


def cap_on_missed(batch: CountedBatch, label: Label) -> tuple[Limit, Missed] | None:
    """Return a batch's cap on the missed rows of a class and their counts, or None."""
    caps = batch.terms.promises.missed  # pairs of a true label and its cap
    for (capped_label, cap), missed in zip(caps, batch.missed, strict=True):
        if capped_label == label:
            return Limit(cap, "certificate", batch.terms.digest), missed
    return None


def verdict_series(batches: Sequence[CountedBatch]) -> Series:
    """Return the series of the spot checks that reviewers overruled.

    No classifier promises that rate, so its limit is measured in the first batches.
    """
    counts = stack(batches, "verdicts", labels_of(batches))
    limits = _held_to(bounds=[None] * len(batches), counts=counts)
    return Series(label=None, counts=counts, limits=limits, kind="overruled")


def _held_to(
    bounds: list[Limit | None], counts: Counts, keeps_own_bound: list[bool] | None = None
) -> list[Limit | None]:
    """Return each batch's limit, given its classifier's bound or None in `bounds`.

    A batch is held to its own bound if that is a certificate, or is not clearly above the
    first level. Otherwise it is held to the first level. That is the first bound, or the
    rate measured in `counts` if enough outcomes come before any bound. Until then there is
    no limit. If `keeps_own_bound` is given, it alone says which batches keep their bound.
    """
    limits: list[Limit | None] = []
    first_level: Limit | None = None
    measured = Sample()  # the errors so far, in batches whose outcomes are nearly all known
    for b, (bound, sample) in enumerate(zip(bounds, mature_samples(counts), strict=True)):
        if bound and not first_level:
            first_level = bound._replace(source="first")
        if keeps_own_bound is not None:
            uses_bound = keeps_own_bound[b]
        elif bound and first_level:
            is_near_first = bound.value <= _CLEARLY * first_level.value
            uses_bound = bound.source == "certificate" or is_near_first
        else:
            uses_bound = False
        limits.append(bound if uses_bound else first_level)
        measured = measured.plus(sample)
        if not first_level and measured.n_rows >= _OUTCOMES_FOR_LEVEL:
            first_level = _measured_level(measured)
    return limits


def _bound(terms: Terms) -> Limit | None:
    """Return a classifier's own bound on the error of its answers."""
    if terms.error_bound is None:
        return None
    if terms.promises.is_certified:
        return Limit(terms.error_bound, "certificate", terms.digest)
    # The calibration answers that have a true label, and the wrong ones among them.
    known_by_class, wrong_by_class = terms.answers
    reference = Sample(
        n_bad=discount(sum(wrong_by_class), terms.worth),
        n_rows=discount(sum(known_by_class), terms.worth),
    )
    return Limit(terms.error_bound, "own", terms.digest, reference)


def _bound_of_prediction(terms: Terms, label: Label) -> Limit | None:
    """Return a classifier's own bound on the error of the answers with one label.

    That is its certified cap for the label, or else a 95% upper bound from the calibration
    answers with that label. Return None if there is neither.
    """
    cap = dict(terms.promises.errors).get(label)
    if cap:
        return Limit(cap, "certificate", terms.digest)
    if terms.error_bound is None or label not in terms.classes:
        return None
    # The calibration answers that have a true label, and the wrong ones among them.
    known_by_class, wrong_by_class = terms.answers
    k = terms.classes.index(label)
    n_known = discount(known_by_class[k], terms.worth)
    n_wrong = discount(wrong_by_class[k], terms.worth)
    if not n_known:
        return None
    bound = float(upper_bound(n_wrong, n_known, risk=0.05))
    return Limit(bound, "own", terms.digest, Sample(n_wrong, n_known))


def _measured_level(sample: Sample) -> Limit:
    """Return a limit clearly above a measured rate, and at least its 95% upper bound."""
    rate = sample.n_bad / sample.n_rows
    # Near 100%, a rate cannot grow by that factor. So shrink 1 - rate by it instead.
    clearly_above = min(_CLEARLY * rate, 1 - (1 - rate) / _CLEARLY)
    beyond_noise = float(upper_bound(sample.n_bad, sample.n_rows, risk=0.05))
    return Limit(max(clearly_above, beyond_noise), "measured", origin="", reference=sample)


def mature_samples(counts: Counts) -> list[Sample]:
    """Return one `Sample` per batch: what it adds to the evidence on the usual error.

    Consecutive batches are joined into blocks of at least `_LEAST_BLOCK_SIZE` answers. A
    block is mature if nearly all of its answers have an outcome, or else nearly all of its
    spot checks. The block's last batch then gets those as its sample, with the unknown ones
    counted as wrong. Every other batch gets an empty sample.
    """
    samples = []
    # Summed over the predictions, with shape (n_batches, 3).
    answers_by_batch = counts.answers.sum(axis=1)
    checks_by_batch = counts.checks.sum(axis=1)
    block_answers = np.zeros(3, dtype=int)
    block_checks = np.zeros(3, dtype=int)
    for answers, checks in zip(answers_by_batch, checks_by_batch, strict=True):
        block_answers += answers
        block_checks += checks
        samples.append(Sample())
        if block_answers.sum() < _LEAST_BLOCK_SIZE:
            continue
        for by_outcome in block_answers.tolist(), block_checks.tolist():
            total = sum(by_outcome)
            if total and by_outcome[UNKNOWN] <= _MOST_UNKNOWN_SHARE * total:
                samples[-1] = Sample(by_outcome[WRONG] + by_outcome[UNKNOWN], total)
                break
        block_answers[:] = 0
        block_checks[:] = 0
    return samples
