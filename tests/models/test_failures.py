"""A vendor's failures, from a real server and through real clients."""

import email.utils
import http.client
import json
import multiprocessing
import pickle
import sqlite3
import threading
import time
import urllib.error
from contextlib import closing
from http.server import BaseHTTPRequestHandler

import httpx
import numpy as np
import pandas as pd
import pytest
import requests
from botocore.exceptions import ClientError, ReadTimeoutError
from mapie.classification import SplitConformalClassifier

import mapie_scce as ms
from mapie_scce._table._hashing import digest_rows
from mapie_scce.models import _cache, _failures

from ..helpers import Spy, approve, estimating, loans
from ..vendor import DIRECT, Server

X = loans(3)[0]


class Scripted(BaseHTTPRequestHandler):
    """Plays the server's `script`, and then answers."""

    def do_GET(self):
        step, headers = self.server.script.pop(0) if self.server.script else (200, {})
        self.server.sizes.append(step)
        if step == "hang":
            self.server.released.wait(5)
        self.send_response(step if isinstance(step, int) else 200)
        for name, value in {
            "Content-Length": 99 if step == "cut" else 7,
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"[1,0,1]")

    def log_message(self, *message):
        pass


def by_urllib(url):
    try:
        with DIRECT.open(url, timeout=1) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        error.close()
        raise


def by_requests(url):
    with requests.Session() as session:
        session.trust_env = False
        reply = session.get(url, timeout=1)
        reply.raise_for_status()
        return reply.json()


def by_httpx(url):
    return httpx.get(url, timeout=1, trust_env=False).raise_for_status().json()


@pytest.fixture(params=[by_urllib, by_requests, by_httpx])
def vendor(request):
    with Server(None) as server:
        server.RequestHandlerClass, server.released = Scripted, threading.Event()
        server.ask = lambda X: request.param(server.client.url)
        yield server
        server.released.set()


def test_retry_after_is_obeyed_up_to_a_limit(vendor, waits):
    date = email.utils.formatdate(time.time() + 100, usegmt=True)
    vendor.script = [
        (429, {"Retry-After": 40}),
        (503, {"Retry-After": date}),
        (503, {"Retry-After": 86400}),
    ]
    assert ms.RemoteModel(vendor.ask).predict(X).tolist() == [1, 0, 1]
    assert waits == pytest.approx([40, 100, _failures.MAX_WAIT], rel=0.1)


@pytest.mark.parametrize("step", ["cut", "hang", 500, 408])
def test_a_passing_failure_is_retried(vendor, waits, step):
    vendor.script, remote = [(step, {})], ms.RemoteModel(vendor.ask)
    assert (remote.predict(X).tolist(), remote.n_calls_) == ([1, 0, 1], 2)


@pytest.mark.parametrize("status", [401, 404])
def test_a_lasting_failure_is_sent_once_unless_a_function_says_so(vendor, waits, status):
    vendor.script, remote = [(status, {})] * 2, ms.RemoteModel(vendor.ask)
    with pytest.raises(Exception, match=str(status)):
        remote.predict(X)
    assert (len(vendor.sizes), remote.n_queries_) == (1, 3)
    assert len(remote.set_params(retry_on=lambda error: True).predict(X)) == 3


@pytest.mark.parametrize(("step", "is_blamed"), [(422, True), (401, False), ("cut", False)])
def test_only_a_refusal_is_blamed_on_made_up_rows(vendor, step, is_blamed):
    known, vendor.script = loans(100)[0], [(step, {})]

    def model(X):
        is_real = len(X.merge(known)) == len(X)
        return approve(X) if is_real else vendor.ask(X)

    with pytest.raises(Exception) as caught:  # noqa: PT011
        estimating().fit(ms.RemoteModel(model, retries=0), known)
    assert ("constrain the search" in str(caught.value)) == is_blamed


