import os
import signal
import threading
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from mapie_scce import ConformalSelectiveClassifier

from .helpers import approve, loans, unavailable

matplotlib.use("Agg")
settings.register_profile(
    "project",
    derandomize="CI" in os.environ,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("project")


def pytest_runtest_setup():
    """Seed what `random_state=None` draws from, before fixtures of any scope."""
    np.random.seed(int(os.environ.get("MAPIE_SCCE_SEED", 0)))


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """Test workers that each start a thread pool slow one another down a hundredfold."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("MAPIE_SCCE_SHARED", Path(__file__).parents[2] / "shared"))
    if not folder.is_dir():
        unavailable("the folder of public tables; set MAPIE_SCCE_SHARED")
    return folder


@pytest.fixture(scope="session")
def clf():
    """A calibrated classifier around a label-only model. Tests must not change it."""
    X, y = loans(1200)
    return ConformalSelectiveClassifier(approve, coverage=0.8, random_state=0).fit(X, y)


@pytest.fixture
def X_new():
    return loans(200, seed=1)[0]


@pytest.fixture(params=["pandas", "polars"])
def as_frame(request):
    if request.param == "pandas":
        return lambda X: X
    import polars as pl

    return pl.from_pandas


@pytest.fixture
def close_figures():
    from matplotlib import pyplot as plt

    yield
    plt.close("all")


@pytest.fixture
def ctrl_c():
    # A process that was started in the background ignores the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, previous)
