"""The page for an auditor."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length

from .._calibration._assessment import Assessment, members
from .._calibration._bands_and_sets import Band
from .._calibration._calibration import Calibration
from .._calibration._shifts import Tolerance, find_shifts
from .._table._containers import as_table, column_values, is_sparse, names_of, take_rows
from .._table._encoded import Encoded
from .._table._profile import sample_rows
from .._table._schema import Schema
from .._utils._labels import as_series, check_same_order, check_spelling, read_labels
from .._utils._rendering import add_legend, deliver, new_figure, render, to_image
from .._utils._types import FilePath, Model, PageDetails, Table
from ..confidence._probabilities import SoftmaxResponse
from ..explanation._facts import show_value
from ..metrics._errors import UNKNOWN, WRONG, Answers, outcomes_of
from ..metrics._measures import check_accepted
from ..metrics._segments import report_groups, weak_segments
from ..models._nested import innermost, unwrap_estimator
from ..selective._assessor import Assessor
from ..selective._base import BaseSelectiveClassifier
from ._promises import (
    WORDS,
    Grouping,
    check_promises,
    conclude,
    find_groupings,
    measure,
    not_promised,
)
from ._protected import disclose, protected_groups
from ._risk_coverage import RiskCoverageDisplay

N_RESAMPLES = 200

_MAX_LABELS = 8
_RISK_OF_SHIFT = 0.01  # of saying that the rows have shifted when they have not
_LEAST_SHIFT = 0.02  # in a column's shares, to be worth telling


class Interval(NamedTuple):
    name: str
    value: float
    low: float
    high: float


def bootstrap(
    clf: BaseSelectiveClassifier, rows: Assessment
) -> tuple[list[Interval], float]:
    """Return a 95% interval per threshold, and the share of rows that fall inside one."""
    calibration = clf._calibrated
    rng, known, draws = np.random.default_rng(0), calibration.rows, []
    # Resampling within each class keeps both in every draw, which the AUC rule needs.
    strata = np.zeros(len(known)) if rows.positive is None else np.asarray(known.truth)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # resampling makes ties
        for _ in range(N_RESAMPLES):
            drawn = np.concatenate([rng.choice(at, len(at)) for _, at in members(strata)])
            other = clf._calibrated_on(known.take(drawn), None)
            draws.append(_thresholds(other._calibrated))
    values = rows.confidence if rows.positive is None else rows.positive
    groups = None if rows.group is None else dict(members(rows.group))
    intervals, inside = [], np.zeros(len(values), dtype=bool)
    for name, value in _thresholds(calibration).items():
        ordered = np.sort([draw.get(name, value) for draw in draws])
        low, high = ordered[N_RESAMPLES // 40], ordered[-1 - N_RESAMPLES // 40]
        indices = slice(None) if groups is None else groups.get(name, slice(0))
        inside[indices] |= (low <= values[indices]) & (values[indices] <= high)
        intervals.append(
            Interval("missing" if name is None else str(name), value, low, high)
        )
    return intervals, float(inside.mean())


def _thresholds(calibration: Calibration) -> dict[Any, float]:
    """Return each threshold under the name that the page gives it."""
    if isinstance(calibration, Band):
        low, high = calibration.low, calibration.high
        return {"Start of the band": low.score, "End of the band": high.score}
    return calibration.group_thresholds or {"All rows": calibration.threshold}


def audit_report(
    estimator: Model,
    X: Table,
    y: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    path: FilePath | None = None,
    title: str | None = None,
    details: PageDetails = None,
    decisions: Table | None = None,
) -> str | None:
    """Make a self-contained page that says whether a classifier keeps its promises.

    Parameters
    ----------
    estimator : selective classifier
        Fitted and calibrated, or a Pipeline or search around one.
    X : table
        Rows used neither to fit nor to calibrate.
    y : array-like
        Their true labels, with None or NaN where unknown. Do not leave such rows out: that
        would bias every figure.
    groups : array-like or table, default=None
        Each row's group, which need not be an input of the model, or a table with a column
        per attribute. The classifier's `by` and its protected columns are always shown.
    path : path, default=None
        Where to write the page. Without one, it is returned as a string.
    title : str, default=None
        Its heading.
    details : dict or str, default=None
        What it concerns, such as the model's version and the period of the data.
    decisions : DataFrame, default=None
        What was really decided for these rows, such as `ledger.to_frame()`. Its spot checks
        then estimate the error. By default the classifier decides them now.

    Returns
    -------
    str or None
    """
    check_same_order(X=X, y=y, groups=groups)
    rule, X = unwrap_estimator(estimator, X)
    if not isinstance(rule, BaseSelectiveClassifier):
        raise TypeError(
            f"audit_report needs a selective classifier; got a {type(rule).__name__}."
        )
    assessor, calibration = rule._fitted, rule._calibrated
    X, y = assessor.read(X, type(rule).__name__), as_series(y)
    attributes = protected_groups(assessor, X) | _read_groups(groups)
    truth = read_labels(y)
    check_consistent_length(X, truth, *attributes.values())
    check_spelling(truth, rule.classes_)
    if decisions is None:
        rows = assessor.assess(X, n_jobs=rule.n_jobs, verbose=rule.verbose)
        calibration.warn_of_unseen_groups(rows)
        answers = Answers.unsampled(
            outcomes_of(truth, rows.prediction), calibration.passes(rows)
        )
    else:
        rows, answers = _as_decided(assessor, X, truth, decisions)
    seen = decisions is None and bool(assessor.warn_if_seen(X))
    promises = calibration.promises()
    checks = check_promises(promises, len(calibration.rows), answers)
    groupings = find_groupings(rule.by, attributes, calibration, rows, answers)
    is_complete, fair = not np.any(answers.outcome == UNKNOWN), _fully_known(rows, answers)
    if not is_complete:
        groupings += _by_prediction(attributes, rows, answers, fair)
    states = [check.state for check in checks] + [s for g in groupings for s in g.states]
    overall = report_groups(answers, np.zeros(len(rows))).iloc[0]
    page = render(
        "audit.html",
        title=title or "Audit report",
        details=details,
        facts=_describe(rule, y),
        conclusion=conclude(states, groupings, seen),
        shifted=_shifted_columns(assessor.schema, calibration, X),
        checks=checks,
        not_promised=not_promised(promises),
        words=WORDS,
        n_calibration=len(calibration.rows),
        n_known=int(np.sum(answers.outcome != UNKNOWN)),
        overall=overall,
        error_of_all=np.mean(answers.outcome == WRONG) if is_complete else None,
        curve=_draw_curve(rule, X, rows.with_truth(truth), overall, decisions is None)
        if is_complete
        else None,
        groupings=groupings,
        disclosures=disclose(assessor, X),
        segments=_segments(X, truth, rows, answers, fair),
        n_fair=int(fair.sum()),
        stability=bootstrap(rule, rows) if decisions is None else None,
        n_resamples=N_RESAMPLES,
    )
    return deliver(page, path)


def _read_groups(groups: ArrayLike | None) -> dict[Hashable, np.ndarray]:
    """Return the auditor's attributes, by name."""
    if groups is None:
        return {}
    if np.ndim(groups) == 1:
        name = getattr(groups, "name", None) or "the given labels"
        return {name: np.asarray(groups, dtype=object)}
    if np.ndim(groups) != 2:
        raise ValueError(
            "groups must hold one label per row. For a column, pass it as X[name]."
        )
    table = as_table(groups)
    return {name: column_values(table, j) for j, name in enumerate(names_of(table))}


