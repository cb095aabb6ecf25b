"""Check, batch by batch, that a classifier's promises still hold."""

import copy
import functools
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from .._calibration._bands_and_sets import Band
from .._imitation._domain import positions_of
from .._imitation._text import Encoder
from .._saving._saved import Saved
from .._table._containers import take_rows
from .._utils._checks import check_share
from .._utils._rendering import deliver
from .._utils._types import ColumnNames, FilePath, Model, PageDetails, Table
from ..ledger._batches import each, now
from ..ledger._ledger import Ledger
from ..selective._base import BaseSelectiveClassifier
from ._decisions import Decisions
from ._history import NO_OUTCOMES, names_of_batches, notes_on_errors, tabulate
from ._report import Alarm, Report, join_reports
from ._stream import Stream
from ._watch import Watch

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase


class Monitor(Saved, Watch):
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
        Your own limit on the error of the answers, in place of `clf.error_bound()`. Where
        the error is known only for some predicted classes, each of those is held to it.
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
        trust_verdicts: bool = False,
    ) -> None:
        check_share(false_alarm, "false_alarm")
        check_scalar(min_shift, "min_shift", Real, min_val=0, max_val=1)
        check_scalar(window, "window", Integral, min_val=1)
        check_scalar(trust_verdicts, "trust_verdicts", (bool, np.bool_))
        if max_error is not None:
            check_share(max_error, "max_error")
        self.false_alarm, self.window, self.adapt = false_alarm, window, adapt
        self.max_error, self.min_shift = max_error, min_shift
        self.trust_verdicts = trust_verdicts
        self._marks: dict[str, int] = {}  # how far each ledger has been read
        self.switch_to(clf)
        schema = clf._fitted.schema
        self.ignore = [schema.names[j] for j in positions_of(schema, ignore, "ignore")]

    def switch_to(self, clf: Model) -> "Monitor":
        """Watch another classifier from the next batch on. The history goes on.

        Earlier batches are still judged by what their own classifier promised. If the new
        one has no error bound, it is held to the last one.

        Parameters
        ----------
        clf : selective classifier
            Fitted and calibrated. Its columns and classes may be new.

        Returns
        -------
        self
        """
        if not isinstance(clf, BaseSelectiveClassifier):
            raise TypeError(
                f"Monitor needs a selective classifier; got a {type(clf).__name__}. From a "
                "search, take best_estimator_. Put a Pipeline inside the classifier."
            )
        terms = clf._terms
        rate = terms.promises.review_rate
        if self.adapt and (rate is None or isinstance(clf._calibrated, Band)):
            raise ValueError(
                "adapt=True keeps a threshold to a target coverage, and "
                f"{type(clf).__name__} has none. Use ConformalSelectiveClassifier, or "
                "leave adapt out."
            )
        if not self._watched or self._watched[-1].digest != terms.digest:
            self._watched += (terms.inheriting(self._watched),)
            self.clf, self._stream = copy.copy(clf), Stream(self.window)
            self._level = rate or 0.0
            self._switched_at = now()
        return self

    @property
    def history(self) -> pd.DataFrame:
        """One row per batch, with NaN for what was not measurable.

        `review_rate` is the share sent to review, and `below_threshold` that share without
        a capacity. `model_changed` is `check_model`. `largest_shift` is the largest gap in
        any column's shares. `error` is among the answers, and `error[label]` among those of
        a class, each with the `_low` and `_high` end of a 95% interval. `overruled`, with
        such ends too, is the share of the spot checks that reviewers changed.
        `expected_error` is the answers' mean `error_probability`. `classifier` is the
        digest of the one that decided the batch. `alarms` lists their kinds.
        """
        return tabulate(self._records, self._watched[-1])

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
            reports = []
            for at, batch in batches:
                rows = X if len(batches) == 1 else take_rows(X, at)
                reports.append(self._check_batch(rows, batch, check))
                reports[-1].notes.append(NO_OUTCOMES)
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
        """
        decided, reports = Decisions.read(decisions, self.clf.classes_), []
        batches = decided.by_batch()
        known = list(dict.fromkeys(k for terms in self._watched for k in terms.classes))
        labels = decided.read_labels(y, 0, known) if len(batches) > 1 else None
        with self._all_or_nothing():
            for at, batch in batches:
                position, record = self._find(batch)
                own = (
                    batch.read_labels(y, record.order_key, known)
                    if labels is None
                    else labels[at]
                )
                reports.append(self._check_outcomes(position, record, batch, own))
        positions = [position] if labels is None else range(len(self._records))
        notes = self._notes_on_errors(positions)
        if labels is None:
            return replace(reports[0], notes=notes + reports[0].notes)
        return join_reports(reports, f"Outcomes of {len(reports)} batches", notes)

    def sync(self, ledger: Ledger) -> Report:
        """Check the batches, verdicts and outcomes that are new in a ledger.

        Each batch is judged by the terms of the classifier that decided it. But only `clf`
        can check a batch's model and columns. So one that a classifier has decided which
        this monitor has never watched raises an alarm of the kind "unchecked", unless the
        first `sync` finds it before the batches of `clf`. So does a batch that cannot be
        read, and a ledger with no batch. A voided batch leaves the history. The scores of
        forgotten people leave the window, and while `clf` may have been fitted on their
        rows, an alarm of the kind "erasure" asks for a refit.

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
        >>> ledger = ms.Ledger("lending.db")
        >>> ledger.record(X, clf.fit(X).triage(X, batch="2027-03-03"), model="v7")
        >>> ms.Monitor(clf).sync(ledger).ok
        True
        """
        if not isinstance(ledger, Ledger):
            raise TypeError(f"sync needs a Ledger, as in ms.Ledger(path); got {ledger!r}.")
        check_model, reports = functools.cache(self._check_model), []
        with self._all_or_nothing(), ledger._news(self._marks) as news:
            ours = [b.record.id for b in news.batches if self._is_ours(b.record.classifier)]
            past = min(ours, default=0) if news.marks.keys() - self._marks else 0
            for batch in each(news.batches):
                reports += self._take(batch, check_model, is_past=batch.record.id < past)
            self._marks = news.marks
            reports += self._follow_erasures(news)
        if news.is_empty:
            text = "It holds no batch, so nothing was checked. Check its path."
            reports.append(Report(repr(ledger), [Alarm("unchecked", None, text)], []))
        count, notes = len(news.batches), self._notes_on_errors(range(len(self._records)))
        return join_reports(reports, f"News of {count} batch{'es' * (count != 1)}", notes)

    def recalibrated(self) -> Any:
        """Return a copy of the classifier, with a threshold from the window, at no query.

        The window drops its older rows when the review rate or the predictions begin to
        alarm, and when a column is back to normal. The copy has no `error_bound`, since
        the window has no labels. After `switch_to` it, the window's columns and predictions
        count as normal.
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
        """
        from ._page import render_history

        page = render_history(
            self._history_with_aims(),
            self._records,
            self._watched[-1],
            self._notes_on_errors(range(len(self._records))),
            [
                *self._voided,
                *(f"Batch {name} could not be read." for name in self._unchecked),
            ],
            self.false_alarm,
            title,
            details,
        )
        return deliver(page, path)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if earlier := vars(self).pop("_before_terms", None):
            self._take_up_terms(**earlier)

    def _take_up_terms(
        self, error_bound: float | None, first_cutoffs: dict[str, Any] | None
    ) -> None:
        """Give terms to a monitor that was saved without any. It keeps its bound."""
        calibration = self.clf._calibration
        if first_cutoffs and calibration.is_adapted:
            self._deploy(replace(calibration, earlier=(("", first_cutoffs),)))
        terms = self.clf._terms
        if error_bound is not None and terms.promises.error is not None:
            terms = terms._replace(promises=terms.promises._replace(error=error_bound))
        self._watched = (terms,)
        self._records = tuple(record._replace(terms=terms) for record in self._records)

    def __repr__(self) -> str:
        return f"Monitor({type(self.clf).__name__}, {len(self._records)} batches)"

    def _notes_on_errors(self, positions: Sequence[int]) -> list[str]:
        names = names_of_batches(self._records)
        return notes_on_errors(
            [self._records[b] for b in positions],
            [names[b] for b in positions],
            self.max_error,
            self.trust_verdicts,
        )

    def _history_with_aims(self) -> pd.DataFrame:
        """Return the history, with each batch's `target` review rate and error `bound`."""
        aims = [
            (record.terms.promises.review_rate, self.max_error or record.terms.error_bound)
            for record in self._records
        ]
        target, bound = np.array(aims, dtype=float).reshape(-1, 2).T
        return self.history.assign(target=target, bound=bound)
