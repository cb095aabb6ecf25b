"""The Gamma rule."""

from .._calibration._assessment import Assessment, Cutoff
from .._calibration._calibration import gamma_cutoff
from ._coverage import CoverageRule


class GammaSelectiveClassifier(CoverageRule):
    """Take the threshold from a Gamma distribution fitted to the calibration scores.

    There is no guarantee, and a warning says when the fit misses the coverage.

    Parameters
    ----------
    estimator : classifier, Pipeline or trained model
        An unfitted scikit-learn model is cloned and fitted. A fitted one must be wrapped in
        `FrozenEstimator`. That, a function, a `BlackBox`, a torch module or an object with
        `predict` and no `fit` is never refitted, altered or copied.
    coverage : float in (0, 1], default=0.9
        The share of rows that get an answer.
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
    cv : int, splitter or iterable of splits, default=None
        Set the threshold from out-of-fold scores, then refit on all rows.
        `calibration_size` is then unused, and there is no finite-sample guarantee.
    by : "prediction", column name or function of X, default=None
        Set one threshold per group, so that the coverage holds in each.
    novelty : detector with `score_samples`, default=None
        Also reject outliers. A plain detector gets the table as numbers, and a
        Pipeline gets it raw.
    novelty_rate : float, default=0.01
        The share of ordinary rows rejected as novel. It is part of `1 - coverage`.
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
    PercentileSelectiveClassifier : Assumes no distribution.

    Examples
    --------
    >>> import numpy as np
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> clf = ms.GammaSelectiveClassifier(lambda X: X[:, 0] > 0, random_state=0).fit(X)
    >>> clf.accept([[0.01, 0.0], [2.0, 0.0]]).tolist()
    [False, True]
    """

    def _cutoff(self, rows: Assessment) -> Cutoff:
        """Return the cutoff from a Gamma fitted to the confidences of these rows."""
        # `_ambiguity_coverage` is `coverage`, plus the share that `novelty` may reject.
        return gamma_cutoff(rows.ranks, self._ambiguity_coverage)
