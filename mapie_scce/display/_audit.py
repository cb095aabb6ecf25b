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
from .._evidence._counts import UNKNOWN, WRONG
from .._evidence._estimate import Estimate, estimate_error
from .._evidence._findings import Judgement, judge
from .._evidence_text import (
    RULE,
    TRUSTED,
    describe_changes,
    describe_errors,
    describe_rise,
    name_batches,
    promise_rows,
)
from .._table._containers import is_sparse, take_rows
from .._utils._checks import check_share
from .._utils._labels import as_series, show_list, show_value
from .._utils._rendering import add_legend, deliver, new_figure, render, to_image
from .._utils._types import BatchName, FilePath, Model, PageDetails, Table
from ..confidence._probabilities import SoftmaxResponse
from ..ledger._ledger import Ledger
from ..metrics._segments import weak_segments
from ..models._nested import innermost
from ..selective._base import BaseSelectiveClassifier
from ._audited import Audited, from_ledger, from_table, own_rows
from ._groups import Grouping, groupings_of, measure
from ._promises import conclude, periods_of
from ._protected import disclose
from ._review import is_queue_random, what_review_bought
from ._risk_coverage import RiskCoverageDisplay
from ._shifts import Shifts, find_dated_shifts

N_RESAMPLES = 200

_LEAST_CELL = 30  # answers; fewer may be fully known just because they are wrong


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
    max_error: float | None = None,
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
    max_error : float in (0, 1), default=None
        Your own limit on the error of all answers, as for `Ledger.findings`. If the monitor
        has one, pass the same.

    Returns
    -------
    str or None

    Notes
    -----
    The headline is green only if each classifier's promises held. The latest months may
    still await outcomes, if they have at most 40% of the answers. It also says so if the
    queue is no better than a random one. If the monitor has a `max_error`, pass it here
    too.

    A gap between a group and the largest group is pointed out if one rate is at least 1.25
    times the other, beyond chance. Numbers are cut into bands. `group_report` returns the
    groups' figures as a table.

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
    rule = innermost(estimator)
    if not isinstance(rule, BaseSelectiveClassifier):
        raise TypeError(
            "audit_report needs a selective classifier, or a fitted Pipeline or search "
            f"around one; got a {type(rule).__name__}."
        )
    if max_error is not None:
        check_share(max_error, "max_error")
    notes = [TRUSTED] if trust_verdicts else []
    if ledger is None and X is not None and y is not None and since is until is None:
        audited = from_table(estimator, X, y, groups, decisions, trust_verdicts)
    elif isinstance(ledger, Ledger) and X is y is decisions is None:
        with ledger._period(since, until) as period:
            audited = from_ledger(estimator, period, groups, trust_verdicts)
            notes += period.notes
    else:
        raise TypeError(
            "Pass either X and y, perhaps with decisions, or else a Ledger as ledger=, "
            "perhaps with since and until."
        )
    is_rehearsal = ledger is None and decisions is None
    is_chosen = [False] * len(audited.earlier) + [True] * len(audited.batches)
    judgement = judge(audited.earlier + audited.batches, max_error, is_chosen)
    contents = _contents(rule, audited, judgement, is_rehearsal, trust_verdicts)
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
    rule: BaseSelectiveClassifier,
    audited: Audited,
    judgement: Judgement,
    is_rehearsal: bool,
    trust_verdicts: bool,
) -> dict[str, Any]:
    """Return all that the page shows. In a rehearsal, the rows were decided just now."""
    assessor = rule._fitted
    calibration = rule._calibrated
    answers = audited.answers
    own = own_rows(audited, calibration.digest)
    shifts = find_dated_shifts(audited, assessor.schema, calibration)
    groupings = _groupings(rule, audited)
    disclosures = disclose(assessor, audited.X, [batch.terms for batch in audited.batches])
    doubts = _doubts_on_errors(audited, judgement, trust_verdicts) + _doubts_on_rows(shifts)
    doubts += [f"By {g.name}: {g.gaps[0].text}" for g in groupings if g.gaps]
    read = [d.name for d in disclosures if d.alone and d.alone.is_read]
    if read:
        columns = "columns" if len(read) > 1 else "column"
        doubts.append(f"The model reads the protected {columns} {show_list(read)}.")
    is_seen = is_rehearsal and bool(assessor.warn_if_seen(audited.X))
    is_complete = not np.any(answers.outcome == UNKNOWN)
    is_one = own is not None and len(own[0]) == len(answers)  # classifier, and all in hand
    return {
        "conclusion": conclude(judgement, is_seen, bool(doubts)),
        "doubts": doubts,
        "promises": promise_rows(judgement),
        "rule": RULE,
        "changes": describe_changes(judgement),
        "periods": periods_of(judgement),
        "leaves_out_forced": judgement.n_answers < answers.accepted.sum(),
        "is_rehearsal": is_rehearsal,
        "shifts": shifts,
        "n_rows": len(answers),
        "n_known": int(np.sum(answers.outcome != UNKNOWN)),
        "coverage": Estimate.counted(answers.accepted.sum(), len(answers)),
        "error": estimate_error(answers.counts()),
        "error_of_all": np.mean(answers.outcome == WRONG) if is_complete else None,
        "error_notes": describe_errors(audited.batches),
        "bought": what_review_bought(audited),
        "groupings": groupings,
        "disclosures": disclosures,
        "segments": _segments(audited),
        "curve": _draw_curve(rule, audited, is_rehearsal)
        if is_complete and is_one
        else None,
        "stability": bootstrap(rule, own[2]) if is_rehearsal and own else None,
        "n_resamples": N_RESAMPLES,
    }


