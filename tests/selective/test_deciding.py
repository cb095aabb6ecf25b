import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import check_is_fitted

import mapie_scce as ms
from mapie_scce import ConformalSelectiveClassifier as Conformal, thresholds

from ..helpers import (
    FirstColumn,
    Spy,
    approve,
    by_first_column,
    estimating,
    first_is_positive,
    loans,
    margin,
    normal,
    pipeline,
)

COVERAGE_RULES = [
    ms.ConformalSelectiveClassifier,
    ms.PercentileSelectiveClassifier,
    ms.GammaSelectiveClassifier,
    ms.PlugInRule,
]


@pytest.mark.parametrize("rule", COVERAGE_RULES)
def test_abstaining_meets_the_coverage_and_raises_the_accuracy(rule):
    clf = rule(pipeline(LogisticRegression()), coverage=0.8, random_state=0)
    X, y = loans(2000, seed=1)
    decisions = clf.fit(*loans(3000)).decide(X)
    right = decisions["prediction"] == y
    assert decisions["accepted"].mean() == pytest.approx(0.8, abs=0.05)
    assert right[decisions["accepted"]].mean() > right.mean() + 0.04
    assert_array_equal(clf.accept(X), decisions["accepted"])


def test_the_decision_table(clf, X_new):
    X_new.index = [f"id{i // 2}" for i in range(len(X_new))]
    decisions = clf.decide(X_new)
    assert decisions.columns.tolist() == [
        *("prediction", "accepted", "confidence", "threshold", "p_value"),
        *("counterfactual_found", "cause"),
    ]
    assert decisions.index.equals(X_new.index)
    assert_array_equal(decisions["prediction"], approve(X_new))
    assert_array_equal(decisions["confidence"], clf.score_samples(X_new))
    assert_array_equal(decisions["accepted"], decisions["confidence"] >= clf.threshold_)
    assert_array_equal(decisions["accepted"], decisions["p_value"] > 0.2)
    assert_array_equal(decisions["cause"], np.where(decisions["accepted"], "", "ambiguous"))
    assert decisions["counterfactual_found"].all()


def test_polars_in_gives_polars_out(clf, X_new):
    decisions = clf.decide(pl.from_pandas(X_new))
    assert isinstance(decisions, pl.DataFrame)
    assert decisions.to_dict(as_series=False) == clf.decide(X_new).to_dict("list")


@pytest.mark.parametrize("label", [None, -1, "needs a review"])
def test_the_abstention_label_is_never_cast(clf, X_new, label):
    answers, accepted = clf.predict_or_abstain(X_new, label), clf.accept(X_new)
    assert all(answer is label for answer in answers[~accepted])
    assert_array_equal(answers[accepted], approve(X_new)[accepted])


def test_a_real_class_is_no_abstention_label(clf, X_new):
    with pytest.raises(ValueError, match="one of the model's classes"):
        clf.predict_or_abstain(X_new, "bad")


def test_with_coverage_asks_the_model_nothing(X_new):
    spy = Spy(approve)
    clf = ms.ConformalSelectiveClassifier(spy, random_state=0).fit(loans(400)[0])
    n_rows, threshold = spy.n_rows, clf.threshold_
    other = clf.with_coverage(0.5)
    assert (spy.n_rows, clf.coverage, clf.threshold_) == (n_rows, 0.9, threshold)
    assert other.threshold_ == ms.thresholds.conformal_threshold(
        clf.calibration_scores_, 0.5
    )
    assert clf.with_coverage(1).accept(X_new).all()


def test_calibration_can_wait(X_new):
    clf = ms.ConformalSelectiveClassifier(approve, calibration_size=0, random_state=0)
    scores = clf.fit(loans(400)[0]).score_samples(X_new)
    with pytest.raises(NotFittedError, match="Call calibrate"):
        clf.decide(X_new)
    assert_array_equal(clf.calibrate(X_new).calibration_scores_, scores)
    assert not hasattr(clf.fit(X_new), "threshold_")


