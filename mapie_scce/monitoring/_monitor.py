"""Check, batch by batch, that a classifier's promises still hold.

- A record is what the monitor keeps of one batch. A position is an index into `_records`.
- A record's `rows_key` is a hash of its rows. It is None if only its outcomes have come.
- A digest identifies a fitted classifier. Its terms are its classes, its promises and the
  counts of its calibration rows.
- The window, `_stream`, holds the scores of the recent rows, for a new threshold.
- A profile counts the values of each column in a few bins. A tally has a batch's counts.
- A `Snapshot` is one state of a ledger. A batch in it stands unless it was voided, and its
  `kept` rows are those that were not erased.
- A risk is the probability of a false alarm that a test may spend.
- A classifier's `_fitted` holds what `fit` has learned, with the model and the `schema` of
  the columns. Its `_calibrated` holds the thresholds, and the rows that set them.
"""

import contextlib
import copy
import functools
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import check_scalar

from .._calibration._assessment import ERASED, Assessment
from .._calibration._bands_and_sets import Band
from .._calibration._calibration import Calibration
from .._calibration._shifts import Tolerance, largest_shift
from .._calibration._terms import Terms
from .._evidence._counts import count_batch
from .._evidence._findings import judge
from .._evidence._limits import error_series
from .._evidence._rises import RISK_OF_RISE, risk_at
from .._evidence_text import TRUSTED, describe_errors, describe_overruled, show_limit
from .._imitation._domain import positions_of
from .._imitation._replay import ModelCheck
from .._imitation._text import Encoder
from .._saving._saved import Saved
from .._table._containers import take_rows
from .._table._encoded import Encoded
from .._table._plain import in_container
from .._table._profile import Profile
from .._utils._checks import check_share
from .._utils._dates import date_in, now
from .._utils._rendering import deliver
from .._utils._types import BatchName, ColumnNames, FilePath, Model, PageDetails, Table
from ..ledger._batches import StoredBatch, each
from ..ledger._counting import count_stored
from ..ledger._erasing import erased_since_fit
from ..ledger._ledger import Ledger, Snapshot
from ..models._query import is_detached
from ..selective._base import BaseSelectiveClassifier
from ._decisions import Decisions
from ._history import (
    NO_OUTCOMES,
    Record,
    by_date,
    new_shifts,
    notes_on,
    tabulate,
    with_error_alarms,
    with_fuller_counts,
    with_new_normal,
)
from ._matching import Register, find_gone, find_history, position_of, source_of
from ._refitting import gather_rows, outcomes_taken_back, voided_since_fit, why_not_refit
from ._report import Alarm, Report, join_reports
from ._stream import (
    SHARE_OF_ERROR,
    Stream,
    Tally,
    find_alarms,
    key_of_rows,
    model_alarms,
    reread,
    sample_of,
    tally_of,
)

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase

# How far one batch's miss of the target moves the level of an adapting threshold. Over T
# batches of any rows, the mean miss is at most (max(target, 1 - target) + step) / (step T).
_STEP = 0.3


