"""The words of a text, and a few numbers by which a change in many texts shows."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from .._saving._parts import saved_as
from .._utils._types import Cell
from ._columns import has_many_values

# In a script without spaces each character counts as a word, and so does an emoji.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_LETTERS = f"(?:[^\\W{_UNSPACED}]|[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0dff])+"
_EMOJI = "[\u2600-\u27bf\U0001f000-\U0001faff]\ufe0f?"
WORD = re.compile(f"{_LETTERS}(?:['\u2019]{_LETTERS})*|[{_UNSPACED}]|{_EMOJI}")

_LEAST_WORDS = 2.5  # in a cell of free text, on average
_TOPIC_WORDS = 300  # the commonest words, by which texts are clustered
_N_TOPICS = 12  # clusters, whose shares the monitor follows
TRAITS = ("length", "familiarity", "topic")


def texts_of(column: pd.Series) -> list[str]:
    """Return a column's cells as text, with "" for a gap."""
    return [
        "" if gap else str(cell)
        for cell, gap in zip(column.tolist(), column.isna(), strict=True)
    ]


def is_free_text(levels: Sequence[Cell], n_rows: int) -> bool:
    """Say whether a column's distinct values are many, and phrases more than codes."""
    sample = levels[:: len(levels) // 200 + 1]
    if not (
        has_many_values(len(levels), n_rows) and all(isinstance(v, str) for v in sample)
    ):
        return False
    counts = [
        sum(
            word[0].isalpha() and not any(map(str.isdigit, word))
            for word in WORD.findall(v)
        )
        for v in sample
    ]
    return bool(np.mean(counts) >= _LEAST_WORDS)


@saved_as("text traits")
@dataclass(frozen=True, eq=False)
class TextTraits:
    """Gives each text its `TRAITS`: characters, share of known words, and nearest topic."""

    known: list[int]  # checksums of words, the commonest first
    topics: np.ndarray  # a centre each, over the commonest words

    @classmethod
    def of(cls, texts: list[str]) -> "TextTraits":
        words = (word for text in texts for word in sorted(set(WORD.findall(text.lower()))))
        known = [checksum(word) for word, _ in Counter(words).most_common(20_000)]
        bags = _bags(known, texts)
        n_topics = min(_N_TOPICS, len(np.unique(bags, axis=0)))
        if n_topics < 2:
            return cls(known, np.zeros((1, _TOPIC_WORDS)))
        return cls(
            known, KMeans(n_topics, n_init=1, random_state=0).fit(bags).cluster_centers_
        )

    def codes(self, column: pd.Series) -> np.ndarray:
        """Return the traits of each cell, which are NaN for a gap."""
        texts, known = texts_of(column), set(self.known)
        familiarity = [
            len(words & known) / max(len(words), 1) for words in map(_distinct_words, texts)
        ]
        overlap = _bags(self.known, texts) @ self.topics.T
        nearest_topic = (2 * overlap - np.square(self.topics).sum(axis=1)).argmax(axis=1)
        codes = np.column_stack([list(map(len, texts)), familiarity, nearest_topic])
        return np.where(column.isna().to_numpy()[:, None], np.nan, codes)


def checksum(word: str) -> int:
    """Stand for a word in a saved file, since it may be someone's name."""
    return zlib.crc32(word.encode())


def _distinct_words(text: str) -> set[int]:
    return set(map(checksum, WORD.findall(text.lower())))


def _bags(known: list[int], texts: list[str]) -> np.ndarray:
    """Mark which common words each text has, with the rarer ones weighing more."""
    positions = {word: j for j, word in enumerate(known[:_TOPIC_WORDS])}
    bags = np.zeros((len(texts), _TOPIC_WORDS))
    for i, text in enumerate(texts):
        at = [positions[word] for word in _distinct_words(text) if word in positions]
        bags[i, at] = np.log(np.add(at, 2))
    return bags / np.maximum(np.linalg.norm(bags, axis=1, keepdims=True), 1e-9)
