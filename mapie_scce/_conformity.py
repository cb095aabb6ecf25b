"""Conformity scores for MAPIE's split and cross conformal classifiers.

MAPIE's `conformalize` calls `set_ref_predictor` and then `get_conformity_scores`. Its
`predict_set` calls `get_sets`, and passes those scores back. A larger score means a less
plausible row or class. The *conformalization rows* are MAPIE's calibration rows, and a
*level* is a `confidence_level`, or 1 - alpha.

`predictor` is MAPIE's fitted ensemble. Its `cv` is "prefit" in split conformal, which has
one model. Cross conformal has a model per fold. A `Fold` pairs a model with the confidence
that was fitted to it.
"""

import math
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from mapie.conformity_scores import LACConformityScore
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_consistent_length, check_scalar

from ._calibration._assessment import Assessment, Ranks
from ._calibration._bands_and_sets import set_quantile, warn_of_thin_classes
from ._calibration._bounds import chance_of_rise, upper_bound
from ._calibration._calibration import Calibration, sampling_error
from ._imitation._reference import TrainingSet, read_training_set
from ._mapie_folds import Fold, fit_folds, held_out_parts
from ._saving._saved import Saved
from ._table._containers import count_rows
from ._table._reading import read_table
from ._utils._checks import warn
from ._utils._estimator import draw_seed
from ._utils._labels import check_same_order, find_errors, join_labels, read_labels
from ._utils._types import Seed, Table
from .confidence._base import BaseConfidence
from .confidence._default import or_default
from .confidence._outcome import OutcomeConfidence
from .models._query import ask_labels
from .selective._fingerprints import fingerprint, share_seen

_RISK_OF_WARNING = 0.001  # the most chance that a test warns when nothing is wrong
_CLEAR_MISS = 0.1  # how far a class's coverage must be below the level, to warn of it


