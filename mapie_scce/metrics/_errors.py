"""The one estimator of an error rate, from outcomes of which many may be unknown.

Answers fall into *strata*, such as batches, which differ in size, error and sampling.
Outcomes are counted in an array by stratum, by sample and by outcome.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from sklearn.utils import check_consistent_length

from .._utils._labels import find_errors, read_labels

ALL = 0  # the first sample of a stratum: all its answers
SPOT_CHECKS = 1  # the second: a random few of those
RIGHT, WRONG, UNKNOWN = 0, 1, 2


class Estimate(NamedTuple):
    """An error rate and its interval. All three are NaN if nothing is known."""

    value: float = np.nan  # unknown unless the known outcomes are a fair sample
    low: float = np.nan
    high: float = np.nan

    def __str__(self) -> str:
        if np.isnan(self.value):
            return f"between {self.low:.1%} and {self.high:.1%}"
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


def outcomes_of(y_true: ArrayLike, y_pred: ArrayLike) -> np.ndarray:
    """Return `RIGHT`, `WRONG` or, where the true label is missing, `UNKNOWN`."""
    check_consistent_length(y_true, y_pred)
    truth = read_labels(y_true)
    outcomes, known = np.full(len(truth), UNKNOWN), ~pd.isna(truth)
    if known.any():
        outcomes[known] = find_errors(truth[known], read_labels(y_pred)[known])
    return outcomes


class Answers(NamedTuple):
    """Rows with their outcomes, and how those were sampled."""

    outcome: np.ndarray
    accepted: np.ndarray
    spot_check: np.ndarray
    stratum: np.ndarray  # numbered from 0

    @classmethod
    def unsampled(cls, outcome: np.ndarray, accepted: np.ndarray) -> "Answers":
        """Return one stratum, with no spot checks."""
        return cls(
            outcome, accepted, np.zeros(len(outcome), bool), np.zeros(len(outcome), int)
        )

    def take(self, rows: np.ndarray) -> "Answers":
        return Answers(*(values[rows] for values in self))

    def error(self, level: float = 0.95) -> Estimate:
        """Estimate the error among the accepted rows."""
        cells, size = 3 * self.stratum + self.outcome, 3 * (self.stratum.max(initial=0) + 1)
        samples = self.accepted, self.accepted & self.spot_check
        counts = [
            np.bincount(cells[sample], minlength=size).reshape(-1, 3) for sample in samples
        ]
        return estimate_error(np.stack(counts, axis=1), level)

    def evidence(self) -> str:
        """Say whether `error` is measured, estimated, bounded or not measurable."""
        found = self.error()
        if np.isnan(found.value):
            return "not measurable" if np.isnan(found.low) else "bounded"
        return "estimated" if np.any(self.outcome[self.accepted] == UNKNOWN) else "measured"


def estimate_error(strata: np.ndarray, level: float = 0.95) -> Estimate:
    """Estimate the error among the answers of all strata together.

    `strata` has counts of shape (n_strata, 2 samples, 3 outcomes). An unknown outcome
    counts as right for the lower end, and as wrong for the upper.
    """
    strata = strata[strata[:, ALL].any(axis=1)]
    everyone, sizes = strata[:, ALL], strata[:, ALL].sum(axis=1)
    if not everyone[:, :UNKNOWN].any():
        return Estimate()
    is_sampled = (everyone[:, UNKNOWN] > 0) & strata[:, SPOT_CHECKS, :UNKNOWN].any(axis=1)
    fairest = np.where(is_sampled[:, None], strata[:, SPOT_CHECKS], everyone)
    # Known outcomes beyond the spot checks are no fair sample, but they bound the error.
    designs = [(fairest, sizes / sizes.sum())] if is_sampled.any() else []
    if not designs or everyone[:, :UNKNOWN].sum() > fairest[:, :UNKNOWN].sum():
        designs.append((everyone.sum(axis=0, keepdims=True), np.ones(1)))
    risk = (1 - level) / len(designs) / 2
    low = max(
        1 - _korn_graubard_upper(c[:, RIGHT] + c[:, UNKNOWN], c.sum(axis=1), w, risk)
        for c, w in designs
    )
    high = min(
        _korn_graubard_upper(c[:, WRONG] + c[:, UNKNOWN], c.sum(axis=1), w, risk)
        for c, w in designs
    )
    low, high = sorted([low, high])
    if fairest[:, UNKNOWN].any():
        return Estimate(np.nan, low, high)
    value = np.average(fairest[:, WRONG] / fairest.sum(axis=1), weights=sizes)
    return Estimate(float(np.clip(value, low, high)), low, high)


def _korn_graubard_upper(
    counts: np.ndarray, sizes: np.ndarray, weights: np.ndarray, risk: float
) -> float:
    """Bound a weighted mean of rates from above. For one rate it is Clopper-Pearson's.

    As in Korn and Graubard's interval, the bound is that of a plain sample of the same
    variance. As in Fay and Feuer's, it allows for one more case where a case weighs most:
    a small sample with no case would otherwise claim to have no variance.
    """
    if np.all(counts == sizes):
        return 1.0
    extra = np.arange(len(sizes)) == np.argmax(weights / sizes * (counts < sizes))
    rates = (counts + extra) / (sizes + extra)
    mean, spread = weights @ rates, weights**2 / sizes
    worst = max(spread @ (rates * (1 - rates)) / (mean * (1 - mean)), spread.sum())
    size = 1 / worst + 1
    return float(special.betainccinv(mean * size, (1 - mean) * size, risk))
