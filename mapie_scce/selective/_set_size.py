"""Rejection by the size of a conformal set."""

from typing import Any, cast

import numpy as np
from sklearn.utils import check_scalar

from .._calibration._assessment import Assessment
from .._calibration._bands_and_sets import LabelSets, warn_of_thin_classes
from .._calibration._calibration import Calibration, Promises, exact
from .._utils._checks import check_share, warn
from .._utils._types import ColumnNames, ColumnOrFunction, Model, Seed, Table
from ..confidence._base import BaseConfidence
from ..explainers._base import BaseExplainer
from ._base import BaseSelectiveClassifier


class SetSizeClassifier(BaseSelectiveClassifier):
    """Answer only where the conformal set of labels is the model's label alone.

    The sets are those of `CounterfactualMarginScore`, and hold the true label with
    probability `confidence_level` or more. So at most `1 - confidence_level` of all rows
    get a wrong answer. A set of several labels is rejected, and so is an empty one. It
    needs the true labels.

    Parameters
    ----------
    estimator : classifier, Pipeline or trained model
        An unfitted scikit-learn model is cloned and fitted. A fitted one must be wrapped in
        `FrozenEstimator`. That, a function, a `BlackBox`, a torch module or an object with
        `predict` and no `fit` is never refitted, altered or copied.
    confidence_level : float in (0, 1), default=0.9
        The probability that a set holds the true label. Near the model's accuracy, few
        rows are rejected; above it sets grow, and below it some are empty.
    confidence : BaseConfidence, default=None
        By default `CounterfactualDistance()`. `OutcomeConfidence` and `SoftmaxResponse`
        score each class by its probability. With a confidence that does not score each
        class, all other classes count as equally far.
    by_class : bool, default=False
        Hold the level for each true class on its own, a rare one too. Sets grow. A class
        with too few calibration rows is in every set, with a warning.
    calibration_size : float or int, default=0.25
        The share or count of random rows that `fit` sets aside for the threshold.
        With 0, call `calibrate` yourself.
    calibration_split : "last", column name or function of X, default=None
        Which rows are set aside. "last" takes the last ones. A column or a function gives
        each row's customer, whose rows then stay together. The model still gets that
        column, and no confidence or reason reads it. By default, a repeated index does so.
    n_jobs : int, default=None
        The number of joblib workers that share the rows.
    verbose : int, default=0
        Show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the split, the tie-breaking, and an explainer or detector with no seed.
    explainer : BaseExplainer, default=None
        Finds the reasons. Its constraints and `fit_queries` also bind a confidence that
        names no explainer of its own.
    protected : list of column names or dict, default=None
        Columns that the model gets as they are, and that no confidence of ours reads and no
        reason shows. Their other forms and their strong proxies are protected with them. A
        dict, such as `{"sex": ["title"]}`, names the proxies yourself: `[]` means none.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model.
    confidence_ : BaseConfidence
        The fitted confidence.
    threshold_ : float
        The least confidence that is accepted. With more than two classes, the set can
        overrule it, and the `threshold` column of `decide` is then NaN. It is always NaN
        with `by_class`, or where classes are scored by their probability.
    calibration_scores_ : ndarray
        The confidences of the calibration rows.
    classes_ : ndarray
        The labels.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray
        Their names, if all are strings.

    See Also
    --------
    CounterfactualMarginScore : The same sets, in MAPIE.

    Examples
    --------
    >>> import numpy as np
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(600, 2))
    >>> clf = ms.SetSizeClassifier(lambda X: X[:, 0] > 0, random_state=0)
    >>> clf.fit(X, X.sum(axis=1) > 0).predict_set([[0.01, 0], [2, 0]]).tolist()
    [[True, True], [False, True]]
    """

    _needs_labels = True

    def __init__(
        self,
        estimator: Model,
        *,
        confidence_level: float = 0.9,
        confidence: BaseConfidence | None = None,
        by_class: bool = False,
        calibration_size: float = 0.25,
        calibration_split: ColumnOrFunction = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
        explainer: BaseExplainer | None = None,
        protected: ColumnNames = None,
    ) -> None:
        self.estimator = estimator
        self.confidence_level = confidence_level
        self.confidence = confidence
        self.by_class = by_class
        self.calibration_size = calibration_size
        self.calibration_split = calibration_split
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.explainer = explainer
        self.protected = protected

    def predict_set(self, X: Table) -> np.ndarray:
        """Return a boolean array of rows by `classes_`: the labels in each row's set.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.SetSizeClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> clf.fit(X, X["age"] > 55).predict_set(X[::99]).tolist()
        [[True, False], [False, True]]
        """
        calibration = self._sets
        X = self._read(X, empty_allowed=True)
        return calibration.sets(self._assess(X))

    @property
    def _sets(self) -> LabelSets:
        """The fitted calibration, which for this rule makes sets of labels."""
        return cast(LabelSets, self._calibrated)

    def _check_params(self) -> None:
        check_share(self.confidence_level, "confidence_level")
        check_scalar(self.by_class, "by_class", (bool, np.bool_))

    def _promises(self, calibration: Calibration) -> Promises:
        """Promise that at most `1 - confidence_level` of all rows get a wrong answer.

        A row is answered wrongly only if its set lacks the true label.
        """
        level = exact(self.confidence_level)  # a fraction, so that 1 - 0.9 is exactly 0.1
        return Promises(wrong_answers=float(1 - level))

    def _assessor_options(self) -> dict[str, Any]:
        """Have the assessor add each row's distance to every class, which the sets need."""
        return {"set_classes": self.classes_}

    def _calibration_of(self, rows: Assessment) -> LabelSets:
        """Calibrate the label sets, and warn if a class ends up in every set.

        A row's set holds the classes within the calibrated distance `sets.quantile`. If
        that is infinite, every set holds every class.
        """
        level = exact(self.confidence_level)
        # The confidence scores each class either by its distance or by its probability.
        are_distances = not self._assessor.scorer._has_probabilities
        sets = LabelSets.at_level(
            rows, self.classes_, level, by_class=self.by_class, are_distances=are_distances
        )
        if self.by_class:
            warn_of_thin_classes(self.classes_, sets.quantile, level)
        elif sets.quantile == np.inf:
            warn(
                "Every row is rejected: the sets hold every class. There are too few "
                f"calibration rows, {len(rows)}, or too many have a true class that the "
                "model cannot be brought to give. Add rows, or lower confidence_level."
            )
        return sets
