"""Fitting and deciding, for every rule."""

from abc import ABCMeta, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_scalar, get_tags
from sklearn.utils.validation import check_is_fitted

from .._black_box import as_classifier, is_trained
from .._chunks import join, map_chunks
from .._estimator import atomic, draw_seed, forget
from .._meta import fit_model, split_rows
from .._table import Table, as_table, count_rows, output_table, take_rows
from ..confidence import CounterfactualDistance, SoftmaxResponse
from ..confidence._base import Evidence
from ..confidence._choose import make_confidence
from ..explanation import Explanations
from ..metrics import classification_quality
from ..metrics._checks import find_errors
from . import _crossfit, _cutoffs, _explaining, _fingerprints, _groups, _novelty
from ._wrapper import ClassifierWrapper, find_classes


class BaseSelectiveClassifier(ClassifierWrapper, metaclass=ABCMeta):
    """Owns the model, the confidence and the decisions. A rule supplies `_cutoff`."""

    # Rules whose constructors lack these do not offer them.
    cv: Any = None
    by: Any = None
    novelty: Any = None
    _needs_labels = False

    @abstractmethod
    def _cutoff(self, calibration: Evidence) -> complex:
        """Return the least rank to accept, from the calibration rows of one group."""

    @property
    def _least_group_size(self) -> int:
        """Smaller groups, and unseen ones, get the cutoff of all rows together."""
        return 30

    @atomic
    def fit(self, X: Table, y: ArrayLike | None = None, **fit_params: Any) -> Any:
        """Set calibration rows aside, fit on the rest, and calibrate.

        Parameters
        ----------
        X : array, pandas or polars DataFrame
            The raw table, as the model takes it.
        y : array-like, default=None
            The true labels. A trained model needs none, unless the rule does.
        **fit_params
            Passed to the model's `fit`. Those with a value per row are sliced.
            With `cv`, `groups` goes to the splitter instead.
        """
        self._check_params()
        X = as_table(X)
        y = self._check_y(X, y, self.__sklearn_tags__().target_tags.required)
        self._seed = draw_seed(self.random_state)
        self._make_confidence()
        size = self.calibration_size if self.cv is None else 0
        training, held_out = split_rows(count_rows(X), size, self._seed)
        forget(self, "_calibration", "calibration_scores_", *_cutoffs.ATTRIBUTES)
        groups = None if self.cv is None else fit_params.pop("groups", None)
        self._fit_parts(X, y, training, fit_params)
        if self.cv is not None:
            self._adopt(_crossfit.out_of_fold_evidence(self, X, y, groups, fit_params))
        elif len(held_out):
            labels = None if y is None else y[held_out]
            self._adopt(self._gather(take_rows(X, held_out), labels))
        return self

    @atomic
    def calibrate(self, X: Table, y: ArrayLike | None = None) -> Any:
        """Set the threshold from these rows only. They must be new to `fit`."""
        X = self._align(X)
        y = self._check_y(X, y, self._needs_labels)
        _fingerprints.warn_if_seen(self._schema, self._fingerprints, X)
        self._adopt(self._gather(X, y))
        return self

    def score_samples(self, X: Table) -> np.ndarray:
        """Return each row's confidence; higher is surer."""
        X = self._align(X)
        evidence = self._collect(_score_chunk, X)
        return evidence["confidence"]

    def accept(self, X: Table) -> np.ndarray:
        """Return which rows get an answer: as `decide`, with fewer model queries."""
        return self._accept(X)[1]

    def predict_or_abstain(self, X: Table, label: Any = None) -> np.ndarray:
        """Return the model's labels, with `label` on rejected rows, as objects."""
        self._check_calibrated()
        _refuse_real_class(label, self.classes_)
        predictions, accepted = self._accept(X)
        _refuse_real_class(label, predictions)
        answers = predictions.astype(object)
        answers[~accepted] = label
        return answers

    def decide(self, X: Table) -> Table:
        """Return one row of decision per row of X.

        Returns
        -------
        DataFrame
            polars for polars input, else pandas with the index of X. The columns are
            `prediction`, `accepted`, `confidence`, `threshold`, `p_value` (of the
            confidence among the calibration rows), `counterfactual_found` and `cause`:
            "" if accepted, else "ambiguous", "novel" or "no_counterfactual".
        """
        self._check_calibrated()
        X = self._align(X)
        return output_table(self._decisions(self._gather(X)), like=X)

    def explain(self, X: Table, kind: str = "counterfactual") -> Explanations:
        """Return the reason for each decision, on accepted and rejected rows alike.

        Parameters
        ----------
        X : table
            The rows to explain.
        kind : {"counterfactual", "acceptance", "semifactual"}, default="counterfactual"
            The change to show: the closest that gets another label; for a rejected
            row, the nearest that gets an answer; or a large one that still gets none.
        """
        self._check_calibrated()
        return _explaining.explain(self, self._align(X), kind)

    def score(self, X: Table, y: ArrayLike) -> float:
        """Return the classification quality, which abstaining alone does not raise."""
        return classification_quality(y, *self._accept(X))

    def _check_params(self) -> None:
        as_classifier(self.estimator)
        check_scalar(self.break_ties, "break_ties", (bool, np.bool_))
        _crossfit.check_cv(self)

    def _make_confidence(self) -> Any:
        return make_confidence(self.confidence, self._seed)

    def _fit_parts(
        self, X: Table, y: Any, rows: np.ndarray, fit_params: dict[str, Any]
    ) -> None:
        reference = take_rows(X, rows)
        self._remember_table(reference)
        _groups.check_by(self.by, self._schema)
        confidence = self._make_confidence()
        if isinstance(confidence, CounterfactualDistance):
            confidence._check_table(self._schema, reference)
        self.estimator_ = fit_model(self.estimator, X, y, rows, fit_params)
        confidence.fit(self.estimator_, reference)
        self.confidence_ = confidence
        self.classes_ = find_classes(self.estimator_, confidence, reference, y)
        self._detector = _novelty.fit_detector(
            self.novelty, self._schema, reference, self._seed
        )
        self._fingerprints = _fingerprints.remember(self._schema, reference)

    def _collect(self, function: Any, X: Table, *per_row: Any) -> Evidence:
        workers = self.confidence_._workers(self.n_jobs, self.verbose)
        evidence = join(map_chunks(function, self, X, *per_row, **workers))
        self.confidence_._report(evidence)
        return evidence

    def _gather(self, X: Table, y: Any = None, function: Any = None) -> Evidence:
        """Return all that the rule needs to know of these rows."""
        groups = _groups.read_groups(self.by, self._schema, X)
        evidence = self._collect(function or _observe_chunk, X, groups)
        if self.by is not None:
            evidence["group"] = evidence["prediction"] if groups is None else groups
        if y is not None:
            evidence |= {"y": y.copy(), "wrong": find_errors(y, evidence["prediction"])}
        return evidence

    def _observe(self, X: Table, evidence: Evidence) -> Evidence:
        """Add to the confidence's evidence on one chunk."""
        if self.break_ties:
            evidence["tiebreak"] = _fingerprints.tiebreak(self._schema, X, self._seed)
        if self._detector is not None:
            evidence["normality"] = self._detector.score(X)
        return evidence

    def _adopt(self, calibration: Evidence) -> None:
        self._calibration = calibration
        self.calibration_scores_ = calibration["confidence"]
        if not hasattr(self.estimator_, "classes_"):
            self.classes_ = np.union1d(self.classes_, calibration["prediction"])
        self._set_cutoffs()

    def _set_cutoffs(self) -> None:
        _cutoffs.set_cutoffs(self)

    def _passes(self, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
        """Return which rows are sure enough, and each row's threshold."""
        cutoffs = _cutoffs.cutoffs_of(self, evidence)
        return _cutoffs.ranks_of(evidence) >= cutoffs, cutoffs.real

    def _ranking(self, X: Table) -> np.ndarray:
        """Return scores in the order in which falling coverage would reject the rows."""
        return self.score_samples(X)

    def _accept(self, X: Table) -> tuple[np.ndarray, np.ndarray]:
        self._check_calibrated()
        evidence = self._gather(self._align(X), function=_settle_chunk)
        novel = _novelty.find_novel(self, evidence)
        return evidence["prediction"], self._passes(evidence)[0] & ~novel

    def _accept_quietly(self, X: Table) -> np.ndarray:
        """Like `accept` on one chunk, without warnings: the rows are made up."""
        groups = _groups.read_groups(self.by, self._schema, X)
        evidence = _settle_chunk(self, X, groups)
        cutoffs = _cutoffs.look_up(
            self, evidence["prediction"] if groups is None else groups
        )
        return (_cutoffs.ranks_of(evidence) >= cutoffs) & ~_novelty.find_novel(
            self, evidence
        )

    def _decisions(self, evidence: Evidence) -> dict[str, np.ndarray]:
        sure, thresholds = self._passes(evidence)
        novel = _novelty.find_novel(self, evidence)
        failed = evidence.get("failed", np.zeros(len(sure), dtype=bool))
        causes = np.array(["novel", "", "no_counterfactual", "ambiguous"], dtype=object)
        return {
            "prediction": evidence["prediction"],
            "accepted": sure & ~novel,
            "confidence": evidence["confidence"],
            "threshold": thresholds,
            "p_value": _cutoffs.p_values_of(self, evidence),
            "counterfactual_found": ~failed & ("failed" in evidence),
            "cause": causes[np.select([novel, sure, failed], [0, 1, 2], 3)],
        }

    def _check_calibrated(self) -> None:
        check_is_fitted(self, "estimator_")
        if not hasattr(self, "_calibration"):
            raise NotFittedError(
                f"This {type(self).__name__} was fitted with calibration_size=0, so it has "
                "no threshold yet. Call calibrate on rows that fit has not seen."
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._needs_labels or not is_trained(self.estimator)
        confidence = getattr(self, "confidence", SoftmaxResponse())
        searches = isinstance(confidence, CounterfactualDistance | None)
        if (
            not searches
            and self.novelty is None
            and hasattr(self.estimator, "__sklearn_tags__")
        ):
            tags.input_tags.sparse = get_tags(self.estimator).input_tags.sparse
        return tags


def _refuse_real_class(label: Any, classes: np.ndarray) -> None:
    if label in set(classes.tolist()):
        raise ValueError(
            f"label={label!r} is one of the model's classes, so abstentions could not "
            "be told from answers. Choose another, such as None or 'review'."
        )


def _score_chunk(owner: Any, X: Table) -> Evidence:
    return owner.confidence_._assess(owner.estimator_, owner._for_model(X))


def _observe_chunk(owner: Any, X: Table, groups: np.ndarray | None) -> Evidence:
    return owner._observe(X, _score_chunk(owner, X))


def _settle_chunk(owner: Any, X: Table, groups: np.ndarray | None) -> Evidence:
    def thresholds(predictions: np.ndarray) -> np.ndarray:
        return _cutoffs.look_up(owner, predictions if groups is None else groups).real

    evidence = owner.confidence_._assess(owner.estimator_, owner._for_model(X), thresholds)
    return owner._observe(X, evidence)
