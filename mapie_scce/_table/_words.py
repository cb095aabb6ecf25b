"""The words of a text, and a few numbers by which a change in many texts shows."""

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

# The terms that a student reads. Its saved weights depend on this pattern.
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
_TOPIC_WORDS = 300  # the commonest words, by which texts are clustered
_N_TOPICS = 12  # clusters, whose shares the monitor follows
TRAITS = ("length", "familiarity", "topic")


def texts_of(column: pd.Series) -> list[str]:
    """Return a column's cells as text, with "" for a gap."""
    cells = zip(column.tolist(), column.isna(), strict=True)
    return ["" if gap else encodable(str(cell)) for cell, gap in cells]


def encodable(text: str) -> str:
    """Put "?" for half an emoji, which UTF-8 cannot hold."""
    return text.encode(errors="replace").decode()


def find_words(text: str, tokenizer: Tokenizer = None) -> dict[str, list[int]]:
    """Return each word of a text, with the places at which it starts."""
    words = defaultdict(list)
    end = 0
    pieces = tokenizer(text) if tokenizer else (m[0] for m in _SHOWN_WORD.finditer(text))
    for piece in pieces:
        if (
            not isinstance(piece, str)
            or (start := text.find(word := piece.strip(), end)) < 0
        ):
            raise ValueError(
                "tokenizer must return pieces of the text, unaltered and in order; got "
                f"{piece!r} for {text[:200]!r}."
            )
        end = start + len(word)
        if _SHOWN_WORD.search(word):
            words[word].append(start)
    return dict(words)


def has_word(text: str, word: str) -> bool:
    """Say whether a text has a lower-case word, also as "card's" has "card"."""
    if word not in (text := text.lower()):
        return False
    return bool(re.search(rf"\b{re.escape(word)}\b", text)) or word in find_words(text)


def common_words(texts: list[str], least: int) -> list[str]:
    """Return the words that so many texts have, in lower case and the commonest first."""
    counts = Counter(word for text in texts for word in find_words(text.lower()))
    return [word for word, count in counts.most_common() if count >= least]


def count_buckets(texts: list[str]) -> np.ndarray:
    """Return the number of texts that have a word of each bucket."""
    found = (set(map(bucket_of, find_words(text.lower()))) for text in texts)
    buckets = np.array([bucket for of_text in found for bucket in of_text], int)
    return np.bincount(buckets, minlength=_N_BUCKETS).astype(np.int32)


def bucket_of(word: str) -> int:
    return checksum(word) % _N_BUCKETS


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
        texts = texts_of(column)
        known = set(self.known)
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
