import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st
from mapie.classification import SplitConformalClassifier
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

import mapie_scce as ms
from mapie_scce import (
    BlackBox,
    ConformalSelectiveClassifier,
    CounterfactualConformityScore,
    CounterfactualMarginScore,
)

from ..helpers import (
    FirstColumn,
    approve,
    first_is_positive,
    grade,
    loans,
    normal,
    pipeline,
    searching,
)

SCORES = [CounterfactualConformityScore, CounterfactualMarginScore]
BINARY = BlackBox(approve, classes=["good", "bad"])
THREE = BlackBox(grade, classes=["low", "mid", "top"])
SIGN = BlackBox(first_is_positive, classes=[0, 1])


def noisy(model, n, seed):
    """Rows, with the labels that the model gives to slightly different ones."""
    X = loans(n, seed)[0]
    noise = np.random.default_rng(seed).normal(0, 0.3, n)
    return X, model.predict(X.assign(debt=X["debt"] + noise))


@pytest.mark.parametrize("model", [BINARY, THREE])
def test_s_accepts_the_rows_that_the_classifier_does(model, X_new):
    reference, (X, y), levels = loans(300)[0], noisy(model, 99, 2), [0.3, 0.55, 0.7]
    score = CounterfactualConformityScore(reference, random_state=0)
    mapie = SplitConformalClassifier(model, levels, score).conformalize(X, y)
    labels, sets = mapie.predict_set(X)

    clf = ConformalSelectiveClassifier(model, calibration_size=0, random_state=0)
    clf.fit(reference).calibrate(X)
    for i, level in enumerate(levels):
        accepted = clf.with_coverage(level).accept(X)
        assert_array_equal(sets[:, :, i].sum(axis=1), np.where(accepted, 1, sets.shape[1]))
        assert_array_equal(
            model.classes_[sets[accepted, :, i].argmax(axis=1)], labels[accepted]
        )
    assert_array_equal(mapie.conformity_scores.ravel(), 1 / clf.calibration_scores_)
    assert_array_equal(score.p_values(X_new), clf.decide(X_new)["p_value"])


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("labeller", [BINARY, THREE])
def test_mapie_can_fit_the_model_itself(score, labeller, X_new):
    X, y = noisy(labeller, 300, 0)
    model = pipeline(LogisticRegression())
    mapie = SplitConformalClassifier(
        model, [0.5, 0.7], score(X, random_state=0), prefit=False
    )
    sets = mapie.fit(X, y).conformalize(*noisy(labeller, 100, 2)).predict_set(X_new)[1]
    assert sets.shape == (len(X_new), len(labeller.classes_), 2)
    assert np.any(sets.sum(axis=1) == 1)


@pytest.fixture(scope="module", params=[BINARY, THREE])
def margin_score(request):
    return request.param, CounterfactualMarginScore(loans(300)[0], random_state=0)


@settings(max_examples=3)
@pytest.mark.filterwarnings("ignore:WARNING. your conformalization dataset has less")
@given(st.integers(2, 1000), st.integers(20, 85))
@example(seed=3, percent=55)
def test_margin_sets_hold_the_true_label_at_the_level(margin_score, seed, percent):
    model, score = margin_score
    (X, y), held = noisy(model, 12, seed), 0
    for i in range(len(y)):
        mapie = SplitConformalClassifier(model, percent / 100, score)
        mapie.conformalize(X.drop(index=i), np.delete(y, i))
        held += mapie.predict_set(X[i : i + 1])[1][0, model.classes_ == y[i], 0].item()
    assert held == math.ceil(Fraction(percent, 100) * len(y))


def test_margin_sets_are_informative(margin_score):
    model, score = margin_score
    mapie = SplitConformalClassifier(model, 0.9, score).conformalize(*noisy(model, 1000, 2))
    X, y = noisy(model, 1000, 3)
    sets = mapie.predict_set(X)[1][:, :, 0]
    assert sets[y[:, None] == model.classes_].mean() == pytest.approx(0.9, abs=0.035)
    assert sets.sum(axis=1).mean() < 0.7 * len(model.classes_)


def test_s_tells_apart_confidences_whose_inverses_are_equal():
    low = 1.9
    while 1 / low != 1 / np.nextafter(low, 2):
        low = np.nextafter(low, 2)
    X = np.array([[-1.0], [np.nextafter(low, 2)], [3.0]])
    score = CounterfactualConformityScore(X, confidence=FirstColumn())
    mapie = SplitConformalClassifier(SIGN, 0.5, score).conformalize(X, [0, 1, 1])
    assert mapie.predict_set(np.array([[low], X[1]]))[1].sum(axis=(1, 2)).tolist() == [2, 1]


def test_s_warns_when_its_sets_miss_the_true_label():
    X, y = normal(400), np.arange(400) % 2
    score = CounterfactualConformityScore(X, confidence=FirstColumn())
    with pytest.warns(UserWarning, match="acceptance rate.*CounterfactualMarginScore"):
        SplitConformalClassifier(SIGN, 0.9, score).conformalize(X, y).predict_set(X)


def test_an_infinite_margin_quantile_is_reported():
    X, y = normal(100), np.arange(100) % 2
    score = CounterfactualMarginScore(X, confidence=searching(immutable=[0]))
    with pytest.warns(UserWarning, match="found no|is infinite") as caught:
        sets = (
            SplitConformalClassifier(SIGN, 0.9, score).conformalize(X, y).predict_set(X)[1]
        )
    assert any("quantile is infinite" in str(w.message) for w in caught)
    assert sets.all()


@pytest.mark.parametrize("score", SCORES)
def test_a_second_model_is_refused_and_the_first_is_unharmed(score, X_new):
    shared = score(loans(200)[0], random_state=0)
    first = SplitConformalClassifier(BINARY, 0.7, shared).conformalize(
        *noisy(BINARY, 50, 2)
    )
    sets = first.predict_set(X_new)[1]
    with pytest.raises(ValueError, match="make a new one"):
        SplitConformalClassifier(THREE, 0.7, shared).conformalize(*noisy(THREE, 50, 2))
    assert_array_equal(first.predict_set(X_new)[1], sets)


def test_explain_says_that_a_mapie_classifier_is_none_of_ours():
    mapie = SplitConformalClassifier(ms.BlackBox(len, classes=[0, 1]))
    with pytest.raises(TypeError, match="where a selective classifier was expected"):
        ms.explain(mapie, [[0.0]])


@pytest.mark.parametrize(
    ("score", "words"),
    [
        (CounterfactualConformityScore(), "needs X_reference: typical rows"),
        (
            CounterfactualConformityScore(normal(50), confidence=ms.OutcomeConfidence()),
            "learns from true labels",
        ),
    ],
)
def test_a_score_says_which_reference_it_lacks(score, words):
    X = normal(50, seed=1)
    with pytest.raises(ValueError, match=words):
        SplitConformalClassifier(SIGN, conformity_score=score).conformalize(
            X, first_is_positive(X)
        )


def test_p_values_wait_for_conformalize():
    with pytest.raises(NotFittedError, match="call conformalize first"):
        CounterfactualConformityScore(normal(50)).p_values(normal(5))
