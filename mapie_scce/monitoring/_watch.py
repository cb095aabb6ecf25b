"""The state of a monitor, and how one batch or its labels change it."""

import contextlib
import copy
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

import numpy as np

from .._calibration._assessment import ERASED, Assessment
from .._calibration._calibration import Calibration
from .._calibration._shifts import Tolerance, largest_shift
from .._calibration._terms import Terms
from .._imitation._replay import ModelCheck
from .._table._containers import take_rows
from .._table._plain import in_container
from .._utils._types import Model, Table
from ..ledger._batches import StoredBatch, each
from ..ledger._erasing import erased_since_fit
from ..ledger._ledger import News
from ..metrics._errors import UNKNOWN, tell_apart
from ..models._door import is_detached
from ._decisions import Decisions
from ._errors import count_outcomes, error_alarm, merge_outcomes
from ._history import (
    Record,
    new_shifts,
    notes_on,
    position_of,
    record_of,
    with_alarms,
    with_record,
)
from ._report import Alarm, Report
from ._stream import (
    ERROR,
    Stream,
    find_alarms,
    key_of_rows,
    model_alarms,
    reread,
    risk_at,
    sample_of,
    tally_of,
)

# How far one batch's miss of the target moves the level of an adapting threshold. Over T
# batches of any rows, the mean miss is at most (max(target, 1 - target) + STEP) / (STEP *
# T).
STEP = 0.3


ModelChecker = Callable[[], ModelCheck | None]