def _doubts_on_errors(
    audited: Audited, judgement: Judgement, trust_verdicts: bool
) -> list[str]:
    """Return what a reader must know of the errors, even if every promise held."""
    doubts = []
    if is_queue_random(audited):
        doubts.append(
            "The queue is no better than a random one: the model is wrong about as often "
            "on the rows that it answers as on those sent to review."
        )
    if not judgement.reach.is_recent or not judgement.reach.error.is_known:
        doubts.append(
            "How often the answers are wrong is not measurable for the whole period."
        )
    elif trust_verdicts:
        doubts.append("Reviewers' verdicts are taken for the truth.")
    names = name_batches(judgement.batches)
    for rise in [rise for rise in judgement.rises if rise.series.kind == "overruled"][:1]:
        doubts.append(f"Up to batch {names[rise.batches[-1]]}, {describe_rise(rise)}.")
    unknown = [batch.name for batch in audited.batches if not batch.terms.rule]
    if unknown:
        doubts.append(f"No promise is on record for batch {show_list(unknown, 3)}.")
    return doubts


def _doubts_on_rows(shifts: Shifts | None) -> list[str]:
    if not shifts:
        return []
    firsts = {column: next(iter(periods)) for column, periods in shifts.items()}
    told = [f"{column} (in {when})" if when else column for column, when in firsts.items()]
    return [f"The rows have shifted, in {show_list(told, 4)}."]


def _groupings(rule: BaseSelectiveClassifier, audited: Audited) -> list[Grouping]:
    """Return that of the classifier's `by`, and those of each other attribute."""
    groupings = []
    names = list(audited.attributes)
    own = own_rows(audited, rule._calibrated.digest)
    if own and (groups := own[2].group) is not None:
        answers = audited.answers.take(own[0])
        by = rule.by
        name = "the classifier's function" if callable(by) else by
        # By the model's label, the groups differ in their labels by definition.
        measures: tuple[str, ...] = ("review_rate", "accepted_error")
        if by != "prediction":
            measures += ("share", "missed")
        name = "the model's label" if by == "prediction" else name
        grouping = measure(name, pd.Series(groups, dtype=object), answers, measures)
        if by == "prediction":
            grouping = grouping._replace(gaps=[])
        groupings.append(grouping._replace(has_promise=rule._calibrated.stated.by_group))
        codes = pd.factorize(groups)[0]
        names = [
            n
            for n in names
            if not np.array_equal(pd.factorize(audited.attributes[n])[0], codes)
        ]
    return groupings + [g for name in names for g in groupings_of(audited, name)]


