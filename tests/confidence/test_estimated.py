import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from numpy.testing import assert_array_equal
from scipy.stats import spearmanr

import mapie_scce as ms
from mapie_scce.explainers import BoundarySearch, GrowingSpheres

from ..helpers import Spy, approve, estimating, grade, loans, margin, normal

pytestmark = pytest.mark.full_training


def test_it_follows_the_models_hidden_margin_at_one_query(X_new):
    spy = Spy(approve)
    clf = ms.ConformalSelectiveClassifier(spy, confidence=estimating(), random_state=0)
    clf.fit(loans(800)[0])
    for method, X in [(clf.decide, X_new), (clf.accept, X_new), (clf.decide, X_new[:1])]:
        spy.tables.clear()
        method(X)
        assert [len(table) for table in spy.tables] == [len(X)]
    assert spearmanr(clf.score_samples(X_new), np.abs(margin(X_new)))[0] > 0.95
    assert clf.confidence_.fidelity_ > 0.95


def test_rows_that_contradict_the_student_come_first_and_are_not_tied():
    spy, X = Spy(lambda X: X[:, 0] > 0), normal(300)
    confidence = estimating().fit(spy, X)
    rows = np.array([[3.0, 0], [1, 0], [0.2, 0]])
    agreeing = confidence.score_samples(rows)
    spy.function = lambda X: X[:, 0] < 0
    scores = confidence.score_samples(rows)
    assert 0 < scores[0] < scores[1] < scores[2] < agreeing.min()
    spy.function = lambda X: np.full(len(X), 7)
    assert not confidence.score_samples(rows).any()


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_a_model_that_cannot_be_imitated_draws_a_warning(share):
    with pytest.warns(UserWarning, match="cannot imitate.*fidelity_"):
        confidence = estimating().fit(
            lambda X: X.sum(axis=1) * 1e4 % 1 < share, normal(2000)
        )
    assert confidence.fidelity_ < 1.1 - share


@pytest.mark.parametrize("budget", [100, 700, 3000])
@pytest.mark.parametrize("model", [grade, lambda X: margin(X) > 2.5])
def test_fit_stays_within_its_queries(budget, model):
    spy = Spy(model)
    BoundarySearch(fit_queries=budget, random_state=0).fit(spy, loans(5000)[0])
    assert budget / 2 < spy.n_rows <= budget


def test_the_default_effort_follows_the_table():
    spy = Spy(approve)
    BoundarySearch(random_state=0).fit(spy, loans(400)[0])
    assert spy.n_rows < 7000


def test_margin_sets_hold_the_truth_at_one_query():
    spy, classes = Spy(grade), ["low", "mid", "top"]
    score = ms.CounterfactualMarginScore(loans(500)[0], confidence=estimating())
    mapie = SplitConformalClassifier(
        ms.BlackBox(spy, classes=classes), 0.9, conformity_score=score
    )
    X = loans(4000, seed=1)[0]
    y = grade(X.assign(age=X["age"] + np.random.default_rng(0).normal(0, 12, len(X))))
    sets = mapie.conformalize(X[:2000], y[:2000]).predict_set(X[2000:])[1][:, :, 0]
    assert sets[y[2000:, None] == classes].mean() == pytest.approx(0.9, abs=0.025)
    assert sets.sum(axis=1).mean() < 1.6
    spy.tables.clear()
    score.get_sets(X[:50], np.array([0.1]), np.arange(100.0))
    assert spy.n_rows == 50


def test_it_serves_the_conformity_score_and_deferral(X_new):
    X, y = loans(600)
    score = ms.CounterfactualConformityScore(X, confidence=estimating())
    box = ms.BlackBox(approve, classes=["bad", "good"])
    mapie = SplitConformalClassifier(box, 0.8, conformity_score=score)
    sets = mapie.conformalize(*loans(600, seed=2)).predict_set(X_new)[1]
    assert np.mean(sets.sum(axis=1) == 1) == pytest.approx(0.8, abs=0.08)
    margins = ms.CounterfactualMarginClassifier(approve, confidence=estimating()).fit(X)
    assert_array_equal(margins.decision_function(X_new) > 0, approve(X_new) == "good")
    team = ms.DeferringClassifier(approve, confidence=estimating(), expert_cost=0.2)
    deferred = team.fit(X, y, expert=y).defer(X_new)
    assert (
        np.abs(margin(X_new))[deferred].mean() < np.abs(margin(X_new))[~deferred].mean() / 2
    )


def test_another_explainer_is_refused(X_new):
    with pytest.raises(TypeError, match="must be a BoundarySearch"):
        ms.EstimatedDistance(GrowingSpheres()).fit(approve, X_new)


def test_a_label_that_the_model_hardly_gives_draws_a_warning():
    with pytest.warns(UserWarning, match="all but [1-9] of 1000 reference rows"):
        estimating(fit_queries=2500).fit(lambda X: X[:, 0] > 2.6, normal(1000))


def test_rows_keep_their_order_far_from_a_hard_cutoff():
    X = normal(300, 4, seed=1)
    scores = estimating().fit(lambda X: X[:, 0] > 0, normal(600, 4)).score_samples(X)
    assert spearmanr(scores, np.abs(X[:, 0]))[0] > 0.9


def test_a_label_seen_once_is_found_among_other_rare_values():
    X = (np.random.default_rng(0).random((1500, 30)) < 0.04).astype(int)
    X[0] = np.arange(30) < 10
    estimate = ms.EstimatedDistance(BoundarySearch(fit_queries=3000, random_state=0))
    with pytest.warns(UserWarning, match="all but 1 of"):
        estimate.fit(lambda X: X.sum(axis=1) >= 10, X[:500])
    assert spearmanr(estimate.score_samples(X[500:]), -X[500:].sum(axis=1))[0] > 0.93
