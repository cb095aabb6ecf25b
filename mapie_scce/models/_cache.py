"""A model's answers in one SQLite file, by the digests of their rows.

A *key* is the digest of one row, as bytes. A key *hits* if the file has an answer for it.
Answers are stored as JSON.
"""

import contextlib
import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from .._utils._checks import warn
from .._utils._files import SQLITE_TIMEOUT, when_unlocked
from .._utils._types import FilePath

_KEYS_PER_QUERY = 30_000
_LOCK_WAIT = 60  # seconds

_CREATE = """
CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, answer TEXT) WITHOUT ROWID
"""
# Takes all keys joined into one blob. Gives two comma-separated strings: the positions of
# the keys that hit, and their answers. A Python object per row would be much slower.
_LOOK_UP = """
WITH RECURSIVE places(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM places LIMIT :count)
SELECT group_concat(i), group_concat(answer)
FROM places CROSS JOIN answers ON key = substr(:keys, 1 + i * :size, :size)
"""
Result = TypeVar("Result")
# For each running `past_caches`: the keys that have hit, and those whose cached answers to
# ignore. It is global, since a user's function may call the vendor from its own threads.
_bypasses: dict[object, tuple[set[bytes], set[bytes]]] = {}


class CacheError(ValueError):
    """The cache's file cannot be used."""


class CacheLocked(CacheError):
    """Another process holds the file."""


class Cache:
    """An open cache, which threads may share."""

    def __init__(self, path: FilePath) -> None:
        self.path = os.fspath(path)
        self.lock = threading.Lock()
        self.unwritten: list[tuple[bytes, str]] = []  # replies that met a lock
        with self._guarded():
            self.file = sqlite3.connect(
                path, timeout=SQLITE_TIMEOUT, check_same_thread=False, isolation_level=None
            )

    def read(self, keys: Sequence[bytes]) -> np.ndarray:
        """Return each key's answer, or None if it has none. The keys are of one length."""
        key_array = np.array(keys)
        # The file is quickest to read in the order of its keys. Their first 8 bytes, read
        # as a big-endian integer, sort in that order.
        key_prefixes = key_array.astype("S8").view(">u8")
        order = np.argsort(key_prefixes)
        answers = np.full(len(keys), None)
        with self._transaction("BEGIN"):
            for batch in gen_batches(len(keys), _KEYS_PER_QUERY):
                positions = order[batch]  # in `keys`
                wanted = key_array[positions]
                parameters = {
                    "keys": wanted.tobytes(),
                    "count": len(wanted),
                    "size": wanted.itemsize,
                }
                # The query gives two comma-separated strings: the positions in `wanted` of
                # the keys that hit, and their answers. Both are None if no key hit.
                hits_text, answers_text = self.file.execute(_LOOK_UP, parameters).fetchone()
                hits = json.loads(f"[{hits_text or ''}]")
                hit_answers = json.loads(f"[{answers_text or ''}]")
                answers[positions[hits]] = np.array(hit_answers, dtype=object)
        return answers

    def write(self, keys: Sequence[bytes], answers: Sequence[Any]) -> None:
        """Store the answers to one request, under their keys.

        A missing or malformed answer is left out, so that its row is asked again. If the
        file is locked, the answers wait in `unwritten` until `close`.
        """
        rows = [
            (key, json.dumps(answer))
            for key, answer in zip(keys, answers, strict=True)
            if isinstance(answer, str | int | float) and not pd.isna(answer)
        ]
        if self.unwritten:  # an earlier write found the file locked, so do not wait again
            self.unwritten += rows
            return
        try:
            self._insert(rows)
        except CacheLocked:
            self.unwritten += rows

    def forget(self, answers: Iterable[Any]) -> None:
        """Remove these answers, whichever rows they were given for."""
        texts = [(json.dumps(plain(answer), default=str),) for answer in answers]
        with self._transaction("BEGIN EXCLUSIVE"):
            self.file.executemany("DELETE FROM answers WHERE answer = ?", texts)

    def close(self) -> None:
        """Close the file, after a last try at the replies that met a lock."""
        try:
            if self.unwritten:
                self._insert(self.unwritten)
        except CacheLocked as error:
            warn(f"{error} {len(self.unwritten):,} answers are used, but were not cached.")
        finally:
            self.file.close()

    def _insert(self, rows: list[tuple[bytes, str]]) -> None:
        with self._transaction("BEGIN EXCLUSIVE"):
            self.file.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        """Run the block in a transaction, once the file is free and has its table.

        `begin` is the statement that opens it: "BEGIN" to read, "BEGIN EXCLUSIVE" to write.
        """
        with self._guarded(), self.file:
            when_unlocked(lambda: self.file.execute(_CREATE), _LOCK_WAIT)
            when_unlocked(lambda: self.file.execute(begin), _LOCK_WAIT)
            # A plain BEGIN takes no lock until the first read, so make a read here.
            when_unlocked(lambda: self.file.execute("PRAGMA schema_version"), _LOCK_WAIT)
            yield

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Take the lock between threads, and turn SQLite's errors into a `CacheError`."""
        try:
            with self.lock:
                yield
        except (sqlite3.Error, TypeError, ValueError) as error:
            if isinstance(error, sqlite3.OperationalError) and "locked" in str(error):
                raise CacheLocked(
                    f"The cache {self.path!r} was locked by another process for "
                    f"{_LOCK_WAIT} seconds. Let that finish, or give each its own cache."
                ) from error
            raise CacheError(
                f"The cache {self.path!r} is damaged or cannot be used ({error}). Check "
                "that its folder exists and can be written to. If it is damaged, delete it "
                "or name another file; its rows will then be asked again."
            ) from error


def plain(answer: Any) -> Any:
    """Return a numpy scalar or a Decimal as the Python value that the cache stores."""
    if isinstance(answer, np.generic):
        return answer.item()
    return float(answer) if isinstance(answer, Decimal) else answer


def past_caches(ask: Callable[[], Result]) -> tuple[Result, bool]:
    """Return what `ask` gives without cached answers, and whether a cache had any.

    `ask` queries a model, which may be wrapped so that we cannot reach its cache. So `ask`
    is called once, while `note_hits` records the keys that hit. If any did, it is called
    again with those keys ignored. Other work in the process keeps its cached answers for
    all other keys.
    """
    token = object()  # identifies this call among the running ones
    hits: set[bytes] = set()
    to_ignore: set[bytes] = set()
    _bypasses[token] = hits, to_ignore
    try:
        first_result = ask()  # meanwhile, `note_hits` fills `hits`
        to_ignore |= hits  # in place, so that `note_hits` sees it
        if not to_ignore:
            return first_result, False
        return ask(), True
    finally:
        del _bypasses[token]


def note_hits(keys: Iterable[bytes]) -> set[bytes]:
    """Report keys that hit to each running `past_caches`, and return those to ignore.

    The caller must ask the model again about the rows of the returned keys.
    """
    bypasses = list(_bypasses.values())
    if not bypasses:
        return set()
    keys = set(keys)
    ignored = set[bytes]()
    for hits, to_ignore in bypasses:
        hits |= keys  # in place, so that `past_caches` sees it
        ignored |= keys & to_ignore
    return ignored
