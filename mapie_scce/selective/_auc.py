"""The probability baseline that aims at the AUC of the accepted rows."""

import math
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.utils import Tags

from .._black_box import ask_probabilities
from .._messages import warn
from .._ranks import as_ranks, exact, p_values
from .._table import Table
from ..confidence._base import Evidence
from ._plug_in import PlugInRule


class PlugInRuleAUC(PlugInRule):
    """Reject a band of positive-class probabilities, chosen to raise the AUC.

    For two classes, and it needs the true labels. The band is closed, so ties at its
    ends are rejected, and the coverage can fall short: a warning says when. The
    parameters are those of `PlugInRule`, without `by` and `novelty`. With `cv` it is
    the method known as AUCross.

    Attributes
    ----------
    band_ : tuple of float
        The least and the greatest rejected probability of `classes_[1]`. It replaces
        `threshold_`, and the `threshold` column of `decide` is NaN.
    """

    _needs_labels = True
    _bounds_error = False

    def __init__(
        self,
        estimator: Any,
        *,
        coverage: float = 0.9,
        calibration_size: float = 0.25,
        break_ties: bool = False,
        cv: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.coverage = coverage
        self.calibration_size = calibration_size
        self.break_ties = break_ties
        self.cv = cv
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def _observe(self, X: Table, evidence: Evidence) -> Evidence:
        probabilities = ask_probabilities(self.estimator_, self._for_model(X))
        if probabilities.shape[1] != 2:
            raise ValueError(
                f"PlugInRuleAUC needs a model of two classes, and this one has "
                f"{probabilities.shape[1]}. Use PlugInRule."
            )
        return super()._observe(X, evidence | {"positive": probabilities[:, 1]})

    def _check_y(self, X: Table, y: Any, needed: bool) -> Any:
        y = super()._check_y(X, y, needed)
        classes = set(y.tolist()) | set(getattr(self.estimator, "classes_", ()))
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported by PlugInRuleAUC, and there "
                f"are {len(classes)} classes. Use PlugInRule."
            )
        return y

    def _set_cutoffs(self) -> None:
        ranks = _probability_ranks(self._calibration)
        positive = self._calibration["y"] == self.classes_[1]
        if positive.all() or not positive.any():
            warn(
                "The calibration rows hold one class, so their AUC is undefined and is "
                "taken as 1. Calibrate on more rows."
            )
        low, high = auc_band(ranks, positive, self.coverage)
        self.band_ = (low.real, high.real)
        self._band_tiebreaks = (low.imag, high.imag)
        achieved = self._passes(self._calibration)[0].mean()
        # A closed band between rounded ranks may hold two rows more or fewer.
        if abs(achieved - self.coverage) > 0.01 + 2 / len(ranks):
            warn(
                f"The band accepts {achieved:.1%} of the calibration rows, at a target "
                f"coverage of {self.coverage:.1%}. Ties and the ends of the ranking cause "
                "this. Pass break_ties=True, or use PlugInRule."
            )

    def _passes(self, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
        ranks = _probability_ranks(evidence)
        low, high = as_ranks(self.band_, self._band_tiebreaks)
        outside = (ranks < low) | (ranks > high) | (self.coverage == 1)
        return outside, np.full(len(ranks), np.nan)

    def _ranking(self, X: Table) -> np.ndarray:
        self._check_calibrated()
        known = _probability_ranks(self._calibration)
        centre = auc_band(known, self._calibration["y"] == self.classes_[1], 1)[0]
        ranks = _probability_ranks(self._gather(self._align(X)))
        return np.abs(p_values(known, ranks) - p_values(known, np.array([centre])))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def auc_band(ranks: np.ndarray, positive: np.ndarray, coverage: float) -> list[complex]:
    n, n_positive = len(ranks), int(positive.sum())
    # Sorting tied rows by label as well makes the band independent of row order.
    order = np.lexsort([positive, ranks.imag, ranks.real])
    ranks, positive = ranks[order], positive[order]
    auc = roc_auc_score(positive, ranks.real) if 0 < n_positive < n else 1.0
    upper = math.floor(auc * (n - n_positive))
    lower = n - int(np.sum(np.cumsum(positive[::-1]) <= auc * n_positive + 1))
    # In floats, as the method's authors do it, so that the bands equal theirs.
    half_width = math.floor(n * (1 - float(exact(coverage))) / 2)
    ends = [round((upper + lower) / 2 + side * half_width) for side in (-1, 1)]
    return [complex(ranks[min(max(end, 0), n - 1)]) for end in ends]


def _probability_ranks(evidence: Evidence) -> np.ndarray:
    return as_ranks(evidence["positive"], evidence.get("tiebreak", 0.0))
