"""Tell a passing failure of a request from a lasting one, whatever the HTTP client.

Errors are read by their attributes and their classes' names, so no client is imported.
"""

import email.utils
import http.client
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

RetryOn: TypeAlias = (
    type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool]
)

MAX_WAIT = 300.0  # seconds, however long a Retry-After asks for
_PASSING_STATUSES = (408, 425, 429)  # and from 500 on
_ABOUT_THE_ROWS = (400, 422)
# The bases of the timeouts and lost connections of httpx, botocore, urllib3 and openai.
_CONNECTION_ERRORS = {
    "APIConnectionError",
    "ConnectionError",
    "HTTPClientError",
    "ProtocolError",
    "TimeoutError",
    "TransportError",
}


def is_worth_retrying(error: BaseException, retry_on: RetryOn) -> bool:
    """Say whether the same request might succeed later."""
    if not isinstance(error, Exception):
        return False
    if not isinstance(retry_on, type | tuple):
        return bool(retry_on(error))
    status = _status(error)
    is_passing = status is None or status in _PASSING_STATUSES or status >= 500
    if retry_on is not OSError:  # the user's own choice of classes
        return isinstance(error, retry_on) and is_passing
    if status is not None:
        return is_passing
    if isinstance(error, OSError | http.client.HTTPException):
        return True
    return any(cls.__name__ in _CONNECTION_ERRORS for cls in type(error).__mro__)


def may_be_about_the_rows(error: Exception, retry_on: RetryOn) -> bool:
    """Say whether the model may have refused what it was sent."""
    if (status := _status(error)) is not None:
        return status in _ABOUT_THE_ROWS
    return not (is_worth_retrying(error, OSError) or is_worth_retrying(error, retry_on))


def wait_asked(error: BaseException | None) -> float:
    """Return the seconds that a reply's Retry-After asks for, or 0."""
    headers = {str(name).lower(): value for name, value in _headers(error).items()}
    text = str(headers.get("retry-after", "")).strip()
    if text.replace(".", "", 1).isdecimal():
        return min(float(text), MAX_WAIT)
    date = email.utils.parsedate_tz(text)
    return min(max(email.utils.mktime_tz(date) - time.time(), 0), MAX_WAIT) if date else 0


def _status(error: BaseException) -> int | None:
    """Return the HTTP status behind an error, if it has one."""
    reply = getattr(error, "response", None)
    if isinstance(reply, Mapping):  # botocore, whose throttling has the status 400
        code = str(reply.get("Error", {}).get("Code", ""))
        is_throttled = any(
            word in code for word in ("Throttl", "TooManyRequests", "LimitExceeded")
        )
        return (
            429 if is_throttled else reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
        )
    status = getattr(reply, "status_code", getattr(error, "status", None))
    return status if isinstance(status, int) else None


def _headers(error: BaseException | None) -> Mapping[str, Any]:
    reply = getattr(error, "response", None)
    if isinstance(reply, Mapping):
        return reply.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    return getattr(error if reply is None else reply, "headers", None) or {}