class Monitor(Saved):
    """Watch a deployed classifier: its model, its columns, its review rate and its error.

    It can be saved between nights. Of a batch it keeps counts and scores, and no rows.

    Parameters
    ----------
    clf : selective classifier
        Fitted and calibrated. A copy is kept as `clf`. If you calibrate or fit again, call
        `switch_to`.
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
        Your own limit on the error of the answers, those forced by `capacity` too. Where
        some predictions never get an outcome, each of the others is held to it. By default
        the limit is `clf.error_bound()`, which refits can raise only a little: see
        `switch_to`.
    ignore : list of column names, default=None
        Columns never to raise an alarm on, such as dates and running numbers.
    min_shift : float in [0, 1], default=0.0
        The least gap between a column's shares, then and now, that is worth an alarm. With
        0.1, a category must go from 30% of the rows to 40% or to 20%.
    trust_verdicts : bool, default=False
        Let a reviewer's verdict stand in for a missing outcome, as where reviewers define
        the truth. By default verdicts only give `overruled`, and no error.

    See Also
    --------
    ConformalSelectiveClassifier : Makes the promises.
    mapie_scce.display.audit_report : Checks them once, on labelled rows.

    Notes
    -----
    `sync`, `update`, `record_outcomes` and `refit` each return a report, which prints as
    text. Its `ok` says that there is no alarm. Each of its `alarms` has a `kind`, a `text`
    and a `column`, which is None for other kinds than "column". Its `notes` say what was
    measured, and what could not be.

    The error is held to the first of these limits that exists:

    - Your `max_error`.
    - The classifier's certificate, or its `error_bound()` unless that is over a quarter
      above the first level. A bound needs the outcome of every calibration row. Each
      predicted class then has its own too. For `SetSizeClassifier` it is the promised share
      of wrong answers, divided by the coverage. No bound covers rows that were answered
      only for lack of `capacity`.
    - The first level: the first classifier's bound, or else the error on the first 200 or
      more outcomes, with a margin of at least a quarter.
    - The error of guessing.

    The error is measured if all outcomes are known, and estimated if those of the spot
    checks are. Otherwise it is bounded, with unknown outcomes counted first as right and
    then as wrong. A range of over 25 points reads "cannot be known". A class whose outcomes
    are all known is measured by itself. With late outcomes, a figure is also given up to
    the last month that has four fifths of them. `overruled`, the share of the spot checks
    that reviewers changed, is held to that of the first batches.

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

    # No attribute is altered in place, so a shallow copy keeps the whole state.
    _watched: tuple[Terms, ...] = ()  # of each classifier so far
    _records: tuple[Record, ...] = ()  # in the order in which they came
    _stream: Stream
    _level: float  # the quantile of the window that `adapt` takes next
    _switched_at: str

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
        trust_verdicts: bool = False,
    ) -> None:
        check_share(false_alarm, "false_alarm")
        check_scalar(min_shift, "min_shift", Real, min_val=0, max_val=1)
        check_scalar(window, "window", Integral, min_val=1)
        check_scalar(trust_verdicts, "trust_verdicts", (bool, np.bool_))
        if max_error is not None:
            check_share(max_error, "max_error")
        self.false_alarm = false_alarm
        self.window = window
        self.adapt = adapt
        self.max_error = max_error
        self.min_shift = min_shift
        self.trust_verdicts = trust_verdicts
        self._marks: dict[str, str] = {}  # how far each ledger has been read
        self._voided: dict[str, list[str]] = {}  # by ledger, a sentence per voided batch
        self.switch_to(clf)
        schema = clf._fitted.schema  # the columns of fit
        ignored_positions = positions_of(schema, ignore, parameter="ignore")
        self.ignore = [schema.names[j] for j in ignored_positions]

    def switch_to(self, clf: Model) -> "Monitor":
        """Watch another classifier from the next batch on. The history goes on.

        Earlier batches are still judged by what their own classifier promised. The limit on
        the error never rises by itself. If the new one has no bound, or one that is over a
        quarter higher than the first, it is held to the first, until you set `max_error`.
        If the latest batches have a column alarm, a new classifier takes them as normal.

        Parameters
        ----------
        clf : selective classifier
            Fitted and calibrated. Its columns and classes may be new.

        Returns
        -------
        self

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> monitor = ms.Monitor(clf.fit(X))
        >>> monitor.switch_to(clf.with_coverage(0.8)).clf.coverage
        0.8
        """
        _check_classifier(clf)
        terms = clf._terms
        review_rate = terms.promises.review_rate
        # A `Band` rejects a range of scores, and so has no single threshold to adapt.
        if self.adapt and (review_rate is None or isinstance(clf._calibrated, Band)):
            raise ValueError(
                "adapt=True keeps a threshold to a target coverage, and "
                f"{type(clf).__name__} has none. Use ConformalSelectiveClassifier, or "
                "leave adapt out."
            )
        if not self._watched or self._watched[-1].digest != terms.digest:
            is_rollback = any(old.digest == terms.digest for old in self._watched)
            # Only a classifier that was never watched makes shifted columns the new normal.
            if not is_rollback:
                self._records = with_new_normal(self._records)
            self._watched += (terms,)
            self.clf = copy.copy(clf)
            self._stream = Stream(self.window)
            self._level = review_rate or 0.0
            self._switched_at = now()
        return self

    @property
    def history(self) -> pd.DataFrame:
        """One row per batch, as they came, with NaN for what was not measurable.

        `review_rate` is the share sent to review, and `below_threshold` that share without
        a capacity. `model_changed` is `check_model`. `largest_shift` is the largest gap in
        any column's shares. `error` is among the answers, and `error[label]` among those of
        a class, each with the `_low` and `_high` end of a range that holds it
        with 95% confidence, whichever outcomes are missing. `overruled`, with
        such ends too, is the share of the spot checks that reviewers changed.
        `expected_error` is the answers' mean `error_probability`. `classifier` is the
        digest of the one that decided the batch. `alarms` lists their kinds.
        """
        return tabulate(self._with_error_alarms(), self._watched[-1].classes)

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

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> monitor = ms.Monitor(clf.fit(X))
        >>> monitor.update(X, clf.decide(X)).ok
        True
        """
        decided = Decisions.read(decisions, self.clf.classes_)
        schema = self.clf._fitted.schema  # the columns of fit
        X = schema.align(X, owner=type(self).__name__)
        decided.check_against(X)
        check_model = functools.cache(self._check_model)  # once for all of the batches
        batches = decided.by_batch()
        reports = []
        with self._all_or_nothing():
            for indices, batch in batches:
                rows = X if len(batches) == 1 else take_rows(X, indices)
                terms = self._terms_by(self.clf._calibrated.digest)
                record = self._record_of(batch, y=None, terms=terms)
                # The columns can be tested only if calibration has left a profile of them.
                sample = sample_of(rows, schema) if self._profile else None
                record = record._replace(rows_key=key_of_rows(sample, len(batch)))
                position = position_of(self._records, record)
                report = self._take_in(position, record, batch, check_model, rows, sample)
                report.notes.append(NO_OUTCOMES)
                reports.append(report)
        return join_reports(reports, f"{len(reports)} batches")

    def record_outcomes(self, decisions: Table, y: ArrayLike) -> Report:
        """Take the true labels of earlier batches, and check the error of their answers.

        Parameters
        ----------
        decisions : DataFrame
            That batch's whole table of decisions. With a `batch` column, it may hold many.
            Without one, it must be exactly the table that `update` got. Reviewers' verdicts
            go in a `verdict` column, as in `ledger.to_frame()`. A row that has one takes
            its outcome only from an `outcome` column, whatever `y` holds.
        y : array-like
            One outcome per row, with None or NaN where it is unknown. When more arrive,
            call again with all that are known: none is counted twice.

        Returns
        -------
        report
            As for `update`.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> monitor = ms.Monitor(clf.fit(X))
        >>> report = monitor.update(X, clf.decide(X))
        >>> monitor.record_outcomes(clf.decide(X), X["age"] > 50).ok
        True
        """
        decided = Decisions.read(decisions, self.clf.classes_)
        batches = decided.by_batch()
        known_classes = list(
            dict.fromkeys(k for terms in self._watched for k in terms.classes)
        )
        # For several batches, y is aligned once, to the whole table. For a single one it
        # is aligned below, with the help of `order_key`: a hash of the index that the batch
        # had at `update`. The value 0 stands for no such hash.
        all_labels = (
            decided.read_labels(y, order_key=0, known=known_classes)
            if len(batches) > 1
            else None
        )
        positions = []
        with self._all_or_nothing():
            for indices, batch in batches:
                position, record = self._find(batch)
                batch_labels = (
                    batch.read_labels(y, record.order_key, known_classes)
                    if all_labels is None
                    else all_labels[indices]
                )
                new_record = self._record_of(batch, batch_labels, record.counted.terms)
                # Of the old and the new counts, keep those that know more outcomes.
                merged = with_fuller_counts(record.counted, new_record.counted)
                self._put(position, record._replace(counted=merged))
                positions.append(position)
            reports = self._test_errors(positions)
        if len(batches) > 1:
            heading = f"Outcomes of {len(batches)} batches"
            return join_reports(reports, heading, self._notes_on_errors())

        # There was one batch, so `position` and `record` are its own.
        notes = self._notes_on_errors(position)
        if record.rows_key is None:
            notes.append("These decisions were not given to update, so they count as new.")
        alarms = [alarm for report in reports for alarm in report.alarms]
        if any(report.heading != self._heading(position) for report in reports):
            # These outcomes raised an alarm at another batch, so name each alarm's batch.
            alarms = join_reports(reports, heading="", notes=notes).alarms
        return Report(self._heading(position), alarms, notes)

    def sync(self, ledger: Ledger) -> Report:
        """Check the batches, verdicts and outcomes that are new in a ledger.

        Each batch is judged by the terms of the classifier that decided it. But only `clf`
        can check a batch's model and columns. So any other classifier's new batch raises an
        alarm of the kind "unchecked", unless the first `sync` finds that it had retired
        before `clf` began. So does a batch that cannot be read, one that has vanished from
        the ledger, and a ledger with no batch. A voided batch leaves the history.

        The scores of forgotten people leave the window. While `clf` may have been fitted on
        their rows, an alarm of the kind "erasure" asks for a refit. While it has learned
        from a batch that is now voided, so does one of the kind "void".

        Parameters
        ----------
        ledger : Ledger
            The record of the batches.

        Returns
        -------
        report
            As for `update`, for all of them together.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> from tempfile import mkdtemp
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.fit(X).triage(X, batch="2027-03-03"), model="v7")
        >>> ms.Monitor(clf).sync(ledger).ok
        True
        """
        return self._sync(ledger, functools.cache(self._check_model))

    def refit(
        self,
        ledger: Ledger,
        X: Table = None,
        y: ArrayLike | None = None,
        *,
        clf: Model = None,
        since: BatchName | None = None,
        force: bool = False,
    ) -> Report:
        """Fit a new classifier on the ledger's rows and earlier ones, and switch to it.

        It declines, at no query, if the new classifier would know fewer outcomes than the
        one in use, other than those that were erased or voided. It also declines if it
        would learn from a batch with a column alarm, until you void that batch or take it
        as the new normal. Otherwise it first calls `sync`.

        Verdicts train the confidence. In calibration they count as unknown outcomes, unless
        the monitor has `trust_verdicts`. A rule that sets its threshold by true labels gets
        only the batches whose outcomes are all known.

        Parameters
        ----------
        ledger : Ledger
            The record of the batches. Voided ones are left out.
        X : table, default=None
            Rows from before the ledger, such as those of the first fit. The new classifier
            gets their columns, or else those of the classifier that it is cloned from.
        y : array-like, default=None
            Their true labels, with None or NaN where unknown.
        clf : selective classifier, default=None
            The one to clone and fit. By default, the one in use.
        since : str, date or timestamp, default=None
            The first date, or the name of the first batch, to learn from.
        force : bool, default=False
            Do not decline, and take every batch that is learned from as normal.

        Returns
        -------
        report
            It says whether the monitor has switched. If it has declined, `ok` is False, and
            alarms of the kind "refit" say why. Otherwise it has any alarms of that `sync`.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> y = X["age"] > 55
        >>> monitor = ms.Monitor(clf.set_params(break_ties=True).fit(X, y))
        >>> from tempfile import mkdtemp
        >>> ledger = ms.Ledger(f"{mkdtemp()}/example.db")
        >>> ledger.record(X, clf.triage(X, batch="2027-03-03"))
        >>> monitor.refit(ledger).ok  # the ledger has no outcome yet
        False
        >>> monitor.refit(ledger, X, y).ok
        True
        """
        template = self.clf if clf is None else _check_classifier(clf)
        # Sync a copy, without asking the model, to learn of any new column alarms. This
        # monitor is then unchanged if the refit is declined.
        synced_copy = copy.copy(self)
        synced_copy._sync(ledger, check_model=lambda: None)
        # Only a fitted classifier has an `_assessor`, and with it a schema of the columns.
        schema_source = template if hasattr(template, "_assessor") else self.clf
        with ledger._snapshot(marks={}) as snapshot:
            data = gather_rows(
                snapshot,
                X,
                y,
                schema_source._fitted.schema,
                since,
                trust_verdicts=self.trust_verdicts,
                needs_every_label=template._needs_labels,  # to set its threshold
            )
            voided_batches = voided_since_fit(
                snapshot, self.clf, self._digests, self._switched_at
            )
            # As many outcomes as the one in use was fitted on, less those that are gone.
            n_taken_back = outcomes_taken_back(snapshot, voided_batches)
            n_needed = self.clf._known_outcomes - n_taken_back
        if data is None:
            return _declined(
                ["There is no batch with the outcomes that it needs, and no X."]
            )
        if not force:
            reasons = why_not_refit(data, template, n_needed, synced_copy._records)
            if reasons:
                return _declined(reasons)

        new_clf = clone(template).fit(data.X, data.y)
        with self._all_or_nothing():
            sync_report = self.sync(ledger)
            self.switch_to(new_clf)
            learned_names = set(data.batches)
            self._records = tuple(
                record._replace(is_new_normal=True)
                if record.name in learned_names
                else record
                for record in self._records
            )
        n_verdicts = data.y.notna().sum() - data.n_outcomes
        note = (
            f"It has learned from {len(data.y):,} rows. Of those, {data.n_outcomes:,} have "
            f"an outcome, and {n_verdicts:,} have only a verdict."
        )
        # These two kinds ask for a refit, which has just been made.
        alarms = [a for a in sync_report.alarms if a.kind not in ("erasure", "void")]
        return Report(f"Switched to the classifier {new_clf.digest_}", alarms, [note])

    def _sync(self, ledger: Ledger, check_model: Callable[[], ModelCheck | None]) -> Report:
        """Do the work of `sync`. `refit` passes a `check_model` that makes no query."""
        if not isinstance(ledger, Ledger):
            raise TypeError(f"Pass a Ledger, as in ms.Ledger(path); got {ledger!r}.")
        with self._all_or_nothing(), ledger._snapshot(self._marks) as snapshot:
            reports = self._drop_gone(snapshot)
            n_gone = len(reports)
            positions, new_batch_reports = self._read_news(snapshot, check_model)
            reports += new_batch_reports
            reports += self._test_errors(positions)
            reports += self._follow_erasures(snapshot, positions)
            reports += self._follow_voids(snapshot)
            # Note how far this ledger has been read, for the next sync.
            self._marks = self._marks | {snapshot.identity: snapshot.mark}
        if not snapshot.batches:
            text = "It holds no batch, so nothing was checked. Check its path."
            reports.append(Report(repr(ledger), [Alarm("unchecked", None, text)], []))
        count = n_gone + len(positions)
        heading = f"Checked {count} new or changed {'batch' if count == 1 else 'batches'}"
        return join_reports(reports, heading, self._notes_on_errors())

    def recalibrated(self) -> Any:
        """Return a copy of the classifier, with a threshold from the window, at no query.

        The window drops its older rows when the review rate or the predictions begin to
        alarm, and when a column is back to normal. The copy has no `error_bound`, since
        the window has no labels. After `switch_to` it, the window's columns and predictions
        count as normal.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> monitor = ms.Monitor(clf.fit(X))
        >>> report = monitor.update(X, clf.decide(X))
        >>> len(monitor.recalibrated().calibration_scores_)
        100
        """
        if self._stream.rows is None:
            raise ValueError("The monitor has seen no rows yet. Call update first.")
        calibration = self._calibration
        rows = self._stream.rows
        # A confidence may add columns of its own to the decisions. Those of an empty batch
        # are taken from the calibration rows. The window lacks them, so add them as NaN.
        columns = {name: np.full(len(rows), np.nan) for name in calibration.rows.columns}
        profile = self._stream.profile(calibration.profile)
        new_calibration_rows = replace(rows, columns=columns)
        return self.clf._calibrated_on(new_calibration_rows, profile)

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

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> monitor = ms.Monitor(clf.fit(X))
        >>> detached = monitor.with_model(None)  # ready to be saved
        >>> detached.with_model(lambda X: X["age"] > 50).clf.check_model()
        0.0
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

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> monitor = ms.Monitor(clf.fit(X))
        >>> report = monitor.update(X, clf.decide(X))
        >>> figure = monitor.plot()
        """
        from ._figure import draw

        return draw(self._history_with_aims(), fig)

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

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> clf = ms.ConformalSelectiveClassifier(lambda X: X["age"] > 50, random_state=0)
        >>> monitor = ms.Monitor(clf.fit(X))
        >>> report = monitor.update(X, clf.decide(X))
        >>> "Ages" in monitor.to_html(title="Ages")
        True
        """
        from ._page import render_history

        records = self._by_date()
        batches = [record.counted for record in records]
        page = render_history(
            history=self._history_with_aims(),
            records=records,
            judgement=judge(batches, self.max_error) if batches else None,
            terms=self._watched[-1],
            error_notes=self._notes_on_errors(),
            left_out=self._void_sentences,
            false_alarm=self.false_alarm,
            title=title,
            details=details,
        )
        return deliver(page, path)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a saved monitor, and complete one from a release that had no terms."""
        super().__setstate__(state)
        # Loading such an old file leaves the arguments of `_take_up_terms` under this key.
        old_fields = vars(self).pop("_before_terms", None)
        if old_fields:
            self._take_up_terms(**old_fields)

    def _take_up_terms(
        self, error_bound: float | None, first_cutoffs: dict[str, Any] | None
    ) -> None:
        """Give terms to a monitor from a release that saved none, and to its records.

        `error_bound` is the bound that the monitor had, which it keeps. `first_cutoffs` are
        the thresholds from before any adapting, or None.
        """
        calibration = self.clf._calibration
        if first_cutoffs and calibration.is_adapted:
            # `earlier` has pairs of a batch's name and the thresholds that decided it. The
            # unadapted thresholds are kept under the name "".
            unadapted = ("", first_cutoffs)
            self._deploy(replace(calibration, earlier=(unadapted,)))
        terms = self.clf._terms
        if error_bound is not None and terms.promises.error is not None:
            terms = terms._replace(promises=terms.promises._replace(error=error_bound))
        self._watched = (terms,)
        self._records = tuple(
            record._replace(counted=record.counted._replace(terms=terms))
            for record in self._records
        )

    def __repr__(self) -> str:
        return f"Monitor({type(self.clf).__name__}, {len(self._records)} batches)"

    # Taking in a batch.

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Put the state back if anything fails."""
        before = self.__dict__.copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    @property
    def _calibration(self) -> Calibration:
        """The calibration as it was before any adapting, which the alarms compare with."""
        # A calibration keeps its unadapted thresholds under the batch name "".
        return self.clf._calibrated.for_batch("")

    @property
    def _profile(self) -> Profile | None:
        return self.clf._calibrated.profile

    @property
    def _digests(self) -> set[str]:
        """The digests under which `clf` may have decided a batch.

        There are two if `with_model` has attached a model that answers differently.
        """
        return {self._watched[-1].digest, self.clf._calibrated.digest}

    @property
    def _tolerance(self) -> Tolerance:
        """The columns, by position, and the small shifts that are to raise no alarm."""
        names = self.clf._fitted.schema.names
        ignored = [j for j, name in enumerate(names) if name in self.ignore]
        return Tolerance(np.array(ignored, int), self.min_shift)

    def _terms_by(self, digest: str) -> Terms:
        """Return the terms of the classifier with this digest.

        One that was never watched gets terms with no rule, and with the current classes.
        """
        if digest in self._digests:
            return self._watched[-1]._replace(digest=digest)
        watched = (terms for terms in self._watched if terms.digest == digest)
        return next(watched, Terms(digest, self._watched[-1].classes))

    def _check_model(self) -> ModelCheck | None:
        """Ask the model again about the rows kept from fit, and compare its labels.

        Return None if the model is detached, or if no rows were kept.
        """
        assessor = self.clf._fitted
        return None if is_detached(assessor.model) else assessor.check_model()

    def _record_of(self, decided: Decisions, y: np.ndarray | None, terms: Terms) -> Record:
        """Return the record of decisions that the user passed in, with no ledger."""
        counted = count_batch(
            decided.columns,
            y,
            terms,
            name=decided.name,
            date=date_in(decided.name) or now(),
            trust_verdicts=self.trust_verdicts,
        )
        return Record.of(decided.of_classes(terms.classes), counted)

    def _find(self, decided: Decisions) -> tuple[int, Record]:
        """Return the position and the record of decisions that come without their rows.

        A named batch that is new gets a fresh record, and the position after the last.
        """
        # The decisions may name their classifier. Otherwise assume the one in use.
        digests = decided.columns.get("classifier", np.zeros(0))
        digest = digests[0] if len(digests) else self.clf._calibrated.digest
        terms = self._terms_by(digest)
        if not decided.name:
            # An unnamed batch is found by its hash, which depends on the classes. So take
            # the terms of the latest classifier whose classes give a known hash.
            known_hashes = {record.key for record in self._records}
            for candidate in self._watched:
                if decided.of_classes(candidate.classes).key in known_hashes:
                    terms = candidate  # a later match replaces an earlier one
        record = self._record_of(decided, y=None, terms=terms)
        position = position_of(self._records, record)
        if position < len(self._records):
            return position, self._records[position]
        return position, record

    def _put(self, position: int, record: Record) -> None:
        """Replace the record at this position, or append it if that is past the last."""
        self._records = (*self._records[:position], record, *self._records[position + 1 :])

    def _take_in(
        self,
        position: int,
        record: Record,
        decided: Decisions,
        check_model: Callable[[], ModelCheck | None],
        X: Table | None,
        sample: Encoded | None,
        kept: np.ndarray | None = None,
    ) -> Report:
        """Check a batch's model, columns, review rate and predictions, and report on them.

        Also store its record at `position`, add its scores to the window, and adapt the
        threshold if that is asked for. A batch that came before is checked again, but is
        not added to the window, and its record is replaced only for a new kind of alarm.

        `kept` lists the positions in `decided` of the rows that X holds, by default all.
        `sample` has some rows of X, encoded for the tests of the columns. If X is None,
        only the decisions can be checked.
        """
        earlier = self._records[position] if position < len(self._records) else None
        # An earlier record with no `rows_key` came only with outcomes, and was not checked.
        is_repeat = earlier is not None and earlier.rows_key is not None
        terms = record.counted.terms
        kept = np.arange(len(decided)) if kept is None else kept
        as_deployed = decided  # `_adapt` needs these, and `decided` may be replaced below
        assessed = None  # the rows' scores, for the window
        if X is not None and len(kept):
            assessed, passes = self._recall(X, decided, kept)
            # The alarms go by the calibrated threshold, even where it has been adapted.
            if passes is not None:
                decided = decided.against(passes)
        profile = self._profile if sample else None
        tally = tally_of(decided, sample, profile)
        risk = risk_at(position + 1, self.false_alarm)  # this batch's part of `false_alarm`
        model_result = None if X is None else check_model()
        alarms = model_alarms(model_result, risk)
        # Without the rows, the decisions can be compared with calibration only if its
        # counts are known, as they are for terms with a rule, and its threshold made them.
        is_comparable = len(decided) > 0 and (
            assessed or (terms.rule and not terms.was_adapted(decided.columns))
        )
        if is_comparable:
            # A new batch is also tested together with the small batches before it.
            pooled = self._stream.pooled(tally) if assessed and not is_repeat else tally
            alarms += find_alarms(
                tally, pooled, sample, profile, terms, risk, self._tolerance
            )
        shift = largest_shift(profile, tally.cells, self._tolerance) if profile else np.nan
        record = record.with_alarms(alarms)._replace(
            n_below=tally.n_below,
            model_changed=model_result.share if model_result else np.nan,
            largest_shift=shift,
        )
        if earlier and not record.source:
            # With no `source` in a ledger, the batch has come through `update`, which
            # brings no outcomes. So it keeps those that it already has.
            record = record._replace(
                counted=earlier.counted,
                source=earlier.source,
                error_alarm=earlier.error_alarm,
            )
        if assessed and not is_repeat:
            self._add_to_window(record, assessed, tally, sample, alarms, risk)
            if self.adapt:
                self._adapt(as_deployed)
        has_new_kind = earlier is None or bool(set(record.kinds) - set(earlier.kinds))
        if not is_repeat or has_new_kind:
            self._put(position, record)
        notes = [] if X is None else notes_on(record, self.adapt)
        if is_repeat:
            notes.insert(0, "This batch was given before, and is not counted again.")
        return Report(
            f"Batch {record.name or position + 1}, {record.n_rows:,} rows", alarms, notes
        )

    def _add_to_window(
        self,
        record: Record,
        rows: Assessment,
        tally: Tally,
        sample: Encoded | None,
        alarms: list[Alarm],
        risk: float,
    ) -> None:
        """Add a batch's scores to the window, after dropping what no longer fits.

        The window starts anew at a new alarm on the review rate or the predictions, and
        when a faulty column is back to normal. At a new alarm on a column alone, only its
        counts of the columns start anew.
        """
        stream = self._stream
        n_in_window = len(stream.rows or ())
        # The kinds of this batch's alarms that the batches in the window did not have.
        new_kinds = new_shifts(record, self._records, window=n_in_window)
        decisions_have_shifted = bool(new_kinds - {"column"})
        if decisions_have_shifted or stream.holds_mended_fault(
            self._profile, tally, sample, alarms, risk, self._tolerance
        ):
            # The pool, which counts the latest small batches for the alarms, goes on.
            stream = Stream(self.window, pool=stream.pool)
        elif new_kinds:  # the earlier scores still fit
            stream = replace(stream, cells=None)
        self._stream = stream.after(rows, tally, alarms)

    def _recall(
        self, X: Table, decided: Decisions, kept: np.ndarray
    ) -> tuple[Assessment, np.ndarray | None]:
        """Rebuild the assessment of a batch's rows from its decisions, at no query.

        An assessment has each row's prediction, score and whatever else a threshold needs.
        X holds the rows at the positions `kept` of `decided`. Return the assessment of at
        most `window` of them, and a second value that is None unless the threshold adapts.
        It is then a mask over all decisions, of those that the calibrated threshold passes.
        """
        fitted = self.clf._fitted
        # The window's rows are drawn at random, since a batch may be sorted.
        shuffled = np.random.default_rng(0).permutation(len(kept))
        for_window = np.sort(shuffled[: self.window])
        # With `adapt`, the mask needs every row assessed, and not only the window's.
        indices_in_X = np.arange(len(kept)) if self.adapt else for_window
        indices_in_decided = kept[indices_in_X]
        predictions = decided.columns["prediction"][indices_in_decided]
        scores = decided.columns["confidence"][indices_in_decided]
        rows = reread(fitted.schema, take_rows(X, indices_in_X))
        assessed = fitted.recall(rows, predictions, scores)
        if not self.adapt:
            return assessed, None
        # An erased row cannot be assessed, so it keeps the result of its own decision.
        passes = ~decided.below
        passes[kept] = self._calibration.passes(assessed)
        return assessed.take(for_window), passes

    def _adapt(self, decided: Decisions) -> None:
        """Give `clf` the threshold for the next batch.

        The threshold is the quantile `_level` of the window's scores. That level falls if
        this batch had more rows below the threshold than its target, and rises if it had
        fewer.
        """
        deployed = self.clf._calibrated
        # `fallback` is the cutoff for the rows whose group has none of its own.
        current_thresholds = [deployed.fallback.score, *deployed.group_thresholds.values()]
        has_threshold = decided.columns["cause"] != ERASED
        used_thresholds = np.unique(decided.columns["threshold"][has_threshold])
        matches = np.isclose(used_thresholds[:, None], current_thresholds, atol=0)
        is_current = matches.any(axis=1)  # for each threshold that was used
        # A batch that other thresholds decided says nothing about the current level.
        if is_current.all():
            target = self._calibration.stated.review_rate or 0
            share_below = float(decided.below.mean())
            self._level += _STEP * (target - share_below)
        if self._stream.rows:
            self._deploy(deployed.adapted(self._stream.rows, self._level, decided.name))

    def _deploy(self, calibration: Calibration) -> None:
        """Give `clf` this calibration, on a copy, since other monitors may share `clf`."""
        self.clf = copy.copy(self.clf)
        self.clf._calibration = calibration

    # Following a ledger.

    def _drop_gone(self, ledger: Snapshot) -> list[Report]:
        """Remove the batches that the ledger has voided or lost, and report on each.

        A voided batch is reported only once. A lost one, which the ledger lacks altogether,
        raises an alarm.
        """
        # A batch's `void` is a sentence on when and why it was voided, or "" if it stands.
        voided_batches = [batch for batch in ledger.batches if batch.void]
        # `_voided` stores the sentences of earlier syncs by ledger, and `_void_sentences`
        # reads them as one list. So read that before storing this ledger's sentences.
        reported_sentences = set(self._void_sentences)
        current_sentences = [batch.void for batch in voided_batches]
        self._voided = self._voided | {ledger.identity: current_sentences}
        newly_voided_names = {
            batch.name for batch in voided_batches if batch.void not in reported_sentences
        }
        gone = find_gone(self._records, ledger, newly_voided_names)
        reports = [
            Report(f"Batch {name}", [], ["It is voided, and no longer counts."])
            for name in sorted(newly_voided_names)
        ]
        lost_text = (
            "The ledger no longer has it, so it leaves the history. If the ledger was "
            "restored from a backup, record that batch again."
        )
        for position in gone.lost_positions:
            heading = f"Batch {self._records[position].name}"
            reports.append(Report(heading, [Alarm("unchecked", None, lost_text)], []))
        self._remove_records({*gone.voided_positions, *gone.lost_positions})
        return reports

    def _remove_records(self, positions: set[int]) -> None:
        """Remove the records at these positions.

        If the window may hold rows of their batches, empty it. Also undo any adapting of
        the threshold then, since an adapted threshold is taken from the window's scores.
        """
        if not positions:
            return
        later_records = self._records[max(positions) + 1 :]
        n_later_rows = sum(record.n_rows for record in later_records)
        self._records = tuple(
            record
            for position, record in enumerate(self._records)
            if position not in positions
        )
        # Unless the later batches fill the window, it reaches back into a removed one.
        if n_later_rows < len(self._stream.rows or ()):
            self._stream = Stream(self.window)
            self._level = self._watched[-1].promises.review_rate or 0.0
            # `clf` may have adapted thresholds. The monitor's `_calibration` never has.
            unadapted_calibration = self._calibration
            self._deploy(unadapted_calibration)

    def _read_news(
        self, ledger: Snapshot, check_model: Callable[[], ModelCheck | None]
    ) -> tuple[list[int], list[Report]]:
        """Check the ledger's new batches, and count the changed ones again.

        Return the positions of the records of both, and a report on each new batch.
        """
        standing = [batch for batch in ledger.batches if not batch.void]
        # Only the first sync excuses the batches of earlier classifiers from an alarm.
        is_first_sync = not self._marks
        retired_digests = find_history(standing, self._digests) if is_first_sync else set()
        register = Register(self._records)
        positions = []
        reports = []
        for batch in each(b for b in standing if not register.is_up_to_date(b, ledger)):
            # Terms with no rule are only a digest and classes, as in the oldest ledgers.
            # The monitor has the full terms if it has watched that classifier.
            terms = batch.terms
            if not terms.rule:
                watched_terms = self._terms_by(terms.digest)
                if watched_terms.rule:
                    terms = watched_terms
            table = batch.decisions()
            decided = Decisions.read(table, np.array(terms.classes, object))
            counted = count_stored(
                batch, table, terms, trust_verdicts=self.trust_verdicts, by_group=False
            )
            source = source_of(batch, ledger.identity)
            record = Record.of(decided, counted)._replace(source=source)
            position = register.position_of(batch, record)
            if position is not None and self._records[position].rows_key is not None:
                # It was checked before, so only its counts need renewing.
                renewed = self._records[position]._replace(counted=counted, source=source)
                self._put(position, renewed)
            else:
                position = len(self._records) if position is None else position
                reports.append(
                    self._take_stored(
                        position, record, batch, decided, check_model, retired_digests
                    )
                )
            positions.append(position)
        return positions, reports

    def _take_stored(
        self,
        position: int,
        record: Record,
        batch: StoredBatch,
        decided: Decisions,
        check_model: Callable[[], ModelCheck | None],
        retired_digests: set[str],
    ) -> Report:
        """Pass a ledger's batch to `_take_in`, with its rows if `clf` can read them.

        If another classifier decided it, or its rows cannot be read, its record gets an
        "unchecked" alarm. So does the report, unless that classifier's digest is in
        `retired_digests`.
        """
        digest = batch.record.classifier
        schema = self.clf._fitted.schema
        X = None
        sample = None
        # Why the rows go unchecked, should X stay None.
        problem = "another classifier decided it. Call switch_to whenever you deploy one."
        if digest in self._digests:
            # The stored rows, in the type of table in which the user had passed them.
            given = in_container(batch.rows(), batch.layout["rows"])
            try:
                X = reread(schema, schema.select(given))  # only the columns of fit
            except (TypeError, ValueError) as error:  # only the user's table is read here
                problem = f"its rows cannot be read. {error}"
            else:
                sample = sample_of(X, schema) if self._profile else None
        record = record._replace(rows_key=key_of_rows(sample, len(decided)))
        report = self._take_in(
            position, record, decided, check_model, X, sample, batch.kept
        )
        if X is not None:
            return report
        alarm = Alarm(
            "unchecked", None, f"Its model and columns were not checked, since {problem}"
        )
        all_alarms = [*report.alarms, alarm]
        self._put(position, self._records[position].with_alarms(all_alarms))
        if digest in retired_digests:
            return replace(
                report,
                notes=["It is from before this classifier, so its rows were not checked."],
            )
        return replace(report, alarms=all_alarms)

    def _follow_erasures(
        self, ledger: Snapshot, changed_positions: Collection[int]
    ) -> list[Report]:
        """Drop the scores that the ledger has erased, and ask for a refit if one is due.

        `changed_positions` are those of the records that this sync has added or changed.
        """
        window = self._stream.rows
        changed_names = {self._records[position].name for position in changed_positions}
        changed_batches = each(
            batch for batch in ledger.batches if batch.name in changed_names
        )
        # A batch has erased rows if fewer are `kept` than it has `ids`.
        if window and any(len(batch.kept) < len(batch.ids) for batch in changed_batches):
            # The window holds no IDs, so the erased rows cannot be looked up in it. Keep
            # instead only the scores that the ledger's latest batches still have.
            is_in_ledger = np.zeros(len(window), dtype=bool)
            n_read = 0
            for batch in each(ledger.batches[::-1]):
                if (
                    n_read < self.window
                    and batch.record.classifier in self._digests
                    and not batch.void
                ):
                    stored_scores = batch.decisions()["confidence"]
                    is_in_ledger |= np.isin(window.confidence, stored_scores)
                    n_read += len(batch.kept)
            remaining = window.take(is_in_ledger) if is_in_ledger.any() else None
            self._stream = replace(self._stream, rows=remaining)
        if not erased_since_fit(ledger.connection, self._digests, self._switched_at):
            return []
        text = (
            "It may hold values of people who were forgotten after it was fitted. Call "
            "refit. Then delete the files of the old classifier, unless you must reproduce "
            "its decisions."
        )
        return [Report("The classifier in use", [Alarm("erasure", None, text)], [])]

    def _follow_voids(self, ledger: Snapshot) -> list[Report]:
        """Ask for a refit while the classifier has learned from a voided batch."""
        voided_batches = voided_since_fit(
            ledger, self.clf, self._digests, self._switched_at
        )
        if not voided_batches:
            return []
        names = ", ".join(batch.name for batch in voided_batches)
        text = f"It has learned from batch {names}, which is now voided. Call refit."
        return [Report("The classifier in use", [Alarm("void", None, text)], [])]

    @property
    def _void_sentences(self) -> list[str]:
        """One sentence for each voided batch, over all ledgers that were read."""
        by_ledger = self._voided.values()
        return list(dict.fromkeys(text for sentences in by_ledger for text in sentences))

    # The error.

    def _with_error_alarms(self) -> tuple[Record, ...]:
        """Return the records with their error tested anew. The monitor is not changed."""
        # The error gets its share of `false_alarm`. But it gets no more than the audit's
        # risk, `RISK_OF_RISE`, so that the audit also finds each rise that alarms here.
        risk = min(SHARE_OF_ERROR * self.false_alarm, RISK_OF_RISE)
        return with_error_alarms(self._records, self.max_error, risk)

    def _test_errors(self, positions: Collection[int]) -> list[Report]:
        """Test the error of all batches anew, store the result, and report on it.

        There is a report for each error alarm that is new, or is at one of these positions.
        """
        old_records = self._records
        self._records = self._with_error_alarms()
        asked_positions = set(positions)
        return [
            Report(self._heading(position), [Alarm("error", None, record.error_alarm)], [])
            for position, record in enumerate(self._records)
            if record.error_alarm
            and (position in asked_positions or not old_records[position].error_alarm)
        ]

    def _heading(self, position: int) -> str:
        return f"Outcomes of batch {self._records[position].name or position + 1}"

    def _by_date(self) -> list[Record]:
        records = self._with_error_alarms()
        return [records[position] for position in by_date(records)]

    def _notes_on_errors(self, position: int | None = None) -> list[str]:
        """Return notes on the error and its limit, of one batch or by default of all."""
        order = by_date(self._records)
        batches = [self._records[k].counted for k in order]
        chosen = batches if position is None else [self._records[position].counted]
        notes = describe_errors(chosen)  # the first is on the error of all answers
        if batches:
            all_answers, *_ = error_series(batches, self.max_error)
            limits = all_answers.limits  # one per batch, in the order of their dates
            limit = limits[-1] if position is None else limits[order.index(position)]
            whose = "The latest batch's error" if len(chosen) > 1 else "The error"
            notes[0] += (
                f" {whose} should stay within {show_limit(limit)}."
                if limit
                else " No limit is set."
            )
        # `chances` holds an answer's chance of being drawn as a spot check.
        has_spot_checks = any(batch.answered.chances.any() for batch in chosen)
        if not has_spot_checks and "not measurable" in notes[0]:
            notes[0] += " To measure it, draw spot checks with triage(spot_checks=)."
        if self.trust_verdicts:
            notes.append(TRUSTED)
        return notes + describe_overruled(chosen)

    def _history_with_aims(self) -> pd.DataFrame:
        """Return the history, with each batch's `target` review rate and error `bound`."""
        batches = [self._records[k].counted for k in by_date(self._records)]
        all_answers, *_ = error_series(batches, self.max_error)
        targets = [batch.terms.promises.review_rate for batch in batches]
        bounds = [limit.value if limit else None for limit in all_answers.limits]
        history = tabulate(self._by_date(), self._watched[-1].classes)
        # A batch with no target or no limit has None, which becomes NaN as a float.
        return history.assign(
            target=np.array(targets, float), bound=np.array(bounds, float)
        )


def _check_classifier(clf: Model) -> BaseSelectiveClassifier:
    if not isinstance(clf, BaseSelectiveClassifier):
        raise TypeError(
            f"Monitor needs a selective classifier; got a {type(clf).__name__}. From a "
            "search, take best_estimator_. Put a Pipeline inside the classifier."
        )
    return clf


def _declined(reasons: list[str]) -> Report:
    alarms = [Alarm("refit", None, reason) for reason in reasons]
    return Report("The refit was declined, and the classifier in use stays", alarms, [])
