"""Count what is sent to a model, and hold it to a budget and a number of connections."""

import contextlib
import os
import threading
from collections.abc import Iterator

from ._failures import was_never_sent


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
    """One for a `RemoteModel` and its copies. A pickle is a snapshot of the counts."""

    def __init__(self, n_queries: int = 0, n_calls: int = 0) -> None:
        self.n_queries, self.n_calls, self.n_open = n_queries, n_calls, 0
        self.process, self.turn = os.getpid(), threading.Condition()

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
        """Wait for a free connection, and charge the rows before they are sent."""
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
