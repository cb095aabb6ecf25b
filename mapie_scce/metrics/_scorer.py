"""Scorers for model selection."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._utils._labels import check_same_order
from .._utils._types import Model, Table
from ..models._nested import unwrap_estimator
from ._measures import (
    augrc,
    aurc,
    classification_quality,
    coverage,
    non_rejected_accuracy,
    rejection_quality,
)

_LOSSES = (aurc, augrc)
_METRICS: dict[str, Callable[..., float]] = {
    metric.__name__: metric
    for metric in (
        coverage,
        non_rejected_accuracy,
        classification_quality,
        rejection_quality,
        *_LOSSES,
    )
}


def ranking_of(selective: Model, X: Table) -> np.ndarray:
    """Return a score per row, such that a falling coverage rejects the lowest first.

    That is the confidence, except for the AUC rule. It rejects a band of probabilities,
    and so has `_ranking_scores`, the distance from the centre of that band.
    """
    return getattr(selective, "_ranking_scores", selective.score_samples)(X)


class _SelectiveScorer:
    """A scikit-learn scorer. `name` is a key of `_METRICS`, or the user's own function."""

    def __init__(self, name: str | Callable[..., float]) -> None:
        self.name = name

    def __call__(self, estimator: Model, X: Table, y: ArrayLike | None = None) -> float:
        check_same_order(X=X, y=y)
        metric = _METRICS[self.name] if isinstance(self.name, str) else self.name
        selective, X = unwrap_estimator(estimator, X)
        if metric is coverage:
            return coverage(selective.accept(X))
        if metric in _LOSSES:  # negated, since a greater score must be better
            return -metric(y, selective.predict(X), ranking_of(selective, X))
        return metric(y, selective.predict(X), selective.accept(X))

    def _accept_sample_weight(self) -> bool:
        """Say that no weights are taken. scikit-learn asks this of scorers in a dict."""
        return False

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a call of the public function, so that no file names this class."""
        return make_selective_scorer, (self.name,)

    def __repr__(self) -> str:
        return f"make_selective_scorer({self.name!r})"


def make_selective_scorer(metric: str | Callable[..., float]) -> Callable[..., float]:
    """Make a scorer for `GridSearchCV` or `cross_validate`; greater is better.

    It finds the selective classifier inside Pipelines and searches.

    Parameters
    ----------
    metric : str or function
        `coverage`, `non_rejected_accuracy`, `classification_quality`,
        `rejection_quality`, `aurc` or `augrc`, or its name. The last two are negated.
        Or your own function of `y_true`, `y_pred` and `accepted`, where greater is better.

    Examples
    --------
    >>> import numpy as np
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> clf = ms.ConformalSelectiveClassifier(lambda X: X[:, 0] > 0).fit(X)
    >>> ms.metrics.make_selective_scorer("non_rejected_accuracy")(clf, X, X[:, 0] > 0)
    1.0
    """
    for name, function in _METRICS.items():
        if metric in (name, function):
            return _SelectiveScorer(name)
    try:  # `bind` checks that the function takes three arguments, without calling it
        inspect.signature(metric).bind("y_true", "y_pred", "accepted")  # type: ignore[arg-type]
    except TypeError as error:
        raise ValueError(
            f"metric must be one of {list(_METRICS)}, or a function of y_true, y_pred and "
            f"accepted; got {metric!r}."
        ) from error
    return _SelectiveScorer(metric)
