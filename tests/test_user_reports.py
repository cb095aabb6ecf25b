"""Faults that users of MAPIE, crepes, DiCE and scikit-learn have reported there.

Flat memory is in test_invariants.py.
"""

import re

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import mapie_scce as ms
from mapie_scce import ConformalSelectiveClassifier as Conformal, metrics, thresholds
from mapie_scce.explainers import BoundarySearch

from .helpers import (
    FirstColumn,
    Spy,
    approve,
    first_is_positive,
    loans,
    margin,
    normal,
    pipeline,
    searching,
)


@pytest.mark.parametrize("labels", [[1, 2], [1, -1], ["z", "a"], [True, False], [0.0, 1.0]])
def test_the_names_of_the_labels_change_nothing(labels, clf, X_new):
    def model(X):
        return np.array(labels)[1 * (margin(X) > 0)]

    renamed = Conformal(model, coverage=0.8, random_state=0).fit(loans(1200)[0])
    assert_array_equal(renamed.score_samples(X_new), clf.score_samples(X_new))
    assert_array_equal(renamed.accept(X_new), clf.accept(X_new))


def test_a_pipeline_that_selects_by_name_always_gets_its_dataframe(X_new):
    spy = Spy(pipeline(LogisticRegression()).fit(*loans(300)).predict)
    Conformal(spy, random_state=0).fit(X_new).explain(X_new[:9], kind="acceptance")
    assert all(table.dtypes.equals(X_new.dtypes) for table in spy.tables)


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


@pytest.mark.parametrize("rows", [slice(None), slice(50)])
def test_calibrating_on_the_rows_of_fit_warns(rows, X_new):
    with pytest.warns(UserWarning, match="void"):
        Conformal(approve).fit(X_new).calibrate(X_new[rows])


def test_rows_that_repeat_by_chance_raise_no_false_alarm():
    clf = Conformal(lambda X: X[0], coverage=1, calibration_size=0)
    X, fresh = (coin_flips(500, seed)[0].iloc[:, :9] for seed in (0, 1))
    assert len(clf.fit(X).calibrate(fresh).calibration_scores_) == 500


@pytest.mark.parametrize("rule", [Conformal, ms.PercentileSelectiveClassifier])
def test_large_small_tiny_and_new_groups(rule):
    def sample(sizes, seed):
        group = np.repeat(np.arange(len(sizes)), sizes)
        return np.column_stack(
            [normal(len(group), 1, seed) / (1 + group[:, None]) ** 2, group]
        )

    clf = rule(first_is_positive, by=1, confidence=FirstColumn(), calibration_size=0)
    with pytest.warns(UserWarning, match=r"groups \[2.0\] have fewer"):
        clf.fit(normal(9)).calibrate(sample([900, 100, 3], 1))
    X = sample([2000] * 4, 2)
    with pytest.warns(UserWarning, match=r"groups \[3.0\] had no"):
        decisions = clf.decide(X)
    coverage = decisions["accepted"].groupby(X[:, 1]).mean()
    assert coverage.iloc[:2].tolist() == pytest.approx([0.9, 0.9], abs=0.06)
    expected = -np.inf if rule is Conformal else clf.threshold_
    assert set(decisions["threshold"][X[:, 1] > 1]) == {expected}


@pytest.mark.filterwarnings("ignore:Ties at", "ignore:Every row is")
@pytest.mark.parametrize("rule", [n for n in thresholds.__all__ if n.endswith("threshold")])
def test_degenerate_scores_give_a_defined_threshold(rule):
    threshold = getattr(thresholds, rule)
    for scores in ([2.0], [3] * 20, [0] * 20, [np.inf] * 20, [0, 1, np.inf] * 7):
        assert np.mean(np.array(scores) >= threshold(scores, 0.8)) >= 0.8
    with pytest.raises(ValueError, match="empty"):
        threshold([], 0.8)


def test_decisions_and_reasons_are_reachable_inside_a_search(X_new):
    steps = pipeline(Conformal(LogisticRegression(), random_state=0))
    search = GridSearchCV(steps, {"conformalselectiveclassifier__coverage": [0.8]}, cv=2)
    X_new.index += 500
    decisions = ms.decide(search.fit(*loans(200)), X_new)
    assert decisions.index.equals(X_new.index)
    pd.testing.assert_frame_equal(
        ms.explain(search, X_new).to_frame().iloc[:, :-1], decisions
    )


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA])
def test_every_kind_of_gap_in_numbers_and_text(gap):
    def model(X):
        return approve(
            X.assign(
                age=X["age"].astype("Float64").fillna(40),
                region=X["region"].fillna("north"),
            )
        )

    X = loans(300)[0].astype({"age": object, "region": object})
    X.loc[::7, "age"] = X.loc[::5, "region"] = gap
    assert Conformal(model, random_state=0).fit(X).decide(X)["counterfactual_found"].all()