def aws_error(code):
    return ClientError(
        {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": 400}}, "Invoke"
    )


@pytest.mark.parametrize(
    ("error", "n_calls"),
    [
        (aws_error("ThrottlingException"), 3),
        (ReadTimeoutError(endpoint_url="here"), 3),
        (http.client.IncompleteRead(b""), 3),
        (aws_error("ValidationException"), 5),
        (KeyError("a bug"), 1),
    ],
)
def test_errors_of_other_clients(error, n_calls, waits):
    def model(X):
        raise error

    remote = ms.RemoteModel(model, retries=2)
    with pytest.raises(type(error)):
        remote.predict(X)
    assert remote.n_calls_ == n_calls


def test_ctrl_c_during_an_outage_sends_nothing_more(ctrl_c):
    both = threading.Barrier(2, action=ctrl_c)
    release, workers = threading.Event(), []

    def model(X):
        workers.append(threading.current_thread())
        both.wait()
        release.wait(20)
        raise OSError

    remote = ms.RemoteModel(model, batch_size=1, concurrency=2)
    with pytest.raises(KeyboardInterrupt):
        remote.predict(loans(20)[0])
    assert all(worker.is_alive() for worker in workers)  # it did not wait for them
    release.set()
    for worker in workers[:2]:
        worker.join()
    assert remote.n_calls_ == 2


def test_a_lock_is_called_a_lock_and_the_paid_reply_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(_cache, "_LOCK_WAIT", 0.05)
    with closing(sqlite3.connect(tmp_path / "cache.db", isolation_level=None)) as other:

        def model(X):
            other.execute("COMMIT" if other.in_transaction else "BEGIN EXCLUSIVE")
            return approve(X)

        remote = ms.RemoteModel(model, batch_size=2, cache=tmp_path / "cache.db")
        for _ in range(2):  # the lock comes and goes
            assert np.array_equal(remote.predict(X), approve(X))
        assert remote.n_queries_ == 3
        new = loans(2, seed=1)[0]
        with pytest.warns(UserWarning, match="locked by another process"):
            assert np.array_equal(remote.predict(new), approve(new))
        with pytest.raises(ValueError, match="locked by another process"):
            remote.predict(new)


def test_numpy_scalars_have_the_key_of_plain_values_and_old_keys_still_hit(tmp_path):
    plain = pd.DataFrame({"a": [1.5, "x", 2, True]}, dtype=object)
    scalars = pd.DataFrame(
        {"a": [np.float64(1.5), np.str_("x"), np.int64(2), np.True_]}, dtype=object
    )
    assert digest_rows(scalars, "") == digest_rows(plain, "")
    with closing(_cache.Cache(tmp_path / "old.db")) as cache:
        cache.read(keys := digest_rows(scalars, "", raw=True))
        cache.write(keys, [7] * 4)
    assert (
        ms.RemoteModel(len, cache=tmp_path / "old.db").predict(scalars).tolist() == [7] * 4
    )


def predict_saved(saved):
    return pickle.loads(saved).predict(X).tolist()


def test_a_file_saved_by_an_earlier_process_with_our_id_works_in_a_worker(monkeypatch):
    with monkeypatch.context() as last_night:
        last_night.setattr(multiprocessing.current_process(), "authkey", b"another run")
        saved = pickle.dumps(ms.RemoteModel(approve))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(predict_saved, [saved]) == approve(X).tolist()
        with pytest.raises(RuntimeError, match="worker process"):
            pool.apply(predict_saved, [pickle.dumps(ms.RemoteModel(approve))])


@pytest.mark.parametrize(
    "kind", [ms.CounterfactualConformityScore, ms.CounterfactualMarginScore]
)
def test_the_mapie_scores_bill_one_query_beside_mapies_own(kind, tmp_path):
    for cache, per_row in [(None, 2), (tmp_path / "cache.db", 1)]:
        spy = Spy(approve)
        model = ms.RemoteModel(spy, classes=["bad", "good"], cache=cache)
        score = kind(loans(200)[0], confidence=estimating(fit_queries=500))
        mapie = SplitConformalClassifier(model, 0.7, conformity_score=score).conformalize(
            *loans(200, 1)
        )
        spy.tables.clear()
        mapie.predict_set(loans(100, seed=2)[0])
        assert spy.n_rows == 100 * per_row
