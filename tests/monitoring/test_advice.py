"""Following an alarm's advice clears it, and the history goes on."""

import numpy as np
import pytest
from sklearn.base import clone

import mapie_scce as ms

from ..helpers import by_first_column, first_is_positive, normal


def noisy(X, error, seed):
    return first_is_positive(X) ^ (np.random.default_rng(seed).random(len(X)) < error)


def run_night(monitor, seed, shift=0, error=0.1):
    X = normal(3000, seed=seed) + shift
    decisions = monitor.clf.triage(X, batch=f"night {seed}").decisions
    alarms = monitor.update(X, decisions).alarms
    alarms += monitor.record_outcomes(decisions, noisy(X, error, seed)).alarms
    return {alarm.kind for alarm in alarms}


@pytest.fixture
def monitor():
    X = normal(4000)
    clf = by_first_column(first_is_positive, coverage=0.8)
    with pytest.warns(UserWarning, match="little better than a random one"):
        return ms.Monitor(clf.fit(X, noisy(X, 0.1, 0)))


def test_a_real_shift_becomes_normal(monitor):
    assert run_night(monitor, 1, shift=1) == {"column", "review_rate", "predictions"}
    monitor.switch_to(monitor.recalibrated())
    assert not run_night(monitor, 2, shift=1)
    assert monitor.history["classifier"].nunique() == 2


def test_so_does_one_of_a_column_that_the_model_ignores(monitor):
    assert not run_night(monitor, 1)
    assert run_night(monitor, 2, shift=[0, 1]) == {"column"}
    assert not run_night(monitor.switch_to(monitor.recalibrated()), 3, shift=[0, 1])


@pytest.mark.filterwarnings("ignore:The queue is little better")
def test_a_higher_error_is_accepted_by_max_error_and_by_no_refit(monitor):
    assert run_night(monitor, 1, error=0.25) == {"error"}
    X = normal(4000, seed=9)
    monitor.switch_to(clone(monitor.clf).fit(X, noisy(X, 0.25, 9)))
    assert run_night(monitor, 2, error=0.25) == {"error"}
    monitor.max_error = 0.3
    assert not run_night(monitor, 3, error=0.25)


def test_a_refit_with_no_bound_inherits_the_last(monitor):
    assert not run_night(monitor, 1)
    monitor.switch_to(clone(monitor.clf).fit(normal(4000, seed=9)))
    assert run_night(monitor, 2, error=0.25) == {"error"}


def test_a_changed_model_is_fitted_again():
    sign = [1]
    clf = by_first_column(lambda X: first_is_positive(sign[0] * X)).fit(normal(4000))
    monitor, sign[0] = ms.Monitor(clf), -1
    assert run_night(monitor, 1, error=0.9) == {"model"}
    assert not run_night(monitor.switch_to(clone(clf).fit(normal(4000))), 2, error=0.9)
