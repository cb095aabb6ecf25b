"""Faults that users met where other libraries meet this one."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import skops.io
import xgboost
from catboost import CatBoostClassifier
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import mapie_scce as ms
from mapie_scce.display import RiskCoverageDisplay
from mapie_scce.explainers import LORE, GrowingSpheres
from mapie_scce.metrics import make_selective_scorer

from .helpers import (
    FirstColumn,
    Spy,
    approve,
    estimating,
    first_is_positive,
    loans,
    normal,
    pipeline,
)

X, Y = normal(400), first_is_positive(normal(400) + normal(400, seed=1))


def conformal(model, **options):
    options = {"confidence": FirstColumn(), "random_state": 0} | options
    return ms.ConformalSelectiveClassifier(model, **options)


@pytest.mark.parametrize("rule", [ms.ConformalSelectiveClassifier, ms.PlugInRuleAUC])
def test_catboost_with_categories(rule):
    model = CatBoostClassifier(
        20, cat_features=["region"], verbose=0, allow_writing_files=False, thread_count=1
    )
    table, y = loans(400)
    clf = clone(rule(model, break_ties=True, random_state=0)).fit(table, y)
    assert np.mean(clf.decide(table)["prediction"] == y) > 0.8
    assert not model.is_fitted()


def test_a_booster_is_told_how_to_be_wrapped():
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(X, Y), 3)
    with pytest.raises(TypeError, match="inplace_predict"):
        conformal(booster).fit(X)
    assert conformal(lambda X: booster.inplace_predict(X) > 0.5).fit(X).accept(X).any()


def test_a_class_that_the_split_takes_from_the_model_is_named():
    y = np.where(np.arange(400) == 0, 1, 2 * Y)
    with pytest.raises(ValueError, match=r"classes \[1\]"):
        conformal(xgboost.XGBClassifier(n_jobs=1), calibration_size=390).fit(X, y)


@pytest.mark.parametrize("method", ["accept", "decide"])
def test_a_retrained_model_is_noticed(method, X_new):
    model = Spy(approve)
    clf = ms.ConformalSelectiveClassifier(model, random_state=0).fit(loans(300)[0])
    model.function = lambda X: np.where(X["age"] > 70, "good", "bad")
    with pytest.warns(
        UserWarning, match="random.*retrained|found no counterfactual"
    ) as caught:
        getattr(clf, method)(X_new)
    assert any("retrained" in str(warning.message) for warning in caught)


class Aligning(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        self.is_aligned_ = y.index.equals(X.index) and y.name == "outcome"
        return self

    def transform(self, X):
        return X


@pytest.mark.parametrize("options", [{}, {"cv": 2}])
def test_y_keeps_its_type_and_index(options):
    table = pd.DataFrame(X, index=np.arange(400)[::-1])
    clf = ms.PlugInRule(make_pipeline(Aligning(), LogisticRegression()), **options)
    assert (
        clf.fit(table, pd.Series(Y, table.index, name="outcome")).estimator_[0].is_aligned_
    )


def test_groups_stay_whole():
    groups = np.arange(400) // 8
    table, model = np.column_stack([groups, X[:, 0]]), Spy(lambda X: X[:, 1] > 0)
    clf = conformal(model, break_ties=True).fit(table, groups=groups)
    held_out = pd.Series(clf.calibration_scores_).value_counts()
    assert (held_out == 8).all()
    assert len(held_out) == 13
    with pytest.raises(ValueError, match="single group"):
        clf.fit(table, groups=0 * groups)


def test_metadata_routing():
    weights, groups = np.where(Y, 30, 1), np.arange(400) // 8
    expected = conformal(LogisticRegression()).fit(X, Y, sample_weight=weights).estimator_
    with sklearn.config_context(enable_metadata_routing=True):
        clf = conformal(LogisticRegression().set_fit_request(sample_weight="w"))
        assert_array_equal(clone(clf).fit(X, Y, w=weights).estimator_.coef_, expected.coef_)
        params = {"w": weights, "groups": groups}
        assert np.all(cross_val_score(clf, X, Y, cv=GroupKFold(2), params=params) > 0.4)
        last = make_pipeline(StandardScaler(), conformal(LogisticRegression()))
        assert np.all(cross_val_score(last, X, Y, cv=2) > 0.6)
        with pytest.raises(ValueError, match="sample_weight"):
            conformal(LogisticRegression()).fit(X, Y, sample_weight=weights)
        team = ms.DeferringClassifier(LogisticRegression()).set_fit_request(expert=True)
        assert clone(team).get_metadata_routing().consumes("fit", ["expert"]) == {"expert"}


def test_lore_under_pandas_output(X_new, monkeypatch):
    lore = LORE(neighborhood="random", random_state=0).fit(approve, X_new)
    with sklearn.config_context(transform_output="pandas"):
        assert len(lore.generate(X_new[:1])) > 0
    monkeypatch.setattr(LORE, "_run", lambda *args: 1 / 0)
    with pytest.warns(UserWarning, match="first error was ZeroDivisionError"):
        lore.generate(X_new[:1])


def test_named_models_take_parameters():
    selector = ms.DynamicSelectionClassifier([("lr", LogisticRegression()), ("f", approve)])
    selector.set_params(lr__C=3, f=first_is_positive)
    assert clone(selector).fit(X, Y).estimators_[0].C == selector.get_params()["lr__C"] == 3


def test_a_cascade_of_pipelines():
    def piped(last):
        return make_pipeline(FunctionTransformer(), last)

    first = piped(conformal(LogisticRegression(), coverage=0.5))
    later = ms.CascadeClassifier(conformal(LogisticRegression()), LogisticRegression())
    assert set(ms.CascadeClassifier(first, piped(later)).fit(X, Y).route(X)) == {0, 1, 2}


@pytest.mark.usefixtures("close_figures")
def test_the_auc_rules_scorer_and_display_agree():
    clf = ms.PlugInRuleAUC(LogisticRegression(), random_state=0).fit(X, Y)
    area = RiskCoverageDisplay.from_estimator(clf, X, Y).risk.mean()
    assert make_selective_scorer("aurc")(clf, X, Y) == pytest.approx(-area)


def test_skops_with_a_missing_group(X_new):
    table = X_new.assign(region=X_new["region"].replace("east", None))
    clf = ms.PlugInRule(
        pipeline(LogisticRegression()), by="region", coverage=0.5, random_state=0
    )
    saved = skops.io.dumps(clf.fit(table, approve(table)))
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    assert loaded.group_thresholds_ == clf.group_thresholds_
    assert None in loaded.group_thresholds_


@pytest.mark.parametrize("column", ["accepted", "prediction"])
@pytest.mark.parametrize("value", [0, 1])
def test_selected_calibration_rows(column, value):
    clf, rows = conformal(first_is_positive, coverage=0.8).fit(X), normal(1000, seed=2)
    picked = rows[clf.decide(rows)[column] == value]
    with pytest.warns(UserWarning, match="look selected"):
        clf.calibrate(picked)


def test_a_small_group_with_novelty_is_told_the_truth():
    options = {"novelty": IsolationForest(n_estimators=5), "novelty_rate": 0.05}
    with pytest.warns(UserWarning, match="accepted unless they are novel"):
        conformal(first_is_positive, by=lambda X: X[:, 0] > 1.5, **options).fit(X)


def test_a_way_out_trains_no_student_on_the_model(X_new):
    model = Spy(approve)
    confidence = ms.CounterfactualDistance(GrowingSpheres(), metric="gower")
    clf = conformal(model, confidence=confidence, coverage=0.5).fit(X_new)
    row = X_new[~clf.accept(X_new)][:1]
    model.tables.clear()
    clf.explain(row, kind="acceptance")
    assert max(map(len, model.tables)) < 2000  # a student is probed in far larger calls


def test_unseen_categories_for_a_model_that_reads_codes(X_new):
    def model(X):
        return X["region"].cat.codes % 2 + X["debt"] > 0.9

    clf = conformal(model, confidence=estimating(fit_queries=500))
    clf.fit(X_new.astype({"region": "category"}))
    with pytest.warns(UserWarning, match="read as missing"):
        both, alone = [clf.decide(X_new[:2].assign(region=r)) for r in (["a", "b"], "b")]
    assert both.loc[1].equals(alone.loc[1])


@pytest.mark.parametrize("by", [None, "region", "prediction"])
def test_zero_rows_give_an_empty_result(by, X_new, as_frame):
    table = as_frame(X_new)
    clf = conformal(
        approve, confidence=estimating(fit_queries=500), by=by, coverage=0.5
    ).fit(table)
    assert list(clf.decide(table[:0]).columns) == list(clf.decide(table).columns)
    methods = clf.decide, clf.accept, clf.explain, clf.predict, clf.score_samples
    assert [len(method(table[:0])) for method in methods] == [0] * 5
    assert len(clf.triage(table[:0], capacity=3).queue.to_frame()) == 0
    with pytest.raises(ValueError, match="empty"):
        clf.calibrate(table[:0])
