"""Conformal sets of labels, from signed distances to each class."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from .._saving._parts import saved_as
from ._assessment import Assessment
from ._calibration import Calibration


def set_quantile(true_distances: np.ndarray, level: Fraction) -> float:
    """Return the distance within which a new row's true class lies, with that chance."""
    ordered = np.append(np.sort(true_distances), np.inf)
    return float(ordered[math.ceil(level * len(ordered)) - 1])


@saved_as("label_sets")
@dataclass(frozen=True, eq=False)
class LabelSets(Calibration):
    """Accepts a row whose set is the model's label alone."""

    classes: tuple[object, ...] = ()
    quantile: float = np.inf

    @classmethod
    def at_level(
        cls, rows: Assessment, classes: np.ndarray, level: Fraction
    ) -> "LabelSets":
        """Calibrate sets that hold the true class with probability `level`."""
        is_true = np.asarray(rows.truth)[:, None] == classes
        quantile = set_quantile(
            np.where(is_true, np.asarray(rows.class_distances), np.inf).min(axis=1), level
        )
        # Its own class must be near enough to be in, and the others too far.
        threshold = -quantile if quantile < 0 else np.nextafter(quantile, np.inf)
        return cls(
            rows, float(threshold), classes=tuple(classes.tolist()), quantile=quantile
        )

    def sets(self, rows: Assessment) -> np.ndarray:
        """Return which classes are in each row's set."""
        return np.asarray(rows.class_distances) <= self.quantile

    def is_sure(self, rows: Assessment) -> np.ndarray:
        is_predicted = rows.prediction[:, None] == np.array(self.classes)
        return is_predicted.any(axis=1) & np.all(self.sets(rows) == is_predicted, axis=1)

    def thresholds(self, rows: Assessment) -> np.ndarray:
        """With more than two classes the set can overrule the confidence: then NaN."""
        agrees = (rows.confidence >= self.threshold) == self.is_sure(rows)
        return np.where(agrees, self.threshold, np.nan)
