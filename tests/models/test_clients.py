"""What each vendor's own client says of a failure, against a server on this machine."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler

import aiohttp
import botocore.session
import grpc
import numpy as np
import openai
import pytest
import requests
from botocore.config import Config
from google import genai
from google.api_core import exceptions, grpc_helpers

import mapie_scce as ms

from ..helpers import approve, estimating, loans
from ..vendor import Server

X = loans(3)[0]
RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "43s"}


class Failing(BaseHTTPRequestHandler):
    """Gives the server's `reply` to every request, or hangs up if there is none."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.sizes.append(1)
        if self.server.reply:
            status, headers, error = self.server.reply
            body = json.dumps({"error": error}).encode()
            self.send_response(status)
            usual = {"Content-Length": len(body), "Content-Type": "application/json"}
            for name, value in (usual | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *message):
        pass


def by_openai(url):
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        client.chat.completions.create(model="m", messages=[])


def by_gemini(url):
    with genai.Client(api_key="none", http_options={"base_url": url}) as client:
        client.models.generate_content(model="m", contents="text")


def by_google(url):
    raise exceptions.from_http_response(requests.post(url, timeout=5))


def by_botocore(url):
    client = botocore.session.get_session().create_client(
        "sagemaker-runtime",
        region_name="local",
        endpoint_url=url,
        aws_access_key_id="none",
        aws_secret_access_key="none",
        config=Config(retries={"total_max_attempts": 1}, defaults_mode="legacy"),
    )
    try:
        client.invoke_endpoint(EndpointName="m", Body=b"")
    finally:
        client.close()


def by_aiohttp(url):
    async def post():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.post(url)

    with ThreadPoolExecutor(1) as pool:  # a browser's test may have left a loop running
        pool.submit(asyncio.run, post()).result()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server(None) as server:
        server.RequestHandlerClass = Failing
        yield server


def aws(code, status=400):
    return status, {"x-amzn-ErrorType": code}, {}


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
