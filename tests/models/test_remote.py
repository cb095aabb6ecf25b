import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import HTTPError

import numpy as np
import pandas as pd
import pytest
import tenacity
from sklearn.base import clone
from sklearn.model_selection import cross_validate

import mapie_scce as ms
from mapie_scce.explainers import LORE, DiCE
from mapie_scce.models import _sending

from ..helpers import (
    Spy,
    approve,
    by_first_column,
    estimating,
    first_is_positive,
    loans,
    margin,
    normal,
)
from ..vendor import Server

X, y = loans(600)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(_sending, "_BACKOFF", tenacity.wait_fixed(0.001))


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "vendor.db"


def rule(model, **options):
    options = {"confidence": estimating(fit_queries=1500), "random_state": 0, **options}
    return ms.ConformalSelectiveClassifier(model, coverage=0.85, **options)


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("concurrency", [1, 4])
def test_an_unreliable_vendor_gives_the_decisions_of_a_local_one(
    concurrency, cached, cache, X_new
):
    with Server(approve, failing=0.05) as server:
        options = {"concurrency": concurrency, "cache": cache if cached else None}
        vendor = ms.RemoteModel(server.client, batch_size=40, **options)
        queue = rule(vendor, n_jobs=2).fit(X).explain(X_new).to_frame()
    pd.testing.assert_frame_equal(queue, rule(approve).fit(X).explain(X_new).to_frame())
    assert server.n_failed > 0
    assert max(server.sizes) == 40
    assert server.most_open <= concurrency
    assert (vendor.n_queries_, vendor.n_calls_) == (sum(server.sizes), len(server.sizes))


def test_when_retries_run_out_the_vendors_own_error_is_raised():
    with Server(approve, failing=1) as server, pytest.raises(HTTPError):
        ms.RemoteModel(server.client, batch_size=10, retries=2, concurrency=3).predict(X)
    assert 3 <= len(server.sizes) <= 9


@pytest.mark.parametrize(("retry_on", "n_calls"), [(KeyError, 6), ((OSError,), 1)])
def test_only_the_named_errors_are_tried_again(retry_on, n_calls):
    vendor = ms.RemoteModel(lambda X: {}["down"], retry_on=retry_on)
    with pytest.raises(KeyError):
        vendor.predict(X)
    assert vendor.n_calls_ == n_calls


def test_an_outage_on_made_up_rows_keeps_its_type():
    vendor = ms.RemoteModel(
        lambda X: approve(X) if vendor.n_queries_ < 800 else {}["down"], retry_on=KeyError
    )
    with pytest.raises(KeyError):
        rule(vendor).fit(X)


JOB = """
import sys
import mapie_scce as ms
from tests.helpers import estimating, loans
from tests.vendor import Client
url, cache = sys.argv[1:]
vendor = ms.RemoteModel(Client(url), batch_size=50, concurrency=3, cache=cache)
clf = ms.ConformalSelectiveClassifier(vendor, confidence=estimating(fit_queries=1000))
print(clf.fit(loans(400)[0]).triage(loans(1000,
1)[0]).queue.to_frame().to_csv())
"""


def test_a_job_killed_in_fit_and_in_triage_resumes(tmp_path):
    def run(server, cache, killed_at=np.inf):
        command = [sys.executable, "-c", JOB, server.client.url, tmp_path / cache]
        with subprocess.Popen(command, stdout=-1, cwd=Path(__file__).parents[2]) as job:
            server.on_request = lambda: sum(server.sizes) >= killed_at and job.kill()
            return job.communicate()[0]

    with Server(approve) as whole, Server(approve) as broken:
        expected = run(whole, "a.db")
        assert [run(broken, "b.db", rows) for rows in (600, 1800)] == [b"", b""]
        assert run(broken, "b.db") == expected != b""
    assert 0 < sum(broken.sizes) - sum(whole.sizes) <= 2 * (3 * 50 + 200)


def test_the_budget_is_never_passed_by_threads_retries_or_copies():
    with Server(approve, failing=0.3) as server:
        vendor = ms.RemoteModel(
            server.client, batch_size=20, concurrency=4, retries=20, max_queries=1000
        )
        copies = [
            vendor,
            clone(vendor),
            copy.deepcopy(vendor),
            copy.copy(vendor),
        ]
        with ThreadPoolExecutor(4) as pool:
            errors = [
                job.exception() for job in [pool.submit(c.predict, X) for c in copies]
            ]
    assert sum(isinstance(error, ms.QueryBudgetExceeded) for error in errors) >= 3
    assert 600 <= vendor.n_queries_ == sum(server.sizes) <= 1000


def test_a_pickle_is_a_snapshot_whether_or_not_the_original_lives():
    vendor = ms.RemoteModel(approve)
    vendor.predict(X[:200])
    saved = pickle.dumps(vendor)
    vendor.predict(X[200:250])
    loaded = pickle.loads(saved)
    loaded.predict(X[:10])
    assert (vendor.n_queries_, loaded.n_queries_) == (250, 210)
    del vendor
    assert pickle.loads(saved).n_queries_ == 200


@pytest.mark.parametrize(
    "explainer", [None, DiCE(method="random"), LORE(neighborhood="random")], ids=repr
)
def test_no_search_swallows_the_end_of_the_budget(explainer):
    vendor = ms.RemoteModel(approve)
    confidence = ms.CounterfactualDistance(explainer, metric="gower").fit(vendor, X[:100])
    vendor.max_queries = vendor.n_queries_ + 3
    with pytest.raises(ms.QueryBudgetExceeded, match="Raise it"):
        confidence.score_samples(X[-3:])


