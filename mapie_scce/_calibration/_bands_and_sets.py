"""Two calibrations that are no cutoff: a band of probabilities, and sets of labels.

A `Band` ranks rows by the pair (probability of the positive class, tiebreak), and rejects
those in the middle.

`LabelSets` reads `class_distances`, of shape (n_rows, n_classes), where lower is more
plausible. An entry is the distance from the row to that class. For the predicted class it
is minus the confidence, so that a surer prediction counts as nearer. A confidence that has
probabilities gives minus each class's probability instead. A row's *set* holds the classes
whose distance is at most a calibrated quantile.
"""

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
    rejects: bool = True  # False at a coverage of 1, where even the band is accepted
    is_positive: np.ndarray | None = None  # the true class of each calibration row

    @classmethod
    def for_auc(cls, rows: Assessment, is_positive: np.ndarray, coverage: float) -> "Band":
        """Place the band as PlugInRuleAUC does (Pugnana and Ruggieri, 2023).

        Rejecting a row raises the AUC if it is a positive that ranks low, or a negative
        that ranks high. Their paper gives a limit for each of these two. The band is
        centred between the limits, and is as wide as the coverage allows.
        """
        ranks = Ranks.of(rows.positive, rows.tiebreak)
        n = len(rows)
        n_positive = int(is_positive.sum())
        # Sorting tied rows by label as well makes the band independent of row order.
        order = np.lexsort([is_positive, ranks.tiebreak, ranks.score])
        ranks = ranks.take(order)
        sorted_is_positive = is_positive[order]
        has_both_classes = 0 < n_positive < n
        auc = roc_auc_score(sorted_is_positive, ranks.score) if has_both_classes else 1.0

        # Both limits are positions in the sorted rows. The average positive outranks a
        # share `auc` of the negatives. A positive below this position outranks fewer.
        limit_for_positives = math.floor(auc * (n - n_positive))
        # The average negative is outranked by a share `auc` of the positives. A negative
        # from this position up is outranked by at most that many, plus one.
        positives_from_top = np.cumsum(sorted_is_positive[::-1])
        n_top_rows = int(np.sum(positives_from_top <= auc * n_positive + 1))
        limit_for_negatives = n - n_top_rows

        centre = (limit_for_positives + limit_for_negatives) / 2
        # In floats, as the method's authors do it, so that the bands equal theirs.
        half_width = math.floor(n * (1 - float(exact(coverage))) / 2)
        ends = round(centre - half_width), round(centre + half_width)
        # An end that falls outside the rows moves to the first or the last row.
        low, high = (ranks.at(min(max(end, 0), n - 1)) for end in ends)
        return cls(rows, low=low, high=high, rejects=coverage != 1, is_positive=is_positive)

    def is_sure(self, rows: Assessment) -> np.ndarray:
        """Say which rows lie outside the band. All do if the band `rejects` nothing."""
        ranks = Ranks.of(rows.positive, rows.tiebreak)
        above = ranks.at_least(self.high) & ~ranks.equal(self.high)
        below = ~ranks.at_least(self.low)
        return below | above | (not self.rejects)

    def ranking(self, rows: Assessment) -> np.ndarray:
        """Return the share of calibration rows between each row and the band's centre.

        The band widens as the coverage falls, so rows with a lower share are rejected
        first.
        """
        calibration_ranks = Ranks.of(self.rows.positive, self.rows.tiebreak)
        # At full coverage the band has no width, so either end is its centre.
        centre = Band.for_auc(self.rows, np.asarray(self.is_positive), coverage=1).low
        centre_rank = Ranks(np.array([centre.score]), np.array([centre.tiebreak]))
        # A conformal p-value is the share of calibration rows at or below a rank.
        centre_share = calibration_ranks.p_values(centre_rank)
        shares = calibration_ranks.p_values(Ranks.of(rows.positive, rows.tiebreak))
        return np.abs(shares - centre_share)


def set_quantile(true_distances: np.ndarray, level: Fraction) -> float:
    """Return the distance within which a new row's true class lies, with chance `level`.

    This is the split-conformal quantile of the calibration rows' distances to their true
    class. The appended infinity stands for the new row, and is returned if there are too
    few calibration rows.
    """
    ordered = np.append(np.sort(true_distances), np.inf)
    k = math.ceil(level * len(ordered))
    return float(ordered[k - 1])  # the k-th smallest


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
        """Calibrate sets that hold the true class with probability `level`.

        With `by_class`, each true class gets its own quantile. `are_distances` says that
        the rows' `class_distances` are distances, and not minus probabilities. Only then,
        and with one quantile, is there a threshold on the confidence to report.
        """
        is_true = np.asarray(rows.truth)[:, None] == classes  # shape (n_rows, n_classes)
        # Each row's distance to its true class, which is infinite if that is no class here.
        distances = np.asarray(rows.class_distances)
        true_distances = np.where(is_true, distances, np.inf).min(axis=1)
        # A row with no valid prediction gets every class in its set. So if its true label
        # is a class, it is covered at any quantile, which a distance of -inf expresses.
        is_always_covered = rows.is_invalid & is_true.any(axis=1)
        true_distances[is_always_covered] = -np.inf
        quantile: Any = set_quantile(true_distances, level)
        threshold = np.nan
        if by_class:
            quantile = np.array(
                [set_quantile(true_distances[in_class], level) for in_class in is_true.T]
            )
        elif are_distances:
            # An answer needs the predicted class in the set: confidence >= -quantile. It
            # also needs the nearest other class out of it: confidence > quantile, which is
            # to reach the next float. The first is the stricter if the quantile is below 0.
            threshold = -quantile if quantile < 0 else np.nextafter(quantile, np.inf)
        return cls(
            rows,
            threshold=float(threshold),
            classes=tuple(classes.tolist()),
            quantile=quantile,
        )

    def sets(self, rows: Assessment) -> np.ndarray:
        """Return a mask of shape (n_rows, n_classes): the classes in each row's set.

        A row for which the model gave no valid label gets every class.
        """
        is_near = np.asarray(rows.class_distances) <= self.quantile
        return is_near | rows.is_invalid[:, None]

    def is_sure(self, rows: Assessment) -> np.ndarray:
        """Say which rows have a set that holds the predicted class and no other."""
        is_predicted = rows.prediction[:, None] == np.array(self.classes)
        predicts_a_class = is_predicted.any(axis=1)  # or else an empty set would match
        set_matches_prediction = np.all(self.sets(rows) == is_predicted, axis=1)
        return predicts_a_class & set_matches_prediction

    def thresholds(self, rows: Assessment) -> np.ndarray:
        """Return the threshold for each row, or NaN where it would contradict the decision.

        The set decides a row. With more than two classes, that can differ from comparing
        the confidence with the threshold.
        """
        reaches_threshold = rows.confidence >= self.threshold
        agrees = reaches_threshold == self.is_sure(rows)
        return np.where(agrees, self.threshold, np.nan)


def warn_of_thin_classes(
    classes: np.ndarray, quantiles: np.ndarray, level: Fraction
) -> None:
    """Warn of the classes whose own quantile is infinite, which puts them in every set."""
    thin = classes[quantiles == np.inf].tolist()
    if thin:
        warn(
            f"The classes {thin[:10]} are in every set. A level of {float(level):g} takes "
            f"{rows_needed(level)} calibration rows with each true label, and a model that "
            "can be brought to give it. Add rows, merge rare classes, or use "
            "OutcomeConfidence."
        )
