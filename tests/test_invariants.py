import pickle
import random
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from mapie_scce import (
    ConformalSelectiveClassifier,
    CounterfactualDistance,
    OutcomeConfidence,
)
from mapie_scce.explainers import BoundarySearch

from .helpers import (
    Spy,
    approve,
    estimating,
    first_is_positive,
    grade,
    loans,
    normal,
    searching,
)


def test_1_only_predict_is_called():
    class LabelsOnly(LogisticRegression):
        def predict_proba(self, X):
            raise AssertionError("The probabilities were read.")

    X = normal(400)
    model = FrozenEstimator(LabelsOnly().fit(X, first_is_positive(X)))
    clf = ConformalSelectiveClassifier(model, random_state=0).fit(X)
    assert len(clf.explain(X[:5])) == len(clf.decide(X[:5])) == len(clf.accept(X[:5])) == 5


@pytest.mark.parametrize("model", [approve, grade])
@pytest.mark.parametrize(
    "limits", [{}, {"immutable": ["age"], "bounds": {"debt": (0, 0.9)}}]
)
def test_2_a_score_depends_on_the_row_alone(model, limits, X_new, monkeypatch):
    clf = ConformalSelectiveClassifier(
        model, confidence=searching(**limits), random_state=0
    )
    scores = clf.fit(loans(600)[0]).score_samples(X_new)

    alone = [clf.score_samples(X_new[i : i + 1])[0] for i in range(20)]
    assert_array_equal(alone, scores[:20])
    order = np.random.default_rng(0).permutation(len(X_new))
    assert_array_equal(clf.score_samples(X_new.iloc[order]), scores[order])
    assert_array_equal(pickle.loads(pickle.dumps(clf)).score_samples(X_new), scores)
    assert_array_equal(clf.set_params(n_jobs=2).score_samples(X_new), scores)
    monkeypatch.setattr(BoundarySearch, "_chunk_rows", 37)
    assert_array_equal(clf.set_params(n_jobs=None).score_samples(X_new), scores)


def test_2_global_generators_are_left_alone(X_new):
    before = random.getstate(), np.random.get_state()[1:3]
    ConformalSelectiveClassifier(approve, random_state=0).fit(X_new).explain(X_new)
    np.testing.assert_equal((random.getstate(), np.random.get_state()[1:3]), before)


def test_3_calibration_rows_set_the_threshold_and_nothing_else(X_new):
    X, spy = loans(400)[0], Spy(approve)
    first = ConformalSelectiveClassifier(spy, random_state=0).fit(X)
    held_out = np.isin(first.score_samples(X), first.calibration_scores_)
    assert held_out.sum() == 100

    X.loc[held_out, "income"] *= 3
    X.loc[held_out, "region"] = "west"
    second = ConformalSelectiveClassifier(spy, random_state=0).fit(X)
    assert_array_equal(second.score_samples(X_new), first.score_samples(X_new))
    assert second.threshold_ != first.threshold_


@pytest.mark.parametrize("model", [approve, grade])
def test_4_every_counterfactual_is_real(model, X_new):
    search = BoundarySearch(immutable=["debt"], random_state=0).fit(model, loans(600)[0])
    found = search.generate(X_new)
    assert set(found.source) == set(range(len(X_new)))
    assert_array_equal(model(found.rows), found.labels)
    assert np.all(found.labels != model(X_new)[found.source])
    assert found.rows.dtypes.equals(X_new.dtypes)
    assert set(found.rows["region"]) <= {"north", "south", "east"}
    assert_array_equal(found.rows["debt"], X_new["debt"].iloc[found.source])


def test_5_the_model_sees_the_users_table_in_large_batches(as_frame, X_new):
    spy, X = Spy(approve), as_frame(loans(600)[0])
    clf = ConformalSelectiveClassifier(spy, random_state=0).fit(X)
    n_calls = len(spy.tables)
    clf.decide(as_frame(X_new[X_new.columns[::-1]]))
    assert len(spy.tables) - n_calls <= 10
    for table in spy.tables:
        assert type(table) is type(X)
        assert list(table.columns) == list(X.columns)
        assert list(table.dtypes) == list(X.dtypes)


@pytest.mark.parametrize(("budget", "most"), [(None, 19), (17, 17)])
def test_6_queries_stay_within_the_budget(budget, most, X_new):
    spy = Spy(approve)
    confidence = searching(max_queries=budget).fit(spy, loans(600)[0])
    for i in range(10):
        spy.tables.clear()
        confidence.score_samples(X_new[i : i + 1])
        assert 1 < spy.n_rows <= most


def test_6_only_a_small_sample_is_asked_twice():
    spy = Spy(approve)
    confidence = searching().fit(spy, loans(600)[0])
    spy.tables.clear()
    confidence.score_samples(loans(1000, seed=1)[0])
    assert 0 < pd.concat(spy.tables).duplicated().mean() < 0.005


@pytest.mark.parametrize("model", [approve, grade])
def test_2_estimates_depend_on_the_row_alone(model, X_new):
    X = loans(500)[0]
    confidence = OutcomeConfidence(estimating()).fit(model, X, model(X.assign(age=45)))
    for scoring in (confidence, confidence.base_):
        alone = [scoring.score_samples(X_new[i : i + 1])[0] for i in range(30)]
        assert_array_equal(alone, scoring.score_samples(X_new)[:30])


def test_6_accept_needs_few_queries(X_new):
    spy = Spy(approve)
    clf = ConformalSelectiveClassifier(spy, coverage=0.8, random_state=0).fit(loans(900)[0])
    spy.tables.clear()
    clf.accept(X_new)
    assert spy.n_rows <= 7 * len(X_new)


def test_6_memory_does_not_grow_beyond_the_output():
    clf = ConformalSelectiveClassifier(first_is_positive, random_state=0).fit(
        normal(400, 5)
    )
    peaks = []
    for n_rows in (16_000, 160_000):
        X = normal(n_rows, 5, seed=1)
        tracemalloc.start()
        clf.decide(X)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 100 * (160_000 - 16_000)


def test_7_a_failed_search_is_never_silent():
    X = pd.DataFrame(normal(300), columns=["a", "b"])
    explainer = BoundarySearch(immutable=["a"], random_state=0)
    confidence = CounterfactualDistance(explainer).fit(first_is_positive, X)
    with pytest.warns(UserWarning, match="no counterfactual for 300 of 300.*immutable"):
        confidence.score_samples(X)
