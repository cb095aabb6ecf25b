from decimal import Decimal

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.exceptions import NotFittedError

import mapie_scce as ms
from mapie_scce.explainers import BoundarySearch

from ..helpers import approve, loans, margin
from ..vendor import Server

X, y = loans(1000)
GRADES = list("EDCBA")


def score(X):
    return np.round(620 + 60 * margin(X))


def grade(X):
    return np.array(GRADES)[np.digitize(margin(X), [-1, -0.3, 0.3, 1])]


def rule(model):
    confidence = ms.ScoreMargin(BoundarySearch(fit_queries=2000))
    return ms.ConformalSelectiveClassifier(
        model, coverage=0.85, confidence=confidence, random_state=0
    )


@pytest.mark.parametrize(
    ("function", "options", "distance"),
    [
        (score, {"cutoffs": [580, 660]}, lambda s: np.minimum(abs(s - 580), abs(s - 660))),
        (
            grade,
            {"cutoffs": "B", "order": GRADES},
            lambda g: np.array([abs(GRADES.index(v) - 2.5) for v in g]),
        ),
    ],
)
def test_no_answered_row_is_closer_than_a_reviewed_one(function, options, distance, X_new):
    with Server(function) as server:
        clf = rule(ms.ScoreModel(ms.RemoteModel(server.client), **options)).fit(X)
        server.sizes.clear()
        accepted = clf.decide(X_new)["accepted"]
        assert sum(server.sizes) == len(X_new)
        queue = clf.triage(X_new).queue
    distances = distance(function(X_new))
    assert distances[~accepted].max() <= distances[accepted].min()
    assert accepted.mean() == pytest.approx(0.85, abs=0.08)
    labels = ms.ScoreModel(function, **options).predict(queue.counterfactuals)
    assert np.all(labels != [item.prediction for item in queue])


@pytest.mark.full_training
def test_the_student_orders_the_rows_of_one_grade():
    model = ms.ScoreModel(grade, ["B"], order=GRADES)
    rows = X[grade(X) == "C"]
    assert spearmanr(rule(model).fit(X).score_samples(rows), -margin(rows))[0] > 0.8


def test_bands_and_their_distances():
    model = ms.ScoreModel(lambda X: X[:, 0], [0, 10], classes=["low", "mid", "high"])
    assert model.predict(np.array([[-1], [0], [10]])).tolist() == ["low", "mid", "high"]
    margins = ms.CounterfactualMarginClassifier(model, confidence=ms.ScoreMargin())
    margins.fit(np.linspace(-10, 20, 100)[:, None])
    assert margins.decision_function([[3.0]])[0] == pytest.approx([-7, -3, 3])


def test_a_torch_modules_output_is_the_score():
    model = ms.ScoreModel(torch.nn.Identity(), [5])
    assert model.predict(np.array([[4.0], [6.0]])).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ms.ScoreModel(score, [660, 580]), "ascending"),
        (ms.ScoreModel(score, []), "one or more"),
        (ms.ScoreModel(score, [600], classes=["a"]), "Name each band"),
        (ms.ScoreModel(grade, ["B"]), "order="),
        (ms.ScoreModel(grade, [2]), "is no score"),
        (ms.ScoreModel(grade, ["B", "D"], order=GRADES), "ascending"),
        (ms.ScoreModel(grade, ["E"], order=GRADES), "lowest grade"),
        (ms.ScoreModel(grade, ["F"], order=GRADES), "cutoffs holds the grade 'F'"),
        (ms.ScoreModel(grade, ["B"], order=GRADES[1:]), "gave the grade 'E'"),
        (approve, "Wrap the model as ScoreModel"),
    ],
)
def test_clear_errors(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rule(model).fit(X)


@pytest.mark.parametrize("model", [score, margin, ms.RemoteModel(margin)])
def test_a_bare_score_points_to_score_model(model):
    with pytest.raises(ValueError, match="ScoreModel"):
        ms.ConformalSelectiveClassifier(model).fit(X)


def test_decimal_scores_are_cached(tmp_path):
    vendor = ms.RemoteModel(lambda X: [Decimal("619.5")] * len(X), cache=tmp_path / "a.db")
    for _ in range(2):
        assert ms.ScoreModel(vendor, [620]).predict([[1], [2]]).tolist() == [0, 0]
    assert vendor.n_queries_ == 2


def test_a_reply_that_is_no_score_is_asked_for_again(tmp_path):
    replies = iter([["can't say"], [700]])
    vendor = ms.RemoteModel(lambda X: next(replies), cache=tmp_path / "a.db")
    with pytest.raises(ValueError, match="which is no score"):
        ms.ScoreModel(vendor, [620]).predict([[1]])
    assert ms.ScoreModel(vendor, [620]).predict([[1]]).tolist() == [1]


def test_a_row_without_a_score_goes_to_review():
    clf = rule(ms.ScoreModel(lambda X: X["income"], [50])).fit(X)
    causes = clf.triage(X).decisions["cause"]
    assert (causes == "invalid_label").tolist() == X["income"].isna().tolist()


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (ms.ScoreModel(lambda X: np.ones((len(X), 2)), 0.5), "gave 2 values per row"),
        (ms.ScoreModel(grade, "C", order=[*GRADES, "A"]), "must list each grade once"),
    ],
)
def test_scores_that_have_no_single_order_are_refused(model, words):
    with pytest.raises(ValueError, match=words):
        model.predict(X[:5])


def test_a_score_margin_without_its_model_says_how_to_attach_one():
    clf = rule(ms.ScoreModel(score, 620)).fit(X[:200]).with_model(None)
    with pytest.raises(NotFittedError, match="No model is attached"):
        clf.confidence_.score_samples(X[:2])
