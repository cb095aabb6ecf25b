"""What the monitor keeps of each batch, and the table of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._calibration._calibration import Promises
from .._saving._parts import saved_as
from ..metrics._errors import Estimate, estimate_error
from ._decisions import Decisions
from ._errors import ANSWERED, describe_errors, measurable
from ._report import Alarm

FEW_ROWS = 100  # two batches this small can be alike by chance, so their index counts
NO_OUTCOMES = "The actual error is not measurable until you call record_outcomes."
_MAX_TEXTS = 6  # of a batch's column alarms


@saved_as("batch")
class Record(NamedTuple):
    key: int  # of the decisions
    index_key: int
    order_key: int  # of the index too
    n_rows: int
    n_reviewed: int
    n_below: int
    expected_error: float
    rows_key: int | None = None  # of X; None if the batch came only with its outcomes
    model_changed: float = np.nan
    largest_shift: float = np.nan
    kinds: tuple[str, ...] = ()  # of the alarms of update
    texts: tuple[str, ...] = ()
    outcomes: np.ndarray | None = None
    error_alarm: str = ""
    name: str | None = None
    columns: tuple[str, ...] = ()  # those with an alarm
    date: str = ""  # when it was recorded in the ledger, or else checked


def tabulate(records: Sequence[Record], classes: np.ndarray) -> pd.DataFrame:
    """Return the table of `Monitor.history`."""
    names: dict[int | None, str] = {None: "error"}
    names |= {k: f"error[{label}]" for k, label in enumerate(classes.tolist())}
    columns = [
        "rows",
        "review_rate",
        "below_threshold",
        "model_changed",
        "largest_shift",
        "expected_error",
    ]
    columns += [name + end for name in names.values() for end in ("", "_low", "_high")]
    rows: list[list[Any]] = []
    for record in records:
        found = (
            {}
            if record.outcomes is None
            else dict(measurable(record.outcomes[None, ANSWERED]))
        )
        errors = [estimate_error(found[k]) if k in found else Estimate() for k in names]
        rates = [
            n / record.n_rows if record.n_rows else np.nan
            for n in (record.n_reviewed, record.n_below)
        ]
        alarms = ", ".join([*record.kinds, *["error"] * bool(record.error_alarm)])
        rows.append(
            [
                record.n_rows,
                *rates,
                record.model_changed,
                record.largest_shift,
                record.expected_error,
                *np.ravel(errors),
                alarms,
                not alarms,
            ]
        )
    is_named = any(record.name for record in records)
    index = pd.Index(
        names_of_batches(records) if is_named else range(1, len(rows) + 1), name="batch"
    )
    return pd.DataFrame(rows, index, [*columns, "alarms", "ok"])


def summarise(alarms: Sequence[Alarm]) -> tuple[str, ...]:
    """Return the alarms' texts, but of a wide table's columns only the most surprising."""
    left_out = [alarm for alarm in alarms if alarm.kind == "column"][_MAX_TEXTS:]
    more = [f"{len(left_out)} more columns have moved."] * bool(left_out)
    return (*(alarm.text for alarm in alarms if alarm not in left_out), *more)


def record_of(decided: Decisions) -> Record:
    """Return a batch's record, with what its decisions alone can tell."""
    accepted = decided.columns["accepted"]
    unknown = np.full(len(decided), np.nan)
    chances = decided.columns.get("error_probability", unknown)[accepted]
    chances = chances[pd.notna(chances)]  # a forgotten row has none
    counts = len(decided), int(np.sum(~accepted)), int(decided.below.sum())
    expected = float(chances.mean()) if len(chances) else np.nan
    keys = decided.key, decided.index_key, decided.order_key
    return Record(*keys, *counts, expected, name=decided.name)


def position_of(records: Sequence[Record], new: Record) -> int:
    """Return the position of the same batch, or else the one after the last.

    Unnamed decisions that come without their rows must be exactly one known batch.
    """
    if new.name is not None:
        return _position_by_name(records, new)
    alike = [
        position
        for position, old in enumerate(records)
        if (old.n_rows, old.key) == (new.n_rows, new.key)
        and (None in (old.rows_key, new.rows_key) or old.rows_key == new.rows_key)
    ]
    same = [position for position in alike if records[position].index_key == new.index_key]
    if new.rows_key is not None:
        matches = same or (alike if new.n_rows >= FEW_ROWS else [])
        return matches[-1] if matches else len(records)
    if len(matches := same or alike) != 1:
        raise ValueError(
            f"These decisions have no name, and are exactly those of {len(matches)} "
            "batches that update has seen. Name each batch, with triage(batch=) or a batch "
            "column in the decisions. Or pass one whole table as update got it, with None "
            "in y where the outcome is unknown."
        )
    return matches[0]


def _position_by_name(records: Sequence[Record], new: Record) -> int:
    for position, old in enumerate(records):
        if old.name == new.name:
            keys = {old.rows_key, new.rows_key} - {None, 0}
            if old.n_rows != new.n_rows or len(keys) > 1:
                raise ValueError(
                    f"The batch {new.name!r} came before, with {old.n_rows:,} rows, and "
                    f"these {new.n_rows:,} are not the same. Pass all of its decisions, "
                    "with None in y where unknown. If this is a new batch, give it another "
                    "name."
                )
            return position
    return len(records)


def names_of_batches(records: Sequence[Record]) -> list[str]:
    """Return each batch's name, or else its number."""
    return [record.name or str(number) for number, record in enumerate(records, 1)]


def is_off_rate(records: Sequence[Record], window: int) -> bool:
    """Say whether the review rate had an alarm within the last `window` rows."""
    for record in reversed(records):
        if "review_rate" in record.kinds:
            return True
        if (window := window - record.n_rows) <= 0:
            break
    return False


def with_record(
    records: Sequence[Record], position: int, record: Record
) -> tuple[Record, ...]:
    return (*records[:position], record, *records[position + 1 :])


def notes_on(
    promises: Promises, record: Record, is_repeat: bool, adapts: bool
) -> list[str]:
    """Return sentences on what `update` measured, and what it could not."""
    notes = ["This batch was given before, and is not counted again."] * is_repeat
    if record.n_rows:
        aim = promises.review_rate
        note = f"{record.n_reviewed / record.n_rows:.1%} of the rows went to review"
        if record.n_below != record.n_reviewed:
            share = record.n_below / record.n_rows
            cause = (
                "adapted threshold. That of calibration"
                if adapts
                else "capacity. The threshold"
            )
            note += f", by the {cause} would send {share:.1%}"
        notes.append(note + ("." if aim is None else f", at a target of {aim:.1%}."))
    if np.isnan(record.model_changed):
        notes.append("The model was not checked. Attach it with with_model, or fit again.")
    if record.n_rows and np.isnan(record.largest_shift):
        notes.append("The columns were not checked. Fit again, on a dense table.")
    if not np.isnan(record.expected_error):
        notes.append(
            f"The expected error of the answers is {record.expected_error:.1%}: an "
            "estimate, which assumes that outcomes still follow the columns as they did."
        )
    if record.outcomes is None:
        notes.append(NO_OUTCOMES)
    return notes


def notes_on_errors(
    records: Sequence[Record], classes: np.ndarray, promises: Promises
) -> list[str]:
    known = [record.outcomes for record in records if record.outcomes is not None]
    if not known:
        return ["The error is not measurable: no outcomes have been recorded."]
    return describe_errors(np.array(known), classes, promises.error)
