"""What the monitor keeps of each batch, and the table of them.

- An answer is a row that kept the model's prediction. A check is an answer that was drawn
  at random as a spot check.
- A `Counts` has the arrays `answers` and `checks`, of shape (n_batches, n_predictions, 3).
  Their last axis is right, wrong and `UNKNOWN`, so `[..., :UNKNOWN]` selects the known
  outcomes.
- A key is a hash by which the monitor recognises a batch that it has seen.
- The window is the recent rows whose scores the monitor keeps.
- A `CountedBatch` has three `Counts`. `answered` is of all answers, and `covered` of those
  that the error bound is about. `verdicts` judges the spot checks by their reviewers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._evidence._counts import UNKNOWN, CountedBatch, Counts, labels_of, stack
from .._evidence._estimate import Estimate, estimate_error, estimate_overruled
from .._evidence._limits import error_series
from .._evidence._rises import find_rises
from .._evidence_text import describe_rise, name_batches
from .._saving._parts import saved_as
from .._utils._checks import warn
from .._utils._types import Label
from ._decisions import Decisions
from ._report import Alarm

NO_OUTCOMES = "The actual error is not measurable until you call record_outcomes."
ERROR_ADVICE = (
    "If a night's data was faulty, void it. Otherwise have the model mended, or call "
    "refit, which learns from recent outcomes. To accept this level, set the monitor's "
    "max_error."
)
_MAX_TEXTS = 6  # of a batch's column alarms
_VISIBLE_EXCESS = 0.0005  # a smaller one would hardly show in a percentage with one decimal


@saved_as("source")
class Source(NamedTuple):
    """Which batch of which ledger a record was read from."""

    ledger: str  # its identity
    time: str  # of recording, which tells a rerun from the batch that was voided
    contents: str  # their digest
    revision: int  # the ledger's count of writes, at the batch's last change


@saved_as("batch")
class Record(NamedTuple):
    """What the monitor keeps of one batch: its counts, its keys and its alarms."""

    counted: CountedBatch
    key: int  # of the decisions
    index_key: int  # of the index
    order_key: int  # of the index and its order
    n_below: int  # by the threshold of calibration, even if that has been adapted
    expected_error: float
    source: Source | None = None
    rows_key: int | None = None  # of X; None if the batch came only with its outcomes
    model_changed: float = np.nan
    largest_shift: float = np.nan
    kinds: tuple[str, ...] = ()  # of the alarms on its rows
    texts: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()  # those with an alarm
    error_alarm: str = ""
    is_new_normal: bool = False  # the user has taken its columns as they are

    @classmethod
    def of(cls, decided: Decisions, counted: CountedBatch) -> "Record":
        """Return a batch's record, with what its decisions alone can tell."""
        # The expected error is the mean error probability of the answers that have one.
        all_missing = np.full(len(decided), np.nan)
        probabilities = decided.columns.get("error_probability", all_missing)
        probabilities = probabilities[decided.columns["accepted"]]
        probabilities = probabilities[pd.notna(probabilities)]  # a forgotten row has none
        return cls(
            counted,
            key=decided.key,
            index_key=decided.index_key,
            order_key=decided.order_key,
            n_below=counted.n_below,
            expected_error=float(probabilities.mean()) if len(probabilities) else np.nan,
        )

    @property
    def name(self) -> str | None:
        return self.counted.name

    @property
    def n_rows(self) -> int:
        return self.counted.n_rows

    @property
    def has_open_alarm(self) -> bool:
        """Whether a column had moved, and nobody has accepted that."""
        return bool(self.columns) and not self.is_new_normal

    @property
    def has_labels(self) -> bool:
        """Whether any answer has an outcome or a verdict."""
        both = self.counted.answered, self.counted.verdicts
        return any(counts.answers[..., :UNKNOWN].any() for counts in both)

    @property
    def subjects(self) -> set[tuple[str, str]]:
        """A pair (kind, column) for each alarm. The column is "" if it concerns none."""
        subjects = {(kind, "") for kind in self.kinds if kind != "column"}
        subjects |= {("column", name) for name in self.columns}
        if self.error_alarm:
            subjects.add(("error", ""))
        return subjects

    def with_alarms(self, alarms: Sequence[Alarm]) -> "Record":
        """Return a copy with these alarms in place of its earlier ones on the rows.

        Column alarms come with the clearest first. All their columns are kept, but only the
        first `_MAX_TEXTS` of their texts.
        """
        on_columns = [alarm for alarm in alarms if alarm.kind == "column"]
        left_out = on_columns[_MAX_TEXTS:]
        texts = [alarm.text for alarm in alarms if alarm not in left_out]
        if left_out:
            texts.append(f"{len(left_out)} more columns have moved.")
        return self._replace(
            kinds=tuple(dict.fromkeys(alarm.kind for alarm in alarms)),
            texts=tuple(texts),
            columns=tuple(str(alarm.column) for alarm in on_columns),
        )


