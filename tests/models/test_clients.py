"""What each vendor's own client says of a failure, against a server on this machine."""

from concurrent.futures import ThreadPoolExecutor

import anthropic
import grpc
import numpy as np
import openai
import pytest
import requests
import sklearn
from google.api_core import grpc_helpers

import mapie_scce as ms

from ..helpers import Spy, approve, estimating, fit_estimating, loans
from .clients import (
    STREAM,
    by_aiohttp,
    by_anthropic,
    by_anthropic_stream,
    by_botocore,
    by_gemini,
    by_google,
    by_httpx,
    by_litellm,
    by_litellm_gemini,
    by_openai,
    by_openai_stream,
    by_requests,
)

X = loans(3)[0]
RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "43s"}


def aws(code, status=400):
    return status, {"x-amzn-ErrorType": code}, {}


def sagemaker(status):
    """The reply of SageMaker, when the model's own server has replied with `status`."""
    return 424, {"x-amzn-ErrorType": "ModelError"}, {"OriginalStatusCode": status}


@pytest.mark.parametrize(
    ("client", "reply", "wait"),
    [
        (by_openai, (429, {"retry-after-ms": 7000}, {"code": "rate_limit_exceeded"}), 7),
        (by_openai, (429, {}, {"code": "insufficient_quota"}), None),
        (by_openai, (500, {"x-should-retry": "false"}, {}), None),
        (by_openai, (409, {"x-should-retry": "true"}, {}), 0),
        (by_openai, None, 0),
        (by_gemini, (429, {}, {"code": 429, "details": [RETRY_INFO]}), 43),
        (by_gemini, (403, {}, {"code": 403}), None),
        (by_google, (503, {}, {"details": [RETRY_INFO]}), 43),
        (by_google, (401, {}, {}), None),
        (by_botocore, aws("ThrottlingException"), 0),
        (by_botocore, aws("RequestTimeoutException"), 0),
        (by_botocore, aws("PriorRequestNotComplete"), 0),
        (by_botocore, aws("ResourceLimitExceeded"), None),
        (by_botocore, None, 0),
        (by_botocore, sagemaker(503), 0),
        (by_botocore, sagemaker(0), 0),
        (by_botocore, sagemaker(422), None),
        (by_anthropic, (529, {"retry-after": 5}, {"type": "overloaded_error"}), 5),
        (by_litellm, (429, {"Retry-After": 43}, {}), 43),
        (by_litellm, (429, {}, {"code": "insufficient_quota"}), None),
        (by_litellm_gemini, (429, {"Retry-After": 43}, {}), 43),
        (by_litellm_gemini, (429, {}, {"code": 429, "details": [RETRY_INFO]}), 43),
        (by_openai_stream, (200, STREAM, {"type": "server_error"}), 0),
        (by_anthropic_stream, (200, STREAM, {"type": "overloaded_error"}), 0),
        (by_anthropic_stream, (200, STREAM, {"type": "insufficient_quota"}), None),
        (by_aiohttp, (429, {"Retry-After": 9}, {}), 9),
        (by_aiohttp, (404, {}, {}), None),
        (by_aiohttp, None, 0),
    ],
)
def test_a_request_is_retried_if_and_when_the_reply_says(
    server, waits, client, reply, wait
):
    server.reply = reply
    remote = ms.RemoteModel(lambda X: client(server.client.url), retries=1)
    with pytest.raises(Exception):  # noqa: B017, PT011
        remote.predict(X)
    n_calls = 2 if wait is not None else 5 if client is by_botocore else 1  # 400 is split
    assert len(server.sizes) == remote.n_calls_ == n_calls
    assert wait is None or wait <= waits[0] <= wait + 0.25


@pytest.mark.parametrize("wrap", [lambda call: call, grpc_helpers.wrap_errors])
@pytest.mark.parametrize(
    ("code", "n_calls", "is_blamed"),
    [
        ("UNAVAILABLE", 2, False),
        ("UNAUTHENTICATED", 1, False),
        ("INVALID_ARGUMENT", 1, True),
    ],
)
def test_grpc_is_retried_in_an_outage_and_blames_no_made_up_row(
    waits, wrap, code, n_calls, is_blamed
):
    calls, known = [], loans(100)[0]

    def fail(request, context):
        calls.append(request)
        context.abort(grpc.StatusCode[code], "as the test says")

    def model(X):
        is_real = len(X.merge(known)) == len(X)
        return approve(X) if is_real else wrap(channel.unary_unary("/Vendor/Ask"))(b"")

    methods = {"Ask": grpc.unary_unary_rpc_method_handler(fail)}
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(
            pool, [grpc.method_handlers_generic_handler("Vendor", methods)]
        )
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        with (
            grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel,
            pytest.raises(Exception, match="as the test says") as caught,
        ):
            estimating().fit(ms.RemoteModel(model, retries=1), known)
        server.stop(None).wait()
    assert ("constrain the search" in str(caught.value)) == is_blamed
    assert len(calls) == n_calls or (is_blamed and len(calls) < 120)  # as it is split


