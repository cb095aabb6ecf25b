"""The page for an auditor.

`rule` is the selective classifier, and an answer is a prediction that it did not send to
review. `audited` holds the decisions, with the values of all rows or of a sample of them.
A `judgement` says which of the classifier's promises held. A doubt is a warning under the
headline. In a rehearsal there is no record of decisions, so the rows are decided just for
this page.
"""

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

# To search the answers with one prediction in one batch, there must be this many. Fewer
# may all have an outcome just because they are wrong.
_LEAST_ANSWERS = 30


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
    has_table_arguments = X is not None or y is not None or decisions is not None
    has_ledger_arguments = ledger is not None or since is not None or until is not None
    if X is not None and y is not None and not has_ledger_arguments:
        audited = from_table(estimator, X, y, groups, decisions, trust_verdicts)
    elif isinstance(ledger, Ledger) and not has_table_arguments:
        # `period` holds the ledger's batches up to `until`, and marks those to audit.
        with ledger._period(since, until) as period:
            audited = from_ledger(estimator, period, groups, trust_verdicts)
            notes += period.notes
    else:
        raise TypeError(
            "Pass either X and y, perhaps with decisions, or else a Ledger as ledger=, "
            "perhaps with since and until."
        )
    is_rehearsal = ledger is None and decisions is None
    # Batches before the period are not judged, but they can set the limit on its error.
    is_chosen = [False] * len(audited.earlier) + [True] * len(audited.batches)
    judgement = judge(audited.earlier + audited.batches, max_error, is_chosen)
    contents = _contents(rule, audited, judgement, is_rehearsal, trust_verdicts)
    target_name = getattr(as_series(y), "name", None)
    facts = _describe(audited, target=target_name)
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
    """Return the variables that the template audit.html fills the page from."""
    assessor = rule._fitted  # holds the model, the confidence and the schema of X
    calibration = rule._calibrated  # holds the thresholds, and the rows that set them
    answers = audited.answers  # every audited row, whether accepted or not
    # The rows that this very classifier decided, of those whose values are at hand.
    decided_by_rule = own_rows(audited, calibration.digest)
    shifts = find_dated_shifts(audited, assessor.schema, calibration)
    groupings = _groupings(rule, audited)
    disclosures = disclose(assessor, audited.X, [batch.terms for batch in audited.batches])

    doubts = _doubts_on_errors(audited, judgement, trust_verdicts) + _doubts_on_rows(shifts)
    doubts += [f"By {g.name}: {g.gaps[0].text}" for g in groupings if g.gaps]
    # `alone` is the result of giving rows other values in just that protected column.
    read_names = [d.name for d in disclosures if d.alone and d.alone.is_read]
    if read_names:
        columns = "columns" if len(read_names) > 1 else "column"
        doubts.append(f"The model reads the protected {columns} {show_list(read_names)}.")

    # `warn_if_seen` returns a message if the rows were given to fit, and otherwise "".
    is_seen = is_rehearsal and bool(assessor.warn_if_seen(audited.X))
    has_all_outcomes = not np.any(answers.outcome == UNKNOWN)
    rule_indices, _, rule_assessment = decided_by_rule or ((), None, None)
    rule_decided_all = decided_by_rule is not None and len(rule_indices) == len(answers)
    # The curve needs the outcomes and the confidences of all rows, from one classifier.
    has_curve = has_all_outcomes and rule_decided_all
    return {
        "conclusion": conclude(judgement, is_seen, bool(doubts)),
        "doubts": doubts,
        "promises": promise_rows(judgement),
        "rule": RULE,
        "changes": describe_changes(judgement),
        "periods": periods_of(judgement),
        # A bound does not cover the answers that a full queue forced on unsure rows.
        "leaves_out_forced": judgement.n_answers < answers.accepted.sum(),
        "is_rehearsal": is_rehearsal,
        "shifts": shifts,
        "n_rows": len(answers),
        "n_known": int(np.sum(answers.outcome != UNKNOWN)),
        "coverage": Estimate.counted(answers.accepted.sum(), len(answers)),
        "error": estimate_error(answers.counts()),
        "error_of_all": np.mean(answers.outcome == WRONG) if has_all_outcomes else None,
        "error_notes": describe_errors(audited.batches),
        "bought": what_review_bought(audited),
        "groupings": groupings,
        "disclosures": disclosures,
        "segments": _segments(audited),
        "curve": _draw_curve(rule, audited, may_ask=is_rehearsal) if has_curve else None,
        "stability": (
            bootstrap(rule, rule_assessment)
            if is_rehearsal and rule_assessment is not None
            else None
        ),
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
    # `reach` covers the months whose outcomes are in. It is recent if few answers follow.
    if not judgement.reach.is_recent or not judgement.reach.error.is_known:
        doubts.append(
            "How often the answers are wrong is not measurable for the whole period."
        )
    elif trust_verdicts:
        doubts.append("Reviewers' verdicts are taken for the truth.")
    batch_names = name_batches(judgement.batches)
    # Rises in the share of spot checks whose answer a reviewer changed. One is reported.
    overruled_rises = [rise for rise in judgement.rises if rise.series.kind == "overruled"]
    if overruled_rises:
        first_rise = overruled_rises[0]
        last_batch = batch_names[first_rise.batches[-1]]
        doubts.append(f"Up to batch {last_batch}, {describe_rise(first_rise)}.")
    # A batch's `terms.rule` is "" if nothing is known of the classifier that decided it.
    unrecorded = [batch.name for batch in audited.batches if not batch.terms.rule]
    if unrecorded:
        doubts.append(f"No promise is on record for batch {show_list(unrecorded, 3)}.")
    return doubts


def _doubts_on_rows(shifts: Shifts | None) -> list[str]:
    """Return a sentence on the columns that shifted and when each first did, if any did."""
    if not shifts:
        return []
    mentions = []
    for column, periods in shifts.items():
        first_period = next(iter(periods))  # "" if the only batch has no date
        mentions.append(f"{column} (in {first_period})" if first_period else column)
    return [f"The rows have shifted, in {show_list(mentions, 4)}."]


def _groupings(rule: BaseSelectiveClassifier, audited: Audited) -> list[Grouping]:
    """Return the rates by group: for the classifier's `by`, then for each other attribute.

    `by` is the parameter that gives each group a threshold of its own: a column, a function
    or "prediction". An attribute is left out if it splits the rows exactly as `by` does.
    """
    groupings = []
    attribute_names = list(audited.attributes)
    # The groups of `by` are known only for the rows that this very classifier decided.
    calibration = rule._calibrated
    decided_by_rule = own_rows(audited, calibration.digest)
    indices, _, assessment = decided_by_rule or (np.zeros(0, int), None, None)
    if assessment is not None and assessment.group is not None:
        groups = assessment.group
        is_by_prediction = rule.by == "prediction"
        title = "the classifier's function" if callable(rule.by) else rule.by
        measures: tuple[str, ...] = ("review_rate", "accepted_error")
        if is_by_prediction:
            title = "the model's label"
        else:  # rates by label say nothing of groups that are themselves the labels
            measures += ("share", "missed")
        answers = audited.answers.take(indices)
        grouping = measure(title, pd.Series(groups, dtype=object), answers, measures)
        if is_by_prediction:
            grouping = grouping._replace(gaps=[])
        # `stated` holds the classifier's promises.
        groupings.append(grouping._replace(has_promise=calibration.stated.by_group))

        # `factorize` numbers groups as they appear, so equal splits get equal codes.
        by_codes, _ = pd.factorize(groups)
        for name in audited.attributes:
            attribute_codes, _ = audited.attributes[name].iloc[indices].factorize()
            if np.array_equal(attribute_codes, by_codes):
                attribute_names.remove(name)
    for name in attribute_names:
        groupings.extend(groupings_of(audited, name))
    return groupings


class Segments(NamedTuple):
    """The kinds of row on which the model is weak, and how much was searched for them."""

    table: pd.DataFrame
    scope: str  # which rows were searched, unless all were
    error: float  # the model's, on those rows
    unsearched: float  # the share of the answers that lack the outcomes for it


def _segments(audited: Audited) -> Segments | None:
    """Return the segments in which errors gather, or None if no rows can be searched.

    The known outcomes are rarely a fair sample, so only sets of rows with every outcome are
    searched. These are whole batches if possible. Failing that, they are the answers with
    one prediction in one batch, where there are at least `_LEAST_ANSWERS` of them.
    """
    answers = audited.answers
    scope = ""
    n_unknown_by_batch = np.bincount(answers.batch, weights=answers.outcome == UNKNOWN)
    is_searchable = (n_unknown_by_batch == 0)[answers.batch]
    if not is_searchable.any():
        counts = answers.counts().answers  # by batch, prediction and outcome
        is_complete = (counts[..., UNKNOWN] == 0) & (counts.sum(axis=-1) >= _LEAST_ANSWERS)
        is_searchable = answers.accepted & is_complete[answers.batch, answers.prediction]
        labels = [answers.labels[k] for k in np.unique(answers.prediction[is_searchable])]
        scope = f"among the answers {show_list(list(map(show_value, labels)))}"
    # `audited.X` has values only for `sampled_rows`. These are positions in that table.
    in_sample = np.flatnonzero(is_searchable[audited.sampled_rows])
    if not len(in_sample) or is_sparse(audited.X):
        return None
    if not scope and len(in_sample) < len(answers):
        scope = f"among {len(in_sample):,} rows of batches with every outcome"
    searched = answers.take(audited.sampled_rows[in_sample])
    table = weak_segments(
        take_rows(audited.X, in_sample),
        searched.truth,
        searched.prediction,
        searched.accepted,
    )
    error = np.mean(searched.outcome == WRONG)
    n_unsearched = np.sum(answers.accepted & ~is_searchable)
    unsearched_share = n_unsearched / max(answers.accepted.sum(), 1)
    return Segments(table, scope, float(error), float(unsearched_share))


def _describe(audited: Audited, target: Any) -> dict[str, str]:
    """Return the facts at the top of the page. `target` is the name of y, or None."""
    batches = audited.batches
    # A model goes by the user's name for it, or else by that of its class or function.
    models = [batch.model or batch.terms.model for batch in batches]
    distinct_models = dict.fromkeys(filter(None, models))
    distinct_rules = dict.fromkeys(batch.terms.rule or "not on record" for batch in batches)
    labels_caption = f"Labels of {target}" if target else "Labels"
    data = f"{len(audited.answers):,} rows"
    if len(batches) > 1:
        data += f" in {len(batches):,} batches, {batches[0].name} to {batches[-1].name}"
    return {
        "Model": ", then ".join(distinct_models) or "not named",
        "Rule": "; ".join(distinct_rules),
        "Data": data,
        labels_caption: show_list(audited.answers.labels, 8),
    }


def _draw_curve(rule: BaseSelectiveClassifier, audited: Audited, may_ask: bool) -> str:
    """Return an image of the error against the coverage, with a dot for the decisions.

    If `may_ask` allows queries to the model, a curve for its own probabilities is added
    for comparison, unless the classifier's confidence is those probabilities already.
    """
    figure = new_figure()
    answers = audited.answers.take(audited.sampled_rows)
    ax = figure.subplots()
    # `assessed` is None only if no row's values are at hand, and then no curve is drawn.
    rule_confidence = audited.assessed and audited.assessed.confidence
    scores = {"This classifier": np.asarray(rule_confidence)}
    has_other_confidence = not isinstance(rule.confidence_, SoftmaxResponse)
    if may_ask and has_other_confidence and hasattr(rule, "predict_proba"):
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
    """Return a 95% interval per threshold, and the share of `rows` that fall inside one.

    The thresholds are set again on resamples of the calibration rows. A row inside an
    interval could have been decided otherwise, with other calibration rows.
    """
    calibration = clf._calibrated  # holds the thresholds, and the rows that set them
    rng = np.random.default_rng(0)
    calibration_rows = calibration.rows
    resampled_thresholds = []
    # Only the AUC rule sets `positive`, the probability of the second class, and its
    # thresholds are on that. It needs both classes, so each is resampled on its own.
    strata = (
        np.zeros(len(calibration_rows))
        if rows.positive is None
        else np.asarray(calibration_rows.truth)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # resampling makes ties
        for _ in range(N_RESAMPLES):
            # `members` yields each distinct value, with the indices of its rows.
            drawn = np.concatenate(
                [rng.choice(stratum, len(stratum)) for _, stratum in members(strata)]
            )
            # A copy of the classifier, with its thresholds set on the drawn rows.
            recalibrated = clf._calibrated_on(calibration_rows.take(drawn), profile=None)
            resampled_thresholds.append(_thresholds(recalibrated._calibrated))
    scores = rows.confidence if rows.positive is None else rows.positive
    indices_by_group = None if rows.group is None else dict(members(rows.group))
    n_in_tail = N_RESAMPLES // 40  # a fortieth is 2.5%, cut off at each end
    intervals = []
    is_inside = np.zeros(len(scores), dtype=bool)
    for name, threshold in _thresholds(calibration).items():
        # A resample that has no threshold for this group counts with the actual one.
        ordered = np.sort([draw.get(name, threshold) for draw in resampled_thresholds])
        low = ordered[n_in_tail]
        high = ordered[-1 - n_in_tail]
        # A group's threshold applies only to its own rows, of which there may be none.
        indices: slice | np.ndarray = slice(None)
        if indices_by_group is not None:
            indices = indices_by_group.get(name, slice(0))
        is_inside[indices] |= (low <= scores[indices]) & (scores[indices] <= high)
        shown_name = "missing" if name is None else str(name)
        intervals.append(Interval(shown_name, threshold, low, high))
    return intervals, float(is_inside.mean())


def _thresholds(calibration: Calibration) -> dict[Any, float]:
    """Return each threshold under the name that the page gives it."""
    if isinstance(calibration, Band):  # it rejects the rows between two thresholds
        low = calibration.low
        high = calibration.high
        return {"Start of the band": low.score, "End of the band": high.score}
    return calibration.group_thresholds or {"All rows": calibration.threshold}
