"""The words of a text, and a few numbers by which a change in many texts shows.

Words may be personal data, so a saved file holds only their checksums, or counts by
*bucket*: one of `_N_BUCKETS` groups into which the checksum sorts a word. The *traits* of a
text are its length, its share of known words, and its topic. A *gap* is a missing cell.
"""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
import regex
from sklearn.cluster import KMeans

from .._saving._parts import saved_as
from .._utils._types import Cell
from ._columns import has_many_values

# The terms that the student, our imitation of the user's model, reads. Its saved weights
# depend on this pattern.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_LETTERS = f"(?:[^\\W{_UNSPACED}]|[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0dff])+"
_EMOJI = "[\u2600-\u27bf\U0001f000-\U0001faff]\ufe0f?"
WORD = re.compile(f"{_LETTERS}(?:['\u2019]{_LETTERS})*|[{_UNSPACED}]|{_EMOJI}")

# The words that people are shown. Scripts without spaces are cut only where the script
# changes, or after two Chinese characters, so that no syllable is.
_SHOWN_WORD = regex.compile(
    r"""(?=[\p{Extended_Pictographic}\p{Regional_Indicator}]|.\ufe0f?\u20e3)\X
    | \p{Han}{1,2}[\p{M}っん]* | [\p{Hiragana}ー\p{M}]+ | [\p{Katakana}ー\p{M}]+
    | (?P<letters>[[\p{L}\p{N}\p{M}_\u200c\u200d]--[\p{Han}\p{Hiragana}\p{Katakana}]]+)
      (?:(?:['\u2019-]|(?<=\d)[.,](?=\d))(?&letters))*""",
    regex.VERBOSE | regex.VERSION1,
)
Tokenizer: TypeAlias = Callable[[str], Iterable[str]] | None

_N_BUCKETS = 2**16  # among which words are counted, so that none is stored
_LEAST_WORDS = 2.5  # in a cell of free text, on average
_MAX_VALUES_READ = 200  # of a column, to judge whether it is free text
_MAX_KNOWN_WORDS = 20_000  # the commonest words at fit, which count as known
_TOPIC_WORDS = 300  # the commonest words, by which texts are clustered
_N_TOPICS = 12  # clusters, whose shares the monitor follows
TRAITS = ("length", "familiarity", "topic")


def texts_of(column: pd.Series) -> list[str]:
    """Return a column's cells as text, with "" for a gap."""
    cells = zip(column.tolist(), column.isna(), strict=True)
    return ["" if gap else encodable(str(cell)) for cell, gap in cells]


def encodable(text: str) -> str:
    """Put "?" for each lone surrogate, such as half an emoji, which UTF-8 cannot hold."""
    return text.encode(errors="replace").decode()


def find_words(text: str, tokenizer: Tokenizer = None) -> dict[str, list[int]]:
    """Map each word of a text to the character offsets at which it starts.

    A user's `tokenizer` must return pieces of the text in order, so that each can be found
    after the one before. Pieces that hold no word, such as punctuation, are left out.
    """
    starts_by_word = defaultdict(list)
    end = 0  # of the previous piece
    pieces = tokenizer(text) if tokenizer else (m[0] for m in _SHOWN_WORD.finditer(text))
    for piece in pieces:
        start = -1  # as `str.find` gives for a piece that is not in the text
        if isinstance(piece, str):
            word = piece.strip()
            start = text.find(word, end)
        if start < 0:
            raise ValueError(
                "tokenizer must return pieces of the text, unaltered and in order; got "
                f"{piece!r} for {text[:200]!r}."
            )
        end = start + len(word)
        if _SHOWN_WORD.search(word):
            starts_by_word[word].append(start)
    return dict(starts_by_word)


def has_word(text: str, word: str) -> bool:
    """Say whether a text contains `word`, which must be in lower case, as a whole word.

    "card's" contains "card", and "cards" does not.
    """
    text = text.lower()
    if word not in text:  # a quick test before the exact ones
        return False
    # `find_words` also finds emoji, and words in scripts that have no spaces.
    return bool(re.search(rf"\b{re.escape(word)}\b", text)) or word in find_words(text)


def common_words(texts: list[str], least: int) -> list[str]:
    """Return the lower-case words that are in `least` texts or more, commonest first."""
    counts = Counter(word for text in texts for word in find_words(text.lower()))
    return [word for word, count in counts.most_common() if count >= least]


