"""Counts of the recent rows, and the alarms for a new batch that differs from them."""

import operator
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._calibration._assessment import Assessment
from .._calibration._bounds import chance_of_change, chance_of_rise
from .._calibration._shift_text import describe_shift
from .._calibration._shifts import Tolerance, find_rises, find_shifts
from .._calibration._terms import Terms
from .._imitation._replay import ModelCheck
from .._saving._parts import saved_as
from .._table._containers import count_rows, is_sparse
from .._table._encoded import Encoded
from .._table._hashing import hash_rows
from .._table._profile import Profile, sample_rows
from .._table._reading import read_table
from .._table._schema import Schema
from .._table._words import bucket_of, common_words
from .._utils._labels import shorten, show_list, show_value
from .._utils._types import Table
from ._decisions import Decisions
from ._report import Alarm

_SEVERE = 0.5  # a gap in shares that suggests another unit

_LEAST_NAMED = 5  # texts, before a word is named
_MAX_NAMED = 8

# Shares of the risk of a false alarm.
_SHARE_OF_MODEL = 0.05
_SHARE_OF_COLUMNS = 0.25  # with free text, half of it goes to the words
_SHARE_OF_REVIEW_RATE = 0.15
_SHARE_OF_PREDICTIONS = 0.1
SHARE_OF_ERROR = 0.45

_IF_REAL = "monitor.switch_to(monitor.recalibrated()), or fit again and switch to that."
ADVICE = f"If the model and the columns are right, the rows have changed: call {_IF_REAL}"
MODEL_ADVICE = (
    "Ask its owner what changed. Then fit again, and switch_to the new classifier."
)
COLUMN_ADVICE = f"If the change is real, call {_IF_REAL}"


@saved_as("tally")
class Tally(NamedTuple):
    n_rows: int
    n_below: int  # rejected by the threshold
    n_unclear: int  # perhaps so too
    labels: np.ndarray  # rows per predicted class, then those of any other label
    cells: np.ndarray  # sampled rows per column and bin
    words: Any = 0  # the same per text column and bucket of words

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*map(operator.add, self, other))


def model_alarms(check: ModelCheck | None, risk: float) -> list[Alarm]:
    if not check or check.chance > risk * _SHARE_OF_MODEL:
        return []
    noise = f", against {check.noise:.1%} between two calls at fit" if check.noise else ""
    text = (
        f"The model has changed: {check.share:.1%} of the rows kept from fit, half of them "
        f"near the boundary, now get another label{noise}. {MODEL_ADVICE} {check.advice}"
    )
    return [Alarm("model", None, text.strip())]


def review_alarms(tally: Tally, terms: Terms, risk: float, scope: str) -> list[Alarm]:
    """Test the share of rows below the threshold against that at calibration."""
    n = tally.n_rows
    n_known = terms.n_rows
    known = terms.n_below
    # Each group's threshold lets one calibration row pass that a new row could not match.
    most = min(known + len(terms.thresholds) - 1, n_known)
    rise = chance_of_rise(tally.n_below, n, most, n_known)
    fall = chance_of_rise(n - tally.n_below - tally.n_unclear, n, n_known - known, n_known)
    if 2 * min(rise, fall) > risk:
        return []
    text = (
        f"The threshold sends {tally.n_below / n:.1%} of {scope} to review, against "
        f"{known / n_known:.1%} at calibration. {ADVICE}"
    )
    return [Alarm("review_rate", None, text)]


def prediction_alarms(tally: Tally, terms: Terms, risk: float, scope: str) -> list[Alarm]:
    """Test each label's share against that at calibration."""
    n = tally.n_rows
    n_known = terms.n_rows
    classes = terms.classes
    chances = [
        chance_of_change(now, n, before, n_known)
        for now, before in zip(tally.labels, terms.predictions, strict=True)
    ]
    k = int(np.argmin(chances))
    if chances[k] * len(classes) > risk:
        return []
    label = show_value(classes[k]) if k < len(classes) else "no valid label"
    text = (
        f"The model gives {label} to {tally.labels[k] / n:.1%} of {scope}, against "
        f"{terms.predictions[k] / n_known:.1%} at calibration. {ADVICE}"
    )
    return [Alarm("predictions", None, text)]


def tally_of(decided: Decisions, sample: Encoded | None, profile: Profile | None) -> Tally:
    """Return the counts of a batch, of which `sample` has some rows."""
    cells = np.zeros((1, 1), int)
    words = np.zeros((), int)
    if profile and sample:
        cells = profile.count(profile.codes_of(sample))
        words = profile.count_words(sample)
    labels = np.bincount(decided.labels, minlength=len(decided.classes) + 1)
    n_below = int(decided.below.sum())
    return Tally(len(decided), n_below, decided.n_unclear, labels, cells, words)


def sample_of(X: Table, schema: Schema) -> Encoded | None:
    if is_sparse(X) or not count_rows(X):
        return None
    return Encoded(schema, reread(schema, sample_rows(X)))


def reread(schema: Schema, X: Table) -> Table:
    """Read rows as `decide` did, without repeating its warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # decide has given them
        return read_table(schema, X, "Monitor")


def key_of_rows(sample: Encoded | None, n_rows: int) -> int:
    """Return a hash of the batch's rows, whatever their order, or 0 if there is none."""
    if not sample or len(sample.codes) < n_rows:  # a mere sample depends on the order
        return 0
    return int(hash_rows(sample.codes, 0).sum())


