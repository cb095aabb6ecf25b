"""The share of some answers that is wrong, whichever of their outcomes are missing.

Which outcomes are known may depend on anything, the truth included. Two things still hold.

Counting: of n answers, with W known to be wrong and U unknown, the share lies from W / n to
(W + U) / n, for certain.

Spot checks: they were drawn at random, so they give an interval. A check with no outcome
counts as right at the lower end, and as wrong at the upper.

An answer is a row that kept the model's prediction, and a check is a spot check. The arrays
`answers` and `checks` of a `Counts` have shape (n_batches, n_predictions, 3), and their
last axis is indexed by `RIGHT`, `WRONG` and `UNKNOWN`. `chances` has, for each batch, an
answer's chance of being drawn as a check. A risk is the probability that an interval misses
the truth: one minus its confidence level.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from .._calibration._bounds import interval
from ._counts import RIGHT, UNKNOWN, WRONG, Counts, Missed

NOT_MEASURABLE = "not measurable"

_LEAST_CHECKS = 10  # fewer give an interval, and no point
_NEGLIGIBLE = 0.05  # of the answers: predictions with no outcome that can just be bounded
# A wider range says nothing of use. The limit depends on whether there is a point estimate.
_WIDEST_WITH_POINT = 0.5
_WIDEST_WITHOUT_POINT = 0.25


class Estimate(NamedTuple):
    """A rate, and the ends between which it lies."""

    value: float = np.nan  # unknown unless a fair sample is fully known
    low: float = 0.0
    high: float = 1.0
    evidence: str = NOT_MEASURABLE  # or "measured", "estimated" or "bounded"

    @classmethod
    def counted(cls, count: int, total: int, level: float = 0.95) -> "Estimate":
        """Return `count / total`, with the Clopper-Pearson interval around it."""
        if not total:
            return cls()
        low, high = interval(count, total, level)
        return cls(count / total, float(low), float(high), "measured")

    @property
    def is_measurable(self) -> bool:
        return self.evidence != NOT_MEASURABLE

    @property
    def is_known(self) -> bool:
        """Whether the ends are close enough to be worth showing."""
        widest = _WIDEST_WITHOUT_POINT if np.isnan(self.value) else _WIDEST_WITH_POINT
        return self.is_measurable and self.high - self.low <= widest

    def in_the_long_run(self, total: int, level: float = 0.95) -> "Estimate":
        """Widen the ends, which are about these `total` rows, to hold for future rows too.

        A "measured" rate has such an interval already.
        """
        if self.evidence == "measured" or not total:
            return self
        # Take each end as a count of rows, and keep the outer end of the Clopper-Pearson
        # interval around that count.
        low, _ = interval(self.low * total, total, level)
        _, high = interval(self.high * total, total, level)
        return self._replace(low=float(low), high=float(high))


def estimate_error(counts: Counts, level: float = 0.95) -> Estimate:
    """Estimate the share of these answers that is wrong, at the confidence `level`.

    If some outcomes are unknown, two ranges for the number of wrong answers are
    intersected. The first pools all answers, and gets half of the risk. The second adds up
    one range per prediction, and those share the other half. That sum is far narrower where
    one prediction's outcomes are all known.
    """
    by_prediction = counts.answers.sum(axis=0)  # (n_predictions, 3)
    n_right, n_wrong, n_unknown = by_prediction.sum(axis=0).tolist()
    total = n_right + n_wrong + n_unknown
    if not n_unknown:
        return Estimate.counted(n_wrong, total, level)

    n_predicted_classes = np.count_nonzero(by_prediction.sum(axis=1))
    # With one predicted class the two ranges are the same, so the risk need not be split.
    risk = 1 - level if n_predicted_classes == 1 else (1 - level) / 2
    pooled_least, pooled_most = _wrong_answers(counts.pooled(), risk)
    summed_least, summed_most = _wrong_answers(counts, risk / n_predicted_classes)
    least = max(pooled_least, summed_least)
    most = min(pooled_most, summed_most)
    if least > most:
        # The ranges do not overlap, so one has missed. The best guess is the gap between.
        least, most = most, least

    # The range is true in every case below. They differ in what can be said beyond it.
    # First: more waiting will not help, since one label never gets outcomes.
    has_known_checks = counts.checks[..., :UNKNOWN].any()
    if has_label_without_outcomes(counts) and not has_known_checks:
        return Estimate(np.nan, least / total, most / total, NOT_MEASURABLE)
    guess = _likeliest_wrong(counts)
    if np.isnan(guess):  # no random sample stands for the unknown outcomes
        return Estimate(np.nan, least / total, most / total, "bounded")
    value = float(np.clip(guess, least, most)) / total
    return Estimate(value, least / total, most / total, "estimated")


def has_label_without_outcomes(counts: Counts) -> bool:
    """Say whether some prediction never gets an outcome, as a refused loan does not.

    Such predictions are overlooked if together they are a negligible share of the answers.
    """
    by_prediction = counts.answers.sum(axis=0)  # (n_predictions, 3)
    has_no_outcome = ~by_prediction[:, :UNKNOWN].any(axis=1)  # neither right nor wrong
    return bool(by_prediction[has_no_outcome].sum() > _NEGLIGIBLE * by_prediction.sum())


def _wrong_answers(counts: Counts, risk: float) -> tuple[float, float]:
    """Return the fewest and the most wrong answers, summed over the predictions.

    For the batches with spot checks, the checks bound each prediction's error rate. Each
    such range fails with probability at most `risk`, and is clipped to what counting makes
    certain. The batches without spot checks are bounded by counting alone.
    """
    is_sampled = counts.chances > 0
    # The answers of the batches without checks, and with them. Shape (n_predictions, 3).
    unsampled = counts.answers[~is_sampled].sum(axis=0)
    sampled = counts.answers[is_sampled].sum(axis=0)
    # A check that was drawn with a chance of 1 in 20 stands for 20 answers.
    weights = 1 / counts.chances[is_sampled]
    # The sums of the checks' weights, and of their squares. Shape (n_predictions, 3).
    sums = np.tensordot(weights, counts.checks[is_sampled], axes=1)
    squares = np.tensordot(weights**2, counts.checks[is_sampled], axes=1)
    has_answers = counts.answers[is_sampled].any(axis=2)  # by batch and prediction
    # By prediction, the largest weight that a check of it could have had.
    heaviest = (weights[:, None] * has_answers).max(axis=0, initial=1)

    # An unknown outcome counts as wrong for the upper end, and as right for the lower end,
    # which is one minus the highest rate of right answers.
    highest_rate = _upper_rate(
        sums, squares, heaviest, cases=[WRONG, UNKNOWN], other=RIGHT, risk=risk / 2
    )
    lowest_rate = 1 - _upper_rate(
        sums, squares, heaviest, cases=[RIGHT, UNKNOWN], other=WRONG, risk=risk / 2
    )
    sizes = sampled.sum(axis=1)
    certain_range = sampled[:, WRONG], sampled[:, WRONG] + sampled[:, UNKNOWN]
    least = np.clip(lowest_rate * sizes, *certain_range) + unsampled[:, WRONG]
    most = (
        np.clip(highest_rate * sizes, *certain_range)
        + unsampled[:, WRONG]
        + unsampled[:, UNKNOWN]
    )
    return float(least.sum()), float(most.sum())


def _upper_rate(
    sums: np.ndarray,
    squares: np.ndarray,
    heaviest: np.ndarray,
    cases: list[int],
    other: int,
    risk: float,
) -> np.ndarray:
    """Bound the share of `cases` in a weighted sample from above, for each prediction.

    `sums` and `squares` have shape (n_predictions, 3), and hold the sums of the checks'
    weights and squared weights by outcome. `cases` are the outcomes whose share is bounded,
    and `other` is the remaining one. `heaviest` and the result have shape (n_predictions,).
    A prediction with no check of the `other` outcome gets the bound 1.

    One more case of the heaviest weight is added first (Fay and Feuer, 1997), or a sample
    with no case would claim to be certain. The weighted share and its variance are then:

        total = case_weight + other_weight
        mean = case_weight / total
        variance = ((1 - mean)^2 * case_squares + mean^2 * other_squares) / total^2

    An unweighted sample with that variance has the size n = mean (1 - mean) / variance
    (Korn and Graubard, 1998). The bound is the 1 - `risk` quantile of the distribution
    Beta(mean n, (1 - mean) n). For equal weights this is Clopper and Pearson's bound.
    """
    bound = np.ones(len(sums))
    has_other = sums[:, other] > 0
    case_weight = sums[has_other][:, cases].sum(axis=1) + heaviest[has_other]
    case_squares = squares[has_other][:, cases].sum(axis=1) + heaviest[has_other] ** 2
    other_weight = sums[has_other, other]
    other_squares = squares[has_other, other]
    total = case_weight + other_weight
    mean = case_weight / total
    variance_numerator = (1 - mean) ** 2 * case_squares + mean**2 * other_squares
    effective_size = mean * (1 - mean) * total**2 / variance_numerator  # n, above
    bound[has_other] = special.betainccinv(
        mean * effective_size, (1 - mean) * effective_size, risk
    )
    return bound


def _likeliest_wrong(counts: Counts) -> float:
    """Return a point estimate of the number of wrong answers, from the spot checks.

    Each prediction's weighted error rate among the checks is applied to its answers, within
    what counting makes certain. Return NaN if the checks are too few, if any lacks its
    outcome, or if an outcome is unknown in a batch that has no checks.
    """
    answers = counts.answers.sum(axis=0)  # (n_predictions, 3)
    has_unknown = answers[:, UNKNOWN] > 0
    is_sampled = counts.chances > 0
    checks = counts.checks[is_sampled]
    if (
        counts.answers[~is_sampled][..., UNKNOWN].any()
        or checks[..., UNKNOWN].any()
        or checks.sum() < _LEAST_CHECKS
    ):
        return np.nan
    # A check that was drawn with a chance of 1 in 20 stands for 20 answers.
    weights = 1 / counts.chances[is_sampled]
    weighted_checks = np.tensordot(weights, checks, axes=1)  # (n_predictions, 3)
    # From here on, each array has shape (n_predictions,).
    wrong_weights = weighted_checks[:, WRONG]
    total_weights = weighted_checks.sum(axis=1)
    # A rare prediction may have no check, and then gets the rate of all.
    overall_rate = wrong_weights.sum() / total_weights.sum()
    rates = np.full(len(total_weights), overall_rate)
    np.divide(wrong_weights, total_weights, out=rates, where=total_weights > 0)
    answers_in_sampled = counts.answers[is_sampled].sum(axis=(0, 2))
    wrong_in_unsampled = counts.answers[~is_sampled][..., WRONG].sum(axis=0)
    guesses = rates * answers_in_sampled + wrong_in_unsampled
    known_wrong = answers[:, WRONG]
    guesses = np.clip(guesses, known_wrong, known_wrong + answers[:, UNKNOWN])
    return float(np.where(has_unknown, guesses, known_wrong).sum())


def estimate_missed(
    counts: Missed, level: float = 0.95, *, long_run: bool = False
) -> Estimate:
    """Bound the share of a class that was missed: given another answer, with no review.

    Of the `n_known` rows that are known to have the label, `n_missed` were missed. Of the
    `n_unknown` rows with no outcome, `n_suspect` got another answer. At worst, the suspect
    rows have the label, and the other unknown ones do not. At best, it is the reverse.

    With `long_run`, that range is widened to a confidence interval at `level`, to hold for
    future rows too. If no outcome is unknown, the result is the plain share with its usual
    interval. If no row is known to have the label, the share is not measurable.
    """
    if not (counts.n_unknown and counts.n_known):
        return Estimate.counted(counts.n_missed, counts.n_known, level)
    best_missed = counts.n_missed
    best_total = counts.most_rows  # n_known + n_unknown - n_suspect
    worst_missed = counts.n_missed + counts.n_suspect
    worst_total = counts.n_known + counts.n_suspect
    if long_run:
        low, _ = interval(best_missed, best_total, level)
        _, high = interval(worst_missed, worst_total, level)
    else:
        low = best_missed / best_total
        high = worst_missed / worst_total
    return Estimate(np.nan, float(low), float(high), "bounded")


def estimate_overruled(verdicts: Counts) -> Estimate:
    """Estimate the share that reviewers would change, in the batches with spot checks.

    In `verdicts`, an answer counts as wrong if its reviewer gave another label.
    """
    with_checks = verdicts.of_batches(verdicts.chances > 0)
    return estimate_error(with_checks.pooled())  # `pooled` merges all predictions into one
