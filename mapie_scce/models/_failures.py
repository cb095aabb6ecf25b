"""Tell a passing failure of a request from a lasting one, whatever the client.

Errors are read by their attributes and their classes' names, so no client is imported.
"""

import email.utils
import inspect
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

RetryOn: TypeAlias = (
    type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool]
)

MAX_WAIT = 300.0  # seconds, however long a reply asks us to wait
_PASSING_STATUSES = (408, 425, 429)  # and from 500 on
_ABOUT_THE_ROWS = (400, 413, 422)
_LOST = 503  # the status of a request that got no reply: it is worth retrying
_NOT_SENT = 0  # the status of one that the client refused to send

# The HTTP status that a client's own word stands for. It overrules that of the reply.
_STATUS_OF_CODE = {
    # gRPC
    "ABORTED": 503,
    "CANCELLED": 499,
    "DEADLINE_EXCEEDED": 504,
    "INTERNAL": 500,
    "INVALID_ARGUMENT": 400,
    "NOT_FOUND": 404,
    "PERMISSION_DENIED": 403,
    "RESOURCE_EXHAUSTED": 429,
    "UNAUTHENTICATED": 401,
    "UNAVAILABLE": 503,
    "UNIMPLEMENTED": 404,
    # OpenAI sends this with 429, though no wait will help.
    "insufficient_quota": 402,
    # botocore retries these, which mostly come with 400.
    "BandwidthLimitExceeded": 429,
    "EC2ThrottledException": 429,
    "LimitExceededException": 429,
    "ModelNotReadyException": 503,
    "PriorRequestNotComplete": 429,
    "ProvisionedThroughputExceededException": 429,
    "RequestLimitExceeded": 429,
    "RequestThrottled": 429,
    "RequestThrottledException": 429,
    "RequestTimeout": 408,
    "RequestTimeoutException": 408,
    "SlowDown": 429,
    "ThrottledException": 429,
    "Throttling": 429,
    "ThrottlingException": 429,
    "TooManyRequestsException": 429,
    "TransactionInProgressException": 429,
}
# For an error with no reply: by the name of its class, or of its nearest listed base.
_STATUS_OF_CLASS = {
    "OSError": _LOST,  # sockets, urllib and requests
    "HTTPException": _LOST,  # http.client
    "JSONDecodeError": _LOST,  # a cut reply
    "InvalidJSONError": _NOT_SENT,  # requests, as for NaN in a body
    "InvalidSchema": _NOT_SENT,
    "InvalidURL": _NOT_SENT,
    "MissingSchema": _NOT_SENT,
    "ProtocolError": _LOST,  # urllib3
    "TimeoutError": _LOST,
    "TransportError": _LOST,  # httpx
    "UnsupportedProtocol": _NOT_SENT,
    "ClientConnectionError": _LOST,  # aiohttp
    "ClientPayloadError": _LOST,
    "ConnectionError": _LOST,  # botocore
    "HTTPClientError": _LOST,
    "APIConnectionError": _LOST,  # openai and anthropic
    "RetryError": _LOST,  # google.api_core, when its own retries have run out
}


def is_worth_retrying(error: BaseException, retry_on: RetryOn) -> bool:
    """Say whether the same request might succeed later."""
    if not isinstance(error, Exception):
        return False
    if not isinstance(retry_on, type | tuple):
        return bool(retry_on(error))
    is_users_choice, status = retry_on is not OSError, _status(error)
    if is_users_choice and not isinstance(error, retry_on):
        return False
    if (advice := _headers(error).get("x-should-retry")) in ("true", "false"):
        return advice == "true"
    if status is None:
        return is_users_choice
    return status in _PASSING_STATUSES or status >= 500


def was_never_sent(error: BaseException) -> bool:
    """Say whether the client refused the request itself, so that nobody bills it."""
    return _status(error) == _NOT_SENT


def is_refusal(error: BaseException) -> bool:
    """Say whether the vendor refused a request for its contents."""
    return _status(error) in _ABOUT_THE_ROWS


def may_be_about_the_rows(error: Exception, retry_on: RetryOn) -> bool:
    """Say whether the model, or its client, may have refused what it was sent."""
    if (status := _status(error)) is not None:
        return status in (*_ABOUT_THE_ROWS, _NOT_SENT)
    return not is_worth_retrying(error, retry_on)


def wait_asked(error: BaseException | None) -> float:
    """Return the seconds that a reply asks us to wait, or 0."""
    headers = _headers(error)
    # Google puts it in the body: as JSON over HTTP, and as a message over gRPC.
    in_body = re.search(
        r"retry_?delay\D{1,16}([\d.]+)", str(getattr(error, "details", "")), re.IGNORECASE
    )
    for text, unit in [
        (headers.get("retry-after-ms", ""), 0.001),
        (headers.get("retry-after", ""), 1),
        (in_body[1] if in_body else "", 1),
    ]:
        if text.replace(".", "", 1).isdecimal():
            return min(float(text) * unit, MAX_WAIT)
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return min(max(email.utils.mktime_tz(date) - time.time(), 0), MAX_WAIT) if date else 0


def _status(error: BaseException) -> int | None:
    """Return the HTTP status that an error has or stands for, if it is a client's."""
    reply = getattr(error, "response", None)
    code = inspect.getattr_static(error, "code", None)  # aiohttp's property would warn
    status = getattr(reply, "status_code", getattr(error, "status", None))
    if isinstance(reply, Mapping):  # botocore
        code = reply.get("Error", {}).get("Code")
        status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
    elif inspect.isfunction(code):  # gRPC, whose other codes are the server's own errors
        code, status = getattr(code(error), "name", None), _ABOUT_THE_ROWS[0]
    statuses = [
        _STATUS_OF_CODE.get(str(code)),
        status,
        getattr(error, "status_code", None),
        code if hasattr(error, "details") else None,  # Google's clients
        *(_STATUS_OF_CLASS.get(cls.__name__) for cls in type(error).__mro__),
    ]
    return next((status for status in statuses if isinstance(status, int)), None)


def _headers(error: BaseException | None) -> dict[str, str]:
    reply = getattr(error, "response", None)
    headers: Any = getattr(error if reply is None else reply, "headers", None) or {}
    if isinstance(reply, Mapping):
        headers = reply.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    return {str(name).lower(): str(value).strip() for name, value in headers.items()}
