"""The one estimator of an error rate, from outcomes of which many may be unknown.

Answers fall into *strata*, such as batches, which differ in size, error and sampling.
Outcomes are counted in an array by stratum, by sample and by outcome.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

ALL, SPOT_CHECKS = 0, 1  # the samples: a stratum's answers, and a random few of those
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


def estimate_error(strata: np.ndarray, level: float = 0.95) -> Estimate:
    """Estimate the error among the answers of all strata together.

    An unknown outcome counts as right for the lower end, and as wrong for the upper.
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
        1 - _most(c[:, RIGHT] + c[:, UNKNOWN], c.sum(axis=1), w, risk) for c, w in designs
    )
    high = min(
        _most(c[:, WRONG] + c[:, UNKNOWN], c.sum(axis=1), w, risk) for c, w in designs
    )
    low, high = sorted([low, high])
    if fairest[:, UNKNOWN].any():
        return Estimate(np.nan, low, high)
    value = np.average(fairest[:, WRONG] / fairest.sum(axis=1), weights=sizes)
    return Estimate(float(np.clip(value, low, high)), low, high)


def _most(counts: np.ndarray, sizes: np.ndarray, weights: np.ndarray, risk: float) -> float:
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
