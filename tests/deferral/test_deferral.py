import numpy as np
import pandas as pd
import pytest
from mapie.classification import CrossConformalClassifier, SplitConformalClassifier
from numpy.testing import assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import mapie_scce as ms

from ..helpers import (
    Spy,
    approve,
    by_first_column,
    estimating,
    first_is_positive,
    grade,
    loans,
    margin,
    noisy_rows,
    normal,
    searching,
)


def test_the_fallback_sees_only_rejected_rows(clf, X_new):
    costly = Spy(lambda X: np.full(len(X), "second opinion"))
    cascade = ms.CascadeClassifier(FrozenEstimator(clf), costly).fit(X_new)
    accepted = clf.accept(X_new)
    expected = np.where(accepted, approve(X_new), "second opinion")
    assert_array_equal(cascade.predict(X_new), expected)
    assert_array_equal(cascade.route(X_new), ~accepted)
    pd.testing.assert_frame_equal(pd.concat(costly.tables), X_new[~accepted])


def test_cascades_nest():
    def stage(coverage):
        return ms.ConformalSelectiveClassifier(approve, coverage=coverage, random_state=0)

    cascade = ms.CascadeClassifier(stage(0.5), ms.CascadeClassifier(stage(0.8), grade))
    X_new = loans(3000, seed=1)[0]
    route = cascade.fit(loans(4000)[0]).route(X_new)
    assert np.bincount(route) / len(route) == pytest.approx([0.5, 0.3, 0.2], abs=0.05)
    assert_array_equal(
        cascade.predict(X_new), np.where(route == 2, grade(X_new), approve(X_new))
    )


def test_labels_of_different_kinds_are_not_merged_into_text(clf, X_new):
    cascade = ms.CascadeClassifier(FrozenEstimator(clf), lambda X: np.ones(len(X), int))
    with pytest.raises(ValueError, match="name their classes differently"):
        cascade.fit(X_new).predict(X_new)


def test_a_cascade_starts_with_a_selective_classifier(X_new):
    with pytest.raises(TypeError, match="selective classifier"):
        ms.CascadeClassifier(approve, approve).fit(X_new)


def regions(n, seed):
    """The label follows column a on the left, and column b on the right."""
    rng = np.random.default_rng(seed)
    left, (a, b) = rng.random(n) < 0.5, rng.normal(size=(2, n))
    X = pd.DataFrame({"a": a * np.where(left, 1, 0.2), "b": b * np.where(left, 0.2, 1)})
    return X.assign(side=np.where(left, "left", "right")), np.where(left, a, b) > 0


@pytest.mark.parametrize("competence", ["neighbors", "clusters", "confidence"])
def test_dynamic_selection_beats_each_model(competence):
    models = [lambda X: X["a"] > 0, ("named", lambda X: X["b"] > 0)]
    selector = ms.DynamicSelectionClassifier(models, competence=competence).fit(
        *regions(1500, 0)
    )
    X, y = regions(1000, 1)
    assert 0.85 < selector.score(X, y) <= selector.oracle_score(X, y) == 1
    assert selector.oracle_accuracy_ == 1
    assert_array_equal(selector.predict(X), np.where(selector.route(X), X["b"], X["a"]) > 0)


def with_experts(n, seed):
    """The model guesses outside the south. A simulated expert knows each other region."""
    X, rng = loans(n, seed)[0], np.random.default_rng(seed + 100)
    guesses = rng.choice(["good", "bad"], (3, n))
    y = np.where(X["region"] == "south", approve(X), guesses[0])
    experts = {
        region: np.where(X["region"] == region, y, guess)
        for region, guess in zip(["north", "east"], guesses[1:], strict=True)
    }
    return X, y, pd.DataFrame(experts)


