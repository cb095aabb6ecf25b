"""Sort the errors of a request: temporary, lasting, or caused by the rows that were sent.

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
# Request Timeout, Too Early and Too Many Requests. Any status from 500 on is temporary too.
_TEMPORARY_STATUSES = (408, 425, 429)
# Bad Request, Content Too Large and Unprocessable Content: they blame what was sent.
_REFUSAL_STATUSES = (400, 413, 422)
# Attached to an error, this is both advice to the user and a flag that we look for.
_NO_ROW_AT_FAULT_NOTE = (
    "The vendor answers no row, so none is taken to be at fault. Check the key, the credit "
    "and the quota of the account, and the form of the request."
)


def is_worth_retrying(error: BaseException, retry_on: RetryOn) -> bool:
    """Say whether the same request might succeed later.

    The first of these rules that applies decides:

    1. If `retry_on` is a function, its answer counts.
    2. If the user chose exception classes, an error of any other class is not retried.
    3. If the vendor sent an "x-should-retry" header, that counts.
    4. An error without a status is retried only if the user chose its class.
    5. A temporary status is retried, and any other is not.
    """
    if not isinstance(error, Exception):
        return False
    if not isinstance(retry_on, type | tuple):
        return bool(retry_on(error))
    user_chose_classes = retry_on is not OSError  # `OSError` is the default
    if user_chose_classes and not isinstance(error, retry_on):
        return False
    advice = headers_of(error).get("x-should-retry")
    if advice in ("true", "false"):
        return advice == "true"
    status = status_of(error)
    if status is None:
        return user_chose_classes
    return status in _TEMPORARY_STATUSES or status >= 500


def was_never_sent(error: BaseException) -> bool:
    """Say whether the client refused the request itself, so that nobody bills it."""
    return status_of(error) == NOT_SENT


def is_refusal(error: BaseException) -> bool:
    """Say whether the vendor refused a request with a status that blames its contents."""
    return status_of(error) in _REFUSAL_STATUSES


def clear_the_rows(error: BaseException) -> None:
    """Add a note to an error that the rows did not cause it, whatever its status says.

    The user sees the note, and `may_be_about_the_rows` looks for it.
    """
    add_note(error, _NO_ROW_AT_FAULT_NOTE)


def may_be_about_the_rows(error: Exception, retry_on: RetryOn) -> bool:
    """Say whether the contents of the rows may have caused the error.

    False means that the cause lies elsewhere, as with an outage or a bad API key.
    """
    # `clear_the_rows` attaches this note when the vendor answers no row at all. The status
    # then looks like the refusal of a row, but the account or the request is at fault.
    rows_were_cleared = _NO_ROW_AT_FAULT_NOTE in getattr(error, "__notes__", ())
    if rows_were_cleared:
        return False
    status = status_of(error)
    if status is not None:
        refused_by_vendor = status in _REFUSAL_STATUSES
        # `NOT_SENT` is our own status for a request that the client would not send. A row
        # can cause that too, as with a NaN that JSON cannot hold.
        refused_by_client = status == NOT_SENT
        return refused_by_vendor or refused_by_client
    # The error is from no known client, so it may be the model's own. The rows are suspect,
    # unless the error counts as temporary.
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
        is_number = text.replace(".", "", 1).isdecimal()
        if is_number:
            return min(float(text) * seconds_per_unit, MAX_WAIT)
    # Retry-After may also be the date until which to wait.
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    if not date:
        return 0
    seconds_until_date = email.utils.mktime_tz(date) - time.time()
    return min(max(seconds_until_date, 0), MAX_WAIT)