class Watch:
    """No attribute is altered in place, so a shallow copy keeps the whole state."""

    clf: Model
    false_alarm: float
    window: int
    adapt: bool
    max_error: float | None
    ignore: list[Hashable]
    min_shift: float
    trust_verdicts: bool

    _watched: tuple[Terms, ...] = ()  # of each classifier so far
    _records: tuple[Record, ...] = ()
    _unchecked: tuple[str, ...] = ()  # the batches that sync could not read
    _voided: tuple[str, ...] = ()  # a sentence on each such batch
    _n_error_checks = 0
    _switched_at = "9999"  # in UTC. Earlier releases did not note it.
    _stream: Stream
    _level: float  # the quantile of the window that `adapt` takes next

    @property
    def _calibration(self) -> Calibration:
        """What the alarms compare with, however the threshold has been adapted."""
        return self.clf._calibrated.for_batch("")

    def _is_ours(self, digest: str) -> bool:
        """Say whether `clf` has this digest, with the model of fit or the attached one."""
        return digest in (self._watched[-1].digest, self.clf._calibrated.digest)

    def _terms_of(self, terms: Terms | None = None) -> Terms:
        """Return the terms to judge a new batch by: these, or else those of `clf`."""
        watched = {terms.digest: terms for terms in self._watched}
        terms = terms or Terms(self.clf._calibrated.digest, [])
        if self._is_ours(terms.digest):
            terms = self._watched[-1]._replace(digest=terms.digest)
        earlier = [record.terms for record in self._records[-1:]]
        terms = watched.get(terms.digest, terms)
        return terms.inheriting(earlier) if terms.rule else terms

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Put the state back if anything fails."""
        before = self.__dict__.copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _check_model(self) -> ModelCheck | None:
        assessor = self.clf._fitted
        return None if is_detached(assessor.model) else assessor.check_model()

    def _find(self, decided: Decisions) -> tuple[int, Record]:
        """Return the position and the record of decisions that come without their rows."""
        digests = decided.columns.get("classifier", np.zeros(0))
        terms = self._terms_of(
            Terms(digests[0], decided.classes.tolist()) if len(digests) else None
        )
        # An unnamed batch is known by a key, which depends on its classifier's classes.
        keys = {record.key for record in self._records}
        for other in () if decided.name else self._watched:
            terms = other if decided.of_classes(other.classes).key in keys else terms
        record = record_of(decided.of_classes(terms.classes), terms)
        position = position_of(self._records, record)
        return position, [*self._records, record][position]

    def _take(
        self, stored: StoredBatch, check_model: ModelChecker, *, is_past: bool
    ) -> list[Report]:
        """Check a ledger's batch, or else say why not: the first time, as an alarm."""
        heading = f"Batch {stored.name}"
        if stored.void:
            return self._void(stored)
        is_new = all(r.name != stored.name or r.rows_key is None for r in self._records)
        if is_new and self._is_ours(stored.record.classifier):
            check_model()  # if the model fails, all of sync does, and can be run again
        try:
            with self._all_or_nothing():
                terms = self._terms_of(stored.terms)
                decided = Decisions.read(
                    stored.decisions(), np.array(terms.classes, object)
                )
                reports = []
                if is_new:
                    reports.append(
                        self._check_stored(stored, decided, check_model, is_past)
                    )
                position, record = self._find(decided)
                unknown = np.full(len(decided), None)
                report = self._check_outcomes(
                    position, record, decided, unknown, replaces=True
                )
                return [*reports, report]
        except (TypeError, ValueError) as error:
            text = f"It was not checked, since it cannot be read. {error}"
        if stored.name in self._unchecked:
            return [Report(heading, [], [text])]
        self._unchecked += (stored.name,)
        return [Report(heading, [Alarm("unchecked", None, text)], [])]

    def _follow_erasures(self, news: News) -> list[Report]:
        """Drop the scores that the ledger has erased, and ask for a refit if one is due."""
        window = self._stream.rows
        if window and any(len(batch.kept) < len(batch.ids) for batch in news.batches):
            # The window holds no IDs, but a score that the ledger has too is no secret.
            recent = StoredBatch.where(news.connection)[::-1]
            is_kept = np.zeros(len(window), dtype=bool)
            n_read = 0
            for batch in each(recent):
                if n_read < self.window and self._is_ours(batch.record.classifier):
                    is_kept |= np.isin(window.confidence, batch.decisions()["confidence"])
                    n_read += len(batch.kept)
            kept = window.take(is_kept) if is_kept.any() else None
            self._stream = replace(self._stream, rows=kept)
        digests = {self._watched[-1].digest, self.clf._calibrated.digest}
        if not erased_since_fit(news.connection, digests, self._switched_at):
            return []
        text = (
            "It may hold values of people who were forgotten after it was fitted. Fit it "
            "again on the ledger's training_data, and switch_to the result. Then delete "
            "the files of the old one, unless you must reproduce its decisions."
        )
        return [Report("The classifier in use", [Alarm("erasure", None, text)], [])]

    def _void(self, stored: StoredBatch) -> list[Report]:
        """Take a batch out of the history, and out of what later thresholds learn from."""
        if stored.void in self._voided:
            return []
        self._voided += (stored.void,)
        self._unchecked = tuple(name for name in self._unchecked if name != stored.name)
        names = [record.name for record in self._records]
        if stored.name in names:
            position = names.index(stored.name)
            n_later = sum(record.n_rows for record in self._records[position + 1 :])
            self._records = self._records[:position] + self._records[position + 1 :]
            if n_later < len(self._stream.rows or ()):
                self._stream = Stream(self.window)
                self._level = self._watched[-1].promises.review_rate or 0.0
                self._deploy(self._calibration)
        return [Report(f"Batch {stored.name}", [], ["It is voided, and no longer counts."])]

    def _check_stored(
        self,
        stored: StoredBatch,
        decided: Decisions,
        check_model: ModelChecker,
        is_past: bool,
    ) -> Report:
        """Check a new batch of a ledger, as far as its classifier allows."""
        terms, schema = self._terms_of(stored.terms), self.clf._fitted.schema
        if self._is_ours(terms.digest):
            X = in_container(stored.rows(), stored.layout["rows"])
            X = schema.align(schema.select(X))
            report = self._check_batch(X, decided, check_model, terms, stored.kept)
        else:
            report = self._check_decisions(decided, terms, is_past)
        position, record = self._find(decided)
        record = record._replace(
            date=stored.record.time[:10], model=str(stored.model or "")
        )
        self._records = with_record(self._records, position, record)
        return report

    def _check_decisions(self, decided: Decisions, terms: Terms, is_past: bool) -> Report:
        """Judge and note another classifier's batch, by its terms alone."""
        position, earlier = self._find(decided)
        tally, alarms = tally_of(decided, None, None), []
        if terms.rule and not terms.was_adapted(decided.columns):
            risk = risk_at(position + 1, self.false_alarm)
            alarms = find_alarms(tally, tally, None, None, terms, risk, self._tolerance)
        text = (
            "Its model and columns were not checked, since another classifier decided it."
        )
        if not terms.rule:
            text += " The ledger has no promise of that one."
        is_expected = is_past or terms.digest in (other.digest for other in self._watched)
        if not is_expected:
            alarms.append(
                Alarm("unchecked", None, f"{text} Call switch_to when you deploy one.")
            )
        record = with_alarms(earlier, alarms)._replace(rows_key=0, terms=terms)
        self._records = with_record(self._records, position, record)
        heading = f"Batch {record.name}, {record.n_rows:,} rows"
        return Report(heading, alarms, [text] * is_expected)

    @property
    def _tolerance(self) -> Tolerance:
        names = self.clf._fitted.schema.names
        ignored = [j for j, name in enumerate(names) if name in self.ignore]
        return Tolerance(np.array(ignored, int), self.min_shift)

    def _check_batch(
        self,
        X: Table,
        decided: Decisions,
        check_model: ModelChecker,
        terms: Terms | None = None,
        kept: np.ndarray | None = None,
    ) -> Report:
        """Test and note one batch of `clf`. X holds its `kept` rows: by default, all."""
        terms, profile = terms or self._terms_of(), self._calibration.profile
        kept = np.arange(len(decided)) if kept is None else kept
        rows, as_deployed = None, decided
        if len(kept):
            rows, passes = self._recall(X, decided, kept)
            decided = decided if passes is None else decided.against(passes)
        sample = sample_of(X, self.clf._fitted.schema) if profile else None
        tally, tolerance = tally_of(decided, sample, profile), self._tolerance
        record = record_of(decided, terms)._replace(
            rows_key=key_of_rows(sample, len(decided))
        )
        position = position_of(self._records, record)
        earlier = [*self._records, record_of(decided, terms)][position]
        is_repeat = earlier.rows_key is not None
        risk = risk_at(position + 1, self.false_alarm)
        alarms = model_alarms(check := check_model(), risk)
        if len(decided):
            pooled = tally if is_repeat else self._stream.pooled(tally)
            alarms += find_alarms(tally, pooled, sample, profile, terms, risk, tolerance)
        record = with_alarms(record, alarms)._replace(
            model_changed=check.share if check else np.nan,
            largest_shift=largest_shift(profile, tally.cells, tolerance)
            if profile
            else np.nan,
            date=earlier.date or datetime.now(timezone.utc).date().isoformat(),
            model=earlier.model,
            outcomes=earlier.outcomes,
            verdicts=earlier.verdicts,
            error_alarm=earlier.error_alarm,
        )
        if rows is not None and not is_repeat:
            stream = self._stream
            moved = new_shifts(record, self._records, len(stream.rows or ()))
            if moved - {"column"} or stream.holds_mended_fault(
                profile, tally, sample, alarms, risk, tolerance
            ):
                stream = Stream(self.window, pool=stream.pool)
            elif moved:  # the earlier scores still fit
                stream = replace(stream, cells=None)
            self._stream = stream.after(rows, tally, alarms)
            if self.adapt:
                self._adapt(as_deployed)
        if not is_repeat or set(record.kinds) - set(earlier.kinds):
            self._records = with_record(self._records, position, record)
        heading = f"Batch {record.name or position + 1}, {record.n_rows:,} rows"
        return Report(heading, alarms, notes_on(record, is_repeat, self.adapt))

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
        deployed = self.clf._calibrated
        current = [deployed.fallback.score, *deployed.group_thresholds.values()]
        used = np.unique(decided.columns["threshold"][decided.columns["cause"] != ERASED])
        # The miss of a batch that another threshold decided says nothing about this level.
        if np.isclose(used[:, None], current, atol=0).any(axis=1).all():
            target = self._calibration.stated.review_rate or 0
            self._level += STEP * (target - float(decided.below.mean()))
        if self._stream.rows:
            self._deploy(deployed.adapted(self._stream.rows, self._level, decided.name))

    def _deploy(self, calibration: Calibration) -> None:
        self.clf = copy.copy(self.clf)
        self.clf._calibration = calibration

    def _check_outcomes(
        self,
        position: int,
        record: Record,
        decided: Decisions,
        y: np.ndarray,
        *,
        replaces: bool = False,
    ) -> Report:
        """Note a batch's labels, beside or in place of earlier ones, and test them."""
        decided = decided.of_classes(record.terms.classes)
        outcomes, verdicts = map(decided.compare, tell_apart(decided.columns, y))
        if self.trust_verdicts:
            outcomes = np.where(outcomes == UNKNOWN, verdicts, outcomes)
        verdicts[~decided.columns.get("spot_check", np.zeros(len(y), bool))] = UNKNOWN
        counts: dict[str, Any] = {}
        is_news = False
        for field, labels in ("outcomes", outcomes), ("verdicts", verdicts):
            old, new = getattr(record, field), count_outcomes(decided, labels, record.terms)
            counts[field] = new if old is None or replaces else merge_outcomes(old, new)
            has_labels = any(c is not None and c[..., :UNKNOWN].any() for c in (old, new))
            is_news |= has_labels and not np.array_equal(counts[field], old)
        record = record._replace(**counts)
        if is_news:
            self._n_error_checks += 1
            risk = ERROR * risk_at(self._n_error_checks, self.false_alarm)
            text = error_alarm([*self._records[:position], record], self.max_error, risk)
            record = record._replace(error_alarm=text)
        self._records = with_record(self._records, position, record)
        alarms = [Alarm("error", None, record.error_alarm)] if record.error_alarm else []
        notes = ["These decisions were not given to update, so they count as new."]
        heading = f"Outcomes of batch {record.name or position + 1}"
        return Report(heading, alarms, notes * (record.rows_key is None))
