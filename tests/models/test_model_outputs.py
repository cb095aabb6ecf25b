"""Models that answer in unusual ways."""

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from mapie.conditional_conformal_prediction import ConditionalSplitConformalClassifier
from numpy.testing import assert_array_equal

import mapie_scce as ms
from mapie_scce.metrics import rejection_quality

from ..helpers import Spy, approve, estimating, first_is_positive, loans, margin, normal


def fitted(model):
    clf = ms.ConformalSelectiveClassifier(model, confidence=estimating(fit_queries=1000))
    return clf.set_params(random_state=0).fit(loans(300)[0])


def test_a_new_text_label_leaves_the_other_rows_alone(X_new):
    clf = fitted(
        lambda X: [
            "refer" if age > 99 else int(m > 0)
            for age, m in zip(X["age"], margin(X), strict=True)
        ]
    )
    expected = clf.decide(X_new)
    X_new.loc[0, "age"] = 120
    decisions = clf.decide(X_new)
    assert_array_equal(decisions[1:], expected[1:])
    assert decisions.loc[0, ["prediction", "accepted"]].tolist() == ["refer", False]


def scribbling(X):
    labels = approve(X)
    X.loc[:, "debt"] = 0.0
    return labels


@pytest.mark.parametrize(
    "model",
    [
        lambda X: approve(X)[:, None].squeeze(),
        lambda X: X.assign(label=approve(X)).sort_values("debt")["label"],
        scribbling,
    ],
)
def test_squeezed_reordered_and_scribbling_models(model, X_new):
    clf, untouched = fitted(model), X_new.copy()
    assert clf.decide(X_new).equals(fitted(approve).decide(X_new))
    assert_array_equal(clf.predict(X_new[:1]), approve(untouched[:1]))
    assert X_new.equals(untouched)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda X: [None] * len(X), "no valid label"),
        (lambda X: [["a", "b"][: 1 + (age > 40)] for age in X["age"]], "Multi-label"),
        (lambda X: [[0, 1]] * len(X), "Multi-label"),
        (lambda X: (X.index % 2 == 0) & (margin(X) > 0), "depend on the index"),
    ],
)
def test_refused_with_the_cause(model, message):
    with pytest.raises(ValueError, match=message):
        fitted(model)


def test_a_module_that_gives_nan():
    with pytest.raises(ValueError, match="returned NaN"):
        ms.BlackBox(torch.nn.Linear(2, 2)).predict(np.array([[1.0, np.nan]]))


def test_a_timeout_stays_a_timeout():
    def slow(X):
        if len(spy.tables) > 3:
            raise TimeoutError("no reply")
        return approve(X)

    spy = Spy(slow)
    with pytest.raises(TimeoutError, match="no reply") as caught:
        fitted(spy)
    assert "made-up rows" in caught.value.__notes__[-1]


def test_mapies_conditional_classifier_is_refused():
    X, box = normal(300), ms.BlackBox(first_is_positive, classes=[0, 1])
    score = ms.CounterfactualMarginScore(X[:200], confidence=estimating(fit_queries=500))
    mapie = ConditionalSplitConformalClassifier(
        lambda X: np.ones((len(X), 1)), box, conformity_score=score
    )
    with pytest.raises(ValueError, match="conditional classifier"):
        mapie.conformalize(X[200:], first_is_positive(X[200:])).predict_set(X[:2])


def test_joblibs_multiprocessing_backend(X_new):
    clf = fitted(approve)
    expected = clf.decide(X_new)
    with joblib.parallel_config(backend="multiprocessing"):
        assert clf.set_params(n_jobs=2).decide(X_new).equals(expected)


def test_rejecting_only_errors_has_infinite_quality():
    assert rejection_quality([0, 0, 0], [0, 1, 1], [True, True, False]) == np.inf


def test_a_function_is_asked_in_batches_of_the_given_size():
    spy, X = Spy(first_is_positive), normal(10)
    assert_array_equal(ms.BlackBox(spy, batch_size=4).predict(X), first_is_positive(X))
    assert [len(table) for table in spy.tables] == [4, 4, 2]


def test_several_labels_for_a_row_are_refused():
    with pytest.raises(ValueError, match=r"several labels for a row, such as \[1, 1\]"):
        ms.BlackBox(lambda X: np.ones((len(X), 2), dtype=int)).predict(normal(3))


def test_a_fresh_index_on_the_answers_does_not_reorder_them():
    X = pd.DataFrame({"a": [1, -1, -1]}, index=[2, 0, 1])
    model = ms.BlackBox(lambda X: pd.Series(first_is_positive(X)))
    assert model.predict(X).tolist() == [1, 0, 0]


def test_reordered_answers_with_a_repeated_index_are_refused():
    X = pd.DataFrame({"a": [1, -1, -1]}, index=[7, 5, 7])
    with pytest.raises(ValueError, match="another order, and its rows cannot be matched"):
        ms.BlackBox(lambda X: (X["a"] > 0).sort_index()).predict(X)


def test_missing_probabilities_are_refused():
    model = Spy(first_is_positive)
    model.predict_proba = lambda X: np.full((len(X), 2), np.nan)
    with pytest.raises(ValueError, match="one row of numbers per input row, without NaN"):
        ms.SoftmaxResponse().fit(model, normal(20)).score_samples(normal(5))