def with_new_normal(records: Sequence[Record]) -> tuple[Record, ...]:
    """Return the records, with the final run of column alarms accepted as the new normal.

    That run goes back from the latest batch to the last one with no column alarm. An alarm
    before that ended by itself, as when a broken feed was mended, so it is not accepted.
    """
    updated = list(records)
    for position in reversed(by_date(records)):
        if not records[position].columns:  # no column has an alarm
            break
        updated[position] = records[position]._replace(is_new_normal=True)
    return tuple(updated)


def by_date(records: Sequence[Record]) -> list[int]:
    """Return the positions that sort the records by their dates, as `np.argsort` would."""
    return sorted(range(len(records)), key=lambda position: records[position].counted.date)


def with_error_alarms(
    records: Sequence[Record], max_error: float | None, risk: float
) -> tuple[Record, ...]:
    """Test the error anew, and return the records with their `error_alarm` set or cleared.

    An alarm goes to the last batch of a run whose error rose past its limit. `max_error` is
    the user's limit, and `risk` the most probability of any false alarm. If several rises
    end at one batch, it gets the text of the first that `find_rises` gives.
    """
    if not records:
        return ()
    order = by_date(records)
    batches = [records[position].counted for position in order]
    texts: dict[int, str] = {}  # by position in `records`
    for rise in find_rises(batches, error_series(batches, max_error), risk):
        n_batches = len(rise.batches)
        scope = (
            "this batch" if n_batches == 1 else f"the {n_batches} batches up to this one"
        )
        text = f"In {scope}, {describe_rise(rise)}. {ERROR_ADVICE}"
        # `rise.batches` has positions in the order of dates, which `order` maps back.
        last_position = order[rise.batches[-1]]
        texts.setdefault(last_position, text)
    return tuple(
        record._replace(error_alarm=texts.get(position, ""))
        for position, record in enumerate(records)
    )


def with_fuller_counts(old: CountedBatch, new: CountedBatch) -> CountedBatch:
    """Merge two countings of one batch, keeping whichever parts know more outcomes.

    Counts cannot be added up, since the same outcomes may be in both. Warn if that means
    that some new outcomes are ignored.
    """
    answered, ignores_outcomes = _fuller(old.answered, new.answered)
    covered, _ = _fuller(old.covered, new.covered)
    verdicts, ignores_verdicts = _fuller(old.verdicts, new.verdicts)
    if ignores_outcomes or ignores_verdicts:
        warn(
            "More of these outcomes were known last time, so those were kept and the new "
            "ones ignored. Pass all of the batch's known outcomes together."
        )
    # `missed` has one entry for each class in the classifier's `max_missed`: how many of
    # its rows got another answer. At a tie, `min` takes the new counts.
    pairs = zip(new.missed, old.missed, strict=True)
    missed = tuple(min(pair, key=lambda counts: counts.n_unknown) for pair in pairs)
    return old._replace(
        answered=answered, covered=covered, verdicts=verdicts, missed=missed
    )


def _fuller(old: Counts, new: Counts) -> tuple[Counts, bool]:
    """Return the merged counts, and whether any of the new outcomes had to be ignored.

    For each prediction, the spot checks and the other answers are chosen separately. Each
    part comes from `new`, unless `old` has fewer unknown outcomes in it.
    """
    # Shape (2, 1, n_predictions, 3): the spot checks, and then the other answers.
    old_parts = np.stack([old.checks, old.answers - old.checks])
    new_parts = np.stack([new.checks, new.answers - new.checks])
    if not np.array_equal(old_parts.sum(axis=-1), new_parts.sum(axis=-1)):
        # The rows were triaged anew, with other answers or checks, so nothing compares.
        return new, False
    old_knows_more = (new_parts[..., UNKNOWN] > old_parts[..., UNKNOWN])[..., None]
    checks, others = np.where(old_knows_more, old_parts, new_parts)
    ignored_outcomes = new_parts[..., :UNKNOWN] * old_knows_more
    is_ignored = bool(np.any(ignored_outcomes))
    return Counts(checks + others, checks, new.chances), is_ignored


