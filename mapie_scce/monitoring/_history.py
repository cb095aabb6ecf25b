"""What the monitor keeps of each batch, and the table of them."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._calibration._terms import Terms
from .._saving._parts import saved_as
from .._utils._types import Label
from ..metrics._errors import (
    ALL,
    TRUSTED,
    UNKNOWN,
    Estimate,
    Evidence,
    describe_overruled,
    overruled,
)
from ._decisions import Decisions
from ._report import Alarm

# The scopes in which a batch's outcomes are counted.
ANSWERED = 0  # all answers
PROMISED = 1  # those that the threshold of calibration would give too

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
    outcomes: np.ndarray | None = None  # by (scope, sample, class, outcome)
    error_alarm: str = ""
    name: str | None = None
    columns: tuple[str, ...] = ()  # those with an alarm
    date: str = ""  # when it was recorded in the ledger, or else checked
    terms: Terms = Terms("", [])  # by which it is judged
    model: str = ""  # the ledger's name for it
    verdicts: np.ndarray | None = None  # as `outcomes`, of the spot checks alone

    @property
    def has_labels(self) -> bool:
        """Whether any answer has an outcome or a verdict."""
        counted = [
            counts for counts in (self.outcomes, self.verdicts) if counts is not None
        ]
        return any(counts[..., :UNKNOWN].any() for counts in counted)


def stack_counts(records: Sequence[Record], field: str) -> tuple[np.ndarray, list[Label]]:
    """Return counts by (batch, scope, sample, class, outcome), and the classes of all."""
    labels = list(dict.fromkeys(k for record in records for k in record.terms.classes))
    positions = {label: k for k, label in enumerate(labels)}
    counts = np.zeros((len(records), 2, 2, len(labels) + 1, 3), int)
    for row, record in zip(counts, records, strict=True):
        if (own := getattr(record, field)) is not None:
            row[:, :, [*(positions[k] for k in record.terms.classes), -1]] = own
    return counts, labels


def tabulate(records: Sequence[Record], terms: Terms) -> pd.DataFrame:
    """Return the table of `Monitor.history`. `terms` are those of the next batch."""
    upcoming = Record(0, 0, 0, 0, 0, 0, np.nan, terms=terms)
    outcomes, labels = stack_counts([*records, upcoming], "outcomes")
    verdicts = stack_counts(records, "verdicts")[0]
    names = ["error", *(f"error[{label}]" for label in labels), "overruled"]
    rows: list[list[Any]] = []
    for b, record in enumerate(records):
        evidence = Evidence(outcomes[[b], ANSWERED])
        found = [evidence.error(k) for k in (None, *range(len(labels)))]
        found.append(overruled(verdicts[[b], ANSWERED]))
        alarms = ", ".join([*record.kinds, *["error"] * bool(record.error_alarm)])
        rows.append(
            [
                record.n_rows,
                *np.array([record.n_reviewed, record.n_below]) / (record.n_rows or np.nan),
                record.model_changed,
                record.largest_shift,
                record.expected_error,
                *(end if rate.is_known else np.nan for rate in found for end in rate[:3]),
                record.terms.digest,
                alarms,
                not alarms,
            ]
        )
    columns = [
        *("rows", "review_rate", "below_threshold"),
        *("model_changed", "largest_shift", "expected_error"),
        *(name + end for name in names for end in ("", "_low", "_high")),
        *("classifier", "alarms", "ok"),
    ]
    is_named = any(record.name for record in records)
    index = names_of_batches(records) if is_named else range(1, len(rows) + 1)
    return pd.DataFrame(rows, pd.Index(index, name="batch"), columns)


def with_alarms(record: Record, alarms: Sequence[Alarm]) -> Record:
    """Note the alarms, but of a wide table's columns only the most surprising in words."""
    on_columns = [alarm for alarm in alarms if alarm.kind == "column"]
    left_out = on_columns[_MAX_TEXTS:]
    more = [f"{len(left_out)} more columns have moved."] * bool(left_out)
    return record._replace(
        kinds=tuple(dict.fromkeys(alarm.kind for alarm in alarms)),
        texts=(*(alarm.text for alarm in alarms if alarm not in left_out), *more),
        columns=tuple(str(alarm.column) for alarm in on_columns),
    )


