"""What fit asks the model."""

import numpy as np
import pandas as pd
import pytest

import mapie_scce as ms
from mapie_scce.explainers import BoundarySearch

from ..helpers import Spy, approve, estimating, loans
from ..saved.every_object import Age


def asked(confidence, n_outcomes=2000, **options):
    """Return how often each real row was sent, and the number of other rows."""
    (X, y), spy = loans(2000), Spy(approve)
    y = np.where(np.arange(2000) < n_outcomes, y, None)
    ms.ConformalSelectiveClassifier(spy, confidence=confidence, **options).fit(X, y)
    sent = pd.util.hash_pandas_object(pd.concat(spy.tables), index=False).value_counts()
    counts = sent.reindex(pd.util.hash_pandas_object(X, index=False), fill_value=0)
    return counts, spy.n_rows - counts.sum()


@pytest.mark.filterwarnings("ignore:Ties", "ignore:The queue is little")
@pytest.mark.parametrize(
    ("confidence", "options"),
    [
        (ms.OutcomeConfidence(), {}),
        (ms.OutcomeConfidence(), {"n_outcomes": 700}),
        (Age(), {"explainer": BoundarySearch()}),
    ],
)
def test_no_real_row_is_asked_about_twice_but_for_the_check(confidence, options):
    counts, _ = asked(confidence, **options)
    assert counts.min() == 1
    assert np.sum(counts - 1) <= 400


def test_outcomes_spare_made_up_rows_if_there_are_enough():
    counts, n_made_up = asked(ms.OutcomeConfidence())
    assert counts.sum() + n_made_up <= 2000 + 3000
    assert asked(ms.OutcomeConfidence(), n_outcomes=200)[1] > 4000


@pytest.mark.parametrize(("n_outcomes", "is_enough"), [(399, False), (400, True)])
def test_a_wide_table_needs_ten_outcomes_per_column(n_outcomes, is_enough):
    rng, spy = np.random.default_rng(0), Spy(lambda X: X[0] > 0)
    X = pd.DataFrame(rng.normal(size=(1200, 40)))
    y = np.where(np.arange(1200) < n_outcomes, X[0] + X[1] > 0, None)
    ms.OutcomeConfidence().fit(spy, X, y)
    assert (spy.n_rows <= 1200 + 3000) == is_enough


def test_under_a_cap_real_rows_come_first():
    counts, n_made_up = asked(estimating(fit_queries=1700))
    assert counts.min() == 1
    assert counts.sum() + n_made_up <= 1700 + 500 + 200


def dated(n, seed):
    """A table with all that adds to the bill: an identifier, a time and a category."""
    X, y = loans(n, seed)
    X["region"] = X["region"].astype("category")
    X["name"] = [f"person {seed}/{i}" for i in range(n)]
    X["time"] = pd.Timestamp("2027") + pd.to_timedelta(X["debt"] * 1000, "h").dt.round("s")
    return X, y


@pytest.mark.full_training
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("real_rows_only", [False, True])
@pytest.mark.parametrize("confidence", [None, ms.OutcomeConfidence()])
def test_the_manuals_formulas_are_upper_limits(real_rows_only, confidence):
    rng = np.random.default_rng(0)

    def unsteady(X):  # it slips now and then, and has a reply that is never true
        labels = np.where(rng.random(len(X)) < 0.05, "bad", approve(X))
        return np.where(X["age"] < 22, "error", labels)

    (X, y), tonight = dated(1900, 0), dated(60, 1)[0]
    model = ms.RemoteModel(unsteady, real_rows_only=real_rows_only)
    clf = ms.ConformalSelectiveClassifier(model, confidence=confidence).fit(X, y)
    at_fit = model.n_queries_
    monitor = ms.Monitor(clf).with_model(model)
    queued = monitor.clf.triage(tonight)
    monitor.update(tonight, queued.decisions)
    at_night = model.n_queries_ - at_fit

    if real_rows_only:
        assert at_fit <= len(X) + 300
        assert at_night <= len(tonight) + 500
        return
    per_row = 1 if confidence else 20
    per_reason = 110 + X.shape[1] * (X.shape[1] + 1)
    assert at_fit <= per_row * len(X) + 27_000
    assert at_night <= per_row * len(tonight) + per_reason * len(queued.queue) + 900