def test_rows_go_to_the_expert_who_knows_them():
    X, y, experts = with_experts(2000, 0)
    known = experts.mask(np.random.default_rng(5).random(experts.shape) < 0.7)
    team = ms.DeferringClassifier(approve, expert_cost=0.1).fit(X, y, expert=known)
    X, y, experts = with_experts(1000, 1)
    best = X["region"].map({"south": -1, "north": 0, "east": 1})
    assert np.mean(team.route(X) == best) > 0.95
    assert_array_equal(team.defer(X), team.route(X) >= 0)
    assert team.score(X, y, expert=experts) > 0.95 > 0.75 > team.score(X, y)


def test_the_budget_and_the_cost_limit_deferral():
    (X, y, experts), X_new = with_experts(3000, 0), with_experts(2000, 1)[0]
    budget = ms.DeferringClassifier(approve, coverage=0.8).fit(
        X, y, expert=experts["north"]
    )
    assert budget.defer(X_new).mean() == pytest.approx(0.2, abs=0.05)
    assert (
        not ms.DeferringClassifier(approve, expert_cost=1)
        .fit(X, y, experts)
        .defer(X_new)
        .any()
    )


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        (["good"] * 5 + [None] * 195, "has 5 answers"),
        (["yes"] * 200, "not among the classes"),
        (["good"] * 50, "each of the 200 rows"),
    ],
)
def test_bad_expert_answers(answers, message):
    with pytest.raises(ValueError, match=message):
        ms.DeferringClassifier(approve).fit(*loans(200), expert=answers)


def test_margins_recover_the_hidden_probabilities():
    margins = ms.CounterfactualMarginClassifier(approve).fit(loans(800)[0])
    calibrated = CalibratedClassifierCV(FrozenEstimator(margins)).fit(*loans(800, 1))
    X, y = loans(1500, 2)
    hidden, good = 1 / (1 + np.exp(-margin(X) / 0.4)), y == "good"
    assert (
        roc_auc_score(good, margins.decision_function(X))
        > roc_auc_score(good, hidden) - 0.01
    )
    recovered = calibrated.predict_proba(X)[:, 1]
    assert brier_score_loss(good, recovered) < brier_score_loss(good, hidden) + 0.01


def test_margins_of_many_classes_agree_with_predict(X_new):
    margins = ms.CounterfactualMarginClassifier(grade).fit(loans(500)[0])
    scores = margins.decision_function(X_new)
    assert_array_equal(margins.classes_[scores.argmax(axis=1)], grade(X_new))
    low = grade(X_new) == "low"
    assert np.all(scores[low, 1] > scores[low, 2])


@pytest.mark.filterwarnings("ignore:.*found no counterfactual")
def test_margins_stay_finite_and_signed_when_the_search_fails():
    X, confidence = normal(100), searching(immutable=[0])
    margins = ms.CounterfactualMarginClassifier(first_is_positive, confidence=confidence)
    scores = margins.fit(X).decision_function(X)
    assert np.isfinite(scores).all()
    assert_array_equal(scores > 0, X[:, 0] > 0)


def test_the_route_into_cross_conformal_and_mapies_own_scores():
    def sample(n, seed):
        X, y = loans(n, seed)
        return X, (y == "good").astype(int)

    model = ms.CounterfactualMarginClassifier(lambda X: (margin(X) > 0).astype(int))
    calibrated = CalibratedClassifierCV(model, cv=2)
    cross = CrossConformalClassifier(calibrated, 0.9, cv=2, random_state=0)
    split = SplitConformalClassifier(calibrated, 0.9, prefit=False).fit(*sample(200, 3))
    X, y = sample(600, 1)
    for mapie in (
        cross.fit_conformalize(*sample(500, 0)),
        split.conformalize(*sample(500, 0)),
    ):
        sets = mapie.predict_set(X)[1][:, :, 0]
        assert sets[np.arange(len(y)), y].mean() == pytest.approx(0.9, abs=0.05)
        assert sets.sum(axis=1).mean() < 1.4


