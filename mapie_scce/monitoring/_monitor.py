"""Check, batch by batch, that a classifier's promises still hold."""

import copy
import warnings
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from .._calibration import Assessment, Calibration, Promises
from .._html import deliver
from .._saving import Saved
from .._table import (
    Encoded,
    Profile,
    Schema,
    hash_rows,
    is_sparse,
    read_table,
    sample_rows,
    take_rows,
)
from .._utils import FilePath, Model, PageDetails, Table, check_share, warn
from ..models import is_detached
from ..selective import (
    Assessor,
    BaseSelectiveClassifier,
    assessor_of,
    calibrated_on,
    calibration_of,
)
from ._columns import largest_shift
from ._decisions import Decisions
from ._errors import count_outcomes, describe_errors, error_alarms, merge_outcomes
from ._history import (
    Record,
    is_off_rate,
    notes_on,
    notes_on_errors,
    position_of,
    record_of,
    summarise,
    tabulate,
    with_record,
)
from ._report import Alarm, Report
from ._stream import ERROR, Stream, find_alarms, risk_at
from ._tally import Tally

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase


class Monitor(Saved):
    """Watch a deployed classifier: its model, its columns, its review rate and its error.

    It can be saved between nights. Of a batch it keeps counts and scores, and no rows.

    Parameters
    ----------
    clf : selective classifier
        Fitted and calibrated. If you calibrate or fit again, start a new monitor. A copy
        is kept as `clf`.
    false_alarm : float in (0, 1), default=0.05
        The most probability of any alarm, over the whole life of an unchanged stream.
    window : int, default=5000
        How many recent scores to keep for `recalibrated`. Smaller batches are also tested
        together, up to this many rows.

    See Also
    --------
    ConformalSelectiveClassifier : Makes the promises.
    mapie_scce.display.audit_report : Checks them once, on labelled rows.

    Examples
    --------
    >>> import numpy as np
    >>> import mapie_scce as ms
    >>> X = np.random.default_rng(0).normal(size=(3000, 2))
    >>> clf = ms.ConformalSelectiveClassifier(
    ...     lambda X: X[:, 0] > 0, confidence=ms.EstimatedDistance(), random_state=0
    ... ).fit(X[:1000])
    >>> monitor = ms.Monitor(clf)
    >>> monitor.update(X[1000:2000], clf.decide(X[1000:2000])).ok
    True
    >>> shifted = X[2000:] + [0, 1]
    >>> [alarm.column for alarm in monitor.update(shifted, clf.decide(shifted)).alarms]
    [1]
    """

    def __init__(
        self, clf: Model, *, false_alarm: float = 0.05, window: int = 5000
    ) -> None:
        if not isinstance(clf, BaseSelectiveClassifier):
            raise TypeError(
                f"Monitor needs a selective classifier; got a {type(clf).__name__}. From a "
                "search, take best_estimator_. Put a Pipeline inside the classifier."
            )
        check_share(false_alarm, "false_alarm")
        check_scalar(window, "window", Integral, min_val=1)
        self.clf, self.false_alarm, self.window = copy.copy(clf), false_alarm, window
        self._promises = _among_answers(calibration_of(clf))
        self._records: tuple[Record, ...] = ()
        self._stream, self._n_error_checks = Stream(window), 0

    @property
    def history(self) -> pd.DataFrame:
        """One row per batch, with NaN for what was not measurable.

        `review_rate` is the share sent to review, and `below_threshold` that share without
        a capacity. `model_changed` is `check_model`. `largest_shift` is the largest gap in
        any column's shares. `error` is among the answers, and `error[label]` among those of
        a class, each with the `_low` and `_high` end of a 95% interval. `expected_error` is
        the answers' mean `error_probability`. `alarms` lists their kinds.
        """
        return tabulate(self._records, self.clf.classes_)

    def update(self, X: Table, decisions: Table) -> Report:
        """Check one batch. It costs the 200 queries of `check_model`, and no more.

        Parameters
        ----------
        X : table
            The whole batch.
        decisions : DataFrame
            What `decide` returned for it, or `triage(X).decisions`.

        Returns
        -------
        report
            It has `ok` and `alarms`, and prints as text. An alarm has a `kind`, a `column`
            and a `text`. A batch given again is checked again, and counted once.
        """
        assessor, calibration = assessor_of(self.clf), calibration_of(self.clf)
        decided = Decisions.read(decisions, self.clf.classes_)
        X = assessor.schema.align(X, type(self).__name__)
        decided.check_against(X)
        sample, tally = _tally(X, decided, assessor.schema, calibration.profile)
        record = record_of(decided)._replace(rows_key=_key_of_rows(sample, len(decided)))
        position = position_of(self._records, record, decided)
        earlier = self._records[position] if position < len(self._records) else record
        is_repeat = earlier is not record and earlier.rows_key is not None
        pooled = tally if is_repeat else self._stream.pooled(tally)
        risk = risk_at(position + 1, self.false_alarm)
        alarms = (
            find_alarms(tally, pooled, sample, calibration, self.clf.classes_, risk)
            if len(decided)
            else []
        )
        check = None if is_detached(assessor.model) else assessor.check_model()
        profile = calibration.profile
        if check and check.share:
            text = (
                f"The model has changed: {check.share:.1%} of the stored rows, half of "
                f"them near the boundary, get another label. Fit again. {check.advice}"
            )
            alarms.insert(0, Alarm("model", None, text.strip()))
        record = record._replace(
            model_changed=check.share if check else np.nan,
            largest_shift=largest_shift(profile, tally.cells) if profile else np.nan,
            kinds=tuple(dict.fromkeys(alarm.kind for alarm in alarms)),
            texts=summarise(alarms),
            outcomes=earlier.outcomes,
            error_alarm=earlier.error_alarm,
        )
        report = Report(
            _heading(position, record), alarms, notes_on(self._promises, record, is_repeat)
        )
        if len(decided) and not is_repeat:
            restart = self._starts_a_run(alarms) or self._stream.holds_mended_fault(
                profile, tally, sample, alarms, risk
            )
            rows = self._recall(X, decided, assessor)
            self._stream = self._stream.after(rows, tally, alarms, restart)
        if not is_repeat or set(record.kinds) - set(earlier.kinds):
            self._records = with_record(self._records, position, record)
        return report

    def record_outcomes(self, decisions: Table, y: ArrayLike) -> Report:
        """Take the true labels of an earlier batch, and check the error of its answers.

        Parameters
        ----------
        decisions : DataFrame
            That batch's whole table of decisions.
        y : array-like
            One outcome per row, with None or NaN where it is unknown. When more arrive,
            call again with all that are known: none is counted twice.

        Returns
        -------
        report
            As for `update`.
        """
        classes = self.clf.classes_
        decided = Decisions.read(decisions, classes)
        record = record_of(decided)
        position = position_of(self._records, record, decided)
        record = self._records[position] if position < len(self._records) else record
        counts = count_outcomes(decided, decided.read_outcomes(y, record.order_key))
        if record.outcomes is not None:
            counts, dropped = merge_outcomes(record.outcomes, counts)
            if dropped:
                warn(
                    "More of these outcomes were known last time, so those were kept and "
                    "the new ones ignored. Pass all of the batch's known outcomes together."
                )
        if np.array_equal(counts, record.outcomes):  # type: ignore[arg-type]
            alarms = (
                [Alarm("error", None, record.error_alarm)] if record.error_alarm else []
            )
        else:
            others = [
                r.outcomes
                for i, r in enumerate(self._records)
                if i != position and r.outcomes is not None
            ]
            risk = ERROR * risk_at(self._n_error_checks + 1, self.false_alarm)
            alarms = error_alarms(
                [*others, counts],
                calibration_of(self.clf),
                self._promises,
                classes,
                risk,
            )
            record = record._replace(
                outcomes=counts, error_alarm=alarms[0].text if alarms else ""
            )
            self._records = with_record(self._records, position, record)
            self._n_error_checks += 1
        notes = describe_errors(counts[None], classes, self._promises.error)
        if record.rows_key is None:
            notes.append("These decisions were not given to update, so they count as new.")
        return Report(f"Outcomes of batch {position + 1}", alarms, notes)

    def recalibrated(self) -> Any:
        """Return a copy of the classifier, with a threshold from the window, at no query.

        The window drops its older rows when the review rate begins to alarm, and when a
        column is back to normal. The copy has no `error_bound`, since the window has no
        labels. Watch it with a new monitor, which takes the window's columns as normal.
        """
        if self._stream.rows is None:
            raise ValueError("The monitor has seen no rows yet. Call update first.")
        calibration, rows = calibration_of(self.clf), self._stream.rows
        # The window lacks the confidence's own columns, which an empty batch must show.
        columns = {name: np.full(len(rows), np.nan) for name in calibration.rows.columns}
        profile = self._stream.profile(calibration.profile)
        return calibrated_on(self.clf, replace(rows, columns=columns), profile)

    def with_model(self, model: Model) -> "Monitor":
        """Return a copy whose classifier asks `model`, and warn if it answers differently.

        Parameters
        ----------
        model : trained model or None
            The model of `fit`, such as a new client for it. None detaches the model, so
            that a saved file holds no client, token or lambda.

        Returns
        -------
        Monitor
            It has the history of this one, which is left as it is.
        """
        other = copy.copy(self)
        other.clf = self.clf.with_model(model)
        return other

    def plot(self, fig: "FigureBase | None" = None) -> Any:
        """Draw each figure over time, beside what was promised.

        Parameters
        ----------
        fig : matplotlib Figure or SubFigure, default=None
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib Figure or SubFigure
        """
        from ._figure import draw

        return draw(self.history, self._promises, fig)

    def to_html(
        self,
        path: FilePath | None = None,
        *,
        title: str | None = None,
        details: PageDetails = None,
    ) -> str | None:
        """Make a self-contained page of the alarms and the history.

        Parameters
        ----------
        path : path, default=None
            Where to write the page. Without one, it is returned as a string.
        title : str, default=None
            Its heading.
        details : dict or str, default=None
            What it concerns, such as the model and the data.

        Returns
        -------
        str or None
        """
        from ._page import render_history

        page = render_history(
            self.history,
            self._records,
            self._promises,
            notes_on_errors(self._records, self.clf.classes_, self._promises),
            self.false_alarm,
            title,
            details,
        )
        return deliver(page, path)

    def __repr__(self) -> str:
        return f"Monitor({type(self.clf).__name__}, {len(self._records)} batches)"

    def _recall(self, X: Table, decided: Decisions, assessor: Assessor) -> Assessment:
        """Assess as many of the batch's rows as the window holds, at no query."""
        # At random, since a batch may be sorted.
        kept = np.sort(np.random.default_rng(0).permutation(len(decided))[: self.window])
        predictions, scores = (
            decided.columns[name][kept] for name in ("prediction", "confidence")
        )
        return assessor.recall(
            _reread(assessor.schema, take_rows(X, kept)), predictions, scores
        )

    def _starts_a_run(self, alarms: list[Alarm]) -> bool:
        """Say whether this is the window's first alarm on the review rate."""
        is_off = any(alarm.kind == "review_rate" for alarm in alarms)
        return is_off and not is_off_rate(self._records, len(self._stream.rows or ()))


