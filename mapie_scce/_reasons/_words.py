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
_MAX_PUT_BACK = 80  # queries per row, to find the needless words
_LEAST_DELETED_WEIGHT = 0.01  # of a word whose deletion flips the label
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
    cells_by_column = (column_values(X, position) for position in features.columns)
    texts = [
        ["" if pd.isna(cell) else str(cell) for cell in row]
        for row in zip(*cells_by_column, strict=True)
    ]
    words = _weigh(student, scores, texts, predictions, surrogate.tokenizer)
    deletable = [[word for word in row if word.column in free] for row in words]
    has_label = ~invalid_labels(model, predictions, classes)
    searches = {i: _search(len(row)) for i, row in enumerate(deletable) if has_label[i]}

    # These dicts are keyed by the row i. A set of words is known by their ranks in
    # `deletable[i]`. Each running search is sent whether its last sets flipped the label,
    # and at first None, which starts a generator.
    to_send: dict[int, Any] = dict.fromkeys(searches)
    final_ranks: dict[int, frozenset[int]] = dict.fromkeys(range(len(texts)), frozenset())
    label_cache: dict[tuple[int, frozenset[int]], Label] = {}
    while to_send:
        # Let each search propose its next sets, or finish.
        proposals = {}
        for i, flips in to_send.items():
            try:
                proposals[i] = searches[i].send(flips)
            except StopIteration as stop:
                final_ranks[i] = stop.value
        new_texts = {
            (i, ranks): _without(texts[i], [deletable[i][k] for k in ranks])
            for i, sets in proposals.items()
            for ranks in sets
            if (i, ranks) not in label_cache
        }
        # A text without words is not sent. It keeps the row's label, so counts as no flip.
        to_ask = {}
        for (i, ranks), variant in new_texts.items():
            if _is_emptied(texts[i], variant):
                label_cache[i, ranks] = predictions[i]
            else:
                to_ask[i, ranks] = variant
        if to_ask:
            rows = np.array([i for i, _ in to_ask])
            table = with_texts(features, X, rows, texts=list(to_ask.values()))
            try:
                with made_up_rows(model):
                    answers = ask_labels(model, features.schema.as_given(table))
            except Exception as error:
                add_note(error, "These were your texts with some words left out.")
                raise
            # A reply that is no label counts as no flip too.
            is_valid = ~invalid_labels(model, answers, classes)
            replies = zip(to_ask, answers.tolist(), is_valid, strict=True)
            for (i, ranks), answer, valid in replies:
                label_cache[i, ranks] = answer if valid else predictions[i]
        to_send = {
            i: [label_cache[i, ranks] != predictions[i] for ranks in sets]
            for i, sets in proposals.items()
        }

    deletions = []
    for i, ranks in final_ranks.items():
        deleted = [deletable[i][k] for k in sorted(ranks)]
        deletions.append(
            Deletion(
                words=words[i],
                deleted=deleted,
                before=texts[i],
                texts=_without(texts[i], deleted),
                label=label_cache.get((i, ranks)),
            )
        )
    return deletions


def _without(texts: list[str], words: list[Weighed]) -> list[str]:
    """Delete these words. Every other character stays, the spaces around them too."""
    texts = list(texts)
    # Work from the end, so that no position shifts before it is used.
    for column, start, end in _spans(words)[::-1]:
        texts[column] = texts[column][:start] + texts[column][end:]
    return texts


def _spans(words: list[Weighed]) -> list[tuple[int, int, int]]:
    """Return the column, the start and the end of each occurrence, in order."""
    return sorted(
        (word.column, start, start + len(word.text))
        for word in words
        for start in word.starts
    )


def _is_emptied(texts: list[str], variants: list[str]) -> bool:
    """Say whether a text of this row has lost all its words, which many models fail on."""
    pairs = zip(texts, variants, strict=True)
    return any(old != new and not find_words(new) for old, new in pairs)


def with_texts(
    features: TextFeatures, X: Table, rows: np.ndarray, texts: list[list[str]]
) -> Table:
    """Return the rows of X at these indices with other `texts`, as the model takes them.

    `texts` is by row and text column. A missing cell stays missing.
    """
    table = take_rows(X, rows)
    texts_by_column = zip(*texts, strict=True)
    for position, new_texts in zip(features.columns, texts_by_column, strict=True):
        old_cells = column_values(table, position)
        new_cells = np.where(
            pd.isna(old_cells), old_cells, np.array(new_texts, dtype=object)
        )
        table = replace_column(table, position, new_cells)
    return conform(features.schema, table)  # to the table type and the dtypes of fit


