"""Reasons for text: the words that decide a label."""

from typing import NamedTuple

import numpy as np

from .._table._containers import indexed_as
from .._table._words import WORD
from .._text._deletions import Deletion, find_deletions, with_texts
from .._text._student import TextReader
from .._utils._types import ColumnNames, Label, Table
from ..explanation._facts import Change, Factor, Word
from ..explanation._wording import listed, show_value
from ._describing import strongest


class WordReason(NamedTuple):
    changes: tuple[Change, ...]
    factors: tuple[Factor, ...]
    words: tuple[Word, ...]
    deletion: Deletion


def reasons_in_words(
    reader: TextReader,
    X: Table,
    predictions: np.ndarray,
    labels: list[str],
    lock: ColumnNames,
    classes: list[Label],
) -> list[WordReason]:
    """Return each row's reason. `labels` are the table's columns as people read them."""
    features = reader.student.features
    names = [features.schema.table_names[position] for position in features.columns]
    labels = [labels[position] for position in features.columns]
    free = [k for k, name in enumerate(names) if name not in (lock or ())]
    deletions, reasons = (
        find_deletions(reader, X, predictions, free, np.array(classes, dtype=object)),
        [],
    )
    for deletion, *texts in zip(deletions, *features.texts(X), strict=True):
        changes = []
        for k, name in enumerate(names):
            gone = {word.text for word in deletion.deleted if word.column == k}
            in_order = [w for w in dict.fromkeys(WORD.findall(texts[k])) if w in gone]
            if in_order:
                share = len(gone) / len(deletion.deleted)
                shown = listed(list(map(show_value, in_order)))
                changes.append(
                    Change(
                        name,
                        texts[k],
                        deletion.texts[k],
                        share,
                        labels[k],
                        shown,
                        "(left out)",
                        "words",
                    )
                )
        ranked = sorted(deletion.words, key=lambda word: -abs(word.weight))
        strong = [ranked[k] for k in strongest(np.array([w.weight for w in ranked]))]
        factors = [
            Factor(
                labels[w.column],
                show_value(w.text),
                w.weight,
                w.rival if w.weight < 0 and w.rival in classes else None,
            )
            for w in strong
        ]
        words = [
            Word(names[w.column], w.text, w.weight, w in deletion.deleted) for w in ranked
        ]
        reasons.append(WordReason(tuple(changes), tuple(factors), tuple(words), deletion))
    return reasons


def changed_rows(reader: TextReader, X: Table, reasons: list[WordReason]) -> Table:
    """Return the rows without the words of their reasons."""
    texts = [reason.deletion.texts for reason in reasons]
    everyone = np.arange(len(texts))
    return indexed_as(with_texts(reader.student.features, X, everyone, texts), X, everyone)