def test_worker_processes_are_refused():
    with pytest.raises(RuntimeError, match="worker process"):
        cross_validate(
            rule(ms.RemoteModel(approve)), X, y, cv=2, n_jobs=2, error_score="raise"
        )


@pytest.mark.parametrize(
    "model", [approve, margin, lambda X: margin(X) > 0, lambda X: X["age"]]
)
def test_a_cached_row_is_asked_once_and_keeps_its_type(model, cache, as_frame):
    spy = Spy(model)
    first = ms.RemoteModel(spy, cache=cache).predict(pd.concat([X, X]))
    again = ms.RemoteModel(spy, cache=cache).predict(as_frame(X[::-1]))
    assert spy.n_rows == len(X)
    np.testing.assert_array_equal(again[::-1], np.asarray(model(X)), strict=True)
    np.testing.assert_array_equal(first[: len(X)], again[::-1])
    assert b"north" not in cache.read_bytes()
    assert [path.name for path in cache.parent.iterdir()] == [cache.name]


def test_the_key_tells_values_names_and_versions_apart(cache):
    cells = [1, True, "1", None, "None", 1.5, 1.5 + 1e-15, 2**60, 2**60 + 1, "a", "a "]
    tables = [pd.DataFrame({"a": [cell]}) for cell in cells]
    tables += [pd.DataFrame({"b": [1]}), pd.DataFrame({"a": ["x"], "b": ["yz"]})]
    tables += [pd.DataFrame({"a": ["xy"], "b": ["z"]})]
    vendor = ms.RemoteModel(lambda X: [0] * len(X), cache=cache)
    for table in tables * 2:
        vendor.predict(table)
    assert vendor.n_queries_ == len(tables)
    vendor.set_params(version="2").predict(tables[0])
    assert vendor.n_queries_ == len(tables) + 1


def test_a_bad_reply_is_not_cached(cache):
    ms.RemoteModel(lambda X: [None] * len(X), cache=cache).predict(X)
    assert list(ms.RemoteModel(approve, cache=cache).predict(X)) == list(approve(X))


@pytest.mark.parametrize("damage", [lambda data: b"text" * 99, lambda data: data[:9000]])
def test_a_damaged_cache(damage, cache):
    vendor = ms.RemoteModel(approve, cache=cache)
    vendor.predict(X)
    cache.write_bytes(damage(cache.read_bytes()))
    with pytest.raises(ValueError, match=r"vendor\.db.* damaged.*delete it"):
        vendor.predict(X)


def test_check_model_goes_around_the_cache(cache):
    with Server(approve) as server:
        clf = rule(ms.RemoteModel(server.client, cache=cache)).fit(X)
        assert clf.check_model() == 0
        server.model = lambda X: approve(X.assign(age=X["age"] + 5))
        with pytest.warns(UserWarning, match="Change the RemoteModel's version"):
            assert clf.check_model() > 0


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"concurrency": 0},
        {"retries": -1},
        {"max_queries": 1.5},
        {"retry_on": 503},
    ],
)
def test_bad_parameters(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ms.RemoteModel(approve, **options).predict(X)


def test_an_empty_table_sends_no_request():
    spy = Spy(approve)
    assert len(ms.RemoteModel(spy).predict(X[:0])) == 0
    assert not spy.tables


def test_parse_must_be_a_function():
    with pytest.raises(TypeError, match="parse must be a function of one reply"):
        ms.RemoteModel(approve, parse="label").predict(X[:2])


def test_an_interrupt_is_never_retried():
    def interrupted(X):
        raise KeyboardInterrupt

    spy = Spy(interrupted)
    with pytest.raises(KeyboardInterrupt):
        ms.RemoteModel(spy, retry_on=lambda error: True).predict(X[:2])
    assert len(spy.tables) == 1


def test_a_malformed_header_is_not_retried():
    def malformed(X):
        raise ValueError("Invalid header value b'a\\n'")

    spy = Spy(malformed)
    with pytest.raises(ValueError, match="Invalid header"):
        ms.RemoteModel(spy).predict(X[:2])
    assert len(spy.tables) == 1


def test_an_outage_at_the_last_request_of_fit_is_not_swallowed():
    healthy = Spy(first_is_positive)
    by_first_column(ms.RemoteModel(healthy), calibration_size=0).fit(normal(100))

    def fails_last(X):
        if len(spy.tables) == len(healthy.tables):
            raise ConnectionError("down")
        return first_is_positive(X)

    spy = Spy(fails_last)
    with pytest.raises(ConnectionError, match="down"):
        by_first_column(ms.RemoteModel(spy, retries=0), calibration_size=0).fit(normal(100))


def test_an_outage_on_stand_ins_is_not_blamed_on_them():
    rows = pd.DataFrame({"a": normal(300)[:, 0], "id": [f"C{i:05}" for i in range(300)]})

    def vendor(X):
        if not X["id"].isin(rows["id"]).all():
            raise ConnectionError("down")
        return X["a"] > 0

    with pytest.raises(ConnectionError, match="down"):
        by_first_column(ms.RemoteModel(vendor, retries=0)).fit(rows)


def test_a_budget_that_runs_out_inside_the_function_blames_no_retries():
    inner = ms.RemoteModel(approve, max_queries=1)
    with pytest.raises(ms.QueryBudgetExceeded, match="max_queries=1") as caught:
        ms.RemoteModel(lambda X: inner.predict(X)).predict(X[:2])
    assert "Retries" not in str(caught.value)
