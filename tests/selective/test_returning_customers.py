"""Rows with one index stay together, so that a customer is never on both sides."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.neighbors import KNeighborsClassifier

import mapie_scce as ms

from ..helpers import FirstColumn, by_first_column, first_is_positive, normal


def customers(n, seed, n_months=8):
    """Each customer comes back every month, with one column drifting and one outcome."""
    own = normal(n, 3, seed)
    y = first_is_positive(own + 0.6 * normal(n, 3, seed + 1000))
    X = pd.DataFrame(np.tile(own, (n_months, 1)), np.tile(np.arange(n), n_months))
    X[2] += 0.001 * np.repeat(np.arange(n_months), n)
    return X, pd.Series(np.tile(y, n_months), X.index)


def true_error(clf):
    X, y = customers(4000, 999, n_months=1)
    return np.mean((clf.predict(X) != y)[clf.accept(X)])


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("by_month", [False, True])
def test_a_model_that_remembers_customers_gets_a_true_bound(as_array, by_month):
    X, y = customers(600, 0)
    if by_month:
        X.index = y.index = pd.MultiIndex.from_product([range(8), range(600)])
    clf = by_first_column(KNeighborsClassifier(1), coverage=0.85)
    clf.fit(X.to_numpy() if as_array else X, y)
    assert clf.error_bound() > true_error(clf) > 0.1


@pytest.mark.filterwarnings("ignore:Every row is rejected")
def test_a_certificate_counts_customers_and_not_their_rows():
    clf = ms.RiskControlledClassifier(
        first_is_positive, max_error=0.12, confidence=FirstColumn(), calibration_size=0
    ).fit(*customers(50, 500))
    X, y = customers(20_000, 999, n_months=1)
    wrong, scores = clf.predict(X) != y, clf.score_samples(X)
    n_false = 0
    for seed in range(60):
        passes = scores >= clf.calibrate(*customers(60, seed, n_months=30)).threshold_
        n_false += wrong[passes].sum() > 0.12 * passes.sum()
    assert n_false <= 3


def test_any_other_repeated_index_gets_a_warning():
    X, y = customers(20, 0)
    with pytest.warns(UserWarning, match="index repeats, but with 20 values"):
        by_first_column(first_is_positive).fit(X, y)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("split", ["customer", lambda X: X["customer"]])
@pytest.mark.filterwarnings("ignore:The queue is little better")
def test_customers_stay_apart_through_a_search(routing, split):
    X, y = customers(400, 0)
    X = X.rename(columns=str).assign(customer=X.index).reset_index(drop=True)
    clf = by_first_column(KNeighborsClassifier(1), calibration_split=split, break_ties=True)
    y, groups = y.to_numpy(), {"groups": X["customer"]}
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(clf, {"coverage": [0.85]}, cv=GroupKFold(2))
        search.fit(X, y, **groups)
        passed = {"params": groups} if routing else groups
        folds = cross_validate(clf, X, y, cv=GroupKFold(2), return_estimator=True, **passed)
    # With a customer on both sides, the nearest neighbour would look perfect.
    for fitted in search.best_estimator_, *folds["estimator"]:
        assert fitted.error_bound() > 0.2


def test_the_last_rows_can_calibrate():
    X = normal(100)
    clf = by_first_column(first_is_positive, calibration_split="last").fit(X)
    assert clf.calibration_scores_.tolist() == np.abs(X[75:, 0]).tolist()


def test_no_reason_reads_the_customers_column():
    X = pd.DataFrame({"x": normal(400)[:, 0], "customer": np.arange(400) // 4})
    clf = ms.ConformalSelectiveClassifier(
        lambda X: X["x"] + X["customer"] / 50 > 1, calibration_split="customer"
    )
    assert set(clf.fit(X).explain(X[:30]).changes["feature"]) == {"x"}
    with pytest.raises(ValueError, match="one of the columns"):
        clf.set_params(calibration_split="client").fit(X)


def test_repeated_customers_at_fit_raise_no_false_alarm_on_new_ones():
    n_alarmed = n_broken = 0
    for seed in range(20):
        clf = by_first_column(first_is_positive, coverage=0.85)
        clf.fit(*customers(400, seed, n_months=12))
        X, y = customers(10_000, 500 + seed, n_months=1)
        monitor, decisions = ms.Monitor(clf), clf.decide(X)
        n_alarmed += not (
            monitor.update(X, decisions).ok and monitor.record_outcomes(decisions, y).ok
        )
        n_broken += 'class="broken"' in monitor.to_html()
    assert n_alarmed <= 2
    assert n_broken <= 2


def test_a_real_shift_is_still_caught_after_a_fit_on_repeated_customers():
    clf = by_first_column(first_is_positive, coverage=0.85)
    clf.fit(*customers(400, 0, n_months=12))
    X = customers(2000, 500, n_months=1)[0] + [1.0, 0.0, 0.0]
    alarms = ms.Monitor(clf).update(X, clf.decide(X)).alarms
    assert {"column", "predictions"} <= {alarm.kind for alarm in alarms}
