import dask.dataframe as dd
import joblib
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster

from mapie_scce import ConformalSelectiveClassifier, OutcomeConfidence, decide
from mapie_scce.explainers import BoundarySearch

from .helpers import approve, estimating, loans

# A cluster leaves sockets for the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


class CountsCopies:
    n_sent = 0

    def predict(self, X):
        return approve(X)

    def __reduce__(self):
        CountsCopies.n_sent += 1
        return CountsCopies, ()


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module", params=[None, estimating(), OutcomeConfidence()], ids=repr)
def counted(request):
    clf = ConformalSelectiveClassifier(
        CountsCopies(), confidence=request.param, random_state=0
    )
    return clf.fit(*loans(500))


def test_joblibs_dask_backend(client, counted, X_new, monkeypatch):
    expected = counted.decide(X_new)
    monkeypatch.setattr(BoundarySearch, "_chunk_rows", 1)
    monkeypatch.setattr(counted, "n_jobs", -1)
    CountsCopies.n_sent = 0
    with joblib.parallel_config(backend="dask", scatter=[counted]):
        pd.testing.assert_frame_equal(counted.decide(X_new), expected)
    assert 1 <= CountsCopies.n_sent <= 4


def test_map_partitions(client, counted, X_new):
    expected, CountsCopies.n_sent = counted.decide(X_new), 0
    shared = client.scatter(counted, broadcast=True, hash=False)
    table = dd.from_pandas(X_new, npartitions=20).query("index >= 10")  # one is empty
    decisions = table.map_partitions(
        lambda X, clf: decide(clf, X), shared, meta=expected[:0]
    )
    pd.testing.assert_frame_equal(decisions.compute(), expected[10:])
    assert 1 <= CountsCopies.n_sent <= 4
