"""Hold the review share to its target, by Gibbs and Candès's adaptive conformal rule."""

from typing import NamedTuple

import numpy as np

from .._calibration._calibration import Calibration
from .._saving._parts import saved_as
from ..ledger._erasing import ERASED
from ._decisions import Decisions

STEP = 0.3  # how far one batch's miss of the target moves the level


@saved_as("adapter")
class Adapter(NamedTuple):
    """The next threshold is the `level` quantile of the recent scores.

    At a level of 0 or less nothing is reviewed, and at 1 or more everything. So the level
    stays bounded, and over T batches of any rows the mean review share is within
    (max(target, 1 - target) + STEP) / (STEP * T) of the target.
    """

    calibration: Calibration  # before any adapting
    level: float

    def after(self, decided: Decisions, deployed: Calibration) -> "Adapter":
        """Move the level by a batch's miss, if the `deployed` threshold decided it."""
        current = np.array([deployed.fallback.score, *deployed.group_thresholds.values()])
        used = np.unique(decided.columns["threshold"][decided.columns["cause"] != ERASED])
        if not np.isclose(used[:, None], current, atol=0).any(axis=1).all():
            return self  # its miss says nothing about this level
        target = self.calibration.stated.review_rate or 0
        return self._replace(
            level=self.level + STEP * (target - float(decided.below.mean()))
        )

    def surely_passes(self, decided: Decisions) -> np.ndarray:
        """Say which rows reach the threshold of calibration, whatever their group."""
        thresholds = [
            self.calibration.threshold,
            *self.calibration.group_thresholds.values(),
        ]
        return decided.columns["confidence"] >= max(thresholds)