def test_a_deferral_has_a_reason_within_the_constraints(X_new):
    X, y = loans(900)
    y = np.where(X["age"] > 65, "bad", y)
    confidence = estimating(fit_queries=1000, immutable=["income"])
    team = ms.DeferringClassifier(approve, confidence=confidence, expert_cost=0.35)
    reasons = team.fit(X, y, expert=y).explain(X_new[:40])
    assert reasons.to_frame()["route"].tolist() == team.route(X_new[:40]).tolist()
    assert not team.defer(reasons.rejected().counterfactuals).any()
    assert reasons.rejected().changes["feature"].mode()[0] == "age"
    assert "income" not in set(reasons.changes["feature"])
    assert "a person is likelier to be right" in reasons.rejected()[0].text


def test_outcomes_tell_which_model_knows_a_row():
    X = normal(2000)
    y = np.where(X[:, 0] > 0, X[:, 1] > 0, X[:, 1] < 0)
    models = [lambda X: X[:, 1] > 0, lambda X: X[:, 1] < 0]
    confidence = ms.OutcomeConfidence(estimating(fit_queries=500))
    selector = ms.DynamicSelectionClassifier(
        models, competence="confidence", confidence=confidence
    )
    assert selector.fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.85


def test_the_most_competent_models_vote_and_the_others_are_not_asked():
    X = np.random.default_rng(0).random((1500, 5))
    asked = []

    def wrong_on(column, share):
        def model(X):
            asked.append(column)
            return (X[:, 0] > 0.5) ^ (X[:, column] < share)

        return model

    models = [wrong_on(1, 0.2), wrong_on(2, 0.2), wrong_on(3, 0.2), wrong_on(4, 0.9)]
    options = {"competence": "clusters", "n_clusters": 1}
    one, two, three = (
        ms.DynamicSelectionClassifier(models, n_selected=n, **options).fit(X, X[:, 0] > 0.5)
        for n in (1, 2, 3)
    )
    asked.clear()
    assert np.array_equal(
        three.predict(X) != (X[:, 0] > 0.5), (X[:, 1:4] < 0.2).sum(axis=1) >= 2
    )
    assert np.array_equal(two.predict(X), one.predict(X))
    assert 4 not in asked
    with pytest.raises(ValueError, match="n_selected"):
        ms.DynamicSelectionClassifier(models, n_selected=5).fit(X, X[:, 0] > 0.5)


def test_a_cascade_of_pipelines():
    X, Y = noisy_rows()

    def piped(last):
        return make_pipeline(FunctionTransformer(), last)

    first = piped(by_first_column(LogisticRegression(), coverage=0.5))
    later = ms.CascadeClassifier(
        by_first_column(LogisticRegression()), LogisticRegression()
    )
    assert set(ms.CascadeClassifier(first, piped(later)).fit(X, Y).route(X)) == {0, 1, 2}


def test_weights_reach_the_rows_that_an_expert_answered():
    X, y, experts = with_experts(1000, 0)
    answers = experts["north"].mask(np.arange(1000) % 5 == 0, experts["east"])
    team = ms.DeferringClassifier(approve, coverage=0.7).fit(X, y, expert=answers)
    is_right = np.where(team.defer(X), answers, team.predict(X)) == y
    assert team.score(X, y, expert=answers, sample_weight=is_right) == 1


@pytest.mark.parametrize(
    ("answers", "words"),
    [
        (np.ones((400, 2)), "expert has 2 columns, but fit saw 1"),
        (np.r_[1, np.full(399, np.nan)], "Expert 0 answered none of the"),
    ],
)
def test_a_team_is_scored_only_on_its_own_experts_answers(answers, words):
    X, y = noisy_rows()
    X[0, 0], y[0] = 3, 1
    team = ms.DeferringClassifier(
        LogisticRegression(), coverage=0.8, confidence=ms.SoftmaxResponse()
    ).fit(X, y, expert=y)
    with pytest.raises(ValueError, match=words):
        team.score(X, y, expert=answers)
