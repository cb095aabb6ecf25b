import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from mapie_scce import ConformalSelectiveClassifier, CounterfactualDistance
from mapie_scce.distances._choose import METRICS
from mapie_scce.explainers import BoundarySearch

from ..helpers import approve, first_is_positive, grade, loans, normal

SHAPES = {
    "xor": lambda X: np.sign(X[:, 0] * X[:, 1]) * np.abs(X[:, :2]).min(axis=1),
    "ring": lambda X: np.hypot(X[:, 0], X[:, 1]) - 1.2,
    "plane": lambda X: X[:, 0] + 2 * X[:, 1] - X[:, 2],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_default_ranks_by_the_true_distance_among_noise_columns(shape):
    signed, X = SHAPES[shape], normal(500, 10, seed=1)
    confidence = CounterfactualDistance(BoundarySearch(random_state=0))
    confidence.fit(lambda X: signed(X) > 0, normal(2000, 10))
    assert stats.spearmanr(confidence.score_samples(X), np.abs(signed(X)))[0] > 0.95


@pytest.mark.parametrize("aggregation", ["min", "mean", "max"])
@pytest.mark.parametrize("metric", METRICS)
def test_accept_equals_decide(metric, aggregation, X_new):
    confidence = CounterfactualDistance(metric=metric, aggregation=aggregation)
    clf = ConformalSelectiveClassifier(
        grade, coverage=0.7, confidence=confidence, break_ties=True, random_state=0
    )
    X = loans(120)[0]
    for rows in (X_new, X):  # X holds the row at the threshold
        assert_array_equal(clf.fit(X).accept(rows), clf.decide(rows)["accepted"])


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