def _among_answers(calibration: Calibration) -> Promises:
    """Restate a promise on all rows' wrong answers, at the calibration's review rate."""
    promises = calibration.promises()
    coverage = calibration.passes(calibration.rows).mean()
    if promises.wrong_answers is None or not coverage:
        return promises
    return promises._replace(error=min(float(promises.wrong_answers / coverage), 1.0))


def _tally(
    X: Table, decided: Decisions, schema: Schema, profile: Profile | None
) -> tuple[Encoded | None, Tally]:
    """Return a sample of the batch's rows, and the batch's counts."""
    sample, cells = None, np.zeros((1, 1), int)
    if profile and len(decided) and not is_sparse(X):
        sample = Encoded(schema, _reread(schema, sample_rows(X)))
        cells = profile.count(sample.codes)
    labels = np.bincount(decided.labels, minlength=len(decided.classes) + 1)
    return sample, Tally(
        len(decided), int(decided.below.sum()), decided.n_unclear, labels, cells
    )


def _reread(schema: Schema, X: Table) -> Table:
    """Read rows as `decide` did, without repeating its warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # decide has given them
        return read_table(schema, X, "Monitor")


def _key_of_rows(sample: Encoded | None, n_rows: int) -> int:
    """A mere sample depends on the order of the rows, so it cannot serve."""
    return (
        int(hash_rows(sample.codes, 0).sum())
        if sample and len(sample.codes) == n_rows
        else 0
    )


def _heading(position: int, record: Record) -> str:
    return f"Batch {position + 1}, {record.n_rows:,} rows"
