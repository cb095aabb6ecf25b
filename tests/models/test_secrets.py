"""Nothing of a vendor's error is shown or stored, but its status and its own message."""

import base64
import pickle
import warnings
from functools import partial

import pytest

import mapie_scce as ms
from mapie_scce.display import audit_report
from mapie_scce.models._clients import describe

from ..helpers import approve, fit_estimating, loans
from . import clients

# Plain words, so that no pattern for keys can find them.
IN_URL, IN_HEADER, PASSWORD = "rosebudrosebud", "swordfishsword", "opensesameopen"
LOGIN = base64.b64encode(f"desk:{PASSWORD}".encode()).decode()
SECRETS = [IN_URL, IN_HEADER, PASSWORD, LOGIN]


def address(server):
    return server.client.url.replace("//", f"//desk:{PASSWORD}@") + f"/v1?k={IN_URL}"


def assert_no_secret(*things):
    for thing in things:
        held = thing if isinstance(thing, bytes) else str(thing).encode()
        for secret in SECRETS:
            assert not any(secret.encode(code) in held for code in ("utf-8", "utf-32-le"))


def returned(request):
    try:
        request()
    except Exception as error:
        return error


# How a failure of one row's request reaches us, and what the server replies.
FAILURES = {
    "raised": (lambda request: request(), 400),
    "too large": (lambda request: request(), 413),
    "returned": (returned, 401),
    "in a dict": (lambda request: {"failed": [returned(request)]}, 500),
    "as text": (lambda request: f"error: {returned(request)}", 500),
    "as text in a dict": (lambda request: {"error": str(returned(request))}, 500),
    "the response": (lambda request: returned(request).response, 403),
    "the request": (lambda request: returned(request).request, 403),
    "hung up": (returned, None),
}


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("client", [clients.by_requests, clients.by_httpx])
@pytest.mark.parametrize("parses", [False, True])
def test_a_secret_is_in_no_page_table_warning_or_file(
    server, tmp_path, client, failure, parses
):
    deliver, status = FAILURES[failure]
    echo = f"Too long, for {IN_URL} {IN_HEADER} {PASSWORD} {LOGIN}"
    server.reply = status and (status, {}, {"message": echo})
    request = partial(client, address(server), IN_HEADER)

    def model(X):
        pairs = zip(X["debt"], approve(X), strict=True)
        return [deliver(request) if debt == 0.5 else label for debt, label in pairs]

    def parse(reply):
        return reply if isinstance(reply, str) else request()

    vendor = ms.RemoteModel(
        model,
        classes=["bad", "good"],
        parse=parse if parses else None,
        cache=tmp_path / "c",
    )
    X, y = loans(60, seed=1)
    X.loc[7, "debt"] = 0.5
    ledger = ms.Ledger(tmp_path / "ledger.db")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        clf = fit_estimating(vendor, loans(200)[0]).calibrate(X, y)
        tonight = clf.triage(X, capacity=0, batch="first")
        ledger.record(X, tonight)
        monitor = ms.Monitor(clf)
        report = monitor.sync(ledger)
    assert "overflows" in str([warning.message for warning in caught])
    assert tonight.decisions["cause"][7] == "invalid_label"
    if failure in ("raised", "returned"):
        assert f"HTTP Error {status}: Too long, for [hidden]" in tonight.queue[0].text
    assert_no_secret(
        *(warning.message for warning in caught),
        tonight.queue.to_html(),
        tonight.decisions.to_csv(),
        ledger.to_frame().to_csv(),
        report,
        pickle.dumps((tonight, monitor.with_model(None))),
        *(path.read_bytes() for path in tmp_path.iterdir()),
        *[monitor.to_html(), audit_report(clf, ledger=ledger)] if parses else [],
    )


def test_a_secret_is_in_no_error_or_warning_of_ours(server, waits):
    request = partial(clients.by_requests, address(server), IN_HEADER)
    X = loans(200)[0].assign(name=[f"N{i}" for i in range(200)])

    def knows_only(columns):
        return lambda rows: (
            approve(rows) if len(rows.merge(X[columns])) == len(rows) else request()
        )

    server.reply = 503, {}, {}
    with pytest.raises(ms.QueryBudgetExceeded, match="HTTP Error 503") as spent:
        ms.RemoteModel(lambda X: request(), max_queries=300).predict(X)
    server.reply = 422, {}, {}
    with pytest.raises(RuntimeError, match=r"made-up rows.*HTTP Error 422") as made_up:
        fit_estimating(knows_only(list(X)), X)
    with pytest.warns(UserWarning, match="stand-ins it raises HTTP Error 422") as caught:
        fit_estimating(knows_only(["name"]), X)
    assert_no_secret(spent.value, made_up.value, caught[0].message)


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # urllib leaves its reply open
@pytest.mark.parametrize(
    "client",
    [
        lambda url: clients.by_urllib(f"{url}?k={IN_URL}"),
        lambda url: clients.by_google(f"{url}?k={IN_URL}"),
        *(
            partial(client, key=IN_URL)
            for client in (
                clients.by_openai,
                clients.by_anthropic,
                clients.by_gemini,
                clients.by_litellm,
                clients.by_litellm_gemini,
            )
        ),
    ],
)
def test_each_clients_error_gives_the_vendors_message_and_no_key(server, client):
    server.reply = 400, {}, {"code": 400, "message": f"Too long, for {IN_URL}"}
    error = returned(partial(client, server.client.url))
    assert describe(error) == "HTTP Error 400: Too long, for [hidden]"
