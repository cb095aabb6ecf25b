"""Reasons for columns that are no plain quantity, and for tables that show none."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms

from ..helpers import approve, estimating, first_is_positive, fit_estimating, loans, normal


@pytest.mark.parametrize(("code", "share"), [(999, 0.4), (-99, 0.4), (999, 0.015)])
@pytest.mark.parametrize("kind", ["counterfactual", "acceptance", "semifactual"])
def test_a_change_ends_where_rows_are(code, share, kind):
    rng = np.random.default_rng(0)
    days = np.where(rng.random(800) < share, code, rng.integers(0, 22, 800))
    X = pd.DataFrame({"days": days, "income": rng.normal(50, 15, 800).round(1)})
    clf = fit_estimating(lambda X: X["income"] - 30 * X["days"] / code > 35, X[:600])
    ends = clf.explain(X[600:], kind).changes.query("feature == 'days'")["counterfactual"]
    assert len(ends) or kind != "counterfactual"
    assert set(ends) <= set(days)


def timestamps():
    seconds = np.random.default_rng(0).integers(365 * 86400, size=600)
    times = pd.Timestamp("2027-01-01") + pd.to_timedelta(seconds, "s")
    return pd.DataFrame({"time": times, "amount": normal(600)[:, 0]})


@pytest.mark.filterwarnings("ignore:.*imitat")
@pytest.mark.parametrize(
    ("cycle", "is_odd"),
    [
        ("time of day", lambda time: time.dt.hour < 6),
        ("day of the week", lambda time: time.dt.day_of_week > 4),
    ],
)
def test_a_model_that_reads_a_cycle_of_time_gets_a_warning(cycle, is_odd):
    with pytest.warns(UserWarning, match=f"reads the {cycle} in the column 'time'"):
        estimating(fit_queries=1000).fit(
            lambda X: X["amount"] + 2 * is_odd(X["time"]) > 1, timestamps()
        )


def test_a_model_that_reads_only_early_and_late_gets_none(recwarn):
    ms.EstimatedDistance().fit(
        lambda X: X["amount"] + X["time"].dt.day_of_year / 30 > 6, timestamps()
    )
    assert not recwarn


def test_a_queue_says_that_its_counterfactuals_were_found(X_new):
    tonight = fit_estimating(approve, loans(300)[0]).triage(X_new)
    assert tonight.queue.to_frame()["counterfactual_found"].all()
    decisions = tonight.decisions
    assert decisions["counterfactual_found"].equals(~decisions["accepted"])


def test_sparse_rows_get_a_queue():
    X, y = sparse.csr_array(normal(300, 5)), first_is_positive(normal(300, 5))
    clf = ms.ConformalSelectiveClassifier(
        LogisticRegression(), confidence=ms.SoftmaxResponse(), random_state=0
    ).fit(X, y)
    queue = pickle.loads(pickle.dumps(clf.triage(X, capacity=9, batch="first"))).queue
    assert len(queue.to_frame()) == 9
    assert "Sent to review" in queue[0].text
    assert "Sent to review" in queue.to_html()
    assert queue.changes.empty
    assert queue.factors.empty


@pytest.mark.parametrize("others", [{}, {"size": normal(400, seed=5)[:, 0]}])
def test_a_model_that_reads_files_is_not_said_to_have_seen_them(others):
    images = dict(zip((f"/scans/{i}.png" for i in range(400)), normal(400), strict=True))

    class Reader:
        classes_ = np.array([0, 1])

        def predict_proba(self, X):
            pixels = np.array([images.get(path, [0, 0]) for path in X["path"]])
            second = 1 / (1 + np.exp(-pixels[:, 0]))
            return np.column_stack([1 - second, second])

        def predict(self, X):
            return self.predict_proba(X).argmax(axis=1)

    X = pd.DataFrame({"path": list(images), **others})
    with pytest.warns(UserWarning, match="cannot be checked for changes") as caught:
        ms.PlugInRule(Reader(), random_state=0).fit(X, Reader().predict(X))
    assert len(caught) == 1