# MAPIE lets only LAC and its subclasses score binary targets. Nothing of LAC's is used.
class CounterfactualScore(Saved, LACConformityScore):
    """Base of both scores. It fits its confidence once MAPIE gives it a model."""

    _needs_margins = False  # whether the confidence must score each class
    _cross_folds: list[Fold] | None = None  # in cross conformal, with `_fold_of_row`
    _reference_errors = 0, 0  # of the model: how many, and on how many labelled rows

    def __init__(
        self,
        X_reference: Table = None,
        *,
        y_reference: ArrayLike | None = None,
        confidence: BaseConfidence | None = None,
        random_state: Seed = None,
    ) -> None:
        super().__init__()
        self.X_reference = X_reference
        self.y_reference = y_reference
        self.confidence = confidence
        self.random_state = random_state

    def set_external_attributes(self, **attributes: Any) -> None:
        """Take nothing from MAPIE, whose `random_state` would replace this one's."""

    def get_prediction_sets(self, *args: Any, **kwargs: Any) -> np.ndarray:
        """Refuse, since LAC's formula would make invalid sets of our scores."""
        raise ValueError(
            f"{type(self).__name__} cannot serve MAPIE's conditional classifier, which "
            "builds sets from probabilities. For sets that hold each class, use "
            "CounterfactualMarginScore(by_class=True). Or give that classifier "
            "CounterfactualMarginClassifier(model, confidence=OutcomeConfidence())."
        )

    def set_ref_predictor(self, predictor: Any) -> None:
        """Take MAPIE's model, and in split conformal fit the confidence to it.

        In cross conformal the confidences are fitted later, by `get_conformity_scores`,
        because only that call brings the rows of the folds.
        """
        model = predictor.single_estimator_
        # `_model` exists only once a confidence has been fitted.
        model_in_use = getattr(self, "_model", model)
        if model_in_use is not model:
            raise ValueError(
                f"This {type(self).__name__} already serves another model. MAPIE shares "
                "score objects instead of copying them, so make a new one for each "
                "classifier."
            )
        if predictor.cv == "prefit" and not hasattr(self, "_model"):
            self._fit_to(model)
        super().set_ref_predictor(predictor)

    def _fit_to(self, model: Any) -> None:
        """Fit the confidence to the one model of split conformal, on `X_reference`.

        With `y_reference`, also count the model's errors there, for `_check_reference`.
        """
        if self.X_reference is None:
            raise ValueError(
                f"In SplitConformalClassifier, {type(self).__name__} needs X_reference: "
                "typical rows, other than those of conformalize."
            )
        # The fit appends a pair (row positions, predictions) to `asked` whenever it asks
        # the model about reference rows. So counting the errors takes no further query.
        data = self._reference._replace(asked=[])
        classes = np.unique(read_labels(model.classes_))
        fold = Fold.fit(
            model,
            self._confidence_for(model, data),
            data,
            classes,
            draw_seed(self.random_state),
        )
        self.confidence_ = fold.confidence
        self._model = model
        self._classes = classes
        if data.y is not None and data.asked:
            indices_by_call, predictions_by_call = zip(*data.asked, strict=True)
            truth = data.y[np.concatenate(indices_by_call)]
            predictions = join_labels(predictions_by_call)
            is_labelled = pd.notna(truth)
            wrong = find_errors(truth[is_labelled], predictions[is_labelled])
            self._reference_errors = int(wrong.sum()), len(wrong)

    def _confidence_for(self, model: Any, data: TrainingSet) -> BaseConfidence:
        """Return the user's confidence, or the default for this model and these rows.

        With true labels, the default learns from them. `_needs_margins` is true if this
        score needs a distance to each class, and `or_default` raises if none can be had.
        """
        if self.confidence is None and self.y_reference is not None:
            return OutcomeConfidence()
        return or_default(self.confidence, data.schema, model, by_class=self._needs_margins)

    @cached_property
    def _reference(self) -> TrainingSet:
        """`X_reference` with its schema, and with `y_reference` if that was given."""
        data = read_training_set(self.X_reference)
        if self.y_reference is None:
            return data
        check_same_order(X_reference=self.X_reference, y_reference=self.y_reference)
        check_consistent_length(data.X, self.y_reference)
        return data._replace(y=read_labels(self.y_reference))

    @cached_property
    def _folds(self) -> list[Fold]:
        """The models that score rows. In split conformal there is one."""
        if self._cross_folds is not None:
            return self._cross_folds
        return [Fold(self._model, self.confidence_, self._reference.schema, self._classes)]

    def _held_out(
        self, X: Table, y: Any, y_pred: np.ndarray, groups: Any
    ) -> list[tuple[int, np.ndarray, Table]]:
        """Split the conformalization rows by the fold that must score them.

        Return a list of (position in `_folds`, positions in X, those rows of X). In split
        conformal it has one entry, with all rows. In cross conformal, this first fits a
        confidence for each fold. `y_pred` holds MAPIE's class probabilities.
        """
        if self.predictor.cv == "prefit":
            predictions = self._classes[y_pred.argmax(axis=1)]
            self._check_reference(X, wrong=predictions != read_labels(y))
            return [(0, np.arange(count_rows(X)), X)]
        data = read_training_set(X)
        group_codes = None if groups is None else pd.factorize(np.ravel(groups))[0]
        data = data._replace(y=read_labels(y), groups=group_codes)
        self._cross_folds = fit_folds(
            self.predictor,
            self._confidence_for(self.predictor.estimator, data),
            data,
            groups,
            draw_seed(self.random_state),
        )
        self._model = self.predictor.single_estimator_
        self._classes = np.unique(read_labels(y))
        self._fold_of_row = np.array(self.predictor.k_)  # the fold that held each row out
        return held_out_parts(X, self._fold_of_row)

    def _check_reference(self, X: Table, wrong: np.ndarray) -> None:
        """Check labelled reference rows against the conformalization rows X.

        Raise if the two overlap by more than chance explains. Warn if the model errs
        clearly more often on X, which suggests that it was trained on the reference rows.
        `wrong` marks its errors on X.
        """
        if self.y_reference is None:
            return
        data = self._reference
        rows = read_table(data.schema, X, type(self).__name__)
        reference_hashes = fingerprint(data.schema, data.X)
        # The share of X that is among the reference rows, or 0 if chance explains it.
        share = share_seen(data.schema, reference_hashes, rows)
        if share:
            raise ValueError(
                f"{share:.0%} of the conformalization rows are in X_reference too, so the "
                "confidence knows their outcomes. Give each its own rows."
            )
        n_wrong, n_labelled = self._reference_errors
        # Fisher's one-sided test of a higher error rate on X than on the reference rows.
        p_value = chance_of_rise(wrong.sum(), len(wrong), n_wrong, n_labelled)
        if p_value < _RISK_OF_WARNING:
            warn(
                f"The model is wrong on {n_wrong / n_labelled:.1%} of the reference rows, "
                f"and on {wrong.mean():.1%} of these. If it was trained on the reference "
                "rows, they cannot show where it errs, and the sets are larger than they "
                "need be. Pass rows that are new to it."
            )

    def _is_within(
        self,
        calibration_scores: np.ndarray,
        new_scores: np.ndarray,
        level: Fraction,
        agg_scores: str,
        chosen: Any = slice(None),
    ) -> np.ndarray:
        """Return a mask of the new rows whose score is within the conformal quantile.

        `calibration_scores` are those of the conformalization rows. Only the rows that
        `chosen` selects count, by default all. `new_scores` is (n_folds, n_rows): each new
        row's score by the model of each fold.

        With one model, or with `agg_scores="mean"`, the mean over the folds is compared
        with the quantile. "crossval" compares each conformalization score with the new
        score from its own fold, and counts those that are smaller. That is CV+ (Romano,
        Sesia and Candes, 2020).
        """
        chosen_scores = calibration_scores[chosen]
        if self._cross_folds is None or agg_scores == "mean":
            # The mean of inf and -inf is NaN, which "not greater" counts as within.
            with np.errstate(invalid="ignore"):
                return ~(new_scores.mean(axis=0) > set_quantile(chosen_scores, level))
        fold_of_score = self._fold_of_row[chosen]
        n_smaller = sum(
            np.sort(chosen_scores[fold_of_score == k]).searchsorted(new_scores_of_fold)
            for k, new_scores_of_fold in enumerate(new_scores)
        )
        # The conformal quantile is the score of this rank. The + 1 counts the new row.
        quantile_rank = math.ceil(level * (len(chosen_scores) + 1))
        return np.asarray(n_smaller < quantile_rank)


