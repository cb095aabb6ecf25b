"""Sets that hold each class, sets from outcomes, and cross conformal."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st
from mapie.classification import CrossConformalClassifier, SplitConformalClassifier
from numpy.testing import assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier

import mapie_scce as ms

from ..helpers import FirstColumn, estimating, first_is_positive, loans, normal, pipeline
from .test_mapie import SCORES, SIGN, THREE, noisy

quiet = pytest.mark.filterwarnings(
    "ignore:The classes", "ignore:WARNING. your conformalization", "ignore:Ties"
)
# A confidence, with ties; a prediction, which is never 2; and a true label.
rows = st.tuples(st.integers(0, 3), st.integers(0, 1), st.integers(0, 2))


class Written:
    """Reads its confidence and its prediction from the row."""

    classes_ = np.arange(3)

    def predict(self, X):
        return X[:, 1].astype(int)

    def predict_proba(self, X):
        own = 0.4 + X[:, :1] / 100
        return np.where(X[:, 1:] == self.classes_, own, (1 - own) / 2)


def held(sets, y, classes):
    return sets[np.asarray(y)[:, None] == classes]


@quiet
@settings(max_examples=30)
@given(st.lists(rows, min_size=6, max_size=16), st.integers(25, 75))
@example([(k, 0, k % 2) for k in range(14)] + [(3, 1, 2)], 70)
def test_each_class_is_held_at_the_level(world, percent):
    X, y = np.array(world, dtype=float)[:, :2], np.array(world)[:, 2]
    reference = np.array([[50.0, 0], [50, 1]])
    model, options = Written(), {"confidence": ms.SoftmaxResponse(), "by_class": True}
    score = ms.CounterfactualMarginScore(reference, **options)
    clf = ms.SetSizeClassifier(
        model, confidence_level=percent / 100, calibration_size=0, **options
    ).fit(reference, [0, 1])
    is_held = []
    for i in range(len(y)):
        others = np.delete(X, i, 0), np.delete(y, i)
        own = clf.calibrate(*others).predict_set(X[[i]])[0]
        is_held.append(own[y[i]])
        if len(set(others[1])) > 1:  # or else MAPIE refuses
            mapie = SplitConformalClassifier(model, percent / 100, score)
            sets = mapie.conformalize(*others).predict_set(X[[i]])[1]
            assert_array_equal(sets[0, :, 0], own)
    for label in set(y):
        own = np.array(is_held)[y == label]
        assert Fraction(int(own.sum()), len(own)) >= Fraction(percent, 100)


def test_a_class_that_the_sets_fail_is_named():
    X = np.abs(normal(1000))
    y = np.arange(1000) % 20 > 0
    score = ms.CounterfactualMarginScore(normal(200), confidence=estimating())
    with pytest.warns(UserWarning, match="{0: '0%'}.*by_class=True"):
        SplitConformalClassifier(SIGN, 0.9, score).conformalize(X, 1 * y).predict_set(X)


def test_a_rare_class_that_is_covered_72_percent_of_the_time_is_named():
    X = np.abs(normal(1400))
    X[:97] *= -1
    y = 1 * (np.arange(1400) >= 135)
    score = ms.CounterfactualMarginScore(normal(200), confidence=estimating())
    with pytest.warns(UserWarning, match="{0: '[67].%'}"):
        SplitConformalClassifier(SIGN, 0.9, score).conformalize(X, y).predict_set(X)


def test_a_class_with_too_few_rows_is_in_every_set():
    X = normal(100)
    score = ms.CounterfactualMarginScore(X, confidence=estimating(), by_class=True)
    mapie = SplitConformalClassifier(SIGN, 0.9, score)
    with pytest.warns(UserWarning, match=r"\[1\] are in every set.*takes 9 "):
        sets = mapie.conformalize(X, 1 * (np.arange(100) < 8)).predict_set(X)[1]
    assert sets[:, 1].all()


@pytest.mark.filterwarnings("ignore:The sets hold the true label for")
def test_outcomes_give_sets_of_any_size():
    (X_past, y_past), (X, y) = noisy(THREE, 800, 0), noisy(THREE, 1000, 3)
    score = ms.CounterfactualMarginScore(X_past, y_reference=y_past, random_state=0)
    mapie = SplitConformalClassifier(THREE, 0.9, score).conformalize(*noisy(THREE, 800, 2))
    clf = ms.SetSizeClassifier(THREE, confidence=ms.OutcomeConfidence(), random_state=0)
    clf.fit(*noisy(THREE, 2000, 4))
    for sets in mapie.predict_set(X)[1][:, :, 0], clf.predict_set(X):
        assert held(sets, y, THREE.classes_).mean() == pytest.approx(0.9, abs=0.04)
        assert np.mean(sets.sum(axis=1) == 2) > 0.1 > np.mean(sets.all(axis=1))


@pytest.mark.parametrize("score", SCORES)
def test_labelled_reference_rows_must_be_new(score):
    X, y = loans(600)
    X = X[["age", "debt"]].to_numpy()
    model = KNeighborsClassifier(2).fit(X[:300], y[:300])
    shared = score(X[300:], y_reference=y[300:], random_state=0)
    with pytest.raises(ValueError, match="are in X_reference too"):
        SplitConformalClassifier(model, 0.9, shared).conformalize(X[400:], y[400:])
    seen = score(X[:300], y_reference=y[:300], random_state=0)
    with pytest.warns(UserWarning, match="If it was trained on the reference rows"):
        SplitConformalClassifier(model, 0.9, seen).conformalize(X[300:], y[300:])


def remembering(n, seed):
    """Noisy labels, which a nearest neighbour gets all right on its own training rows."""
    X = normal(n, seed=seed)
    return X, np.array(["no", "yes"])[first_is_positive(X + normal(n, seed=seed + 50))]


@pytest.mark.filterwarnings("ignore:At confidence_level")
@pytest.mark.parametrize("agg_scores", ["mean", "crossval"])
@pytest.mark.parametrize(
    "confidence", [estimating(fit_queries=700), ms.OutcomeConfidence(FirstColumn())]
)
def test_cross_conformal_scores_a_row_by_a_fold_that_never_saw_it(agg_scores, confidence):
    (X, y), sets = remembering(1500, 1), {}
    for score in SCORES:
        mapie = CrossConformalClassifier(
            KNeighborsClassifier(1),
            0.85,
            score(confidence=confidence),
            cv=3,
            random_state=0,
        ).fit_conformalize(*remembering(600, 0))
        sets[score] = mapie.predict_set(X, agg_scores=agg_scores)[1][:, :, 0]
    answered, margins = sets.values()
    assert 0.8 < np.mean(answered.sum(axis=1) == 1) < 0.98
    assert 0.8 < held(margins, y, ["no", "yes"]).mean() < 0.98


def test_cross_conformal_reads_the_labels_of_a_frozen_model():
    model = FrozenEstimator(pipeline(LogisticRegression()).fit(*loans(200)))
    score = ms.CounterfactualMarginScore(confidence=estimating(fit_queries=400))
    mapie = CrossConformalClassifier(model, 0.9, score, cv=2).fit_conformalize(
        *loans(500, 1)
    )
    X, y = loans(800, 2)
    sets = mapie.predict_set(X)[1][:, :, 0]
    assert held(sets, y, model.classes_).mean() == pytest.approx(0.9, abs=0.04)


def test_folds_that_do_not_repeat_are_refused():
    score, cv = ms.CounterfactualMarginScore(), KFold(3, shuffle=True)
    mapie = CrossConformalClassifier(LogisticRegression(), conformity_score=score, cv=cv)
    with pytest.raises(ValueError, match="Pass cv=5"):
        mapie.fit_conformalize(*remembering(90, 0))


class FromLabels(FirstColumn):
    requires_labels = True


def test_cross_conformal_refuses_a_confidence_that_needs_rows_of_its_own():
    X, score = normal(100), ms.CounterfactualConformityScore(confidence=FromLabels())
    cross = CrossConformalClassifier(
        LogisticRegression(), conformity_score=score, cv=2, random_state=0
    )
    with pytest.raises(ValueError, match="FromLabels learns from rows that are new"):
        cross.fit_conformalize(X, first_is_positive(X))