def _as_decided(
    assessor: Assessor, X: Table, truth: np.ndarray, decisions: Table
) -> tuple[Assessment, Answers]:
    """Read what was really decided for the rows of X. It costs no query."""
    needed = {"prediction", "accepted", "confidence"}
    if missing := needed - set(getattr(decisions, "columns", ())):
        raise ValueError(
            f"decisions lacks the columns {sorted(missing)}. Pass ledger.to_frame(), or "
            "the table of decide or triage."
        )
    if isinstance(decisions, pd.DataFrame) and len(decisions) > len(truth):
        # A ledger lists the rows that it has forgotten, with no ID.
        decisions = decisions[decisions.index.get_level_values(0).notna()]
    has_ids = isinstance(X, pd.DataFrame) and isinstance(decisions, pd.DataFrame)
    if len(decisions) != len(truth) or (
        has_ids and X.index.tolist() != decisions.index.tolist()
    ):
        raise ValueError(
            "decisions must have the rows of X, in their order. From a ledger, pass the X "
            "of training_data and the table of to_frame, with the same since."
        )

    def column(name: str, default: object) -> np.ndarray:
        return (
            np.asarray(decisions[name])
            if name in decisions.columns
            else np.full(len(truth), default)
        )

    predictions = np.asarray(decisions["prediction"])
    rows = assessor.recall(X, predictions, np.asarray(decisions["confidence"], dtype=float))
    return rows, Answers(
        outcomes_of(truth, predictions),
        check_accepted(decisions["accepted"]),
        check_accepted(column("spot_check", False)),
        pd.factorize(column("batch", 0), use_na_sentinel=False)[0],
    )