def test_a_request_that_was_never_sent_is_neither_retried_nor_charged(server):
    remote = ms.RemoteModel(lambda X: requests.post(server.client.url, json=[np.nan]))
    with pytest.raises(requests.exceptions.InvalidJSONError):
        remote.predict(X)
    assert (remote.n_queries_, remote.n_calls_, server.sizes) == (0, 0, [])


def test_when_retries_spend_the_budget_the_vendors_error_is_kept(server, waits):
    server.reply = 503, {}, {"message": "down for repairs"}
    remote = ms.RemoteModel(lambda X: by_openai(server.client.url), max_queries=7)
    with pytest.raises(ms.QueryBudgetExceeded, match="down for repairs") as caught:
        remote.predict(X)
    assert isinstance(caught.value.__cause__, openai.InternalServerError)


@pytest.mark.parametrize("client", [by_requests, by_httpx, by_openai, by_litellm])
def test_a_key_with_a_newline_is_neither_retried_nor_charged(server, client):
    remote = ms.RemoteModel(lambda X: client(server.client.url, "key\n"))
    with pytest.raises(Exception, match=r"header|Connection error"):
        remote.predict(X)
    assert (remote.n_queries_, remote.n_calls_, server.sizes) == (0, 0, [])


ACCOUNT_ERRORS = [
    (by_anthropic, (400, {}, {"type": "invalid_request_error", "message": "No credit."})),
    (by_gemini, (400, {}, {"code": 400, "details": [{"reason": "API_KEY_INVALID"}]})),
    (by_botocore, aws("ServiceQuotaExceededException")),
]


@pytest.mark.parametrize(("client", "reply"), ACCOUNT_ERRORS)
@pytest.mark.parametrize("n_answered", [0, 1, 2, 4])
def test_an_account_error_is_never_blamed_on_rows(server, client, reply, n_answered):
    """The credit ends at once, or later in fit."""
    server.reply, answered = reply, []

    def model(X):
        if len(answered) == n_answered:
            client(server.client.url)
        answered.append(X)
        return approve(X)

    remote = ms.RemoteModel(model)
    with pytest.raises(Exception, match="answers no row") as caught:
        fit_estimating(remote, loans(40)[0])
    assert "constrain the search" not in str(caught.value)
    with pytest.raises(type(caught.value)):
        remote.predict(X[:1])


@pytest.mark.parametrize("cache", [False, True])
def test_a_credit_that_ends_during_the_reasons_stops_the_night(server, cache, tmp_path):
    server.reply, spy = ACCOUNT_ERRORS[0][1], Spy(approve)
    remote = ms.RemoteModel(spy, cache=tmp_path / "cache.db" if cache else None)
    clf = fit_estimating(remote, loans(300)[0])
    rows = loans(1, seed=1)[0]

    def last_credit(X):
        spy.function = lambda X: by_anthropic(server.client.url)
        return approve(X)

    spy.function = last_credit
    with pytest.raises(anthropic.BadRequestError):
        clf.explain(rows)


def test_a_cached_row_shows_that_a_refused_one_is_at_fault(server, tmp_path):
    server.reply = 400, {}, {"message": "Too long."}

    def model(rows):
        return by_openai(server.client.url) if 2 in rows.index else approve(rows)

    ms.RemoteModel(model, cache=tmp_path / "cache.db").predict(X[:2])
    next_night = ms.RemoteModel(model, cache=tmp_path / "cache.db")
    assert next_night.predict(X)[2].endswith("HTTP Error 400: Too long.")
    assert next_night.n_queries_ == 2  # that row, and one that was answered


def test_scikit_learns_settings_reach_the_threads():
    remote = ms.RemoteModel(
        lambda X: [sklearn.get_config()["transform_output"]], batch_size=1, concurrency=2
    )
    with sklearn.config_context(transform_output="pandas"):
        assert remote.predict(X).tolist() == ["pandas"] * 3
