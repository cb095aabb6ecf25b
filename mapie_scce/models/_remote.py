"""A model that is slow, billed or unreliable.

A row's *key* is the digest under which the cache holds its answer. The *meter* counts the
rows and requests that are sent, and enforces the budget.
"""

import contextlib
import copy
import hashlib
import multiprocessing
import os
from collections.abc import Callable, Iterable
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from .._table._containers import as_table, count_rows, take_rows, text_form_of
from .._table._hashing import digest_rows, has_object_columns
from .._utils._labels import join_labels, label_array
from .._utils._types import FilePath, Label, Model, Table
from ._black_box import BlackBox, call, predict_of
from ._cache import Cache, note_hits, plain
from ._failures import RetryOn
from ._nested import innermost
from ._replies import in_order_of, outside, parsed, read_replies, respelt
from ._sending import Delivery, Keep, Meter


class RemoteModel(BlackBox):
    """A trained model that is slow, billed or unreliable, such as a vendor's API.

    Copies and clones share the counts and the budget, and `n_jobs` uses threads. A pickle
    holds the counts as they were. A copy in a worker process refuses to send, since nobody
    could count its rows.

    Parameters
    ----------
    model : callable or object with `predict`
        From a table to one label, score or grade per row. A request that it refuses with
        the status 400, 413 or 422 is split, until the rows at fault are found. Those go to
        review, up to 5 rows plus 5% of a call, if it still answers a row that it answered
        before. Otherwise its error is raised.
    classes : array-like, default=None
        The labels that the model can give. A reply may differ from one in case, outer
        spaces, quotes or a final stop. A row with any other reply goes to review, and that
        reply is not cached. Without them, a classifier learns the labels at `fit`.
    parse : callable, default=None
        From one raw reply, of any type, to a label. If it returns None or raises, the row
        goes to review with that reply. The cache keeps its labels, so change `version` when
        you change it.
    batch_size : int, default=500
        The most rows in one request.
    concurrency : int, default=1
        The most requests at a time. Above 1, the model is called from threads.
    retries : int, default=5
        How often a failed request is sent again. The random wait before it is at most
        0.25 s at first, and doubles up to 30 s. A wait that the reply asks for is
        added, up to five minutes. Then the model's own error is raised. If your client
        retries by itself, turn that off, as with `max_retries=0`: its tries are not
        counted.
    retry_on : exception class, tuple of them, or function, default=OSError
        The errors that are worth another try. The default also covers the timeouts, cut
        replies and throttling of the common HTTP, gRPC and vendors' clients. A status from
        400 to 499 is not retried, except 408, 425 and 429. A function gets the error, and
        decides alone.
    cache : path, default=None
        An SQLite file that keeps each reply as it arrives, so that no row is paid for
        twice. It holds digests and answers, and no row's values.
    version : str, default=""
        Part of each key in the cache. Change it when the model changes.
    max_queries : int, default=None
        The most rows to send. `QueryBudgetExceeded` is raised before it is passed.
    real_rows_only : bool, default=False
        Never show the model a row that you did not pass. The default confidence is then
        `EstimatedDistance`, or `TextDistance`. A reason gives estimated factors, and no
        change. Whatever needs made-up rows raises an error instead.

    Attributes
    ----------
    n_queries_, n_calls_ : int
        The rows and the requests sent, failed ones included.

    See Also
    --------
    BlackBox : For a model in this process.
    ScoreModel : Cuts the scores or grades of this one into bands.

    Notes
    -----
    Retries work with urllib, requests, httpx, aiohttp, gRPC, botocore, litellm, and
    OpenAI's, Anthropic's and Google's clients, for errors inside a stream too. For another
    client, pass `retry_on`.

    Vendors also say 400 for a bad key or an empty account. So before a row is blamed, one
    that the vendor has answered in this process, or whose reply came from the cache, is
    sent again. Finding a refused row costs the halves of its request, and that one query.
    Any other error stops the job. To send just one row to review, have your function reply
    None for it.

    Of an error, only the status and the vendor's own message are shown or stored, with any
    part of the request hidden. An error that ends the job is raised as your client made it.

    With a cache, a classifier's `random_state` of None counts as 0, so that a rerun asks
    the same questions. `check_model` and the monitor go past the cache, and so does `fit`
    for 200 rows. Two processes can share the file, but both pay for a row that they ask
    about at once.

    Pass this object itself to the classifier. If a function of yours calls it, name the
    `classes`, since the classifier cannot then clear bad replies from the cache.
    `real_rows_only` still stops made-up rows there, unless that function calls from another
    thread.

    Examples
    --------
    >>> import numpy as np
    >>> from mapie_scce import RemoteModel
    >>> vendor = RemoteModel(lambda X: X[:, 0] > 0, batch_size=500)
    >>> labels = vendor.predict(np.ones((1200, 2)))
    >>> vendor.n_queries_, vendor.n_calls_
    (1200, 3)
    """

    batch_size: int
    device = None
    parse: Callable[[Any], Label] | None = None
    _saved_by: tuple[int, str] | None = None  # the process that pickled it

    def __init__(
        self,
        model: Model,
        *,
        classes: ArrayLike | None = None,
        parse: Callable[[Any], Label] | None = None,
        batch_size: int = 500,
        concurrency: int = 1,
        retries: int = 5,
        retry_on: RetryOn = OSError,
        cache: FilePath | None = None,
        version: str = "",
        max_queries: int | None = None,
        real_rows_only: bool = False,
    ) -> None:
        self.model = model
        self.classes = classes
        self.parse = parse
        self.batch_size = batch_size
        self.concurrency = concurrency
        self.retries = retries
        self.retry_on = retry_on
        self.cache = cache
        self.version = version
        self.max_queries = max_queries
        self.real_rows_only = real_rows_only
        self._meter = Meter()

    @property
    def n_queries_(self) -> int:
        """The rows sent, those of failed requests included."""
        return self._meter.n_queries

    @property
    def n_calls_(self) -> int:
        """The requests sent, failed ones included."""
        return self._meter.n_calls

    def predict(self, X: Table) -> np.ndarray:
        """Return the model's label, score or grade for each row.

        Examples
        --------
        >>> import pandas as pd
        >>> import mapie_scce as ms
        >>> X = pd.DataFrame({"age": range(100)})
        >>> ms.RemoteModel(lambda X: X["age"] // 50).predict(X[49:51]).tolist()
        [0, 1]
        """
        return self._answers(X)

    def _answers(self, X: Table) -> np.ndarray:
        """Return the reply for each row, from the cache where it has one."""
        self._check_params()
        is_sequence_of_texts = text_form_of(X) is not None  # the model gets it as it is
        X = X if is_sequence_of_texts else as_table(X, empty_allowed=True)
        if not count_rows(X):
            return np.zeros(0)
        if self.cache is None:
            # Batches may finish in any order, so keep each under its first row's position.
            parts: dict[int, np.ndarray] = {}
            self._send(X, lambda rows, answers: parts.update({rows.start: answers}))
            return join_labels([parts[start] for start in sorted(parts)])
        with contextlib.closing(Cache(self.cache)) as cache:
            return self._recall(X, cache)

    def _recall(self, X: Table, cache: Cache) -> np.ndarray:
        """Return the reply for each row, and send only the rows that the cache lacks.

        Equal rows are sent once. Valid replies are written to the cache as they arrive.
        """
        table = as_table(X)
        keys = digest_rows(table, str(self.version))
        row_answers = cache.read(keys)  # from here on, None marks a row to ask about
        # Under numpy 2, earlier releases made other keys for rows that hold numpy scalars.
        # Look those up too, so that an old cache still hits.
        if pd.isna(row_answers).any() and has_object_columns(table):
            old_keys = digest_rows(table, str(self.version), raw=True)
            row_answers = np.where(pd.isna(row_answers), cache.read(old_keys), row_answers)
        row_answers = self._respelt(row_answers).astype(object)
        # A cached answer that is none of today's classes is asked for again.
        row_answers[outside(row_answers, self.classes)] = None
        # A check of the model may be running, which needs fresh answers. `note_hits` tells
        # it which keys are cached, and returns the keys that it wants asked again. Their
        # fresh answers are returned, but do not replace the cached ones.
        cached_keys = compress(keys, pd.notna(row_answers))
        bypassed_keys = note_hits(cached_keys)
        if bypassed_keys:
            row_answers[[key in bypassed_keys for key in keys]] = None
        misses = np.flatnonzero(pd.isna(row_answers)).tolist()
        hits = np.flatnonzero(pd.notna(row_answers))
        if len(hits):
            # If the vendor refuses a row, this one is sent to see whether it refuses all.
            self._meter.answered_row = take_rows(X, hits[:1])
        row_of_key = {keys[row]: row for row in misses}  # equal rows share one entry
        keys_to_send = list(row_of_key)
        fresh_answer_of_key: dict[bytes, Any] = {}

        def keep(rows: slice, answers: np.ndarray) -> None:
            """Record the answers to one batch. `rows` is a slice of `keys_to_send`."""
            batch_keys = keys_to_send[rows]
            plain_answers = list(map(plain, answers.tolist()))  # as Python's own types
            is_not_bypassed = [key not in bypassed_keys for key in batch_keys]
            is_valid = ~outside(answers, self.classes)
            is_stored = is_valid & is_not_bypassed
            cache.write(
                list(compress(batch_keys, is_stored)),
                list(compress(plain_answers, is_stored)),
            )
            fresh_answer_of_key.update(zip(batch_keys, plain_answers, strict=True))

        if row_of_key:
            to_send = take_rows(X, np.array(list(row_of_key.values())))
            self._send(to_send, keep, n_cached=len(keys) - len(misses))
        for row in misses:
            row_answers[row] = fresh_answer_of_key[keys[row]]
        return label_array(row_answers.tolist())

    def _send(self, X: Table, keep: Keep, n_cached: int = 0) -> None:
        """Send X in batches, and call `keep(rows, answers)` as each batch is answered.

        `rows` is a slice of X. `n_cached` counts the other rows of the same call, which the
        cache answered; they add to the number of refusals that is tolerated.
        """
        self._meter.check(count_rows(X), self.max_queries)
        delivery = Delivery(
            self._request, self._meter, self.retries, self.retry_on, X, keep, n_cached
        )
        delivery.run(self.batch_size, self.concurrency)

    def _request(self, X: Table) -> np.ndarray:
        """Send these rows in one metered request, without retries, and read the replies."""
        with self._meter.request(count_rows(X), self.max_queries, self.concurrency):
            if self.parse is None:
                # A plain `BlackBox` calls the model, without a meter or a cache.
                answers = BlackBox(self.model, classes=self.classes)._answers(X)
                return self._respelt(answers)
            output = call(predict_of(self.model), X)
            raw_replies = in_order_of(output, X)
        # A reply in which `parse` finds no label becomes a note for the reviewer.
        labels = [parsed(reply, self.parse, self.classes) for reply in raw_replies]
        return read_replies(labels, X)

    def _respelt(self, answers: np.ndarray) -> np.ndarray:
        """Return the answers with respellings, such as "Yes." for "yes", set right."""
        may_hold_text = answers.dtype.kind in "OU"  # objects or strings
        if self.classes is None or answers.ndim > 1 or not may_hold_text:
            return answers
        return label_array(respelt(answers.tolist(), self.classes))

    def _check_params(self) -> None:
        """Refuse invalid parameters, and refuse to run as a copy in a worker process."""
        super()._check_params()
        for name, least in [("batch_size", 1), ("concurrency", 1), ("retries", 0)]:
            check_scalar(getattr(self, name), name, Integral, min_val=least)
        if self.max_queries is not None:
            check_scalar(self.max_queries, "max_queries", Integral, min_val=0)
        if not (self.parse is None or callable(self.parse)):
            raise TypeError(f"parse must be a function of one reply; got {self.parse!r}.")
        kinds = self.retry_on if isinstance(self.retry_on, tuple) else [self.retry_on]
        is_function = callable(self.retry_on) and not isinstance(self.retry_on, type)
        are_exception_classes = all(
            isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds
        )
        if not (is_function or are_exception_classes):
            raise TypeError(
                "retry_on must be an exception class, a tuple of them or a function; got "
                f"{self.retry_on!r}."
            )
        # A copy reaches a worker process by a fork or by a pickle. After a fork, the meter
        # still holds the id of the process that made it.
        parent = multiprocessing.parent_process()
        is_forked = self._meter.process != os.getpid()
        has_budget = self.max_queries is not None
        pickled_by_parent = parent is not None and _identity(parent.pid) == self._saved_by
        if (is_forked and has_budget) or pickled_by_parent:
            raise RuntimeError(
                "This RemoteModel was copied to a worker process, where its counts and its "
                "budget would be lost. Use concurrency=, or threads: "
                "joblib.parallel_config(backend='threading'). Or make one in each process."
            )

    def __sklearn_clone__(self) -> "RemoteModel":
        # A shallow copy shares the meter, so all copies count against one budget.
        return copy.copy(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "RemoteModel":
        return copy.copy(self)  # shallow on purpose, so that it shares the meter too

    def __getstate__(self) -> dict[str, Any]:
        # The meter holds a lock, which cannot be pickled, so save only its counts.
        counts = self.n_queries_, self.n_calls_
        return super().__getstate__() | {
            "_meter": counts,
            "_saved_by": _identity(os.getpid()),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # `__getstate__` saved the two counts in the meter's place.
        n_queries, n_calls = vars(self)["_meter"]
        self._meter = Meter(n_queries, n_calls)


def _identity(pid: int | None) -> tuple[int | None, str]:
    """Return a process id, paired with a digest that identifies this run of the program.

    The id alone may recur in another run, as in a container. The digest is of the
    `authkey`, which a main process draws at random and its workers inherit.
    """
    authkey = multiprocessing.current_process().authkey
    return pid, hashlib.sha256(authkey).hexdigest()[:16]


def remote_in(model: Model) -> RemoteModel | None:
    """Return the `RemoteModel` that the model is, wraps or is a method of, or None."""
    owner = getattr(model, "__self__", model)  # the object behind a bound method
    model = innermost(owner)  # inside any Pipeline, search or FrozenEstimator
    if isinstance(model, RemoteModel):
        return model
    return remote_in(model.model) if isinstance(model, BlackBox) else None


def forget_replies(model: Model, replies: Iterable[Any]) -> None:
    """Take these replies out of the model's cache, so that their rows are asked again."""
    remote = remote_in(model)
    if not remote:
        return
    to_forget = set(replies) - {None}  # a missing reply is never cached
    if to_forget and remote.cache is not None:
        with contextlib.closing(Cache(remote.cache)) as cache:
            cache.forget(to_forget)
