"""Read a client's error: the status that it stands for, and what the vendor said.

A *client* is the library that sends a request, such as requests or openai, and the *vendor*
is the service that replies. The *layers* of an error are the error itself and those that it
wraps. Errors are read by their attributes and their classes' names, so no client is
imported. An error's own text is never shown, since it may quote the URL or a header, and
with it an API key.
"""

import base64
import contextlib
import inspect
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from .._utils._labels import shorten

LOST = 503  # the status of a request that got no reply: it is worth retrying
NOT_SENT = 0  # the status of one that the client refused to send

# The HTTP status that a vendor's own word stands for. It overrules that of the reply.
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
# An error inside a stream has no status of its own. All but these count as a cut reply.
_REFUSALS_IN_STREAMS = {"invalid_request_error", "validationException"}
# For an error with no reply: by the name of its class, or of its nearest listed base.
_STATUS_OF_CLASS = {
    "OSError": LOST,  # sockets, urllib and requests
    "HTTPException": LOST,  # http.client
    "JSONDecodeError": LOST,  # a cut reply
    "InvalidHeader": NOT_SENT,  # requests, as for a key that ends in a newline
    "InvalidJSONError": NOT_SENT,  # as for NaN in a body
    "InvalidSchema": NOT_SENT,
    "InvalidURL": NOT_SENT,
    "MissingSchema": NOT_SENT,
    "ProtocolError": LOST,  # urllib3
    "TimeoutError": LOST,
    "TransportError": LOST,  # httpx
    "LocalProtocolError": NOT_SENT,
    "UnsupportedProtocol": NOT_SENT,
    "ClientConnectionError": LOST,  # aiohttp
    "ClientPayloadError": LOST,
    "ConnectionError": LOST,  # botocore
    "HTTPClientError": LOST,
    "APIConnectionError": LOST,  # openai and anthropic
    "RetryError": LOST,  # google.api_core, when its own retries have run out
}

_MAX_LAYERS = 8  # of errors that wrap one another
_MAX_MESSAGE = 300  # characters
_MESSAGE_FIELDS = (
    "message",
    "Message",
    "msg",
    "error_message",
    "error",
    "detail",
    "errors",
    "title",
)
_MIN_SECRET_LENGTH = 6  # shorter parts of a request would match ordinary words
# For clients that do not keep their request: a URL, a named key, or a long token.
_LIKE_A_SECRET = re.compile(
    r"""
    \w+://\S+
    | (key|token|secret|password|signature)["']?\s*(=|:\s*["'])\s*[^\s"',&]+
    | \b(bearer|basic)\s+\S{12,}
    | (?<![\w+/-])[\w+/-]*?(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{12}[\w+/-]*
    """,
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)


def status_of(error: BaseException) -> int | None:
    """Return the HTTP status that a client's error has or stands for, or else None.

    A request that was never sent gives `NOT_SENT`. Otherwise the vendor's own error code
    counts first, then the status of the reply, and last the class of the error.
    """
    layers = list(_layers(error))
    if any(_status_of_class(layer) == NOT_SENT for layer in layers):
        return NOT_SENT
    codes = {code for layer in layers for code in _codes(layer)}
    known_codes = codes & _STATUS_OF_CODE.keys()
    if known_codes:
        # A set has no fixed order, so take the code that is first in the alphabet.
        return _STATUS_OF_CODE[min(known_codes)]
    status = _stated_status(error)
    if status in (None, 200) and _body(error):
        # A body without an error status: the error came inside a stream that began well.
        is_refusal = bool(codes & _REFUSALS_IN_STREAMS)
        return 400 if is_refusal else LOST
    return _status_of_class(error) if status is None else status


def headers_of(error: BaseException) -> dict[str, str]:
    """Return the headers of the vendor's reply, with their names in lower case."""
    all_headers: dict[str, str] = {}
    for layer in _layers(error):
        reply = getattr(layer, "response", None)
        # Some clients, such as urllib, keep the headers on the error itself.
        holder = layer if reply is None else reply
        headers: Any = getattr(holder, "headers", None) or {}
        if isinstance(reply, Mapping):  # botocore
            headers = reply.get("ResponseMetadata", {}).get("HTTPHeaders", {})
        all_headers |= {
            str(name).lower(): str(value).strip() for name, value in headers.items()
        }
    return all_headers


def details_of(error: BaseException) -> str:
    """Return the bodies and details of the vendor's reply as one text, for searching.

    Secrets are not hidden in it, so it must never be shown.
    """
    return str([(_body(layer), getattr(layer, "details", "")) for layer in _layers(error)])


def describe(error: BaseException) -> str:
    """Return an error as text that is safe to show: its status and the vendor's message.

    An error that came with no reply is only named by its class. Parts of the request, and
    whatever looks like a secret, are hidden.
    """
    status = _stated_status(error)
    # An error inside a stream may carry the 200 with which the stream began.
    has_error_status = status and status != 200
    name = f"HTTP Error {status}" if has_error_status else type(error).__name__
    layers = list(_layers(error))
    messages = (_message_in(_body(layer) or _unread_body(layer)) for layer in layers)
    message = next(filter(None, messages), "")  # the first that is not empty
    # A vendor may quote the request, as in "Cannot POST /v1?key=...".
    secrets = {part for layer in layers for part in _parts_of_request(layer)}
    # The longest first, since a short one may be part of a long one.
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _MIN_SECRET_LENGTH:
            message = message.replace(secret, "[hidden]")
    message = without_secrets(" ".join(message.split()))
    return f"{name}: {shorten(message, _MAX_MESSAGE)}" if message else name


