"""Reasons for text: the words that decide a label.

We look for a few words whose deletion *flips* the label, which means that the model gives
another. The student, our linear imitation of the model, gives each word a *weight*: how far
it speaks for the label. That ranks the words, and the model confirms each deletion.

A table can have several text columns. A row's `texts` has one string for each of them, and
a word's `column` counts among them only.
"""

from collections.abc import Generator, Hashable
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from .._calibration._queue import Decided
from .._imitation._replay import Replay
from .._imitation._text import Encoder, TextErrorModel, TextFeatures, TextStudent, Views
from .._table._containers import (
    Chunking,
    column_values,
    count_rows,
    indexed_as,
    replace_column,
    take_rows,
)
from .._table._encoded import Encoded, conform
from .._table._hashing import hash_rows
from .._table._words import Tokenizer, find_words
from .._utils._checks import add_note
from .._utils._labels import class_positions, shorten, show_value
from .._utils._types import Label, Model, Table
from ..explanation._facts import UNTRIED, Change, Factor, Word, listed
from ..models._query import ask_labels, invalid_labels
from ..models._real_rows import made_up_rows, takes_real_rows_only
from ._surrogate import KINDS, Describer, Reasons, Request, Surrogate, strongest

_MAX_WORDS = 60  # of a row, that are weighed and may be deleted
_MAX_WEIGHED_LENGTH = 2_000  # characters; in a longer text, each word is weighed alone
_SINGLES = (slice(0, 1), slice(1, 3), slice(3, 6))  # of the ranking, tried in turn
_TOGETHER = (2, 3, 4, 6, 9, 14, 24, _MAX_WORDS)  # how many words to delete at once
_LAST_RESORTS = 16  # words that are tried one by one when the ranking has failed
_MAX_PUT_BACK = 80  # queries
_FAINT = 0.01  # the least weight of a word whose deletion flips the label
_MAX_QUOTED = 120  # characters of a word or a phrase

# Each text column's name, and the words that people use for it.
Columns: TypeAlias = list[tuple[Hashable, str]]


class Weighed(NamedTuple):
    """One spelling, wherever it stands in one text column of a row."""

    column: int  # among the text columns
    text: str
    starts: tuple[int, ...]
    weight: float  # how far it speaks for the model's label
    effects: tuple[float, ...] = ()  # on the score of each class


class Deletion(NamedTuple):
    """A row's words, the weightiest first, and the ones that change its label."""

    words: list[Weighed]
    deleted: list[Weighed]  # empty if the search found none
    before: list[str]  # the cell of each text column
    texts: list[str]  # the same cells without the deleted words
    label: Label  # the model's label for `texts`, or None if nothing was deleted


# It yields sets of words to delete, is sent which of them flip, and returns one or none.
_Search: TypeAlias = Generator[list[frozenset[int]], list[bool], frozenset[int]]


def find_deletions(
    surrogate: "TextSurrogate",
    X: Table,
    predictions: np.ndarray,
    free: list[int],
    classes: np.ndarray,
) -> list[Deletion]:
    """Return, for each row, the words whose deletion flips its label.

    Only words in the `free` text columns are deleted, and the new label must be one of the
    `classes`. Each row has its own `_search` generator. They advance together, so that a
    round takes one call to the model.
    """
    student = surrogate.student
    model = surrogate.model
    features = student.features
    scores = student.scores(surrogate.inputs(X))
    cells = (column_values(X, position) for position in features.columns)
    texts = [
        ["" if pd.isna(t) else str(t) for t in row] for row in zip(*cells, strict=True)
    ]
    words = _weigh(student, scores, texts, predictions, surrogate.tokenizer)
    offered = [[word for word in row if word.column in free] for row in words]
    has_label = ~invalid_labels(model, predictions, classes)
    searches = {i: _search(len(row)) for i, row in enumerate(offered) if has_label[i]}
    # A set of words is known by their ranks in `offered`. `replies` holds what to send to
    # each running search, which is None to start it. `labels` caches the model's answers,
    # by row and set.
    replies: dict[int, Any] = dict.fromkeys(searches)
    labels: dict[tuple[int, frozenset[int]], Label] = {}
    found: dict[int, frozenset[int]] = dict.fromkeys(range(len(texts)), frozenset())
    while replies:
        asked = {}
        for i, reply in replies.items():
            try:
                asked[i] = searches[i].send(reply)
            except StopIteration as stop:
                found[i] = stop.value
        to_ask = {
            (i, ranks): _without(texts[i], [offered[i][k] for k in ranks])
            for i, sets in asked.items()
            for ranks in sets
            if (i, ranks) not in labels
        }
        # A text without words is not sent. It counts as no flip, as an invalid reply does.
        for key in [key for key, row in to_ask.items() if _is_emptied(texts[key[0]], row)]:
            labels[key] = predictions[key[0]]
            del to_ask[key]
        if to_ask:
            table = with_texts(
                features, X, np.array([i for i, _ in to_ask]), [*to_ask.values()]
            )
            try:
                with made_up_rows(model):
                    answers = ask_labels(model, features.schema.as_given(table))
            except Exception as error:
                add_note(error, "These were your texts with some words left out.")
                raise
            is_valid = ~invalid_labels(model, answers, classes)
            for key, answer, valid in zip(to_ask, answers.tolist(), is_valid, strict=True):
                labels[key] = answer if valid else predictions[key[0]]
        replies = {
            i: [labels[i, ranks] != predictions[i] for ranks in sets]
            for i, sets in asked.items()
        }
    deleted = [[offered[i][k] for k in sorted(found[i])] for i in range(len(texts))]
    return [
        Deletion(
            words[i],
            chosen,
            texts[i],
            _without(texts[i], chosen),
            labels.get((i, found[i])),
        )
        for i, chosen in enumerate(deleted)
    ]


