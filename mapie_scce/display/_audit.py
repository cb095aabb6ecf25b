"""The page for an auditor."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from .._calibration._assessment import Assessment, members
from .._calibration._bands_and_sets import Band
from .._calibration._calibration import Calibration
from .._calibration._shifts import Tolerance, find_shifts
from .._table._containers import is_sparse, take_rows
from .._table._encoded import Encoded
from .._table._profile import sample_rows
from .._table._schema import Schema
from .._utils._labels import as_series, show_list, show_value
from .._utils._rendering import add_legend, deliver, new_figure, render, to_image
from .._utils._types import BatchName, FilePath, Model, PageDetails, Table
from ..confidence._probabilities import SoftmaxResponse
from ..ledger._ledger import Ledger
from ..metrics._errors import LEAST_CELL, TRUSTED, UNKNOWN, WRONG, Estimate, Evidence
from ..metrics._segments import weak_segments
from ..models._nested import innermost
from ..selective._base import BaseSelectiveClassifier
from ._audited import Audited, from_ledger, from_table, own_rows
from ._groups import Grouping, groupings_of, measure
from ._promises import STATES, check_promises, conclude, not_promised, with_promise
from ._protected import disclose
from ._review import what_review_bought
from ._risk_coverage import RiskCoverageDisplay

N_RESAMPLES = 200

_RISK_OF_SHIFT = 0.01  # of saying that the rows have shifted when they have not
_LEAST_SHIFT = 0.02  # in a column's shares, to be worth telling


def audit_report(
    estimator: Model,
    X: Table | None = None,
    y: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    *,
    path: FilePath | None = None,
    title: str | None = None,
    details: PageDetails = None,
    decisions: Table | None = None,
    trust_verdicts: bool = False,
    ledger: Ledger | None = None,
    since: BatchName | None = None,
    until: BatchName | None = None,
) -> str | None:
    """Make a self-contained page that says whether the promises held, and for whom.

    Parameters
    ----------
    estimator : selective classifier
        Fitted and calibrated, or a Pipeline or search around one. Its model gets at most
        2,000 queries, to test whether it reads the protected columns.
    X : table, default=None
        Rows used neither to fit nor to calibrate. Pass these and `y`, or else `ledger`.
    y : array-like, default=None
        Their true labels, with None or NaN where unknown. Do not leave such rows out: that
        would bias every figure.
    groups : array-like or table, default=None
        Each row's group, which need not be an input of the model, or a table with a column
        per attribute. With a ledger, it is indexed by ID. The classifier's `by` and its
        protected columns are always shown.
    path : path, default=None
        Where to write the page. Without one, it is returned as a string.
    title : str, default=None
        Its heading.
    details : dict or str, default=None
        What it concerns, such as the model's version and the period of the data.
    decisions : DataFrame, default=None
        What was really decided for X. A row with a `verdict` there takes its outcome only
        from the `outcome` column, whatever `y` holds. By default the classifier decides X
        now, with no capacity and no spot check, which costs its usual queries.
    trust_verdicts : bool, default=False
        Let a reviewer's verdict stand in for a missing outcome. The page then says so.
    ledger : Ledger, default=None
        Audit what it has recorded. Each batch is judged by the promises of the classifier
        that decided it.
    since, until : str, date or timestamp, default=None
        The first and the last date of the ledger's batches to audit, or their names.

    Returns
    -------
    str or None

    Examples
    --------
    >>> import numpy as np
    >>> import mapie_scce as ms
    >>> from mapie_scce.display import audit_report
    >>> X = np.random.default_rng(0).normal(size=(4000, 2))
    >>> y = X[:, 0] + X[:, 1] / 2 > 0
    >>> clf = ms.ConformalSelectiveClassifier(lambda X: X[:, 0] > 0, random_state=0)
    >>> page = audit_report(clf.fit(X[:2000], y[:2000]), X[2000:], y[2000:])
    >>> "What review bought" in page
    True
    """
    if not isinstance(rule := innermost(estimator), BaseSelectiveClassifier):
        raise TypeError(
            "audit_report needs a selective classifier, or a fitted Pipeline or search "
            f"around one; got a {type(rule).__name__}."
        )
    notes = [TRUSTED] * trust_verdicts
    if ledger is None and X is not None and y is not None and since is until is None:
        audited = from_table(estimator, X, y, groups, decisions, trust_verdicts)
    elif isinstance(ledger, Ledger) and X is y is decisions is None:
        with ledger._period(since, until) as (batches, remarks):
            if not batches:
                raise ValueError(
                    f"{ledger!r} has no such batch. Check it, since and until."
                )
            audited = from_ledger(estimator, batches, groups, trust_verdicts)
            notes += remarks
    else:
        raise TypeError(
            "Pass either X and y, perhaps with decisions, or else a Ledger as ledger=, "
            "perhaps with since and until."
        )
    is_rehearsal = ledger is None and decisions is None
    contents = _contents(rule, audited, is_rehearsal, trust_verdicts)
    facts = _describe(audited, getattr(as_series(y), "name", None))
    page = render(
        "audit.html",
        title=title or "Audit report",
        details=details,
        facts=facts,
        notes=notes,
        **contents,
    )
    return deliver(page, path)


def _contents(
    rule: BaseSelectiveClassifier, audited: Audited, is_rehearsal: bool, trusts: bool
) -> dict[str, Any]:
    """Return all that the page shows. In a rehearsal, the rows were decided just now."""
    assessor, calibration, answers = rule._fitted, rule._calibrated, audited.answers
    own = own_rows(audited, calibration.digest)
    shifted = _shifted_columns(assessor.schema, calibration, own[1]) if own else None
    checks, groupings = check_promises(audited, bool(shifted)), _groupings(rule, audited)
    disclosures = disclose(assessor, audited.X, audited.batches["terms"].tolist())
    evidence = Evidence(answers.counts())
    doubts = [f"The rows have shifted, in {show_list(shifted)}."] if shifted else []
    if not evidence.error().is_known:
        doubts.append("How often the answers are wrong is not measurable.")
    elif trusts:
        doubts.append("Reviewers' verdicts are taken for the truth.")
    doubts += [f"By {g.name}: {g.findings[0].text}" for g in groupings if g.findings]
    if read := [d.name for d in disclosures if d.alone and d.alone.is_read]:
        doubts.append(
            f"The model reads the protected column{'s' * bool(read[1:])} {show_list(read)}."
        )
    states = [check.state for check in checks] + [s for g in groupings for s in g.states]
    is_seen = is_rehearsal and bool(assessor.warn_if_seen(audited.X))
    is_complete = not np.any(answers.outcome == UNKNOWN)
    is_one = own is not None and len(own[0]) == len(answers)  # classifier, and all in hand
    return {
        "conclusion": conclude(states, is_seen, doubts),
        "is_rehearsal": is_rehearsal,
        "shifted": shifted,
        "n_rows": len(answers),
        "n_known": int(np.sum(answers.outcome != UNKNOWN)),
        "coverage": Estimate.counted(answers.accepted.sum(), len(answers)),
        "error": evidence.error(),
        "error_of_all": np.mean(answers.outcome == WRONG) if is_complete else None,
        "error_notes": evidence.describe(audited.batches["name"].tolist(), answers.labels),
        "checks": checks,
        "not_promised": list(not_promised(audited)),
        "states": STATES,
        "bought": what_review_bought(audited),
        "periods": {
            "By classifier": _periods(audited, ["model", "classifier"]),
            "By month": _periods(audited, ["month"]),
        },
        "groupings": groupings,
        "disclosures": disclosures,
        "segments": _segments(audited),
        "curve": _draw_curve(rule, audited, is_rehearsal)
        if is_complete and is_one
        else None,
        "stability": bootstrap(rule, own[2]) if is_rehearsal and own else None,
        "n_resamples": N_RESAMPLES,
    }


def _groupings(rule: BaseSelectiveClassifier, audited: Audited) -> list[Grouping]:
    """Return that of the classifier's `by`, and those of each other attribute."""
    groupings, names = [], list(audited.attributes)
    own = own_rows(audited, rule._calibrated.digest)
    if own and (groups := own[2].group) is not None:
        rows, by = audited.take(own[0]), rule.by
        name = "the classifier's function" if callable(by) else by
        # By the model's label, the groups differ in their labels by definition.
        measures = ("review_rate", "accepted_error") + ("share", "missed") * (
            by != "prediction"
        )
        name = "the model's label" if by == "prediction" else name
        grouping = measure(name, pd.Series(groups, dtype=object), rows.answers, measures)
        if by == "prediction":
            grouping = grouping._replace(findings=[])
        groupings.append(with_promise(grouping, groups, rows.below, rule._calibrated))
        codes = pd.factorize(groups)[0]
        names = [
            n
            for n in names
            if not np.array_equal(pd.factorize(audited.attributes[n])[0], codes)
        ]
    return groupings + [g for name in names for g in groupings_of(audited, name)]