def _search(n_words: int) -> _Search:
    """Return a set of words whose deletion flips the label, or else an empty set.

    It tries the likeliest words alone, then ever more together, and puts back the needless.
    It is a generator, so that all rows can share each call to the model. Words are known by
    their rank. It yields the sets to delete, and is sent whether each flips the label.
    """
    for part_of_ranking in _SINGLES:
        singles = [frozenset([k]) for k in range(n_words)[part_of_ranking]]
        if singles:
            flips = yield singles
            if any(flips):
                return singles[flips.index(True)]

    # Delete the best few words together. Where a text has too few words for a size, it is
    # tried with all of them deleted, and with all but the last.
    sizes = {min(size, n_words - n_kept) for size in _TOGETHER for n_kept in (0, 1)}
    for size in sorted(size for size in sizes if size > 0):
        best_words = frozenset(range(size))
        flips = yield [best_words]
        if flips[0]:
            return (yield from _put_back(best_words))

    # The student's order has failed. Try more words alone, and then all words but one.
    ranks = range(min(n_words, _LAST_RESORTS))
    each_alone = [frozenset([k]) for k in ranks]
    all_but_one = [frozenset(range(n_words)) - {k} for k in ranks]
    for sets in (each_alone, all_but_one):
        # With no words there are no sets, and with one word "all but one" is empty.
        if sets and all(sets):
            flips = yield sets
            if any(flips):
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
        word = max(chosen - needed)  # the last in the ranking that is still in doubt
        smaller_set = chosen - {word}
        flips = yield [smaller_set]
        if flips[0]:
            chosen = smaller_set
            needed = set()
        else:
            needed.add(word)
    return frozenset()  # we would rather give no reason than one with a needless word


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
    weights_by_column = np.split(student.models[0].weights, np.cumsum(n_terms))
    result = []
    for row, label, row_scores in zip(texts, labels, scores, strict=True):
        is_label = np.arange(len(row_scores)) == label
        # The label counts for 1. The others add up to -1, and the likelier count for more.
        class_weights = is_label - special.softmax(np.where(is_label, -np.inf, row_scores))
        words = []
        for k, text in enumerate(row):
            unweighed = [
                Weighed(k, spelling, tuple(starts), weight=0.0)
                for spelling, starts in find_words(text, tokenizer).items()
            ]
            if not unweighed:
                continue
            # `effects` is (n_words, n_classes), and `features.words` gives TF-IDF rows.
            if len(unweighed) > _MAX_WORDS or len(text) > _MAX_WEIGHED_LENGTH:
                # Scoring a long text once per word is slow, so each word is scored alone.
                spellings = [word.text for word in unweighed]
                effects = features.words(k, spellings) @ weights_by_column[k]
            else:
                # The score of the whole text, less that of the text without the word.
                variants = [_without(row, [word])[k] for word in unweighed]
                text_scores = features.words(k, [text, *variants]) @ weights_by_column[k]
                effects = text_scores[0] - text_scores[1:]
            # Both are in units of a typical row's margin.
            word_weights = np.round(effects @ class_weights / student.unit, 9).tolist()
            word_effects = (effects / student.unit).tolist()
            for word, weight, by_class in zip(
                unweighed, word_weights, word_effects, strict=True
            ):
                words.append(word._replace(weight=weight, effects=tuple(by_class)))
        result.append(sorted(words, key=lambda word: -word.weight)[:_MAX_WORDS])
    return result


