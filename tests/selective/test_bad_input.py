import numpy as np
import pandas as pd
import polars as pl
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
from mapie_scce.explainers import ILS

from ..helpers import (
    FirstColumn,
    Spy,
    approve,
    by_first_column,
    first_is_positive,
    loans,
    margin,
    noisy_rows,
    normal,
    searching,
)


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


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"by": ["a", "b"]}, TypeError, "by must be 'prediction'.*got a list"),
        ({"by": lambda X: X}, ValueError, "by must return one group per row"),
        ({"calibration_split": lambda X: [1, 2]}, ValueError, "got 2 for 400 rows"),
        (
            {"confidence": Distance(metric="minkowski", metric_params={"p": 0})},
            ValueError,
            r"\['p'\] must be positive; got 0",
        ),
        (
            {
                "confidence": Distance(
                    metric="minkowski", metric_params={"weights": [1, -1]}
                )
            },
            ValueError,
            "must be 2 numbers.*none negative",
        ),
        (
            {
                "confidence": Distance(
                    ILS(),
                    metric="minkowski",
                    metric_params={"weights": [1, 1]},
                    space="latent",
                )
            },
            ValueError,
            "weights have no meaning with space='latent'",
        ),
        (
            {"confidence": ms.TextDistance(tokenizer="words")},
            TypeError,
            "tokenizer must be a function",
        ),
    ],
)
def test_an_option_of_the_wrong_form_is_named(options, error, words):
    with pytest.raises(error, match=words):
        by_first_column(first_is_positive, **options).fit(normal(400))


@pytest.mark.parametrize(
    ("X", "error", "words"),
    [
        (pl.LazyFrame({"a": [1.0, 2.0]}), TypeError, r"Pass X\.collect\(\)"),
        (pd.DataFrame({"a": np.arange(99) * 1j}), ValueError, "Complex data.*column 'a'"),
        (
            pl.DataFrame({"a": pl.Series([2**70] * 99, dtype=pl.Int128)}),
            ValueError,
            "'a' holds integers beyond 64 bits",
        ),
    ],
)
def test_a_table_that_cannot_be_read_is_refused(X, error, words):
    with pytest.raises(error, match=words):
        by_first_column(first_is_positive).fit(X)


@pytest.mark.parametrize(
    ("clf", "error", "words"),
    [
        (
            ms.CostSelectiveClassifier(first_is_positive, rejection_cost=-1),
            ValueError,
            "rejection_cost must be a number, 0 or more",
        ),
        (
            ms.PlugInRule(LogisticRegression(), cv=3, calibration_split="last"),
            ValueError,
            "cv holds out every row, and not the last",
        ),
        (ms.DynamicSelectionClassifier([]), ValueError, "must be a list of models"),
        (
            ms.CounterfactualMarginClassifier(first_is_positive, confidence=FirstColumn()),
            TypeError,
            "which score each class",
        ),
    ],
)
def test_settings_that_a_rule_cannot_follow_are_refused(clf, error, words):
    with pytest.raises(error, match=words):
        clf.fit(*noisy_rows())


@pytest.mark.parametrize(
    ("confidence", "options", "words"),
    [
        (Distance(), {"protected": "sex"}, r"protected names \['sex'\].*no such column"),
        (ms.OutcomeConfidence(), {}, "needs y, the true labels"),
    ],
)
def test_a_confidence_fitted_alone_says_what_it_lacks(confidence, options, words):
    with pytest.raises(ValueError, match=words):
        confidence.fit(approve, loans(50)[0], **options)


def test_a_gap_spelt_as_a_word_is_pointed_out():
    X, y = noisy_rows()
    clf = by_first_column(lambda X: np.where(X[:, 0] > 0, "good", "bad")).fit(X)
    y = np.where(y, "good", "bad")
    y[:5] = "n/a"
    with pytest.warns(UserWarning, match="y holds 'n/a', which the model never predicts"):
        clf.calibrate(normal(400, seed=5) / 100 + X, y)


def test_classes_that_differ_only_in_case_are_pointed_out():
    X, y = noisy_rows()
    with pytest.warns(UserWarning, match=r"\['Good', 'good'\] as different classes"):
        by_first_column(LogisticRegression()).fit(X, np.where(y, "good", "Good"))


def test_errors_cannot_be_learned_from_one_row_per_class():
    clf = Conformal(
        LogisticRegression(), confidence=ms.OutcomeConfidence(), calibration_size=0
    )
    with pytest.raises(ValueError, match="no class has two"):
        clf.fit(normal(2), [0, 1])
