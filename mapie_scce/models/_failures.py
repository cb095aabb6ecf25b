"""Tell a passing failure of a request from a lasting one, and that from a refused row.

`status_of` gives the HTTP status that an error has or stands for, or None if the error
comes from no known client. `retry_on` is the user's parameter of `RemoteModel`: exception
classes or a function, and `OSError` by default.
"""

import email.utils
import re
import time
from collections.abc import Callable
from typing import TypeAlias

from .._utils._checks import add_note
from ._clients import NOT_SENT, details_of, headers_of, status_of

RetryOn: TypeAlias = (
    type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool]
)

MAX_WAIT = 300.0  # seconds, however long a reply asks us to wait
_PASSING_STATUSES = (408, 425, 429)  # and from 500 on
_ABOUT_THE_ROWS = (400, 413, 422)
_NOT_THE_ROWS = (
    "The vendor answers no row, so none is taken to be at fault. Check the key, the credit "
    "and the quota of the account, and the form of the request."
)


def is_worth_retrying(error: BaseException, retry_on: RetryOn) -> bool:
    """Say whether the same request might succeed later.

    A function in `retry_on` decides alone. Otherwise the error must be of the user's
    classes, if the user chose any. Then the vendor's "x-should-retry" header decides, or
    else the status. An error without a status is retried only if the user chose its class.
    """
    if not isinstance(error, Exception):
        return False
    if not isinstance(retry_on, type | tuple):
        return bool(retry_on(error))
    is_users_choice = retry_on is not OSError  # which is the default
    if is_users_choice and not isinstance(error, retry_on):
        return False
    advice = headers_of(error).get("x-should-retry")
    if advice in ("true", "false"):
        return advice == "true"
    status = status_of(error)
    if status is None:
        return is_users_choice
    return status in _PASSING_STATUSES or status >= 500


def was_never_sent(error: BaseException) -> bool:
    """Say whether the client refused the request itself, so that nobody bills it."""
    return status_of(error) == NOT_SENT


def is_refusal(error: BaseException) -> bool:
    """Say whether the vendor refused a request with a status that blames its contents."""
    return status_of(error) in _ABOUT_THE_ROWS


def clear_the_rows(error: BaseException) -> None:
    """Add a note to an error that the rows did not cause it, whatever its status says.

    The user sees the note, and `may_be_about_the_rows` looks for it.
    """
    add_note(error, _NOT_THE_ROWS)


def may_be_about_the_rows(error: Exception, retry_on: RetryOn) -> bool:
    """Say whether the rows that were sent may have caused the error, and not an outage."""
    if _NOT_THE_ROWS in getattr(error, "__notes__", ()):
        return False
    status = status_of(error)
    if status is not None:
        return status in (*_ABOUT_THE_ROWS, NOT_SENT)
    return not is_worth_retrying(error, retry_on)


def wait_asked(error: BaseException) -> float:
    """Return the seconds that a reply asks us to wait, up to `MAX_WAIT`, or else 0."""
    headers = headers_of(error)
    # Google puts it in the body: as JSON over HTTP, and as a message over gRPC.
    in_body = re.search(r"retry_?delay\D{1,16}([\d.]+)", details_of(error), re.IGNORECASE)
    for text, seconds_per_unit in [
        (headers.get("retry-after-ms", ""), 0.001),
        (headers.get("retry-after", ""), 1),
        (in_body[1] if in_body else "", 1),
    ]:
        if text.replace(".", "", 1).isdecimal():
            return min(float(text) * seconds_per_unit, MAX_WAIT)
    # Retry-After may also be the date until which to wait.
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return min(max(email.utils.mktime_tz(date) - time.time(), 0), MAX_WAIT) if date else 0
