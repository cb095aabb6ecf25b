import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMClassifier
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    cross_val_score,
    cross_validate,
)
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import mapie_scce as ms
from mapie_scce import ConformalSelectiveClassifier as Conformal
from mapie_scce.explainers import BoundarySearch, GrowingSpheres
from mapie_scce.metrics import make_selective_scorer

from .helpers import (
    Spy,
    approve,
    by_first_column,
    first_is_positive,
    loans,
    noisy_rows,
    normal,
    pipeline,
)

MODELS = {
    "forest": pipeline(RandomForestClassifier(30, random_state=0)),
    "mlp": pipeline(MLPClassifier(8, learning_rate_init=0.05, random_state=0)),
    "xgboost": pipeline(XGBClassifier(n_estimators=30, n_jobs=1)),
    "xgboost_native": XGBClassifier(n_estimators=30, enable_categorical=True, n_jobs=1),
    "lightgbm_native": LGBMClassifier(n_estimators=30, verbose=-1, n_jobs=1),
}


def coded(n, seed):
    X, y = loans(n, seed)
    return X.astype({"region": "category"}), (y == "good").astype(int)


@pytest.mark.parametrize("name", MODELS)
def test_real_models(name):
    clf = ms.ConformalSelectiveClassifier(MODELS[name], coverage=0.7, random_state=0)
    X, y = coded(1000, 1)
    decisions = clf.fit(*coded(1500, 0)).decide(X)
    right = decisions["prediction"] == y
    assert right[decisions["accepted"]].mean() > right.mean() + 0.04
    np.testing.assert_array_equal(clf.predict_proba(X), clf.estimator_.predict_proba(X))


@pytest.mark.filterwarnings("ignore:Ties at")  # the least Gower distance has some
def test_grid_search_tunes_every_part():
    clf = ms.ConformalSelectiveClassifier(
        pipeline(LogisticRegression()),
        confidence=ms.CounterfactualDistance(),
        random_state=0,
    )
    grid = {
        "estimator__logisticregression__class_weight": [None, "balanced"],
        "confidence__explainer": [
            BoundarySearch(fit_queries=300),
            GrowingSpheres(n_samples=20),
        ],
        "confidence__metric": ["l1", "gower"],
        "confidence__aggregation": ["min", "mean"],
    }
    X, y = loans(200)
    search = GridSearchCV(clf, grid, scoring=make_selective_scorer("aurc"), cv=2)
    scores = search.fit(X, y).cv_results_["mean_test_score"]
    assert len(set(scores)) == 16
    assert ms.decide(search, X).equals(search.best_estimator_.decide(X))


def test_cross_validate_with_a_classifier_as_the_last_step():
    last = ms.ConformalSelectiveClassifier(
        LogisticRegression(), coverage=0.7, random_state=0
    )
    names = ["coverage", "non_rejected_accuracy", "rejection_quality"]
    scoring = {name: make_selective_scorer(name) for name in names} | {"all": "accuracy"}
    scores = cross_validate(pipeline(last), *loans(900), scoring=scoring, cv=3)
    assert scores["test_coverage"].mean() == pytest.approx(0.7, abs=0.07)
    assert np.all(scores["test_non_rejected_accuracy"] > scores["test_all"])
    assert np.all(scores["test_rejection_quality"] > 1)


def test_decide_refuses_a_plain_classifier():
    X, y = loans(100)
    with pytest.raises(TypeError, match="selective classifier"):
        ms.decide(pipeline(LogisticRegression()).fit(X, y), X)


def test_a_pipeline_that_selects_by_name_always_gets_its_dataframe(X_new):
    spy = Spy(pipeline(LogisticRegression()).fit(*loans(300)).predict)
    Conformal(spy, random_state=0).fit(X_new).explain(X_new[:9], kind="acceptance")
    assert all(table.dtypes.equals(X_new.dtypes) for table in spy.tables)


class Stateless(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return -X


def noisy():
    X = normal(400)
    return X, first_is_positive(X + normal(400, seed=1))


def test_a_stateless_step_and_a_dict_of_scorers_with_weights():
    (X, y), rule = noisy(), ms.PlugInRule(LogisticRegression(), random_state=0)
    steps = make_pipeline(Stateless(), "passthrough", Stateless(), rule).fit(X, y)
    assert ms.decide(steps, X).equals(rule.decide(X))
    scorers = {name: make_selective_scorer(name) for name in ("aurc", "coverage")}
    search = GridSearchCV(
        rule, {"coverage": [0.7, 0.9]}, scoring=scorers, refit="coverage", cv=2
    )
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        search.fit(X, y, sample_weight=np.ones(400))
    assert search.best_params_ == {"coverage": 0.9}


def test_a_halving_search_gets_the_groups():
    search = HalvingGridSearchCV(LogisticRegression(), {"C": [1, 2]}, cv=GroupKFold(2))
    assert (
        ms.PlugInRule(search)
        .fit(*noisy(), groups=np.arange(400) // 4)
        .estimator_.best_params_
    )


class Aligning(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        self.is_aligned_ = y.index.equals(X.index) and y.name == "outcome"
        return self

    def transform(self, X):
        return X


@pytest.mark.parametrize("options", [{}, {"cv": 2}])
def test_y_keeps_its_type_and_index(options):
    X, Y = noisy_rows()
    table = pd.DataFrame(X, index=np.arange(400)[::-1])
    clf = ms.PlugInRule(make_pipeline(Aligning(), LogisticRegression()), **options)
    assert (
        clf.fit(table, pd.Series(Y, table.index, name="outcome")).estimator_[0].is_aligned_
    )


def test_groups_stay_whole():
    X = noisy_rows()[0]
    groups = np.arange(400) // 8
    table, model = np.column_stack([groups, X[:, 0]]), Spy(lambda X: X[:, 1] > 0)
    clf = by_first_column(model, break_ties=True).fit(table, groups=groups)
    held_out = pd.Series(clf.calibration_scores_).value_counts()
    assert (held_out == 8).all()
    assert len(held_out) == 13
    with pytest.raises(ValueError, match="single group"):
        clf.fit(table, groups=0 * groups)


def test_metadata_routing():
    X, Y = noisy_rows()
    weights, groups = np.where(Y, 30, 1), np.arange(400) // 8
    expected = (
        by_first_column(LogisticRegression()).fit(X, Y, sample_weight=weights).estimator_
    )
    with sklearn.config_context(enable_metadata_routing=True):
        clf = by_first_column(LogisticRegression().set_fit_request(sample_weight="w"))
        assert_array_equal(clone(clf).fit(X, Y, w=weights).estimator_.coef_, expected.coef_)
        params = {"w": weights, "groups": groups}
        assert np.all(cross_val_score(clf, X, Y, cv=GroupKFold(2), params=params) > 0.4)
        last = make_pipeline(StandardScaler(), by_first_column(LogisticRegression()))
        assert np.all(cross_val_score(last, X, Y, cv=2) > 0.6)
        with pytest.raises(ValueError, match="sample_weight"):
            by_first_column(LogisticRegression()).fit(X, Y, sample_weight=weights)
        team = ms.DeferringClassifier(LogisticRegression()).set_fit_request(expert=True)
        assert clone(team).get_metadata_routing().consumes("fit", ["expert"]) == {"expert"}


def test_named_models_take_parameters():
    X, Y = noisy_rows()
    selector = ms.DynamicSelectionClassifier([("lr", LogisticRegression()), ("f", approve)])
    selector.set_params(lr__C=3, f=first_is_positive)
    assert clone(selector).fit(X, Y).estimators_[0].C == selector.get_params()["lr__C"] == 3
