"""Send rows to a vendor: meter them, retry what may pass, and find the rows it refuses.

A *call* is one `predict` on a table, and is sent as several *requests*. A *refusal* is an
error whose status blames the contents of a request, such as 400. `clear_the_rows` notes on
such an error that the rows were not at fault after all.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import tenacity
from sklearn import config_context, get_config
from sklearn.utils import gen_batches

from .._table._containers import count_rows, take_rows
from .._utils._types import Table
from ._clients import describe
from ._failures import (
    RetryOn,
    clear_the_rows,
    is_refusal,
    is_worth_retrying,
    wait_asked,
    was_never_sent,
)
from ._replies import refusal

_BACKOFF = tenacity.wait_random_exponential(multiplier=0.25, max=30)  # seconds
# A call may have this many refused rows, plus this share of its rows. More than that sum
# points to a broken table.
_FREE_REFUSALS = 5
_REFUSED_SHARE = 0.05
_MAX_REFUSALS_BEFORE_AN_ANSWER = 50  # so that a bad API key stops a job quickly

# Takes a slice of the call's rows and their replies, and stores those replies.
Keep: TypeAlias = Callable[[slice, np.ndarray], None]


class QueryBudgetExceeded(RuntimeError):
    """Raised by a `RemoteModel` instead of sending more rows than its `max_queries`.

    See Also
    --------
    RemoteModel : Counts the rows.

    Examples
    --------
    >>> from mapie_scce import QueryBudgetExceeded, RemoteModel
    >>> vendor = RemoteModel(lambda X: X[:, 0] > 0, max_queries=1)
    >>> try:
    ...     vendor.predict([[1], [2]])
    ... except QueryBudgetExceeded:
    ...     print("Sent:", vendor.n_queries_)
    Sent: 0
    """


class Meter:
    """Counts the rows and the requests that are sent, and limits the open requests.

    A `RemoteModel` and its copies share one meter. A pickle holds only the counts.
    """

    def __init__(self, n_queries: int = 0, n_calls: int = 0) -> None:
        self.n_queries = n_queries
        self.n_calls = n_calls
        self.n_open = 0  # requests that await their reply
        self.process = os.getpid()  # to notice a copy in a worker, whose bill is lost
        self.turn = threading.Condition()  # guards the counts, and wakes waiting threads
        # One row that the vendor has answered, with which to test a refusal. Never saved.
        self.answered_row: Table | None = None

    def check(self, n_rows: int, budget: int | None) -> None:
        """Raise if sending this many more rows would pass the budget."""
        if budget is not None and self.n_queries + n_rows > budget:
            raise QueryBudgetExceeded(
                f"{n_rows:,} more rows would pass max_queries={budget:,}, with "
                f"{self.n_queries:,} sent already, so they were not sent. Raise it, or ask "
                "for less with EstimatedDistance and fit_queries. With a cache, the "
                "answers so far are kept for the next run."
            )

    @contextlib.contextmanager
    def request(self, n_rows: int, budget: int | None, connections: int) -> Iterator[None]:
        """Wrap one request: wait for a free connection, and count the rows in advance.

        The counts are taken back if the client fails before it has sent anything.
        """
        with self.turn:
            self.turn.wait_for(lambda: self.n_open < connections)
            self.check(n_rows, budget)
            self.n_queries += n_rows
            self.n_calls += 1
            self.n_open += 1
        try:
            yield
        except Exception as error:
            if was_never_sent(error):
                with self.turn:
                    self.n_queries -= n_rows
                    self.n_calls -= 1
            raise
        finally:
            with self.turn:
                self.n_open -= 1
                self.turn.notify_all()


@dataclass(eq=False)
class Delivery:
    """Sends the requests of one call.

    After a lasting failure, the open requests are finished and no new one starts.
    """

    request: Callable[[Table], np.ndarray]  # sends some rows once, through the meter
    meter: Meter
    retries: int
    retry_on: RetryOn
    X: Table
    keep: Keep  # gets each reply as it arrives
    n_cached: int  # rows of the same call that need no request

    stopped: threading.Event = field(default_factory=threading.Event)
    refusals: list[Exception] = field(default_factory=list)  # one per refused row
    last_failure: Exception | None = None

    def run(self, batch_size: int, concurrency: int) -> None:
        """Send every row, and raise if the vendor refused rows and has answered none."""
        batches = gen_batches(count_rows(self.X), batch_size)
        if concurrency == 1:
            for rows in batches:
                self._send(rows)
        else:
            self._send_in_threads(batches, concurrency)
        vendor_never_answered = self.meter.answered_row is None
        if self.refusals and vendor_never_answered:
            clear_the_rows(self.refusals[-1])
            raise self.refusals[-1]

    def _send_in_threads(self, batches: Iterator[slice], concurrency: int) -> None:
        """Send the batches from a pool of threads, and raise the first error among them."""
        settings = get_config()  # scikit-learn keeps them by thread

        def send(rows: slice) -> None:
            with config_context(**settings):
                self._send(rows)

        pool = ThreadPoolExecutor(concurrency)
        try:
            list(pool.map(send, batches))
        except Exception:
            pool.shutdown()  # the open requests are paid for, so let them reach the cache
            raise
        finally:  # at Ctrl-C, do not wait even for those
            self.stopped.set()
            pool.shutdown(wait=False, cancel_futures=True)

    def _send(self, rows: slice) -> None:
        """Send one batch. If that fails for good, stop the others."""
        try:
            self._send_or_halve(rows)
        except BaseException:
            self.stopped.set()
            raise

    def _send_or_halve(self, rows: slice) -> None:
        """Send these rows, and pass their replies to `keep`.

        If the vendor refuses the request, each half is sent by itself, until the rows at
        fault stand alone. Such a row gets a note of the refusal in place of a reply.
        """
        middle = (rows.start + rows.stop) // 2
        try:
            answers = self._ask(take_rows(self.X, rows))
        except Exception as error:
            if not is_refusal(error):
                raise
            refusal_error = error  # Python unbinds `error` after this block
        else:
            if answers is not None:  # None means that the call has been stopped
                self.keep(rows, answers)
            return
        is_single_row = middle == rows.start
        if is_single_row:
            self._blame_row(refusal_error)
            note = refusal(refusal_error)
            self.keep(rows, np.array([note]))
        else:
            self._send_or_halve(slice(rows.start, middle))
            self._send_or_halve(slice(middle, rows.stop))

    def _blame_row(self, error: Exception) -> None:
        """Count one refused row, or raise if the fault may not be that row's.

        Vendors also say 400 for a bad API key or an empty account. So a row that the vendor
        has answered before is sent again: if that fails too, the refused row is not at
        fault. Too many refusals also raise, since they point to a broken table.
        """
        self.refusals.append(error)
        n_rows_in_call = count_rows(self.X) + self.n_cached
        max_refusals = _FREE_REFUSALS + _REFUSED_SHARE * n_rows_in_call
        if self.meter.answered_row is None:
            # There is no answered row to send again. Carry on for a while: a later row may
            # yet be answered, and `run` raises at the end if none was.
            if len(self.refusals) > min(max_refusals, _MAX_REFUSALS_BEFORE_AN_ANSWER):
                clear_the_rows(error)
                raise error
            return
        try:
            self._ask(self.meter.answered_row)
        except Exception as retest_error:
            if is_refusal(retest_error):
                clear_the_rows(retest_error)
            raise
        if len(self.refusals) > max_refusals:
            raise error

    def _ask(self, X: Table) -> np.ndarray | None:
        """Return the replies, after any retries, or None if the call has been stopped."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda error: is_worth_retrying(error, self.retry_on)
            ),
            stop=tenacity.stop_after_attempt(1 + self.retries),
            wait=_wait,
            # Unlike `time.sleep`, this wait ends as soon as the call is stopped.
            sleep=self.stopped.wait,  # type: ignore[arg-type]
            reraise=True,
        )
        return retrying(self._attempt, X)

    def _attempt(self, X: Table) -> np.ndarray | None:
        """Send the rows once and return the replies, or None if the call has been stopped.

        If the budget runs out after a failed request, the error names that failure too.
        """
        if self.stopped.is_set():
            return None
        try:
            answers = self.request(X)
        except QueryBudgetExceeded as error:
            if self.last_failure is None:
                raise
            raise QueryBudgetExceeded(
                f"{error} Retries spent part of it, after {describe(self.last_failure)}."
            ) from self.last_failure
        except Exception as error:
            self.last_failure = error
            raise
        # Remember the first row, which `_blame_row` sends again to test a later refusal.
        self.meter.answered_row = take_rows(X, np.arange(1))
        return answers


def _wait(state: tenacity.RetryCallState) -> float:
    """Return the seconds before the next try: what the vendor asks for, plus a backoff."""
    error = state.outcome.exception() if state.outcome else None
    asked_by_vendor = 0 if error is None else wait_asked(error)
    return asked_by_vendor + _BACKOFF(state)