def _without(texts: list[str], words: list[Weighed]) -> list[str]:
    """Delete these words. Every other character stays, the spaces around them too."""
    texts = list(texts)
    for k, start, end in _spans(words)[::-1]:  # from the end, so that no position shifts
        texts[k] = texts[k][:start] + texts[k][end:]
    return texts


def _spans(words: list[Weighed]) -> list[tuple[int, int, int]]:
    """Return the column, the start and the end of each occurrence, in order."""
    return sorted((w.column, at, at + len(w.text)) for w in words for at in w.starts)


def _is_emptied(texts: list[str], variants: list[str]) -> bool:
    """Say whether a text has lost all its words. Many models fail on such a one."""
    pairs = zip(texts, variants, strict=True)
    return any(old != new and not find_words(new) for old, new in pairs)


def with_texts(
    features: TextFeatures, X: Table, rows: np.ndarray, texts: list[list[str]]
) -> Table:
    """Return the rows of X at these indices with other `texts`, as the model takes them.

    `texts` is by row and text column. A missing cell stays missing.
    """
    table = take_rows(X, rows)
    for position, column in zip(features.columns, zip(*texts, strict=True), strict=True):
        cells = column_values(table, position)
        table = replace_column(
            table, position, np.where(pd.isna(cells), cells, np.array(column, dtype=object))
        )
    return conform(features.schema, table)


def _search(n_words: int) -> _Search:
    """Return a set of words whose deletion flips the label, or else an empty set.

    It tries the likeliest words alone, then ever more together, and puts back the needless.
    It is a generator, so that all rows can share each call to the model. Words are known by
    their rank. It yields the sets to delete, and is sent whether each flips the label.
    """
    for turn in _SINGLES:
        singles = [frozenset([k]) for k in range(n_words)[turn]]
        if singles:
            flips = yield singles
            if any(flips):
                return singles[flips.index(True)]
    # A short text is tried with all its words deleted, and with all but the last.
    sizes = {min(size, n_words - n_kept) for size in _TOGETHER for n_kept in (0, 1)}
    for size in sorted(sizes - {-1, 0}):
        flips = yield [frozenset(range(size))]
        if flips[0]:
            return (yield from _put_back(frozenset(range(size))))
    # The student's order has failed. Try more words alone, and then all words but one.
    few = range(min(n_words, _LAST_RESORTS))
    everything = frozenset(range(n_words))
    for sets in [frozenset([k]) for k in few], [everything - {k} for k in few]:
        if sets and all(sets) and any(flips := (yield sets)):
            return (yield from _put_back(sets[flips.index(True)]))
    return frozenset()