def count_buckets(texts: list[str]) -> np.ndarray:
    """Return, for each bucket, the number of texts that have a word in it."""
    buckets_by_text = (set(map(bucket_of, find_words(text.lower()))) for text in texts)
    buckets = np.array([bucket for of_text in buckets_by_text for bucket in of_text], int)
    return np.bincount(buckets, minlength=_N_BUCKETS).astype(np.int32)


def bucket_of(word: str) -> int:
    return checksum(word) % _N_BUCKETS


def is_free_text(levels: Sequence[Cell], n_rows: int) -> bool:
    """Say whether a column is free text, given its distinct values, `levels`.

    It is if the values are many, and are phrases. Words with a digit do not count, so that
    identifiers such as "AB 12 X9" are no phrases. Only an even sample of them is read.
    """
    stride = len(levels) // _MAX_VALUES_READ + 1
    sample = levels[::stride]
    if not (
        has_many_values(len(levels), n_rows)
        and all(isinstance(value, str) for value in sample)
    ):
        return False
    word_counts = [
        sum(
            word[0].isalpha() and not any(map(str.isdigit, word))
            for word in WORD.findall(value)
        )
        for value in sample
    ]
    return bool(np.mean(word_counts) >= _LEAST_WORDS)


@saved_as("text traits")
@dataclass(frozen=True, eq=False)
class TextTraits:
    """Gives each text its `TRAITS`: characters, share of known words, and nearest topic."""

    known: list[int]  # checksums of words, the commonest first
    topics: np.ndarray  # (n_topics, _TOPIC_WORDS): the centres of the clusters

    @classmethod
    def of(cls, texts: list[str]) -> "TextTraits":
        """Learn the common words of these texts, and cluster the texts into topics."""
        # Sorted, so that equally common words rank the same in every run.
        words = (word for text in texts for word in sorted(set(WORD.findall(text.lower()))))
        commonest = Counter(words).most_common(_MAX_KNOWN_WORDS)
        known = [checksum(word) for word, _ in commonest]
        bags = _bags(known, texts)
        n_distinct_bags = len(np.unique(bags, axis=0))
        n_topics = min(_N_TOPICS, n_distinct_bags)
        if n_topics < 2:  # nothing to cluster, so every text gets the same topic
            return cls(known, topics=np.zeros((1, _TOPIC_WORDS)))
        clusters = KMeans(n_topics, n_init=1, random_state=0).fit(bags)
        return cls(known, topics=clusters.cluster_centers_)

    def codes(self, column: pd.Series) -> np.ndarray:
        """Return the `TRAITS` of each cell, with shape (n_rows, 3). A gap gets NaN."""
        texts = texts_of(column)
        known = set(self.known)
        familiarity = [
            len(words & known) / max(len(words), 1) for words in map(_distinct_words, texts)
        ]
        # For a text's bag of words x and a centre c, |x - c|^2 = |x|^2 - (2 x.c - |c|^2).
        # So the nearest centre is the one with the greatest 2 x.c - |c|^2.
        dot_products = _bags(self.known, texts) @ self.topics.T  # (n_rows, n_topics)
        squared_norms = np.square(self.topics).sum(axis=1)
        nearest_topic = (2 * dot_products - squared_norms).argmax(axis=1)
        lengths = list(map(len, texts))
        codes = np.column_stack([lengths, familiarity, nearest_topic])
        return np.where(column.isna().to_numpy()[:, None], np.nan, codes)


def checksum(word: str) -> int:
    """Return a number to save in place of a word, which may be someone's name."""
    return zlib.crc32(word.encode())


def _distinct_words(text: str) -> set[int]:
    """Return the checksums of a text's words, in lower case."""
    return set(map(checksum, WORD.findall(text.lower())))


def _bags(known: list[int], texts: list[str]) -> np.ndarray:
    """Return a bag of words of unit length per text, with shape (n_texts, _TOPIC_WORDS).

    `known` lists checksums of words, the commonest first. A word that a text has weighs
    log(rank + 2), so that rarer words weigh more and the word of rank 0 still counts.
    """
    rank_of = {word: j for j, word in enumerate(known[:_TOPIC_WORDS])}
    bags = np.zeros((len(texts), _TOPIC_WORDS))
    for i, text in enumerate(texts):
        ranks = [rank_of[word] for word in _distinct_words(text) if word in rank_of]
        bags[i, ranks] = np.log(np.add(ranks, 2))
    norms = np.linalg.norm(bags, axis=1, keepdims=True)
    return bags / np.maximum(norms, 1e-9)  # a text with none of the words stays all zeros
