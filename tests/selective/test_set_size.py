import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from mapie.classification import SplitConformalClassifier

import mapie_scce as ms
from mapie_scce.display import audit_report

from ..helpers import FirstColumn, estimating, first_is_positive, grade, loans

CLASSES = ["low", "mid", "top"]


def graded(n_rows, seed):
    X = loans(n_rows, seed)[0]
    return X, grade(
        X.assign(age=X["age"] + np.random.default_rng(seed).normal(0, 9, n_rows))
    )


@pytest.mark.parametrize("level", [0.6, 0.95])
@pytest.mark.filterwarnings("ignore:The sets hold the true label for 60%")
def test_the_sets_are_mapies_and_decide(level):
    model, known = ms.BlackBox(grade, classes=CLASSES), graded(400, 0)
    options = {"confidence": estimating(fit_queries=1500), "random_state": 0}
    clf = ms.SetSizeClassifier(model, confidence_level=level, calibration_size=0, **options)
    clf.fit(*known).calibrate(*graded(500, 1))
    score = ms.CounterfactualMarginScore(known[0], **options)
    mapie = SplitConformalClassifier(model, level, conformity_score=score)
    X, y = graded(1000, 2)
    sets, decisions = clf.predict_set(X), clf.decide(X)
    np.testing.assert_array_equal(
        sets, mapie.conformalize(*graded(500, 1)).predict_set(X)[1][..., 0]
    )
    is_alone = np.all(sets == (grade(X)[:, None] == CLASSES), axis=1)
    assert decisions["accepted"].tolist() == is_alone.tolist() == clf.accept(X).tolist()
    assert 0 < is_alone.mean() < 1
    assert clf.triage(X[:50]).queue[0].counterfactual is not None
    # The promise is on all rows, and the audit states it as a share of the answers.
    stated = re.search(r"At most (\S+)% of the answers are wrong", audit_report(clf, X, y))
    expected = min((1 - level) / is_alone.mean(), 1)
    assert float(stated[1]) / 100 == pytest.approx(expected, rel=0.2)
    assert ms.Monitor(clf).update(X, decisions).ok


@settings(max_examples=40)
@pytest.mark.filterwarnings("ignore:Every row is", "ignore:These calibration rows")
@given(
    st.lists(st.tuples(st.integers(-6, 6), st.integers(0, 1)), min_size=2, max_size=20),
    st.integers(1, 99),
)
def test_sets_hold_the_truth_and_wrong_answers_are_bounded(rows, percent):
    X, y = np.array(rows, dtype=float)[:, :1], np.array(rows)[:, 1]
    clf = ms.SetSizeClassifier(
        first_is_positive,
        confidence_level=percent / 100,
        confidence=FirstColumn(),
        calibration_size=0,
    )
    clf.fit(np.array([[-7.5], [7.5]]), [0, 1])
    held = wrong = 0
    for i in range(len(X)):
        clf.calibrate(np.delete(X, i, 0), np.delete(y, i))
        held += int(clf.predict_set(X[[i]])[0, y[i]])
        wrong += int(clf.predict_or_abstain(X[[i]])[0] == 1 - y[i])
    assert Fraction(held, len(X)) >= Fraction(percent, 100) <= 1 - Fraction(wrong, len(X))


def test_too_few_rows_reject_all_with_a_warning():
    clf = ms.SetSizeClassifier(
        first_is_positive, confidence=FirstColumn(), calibration_size=3
    )
    X = np.arange(-5.0, 5)[:, None]
    with pytest.warns(UserWarning, match="sets hold every class"):
        assert not clf.fit(X, first_is_positive(X)).accept(X).any()