def _put_back(chosen: frozenset[int]) -> _Search:
    """Return the `chosen` words without those that the flip does not need.

    It is a generator, as `_search` is. Words are put back one at a time, the least weighty
    first. Each success can make another word needless, so all are then tried again. If the
    queries run out, the result is empty.
    """
    needed: set[int] = set()
    for _ in range(_MAX_PUT_BACK):
        if len(chosen) == 1 or needed == chosen:
            return chosen
        word = max(chosen - needed)
        if (yield [chosen - {word}])[0]:
            chosen = chosen - {word}
            needed = set()
        else:
            needed.add(word)
    return frozenset()  # no reason is better than one with a needless word


def _weigh(
    student: TextStudent,
    scores: np.ndarray,
    texts: list[list[str]],
    predictions: np.ndarray,
    tokenizer: Tokenizer,
) -> list[list[Weighed]]:
    """Weigh each word by how far the student's margin for the label falls without it.

    The student is linear, so this costs no query. Return each row's words, the weightiest
    first. `texts` is by row and text column, and `scores` is (n_rows, n_classes).
    """
    features = student.features
    labels = class_positions(predictions, student.classes)
    # The first model reads the words, and its weights lie one text column after another.
    n_terms = [sum(len(terms.kept) for terms in column) for column in features.terms]
    weights = np.split(student.models[0].weights, np.cumsum(n_terms))
    result = []
    for row, label, row_scores in zip(texts, labels, scores, strict=True):
        is_label = np.arange(len(row_scores)) == label
        # The label counts for 1. The others add up to -1, and the likelier count for more.
        class_weights = is_label - special.softmax(np.where(is_label, -np.inf, row_scores))
        words = []
        for k, text in enumerate(row):
            found = [
                Weighed(k, word, tuple(starts), 0.0)
                for word, starts in find_words(text, tokenizer).items()
            ]
            if found:
                # A long text is not scored again without each word. Each word is scored
                # alone.
                if len(found) > _MAX_WORDS or len(text) > _MAX_WEIGHED_LENGTH:
                    effects = features.words(k, [w.text for w in found]) @ weights[k]
                else:
                    variants = [_without(row, [word])[k] for word in found]
                    effects = features.words(k, [text, *variants]) @ weights[k]
                    effects = effects[0] - effects[1:]
                falls = np.round(effects @ class_weights / student.unit, 9).tolist()
                scored = zip(found, falls, (effects / student.unit).tolist(), strict=True)
                words += [w._replace(weight=f, effects=tuple(e)) for w, f, e in scored]
        result.append(sorted(words, key=lambda word: -word.weight)[:_MAX_WORDS])
    return result


