"""Chow's rule."""

from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._calibration._assessment import ACCEPT_ALL, REJECT_ALL, Assessment, Cutoff
from .._utils._checks import warn
from .._utils._labels import read_costs
from .._utils._types import ColumnNames, ColumnOrFunction, Model, Seed
from ..confidence._base import BaseConfidence
from ..explainers._base import BaseExplainer
from ._base import BaseSelectiveClassifier


class CostSelectiveClassifier(BaseSelectiveClassifier):
    """Abstain where that costs less than the errors that it avoids.

    The threshold has the least total cost on the labelled calibration rows. Where one kind
    of error costs more, pass `by="prediction"`.

    Parameters
    ----------
    estimator : classifier, Pipeline or trained model
        An unfitted scikit-learn model is cloned and fitted. A fitted one must be wrapped in
        `FrozenEstimator`. That, a function, a `BlackBox`, a torch module or an object with
        `predict` and no `fit` is never refitted, altered or copied.
    rejection_cost : float
        The cost of one abstention.
    error_costs : array-like of shape (n_classes, n_classes), default=None
        `error_costs[i, j]` is the cost of answering `classes_[j]` when the truth is
        `classes_[i]`. A DataFrame is read by its labels. By default, 1 per error.
    confidence : BaseConfidence, default=None
        By default `CounterfactualDistance()`, or for text alone `TextDistance()`. Both
        need only `predict`.
    calibration_size : float or int, default=0.25
        The share or count of random rows that `fit` sets aside for the threshold.
        With 0, call `calibrate` yourself.
    calibration_split : "last", column name or function of X, default=None
        Which rows are set aside. "last" takes the last ones. A column or a function gives
        each row's customer, whose rows then stay together. The model still gets that
        column, and no confidence or reason reads it. By default, a repeated index does so.
    break_ties : bool, default=False
        Order rows of equal confidence by a seeded hash of their values. Otherwise all
        rows at the threshold are accepted, which can overshoot `coverage`.
    by : "prediction", column name or function of X, default=None
        Set one threshold per group, so that the coverage holds in each.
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
        The least confidence that is accepted.
    group_thresholds_ : dict
        With `by`, the threshold of each group. These are used instead.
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
    OutcomeConfidence : Ranks the rows by expected cost.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklearn.naive_bayes import GaussianNB
    >>> import mapie_scce as ms
    >>> X, y = make_moons(1000, noise=0.3, random_state=0)
    >>> clf = ms.CostSelectiveClassifier(GaussianNB(), rejection_cost=0.2, random_state=0)
    >>> decisions = clf.fit(X[:600], y[:600]).decide(X[600:])
    >>> wrong = decisions["prediction"] != y[600:]
    >>> bool(wrong[~decisions["accepted"]].mean() > 0.2)  # answering would cost more
    True
    """

    _needs_labels = True

    def __init__(
        self,
        estimator: Model,
        *,
        rejection_cost: float,
        error_costs: ArrayLike | None = None,
        confidence: BaseConfidence | None = None,
        calibration_size: float = 0.25,
        calibration_split: ColumnOrFunction = None,
        break_ties: bool = False,
        by: ColumnOrFunction = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
        explainer: BaseExplainer | None = None,
        protected: ColumnNames = None,
    ) -> None:
        self.estimator = estimator
        self.rejection_cost = rejection_cost
        self.error_costs = error_costs
        self.confidence = confidence
        self.calibration_size = calibration_size
        self.calibration_split = calibration_split
        self.break_ties = break_ties
        self.by = by
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.explainer = explainer
        self.protected = protected

    def _check_params(self) -> None:
        cost = self.rejection_cost
        if not (isinstance(cost, Real) and 0 <= float(cost) < np.inf):
            raise ValueError(f"rejection_cost must be a number, 0 or more; got {cost!r}.")
        super()._check_params()

    def _cutoff(self, rows: Assessment) -> Cutoff:
        """Return the cutoff with the least total cost on these calibration rows.

        Tied rows share a decision, so they form one *level*. Starting from answering every
        row, reject one level after another from the least sure, and stop where it is
        cheapest.
        """
        ranks = rows.ranks  # each row's pair (confidence, tiebreak)
        # The number of rows at or below a row sorts and ties just as the pairs do.
        n_at_or_below = ranks.count_up_to(ranks)
        _, first_row_of_level, level_of_row = np.unique(
            n_at_or_below, return_index=True, return_inverse=True
        )
        # How much more it costs to reject a row than to answer it. A saving is negative.
        extra_by_row = self.rejection_cost - self._answer_costs(rows)
        extra_by_row[rows.is_invalid] = 0  # these are rejected at every cutoff
        extra_by_level = np.bincount(level_of_row, weights=extra_by_row)
        # Entry k is what rejecting the lowest k levels costs, beyond answering them.
        total_extra = np.append(0, np.cumsum(extra_by_level))
        # Rounding removes the noise of floats, so that equal costs tie. `argmin` then takes
        # the first of them, which rejects the fewest rows.
        n_rejected_levels = int(np.argmin(np.round(total_extra, 9)))
        if n_rejected_levels < len(first_row_of_level):
            least_sure_answer = first_row_of_level[n_rejected_levels]
            return ranks.at(least_sure_answer) if n_rejected_levels else ACCEPT_ALL
        warn(
            f"At rejection_cost={self.rejection_cost:g} it is cheapest to reject every row"
            f"{'' if self.by is None else ' of a group'}. Check the scale of the costs."
        )
        return REJECT_ALL

    def _answer_costs(self, rows: Assessment) -> np.ndarray:
        """Return what answering each row would cost, given its true label."""
        if self.error_costs is None:
            return np.asarray(rows.wrong, dtype=float)
        classes = pd.Index(self.classes_)
        costs = read_costs(self.error_costs, self.classes_)
        true_positions = classes.get_indexer(rows.truth)
        if -1 in true_positions:  # pandas gives -1 for a label that is not in `classes`
            raise ValueError(
                f"error_costs covers the classes {classes.tolist()}, and y holds another. "
                "Spell it as one of them, or give the model that class."
            )
        predicted_positions = classes.get_indexer(rows.prediction)
        return costs[true_positions, predicted_positions]