def levels_of(alphas: np.ndarray) -> list[Fraction]:
    """Return 1 - alpha for each alpha, as the exact fraction of its decimal digits.

    The rank of a quantile is rounded up, so an error in the last bit of a float could shift
    it by one, as it can in MAPIE's own quantile.
    """
    return [1 - Fraction(str(alpha)) for alpha in alphas]


class CounterfactualConformityScore(CounterfactualScore):
    """S(x) = 1 / confidence, for MAPIE's split and cross conformal classifiers.

    The set is the model's label alone where S is at most the conformal quantile, and
    every class otherwise. MAPIE's `confidence_level` is therefore the *acceptance
    rate*, not the probability that the set holds the true label. For that, use
    `CounterfactualMarginScore`.

    Parameters
    ----------
    X_reference : table, default=None
        Typical rows, and never those of `conformalize`. With `y_reference`, they must be
        new to the model too. `CrossConformalClassifier` does not use them: it gets a
        confidence per fold, which is fitted on that fold's training rows.
    y_reference : array-like, default=None
        Their true labels, with None or NaN where unknown.
    confidence : BaseConfidence, default=None
        By default `CounterfactualDistance()`, or with `y_reference` `OutcomeConfidence()`.
    random_state : int, RandomState or None, default=None
        Seeds an explainer that has no seed.

    Attributes
    ----------
    confidence_ : BaseConfidence
        The fitted confidence, in split conformal.
    quantiles_ : ndarray
        The quantile of S at each level of the last `predict_set`.

    See Also
    --------
    CounterfactualMarginScore : Its sets hold the true label.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie.classification import SplitConformalClassifier
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(600, 2))
    >>> y = 1 * (X[:, 0] + 0.5 * X[:, 1] > 0)
    >>> model = ms.BlackBox(lambda X: 1 * (X[:, 0] > 0), classes=[0, 1])
    >>> score = ms.CounterfactualConformityScore(X[:200], random_state=0)
    >>> mapie = SplitConformalClassifier(model, 0.8, conformity_score=score)
    >>> mapie = mapie.conformalize(X[200:], y[200:])
    >>> _, sets = mapie.predict_set(np.array([[0.01, 0], [2, 0]]))
    >>> sets[:, :, 0].tolist()
    [[True, True], [False, True]]
    """

    def get_conformity_scores(
        self, y: Any, y_pred: Any, y_enc: ArrayLike | None = None, **kwargs: Any
    ) -> np.ndarray:
        """Return S = 1 / confidence for the conformalization rows, as (n_rows, 1)."""
        parts = self._held_out(kwargs["X"], y, y_pred, kwargs.get("groups"))
        fold_assessments = []
        for k, positions, fold_rows in parts:
            fold = self._folds[k]
            assessed = fold.assess(fold_rows)
            # `y_enc` holds the true labels as positions among the classes.
            truth = fold.classes[np.asarray(y_enc)[positions]]
            fold_assessments.append(
                Assessment(
                    assessed.prediction,
                    assessed.confidence,
                    invalid=assessed.invalid,
                    wrong=assessed.prediction != truth,
                )
            )
        # Put the folds' rows back in the order of X.
        order = np.argsort(np.concatenate([positions for _, positions, _ in parts]))
        assessment = Assessment.join(fold_assessments).take(order)
        # Two confidences that differ in the last bit can have the same inverse. So keep the
        # confidences themselves, for `get_sets` to compare with.
        from_earlier_calls = getattr(self, "_assessments", [])
        self._assessments = [*from_earlier_calls, assessment]
        return _inverse(assessment.confidence)[:, None]

    def get_sets(
        self, X: Table, alpha_np: np.ndarray, conformity_scores: np.ndarray, **kwargs: Any
    ) -> np.ndarray:
        """Return the sets, of shape (n_rows, n_classes, n_levels).

        An accepted row's set holds only its prediction. A rejected row's holds every class,
        and so does that of a row whose prediction is none of the classes.
        """
        # MAPIE shares this object among classifiers, each with its own conformalization
        # rows. Find the rows that gave these scores.
        calibration_rows = next(
            assessment
            for assessment in reversed(self._assessments)
            if np.array_equal(_inverse(assessment.confidence), conformity_scores.ravel())
        )
        levels = levels_of(alpha_np)
        # For each level, the threshold on the confidence that accepts that share of rows.
        calibrations = [Calibration.conformal(calibration_rows, level) for level in levels]
        for level, calibration in zip(map(float, levels), calibrations, strict=True):
            # A set misses the true label only if its row is accepted and wrongly predicted.
            is_accepted = calibration.passes(calibration_rows)
            share_with_truth = 1 - np.mean(calibration_rows.wrong & is_accepted)
            if share_with_truth < level - sampling_error(level, len(calibration_rows)):
                warn(
                    f"At confidence_level={level:g}, only {share_with_truth:.0%} of the "
                    "conformalization rows' sets hold the true label: with this score the "
                    "level is the acceptance rate. For sets that hold the true label, use "
                    "CounterfactualMarginScore."
                )
        # A threshold of -inf accepts every row. Raised to 0, it gives an infinite S.
        thresholds = [calibration.threshold for calibration in calibrations]
        self.quantiles_ = _inverse(np.maximum(thresholds, 0))

        by_fold = [fold.assess(X) for fold in self._folds]
        # Minus the confidence stands in for S: it too falls as the confidence rises, and it
        # has no rounding error.
        calibration_scores = -calibration_rows.confidence
        new_scores = -np.array([assessment.confidence for assessment in by_fold])
        agg_scores = kwargs.get("agg_scores", "mean")
        accepted_by_level = [
            self._is_within(calibration_scores, new_scores, level, agg_scores)
            for level in levels
        ]
        if self._cross_folds is None:
            predictions = by_fold[0].prediction
        else:  # the label comes from MAPIE's model of all rows, and not from a fold's
            predictions = ask_labels(self._model, X)
        # `is_predicted` is (n_rows, n_classes), and `is_rejected` is (n_rows, n_levels).
        is_predicted = predictions.astype(object)[:, None] == self._classes.astype(object)
        predicts_no_class = ~is_predicted.any(axis=1, keepdims=True)
        is_rejected = ~np.column_stack(accepted_by_level) | predicts_no_class
        return is_predicted[:, :, None] | is_rejected[:, None, :]

    def p_values(self, X: Table) -> np.ndarray:
        """Return each row's conformal p-value. It is small for an unusually close row.

        Examples
        --------
        >>> from mapie.classification import SplitConformalClassifier
        >>> import numpy as np
        >>> import mapie_scce as ms
        >>> X = np.random.default_rng(0).normal(size=(300, 2))
        >>> model = ms.BlackBox(lambda X: 1 * (X[:, 0] > 0), classes=[0, 1])
        >>> score = ms.CounterfactualConformityScore(X[:150], random_state=0)
        >>> mapie = SplitConformalClassifier(model, conformity_score=score)
        >>> mapie = mapie.conformalize(X[150:], model.predict(X[150:]))
        >>> (score.p_values(np.array([[0.001, 0], [2, 0]])) < 0.1).tolist()
        [True, False]
        """
        if not (hasattr(self, "_assessments") and hasattr(self, "confidence_")):
            raise NotFittedError(
                "Pass this score to SplitConformalClassifier and call conformalize first."
            )
        # Rank the confidences among those of the latest call of `conformalize`.
        new_ranks = Ranks.of(self.confidence_.score_samples(X))
        calibration_rows = self._assessments[-1]
        return calibration_rows.ranks.p_values(new_ranks)


