"""A few rows with the model's answers at fit, to tell later if it is the same model."""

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

_MAX_ROWS = 200
_MAX_CANDIDATES = 1_000
# How many changed rows are asked about again, and how often, to tell a new model from
# slips: where no label varied at fit, and where some did.
_IF_STEADY = (3, 8)
_IF_NOISY = (16, 3)
# However slips are spread, 16 rows vary between two calls for each that agrees twice and
# then differs four times.
_LASTING_SHARE = 1 / 17
_SURE = 1e-4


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
        """Keep the rows of least margin, where a change shows first, and as many others.

        The rows must come in random order.
        """
        if margins is None:
            margins = _linear_margins(schema, codes[:_MAX_CANDIDATES], labels)
        nearest = np.argsort(margins, kind="stable")[: _MAX_ROWS // 2]
        kept = pd.unique(np.append(nearest, np.arange(len(margins))))[:_MAX_ROWS]
        return cls(schema, codes[kept], labels[kept])

    @classmethod
    def record(cls, model: Model, data: TrainingSet, *, regresses: bool) -> "Replay":
        """Ask the model about a sample of the rows."""
        size = _MAX_ROWS if regresses or is_sparse(data.X) else _MAX_CANDIDATES
        chosen = np.random.default_rng(0).permutation(count_rows(data.X))[:size]
        schema = data.schema
        X = take_rows(data.X, chosen)
        answers = (
            ask_values(model, schema.as_given(X))
            if regresses
            else data.replies(model, chosen)
        )
        rows = X if is_sparse(X) else Encoded(schema, X).true_codes
        if size == _MAX_ROWS:
            return cls(schema, rows, answers)
        is_valid = ~invalid_labels(model, answers)
        return cls.near_boundary(schema, rows[is_valid], answers[is_valid], None)

    @property
    def has_stand_ins(self) -> bool:
        """Whether a saved file lacks some of the rows' own values."""
        return bool(self.schema.private_names) and not self.schema.is_text_alone

    def to_keep(self, model: Model, data: TrainingSet, *, regresses: bool) -> "Replay":
        """Return rows that may be saved, and that the model may be asked about again."""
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
        # Codes round a huge integer or a nanosecond, and such a row would be a new one.
        real = set(digest_rows(data.X, ""))
        is_real = np.array([key in real for key in digest_rows(kept._table, "")])
        return replace(kept, rows=kept.rows[is_real], answers=kept.answers[is_real])

    def _without_private_values(self, model: Model, *, regresses: bool) -> "Replay":
        """Return rows that can be saved. Text alone is kept, since it is all there is.

        Among other columns, identifiers and texts get stand-ins. The model may read those,
        so it is asked again.
        """
        if not self.schema.private_names:
            return self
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
            is_kept = np.isfinite(answers) if regresses else ~invalid_labels(model, answers)
            if len(set(answers[is_kept].tolist())) >= min(
                len(set(self.answers.tolist())), 2
            ):
                changed = bool(np.any(answers.astype(object) != self.answers))
                rows = self.rows[is_kept]
                return Replay(schema, rows, answers[is_kept], reads_private=changed)
            reaction = f"always replies {answers.tolist()[0]!r}"
        warn(
            f"The model cannot be checked for changes. No value of {schema.private_names} "
            f"is saved, and for stand-ins it {reaction}. Have it take unknown values "
            "there, and give it what it looks up by them as columns."
        )
        return Replay(schema, self.rows[:0], self.answers[:0])

    def with_noise(self, model: Model) -> "Replay":
        """Ask about the rows once more, past any cache, and note how many answers vary."""
        if not len(self.answers):
            return self
        try:
            varied = past_caches(lambda: self._changed(model, self._table, False))[0]
        except Exception as error:
            if is_outage(error, model):
                raise
            return self  # it cannot take rebuilt rows, which only a check needs
        return replace(self, varied=tuple(np.flatnonzero(varied).tolist()))

    def check(self, model: Model, *, regresses: bool, afresh: bool = True) -> ModelCheck:
        """Ask the model about the rows again; with `afresh`, past any cache.

        Some models slip now and then, so a changed answer alone proves nothing. Two tests
        share the risk: whether more rows have changed than varied at fit, and whether too
        many stay changed when they are asked about again and again.
        """

        def changes_of(rows: np.ndarray) -> tuple[np.ndarray, bool]:
            ask = functools.partial(self._changed, model, self._table, regresses, rows)
            return past_caches(ask) if afresh else (ask(), False)

        n = len(self.answers)
        n_varied = len(self.varied)
        changed, was_cached = changes_of(np.arange(n))
        n_rows, n_calls = _IF_NOISY if n_varied else _IF_STEADY
        lasting = np.setdiff1d(np.flatnonzero(changed), self.varied)[:n_rows].astype(int)
        for _ in range(n_calls):
            lasting = lasting[changes_of(lasting)[0]] if len(lasting) else lasting
        chance = 2 * min(
            chance_of_rise(changed.sum(), n, n_varied, n),
            stats.binom.sf(
                len(lasting) - 1, len(lasting) + n_varied, _LASTING_SHARE * bool(n_varied)
            ),
        )
        advice = "Change the RemoteModel's version, or its cache will give the old answers."
        digest = np.packbits(changed).tobytes().hex() if chance <= _SURE else ""
        return ModelCheck(
            float(np.mean(changed)), advice * was_cached, digest, n_varied / n, chance
        )

    @property
    def _table(self) -> Table:
        return (
            self.rows if is_sparse(self.rows) else table_from_codes(self.schema, self.rows)
        )

    def reads_codes(self, model: Model, *, regresses: bool) -> bool:
        """Say whether the answers change with the codes of a `category` dtype alone."""
        X = table_from_codes(self.schema, self.rows)
        try:
            shifted = self._changed(model, with_shifted_codes(X), regresses)
        except (IndexError, KeyError, TypeError, ValueError):
            return False  # then it will refuse the unseen value too, in its own words
        return bool(shifted.any() and np.any(shifted != self._changed(model, X, regresses)))

    def _changed(
        self, model: Model, X: Table, regresses: bool, rows: Any = slice(None)
    ) -> np.ndarray:
        """Say which of these rows get another answer than at fit."""
        X = self.schema.as_given(take_rows(X, rows))
        answers = self.answers[rows]
        if regresses:
            noise = 1e-6 * np.abs(self.answers).max()
            return ~(np.abs(ask_values(model, X) - answers) <= noise)
        return ask_labels(model, X).astype(object) != answers


def _linear_margins(schema: Schema, codes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Guess how far each row is from the boundary, where there is no student to say."""
    index = pd.factorize(labels[: len(codes)])[0]
    if not index.any():
        return np.zeros(len(codes))
    features = Features(codes, schema.categorical).standardise(codes)
    scores = Ridge().fit(features, np.eye(index.max() + 1)[index]).predict(features)
    return np.diff(np.sort(scores, axis=1)[:, -2:], axis=1)[:, 0]