@pytest.mark.parametrize(
    "model",
    [
        XGBClassifier(n_estimators=20, enable_categorical=True, n_jobs=1),
        LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1),
    ],
)
def test_counterfactuals_keep_each_dtype(model):
    X, y = loans(400)
    X = X.astype({"age": "int8", "region": "category", "debt": "float32"})
    X["income"] = X["income"].round().astype("Int64")
    found = BoundarySearch(random_state=0).fit(model.fit(X, y == "good"), X).generate(X)
    assert found.rows.dtypes.equals(X.dtypes)
    assert np.all(model.predict(found.rows) != model.predict(X)[found.source])


def test_a_model_that_flips_only_on_a_locked_column_or_never(X_new):
    spy = Spy(lambda X: X["owner"])
    search = BoundarySearch(immutable=["owner"]).fit(spy, X_new)
    spy.tables.clear()
    with pytest.warns(UserWarning, match="immutable or bounds rule out"):
        assert len(search.generate(X_new).rows) == 0
    assert spy.n_rows <= 37 * len(X_new)
    with pytest.raises(ValueError, match="predicts one class"):
        search.fit(lambda X: np.ones(len(X)), X_new)


def test_a_batch_in_which_only_some_rows_can_flip(X_new):
    clf = Conformal(lambda X: X["owner"] & (X["debt"] < 0.5), random_state=0)
    clf.set_params(confidence=searching(immutable=["owner"]))
    with pytest.warns(UserWarning, match="no counterfactual|Ties|search failed") as caught:
        decisions = clf.fit(X_new).decide(X_new)
    assert any("threshold is 0" in str(w.message) for w in caught)
    assert_array_equal(decisions["counterfactual_found"], X_new["owner"])


@pytest.mark.parametrize(("column", "boundary"), [("debt", 0.50004), ("age", 30.5)])
def test_returned_and_displayed_values_both_flip(column, boundary, X_new):
    clf = Conformal(lambda X: X[column] > boundary, break_ties=True, random_state=0)
    for explanation in clf.fit(X_new).explain(X_new):
        shown = float(
            re.search(
                rf"{column} were (?:about |just .*?, at )?([\d.]*\d)", explanation.text
            )[1]
        )
        returned = explanation.counterfactual[column].item()
        assert (shown > boundary) == (returned > boundary) != explanation.prediction


def test_locked_columns_stay_exactly_equal(X_new):
    X = X_new.assign(id=2**60 + np.arange(len(X_new)))
    found = (
        BoundarySearch(immutable=["debt", "id"], random_state=0).fit(approve, X).generate(X)
    )
    for name in ("debt", "id"):
        assert_array_equal(found.rows[name], X[name].iloc[found.source])
    with pytest.raises(ValueError, match="unknown column 'dept'"):
        BoundarySearch(immutable=["dept"]).fit(approve, X)


class FitsOnce(LogisticRegression):
    def fit(self, X, y):
        assert np.abs(X).max() > 100, "The trained model was fitted again."
        return super().fit(X / 1000, y)


def test_a_trained_model_is_never_refitted():
    X = normal(300)
    y = first_is_positive(X + normal(300, seed=1))
    model = FitsOnce().fit(1000 * X, y)
    clf = Conformal(FrozenEstimator(model), random_state=0)
    search = GridSearchCV(
        clone(clf), {"coverage": [0.7, 0.9]}, cv=2, n_jobs=2, error_score="raise"
    )
    assert search.fit(X, y).best_estimator_.estimator_.estimator is model


@pytest.mark.parametrize("n_rejected", [0, 3, 10])
def test_counts_add_up_and_rejecting_everything_does_not_win(n_rejected):
    case = [0] * 10, [1, 1] + [0] * 8, np.arange(10) >= n_rejected
    assert metrics.selective_confusion_matrix(*case).sum(axis=0).tolist() == [
        10 - n_rejected,
        n_rejected,
    ]
    values = [
        metrics.coverage(case[2]),
        metrics.classification_quality(*case),
        metrics.non_rejected_accuracy(*case, zero_division=0),
        metrics.rejection_quality(*case, zero_division=0),
    ]
    assert (
        values == {0: [1, 0.8, 0.8, 0], 3: [0.7, 0.9, 1, 8], 10: [0, 0.2, 0, 1]}[n_rejected]
    )