def column_alarms(
    profile: Profile,
    cells: np.ndarray,
    latest: Encoded,
    risk: float,
    scope: str,
    tolerance: Tolerance,
) -> list[Alarm]:
    """Test each column's most surprising event. `latest` are rows to quote from."""
    alarms = []
    for shift in find_shifts(profile, cells, risk, tolerance):
        column, trait = profile.column_of(shift.column)
        is_number = shift.event and not (trait or profile.categorical[shift.column])
        is_severe = abs(shift.now - shift.before) > _SEVERE or shift.now in (0, 1)
        hint = "its source and its unit" if is_number and is_severe else "its source"
        moved = describe_shift(profile, shift, latest, scope)
        text = f"{moved} Check {hint}, and mend it. {COLUMN_ADVICE}"
        alarms.append(Alarm("column", latest.schema.names[column], text))
    return alarms


def word_alarms(
    profile: Profile,
    tally: Tally,
    latest: Encoded,
    risk: float,
    scope: str,
    tolerance: Tolerance,
) -> Iterator[Alarm]:
    """Test whether words have become common, as they do with a new topic."""
    if profile.words is None or not np.ndim(tally.words):
        return
    columns = zip(
        profile.texts, profile.texts_in(latest), tally.words, profile.words, strict=True
    )
    for (j, _), texts, now, before in columns:
        risen = find_rises(now, before, risk / len(profile.texts), tolerance.min_shift)
        if not len(risen) or j in tolerance.ignored:
            continue
        words = {bucket_of(word): word for word in common_words(texts, _LEAST_NAMED)[::-1]}
        found = (words[k] for k in risen if k in words)
        named = [show_value(shorten(w, 40)) for w in found if not re.search(r"\d{4}", w)]
        examples = f": {show_list(named, _MAX_NAMED)}" if named else ""
        text = (
            f"Column {latest.schema.labels[j]!r} may have a new topic. Words have become "
            f"common{examples}. The clearest is in "
            f"{now[risen[0]] / now[-1]:.1%} of {scope}, against "
            f"{before[risen[0]] / before[-1]:.1%} before. If such texts need a new label, "
            f"offer it on the review page and add it to the ledger. {COLUMN_ADVICE}"
        )
        yield Alarm("column", latest.schema.names[j], text)


@saved_as("stream")
@dataclass(frozen=True, eq=False)
class Stream:
    """Up to `size` recent rows."""

    size: int
    rows: Assessment | None = None
    cells: np.ndarray | None = None  # their bins, of which older batches fade
    pool: Tally | None = None  # small batches so far, which are tested together too
    words: Any = 0  # as `cells`, for the buckets of words

    def after(self, rows: Assessment, tally: Tally, alarms: list[Alarm]) -> "Stream":
        """Add a batch."""
        cells = tally.cells.astype(float)
        words = tally.words
        pool = self.pooled(tally)
        if self.rows is not None:
            room = min(self.size - len(rows), len(self.rows))
            if self.cells is not None and self.cells.any():
                kept = min(room / self.cells[0].sum(), 1)
                cells = cells + kept * self.cells
                words = np.float32(words + kept * self.words)
            rows = Assessment.join([self.rows.take(np.arange(-room, 0)), rows])
        is_full = alarms or pool.n_rows >= self.size
        return Stream(self.size, rows, cells, None if is_full else pool, words)

    def holds_mended_fault(
        self,
        known: Profile | None,
        tally: Tally,
        sample: Encoded | None,
        alarms: list[Alarm],
        risk: float,
        tolerance: Tolerance,
    ) -> bool:
        """Say whether a column is normal in this batch, and was not in the window."""
        window = self.profile(known)
        if not (window and sample):
            return False
        moved = column_alarms(
            window, tally.cells, sample, risk * _SHARE_OF_COLUMNS, "", tolerance
        )
        return bool({alarm.column for alarm in moved} - {alarm.column for alarm in alarms})

    def pooled(self, tally: Tally) -> Tally:
        """Add a batch's counts to those of the small batches before it."""
        return tally if self.pool is None else self.pool.plus(tally)

    def profile(self, known: Profile | None) -> Profile | None:
        """Return the window's columns, in the bins of the `known` profile."""
        if known is None or self.cells is None:
            return known
        counts = np.floor(self.cells).astype(int)
        # Give what rounding has lost to the fullest bin, so that all columns count alike.
        lost = counts.sum(axis=1).max() - counts.sum(axis=1)
        counts[np.arange(len(counts)), counts.argmax(axis=1)] += lost
        words = np.rint(self.words).astype(np.int32) if np.ndim(self.words) else None
        return replace(known, counts=counts, words=words)


def find_alarms(
    batch: Tally,
    pooled: Tally,
    sample: Encoded | None,
    profile: Profile | None,
    terms: Terms,
    risk: float,
    tolerance: Tolerance,
) -> list[Alarm]:
    """Test a batch alone and with its pool, and keep one alarm per kind and column."""
    scopes = {"the rows": batch}
    if pooled.n_rows > batch.n_rows:
        scopes[f"the last {pooled.n_rows:,} rows"] = pooled
    alarms = list[Alarm]()
    risk = risk / len(scopes)
    for scope, tally in scopes.items():
        if profile and sample:
            own = risk * _SHARE_OF_COLUMNS / (1 + bool(profile.texts))
            alarms += word_alarms(profile, tally, sample, own, scope, tolerance)
            alarms += column_alarms(profile, tally.cells, sample, own, scope, tolerance)
        alarms += review_alarms(tally, terms, risk * _SHARE_OF_REVIEW_RATE, scope)
        alarms += prediction_alarms(tally, terms, risk * _SHARE_OF_PREDICTIONS, scope)
    first: dict[tuple[object, ...], Alarm] = {}
    for alarm in alarms:
        first.setdefault(alarm[:2], alarm)
    return list(first.values())