def tabulate(records: Sequence[Record], classes: list[Label]) -> pd.DataFrame:
    """Return the table of `Monitor.history`. `classes` are those of the next batch."""
    batches = [record.counted for record in records]
    labels = list(dict.fromkeys([*labels_of(batches), *classes]))
    all_counts = stack(batches, "answered", labels)  # predictions in the order of `labels`
    rows: list[list[Any]] = []
    for b, (record, batch) in enumerate(zip(records, batches, strict=True)):
        batch_counts = all_counts.of_batches([b])
        # The error of all answers (None), and then that of each prediction.
        rates = [
            estimate_error(batch_counts.of_prediction(k))
            for k in (None, *range(len(labels)))
        ]
        rates.append(estimate_overruled(batch.verdicts))
        kinds = [*record.kinds, "error"] if record.error_alarm else record.kinds
        denominator = batch.n_rows or np.nan  # an empty batch gets NaN for its shares
        # In the order of `columns`, below.
        rows.append(
            [
                batch.n_rows,
                (batch.n_rows - batch.n_answers) / denominator,
                record.n_below / denominator,
                record.model_changed,
                record.largest_shift,
                record.expected_error,
                *(figure for rate in rates for figure in _figures(rate)),
                batch.terms.digest,
                ", ".join(kinds),
                not kinds,
            ]
        )
    rate_names = ["error", *(f"error[{label}]" for label in labels), "overruled"]
    columns = [
        *("rows", "review_rate", "below_threshold"),
        *("model_changed", "largest_shift", "expected_error"),
        *(name + end for name in rate_names for end in ("", "_low", "_high")),
        *("classifier", "alarms", "ok"),
    ]
    is_named = any(record.name for record in records)
    index = name_batches(batches) if is_named else range(1, len(rows) + 1)
    return pd.DataFrame(rows, pd.Index(index, name="batch"), columns)


def _figures(rate: Estimate) -> tuple[float, float, float]:
    value, low, high, _ = rate
    return (value, low, high) if rate.is_measurable else (np.nan, np.nan, np.nan)


def new_shifts(record: Record, earlier: Sequence[Record], window: int) -> set[str]:
    """Return the kinds of this batch's alarms that the recent batches did not have.

    Recent batches are the last of `earlier`, back to `window` rows. An alarm on another
    column counts as new. Alarms on the model and on the error are left out, since they do
    not say that the rows have shifted.
    """
    new_subjects = record.subjects  # a pair (kind, column) for each alarm
    n_rows_left = window
    for other in reversed(earlier):
        if n_rows_left <= 0 or not new_subjects:
            break
        new_subjects -= other.subjects
        # A moved column often moves the predictions too. So after an alarm on a column,
        # one on the predictions is not new.
        if other.columns:
            new_subjects -= {("predictions", "")}
        n_rows_left -= other.n_rows
    return {kind for kind, _ in new_subjects} - {"model", "error"}


def notes_on(record: Record, adapts: bool) -> list[str]:
    """Return sentences on what was measured of a batch's rows, and what could not be."""
    notes = [_describe_review(record, adapts)] if record.n_rows else []
    if np.isnan(record.model_changed):
        notes.append(
            "The model was not checked: it is not attached, or no rows are stored for that."
        )
    if record.n_rows and np.isnan(record.largest_shift):
        notes.append("The columns were not checked. Fit again, on a dense table.")
    # The estimate rests on the columns, so it means nothing once one of them has moved.
    if not np.isnan(record.expected_error) and not record.columns:
        notes.append(
            f"Past outcomes suggest that {record.expected_error:.1%} of its answers are "
            "wrong. That is only a forecast."
        )
    return notes


def _describe_review(record: Record, adapts: bool) -> str:
    """Return a note on the share of a batch that went to review, against its target.

    If a capacity or an adapted threshold changed that share, also say what the calibrated
    threshold would have sent.
    """
    target = record.counted.terms.promises.review_rate
    n_reviewed = record.n_rows - record.counted.n_answers
    share_below = record.n_below / record.n_rows  # by the calibrated threshold
    note = f"{n_reviewed / record.n_rows:.1%} of the rows went to review"
    if record.n_below != n_reviewed:
        if adapts:
            note += ", by the adapted threshold. That of calibration"
        else:
            note += ", by the capacity. The threshold"
        note += f" would send {share_below:.1%}"
    if target is None:
        return f"{note}."
    note += f", at a target of {target:.1%}."
    has_alarm = "review_rate" in record.kinds
    if share_below > target + _VISIBLE_EXCESS and not has_alarm:
        note += " Chance can explain that gap."
    return note
