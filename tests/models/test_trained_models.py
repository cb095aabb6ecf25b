"""A model's training is never lost in silence."""

import numpy as np
import pytest
import xgboost
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import mapie_scce as ms
from mapie_scce import ConformalSelectiveClassifier as Conformal

from ..helpers import (
    by_first_column,
    first_is_positive,
    loans,
    noisy_rows,
    normal,
)
from ..test_common import every_estimator

X = normal(1200, 3)
y = 1 * (X[:, 0] + normal(1200, 1, seed=1)[:, 0] > 0)
REMEDIES = r"FrozenEstimator\(model\).*clone\(model\)"


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), LogisticRegression()),
        LGBMClassifier(n_estimators=5, verbose=-1),
        XGBClassifier(n_estimators=5),
        CatBoostClassifier(5, verbose=0, cat_features=[], allow_writing_files=False),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names", "ignore:Ties")
def test_a_trained_model_is_refused_and_both_remedies_work(model):
    assert ms.PlugInRule(model).fit(X[600:], y[600:]).estimator_ is not model
    model.fit(X[:600], y[:600])
    with pytest.raises(ValueError, match=REMEDIES):
        ms.PlugInRule(model).fit(X[600:], y[600:])
    kept = ms.PlugInRule(FrozenEstimator(model)).fit(X[600:], y[600:])
    assert np.array_equal(kept.predict(X), model.predict(X))


def test_every_estimator_refuses_one_and_so_does_its_clone():
    model = LogisticRegression().fit(X, y)
    for estimator in [*every_estimator(model), ms.SelectiveRegressor(Ridge().fit(X, y))]:
        for candidate in estimator, clone(estimator):
            with pytest.raises(ValueError, match=REMEDIES):
                candidate.fit(X, y, *[y] * isinstance(candidate, ms.DeferringClassifier))
    with pytest.raises(ValueError, match=REMEDIES):
        cross_validate(ms.PlugInRule(model), X, y, error_score="raise")
    assert ms.PlugInRule(clone(model)).fit(X, y).accept(X).any()


def test_a_trained_step_before_a_frozen_one_is_refused_too():
    frozen = FrozenEstimator(LogisticRegression().fit(X, y))
    with pytest.raises(ValueError, match=REMEDIES):
        ms.PlugInRule(make_pipeline(StandardScaler().fit(X), frozen)).fit(X, y)


def test_a_model_that_has_seen_the_rows_draws_a_warning():
    forest = RandomForestClassifier(30, random_state=0).fit(X[:600], y[:600])
    clf = ms.RiskControlledClassifier(
        FrozenEstimator(forest), max_error=0.5, confidence=ms.SoftmaxResponse()
    )
    with pytest.warns(UserWarning, match="If the model was trained on them"):
        clf.fit(X[:600], y[:600])
    clf.fit(X[600:], y[600:])
    with pytest.warns(UserWarning, match="If the model was trained on them"):
        clf.calibrate(X[:600], y[:600])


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
    X, Y = noisy_rows()
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(X, Y), 3)
    with pytest.raises(TypeError, match="inplace_predict"):
        by_first_column(booster).fit(X)
    assert (
        by_first_column(lambda X: booster.inplace_predict(X) > 0.5).fit(X).accept(X).any()
    )


def test_a_class_that_the_split_takes_from_the_model_is_named():
    X, Y = noisy_rows()
    y = np.where(np.arange(400) == 0, 1, 2 * Y)
    with pytest.raises(ValueError, match=r"classes \[1\]"):
        by_first_column(xgboost.XGBClassifier(n_jobs=1), calibration_size=390).fit(X, y)


class HomeMade:
    def fit(self, X, y):
        self.cut_ = 0.0
        return self

    def predict(self, X):
        return 1 * (X[:, 0] > self.cut_)


def test_a_home_made_model_must_be_trained_first():
    with pytest.raises(TypeError, match=r"HomeMade has fit.*BlackBox\(model\)"):
        by_first_column(HomeMade()).fit(X, y)


def test_fit_parameters_are_refused_for_a_trained_model():
    with pytest.raises(ValueError, match=r"\['sample_weight'\], but the model is already"):
        by_first_column(first_is_positive).fit(X, y, sample_weight=np.ones(len(y)))


def test_weights_in_a_list_follow_their_rows():
    weights = 1.0 + 4 * y
    from_array, from_list = (
        by_first_column(LogisticRegression()).fit(X, y, sample_weight=given).estimator_
        for given in (weights, weights.tolist())
    )
    assert from_list.intercept_ == from_array.intercept_ > 1


def test_no_metadata_is_routed_to_a_trained_model():
    with config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight=True)
        for given, routed in (model, {"sample_weight"}), (first_is_positive, set()):
            routing = by_first_column(given).get_metadata_routing()
            assert routing.consumes("fit", ["sample_weight"]) == routed