class Segments(NamedTuple):
    table: pd.DataFrame
    scope: str  # which rows were searched, unless all were
    error: float  # the model's, on those rows
    unsearched: float  # the share of the answers that lack the outcomes for it


def _segments(audited: Audited) -> Segments | None:
    """Search the batches that have every outcome, or else the predictions that have."""
    answers = audited.answers
    scope = ""
    is_whole = (np.bincount(answers.batch, answers.outcome == UNKNOWN) == 0)[answers.batch]
    if not is_whole.any():
        counts = answers.counts().answers
        cells = (counts[..., UNKNOWN] == 0) & (counts.sum(axis=-1) >= _LEAST_CELL)
        is_whole = answers.accepted & cells[answers.batch, answers.prediction]
        labels = [answers.labels[k] for k in np.unique(answers.prediction[is_whole])]
        scope = f"among the answers {show_list(list(map(show_value, labels)))}"
    at = np.flatnonzero(is_whole[audited.sampled_rows])
    if not len(at) or is_sparse(audited.X):
        return None
    if not scope and len(at) < len(answers):
        scope = f"among {len(at):,} rows of batches with every outcome"
    rows = answers.take(audited.sampled_rows[at])
    table = weak_segments(
        take_rows(audited.X, at), rows.truth, rows.prediction, rows.accepted
    )
    unsearched = np.sum(answers.accepted & ~is_whole) / max(answers.accepted.sum(), 1)
    return Segments(table, scope, float(np.mean(rows.outcome == WRONG)), float(unsearched))


def _describe(audited: Audited, target: Any) -> dict[str, str]:
    """Return the facts at the top of the page."""
    batches = audited.batches
    models = [batch.model or batch.terms.model for batch in batches]
    data = f"{len(audited.answers):,} rows"
    if len(batches) > 1:
        data += f" in {len(batches):,} batches, {batches[0].name} to {batches[-1].name}"
    return {
        "Model": ", then ".join(dict.fromkeys(filter(None, models))) or "not named",
        "Rule": "; ".join(
            dict.fromkeys(batch.terms.rule or "not on record" for batch in batches)
        ),
        "Data": data,
        f"Labels of {target}" if target else "Labels": show_list(audited.answers.labels, 8),
    }


def _draw_curve(rule: BaseSelectiveClassifier, audited: Audited, may_ask: bool) -> str:
    """Return an image of the error against the coverage."""
    figure = new_figure()
    answers = audited.answers.take(audited.sampled_rows)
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
    error = estimate_error(answers.counts()).value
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
    rng = np.random.default_rng(0)
    known = calibration.rows
    draws = []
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
    intervals = []
    inside = np.zeros(len(values), dtype=bool)
    for name, value in _thresholds(calibration).items():
        ordered = np.sort([draw.get(name, value) for draw in draws])
        low = ordered[N_RESAMPLES // 40]
        high = ordered[-1 - N_RESAMPLES // 40]
        indices = slice(None) if groups is None else groups.get(name, slice(0))
        inside[indices] |= (low <= values[indices]) & (values[indices] <= high)
        intervals.append(
            Interval("missing" if name is None else str(name), value, low, high)
        )
    return intervals, float(inside.mean())


def _thresholds(calibration: Calibration) -> dict[Any, float]:
    """Return each threshold under the name that the page gives it."""
    if isinstance(calibration, Band):
        low = calibration.low
        high = calibration.high
        return {"Start of the band": low.score, "End of the band": high.score}
    return calibration.group_thresholds or {"All rows": calibration.threshold}
