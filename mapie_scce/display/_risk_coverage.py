"""A metric against the achieved coverage."""

from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from .._utils._checks import check_option
from .._utils._labels import check_same_order
from .._utils._rendering import add_legend
from .._utils._types import Model, Table
from ..metrics._measures import risk_coverage_curve
from ..metrics._scorer import ranking_of
from ..models._nested import unwrap_estimator

_TITLES = {
    "error": "Error among accepted rows",
    "non_rejected_accuracy": "Non-rejected accuracy",
    "classification_quality": "Classification quality",
    "rejection_quality": "Rejection quality",
}
_ABBREVIATIONS = {
    "na": "non_rejected_accuracy",
    "cq": "classification_quality",
    "rq": "rejection_quality",
}
_LINE_STYLES = ("-", "--", "-.", ":")


class RiskCoverageDisplay:
    """Plot the error, NA, CQ or RQ against the share of rows that get an answer.

    Make one with `from_estimator` or `from_predictions`. To compare methods, pass the
    same `ax` to each.

    Parameters
    ----------
    coverage, risk : ndarray
        As `risk_coverage_curve` returns them, ending at full coverage.
    metric : str, default="error"
        "error", "non_rejected_accuracy", "classification_quality" or
        "rejection_quality"; or "NA", "CQ" or "RQ" for short.
    name : str, default=None
        The curve's name in the legend.

    Attributes
    ----------
    line_, ax_, figure_ : matplotlib objects
        What `plot` drew, and where.

    See Also
    --------
    mapie_scce.metrics.risk_coverage_curve : Computes the curve.

    Examples
    --------
    >>> from mapie_scce.display import RiskCoverageDisplay
    >>> display = RiskCoverageDisplay.from_predictions([0, 1], [0, 0], [0.9, 0.6])
    >>> display.risk.tolist()
    [0.0, 0.5]
    """

    def __init__(
        self,
        *,
        coverage: np.ndarray,
        risk: np.ndarray,
        metric: str = "error",
        name: str | None = None,
    ) -> None:
        self.coverage = coverage
        self.risk = risk
        self.name = name
        self.metric = _full_name(metric)

    @classmethod
    def from_estimator(
        cls,
        estimator: Model,
        X: Table,
        y: ArrayLike,
        *,
        metric: str = "error",
        name: str | None = None,
        ax: Axes | None = None,
        **line_options: Any,
    ) -> "RiskCoverageDisplay":
        """Plot the ranking of a fitted selective classifier on labelled rows."""
        metric = _full_name(metric)
        check_same_order(X=X, y=y)
        selective, X = unwrap_estimator(estimator, X)
        return cls.from_predictions(
            y,
            selective.predict(X),
            ranking_of(selective, X),
            metric=metric,
            name=name or type(selective).__name__,
            ax=ax,
            **line_options,
        )

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        confidence: ArrayLike,
        *,
        metric: str = "error",
        name: str | None = None,
        ax: Axes | None = None,
        **line_options: Any,
    ) -> "RiskCoverageDisplay":
        """Plot any confidence, given the true and the predicted labels."""
        coverage, risk, _ = risk_coverage_curve(y_true, y_pred, confidence)
        display = cls(coverage=coverage, risk=risk, metric=metric, name=name)
        return display.plot(ax, **line_options)

    def plot(self, ax: Axes | None = None, **line_options: Any) -> "RiskCoverageDisplay":
        """Draw on `ax`, or on a new figure. Other keywords go to matplotlib's `plot`.

        Examples
        --------
        >>> from mapie_scce.display import RiskCoverageDisplay
        >>> display = RiskCoverageDisplay.from_predictions([0, 1, 1], [0, 1, 0], [3, 2, 1])
        >>> display = display.plot()  # again, on new axes
        """
        ax = plt.subplots(layout="constrained")[1] if ax is None else ax
        self.ax_ = ax
        self.figure_ = ax.figure
        if "ls" not in line_options:  # matplotlib's alias; it refuses to get both names
            style = _LINE_STYLES[len(ax.lines) % len(_LINE_STYLES)]
            line_options.setdefault("linestyle", style)
        line_options.setdefault("label", self.name)
        self.line_ = ax.plot(self.coverage, self._values(), **line_options)[0]
        ax.set(xlabel="Achieved coverage", ylabel=_TITLES[self.metric], xlim=(0, 1))
        # matplotlib labels a line that has no name "_child0", "_child1" and so on.
        named = [ln for ln in ax.lines if not str(ln.get_label()).startswith("_child")]
        if named:
            add_legend(ax, named)
        return self

    def _values(self) -> np.ndarray:
        """Return the chosen metric at each coverage."""
        error = self.risk[-1]  # of all rows, since the curve ends at full coverage
        # Each of these three is a share of all rows.
        wrong_accepted = self.coverage * self.risk
        wrong_rejected = error - wrong_accepted
        right_rejected = 1 - self.coverage - wrong_rejected
        with np.errstate(divide="ignore", invalid="ignore"):
            # The odds of an error among the rejected rows, over those among all rows.
            odds_ratio = wrong_rejected / right_rejected * (1 - error) / error
        rejects_right_rows = right_rejected > 1e-12  # any less is only float error
        right_accepted = self.coverage - wrong_accepted
        return {
            "error": self.risk,
            "non_rejected_accuracy": 1 - self.risk,
            "classification_quality": right_accepted + wrong_rejected,
            "rejection_quality": np.where(rejects_right_rows, odds_ratio, np.nan),
        }[self.metric]


def _full_name(metric: Any) -> str:
    """Return the key in `_TITLES` for a metric's name, abbreviation or function."""
    name = str(getattr(metric, "__name__", metric))
    name = _ABBREVIATIONS.get(name.lower(), name)
    check_option(name, "metric", _TITLES)
    return name
