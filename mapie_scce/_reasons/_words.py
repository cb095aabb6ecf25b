"""Reasons for text: the words that decide a label."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from .._calibration._queue import Decided
from .._reference._replay import Replay
from .._table._chunks import Chunking
from .._table._containers import count_rows, indexed_as
from .._table._encoded import Encoded
from .._table._hashing import hash_rows
from .._table._words import WORD
from .._text._deletions import Deletion, find_deletions, with_texts
from .._text._features import Encoder, Views
from .._text._student import TextErrorModel, TextStudent
from .._utils._types import Label, Model, Table
from ..explanation._facts import Change, Factor, Word
from ..explanation._wording import listed, show_value
from ._describing import Describer, strongest
from ._surrogate import KINDS, Reasons, Request, Surrogate

# Each text column's name, and the words that people use for it.
Columns: TypeAlias = list[tuple[Hashable, str]]


class TextSurrogate(Surrogate):
    """The student of a text, with the model and the encoder that a saved file may lack."""

    kinds = KINDS[:1]
    chunking = Chunking(1_024)
    error_model = TextErrorModel

    def __init__(self, student: TextStudent, model: Model, encoder: Encoder) -> None:
        super().__init__(student.features.schema)
        self.student, self.model, self.encoder = student, model, encoder
        self._last: tuple[object, Views] = None, []

    def classes(self) -> np.ndarray:
        return self.student.classes

    def replay(self) -> Replay:
        return self.student.replay

    def inputs(self, X: Table) -> Views:
        """The last rows' views are kept, since the student and the outcomes read them."""
        features = self.student.features
        key = features.texts(X), Encoded(self.schema, X).codes.tobytes()
        if (last := self._last)[0] != key:
            last = self._last = key, features.views(X, self.encoder)
        return last[1]

    def as_if_new(self, X: Table, confidence: np.ndarray) -> np.ndarray:
        """The student has learned its rows by heart, so it kept their held-out scores."""
        student = self.student
        seen = pd.Series(student.seen_confidence, student.seen).groupby(level=0).first()
        kept = seen.reindex(hash_rows(Encoded(self.schema, X).codes, 0)).to_numpy()
        return np.where(np.isnan(kept), confidence, kept)

    def find_reasons(self, X: Table, decided: Decided, request: Request) -> Reasons:
        features, everyone = self.student.features, np.arange(count_rows(X))
        labels = self.schema.in_table_order(self.schema.labels_with(request.names))
        columns = [(self.schema.table_names[j], labels[j]) for j in features.columns]
        free = [
            k for k, (name, _) in enumerate(columns) if name not in (request.lock or ())
        ]
        deletions = find_deletions(
            self.student,
            self.model,
            X,
            self.student.scores(self.inputs(X)),
            decided.rows.prediction,
            free,
            np.array(request.classes, dtype=object),
        )
        rows = zip(deletions, *features.texts(X), strict=True)
        variants = with_texts(features, X, everyone, [d.texts for d in deletions])
        values = Describer(Encoded(self.schema, X), [], {}).values
        return Reasons(
            "counterfactual",
            [_changes(deletion, texts, columns) for deletion, *texts in rows],
            [deletion.label for deletion in deletions],
            [_factors(deletion, columns, request.classes) for deletion in deletions],
            values[:, np.argsort(self.schema.places)],
            np.zeros(X.shape),
            indexed_as(variants, X, everyone),
            [_words(deletion, columns) for deletion in deletions],
        )


def _changes(deletion: Deletion, texts: list[str], columns: Columns) -> tuple[Change, ...]:
    """Return a change for each text column that loses words."""
    changes = []
    for k, (name, label) in enumerate(columns):
        if gone := {word.text for word in deletion.deleted if word.column == k}:
            in_order = [w for w in dict.fromkeys(WORD.findall(texts[k])) if w in gone]
            share, shown = (
                len(gone) / len(deletion.deleted),
                listed(list(map(show_value, in_order))),
            )
            changes.append(
                Change(
                    name,
                    texts[k],
                    deletion.texts[k],
                    share,
                    label,
                    shown,
                    "(left out)",
                    "words",
                )
            )
    return tuple(changes)


def _factors(
    deletion: Deletion, columns: Columns, classes: Sequence[Label]
) -> tuple[Factor, ...]:
    ranked = sorted(deletion.words, key=lambda word: -abs(word.weight))
    return tuple(
        Factor(
            columns[word.column][1],
            show_value(word.text),
            word.weight,
            word.rival if word.weight < 0 and word.rival in classes else None,
        )
        for word in (ranked[k] for k in strongest(np.array([w.weight for w in ranked])))
    )


def _words(deletion: Deletion, columns: Columns) -> tuple[Word, ...]:
    return tuple(
        Word(columns[word.column][0], word.text, word.weight, word in deletion.deleted)
        for word in sorted(deletion.words, key=lambda word: -abs(word.weight))
    )