class TextSurrogate(Surrogate):
    """The student of a text, with the model and the encoder that a saved file may lack."""

    kinds = KINDS[:1]  # only "counterfactual"
    chunking = Chunking(rows=1_024)
    error_model = TextErrorModel

    def __init__(
        self, student: TextStudent, model: Model, encoder: Encoder, tokenizer: Tokenizer
    ) -> None:
        super().__init__(student.features.schema)
        self.student = student
        self.model = model
        self.encoder = encoder
        self.tokenizer = tokenizer
        self._last: tuple[object, Views] = None, []  # the last key and result of `inputs`

    def classes(self) -> np.ndarray:
        return self.student.classes

    def replay(self) -> Replay:
        return self.student.replay

    def inputs(self, X: Table) -> Views:
        """Return the rows' feature matrices: of their words, and of the encoder's vectors.

        The last result is cached, since the student and the outcome models both read it.
        """
        features = self.student.features
        # The key covers the texts, and through the codes the other columns too.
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
        # `seen` has the hash of each row of fit, and `seen_confidence` its confidence.
        by_hash = pd.Series(student.seen_confidence, index=student.seen)
        by_hash = by_hash.groupby(level=0).first()  # one for all copies of a row
        hashes = hash_rows(Encoded(self.schema, X).codes, seed=0)
        out_of_fold = by_hash.reindex(hashes).to_numpy()  # NaN for a new row
        return np.where(np.isnan(out_of_fold), confidence, out_of_fold)

    def find_reasons(self, X: Table, decided: Decided, request: Request) -> Reasons:
        """Return each row's deleted words as its change, and other words as factors.

        No word is deleted from a locked column, or if the model takes only real rows.
        """
        features = self.student.features
        indices = np.arange(count_rows(X))
        names_for_people = self.schema.in_table_order(
            self.schema.labels_with(request.names)
        )
        columns = [
            (self.schema.table_names[j], names_for_people[j]) for j in features.columns
        ]
        locked = request.lock or ()
        free = [k for k, (name, _) in enumerate(columns) if name not in locked]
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
        # The rows' cells, with the columns in the schema's order, which is not the table's.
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
        # `deletion.label` is None if nothing was deleted, and then the weights stay.
        if prediction in classes and deletion.label in classes:
            old_class = classes.index(prediction)
            new_class = classes.index(deletion.label)
            words = [
                w._replace(weight=round(w.effects[old_class] - w.effects[new_class], 9))
                for w in words
            ]
        is_deleted = [word in deletion.deleted for word in deletion.words]
        words = [
            word._replace(weight=max(abs(word.weight), _LEAST_DELETED_WEIGHT))
            if is_gone
            else word
            for word, is_gone in zip(words, is_deleted, strict=True)
        ]
        deleted = list(compress(words, is_deleted))
        return deletion._replace(words=words, deleted=deleted)


def _changes(deletion: Deletion, columns: Columns) -> tuple[Change, ...]:
    """Return a change for each text column that loses words. Neighbours are one phrase."""
    changes = []
    for k, (name, shown_name) in enumerate(columns):
        gone = [word for word in deletion.deleted if word.column == k]
        if gone:
            text = deletion.before[k]
            phrases: list[tuple[int, int]] = []  # each one's start and end in the text
            for _, start, end in _spans(gone):
                if phrases:
                    # A word extends the last phrase if only spaces lie between them.
                    last_start, last_end = phrases[-1]
                    if not text[last_end:start].strip(" "):
                        phrases[-1] = (last_start, end)
                        continue
                phrases.append((start, end))
            quotes = [_quoted(text[start:end]) for start, end in phrases]
            shown = listed(list(dict.fromkeys(quotes)))  # "a, b and c", without repeats
            share = len(gone) / len(deletion.deleted)
            changes.append(
                Change(
                    feature=name,
                    value=text,
                    counterfactual=deletion.texts[k],
                    share=share,
                    shown_feature=shown_name,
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
    if deletion.deleted:
        candidates = [word for word in deletion.words if word not in deletion.deleted]
    else:
        candidates = [word for word in deletion.words if word.weight > 0]
    # `strongest` picks the best few for the label, and then the best few against it.
    positions = strongest(np.array([word.weight for word in candidates]))
    chosen = [candidates[k] for k in positions]
    shown_names = [shown_name for _, shown_name in columns]
    return tuple(
        Factor(
            shown_feature=shown_names[word.column],
            shown_value=_quoted(word.text),
            weight=word.weight,
            rival=deletion.label if word.weight < 0 else None,
        )
        for word in chosen
    )


def _words(deletion: Deletion, columns: Columns) -> tuple[Word, ...]:
    """Return all weighed words of a row, by falling absolute weight."""
    names = [name for name, _ in columns]
    return tuple(
        Word(
            feature=names[word.column],
            text=word.text,
            weight=word.weight,
            is_deleted=word in deletion.deleted,
            starts=word.starts,
        )
        for word in sorted(deletion.words, key=lambda word: -abs(word.weight))
    )