class TextSurrogate(Surrogate):
    """The student of a text, with the model and the encoder that a saved file may lack."""

    kinds = KINDS[:1]
    chunking = Chunking(1_024)
    error_model = TextErrorModel

    def __init__(
        self, student: TextStudent, model: Model, encoder: Encoder, tokenizer: Tokenizer
    ) -> None:
        super().__init__(student.features.schema)
        self.student = student
        self.model = model
        self.encoder = encoder
        self.tokenizer = tokenizer
        self._last: tuple[object, Views] = None, []

    def classes(self) -> np.ndarray:
        return self.student.classes

    def replay(self) -> Replay:
        return self.student.replay

    def inputs(self, X: Table) -> Views:
        """Return the rows' feature matrices: of their words, and of the encoder's vectors.

        The last result is cached, since the student and the outcome models both read it.
        """
        features = self.student.features
        key = features.texts(X), Encoded(self.schema, X).codes.tobytes()
        last_key, views = self._last
        if last_key != key:
            views = features.views(X, self.encoder)
            self._last = key, views
        return views

    def as_if_new(self, X: Table, confidence: np.ndarray) -> np.ndarray:
        """Return the confidences, with the out-of-fold one for each row of fit.

        The student has learned those rows by heart, and would be too sure of them. They are
        recognised by their hashes.
        """
        student = self.student
        seen = pd.Series(student.seen_confidence, student.seen).groupby(level=0).first()
        hashes = hash_rows(Encoded(self.schema, X).codes, seed=0)
        out_of_fold = seen.reindex(hashes).to_numpy()
        return np.where(np.isnan(out_of_fold), confidence, out_of_fold)

    def find_reasons(self, X: Table, decided: Decided, request: Request) -> Reasons:
        """Return each row's deleted words as its change, and other words as factors.

        No word is deleted from a locked column, or if the model takes only real rows.
        """
        features = self.student.features
        indices = np.arange(count_rows(X))
        column_labels = self.schema.in_table_order(self.schema.labels_with(request.names))
        columns = [(self.schema.table_names[j], column_labels[j]) for j in features.columns]
        free = [
            k for k, (name, _) in enumerate(columns) if name not in (request.lock or ())
        ]
        is_untried = takes_real_rows_only(self.model)
        deletions = find_deletions(
            self,
            X,
            decided.rows.prediction,
            free=[] if is_untried else free,
            classes=np.array(request.classes, dtype=object),
        )
        predictions = decided.rows.prediction.tolist()
        deletions = list(map(self._against_change, deletions, predictions))
        variants = with_texts(features, X, indices, [d.texts for d in deletions])
        values = Describer(Encoded(self.schema, X), links=[], names={}).values
        table_order = np.argsort(self.schema.places)
        return Reasons(
            kind=UNTRIED if is_untried else "counterfactual",
            changes=[_changes(deletion, columns) for deletion in deletions],
            labels=[deletion.label for deletion in deletions],
            factors=[_factors(deletion, columns) for deletion in deletions],
            values=values[:, table_order],
            weights=np.zeros(X.shape),  # the words have weights, and the cells none
            variants=indexed_as(variants, X, indices),
            words=[_words(deletion, columns) for deletion in deletions],
        )

    def _against_change(self, deletion: Deletion, prediction: Label) -> Deletion:
        """Weigh the words again, for the prediction against the label after the deletion.

        Until now they were weighed against all other classes. A deleted word always gets a
        positive weight, whatever the student says, since the model has confirmed its
        effect.
        """
        classes = self.student.classes.tolist()
        words = deletion.words
        if prediction in classes and deletion.label in classes:
            old_class, new_class = map(classes.index, (prediction, deletion.label))
            words = [
                w._replace(weight=round(w.effects[old_class] - w.effects[new_class], 9))
                for w in words
            ]
        is_deleted = [word in deletion.deleted for word in deletion.words]
        words = [
            word._replace(weight=max(abs(word.weight), _FAINT)) if is_gone else word
            for word, is_gone in zip(words, is_deleted, strict=True)
        ]
        return deletion._replace(words=words, deleted=list(compress(words, is_deleted)))


def _changes(deletion: Deletion, columns: Columns) -> tuple[Change, ...]:
    """Return a change for each text column that loses words. Neighbours are one phrase."""
    changes = []
    for k, (name, label) in enumerate(columns):
        gone = [word for word in deletion.deleted if word.column == k]
        if gone:
            text = deletion.before[k]
            phrases = list[list[int]]()  # each is [start, end]
            for _, start, end in _spans(gone):
                # A word extends the last phrase if only spaces lie between them.
                if not phrases or text[phrases[-1][1] : start].strip(" "):
                    phrases.append([start, end])
                phrases[-1][1] = end
            shown = listed([*dict.fromkeys(_quoted(text[a:b]) for a, b in phrases)])
            share = len(gone) / len(deletion.deleted)
            changes.append(
                Change(
                    feature=name,
                    value=text,
                    counterfactual=deletion.texts[k],
                    share=share,
                    shown_feature=label,
                    shown_value=shown,
                    shown_counterfactual="(left out)",
                    role="words",
                )
            )
    return tuple(changes)


def _quoted(words: str) -> str:
    return show_value(shorten(words, _MAX_QUOTED))


def _factors(deletion: Deletion, columns: Columns) -> tuple[Factor, ...]:
    """Return the weightiest of the words that the change leaves in.

    If no deletion flips the label, there is no other label to point to, and only words that
    speak for the prediction are returned.
    """
    words = [word for word in deletion.words if deletion.deleted or word.weight > 0]
    words = [word for word in words if word not in deletion.deleted]
    return tuple(
        Factor(
            shown_feature=columns[word.column][1],
            shown_value=_quoted(word.text),
            weight=word.weight,
            rival=deletion.label if word.weight < 0 else None,
        )
        for word in (words[k] for k in strongest(np.array([w.weight for w in words])))
    )


def _words(deletion: Deletion, columns: Columns) -> tuple[Word, ...]:
    """Return all weighed words of a row, by falling absolute weight."""
    return tuple(
        Word(
            feature=columns[word.column][0],
            text=word.text,
            weight=word.weight,
            is_deleted=word in deletion.deleted,
            starts=word.starts,
        )
        for word in sorted(deletion.words, key=lambda word: -abs(word.weight))
    )
