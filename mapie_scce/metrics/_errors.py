"""The one estimator of an error rate, from outcomes of which many may be unknown.

Answers are counted in an array of shape (batch, sample, prediction, outcome). A *cell* is
one batch's answers with one prediction.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from sklearn.utils import check_consistent_length

from .._calibration._bounds import interval
from .._utils._labels import find_errors, read_labels, show_list, show_value
from .._utils._types import Label

ALL = 0  # the first sample of a cell: all its answers
SPOT_CHECKS = 1  # the second: a random few of those
RIGHT, WRONG, UNKNOWN = 0, 1, 2
LEAST_CELL = 30  # answers; a smaller cell may be fully known because they are wrong
NOT_MEASURABLE = "not measurable"
TRUSTED = (
    "Verdicts are trusted: where an outcome is unknown, the reviewer's verdict counts as "
    "one. So these errors are only as right as the reviewers."
)

_HANDFUL = 10  # a smaller sample gives an interval, and no point
_NEGLIGIBLE = 0.05  # of the answers: predictions with no outcome that can just be bounded
_MAX_PARTS = 8  # predictions that get a sentence of their own


class Estimate(NamedTuple):
    """A rate and its interval."""

    value: float = np.nan  # unknown unless the known outcomes are a fair sample
    low: float = 0.0
    high: float = 1.0
    evidence: str = NOT_MEASURABLE  # or measured, estimated or bounded

    @classmethod
    def counted(cls, count: int, total: int, level: float = 0.95) -> "Estimate":
        if not total:
            return cls()
        low, high = interval(count, total, level)
        return cls(count / total, float(low), float(high), "measured")

    @property
    def is_known(self) -> bool:
        return self.evidence != NOT_MEASURABLE

    def __str__(self) -> str:
        if not self.is_known:
            return NOT_MEASURABLE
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


def tell_apart(
    decisions: Mapping[str, Any], y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's outcome and its verdict, or None.

    A ledger's y has a verdict where the outcome is unknown. So where the decisions show
    that a row was judged, only their own outcome counts.
    """
    verdicts, outcomes, disputed = (
        np.asarray(decisions[name], dtype=object)
        if name in decisions
        else np.full(len(y), None)
        for name in ("verdict", "outcome", "disputed")
    )
    is_judged = pd.notna(verdicts) | pd.Series(disputed).isin([True]).to_numpy()
    return np.where(pd.isna(outcomes) & ~is_judged, y, outcomes), verdicts


def count_answers(
    cells: np.ndarray,
    shape: tuple[int, int],
    outcomes: np.ndarray,
    answered: np.ndarray,
    checked: np.ndarray,
) -> np.ndarray:
    """Count outcomes. `cells` are flat positions in `shape`: (batches, predictions)."""
    counts = [
        np.bincount((3 * cells + outcomes)[sample], minlength=3 * shape[0] * shape[1])
        for sample in (answered, answered & checked)
    ]
    return np.reshape(counts, (2, *shape, 3)).swapaxes(0, 1).astype(np.int32)


