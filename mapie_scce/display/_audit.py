"""The page for an auditor."""

import base64
import io
import os
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length

from .._calibration import Assessment
from .._html import deliver, render
from .._table import Table
from .._utils import add_legend
from ..confidence import SoftmaxResponse
from ..metrics import group_report
from ..models import reach
from ..selective import BaseSelectiveClassifier
from ._promises import promises
from ._risk_coverage import RiskCoverageDisplay
from ._stability import N_RESAMPLES, bootstrap


def audit_report(
    estimator: Any,
    X: Table,
    y: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    path: str | os.PathLike[str] | None = None,
) -> str | None:
    """Make a self-contained page on what a classifier promises, and what it achieves.

    Parameters
    ----------
    estimator : selective classifier
        Fitted and calibrated, or a Pipeline or search around one.
    X : table
        Rows used neither to fit nor to calibrate.
    y : array-like
        Their true labels.
    groups : array-like, default=None
        Each row's group, which need not be an input of the model. By default, the
        groups of the classifier's `by`, if any.
    path : path, default=None
        Where to write the page. Without one, it is returned as a string.
    """
    rule, X = reach(estimator, X)
    inspection = rule.__capabilities__()
    check_consistent_length(y, groups)
    rows, calibration = inspection.assess(X, y), inspection.calibration
    seen = inspection.warn_if_seen(X)
    calibration.warn_of_unseen_groups(rows)
    outcome = rows.truth, rows.prediction, calibration.passes(rows)
    overall = group_report(*outcome, np.zeros(len(rows))).iloc[0]
    groups = rows.group if groups is None else groups
    intervals, unstable = bootstrap(inspection, rows)
    page = render(
        "audit.html",
        standalone=True,
        name=type(rule).__name__,
        promises=promises(rule),
        seen=seen,
        n_calibration=len(rule.calibration_scores_),
        overall=overall,
        error_of_all=rows.wrong.mean(),
        curve=_draw_curve(rule, X, rows, overall),
        groups=None if groups is None else list(group_report(*outcome, groups).iterrows()),
        intervals=intervals,
        unstable=unstable,
        n_resamples=N_RESAMPLES,
    )
    return deliver(page, path)


def _draw_curve(
    rule: BaseSelectiveClassifier, X: Table, rows: Assessment, overall: Any
) -> str:
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    ax = figure.subplots()
    scores = {"This classifier's confidence": rows.confidence}
    if hasattr(rule, "predict_proba") and not isinstance(rule.confidence_, SoftmaxResponse):
        probabilities = np.asarray(rule.predict_proba(X))
        scores["The model's probabilities (softmax)"] = probabilities.max(axis=1)
    for name, confidence in scores.items():
        RiskCoverageDisplay.from_predictions(
            np.asarray(rows.truth), rows.prediction, confidence, name=name, ax=ax
        )
    ax.plot(
        1 - overall["review_rate"], overall["accepted_error"], "ko", label="As deployed"
    )
    add_legend(ax, list(ax.lines))
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return base64.b64encode(image.getvalue()).decode()
