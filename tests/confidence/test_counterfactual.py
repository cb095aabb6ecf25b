import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from mapie_scce import ConformalSelectiveClassifier, CounterfactualDistance
from mapie_scce.explainers import BoundarySearch
from mapie_scce.explainers._distances import METRICS

from ..helpers import approve, first_is_positive, grade, loans, normal

SHAPES = {
    "xor": lambda X: np.sign(X[:, 0] * X[:, 1]) * np.abs(X[:, :2]).min(axis=1),
    "ring": lambda X: np.hypot(X[:, 0], X[:, 1]) - 1.2,
    "plane": lambda X: X[:, 0] + 2 * X[:, 1] - X[:, 2],
}


def rank_correlation(signed, X_reference, X, **search):
    """Compare the default confidence with a margin of which it sees only the sign."""
    confidence = CounterfactualDistance(BoundarySearch(random_state=0, **search))
    confidence.fit(lambda X: signed(X) > 0, X_reference)
    return stats.spearmanr(confidence.score_samples(X), np.abs(signed(X)))[0]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.full_training
def test_the_default_ranks_by_the_true_distance_among_noise_columns(shape):
    assert rank_correlation(SHAPES[shape], normal(2000, 10), normal(500, 10, seed=1)) > 0.95


@pytest.mark.full_training
def test_the_default_follows_categories_that_act_in_pairs():
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(4, 4))
    effects -= effects.mean(axis=0)
    effects -= effects.mean(axis=1, keepdims=True)
    X = pd.DataFrame(rng.integers(4, size=(2500, 2)), columns=["a", "b"]).astype("category")
    X[["x", "z"]] = normal(2500, 2)

    def signed(X):
        return effects[X["a"].astype(int), X["b"].astype(int)] + X["x"] + X["z"]

    assert rank_correlation(signed, X[:2000], X[2000:]) > 0.83


@pytest.mark.full_training
def test_the_default_follows_each_value_of_a_column_that_is_mostly_zero():
    rng = np.random.default_rng(0)
    counts = np.where(rng.random(2500) < 0.6, 0, rng.integers(1, 31, 2500))
    X, effects = np.column_stack([counts, normal(2500, 1)]), 1.5 * rng.normal(size=31)

    def signed(X):
        return effects[X[:, 0].astype(int)] + X[:, 1]

    assert rank_correlation(signed, X[:2000], X[2000:][counts[2000:] > 0]) > 0.75


@pytest.mark.full_training
def test_the_same_jump_costs_less_for_a_row_nearer_the_boundary():
    X = pd.DataFrame(normal(2000, 2), columns=["x", "z"])
    X["owner"] = np.arange(2000) % 2 == 0

    def signed(X):
        return np.where(X["owner"], 1, -1) + X["x"] + X["z"]

    one_jump_away = X[np.abs(X["x"] + X["z"]) < 0.9]
    assert rank_correlation(signed, X, one_jump_away, immutable=["x", "z"]) > 0.9


@pytest.mark.parametrize("aggregation", ["min", "mean", "max"])
@pytest.mark.parametrize("metric", METRICS)
def test_accept_equals_decide(metric, aggregation, X_new):
    confidence = CounterfactualDistance(metric=metric, aggregation=aggregation)
    clf = ConformalSelectiveClassifier(
        grade, coverage=0.7, confidence=confidence, break_ties=True, random_state=0
    )
    X = loans(120)[0]
    clf.fit(X)
    for rows in (X_new, X):  # X holds the row at the threshold
        assert_array_equal(clf.accept(rows), clf.decide(rows)["accepted"])


@pytest.mark.parametrize("aggregation", ["min", "mean", "max"])
def test_the_score_aggregates_standardised_distances_to_what_is_generated(aggregation):
    reference, X = normal(300, 3) * [1, 10, 100], normal(20, 3, seed=1)
    confidence = CounterfactualDistance(
        metric=lambda a, b, power: np.abs(a - b).sum(axis=1) ** power,
        metric_params={"weights": {0: 2}, "power": 2},
        aggregation=aggregation,
    ).fit(lambda X: X[:, 0] + X[:, 1] / 10 > 0, reference)
    found = confidence.explainer_.generate(X)
    steps = np.abs(found.rows - X[found.source]) / reference.std(axis=0) * [2, 1, 1]
    expected = getattr(np, aggregation)(steps.sum(axis=1).reshape(20, 4) ** 2, axis=1)
    assert_allclose(confidence.score_samples(X), expected)


def test_weights_scale_the_learned_distance(X_new):
    scores = [
        CounterfactualDistance(BoundarySearch(random_state=0), metric_params=params)
        .fit(approve, X_new)
        .score_samples(X_new)
        for params in (None, {"weights": [3] * 5})
    ]
    assert_allclose(scores[1], 3 * scores[0])


@pytest.mark.parametrize(("on_missing", "score"), [("lowest", 0), ("highest", np.inf)])
def test_rows_without_a_counterfactual_warn_once(on_missing, score, monkeypatch):
    monkeypatch.setattr(BoundarySearch, "_chunk_rows", 10)
    explainer = BoundarySearch(immutable=[0])
    confidence = CounterfactualDistance(explainer, on_missing=on_missing)
    confidence.fit(first_is_positive, normal(100))
    with pytest.warns(UserWarning, match="30 of 30") as caught:
        assert_array_equal(confidence.score_samples(normal(30)), score)
    assert len(caught) == 1
    with pytest.raises(ValueError, match="30 of 30"):
        confidence.set_params(on_missing="raise").score_samples(normal(30))


def test_a_metric_must_give_one_distance_per_pair():
    confidence = CounterfactualDistance(metric=lambda a, b: np.abs(a - b).sum())
    with pytest.raises(ValueError, match="one number per pair"):
        confidence.fit(first_is_positive, normal(100)).score_samples(normal(3))