def without_secrets(text: str) -> str:
    """Return a text's first 2,000 characters, with likely URLs and API keys hidden."""
    return _LIKE_A_SECRET.sub("[hidden]", text[:2_000])


def _layers(error: BaseException) -> Iterator[BaseException]:
    """Yield an error, and those that its client has wrapped in it, as litellm does."""
    yield error
    status = _stated_status(error)
    if status is None and _status_of_class(error) is None:
        return  # it comes from no known client, so its causes are not read
    layer: Any = error
    for _ in range(_MAX_LAYERS):
        layer = layer.__cause__ or layer.__context__
        # A layer with another status belongs to an earlier request, whose error the user's
        # code was handling.
        if layer is None or _stated_status(layer) not in (None, status):
            return
        yield layer


def _stated_status(error: BaseException) -> int | None:
    """Return the status that the error itself carries, wherever its client keeps it."""
    reply = getattr(error, "response", None)
    code = inspect.getattr_static(error, "code", None)  # aiohttp's property would warn
    if isinstance(reply, Mapping):  # botocore
        if "OriginalStatusCode" in reply:  # SageMaker passes on that of the model's server
            return reply["OriginalStatusCode"] or LOST
        return reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
    if inspect.isfunction(code):  # gRPC, where `error.code()` gives a member of an enum
        code_name = getattr(code(error), "name", "")
        # An unlisted code is the server's own error, and counts as 400: a refusal.
        return _STATUS_OF_CODE.get(code_name, 400)
    statuses = [
        getattr(reply, "status_code", None),
        getattr(error, "status", None),
        getattr(error, "status_code", None),
        code if hasattr(error, "details") else None,  # Google's clients
    ]
    return next((int(status) for status in statuses if isinstance(status, int)), None)


def _status_of_class(error: BaseException) -> int | None:
    """Return `LOST` or `NOT_SENT` if the class of the error says which, or else None."""
    if type(error) is ValueError and str(error).startswith("Invalid header"):  # urllib
        return NOT_SENT
    # The error's own class comes first, and then its bases, from the nearest.
    names = [cls.__name__ for cls in type(error).__mro__]
    return next((_STATUS_OF_CLASS[n] for n in names if n in _STATUS_OF_CLASS), None)


def _codes(error: BaseException) -> set[str]:
    """Return the vendor's names for the kind of error, such as "insufficient_quota"."""
    body = _body(error)
    if isinstance(body, Mapping):
        body = body.get("error", body)  # some vendors nest the fields under "error"
    fields = body if isinstance(body, Mapping) else {}
    return {str(fields[name]) for name in ("code", "Code", "type") if name in fields}


def _body(error: BaseException) -> Any:
    """Return what the vendor sent, as JSON or text, or None if the client lacks it."""
    reply = getattr(error, "response", None)
    if isinstance(reply, Mapping):  # botocore
        original = reply.get("OriginalMessage")
        return _as_json(original) if original else reply.get("Error")
    details = getattr(error, "details", None)
    if callable(details):  # gRPC
        return details()
    body = getattr(error, "body", None)
    if body is not None:  # openai and anthropic
        return body
    try:
        return _as_json(reply.text)  # type: ignore[union-attr]
    except (AttributeError, RuntimeError):  # there is none, or it is an unread stream
        return None


def _unread_body(error: BaseException) -> Any:
    """Return the body of urllib's error, which is a file that can be read once."""
    with contextlib.suppress(Exception):  # it has no `read`, or the socket is closed
        return _as_json(error.read(100_000).decode(errors="replace"))  # type: ignore[attr-defined]
    return None


def _as_json(text: Any) -> Any:
    """Return parsed JSON, or else the text as it is, or None for what is no text."""
    try:
        return json.loads(text)
    except (TypeError, ValueError):
        return text if isinstance(text, str) else None


def _message_in(body: Any) -> str:
    """Return the vendor's message within the body of a reply, or "" if there is none.

    That is the first text under one of `_MESSAGE_FIELDS`, at any depth. Other fields, HTML
    and unparsed JSON are left out, since they may quote the request.
    """
    if isinstance(body, str):
        return "" if body.lstrip().startswith(("<", "{")) else body
    if isinstance(body, Mapping):
        body = [body.get(name) for name in _MESSAGE_FIELDS]
    if not isinstance(body, list):
        return ""
    messages = map(_message_in, body)
    return next(filter(None, messages), "")  # the first that is not empty


def _parts_of_request(error: BaseException) -> Iterator[str]:
    """Yield each part of the request's URL and headers, since any may be a secret."""
    request = getattr(error, "filename", None)  # urllib keeps only the URL
    with contextlib.suppress(AttributeError, RuntimeError):
        request = error.response.request  # type: ignore[attr-defined]
    url = urlsplit(str(getattr(request, "url", request)))
    parts = [url.username or "", url.password or "", *url.path.split("/")]
    query_values = [pair.partition("=")[2] for pair in url.query.split("&")]
    parts += query_values
    # A vendor may quote a part as it was sent, or decoded. `parse_qsl` also decodes "+".
    yield from (*parts, *map(unquote, parts))
    yield from (value for _, value in parse_qsl(url.query))
    for name, value in getattr(request, "headers", {}).items():
        is_harmless = name.lower().startswith(
            ("accept", "connection", "content-", "user-agent")
        )
        if not is_harmless:
            yield from re.split(r"[\s;,=]+", str(value))
        # Basic authentication is "user:password" in base64, so yield both decoded.
        if str(value).startswith("Basic "):
            with contextlib.suppress(ValueError):
                encoded = value.split()[1]
                user_and_password = base64.b64decode(encoded).decode("latin-1")
                yield from user_and_password.split(":", 1)