class Evidence:
    """What counted outcomes say of the error: of all answers, and by prediction.

    A cell is counted whole, with its unknown outcomes bounded, or else its spot checks
    stand for it. A cell with few outcomes and no spot check is taken to be like the others
    of its prediction. A batch that is not `heard` of, by default one with no outcome at
    all, is left out.
    """

    def __init__(self, counts: np.ndarray, heard: np.ndarray | None = None) -> None:
        known = counts[..., :UNKNOWN].sum(axis=-1).astype(int)
        self.heard = known[:, ALL].any(axis=1) if heard is None else heard
        self.left_out = np.flatnonzero(counts[:, ALL].any(axis=(1, 2)) & ~self.heard)
        self.counts = counts.astype(int) * self.heard[:, None, None, None]
        # The rest are by batch and prediction.
        self.sizes, self.n_checks = self.counts.sum(axis=-1).swapaxes(0, 1)
        self.unknown, unknown_checks = self.counts[..., UNKNOWN].swapaxes(0, 1)
        self.has_checks = known[:, SPOT_CHECKS].any(axis=1, keepdims=True)
        self.sampled = (self.unknown > 0) & self.has_checks

        def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
            totals = (whole * self.sampled).sum(axis=0)
            return (part * self.sampled).sum(axis=0) / np.maximum(totals, 1)

        # Where nearly all outcomes are known, their bounds are narrower than a sample's.
        noise = max(self.n_checks[self.sampled].sum(), 1) ** -0.5
        self.checks_tell_more = (
            share(self.unknown, self.sizes) > share(unknown_checks, self.n_checks) + noise
        )

    def error(
        self, k: int | None = None, level: float = 0.95, *, long_run: bool = False
    ) -> Estimate:
        """Estimate the error among the answers of prediction `k`, or among all.

        A sample's interval starts no lower than the share that is known to be wrong. With
        `long_run` that share is itself a sample, as a test of a promise needs.
        """
        chosen = (np.arange(self.sizes.shape[1]) == k) | (k is None)
        totals = self.counts[:, ALL].sum(axis=0) * chosen[..., None]
        if not totals[:, :UNKNOWN].any():
            return Estimate()
        sampled = self.sampled & self.checks_tell_more
        samples, weights = self._design(sampled, as_parts=k is not None)
        low, high, size = _interval(samples, weights * chosen, (1 - level) / 2)
        n_wrong, n_answers = totals[:, WRONG].sum(), totals.sum()
        if not totals[:, UNKNOWN].any():
            return Estimate(n_wrong / n_answers, low, high, "measured")
        is_blank = (weights > 0) & ~totals[:, :UNKNOWN].any(axis=1) & chosen
        if weights[is_blank].sum() > _NEGLIGIBLE * n_answers:
            return Estimate(np.nan, low, high)
        if (sampled & chosen).any():
            known = Estimate.counted(n_wrong, n_answers, level)
            low = max(low, known.low if long_run else known.value)
        shares = (weights * chosen).sum(axis=0)
        value = np.average(self._rates()[shares > 0], weights=shares[shares > 0])
        value = float(np.maximum(value, n_wrong / n_answers))
        if np.isnan(value):
            return Estimate(np.nan, low, max(low, high), "bounded")
        ends = min(low, value), max(high, value)
        return Estimate(value if size >= _HANDFUL else np.nan, *ends, "estimated")

    def describe(self, batches: Sequence[str], labels: Sequence[Label]) -> list[str]:
        """Word the error of all answers and of each prediction, and what they rest on."""
        if not self.heard.any():
            return ["The error among the answers is not measurable: they have no outcome."]
        whole, totals = self.error(), self.counts.sum(axis=0)
        lines = [f"The error among the answers is {whole}, {_basis(totals.sum(axis=1))}."]
        borrowed = self._borrowed(self.sampled & self.checks_tell_more)
        largest = np.argsort(-self.sizes.sum(axis=0), kind="stable")[:_MAX_PARTS]
        for k in sorted(k for k in largest if totals[ALL, k].any()):
            line = f"Among {name_answers(k, labels)}, the error is {self.error(k)}"
            lines.append(f"{line}, {_basis(totals[:, k])}.")
            if names := [batches[b] for b in np.flatnonzero(borrowed[:, k]).tolist()]:
                lines[-1] += (
                    " Left out for lack of spot checks, and taken to be like the other "
                    f"batches: {show_list(names)}."
                )
        if names := [batches[b] for b in self.left_out.tolist()]:
            lines.append(f"Left out, as no answer has an outcome: {show_list(names)}.")
        return lines

    def _borrowed(self, sampled: np.ndarray) -> np.ndarray:
        """Say which cells are too little known to count, where others can stand in."""
        is_thin = (2 * self.unknown > self.sizes) & ~self.has_checks
        known = np.where(sampled, self.n_checks, self.sizes - self.unknown)
        return is_thin & ((known * ~is_thin).sum(axis=0) >= _HANDFUL)

    def _design(self, sampled: np.ndarray, as_parts: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's sample of outcomes, and how many answers that stands for."""
        n_checks = (self.n_checks * sampled).sum(axis=0)
        # A prediction may have few checks by chance. Then all share them, for the whole.
        is_pooled = not as_parts and np.any(n_checks[sampled.any(axis=0)] < _HANDFUL)
        axis = None if is_pooled else 0
        sampled = sampled & ((self.n_checks * sampled).sum(axis=axis) > 0)
        per_check = self.sizes.sum(axis=1) / np.maximum(self.n_checks.sum(axis=1), 1)
        by_checks = self.n_checks * sampled * per_check[:, None]
        by_checks *= (self.sizes * sampled).sum(axis) / np.maximum(by_checks.sum(axis), 1)
        borrowed = self._borrowed(sampled)
        weights = np.where(sampled, by_checks, self.sizes * ~borrowed)
        weights *= 1 + (self.sizes * borrowed).sum(0) / np.maximum(weights.sum(0), 1e-9)
        samples = np.where(sampled[..., None], *self.counts.swapaxes(0, 1)[::-1])
        return samples, weights

    def _rates(self) -> np.ndarray:
        """Return each prediction's error, or NaN unless its sample is fully known."""
        samples, weights = self._design(self.sampled, as_parts=True)
        rates = samples[..., WRONG] / np.maximum(samples.sum(axis=-1), 1)
        rates[(samples[..., UNKNOWN] > 0) & (weights > 0)] = np.nan
        sizes = np.maximum(self.sizes.sum(axis=0), 1)
        least = self.counts[:, ALL, :, WRONG].sum(axis=0)
        most = least + self.unknown.sum(axis=0)
        return np.clip((rates * weights).sum(axis=0), least, most) / sizes


def describe_overruled(counts: np.ndarray) -> list[str]:
    """Word how often reviewers changed a spot check. `counts` take verdicts as outcomes."""
    checks = counts[:, SPOT_CHECKS].sum(axis=1)
    if not (n_judged := checks[:, :UNKNOWN].sum()):
        return []
    return [
        f"Reviewers overruled {overruled(counts)} of the spot-checked answers, by their "
        f"verdicts on {n_judged:,} of {checks.sum():,}. That is disagreement: a reviewer "
        "can be wrong too, or follow the model."
    ]


def overruled(counts: np.ndarray) -> Estimate:
    """Estimate the share of spot-checked answers that reviewers changed."""
    return Evidence(counts.sum(axis=2, keepdims=True)).error()


def name_answers(k: int | None, labels: Sequence[Label]) -> str:
    if k is None:
        return "the answers"
    return f"the answers {show_value(labels[k])}" if k < len(labels) else "other answers"


def _basis(counts: np.ndarray) -> str:
    """Say which outcomes are known, from counts by (sample, outcome)."""
    (n_known, n_checks), size = counts[:, :UNKNOWN].sum(axis=1), counts[ALL].sum()
    if n_known == size:
        return f"from the outcomes of all {size:,}"
    if n_checks == n_known > 0:
        return f"from the outcomes of {n_checks:,} spot checks among {size:,}"
    checks = f", {n_checks:,} of them spot checks" if n_checks else ""
    return f"with outcomes for {n_known:,} of {size:,}{checks}"


def _interval(
    samples: np.ndarray, weights: np.ndarray, risk: float
) -> tuple[float, float, float]:
    """Return both ends, and the effective sample size. Unknown outcomes widen the ends."""
    samples, weights = samples[weights > 0], weights[weights > 0]
    # Cells whose outcomes weigh alike are one plain sample.
    _, stratum = np.unique((weights / samples.sum(axis=1)).round(6), return_inverse=True)
    right, wrong, unknown = (np.bincount(stratum, column) for column in samples.T)
    sizes, shares = right + wrong + unknown, np.bincount(stratum, weights) / weights.sum()
    return (
        1 - _korn_graubard_upper(right + unknown, sizes, shares, risk),
        _korn_graubard_upper(wrong + unknown, sizes, shares, risk),
        round(1 / np.sum(shares**2 / sizes), 6),
    )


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
