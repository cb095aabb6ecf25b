"""Chow's rule."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .._calibration import ACCEPT_ALL, REJECT_ALL, Assessment, Cutoff, read_costs
from .._utils import warn
from ._base import BaseSelectiveClassifier


class CostSelectiveClassifier(BaseSelectiveClassifier):
    """Abstain where that costs less than the errors that it avoids.

    The threshold has the least total cost on the labelled calibration rows. The other
    parameters and the attributes are those of `ConformalSelectiveClassifier`. Where
    one kind of error costs more, pass `by="prediction"`.

    Parameters
    ----------
    rejection_cost : float
        The cost of one abstention.
    error_costs : array-like of shape (n_classes, n_classes), default=None
        `error_costs[i, j]` is the cost of answering `classes_[j]` when the truth is
        `classes_[i]`. A DataFrame is read by its labels. By default, 1 per error.
    """

    _needs_labels = True

    def __init__(
        self,
        estimator: Any,
        *,
        rejection_cost: float,
        error_costs: Any = None,
        confidence: Any = None,
        calibration_size: float = 0.25,
        break_ties: bool = False,
        by: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
        explainer: Any = None,
    ) -> None:
        self.estimator = estimator
        self.rejection_cost = rejection_cost
        self.error_costs = error_costs
        self.confidence = confidence
        self.calibration_size = calibration_size
        self.break_ties = break_ties
        self.by = by
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.explainer = explainer

    def _check_params(self) -> None:
        cost = self.rejection_cost
        if not (isinstance(cost, Real) and 0 <= float(cost) < np.inf):
            raise ValueError(f"rejection_cost must be a number, 0 or more; got {cost!r}.")
        super()._check_params()

    def _cutoff(self, rows: Assessment) -> Cutoff:
        ranks = rows.ranks
        _, firsts, level_of = np.unique(
            ranks.count_up_to(ranks), return_index=True, return_inverse=True
        )
        extra = np.bincount(level_of, self.rejection_cost - self._answer_costs(rows))
        # Of cutoffs that cost the same, the first has the most coverage.
        n_rejected = int(np.argmin(np.round(np.append(0, np.cumsum(extra)), 9)))
        if n_rejected < len(firsts):
            return ranks.at(firsts[n_rejected]) if n_rejected else ACCEPT_ALL
        warn(
            f"At rejection_cost={self.rejection_cost:g} it is cheapest to reject every row"
            f"{'' if self.by is None else ' of a group'}. Check the scale of the costs."
        )
        return REJECT_ALL

    def _answer_costs(self, rows: Assessment) -> np.ndarray:
        if self.error_costs is None:
            return np.asarray(rows.wrong, dtype=float)
        classes, costs = (
            pd.Index(self.classes_),
            read_costs(self.error_costs, self.classes_),
        )
        truth = classes.get_indexer(rows.truth)
        if -1 in truth:
            raise ValueError(
                f"error_costs covers the classes {classes.tolist()}, and y holds another. "
                "Leave those rows out."
            )
        return costs[truth, classes.get_indexer(rows.prediction)]
