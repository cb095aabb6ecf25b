"""Check, batch by batch, that a classifier's promises still hold."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timezone
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from .._calibration._assessment import Assessment
from .._calibration._bands_and_sets import Band
from .._calibration._calibration import Calibration
from .._calibration._shifts import Tolerance, largest_shift
from .._imitation._domain import positions_of
from .._imitation._replay import ModelCheck
from .._imitation._text import Encoder
from .._saving._parts import saved_as
from .._saving._saved import Saved
from .._table._containers import take_rows
from .._table._plain import in_container
from .._utils._checks import check_share
from .._utils._rendering import deliver
from .._utils._types import ColumnNames, FilePath, Model, PageDetails, Table
from ..ledger._batches import StoredBatch
from ..ledger._erasing import ERASED
from ..ledger._ledger import Ledger
from ..metrics._errors import UNKNOWN
from ..models._door import is_detached
from ..selective._base import BaseSelectiveClassifier
from ._decisions import Decisions
from ._errors import (
    among_answers,
    count_outcomes,
    describe_errors,
    error_alarm,
    merge_outcomes,
)
from ._history import (
    NO_OUTCOMES,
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
from ._report import Alarm, Report, join_reports
from ._stream import ERROR, Stream, find_alarms, key_of_rows, reread, risk_at, tally_of

STEP = 0.3  # how far one batch's miss of the target moves the level

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase


@saved_as("adapter")
class Adapter(NamedTuple):
    """The next threshold is the `level` quantile of the recent scores.

    At a level of 0 or less nothing is reviewed, and at 1 or more everything. So the level
    stays bounded, and over T batches of any rows the mean review share is within
    (max(target, 1 - target) + STEP) / (STEP * T) of the target.
    """

    calibration: Calibration  # before any adapting
    level: float

    def after(self, decided: Decisions, deployed: Calibration) -> "Adapter":
        """Move the level by a batch's miss, if the `deployed` threshold decided it."""
        current = np.array([deployed.fallback.score, *deployed.group_thresholds.values()])
        used = np.unique(decided.columns["threshold"][decided.columns["cause"] != ERASED])
        if not np.isclose(used[:, None], current, atol=0).any(axis=1).all():
            return self  # its miss says nothing about this level
        target = self.calibration.stated.review_rate or 0
        return self._replace(
            level=self.level + STEP * (target - float(decided.below.mean()))
        )

    def surely_passes(self, decided: Decisions) -> np.ndarray:
        """Say which rows reach the threshold of calibration, whatever their group."""
        thresholds = [
            self.calibration.threshold,
            *self.calibration.group_thresholds.values(),
        ]
        return decided.columns["confidence"] >= max(thresholds)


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
    adapt : bool, default=False
        After each batch, give `clf` the threshold for the next one, so that the share sent
        to review keeps to its target whatever the rows do. That holds the workload, and
        not the error. Alarms still compare with calibration.
    max_error : float in (0, 1), default=None
        Your own limit on the error of the answers, in place of `clf.error_bound()`. Where
        the error is known only for some predicted classes, each of those is held to it.
    ignore : list of column names, default=None
        Columns never to raise an alarm on, such as dates and running numbers.
    min_shift : float in [0, 1], default=0.0
        The least gap between a column's shares, then and now, that is worth an alarm. With
        0.1, a category must go from 30% of the rows to 40% or to 20%.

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
        self,
        clf: Model,
        *,
        false_alarm: float = 0.05,
        window: int = 5000,
        adapt: bool = False,
        max_error: float | None = None,
        ignore: ColumnNames = None,
        min_shift: float = 0.0,
    ) -> None:
        if not isinstance(clf, BaseSelectiveClassifier):
            raise TypeError(
                f"Monitor needs a selective classifier; got a {type(clf).__name__}. From a "
                "search, take best_estimator_. Put a Pipeline inside the classifier."
            )
        check_share(false_alarm, "false_alarm")
        check_scalar(min_shift, "min_shift", Real, min_val=0, max_val=1)
        check_scalar(window, "window", Integral, min_val=1)
        self.clf, self.false_alarm, self.window = copy.copy(clf), false_alarm, window
        self.adapt, self.max_error, self.min_shift = adapt, max_error, min_shift
        schema = clf._fitted.schema
        self.ignore = [schema.names[j] for j in positions_of(schema, ignore, "ignore")]
        self._promises = among_answers(clf._calibrated)
        if max_error is not None:
            check_share(max_error, "max_error")
            self._promises = self._promises._replace(error=max_error, is_users_limit=True)
        if adapt and (
            self._promises.review_rate is None or isinstance(clf._calibrated, Band)
        ):
            raise ValueError(
                "adapt=True keeps a threshold to a target coverage, and "
                f"{type(clf).__name__} has none. Use ConformalSelectiveClassifier, or "
                "leave adapt out."
            )
        self._adapter = (
            Adapter(clf._calibrated, self._promises.review_rate or 0) if adapt else None
        )
        self._marks: dict[str, int] = {}  # how far each ledger has been read
        self._unchecked: tuple[str, ...] = ()  # the batches that sync had to leave out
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
            What `decide` returned for it, or `triage(X).decisions`. Its `batch` column, if
            it has one, says which batch each row is of.

        Returns
        -------
        report
            It has `ok` and `alarms`, and prints as text. An alarm has a `kind`, a `column`
            and a `text`. A batch given again is checked again, and counted once.
        """
        decided = Decisions.read(decisions, self.clf.classes_)
        X = self.clf._fitted.schema.align(X, type(self).__name__)
        decided.check_against(X)
        check = functools.cache(self._check_model)
        with self._all_or_nothing():
            batches = decided.by_batch()
            reports = [
                self._check_batch(
                    X if len(batches) == 1 else take_rows(X, at), batch, check
                )
                for at, batch in batches
            ]
        return join_reports(reports, f"{len(reports)} batches")

    def record_outcomes(self, decisions: Table, y: ArrayLike) -> Report:
        """Take the true labels of earlier batches, and check the error of their answers.

        Parameters
        ----------
        decisions : DataFrame
            That batch's whole table of decisions. With a `batch` column, it may hold many.
            Without one, it must be exactly the table that `update` got.
        y : array-like
            One outcome per row, with None or NaN where it is unknown. When more arrive,
            call again with all that are known: none is counted twice.

        Returns
        -------
        report
            As for `update`.
        """
        decided, reports = Decisions.read(decisions, self.clf.classes_), []
        batches = decided.by_batch()
        outcomes = decided.read_outcomes(y, 0) if len(batches) > 1 else None
        with self._all_or_nothing():
            for at, batch in batches:
                position, record = self._find(batch)
                known = (
                    batch.read_outcomes(y, record.order_key)
                    if outcomes is None
                    else outcomes[at]
                )
                reports.append(
                    self._check_outcomes(position, record, batch, known, replaces=False)
                )
        return join_reports(reports, f"Outcomes of {len(reports)} batches")

    def sync(self, ledger: Ledger) -> Report:
        """Check the batches and outcomes that are new in a ledger since the last call.

        A verdict counts as an outcome until a true one comes. A batch that cannot be
        checked, such as one that another classifier decided, raises one alarm of the kind
        "unchecked". So does a ledger with no batch.

        Parameters
        ----------
        ledger : Ledger
            The record of this classifier's batches.

        Returns
        -------
        report
            As for `update`, for all of them together.
        """
        if not isinstance(ledger, Ledger):
            raise TypeError(f"sync needs a Ledger, as in ms.Ledger(path); got {ledger!r}.")
        check_model, reports = functools.cache(self._check_model), []
        with self._all_or_nothing(), ledger._news(self._marks) as news:
            for batch in news.batches:
                reports += self._take_or_leave_out(batch, check_model)
            self._marks = news.marks
        if news.is_empty:
            text = "It holds no batch, so nothing was checked. Check its path."
            reports.append(Report(repr(ledger), [Alarm("unchecked", None, text)], []))
        notes = notes_on_errors(self._records, self.clf.classes_, self._promises)
        count = len(news.batches)
        return join_reports(reports, f"News of {count} batch{'es' * (count != 1)}", notes)

    def recalibrated(self) -> Any:
        """Return a copy of the classifier, with a threshold from the window, at no query.

        The window drops its older rows when the review rate begins to alarm, and when a
        column is back to normal. The copy has no `error_bound`, since the window has no
        labels. Watch it with a new monitor, which takes the window's columns as normal.
        """
        if self._stream.rows is None:
            raise ValueError("The monitor has seen no rows yet. Call update first.")
        calibration, rows = self._calibration, self._stream.rows
        # The window lacks the confidence's own columns, which an empty batch must show.
        columns = {name: np.full(len(rows), np.nan) for name in calibration.rows.columns}
        profile = self._stream.profile(calibration.profile)
        return self.clf._calibrated_on(replace(rows, columns=columns), profile)

    def with_model(self, model: Model, *, encoder: Encoder = "keep") -> "Monitor":
        """Return a copy whose classifier asks `model`, and warn if it answers differently.

        Parameters
        ----------
        model : trained model or None
            The model of `fit`, such as a new client for it. None detaches the model, so
            that a saved file holds no client, token or lambda.
        encoder : encoder, None or "keep", default="keep"
            The same for the encoder of a `TextDistance`. By default the copy shares it.

        Returns
        -------
        Monitor
            It has the history of this one, which is left as it is.
        """
        other = copy.copy(self)
        other.clf = self.clf.with_model(model, encoder=encoder)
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

    @property
    def _calibration(self) -> Calibration:
        """What the alarms compare with, however the threshold has been adapted."""
        return self._adapter.calibration if self._adapter else self.clf._calibrated

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Put the state back if anything fails. No attribute is altered in place."""
        before = self.__dict__.copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _check_model(self) -> ModelCheck | None:
        assessor = self.clf._fitted
        return None if is_detached(assessor.model) else assessor.check_model()

    def _find(self, decided: Decisions, rows_key: int | None = None) -> tuple[int, Record]:
        """Return a batch's position in the history, and its record or a new one."""
        record = record_of(decided)._replace(rows_key=rows_key)
        position = position_of(self._records, record)
        is_known = position < len(self._records)
        return position, self._records[position] if is_known else record

    def _take_or_leave_out(
        self, stored: StoredBatch, check_model: Callable[[], ModelCheck | None]
    ) -> list[Report]:
        """Check a ledger's batch, or else say why not: the first time, as an alarm."""
        if stored.record.classifier not in ("", self._calibration.digest):
            cause = "another classifier decided it. Sync a monitor of that one."
        else:
            if stored.name not in (record.name for record in self._records):
                check_model()  # if the model fails, all of sync does, and can be run again
            try:
                with self._all_or_nothing():
                    return list(self._take(stored, check_model))
            except (TypeError, ValueError) as error:
                cause = f"it cannot be read. {error}"
        heading, text = f"Batch {stored.name}", f"It was not checked, since {cause}"
        if stored.name in self._unchecked:
            return [Report(heading, [], [text])]
        self._unchecked += (stored.name,)
        return [Report(heading, [Alarm("unchecked", None, text)], [])]

    def _take(
        self, stored: StoredBatch, check_model: Callable[[], ModelCheck | None]
    ) -> Iterator[Report]:
        """Check a ledger's batch unless it is known, and then its labels."""
        decided = Decisions.read(stored.decisions(), self.clf.classes_)
        if self._find(decided)[1].rows_key is None:
            X = self.clf._fitted.schema.align(
                in_container(stored.rows(), stored.layout["rows"])
            )
            report = self._check_batch(
                X, decided, check_model, stored.kept, stored.record.time[:10]
            )
            yield replace(
                report, notes=[note for note in report.notes if note != NO_OUTCOMES]
            )
        position, record = self._find(decided)
        known = decided.read_outcomes(stored.standing().truth, 0)
        if record.outcomes is not None or np.any(
            known[decided.columns["accepted"]] != UNKNOWN
        ):
            report = self._check_outcomes(position, record, decided, known, replaces=True)
            # `sync` tells the error of all batches together.
            yield replace(report, notes=[])

    def _check_batch(
        self,
        X: Table,
        decided: Decisions,
        check_model: Callable[[], ModelCheck | None],
        kept: np.ndarray | None = None,
        date: str = "",
    ) -> Report:
        """Test one batch and note it. X holds its `kept` rows: by default, all."""
        assessor, calibration = self.clf._fitted, self._calibration
        kept = np.arange(len(decided)) if kept is None else kept
        rows, as_deployed = None, decided
        if len(kept):
            rows, passes = self._recall(X, decided, kept)
            decided = decided if passes is None else decided.against(passes)
        sample, tally = tally_of(X, decided, assessor.schema, calibration.profile)
        rows_key = key_of_rows(sample, len(decided))
        position, earlier = self._find(decided, rows_key)
        is_repeat = position < len(self._records) and earlier.rows_key is not None
        risk = risk_at(position + 1, self.false_alarm)
        tolerance = Tolerance(
            positions_of(assessor.schema, self.ignore, "ignore"), self.min_shift
        )
        alarms = _model_alarms(check := check_model())
        if len(decided):
            pooled = tally if is_repeat else self._stream.pooled(tally)
            alarms += find_alarms(
                tally, pooled, sample, calibration, self.clf.classes_, risk, tolerance
            )
        profile = calibration.profile
        record = record_of(decided)._replace(
            rows_key=rows_key,
            model_changed=check.share if check else np.nan,
            largest_shift=largest_shift(profile, tally.cells, tolerance)
            if profile
            else np.nan,
            kinds=tuple(dict.fromkeys(alarm.kind for alarm in alarms)),
            texts=summarise(alarms),
            columns=tuple(str(alarm.column) for alarm in alarms if alarm.kind == "column"),
            date=earlier.date or date or datetime.now(timezone.utc).date().isoformat(),
            outcomes=earlier.outcomes,
            error_alarm=earlier.error_alarm,
        )
        if rows is not None and not is_repeat:
            n_rows = len(self._stream.rows or ())
            is_off = "review_rate" in record.kinds
            goes_off = is_off and not is_off_rate(self._records, n_rows)
            restart = goes_off or self._stream.holds_mended_fault(
                profile, tally, sample, alarms, risk, tolerance
            )
            self._stream = self._stream.after(rows, tally, alarms, restart)
            self._adapt(as_deployed)
        if not is_repeat or set(record.kinds) - set(earlier.kinds):
            self._records = with_record(self._records, position, record)
        heading = f"Batch {record.name or position + 1}, {record.n_rows:,} rows"
        return Report(
            heading, alarms, notes_on(self._promises, record, is_repeat, self.adapt)
        )

    def _recall(
        self, X: Table, decided: Decisions, kept: np.ndarray
    ) -> tuple[Assessment, np.ndarray | None]:
        """Assess as many of the batch's rows as the window holds, at no query.

        If the threshold adapts, also say which rows that of calibration would pass.
        """
        assessor = self.clf._fitted
        # At random, since a batch may be sorted.
        sample = np.sort(np.random.default_rng(0).permutation(len(kept))[: self.window])
        chosen = np.arange(len(kept)) if self.adapt else sample
        predictions, scores = (
            decided.columns[name][kept[chosen]] for name in ("prediction", "confidence")
        )
        rows = assessor.recall(
            reread(assessor.schema, take_rows(X, chosen)), predictions, scores
        )
        if not self.adapt:
            return rows, None
        passes = ~decided.below
        passes[kept] = self._calibration.passes(rows)
        return rows.take(sample), passes

    def _adapt(self, decided: Decisions) -> None:
        """Give `clf` the threshold for the next batch."""
        if self._adapter and self._stream.rows:
            deployed = self.clf._calibrated
            self._adapter = self._adapter.after(decided, deployed)
            adapted = self._calibration.adapted(self._stream.rows, self._adapter.level)
            self.clf = copy.copy(self.clf)
            self.clf._calibration = adapted

    def _check_outcomes(
        self,
        position: int,
        record: Record,
        decided: Decisions,
        known: np.ndarray,
        *,
        replaces: bool,
    ) -> Report:
        """Note a batch's outcomes, beside or in place of earlier ones, and test them."""
        classes = self.clf.classes_
        if self._adapter:
            decided = decided.against(self._adapter.surely_passes(decided))
        counts = count_outcomes(decided, known)
        if record.outcomes is not None and not replaces:
            counts = merge_outcomes(record.outcomes, counts)
        if record.outcomes is None or not np.array_equal(counts, record.outcomes):
            others = [
                r.outcomes
                for r in self._records
                if r is not record and r.outcomes is not None
            ]
            risk = ERROR * risk_at(self._n_error_checks + 1, self.false_alarm)
            text = error_alarm(
                [*others, counts], self._calibration, self._promises, classes, risk
            )
            record = record._replace(outcomes=counts, error_alarm=text)
            self._records = with_record(self._records, position, record)
            self._n_error_checks += 1
        alarms = [Alarm("error", None, record.error_alarm)] if record.error_alarm else []
        notes = describe_errors(counts[None], classes, self._promises.error)
        if record.rows_key is None:
            notes.append("These decisions were not given to update, so they count as new.")
        return Report(f"Outcomes of batch {record.name or position + 1}", alarms, notes)


def _model_alarms(check: ModelCheck | None) -> list[Alarm]:
    if not (check and check.share):
        return []
    text = (
        f"The model has changed: {check.share:.1%} of the rows kept from fit, half of "
        f"them near the boundary, now get another label. Fit again. {check.advice}"
    )
    return [Alarm("model", None, text.strip())]
