"""Counts of the recent rows, and the alarms for a new batch that differs from them.

- The window is the recent rows that the monitor keeps, as a `Stream`.
- The pool is the counts of the latest small batches, which are also tested together.
- A `Profile` gives each column a few bins, and counts the calibration rows in them. `cells`
  are such counts for new rows, of shape (n_columns, n_bins).
- `words` counts texts by the hash buckets of their words. It has a row per text column,
  whose last entry is the number of texts. Without such counts it may be a plain 0.
- `Terms` hold a classifier's promises, and the counts of its calibration rows.
- `risk` is the probability of a false alarm that a test may spend.
- `scope` names the tested rows in an alarm's text, such as "the last 900 rows".
- A `Tolerance` has the columns and the small shifts that the user wants no alarm for.
"""

import operator
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._calibration._assessment import Assessment
from .._calibration._bounds import chance_of_change, chance_of_rise, discount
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

_SEVERE_GAP = 0.5  # between a column's shares, then and now; it suggests another unit

_LEAST_TEXTS_PER_WORD = 5  # an alarm names a word only if this many texts have it
_MAX_WORDS = 8  # that one alarm names
_MAX_WORD_LENGTH = 40

# Shares of the risk of a false alarm.
_SHARE_OF_MODEL = 0.05
_SHARE_OF_COLUMNS = 0.25  # with free text, half of it goes to the words
_SHARE_OF_REVIEW_RATE = 0.15
_SHARE_OF_PREDICTIONS = 0.1
SHARE_OF_ERROR = 0.45

_IF_FAULTY = "If the data is faulty, mend it, void the batch and run it again."
_IF_REAL = "monitor.switch_to(monitor.recalibrated()), or fit again and switch to that."
ADVICE = (
    "If the model is unchanged and the data is correct, the incoming cases have changed. "
    f"Then call {_IF_REAL}"
)
MODEL_ADVICE = (
    "Ask its owner what changed. Then fit again, and switch_to the new classifier."
)
COLUMN_ADVICE = f"If the change is real, call {_IF_REAL}"


@saved_as("tally")
class Tally(NamedTuple):
    """The counts that the alarms test, of one batch or of several added up."""

    n_rows: int
    n_below: int  # rejected by the threshold
    n_unclear: int  # perhaps rejected too, but a full review queue forced an answer
    labels: np.ndarray  # rows per predicted class, then those of any other label
    cells: np.ndarray  # sampled rows per column and bin
    words: Any = 0  # the same per text column and bucket of words

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*map(operator.add, self, other))


def model_alarms(check: ModelCheck | None, risk: float) -> list[Alarm]:
    """Return an alarm if the model changed more labels than its own noise explains.

    `check` comes from asking the model again about rows kept from fit, and its `chance` is
    the p-value. `check` is None if the model was not asked.
    """
    if not check or check.chance > risk * _SHARE_OF_MODEL:
        return []
    noise = f", against {check.noise:.1%} between two calls at fit" if check.noise else ""
    text = (
        f"The model has changed: {check.share:.1%} of the rows kept from fit, half of them "
        f"near the boundary, now get another label{noise}. {MODEL_ADVICE} {check.advice}"
    )
    return [Alarm("model", None, text.strip())]