def record_of(decided: Decisions, terms: Terms) -> Record:
    """Return a batch's record, with what its decisions alone can tell."""
    accepted = decided.columns["accepted"]
    unknown = np.full(len(decided), np.nan)
    chances = decided.columns.get("error_probability", unknown)[accepted]
    chances = chances[pd.notna(chances)]  # a forgotten row has none
    counts = len(decided), int(np.sum(~accepted)), int(decided.below.sum())
    expected = float(chances.mean()) if len(chances) else np.nan
    keys = decided.key, decided.index_key, decided.order_key
    return Record(*keys, *counts, expected, name=decided.name, terms=terms)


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


def subjects_of(record: Record) -> set[tuple[str, str]]:
    """Return the kind and the column of each of a batch's alarms."""
    kinds = {*record.kinds, *["error"] * bool(record.error_alarm)} - {"column"}
    return {(kind, "") for kind in kinds} | {("column", name) for name in record.columns}


def new_shifts(record: Record, earlier: Sequence[Record], window: int) -> set[str]:
    """Return the kinds of alarm on a batch's rows that the last `window` rows had not."""
    new = subjects_of(record)
    for other in reversed(earlier):
        if window <= 0:
            break
        # The predictions often follow a shift that has had its alarm.
        told = subjects_of(other) | ({("predictions", "")} if other.columns else set())
        new, window = new - told, window - other.n_rows
    return {kind for kind, _ in new} - {"model", "error"}


def with_record(
    records: Sequence[Record], position: int, record: Record
) -> tuple[Record, ...]:
    return (*records[:position], record, *records[position + 1 :])


def notes_on(record: Record, is_repeat: bool, adapts: bool) -> list[str]:
    """Return sentences on what `update` measured, and what it could not."""
    notes = ["This batch was given before, and is not counted again."] * is_repeat
    if record.n_rows:
        aim, share = record.terms.promises.review_rate, record.n_below / record.n_rows
        note = f"{record.n_reviewed / record.n_rows:.1%} of the rows went to review"
        if record.n_below != record.n_reviewed:
            cause = (
                "adapted threshold. That of calibration"
                if adapts
                else "capacity. The threshold"
            )
            note += f", by the {cause} would send {share:.1%}"
        note += "." if aim is None else f", at a target of {aim:.1%}."
        if aim is not None and share > aim + 0.0005 and "review_rate" not in record.kinds:
            note += " That is within chance."
        notes.append(note)
    if np.isnan(record.model_changed):
        notes.append("The model was not checked. Attach it with with_model, or fit again.")
    if record.n_rows and np.isnan(record.largest_shift):
        notes.append("The columns were not checked. Fit again, on a dense table.")
    if not np.isnan(record.expected_error):
        notes.append(
            f"The expected error of the answers is {record.expected_error:.1%}: an "
            "estimate, which assumes that outcomes still follow the columns as they did."
        )
    return notes


def notes_on_errors(
    records: Sequence[Record], names: list[str], max_error: float | None, trusts: bool
) -> list[str]:
    """Word the error of these batches together, and how often reviewers overruled."""
    counts, labels = stack_counts(records, "outcomes")
    # A batch with no counts has answers all the same, and is to be named as left out.
    for row, record in zip(counts, records, strict=True):
        if record.outcomes is None:
            row[:, ALL, -1, UNKNOWN] = record.n_rows - record.n_reviewed
    evidence = Evidence(counts[:, ANSWERED])
    notes = evidence.describe(names, labels)
    n_forced = (counts[:, ANSWERED, ALL] - counts[:, PROMISED, ALL]).sum()
    if (error := evidence.error()).is_known:
        bounds = {r.terms.error_bound for r in itertools.compress(records, evidence.heard)}
        notes[0] += " " + _beside_bound(
            error, {max_error} if max_error else bounds, n_forced
        )
    else:
        notes[0] += (
            " To measure it, record the outcomes of spot checks, as triage(spot_checks=) "
            "draws them."
        )
    if n_forced:
        notes.append(
            f"No bound covers the {n_forced:,} rows answered below the calibrated "
            "threshold, for lack of capacity or by adapting."
        )
    verdicts = stack_counts(records, "verdicts")[0][:, ANSWERED]
    return notes + ([TRUSTED] if trusts else []) + describe_overruled(verdicts)


def _beside_bound(error: Estimate, bounds: set[float | None], n_forced: int) -> str:
    """Say how an error stands to the bounds of its batches."""
    if not (known := sorted(bound for bound in bounds if bound is not None)):
        return "No bound was promised."
    if len(bounds) > 1:
        return "These batches do not all have the same bound."
    if n_forced or not (error.value > known[0] or error.low > known[0]):
        return f"Its bound is {known[0]:.1%}."
    chance = "by more than chance explains" if error.low > known[0] else "but within chance"
    return f"That is above its bound of {known[0]:.1%}, {chance}."
