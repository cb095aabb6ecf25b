import gc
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
from mapie_scce._imitation import _error_model, _probing, _smooth, _student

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


def pytest_collection_finish():
    """Keep the garbage collector from walking the imported packages again and again."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(autouse=True)
def brief_training(request):
    """Most tests check a contract, which a rough student must keep as well as a good one.

    Fixtures that tests share are set up before this one, and so are fully trained.
    """
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("full_training"):
            patch.setattr(_smooth, "_ADDITIVE_STEPS", 20)
            patch.setattr(_smooth, "_JOINT_STEPS", 5)
            patch.setattr(_probing, "_LEAST_PROBES", 800)
            patch.setattr(_probing, "_PROBES_PER_ROW", 4)
            patch.setattr(_error_model, "_FOLDS", 2)
            for module in _student, _error_model:
                patch.setattr(module, "_BOOSTING", module._BOOSTING._replace(n_trees=5))
        yield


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