def review_alarms(tally: Tally, terms: Terms, risk: float, scope: str) -> list[Alarm]:
    """Return an alarm if the share of rows below the threshold differs from calibration.

    The test is Fisher's, once in each direction at half of the risk. The tally's unclear
    rows may or may not be below the threshold. Each test counts them in the way that makes
    an alarm less likely.
    """
    n = tally.n_rows
    n_calibration = terms.n_rows
    n_below_then = terms.n_below
    # The calibration row that sets a group's threshold always passes it, so calibration
    # understates the rejections. The test for a rise therefore adds one for each group.
    n_groups = len(terms.thresholds) - 1  # the first threshold is the overall one
    most_below_then = min(n_below_then + n_groups, n_calibration)
    p_rise = chance_of_rise(tally.n_below, n, most_below_then, n_calibration, terms.worth)
    # A fall in the rows below the threshold is a rise in those that pass it.
    n_surely_passing = n - tally.n_below - tally.n_unclear
    n_passing_then = n_calibration - n_below_then
    p_fall = chance_of_rise(n_surely_passing, n, n_passing_then, n_calibration, terms.worth)
    if 2 * min(p_rise, p_fall) > risk:
        return []
    text = (
        f"The threshold sends {tally.n_below / n:.1%} of {scope} to review, against "
        f"{n_below_then / n_calibration:.1%} at calibration. {ADVICE}"
    )
    return [Alarm("review_rate", None, text)]


def prediction_alarms(tally: Tally, terms: Terms, risk: float, scope: str) -> list[Alarm]:
    """Return an alarm if some label's share of the predictions differs from calibration.

    Only the label with the smallest p-value is reported, after Bonferroni's correction.
    """
    n = tally.n_rows
    n_calibration = terms.n_rows
    classes = terms.classes
    # One test for each class, and a last one for replies that are no valid label.
    p_values = [
        chance_of_change(now, n, before, n_calibration, terms.worth)
        for now, before in zip(tally.labels, terms.predictions, strict=True)
    ]
    k = int(np.argmin(p_values))
    if p_values[k] * len(p_values) > risk:
        return []
    label = show_value(classes[k]) if k < len(classes) else "no valid label"
    text = (
        f"The model gives {label} to {tally.labels[k] / n:.1%} of {scope}, against "
        f"{terms.predictions[k] / n_calibration:.1%} at calibration. {ADVICE}"
    )
    return [Alarm("predictions", None, text)]


def tally_of(decided: Decisions, sample: Encoded | None, profile: Profile | None) -> Tally:
    """Count a batch's decisions, and the column values of the `sample` of its rows.

    Without a sample or a profile, the counts of columns and words are zero placeholders.
    """
    cells = np.zeros((1, 1), int)
    words = np.zeros((), int)
    if profile and sample:
        cells = profile.count(profile.codes_of(sample))  # codes are the values as numbers
        words = profile.count_words(sample)
    # `decided.labels` numbers each prediction by its class. One more number is for any
    # other label.
    labels = np.bincount(decided.labels, minlength=len(decided.classes) + 1)
    n_below = int(decided.below.sum())
    return Tally(len(decided), n_below, decided.n_unclear, labels, cells, words)


def sample_of(X: Table, schema: Schema) -> Encoded | None:
    """Return a random sample of X, encoded as numbers, or None if X is sparse or empty."""
    if is_sparse(X) or not count_rows(X):
        return None
    return Encoded(schema, reread(schema, sample_rows(X)))