def test_fit_parameters_are_sliced_with_the_rows():
    class Noting(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            assert_array_equal(sample_weight, np.abs(X[:, 1]))
            return super().fit(X, y, sample_weight)

    X = normal(200)
    clf = ms.PlugInRule(Noting(), calibration_size=50)
    clf.fit(X, first_is_positive(X), sample_weight=pd.Series(np.abs(X[:, 1])))
    assert len(clf.calibration_scores_) == 50


def test_score_is_the_accuracy_when_nothing_is_rejected(clf):
    X, y = loans(300, seed=2)
    assert clf.with_coverage(1).score(X, y) == np.mean(approve(X) == y)
    assert clf.with_coverage(0.05).score(X, y) < 0.3


def test_verbose_shows_progress(capsys, X_new):
    ms.ConformalSelectiveClassifier(approve, verbose=1).fit(X_new)
    assert "50/50" in capsys.readouterr().err


@pytest.mark.parametrize("labels", [[1, 2], [1, -1], ["z", "a"], [True, False], [0.0, 1.0]])
@pytest.mark.full_training
def test_the_names_of_the_labels_change_nothing(labels, clf, X_new):
    def model(X):
        return np.array(labels)[1 * (margin(X) > 0)]

    renamed = Conformal(model, coverage=0.8, random_state=0).fit(loans(1200)[0])
    assert_array_equal(renamed.score_samples(X_new), clf.score_samples(X_new))
    assert_array_equal(renamed.accept(X_new), clf.accept(X_new))


@pytest.mark.parametrize(("coverage", "needed"), [(0.9, 9), (0.95, 19)])
@pytest.mark.parametrize("n", [6, 9, 19, 20])
def test_few_calibration_rows(n, coverage, needed, recwarn):
    X = np.arange(1.0, n + 2)[:, None]
    clf = Conformal(first_is_positive, coverage=coverage, confidence=FirstColumn())
    clf.set_params(calibration_size=0).fit(-X)
    accepted = [clf.calibrate(np.delete(X, i, 0)).accept(X[[i]])[0] for i in range(n + 1)]
    assert np.mean(accepted) >= coverage
    assert any(f"at least {needed} cal" in str(w.message) for w in recwarn) == (n < needed)


def coin_flips(n, seed):
    X = pd.DataFrame(np.random.default_rng(seed).random((n, 14)) < 0.5)
    return X, X[[0, 1, 2]].sum(axis=1) > 1


@pytest.mark.parametrize(
    "clf",
    [
        ms.PlugInRule(DecisionTreeClassifier()),
        Conformal(
            DecisionTreeClassifier(), confidence=ms.CounterfactualDistance(metric="gower")
        ),
    ],
)
def test_heavy_ties_warn_and_can_be_broken(clf):
    clf.set_params(coverage=0.85, random_state=0)
    with pytest.warns(UserWarning, match="break_ties=True"):
        clf.fit(*coin_flips(3000, 0))
    clf.set_params(break_ties=True).fit(*coin_flips(3000, 0))
    assert clf.accept(coin_flips(2000, 1)[0]).mean() == pytest.approx(0.85, abs=0.04)


@pytest.mark.filterwarnings("ignore:Ties at", "ignore:Every row is")
@pytest.mark.parametrize("rule", [n for n in thresholds.__all__ if n.endswith("threshold")])
def test_degenerate_scores_give_a_defined_threshold(rule):
    threshold = getattr(thresholds, rule)
    for scores in ([2.0], [3] * 20, [0] * 20, [np.inf] * 20, [0, 1, np.inf] * 7):
        assert np.mean(np.array(scores) >= threshold(scores, 0.8)) >= 0.8
    with pytest.raises(ValueError, match="empty"):
        threshold([], 0.8)


@pytest.mark.parametrize("by", [None, "region", "prediction"])
def test_zero_rows_give_an_empty_result(by, X_new, as_frame):
    table = as_frame(X_new)
    clf = by_first_column(
        approve, confidence=estimating(fit_queries=500), by=by, coverage=0.5
    ).fit(table)
    assert list(clf.decide(table[:0]).columns) == list(clf.decide(table).columns)
    methods = clf.decide, clf.accept, clf.explain, clf.predict, clf.score_samples
    assert [len(method(table[:0])) for method in methods] == [0] * 5
    assert len(clf.triage(table[:0], capacity=3).queue.to_frame()) == 0
    with pytest.raises(ValueError, match="empty"):
        clf.calibrate(table[:0])


def test_the_decision_function_is_the_models_own():
    X = normal(200)
    clf = by_first_column(LogisticRegression()).fit(X, first_is_positive(X))
    assert_array_equal(clf.decision_function(X), clf.estimator_.decision_function(X))


def test_wrappers_of_what_is_trained_count_as_fitted():
    check_is_fitted(ms.BlackBox(first_is_positive))
    check_is_fitted(ms.Decider(by_first_column(first_is_positive).fit(normal(200))))


def test_labels_may_be_a_list_of_one_item_lists():
    X = normal(200)
    y = first_is_positive(X + normal(200, seed=1))
    flat = by_first_column(first_is_positive).fit(X, y)
    with pytest.warns(UserWarning, match="A column-vector y"):
        nested = by_first_column(first_is_positive).fit(X, y[:, None].tolist())
    assert nested.error_bound() == flat.error_bound()
