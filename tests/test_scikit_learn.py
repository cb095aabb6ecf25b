import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.neural_network import MLPClassifier
from xgboost import XGBClassifier

import mapie_scce as ms
from mapie_scce.explainers import BoundarySearch, GrowingSpheres
from mapie_scce.metrics import make_selective_scorer

from .helpers import loans, pipeline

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
