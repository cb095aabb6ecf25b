"""Fitting, assessing and calibrating, for every rule."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_scalar, get_tags
from sklearn.utils.validation import check_is_fitted

from .._calibration import Assessment, Calibration, Cutoff, warn_if_selected
from .._table import Profile, Table, as_table, conform, count_rows, profile_of, take_rows
from .._utils import atomic, draw_seed, fill_gaps
from ..confidence import BaseConfidence, CounterfactualDistance, make_confidence
from ..metrics import find_errors
from ..models import as_classifier, is_cached, is_trained
from ._crossfit import check_cv, split_folds
from ._fingerprints import fingerprint, tiebreak, warn_if_seen
from ._groups import check_by, read_groups
from ._meta import split_rows
from ._novelty import fit_detector
from ._wrapper import ClassifierWrapper


class CalibratingClassifier(ClassifierWrapper):
    """Turns rows into an `Assessment`, and calibration rows into a `Calibration`."""

    # Rules whose constructors lack these do not offer them.
    cv: Any = None
    by: Any = None
    novelty: Any = None
    explainer: Any = None
    __metadata_request__fit: ClassVar = {"groups": True}  # as splitters do
    _needs_labels = False
    _profile: Profile | None = None  # format 1 has none
    _explainers_distance: BaseConfidence | None = None  # fitted, if `explainer` is given

    def _cutoff(self, rows: Assessment) -> Cutoff:
        """Return the least rank to accept, from the calibration rows of one group."""
        raise NotImplementedError("A rule supplies this, or its own _calibration_of.")

    def _calibration_of(self, rows: Assessment) -> Calibration:
        return Calibration.from_rows(rows, self._cutoff, least_group_size=30)

    @atomic
    def fit(
        self,
        X: Table,
        y: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Any:
        """Set calibration rows aside, fit on the rest, and calibrate.

        Parameters
        ----------
        X : array, pandas or polars DataFrame
            The raw table, as the model takes it.
        y : array-like, default=None
            The true labels. A trained model needs none, unless the rule or the
            confidence does. With `OutcomeConfidence`, some may be missing.
        groups : array-like, default=None
            Rows that belong together, such as those of one customer, stay on one side of
            every split. The coverage then holds for new groups, and only approximately.
        **fit_params
            Passed to the model's `fit`. Those with a value per row are sliced.

        Returns
        -------
        self
        """
        self._check_params()
        as_classifier(self.estimator)
        check_cv(self.cv, self.estimator)
        X = as_table(X)
        needed = self.__sklearn_tags__().target_tags.required
        labels = self._check_y(X, y, needed, gaps=self._learns_from_labels)
        y = y if isinstance(y, pd.Series) else labels
        fit_params = self._for_models_fit(fit_params, groups)
        # A rerun can resume from a cache only if it asks the same questions.
        resumes = self.random_state is None and is_cached(self.estimator)
        self._seed = draw_seed(0 if resumes else self.random_state)
        size = self.calibration_size if self.cv is None else 0
        training, held_out = split_rows(count_rows(X), size, self._seed, groups=groups)
        self.__dict__.pop("_calibration", None)
        if self.cv is not None:
            folds = split_folds(self.cv, X, labels, groups, self._seed)
            parts = [self._assess_fold(X, y, *fold, fit_params) for fold in folds]
        self._fit_parts(X, y, training, fit_params)
        self._profile = profile_of(self._schema, X)
        if self.cv is not None:
            self._calibrate_on(Assessment.join(parts))
        elif len(held_out):
            labels = None if labels is None else labels[held_out]
            self._calibrate_on(self._assess(take_rows(X, held_out), labels))
        return self

    @atomic
    def calibrate(self, X: Table, y: ArrayLike | None = None) -> Any:
        """Set the threshold from these rows only. They must be new to `fit`."""
        X = self._align(as_table(X))
        y = self._check_y(X, y, self._needs_labels, gaps=self._learns_from_labels)
        self._warn_if_seen(X)
        rows, earlier = self._assess(X, y), getattr(self, "_calibration", None)
        stored = self._stored_rows()
        warn_if_selected(rows, earlier, None if stored is None else stored.answers)
        self._calibrate_on(rows)
        self._profile = profile_of(self._schema, X)
        return self

    @property
    def threshold_(self) -> float:
        """The least confidence that is accepted."""
        return self._calibrated.threshold

    @property
    def group_thresholds_(self) -> dict[Any, float]:
        """With `by`, the threshold of each group. These are used instead."""
        if self._calibrated.rows.group is None:
            raise AttributeError("group_thresholds_ exists only with by=.")
        return self._calibrated.group_thresholds

    @property
    def calibration_scores_(self) -> np.ndarray:
        """The confidences of the calibration rows."""
        return self._calibrated.rows.confidence

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = (
            self._needs_labels or self._learns_from_labels or not is_trained(self.estimator)
        )
        parts = [self._confidence, self.estimator]
        tags.input_tags.sparse = self.novelty is self.explainer is None and all(
            hasattr(part, "__sklearn_tags__") and get_tags(part).input_tags.sparse
            for part in parts
        )
        return tags

    @property
    def _confidence(self) -> Any:
        return self.confidence

    @property
    def _learns_from_labels(self) -> bool:
        return getattr(self._confidence, "requires_labels", False)

    @property
    def _calibrated(self) -> Calibration:
        check_is_fitted(self, "_model")
        if not hasattr(self, "_calibration"):
            raise NotFittedError(
                f"This {type(self).__name__} was fitted with calibration_size=0, so it has "
                "no threshold yet. Call calibrate on rows that fit has not seen."
            )
        return self._calibration

    def _check_params(self) -> None:
        check_scalar(self.break_ties, "break_ties", (bool, np.bool_))

    def _fit_parts(
        self, X: Table, y: Any, rows: np.ndarray, fit_params: dict[str, Any]
    ) -> None:
        reference, seed = take_rows(X, rows), self._seed
        self._remember_table(reference)
        check_by(self.by, self._schema)
        confidence, distance = make_confidence(self._confidence, reference, seed), None
        if self.explainer is not None:
            distance = make_confidence(
                CounterfactualDistance(self.explainer), reference, seed
            )
        self._fit_both(confidence, X, y, rows, seed, fit_params)
        self._explainers_distance = distance and distance.fit(self._model, reference)
        self._detector = fit_detector(self.novelty, self._schema, reference, seed)
        self._fingerprints = fingerprint(self._schema, reference)

    def _assess_fold(
        self,
        X: Table,
        y: Any,
        training: np.ndarray,
        held_out: np.ndarray,
        fit_params: dict[str, Any],
    ) -> Assessment:
        """Fit on one part and assess the other. The final fit replaces all that it sets."""
        self._fit_parts(X, y, training, fit_params)
        return self._assess(take_rows(X, held_out), np.asarray(y)[held_out])

    def _calibrate_on(self, rows: Assessment) -> None:
        if not hasattr(self._model, "classes_"):
            self.classes_ = np.union1d(self.classes_, rows.prediction)
        if self._needs_labels:
            rows = rows.with_known_truth()
        self._calibration = self._calibration_of(rows)

    def _warn_if_seen(self, X: Table) -> bool:
        return warn_if_seen(self._schema, self._fingerprints, X)

    def _assess(self, X: Table, y: np.ndarray | None = None, **options: bool) -> Assessment:
        """Return all that the rule needs to know of aligned rows."""
        if not count_rows(X):
            return self._calibrated.rows.take(np.arange(0))
        rows = self._map(
            self._assess_chunk, X, read_groups(self.by, self._schema, X), **options
        )
        if y is None or (pd.isna(y).all() and not self._needs_labels):
            return rows
        truth, known = fill_gaps(y)
        wrong = find_errors(truth, rows.prediction)
        labelled = known if self._learns_from_labels else None
        return replace(rows, truth=truth.copy(), wrong=wrong, labelled=labelled)

    def _map(
        self, method: Callable[..., Assessment], *args: Any, **options: Any
    ) -> Assessment:
        return self._scorer.map(
            method, *args, n_jobs=self.n_jobs, verbose=self.verbose, **options
        )

    def _assess_chunk(
        self,
        X: Table,
        groups: np.ndarray | None,
        stop_early: bool = False,
    ) -> Assessment:
        def thresholds(predictions: np.ndarray) -> np.ndarray:
            own = self._groups_of(groups, predictions)
            return self._calibration.cutoffs(len(predictions), own).score

        rows = self._scorer.assess(
            conform(self._schema, X), thresholds if stop_early else None
        )
        return self._complete(rows, X, groups)

    def _complete(
        self, rows: Assessment, X: Table, groups: np.ndarray | None
    ) -> Assessment:
        """Add what the rule's options need. It costs no query."""
        return replace(
            rows,
            group=self._groups_of(groups, rows.prediction),
            tiebreak=tiebreak(self._schema, X, self._seed) if self.break_ties else None,
            normality=self._detector.score(X) if self._detector else None,
        )

    def _groups_of(self, groups: np.ndarray | None, predictions: np.ndarray) -> Any:
        return predictions if groups is None and self.by is not None else groups