def _inverse(values: np.ndarray) -> np.ndarray:
    """Return 1 / values. A confidence of 0 gives infinity, with no warning."""
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / values


class CounterfactualMarginScore(CounterfactualScore):
    """The signed distance to each class, for MAPIE's split and cross conformal classifiers.

    The score is minus the confidence for the model's own label, and the distance to
    counterfactuals of the class for any other. The set holds the true label with
    probability `confidence_level` or more, from labels alone. It can be empty.

    In cross conformal, `agg_scores="crossval"` guarantees that at most twice as many rows
    are missed. MAPIE's default guarantees nothing. Both come close to the level.

    Parameters
    ----------
    X_reference : table, default=None
        Typical rows, and never those of `conformalize`. With `y_reference`, they must be
        new to the model too. `CrossConformalClassifier` does not use them: it gets a
        confidence per fold, which is fitted on that fold's training rows.
    y_reference : array-like, default=None
        Their true labels, with None or NaN where unknown.
    by_class : bool, default=False
        Hold the level for each true class on its own, a rare one too. Sets grow. A class
        with too few conformalization rows is in every set, with a warning.
    confidence : BaseConfidence, default=None
        By default `CounterfactualDistance()`, or with `y_reference` `OutcomeConfidence()`.
        That one, and `SoftmaxResponse`, score each class by its probability.
    random_state : int, RandomState or None, default=None
        Seeds an explainer that has no seed.

    See Also
    --------
    SetSizeClassifier : Abstains by these sets.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie.classification import SplitConformalClassifier
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(600, 2))
    >>> y = 1 * (X[:, 0] + 0.5 * X[:, 1] > 0)
    >>> model = ms.BlackBox(lambda X: 1 * (X[:, 0] > 0), classes=[0, 1])
    >>> score = ms.CounterfactualMarginScore(X[:200], random_state=0)
    >>> mapie = SplitConformalClassifier(model, 0.95, conformity_score=score)
    >>> mapie = mapie.conformalize(X[200:], y[200:])
    >>> _, sets = mapie.predict_set(np.array([[0.01, 0], [2, 0]]))
    >>> sets[:, :, 0].tolist()
    [[True, True], [False, True]]
    """

    _needs_margins = True
    # For each call of `conformalize`: its scores, and its true labels as class positions.
    _truths: tuple[tuple[np.ndarray, np.ndarray], ...] = ()

    def __init__(
        self,
        X_reference: Table = None,
        *,
        y_reference: ArrayLike | None = None,
        by_class: bool = False,
        confidence: BaseConfidence | None = None,
        random_state: Seed = None,
    ) -> None:
        super().__init__(
            X_reference,
            y_reference=y_reference,
            confidence=confidence,
            random_state=random_state,
        )
        self.by_class = check_scalar(by_class, "by_class", (bool, np.bool_))

    def get_conformity_scores(
        self, y: Any, y_pred: Any, y_enc: ArrayLike | None = None, **kwargs: Any
    ) -> np.ndarray:
        """Return the score of each conformalization row's true label, as a column."""
        # `y_enc` holds the true labels as positions among the classes.
        truth = np.asarray(y_enc)
        scores = np.empty(len(truth))
        parts = self._held_out(kwargs["X"], y, y_pred, kwargs.get("groups"))
        for k, positions, fold_rows in parts:
            distances = self._folds[k].distances(fold_rows)  # (n_fold_rows, n_classes)
            scores[positions] = distances[np.arange(len(positions)), truth[positions]]
        # MAPIE passes only the scores back to `get_sets`, which needs their labels too.
        self._truths += ((scores, truth),)
        return scores[:, None]

    def get_sets(
        self, X: Table, alpha_np: np.ndarray, conformity_scores: np.ndarray, **kwargs: Any
    ) -> np.ndarray:
        """Return the sets, of shape (n_rows, n_classes, n_levels).

        A set holds each class whose signed distance is within the conformal quantile. With
        `by_class`, each class has its own quantile, from the rows with that true label.
        """
        scores = conformity_scores.ravel()
        # MAPIE shares this object among classifiers, each with its own conformalization
        # rows. Find the true labels that go with these scores. If none were kept, -1 puts
        # the rows in no class.
        matches = (
            truth
            for stored_scores, truth in reversed(self._truths)
            if np.array_equal(stored_scores, scores)
        )
        truth = next(matches, np.full(len(scores), -1))
        # For each class, the conformalization rows that set its quantile: its own, or all.
        rows_by_class = [
            truth == k if self.by_class else slice(None) for k in range(len(self._classes))
        ]
        levels = levels_of(alpha_np)
        # Of shape (n_classes, n_levels). Without `by_class`, all classes have the same.
        quantiles = np.array(
            [
                [set_quantile(scores[chosen], level) for level in levels]
                for chosen in rows_by_class
            ]
        )
        self.quantiles_ = quantiles if self.by_class else quantiles[0]
        for level, class_quantiles in zip(levels, quantiles.T, strict=True):
            self._warn_of_classes(scores, truth, level, class_quantiles)

        # Of shape (n_folds, n_rows, n_classes).
        distances = np.array([fold.distances(X) for fold in self._folds])
        sets = np.empty((*distances.shape[1:], len(levels)), dtype=bool)
        agg_scores = kwargs.get("agg_scores", "mean")
        for k, chosen in enumerate(rows_by_class):
            for j, level in enumerate(levels):
                sets[:, k, j] = self._is_within(
                    scores, distances[..., k], level, agg_scores, chosen
                )
        return sets

    def _warn_of_classes(
        self, scores: np.ndarray, truth: np.ndarray, level: Fraction, quantiles: np.ndarray
    ) -> None:
        """Warn if a class is in every set, or is missed far more often than `level` allows.

        `scores` and `truth` are the conformalization rows' scores and true class positions.
        `quantiles` is (n_classes,), with equal entries unless `by_class` is set.
        """
        if self.by_class:
            warn_of_thin_classes(self._classes, quantiles, level)
            return
        if quantiles[0] == np.inf:
            warn(
                "The conformal quantile is infinite, so the sets hold every class. There "
                "are too few conformalization rows, or too many have no counterfactual of "
                "their true class. Add rows, loosen immutable or bounds, or lower "
                "confidence_level."
            )
        low_coverages = {}
        for k, label in enumerate(self._classes.tolist()):
            is_covered = scores[truth == k] <= quantiles[k]
            # Warn if the coverage is far too low, and chance cannot explain that.
            coverage_bound = upper_bound(
                is_covered.sum(), len(is_covered), _RISK_OF_WARNING
            )
            if coverage_bound < level and is_covered.mean() < level - _CLEAR_MISS:
                low_coverages[label] = f"{is_covered.mean():.0%}"
        if low_coverages:
            warn(
                f"The sets hold the true label for {float(level):.0%} of all rows, but "
                f"for some true labels far less often: {low_coverages}. To hold the level "
                "for each, pass by_class=True."
            )
