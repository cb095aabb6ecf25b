import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mapie_scce as ms
from mapie_scce import ConformalSelectiveClassifier as Conformal
from mapie_scce._imitation._student import Student

from ..helpers import Spy, approve, first_is_positive, loans, normal, pipeline


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_triage_looks_through_a_pipeline_and_keeps_the_index(output):
    X = pd.DataFrame(normal(600), [f"id{i}" for i in range(600)], ["a", "b"])
    clf = ms.ConformalSelectiveClassifier(
        first_is_positive, confidence=ms.EstimatedDistance(), random_state=0
    )
    scaler = StandardScaler().set_output(transform=output)
    pipeline, X_new = make_pipeline(scaler, clf).fit(X[:400]), X[400:]
    tonight = ms.triage(pipeline, X_new, capacity=20, spot_checks=5)
    assert tonight.decisions.index.equals(X_new.index)
    queue = tonight.queue.to_frame()
    assert queue.drop(columns="reason").equals(tonight.decisions.loc[queue.index])
    assert list(tonight.queue.changes["row"].unique()) == list(queue.index)
    assert X_new.loc[queue.index[:15], "a"].abs().max() < 0.3


@pytest.mark.parametrize(("share", "length"), [(0.15, 30), (0.153, 31), (1.0, 200)])
def test_a_float_capacity_is_a_share_of_the_batch(clf, X_new, share, length):
    assert len(clf.triage(X_new, capacity=share).queue) == length


def test_a_monitor_exchanges_its_model(clf, X_new):
    monitor = ms.Monitor(clf)
    monitor.update(X_new, clf.decide(X_new))
    spy = Spy(approve)
    other = monitor.with_model(None).with_model(spy)
    assert other.history.equals(monitor.history)
    assert (other.clf.estimator_, monitor.clf.estimator_.model) == (spy, approve)
    with pytest.warns(UserWarning, match="answers .* differently"):
        monitor.with_model(lambda X: approve(X.assign(age=90)))


@pytest.mark.parametrize("kind", ["regressor", "deferral"])
def test_the_search_for_a_decisions_reasons_is_trained_once(kind, monkeypatch):
    if kind == "regressor":
        X = normal(300)
        estimator = ms.SelectiveRegressor(LinearRegression()).fit(X, X[:, 0] ** 2)
    else:
        X, y = loans(400)
        estimator = ms.DeferringClassifier(
            approve, confidence=ms.EstimatedDistance(), expert_cost=0.2
        ).fit(X, y, expert=y)
    first = estimator.explain(X[:3])
    assert len(first.changes)
    monkeypatch.delattr(Student, "__init__")
    assert estimator.explain(X[:3]).to_frame().equals(first.to_frame())


def test_decisions_and_reasons_are_reachable_inside_a_search(X_new):
    steps = pipeline(Conformal(LogisticRegression(), random_state=0))
    search = GridSearchCV(steps, {"conformalselectiveclassifier__coverage": [0.8]}, cv=2)
    X_new.index += 500
    decisions = ms.decide(search.fit(*loans(200)), X_new)
    assert decisions.index.equals(X_new.index)
    pd.testing.assert_frame_equal(
        ms.explain(search, X_new).to_frame().iloc[:, :-1], decisions
    )