def reread(schema: Schema, X: Table) -> Table:
    """Read rows as `decide` did, without repeating its warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # decide has given them
        return read_table(schema, X, "Monitor")


def key_of_rows(sample: Encoded | None, n_rows: int) -> int:
    """Return a hash of a batch's `n_rows` rows, which ignores their order.

    The monitor uses it to tell a batch that is given again from a new one.

    Return 0, for no hash, unless `sample` has all of the rows. Which rows a smaller sample
    gets depends on their order.
    """
    if not sample or len(sample.codes) < n_rows:
        return 0
    return int(hash_rows(sample.codes, seed=0).sum())


def column_alarms(
    profile: Profile,
    cells: np.ndarray,
    latest: Encoded,
    risk: float,
    scope: str,
    tolerance: Tolerance,
    worth: float = 1.0,
) -> list[Alarm]:
    """Return an alarm for each column whose values have shifted, the clearest first.

    `cells` are compared with the counts of `profile`. `latest` is a sample of the new rows,
    from which the alarm's text may quote values. A row of the profile counts as `worth` of
    an independent one.
    """
    alarms = []
    for shift in find_shifts(profile, cells, risk, tolerance, worth):
        # A text column is profiled through its traits. For any other, `trait` is "".
        column, trait = profile.column_of(shift.column)
        # A shift is a change, from `before` to `now`, in the share of rows with an event,
        # such as a value above 5. Event 0 is a missing value, which no unit explains.
        is_numeric = not (trait or profile.categorical[shift.column])
        is_severe = abs(shift.now - shift.before) > _SEVERE_GAP or shift.now in (0, 1)
        suggests_other_unit = shift.event != 0 and is_numeric and is_severe
        hint = "its source and its unit" if suggests_other_unit else "its source"
        moved = describe_shift(profile, shift, latest, scope)
        text = f"{moved} Check {hint}. {_IF_FAULTY} {COLUMN_ADVICE}"
        alarms.append(Alarm("column", latest.schema.names[column], text))
    return alarms


def word_alarms(
    profile: Profile,
    tally: Tally,
    latest: Encoded,
    risk: float,
    scope: str,
    tolerance: Tolerance,
    worth: float,
) -> Iterator[Alarm]:
    """Yield an alarm for each text column in which words have become more common.

    That suggests a new topic. Only hash buckets are counted, so the words to name are
    looked up in `latest`, a sample of the new rows. A text of the profile counts as `worth`
    of an independent one.
    """
    if profile.words is None or not np.ndim(tally.words):  # a plain 0 means no counts
        return
    text_columns = zip(
        profile.texts, profile.texts_in(latest), tally.words, profile.words, strict=True
    )
    # j is the column's position in the table. `now` and `before` count the new and the
    # calibration texts that have a word of each bucket. Their last entry counts all texts.
    for (j, _), texts, now, before in text_columns:
        # The buckets that have become significantly more common, the clearest first.
        risen_buckets = find_rises(
            now, discount(before, worth), risk / len(profile.texts), tolerance.min_shift
        )
        if not len(risen_buckets) or j in tolerance.ignored:
            continue
        # The commonest word of each bucket comes last, and so is the one that stays.
        rarest_first = common_words(texts, _LEAST_TEXTS_PER_WORD)[::-1]
        word_in_bucket = {bucket_of(word): word for word in rarest_first}
        risen_words = [word_in_bucket[k] for k in risen_buckets if k in word_in_bucket]
        # For privacy, a word that holds a long number is never quoted.
        quoted = [
            show_value(shorten(word, _MAX_WORD_LENGTH))
            for word in risen_words
            if not re.search(r"\d{4}", word)
        ]
        examples = f": {show_list(quoted, _MAX_WORDS)}" if quoted else ""
        clearest = risen_buckets[0]
        text = (
            f"Column {latest.schema.labels[j]!r} may have a new topic. Words have become "
            f"common{examples}. The clearest is in "
            f"{now[clearest] / now[-1]:.1%} of {scope}, against "
            f"{before[clearest] / before[-1]:.1%} before. If such texts need a new label, "
            f"offer it on the review page and add it to the ledger. {COLUMN_ADVICE}"
        )
        yield Alarm("column", latest.schema.names[j], text)


@saved_as("stream")
@dataclass(frozen=True, eq=False)
class Stream:
    """The window: the scores of up to `size` recent rows, and counts of their values."""

    size: int
    rows: Assessment | None = None
    cells: np.ndarray | None = None  # their bins, of which older batches fade
    pool: Tally | None = None  # small batches so far, which are tested together too
    words: Any = 0  # as `cells`, for the buckets of words

    def after(self, rows: Assessment, tally: Tally, alarms: list[Alarm]) -> "Stream":
        """Return the stream with a batch added, and the oldest rows dropped to make room.

        `rows` are the batch's scores, at most `size` of them. The counts of the columns
        cannot drop single rows, so the older counts are scaled down instead. The pool is
        emptied once it has `size` rows, or if the batch has any alarm.
        """
        cells = tally.cells.astype(float)
        words = tally.words
        pool = self.pooled(tally)
        if self.rows is not None:
            n_old_kept = min(self.size - len(rows), len(self.rows))
            if self.cells is not None and self.cells.any():
                n_old_counted = self.cells[0].sum()  # every column counts each row once
                old_weight = min(n_old_kept / n_old_counted, 1)
                cells = cells + old_weight * self.cells
                words = np.float32(words + old_weight * self.words)
            latest_old_rows = self.rows.take(np.arange(-n_old_kept, 0))
            rows = Assessment.join([latest_old_rows, rows])
        ends_pool = alarms or pool.n_rows >= self.size
        next_pool = None if ends_pool else pool
        return Stream(self.size, rows, cells, next_pool, words)

    def holds_mended_fault(
        self,
        known: Profile | None,
        tally: Tally,
        sample: Encoded | None,
        alarms: list[Alarm],
        risk: float,
        tolerance: Tolerance,
    ) -> bool:
        """Say whether the window holds faulty values of a column that is now normal again.

        That is so if the batch differs from the window in some column, but not from
        calibration. `known` is the profile of calibration, and `alarms` are the batch's
        alarms against it.
        """
        window_profile = self.profile(known)
        if not (window_profile and sample):
            return False
        window_alarms = column_alarms(
            window_profile,
            tally.cells,
            sample,
            risk * _SHARE_OF_COLUMNS,
            scope="",  # the texts of these alarms are never shown
            tolerance=tolerance,
        )
        unlike_window = {alarm.column for alarm in window_alarms}
        unlike_calibration = {alarm.column for alarm in alarms}
        return bool(unlike_window - unlike_calibration)

    def pooled(self, tally: Tally) -> Tally:
        """Add a batch's counts to those of the small batches before it."""
        return tally if self.pool is None else self.pool.plus(tally)

    def profile(self, known: Profile | None) -> Profile | None:
        """Return the `known` profile with the window's counts in place of its own.

        If the window has no counts, `known` is returned as it is.
        """
        if known is None or self.cells is None:
            return known
        counts = np.floor(self.cells).astype(int)  # scaling down has left fractions
        # Give what rounding has lost to the fullest bin, so all columns have one total.
        totals = counts.sum(axis=1)
        fullest_bins = counts.argmax(axis=1)
        counts[np.arange(len(counts)), fullest_bins] += totals.max() - totals
        # `self.words` is a plain 0 if no words were counted.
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
    """Return a batch's alarms on its columns, its review rate and its predictions.

    `pooled` is the batch plus the small batches before it. If that has more rows, both are
    tested, each at half of the risk. Only the first alarm per kind and column is kept.
    """
    scopes = {"the rows": batch}
    if pooled.n_rows > batch.n_rows:
        scopes[f"the last {pooled.n_rows:,} rows"] = pooled
    alarms = list[Alarm]()
    scope_risk = risk / len(scopes)
    for scope, tally in scopes.items():
        if profile and sample:
            n_tests = 2 if profile.texts else 1  # the words take half, if there is text
            column_risk = scope_risk * _SHARE_OF_COLUMNS / n_tests
            alarms += word_alarms(
                profile, tally, sample, column_risk, scope, tolerance, terms.worth
            )
            alarms += column_alarms(
                profile, tally.cells, sample, column_risk, scope, tolerance, terms.worth
            )
        alarms += review_alarms(tally, terms, scope_risk * _SHARE_OF_REVIEW_RATE, scope)
        alarms += prediction_alarms(tally, terms, scope_risk * _SHARE_OF_PREDICTIONS, scope)
    first: dict[tuple[object, ...], Alarm] = {}
    for alarm in alarms:
        first.setdefault((alarm.kind, alarm.column), alarm)
    return list(first.values())