def _periods(audited: Audited, keys: list[str]) -> list[dict[str, Any]]:
    """Return the figures of each month or classifier, if there are several."""
    periods = []
    for key, batches in audited.batches.groupby(keys, sort=keys == ["month"]):
        answers = audited.of_batches(audited.batches.index.isin(batches.index)).answers
        names = batches["name"].tolist()
        periods.append(
            {
                "name": key[0],
                "digest": "".join(key[1:])[:6],
                "batches": " to ".join(dict.fromkeys([names[0], names[-1]])),
                "rows": len(answers),
                "reviewed": Estimate.counted(np.sum(~answers.accepted), len(answers)),
                "error": Evidence(answers.counts()).error(),
            }
        )
    return periods if len(periods) > 1 else []


def _segments(audited: Audited) -> tuple[pd.DataFrame, str] | None:
    """Return the weak segments among rows whose outcomes are a fair sample, and name those.

    They are the batches with every outcome, or else the cells of answers that have all.
    """
    answers = audited.answers
    is_unknown, scope = answers.outcome == UNKNOWN, ""
    fair = (np.bincount(answers.batch, is_unknown) == 0)[answers.batch]
    if not fair.any():
        counts = answers.counts()[:, 0]
        is_whole = (counts[..., UNKNOWN] == 0) & (counts.sum(axis=-1) >= LEAST_CELL)
        fair = answers.accepted & is_whole[answers.batch, answers.prediction]
        labels = [
            show_value(answers.labels[k]) for k in np.unique(answers.prediction[fair])
        ]
        scope = f"among the answers {show_list(labels)}"
    at = np.flatnonzero(fair[audited.in_hand])
    if not len(at) or is_sparse(audited.X):
        return None
    if not scope and len(at) < len(answers):
        scope = f"among {len(at):,} rows of batches with every outcome"
    rows = answers.take(audited.in_hand[at])
    return weak_segments(
        take_rows(audited.X, at), rows.truth, rows.prediction, rows.accepted
    ), scope


