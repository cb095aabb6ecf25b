"""What the monitor keeps of each batch, and the table of them."""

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


@saved_as("source")
class Source(NamedTuple):
    """Which batch of which ledger a record was read from."""

    ledger: str  # its identity
    time: str  # of recording, which tells a rerun from the batch that was voided
    contents: str  # their digest
    revision: int  # of the batch's last news


@saved_as("batch")
class Record(NamedTuple):
    counted: CountedBatch
    key: int  # of the decisions
    index_key: int
    order_key: int  # of the index too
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
        chances = decided.columns.get("error_probability", np.full(len(decided), np.nan))
        chances = chances[decided.columns["accepted"]]
        chances = chances[pd.notna(chances)]  # a forgotten row has none
        return cls(
            counted,
            key=decided.key,
            index_key=decided.index_key,
            order_key=decided.order_key,
            n_below=counted.n_below,
            expected_error=float(chances.mean()) if len(chances) else np.nan,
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
        """The kind and the column of each alarm."""
        found = {(kind, "") for kind in self.kinds if kind != "column"}
        found |= {("column", name) for name in self.columns}
        return found | {("error", "")} if self.error_alarm else found

    def with_alarms(self, alarms: Sequence[Alarm]) -> "Record":
        """Note the alarms, but word only the most surprising of many columns."""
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
    """Accept the column alarms that last up to the latest batch.

    An earlier one ended by itself, as when a broken feed was mended.
    """
    accepted = list(records)
    for position in reversed(by_date(records)):
        if not records[position].columns:
            break
        accepted[position] = records[position]._replace(is_new_normal=True)
    return tuple(accepted)


def by_date(records: Sequence[Record]) -> list[int]:
    """Return the positions of the records, which stand as they came, by their dates."""
    return sorted(range(len(records)), key=lambda position: records[position].counted.date)


def with_error_alarms(
    records: Sequence[Record], max_error: float | None, risk: float
) -> tuple[Record, ...]:
    """Test the error anew, and give each record the alarm that it now has, if any."""
    if not records:
        return ()
    order = by_date(records)
    batches = [records[position].counted for position in order]
    texts: dict[int, str] = {}
    for rise in find_rises(batches, error_series(batches, max_error), risk):
        size = len(rise.batches)
        scope = "this batch" if size == 1 else f"the {size} batches up to this one"
        text = f"In {scope}, {describe_rise(rise)}. {ERROR_ADVICE}"
        texts.setdefault(order[rise.batches[-1]], text)
    return tuple(r._replace(error_alarm=texts.get(k, "")) for k, r in enumerate(records))


def with_fuller_counts(old: CountedBatch, new: CountedBatch) -> CountedBatch:
    """Add a batch's new outcomes to those that it had, and warn if any must be ignored."""
    answered, lacks_outcomes = _fuller(old.answered, new.answered)
    covered, _ = _fuller(old.covered, new.covered)
    verdicts, lacks_verdicts = _fuller(old.verdicts, new.verdicts)
    if lacks_outcomes or lacks_verdicts:
        warn(
            "More of these outcomes were known last time, so those were kept and the new "
            "ones ignored. Pass all of the batch's known outcomes together."
        )
    pairs = zip(new.missed, old.missed, strict=True)
    missed = tuple(min(pair, key=lambda counts: counts.n_unknown) for pair in pairs)
    return old._replace(
        answered=answered, covered=covered, verdicts=verdicts, missed=missed
    )


def _fuller(old: Counts, new: Counts) -> tuple[Counts, bool]:
    """Keep the fuller count of the spot checks, and of the other answers, by prediction."""
    old_parts = np.stack([old.checks, old.answers - old.checks])
    new_parts = np.stack([new.checks, new.answers - new.checks])
    if not np.array_equal(old_parts.sum(axis=-1), new_parts.sum(axis=-1)):
        return new, False  # the same rows, triaged anew
    is_behind = (new_parts[..., UNKNOWN] > old_parts[..., UNKNOWN])[..., None]
    checks, others = np.where(is_behind, old_parts, new_parts)
    is_ignored = bool(np.any(new_parts[..., :UNKNOWN] * is_behind))
    return Counts(checks + others, checks, new.chances), is_ignored


def tabulate(records: Sequence[Record], classes: list[Label]) -> pd.DataFrame:
    """Return the table of `Monitor.history`. `classes` are those of the next batch."""
    batches = [record.counted for record in records]
    labels = list(dict.fromkeys([*labels_of(batches), *classes]))
    outcomes = stack(batches, "answered", labels)
    rows: list[list[Any]] = []
    for b, (record, batch) in enumerate(zip(records, batches, strict=True)):
        own = outcomes.of_batches([b])
        rates = [estimate_error(own.of_prediction(k)) for k in (None, *range(len(labels)))]
        rates.append(estimate_overruled(batch.verdicts))
        kinds = [*record.kinds, "error"] if record.error_alarm else record.kinds
        rows.append(
            [
                batch.n_rows,
                (batch.n_rows - batch.n_answers) / (batch.n_rows or np.nan),
                record.n_below / (batch.n_rows or np.nan),
                record.model_changed,
                record.largest_shift,
                record.expected_error,
                *(figure for rate in rates for figure in _figures(rate)),
                batch.terms.digest,
                ", ".join(kinds),
                not kinds,
            ]
        )
    names = ["error", *(f"error[{label}]" for label in labels), "overruled"]
    columns = [
        *("rows", "review_rate", "below_threshold"),
        *("model_changed", "largest_shift", "expected_error"),
        *(name + end for name in names for end in ("", "_low", "_high")),
        *("classifier", "alarms", "ok"),
    ]
    is_named = any(record.name for record in records)
    index = name_batches(batches) if is_named else range(1, len(rows) + 1)
    return pd.DataFrame(rows, pd.Index(index, name="batch"), columns)


def _figures(rate: Estimate) -> tuple[float, float, float]:
    return rate[:3] if rate.is_measurable else (np.nan, np.nan, np.nan)


def new_shifts(record: Record, earlier: Sequence[Record], window: int) -> set[str]:
    """Return the kinds of alarm on a batch's rows that the last `window` rows had not."""
    new = record.subjects
    for other in reversed(earlier):
        if window <= 0 or not new:
            break
        new -= other.subjects
        if other.columns:  # the predictions often follow a shift that has had its alarm
            new -= {("predictions", "")}
        window -= other.n_rows
    return {kind for kind, _ in new} - {"model", "error"}


def notes_on(record: Record, adapts: bool) -> list[str]:
    """Return sentences on what was measured of a batch's rows, and what could not be."""
    notes = [_describe_review(record, adapts)] if record.n_rows else []
    if np.isnan(record.model_changed):
        notes.append(
            "The model was not checked: it is not attached, or no rows are stored for that."
        )
    if record.n_rows and np.isnan(record.largest_shift):
        notes.append("The columns were not checked. Fit again, on a dense table.")
    if not np.isnan(record.expected_error):
        notes.append(
            f"The expected error of the answers is {record.expected_error:.1%}: an "
            "estimate, which assumes that outcomes still follow the columns as they did."
        )
    return notes


def _describe_review(record: Record, adapts: bool) -> str:
    target = record.counted.terms.promises.review_rate
    n_reviewed = record.n_rows - record.counted.n_answers
    below = record.n_below / record.n_rows
    note = f"{n_reviewed / record.n_rows:.1%} of the rows went to review"
    if record.n_below != n_reviewed:
        cause = (
            "adapted threshold. That of calibration"
            if adapts
            else "capacity. The threshold"
        )
        note += f", by the {cause} would send {below:.1%}"
    if target is None:
        return f"{note}."
    note += f", at a target of {target:.1%}."
    if below > target + 0.0005 and "review_rate" not in record.kinds:
        note += " That is within chance."
    return note
