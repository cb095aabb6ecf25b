import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import mapie_scce as ms
from mapie_scce import (
    ConformalSelectiveClassifier as Conformal,
    CounterfactualDistance as Distance,
)

from ..helpers import Spy, approve, first_is_positive, loans, margin, normal, searching


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coverage": 85}, "0.85 for 85%"),
        ({"coverage": 0}, "coverage"),
        ({"calibration_size": 1.5}, "calibration_size"),
        ({"calibration_size": 500}, "leave rows to fit on"),
        ({"break_ties": "yes"}, "break_ties"),
        ({"confidence": "softmax"}, "BaseConfidence"),
        ({"confidence": Distance("dice")}, "BaseExplainer"),
        ({"confidence": Distance(metric="l3")}, "chebyshev"),
        ({"confidence": Distance(aggregation="median")}, "aggregation"),
        ({"confidence": Distance(space="latent")}, "ILS"),
        ({"confidence": Distance(metric_params={"p": 2})}, "takes only"),
        ({"confidence": searching(immutable=["agee"])}, "unknown column 'agee'"),
        ({"confidence": searching(bounds={"age": (60, 20)})}, "low, high"),
        ({"confidence": searching(bounds={"region": ["mars"]})}, "known categories"),
        ({"confidence": searching(max_queries=3)}, "max_queries"),
        ({"confidence": searching(bounds={"age": {"min": 1}})}, "own kind"),
        ({"confidence": searching(immutable=[True])}, "unknown column True"),
        ({"by": "sex"}, "unknown column 'sex'"),
        ({"novelty": SVC()}, "score_samples"),
        ({"novelty": IsolationForest(), "novelty_rate": 0.1}, "must be below"),
    ],
)
def test_bad_parameters_are_refused_before_the_model_is_asked(options, message, X_new):
    spy = Spy(approve)
    clf = Conformal(spy, **options)
    with pytest.raises((ValueError, TypeError), match=message):
        clf.fit(X_new)
    assert spy.n_rows == 0
    assert not hasattr(clf, "n_features_in_")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda X: 1 / (1 + np.exp(-margin(X))), "probabilities"),
        (lambda X: np.tile([0.0, 1.0], (len(X), 1)), "probabilities"),
        (lambda X: approve(X)[:-1], "149 labels for 150 rows"),
        (lambda X: np.full(len(X), np.nan), "no valid label"),
        (lambda X: np.zeros(len(X)), "one class"),
        ("model.pkl", "must be a classifier"),
        (LogisticRegression, "instance"),
        (LogisticRegression(), "FrozenEstimator"),
    ],
)
def test_bad_models(model, message, X_new):
    with pytest.raises((ValueError, TypeError), match=message):
        Conformal(model).fit(X_new)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: X[[]], "empty"),
        (lambda X: X.drop(columns="age"), r"Missing columns: \['age'\]"),
        (lambda X: X.assign(id=1), r"Unknown columns: \['id'\]"),
        (lambda X: X.assign(age="old"), "Column 'age'"),
        (lambda X: X.assign(region=[["a"]] * len(X)), "Column 'region'"),
        (lambda X: pd.concat([X, X["age"]], axis=1), "repeats"),
        (lambda X: X.to_numpy()[:, :3], "3 features"),
    ],
)
def test_bad_tables(clf, X_new, spoil, message):
    with pytest.raises((ValueError, TypeError), match=message):
        clf.decide(spoil(X_new))


def test_only_the_search_refuses_sparse_input():
    X = normal(200)
    y = first_is_positive(X)
    with pytest.raises(TypeError, match="toarray"):
        Conformal(LogisticRegression()).fit(sparse.csr_array(X), y)
    baseline = ms.PlugInRule(LogisticRegression(), break_ties=True).fit(
        sparse.csr_array(X), y
    )
    np.testing.assert_array_equal(baseline.accept(sparse.csr_array(X)), baseline.accept(X))


def test_a_model_that_refuses_made_up_rows_can_be_kept_from_them():
    def strict(X):
        if np.any(X["owner"] != (X["region"] == "north")):
            raise KeyError("no such customer")
        return approve(X)

    X = loans(400)[0].assign(owner=lambda X: X["region"] == "north")
    with pytest.raises(
        RuntimeError, match=r"(?s)made-up rows.*no such customer.*immutable"
    ):
        Conformal(strict, confidence=searching(linked=None)).fit(X)
    clf = Conformal(strict, confidence=searching(immutable=["owner", "region"])).fit(X)
    assert clf.decide(X)["counterfactual_found"].all()