def _fully_known(rows: Assessment, answers: Answers) -> np.ndarray:
    """Mark rows whose outcomes are a fair sample of their kind.

    Those are all rows, or else the answers of each predicted class that lacks no outcome.
    """
    is_unknown = answers.outcome == UNKNOWN
    if not is_unknown.any():
        return ~is_unknown
    lacking = pd.unique(rows.prediction[is_unknown & answers.accepted])
    return answers.accepted & ~pd.Series(rows.prediction).isin(lacking).to_numpy()


def _by_prediction(
    attributes: Mapping[Hashable, np.ndarray],
    rows: Assessment,
    answers: Answers,
    fair: np.ndarray,
) -> list[Grouping]:
    """Measure each predicted class, and the groups within one that lacks no outcome."""
    by_label = measure("the model's label", rows.prediction, answers)._replace(worse=[])
    groupings = [
        by_label._replace(scope="Outcomes may be known for only one of its labels.")
    ]
    if not np.any(answers.accepted & ~fair):
        return groupings
    for label in pd.unique(rows.prediction[fair]).tolist():
        at = rows.prediction == label
        groupings += [
            measure(
                f"{name}, where the model says {show_value(label)}",
                groups[at],
                answers.take(at),
            )
            for name, groups in attributes.items()
        ]
    return groupings


def _segments(
    X: Table, truth: np.ndarray, rows: Assessment, answers: Answers, fair: np.ndarray
) -> pd.DataFrame | None:
    """Return the weak segments among the `fair` rows, or None if there are no such rows."""
    if is_sparse(X) or not fair.any():
        return None
    at = np.flatnonzero(fair)
    return weak_segments(
        take_rows(X, at), truth[at], rows.prediction[at], answers.accepted[at]
    )


def _shifted_columns(schema: Schema, calibration: Calibration, X: Table) -> list[str]:
    """Name the columns in which these rows differ from those that set the threshold."""
    if (profile := calibration.profile) is None or is_sparse(X):
        return []
    cells = profile.count(profile.codes_of(Encoded(schema, sample_rows(X))))
    tolerance = Tolerance(np.zeros(0, int), _LEAST_SHIFT)
    shifts = find_shifts(profile, cells, _RISK_OF_SHIFT, tolerance)
    names = (schema.labels[profile.column_of(shift.column)[0]] for shift in shifts)
    return list(dict.fromkeys(names))


def _describe(rule: BaseSelectiveClassifier, y: Any) -> dict[str, str]:
    """Return the facts at the top of the page."""
    model = innermost(rule.estimator)
    model = getattr(model, "model", model)
    labels = ", ".join(map(str, rule.classes_[:_MAX_LABELS]))
    if len(rule.classes_) > _MAX_LABELS:
        labels += ", …"
    return {
        "Model": getattr(model, "__qualname__", type(model).__name__),
        "Rule": f"{type(rule).__name__}, with {type(rule.confidence_).__name__}",
        "Data": f"{len(y):,} rows of {rule.n_features_in_:,} columns",
        "Target": f"{getattr(y, 'name', None) or 'unnamed'} ({labels})",
    }


def _draw_curve(
    rule: BaseSelectiveClassifier, X: Table, rows: Assessment, overall: Any, may_ask: bool
) -> str:
    """Return an image of the error against the coverage."""
    figure = new_figure()
    ax = figure.subplots()
    scores = {"This classifier": rows.confidence}
    if (
        may_ask
        and hasattr(rule, "predict_proba")
        and not isinstance(rule.confidence_, SoftmaxResponse)
    ):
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
