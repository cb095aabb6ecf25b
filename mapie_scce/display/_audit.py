"""The page for an auditor."""

from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length

from .._calibration import Assessment
from .._html import deliver, new_figure, render, to_image
from .._utils import (
    FilePath,
    Model,
    PageDetails,
    Table,
    add_legend,
    as_series,
    check_spelling,
    warn_if_reordered,
)
from ..confidence import SoftmaxResponse
from ..metrics import group_report
from ..models import innermost, reach
from ..selective import BaseSelectiveClassifier, assessor_of, calibration_of, check_y
from ._groupings import find_groupings
from ._promises import WORDS, check_promises, conclude, not_promised
from ._risk_coverage import RiskCoverageDisplay
from ._stability import N_RESAMPLES, bootstrap

_MAX_LABELS = 8


def audit_report(
    estimator: Model,
    X: Table,
    y: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    path: FilePath | None = None,
    title: str | None = None,
    details: PageDetails = None,
) -> str | None:
    """Make a self-contained page that says whether a classifier keeps its promises.

    Parameters
    ----------
    estimator : selective classifier
        Fitted and calibrated, or a Pipeline or search around one.
    X : table
        Rows used neither to fit nor to calibrate.
    y : array-like
        Their true labels.
    groups : array-like, default=None
        Each row's group, which need not be an input of the model. A Series gives
        the grouping its name. The groups of the classifier's `by` are always shown.
    path : path, default=None
        Where to write the page. Without one, it is returned as a string.
    title : str, default=None
        Its heading.
    details : dict or str, default=None
        What it concerns, such as the model's version and the period of the data.

    Returns
    -------
    str or None
    """
    rule, X = reach(estimator, X)
    if not isinstance(rule, BaseSelectiveClassifier):
        raise TypeError(
            f"audit_report needs a selective classifier; got a {type(rule).__name__}."
        )
    y, groups = as_series(y), as_series(groups)
    if groups is not None and np.ndim(groups) != 1:
        raise ValueError(
            "groups must hold one label per row. For a column, pass it as X[name]."
        )
    assessor, calibration = assessor_of(rule), calibration_of(rule)
    check_consistent_length(y, groups)
    warn_if_reordered(X, groups, "groups")
    X = assessor.read(X, type(rule).__name__)
    truth = check_y(rule, X, y, needed=True)
    check_spelling(truth, rule.classes_)
    rows = assessor.assess(X, n_jobs=rule.n_jobs, verbose=rule.verbose).with_truth(truth)
    seen = assessor.warn_if_seen(X)
    calibration.warn_of_unseen_groups(rows)
    outcome = np.asarray(rows.truth), rows.prediction, calibration.passes(rows)
    overall = group_report(*outcome, np.zeros(len(rows))).iloc[0]
    promises = calibration.promises()
    checks = check_promises(promises, calibration, rows)
    groupings = find_groupings(rule.by, groups, promises, calibration, rows)
    states = [check.state for check in checks] + [
        s for grouping in groupings for s in grouping.states
    ]
    intervals, unstable = bootstrap(rule, rows)
    page = render(
        "audit.html",
        title=title or "Audit report",
        details=details,
        facts=_describe(rule, y),
        conclusion=conclude(states, groupings, seen),
        checks=checks,
        not_promised=not_promised(promises),
        words=WORDS,
        n_calibration=len(calibration.rows),
        overall=overall,
        error_of_all=np.asarray(rows.wrong).mean(),
        curve=_draw_curve(rule, X, rows, overall),
        groupings=groupings,
        intervals=intervals,
        unstable=unstable,
        n_resamples=N_RESAMPLES,
    )
    return deliver(page, path)


def _describe(rule: BaseSelectiveClassifier, y: Any) -> dict[str, str]:
    """Return the facts at the top of the page."""
    model = innermost(rule.estimator)
    model = getattr(model, "model", model)
    labels = ", ".join(map(str, rule.classes_[:_MAX_LABELS])) + ", …" * (
        len(rule.classes_) > _MAX_LABELS
    )
    return {
        "Model": getattr(model, "__qualname__", type(model).__name__),
        "Rule": f"{type(rule).__name__}, with {type(rule.confidence_).__name__}",
        "Data": f"{len(y):,} rows of {rule.n_features_in_:,} columns",
        "Target": f"{getattr(y, 'name', None) or 'unnamed'} ({labels})",
    }


def _draw_curve(
    rule: BaseSelectiveClassifier, X: Table, rows: Assessment, overall: Any
) -> str:
    """Return an image of the error against the coverage."""
    figure = new_figure()
    ax = figure.subplots()
    scores = {"This classifier": rows.confidence}
    if hasattr(rule, "predict_proba") and not isinstance(rule.confidence_, SoftmaxResponse):
        probabilities = np.asarray(rule.predict_proba(X))
        scores["By the model's own probabilities"] = probabilities.max(axis=1)
    for name, confidence in scores.items():
        RiskCoverageDisplay.from_predictions(
            np.asarray(rows.truth), rows.prediction, confidence, name=name, ax=ax
        )
    ax.plot(
        1 - overall["review_rate"], overall["accepted_error"], "ko", label="As deployed"
    )
    add_legend(ax, list(ax.lines))
    ax.set(xlabel="Rows answered", ylabel="Error among the answers")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return to_image(figure)