def _shifted_columns(schema: Schema, calibration: Calibration, X: Table) -> list[str]:
    """Name the columns in which these rows differ from those that set the threshold."""
    if (profile := calibration.profile) is None or is_sparse(X):
        return []
    cells = profile.count(profile.codes_of(Encoded(schema, sample_rows(X))))
    tolerance = Tolerance(np.zeros(0, int), _LEAST_SHIFT)
    shifts = find_shifts(profile, cells, _RISK_OF_SHIFT, tolerance)
    names = (schema.labels[profile.column_of(shift.column)[0]] for shift in shifts)
    return list(dict.fromkeys(names))


def _describe(audited: Audited, target: Any) -> dict[str, str]:
    """Return the facts at the top of the page."""
    batches = audited.batches
    models = [
        name or terms.model
        for name, terms in zip(batches["model"], batches["terms"], strict=True)
    ]
    data = f"{len(audited.answers):,} rows"
    if len(batches) > 1:
        first, *_, last = batches["name"]
        data += f" in {len(batches):,} batches, {first} to {last}"
    return {
        "Model": ", then ".join(dict.fromkeys(filter(None, models))) or "not named",
        "Rule": "; ".join(
            dict.fromkeys(t.rule or "not on record" for t in batches["terms"])
        ),
        "Data": data,
        f"Labels of {target}" if target else "Labels": show_list(audited.answers.labels, 8),
    }


def _draw_curve(rule: BaseSelectiveClassifier, audited: Audited, may_ask: bool) -> str:
    """Return an image of the error against the coverage."""
    figure, answers = new_figure(), audited.answers.take(audited.in_hand)
    ax = figure.subplots()
    scores = {
        "This classifier": np.asarray(audited.assessed and audited.assessed.confidence)
    }
    is_other = not isinstance(rule.confidence_, SoftmaxResponse)
    if may_ask and is_other and hasattr(rule, "predict_proba"):
        probabilities = np.asarray(rule.predict_proba(audited.X))
        scores["By the model's own probabilities"] = probabilities.max(axis=1)
    for name, confidence in scores.items():
        RiskCoverageDisplay.from_predictions(
            answers.truth, answers.prediction, confidence, name=name, ax=ax
        )
    error = Evidence(answers.counts()).error().value
    ax.plot(answers.accepted.mean(), error, "ko", label="As decided")
    add_legend(ax, list(ax.lines))
    ax.set(xlabel="Rows answered", ylabel="Error among the answers")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return to_image(figure)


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
