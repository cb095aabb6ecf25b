"""A few rows with the model's answers at fit, to tell later if it is the same model.

The rows are stored as *codes*, one float per cell. A *private* column, listed in
`schema.private_names`, holds identifiers or free text. Its values are not saved, so the
stored rows have *stand-ins* there: a digest of the value, and for a text also its common
words. `regresses` says that the model gives numbers, and not labels.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import Ridge

from .._calibration._bounds import chance_of_rise
from .._saving._parts import saved_as
from .._table._containers import count_rows, is_sparse, take_rows
from .._table._encoded import Encoded, Features, table_from_codes
from .._table._hashing import digest_rows
from .._table._reading import with_shifted_codes
from .._table._schema import Schema
from .._utils._checks import warn
from .._utils._types import Model, Table
from ..models._cache import past_caches
from ..models._clients import describe
from ..models._query import ask_labels, ask_values, invalid_labels, is_outage
from ..models._real_rows import made_up_rows, takes_real_rows_only
from ._reference import TrainingSet

_MAX_ROWS = 200  # that are stored
_MAX_CANDIDATES = 1_000  # rows from which those are picked
# How many changed rows are asked about again, and how often, to tell a new model from a
# random one: where no label varied at fit, and where some did.
_IF_STEADY = (3, 8)
_IF_NOISY = (16, 3)
# With an unchanged but random model, a row is at least 16 times as likely to vary between
# the two calls at fit as to agree in both and then differ in four later calls. So among
# the rows that do either, at most this share do the second.
_LASTING_SHARE = 1 / 17
_SURE = 1e-4  # the p-value at which the model has surely changed


class ModelCheck(NamedTuple):
    share: float  # of the stored rows, whose answer has changed
    advice: str  # on a cache, should the model have changed
    digest: str  # of which answers have changed, or "" unless the model surely has
    noise: float  # the share that varied between two calls at fit
    chance: float  # of so many changes, if the model is the same


@saved_as("replay")
@dataclass(frozen=True, eq=False)
class Replay:
    """`rows` are codes, or a sparse matrix if the table was one."""

    schema: Schema
    rows: Any
    answers: np.ndarray
    varied: tuple[int, ...] = ()  # the rows that got another answer in a second call at fit
    reads_private: bool = False  # stand-ins for identifiers and texts changed some answers

    @classmethod
    def near_boundary(
        cls, schema: Schema, codes: Any, labels: np.ndarray, margins: np.ndarray | None
    ) -> "Replay":
        """Keep rows near the boundary, where a change shows first, and random others.

        `margins` says how far each row is from the boundary. If it is None, a linear model
        guesses that. The rows must come in random order, since the first ones serve as the
        random sample.
        """
        if margins is None:
            margins = _linear_margins(schema, codes[:_MAX_CANDIDATES], labels)
        nearest = np.argsort(margins, kind="stable")[: _MAX_ROWS // 2]
        # Fill up with the first rows that are not among those.
        nearest_then_all = np.append(nearest, np.arange(len(margins)))
        kept = pd.unique(nearest_then_all)[:_MAX_ROWS]
        return cls(schema, codes[kept], labels[kept])

    @classmethod
    def record(cls, model: Model, data: TrainingSet, *, regresses: bool) -> "Replay":
        """Ask the model about a sample of the rows, and keep those with its answers.

        For a classifier on a dense table, more rows are labelled than are kept, so that
        half of the kept ones can lie near the boundary.
        """
        keeps_whole_sample = regresses or is_sparse(data.X)
        size = _MAX_ROWS if keeps_whole_sample else _MAX_CANDIDATES
        chosen = np.random.default_rng(0).permutation(count_rows(data.X))[:size]
        schema = data.schema
        X = take_rows(data.X, chosen)
        answers = (
            ask_values(model, schema.as_given(X))
            if regresses
            else data.replies(model, chosen)
        )
        # `true_codes` includes the protected values, which the model will need again.
        rows = X if is_sparse(X) else Encoded(schema, X).true_codes
        if keeps_whole_sample:
            return cls(schema, rows, answers)
        is_valid = ~invalid_labels(model, answers)
        return cls.near_boundary(schema, rows[is_valid], answers[is_valid], margins=None)

    @property
    def has_stand_ins(self) -> bool:
        """Whether a saved file lacks some of the rows' own values.

        A table of nothing but text has no stand-ins, since its texts are saved.
        """
        return bool(self.schema.private_names) and not self.schema.is_text_alone

    def to_keep(self, model: Model, data: TrainingSet, *, regresses: bool) -> "Replay":
        """Return a replay that may be saved, and that the model may be asked about again.

        Private values are replaced. A model with `real_rows_only` may get only rows that
        are exactly as in `data`, so for that model all others are dropped.
        """
        if not takes_real_rows_only(model):
            return self._without_private_values(model, regresses=regresses)
        if self.has_stand_ins:
            warn(
                "The model cannot be checked for changes. No value of "
                f"{self.schema.private_names} is saved, and with real_rows_only it may get "
                "no stand-ins. The monitor still watches its predictions."
            )
            return Replay(self.schema, self.rows[:0], self.answers[:0])
        kept = self._without_private_values(model, regresses=regresses)
        if is_sparse(kept.rows):
            return kept
        # Codes round huge integers and nanoseconds, so a rebuilt row may not be a real one.
        real_digests = set(digest_rows(data.X, salt=""))
        rebuilt_digests = digest_rows(kept._table, salt="")
        is_real = np.array([digest in real_digests for digest in rebuilt_digests])
        return replace(kept, rows=kept.rows[is_real], answers=kept.answers[is_real])

    def _without_private_values(self, model: Model, *, regresses: bool) -> "Replay":
        """Return a replay with stand-ins for identifiers and texts, which can be saved.

        The model may read those columns, so it is asked again. If it then fails, or gives
        all rows one answer, this warns and returns a replay with no rows. A table of
        nothing but text keeps its texts, since they are all there is.
        """
        if not self.schema.private_names:
            return self
        # This schema decodes private values to their stand-ins, as a loaded one will.
        schema = self.schema.for_replay(self.rows)
        if schema.is_text_alone:
            return replace(self, schema=schema)
        ask = ask_values if regresses else ask_labels
        try:
            with made_up_rows(model):
                answers = ask(model, table_from_codes(schema, self.rows))
        except Exception as error:
            if is_outage(error, model):
                raise
            reaction = f"raises {describe(error)}"
        else:
            is_valid = (
                np.isfinite(answers) if regresses else ~invalid_labels(model, answers)
            )
            n_distinct = len(set(answers[is_valid].tolist()))
            n_distinct_before = len(set(self.answers.tolist()))
            # The answers must still vary, unless they never did.
            if n_distinct >= min(n_distinct_before, 2):
                changed = bool(np.any(answers.astype(object) != self.answers))
                rows = self.rows[is_valid]
                return Replay(schema, rows, answers[is_valid], reads_private=changed)
            reaction = f"always replies {answers.tolist()[0]!r}"
        warn(
            f"The model cannot be checked for changes. No value of {schema.private_names} "
            f"is saved, and for stand-ins it {reaction}. Have it take unknown values "
            "there, and give it what it looks up by them as columns."
        )
        return Replay(schema, self.rows[:0], self.answers[:0])

    def with_noise(self, model: Model) -> "Replay":
        """Return a copy that notes which labels vary in a second, uncached call."""
        if not len(self.answers):
            return self
        try:
            varied, _ = past_caches(
                lambda: self._changed(model, self._table, regresses=False)
            )
        except Exception as error:
            if is_outage(error, model):
                raise
            # The model fails on rows rebuilt from codes. Only `check` needs it to take
            # those, so this must not stop the fit.
            return self
        return replace(self, varied=tuple(np.flatnonzero(varied).tolist()))

    def check(self, model: Model, *, regresses: bool, afresh: bool = True) -> ModelCheck:
        """Ask about the rows again, and return the evidence that the model has changed.

        With `afresh`, no cached answer is used. Some models are a little random, so a
        changed answer alone proves nothing. There are two tests: whether more rows have
        changed than varied at fit, and whether too many stay changed when they are asked
        about again and again. The smaller p-value is doubled, as a Bonferroni correction.
        """

        def changes_of(rows: np.ndarray) -> tuple[np.ndarray, bool]:
            """Return which of these rows have changed, and whether a cache held any."""
            ask = functools.partial(self._changed, model, self._table, regresses, rows)
            return past_caches(ask) if afresh else (ask(), False)

        n_stored = len(self.answers)
        n_varied = len(self.varied)
        changed, was_cached = changes_of(np.arange(n_stored))
        # Take a few changed rows that were steady at fit, and ask about them several times.
        # The `lasting` ones are those that differ from their answer at fit in every call.
        n_to_repeat, n_calls = _IF_NOISY if n_varied else _IF_STEADY
        newly_changed = np.setdiff1d(np.flatnonzero(changed), self.varied)
        lasting = newly_changed[:n_to_repeat].astype(int)
        for _ in range(n_calls):
            if len(lasting):
                still_changed, _ = changes_of(lasting)
                lasting = lasting[still_changed]
        n_lasting = len(lasting)

        # Test 1 is Fisher's exact test, of the share changed against the share that varied.
        p_more_changed = chance_of_rise(changed.sum(), n_stored, n_varied, n_stored)
        # Test 2 is the chance of so many lasting rows, among those that last or varied.
        # If nothing varied at fit, none should last, and one lasting change is proof.
        lasting_share = _LASTING_SHARE if n_varied else 0.0
        p_lasting = stats.binom.sf(n_lasting - 1, n_lasting + n_varied, lasting_share)
        chance = 2 * min(p_more_changed, p_lasting)

        advice = "Change the RemoteModel's version, or its cache will give the old answers."
        # The mask of changed rows, in hex, tells one changed model from another.
        digest = np.packbits(changed).tobytes().hex() if chance <= _SURE else ""
        return ModelCheck(
            share=float(np.mean(changed)),
            advice=advice if was_cached else "",
            digest=digest,
            noise=n_varied / n_stored,
            chance=chance,
        )

    @property
    def _table(self) -> Table:
        """The stored rows, in the table type of fit."""
        return (
            self.rows if is_sparse(self.rows) else table_from_codes(self.schema, self.rows)
        )

    def reads_codes(self, model: Model, *, regresses: bool) -> bool:
        """Say whether the model reads a pandas category's `.cat.codes`, and not its values.

        The test shifts those integers by one and leaves the values as they are. Answers
        that change without the shift too are no evidence.
        """
        X = table_from_codes(self.schema, self.rows)
        try:
            changed_by_shift = self._changed(model, with_shifted_codes(X), regresses)
        except (IndexError, KeyError, TypeError, ValueError):
            # It refuses an extra category, so it cannot silently misread an unseen one.
            return False
        if not changed_by_shift.any():
            return False
        changed_anyway = self._changed(model, X, regresses)
        return bool(np.any(changed_by_shift != changed_anyway))

    def _changed(
        self, model: Model, X: Table, regresses: bool, rows: Any = slice(None)
    ) -> np.ndarray:
        """Say which of the rows at the indices `rows` get another answer than at fit.

        X holds all the stored rows, as a table.
        """
        X = self.schema.as_given(take_rows(X, rows))
        answers = self.answers[rows]
        if regresses:
            tolerance = 1e-6 * np.abs(self.answers).max()
            # Negated, so that NaN counts as a change.
            return ~(np.abs(ask_values(model, X) - answers) <= tolerance)
        return ask_labels(model, X).astype(object) != answers


def _linear_margins(schema: Schema, codes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Guess how far each row is from the boundary, by a ridge regression on the labels.

    The guess is the lead of the row's best class over the next. It is 0 if all rows have
    one label. `labels` may be longer than `codes`, and the rest is ignored.
    """
    class_ids, _ = pd.factorize(labels[: len(codes)])
    if not class_ids.any():  # all are 0, so there is one class
        return np.zeros(len(codes))
    features = Features(codes, schema.categorical).standardise(codes)
    one_hot_labels = np.eye(class_ids.max() + 1)[class_ids]
    scores = Ridge().fit(features, one_hot_labels).predict(features)
    ordered = np.sort(scores, axis=1)
    return ordered[:, -1] - ordered[:, -2]
