"""Two calibrations that are no cutoff: a band of probabilities, and sets of labels."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from .._saving._parts import saved_as
from .._utils._checks import warn
from ._assessment import ACCEPT_ALL, Assessment, Cutoff, Ranks
from ._calibration import Calibration, exact, rows_needed


@saved_as("band")
@dataclass(frozen=True, eq=False)
class Band(Calibration):
    """Rejects the ranks from `low` to `high`, both included. It has no threshold."""

    fallback: Cutoff = Cutoff(np.nan)  # noqa: RUF009
    low: Cutoff = ACCEPT_ALL
    high: Cutoff = ACCEPT_ALL
    rejects: bool = True
    is_positive: np.ndarray | None = None  # the true class of each calibration row

    @classmethod
    def for_auc(cls, rows: Assessment, is_positive: np.ndarray, coverage: float) -> "Band":
        """Place the band as PlugInRuleAUC does (Pugnana and Ruggieri, 2023).

        Rejecting a row raises the AUC if it is a positive that ranks low, or a negative
        that ranks high. Their paper gives a rank for each of these, `upper` and `lower`.
        The band is centred between the two, and is as wide as the coverage allows.
        """
        ranks = Ranks.of(rows.positive, rows.tiebreak)
        n = len(rows)
        n_positive = int(is_positive.sum())
        # Sorting tied rows by label as well makes the band independent of row order.
        order = np.lexsort([is_positive, ranks.tiebreak, ranks.score])
        ranks = ranks.take(order)
        positives = is_positive[order]
        auc = roc_auc_score(positives, ranks.score) if 0 < n_positive < n else 1.0
        upper = math.floor(auc * (n - n_positive))
        lower = n - int(np.sum(np.cumsum(positives[::-1]) <= auc * n_positive + 1))
        # In floats, as the method's authors do it, so that the bands equal theirs.
        half_width = math.floor(n * (1 - float(exact(coverage))) / 2)
        ends = [round((upper + lower) / 2 + side * half_width) for side in (-1, 1)]
        low, high = (ranks.at(min(max(end, 0), n - 1)) for end in ends)
        return cls(rows, low=low, high=high, rejects=coverage != 1, is_positive=is_positive)

    def is_sure(self, rows: Assessment) -> np.ndarray:
        ranks = Ranks.of(rows.positive, rows.tiebreak)
        above = ranks.at_least(self.high) & ~ranks.equal(self.high)
        return ~ranks.at_least(self.low) | above | (not self.rejects)

    def ranking(self, rows: Assessment) -> np.ndarray:
        """Return the share of calibration rows between each row and the band's centre."""
        known = Ranks.of(self.rows.positive, self.rows.tiebreak)
        centre = Band.for_auc(self.rows, np.asarray(self.is_positive), coverage=1).low
        start = known.p_values(Ranks(*np.array([centre]).T))
        return np.abs(known.p_values(Ranks.of(rows.positive, rows.tiebreak)) - start)


def set_quantile(true_distances: np.ndarray, level: Fraction) -> float:
    """Return the distance within which a new row's true class lies, with that chance."""
    ordered = np.append(np.sort(true_distances), np.inf)
    return float(ordered[math.ceil(level * len(ordered)) - 1])


@saved_as("label_sets")
@dataclass(frozen=True, eq=False)
class LabelSets(Calibration):
    """Accepts a row whose set is the model's label alone."""

    classes: tuple[object, ...] = ()
    quantile: Any = np.inf  # one for all classes, or an array with one for each

    @classmethod
    def at_level(
        cls,
        rows: Assessment,
        classes: np.ndarray,
        level: Fraction,
        *,
        by_class: bool,
        are_distances: bool,
    ) -> "LabelSets":
        """Calibrate sets that hold the true class with probability `level`."""
        is_true = np.asarray(rows.truth)[:, None] == classes
        scores = np.where(is_true, np.asarray(rows.class_distances), np.inf).min(axis=1)
        scores[rows.is_invalid & is_true.any(axis=1)] = -np.inf  # its set holds them all
        quantile: Any = set_quantile(scores, level)
        threshold = np.nan  # unless it is a distance, the confidence does not decide a row
        if by_class:
            quantile = np.array([set_quantile(scores[own], level) for own in is_true.T])
        elif are_distances:
            # Its own class must be near enough to be in, and the others too far.
            threshold = -quantile if quantile < 0 else np.nextafter(quantile, np.inf)
        return cls(
            rows, float(threshold), classes=tuple(classes.tolist()), quantile=quantile
        )

    def sets(self, rows: Assessment) -> np.ndarray:
        """Return which classes are in each row's set."""
        is_near = np.asarray(rows.class_distances) <= self.quantile
        return is_near | rows.is_invalid[:, None]

    def is_sure(self, rows: Assessment) -> np.ndarray:
        is_predicted = rows.prediction[:, None] == np.array(self.classes)
        return is_predicted.any(axis=1) & np.all(self.sets(rows) == is_predicted, axis=1)

    def thresholds(self, rows: Assessment) -> np.ndarray:
        """With more than two classes the set can overrule the confidence: then NaN."""
        agrees = (rows.confidence >= self.threshold) == self.is_sure(rows)
        return np.where(agrees, self.threshold, np.nan)


def warn_of_thin_classes(
    classes: np.ndarray, quantiles: np.ndarray, level: Fraction
) -> None:
    """Warn of the classes whose own quantile is infinite."""
    thin = classes[quantiles == np.inf].tolist()
    if thin:
        warn(
            f"The classes {thin[:10]} are in every set. A level of {float(level):g} takes "
            f"{rows_needed(level)} calibration rows with each true label, and a model that "
            "can be brought to give it. Add rows, merge rare classes, or use "
            "OutcomeConfidence."
        )
