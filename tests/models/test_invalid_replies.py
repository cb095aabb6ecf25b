"""A reply that is no label is never an answer."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import Ridge

import mapie_scce as ms

from ..helpers import Spy, approve, estimating, loans

X, y = loans(800)
X_new = loans(200, seed=1)[0]
NO_INCOME = X_new["income"].isna().to_numpy()


def failing_without_income(reply, classes=("bad", "good")):
    def model(X):
        labels = np.array(classes, dtype=object)[1 * (approve(X) == "good")]
        return np.where(X["income"].isna(), reply, labels).tolist()

    return model


def rule(model, confidence=None):
    confidence = confidence or estimating(fit_queries=1000)
    return ms.ConformalSelectiveClassifier(model, confidence=confidence, random_state=0)


@pytest.mark.parametrize("classes", [["bad", "good"], [0, 1]])
@pytest.mark.parametrize("confidence", [None, estimating(), ms.OutcomeConfidence()])
@pytest.mark.filterwarnings("ignore:.*found no counterfactual")
def test_a_reply_that_is_no_class_goes_to_review_and_is_not_cached(
    classes, confidence, tmp_path
):
    def model(X):
        labels = np.array(classes, dtype=object)[1 * (approve(X) == "good")]
        return np.where(X["age"] == 30, "error", labels).tolist()

    (known, y), X = loans(500), loans(300, seed=1)[0]
    remote = ms.RemoteModel(model, classes=classes, cache=tmp_path / "cache.db")
    clf = ms.ConformalSelectiveClassifier(remote, confidence=confidence, random_state=0)
    clf.fit(known, np.array(classes)[1 * (y == "good")])
    failing = (X["age"] == 30).to_numpy()
    with pytest.warns(UserWarning, match="overflows"):
        nights = clf.triage(X), clf.triage(X, capacity=1)
    for tonight in nights:
        assert np.array_equal(tonight.decisions["cause"] == "invalid_label", failing)
        assert not tonight.decisions["accepted"][failing].any()
        assert (
            'replied "error". Sent to review: the model gave no valid'
            in tonight.queue[0].text
        )
        assert "error" not in [item.counterfactual_label for item in tonight.queue]
    assert not clf.accept(X)[failing].any()
    assert clf.classes_.tolist() == classes
    ms.Monitor(clf).update(X, tonight.decisions)
    before = remote.n_queries_
    remote.predict(X)
    assert remote.n_queries_ - before == failing.sum() > 1


@pytest.mark.parametrize("classes", [["bad", "good"], [0, 1]])
@pytest.mark.parametrize(
    "confidence",
    [
        None,
        ms.OutcomeConfidence(estimating(fit_queries=1000), error_costs=[[0, 5], [1, 0]]),
    ],
)
def test_a_reply_that_is_never_a_true_label(classes, confidence, tmp_path):
    model = ms.RemoteModel(
        failing_without_income("error", classes), cache=tmp_path / "a.db"
    )
    with pytest.warns(UserWarning, match="'error'.* never a true label"):
        clf = rule(model, confidence).fit(X, np.array(classes)[1 * (y == "good")])
    tonight = clf.triage(X_new)
    assert clf.classes_.tolist() == classes
    assert np.array_equal(tonight.decisions["cause"] == "invalid_label", NO_INCOME)
    reasons = [item.text for item in tonight.queue if item.prediction != "error"]
    assert 'error"' not in " ".join(reasons)
    assert set(clf.predict(X_new)[~NO_INCOME].tolist()) == set(classes)
    before = model.n_queries_
    model.predict(X_new)
    assert model.n_queries_ - before == NO_INCOME.sum()


def test_a_declared_class_is_a_label_even_if_it_is_never_true():
    model = ms.BlackBox(failing_without_income("refer"), classes=["bad", "good", "refer"])
    assert "invalid_label" not in set(rule(model).fit(X, y).decide(X_new)["cause"])


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA])
@pytest.mark.parametrize("confidence", [None, ms.CounterfactualDistance()])
@pytest.mark.filterwarnings("ignore:.*found no counterfactual")
def test_a_missing_reply_goes_to_review_and_the_others_are_decided(gap, confidence):
    clf = rule(failing_without_income(gap), confidence).fit(X[:300], y[:300])
    tonight = clf.triage(X_new)
    assert np.array_equal(tonight.decisions["cause"] == "invalid_label", NO_INCOME)
    assert "The model replied nothing." in tonight.queue[0].text
    assert "The model replied nothing" in tonight.queue.to_html()
    assert pd.isna(clf.predict_or_abstain(X_new)[NO_INCOME]).all()
    assert ms.Monitor(clf).update(X_new, tonight.decisions).ok


@pytest.mark.parametrize("classes", [["bad", "good"], [0, 1]])
def test_in_an_outage_the_queue_overflows_and_nothing_stays_cached(classes, tmp_path):
    spy = Spy(lambda X: np.array(classes)[1 * (approve(X) == "good")])
    clf = rule(ms.RemoteModel(spy, cache=tmp_path / "a.db")).fit(X)
    working, spy.function = spy.function, lambda X: ["error"] * len(X)
    spy.tables.clear()
    with pytest.warns(UserWarning, match="overflows its capacity of 20 rows"):
        tonight = clf.triage(X_new, capacity=20, batch="outage")
    assert (tonight.decisions["accepted"].sum(), len(tonight.queue)) == (0, 200)
    assert spy.n_rows == 200  # nothing is searched for a row that has no label
    ledger = ms.Ledger(tmp_path / "ledger.db")
    ledger.record(X_new, tonight)
    ledger.forget([0])
    assert "review_rate" in [alarm.kind for alarm in ms.Monitor(clf).sync(ledger).alarms]
    spy.function = working
    assert clf.triage(X_new, capacity=20).decisions["accepted"].sum() == 180


def test_text_with_no_valid_reply_goes_to_review():
    texts = [
        f"{ask} my {thing} {n}"
        for ask in ("find", "stop")
        for thing in "ab"
        for n in range(30)
    ]

    def router(texts):
        return ["sorry" if "?" in text else text[:4] for text in texts]

    clf = ms.ConformalSelectiveClassifier(router, random_state=0).fit(texts)
    tonight = clf.triage(["find my a?", "stop my b 3"])
    assert tonight.decisions["cause"][0] == "invalid_label"


def test_a_regressor_does_not_answer_nan():
    def model(X):
        return X["income"].to_numpy()

    known = X.dropna()
    regressor = ms.SelectiveRegressor(model, variance_estimator=Ridge(), coverage=0.99)
    regressor.fit(known, known["income"] + known["debt"])
    assert not regressor.accept(X_new)[NO_INCOME].any()
    assert not regressor.decide(X_new)["accepted"][NO_INCOME].any()


def test_a_row_without_a_label_is_deferred_whatever_the_cost():
    team = ms.DeferringClassifier(
        failing_without_income(None), expert_cost=2, confidence=estimating(fit_queries=500)
    )
    assert np.array_equal(
        team.fit(X[:200], y[:200], expert=y[:200]).defer(X_new), NO_INCOME
    )


def test_in_polars_a_reply_that_is_text_leaves_the_numeric_labels_numeric():
    model = ms.BlackBox(
        lambda X: failing_without_income("error", [0, 1])(X.to_pandas()), classes=[0, 1]
    )
    clf, rows = rule(model).fit(pl.from_pandas(X)), pl.from_pandas(X_new)
    decisions = clf.triage(rows).decisions
    assert set(decisions["prediction"]) == {0, 1, None}
    assert ms.Monitor(clf).update(rows, decisions).ok
